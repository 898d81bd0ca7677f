"""Phases, and whether seeds stay above the threshold."""

import numpy as np
import pytest
from helpers import ROOT, skip_rendering
from matplotlib.colors import to_hex
from planted_sweeps import grokking_at, plant_run, plant_sweep

from canonrep_jax import cli, load, plots
from canonrep_jax.plots.phases import PHASE_COLOURS
from canonrep_jax.results.labels import standing

NAN = np.nan
# Each seed's held-out accuracy, its stable step, and what is said of it.
SEEDS = [
    ([0, 1, 1, 1, 1], 100, "grokked at step 100 and stayed,"),
    ([0, 1, 0, 1, 1], 300, "grokked at step 100, fell back, and stayed from step 300,"),
    ([0, 1, 1, 1, 0], None, "grokked at step 100 and fell back,"),
    ([0, 0, 0, 0, 1], None, "grokked at step 400 (the last evaluation),"),
    ([0, 1, 1, 0, 1], None, "grokked at step 100, fell back, and recovered at the last evaluation,"),
    ([0, 1, 1, NAN, NAN], None, "grokked at step 100 and fell back, diverged by step 300"),
    ([0, 0, 0, 0, 0], None, "did not grok within 400 steps"),
]
ACCURACIES, STABLE_STEPS, WORDS = zip(*SEEDS, strict=True)


def test_a_folder_with_no_stable_step_gets_it_from_its_history(tmp_path, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    result = plant_run(tmp_path / "run", {}, np.transpose(ACCURACIES))
    assert result.summary["stable_step"] == list(STABLE_STEPS)
    for line, words in zip(standing(result).split("\n")[1:], WORDS, strict=True):
        assert words in line
    assert cli.run("compare", [str(result.path), "--metric=val_acc", f"--out={tmp_path}/a.png"]) == 0
    assert "| 100, 300, fell back, unconfirmed, unconfirmed, fell back, none |" in capsys.readouterr().out


def test_a_published_run_has_the_stable_steps_that_its_curves_show():
    result = load(ROOT / "results/paper/add-p113-frac0.4-lam0.1")
    by_seed = result.metrics.groupby("seed")
    expected = [rows.step[rows.val_acc < 0.99].max() + result.settings["eval_every"] for _, rows in by_seed]
    assert result.summary["stable_step"] == expected != result.summary["grok_step"]


def test_a_sweep_reports_the_stable_step_beside_the_grokking_step(tmp_path):
    accuracies = {0: ACCURACIES, 1: [ACCURACIES[i] for i in (0, 1, 3)]}
    sweep = plant_sweep(tmp_path, {str(lam): ({"lam": lam}, np.transpose(x)) for lam, x in accuracies.items()})
    assert sweep.summary.stable_step.dropna().tolist() == [100, 300] * 2
    assert sweep.medians[["median", "stable_median"]].to_numpy().tolist() == [[100, np.inf], [100, 300]]
    assert all(words in sweep._repr_markdown_() for words in ("| 2 unconfirmed, 2 fell back", "| 300 (1 unconfirmed)"))
    assert [line.get_ydata()[0] for line in plots.grok_steps(sweep).axes[0].lines if line.get_marker() == "D"] == [300]


@pytest.fixture
def mapped(tmp_path):
    never = grokking_at([None] * 3, 200)
    outcomes = {
        (0.1, 0): (never, 1),
        (0.1, 1): (never, 0.5),
        (0.2, 0): (grokking_at([100] * 3, 200), 0.9),  # as with noisy labels
        (0.2, 1): (grokking_at([100, None, None], 200), [1, 1, 0.5]),
        (0.3, 0): ([[0] * 3, [NAN] * 3], 1, "diverged"),
        (0.3, 1): (),
    }
    return plant_sweep(tmp_path, {f"{a} {b}": ({"frac": a, "lam": b}, *x) for (a, b), x in outcomes.items()})


def test_each_seed_has_a_phase_and_a_condition_has_its_median_seeds(mapped):
    assert mapped.summary.query("condition == '0.2 1'").phase.tolist() == ["generalizing", "memorizing", "not fitting"]
    phases = ["memorizing", "not fitting", "generalizing", "memorizing", "diverged", "pending"]
    assert mapped.medians.phase.fillna("pending").tolist() == phases


def test_the_diagram_colours_each_phase(mapped):
    figure = plots.phase_diagram(mapped, "frac", "lam")
    ax, phase_of = figure.axes[0], {to_hex(colour): phase for phase, colour in PHASE_COLOURS.items()}
    painted = [(patch, phase_of[to_hex(patch.get_facecolor())]) for patch in ax.patches]
    cells = {tuple(patch.get_center()): phase for patch, phase in painted if patch.get_width() == 1}
    assert cells == {(0, 0): "memorizing", (0, 1): "not fitting", (1, 1): "memorizing", (2, 0): "diverged"}
    assert [phase for patch, phase in painted if patch.get_width() < 1] == ["not fitting", "memorizing", "generalizing"]
    assert ax.images[0].get_array().tolist() == [[None, 100, None], [None] * 3]
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend == ["diverged", "not fitting", "memorizing", "generalizing"]
