"""From the table of trials to the leaderboard."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax import Config
from canonrep_jax.results import markdown
from canonrep_jax.results.medians import median_step
from canonrep_jax.studies.speedrun.design import GIVEN, NOT_GIVEN, OWN_SET_UP, PARTS, Design
from canonrep_jax.studies.speedrun.protocol import REPORTED, RULES, TUNING
from canonrep_jax.tasks.spec import task_of


def all_grok(design: Design, seeds: pd.DataFrame) -> bool:
    return seeds.grok_step.count() == len(design.seeds)


def outcome(design: Design, seeds: pd.DataFrame, column: str = "grok_step") -> str:
    """The median step, and the fastest and the slowest seed's."""
    if seeds.empty:
        return ""
    steps, median = seeds[column].dropna(), median_step(seeds[column])
    tally = f"{len(steps)}/{len(seeds)}"
    if not (seeds.steps_done.any() or seeds.val_acc.any()):
        return f"{tally}, no group"
    if not np.isfinite(median):
        return f"{tally}, {np.floor(100 * seeds.val_acc.fillna(0).median()):.0f}%"
    if len(steps) < len(design.seeds):
        return f"{median:,.0f} ({tally})"
    return f"{median:,.0f}" + f" ({steps.min():,}–{steps.max():,})" * int(steps.min() < steps.max())


def least_fraction(design: Design, reported: pd.DataFrame) -> float | None:
    """The smallest at which all seeds grok."""
    return min((frac for frac, seeds in reported.groupby("frac") if all_grok(design, seeds)), default=None)


def _methods(design: Design, trials: pd.DataFrame, *tables: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """The titles and the reported seeds of those in these tables that have any."""
    for name, method in design.methods.items():
        seeds = trials[(trials.role == REPORTED) & (trials.method == name)]
        if method.table in tables and len(seeds):
            yield method.title, seeds


def _ladder(design: Design, trials: pd.DataFrame, table: str) -> str:
    methods = list(_methods(design, trials[trials.task == design.task], table))
    fractions = sorted({frac for _, own in methods for frac in own.frac}, reverse=True)
    rows = [
        [title, *(outcome(design, own[own.frac == frac]) for frac in fractions), least_fraction(design, own) or "none"]
        for title, own in methods
    ]
    return markdown.table([table, *map(str, fractions), "Least"], rows) if rows else ""


def timed_cells(design: Design, trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The reported seeds of each competitor at each of the headline's fractions."""
    for frac in design.headline:
        there = trials[(trials.task == design.task) & (trials.frac == frac)]
        yield from (seeds for _, seeds in _methods(design, there, NOT_GIVEN, GIVEN, OWN_SET_UP))


def _cost(design: Design, seeds: pd.DataFrame, times: Mapping[str, Any]) -> list[str]:
    """Of the median seed's way to 99%. The seconds include any search."""
    first, median = seeds.iloc[0], median_step(seeds.grok_step)
    method, batch = design.methods[first.method], first.config["batch_size"]
    per_step = times.get("seconds_per_step", {}).get(first.method, {}).get("median", np.nan) if median else 0
    searching = times.get("search_seconds", {}).get(str(first.frac), np.nan) if "structure" in first.config else 0
    seconds = median * per_step + searching
    return [
        str(first.frac),
        method.title + f", batch {batch:,}" * (method.table == OWN_SET_UP) + ", given" * (method.table == GIVEN),
        outcome(design, seeds, "stable_step") if median and method.tuned else "",
        f"{median * batch:,.0f}",
        f"{seconds:.3g}" if np.isfinite(seconds) else "",
    ]


def _costs(design: Design, trials: pd.DataFrame, times: Mapping[str, Any]) -> str:
    rows = [_cost(design, x, times) for x in timed_cells(design, trials) if np.isfinite(median_step(x.grok_step))]
    return markdown.table(["Fraction", "Method", "Stays from", "Examples", "Seconds"], rows) if rows else ""


def _problems(methods: Iterable[tuple[str, pd.DataFrame]]) -> list[tuple[str, float]]:
    """Each task and fraction that any of them has run."""
    return sorted({(task, frac) for _, own in methods for task, frac in own[["task", "frac"]].values})


def _parts(design: Design, trials: pd.DataFrame) -> str:
    """The recipe with and without each part, on the problem of those methods that have only some."""
    tables = []
    for task, frac in _problems(_methods(design, trials, PARTS)):
        there = trials[(trials.role == REPORTED) & (trials.task == task) & (trials.frac == frac)]
        rows = [[use, *(outcome(design, there[there.method == x]) for x in pair)] for use, pair in design.parts.items()]
        tables.append(markdown.table([f"Use of the group, at {frac}", "AdamW", "Muon"], rows))
    return "\n\n".join(tables)


def _name(task: str, frac: float) -> markdown.Markup:
    return markdown.Markup(f"`{task}`, {frac}")


def _groups(design: Design, trials: pd.DataFrame) -> str:
    methods = list(_methods(design, trials[trials.task != design.task], NOT_GIVEN, GIVEN))
    columns = _problems(methods)[::-1]
    rows = [
        [title, *(outcome(design, own[(own.task == task) & (own.frac == frac)]) for task, frac in columns)]
        for title, own in methods
    ]
    return markdown.table(["Other groups", *starmap(_name, columns)], rows) if rows else ""


def _rule(design: Design, trials: pd.DataFrame) -> str:
    def arm(seeds: pd.DataFrame) -> str:
        config = seeds.config.iloc[0]
        names = task_of(Config(task=config["task"]).spec).irreps.names
        return f"{' '.join(names[k] for k in config['modes'])}: {outcome(design, seeds)}"

    rows = [
        [_name(task, frac), *(arm(own[own.role == role]) for role in RULES)]
        for (task, frac), own in trials[trials.role.isin(RULES)].groupby(["task", "frac"], sort=False)
    ]
    return markdown.table(["Irreps to penalize towards", "Small first", "Least loss first"], rows) if rows else ""


def leaderboard(design: Design, trials: pd.DataFrame, times: Mapping[str, Any]) -> str:
    """Markdown."""
    timed = f"Seconds are for all seeds together, on: {times['device']}." if times else "No step has been timed."
    tuning = trials[trials.role == TUNING]
    parts = [
        f"Steps to 99% held-out accuracy on `{design.task}`, by training fraction: the median of {len(design.seeds)} "
        f"seeds, and their range. Where some fail: how many got there and, if few did, the median accuracy. {timed} It "
        f"took {trials.steps_done.sum():,} seed-steps, of which {tuning.steps_done.sum():,} went into "
        f"{len(tuning)} candidates.",
        *(_ladder(design, trials, table) for table in (NOT_GIVEN, GIVEN, OWN_SET_UP)),
        _costs(design, trials, times),
        _parts(design, trials),
        _groups(design, trials),
        _rule(design, trials),
    ]
    return "\n\n".join(filter(None, parts))
