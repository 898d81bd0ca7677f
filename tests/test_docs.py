import dataclasses
import json
import re
import runpy
import shlex
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, MODEL, ROOT, copy_results, skip_rendering, tiny, tiny_scale
from scripts import run_script

import paper
from canonrep_jax import __version__, cli, load, train
from canonrep_jax.config.presets import PRESETS
from canonrep_jax.config.settings import SETTINGS, RunConfig
from canonrep_jax.launch import prepare
from speedrun import finished_trials
from speedrun_study.board import least_fraction
from speedrun_study.design import DESIGN, GIVEN, Method, Problem

DOCUMENTS = ["README.md", *sorted(f"{x}/{path.name}" for x in ("docs", "results") for path in ROOT.glob(f"{x}/*.md"))]
# A block of Python, or a command that has a line or a table's cell to itself.
EXAMPLE = re.compile(
    r"```python\n(.*?)```|(?:^ *|\| `)(?:python experiments/(\w+)\.py|canonrep (\w+))([^`\n]*)", re.S | re.M
)
READERS_FILE = "--weights=model.pth"  # tests/models has such files
TINY_DESIGN = dataclasses.replace(
    DESIGN,
    shared=MODEL | {"steps": 20, "batch_size": 16},
    methods={"canonical": Method("A title", [{"lam": 0.1}], [Problem("div", 0.3), Problem("dihedral:6", 0.1)], GIVEN)},
    headline=[0.3],
    rule_groups=[Problem("dihedral:6", 0.1)],
    seeds=range(42, 45),
)


@pytest.fixture
def shrunk(monkeypatch, small_boolean_runs):
    """Examples run as they are written, but what they train is tiny. The benchmark and W&B are stood in for."""
    real_prepare = prepare.Preparer.prepare

    def prepare_tiny(preparer, condition, path, stored, poll=None):
        config = condition.config
        committed = path.parent.as_posix() in ("results/power", "results/scaffold", "results/standard", "results/found")
        if isinstance(config, RunConfig) and "model" not in condition.pieces and not committed:
            sizes = {name: DATA[name] for name in ("batch_size", "num_seeds", "deterministic")}
            if not (config.table or config.train_mask or config.data):
                sizes |= (
                    {"p": 13, "modes": None if config.spec.searched else "1,2"}
                    if config.p
                    else {"task": "dihedral:6", "group": None}
                )
            sizes |= {"samples": 500, "eval_samples": 100} if config.samples else {}
            sizes |= {"init_from": dataclasses.replace(config.init_from, step=0)} if config.init_from else {}
            sizes |= {name: x for name, x in MODEL.items() if not SETTINGS[name].unused(vars(config), ())}
            request = dataclasses.replace(condition.request, **vars(config) | sizes | {"steps": min(config.steps, 100)})
            condition = dataclasses.replace(condition, request=request)
        return real_prepare(preparer, condition, path, stored, poll)

    monkeypatch.setattr(prepare.Preparer, "prepare", prepare_tiny)
    monkeypatch.setitem(paper.SCALES, "cpu", tiny_scale)
    monkeypatch.setitem(paper.SCALES, "paper", tiny_scale)
    monkeypatch.setattr("speedrun.TIMED_SECONDS", 0.001)
    monkeypatch.setattr("boolean_study.leap.DIMENSIONS", (4,))
    monkeypatch.setitem(sys.modules, "wandb", MagicMock())
    monkeypatch.setattr("benchmarks.commands.in_fresh_process", lambda *_, **__: {})
    monkeypatch.setattr("canonrep_jax.launch.sweep_plan.TIMED_SECONDS", 0.01)
    monkeypatch.setattr("canonrep_jax.canonical.exact_search.MAX_WORK", 1e6)
    monkeypatch.setattr("canonrep_jax.canonical.exact_search.RESTARTS", 0)
    skip_rendering(monkeypatch)  # other tests render them


# The files that each page says its examples write.
WRITTEN = {
    "README.md": ["runs/first/summary.json"],
    "docs/boolean.md": ["runs/boolean/gotu/figure.png", "runs/boolean/gotu/runs/*/metrics.csv"],
    "docs/circuits.md": ["runs/main/dissection/dissection.html", "runs/main/dissection/*.csv", "ablations.pdf"],
    "docs/discovery.md": ["runs/discover-*/completed.csv", "runs/discover-*/wrong.csv"],
    "docs/plots.md": ["figures/heatmap-energy_in_subspace.pdf", "norms.svg", "figure.pdf", "table.tex"],
    "docs/rivals.md": ["runs/speedrun/trials.csv"],
    "docs/snapshots.md": ["division.safetensors"],
    "docs/studies.md": ["runs/decays/medians.csv", "runs/decays/figure.png"],
    "docs/sweeps.md": ["runs/grid/sweep.json", "runs/grid/summary.csv", "runs/grid/critical_fraction.csv"],
    "docs/theory.md": ["results/theory/figure3.png", "runs/paper-cpu/verdicts.md", "runs/paper-cpu/figures/*.png"],
}
# What each says that they print.
PRINTED = {
    "docs/boolean.md": [r'"gotu_mse": ', r"leap +5,"],
    "docs/discovery.md": [r"group +cyclic:31", r"5·2 is given as 17, and predicted as 3"],
    "docs/groups.md": [r"standard_sign"],
    "docs/theory.md": [r"m,alpha,loss,cost_c4,cost_c5,cost_c6,cost_c8,modes"],
}


def runs_made():
    return [load(config.parent) for config in Path("runs").glob("*/config.json")]


def check_diagnostics(names):
    assert (load("runs/sharp").metrics[["norm_embedding", "rank_embedding"]] > 0).all(axis=None)
    assert load("runs/sharp").metrics.sharpness.notna().any()
    assert list(names["dimensions"]) == list(names["result"].snapshot_steps)


def check_interventions(names):
    fork = next(iter(load("runs/forks").runs.values()))
    assert (fork.settings["task"], fork.settings["lam"], fork.settings["weight_decay"]) == ("div", 0, 0)
    has_memorized = names["result"].metrics.groupby("step").train_acc.min().max() > 0.99
    assert (names["result"].summary["stop_reason"] == "stopped") == has_memorized


def check_other_models(names):
    assert names["accuracy"] >= 0.99 and len(names["trained"]) == 112**2 // 10


def check_own_ideas(names):
    assert names["recipe"].settings["embed_init"] == "canonical" and None not in names["recipe"].summary["grok_step"]
    last = names["result"].metrics.query("step == step.max()")
    assert (last.train_acc > 0.9).all() and (last.custom_train_margin > 0).all()
    assert len(load("runs/sweep").summary.groupby(["hyper_b1", "hyper_b2"])) == 4


def check_pytorch(names):
    snapshot = load("runs/div-p113-frac0.1-lam0.1").snapshot(seed=42)
    in_float32 = snapshot.apply(snapshot.params, snapshot.tokens[5, 2])
    np.testing.assert_allclose(names["logits"].detach()[0], in_float32, atol=1e-4)


def check_rivals(names):
    assert set(load("runs/optimizers").summary.optimizer) == {"adamw", "muon"}
    assert load("runs/sweep").summary.groupby("grokfast").train_loss.mean().nunique() == 2


def check_snapshots(names):
    snapshot, unpatched = names["snapshot"], names["snapshot"].logits()[5, 6]
    assert snapshot.labels[2, 3] != snapshot.labels[5, 6]
    assert names["gradient"].keys() == snapshot.params.keys()
    assert names["patched"].shape == unpatched.shape and not np.allclose(names["patched"], unpatched, atol=1e-3)
    np.testing.assert_array_equal(names["same"].logits(), snapshot.logits())


def check_sweeps(names):
    assert len(load("runs/grid").runs) == 2 * 3 * 3
    assert list(names["results"].critical_fractions.lam) == [0, 0.1]
    assert len(names["trackers"]) == 2 and sys.modules["wandb"].init.return_value.log.called


def check_tasks(names):
    assert sum(run.metrics.get("corrupted_acc", pd.Series()).notna().any() for run in runs_made()) == 1
    held_out = [run.snapshot(seed=42).held_out for run in runs_made() if run.settings["train_mask"]]
    np.testing.assert_array_equal(held_out, [(names["a"] >= 12) & (names["b"] >= 12)])


def check_tracking(names):
    assert names["result"].metrics.val_acc_length_10000.notna().any()
    assert not np.allclose(names["logits"][-1], names["snapshot"].logits()[1, -1])
    assert len(load("runs/gated").runs) == 4


def check_words(names):
    assert [run.summary["found_group"] for run in runs_made() if run.settings["data"]] == [["cyclic:23"] * 2]


# The rest of what each says, given the names that its Python defines.
CHECKS = {
    "docs/diagnostics.md": check_diagnostics,
    "docs/interventions.md": check_interventions,
    "docs/other-models.md": check_other_models,
    "docs/own-ideas.md": check_own_ideas,
    "docs/pytorch.md": check_pytorch,
    "docs/rivals.md": check_rivals,
    "docs/snapshots.md": check_snapshots,
    "docs/sweeps.md": check_sweeps,
    "docs/tasks.md": check_tasks,
    "docs/tracking.md": check_tracking,
    "docs/words.md": check_words,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "document", [pytest.param(x, marks=pytest.mark.figures) if x == "docs/plots.md" else x for x in DOCUMENTS]
)
def test_every_example_does_what_its_page_says(document, shrunk, slurm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    copy_results(tmp_path / "results")
    if document == "docs/rivals.md":  # it trains, where the results only rank what is committed
        monkeypatch.setattr("speedrun.DESIGN", TINY_DESIGN)
    if document == "docs/pytorch.md":  # it reads the folder of `make run`
        cli.run("grok", ["--task=div", "--frac=0.1"])
    for pattern in WRITTEN.get(document, []):
        for committed in tmp_path.glob(pattern):
            committed.unlink()
    monkeypatch.setattr(sys, "argv", ["idea.py"])
    names = {}
    for code, script, command, flags in EXAMPLE.findall((ROOT / document).read_text()):
        if code:
            (tmp_path / "idea.py").write_text(code)
            try:
                names |= runpy.run_path("idea.py", run_name="__main__")
            except SystemExit as exit:
                assert exit.code == 0
        elif READERS_FILE not in flags:
            assert run_script(script or command, shlex.split(flags.partition(" > ")[0], comments=True)) == 0, flags

    printed = capsys.readouterr().out
    assert not [pattern for pattern in PRINTED.get(document, []) if not re.search(pattern, printed)]
    assert not [pattern for pattern in WRITTEN.get(document, []) if not any(tmp_path.glob(pattern))]
    if document in CHECKS:
        CHECKS[document](names)


def words_of(document):
    return " ".join((ROOT / document).read_text().split())


def test_the_front_pages_figures_are_the_measured_ones():
    readme, measured = words_of("README.md"), json.loads((ROOT / "results/benchmark-cpu.json").read_text())
    improved = pd.read_csv(ROOT / "results/theory/exact.csv").query("m < greedy_m")
    longest = pd.read_csv(ROOT / "results/tracking/outcomes.csv").query("case == 'S₅' and length == 1e6")

    assert f"[{measured['preset']['plain script over warm']['median']:.1f} times as fast]" in readme
    assert f"than the paper in {len(improved)} of its" in words_of("results/paper.md")
    assert "right on products of a million" in readme and len(longest) == 5 and longest.accuracy.min() >= 0.99


def test_the_front_pages_least_data_is_the_leaderboards():
    trials = finished_trials(DESIGN, ROOT / "results/speedrun").query("role == 'reported' and task == 'div'")
    given, found = (trials[trials.method == name] for name in ("recipe", "found_recipe"))
    least = least_fraction(DESIGN, given)
    steps = given[given.frac == least].grok_step.median()
    assert f"from {least:.0%} of its table in {steps:.0f} steps" in words_of("README.md")
    assert f"find the group, it needs {least_fraction(DESIGN, found):.0%}" in words_of("README.md")
    rivals = {"decay", "grokfast", "orthograd", "stablemax", "muon", "capped_muon", "lion"}
    least_of = {name: least_fraction(DESIGN, trials[trials.method == name]) for name in rivals}
    assert min(least_of, key=least_of.get) == "muon"
    assert f"the best rival, Muon alone, needs {least_of['muon']:.0%}" in words_of("README.md")
    from_a_tenth = trials[trials.method.isin(rivals) & (trials.frac == 0.1)]
    assert set(from_a_tenth.method) == rivals and from_a_tenth.grok_step.isna().all()


def test_the_fast_preset_is_the_flags_that_its_page_lists():
    listed = re.search(r"stands for `(.*?)`", words_of("docs/performance.md"))[1]
    assert set(listed.split()) == {f"--{name}={x}" for name, x in PRESETS["fast"].items() if name != "eval_every"}


def test_every_public_name_has_a_docstring_for_the_reference():
    for name in ("", ".plots", ".circuits", ".boolean", ".cli", ".baseline"):
        package = import_module(f"canonrep_jax{name}")
        assert f"automodule:: canonrep_jax{name}\n" in (ROOT / "docs/api.md").read_text()
        docs = {each: getattr(package, each).__doc__ or f"{each}(" for each in package.__all__}
        assert not [each for each, text in docs.items() if text.startswith(f"{each}(")]  # as a dataclass's default


def test_the_citation_is_of_this_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_reference_is_what_the_declarations_say():
    for path, content in runpy.run_path(str(ROOT / "docs/reference.py"))["pages"](ROOT / "docs").items():
        assert "### " in content and path.read_text() == content, "run `make reference`"


def test_each_of_the_papers_statements_is_where_its_page_says():
    rows = "".join(re.findall(r"^\| .*", (ROOT / "docs/theory.md").read_text(), re.M))
    places = [(f"canonical/{module}.py", name) for module, name in re.findall(r"`([a-z_]+)\.(\w+)`", rows)]
    places += [(file, name) for name, file in re.findall(r"(\w+)` in `(.*?)`", rows)]
    assert len(places) > 15
    assert [name for file, name in places if f"def {name}(" not in (ROOT / "canonrep_jax" / file).read_text()] == []


def test_every_column_is_documented(tmp_path):
    metrics = (ROOT / "docs/metrics.md").read_text()
    for column in train(tiny(steps=0, out=tmp_path), verbose=False).metrics.columns[2:]:
        assert f"`{column.removeprefix('learned_')}`" in metrics


@pytest.mark.parametrize("document", [*DOCUMENTS, "CONTRIBUTING.md", "CHANGELOG.md"])
def test_every_link_leads_somewhere(document):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / document).read_text()):
        target = (ROOT / document).parent / file if file else ROOT / document
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], anchor
