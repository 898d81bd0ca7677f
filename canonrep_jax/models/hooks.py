"""The places at which an analysis may read or replace what a model computes."""

from collections.abc import Callable

from jaxtyping import Array

# Each is an array [batch, position, unit, width], where the positions are those that the logits depend on.
HEADS = "head"  # a head's output, before the output matrix
NEURONS = "neuron"  # after the activation, with a width of 1
PATTERN = "pattern"  # a head's attention, with the keys as the width
UNITS = (HEADS, NEURONS, PATTERN)

# A transformer's other sites are the outputs of a block's layers, by their names, and BLOCK for that of the block.
# Each is an array [batch, position, width].
BLOCK = "block"
EMBEDDED = "embedded"  # what enters the first block

FEATURES = "features"  # what the readout multiplies, as [batch, width] or [batch, answer, width]

Site = tuple[str, int]  # one of those, and its layer
Hook = Callable[[Site, Array], Array]


def no_hook(site: Site, x: Array) -> Array:
    return x
