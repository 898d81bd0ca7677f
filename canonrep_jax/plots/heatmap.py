"""A sweep over two settings as a map: of its phases and grokking steps, or of any metric."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from canonrep_jax.config import hyper
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError
from canonrep_jax.plots.curves import require_metric, scale_of, share_axis
from canonrep_jax.plots.style import COLOURS, GREY, OwnFigure, key_below, legend_below, plain
from canonrep_jax.plots.sweep import (
    axis_label,
    colours_by_condition,
    conditions_of,
    facet_panels,
    facets_and_colours,
    groups_of,
    key_label,
    step_range,
    step_ticks,
    threshold_words,
    ticks_of,
)
from canonrep_jax.results import critical
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.loading import Sweep
from canonrep_jax.results.medians import CONFIDENCE, DIVERGED, GENERALIZING, MEMORIZING, NOT_FITTING, PHASES
from canonrep_jax.results.outcomes import CRITICAL, critical_text, median_text, tally
from canonrep_jax.results.summary import ENDED

PHASE_COLOURS = {DIVERGED: "#CC79A7", NOT_FITTING: "#C8C8C8", MEMORIZING: "#F2B950", GENERALIZING: COLOURS[0]}
STEP_COLOURS = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 256)))


def _two_settings(sweep: Sweep, table: pd.DataFrame, given: Sequence[str | None]) -> list[str]:
    """Those that are not given are the swept ones with the most values."""
    spellings = {name.removeprefix(hyper.PREFIX).lower(): name for name in sweep.swept} | {
        x.lower(): x for x in sweep.swept
    }
    chosen = [(name and spellings.get(str(name).lower())) or name for name in given]
    for argument, name in zip("xy", chosen, strict=True):
        if name is not None and (name not in sweep.swept or chosen[0] == chosen[1]):
            raise SettingError(
                argument, f"name two of the swept settings; {sweep.path} sweeps {', '.join(sweep.swept)}"
            )
    free = [name for name in sweep.swept if name not in chosen]
    most = sorted(free, key=lambda name: (len(groups_of(table, [name])), name != "task"))[
        len(free) - chosen.count(None) :
    ]
    others = (name for name in free if name in most)
    return [name or next(others) for name in chosen]


class Cells(NamedTuple):
    values: pd.Series  # by condition; one that is not finite has no colour of the scale
    texts: pd.Series
    norm: Normalize
    what: str


def _phase_text(row: pd.Series) -> str:
    """Where there is no median step, the held-out accuracy shows how near it came. It is rounded down."""
    lines = [median_text(row), *tally(row).split(", ")]
    if row.phase in (MEMORIZING, NOT_FITTING):
        if np.isfinite(row.accuracy):
            lines[0] = f"{int(100 * row.accuracy)}% at {row.steps_done}"
        lines.insert(0, row.phase)
    if row.status not in ENDED and not pd.isna(row.steps_done):
        lines.append(f"({row.status})")
    return "\n".join(filter(None, lines))


def _step_cells(sweep: Sweep, table: pd.DataFrame) -> Cells:
    what = f"median step of {threshold_words(table)}, or else the last accuracy, and the seeds that reached it"
    last = sweep.summary.reindex(columns=["condition", "val_acc"])
    table = table.assign(accuracy=last.groupby("condition").val_acc.median())
    norm = LogNorm(*step_range(table["median"]))
    return Cells(table["median"].clip(lower=1), table.apply(_phase_text, axis=1), norm, what)


def _metric_cells(sweep: Sweep, table: pd.DataFrame, metric: str) -> Cells:
    numbers = [name for name in sweep.summary.select_dtypes("number") if name not in SETTINGS]
    by_seed = sweep.summary[require_metric(metric, numbers)].astype(float)
    is_milestone = metric in kind_of(table).milestones
    by_seed = by_seed.fillna(np.inf) if is_milestone else by_seed  # which is censored too
    values = by_seed.groupby(sweep.summary.condition).median().reindex(table.index)
    scale, finite = scale_of(metric, values), values[np.isfinite(values)]
    form = "{:.0f}" if is_milestone else "{:.0%}" if scale == "share" else "{:.3g}"
    texts = finite.map(form.format).reindex(table.index)
    texts = texts.astype(object).fillna(table.status.where(table.steps_done.isna(), "none"))
    limits = (0, 1) if scale == "share" or finite.empty else (finite.min(), finite.max())
    what = metric if is_milestone else f"{metric} at each condition's last evaluation"
    what += ": the median over seeds" * bool(table.seeds.max() > 1)
    return Cells(values, texts, (LogNorm if scale == "log" else Normalize)(*limits), what)


def _paint_phases(ax: Axes, i: int, j: int, phase: str | None, seeds: pd.Series) -> None:
    """A cell that does not generalize has its phase's colour. Where the seeds disagree, a strip shows each."""
    if phase in PHASES and phase != GENERALIZING:
        ax.add_patch(Rectangle((j - 0.5, i - 0.5), 1, 1, color=PHASE_COLOURS[phase], linewidth=0))
    if seeds.nunique() > 1:
        width = 0.9 / len(seeds)
        for k, own in enumerate(sorted(seeds, key=PHASES.index)):
            corner = (j - 0.45 + k * width, i - 0.47)
            ax.add_patch(Rectangle(corner, width, 0.1, facecolor=PHASE_COLOURS[own], edgecolor="white", linewidth=0.6))


def _phase_key(phases: pd.Series) -> list[Patch]:
    shown = [phase for phase in PHASES if phase != DIVERGED or (phases == DIVERGED).any()]
    return [Patch(color=PHASE_COLOURS[phase], label=phase) for phase in shown]


def phase_diagram(
    sweep: Sweep, x: str | None = None, y: str | None = None, *, metric: str = "grok_step", axes: Any = None
) -> Figure:
    """Over two settings: where the median seed does not fit, memorizes or generalizes, and there its grokking step.

    With another `metric`, it shows that metric's last value. The other settings get a panel each.
    """
    table = conditions_of(sweep, swept=2)
    x, y = _two_settings(sweep, table, (x, y))
    (column, x_labels), (line, y_labels) = ticks_of(table, x), ticks_of(table, y)
    of_phases = metric in ("grok_step", "phase") and kind_of(table).has_phases
    values, texts, norm, what = _step_cells(sweep, table) if of_phases else _metric_cells(sweep, table, metric)
    colours = STEP_COLOURS if of_phases else colormaps["viridis_r"]
    colours = colours.with_extremes(bad="white" if of_phases else "#EEEEEE")
    size = min(9, 36 / len(x_labels), (42 if of_phases else 70) / len(y_labels))
    seeds = sweep.summary.groupby("condition")
    if of_phases and (seeds.phase.nunique() > 1).any():
        what += "\nthe colour is the median seed's phase, and a strip shows seeds that differ"
    figure, groups = facet_panels(table, [name for name in sweep.swept if name not in (x, y)], what, axes)
    for ax, group in groups:
        cells = np.full((len(y_labels), len(x_labels)), np.nan)
        for name in group.condition:
            i, j, known = line[name], column[name], np.isfinite(values[name])
            cells[i, j] = values[name] if known else np.nan
            if of_phases:
                _paint_phases(ax, i, j, table.phase[name], seeds.get_group(name).phase)
            ink = "white" if known and norm(cells[i, j]) > 0.45 else "black"
            ax.text(j, i, texts[name], ha="center", va="center", color=ink, fontsize=size)
        image = ax.imshow(cells, norm=norm, cmap=colours, origin="lower", aspect="auto")
        ax.set_xticks(range(len(x_labels)), x_labels)
        ax.set_yticks(range(len(y_labels)), y_labels)
        ax.set(xlabel=axis_label(x), ylabel=axis_label(y))
    if np.isfinite(values).any():
        words = "median grokking step" if of_phases else plain(metric)
        bar = figure.colorbar(image, ax=[ax for ax, _ in groups], label=words, pad=0.02)
        if of_phases:
            step_ticks(bar.ax.yaxis)
    if of_phases and isinstance(figure, OwnFigure):  # in a user's panel it would hide cells, which name their phase
        key_below(figure, _phase_key(sweep.summary.phase), groups[0][0])
    return figure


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
