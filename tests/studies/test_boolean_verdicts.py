"""Each Boolean experiment's verdicts, on planted measurements that bear them out and on others that do not."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scripts import run_script

from boolean_study import curriculum, errors, gotu, leap, length, mean_field, regimes
from boolean_study.shared import Request
from common import verdict


def verdicts(findings):
    return [verdict(finding.cases) for finding in findings.values()]


def planted_training(final):
    """In place of training: runs that end with the metrics which `final` gives for their config."""

    def train(label, config):
        metrics = pd.DataFrame({"step": config.steps, "seed": config.seeds, **final(config)})
        return SimpleNamespace(metrics=metrics, spectrum={"step": np.array([config.steps]), "mode": np.array([])})

    return train


@pytest.mark.parametrize(("exponent", "expected"), [(2.4, "reproduced"), (2.6, "not"), (1.4, "not")])
def test_leap(exponent, expected):
    d = np.array([8, 16, 32])
    rows = pd.DataFrame({"d": [*d, 64], "samples": [*(5 * d**exponent), np.inf]})
    text, cases, _ = leap.finding(rows, 2)
    assert verdict(cases) == expected and f"is {exponent:.2f}" in text and "1 of 4 runs did not get there" in text


@pytest.mark.parametrize(("distance", "expected"), [(0.2, "reproduced"), (0.3, "not")])
def test_gotu_counts_only_the_seeds_that_fit(distance, expected):
    rows = pd.DataFrame({"target": "f", "distance": [distance, 0, 1], "fitted": [True, False, False], "misfit": 0.5})
    assert verdict(gotu.finding(rows).cases) == expected


@pytest.mark.parametrize("wrong", [None, "gotu_mse", "accuracy_gap", "interpolator_distance"])
def test_length(wrong):
    right = {"gotu_mse": 2, "accuracy_gap": 0.05, "interpolator_distance": 0.2}
    bad = {"gotu_mse": 0.1, "accuracy_gap": 0.2, "interpolator_distance": 0.3}
    rows = [right | {"seen_loss": 0} | ({wrong: bad[wrong]} if wrong else {}), bad | {"seen_loss": 1}]
    table = pd.DataFrame(rows).assign(radius=1, interpolator_gotu_mse=4)
    assert verdicts(length.findings(table, "x0")) == ["not" if name == wrong else "reproduced" for name in right]


@pytest.mark.parametrize(("holds", "expected"), [(True, "reproduced"), (False, "not")])
def test_errors(holds, expected):
    samples = np.array(errors.SAMPLES)
    table = pd.DataFrame({"degree": 1, "samples": samples, "approximation": 1, "predicted_estimation": 10 / samples})
    table = table.assign(estimation=12 / samples if holds else samples, optimization=0.1 if holds else -0.1)
    assert verdicts(errors.findings(table, 1)) == [expected] * 3


@pytest.mark.parametrize(("gap", "ratio", "expected"), [(0.09, 4, "reproduced"), (0.11, 2, "not")])
def test_mean_field_is_judged_at_the_largest_d(gap, ratio, expected):
    table = pd.DataFrame({"d": [10, 10, 40, 40], "step": [0, 1] * 2, "test_loss": [9, 9, 1 + gap, 1]})
    table = table.assign(seed=42, predicted_loss=1, support_weight=[1, 1, 1, ratio], other_weight=1)
    assert verdicts(mean_field.findings(table, "x0")) == [expected] * 2


@pytest.mark.parametrize(("lazy", "expected"), [("lazy", "reproduced"), ("mean_field", "not")])
def test_regimes(lazy, expected):
    def final(config):
        return {"movement": config.width ** (-0.5 * (config.model == lazy)), "test_loss": 1 + (config.model == lazy)}

    assert verdicts(regimes.experiment(Request(), planted_training(final)).findings) == [expected] * 3


@pytest.mark.parametrize(("loss", "expected"), [(0.01, "reproduced"), (0.95, "not")])
def test_curriculum(loss, expected):
    train = planted_training(lambda config: {"test_loss": loss if config.curriculum else 1.0, "cube_loss": 0.5})
    assert verdicts(curriculum.experiment(Request(), train).findings) == [expected] * 3


@pytest.mark.parametrize(("cube_loss", "cases"), [(0.0, []), (np.nan, [False])], ids=["covered", "diverged"])
def test_a_curriculum_with_no_point_to_test_on_is_not_judged_but_one_that_diverged_is(cube_loss, cases):
    table = pd.DataFrame({"seed": 42, "arm": ["plain", "curriculum"], "test_loss": np.nan, "cube_loss": cube_loss})
    assert curriculum.finding(table, "x0", 100).cases == cases


def test_the_errors_add_up_to_the_risk_on_the_whole_cube():
    train = planted_training(lambda config: {"test_loss": 9.0, "cube_loss": 2.0})
    table = errors.experiment(Request(f="x0*x1", num_seeds=1), train).table
    np.testing.assert_allclose(table.approximation + table.estimation + table.optimization, 2)


def test_real_networks_follow_the_mean_field_dynamics(tmp_path, capsys):
    flags = ["--experiment=mean_field", "--f=staircase:2", "--d=40", "--width=128", "--num_seeds=2"]
    assert run_script("train_boolean", [*flags, f"--out={tmp_path}"]) == 0
    assert capsys.readouterr().out.count("**reproduced**") == 2
    losses = pd.read_csv(tmp_path / "measurements.csv").groupby("step").test_loss.mean()
    assert losses.iloc[-1] < 0.5 * losses.iloc[0]
