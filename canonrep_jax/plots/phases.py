"""Where a sweep's conditions generalize: a map over two settings, and the critical fraction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.typing import ColorType

from canonrep_jax.config import hyper
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError
from canonrep_jax.plots import style
from canonrep_jax.plots import sweep as sweeps
from canonrep_jax.plots.curves import require_metric
from canonrep_jax.plots.style import BLUE, GREY, Panels
from canonrep_jax.plots.sweep import axis_label, groups_of
from canonrep_jax.results import outcomes
from canonrep_jax.results.loading import Sweep
from canonrep_jax.results.outcomes import CRITICAL, critical_text, median_text, tally
from canonrep_jax.results.run_settings import kind_of
from canonrep_jax.results.summary import (
    CONFIDENCE,
    DIVERGED,
    ENDED,
    GENERALIZING,
    MEMORIZING,
    NOT_FITTING,
    PARTLY,
    PHASES,
)

PHASE_COLOURS = {DIVERGED: "#CC79A7", NOT_FITTING: "#C8C8C8", MEMORIZING: "#F2B950"}
PHASE_COLOURS |= {PARTLY: "#A8D8B9", GENERALIZING: BLUE}
STEP_COLOURS = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 256))).with_extremes(bad="white")
METRIC_COLOURS = colormaps["viridis_r"].with_extremes(bad="#EEEEEE")
ROW = 0.08  # the height of each critical fraction's row under the curves, where their own range is 1
MAX_TICKS = 10


def _two_settings(sweep: Sweep, table: pd.DataFrame, given: Sequence[str | None]) -> list[str]:
    """Check the settings that are given for x and y. In place of None, take the swept one with the most values."""
    spellings = {name.removeprefix(hyper.PREFIX).lower(): name for name in sweep.swept}
    spellings |= {name.lower(): name for name in sweep.swept}
    chosen = [None if name is None else spellings.get(str(name).lower(), name) for name in given]
    for argument, name in zip("xy", chosen, strict=True):
        if name is not None and (name not in sweep.swept or chosen[0] == chosen[1]):
            swept = ", ".join(sweep.swept)
            raise SettingError(argument, f"name two of the swept settings; {sweep.path} sweeps {swept}")
    free = [name for name in sweep.swept if name not in chosen]
    by_size = sorted(free, key=lambda name: (len(groups_of(table, [name])), name != "task"))
    largest = sorted(by_size[len(free) - chosen.count(None) :], key=free.index)
    return [name or largest.pop(0) for name in chosen]


class Cells(NamedTuple):
    values: pd.Series  # by condition; one that is not finite has no colour of the scale
    texts: pd.Series
    norm: Normalize
    colours: Colormap
    what: str  # for the title


def _phase_text(row: pd.Series) -> str:
    """Write a cell's text. Where there is no median step, the held-out accuracy, rounded down, stands for it."""
    lines = [median_text(row), *tally(row).split(", ")]
    if row.phase in (PARTLY, MEMORIZING, NOT_FITTING):
        if np.isfinite(row.accuracy):
            lines[0] = f"{int(100 * row.accuracy)}% at {row.steps_done}"
        lines.insert(0, "partly" if row.phase == PARTLY else row.phase)
    if row.status not in ENDED and not pd.isna(row.steps_done):
        lines.append(f"({row.status})")
    return "\n".join(filter(None, lines))


def _step_cells(sweep: Sweep, table: pd.DataFrame) -> Cells:
    what = f"median step of {sweeps.threshold_words(table)}, or else the last accuracy, and the seeds that reached it"
    seeds = sweep.summary.reindex(columns=["condition", "val_acc", "phase"]).groupby("condition")
    if (seeds.phase.nunique() > 1).any():
        what += "\nthe colour is the median seed's phase, and a strip shows seeds that differ"
    texts = table.assign(accuracy=seeds.val_acc.median()).apply(_phase_text, axis=1)
    return Cells(table["median"].clip(lower=1), texts, LogNorm(*sweeps.step_range(table["median"])), STEP_COLOURS, what)


def _metric_cells(sweep: Sweep, table: pd.DataFrame, metric: str) -> Cells:
    numbers = [name for name in sweep.summary.select_dtypes("number") if name not in SETTINGS]
    by_seed = sweep.summary[require_metric(metric, numbers)].astype(float)
    if is_milestone := metric in kind_of(table).milestones:
        by_seed = by_seed.fillna(np.inf)  # a seed that has not reached it is later than all that have
    values = by_seed.groupby(sweep.summary.condition).median().reindex(table.index)
    scale = style.scale_of(metric, values)
    finite = values[np.isfinite(values)]
    form = "{:.0f}" if is_milestone else "{:.0%}" if scale == "share" else "{:.3g}"
    texts = finite.map(form.format).reindex(table.index)
    texts = texts.astype(object).fillna(table.status.where(table.steps_done.isna(), "none"))
    limits = (0, 1) if scale == "share" or finite.empty else (finite.min(), finite.max())
    what = metric if is_milestone else f"{metric} at each condition's last evaluation"
    if table.seeds.max() > 1:
        what += ": the median over seeds"
    return Cells(values, texts, LogNorm(*limits) if scale == "log" else Normalize(*limits), METRIC_COLOURS, what)


def _paint_phases(ax: Axes, i: int, j: int, phase: str | None, seeds: pd.Series) -> None:
    """Give a cell that does not generalize its phase's colour. Where the seeds disagree, add a strip of theirs."""
    if phase in PHASES and phase != GENERALIZING:
        ax.add_patch(Rectangle((j - 0.5, i - 0.5), 1, 1, color=PHASE_COLOURS[phase], linewidth=0))
    if seeds.nunique() > 1:
        width = 0.9 / len(seeds)
        for k, own in enumerate(sorted(seeds, key=PHASES.index)):
            corner = (j - 0.45 + k * width, i - 0.47)
            ax.add_patch(Rectangle(corner, width, 0.1, facecolor=PHASE_COLOURS[own], edgecolor="white", linewidth=0.6))


def phase_diagram(
    sweep: Sweep, x: str | None = None, y: str | None = None, *, metric: str = "grok_step", axes: Panels = None
) -> Figure:
    """Map where the median seed does not fit, memorizes or generalizes, and there its grokking step.

    Args:
        sweep: A sweep over at least two settings.
        x, y: Two of the swept settings. By default they are those with the most values.
        metric: Another column of `sweep.summary`, to map its median over the seeds instead.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with a panel for each choice of the other swept settings.

    Example:
        plots.phase_diagram(load("runs/decay"), "weight_decay", "frac", metric="val_acc").savefig("map.pdf")
    """
    table = sweeps.conditions_of(sweep, swept=2)
    x, y = _two_settings(sweep, table, (x, y))
    column, x_labels = sweeps.ticks_of(table, x)
    line, y_labels = sweeps.ticks_of(table, y)
    of_phases = metric in ("grok_step", "phase") and kind_of(table).has_phases
    values, texts, norm, colours, what = _step_cells(sweep, table) if of_phases else _metric_cells(sweep, table, metric)
    size = min(9, 36 / len(x_labels), (42 if of_phases else 70) / len(y_labels))
    figure, groups = sweeps.facet_panels(table, [name for name in sweep.swept if name not in (x, y)], what, axes)
    for ax, group in groups:
        cells = np.full((len(y_labels), len(x_labels)), np.nan)
        for name in group.condition:
            i, j = line[name], column[name]
            known = np.isfinite(values[name])
            cells[i, j] = values[name] if known else np.nan
            if of_phases:
                _paint_phases(ax, i, j, table.phase[name], sweep.summary.phase[sweep.summary.condition == name])
            ink = "white" if known and norm(cells[i, j]) > 0.45 else "black"
            ax.text(j, i, texts[name], ha="center", va="center", color=ink, fontsize=size)
        image = ax.imshow(cells, norm=norm, cmap=colours, origin="lower", aspect="auto")
        ax.set_xticks(range(len(x_labels)), x_labels)
        ax.set_yticks(range(len(y_labels)), y_labels)
        ax.set(xlabel=axis_label(x), ylabel=axis_label(y))
    if np.isfinite(values).any():
        words = "median grokking step" if of_phases else style.plain(metric)
        bar = figure.colorbar(image, ax=[ax for ax, _ in groups], label=words, pad=0.02)
        if of_phases:
            sweeps.step_ticks(bar.ax.yaxis)
    if of_phases and isinstance(figure, style.OwnFigure):  # in a user's panel it would hide cells
        shown = [phase for phase in PHASES if phase not in (DIVERGED, PARTLY) or phase in set(sweep.summary.phase)]
        style.key_below(figure, [Patch(color=PHASE_COLOURS[phase], label=phase) for phase in shown], ax)
    return figure


def _amount_axis(ax: Axes, amounts: pd.Series) -> None:
    """Set up the x axis, with room beyond the grid for the estimates that the grid does not bound."""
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


def _span(ax: Axes, low: float, high: float, height: float, colour: ColorType, width: float) -> None:
    """Draw a bar from low to high. An end that the grid does not bound is an arrow at the panel's edge."""
    if low == 0 and np.isinf(high):
        return
    left, right = ax.get_xlim()
    ax.hlines(height, low or left, min(high, right), color=colour, linewidth=width)
    for is_open, edge, arrow in ((low == 0, left, "<"), (np.isinf(high), right, ">")):
        if is_open:
            ax.plot(edge, height, arrow, color=colour, markersize=5 + width, clip_on=False)


def _critical_label(table: pd.DataFrame, row: pd.Series, coloured: list[str]) -> str:
    words = critical_text(row)
    if not pd.isna(row.steps):
        words += f" (within {row.steps} steps)"
    if row.not_monotone:
        words += f"; {row.not_monotone} of the seeds not monotone"
    return ": ".join(filter(None, [sweeps.key_label(table, row, coloured), words]))


def critical_fractions(sweep: Sweep, *, axes: Panels = None) -> Figure:
    """Draw the share of seeds that grok against the amount of training data, and where it passes a half.

    Args:
        sweep: A sweep over `frac` or `samples`, and perhaps over more.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with a curve and a bar for each row of `sweep.critical_fractions`.
    """
    conditions = sweeps.conditions_of(sweep)
    amount = outcomes.required_amount(sweep.summary, sweep.swept)
    table = outcomes.critical_table(sweep.summary, sweep.swept, amount)
    series = outcomes.series(sweep.summary, sweep.swept, amount)
    others = outcomes.other_settings(sweep.summary, sweep.swept)
    facets, coloured, colours = sweeps.layout(table, [x for x in others if table[x].nunique(dropna=False) > 1])
    most = max(map(len, groups_of(table, facets)))

    what = f"a thick bar holds the {CRITICAL[amount]}"
    if ((table.low > 0) | np.isfinite(table.high)).any():
        what += f", and a thin one is its {CONFIDENCE:.0%} interval over seeds"
    shown = conditions[conditions.condition.isin(pd.concat(series).condition)]
    figure, groups = sweeps.facet_panels(shown, facets, what, axes, most)
    for ax, group in groups:
        _amount_axis(ax, shown[amount])
        lines = table[table.condition.isin(group.condition)]
        for place, (i, row) in enumerate(pd.concat(groups_of(lines, coloured)).iterrows()):
            colour = colours[row.condition]
            shares = outcomes.successes(series[i], amount).mean(axis=1)
            size = 4 + 5 * (1 - (place + 1) / len(lines))  # so that dots in one place all show
            ax.plot(shares, "o-", color=colour, markersize=size, label=_critical_label(table, row, coloured))
            _span(ax, row.low, row.high, -ROW * (place + 1.5), colour, width=1)
            _span(ax, row.below, row.critical, -ROW * (place + 1.5), colour, width=5)
        style.share_axis(ax, f"seeds {kind_of(table).verb}")
        ax.set(ylim=(-ROW * (most + 1.5), 1.05), yticks=[0, 0.25, 0.5, 0.75, 1])
        ax.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
        ax.axhspan(-ROW * (most + 1.5), -0.6 * ROW, color=GREY, alpha=0.1, linewidth=0)
        style.grid(ax, "x")
        style.legend_below(ax)
    return figure
