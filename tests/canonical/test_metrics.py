from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from canonrep_jax import canonical_subspace
from canonrep_jax.canonical import evaluation, metrics
from canonrep_jax.canonical import sums as by_split
from canonrep_jax.canonical.deviation import decompose, energy, projector
from canonrep_jax.tasks.task import canonical_decomposition, modular_task

TASK = modular_task("div", 41)  # n = 40 is even, so there is a sign mode
N, IRREPS, LABELS = TASK.n, TASK.irreps, TASK.labels.reshape(-1)
LOG = canonical_decomposition("div", 41).discrete_log
IS_TRAIN = np.random.default_rng(0).random(N * N) < 0.3
SUBSPACE = IRREPS.mask([1, 7])


def planted(alpha):
    offsets = LOG[None, :] - LOG[LABELS][:, None]
    return sum(a * np.cos(2 * np.pi * k * offsets / N) for k, a in alpha.items())


def noise(seed, scale=1.0):
    return scale * np.random.default_rng(seed).normal(size=(N * N, N))


def tally(logits):
    parts = np.stack([IS_TRAIN, ~IS_TRAIN]).astype(np.float32)
    maps = evaluation.Maps.of(None, IRREPS, SUBSPACE)
    sums = jax.jit(evaluation.first_sums)(logits, LABELS, parts, IRREPS.basis, maps).split
    return jax.tree.map(lambda x: np.asarray(x, np.float64), sums)


def measure(logits):
    subspace = canonical_subspace(TASK, modes=[1, 7])
    return subspace.analyze(logits, IS_TRAIN).metrics


def losses(logits):
    return np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(N * N), LABELS]


def by_fft(logits, modes):
    """The projection onto some modes, made without the project's basis."""
    spectrum = np.fft.rfft(logits[:, np.argsort(LOG)])
    return np.fft.irfft(spectrum * np.isin(np.arange(N // 2 + 1), modes)[None], N)[:, LOG]


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_a_direct_computation(seed):
    logits = noise(seed, 2.0) + planted({1: 2.0, 3: 1.0}) + 5.0
    z, z_star = logits - logits.mean(axis=1, keepdims=True), by_fft(logits, [1, 7])
    correct, d_L = logits.argmax(axis=1) == LABELS, losses(z) - losses(z_star)
    expected = {
        "train_loss": losses(z)[IS_TRAIN].mean(),
        "val_loss": losses(z)[~IS_TRAIN].mean(),
        "train_acc": correct[IS_TRAIN].mean(),
        "val_acc": correct[~IS_TRAIN].mean(),
        "population_loss": losses(z).mean(),
        "projected_loss": losses(z_star).mean(),
        "deviation_loss": d_L.mean(),
        "deviation_loss_train": d_L[IS_TRAIN].mean(),
        "deviation_energy": np.square(z - z_star).sum(axis=1).mean(),
        "energy_in_subspace": np.square(z_star).sum() / np.square(z).sum(),
    }
    got = measure(logits)
    assert {name: got[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert got["population_loss"] == pytest.approx(got["projected_loss"] + got["deviation_loss"], rel=1e-5)

    _, H = decompose(jnp.asarray(logits), projector(jnp.asarray(IRREPS.basis), jnp.asarray(SUBSPACE)))
    assert float(energy(H).mean()) == pytest.approx(expected["deviation_energy"], rel=1e-4)


def test_mode_energies_sum_to_the_total():
    logits = noise(0) + 3.0
    by_mode = IRREPS.sum_by_mode(tally(logits).energy.sum(axis=0))
    assert by_mode.sum() == pytest.approx(np.square(logits - logits.mean(axis=1, keepdims=True)).sum(), rel=1e-5)
    assert by_mode[20] == pytest.approx(np.square(by_fft(logits, [20])).sum(), rel=1e-4)


def test_planted_logits_give_back_their_amplitudes():
    alpha = {1: 4.0, 7: 3.0, 9: 0.3, 11: -1.0, 20: 2.0}
    sums, got = tally(planted(alpha)), measure(planted(alpha))
    np.testing.assert_allclose(by_split.amplitudes(sums, IRREPS), [alpha.get(k, 0) for k in range(21)], atol=1e-4)
    assert np.flatnonzero(by_split.active_irreps(sums, IRREPS)).tolist() == [1, 7, 20]
    assert got["canonical_loss"] == pytest.approx(got["population_loss"], rel=1e-4)
    assert got["canonical_energy"] == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["random", "memorizer", "silent memorizer", "memorizer inside the subspace"])
def test_logits_that_do_not_generalize_have_no_active_irreps(kind, seed):
    inside = planted({1: 20.0, 7: 20.0})
    logits = {
        "random": noise(seed, 3.0),
        "memorizer": np.where(IS_TRAIN[:, None], 20 * np.eye(N)[LABELS], noise(seed)),
        "silent memorizer": np.where(IS_TRAIN[:, None], 20 * np.eye(N)[LABELS], 0),
        "memorizer inside the subspace": np.where(IS_TRAIN[:, None], inside, by_fft(noise(seed, 9.0), [1, 7])),
    }[kind]
    got = measure(logits)
    assert got["num_active"] == 0
    assert got["canonical_loss"] > 0.9 * np.log(N)
    assert not got["canonical_energy"] > 0.01
    assert got["projected_sufficient"] == 0
    assert (got["train_acc"] == 1) == (kind != "random")
    assert (got["energy_in_subspace"] > 0.999) == kind.endswith("subspace")


def test_theorem_1s_premise_is_reported():
    assert measure(planted({1: 20.0, 7: 20.0}))["projected_sufficient"] == 1


def test_readout_deviation_ignores_the_subspace_and_the_constant():
    wave = lambda k: np.cos(2 * np.pi * k * LOG / N)  # noqa: E731
    readout = np.stack([wave(1) + 5, 2 * wave(3)], axis=1)
    measured = SimpleNamespace(readout=readout, irreps=IRREPS, subspace=SUBSPACE)
    assert metrics.readout_deviation(measured) == pytest.approx(4 * N / 2)
