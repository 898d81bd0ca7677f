"""A command replaces or deletes only what it wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, as_flags, contents, put, skip_rendering, tiny

from canonrep_jax import cli, make_task, train
from canonrep_jax.folders import outputs

FLAGS = " ".join(as_flags(TINY | {"steps": 20}))
# By command: a first call, and what a second one adds. RUN and its like are filled in.
CALLS = {
    "grok": (f"{FLAGS} --tensorboard", "--overwrite"),
    "sweep": (f"{FLAGS} --lam=0,0.1", "--steps=40"),
    "report": ("RUN --metric=val_loss", ""),
    "compare": ("RUN", ""),
    "theory": ("--p=7", ""),
    "discover": ("--table=RUN/../table.npy", ""),
    "dissect": ("RUN --format=png", "--nosnapshots"),
    "analyze": ("--task=div --p=13 RUN/../logits_1.npy", ""),
}
FILE = {"compare": "curves.png"}  # where --out names one


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    result = train(tiny(out=tmp_path_factory.mktemp("inputs") / "run"), figures=False)
    np.save(result.path.parent / "logits_1.npy", result.snapshot(42).logits())
    np.save(result.path.parent / "table.npy", make_task("add", 23).labels)
    return result.path


@pytest.fixture
def call(run, monkeypatch):
    skip_rendering(monkeypatch)

    def call(command, out, more=""):
        flags = f"{CALLS[command][0]} {more}".replace("RUN", str(run)).split()
        return cli.run(command, [*flags, f"--out={out / FILE.get(command, '')}"])

    return call


def near_misses(name):
    """Names that a user might give their own files, beside one of ours."""
    stems = [name.with_stem(f"{name.stem}_best"), name.with_name(f"{name.name}.partial"), name.with_name("notes.txt")]
    return [*stems, *(name.with_suffix(ending) for ending in (".pdf", ".svg", ".csv"))]


def test_every_command_that_writes_is_tried(capsys):
    helps = {name: cli.run(name, ["--help"]) or capsys.readouterr().out for name in cli.COMMANDS}
    assert {name for name, text in helps.items() if "  --out " in text} == set(CALLS)


@pytest.mark.slow
@pytest.mark.parametrize("command", CALLS)
def test_strangers_files_stay_as_they_are(command, call, tmp_path, capsys):
    random, out = np.random.RandomState(0), tmp_path / "used"
    assert call(command, out) == 0
    written = sorted(file.relative_to(out) for file in contents(out) if file.name[0] != ".")
    written = [name for name in written if "checkpoints" not in name.parts[:-2]]

    beside = {each for name in written for each in near_misses(name)} - set(written)
    beside |= {name.with_name("checkpoints") / "save_best.pt" for name in written if name.name == "config.json"}
    strangers = put(out, sorted(beside), random)
    assert call(command, out, CALLS[command][1]) == 0
    assert strangers.items() <= contents(out).items()

    ledgers = [each.name.rpartition("-")[2] for each in out.glob(".canonrep-*")]
    if ours := [name for name in written if any(outputs.wrote(each, out / name) for each in ledgers)]:
        strangers |= put(out, [ours[random.randint(len(ours))]], random)
        status, words = (0, "stays as it is") if command == "sweep" else (2, "would be replaced")  # it still trains
        assert call(command, out) == status and words in capsys.readouterr().err
        assert strangers.items() <= contents(out).items()

    fresh = tmp_path / "fresh"
    strangers = put(fresh, [written[i] for i in random.permutation(len(written))[:3]], random)
    assert call(command, fresh) != 0
    assert strangers.items() <= contents(fresh).items()


@pytest.mark.figures
@pytest.mark.parametrize("flags", ["report --out=B", "dissect --out=B/dissection", "compare --out=B/curves.png"])
def test_nothing_about_one_run_lands_among_another_runs_files(flags, run, tmp_path, monkeypatch):
    skip_rendering(monkeypatch)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "B")
    before = contents("B")
    command, out = flags.split()
    assert cli.run(command, [str(run), out]) == 2 and contents("B") == before
    assert cli.run("report", ["B"]) == cli.run("report", ["B", "--out=./B"]) == 0 and Path("B/curves.png").exists()


def test_the_committed_results_are_in_their_ledgers_and_so_can_be_drawn_again():
    entries = [(x, line) for x in ROOT.glob("results/**/.canonrep-*") for line in x.read_text().splitlines()]
    files = {(x.name.rpartition("-")[2], x.with_name(line.partition("  ")[2])) for x, line in entries}
    assert ("compare", ROOT / "results/main-vs-control.png") in files
    assert [file for command, file in files if not outputs.wrote(command, file)] == []


def test_a_link_or_a_folder_in_a_files_place_stays(tmp_path):
    outputs.write("test", tmp_path, {"a": b"ours"})
    (tmp_path / "a").rename(tmp_path / "kept")
    (tmp_path / "a").symlink_to("kept")
    (tmp_path / "b").symlink_to("nowhere")
    (tmp_path / "c").mkdir()
    for name in "abc":
        with pytest.raises(ValueError, match="would be replaced"):
            outputs.write("test", tmp_path, {"new": b"", name: b"ours"})
    outputs.remove("test", tmp_path.iterdir())
    assert {each.name for each in tmp_path.iterdir()} == {"a", "b", "c", "kept", ".canonrep-test"}


@pytest.mark.figures
@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_training_keeps_a_users_file_that_has_the_name_of_a_figure(more, tmp_path, monkeypatch, capsys):
    skip_rendering(monkeypatch)
    flags = [*as_flags(TINY), f"--out={tmp_path}", "--task=add", "--length=3", "--answers=all"]
    assert cli.run("grok", [*flags, "--steps=1", "--nofigures"]) == 0
    strangers = put(tmp_path, ["positions.png", "curves.png"], np.random.RandomState(0))
    assert cli.run("grok", [*flags, "--steps=2", *more]) == 0
    assert strangers.items() <= contents(tmp_path).items() and (tmp_path / "spectrum.png").exists()
    assert "positions.png is not as it was written" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.parametrize("name", ["heatmap.png", "grok_step.png", "summary.csv"])
def test_a_sweep_and_its_report_keep_such_a_file_too(name, tmp_path, monkeypatch):
    skip_rendering(monkeypatch)
    flags = [*as_flags(TINY), f"--out={tmp_path}", "--lam=0,0.1", "--frac=0.4,0.5", "--steps=0"]
    assert cli.run("sweep", [*flags, "--nofigures"]) == 0
    strangers = put(tmp_path, [name], np.random.RandomState(0))
    assert (cli.run("sweep", flags), cli.run("report", [str(tmp_path)])) == (0, 2)
    assert strangers.items() <= contents(tmp_path).items()
