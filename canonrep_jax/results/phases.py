"""What has become of a sweep's seeds: how far each got, and whether those that grokked have stayed there."""

import numpy as np
import pandas as pd

from canonrep_jax.results.medians import median_step

PHASES = DIVERGED, NOT_FITTING, MEMORIZING, GENERALIZING = ("diverged", "not fitting", "memorizing", "generalizing")


def seed_phases(summary: pd.DataFrame) -> pd.Series:
    """Each seed's phase, which is empty before its first evaluation.

    A seed that has grokked generalizes, even if it never fits its training labels, which may be noisy.
    """
    milestones = {
        GENERALIZING: summary.grok_step,
        DIVERGED: summary.diverged_step,
        MEMORIZING: summary.memorize_step,
    }
    phases = np.select([steps.notna() for steps in milestones.values()], list(milestones), NOT_FITTING)
    return pd.Series(phases, summary.index).where(summary.steps_done.notna())


def median_phase(phases: pd.Series) -> str | None:
    """The furthest phase that more than half of the seeds have reached.

    >>> median_phase(pd.Series([GENERALIZING, NOT_FITTING, MEMORIZING])), median_phase(pd.Series(PHASES[2:]))
    ('memorizing', 'memorizing')
    """
    ordered = sorted(phases.dropna(), key=PHASES.index)
    return ordered[(len(ordered) - 1) // 2] if ordered else None


def phases_by_condition(summary: pd.DataFrame) -> pd.DataFrame:
    """A row per condition: its `phase`, its `stable_median`, and why seeds that have grokked have no stable step.

    They have either `fallen` back, or are `unwatched`: only their last evaluation is above the threshold.
    """
    unstable = summary.grok_step.notna() & summary.stable_step.isna()
    ends_above = summary.get("val_acc", np.nan) >= summary.grok_acc
    seeds = summary[["condition", "phase", "stable_step"]].astype({"stable_step": float})  # a median may be infinite
    seeds = seeds.assign(unwatched=unstable & ends_above, fallen=unstable & ~ends_above)
    return seeds.groupby("condition", sort=False).agg(
        phase=("phase", median_phase),
        stable_median=("stable_step", median_step),
        unwatched=("unwatched", "sum"),
        fallen=("fallen", "sum"),
    )
