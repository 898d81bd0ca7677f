import jax.numpy as jnp
import numpy as np
import pytest

from canonrep_jax import Batch
from canonrep_jax.canonical.deviation import decompose
from canonrep_jax.tasks.task import modular_task
from canonrep_jax.training.penalties import REGULARIZERS, feature_deviation

IRREPS = modular_task("div", 13).irreps
COLUMNS = IRREPS.basis[:, IRREPS.mask([1, 2])]
P = jnp.asarray(COLUMNS @ COLUMNS.T)


@pytest.mark.parametrize("d", [16, 3])
def test_feature_deviation_is_the_least_squares_residual(d):
    rng = np.random.default_rng(d)
    features, readout = rng.normal(size=(20, d)), rng.normal(size=(12, d))
    directions = readout.T @ COLUMNS
    expected = features - (directions @ np.linalg.lstsq(directions, features.T)[0]).T
    np.testing.assert_allclose(feature_deviation(jnp.asarray(features), jnp.asarray(readout), P), expected, atol=2e-3)


def test_the_scrambled_subspace_has_the_same_dimension_and_other_directions():
    def penalty(name, logits):
        z_star, H = decompose(jnp.asarray(logits), P)
        unused = dict.fromkeys(["features", "readout", "embedding", "params"])
        unused |= {"tokens": jnp.zeros((12, 4), int), "labels": jnp.zeros(12, int)}
        return REGULARIZERS[name](Batch(logits=logits, projected=z_star, deviation=H, projector=P, **unused))

    for name in ("logits", "scrambled"):  # the trace of the complement: 12 - 1 - 4 dimensions
        assert 12 * penalty(name, jnp.eye(12)) == pytest.approx(7, abs=1e-4)
    assert penalty("logits", P) == pytest.approx(0, abs=1e-9)
    assert penalty("scrambled", P) > 0.1
