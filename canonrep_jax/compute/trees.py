"""Pytrees to and from the named, plain arrays that files hold."""

from typing import Any

import jax
import numpy as np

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
