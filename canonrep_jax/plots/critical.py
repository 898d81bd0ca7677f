"""How much of the data the seeds need in order to grok."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.facets import (
    axis_label,
    colours_by_condition,
    conditions_of,
    facet_panels,
    facets_and_colours,
    groups_of,
    key_label,
)
from canonrep_jax.plots.style import GREY, legend_below
from canonrep_jax.results import critical
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.loading import Sweep
from canonrep_jax.results.medians import CONFIDENCE
from canonrep_jax.results.outcomes import CRITICAL, critical_text

ROW = 0.08  # the height of each estimate's row under the curves, where their own range is 1
MAX_TICKS = 10


def _amount_axis(ax: Axes, amounts: pd.Series) -> None:
    """With room beyond the grid, for the estimates that it does not bound."""
    tried = np.unique(amounts.dropna().astype(float))
    if tried[-1] > 20 * tried[0]:
        ax.set(xscale="log", xlim=(tried[0] / 1.6, tried[-1] * 1.6))
    else:
        room = 0.1 * (tried[-1] - tried[0])
        ax.set_xlim(tried[0] - room, tried[-1] + room)
    if len(tried) <= MAX_TICKS:
        ax.set_xticks(tried, [f"{amount:.7g}" for amount in tried])
        ax.set_xticks([], minor=True)
    ax.set_xlabel(axis_label(str(amounts.name)))


def _span(ax: Axes, low: float, high: float, height: float, colour: Any, width: float) -> None:
    """An end that the grid does not bound is an arrow at the panel's edge."""
    if low == 0 and np.isinf(high):
        return
    left, right = ax.get_xlim()
    ax.hlines(height, low or left, min(high, right), color=colour, linewidth=width)
    for is_open, edge, arrow in ((low == 0, left, "<"), (np.isinf(high), right, ">")):
        if is_open:
            ax.plot(edge, height, arrow, color=colour, markersize=5 + width, clip_on=False)


def _key(table: pd.DataFrame, row: pd.Series, colours: list[str]) -> str:
    words = critical_text(row)
    if not pd.isna(row.steps):
        words += f" (within {row.steps} steps)"
    if row.not_monotone:
        words += f"; {row.not_monotone} of the seeds not monotone"
    return ": ".join(filter(None, [key_label(table, row, colours), words]))


def critical_fractions(sweep: Sweep, *, axes: Any = None) -> Figure:
    """The share of seeds that grok against the fraction or the number of samples, and where it passes a half."""
    conditions = conditions_of(sweep)
    amount = critical.required_amount(sweep.summary, sweep.swept)
    table = critical.critical_table(sweep.summary, sweep.swept, amount)
    series = critical.series(sweep.summary, sweep.swept, amount)
    others = critical.other_settings(sweep.summary, sweep.swept)
    names = [name for name in others if table[name].nunique(dropna=False) > 1]
    facets, colours = facets_and_colours(table, names, ("task", "p"))
    palette = colours_by_condition(table, colours)
    most = max(map(len, groups_of(table, facets)))

    what = f"a thick bar holds the {CRITICAL[amount]}"
    if ((table.low > 0) | np.isfinite(table.high)).any():
        what += f", and a thin one is its {CONFIDENCE:.0%} interval over seeds"
    shown = conditions[conditions.condition.isin(pd.concat(series).condition)]
    figure, groups = facet_panels(shown, facets, what, axes, most)
    for ax, group in groups:
        _amount_axis(ax, shown[amount])
        lines = table[table.condition.isin(group.condition)]
        for place, (i, row) in enumerate(pd.concat(groups_of(lines, colours)).iterrows()):
            colour, height = palette[row.condition], -ROW * (place + 1.5)
            shares = critical.successes(series[i], amount).mean(axis=1)
            size = 4 + 5 * (1 - (place + 1) / len(lines))  # so that dots in one place all show
            ax.plot(shares, "o-", color=colour, markersize=size, label=_key(table, row, colours))
            _span(ax, row.low, row.high, height, colour, width=1)
            _span(ax, row.below, row.critical, height, colour, width=5)
        share_axis(ax, f"seeds {kind_of(table).verb}")
        ax.set(ylim=(-ROW * (most + 1.5), 1.05), yticks=[0, 0.25, 0.5, 0.75, 1])
        ax.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
        ax.axhspan(-ROW * (most + 1.5), -0.6 * ROW, color=GREY, alpha=0.1, linewidth=0)
        ax.grid(axis="x", alpha=0.25, linewidth=0.5)
        legend_below(ax)
    return figure
