"""From the table of trials to the leaderboard."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax.results import markdown
from canonrep_jax.results.medians import median_step
from canonrep_jax.studies.speedrun.design import SEARCH_ALONE, Design


def all_grok(design: Design, seeds: pd.DataFrame) -> bool:
    return seeds.grok_step.count() == len(design.seeds)


def outcome(design: Design, seeds: pd.DataFrame) -> str:
    """The median step, and the slowest and the fastest seed's."""
    if seeds.empty:
        return ""
    steps, median = seeds.grok_step.dropna(), median_step(seeds.grok_step)
    tally = f"{len(steps)} of {len(seeds)}"
    if not (seeds.steps_done.any() or seeds.val_acc.any()):
        return f"{tally}; no group found"
    if not np.isfinite(median):
        return f"{tally}; ends at {seeds.val_acc.median():.0%}"
    if not seeds.steps_done.any():
        return f"no steps ({tally})"
    return (
        f"{median:,.0f} ({steps.min():,} to {steps.max():,})" if all_grok(design, seeds) else f"{median:,.0f} ({tally})"
    )


def least_fraction(design: Design, reported: pd.DataFrame) -> float | None:
    """The smallest fraction of the ladder at which all seeds grok."""
    by_fraction = reported[reported.task == design.task].groupby("frac")
    return min((frac for frac, seeds in by_fraction if all_grok(design, seeds)), default=None)


def _methods(design: Design, trials: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    reported = trials[trials.role == "reported"]
    return ((name, rows) for name in design.methods if len(rows := reported[reported.method == name]))


def _seconds(design: Design, name: str, frac: float, seeds: pd.DataFrame, times: Mapping[str, Any]) -> str:
    """With the search's, for a method that searches."""
    median, searches = (
        median_step(seeds.grok_step) if len(seeds) else np.inf,
        "structure" in design.methods[name].starts[0],
    )
    per_step = 0 if name == SEARCH_ALONE else times.get("seconds_per_step", {}).get(name, {}).get("median", np.nan)
    searching = times.get("search_seconds", {}).get(str(frac), np.nan) if searches else 0
    return f"{seconds:.3g}" if np.isfinite(median) and np.isfinite(seconds := median * per_step + searching) else ""


def _division(design: Design, trials: pd.DataFrame, times: Mapping[str, Any], given: bool) -> str:
    """One class of methods."""
    trials = trials[trials.task == design.task]
    ladder, rows = sorted(trials.frac.unique(), reverse=True), []
    for name, own in _methods(design, trials):
        if design.methods[name].knows_the_group == given:
            steps = [outcome(design, own[own.frac == frac]) for frac in ladder]
            seconds = [_seconds(design, name, frac, own[own.frac == frac], times) for frac in design.headline]
            rows.append([design.methods[name].title, *steps, *seconds, least_fraction(design, own) or "none"])
    columns = [*(f"Steps at {frac:g}" for frac in ladder), *(f"Seconds at {frac:g}" for frac in design.headline)]
    return markdown.table(["Given the group" if given else "Not given the group", *columns, "Least fraction"], rows)


def _groups(design: Design, trials: pd.DataFrame) -> str:
    rows = [
        [design.methods[name].title, *(outcome(design, own[own.task == task]) for task in design.groups)]
        for name, own in _methods(design, trials[trials.task.isin(design.groups)])
    ]
    table = markdown.table(["Method", *(markdown.Markup(f"Steps on `{x}`") for x in design.groups)], rows)
    return f"Other groups, at fraction {design.group_frac:g}:\n\n{table}" if rows else ""


def _rule(design: Design, trials: pd.DataFrame) -> str:
    rows = []
    for task, own in trials.dropna(subset="irreps").groupby("task", sort=False):
        arms = [own[own.role == role] for role in ("small first", "loss first")]
        rows.append(
            [markdown.code(task), *(x for arm in arms for x in (" ".join(arm.irreps[:1]), outcome(design, arm)))]
        )
    table = markdown.table(["Group", "Small irreps first", "Steps", "Least loss first", "Steps"], rows)
    return f"Which irreps to penalize towards, at fraction {design.group_frac:g}:\n\n{table}" if rows else ""


def leaderboard(design: Design, trials: pd.DataFrame, times: Mapping[str, Any]) -> str:
    """Markdown."""
    timed = f"Seconds are for all seeds together, on: {times['device']}." if times else "No step has been timed."
    tuning = trials[trials.role == "tuning"]
    parts = [
        f"Steps to 99% held-out accuracy on `{design.task}`: the median of {len(design.seeds)} seeds, and their "
        f"range. Where some fail within {design.shared['steps']:,} steps: how many got there, and the median "
        f"accuracy. Trained on: {'; '.join(trials.device.dropna().unique()) or 'nothing'}. {timed} It took "
        f"{trials.steps_done.sum():,} seed-steps, of which {tuning.steps_done.sum():,} went into "
        f"{len(tuning)} candidates.",
        *(_division(design, trials, times, given) for given in (False, True)),
        _groups(design, trials),
        _rule(design, trials),
    ]
    return "\n\n".join(filter(None, parts))
