"""The paper's conditions, and the verdicts on planted and on committed results."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, copy_results, tiny_scale
from scripts import run_script

import paper
from canonrep_jax import Config, load
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.method_settings import BEGINNING
from canonrep_jax.config.settings import OPTIONS
from canonrep_jax.folders.files import as_csv
from canonrep_jax.launch.folder_names import name_conditions
from common import verdict
from paper_study import losses, regularizer
from paper_study.selection import OTHER_METHODS, SelectedRuns


def conditions(scale):
    return name_conditions([Condition.of(cell) for cell in paper.SCALES[scale]()], ROOT / "results/paper", {})


def test_the_full_scale_has_the_papers_700_runs():
    configs = [each.config for each in conditions("paper").values()]
    plain = [x for x in configs if x.tied and x.regularizer == "logits" and x.weight_decay is None]
    assert (sum(x.num_seeds for x in plain), {(x.steps, x.stop_early) for x in configs}) == (700, {(30_000, False)})


@pytest.mark.slow
def test_the_committed_runs_are_the_cpu_scale_and_the_readme_is_made_from_them(tmp_path):
    results = copy_results(tmp_path / "results")
    committed = load(results / "paper")
    planned = conditions("cpu")
    assert set(committed.summary.condition) == set(planned)
    for name, run in committed.runs.items():
        stored = vars(Config(**run.settings))
        assert all(stored[key] == value for key, value in planned[name].settings.items() if value is not None)
    report = paper.report(committed, "cpu")
    judged = report.files["verdicts.csv"]
    assert all({"restricted_loss", "excluded_loss"} <= set(run.metrics) for run in committed.runs.values())
    assert report.text.replace("](", "](paper/") in (ROOT / "results/paper.md").read_text()
    assert as_csv(judged) == (results / "paper/verdicts.csv").read_bytes()
    assert not [text for text in judged.measured if ". " in text or len(text.split()) > 16]
    assert sum(path.stat().st_size for path in results.rglob("*")) < 15e6


def test_every_optional_method_is_kept_out_of_the_verdicts():
    assert set(OTHER_METHODS) == {"optimizer", *OPTIONS, *BEGINNING}


def test_a_dry_run_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(paper.SCALES, "cpu", tiny_scale)
    monkeypatch.setattr("canonrep_jax.launch.sweep_plan.TIMED_SECONDS", 0.01)
    assert run_script("paper", ["--dry_run", f"--out={tmp_path}"]) == 0
    assert "2 conditions, 4 runs" in capsys.readouterr().out and not list(tmp_path.iterdir())


def planted(*rows):
    """Conditions of three seeds, each as (λ, decay, steps between evaluations, grokking steps)."""
    seeds = [
        {"condition": str(i), "lam": lam, "weight_decay": decay, "eval_every": every, "grok_step": step}
        for i, (lam, decay, every, steps) in enumerate(rows)
        for step in steps
    ]
    shared = {"task": "add", "frac": 0.1, "status": "steps", "steps_done": 10_000, "diverged_step": None}
    return SelectedRuns(None, pd.DataFrame(seeds).assign(**shared).astype({"grok_step": "Int64"}))


@pytest.mark.parametrize(
    ("decays", "faster", "words"),
    [
        ([(0, 0.01, 200, [None, None, 400])], True, "900 against not within 10,000 (1 of 3)"),
        ([(0, 0.01, 200, [1000] * 3)], False, "900 against 1,000"),  # which may have been 801
        ([(0, 0.01, 200, [5000] * 3), (0, 1, 50, [800, None, 700])], False, "against 800 (2 of 3) (decay 1)"),
    ],
)
def test_the_penalty_is_held_against_the_best_decay_and_censored_seeds_count(decays, faster, words):
    _, cases, details = regularizer.speed_up(planted((0.1, 0, 50, [850, 900, 2000]), *decays))
    assert cases == [faster] and words in details


def test_one_seed_that_groks_on_decay_alone_refutes_only_with_the_penalty():
    for steps, cases in (([None] * 3, [True]), ([None, 9000, None], [False])):
        assert regularizer.only_with_the_penalty(planted((0.1, 0, 50, [800] * 30), (0, 1, 200, steps))).cases == cases


def test_a_verdict_follows_from_its_cases():
    ranking = planted(*((lam, 0, 50, [step] * 3) for lam, step in ((1, 2000), (0.01, 1500), (0.1, 900))))
    assert regularizer.larger_lam_is_faster(ranking).cases == [True, False]
    words = [verdict([True] * k + [False] * (10 - k)) for k in (9, 8, 3, 2)]
    assert words == ["reproduced", "partly", "partly", "not"]


@pytest.mark.slow
def test_the_command_trains_draws_and_judges(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(paper.SCALES, "cpu", tiny_scale)
    monkeypatch.setattr(losses, "EARLY_STEP", 20)
    readme = tmp_path / "README.md"
    readme.write_text("mine\n<!-- verdicts -->\n<!-- end of verdicts -->\nmine too\n")
    assert run_script("paper", [f"--out={tmp_path}/out", f"--readme={readme}"]) == 0
    text = readme.read_text()
    assert text.startswith("mine\n<!-- verdicts -->\n| Claim") and text.endswith(
        "|\n<!-- end of verdicts -->\nmine too\n"
    )
    assert "(out/figures/experiment2-div.png)" in text
    assert len(list(tmp_path.glob("out/figures/*.png"))) == 6

    run = load(tmp_path / "out").run(lam=0)
    by_pair = losses.samples(run).groupby(["step", "seed"]).mean()  # 400 pairs are all of this task's
    expected = run.metrics.set_index(["step", "seed"]).loc[[20, 40]]
    np.testing.assert_allclose(
        by_pair[["loss", "deviation_loss"]], expected[["population_loss", "deviation_loss"]], atol=1e-3
    )
