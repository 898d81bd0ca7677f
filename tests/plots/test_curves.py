"""Curves: their labels, their metrics and their gaps. And how a result shows itself."""

import dataclasses
import json

import numpy as np
import optax
import pytest
from helpers import ROOT, skip_rendering
from planted_sweeps import grokking_at, plant_run, plant_sweep

from canonrep_jax import CanonrepError, Config, cli, load, plots
from canonrep_jax.config.condition import Condition, without_replaced
from canonrep_jax.launch.prepare import Preparer
from canonrep_jax.results.labels import describe

NAN = np.nan


@pytest.fixture
def run(tmp_path):
    return plant_run(tmp_path / "run", {}, grokking_at([100, 200, None], 600))


@pytest.fixture
def sweep(tmp_path):
    return plant_sweep(tmp_path, {str(lam): ({"lam": lam}, grokking_at([100], 200)) for lam in (0.1, 1)})


def changed(run, custom=None, **settings):
    custom = custom or {}
    return dataclasses.replace(run, settings=without_replaced(run.settings | settings, custom), custom=custom)


def key_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(
    ("custom", "settings", "labels"),
    [
        ({"optimizer": "__main__:soap"}, {}, ["optimizer adamw", "optimizer soap"]),
        ({"optimizer": "optax._src.base:GradientTransformation"}, {"lr": None}, ["optimizer adamw", "own optimizer"]),
        ({"model": "idea:MLP"}, {}, ["built-in model", "model idea:MLP"]),
        ({"penalty": "__main__:sparse"}, {}, ["built-in penalty", "penalty sparse"]),
        ({}, {"d_model": 16, "embed_std": 0.25}, ["d_model 128", "d_model 16"]),
        ({}, {"embed_std": 0.25}, ["embed_std 0.0883883", "embed_std 0.25"]),
        ({}, {"lam_until": 50}, ["no lam_until", "lam_until 50"]),
        ({}, {"eval_every": 50}, ["eval_every 200", "eval_every 50"]),
    ],
)
def test_a_legend_names_what_differs_and_not_what_follows_from_it(run, custom, settings, labels):
    assert key_of(plots.metric_curves([run, changed(run, custom, **settings)], "val_acc")) == labels


def test_a_legend_names_the_decay_that_an_own_optimizer_is_given(run):
    runs = [changed(run, {"optimizer": "idea:lion"}, weight_decay=decay) for decay in (0.0, 1.0)]
    title, labels = describe(runs)
    assert labels == ["weight decay 0", "weight decay 1"] and title.endswith("optimizer idea:lion")


def test_two_ready_made_optimizers_are_told_apart_and_one_is_shared(run, tmp_path):
    def begun(name, optimizer, lam):
        """With the fingerprint that training would store."""
        condition = Condition.of(
            Config(architecture="gromov", p=13, modes=[1, 2], d_ff=4, lam=lam), optimizer=optimizer
        )
        record = Preparer().prepare(condition, tmp_path / name, None).manifest
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(record))
        return dataclasses.replace(changed(run, condition.custom, lam=lam), path=tmp_path / name)

    adam, again = begun("adam", optax.adam(0.1), 0.1), begun("again", optax.adam(0.1), 1)
    sgd = begun("sgd", optax.sgd(0.1), 1)
    title, labels = describe([adam, sgd])
    assert labels == ["λ = 0.1, own optimizer (adam)", "λ = 1, own optimizer (sgd)"] and "optimizer" not in title
    title, labels = describe([adam, again])
    assert labels == ["λ = 0.1", "λ = 1"] and title.endswith("own optimizer")


def test_a_sweep_is_not_over_the_settings_that_an_own_optimizer_replaces():
    assert load(ROOT / "tests/data/release-2/optimizers").swept == ("optimizer",)


def test_labels_and_several_metrics(run, sweep):
    figure = plots.metric_curves([run, run], ["train_acc", "val_acc"], labels=["_mine $", 2])
    assert [ax.get_ylabel() for ax in figure.axes] == ["train_acc", "val_acc"]
    assert [ax.lines[0].get_ydata()[-1] for ax in figure.axes] == [1, pytest.approx(2 / 3)]
    assert key_of(figure) == [r" _mine \$", "2"]
    assert key_of(plots.learning_curves(run, labels="mine"))[0] == "mine: 2 of 3 seeds grokked"
    figure = plots.sweep_curves(sweep, ["train_acc", "val_acc"], labels=["weak", "strong"])
    assert [ax.get_ylabel() for ax in figure.axes] == ["train_acc", "accuracy"]
    assert figure.axes[1].get_legend().get_texts()[1].get_text() == "strong: grokked 1 of 1"


@pytest.mark.parametrize("labels", [["one"], "ab", {"a", "b"}, [None, "b"], 2])
def test_labels_that_do_not_fit_are_refused(run, labels):
    with pytest.raises(CanonrepError, match=r"labels: .* there are 2"):
        plots.learning_curves([run, run], labels=labels)


def test_compare_takes_labels_and_several_metrics(sweep, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    flags = [str(sweep.path), "--metric=train_acc,val_acc", f"--out={sweep.path}/a.png"]
    assert cli.run("compare", [*flags, '--labels=weak, "strong, very"']) == 0
    assert "| strong, very | 1 of 1 seeds grokked" in capsys.readouterr().out
    assert cli.run("compare", [*flags, "--labels=weak"]) == 2 and "there are 2" in capsys.readouterr().err


def test_a_column_with_gaps_has_no_solid_line_across_them_and_loses_no_point(run):
    by_step = [NAN, 1, 2, NAN, 4, np.inf, 6]
    gappy = dataclasses.replace(run, metrics=run.metrics.assign(sharpness=np.repeat(by_step, 3), llc=NAN))
    sharpness, llc = plots.metric_curves([gappy, run], ["sharpness", "llc"]).axes
    solid, dotted, dots = sharpness.lines
    np.testing.assert_array_equal(solid.get_ydata(), [1, 2, NAN, 4, NAN, 6])
    assert (list(dotted.get_xdata()), list(dots.get_xdata())) == ([100, 200, 400, 600], [400, 600])
    assert not llc.lines and [text.get_text() for text in llc.texts] == ["no evaluation has a value"]


def test_one_seed_has_no_spread(run, sweep):
    one = sweep.run(lam=1)
    figures = [plots.learning_curves(one), plots.metric_curves(one, "val_acc"), plots.sweep_curves(sweep)]
    assert all("one seed" in x.get_suptitle() and "s.d." not in x.get_suptitle() for x in figures)
    assert "median" not in plots.grok_steps(sweep).get_suptitle()
    assert "± 1 s.d." in plots.learning_curves([one, run]).get_suptitle()


def test_a_result_and_a_sweep_say_what_they_are_and_how_they_stand(run, sweep):
    what = "add mod 113, fraction 0.3, λ = 0.1, weight decay 0"
    outcome = "2 of 3 seeds grokked, median grok_step 200, median stable_step 200"
    assert repr(run) == f"<Result {run.path}: {what}; {outcome}; at step 600 (step limit)>"
    assert repr(sweep) == f"<Sweep {sweep.path}: 2 conditions over lam (2 step limit); 2 of 2 seeds grokked>"


def test_a_notebook_shows_only_the_first_of_many_seeds_and_conditions_and_no_markup_of_the_users(tmp_path):
    page = plant_run(tmp_path / "<img src=x>", {}, grokking_at([100] * 30, 200))._repr_markdown_()
    assert page.count("- seed ") == 10 and "and 20 more seeds" in page and "<img" not in page
    page = plant_sweep(tmp_path, {str(lam): ({"lam": lam},) for lam in range(50)})._repr_markdown_()
    assert page.count("| pending") == 40 and "50 conditions" in page
