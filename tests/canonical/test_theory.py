import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from canonrep_jax import cli
from canonrep_jax.canonical import definitions as paper
from canonrep_jax.canonical.deviation import deviation_loss
from canonrep_jax.canonical.exact_search import Sets, best_overlap, fewest_modes, orbit, units
from canonrep_jax.canonical.modes import (
    canonical_loss,
    cheapest_sufficient,
    cost,
    greedy_search,
    is_sufficient_subspace,
    loss_lower_bound,
    margin_loss,
    margin_spectrum,
    optimal_amplitudes,
)
from canonrep_jax.tasks.task import canonical_decomposition, modular_task


@pytest.mark.parametrize("seed", range(5))
def test_closed_form_is_the_cross_entropy_of_the_logits(seed):
    rng = np.random.default_rng(seed)
    alpha, y = rng.normal(size=9), rng.integers(17)
    logits = alpha @ np.cos(2 * np.pi * np.outer(np.arange(9), np.arange(17) - y) / 17)
    irreps = modular_task("add", 17).irreps
    np.testing.assert_allclose(margin_spectrum(irreps, alpha), (logits[y] - np.roll(logits, -y))[1:], atol=1e-12)
    assert canonical_loss(irreps, alpha) == pytest.approx(np.log(np.exp(logits).sum()) - logits[y])
    assert canonical_loss(irreps, np.abs(alpha)) >= loss_lower_bound(17, np.abs(alpha)[1:].sum())


def test_loss_survives_extreme_margins():
    assert margin_loss(np.array([-2000.0, 0.0])) == pytest.approx(2000)
    assert margin_loss(np.array([100.0])) == pytest.approx(np.exp(-100), rel=1e-9, abs=0)


@pytest.mark.parametrize(("task", "modes"), [("add", (1, 31, 43, 46, 17, 6)), ("div", (1, 41, 17, 45, 53, 39))])
def test_v_star_at_113(task, modes):
    found = cheapest_sufficient(modular_task(task, 113).irreps, 0.02)
    assert (found.modes, found.amplitude) == (modes, 12)


@pytest.mark.parametrize("p", [3, 5, 7, 13, 31, 59])
@pytest.mark.parametrize("task", ["add", "mul"])
def test_pruned_search_is_the_cheapest_of_all_amplitudes(task, p):
    irreps = modular_task(task, p).irreps
    feasible = filter(None, (greedy_search(irreps, float(a), 0.02) for a in range(1, 31)))
    assert cheapest_sufficient(irreps, 0.02) == min(feasible, key=lambda r: cost(irreps, r.modes, r.amplitude))


def cross_entropy(logits, labels):
    return np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]


def loss_of(n, modes, alpha):
    """From the logits themselves."""
    return cross_entropy(np.array([alpha @ np.cos(2 * np.pi * np.outer(modes, np.arange(n)) / n)]), [0])[0]


@pytest.mark.parametrize("task", ["add", "sub", "mul", "div"])
def test_the_groups_quotient_is_the_partition_by_label(task):
    labels = modular_task(task, 11).labels
    projection, injection = paper.quotient(3 * labels)
    np.testing.assert_array_equal(injection[projection], 3 * labels)
    by_group = canonical_decomposition(task, 11).quotient_map
    np.testing.assert_array_equal(np.equal.outer(by_group, by_group), np.equal.outer(projection, projection))


@pytest.mark.parametrize("seed", range(10))
def test_canonical_and_sufficient_by_trying_every_class(seed):
    rng = np.random.default_rng(seed)
    embedding = rng.normal(size=(4, 5))
    readout = embedding + 0.8 * rng.normal(size=(4, 5))
    logits = embedding @ readout.T
    right, loss = logits.argmax(axis=1).tolist() == [0, 1, 2, 3], cross_entropy(logits, np.arange(4)).mean()
    assert paper.is_canonical(embedding, readout) == right == paper.is_sufficient(embedding, readout, loss * 1.001)
    assert not paper.is_sufficient(embedding, readout, loss * 0.999)


@pytest.mark.parametrize("task", ["add", "mul"])
def test_a_sum_of_irreps_is_canonical_exactly_when_its_modes_are_coprime_to_n_together(task):
    irreps = modular_task(task, 13).irreps
    for modes in itertools.combinations_with_replacement(range(1, 7), 2):
        alpha = np.isin(range(7), modes) * np.linspace(1, 2, 7)
        embedding, readout = paper.irrep_representation(irreps, alpha)
        assert paper.is_canonical(embedding, readout) == (np.gcd.reduce([*modes, irreps.n]) == 1)
        loss = cross_entropy(embedding @ readout.T, np.arange(irreps.n))
        np.testing.assert_allclose(loss, loss_of(irreps.n, range(7), alpha))


@pytest.mark.parametrize("seed", range(5))
def test_the_risk_bound_holds_exactly_when_its_premise_does(seed):
    rng = np.random.default_rng(seed)
    features, V, readout = rng.normal(size=(30, 6)), rng.normal(size=(6, 2)), rng.normal(size=(5, 6))
    labels = rng.integers(5, size=30)
    h, H = paper.representational_deviation(features, V, readout)
    np.testing.assert_allclose(h, features - np.linalg.lstsq(V, features.T)[0].T @ V.T, atol=1e-12)
    z = features @ readout.T
    risk, projected = cross_entropy(z, labels).mean(), cross_entropy(z - H, labels).mean()
    d_L = np.asarray(deviation_loss(*map(jnp.asarray, (z - H, H, labels))), float)
    assert paper.risk_bound(projected + 1e-3, d_L) > risk > paper.risk_bound(projected - 1e-3, d_L)


def test_the_transition_condition_weighs_the_readout_by_the_decay():
    assert paper.prefers_sufficient(np.array([0.4, 0.6]), 0.01, np.array([50.0, 50.0])).tolist() == [True, False]


@pytest.mark.parametrize(("n", "size", "amplitude"), [(31, 3, 9), (37, 5, 7), (41, 4, 20), (60, 4, 9), (29, 7, 6)])
def test_the_exhaustive_search_finds_the_best_of_all_sets(n, size, amplitude):
    sets, alpha = Sets(n, float(amplitude), size), np.full(size, amplitude / size)
    best = min(loss_of(n, modes, alpha) for modes in itertools.combinations(units(n), size))
    for delta in (best * 1.0001, 100.0):
        found = sets.modes[sets.exhaustive_search(list(range(size)), delta)]
        assert [loss_of(n, modes, alpha) for modes in orbit(n, found.tolist())] == pytest.approx([best] * len(units(n)))


def test_the_exact_search_says_what_it_has_not_proved():
    irreps = modular_task("add", 113).irreps
    cell = fewest_modes(irreps, 12.0, [0.02], exact=True)[0.02]
    assert (cell.modes, round(cell.loss, 4), cell.proved) == ((1, 8, 13, 36, 47), 0.017, True)
    assert fewest_modes(irreps, 12.0, [0.02], exact=True, max_work=1.0)[0.02] == cell._replace(proved=False)
    assert best_overlap(113, [2, 16, 26, 41, 19], cell.modes) == 5 > best_overlap(113, [1, 2, 3, 4, 5], cell.modes)


def test_optimal_amplitudes_beat_a_fine_grid():
    irreps, modes = modular_task("add", 23).irreps, [1, 2, 7]
    alpha, loss = optimal_amplitudes(irreps, modes, 10.0)
    on_grid = min(loss_of(23, modes, np.array([a, b, 100 - a - b]) / 10) for a in range(101) for b in range(101 - a))
    assert (loss, alpha.sum()) == pytest.approx((loss_of(23, modes, alpha), 10))
    assert loss <= on_grid < 1.01 * loss < loss_of(23, modes, np.full(3, 10 / 3))
    assert [is_sufficient_subspace(irreps, modes, loss * x, 10.0) for x in (0.99, 1.01)] == [False, True]


def test_the_command_gives_every_cell_of_the_papers_tables(capsys):
    assert cli.run("theory", ["--format=csv"]) == 0
    ours = [line.rpartition(",") for line in capsys.readouterr().out.splitlines()]
    assert [cell for cell, _, _ in ours] == (ROOT / "tests/data/paper_tables.csv").read_text().splitlines()
    assert len(ours) == 157 and ours[0][2] == "modes"


@pytest.mark.parametrize(
    ("flags", "row"),
    [
        ("--p=113 --amplitude=12,13 --delta=0.02 --search=exact --improved", "| 1 8 13 36 47 | 6 | yes |"),
        ("--p=113 --task=mul --amplitude=12 --delta=0.02", "| 1 41 17 45 53 39 |"),
        ("--p=2,3 --amplitude=1,5 --delta=0.02 --search=exact --unequal", "| 2 | 0.02 | 1 | infeasible |"),
    ],
)
def test_the_command_beyond_the_tables(flags, row, capsys):
    assert cli.run("theory", flags.split()) == 0
    assert " ".join(capsys.readouterr().out.split()).count(row) == 1


def test_every_published_set_reaches_its_loss():
    for cell in pd.read_csv(ROOT / "results/theory/exact.csv").dropna(subset="m").itertuples():
        modes = list(map(int, cell.modes.split()))
        loss = loss_of(cell.p, modes, np.full(len(modes), cell.amplitude / cell.m))
        assert len(set(modes)) == cell.m <= cell.greedy_m and loss <= cell.delta and round(loss, 4) == cell.loss
