"""What each of a model's arrays is for."""

import re
from collections.abc import Mapping
from typing import Any

import jax

from canonrep_jax.compute.trees import full_name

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
