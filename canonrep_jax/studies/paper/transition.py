"""Findings on what marks the transition, and on whether lying in V* is enough or needed."""

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from canonrep_jax.canonical.representations import prefers_sufficient
from canonrep_jax.studies.claims import Finding, of, span
from canonrep_jax.studies.paper.selection import SelectedRuns

INSIDE = 0.99  # the share of logit energy that counts as lying in V*
NEAR = 0.2  # the relative distance from the grokking step that counts as marking it


def inside_is_enough(selected: SelectedRuns) -> Finding:
    """One counterexample refutes it, so there is one case."""
    seeds = selected.seeds[selected.seeds.energy_in_subspace >= INSIDE]
    stuck = seeds[seeds.grok_step.isna()]
    early = [(table.val_acc[table.energy_in_subspace >= INSIDE] < 0.1).any() for _, table in selected.histories()]
    details = f"That is over {INSIDE:.0%} of their energy, at some step with under 10% held-out accuracy"
    if len(stuck):
        arms = " and ".join(stuck.arm.unique())
        details += f". {len(stuck)} ({arms}) end there without grokking, at {span(stuck.val_acc, '.0%')}"
    cases = [not any(early) and stuck.empty] if any(early) or len(seeds) else []
    return Finding(f"{of(early)} seeds lie in it before they generalize", cases, details)


def inside_is_needed(selected: SelectedRuns) -> Finding:
    seeds = selected.seeds.dropna(subset="grok_step")
    inside, own = span(seeds.energy_in_subspace, ".1%"), span(seeds.learned_energy_in_subspace, ".0%")
    text = f"Without the penalty, seeds grok with {inside} of their energy there"
    return Finding(text, (seeds.energy_in_subspace > 0.5).tolist(), f"Their own irreps hold {own} of the logit energy")


def energy_marks_the_transition(selected: SelectedRuns) -> Finding:
    """How well each energy tells evaluations above half held-out accuracy from the rest, as the area under the ROC.

    It is judged without the penalty, which forces the answer.
    """
    text, parts, cases = "", [], []
    for arm, words in (("decay", "without the penalty"), ("penalty", "with it")):
        tables = [table for _, table in selected.where(f"arm == {arm!r}").histories()]
        rows = pd.concat(tables).dropna(subset="val_acc") if tables else pd.DataFrame({"val_acc": []})
        if (general := rows.val_acc >= 0.5).nunique() == 2:
            inside, canonical = (
                mannwhitneyu(rows[name][general], rows[name][~general]).statistic / general.sum() / (~general).sum()
                for name in ("energy_in_subspace", "canonical_energy")
            )
            parts.append(f"{inside:.3f} against {canonical:.3f} {words}")
            if arm == "decay":
                text, cases = f"Its ROC area is {inside:.2f} without the penalty", [bool(inside >= 0.95)]
    details = (
        "ROC area for held-out accuracy above 50%, of the energy in V* against `canonical_energy`: "
        f"{', and '.join(parts)}. The latter uses held-out labels, so it tracks the transition, and is no forecast"
    )
    return Finding(text, cases, details)


def onset(row: pd.Series, table: pd.DataFrame) -> float:
    """The first step at which Section 3.4's condition holds."""
    holds = prefers_sufficient(table.train_loss.to_numpy(), float(row.weight_decay), table.readout_deviation.to_numpy())
    return float(table.index[holds.argmax()]) if holds.any() else np.nan


def condition_marks_the_transition(selected: SelectedRuns) -> Finding:
    onsets = pd.Series([onset(*history) for history in selected.histories()], selected.seeds.index)
    steps = selected.seeds.grok_step.astype(float)
    cases = ((onsets - steps).abs() <= NEAR * steps)[onsets.notna() | steps.notna()]
    details = (
        f"It first holds at step {span(onsets[steps.notna()], ',.0f')} in seeds that "
        f"grok at {span(steps, ',.0f')}, and it holds "
        f"in {of(onsets[steps.isna()].notna())} seeds that never do. A mark has to be within {NEAR:.0%}"
    )
    return Finding(f"It does in {of(cases)} seeds", cases.tolist(), details)
