"""The claims, which runs bear on each, and the table of verdicts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from canonrep_jax.results import markdown
from canonrep_jax.studies.claims import Finding, of, verdict, verdict_cell
from canonrep_jax.studies.paper import irreps, losses, regularizer, transition
from canonrep_jax.studies.paper.design import PAPERS_STEPS
from canonrep_jax.studies.paper.selection import PAPERS_DECAY, PAPERS_LAM, SelectedRuns

DECAY = "arm == 'decay'"
PAPERS = f"{DECAY} and weight_decay == {PAPERS_DECAY}"
PENALTY = f"arm == 'penalty' and lam == {PAPERS_LAM}"


class Claim(NamedTuple):
    text: str
    runs: str  # a query of the summary
    judge: Callable[[SelectedRuns], Finding]
    figure: str
    full_length: int = 0  # until this step, a seed that has not grokked leaves the claim open


def _paired(query: str, selected: SelectedRuns) -> str:
    """These decays, and the penalty on the same tasks and fractions."""
    settings = selected.where(query).planned[["task", "frac"]].drop_duplicates().itertuples(index=False)
    same = " or ".join(f"task == {task!r} and frac == {frac}" for task, frac in settings) or "frac < 0"
    return f"({same}) and ({PENALTY} or {PAPERS} or {query})"


def claims(selected: SelectedRuns) -> list[Claim]:
    ranked = selected.where(f"arm == 'penalty' and lam != {PAPERS_LAM}").planned
    rankable = (
        f"arm == 'penalty' and task in {ranked.task.unique().tolist()} and frac in {ranked.frac.unique().tolist()}"
    )
    task = "add" if selected.where("task == 'add'").planned.size else selected.planned.task.iloc[0]  # for the figures
    strong = f"{DECAY} and weight_decay > {PAPERS_DECAY}"
    return [
        Claim(
            "The regularizer speeds up grokking, against a weight decay of 0.01 (4.3)",
            _paired(PAPERS, selected),
            regularizer.speed_up,
            "grok-steps",
        ),
        Claim(
            "It also beats the best weight decay tried (our test)",
            _paired(strong, selected),
            partial(regularizer.speed_up, least_decays=2),
            "experiment4",
        ),
        Claim(
            "Fraction 0.1 generalizes only with it (4.3)",
            f"frac == 0.1 and ({PENALTY} or {DECAY})",
            regularizer.only_with_the_penalty,
            "experiment4",
        ),
        Claim("A larger λ is faster (4.3)", rankable, regularizer.larger_lam_is_faster, "experiment4"),
        Claim(
            "The regularizer works on the features, as its text has it (4.3)",
            "arm == 'features'",
            regularizer.variant_groks,
            "variants",
        ),
        Claim(
            "It works with an untied readout, as in the authors' code",
            "arm == 'authors'",
            regularizer.variant_groks,
            "variants",
            full_length=PAPERS_STEPS,
        ),
        Claim(
            "It is the group's subspace that helps: a scrambled one does not (our control)",
            "arm == 'scrambled'",
            regularizer.control_fails,
            "variants",
        ),
        Claim("The spectrum collapses onto a few modes (4.1)", DECAY, irreps.collapse, f"experiment1-{task}"),
        Claim(
            "Without the regularizer, a model picks six irreps (4.1)", DECAY, irreps.six_irreps, f"experiment1-{task}"
        ),
        Claim("They are V*'s own, at least up to k → uk (4.1)", DECAY, irreps.predicted_irreps, f"experiment1-{task}"),
        Claim(
            "Lying in V* is enough to generalize (4.1)",
            "arm in ('penalty', 'features')",
            transition.inside_is_enough,
            "transition",
        ),
        Claim("Lying in V* is needed to generalize (4.1)", DECAY, transition.inside_is_needed, "transition"),
        Claim(
            "The energy in V* marks the transition (4.1)",
            "arm in ('penalty', 'decay')",
            transition.energy_marks_the_transition,
            "transition",
        ),
        Claim(
            "L < λ‖W⊥‖², with λ the weight decay, marks the transition (3.4)",
            DECAY,
            transition.condition_marks_the_transition,
            "transition",
        ),
        Claim(
            "Theorem 1 applies: a model's z* is δ-sufficient (A.4)",
            "arm in ('penalty', 'decay')",
            losses.premise,
            f"experiment3-{task}",
        ),
        Claim(
            "d_L(H) predicts each sample's excess loss (4.2)",
            PAPERS,
            losses.excess_loss_is_predicted,
            f"experiment2-{task}",
        ),
        Claim(
            "d_L(H) predicts each sample's actual loss: the version that could fail (4.2)",
            PAPERS,
            losses.loss_is_predicted,
            f"experiment2-{task}",
        ),
        Claim(
            "The deviation term tracks the generalization gap (4.2)",
            PAPERS,
            losses.deviation_tracks_the_gap,
            f"experiment3-{task}",
        ),
    ]


class Row(NamedTuple):
    """A claim's line in the CSV."""

    claim: str
    measured: str
    verdict: str
    cases: str = ""  # those that bear the claim out, of all
    details: str = ""
    runs: str = ""
    figure: str = ""
    command: str = ""


def _judged(claim: Claim, runs: SelectedRuns) -> Row:
    text, cases, details = claim.judge(runs) if len(runs.seeds) else Finding("", [])
    cell = verdict_cell(cases, runs.missing)
    if not cases:
        why = f"Conditions still to run: {runs.missing}" if runs.missing else "No run bears on it"
        return Row(claim.text, why, cell)
    undecided = runs.seeds.grok_step.isna() & (runs.seeds.steps_done < claim.full_length)
    if undecided.any():
        text += f", where the paper runs {claim.full_length:,}"
        cell = f"open; so far {verdict(cases)}"
    return Row(claim.text, text, cell, of(cases), details, runs.scope, claim.figure)


def rows(selected: SelectedRuns, command: str) -> Iterator[Row]:
    for claim in claims(selected):
        yield _judged(claim, selected.where(claim.runs))._replace(command=command)
    for claim_text, (text, cases, details), flags in (
        ("The cost model predicts six irreps (4.1)", irreps.cheapest_has_six(), "--p=113"),
        (
            "The greedy tables give the fewest irreps (B.3, as an approximation)",
            irreps.tables_are_minimal(),
            "--search=exact --improved",
        ),
    ):
        yield Row(claim_text, text, verdict_cell(cases), of(cases), details, command=f"theory.py {flags}")


def table(judged: Sequence[Row], figures: str = "") -> str:
    """Each verdict links to its figure. `figures` is the way from the document to those."""

    def cells(row: Row) -> list[str]:
        linked = f"[{row.verdict}]({figures}{row.figure}.png)" if row.figure else row.verdict
        return [row.claim, f"{row.measured}.", linked]

    return markdown.sentences(["Claim (section)", "Measured", "Verdict"], map(cells, judged))


def in_full(judged: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame([row._replace(verdict=row.verdict.strip("*")) for row in judged])
