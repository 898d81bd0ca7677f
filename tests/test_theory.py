import csv
from pathlib import Path

import numpy as np
import pytest

from canonrep_jax.tasks import modular_task
from canonrep_jax.theory.margins import canonical_loss, margin_loss, margin_spectrum
from canonrep_jax.theory.search import cheapest_sufficient, cost, greedy_search, loss_lower_bound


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


def test_greedy_search_gives_every_cell_of_the_papers_tables():
    with (Path(__file__).parent / "data/paper_tables.csv").open() as file:
        cells = list(csv.DictReader(file))
    assert len(cells) == 156
    irreps = {p: modular_task("add", int(p)).irreps for p in ("97", "113", "197")}
    for cell in cells:
        found = greedy_search(irreps[cell["p"]], float(cell["amplitude"]), float(cell["delta"]))
        assert (str(len(found.modes)) if found else "") == cell["m"], cell
        if found:
            assert f"{found.loss:.4f}" == cell["loss"], cell
            assert f"{cost(found.amplitude, len(found.modes), 5.0):.2f}" == cell["cost_c5"], cell


@pytest.mark.parametrize(("task", "modes"), [("add", (1, 31, 43, 46, 17, 6)), ("div", (1, 41, 17, 45, 53, 39))])
def test_v_star_at_113(task, modes):
    found = cheapest_sufficient(modular_task(task, 113).irreps, 0.02)
    assert (found.modes, found.amplitude) == (modes, 12)


@pytest.mark.parametrize("p", [3, 5, 7, 13, 31, 59])
@pytest.mark.parametrize("task", ["add", "mul"])
def test_pruned_search_is_the_cheapest_of_all_amplitudes(task, p):
    irreps = modular_task(task, p).irreps
    feasible = filter(None, (greedy_search(irreps, float(a), 0.02) for a in range(1, 31)))
    assert cheapest_sufficient(irreps, 0.02) == min(feasible, key=lambda r: cost(r.amplitude, len(r.modes)))
