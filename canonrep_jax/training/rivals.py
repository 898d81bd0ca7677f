"""Other published ways to speed grokking up. None of them knows the task's group."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from canonrep_jax.measure.deviation import Logits
from canonrep_jax.models.roles import FLAX_MATRIX, PER_ELEMENT, Hidden, hidden_matrices, input_axes, name_of

TINY = 1e-30  # for weights or gradients that are all zero


def grokfast(amplification: ArrayLike, alpha: ArrayLike) -> optax.GradientTransformation:
    """Grokfast-EMA (Lee et al. 2024): g + amplification · μ, where μ ← αμ + (1 - α)g starts at the first gradient."""
    average = optax.ema(alpha, debias=False)

    def update(grads: Any, state: optax.EmaState, params: Any = None) -> tuple[Any, optax.EmaState]:
        slow, state = average.update(grads, state._replace(ema=optax.tree.where(state.count == 0, grads, state.ema)))
        return optax.tree.add_scale(grads, amplification, slow), state

    return optax.flatten(optax.GradientTransformation(average.init, update))


def orthograd() -> optax.GradientTransformation:
    """⊥Grad (Prieto et al. 2025): each array's gradient without its part along the weights, at its old length."""

    def project(g: Array, w: Array) -> Array:
        across = g - w * ((w * g).sum() / (jnp.square(w).sum() + TINY))
        return across * (jnp.linalg.vector_norm(g) / (jnp.linalg.vector_norm(across) + TINY))

    return optax.stateless(lambda grads, params: jax.tree.map(project, grads, params))


def matrix_norms(params: Any, names: Hidden = None) -> Any:
    """The Frobenius norm of each hidden matrix, and None in the place of any other array.

    A matrix of zeros could never leave a multiple of its norm, so it gets an infinite one.
    """

    def norm(w: Array, hidden: bool) -> Array | None:
        return jnp.where(w.any(), jnp.linalg.norm(w.astype(jnp.float32)), jnp.inf) if hidden else None

    return jax.tree.map(norm, params, hidden_matrices(params, names))


def _within(w: Array, limit: ArrayLike, axis: int | tuple[int, ...] | None) -> Array:
    norm = jnp.linalg.vector_norm(w.astype(jnp.float32), axis=axis, keepdims=True)
    return (w * jnp.where(norm > limit, limit / norm, 1)).astype(w.dtype)


def limit_matrices(params: Any, multiple: ArrayLike, initial_norms: Any) -> Any:
    """Scale back each hidden matrix that has grown past this multiple of its initial norm."""
    return jax.tree.map(lambda w, norm: w if norm is None else _within(w, multiple * norm, None), params, initial_norms)


def _row_axes(path: jax.tree_util.KeyPath, w: Array, names: Hidden) -> int | tuple[int, ...] | None:
    """A row is the weights into one output. A vector or a number is one row."""
    if w.ndim < 2:
        return None
    if name_of(path) != FLAX_MATRIX:
        return -1
    return 0 if names is None else input_axes(path, w)


def limit_rows(params: Any, limit: ArrayLike, all_rows: bool = False, names: Hidden = None) -> Any:
    """Scale back each row that is longer than the limit: the hidden matrices', or all but the elements' own."""

    def limited(path: jax.tree_util.KeyPath, w: Array, hidden: bool) -> Array:
        is_limited = hidden or (all_rows and name_of(path) not in PER_ELEMENT)
        return _within(w, limit, _row_axes(path, w, names)) if is_limited else w

    return jax.tree.map_with_path(limited, params, hidden_matrices(params, names))


def rows_of_norm(params: Any, norm: ArrayLike, names: Hidden = None) -> Any:
    """Scale every row of every array to this norm. A row of zeros stays as it is."""

    def scaled(path: jax.tree_util.KeyPath, w: Array) -> Array:
        own = jnp.linalg.vector_norm(w.astype(jnp.float32), axis=_row_axes(path, w, names), keepdims=True)
        return (w * jnp.where(own > 0, norm / own, 1)).astype(w.dtype)

    return jax.tree.map_with_path(scaled, params)


def stablemax_logits(logits: Logits) -> Logits:
    """StableMax (Prieto et al. 2025) is the softmax of these: log s(x), with s(x) = x + 1, or 1 / (1 - x) below 0."""
    sign = jnp.where(logits >= 0, 1.0, -1.0)
    return sign * jnp.log1p(sign * logits)
