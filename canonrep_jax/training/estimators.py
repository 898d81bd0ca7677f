"""The estimators behind the diagnostics: sharpness, kernel alignment, ranks, dimensions and the learning coefficient.

The products use reverse-mode derivatives alone, so a model with a hand-written gradient has them too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

LANCZOS_STEPS = 12  # of one round
MOST_ROUNDS = 10
TOLERANCE = 0.01  # on the residual, as a share of the eigenvalue
PROBES = 24
LARGEST_SPREAD = 0.25  # between the estimates of ‖K‖², as a share of it. The alignment is then good to about 5%

KEPT_SHARE = 0.9  # of TwoNN's ratios. The largest are unreliable, and its authors drop a tenth
ROUNDING = 1e-5  # points that lie closer than this share of their typical length are equal
FEWEST_POINTS = 10
ROWS_AT_ONCE = 32

STABILITY = 1.0  # the largest step size, times the curvature of the log density in its stiffest direction
MIXING = 0.02  # likewise in its flattest, where only the localization holds the chain
DRIFT = 0.1  # the share by which the estimate may differ between the two halves of the draws


class Ritz(NamedTuple):
    """Lanczos's estimate of the largest eigenvalue. A true one lies within `residual` of it."""

    value: Float[Array, ""]
    vector: Float[Array, " weights"]
    residual: Float[Array, ""]
    rounds: Int[Array, ""] | int

    @property
    def converged(self) -> Array:
        return self.residual <= TOLERANCE * jnp.abs(self.value)


def sharpness(loss: Callable[[PyTree], Array], params: PyTree, key: Array) -> Float[Array, ""]:
    """Find the Hessian's largest eigenvalue by Lanczos's iteration with restarts, or NaN if it does not converge."""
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
    """Subtract the mean over the classes, which softmax ignores, and that over the inputs."""
    x = x - x.mean(axis=1, keepdims=True)
    return x - x.mean(axis=0, keepdims=True)


def _quadratic_form(v: Float[Array, "batch n"], pull_back: Callable[[Array], PyTree]) -> Float[Array, ""]:
    """vᵀKv = ‖Jᵀv‖²"""
    return optax.tree.norm(pull_back(v), squared=True)


@jax.custom_batching.sequential_vmap  # one probe at a time, to bound the memory
def _kernel_times(v: Float[Array, "batch n"], pull_back: Callable[[Array], PyTree], unit: Array) -> Array:
    return jax.grad(_quadratic_form)(v, pull_back) / (2 * unit)


def alignment(
    logits: Callable[[PyTree], Float[Array, "batch n"]], params: PyTree, labels: Int[Array, " batch"], key: Array
) -> Float[Array, ""]:
    """Return the centred alignment yᵀKy / (‖K‖ ‖y‖²), or NaN if its estimates disagree.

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


def effective_rank(weight: Float[Array, "..."]) -> Float[Array, ""]:
    """Roy and Vetterli (2007): exp of the entropy of the singular values, as shares of their sum.

    An array of more axes, such as one with heads, counts as the matrix of its longest axis against the rest.

    >>> round(float(effective_rank(jnp.diag(jnp.array([3.0, 3.0, 0.0])))), 3)
    2.0
    """
    longest = max(range(weight.ndim), key=weight.shape.__getitem__)
    matrix = jnp.moveaxis(weight, longest, 0).reshape(weight.shape[longest], -1)
    values = jnp.linalg.svd(matrix, compute_uv=False)
    return jnp.where(values.sum() == 0, 0, jnp.exp(entr(values / values.sum()).sum()))


def two_nn(points: Float[Array, "points d"]) -> Float[Array, ""]:
    """Return the intrinsic dimension of Facco et al. (2017), or NaN if there are too few distinct points.

    Let μ be the ratio of the distances from a point to its second and its first neighbour, and F the distribution of μ.
    On a manifold of dimension d, -log(1 - F) = d log μ, and d is fitted by least squares. Equal points count once.
    """
    places = jnp.arange(len(points))
    squared_length = jnp.square(points).sum(axis=1).mean()

    def squared_distances(place: Array) -> Float[Array, " points"]:
        """Work from the differences, since inner products would lose the digits of points that lie close."""
        return jnp.square(points - points[place][None]).sum(axis=1)

    def is_first_copy(place: Array) -> Array:
        return jnp.argmax(squared_distances(place) <= ROUNDING**2 * squared_length) == place

    distinct = jax.lax.map(is_first_copy, places, batch_size=ROWS_AT_ONCE)

    def log_ratio(place: Array) -> Array:
        to_others = jnp.where(distinct & (places != place), squared_distances(place), jnp.inf)
        nearest, _ = jax.lax.top_k(-to_others, min(2, len(points)))
        return jnp.log(nearest[-1] / nearest[0]) / 2

    log_mu = jnp.sort(jnp.where(distinct, jax.lax.map(log_ratio, places, batch_size=ROWS_AT_ONCE), jnp.inf))
    F = (places + 1) / distinct.sum()
    x = jnp.where(F <= KEPT_SHARE, log_mu, 0)
    y = jnp.where(F <= KEPT_SHARE, -jnp.log1p(-F), 0)
    slope = (x * y).sum() / (x * x).sum()
    return jnp.where(distinct.sum() >= FEWEST_POINTS, slope, jnp.nan)


class Sampler(NamedTuple):
    chains: int = 4
    steps: int = 600  # of each chain. The first third is its burn-in
    localization: float = 100.0  # γ
    step_size: float | None = None  # ε; None is the largest that the curvature allows


def step_size_for(curvature: Array, nbeta: ArrayLike, sampler: Sampler) -> Array:
    gamma = sampler.localization
    return jnp.minimum(STABILITY / (nbeta * jnp.abs(curvature) + gamma), MIXING / gamma)


def excess_losses(
    batch_loss: Callable[[PyTree, Array], Array],
    params: PyTree,
    nbeta: ArrayLike,
    step_size: Array | float,
    sampler: Sampler,
    key: Array,
) -> Float[Array, "chains steps"]:
    """L(w) - L(w*) along chains that begin at w*, and sample from exp(-nβ L(w) - γ ‖w - w*‖² / 2).

    `batch_loss(params, key)` is the mean over a random batch. Both terms of a difference have the same batch.
    Each step's noise is the mean of two draws, one of them shared with the step before.
    That is exact for a quadratic loss, where fresh noise would overestimate by a tenth or more at these step sizes.
    """
    centre, unravel = ravel_pytree(params)

    def loss(w: Array, key: Array) -> Array:
        return batch_loss(unravel(w), key)

    def step(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
        w, last_noise = carry
        batch_key, noise_key = jax.random.split(key)
        value, gradient = jax.value_and_grad(loss)(w, batch_key)
        force = nbeta * gradient + sampler.localization * (w - centre)
        noise = jnp.sqrt(step_size) * jax.random.normal(noise_key, w.shape)
        w = w - step_size / 2 * force + (noise + last_noise) / 2
        return (w, noise), value - loss(centre, batch_key)

    def chain(key: Array) -> Float[Array, " steps"]:
        _, excess = jax.lax.scan(step, (centre, jnp.zeros_like(centre)), jax.random.split(key, sampler.steps))
        return excess

    return jax.lax.map(chain, jax.random.split(key, sampler.chains))


def learning_coefficient(
    excess: Float[Array, "chains steps"], nbeta: ArrayLike
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """nβ (E[L(w)] - L(w*)) and its standard error over the chains.

    Both are NaN unless the chains have settled, and above L(w*): a point that they run down from is no minimum.
    """
    chains, steps = excess.shape
    _, early, late = (nbeta * part.mean(axis=1) for part in jnp.split(excess[:, steps % 3 :], 3, 1))

    def mean_and_error(by_chain: Array) -> tuple[Array, Array]:
        return by_chain.mean(), by_chain.std(ddof=1) / math.sqrt(chains)

    value, error = mean_and_error((early + late) / 2)
    drift, drift_error = mean_and_error(late - early)
    settled = jnp.abs(drift) <= jnp.maximum(DRIFT * value, 3 * drift_error)
    sound = settled & (value > 3 * error) & jnp.isfinite(value)
    return jnp.where(sound, value, jnp.nan), jnp.where(sound, error, jnp.nan)
