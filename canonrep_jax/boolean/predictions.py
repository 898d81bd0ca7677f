"""What theory says that training will do, in NumPy: a kernel's learning curve, and the dimension-free dynamics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial.hermite_e import hermegauss
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.data import random_points
from canonrep_jax.boolean.models import SIGMOID_SHIFT, up_to_degree
from canonrep_jax.boolean.polynomial import Points, Polynomial, degree, squared_norm

RIDGE = 1e-8  # of the kernel's diagonal: enough for repeated points
KERNEL_TEST_POINTS = 512
PARTICLES, NODES = 64, 20


def kernel_losses(f: Polynomial, d: int, samples: int, seed: int) -> Float[np.ndarray, " samples"]:
    """The test loss of kernel regression after each sample, with the kernel (1 + x·y / d)^degree.

    With K = LLᵀ, the prediction from the first n samples is the first n terms of (L⁻¹k)·(L⁻¹y), so one
    factorization gives the whole curve.
    """
    points = random_points(np.random.RandomState(seed), KERNEL_TEST_POINTS + samples, d)
    x, y = points.astype(float), poly.values_at(f, points)
    kernel = ((1 + x[KERNEL_TEST_POINTS:] @ x.T / d) / 2) ** degree(f)
    between, gram = np.hsplit(kernel, [KERNEL_TEST_POINTS])
    gram[np.diag_indices(samples)] += RIDGE
    solved = solve_triangular(
        cholesky(gram, lower=True), np.column_stack([y[KERNEL_TEST_POINTS:], between]), lower=True
    )
    return np.square(np.cumsum(solved[:, :1] * solved[:, 1:], axis=0) - y[None, :KERNEL_TEST_POINTS]).mean(axis=1)


class Particles(NamedTuple):
    a: Float[np.ndarray, " particles"]  # the output weight
    u: Float[np.ndarray, "particles P"]  # the weights on the support
    s: Float[np.ndarray, " particles"]  # the norm of the others


def drift(target: Float[np.ndarray, " z"], particles: Particles) -> tuple[Float[np.ndarray, " z"], Particles]:
    """The prediction at each z of {±1}^P, and each particle's velocity.

    Off the support, w·x is s·G with G standard normal. With q = u·z + sG and the residual r, da = E[r σ(q)],
    du = a E[r σ'(q) z] and ds = a E[r σ'(q) G].
    """
    (a, u, s), z = particles, poly.cube(particles.u.shape[1]).astype(float)
    G, weights = hermegauss(NODES)
    weights /= weights.sum()
    sigma = expit((u @ z.T)[:, :, None] + np.multiply.outer(s, G)[:, None, :] - SIGMOID_SHIFT)
    slope, activations = sigma * (1 - sigma), sigma @ weights
    prediction = a @ activations / len(a)
    r = (target - prediction) / len(z)
    return prediction, Particles(
        activations @ r, a[:, None] * (slope @ weights @ (r[:, None] * z)), a * (slope @ (weights * G) @ r)
    )


def dimension_free(f: Polynomial, time_step: float, steps: int, every: int) -> Iterator[dict[str, float]]:
    """The limit of online SGD as d and the width grow, by Euler steps. The names are those of the measurements."""
    variables = poly.support(f)
    target, places = poly.truth_table(f, variables), [poly.place_of(S, variables) for S in f]
    quantiles = (2 * np.arange(PARTICLES) + 1) / PARTICLES - 1
    particles = Particles(quantiles, np.zeros((PARTICLES, len(variables))), np.ones(PARTICLES))
    for step in range(steps + 1):
        prediction, velocity = drift(target, particles)
        if step % every == 0 or step == steps:
            coefficients = poly.walsh_hadamard(prediction)[places] / len(target)
            yield {
                "step": step,
                "test_loss": float(np.square(prediction - target).mean()),
                "support_weight": float(np.sqrt(np.square(particles.u).mean())),
                "other_norm": float(np.sqrt(np.square(particles.s).mean())),
            } | dict(zip(map(poly.key_of, f), coefficients, strict=True))
        particles = Particles(*(x + time_step * v for x, v in zip(particles, velocity, strict=True)))


class Errors(NamedTuple):
    approximation: float  # R(h_H) - R(h*): the best in the class against the target
    estimation: float  # R(h_ERM) - R(h_H)
    optimization: float  # R(ĥ) - R(h_ERM), which is negative where stopping early helps


def decompose(f: Polynomial, degree: int, sample: Points, risk: float) -> Errors:
    """`risk` is that of the trained ĥ. Of several empirical minimizers, h_ERM has the least norm."""
    monomials = up_to_degree(sample.shape[1], degree)
    erm = np.linalg.lstsq(poly.characters(monomials, sample).T.astype(float), poly.values_at(f, sample))[0]
    approximation = squared_norm({S: c for S, c in f.items() if len(S) > degree})
    estimation = float(np.square(erm - np.array([f.get(S, 0) for S in monomials], float)).sum())
    return Errors(approximation, estimation, risk - approximation - estimation)
