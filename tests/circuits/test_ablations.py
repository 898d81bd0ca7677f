"""Ablated irreps against their definition, worked out plainly in float64."""

import tracemalloc

import flax.linen as nn
import numpy as np
import pytest
from scipy.special import logsumexp

from canonrep_jax import Config, Snapshot, circuits
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.circuits import scores
from canonrep_jax.circuits.scores import SCORES


class LookUp(nn.Module):
    def __call__(self, tokens, train):
        return self.variables["params"]["table"][tokens[:, 0], tokens[:, 2]]


def with_logits(make, **task):
    """`make` takes the task and a generator of random numbers."""
    of = SeedTask(Config(**task, frac=0.5, num_seeds=1).opened(), 42)
    table = make(of.task, np.random.default_rng(0)).astype(np.float32)
    return Snapshot(seed=42, step=0, weights={"table": table}, _of=of, _model=LookUp())


def brute_force(snapshot, modes):
    irreps, logits, labels = snapshot._of.task.irreps, snapshot.weights["table"].astype(float), snapshot.labels
    tie = 1e-6 * np.abs(logits).max(axis=(1, 2), keepdims=True)
    right = labels[..., None] == np.arange(irreps.n)
    inside, found = irreps.mask(modes), []
    for kept in (~inside & (irreps.column_mode > 0), inside):
        z = logits @ irreps.basis[:, kept] @ irreps.basis[:, kept].T
        margins = (z * right).sum(axis=-1, keepdims=True) - z
        loss = np.logaddexp(logsumexp(np.where(right, -np.inf, -margins), axis=-1), 0)
        first = z >= z.max(axis=-1, keepdims=True) - tie
        credit = (first & right).sum(axis=-1) / first.sum(axis=-1)
        found += [loss[labels >= 0].mean(), credit[labels >= 0].mean()]
    return found


def noise(scale):
    return lambda task, rng: rng.normal(3, scale, (task.n,) * 3)


def circuit(amplitudes, noise):
    def make(task, rng):
        alpha = np.resize(amplitudes, len(task.irreps.dims)) * task.n / task.irreps.dims
        by_label = task.irreps.basis * alpha[task.irreps.column_mode] @ task.irreps.basis.T
        return by_label[task.labels] + rng.normal(0, noise, (task.n,) * 3)

    return make


LOGITS = {
    "untrained": noise(0.05),
    "memorized": noise(6),  # its waves lie on both sides of the series' limit
    "flat": lambda task, rng: np.zeros((task.n,) * 3),
    "generalized": circuit([0, 12, 0, 1.9, 9, 0], 0.3),  # with a loss that is tiny
    "tied": circuit([0, 0, 1.5, 0, 0, 0, 5, 0], 0),  # of an even order, it cannot tell y from y + n / 2
}
TASKS = [
    {"task": "add", "p": 2},
    {"task": "add", "p": 17},
    {"task": "div", "p": 31},  # an even order, with many divisors, whose classes are not in their natural order
    {"task": "a/b", "p": 12, "structure": "add"},  # most pairs are left out
    {"task": "S4"},
    {"task": "dihedral:7"},
]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS, ids=lambda task: f"{task['task']}{task.get('p', '')}")
def test_each_irrep_and_all_the_active_ones_score_as_by_brute_force(task):
    for name, make in LOGITS.items():
        snapshot = with_logits(make, **task)
        modes = range(1, len(snapshot._of.task.irreps.dims))
        parts = [modes, circuits.analyze(snapshot).active_irreps, *([mode] for mode in modes)]
        expected = np.array([brute_force(snapshot, part) for part in parts])
        found = circuits.ablations(snapshot)[SCORES].to_numpy()
        np.testing.assert_allclose(found[:, ::2], expected[:, ::2], rtol=5e-5, err_msg=name)
        one_pair = 1 / np.count_nonzero(snapshot.labels >= 0)  # rounding may move a class across the edge of a tie
        np.testing.assert_allclose(found[:, 1::2], expected[:, 1::2], atol=min(one_pair, 1e-3), err_msg=name)


@pytest.mark.parametrize(("irreps", "modes"), [("standard, sign", [1, 3]), ("1,2,4", [1, 2, 4])])
def test_chosen_irreps_are_ablated_together(irreps, modes):
    snapshot = with_logits(LOGITS["generalized"], task="S4")
    table = circuits.ablations(snapshot, irreps=irreps).set_index("part")
    assert "active" not in table.index and np.flatnonzero(table.chosen[2:]).tolist() == [mode - 1 for mode in modes]
    np.testing.assert_allclose(table.loc["chosen", SCORES].astype(float), brute_force(snapshot, modes), rtol=5e-5)


def test_only_the_strong_waves_are_scored_class_by_class_and_a_row_needs_memory_n_squared(monkeypatch):
    n, scored = 180, []
    logits = np.random.default_rng(0).normal(0, 1, (n, n)) + 9 * np.cos(2 * np.pi * 7 * np.arange(n) / n)
    monkeypatch.setattr(scores, "_class_by_class", lambda z, *_: scored.append(len(z)) or np.zeros((len(z), 4)))
    tracemalloc.start()
    scores.of_frequencies(scores.phases_of(n), logits.astype(np.float32), np.arange(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(scored) == n and peak < 30 * logits.nbytes
