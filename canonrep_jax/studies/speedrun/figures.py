"""The leaderboard's ladder of fractions."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.speedrun.board import all_grok
from canonrep_jax.studies.speedrun.design import GIVEN, NOT_GIVEN, SEARCH_ALONE, Design
from canonrep_jax.studies.speedrun.protocol import REPORTED

STEP_TICKS = (100, 200, 500, 1000, 2000, 5000)


def _only_ticks(axis: Axis, values: Sequence[float], unit: float = 1) -> None:
    axis.set_ticks(values, [f"{value / unit:,g}" for value in values])
    axis.set_ticks([], minor=True)


def ladder(design: Design, trials: pd.DataFrame) -> Figure:
    title = f"{design.task}, tuned at each fraction, for up to {design.shared['steps']:,} steps"
    title += "; a dot per reported seed, and the median if all grok"
    figure, (steps, accuracy) = panels(1, 2, title, size=(10.8, 5))
    reported = trials[(trials.role == REPORTED) & (trials.task == design.task)].astype({"grok_step": float})
    names = [name for name, x in design.methods.items() if x.table in (NOT_GIVEN, GIVEN) and name != SEARCH_ALONE]
    names = [name for name in names if name in set(reported.method)]
    for i, (name, colour) in enumerate(zip(names, cycle(COLOURS), strict=False)):
        method, own = design.methods[name], reported[reported.method == name]
        own = own.assign(x=own.frac * 1.015 ** (i - len(names) / 2))  # side by side
        medians = pd.Series(
            {x: rows.grok_step.median() if all_grok(design, rows) else np.nan for x, rows in own.groupby("x")}
        )
        label = method.title + " (given the group)" * (method.table == GIVEN)
        dot, dashes, width = ("o", "-", 2.2) if method.starts[0].get("lam") else ("^", "--", 1.2)
        for ax, column, line in (
            (steps, "grok_step", medians),
            (accuracy, "val_acc", own.groupby("x").val_acc.median()),
        ):
            ax.plot(own.x, own[column], dot, color=colour, markersize=4.5, alpha=0.45, mew=0)
            ax.plot(line, dot + dashes, linewidth=width, markersize=5, color=colour, label=label)
    steps.set(ylabel="steps to 99%", yscale="log")
    _only_ticks(steps.yaxis, STEP_TICKS)
    share_axis(accuracy, "held-out accuracy at the end")
    for ax in (steps, accuracy):
        ax.set(xscale="log", xlabel="training pairs, as a percentage of the table")
        _only_ticks(ax.xaxis, sorted(reported.frac.unique()), unit=0.01)
        ax.grid(alpha=0.25, linewidth=0.5)
    figure.legend(*steps.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure
