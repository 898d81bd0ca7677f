"""The names of a model's arrays and activations, and what each is for."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from canonrep_jax.errors import CanonrepError

Arrays = dict[str, np.ndarray]


def full_name(path: jax.tree_util.KeyPath) -> str:
    """A leaf's dotted name, such as params.block_0.query.weight."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def to_arrays(tree: Any) -> Arrays:
    """A pytree's leaves under their full names."""
    return {full_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(arrays: Arrays, like: Any) -> Any:
    """The inverse, for one run. `like` has a leading axis of runs, and the arrays must match it in all else."""
    expected = to_arrays(like)
    for name, leaf in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (leaf.shape[1:], leaf.dtype):
            raise CanonrepError(f"the checkpoint does not fit this model and optimizer: {name} differs")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in expected])


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_keys(tree: Any) -> Any:
    """Random keys, which some optimizers keep in their state, as integers."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)


def wrap_keys(tree: Any, like: Any) -> Any:
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x, dtype=y.dtype) if _is_key(y) else x, tree, like)


PER_ELEMENT = ("embedding", "left", "right", "readout")  # in a built-in model, these begin with a row for each element
POSITIONS = "positions"
READOUT_BIAS = "readout_bias"
FLAX_MATRIX = "kernel"  # it is [inputs, outputs]
OUTPUTS_FIRST = ("weight", "hidden", "readout")  # the built-in models' matrices that are [outputs, inputs]
SOWN = ("features", "readout", "embedding")  # what a model may show of itself

KeyPath = jax.tree_util.KeyPath
Hidden = frozenset[str] | None  # the full names of a user's model's hidden matrices; None for a built-in model


def name_of(path: KeyPath) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def input_axes(path: KeyPath, w: Any) -> tuple[int, ...]:
    """Of a Flax kernel. Attention's query, key and value have the heads as a further axis of outputs."""
    return (0,) if name_of(path[:-1]) in ("query", "key", "value") else tuple(range(w.ndim - 1))


def inner_matrices(params: Any) -> Mapping[str, Any]:
    """Flax's kernels, and the other arrays of two axes that are not named as a bias or an embedding, by full name."""

    def is_inner(name: str, w: Any) -> bool:
        if name == FLAX_MATRIX:
            return w.ndim >= 2
        return w.ndim == 2 and name not in (*PER_ELEMENT, POSITIONS) and not re.search("bias|emb", name, re.I)

    return {full_name(path): w for path, w in jax.tree.leaves_with_path(params) if is_inner(name_of(path), w)}


def hidden_matrices(params: Any, names: Hidden = None) -> Any:
    """True for each matrix but the embeddings and the readout. Gromov's MLP has no others, so there these count."""
    if names is not None:
        return jax.tree.map_with_path(lambda path, _: full_name(path) in names, params)
    hidden = jax.tree.map_with_path(
        lambda path, w: w.ndim == 2 and name_of(path) not in (*PER_ELEMENT, POSITIONS), params
    )
    return hidden if any(jax.tree.leaves(hidden)) else jax.tree.map(lambda w: w.ndim == 2, params)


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
