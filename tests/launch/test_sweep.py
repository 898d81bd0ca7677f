"""Sweeps in this process: packing, resuming and failures."""

import gc
import json
import os
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, as_flags, assert_same_run, contents, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from canonrep_jax import CanonrepError, cli, grid, load, sweep, train
from canonrep_jax.folders import checkpoints, run_folder
from canonrep_jax.launch.recorder import Recorder
from canonrep_jax.training import hardware, programs
from canonrep_jax.training.trainer import JaxTrainer

GRID = TINY | {"lam": "0,0.1", "frac": "0.3,0.5"}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    """Three conditions of two seeds then train together, on any machine."""
    monkeypatch.setattr(hardware, "cpu_cores", lambda: 2)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("canonrep_jax.plots.RUN_FIGURES", ())
        patch.setattr("canonrep_jax.plots.SWEEP_FIGURES", ())
        return sweep(grid(**GRID), out=tmp_path_factory.mktemp("sweep"))


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference.path, tmp_path / "a copy")


def statuses(path):
    return pd.read_csv(path / "summary.csv").drop_duplicates("condition").status.tolist()


def test_a_condition_is_the_run_that_grok_gives_alone_and_grok_carries_it_on(reference, copy, tmp_path):
    alone = train(tiny(lam=0, frac=0.5, out=tmp_path / "alone"))
    inside = reference.run(lam=0, frac="50%")
    assert_same_run(inside.path, alone.path)
    assert inside.settings == alone.settings
    assert train(tiny(lam=0, frac=0.5, steps=60, out=copy / inside.path.name)).summary["steps_done"] == 60


@pytest.mark.slow
def test_one_compilation_no_work_on_what_has_stopped_and_a_bounded_pack(tmp_path, no_programs, monkeypatch):
    compiled, seed_steps, held = [], [], []
    real_compile, real_advance = programs.compile_in_background, JaxTrainer.advance

    def advance(trainer, count):
        seed_steps.append(count * len(trainer.members))
        return real_advance(trainer, count)

    def count_tracks(evaluation):
        if evaluation.step == 6:
            gc.collect()
            held.append(sum(type(each) is Recorder for each in gc.get_objects()))

    monkeypatch.setattr(programs, "compile_in_background", lambda *a, **k: compiled.append(1) or real_compile(*a, **k))
    monkeypatch.setattr(JaxTrainer, "advance", advance)
    changes = [{"steps": 6}, {"task": "mul"}, {"lam": 1}, {"lr": 0.1}, {"weight_decay": 1}, {"modes": "5"}, {"seed": 0}]
    conditions = [TINY | {"steps": 2} | change for change in [*changes, {"frac": 0.2, "steps": 6}]]
    gc.collect()
    before = sum(type(each) is Recorder for each in gc.get_objects())
    sweep(conditions, out=tmp_path, callback=count_tracks)
    assert len(compiled) == len(("init", "advance", *programs.EVALUATION))
    assert sum(seed_steps) == 2 * (2 * 6 + 6 * 2)
    assert len(held) == 2 and max(held) - before <= 4  # a pack of three, and the last one that ended


@pytest.mark.slow
def test_runs_packed_into_one_vmap_resume_bit_for_bit_in_other_places(tmp_path, optimized):
    conditions = [
        TINY | {"dtype": "float32", "vmap_width": 5, "lam": lam, "steps": steps, "eval_every": every}
        for lam, steps, every in ((0, 20, 20), (0.1, 60, 20), (0.2, 40, 7), (0.3, 30, 20))
    ]
    whole = sweep(conditions, out=tmp_path / "whole")

    def interrupt(evaluation):
        if evaluation.step == 28:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="SIGINT with all steps so far saved"):
        sweep(conditions, out=tmp_path / "parts", callback=interrupt)
    assert statuses(tmp_path / "parts") == ["steps", "interrupted", "interrupted", "interrupted"]
    sweep(conditions[::-1], out=tmp_path / "parts")
    for name, run in whole.runs.items():
        assert_same_run(run.path, tmp_path / "parts" / name)


def test_adding_a_value_trains_only_the_new_conditions(reference, copy, capsys):
    shutil.rmtree(copy / reference.run(lam=0, frac=0.3).path.name / "checkpoints")  # finished is finished
    before = {name: contents(copy / name) for name in reference.runs}
    assert cli.run("sweep", as_flags(GRID | {"lam": "0,0.1,1", "out": copy})) == 0
    assert "6 conditions, 12 runs: 4 finished, 2 to train in 1 compilation" in capsys.readouterr().out
    assert {name: contents(copy / name) for name in reference.runs} == before
    assert statuses(copy) == ["steps"] * 6


def test_lost_results_are_made_anew_from_the_checkpoint(reference, copy):
    (copy / next(iter(reference.runs)) / "metrics.csv").unlink()
    pd.testing.assert_frame_equal(sweep(grid(**GRID), out=copy).metrics, reference.metrics)


def test_a_failed_or_diverged_condition_stops_no_other(reference, copy, capsys):
    unreadable, misfit, healthy, busy = (copy / name for name in reference.runs)
    for path in contents(checkpoints.saved_in(unreadable / "checkpoints")[-1]):
        path.write_bytes(b"")
    arrays = checkpoints.restore(misfit / "checkpoints")
    checkpoints.save(misfit / "checkpoints", arrays | {"state.params.positions": np.ones((2, 1), "float32")})
    with run_folder.claim(busy, run_folder.inspect(busy)):
        assert cli.run("sweep", as_flags(GRID | {"steps": 60, "out": copy})) == 1
    assert statuses(copy) == ["failed", "failed", "steps", "steps"]
    assert [load(path).summary["steps_done"] for path in (healthy, busy)] == [60, 40]
    out = capsys.readouterr().out
    assert f"{misfit.name} failed: CanonrepError: the checkpoint does not fit" in out
    assert f"{busy.name}: left to another process" in out
    assert "Traceback" in (copy / "failed" / f"{unreadable.name}.txt").read_text()

    shutil.rmtree(unreadable)
    shutil.rmtree(checkpoints.saved_in(misfit / "checkpoints")[-1])
    assert cli.run("sweep", as_flags(GRID | {"steps": 60, "lr": "0.001,1e30", "out": copy})) == 1
    assert statuses(copy) == ["steps"] * 4 + ["diverged"] * 4
    assert not (copy / "failed").exists()


def test_a_callback_gets_every_evaluation_and_what_it_raises_loses_nothing(tmp_path):
    seen = []

    def callback(evaluation):
        seen.append(evaluation)
        if evaluation.step == 20 and evaluation.settings["lam"] == 0:
            raise OSError("the tracker is down")

    result = sweep(grid(**TINY, lam="0,1"), out=tmp_path, callback=callback)
    failed = result.summary.iloc[0]
    assert (failed.status, failed.steps_done, failed.error) == ("failed", 20, "OSError: the tracker is down")
    run = result.run(lam=1)
    rows = pd.concat([each.metrics for each in seen if each.path == run.path], ignore_index=True)
    pd.testing.assert_frame_equal(rows, run.metrics, check_dtype=False, rtol=1e-6)


def test_a_later_start_wins_where_the_lock_does_not_reach_other_machines(tmp_path):
    def start_elsewhere(evaluation):
        record = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(record | {"starts": 2 * record["starts"]}))

    with pytest.raises(CanonrepError, match="another process has taken over"):
        train(tiny(out=tmp_path), callback=start_elsewhere)
    assert not (tmp_path / "checkpoints").exists()


def test_tensorboard_holds_each_evaluation_once_also_those_made_before(reference, copy):
    for steps in (50, 60):
        run = sweep([TINY | {"steps": steps, "tensorboard": True}], out=copy).run(lam=0.1, frac=0.5)
    events = EventAccumulator(str(run.path / "tensorboard/seed_43")).Reload().Tensors("val_loss")
    expected = run.metrics.query("seed == 43")
    assert [event.step for event in events] == expected.step.tolist() == [0, 20, 40, 60]
    np.testing.assert_allclose([event.tensor_proto.float_val[0] for event in events], expected.val_loss, rtol=1e-6)


def test_a_dry_run_writes_nothing(copy, capsys, monkeypatch):
    monkeypatch.setattr("canonrep_jax.launch.sweep_plan.TIMED_SECONDS", 0.01)
    before = contents(copy)
    assert cli.run("sweep", as_flags(GRID | {"task": "div,mul", "out": copy, "dry_run": True})) == 0
    out = capsys.readouterr().out
    assert (out.count("| finished"), out.count("| steps 0 to 40")) == (4, 4)
    assert all(words in out for words in ("4 to train in 1 compilation", "GiB per device", "time     about"))
    assert contents(copy) == before


def test_tidy_data(reference):
    loaded = load(reference.path)
    assert loaded.swept == ("frac", "lam")
    summary = pd.read_csv(reference.path / "summary.csv")
    expected = [[frac, lam, 0 if lam else 0.01, seed] for frac in (0.3, 0.5) for lam in (0, 0.1) for seed in (42, 43)]
    assert summary[["frac", "lam", "weight_decay", "seed"]].values.tolist() == expected
    assert summary.grok_step.isna().all() and (summary.steps_done == 40).all()
    last = loaded.metrics.query("step == 40")
    assert len(loaded.metrics) == 3 * len(last) == 24
    columns = ["condition", "seed", "frac", "lam", "val_loss"]
    pd.testing.assert_frame_equal(last[columns].reset_index(drop=True), summary[columns], rtol=1e-6)
    with pytest.raises(CanonrepError, match=r"2 conditions .* it sweeps frac, lam"):
        loaded.run(lam=0)


def test_a_pack_is_filled_by_runs_whatever_the_conditions_sizes(tmp_path, monkeypatch):
    packs, start = [], JaxTrainer.start
    monkeypatch.setattr(JaxTrainer, "start", lambda self, *args: packs.append(len(self.members)) or start(self, *args))
    sweep([TINY | {"steps": 0, "num_seeds": count} for count in (1, 9, 4, 2, 3)], out=tmp_path)
    assert packs == [1 + 4, 9, 2 + 3]


def test_a_second_command_on_the_folder_loses_none_of_the_firsts_conditions(tmp_path):
    def second_command(evaluation):
        if evaluation.settings["lam"] == 0:
            sweep([TINY | {"steps": 0, "lam": 9}], out=tmp_path)

    first = sweep(grid(**TINY | {"steps": 0, "lam": "0,1,2,3,4"}), out=tmp_path, callback=second_command)
    assert sorted(first.summary.lam.unique()) == [0, 1, 2, 3, 4, 9]
