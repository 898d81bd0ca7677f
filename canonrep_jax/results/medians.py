"""Medians over seeds. A seed that has not grokked is censored: its step counts as later than the run's last."""

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import ArrayLike

from canonrep_jax.results.kinds import kind_of

CONFIDENCE = 0.9  # five seeds can reach this, and cannot reach 0.95
PHASES = DIVERGED, NOT_FITTING, MEMORIZING, GENERALIZING = ("diverged", "not fitting", "memorizing", "generalizing")


def median_step(steps: pd.Series) -> float:
    """Return the median over all seeds, which is infinite unless more than half have grokked.

    >>> median_step(pd.Series([200, 400, None])), median_step(pd.Series([200, None]))
    (400.0, inf)
    """
    return float(np.median(steps.astype(float).fillna(np.inf)))


def is_significant(dissenting: ArrayLike, seeds: int) -> Bool[np.ndarray, "..."]:
    """Make the sign test: say whether so few seeds on one side of a value put the median on its other side."""
    from scipy.special import bdtr  # a single run need not wait for SciPy

    return np.asarray(2 * bdtr(dissenting, int(seeds), 0.5) <= 1 - CONFIDENCE)


def median_interval(steps: pd.Series, last_step: float) -> tuple[float, float]:
    """Return the k-th earliest and the k-th latest step, for the largest k that covers the median often enough.

    Each seed is under the median with probability 1/2, whatever the distribution. Where one of the two has not grokked,
    the lower end is the run's last step and the upper end is infinite. Fewer than five seeds bound nothing.

    >>> median_interval(pd.Series([200, 400, 400, 600, None]), 1000)
    (200.0, inf)
    """
    ordered = np.sort(steps.astype(float).fillna(np.inf))
    k = np.count_nonzero(is_significant(np.arange(len(steps)), len(steps)))
    return (float(min(ordered[k - 1], last_step)), float(ordered[-k])) if k else (0.0, np.inf)


def interval_text(low: float, high: float) -> str:
    if np.isfinite(high):
        return f"{low:.0f} to {high:.0f}"
    return f"{low:.0f} or later" if low > 0 else ""


def by_condition(summary: pd.DataFrame) -> pd.DataFrame:
    """Make a row per condition: its settings, its counts of seeds, and the `median` step from `low` to `high`."""
    groups = summary.groupby("condition", sort=False)
    goal_steps = groups[kind_of(summary).goal_step]
    first = summary.drop_duplicates("condition").set_index("condition", drop=False).rename_axis(None)
    last_steps = first.steps_done.fillna(0)
    intervals = [median_interval(steps, last_steps[name]) for name, steps in goal_steps]
    low, high = np.reshape(intervals, (-1, 2)).T
    counts = {"seeds": groups.size(), "grokked": goal_steps.count(), "diverged": groups.diverged_step.count()}
    return first.assign(**counts, median=goal_steps.apply(median_step), low=low, high=high)


def seed_phases(summary: pd.DataFrame) -> pd.Series:
    """Return each seed's phase, which is empty before its first evaluation.

    A seed that has grokked generalizes, even if it never fits its training labels, which may be noisy.
    """
    reached = [summary.grok_step.notna(), summary.diverged_step.notna(), summary.memorize_step.notna()]
    phases = np.select(reached, [GENERALIZING, DIVERGED, MEMORIZING], NOT_FITTING)
    return pd.Series(phases, summary.index).where(summary.steps_done.notna())


def median_phase(phases: pd.Series) -> str | None:
    """Return the furthest phase that more than half of the seeds have reached.

    >>> median_phase(pd.Series([GENERALIZING, NOT_FITTING, MEMORIZING])), median_phase(pd.Series(PHASES[2:]))
    ('memorizing', 'memorizing')
    """
    ordered = sorted(phases.dropna(), key=PHASES.index)
    return ordered[(len(ordered) - 1) // 2] if ordered else None


def phases_by_condition(summary: pd.DataFrame) -> pd.DataFrame:
    """Make a row per condition: its `phase`, its `stable_median`, and why seeds that have grokked have no stable step.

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
