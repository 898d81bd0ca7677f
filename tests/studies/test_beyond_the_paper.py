import json
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import MODEL, ROOT, TINY, copy_results, skip_rendering
from scripts import run_script

import found
import lengths
import power
import scaffold
import signs
import tracking
from canonrep_jax import load

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_rendering(monkeypatch)


def test_each_fork_changes_only_lam_and_has_the_trunks_optimizer_state(monkeypatch):
    monkeypatch.setattr(scaffold, "PARENT", scaffold.PARENT | TINY)
    monkeypatch.setattr(scaffold, "FORK_STEPS", (1, 2, 3, 4, 5))
    monkeypatch.setattr(scaffold, "LAST_STEP", 6)
    assert run_script("study", ["--study=scaffold"]) == 0
    runs = load("runs/scaffold").runs
    trunk = runs.pop("trunk")
    assert [fork.metrics.step.min() for fork in runs.values()] == [1, 2, 3, 4, 5]
    for fork in runs.values():
        assert {name for name, x in fork.settings.items() if x != trunk.settings[name]} == {"lam", "init_from"}
        assert json.loads((fork.path / "config.json").read_text())["starts"][0]["optimizer_state"] == "carried"


def test_the_arms_differ_only_in_lam(monkeypatch):
    monkeypatch.setattr(power, "TASKS", {"a² + b": {"task": "a^2+b", "p": 12}})
    monkeypatch.setattr(power, "SHARED", power.SHARED | MODEL | {"steps": 1, "batch_size": 16, "num_seeds": 2})
    power.run(Path("power"))
    assert load("power").swept == ("lam",)
    monkeypatch.setitem(power.TASKS, "a + b", {"task": "add"})
    assert run_script("study", ["--study=power", "--out=power", "--notrain"]) == 1  # it reports on all tasks or none


def test_only_the_searches_that_the_file_lacks_are_run(monkeypatch):
    monkeypatch.setattr("canonrep_jax.sweep", lambda *_, **__: None)
    Path("found").mkdir()
    committed = pd.read_csv(ROOT / "results/found/searches.csv")
    lacking = committed.query("task == 'div' and frac == 0.07 and label_noise == 0")
    committed.drop(lacking.index).to_csv("found/searches.csv", index=False)
    found.run(Path("found"))
    searches = pd.read_csv("found/searches.csv")
    new = searches.tail(len(lacking))
    assert len(searches) == len(committed) and list(searches) == list(committed)
    assert new.iloc[:, :6].values.tolist() == lacking.iloc[:, :6].values.tolist()


def test_a_ladder_ends_at_the_first_length_that_most_seeds_do_not_learn(monkeypatch):
    monkeypatch.setattr(lengths, "GROUPS", {"S5": "S₅"})
    monkeypatch.setattr(lengths, "ANSWERS", {"all": "all"})
    monkeypatch.setattr(lengths, "ARMS", {"any will do": {"grok_acc": 1e-9}, "none will": {"grok_acc": 1}})
    monkeypatch.setattr(lengths, "PUSHES", [])
    monkeypatch.setattr(lengths, "LADDER", (3, 4))
    monkeypatch.setattr(lengths, "SHARED", lengths.SHARED | MODEL | {"steps": 0, "num_seeds": 1, "samples": 99})
    assert run_script("study", ["--study=lengths", "--notrain"]) == 1
    assert run_script("study", ["--study=lengths"]) == 0
    outcomes = pd.read_csv("runs/lengths/outcomes.csv")
    assert outcomes[["arm", "length", "seed", "positions"]].values.tolist() == [
        ["any will do", 3, 1000, 3],
        ["any will do", 4, 1000, 4],
        ["none will", 3, 1000, 0],
    ]


@pytest.mark.slow
def test_a_rival_is_tuned_on_one_seed_and_reported_on_others(monkeypatch, capsys):
    monkeypatch.setattr(tracking, "GROUPS", {"S3": "S₃"})
    monkeypatch.setattr(tracking, "RIVALS", {"GRU": {"architecture": "gru", "d_model": 16}})
    monkeypatch.setattr(tracking, "GRID", {"optimizer": ["adamw"], "lr": [1e-9, 0.03], "weight_decay": [0.0]})
    monkeypatch.setattr(tracking, "PULLS", [0.1])
    monkeypatch.setattr(tracking, "RIVAL_STEPS", 300)
    monkeypatch.setattr(tracking, "LENGTHS", [100])
    monkeypatch.setattr(tracking, "FURTHER", [])
    monkeypatch.setattr(tracking, "OTHER_CASES", {})
    monkeypatch.setattr(tracking, "SHARED", tracking.SHARED | {"num_seeds": 1, "steps": 300, "samples": 500})
    assert run_script("study", ["--study=tracking", "--notrain"]) == 1
    assert run_script("study", ["--study=tracking"]) == 0
    assert len(pd.read_csv("runs/tracking/trials.csv")) == 4
    assert load("runs/tracking/runs/S₃, GRU").settings["lr"] == 0.03
    outcomes = pd.read_csv("runs/tracking/outcomes.csv")
    assert set(outcomes.seed) == {1000} and len(outcomes) == 8
    assert re.search(r"\| orthogonal +\| 100%, 100%; 100 ", capsys.readouterr().out)


def test_a_models_reach_ends_before_the_first_length_that_any_seed_fails():
    rows = pd.DataFrame({"length": [4, 4, 8, 8, 16, 16], "accuracy": [1, 0.99, 1, 0.98, 1, 1]})
    assert (tracking.reach(rows), tracking.reach(rows[2:])) == ("4", "none")


def test_an_alarm_rings_halfway_from_memorizing_to_grokking():
    steps = {"step": range(6), "train_acc": [0, 1, 1, 1, 1, 1], "seed": 0} | dict.fromkeys(signs.MEASUREMENTS, 1)
    grokking = {"arm": "without", "val_acc": [0.01, 0.1, 0.1, 0.1, 1, 1], "sharpness": [1, 64, 16, 4, 1, 99]}
    random = {"arm": "random", "val_acc": 0.01, "sharpness": [99, 10, 9, None, 2, 1]}
    curves = pd.concat(pd.DataFrame(steps | each) for each in (grokking, random))
    sharpness, accuracy = (signs.alarm(curves, "without", name) for name in ("sharpness", "val_acc"))
    assert sharpness.factor == pytest.approx(1 / 64)
    assert [*sharpness.steps, *accuracy.steps] == [3, 4]
    assert [*sharpness.on_random, *accuracy.on_random] == [5, float("inf")]


def test_the_study_of_signs_keeps_the_curves_of_each_arm(monkeypatch):
    mlp = {"preset": "chughtai", "task": "add", "p": 5, "d_model": 4, "d_ff": 4, "steps": 0, "num_seeds": 1}
    monkeypatch.setattr(signs, "SHARED", mlp | {"diagnostics": "gradient"})
    monkeypatch.setattr(signs, "ARMS", {"without": {}, "with": {"lam": 0.1}})
    monkeypatch.setattr(signs, "COLUMNS", ["arm", "step", "gradient_norm"])
    assert run_script("study", ["--study=signs", "--notrain", "--out=signs"]) == 1
    signs.run(Path("signs"))
    curves = pd.read_csv("signs/curves.csv")
    assert curves.arm.tolist() == ["without", "with"] and curves.gradient_norm.nunique() == 1


@pytest.mark.parametrize("study", ["power", "scaffold", "standard", "found", "lengths", "tracking", "signs"])
def test_the_published_table_is_what_the_committed_runs_say(study, tmp_path):
    readme = copy_results(tmp_path / "results") / f"{study}.md"
    assert run_script("study", [f"--study={study}", f"--out=results/{study}", "--notrain", f"--readme={readme}"]) == 0
    assert readme.read_text() == (ROOT / f"results/{study}.md").read_text()
