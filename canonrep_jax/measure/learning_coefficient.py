"""The local learning coefficient of Lau et al. (2023), estimated by stochastic gradient Langevin dynamics (SGLD)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

STABILITY = 1.0  # the largest step size, times the curvature of the log density in its stiffest direction
MIXING = 0.02  # likewise in its flattest, where only the localization holds the chain
DRIFT = 0.1  # the share by which the estimate may differ between the two halves of the draws


class Sampler(NamedTuple):
    chains: int = 4
    steps: int = 600  # of each chain. The first third is its burn-in
    localization: float = 100.0  # γ
    step_size: float | None = None  # ε; None is the largest that the curvature allows


def step_size_for(curvature: Array, nbeta: ArrayLike, sampler: Sampler) -> Array:
    gamma = sampler.localization
    return jnp.minimum(STABILITY / (nbeta * jnp.abs(curvature) + gamma), MIXING / gamma)


def excess_losses(
    batch_loss: Callable[[Any, Array], Array],
    params: Any,
    nbeta: ArrayLike,
    step_size: Any,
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
