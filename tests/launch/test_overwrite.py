import signal

import pytest
from helpers import TINY, as_flags, assert_same_run, contents, skip_rendering, tiny

from canonrep_jax import CanonrepError, cli, load, sweep, train


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def overwrite(path, stop_at=None, penalty=None, **settings):
    """The steps that it evaluates."""
    steps = []

    def callback(evaluation):
        steps.append(evaluation.step)
        if evaluation.step == stop_at:
            signal.raise_signal(signal.SIGTERM)

    try:
        train(tiny(out=path, **settings), overwrite=True, penalty=penalty, callback=callback)
    except KeyboardInterrupt:
        assert stop_at is not None
    return steps


def test_it_deletes_the_run_and_what_describes_it_and_nothing_else(path, tmp_path, monkeypatch):
    skip_rendering(monkeypatch)
    train(tiny(out=path, lam=1, snapshot_steps=[30], tensorboard=True))
    assert cli.run("dissect", [str(path)]) == cli.run("report", [str(path), "--metric=val_loss"]) == 0
    mine = ["notes.txt", "curves.pdf", "snapshots/notes.txt", "snapshots/step_best.npz", "checkpoints/best.pt"]
    mine += ["tensorboard/mine/events.out.tfevents.1", "dissection/notes.txt", "dissection/neurons.csv", "a.partial"]
    for name in mine:
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text("mine")
    before = contents(path)
    with pytest.raises(CanonrepError, match="modes"):
        train(tiny(out=path, modes="2"), overwrite=True)
    assert contents(path) == before

    assert cli.run("grok", [*as_flags(TINY), f"--out={path}", "--overwrite"]) == 0
    fresh = train(tiny(out=tmp_path / "fresh")).path
    assert_same_run(path, fresh)
    assert load(path).snapshot_steps == [0, 40] and {(path / name).read_text() for name in mine} == {"mine"}
    left, own = ({x.relative_to(each).as_posix() for x in contents(each)} for each in (path, fresh))
    assert {name for name in left - own if not name.startswith("checkpoints/save_")} == set(mine)


@pytest.mark.parametrize("config", ['{"hidden_size": 8}', '{"format_version": 1}', "{", "", "lr: 1"])
def test_another_programs_folder_is_refused(config, path):
    for name in ("checkpoints/save_1/weights", "tensorboard/seed_1/events.out.tfevents.1", "metrics.csv"):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text("theirs")
    for manifest in ("config.json", "sweep.json"):
        (path / manifest).write_text(config)
    before = contents(path)
    with pytest.raises(CanonrepError, match=r"^out: "):
        overwrite(path)
    with pytest.raises(CanonrepError, match=r"^out: "):
        sweep([tiny()], out=path)
    assert contents(path) == before


def test_a_sweep_is_refused_and_a_run_with_a_damaged_manifest_is_replaced(path):
    (run,) = sweep([tiny(steps=0)], out=path).runs.values()
    with pytest.raises(CanonrepError, match="holds other files"):
        overwrite(path)
    (run.path / "config.json").write_text("")
    assert overwrite(run.path) == [0, 20, 40]


@pytest.mark.parametrize("stop_at", [20, 40])
def test_the_same_call_resumes_until_it_has_come_to_its_end(stop_at, path, tmp_path):
    train(tiny(out=path, lam=1))
    assert overwrite(path, stop_at) + overwrite(path) == [0, 20, 40]
    assert_same_run(path, train(tiny(out=tmp_path / "whole")).path)
    assert overwrite(path) == [0, 20, 40]


def test_another_call_starts_again(path):
    overwrite(path, 20, weight_decay=1)
    assert overwrite(path, 20) == [0, 20] and load(path).settings["weight_decay"] == 0
    overwrite(path, 20, penalty=lambda batch: batch.logits.var())
    assert overwrite(path, penalty=lambda batch: 2 * batch.logits.var()) == [0, 20, 40]


@pytest.mark.parametrize("name", ["runs\\first", "lr[0.1]", "a b|c?d#e%20f*:{h}'λ"])
def test_a_folder_with_an_odd_name_keeps_its_checkpoints_and_resumes(name, tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/er")
    path = tmp_path / "link/.." / name
    train(tiny(out=path, steps=20))
    assert train(tiny(out=path)).snapshot(42).step == 40
    assert all(file.is_relative_to(path.resolve()) for file in contents(tmp_path))
