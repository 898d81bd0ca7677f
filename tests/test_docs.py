import dataclasses
import re
import runpy
import shlex
import sys
from unittest.mock import MagicMock

import pytest
from helpers import DATA, MODEL, ROOT, copy_results, skip_rendering, tiny, tiny_scale

from canonrep_jax import cli, train
from canonrep_jax.cli import reference
from canonrep_jax.launch import prepare
from canonrep_jax.settings.config import SETTINGS
from canonrep_jax.studies.paper import design
from canonrep_jax.studies.speedrun.design import DESIGN

DOCUMENTS = ["README.md", "results/README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```|^ *(?:python experiments/(\w+)\.py|canonrep (\w+))([^\n]*)", re.S | re.M)
TINY_DESIGN = dataclasses.replace(
    DESIGN,
    shared=MODEL | {"steps": 20, "eval_every": 20, "batch_size": 16},
    methods={"canonical": DESIGN.methods["canonical"]._replace(starts=[{"lam": 0.1}])},
    ladder=[0.3],
    groups=["dihedral:6"],
    on_groups=["canonical"],
    headline=[],
    rule_groups=["dihedral:6"],
    seeds=range(42, 45),
)


@pytest.fixture
def shrunk(monkeypatch, small_boolean_runs):
    """Examples run as they are written, but what they train is tiny. The benchmark and W&B are stood in for."""
    real_prepare = prepare.Preparer.prepare

    def prepare_tiny(preparer, condition, path, stored, poll=None):
        config, committed = (
            condition.config,
            path.parent.as_posix() in ("results/power", "results/scaffold", "results/standard", "results/found"),
        )
        if "model" not in condition.pieces and not committed:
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
            config = dataclasses.replace(config, **sizes, steps=min(config.steps, 100))
            condition = dataclasses.replace(condition, config=config)
        return real_prepare(preparer, condition, path, stored, poll)

    monkeypatch.setattr(prepare.Preparer, "prepare", prepare_tiny)
    monkeypatch.setitem(design.SCALES, "cpu", tiny_scale)
    monkeypatch.setitem(design.SCALES, "paper", tiny_scale)
    monkeypatch.setattr("canonrep_jax.studies.speedrun.design.DESIGN", TINY_DESIGN)
    monkeypatch.setattr("canonrep_jax.studies.speedrun.trials.TIMED_SECONDS", 0.001)
    monkeypatch.setattr("canonrep_jax.studies.boolean.leap.DIMENSIONS", (4,))
    monkeypatch.setitem(sys.modules, "wandb", MagicMock())
    monkeypatch.setattr("canonrep_jax.studies.benchmark.suite.measure", lambda *_: [{}])
    monkeypatch.setattr("canonrep_jax.launch.dry_run.TIMED_SECONDS", 0.01)
    monkeypatch.setattr("canonrep_jax.theory.tables.MAX_WORK", 1e6)
    monkeypatch.setattr("canonrep_jax.theory.exact.RESTARTS", 0)
    skip_rendering(monkeypatch)  # other tests render them


@pytest.mark.parametrize("document", DOCUMENTS)
def test_every_example_runs(document, shrunk, slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    copy_results(tmp_path / "results")
    if document == "docs/pytorch.md":  # it reads the README's run
        cli.run("grok", ["--task=div", "--frac=0.1"])
    for code, script, command, flags in EXAMPLE.findall((ROOT / document).read_text()):
        if code:
            (tmp_path / "idea.py").write_text(code)
            found = runpy.run_path("idea.py", run_name="__main__")
        else:
            assert cli.run(script or command, shlex.split(flags.partition(" > ")[0], comments=True)) == 0, flags
    if document == "docs/own-ideas.md":
        last = found["result"].metrics.query("step == step.max()")
        assert (last.train_acc > 0.9).all() and (last.custom_train_margin > 0).all()


def test_the_reference_is_what_the_declarations_say():
    for path, content in reference.pages(ROOT / "docs").items():
        assert "### " in content and path.read_text() == content, "run `make docs`"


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
