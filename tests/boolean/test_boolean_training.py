"""Training on {±1}^d: the step, the folder, the predictions and the experiments."""

import dataclasses
import itertools
import json
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same_run, tiny
from scripts import run_script

from boolean_study import errors, gotu, leap, mean_field
from boolean_study.shared import Request
from canonrep_jax import CanonrepError, cli, load, train
from canonrep_jax.boolean import data, syntax, trainer
from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.models import MODELS
from train_boolean import EXPERIMENTS, trained

SMALL = {"f": "x0*x1", "d": 4, "seed": 42, "num_seeds": 2, "batch_size": 16, "steps": 400, "eval_every": 100}


def small(**changes):
    return BooleanConfig(**SMALL | {"model": "monomials", "width": 2, "lr": 0.1} | changes)


def test_a_curriculum_advances_learns_and_resumes_bit_for_bit(tmp_path):
    config = small(f="parity:3", width=3, samples=200, curriculum="degree", stage_loss=1e-3, stage_steps=70)
    trained(tmp_path, "resumed", dataclasses.replace(config, steps=130))
    resumed, whole = (trained(tmp_path, label, config) for label in ("resumed", "whole"))
    assert_same_run(resumed.path, whole.path)
    assert whole.metrics.groupby("step").stage.min().tolist() == [0, 1, 2, 3, 3]
    assert whole.spectrum["mode"].tolist() == ["0,1,2"]
    np.testing.assert_allclose(load(whole.path).spectrum["coefficient"][[0, -1], :, 0], [[0, 0], [1, 1]], atol=1e-3)

    assert cli.run("report", [str(whole.path)]) == cli.run("compare", [str(whole.path)]) == 1
    with pytest.raises(CanonrepError, match="--task is boolean, not div"):
        train(tiny(out=whole.path))


@pytest.mark.parametrize(("lr", "stages"), [(0.1, [0, 0, 1, 2, 3]), (0, [0, 0, 0, 0, 0])])
def test_without_a_limit_on_its_steps_a_stage_lasts_until_its_loss_is_low(lr, stages, tmp_path):
    """The recent loss is first looked at after 50 steps, and is under 0.5 by then if anything is learned."""
    config = small(f="parity:3", width=3, samples=200, curriculum="degree", stage_loss=0.5, lr=lr)
    result = trained(tmp_path, "by-loss", dataclasses.replace(config, steps=160, eval_every=40))
    assert result.metrics.query("seed == 42").stage.tolist() == stages


def test_a_ball_without_samples_is_no_stage():
    config = small(d=100, samples=50, width=1, curriculum="degree", stage_steps=10)
    run = trainer.run_inputs(config, 0)
    assert run.course.sizes[0] == 0 < run.course.sizes[1]
    assert trainer.init(trainer.StepDefinition(MODELS["monomials"](1), "sgd", 16, False), run).stage == 1


def test_training_never_sees_an_unseen_point(tmp_path):
    """From zero, least squares on the seen points has the least norm: x0·x1 is split evenly with x0 + x1 - 1."""
    result = trained(tmp_path, "gotu", small(unseen="x0=-1,x1=-1", width=4, goal=1e-9, steps=4000))
    assert result.summary["stop_reason"] == "solved" and result.summary["steps_done"] < 4000
    assert result.spectrum["mode"].tolist() == ["0,1", "", "0", "1"]
    np.testing.assert_allclose(result.spectrum["coefficient"][-1, 0], [0.75, -0.25, 0.25, 0.25], atol=1e-3)
    assert result.summary["final"]["gotu_mse"] == pytest.approx([1, 1], abs=1e-2)
    assert result.summary["final"]["interpolator_distance"] == pytest.approx([9, 9], abs=1e-2)


def test_an_experiment_does_not_report_on_a_longer_run_than_was_asked_for(tmp_path):
    trained(tmp_path, "plain", small(steps=20))
    with pytest.raises(CanonrepError, match="has trained for 20 steps, not 10"):
        trained(tmp_path, "plain", small(steps=10))


def test_a_diverged_run_is_reported(tmp_path):
    result = trained(tmp_path, "wild", small(unseen="x0=-1,x1=-1", width=4, lr=100))
    assert (result.summary["stop_reason"], result.summary["diverged_step"]) == ("diverged", [100, 100])


def test_each_curriculum_has_the_plain_runs_data_and_ends_on_all_of_it():
    for curriculum, sizes in (("degree", 4), ("mixture", 2), ("targets", 2)):
        plain = small(f="parity:3", d=20, samples=1000, sparse_share=0.05, stage_steps=10)
        ours, theirs = (data.course(each, 0) for each in (dataclasses.replace(plain, curriculum=curriculum), plain))
        assert sorted(ours.points.tolist()) == sorted(theirs.points.tolist())
        assert (len(ours.sizes), ours.sizes[-1]) == (sizes, 1000)
        assert ours.monomials[ours.coefficients[-1] != 0].tolist() == theirs.monomials.tolist()
        first = (ours.points[: ours.sizes[0]] < 0).sum(axis=1)
        assert first.max() <= 5 if curriculum != "targets" else ours.monomials.sum(axis=1).tolist() == [1, 2, 3]


def test_a_balls_metrics_by_weight_and_degree():
    config = small(f="parity:3", d=3, radius=1)
    assert data.training_points(config, 0).tolist() == [[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]]
    row = data.Measurer(config)(poly.cube(3).sum(axis=1)[None] - 2.0)
    assert [row[f"acc_weight_{w}"][0] for w in range(4)] == [1, 1, 0, 1]
    assert [row[f"mass_degree_{k}"][0] for k in range(4)] == [4, 3, 0, 0]
    assert (row["seen_loss"], row["gotu_mse"], row["interpolator_distance"]) == (0, 16, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_a_linear_target(name):
    config = small(model=name, f="x0", width=2 if name == "monomials" else 16)
    definition = trainer.StepDefinition(MODELS[name](config.width), "adam", 16, True)
    run = trainer.RunInputs(np.uint32(0), np.float32(0.02), np.float32(0), np.int32(0), data.course(config, 0))

    @jax.jit
    def outputs(run):
        state, _ = trainer.advance(definition, run, trainer.init(definition, run), 300)
        return trainer.predict(definition, state.params, poly.cube(4))

    assert np.square(outputs(run) - poly.cube(4)[:, 0]).mean() < 0.2  # the best constant has 1


def test_the_drift_is_the_gradient_of_the_risk():
    rng, target = np.random.default_rng(0), poly.truth_table(syntax.polynomial("staircase:2"), [0, 1])
    particles = mean_field.Particles(rng.normal(size=5), rng.normal(size=(5, 2)), rng.random(5))
    direction = [rng.normal(size=x.shape) for x in particles]

    def half_risk(t):
        moved = mean_field.Particles(*(x + t * v for x, v in zip(particles, direction, strict=True)))
        return np.square(mean_field.drift(target, moved)[0] - target).mean() / 2

    along = sum((v * w).sum() for v, w in zip(mean_field.drift(target, particles)[1], direction, strict=True))
    assert (half_risk(1e-6) - half_risk(-1e-6)) / 2e-6 == pytest.approx(-along / 5, rel=1e-6)


def test_the_kernels_curve_is_that_of_separate_regressions():
    tests = leap.KERNEL_TESTS
    points = np.where(np.random.RandomState(0).random_sample((tests + 120, 12)) < 0.5, -1.0, 1.0)
    losses = leap.kernel_losses("x0*x1", points[:tests], points[tests:])
    kernel, y = (1 + points @ points.T / 12) ** 2, points[:, 0] * points[:, 1]
    for n in (10, 40):
        seen = slice(tests, tests + n)
        error = kernel[:tests, seen] @ np.linalg.lstsq(kernel[seen, seen], y[seen])[0] - y[:tests]
        assert losses[n - 1] == pytest.approx(np.square(error).mean(), rel=1e-4)
    assert losses[-1] < 1e-6  # it has 79 features


def test_the_lectures_error_decomposition_over_every_sample():
    (example,) = json.loads((ROOT / "tests/data/boolean_examples.json").read_text())["error_decomposition"]
    samples = [np.array(each)[:, None] for each in itertools.product([1, -1], repeat=example["n"])]
    parts = pd.DataFrame([errors.decompose(example["f"], 0, x, 1 + x.mean() ** 2) for x in samples])
    assert parts.mean().to_dict() == pytest.approx(example["final_formula"])


@pytest.mark.parametrize(("seen_loss", "rates"), [(0.01, [1e-4]), (0.5, [1e-4, 1e-3]), (np.nan, [1e-4, 1e-3])])
def test_the_transformers_rate_is_raised_only_if_the_seen_points_are_not_fitted(seen_loss, rates):
    tried = []

    def train(label, config):
        tried.append(config.lr)
        return SimpleNamespace(metrics=pd.DataFrame({"step": [1], "seen_loss": [seen_loss]}))

    gotu.fit(Request(), train, "f2", "transformer", "x0*x1", "x0=-1,x1=-1", 4)
    assert tried == rates


OWN = {"gotu": ["--unseen=x0=-1,x1=-1"], "leap": ["--d=4,5"], "length": ["--radius=1"]}


@pytest.mark.slow
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_takes_a_users_target(experiment, small_boolean_runs, tmp_path, capsys):
    flags = [f"--experiment={experiment}", "--f=x0*x1", "--d=4", *OWN.get(experiment, []), f"--out={tmp_path}"]
    assert run_script("train_boolean", flags) == 0
    assert "| Prediction | Measured | Verdict |" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"figure.png", "measurements.csv", "verdicts.md", "runs"}
    assert {load(path).settings["f"] for path in (tmp_path / "runs").iterdir()} == {"x0*x1"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "--experiment: name one of leap,"),
        ("--experiment=gotu --f=x0", "--unseen: is needed too"),
        ("--experiment=gotu --f=x0 --unseen=", "--unseen: expected a number"),
        ("--experiment=gotu --f=x0 --unseen=x0=0", "--unseen: it holds at no point"),
        ("--experiment=gotu --f=x5 --unseen=x0=1", "leaves the target its own interpolator"),
        ("--experiment=gotu --d=40", "--d: 40 variables are over this experiment's limit of 16"),
        ("--experiment=gotu --d=10", "--d: 10 is too few for x14"),
        ("--experiment=leap --radius=3", "--radius: has no effect"),
        ("--experiment=leap --f=x9 --d=5,20", "--d: 5 is too few for x9"),
        ("--experiment=regimes --d=5,20", "--d: this experiment takes one value"),
        ("--experiment=length --radius=15", "--radius: 15 leaves nothing unseen"),
        ("--experiment=mean_field --f=parity:9", "--f: its 9 variables are over"),
        ("--experiment=errors --f=3", "--f: a target to train on has a variable"),
    ],
)
def test_bad_requests_are_refused_before_any_training(line, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("canonrep_jax.launch.boolean_runs.BooleanTrainer", None)
    assert run_script("train_boolean", [*line.split(), f"--out={tmp_path}"]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
