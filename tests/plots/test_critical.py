"""The critical fraction, of sweeps whose outcomes are planted."""

import numpy as np
import pandas as pd
import pytest
from helpers import skip_rendering
from planted_sweeps import grokking_at, plant_sweep

from canonrep_jax import CanonrepError, cli, plots
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.results.outcomes import COLUMNS, estimate, not_monotone

INF = np.inf


def grid_of(*rows):
    """A row for each of the amounts 1, 2, ..., with a 1 for each seed that groks there."""
    return pd.DataFrame([dict(enumerate(map(int, row))) for row in rows], range(1, len(rows) + 1), dtype=float)


@pytest.mark.parametrize(
    ("rows", "expected", "irregular"),
    [
        (("00000", "11111"), (1, 2, 1, 2), 0),
        (("00000", "10000", "11100", "11110", "11111"), (2, 3, 1, 5), 0),
        (("11111", "11111"), (0, 1, 0, 1), 0),  # the grid begins above it
        (("00000", "11000"), (2, INF, 1, INF), 0),  # and ends below it
        (("000", "111"), (1, 2, 0, INF), 0),  # too few seeds for an interval
        (("0000", "1100", "1110"), (2, 3, 0, INF), 0),  # half is not most
        (("00000", "11111", "00111", "11111"), (1, 2, 1, 4), 2),
        (("00000", "11111", "00000"), (1, 2, 1, INF), 5),
        (("10000", "00000", "11111"), (2, 3, 0, 3), 1),
        (("000", "00000", "11111", "111"), (2, 3, 2, 3), 0),  # few seeds that agree are passed over
        (("111", "00000", "11111"), (0, 1, 0, 3), 3),
    ],
)
def test_the_estimate_and_its_interval(rows, expected, irregular):
    found = estimate(grid_of(*rows))
    assert tuple(found[name] for name in ("below", "critical", "low", "high")) == expected
    assert not_monotone(grid_of(*rows)) == irregular


@pytest.mark.parametrize("seeds", [5, 12])
@pytest.mark.parametrize("monotone", [True, False])
def test_the_interval_holds_the_true_fraction_nine_times_in_ten(seeds, monotone):
    """Each seed has a threshold of its own, or a new one at each fraction. Their median is 0.41."""
    random, fractions = np.random.default_rng(0), np.linspace(0.1, 0.7, 31)
    covered, bounded = [], []
    for _ in range(200):
        thresholds = random.normal(0.41, 0.06, (1 if monotone else len(fractions), seeds))
        found = estimate(pd.DataFrame(fractions[:, None] >= thresholds, fractions, dtype=float))
        assert found["low"] <= found["below"] < found["critical"] <= found["high"]
        covered.append(found["low"] < 0.41 <= found["high"])
        bounded.append(found["high"] - found["low"] < 0.3)
    assert np.mean(covered) >= 0.9 and np.mean(bounded) > 0.9


def outcome(seeds, last=400, reason="steps"):
    return grokking_at([100 if seed == "1" else None for seed in seeds], last), 1.0, reason


@pytest.fixture
def planted(tmp_path):
    outcomes = {
        (0, 0.1): outcome("00000", last=300),
        (0, 0.2): outcome("01000"),
        (0, 0.3): outcome("10111"),
        (0, 0.4): outcome("11111", last=100, reason="grokked"),
        (1, 0.1): outcome("11111"),
        (1, 0.2): outcome("11111"),
        (1, 0.3): outcome("00000", reason="running"),
        (1, 0.4): (),
        (2, 0.1): ([[0] * 5, [np.nan] * 5], 1.0, "diverged"),
        (2, 0.2): outcome("00000"),
        (3, 0.2): outcome("11111"),  # alone in its series
    }
    conditions = {f"{lam} {frac}": ({"lam": lam, "frac": frac}, *each) for (lam, frac), each in outcomes.items()}
    return plant_sweep(tmp_path, conditions)


def test_the_table_has_a_row_for_each_choice_of_the_other_settings(planted):
    assert planted.critical_fractions.astype(float).fillna(-1).to_dict("list") == {
        "lam": [0, 1, 2],
        "critical": [0.3, 0.1, INF],
        "below": [0.2, 0, 0.2],
        "low": [0.1, 0, 0.2],
        "high": [0.4, 0.1, INF],
        "within_steps": [300, -1, 400],
        "diverged": [0, 0, 5],
        "not_monotone": [1, 0, 0],
        "left_out": [0, 2, 0],
    }


def test_the_figure_has_the_shares_and_leaves_open_what_the_grid_does_not_bound(planted):
    (ax,) = plots.critical_fractions(planted).axes
    shares = [list(line.get_ydata()) for line in ax.lines if line.get_marker() == "o"]
    assert shares == [[0, 0.2, 0.8, 1], [1, 1], [0, 0]]
    assert [list(bar.get_segments()[0][:, 0]) for bar in ax.collections[:2]] == [[0.1, 0.4], [0.2, 0.3]]
    assert [line.get_marker() for line in ax.lines if line.get_marker() in "<>"] == ["<", "<", ">", ">"]


def test_the_command_prints_and_writes_it_but_not_over_the_users_file(planted, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    assert cli.run("report", [str(planted.path)]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "| over 0.2, up to 0.3 | over 0.1, up to 0.4 | 300 | 1 seed not monotone |" in out
    assert "| 0.1 or less | 0.1 or less | | not bracketed, 2 unfinished left out |" in out
    assert "| over 0.2 | over 0.2 | 400 | not bracketed, 5 seeds diverged |" in out
    table = planted.path / "critical_fraction.csv"
    assert pd.read_csv(table).critical.tolist() == [0.3, 0.1, INF]
    table.write_text("mine")
    assert cli.run("report", [str(planted.path)]) == 2 and table.read_text() == "mine"


def test_for_words_it_is_a_number_of_samples(tmp_path):
    outcomes = {100: "00000", 1000: "00000", 10_000: "11111"}
    words = {"task": "symmetric:3", "length": 8}
    sweep = plant_sweep(tmp_path, {str(n): (words | {"samples": n}, *outcome(x)) for n, x in outcomes.items()})
    assert sweep.critical_fractions[["below", "critical"]].to_numpy().tolist() == [[1000, 10_000]]
    assert "| Critical number of samples " in sweep._repr_markdown_()
    (ax,) = plots.critical_fractions(sweep).axes
    assert (ax.get_xlabel(), ax.get_xscale()) == ("training samples", "log")


def test_a_sweep_that_has_not_begun_knows_nothing_and_one_over_other_settings_is_refused(tmp_path):
    pending = plant_sweep(tmp_path, {str(frac): ({"frac": frac},) for frac in (0.1, 0.2)})
    assert "| unknown " in pending._repr_markdown_() and not plots.critical_fractions(pending).axes[0].collections
    assert plots.sweep_curves(pending, "val_loss").axes[0].get_ylabel() == "val_loss"
    other = plant_sweep(tmp_path, {str(lam): ({"lam": lam},) for lam in (0, 1)})
    assert "Critical" not in other._repr_markdown_()
    with pytest.raises(CanonrepError, match=r"differ only in frac.*sweeps lam"):
        plots.critical_fractions(other)


def test_no_column_can_hide_a_swept_setting():
    assert not set(COLUMNS) & set(SETTINGS)


@pytest.mark.parametrize(("name", "values"), [("grok_acc", (0.5, 0.99)), ("steps", (400, 800))])
def test_conditions_that_differ_in_what_counts_as_grokked_are_not_pooled(name, values, tmp_path):
    outcomes = {
        0.1: (values[0], "00000"),
        0.2: (values[0], "11111"),
        0.3: (values[1], "00000"),
        0.4: (values[1], "11111"),
    }
    conditions = {str(frac): ({"frac": frac, name: value}, *outcome(x)) for frac, (value, x) in outcomes.items()}
    sweep = plant_sweep(tmp_path, conditions)
    assert sweep.critical_fractions[[name, "critical"]].to_numpy().tolist() == [[values[0], 0.2], [values[1], 0.4]]
    assert len(plots.critical_fractions(sweep).axes[0].get_legend().texts) == 2 and name in sweep._repr_markdown_()
