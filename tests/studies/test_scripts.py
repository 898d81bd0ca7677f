"""The scripts use only the public interface, and replace only what they wrote."""

import ast
import doctest
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, contents, put, skip_rendering, tiny, tiny_scale
from scripts import STUDIES, run_script

import canonrep_jax
import common
import paper
from canonrep_jax import CanonrepError, Config, cli, make_task
from canonrep_jax.boolean import BooleanConfig
from canonrep_jax.config.settings import SETTINGS, RunConfig
from canonrep_jax.folders import outputs
from paper_study import mechanism

EXPERIMENTS = ROOT / "experiments"
FILES = sorted(path.relative_to(EXPERIMENTS).as_posix() for path in EXPERIMENTS.rglob("*.py"))
CODE_IN_DOCS = re.findall(r"`[^`\n]+`", "\n".join(map(Path.read_text, ROOT.glob("docs/*.md"))))
PACKAGES = {"canonrep_jax": canonrep_jax} | {
    f"canonrep_jax.{name}": import_module(f"canonrep_jax.{name}") for name in ("plots", "circuits", "boolean", "cli")
}
IN_THE_REFERENCE = {name for package in PACKAGES.values() for name in package.__all__}
DOCUMENTED = set(re.findall(r"\w+", " ".join(CODE_IN_DOCS))) | IN_THE_REFERENCE
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields"}


def members(*objects):
    return {name for each in objects for name in dir(each)}


def private_names(source):
    """List what a script takes from the package that is not public, or not documented."""
    task = make_task("add", 5)
    attributes = members(Config(), RunConfig, BooleanConfig(), task, task.irreps) - set(SETTINGS)
    also_the_scripts_own = {"seeds", "problem", "group"}
    modules, found = {}, []
    for node in ast.walk(tree := ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if alias.name.startswith("canonrep_jax.")]
            modules |= {alias.asname or alias.name: alias.name for alias in node.names if alias.name in PACKAGES}
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("canonrep_jax"):
            found += [f"{node.module}.{alias.name}" for alias in node.names]
            modules |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        owner = getattr(node.value, "id", None)
        if modules.get(owner) in PACKAGES:
            found.append(f"{modules[owner]}.{node.attr}")
        elif re.match("_[a-z]", node.attr):
            found += [node.attr] if owner != "self" and node.attr not in OF_NAMED_TUPLES else []
        elif node.attr in also_the_scripts_own:
            found += [node.attr] if owner in ("config", "task") else []
        elif node.attr in attributes - DOCUMENTED and not node.attr.startswith("__"):
            found.append(node.attr)
    public = {f"{path}.{name}" for path, package in PACKAGES.items() for name in DOCUMENTED & set(package.__all__)}
    return sorted(set(found) - public - set(PACKAGES))


@pytest.mark.parametrize("file", [file for file in FILES if not file.startswith("benchmark")])
def test_only_the_benchmark_uses_a_private_name(file):
    assert private_names((EXPERIMENTS / file).read_text()) == []


@pytest.mark.parametrize(
    "source",
    [
        "import canonrep_jax.folders.files",
        "from canonrep_jax.plots.style import panels",
        "from canonrep_jax import parsing",
        "from canonrep_jax import plots; plots.FORMATS",
        "import canonrep_jax as c; c.folders",
        "config.resolved",
        "config.seeds",
        "config.inputs_per_step",
        "subspace._layout",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)


@pytest.mark.parametrize("file", [file for file in FILES if ">>>" in (EXPERIMENTS / file).read_text()])
def test_the_examples_in_docstrings(file):
    assert not doctest.testmod(import_module(file.removesuffix(".py").replace("/", "."))).failed


def test_each_script_runs_and_its_help_needs_no_jax():
    names = {path.stem for path in EXPERIMENTS.iterdir()}
    assert not names & sys.stdlib_module_names
    scripts = [path.name for path in EXPERIMENTS.glob("*.py") if path.stem not in ("common", "drawing")]
    scripts.sort(key=lambda name: name == "own_model.py")  # which defines a Flax model, and so needs JAX
    program = f"""
import runpy, sys
sys.argv[1:] = ["--help"]
for script in {scripts}:
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exit:
        assert exit.code == 0 and ("jax" not in sys.modules or script == "own_model.py"), script
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=EXPERIMENTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("  --flagfile") == len(scripts)


CALLS = {
    "paper": "",
    "speedrun": "--notrain --notime",
    "study": "--study=scaffold --notrain",
    "train_boolean": "--experiment=mean_field --d=8 --width=8 --num_seeds=2 --steps=20",
    "benchmark": "--parts=job",
}
COMMITTED = {"speedrun": "speedrun", "study": "scaffold"}  # where they start from results


@pytest.mark.slow
@pytest.mark.parametrize("script", STUDIES)
def test_strangers_files_stay_as_they_are(script, tmp_path, monkeypatch, capsys):
    def call(out):
        out = out / "figures.json" if script == "benchmark" else out
        return run_script(script, [*CALLS[script].split(), f"--out={out}"])

    skip_rendering(monkeypatch)
    monkeypatch.setitem(paper.SCALES, "cpu", tiny_scale)
    monkeypatch.setattr(mechanism, "THEORY_CLAIMS", [])
    monkeypatch.setattr("benchmarks.commands.in_fresh_process", lambda *_, **__: {})
    random, out = np.random.RandomState(0), tmp_path / "used"
    if script in COMMITTED:
        shutil.copytree(ROOT / "results" / COMMITTED[script], out)
    assert call(out) == 0
    written = sorted(file.relative_to(out) for file in contents(out) if file.name[0] != ".")
    written = [name for name in written if "checkpoints" not in name.parts[:-2]]

    near_misses = {name.with_name("notes.txt") for name in written}
    for name in written:
        near_misses |= {name.with_stem(f"{name.stem}_best"), name.with_name(f"{name.name}.partial")}
        near_misses |= {name.with_suffix(ending) for ending in (".pdf", ".svg", ".csv")}
        near_misses |= {name.with_name("checkpoints") / "save_best.pt"} if name.name == "config.json" else set()
    strangers = put(out, sorted(near_misses - set(written)), random)
    assert call(out) == 0
    assert strangers.items() <= contents(out).items()

    ours = [name for name in written if outputs.wrote("study", out / name) or outputs.wrote("benchmark", out / name)]
    strangers |= put(out, [name for name in ours if name.name != "step-times.json"][-1:], random)
    assert call(out) == 2 and "would be replaced" in capsys.readouterr().err
    assert strangers.items() <= contents(out).items()

    strangers = put(tmp_path / "fresh", [written[i] for i in random.permutation(len(written))[:3]], random)
    assert call(tmp_path / "fresh") != 0
    assert strangers.items() <= contents(tmp_path / "fresh").items()


def test_a_study_takes_over_files_without_a_ledger_only_beside_its_own_table(tmp_path):
    report = common.Report("| Task | Steps |\n| new |", {"figure.png": b"new"})
    (tmp_path / "figure.png").write_bytes(b"old")
    (tmp_path / "table.md").write_text("My notes\n")
    with pytest.raises(CanonrepError, match="not as this command wrote it"):
        common.publish("power", report, tmp_path, None)
    (tmp_path / "table.md").write_text("| Task   | Steps |\n| old |\n")
    common.publish("power", report, tmp_path, None)
    assert (tmp_path / "figure.png").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("paper --scale=huge", "--scale: 'huge' is not one of cpu, paper"),
        ("paper --dry_run --notrain", "--dry_run: has no effect with --notrain"),
        ("paper --executor=slurm --readme=README.md", "--readme: has no effect with --executor"),
        ("paper --gpus=2", "--gpus: has no effect without --executor"),
        ("paper --executor=slurm --time_limit=1", "--time_limit: a job needs at least"),
        ("speedrun --methods=lion --notrain", "--methods: has no effect with --notrain"),
        ("speedrun --fractions=30", "for 30%, write 0.3"),
        ("speedrun --readme=README.md", "has no lines <!-- leaderboard -->"),
        ("study", "--study: name one of power, scaffold, standard, found, lengths, tracking, signs"),
        ("study --studdy=power", "did you mean --study?"),
        ("study --study=power --out=", "--out: '' is not a path"),
        ("train_boolean --experiment=mean-field --seed=-1", "--seed: -1 is less than 0"),
        ("benchmark --rounds=0", "--rounds: 0 is less than 1"),
        ("benchmark --out=figures.txt", "is not the name of a .json file"),
        ("benchmark --against=.", "is no checkout of canonrep-jax"),
    ],
)
def test_bad_flags_are_refused_in_one_line(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("README.md").write_text("<!-- verdicts -->\n<!-- end of verdicts -->\n")
    script, *args = line.split()
    assert run_script(script, args) == 2
    errors = capsys.readouterr().err
    assert message in errors and errors.count("\n") == 1 and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("content", ["method,role\ndecay,tun", "method\ndecay\n"])
def test_a_damaged_table_is_named(content, tmp_path, capsys):
    (tmp_path / "trials.csv").write_text(content)
    assert run_script("speedrun", ["--notrain", "--notime", f"--out={tmp_path}"]) == 1
    assert "trials.csv is damaged" in capsys.readouterr().err


def test_a_script_gets_the_values_of_its_flags():
    flags = {
        "sizes": cli.Flag((1,), range(1, 10), "", several=True),
        "share": cli.Flag(None, "share", ""),
        "out": cli.Flag(None, Path, ""),
        "draw": cli.Flag(True, bool, ""),
    }
    got = {}
    assert cli.run_script(got.update, flags, "", ["--sizes=2,3", "--share=30%", "--out=auto", "--no-draw"]) == 0
    assert got == {"sizes": (2, 3), "share": 0.3, "out": None, "draw": False}


def test_files_are_written_by_their_type_and_all_or_none(tmp_path):
    write = partial(cli.write_files, tmp_path, ledger="mine")
    write({"a.csv": pd.DataFrame({"x": [0.5]}), "b/c.json": {"x": float("nan")}, "d.md": "λ"})
    before = contents(tmp_path)
    assert {b"x\n0.5\n", b'{\n  "x": null\n}\n', "λ".encode()} < set(before.values())
    with pytest.raises(CanonrepError, match="e must be bytes"):
        write({"d.md": "new", "e": 3})
    with pytest.raises(CanonrepError, match="would be replaced"):
        cli.write_files(tmp_path, {"new.md": "", "d.md": ""}, ledger="another")
    assert contents(tmp_path) == before


def test_the_search_on_its_own_finds_a_group_only_where_there_is_one():
    found = canonrep_jax.find_group(Config(task="sub", p=31, frac=0.3), 42)
    assert (found.name, found.on_all_classes, found.val_acc) == ("cyclic:31", True, 1)
    assert canonrep_jax.find_group(Config(task="sub", p=5, frac=0.2), 42)[:3] == (None, False, 0)
    for config, words in ((tiny(task="add", length=3), "needs a table"), (Config(p=521), "up to 512 classes")):
        with pytest.raises(CanonrepError, match=words):
            canonrep_jax.find_group(config, 42)
