"""Files that were cut short, leftovers, refused commands, and file systems without locks."""

import errno
import fcntl
import os
import shutil

import pandas as pd
import pytest
from helpers import TINY, as_flags, contents, tiny

from canonrep_jax import CanonrepError, cli, grid, load, sweep, train
from canonrep_jax.folders import run_folder

GRID = TINY | {"lam": "0,0.1", "snapshot_steps": "20"}
TABLES = ["metrics.csv", "spectrum.npz", "summary.json"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return sweep(grid(**GRID), out=tmp_path_factory.mktemp("sweep"), figures=False)


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference.path, tmp_path / "copy")


@pytest.fixture
def run(reference, copy):
    return copy / reference.run(lam=0).path.name


def cuts(content):
    """Nowhere, at the end of each line, and at a few other places."""
    ends = [i + 1 for i, byte in enumerate(content[:-2]) if byte == ord("\n")][:20]
    return [content[:length] for length in (0, 1, 30, *ends, len(content) // 2, len(content) - 3)]


@pytest.mark.parametrize("name", [*TABLES, "config.json", "snapshots/step_20.npz"])
def test_reading_names_a_file_that_is_cut_anywhere(name, run):
    for content in cuts((run / name).read_bytes()):
        (run / name).write_bytes(content)
        with pytest.raises(CanonrepError, match=f"{name} is damaged"):
            load(run).snapshot(42, 20)


@pytest.mark.parametrize("name", [*TABLES, "batches.npz"])
def test_a_sweep_names_a_cut_file_and_its_command_rebuilds_it(name, reference, copy, run):
    whole = (run / name).read_bytes()
    (run / name).write_bytes(whole[: whole.index(b"\n", len(whole) // 2) + 1] if name in TABLES[0] else whole[:99])
    if name in TABLES:
        assert f"{name} is damaged" in load(copy).summary.error[0]
        with pytest.raises(CanonrepError, match=f"{name} is damaged .*rebuilds it"):
            load(copy).metrics  # noqa: B018
    pd.testing.assert_frame_equal(sweep(grid(**GRID), out=copy).metrics, reference.metrics)
    assert len((run / name).read_bytes()) == pytest.approx(len(whole), abs=30)


def test_a_damaged_file_with_no_checkpoint_is_that_conditions_failure(copy, run):
    shutil.rmtree(run / "checkpoints")
    (run / "spectrum.npz").write_bytes(b"PK")
    summary = sweep(grid(**GRID), out=copy).summary
    assert summary.status.tolist() == ["failed"] * 2 + ["steps"] * 2 and "spectrum.npz is damaged" in summary.error[0]


def test_a_cut_list_of_conditions_is_named_and_made_anew(reference, copy):
    (copy / "sweep.json").write_bytes((copy / "sweep.json").read_bytes()[:200])
    with pytest.raises(CanonrepError, match=r"sweep\.json is damaged"):
        load(copy)
    assert set(sweep(grid(**GRID | {"lam": 0}), out=copy).runs) == set(reference.runs)


def test_leftovers_are_cleared_away(copy, run):
    def litter(*folders):
        for each in folders:
            for name in ("metrics.csv.89abcdef.partial", "curves.png.0123abcd.partial"):
                (each / name).write_text("half")

    litter(copy, run, run / "snapshots")
    sweep(grid(**GRID), out=copy)
    assert not any(copy.rglob("*.partial"))
    litter(run)
    train(tiny(lam=0, out=run))
    assert not any(copy.rglob("*.partial"))


@pytest.mark.parametrize("why", ["no checkpoint", "another run", "no cluster"])
def test_a_refused_command_changes_nothing(why, copy, run, slurm, capsys):
    flags = as_flags(GRID | {"steps": 60, "out": copy})
    if why == "no checkpoint":
        shutil.rmtree(run / "checkpoints")
    elif why == "another run":
        manifest = (run / "config.json").read_text()
        (run / "config.json").write_text(manifest.replace('"lr": 0.001', '"lr": 0.5'))
    else:
        slurm(squeue="exit 1")
        flags.append("--executor=slurm")
    before = contents(copy)
    assert cli.run("sweep", flags) != 0 and capsys.readouterr().err.count("\n") == 1
    assert contents(copy) == before


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_killed_run_leaves_nothing_that_blocks_the_next(code, copy, run, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    (run / ".lock").write_text("1\nanother-node\n")
    with run_folder.locked(run, patience=0):  # as a process does that is then killed
        assert sweep(grid(**GRID | {"steps": 60}), out=copy).summary.steps_done.tolist() == [60] * 4
