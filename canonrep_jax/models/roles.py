"""What each of a model's arrays is for, as far as its name and its shape tell."""

from typing import Any

import jax

PER_ELEMENT = ("embedding", "left", "right", "readout")  # in a built-in model, these begin with a row for each element
POSITIONS = "positions"
READOUT_BIAS = "readout_bias"
FLAX_MATRIX = "kernel"  # it is [inputs, outputs]
OUTPUTS_FIRST = ("weight", "hidden", "readout")  # the built-in models' matrices that are [outputs, inputs]
SOWN = ("features", "readout", "embedding")  # what a model may show of itself


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def hidden_matrices(params: Any) -> Any:
    """True for each matrix but the embeddings and the readout. Gromov's MLP has no others, so there these count."""
    hidden = jax.tree.map_with_path(
        lambda path, w: w.ndim == 2 and name_of(path) not in (*PER_ELEMENT, POSITIONS), params
    )
    return hidden if any(jax.tree.leaves(hidden)) else jax.tree.map(lambda w: w.ndim == 2, params)
