"""From the table of trials to the leaderboard and its figure."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import drawing
from canonrep_jax import make_task
from common import median_step, table
from speedrun_study.design import GIVEN, NOT_GIVEN, OWN_SET_UP, PARTS, SEARCH_ALONE, Design
from speedrun_study.protocol import REPORTED, RULES, TUNING


def all_grok(design: Design, seeds: pd.DataFrame) -> bool:
    return seeds.grok_step.count() == len(design.seeds)


def least_fraction(design: Design, reported: pd.DataFrame) -> float | None:
    """Find the smallest fraction at which all seeds grok."""
    return min((frac for frac, seeds in reported.groupby("frac") if all_grok(design, seeds)), default=None)


def outcome(design: Design, seeds: pd.DataFrame, column: str = "grok_step") -> str:
    """Word the median step, and the fastest and the slowest seed's."""
    if seeds.empty:
        return ""
    steps = seeds[column].dropna()
    median = median_step(seeds[column])
    tally = f"{len(steps)}/{len(seeds)}"
    if not (seeds.steps_done.any() or seeds.val_acc.any()):
        return f"{tally}, no group"
    if not np.isfinite(median):
        return f"{tally}, {np.floor(100 * seeds.val_acc.fillna(0).median()):.0f}%"
    if len(steps) < len(design.seeds):
        return f"{median:,.0f} ({tally})"
    return f"{median:,.0f} ({steps.min():,}–{steps.max():,})" if steps.min() < steps.max() else f"{median:,.0f}"


def reported(design: Design, trials: pd.DataFrame, *tables: str) -> dict[str, pd.DataFrame]:
    """Return the reported seeds of each method that has any, and that belongs in one of these tables."""
    by_method = dict(list(trials[trials.role == REPORTED].groupby("method")))
    return {name: by_method[name] for name, x in design.methods.items() if x.table in tables and name in by_method}


def problems(methods: Mapping[str, pd.DataFrame]) -> list[tuple[str, float]]:
    """List each task and fraction that any of these methods has run."""
    return sorted({(task, frac) for own in methods.values() for task, frac in own[["task", "frac"]].values})


def on(trials: pd.DataFrame, task: str, frac: float) -> pd.DataFrame:
    return trials[(trials.task == task) & (trials.frac == frac)]


def timed_cells(design: Design, trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield the reported seeds of each competitor at each of the headline's fractions."""
    for frac in design.headline:
        yield from reported(design, on(trials, design.task, frac), NOT_GIVEN, GIVEN, OWN_SET_UP).values()


def cost(design: Design, seeds: pd.DataFrame, times: Mapping[str, Any]) -> list[str]:
    """Give what the median seed's way to 99% has cost. The seconds include any search."""
    first = seeds.iloc[0]
    median = median_step(seeds.grok_step)
    method = design.methods[first.method]
    batch = first.config["batch_size"]
    seconds = median * times.get("seconds_per_step", {}).get(first.method, {}).get("median", np.nan) if median else 0
    if "structure" in first.config:
        seconds += times.get("search_seconds", {}).get(str(first.frac), np.nan)
    return [
        str(first.frac),
        method.title + {OWN_SET_UP: f", batch {batch:,}", GIVEN: ", given"}.get(method.table, ""),
        outcome(design, seeds, "stable_step") if median and method.tuned else "",
        f"{median * batch:,.0f}",
        f"{seconds:.3g}" if np.isfinite(seconds) else "",
    ]


def rule_cell(design: Design, seeds: pd.DataFrame) -> str:
    config = seeds.config.iloc[0]
    names = make_task(config["task"]).irreps.names
    return f"{' '.join(names[k] for k in config['modes'])}: {outcome(design, seeds)}"


def tables(design: Design, trials: pd.DataFrame, times: Mapping[str, Any]) -> Iterator[tuple[list[str], list[list]]]:
    """Yield the header and the rows of each table: the ladders, the costs, the parts, other groups and the rules."""
    for title in (NOT_GIVEN, GIVEN, OWN_SET_UP):
        methods = reported(design, trials[trials.task == design.task], title)
        columns = problems(methods)[::-1]
        rows = []
        for name, own in methods.items():
            cells = [outcome(design, on(own, *problem)) for problem in columns]
            rows.append([design.methods[name].title, *cells, least_fraction(design, own) or "none"])
        yield [title, *(str(frac) for _, frac in columns), "Least"], rows

    grokking = [seeds for seeds in timed_cells(design, trials) if np.isfinite(median_step(seeds.grok_step))]
    yield ["Fraction", "Method", "Stays from", "Examples", "Seconds"], [cost(design, x, times) for x in grokking]

    for task, frac in problems(reported(design, trials, PARTS)):
        there = on(trials[trials.role == REPORTED], task, frac)
        rows = [[use, *(outcome(design, there[there.method == x]) for x in pair)] for use, pair in design.parts.items()]
        yield [f"Use of the group, at {frac}", "AdamW", "Muon"], rows

    methods = reported(design, trials[trials.task != design.task], NOT_GIVEN, GIVEN)
    columns = problems(methods)[::-1]
    rows = []
    for name, own in methods.items():
        rows.append([design.methods[name].title, *(outcome(design, on(own, *problem)) for problem in columns)])
    yield ["Other groups", *(f"`{task}`, {frac}" for task, frac in columns)], rows

    rows = []
    for (task, frac), own in trials[trials.role.isin(RULES)].groupby(["task", "frac"], sort=False):
        rows.append([f"`{task}`, {frac}", *(rule_cell(design, own[own.role == role]) for role in RULES)])
    yield ["Irreps to penalize towards", "Small first", "Least loss first"], rows


def leaderboard(design: Design, trials: pd.DataFrame, times: Mapping[str, Any]) -> str:
    timed = f"Seconds are for all seeds together, on: {times['device']}." if times else "No step has been timed."
    tuning = trials[trials.role == TUNING]
    caption = (
        f"Steps to 99% held-out accuracy on `{design.task}`, by training fraction: the median of {len(design.seeds)} "
        f"seeds, and their range. Where some fail: how many got there and, if few did, the median accuracy. {timed} It "
        f"took {trials.steps_done.sum():,} seed-steps, of which {tuning.steps_done.sum():,} went into "
        f"{len(tuning)} candidates."
    )
    return "\n\n".join([caption, *(table(header, rows) for header, rows in tables(design, trials, times) if rows)])


def ladder(design: Design, trials: pd.DataFrame) -> Figure:
    title = f"{design.task}, tuned at each fraction, for up to {design.shared['steps']:,} steps"
    title += "; a dot per reported seed, and the median if all grok"
    figure, (steps, accuracy) = drawing.panels(1, 2, title, size=(10.8, 5))
    shown = trials[(trials.task == design.task) & (trials.method != SEARCH_ALONE)].astype({"grok_step": float})
    methods = reported(design, shown, NOT_GIVEN, GIVEN)
    for i, (name, colour) in enumerate(zip(methods, cycle(drawing.COLOURS))):
        method = design.methods[name]
        own = methods[name].assign(x=methods[name].frac * 1.015 ** (i - len(methods) / 2))  # side by side
        medians = own.groupby("x")[["grok_step", "val_acc"]].median()
        medians.loc[own.groupby("x").grok_step.count() < len(design.seeds), "grok_step"] = np.nan
        label = f"{method.title} (given the group)" if method.table == GIVEN else method.title
        dot, dashes, width = ("o", "-", 2.2) if method.starts[0].get("lam") else ("^", "--", 1.2)
        for ax, column in ((steps, "grok_step"), (accuracy, "val_acc")):
            ax.plot(own.x, own[column], dot, color=colour, markersize=4.5, alpha=0.45, mew=0)
            ax.plot(medians[column], dot + dashes, linewidth=width, markersize=5, color=colour, label=label)
    steps.set(ylabel="steps to 99%", yscale="log")
    drawing.only_ticks(steps.yaxis, (100, 200, 500, 1000, 2000, 5000))
    drawing.share_axis(accuracy, "held-out accuracy at the end")
    for ax in (steps, accuracy):
        ax.set(xscale="log", xlabel="training pairs, as a percentage of the table")
        drawing.only_ticks(ax.xaxis, sorted(shown.frac.unique()), unit=0.01)
    drawing.legend_below(figure, steps)
    return figure
