"""Reports of a sweep whose outcomes are planted."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from matplotlib.figure import Figure
from planted_sweeps import grokking_at, plant_sweep

from canonrep_jax import CanonrepError, cli, load, plots
from canonrep_jax.results.outcomes import shown_settings
from canonrep_jax.results.summary import median_interval

# By fraction and λ: why it stopped, where, and each seed's grokking step.
OUTCOMES = {
    (0.1, 0.0): ("steps", 1000, [None, None, None, 800, 900]),
    (0.1, 0.1): ("steps", 1000, [300, None, 500, None, 400]),
    (0.2, 0.0): ("running", 600, [None] * 5),
    (0.2, 0.1): ("grokked", 300, [100, 200, 200, 300, 300]),
    (0.3, 0.1): None,
}


@pytest.fixture
def planted(tmp_path):
    conditions = {}
    for (frac, lam), outcome in OUTCOMES.items():
        planted = [{"frac": frac, "lam": lam, "grok_acc": 0.95}]
        if outcome:
            reason, done, steps = outcome
            planted += [grokking_at(steps, done), 1.0, reason]
        conditions[f"{frac} {lam}"] = planted
    return plant_sweep(tmp_path, conditions)


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_a_seed_that_has_not_grokked_counts_and_gets_no_step(planted):
    figure = plots.grok_steps(planted)
    (ax,) = figure.axes
    assert "95% held-out accuracy" in figure.get_suptitle()
    assert texts(ax) == ["2 of 5\nby 1000", "0 of 5\nby 600", "3 of 5\nby 1000", "pending"]
    medians = [line.get_ydata() for line in ax.lines if line.get_marker() == "_"]
    np.testing.assert_array_equal(medians, [[np.nan] * 3, [500, 200, np.nan]])
    assert 1000 not in np.concatenate([np.array(line.get_ydata(), float) for line in ax.lines])
    cells = ["memorizing\n0% at 1000\n2 of 5", "500\n3 of 5", "memorizing\n0% at 600\n0 of 5\n(running)"]
    assert texts(plots.phase_diagram(planted).axes[0]) == [*cells, "200\n5 of 5", "pending"]


def test_the_restricted_panel_has_the_held_out_loss_or_says_that_the_run_lacks_it():
    older = load(ROOT / "tests/data/release-1/built-in")
    panel = plots.deviation(older).axes[2]
    assert len(panel.lines) == 1 and "val_restricted_loss" in panel.get_title()
    newer = dataclasses.replace(older, metrics=older.metrics.assign(val_restricted_loss=2.5))
    panel = plots.deviation(newer).axes[2]
    assert set(panel.lines[1].get_ydata()) == {2.5} and not panel.get_title()


def test_a_curve_ends_where_its_condition_stopped(planted):
    figure = plots.sweep_curves(planted)
    assert "2 of 5 conditions have not finished" in figure.get_suptitle()
    ax = figure.axes[1]
    assert [line.get_xdata()[-1] for line in ax.lines if line.get_marker() == "o"] == [600, 300]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "λ = 0, weight decay 0.01: grokked 0 of 5 (running)",
        "λ = 0.1, weight decay 0: grokked 5 of 5",
    ]


@pytest.mark.figures
def test_the_command_draws_a_sweep_that_is_still_running(planted, capsys):
    assert cli.run("report", [str(planted.path), "--heatmap=lam, frac"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "| 0.1 | 0.1 | 0 | step limit | 1000 | 3 of 5 | 500 |" in out
    assert "Conditions: 2 step limit, 1 running, 1 stopped early, 1 pending." in out
    assert {path.stem for path in planted.path.glob("*.png")} == {"curves", "grok_step", "heatmap", "critical_fraction"}
    assert cli.run("report", [str(planted.path), "--heatmap=lam,lr"]) == 2
    assert "sweeps frac, lam" in capsys.readouterr().err


def test_the_medians_interval_counts_the_seeds_that_have_not_grokked(planted):
    expected = [[np.inf, 800, np.inf], [500, 300, np.inf], [np.inf, 600, np.inf], [200, 100, 300], [np.inf, 0, np.inf]]
    assert planted.medians[["median", "low", "high"]].to_numpy().tolist() == expected


@pytest.mark.parametrize("seeds", [5, 12, 40])
def test_the_interval_covers_the_true_median_nine_times_in_ten_however_early_the_run_stops(seeds):
    draws = np.random.default_rng(0).exponential(1000 / np.log(2), (400, seeds))
    for last in (500, 1200, 1e9):
        low, high = np.array([median_interval(pd.Series(x).where(x <= last), last) for x in draws]).T
        assert 0.89 <= np.mean((low <= 1000) & (high >= 1000)) <= (0.98 if last == 1e9 else 1)


def test_a_band_stays_within_0_and_100_percent(planted):
    (band,) = plots.metric_curves(planted.run(frac=0.1, lam=0.1), "val_acc").axes[0].collections
    assert (band.get_paths()[0].vertices[:, 1].min(), band.get_paths()[0].vertices[:, 1].max()) == (0, 1)


def test_the_key_of_many_runs_lies_inside_the_figure_and_under_the_data(planted):
    one = planted.run(frac=0.2, lam=0.1)
    long = [
        {"lr": 0.001 * (i + 1), "dropout": i / 99, "d_model": 4 * i + 4, "lam": i, "beta1": i / 99} for i in range(24)
    ]
    figure = plots.learning_curves([dataclasses.replace(one, settings=one.settings | each) for each in long])
    figure.draw_without_rendering()
    key, panel = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert key.x0 >= 0 and key.x1 <= figure.bbox.x1 and 0 <= key.y0 < key.y1 < panel.y0
    assert panel.height > 2.5 * figure.dpi and not any(ax.get_legend() for ax in figure.axes)
    assert len({tuple(line.get_color()) for line in figure.legends[0].get_lines()[:24]}) == 24


def test_any_metric_is_a_phase_diagram_on_the_users_own_axes(planted):
    figure = Figure(figsize=(3, 2))
    ax = figure.add_subplot()
    summary = planted.summary.assign(val_acc=planted.summary.grok_step.notna() * planted.summary.steps_done / 1000)
    drawn = plots.phase_diagram(dataclasses.replace(planted, summary=summary), "lam", metric="val_acc", axes=ax)
    assert drawn is figure and figure.get_size_inches().tolist() == [3, 2] and ax.get_xlabel() == "λ"
    assert texts(ax) == ["0%", "100%", "0%", "30%", "pending"]
    with pytest.raises(CanonrepError, match="axes: this figure needs 2"):
        plots.learning_curves(planted.runs.values(), axes=ax)
    with pytest.raises(CanonrepError, match="did you mean val_acc"):
        plots.sweep_curves(planted, "valacc")


@pytest.mark.figures
def test_figures_for_a_paper(planted, tmp_path):
    assert cli.run("report", [str(planted.path / "0.2 0.1"), "--format=PDF", "--metric=val_acc"]) == 0
    assert (planted.path / "0.2 0.1/val_acc.pdf").read_bytes().startswith(b"%PDF")
    assert cli.run("compare", [str(planted.path / "0.2 0.1"), "--metric=val_acc", f"--out={tmp_path}/a.svg"]) == 0
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_a_panel_names_the_decay_only_where_it_follows_from_the_panels_settings(planted):
    assert shown_settings(planted.summary, ["lam"]) == ["lam", "weight_decay"]
    assert shown_settings(planted.summary.assign(weight_decay=planted.summary.frac), ["lam"]) == ["lam"]
