"""Findings on the regularizer: Section 4.3, and its variants."""

import itertools

import numpy as np
import pandas as pd

from canonrep_jax.studies.claims import Finding, of, span
from canonrep_jax.studies.paper.selection import PAPERS_LAM, SelectedRuns


def median(row: pd.Series) -> str:
    text = f"{row['median']:,.0f}" if np.isfinite(row["median"]) else f"not within {row.steps_done:,}"
    return text + (f" ({row.grokked} of {row.seeds})" if 0 < row.grokked < row.seeds else "")


def sooner(a: pd.Series, b: pd.Series) -> list[bool]:
    """Whether a's median grokking step is no later than b's last evaluation before its own, if either has one."""
    decided = np.isfinite(min(a["median"], b["median"]))
    return [bool(a["median"] <= min(b["median"] - b.eval_every, b.steps_done))] if decided else []


def speed_up(selected: SelectedRuns, least_decays: int = 1) -> Finding:
    """The penalty at the default λ against the best of the selected decays, where that many have been tried."""
    parts, cases = [], []
    for (task, frac), rows in selected.conditions.groupby(["task", "frac"]):
        penalty, decays = rows[rows.lam == PAPERS_LAM], rows[rows.lam == 0]
        if len(penalty) and len(decays) >= least_decays:
            ours, theirs = penalty.iloc[0], decays.sort_values("median").iloc[0]
            which = f" (decay {theirs.weight_decay:g})" if np.isfinite(theirs["median"]) and len(decays) > 1 else ""
            parts.append(f"{task} {frac:g}: {median(ours)} against {median(theirs)}{which}")
            cases += sooner(ours, theirs)
    details = f"Median grokking step with λ = {PAPERS_LAM} against decay. {'; '.join(parts)}"
    return Finding(f"It groks sooner in {of(cases)} settings", cases, details)


def only_with_the_penalty(selected: SelectedRuns) -> Finding:
    """A case per task that has both arms. One seed that groks on decay alone refutes it."""
    parts, cases = [], []
    for task, rows in selected.conditions.groupby("task"):
        penalty, decays = rows[rows.lam > 0], rows[rows.lam == 0]
        arms = [f"{row.grokked} of {row.seeds} seeds grok with λ = {row.lam:g}" for row in penalty.itertuples()]
        arms += [
            f"{x.grokked} of {x.seeds} within {x.steps_done:,} steps with decay {x.weight_decay:g}"
            for x in decays.itertuples()
        ]
        parts.append(f"{task}: {', '.join(arms)}")
        if len(penalty) and len(decays):
            cases.append(bool(np.isfinite(penalty["median"]).all() and not decays.grokked.any()))
    return Finding(f"Only the penalty groks on {of(cases)} tasks", cases, "; ".join(parts))


def larger_lam_is_faster(selected: SelectedRuns) -> Finding:
    parts, cases = [], []
    for (task, frac), rows in selected.conditions.groupby(["task", "frac"]):
        ranked = [row for _, row in rows.sort_values("lam").iterrows()]
        if ranked[1:]:
            parts.append(f"{task} {frac:g}: " + ", ".join(f"{median(row)} at λ = {row.lam:g}" for row in ranked))
            cases += [case for smaller, larger in itertools.pairwise(ranked) for case in sooner(larger, smaller)]
    return Finding(f"{of(cases)} steps up in λ are faster", cases, f"Median grokking step. {'; '.join(parts)}")


def variant_groks(selected: SelectedRuns) -> Finding:
    seeds = selected.seeds
    grokked, steps = seeds.grok_step.notna(), seeds.grok_step.astype(float)
    when = f"at step {span(steps, ',.0f')}" if grokked.any() else f"within {seeds.steps_done.max():,} steps"
    accuracy, inside = span(seeds.val_acc, ".0%"), span(seeds.energy_in_subspace, ".1%")
    details = f"They end at {accuracy} held-out accuracy, with {inside} of their energy in the subspace"
    return Finding(f"{of(grokked)} seeds grok {when}", grokked.tolist(), details)


def control_fails(selected: SelectedRuns) -> Finding:
    found = variant_groks(selected)
    return found._replace(cases=[not case for case in found.cases])
