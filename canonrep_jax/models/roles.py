"""The names of a model's arrays and activations, and what each is for."""

import re
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath, keystr
from jaxtyping import Array, PyTree

from canonrep_jax.errors import CanonrepError

PER_ELEMENT = ("embedding", "left", "right", "readout")  # built-in, with a row for each element
POSITIONS = "positions"
READOUT_BIAS = "readout_bias"
FLAX_MATRIX = "kernel"  # it is [inputs, outputs]
OUTPUTS_FIRST = ("weight", "hidden", "readout")  # the built-in matrices that are [outputs, inputs]
SOWN = ("features", "readout", "embedding")  # what a model may show of itself

# A hook gets each of these as [batch, position, unit, width], at the positions that the logits depend on.
HEADS = "heads"  # a head's output, before the output matrix
NEURONS = "neurons"  # after the activation, with a width of 1
PATTERN = "attention"  # a head's attention, with the keys as the width
STATE = "state"  # a recurrent model's, as [batch, ...], with its position in the place of a layer
# It gets these, and the output of each of a block's layers by name, as [batch, position, width].
BLOCK = "block"  # a block's output
EMBEDDED = "embedded"  # what enters the first block
FEATURES = "features"  # what the readout multiplies; only the positions that answer

Site = tuple[str, int]  # one of those, and its layer
Hook = Callable[[Site, Array], Array]
Hidden = frozenset[str] | None  # the full names of the hidden matrices, if the model is the user's


def no_hook(site: Site, x: Array) -> Array:
    return x


def name_of(path: KeyPath) -> str:
    """Return the last part of a leaf's name, such as weight."""
    return keystr(path[-1:], simple=True)


def full_name(path: KeyPath) -> str:
    """Return a leaf's dotted name, such as params.block_0.query.weight."""
    return keystr(path, simple=True, separator=".")


def to_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """Flatten a pytree into its leaves under their full names."""
    return {full_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(arrays: dict[str, np.ndarray], like: PyTree) -> PyTree:
    """Rebuild one run's pytree. The arrays must match `like`, but for its leading axis of runs."""
    expected = to_arrays(like)
    for name, leaf in expected.items():
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (leaf.shape[1:], leaf.dtype):
            raise CanonrepError(f"the checkpoint does not fit this model and optimizer: {name} differs")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in expected])


def _is_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_keys(tree: PyTree) -> PyTree:
    """Turn random keys, which some optimizers keep in their state, into integers."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)


def wrap_keys(tree: PyTree, like: PyTree) -> PyTree:
    """Turn integers back into random keys, wherever `like` has a key."""
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x, dtype=y.dtype) if _is_key(y) else x, tree, like)


def input_axes(path: KeyPath, w: Array) -> tuple[int, ...]:
    """Find a Flax kernel's input axes. A query, key or value has its heads among the outputs."""
    return (0,) if name_of(path[:-1]) in ("query", "key", "value") else tuple(range(w.ndim - 1))


def _is_hidden(path: KeyPath, w: Array) -> bool:
    return w.ndim == 2 and name_of(path) not in (*PER_ELEMENT, POSITIONS)


def inner_matrices(params: PyTree) -> dict[str, Array]:
    """Find Flax's kernels, and other matrices not named as a bias or an embedding, by full name."""

    def is_inner(path: KeyPath, w: Array) -> bool:
        if name_of(path) == FLAX_MATRIX:
            return w.ndim >= 2
        return _is_hidden(path, w) and not re.search("bias|emb", name_of(path), re.I)

    return {full_name(path): w for path, w in jax.tree.leaves_with_path(params) if is_inner(path, w)}


def hidden_matrices(params: PyTree, names: Hidden = None) -> PyTree:
    """Mark each matrix but the embeddings and the readout. In Gromov's MLP, which has no others, mark those."""
    if names is not None:
        return jax.tree.map_with_path(lambda path, _: full_name(path) in names, params)
    hidden = jax.tree.map_with_path(_is_hidden, params)
    return hidden if any(jax.tree.leaves(hidden)) else jax.tree.map(lambda w: w.ndim == 2, params)


class PerElement(NamedTuple):
    """An array whose first rows, or for a readout's Flax kernel its first columns, belong to the elements."""

    name: str
    axis: int = 0

    def rows(self, params: PyTree) -> Array:
        return jnp.swapaxes(to_arrays(params)[self.name], 0, self.axis)


def named_by(model: object) -> dict[str, list[PerElement]]:
    """Read a user's model's attributes `embedding_name` and `readout_name`. Each is a full name, or several."""
    named: dict[str, list[PerElement]] = {}
    for role in ("embedding", "readout"):
        names = getattr(model, f"{role}_name", None) or ()
        for name in [names] if isinstance(names, str) else names:
            is_by_column = role == "readout" and name.rpartition(".")[2] == FLAX_MATRIX
            named.setdefault(role, []).append(PerElement(name, int(is_by_column)))
    return named


def shown_by_name(model: object, params: PyTree, n: int) -> dict[str, Array]:
    """Return the elements' embedding and the readout, each [n, d], as far as a user's model names them."""
    return {role: jnp.hstack([x.rows(params)[:n] for x in arrays]) for role, arrays in named_by(model).items()}


def per_element(model: object, params: PyTree) -> set[PerElement]:
    """List the arrays that the canonical start projects: the embeddings, the readout and the readout's bias."""
    named = named_by(model)
    if not named:
        return {PerElement(name) for name in (*PER_ELEMENT, READOUT_BIAS) if name in params}
    biases = {re.sub(r"\w+$", "bias", each.name) for each in named.get("readout", ())}.intersection(to_arrays(params))
    return {*chain(*named.values()), *map(PerElement, biases)}
