"""The loss's Hessian and the tangent kernel. Neither is ever formed: both are measured by their products with vectors.

The products use reverse-mode derivatives alone, so a model with a hand-written gradient has them too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

LANCZOS_STEPS = 12  # of one round
MOST_ROUNDS = 10
TOLERANCE = 0.01  # on the residual, as a share of the eigenvalue
PROBES = 24
LARGEST_SPREAD = 0.25  # between the estimates of ‖K‖², as a share of it. The alignment is then good to about 5%


class Ritz(NamedTuple):
    """Lanczos's estimate of the largest eigenvalue. A true one lies within `residual` of it."""

    value: Any
    vector: Any
    residual: Any
    rounds: Any

    @property
    def converged(self) -> Array:
        return self.residual <= TOLERANCE * jnp.abs(self.value)


def sharpness(loss: Callable[[Any], Array], params: Any, key: Array) -> Float[Array, ""]:
    """The Hessian's largest eigenvalue, by Lanczos's iteration with restarts, or NaN if that does not converge."""
    from matfree import decomp  # a run with no diagnostics need not wait for it

    weights, unravel = ravel_pytree(params)
    _, pull_back = jax.vjp(jax.grad(lambda w: loss(unravel(w))), weights)
    lanczos = decomp.tridiag_sym(min(LANCZOS_STEPS, len(weights)), custom_vjp=False)

    def one_round(last: Ritz) -> Ritz:
        basis, tridiagonal, rest, _ = lanczos(lambda v: pull_back(v)[0], last.vector)
        values, vectors = jnp.linalg.eigh(jnp.nan_to_num(tridiagonal))  # past an invariant subspace, it holds NaN
        top = vectors[:, -1]
        residual = jnp.linalg.norm(jnp.nan_to_num(rest)) * jnp.abs(top[-1])
        is_finite = jnp.isfinite(tridiagonal[0, 0])
        return Ritz(jnp.where(is_finite, values[-1], jnp.nan), top @ jnp.nan_to_num(basis), residual, last.rounds + 1)

    def goes_on(last: Ritz) -> Array:
        return ~last.converged & (last.rounds < MOST_ROUNDS) & ~jnp.isnan(last.value)

    start = Ritz(jnp.float32(0), jax.random.normal(key, weights.shape), jnp.float32(jnp.inf), 0)
    found = jax.lax.while_loop(goes_on, one_round, start)
    return jnp.where(found.converged, found.value, jnp.nan)


def _centred(x: Float[Array, "batch n"]) -> Float[Array, "batch n"]:
    """Over the classes, whose mean softmax ignores, and over the inputs."""
    x = x - x.mean(axis=1, keepdims=True)
    return x - x.mean(axis=0, keepdims=True)


def _quadratic_form(v: Float[Array, "batch n"], pull_back: Callable[[Array], Any]) -> Float[Array, ""]:
    """vᵀKv = ‖Jᵀv‖²"""
    return optax.tree.norm(pull_back(v), squared=True)


@jax.custom_batching.sequential_vmap  # one probe at a time, to bound the memory
def _kernel_times(v: Float[Array, "batch n"], pull_back: Callable[[Array], Any], unit: Array) -> Array:
    return jax.grad(_quadratic_form)(v, pull_back) / (2 * unit)


def alignment(
    logits: Callable[[Any], Float[Array, "batch n"]], params: Any, labels: Int[Array, " batch"], key: Array
) -> Float[Array, ""]:
    """The centred alignment yᵀKy / (‖K‖ ‖y‖²), or NaN if its estimates disagree.

    K = JJᵀ is the tangent kernel over all inputs and classes, and y holds the one-hot labels. The numerator is exact.
    K's Frobenius norm is estimated from random probes.
    """
    from matfree import stochtrace

    outputs, pull_back = jax.vjp(lambda params: _centred(logits(params)), params)
    y = _centred(jax.nn.one_hot(labels, outputs.shape[1]))
    along_labels = _quadratic_form(y, pull_back) / jnp.square(y).sum()
    probes = stochtrace.sampler_signs(y, num=min(PROBES, y.size))(key)
    with jax.numpy_rank_promotion("allow"):  # which matfree relies on
        by_row = stochtrace.leave_one_out_xsymrownorms_squared()(_kernel_times, probes, pull_back, along_labels)
    squared_norms = by_row.sum(axis=(1, 2))  # an estimate for each probe that is left out
    spread = squared_norms.std() / squared_norms.mean()
    return jnp.where(spread <= LARGEST_SPREAD, squared_norms.mean() ** -0.5, jnp.nan)
