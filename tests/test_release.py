"""The two promises: a released program keeps running, and a released folder opens and resumes.

data/release-1 is from commit 77f1894, data/release-2 from 84c8807, and data/release-0.2.0 from 5ac7dff. Each holds what
its commands.json left after 20 steps, without the figures and with relative paths in orbax's notes. Its
losses-at-step-40.csv is from the same commit, carrying those folders on.
"""

import json
import re
import runpy
import shutil
from functools import partial
from importlib.metadata import version

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import released_pieces
from helpers import ROOT, contents, skip_rendering
from scripts import run_script

import canonrep_jax
from canonrep_jax import cli, load
from canonrep_jax.folders import manifest
from canonrep_jax.training import job

FIRST, SECOND, THIRD = (ROOT / f"tests/data/release-{name}" for name in ("1", "2", "0.2.0"))


def by_name(file):
    """Each entry of that file in each release, as the release, its name and its text."""
    return {
        f"{release.name}/{name}": (release, name, text)
        for release in (FIRST, SECOND, THIRD)
        for name, text in json.loads((release / file).read_text()).items()
    }


COMMANDS, FLAGS = by_name("commands.json"), by_name("flags.json")
(OLD_FAST,) = re.findall(r"`(--lam=0.01 --embed_lam[^`]*)`", (ROOT / "CHANGELOG.md").read_text())
UPGRADE_STEPS = {
    "--preset=fast": OLD_FAST,
    "--data=digits.csv": "--data=digits.csv --p=10",
}  # as the changelog has them

AXES = dict.fromkeys(["own-muon", "own-clipping"], "transposed")
AXES |= dict.fromkeys(["own-muon-with-axes", "own-factored"], "untransposed")


def has_libraries_of(release):
    """The release's jax, 0.10.2, is no longer allowed. Its neighbour traces all but a model and Muon alike."""
    (start,) = json.loads(min(release.glob("*/config.json")).read_text())["starts"]
    return version("jax") == "0.10.1" and all(version(name) == start["versions"][name] for name in ("flax", "optax"))


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """In a copy that has only the one folder, so a fork's trunk is gone."""
    monkeypatch.chdir(tmp_path)
    for file in (SECOND / "mask.csv", THIRD / "steps.csv", THIRD / "digits.csv"):
        shutil.copy(file, tmp_path)

    def run(key, *more, vouch=""):
        release, name, text = COMMANDS[key]
        if not (tmp_path / name).exists():
            shutil.copytree(release / name, tmp_path / name)
        traced_otherwise = "model" if has_libraries_of(release) and "muon" not in name else "model,penalty,optimizer"
        monkeypatch.setenv(manifest.UNEDITED, f"{traced_otherwise},{AXES.get(name, '')},{vouch}")
        for old, new in UPGRADE_STEPS.items():
            text = text.replace(old, new)
        command, *flags = text.split()
        return run_script(command, [*flags, "--steps=40", f"--out={name}", *more])

    return run


def assert_carried_on(release, name, copy):
    """Its past is untouched, and its next steps are those that the release took."""
    losses = pd.read_csv(release / "losses-at-step-40.csv")
    runs = losses[losses.folder.str.split("/").str[0] == name]
    assert {path.parent for path in (copy / name).rglob("metrics.csv")} == {copy / x for x in runs.folder}
    for folder, expected in runs.groupby("folder"):
        before, after = load(release / folder), load(copy / folder)
        assert (before.summary["steps_done"], after.summary["steps_done"]) == (20, 40)
        old_rows = after.metrics.query("step <= 20")[before.metrics.columns]
        pd.testing.assert_frame_equal(old_rows, before.metrics, check_exact=True, check_dtype=False)
        for key in before.spectrum.keys() - {"step", "seed", "mode", "position"}:
            np.testing.assert_array_equal(after.spectrum[key][: len(before.spectrum["step"])], before.spectrum[key])
        last = after.metrics.query("step == 40")["cube_loss" if name.startswith("boolean") else "train_loss"]
        np.testing.assert_allclose(last, expected.loss, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("key", "flags"), [*((key, []) for key in COMMANDS), ("release-1/built-in", ["--layout=gpu"])])
def test_a_released_folder_opens_and_resumes_as_the_release_would(key, flags, resume, tmp_path):
    assert resume(key, *flags) == 0
    assert_carried_on(*COMMANDS[key][:2], tmp_path)


def test_a_released_boolean_sweep_opens_and_resumes_as_the_release_would(tmp_path):
    copy = shutil.copytree(SECOND / "boolean-sweep", tmp_path / "boolean-sweep")
    assert released_pieces.boolean_sweep(40, copy).swept == ("lr",)
    assert_carried_on(SECOND, "boolean-sweep", tmp_path)


@pytest.mark.parametrize(
    ("key", "used", "change"),
    [("release-1/own-penalty-and-optimizer", "adamw", {"b1": 0.5}), ("release-2/hyper", "sgd", {"nesterov": True})],
)
def test_a_released_fingerprint_outlasts_new_fields_of_a_run_and_still_tells_a_changed_optimizer(
    key, used, change, resume, tmp_path, monkeypatch
):
    release, name, _ = COMMANDS[key]
    if not has_libraries_of(release):
        pytest.skip("a released hash shows something only with the same libraries")
    monkeypatch.setattr(job, "TRACED", (*job.TRACED, "delta"))
    assert resume(key, "--steps=20") == 0
    released, now = (start["fingerprints"] for start in manifest.read(tmp_path / name)["starts"])
    assert all(x.get("released", x["program"]) == released[piece] for piece, x in now.items() if piece != "model")

    monkeypatch.setattr(optax, used, partial(getattr(optax, used), **change))
    assert resume(key) == 2


def test_a_released_piece_that_traces_otherwise_resumes_only_on_the_users_word(resume, tmp_path, monkeypatch, capsys):
    if not has_libraries_of(SECOND):
        pytest.skip("a released hash shows something only with the same libraries")
    key, real_abs = "release-2/hyper", jnp.abs
    monkeypatch.setattr(manifest, "version", lambda name: "99")
    monkeypatch.setattr(jnp, "abs", lambda x: jnp.where(x < 0, -x, x))
    assert resume(key) == 2 and "CANONREP_UNEDITED=model,penalty " in capsys.readouterr().err
    assert sorted(contents(tmp_path / "hyper").values()) == sorted(contents(SECOND / "hyper").values())
    assert resume(key, "--steps=20", vouch="penalty") == 0

    monkeypatch.setattr(manifest, "version", lambda name: "100")
    monkeypatch.setattr(jnp, "abs", real_abs)
    assert resume(key) == 0
    assert_carried_on(SECOND, "hyper", tmp_path)


def test_a_released_column_goes_on_only_with_a_metric_that_gives_its_numbers(resume, monkeypatch, capsys):
    monkeypatch.setattr(released_pieces, "largest_logit", lambda batch: {"largest": batch.logits.min(axis=1)})
    assert resume("release-1/own-pieces") == 2 and "edited your metric largest" in capsys.readouterr().err
    monkeypatch.setattr(released_pieces, "largest_logit", lambda batch: {"least": batch.logits.min(axis=1)})
    assert resume("release-1/own-pieces") == 0


@pytest.mark.slow
@pytest.mark.parametrize("key", ["release-2/muon", "release-0.2.0/own-muon-with-axes", "release-0.2.0/own-model-muon"])
def test_a_released_run_goes_on_as_it_began_and_a_new_one_follows_todays_rules(key, resume, tmp_path):
    release, name, _ = COMMANDS[key]
    assert resume(key, "--steps=20") == resume(key) == 0  # after a start of this version's, too
    assert_carried_on(release, name, tmp_path)
    assert resume(key, "--out=new") == 0
    old, new = (load(tmp_path / each).metrics.train_loss for each in (name, "new"))
    assert np.allclose(old[:2], new[:2]) and not np.allclose(old, new, rtol=1e-3)


@pytest.mark.parametrize(
    ("trunk", "piece", "state"),
    [
        ("own-muon", "--optimizer=released_pieces:muon", "carried"),
        ("own-factored", "--optimizer=released_pieces:factored", "fresh"),
        ("own-model-muon", "--model=released_pieces:Attender", "fresh"),
    ],
)
def test_a_fork_of_a_released_run_keeps_only_an_optimizer_state_that_fits(trunk, piece, state, tmp_path, monkeypatch):
    monkeypatch.setenv(manifest.UNEDITED, "model")
    assert cli.run("grok", [f"--init_from={THIRD / trunk}@20", piece, "--steps=22", f"--out={tmp_path}"]) == 0
    assert manifest.read(tmp_path)["starts"][0]["optimizer_state"] == state


@pytest.mark.parametrize("name", AXES)
def test_a_released_optimizers_axes_are_told_by_its_hash_or_else_by_the_user(
    name, resume, tmp_path, monkeypatch, capsys
):
    traced_alike = has_libraries_of(THIRD) and "muon" not in name
    word = AXES[name]
    monkeypatch.setitem(AXES, name, "")
    if not traced_alike:
        assert resume(f"release-0.2.0/{name}") == 2 and "or else untransposed" in capsys.readouterr().err
        assert resume(f"release-0.2.0/{name}", "--steps=20", vouch=word) == 0
    assert resume(f"release-0.2.0/{name}") == 0
    assert_carried_on(THIRD, name, tmp_path)


def test_a_released_learning_coefficient_keeps_its_temperature(resume, tmp_path):
    assert resume("release-0.2.0/diagnostics") == 0
    last = load(tmp_path / "diagnostics").metrics.query("step == 40")
    np.testing.assert_allclose(last.llc_nbeta, 24 / np.log(24), rtol=1e-6)
    np.testing.assert_allclose(last.llc, [0.489656, 0.513591], rtol=0.02)  # as the release measured them


@pytest.mark.figures
def test_a_released_folders_figures_are_set_aside_since_they_may_be_the_users(resume, tmp_path, monkeypatch):
    skip_rendering(monkeypatch)
    run, sweep = (shutil.copytree(FIRST / name, tmp_path / name) for name in ("built-in", "sweep"))
    for file in (run / "curves.png", run / "curves.old.png", run / "positions.png", sweep / "grok_step.png"):
        file.write_text(file.name)
    assert resume("release-1/built-in") == cli.run("report", ["sweep"]) == cli.run("report", ["sweep"]) == 0
    kept = [run / "curves.old.old.png", run / "curves.old.png", run / "positions.png", sweep / "grok_step.old.png"]
    assert [file.read_text() for file in kept] == ["curves.png", "curves.old.png", "positions.png", "grok_step.png"]
    assert (run / "curves.png").exists() and (sweep / "grok_step.png").exists()


def test_a_released_run_of_an_own_model_resumes_with_the_float32_that_it_left_unsaid(resume):
    assert manifest.read(THIRD / "own-model-muon")["settings"]["dtype"] is None
    assert resume("release-0.2.0/own-model-muon", "--dtype=float32") == 0


def test_a_released_sweep_and_its_snapshots_open():
    sweep = load(FIRST / "sweep")
    assert sweep.swept == ("lam",) and sweep.summary.status.tolist() == ["steps"] * 4
    run = sweep.run(lam=0.1)
    for step in (0, 20):
        snapshot = run.snapshot(43, step)
        correct = snapshot.logits().argmax(axis=-1) == snapshot.labels
        row = run.metrics.query("step == @step and seed == 43")
        assert correct[snapshot.train_mask].mean() == pytest.approx(row.train_acc.item())


def test_a_released_snapshot_file_opens_and_gives_its_runs_accuracy():
    snapshot = load(THIRD / "data-found.safetensors")
    correct = snapshot.logits().argmax(axis=-1) == snapshot.labels
    row = load(THIRD / "data-found").metrics.query("step == 20 and seed == 42")
    assert correct[snapshot.held_out, -1].mean() == pytest.approx(row.val_acc.item())


def test_a_program_that_uses_every_released_name_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = runpy.run_path(str(FIRST / "program.py"), run_name="__main__")
    assert set(program["RELEASED"]) <= set(canonrep_jax.__all__)


@pytest.mark.parametrize("key", FLAGS)
def test_every_released_flag_is_still_there(key, capsys):
    _, command, flags = FLAGS[key]
    assert run_script(command, ["--help"]) == 0
    listed = capsys.readouterr().out.replace(",", " ").split()
    assert {f"--{flag}" for flag in flags.split()} <= set(listed)
