"""The claims on the regularizer: Section 4.3, and its variants."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

from common import Finding, of, span
from paper_study.selection import DECAY, PAPERS, PAPERS_DECAY, PAPERS_LAM, PAPERS_STEPS, PENALTY, Claim, SelectedRuns


def median(row: pd.Series) -> str:
    text = f"{row['median']:,.0f}" if np.isfinite(row["median"]) else f"not within {row.steps_done:,}"
    return f"{text} ({row.grokked} of {row.seeds})" if 0 < row.grokked < row.seeds else text


def sooner(a: pd.Series, b: pd.Series) -> list[bool]:
    """Say whether a's median grokking step is no later than b's last evaluation before its own, if either has one."""
    decided = np.isfinite(min(a["median"], b["median"]))
    return [bool(a["median"] <= min(b["median"] - b.eval_every, b.steps_done))] if decided else []


def speed_up(selected: SelectedRuns, least_decays: int = 1) -> Finding:
    """Hold the penalty at the default λ against the best of the selected decays, where that many have been tried."""
    parts, cases = [], []
    for (task, frac), rows in selected.conditions.groupby(["task", "frac"]):
        penalty = rows[rows.lam == PAPERS_LAM]
        decays = rows[rows.lam == 0]
        if len(penalty) and len(decays) >= least_decays:
            ours = penalty.iloc[0]
            theirs = decays.sort_values("median").iloc[0]
            which = f" (decay {theirs.weight_decay:g})" if np.isfinite(theirs["median"]) and len(decays) > 1 else ""
            parts.append(f"{task} {frac:g}: {median(ours)} against {median(theirs)}{which}")
            cases += sooner(ours, theirs)
    details = f"Median grokking step with λ = {PAPERS_LAM} against decay. {'; '.join(parts)}"
    return Finding(f"It groks sooner in {of(cases)} settings", cases, details)


def only_with_the_penalty(selected: SelectedRuns) -> Finding:
    """Make a case of each task that has both arms. One seed that groks on decay alone refutes it."""
    parts, cases = [], []
    for task, rows in selected.conditions.groupby("task"):
        penalty = rows[rows.lam > 0]
        decays = rows[rows.lam == 0]
        arms = [f"{row.grokked} of {row.seeds} seeds grok with λ = {row.lam:g}" for row in penalty.itertuples()]
        for row in decays.itertuples():
            arms.append(f"{row.grokked} of {row.seeds} within {row.steps_done:,} steps with decay {row.weight_decay:g}")
        parts.append(f"{task}: {', '.join(arms)}")
        if len(penalty) and len(decays):
            cases.append(bool(np.isfinite(penalty["median"]).all() and not decays.grokked.any()))
    return Finding(f"Only the penalty groks on {of(cases)} tasks", cases, "; ".join(parts))


def larger_lam_is_faster(selected: SelectedRuns) -> Finding:
    parts, cases = [], []
    for (task, frac), rows in selected.conditions.groupby(["task", "frac"]):
        ranked = [row for _, row in rows.sort_values("lam").iterrows()]
        if len(ranked) > 1:
            parts.append(f"{task} {frac:g}: " + ", ".join(f"{median(row)} at λ = {row.lam:g}" for row in ranked))
        for smaller, larger in itertools.pairwise(ranked):
            cases += sooner(larger, smaller)
    return Finding(f"{of(cases)} steps up in λ are faster", cases, f"Median grokking step. {'; '.join(parts)}")


def groks(selected: SelectedRuns, expected: bool = True) -> Finding:
    seeds = selected.seeds
    grokked = seeds.grok_step.notna()
    when = f"within {seeds.steps_done.max():,} steps"
    if grokked.any():
        when = f"at step {span(seeds.grok_step.astype(float), ',.0f')}"
    details = (
        f"They end at {span(seeds.val_acc, '.0%')} held-out accuracy, "
        f"with {span(seeds.energy_in_subspace, '.1%')} of their energy in the subspace"
    )
    return Finding(f"{of(grokked)} seeds grok {when}", (grokked == expected).tolist(), details)


def paired(decays: str, selected: SelectedRuns) -> str:
    """Make a query for these decays, and for the paper's decay and penalty on the same tasks and fractions."""
    settings = selected.where(decays).planned[["task", "frac"]].drop_duplicates().itertuples(index=False)
    same = " or ".join(f"task == {task!r} and frac == {frac}" for task, frac in settings) or "frac < 0"
    return f"({same}) and ({PENALTY} or {PAPERS} or {decays})"


def claims(selected: SelectedRuns) -> list[Claim]:
    with_papers = paired(PAPERS, selected)
    with_stronger = paired(f"{DECAY} and weight_decay > {PAPERS_DECAY}", selected)
    tenth = f"frac == 0.1 and ({PENALTY} or {DECAY})"
    others = selected.where(f"arm == 'penalty' and lam != {PAPERS_LAM}").planned
    ranked = f"arm == 'penalty' and task in {sorted(set(others.task))} and frac in {sorted(set(others.frac))}"
    beats_the_best = partial(speed_up, least_decays=2)
    fails = partial(groks, expected=False)
    control = "It is the group's subspace that helps: a scrambled one does not (our control)"
    authors = "It works with an untied readout, as in the authors' code"
    features = "The regularizer works on the features, as its text has it (4.3)"
    faster = "The regularizer speeds up grokking, against a weight decay of 0.01 (4.3)"
    return [
        Claim(faster, with_papers, speed_up, "grok-steps"),
        Claim("It also beats the best weight decay tried (our test)", with_stronger, beats_the_best, "experiment4"),
        Claim("Fraction 0.1 generalizes only with it (4.3)", tenth, only_with_the_penalty, "experiment4"),
        Claim("A larger λ is faster (4.3)", ranked, larger_lam_is_faster, "experiment4"),
        Claim(features, "arm == 'features'", groks, "variants"),
        Claim(authors, "arm == 'authors'", groks, "variants", full_length=PAPERS_STEPS),
        Claim(control, "arm == 'scrambled'", fails, "variants"),
    ]
