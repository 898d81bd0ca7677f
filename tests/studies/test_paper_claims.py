"""Each of the paper's claims, on planted runs that bear it out and on others that do not."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import paper
from canonrep_jax import Config
from common import verdict
from paper_study import losses, mechanism
from paper_study.selection import SelectedRuns

STEPS, V_STAR = np.arange(0, 5000, 1000), [1, 6, 17, 31, 43, 46]
GAP, BY_PAIR = np.array([0, 3, 2, 1, 0.5]), np.linspace(0, 5, 20)
DECAY = {"lam": 0, "weight_decay": 0.01}
AS_CLAIMED = {
    "penalty": {"grok": 2000},
    "strong penalty": {"lam": 1, "grok": 1000},
    "decay": DECAY,
    "strong decay": DECAY | {"weight_decay": 1, "readout_deviation": 0.0},
    "penalty, more data": {"frac": 0.3, "grok": 1000},
    "classic": DECAY | {"frac": 0.3, "grok": 3000},
    "features": {"regularizer": "features", "grok": 2000},
    "authors": {"tied": False, "readout_bias": True, "regularizer": "uncentred", "grok": 2000},
    "scrambled": {"regularizer": "scrambled"},
}
# By the beginning of each claim: what to change so that it fails.
AGAINST = {
    "The regularizer speeds up": {"decay": {"grok": 1000}, "penalty, more data": {"grok": 4000}},
    "It also beats the best": {"strong decay": {"grok": 1000}},
    "Fraction 0.1": {"strong decay": {"grok": 4000}},
    "A larger λ": {"strong penalty": {"grok": 3000}},
    "The regularizer works on the features": {"features": {"grok": None}},
    "It works with an untied": {"authors": {"grok": None}},
    "It is the group's subspace": {"scrambled": {"grok": 4000}},
    "The spectrum collapses": {"classic": {"strongest": range(1, 57)}},
    "Without the regularizer, a model picks six": {"classic": {"active": V_STAR[:5]}},
    "They are V*'s own": {"classic": {"active": [1, 2, 3, 4, 5, 6]}},
    "Lying in V* is enough": {"penalty": {"energy_in_subspace": 0.995}},
    "Lying in V* is needed": {"classic": {"energy_in_subspace": 0.1}},
    "The energy in V* marks": {"classic": {"energy_in_subspace": 0.1}},
    "L < λ‖W⊥‖²": {"classic": {"readout_deviation": 1e3}},
    "Theorem 1 applies": {name: {"projected_sufficient": 0} for name in AS_CLAIMED},
    "d_L(H) predicts each sample's excess": {name: {"excess_loss": np.cos(9 * BY_PAIR)} for name in AS_CLAIMED},
    "d_L(H) predicts each sample's actual": {name: {"loss": BY_PAIR + 5} for name in AS_CLAIMED},
    "The deviation term tracks": {name: {"deviation_loss": GAP[::-1]} for name in AS_CLAIMED},
}


def planted_run(name, grok=None, active=V_STAR, strongest=V_STAR, loss=BY_PAIR, excess_loss=BY_PAIR, **changes):
    """One seed. Each other change is a setting, a piece or a column of its metrics."""
    after = (grok or np.inf) <= STEPS
    curves = dict.fromkeys(["energy_in_subspace", "canonical_energy"], np.where(after, 0.995, 0.1))
    curves |= {"val_acc": np.where(after, 1, 0.02), "train_loss": np.where(after, 1e-3, 1), "readout_deviation": 1.0}
    curves |= {"projected_sufficient": 1, "deviation_loss": GAP, "deviation_loss_train": 0}
    curves |= {"population_loss": curves["train_loss"] + GAP}
    curves |= {f"learned_{column}": values for column, values in curves.items()}
    metrics = pd.DataFrame({"step": STEPS, "seed": 42} | curves | {k: x for k, x in changes.items() if k in curves})
    settings = vars(Config(frac=0.1, weight_decay=0, eval_every=1000, modes=V_STAR))
    settings |= dict.fromkeys(["model", "penalty"]) | {k: x for k, x in changes.items() if k not in curves}
    energy = np.broadcast_to(np.isin(np.arange(1, 57), strongest) + 1e-3, (len(STEPS), 1, 56))
    by_pair = {"loss": loss, "excess_loss": excess_loss, "deviation_loss": BY_PAIR, "learned_deviation_loss": BY_PAIR}
    outcome = {"condition": name, "status": "steps", "steps_done": STEPS[-1], "grok_step": grok, "diverged_step": None}
    return SimpleNamespace(
        settings=settings,
        metrics=metrics,
        summary={"seeds": [42], "grok_step": [grok], "active_irreps": [active]},
        spectrum={"logit_energy": energy, "residual_energy": energy},
        samples=pd.DataFrame({"step": STEPS[-1], "seed": 42} | by_pair),
        row=settings | metrics.iloc[-1].to_dict() | outcome,
    )


def selected_with(changes):
    runs = {
        name: planted_run(name, **AS_CLAIMED.get(name, {}) | changes.get(name, {})) for name in AS_CLAIMED | changes
    }
    summary = pd.DataFrame([run.row for run in runs.values()]).astype({"grok_step": "Int64"})
    return SelectedRuns.of(SimpleNamespace(summary=summary, runs=runs))


def verdicts_on(changes):
    selected = selected_with(changes)
    return {
        claim.text: lambda c=claim: verdict(c.judge(selected.where(c.runs)).cases) for claim in paper.claims(selected)
    }


@pytest.fixture(autouse=True)
def planted_samples(monkeypatch):
    monkeypatch.setattr(losses, "samples", lambda run: run.samples)


def test_every_claim_has_a_case_against_it():
    assert [[text.startswith(start) for start in AGAINST].count(True) for text in verdicts_on({})] == [1] * len(AGAINST)


@pytest.mark.parametrize("start", AGAINST)
def test_a_claim_holds_on_runs_that_bear_it_out_and_not_on_others(start):
    (text,) = (text for text in verdicts_on({}) if text.startswith(start))
    assert (verdicts_on({})[text](), verdicts_on(AGAINST[start])[text]()) == ("reproduced", "not")


@pytest.mark.parametrize(
    "method",
    [
        {"grokfast": 2},
        {"embed_lam": 10},
        {"orthograd": True},
        {"optimizer": "mine:sgd"},
        {"optimizer": "muon"},
        {"embed_init": "canonical"},
        {"tied": False},
        {"readout_bias": True},
    ],
    ids=str,
)
def test_another_method_is_not_counted_as_weight_decay(method):
    def only_with_the_penalty(other):
        return verdicts_on({"other": DECAY | {"grok": 1000} | other})["Fraction 0.1 generalizes only with it (4.3)"]()

    assert (only_with_the_penalty({}), only_with_the_penalty(method)) == ("not", "reproduced")


@pytest.mark.parametrize(
    ("grok", "steps", "expected"),
    [(2000, 4000, "**reproduced**"), (None, 4000, "open; so far not"), (None, 30_000, "**not**")],
)
def test_the_authors_set_up_fails_only_after_as_many_steps_as_theirs(grok, steps, expected):
    selected = selected_with({"authors": {"grok": grok}})
    selected.planned["steps_done"] = steps
    (claim,) = (claim for claim in paper.claims(selected) if "authors' code" in claim.text)
    row = paper.judge(claim, selected.where(claim.runs))
    assert row.verdict == expected and ("paper runs 30,000" in row.measured) == expected.startswith("open")


@pytest.mark.parametrize(("size", "saved", "expected"), [(6, 0, "reproduced"), (5, 1, "not")])
def test_the_claims_on_the_theory_follow_from_the_searches(size, saved, expected, monkeypatch):
    def fewest_modes(irreps, amplitude, deltas, exact):
        return {0.02: SimpleNamespace(modes=range(size - saved * exact))}

    monkeypatch.setattr(mechanism, "fewest_modes", fewest_modes)
    assert [verdict(find().cases) for _, find, _ in mechanism.THEORY_CLAIMS] == [expected] * 2
