"""Each diagnostic against a value that is known, or against the dense matrix that it avoids."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DATA, random_snapshot
from jax.flatten_util import ravel_pytree
from scipy.stats import ortho_group

from canonrep_jax import CanonrepError, Config
from canonrep_jax.training import estimators
from canonrep_jax.training.estimators import Sampler, excess_losses, learning_coefficient, step_size_for

KEY = jax.random.key(0)
effective_rank, two_nn = jax.jit(estimators.effective_rank), jax.jit(estimators.two_nn)


@cache
def tiny_model():
    return random_snapshot(Config(**DATA, architecture="chughtai", d_model=3, d_ff=6))


def test_sharpness_and_the_gradient_against_the_dense_hessian():
    snapshot = tiny_model()
    weights, unravel = ravel_pytree(snapshot.params)
    hessian = jax.jit(jax.hessian(lambda w: snapshot.loss(unravel(w))))(weights)
    gradient = jax.jit(jax.grad(lambda w: snapshot.loss(unravel(w))))(weights)
    expected = {"gradient_norm": np.linalg.norm(gradient), "sharpness": np.linalg.eigvalsh(hessian)[-1]}
    assert snapshot.diagnostics("sharpness", "gradient") == pytest.approx(expected, rel=1e-3)


def sharpness_of(eigenvalues):
    eigenvalues = jnp.array(eigenvalues, jnp.float32)
    return float(jax.jit(lambda h: estimators.sharpness(lambda w: (h * w * w).sum() / 2, h, KEY))(eigenvalues))


@pytest.mark.parametrize(
    "eigenvalues",
    [[-50, *np.linspace(0, 2, 300)], [3] * 40, [5, *[0] * 40], [0] * 40, [-1, -2], np.geomspace(1e-9, 1e-6)],
)
def test_sharpness_is_the_largest_eigenvalue_and_not_the_largest_in_size(eigenvalues):
    assert sharpness_of(eigenvalues) == pytest.approx(max(eigenvalues), rel=estimators.TOLERANCE, abs=1e-12)


def test_sharpness_that_has_not_converged_is_no_number(monkeypatch):
    monkeypatch.setattr(estimators, "MOST_ROUNDS", 1)
    assert np.isnan(sharpness_of(np.linspace(-1000, 1, 300)))
    monkeypatch.setattr(estimators, "LANCZOS_STEPS", 2)
    with pytest.warns(UserWarning, match="sharpness is left empty for seed 42: Lanczos's iteration has not converged"):
        assert np.isnan(tiny_model().diagnostics("sharpness")["sharpness"])


def test_alignment_against_the_dense_kernel():
    snapshot = tiny_model()
    tokens, labels = snapshot.tokens[snapshot.train_mask], snapshot.labels[snapshot.train_mask]
    weights, unravel = ravel_pytree(snapshot.params)
    J = np.array(jax.jit(jax.jacobian(lambda w: snapshot.apply(unravel(w), tokens).ravel()))(weights), float)
    C = np.kron(*(np.eye(size) - 1 / size for size in (len(labels), 12)))
    K, y = C @ J @ J.T @ C, C @ np.eye(12)[labels].ravel()
    expected = y @ K @ y / np.linalg.norm(K) / (y @ y)
    assert snapshot.diagnostics("alignment") == pytest.approx({"alignment": expected}, rel=0.02)


def test_a_kernel_that_is_the_labels_has_an_alignment_of_one():
    labels = jnp.arange(60) % 5
    value = jax.jit(lambda w: estimators.alignment(lambda w: w * jax.nn.one_hot(labels, 5), w, labels, KEY))(2.0)
    assert float(value) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(("values", "expected"), [([2] * 5, 5), ([2, 1, 1], 2**1.5), ([], 0)])
def test_the_rank_of_a_planted_matrix(values, expected):
    left, right = (ortho_group.rvs(size, random_state=size)[:, : len(values)] for size in (24, 12))
    matrix = jnp.array(left * values @ right.T, jnp.float32)
    by_head = matrix.reshape(24, 3, 4).swapaxes(0, 1)
    assert [float(effective_rank(x)) for x in (matrix, by_head)] == pytest.approx([expected] * 2, rel=1e-4)


def test_there_is_a_norm_and_a_rank_for_each_layer():
    snapshot = tiny_model()
    found, weights = snapshot.diagnostics("norms", "rank"), snapshot.weights
    layers = ("hidden", "left", "readout", "right")
    assert set(found) == {"norm_final_norm", *(f"{each}_{layer}" for each in ("norm", "rank") for layer in layers)}
    assert found["norm_final_norm"] == pytest.approx(
        np.linalg.norm([weights[f"final_norm.{x}"] for x in ("scale", "bias")])
    )
    assert found["rank_left"] == pytest.approx(float(effective_rank(jnp.array(weights["left"]))))


def torus(dimension, count=1000):
    angles = np.random.default_rng(dimension).uniform(0, 2 * np.pi, (count, dimension))
    return np.hstack([np.cos(angles), np.sin(angles)]) @ ortho_group.rvs(16, random_state=0)[: 2 * dimension]


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_the_dimension_of_a_planted_torus(dimension):
    assert float(two_nn(jnp.array(torus(dimension) + 3, jnp.float32))) == pytest.approx(dimension, rel=0.1)


def test_equal_points_count_once():
    points = jnp.array(torus(2, 250), jnp.float32)
    rounded_otherwise = jnp.concatenate([points * (1 + 2e-7 * copy) for copy in range(4)])
    assert float(two_nn(rounded_otherwise)) == pytest.approx(float(two_nn(points)), rel=1e-5)
    assert np.isnan(two_nn(jnp.tile(points[:5], (200, 1))))


def coefficient_of(loss, start, curvature, nbeta=9000, **options):
    sampler = Sampler(**options)
    step_size = step_size_for(jnp.float32(curvature), nbeta, sampler)
    excess = excess_losses(lambda w, key: loss(w), jnp.array(start, jnp.float32), nbeta, step_size, sampler, KEY)
    return tuple(map(float, learning_coefficient(excess, nbeta)))


@pytest.mark.parametrize(("d", "flat"), [(10, 0), (200, 0), (40, 100)])
def test_the_learning_coefficient_of_a_quadratic_loss_is_half_its_rank(d, flat):
    curvatures = jnp.concatenate([jnp.linspace(1, 4, d), jnp.zeros(flat)])
    value, error = coefficient_of(lambda w: 7 + (curvatures * (w - 1) ** 2).sum() / 2, np.ones(d + flat), curvature=4)
    assert value == pytest.approx(d / 2, rel=0.05) and 0 < error < 0.05 * value


def test_a_quartic_loss_has_a_quarter_for_each_parameter():
    value, _ = coefficient_of(lambda w: (w**4).sum(), np.zeros(100), curvature=0.1, localization=1.0)
    assert value == pytest.approx(25, rel=0.05)


@pytest.mark.parametrize(
    ("start", "curvature"),
    [(np.ones(50), 10), (np.zeros(50), 0.1), (np.zeros(50), 20_000)],
    ids=["no minimum", "too large a step", "too small a step"],
)
def test_chains_that_have_not_settled_give_no_number(start, curvature):
    assert np.isnan(coefficient_of(lambda w: 5 * (w**2).sum(), start, curvature)).all()


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["hessian"], {}, "'hessian' is not"),
        (["llc"], {"chains": 1}, "chains"),
        (["llc"], {"gamma": 1}, "the sampler has only chains, steps, localization, step_size"),
    ],
)
def test_a_bad_request_is_named(names, options, message):
    with pytest.raises(CanonrepError, match=message):
        tiny_model().diagnostics(*names, **options)
