"""Which folder a Boolean run gets, and what an older one means.

data/release-2/boolean-samples is what commit 84c8807 wrote for `sweep([SAMPLES, STAGED])`, with `lr=1` as an integer.
"""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from canonrep_jax import CanonrepError, load, sweep, train
from canonrep_jax.boolean import BooleanConfig
from canonrep_jax.boolean import config as declared
from canonrep_jax.config.fields import setting
from canonrep_jax.launch.boolean_runs import BooleanCondition
from canonrep_jax.launch.sweep_plan import make_plan

RELEASE = ROOT / "tests/data/release-2"
SMALL = {"f": "x0 + 2x1*x3", "model": "monomials", "width": 2, "num_seeds": 2, "batch_size": 32, "eval_every": 10}
SAMPLES = BooleanConfig(**SMALL, samples=6, lr=0.05, goal=1e-3, steps=20)
STAGED = BooleanConfig(**SMALL, samples=40, lr=1, curriculum="degree", stage_loss=1e-3, steps=20)


def name_of(config, parent, **changes):
    return BooleanCondition.of(dataclasses.replace(config, **changes)).folder_name(parent)


def released(rate):
    (path,) = (RELEASE / "boolean-samples").glob(f"boolean-d4-lr{rate}-*")
    return path


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(RELEASE / "boolean-samples", tmp_path / "runs")


def test_a_run_has_one_folder_however_it_is_written(tmp_path):
    ways = [
        BooleanConfig(f="x0*x1", unseen="x0=-1,x1=-1", lr=1, goal=0, sparse_share=0),
        BooleanConfig(f="x1 x0", unseen="x1 = x0 = -1", lr=1.0, goal=0.0, stage_steps=0),
        BooleanConfig(f="parity:2", unseen="x0+x1=-2", lr="1", goal="0", d=2),
    ]
    (name,) = make_plan(list(map(BooleanCondition.of, ways)), tmp_path).conditions
    assert name == name_of(ways[0], tmp_path, steps=7)
    others = [{"f": "-x0*x1"}, {"unseen": "x0=-1,x1=1"}, {"lr": 1.0000001}, {"goal": None}, {"seed": 0}]
    assert len({name, *(name_of(ways[0], tmp_path, **changes) for changes in others)}) == 6


def test_a_new_setting_renames_no_folder_and_refuses_none(runs, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(BooleanConfig):
        noise: float = setting(0.0, float, "a setting of a later version")

    fresh = name_of(SAMPLES, runs / "empty")
    monkeypatch.setitem(declared.DEFAULTS, "noise", 0.0)
    later = Later(**dataclasses.asdict(SAMPLES))
    assert (name_of(later, runs / "empty"), name_of(later, runs)) == (fresh, released(0.05).name)
    assert name_of(later, runs, noise=0.5) not in (fresh, released(0.05).name)
    assert list(make_plan([BooleanCondition.of(later)], runs).conditions) == [released(0.05).name]


def test_of_two_older_folders_of_one_run_the_further_is_taken(runs):
    config = dataclasses.replace(STAGED, stage_steps=1)
    other = shutil.copytree(released(1), runs / name_of(config, runs / "empty"))
    for steps, expected in ((10, released(1).name), (30, other.name)):
        (other / "summary.json").write_text(json.dumps({"steps_done": steps}))
        assert name_of(config, runs) == expected


def test_an_older_run_on_samples_opens_with_its_losses_under_their_right_names():
    written, result = pd.read_csv(released(0.05) / "metrics.csv"), load(released(0.05))
    assert result.metrics.cube_loss.equals(written.test_loss) and result.metrics.cube_acc.equals(written.test_acc)
    assert result.metrics[["test_loss", "test_acc", "seen_loss"]].isna().all(axis=None)
    summary = load(RELEASE / "boolean-samples").summary
    assert summary.test_loss.isna().all() and summary.seen_loss.isna().all() and summary.cube_loss.notna().all()


@pytest.mark.parametrize("steps", [20, 400])
def test_it_is_found_measured_again_and_carried_on_with_one_meaning_to_a_column(steps, runs):
    config = dataclasses.replace(SAMPLES, steps=steps)
    fresh = train(dataclasses.replace(config, out="fresh"))
    carried = sweep([config], out=runs, figures=False).run(lr=0.05)
    assert carried.path.name == released(0.05).name == train(config).path.name
    assert carried.summary["stop_reason"] == ("steps" if steps == 20 else "solved")
    expected = fresh.metrics.copy()
    expected.loc[expected.step < 20, ["test_loss", "test_acc", "seen_loss"]] = np.nan
    written = pd.read_csv(carried.path / "metrics.csv")
    pd.testing.assert_frame_equal(written, expected, check_like=True, check_dtype=False, rtol=1e-3)


def test_an_older_run_with_unseen_points_is_tested_on_those_alone():
    path = RELEASE / "boolean-sweep/boolean-d4-lr0.1-b90bad00"
    written, result = pd.read_csv(path / "metrics.csv"), load(path)
    assert result.metrics.test_loss.equals(written.gotu_mse) and result.metrics.seen_loss.equals(written.seen_loss)
    assert result.metrics.cube_loss.equals(written.test_loss) and result.metrics.test_acc.isna().all()
    assert result.summary["final"]["test_loss"] == result.summary["final"]["gotu_mse"]


def test_an_older_run_that_skipped_its_curriculum_does_not_pass_for_one_that_follows_it(runs):
    assert load(released(1)).settings["stage_steps"] == 1
    assert name_of(STAGED, runs) != released(1).name
    with pytest.raises(CanonrepError, match="--stage_steps is 1, not the default"):
        train(dataclasses.replace(STAGED, out=runs / released(1).name))
    carried = train(dataclasses.replace(STAGED, stage_steps=1, steps=30))
    assert (carried.path.name, carried.summary["steps_done"]) == (released(1).name, 30)
