"""`train`, from a config to a run folder."""

import json
import os
import shutil
import signal
import time

import numpy as np
import pytest
from helpers import SMALL, TINY, as_flags, assert_same_run, contents, summary, tiny

from canonrep_jax import CanonrepError, Config, cli, load, sweep, train
from canonrep_jax.folders import checkpoints, run_folder
from canonrep_jax.launch.loop import TrainingLoop
from canonrep_jax.training.trainer import BaseTrainer


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train(tiny(steps=60, checkpoint_every=20, snapshot_steps="0,30", out=tmp_path_factory.mktemp("run"))).path


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "a copy")


@pytest.mark.slow
def test_a_small_task_groks_and_stops_early(tmp_path, capsys, optimized):
    config = Config(**SMALL, steps=10_000, eval_every=100, out=tmp_path)
    result = train(config)
    table, done = result.metrics, result.summary["steps_done"]
    assert result.summary["stop_reason"] == "grokked"
    assert table[table.step == 0].val_acc.max() < 0.1
    solved = ((table.val_acc >= 0.99) & (table.val_loss <= 0.02)).groupby(table.step).all()
    assert solved.index[solved].tolist() == [done]
    assert result.summary["grok_step"] == table[table.val_acc >= 0.99].groupby("seed").step.min().tolist()
    assert all(active and set(active) <= set(result.settings["modes"]) for active in result.summary["active_irreps"])
    assert f"seed 43: grokked at step {result.summary['grok_step'][1]}" in capsys.readouterr().out

    carried_on = train(Config(**vars(config) | {"stop_early": False, "steps": done + 100}), verbose=False)
    assert (carried_on.summary["steps_done"], carried_on.summary["stop_reason"]) == (done + 100, "steps")
    assert capsys.readouterr().out == ""


def test_the_folder_holds_what_the_docs_say(reference):
    files = {"config.json", "metrics.csv", "spectrum.npz", "batches.npz", "summary.json", "checkpoints", "snapshots"}
    assert {path.name for path in reference.glob("[!.]*")} == files | {"curves.png", "deviation.png", "spectrum.png"}
    assert len(checkpoints.saved_in(reference / "checkpoints")) == 2
    result = load(reference)
    assert result.metrics[["step", "seed"]].values.tolist() == [[t, s] for t in (0, 20, 40, 60) for s in (42, 43)]
    assert result.summary["grok_step"] == [None, None]
    assert result.spectrum["amplitude"].shape == (4, 2, 6)
    assert result.spectrum["mode"].tolist() == [1, 2, 3, 4, 5, 6]
    assert result.metrics.query("num_active == 0").filter(like="learned_").isna().all(axis=None)
    assert (result.settings["weight_decay"], result.settings["embed_std"]) == (0, 0.25)
    assert np.load(reference / "batches.npz")["loss"].shape == (60, 2)
    assert sorted(path.name for path in (reference / "snapshots").iterdir()) == [f"step_{x}.npz" for x in (0, 30, 60)]
    norms = np.sqrt(
        sum(np.square(w).reshape(2, -1).sum(1) for w in np.load(reference / "snapshots/step_0.npz").values())
    )
    np.testing.assert_allclose(norms, result.metrics.weight_norm[:2], rtol=1e-5)


def test_carrying_on_from_between_evaluations_changes_nothing(reference, tmp_path):
    assert train(tiny(steps=27, out=tmp_path)).metrics.step.unique().tolist() == [0, 20, 27]
    train(tiny(steps=60, eval_every=None, out=tmp_path))
    assert_same_run(tmp_path, reference)
    assert len(json.loads((tmp_path / "config.json").read_text())["starts"]) == 2


def test_the_evaluation_interval_changes_no_weight(reference, tmp_path):
    train(tiny(steps=60, eval_every=7, out=tmp_path))
    ours, theirs = (checkpoints.restore(path / "checkpoints") for path in (tmp_path, reference))
    np.testing.assert_array_equal(ours["state.params.embedding"], theirs["state.params.embedding"])


@pytest.mark.figures
@pytest.mark.parametrize("steps", [60, 10])
def test_a_finished_run_is_restored_from_its_checkpoint_without_training(reference, copy, steps, monkeypatch):
    for name in ("metrics.csv", "summary.json", "curves.png"):
        (copy / name).unlink()
    monkeypatch.delattr(BaseTrainer, "start")
    assert train(tiny(steps=steps, out=copy)).summary["steps_done"] == 60
    assert_same_run(copy, reference)
    assert (copy / "curves.png").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lam": 0.2}, "--lam is 0.1, not 0.2"),
        ({"modes": "1,3"}, "--modes is 1,2, not 1,3"),
        ({"weight_decay": 1}, "--weight_decay is 0.0, not 1.0"),
        ({"seed": 3}, "--seed is 42, not 3"),
        ({"tied": False}, "--tied is true, not false"),
    ],
)
def test_another_run_is_refused_and_left_alone(copy, change, message):
    before = contents(copy)
    with pytest.raises(CanonrepError, match=message):
        train(tiny(out=copy, **change))
    assert contents(copy) == before


@pytest.mark.parametrize(("activity", "step"), [("compiling", 0), ("evaluating", 0), ("evaluating", 60)])
def test_a_signal_abandons_a_long_activity_and_the_run_resumes(reference, tmp_path, monkeypatch, activity, step):
    def poll(loop, pack, doing, done, real=TrainingLoop._poll):
        if (doing, pack[0].history.step) == (activity, step):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)  # for the main thread to run the handler
        real(loop, pack, doing, done)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match=f"at step {step}"):
        patch.setattr(TrainingLoop, "_poll", poll)
        train(tiny(steps=60, out=tmp_path))
    if step:
        assert load(tmp_path).metrics.step.max() == 40
    else:  # nothing was trained, so the folder is still free for other settings
        assert run_folder.inspect(tmp_path) is None
    train(tiny(steps=60, out=tmp_path))
    assert_same_run(tmp_path, reference)


def test_a_setting_newer_than_the_folder_had_its_default(copy):
    manifest = json.loads((copy / "config.json").read_text())
    del manifest["settings"]["backend"]
    (copy / "config.json").write_text(json.dumps(manifest))
    with pytest.raises(CanonrepError, match="--backend is jax, not torch"):
        train(tiny(backend="torch", out=copy))
    assert train(tiny(out=copy)).settings["backend"] == "jax"


@pytest.mark.figures
def test_figures_can_be_left_out(tmp_path, capsys):
    train(tiny(steps=0, out=tmp_path / "run"), figures=False)
    sweep([tiny(steps=0)], out=tmp_path / "sweep", figures=False)
    for command in ("grok", "sweep"):
        flags = [*as_flags(TINY | {"steps": 0, "out": tmp_path / "commands" / command}), "--nofigures"]
        assert cli.run(command, [*flags, "--format=pdf"]) == 2
        assert "--format: has no effect with --nofigures" in capsys.readouterr().err
        assert cli.run(command, flags) == 0
        assert "plots" not in capsys.readouterr().out
    assert len(list(tmp_path.rglob("metrics.csv"))) == 4 and not any(tmp_path.rglob("*.png"))


def test_automatic_values_adopt_what_is_stored(copy):
    assert train(tiny(modes=None, out=copy)).settings["modes"] == [1, 2]


def test_results_without_a_checkpoint_are_not_overwritten(copy):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(CanonrepError, match="no checkpoint"):
        train(tiny(out=copy))
    assert load(copy).summary["steps_done"] == 60


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_works(reference, copy):
    newest = checkpoints.saved_in(copy / "checkpoints")[-1]
    for path in contents(newest):
        path.write_bytes(b"")
    with pytest.raises(CanonrepError, match=f"{newest.name}.*resume from the one before"):
        train(tiny(steps=60, out=copy))
    shutil.rmtree(newest)
    train(tiny(steps=60, out=copy))
    assert_same_run(copy, reference)


@pytest.mark.parametrize("width", [1, 2])
def test_a_diverged_seed_is_reported_and_the_other_goes_on(copy, width, capsys):
    arrays = checkpoints.restore(copy / "checkpoints")
    arrays["state.params.positions"][0] = np.nan
    checkpoints.save(copy / "checkpoints", arrays)
    manifest = json.loads((copy / "config.json").read_text())
    manifest["settings"]["vmap_width"] = width
    (copy / "config.json").write_text(json.dumps(manifest))

    table = train(tiny(steps=120, out=copy)).metrics.set_index(["seed", "step"])
    assert summary(copy)["diverged_step"] == [80, None]
    assert summary(copy)["final"]["val_acc"][0] is None
    assert table.val_acc[42].isna().tolist() == [False] * 4 + [True] * 3
    assert table.train_loss[43, 120] < table.train_loss[43, 60]
    assert "seed 42: diverged by step 80" in capsys.readouterr().out
