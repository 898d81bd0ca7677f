"""A sweep's curves and grokking steps, and how all its figures lay out its conditions."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from matplotlib.typing import ColorType

from canonrep_jax.config import hyper
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots import curves, style
from canonrep_jax.plots.style import COLOURS, GREY, Panels, plain
from canonrep_jax.results.labels import contrast, label, phrase
from canonrep_jax.results.loading import Sweep, load_run
from canonrep_jax.results.outcomes import shown_settings, tally, with_phases
from canonrep_jax.results.run_settings import kind_of
from canonrep_jax.results.summary import CONFIDENCE, ENDED, HEADLINE

MAX_PANELS = 36
AXIS_LABELS = {"frac": "training fraction", "lam": "λ", "weight_decay": "weight decay", "init_from": "fork of"}
AXIS_LABELS |= {"samples": "training samples", "label": ""}
ON_TRAINING = {"val_acc": "train_acc", "val_loss": "train_loss", "val_mse": "train_mse"}


def conditions_of(sweep: Sweep, swept: int = 0) -> pd.DataFrame:
    """Return a row for each condition of a sweep, which must have at least this many swept settings."""
    require_type("sweep", sweep, Sweep, "a Sweep")
    if len(sweep.swept) < swept:
        raise SettingError("sweep", f"this needs {swept} swept settings, and it has {', '.join(sweep.swept) or 'none'}")
    return with_phases(sweep.summary)


def groups_of(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    """Split the conditions by these settings. Numbers are in ascending order, and text is in the order of the rows."""
    if not names:
        return [table]
    order = table[list(names)].apply(lambda column: pd.factorize(column, sort=column.dtype != object)[0])
    return [table.loc[rows.index] for _, rows in order.groupby(list(names))]


def axis_label(name: str) -> str:
    return AXIS_LABELS.get(name, name.removeprefix(hyper.PREFIX))


def key_label(table: pd.DataFrame, row: pd.Series, names: Sequence[str]) -> str:
    return plain(contrast(dict(row), shown_settings(table, names)))


def threshold_words(table: pd.DataFrame) -> str:
    return " or ".join(f"{100 * accuracy:g}%" for accuracy in sorted(set(table.grok_acc))) + " held-out accuracy"


def layout(
    table: pd.DataFrame, names: Sequence[str], first: Sequence[str] = ("task", "p")
) -> tuple[list[str], list[str], dict[str, ColorType]]:
    """Give panels to the settings in `first`, and to more until the colours suffice for the rest.

    Returns:
        The settings that get panels, the settings that get colours, and each condition's colour.
    """
    facets = [name for name in names if name in first]
    coloured = [name for name in names if name not in first]
    while len(coloured) > 1 and len(groups_of(table, coloured)) > len(COLOURS):
        facets.append(coloured.pop(0))
    groups = groups_of(table, coloured)
    colours: dict[str, ColorType] = {}
    for group, colour in zip(groups, style.palette(len(groups)), strict=True):
        colours |= dict.fromkeys(group.condition, colour)
    return facets, coloured, colours


def facet_panels(
    table: pd.DataFrame, names: Sequence[str], what: str, axes: Panels, key_lines: int = 0, repeats: int = 1
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Make `repeats` panels for each choice of these settings. Return the figure, and each panel's conditions."""
    groups = groups_of(table, names)
    shown = groups[: max(MAX_PANELS // repeats, 1)] * repeats
    shared = [name for name in ("label", *HEADLINE) if name in table and table[name].nunique(dropna=False) == 1]
    title = f"{phrase(dict(table.iloc[0]), shared)}\n{what}".strip()
    if len(shown) < len(groups) * repeats:
        title += f"\nthe first {len(shown)} of {len(groups) * repeats} panels"
    if unfinished := (~table.status.isin(ENDED)).sum():
        title += f"\n{unfinished} of {len(table)} conditions have not finished"
    per_row = len(groups_of(table, names[-1:]))
    columns = min(len(shown), per_row if 2 <= per_row <= 7 else 3)
    rows = math.ceil(len(shown) / columns)
    size = (max(5.4 * columns, 7.5), (3.3 + 0.18 * key_lines) * rows + 1.2)
    figure, own = style.panels(rows, columns, title, axes, size, len(shown))
    for ax, group in zip(own, shown, strict=True):
        ax.set_title(key_label(table, group.iloc[0], names), fontsize=10, wrap=True)
    return figure, list(zip(own, shown, strict=True))


def ticks_of(table: pd.DataFrame, name: str) -> tuple[dict[str, int], list[str]]:
    """Return each condition's place along a setting's values, which are evenly spaced, and the values' labels."""
    groups = groups_of(table, [name])
    labels = [plain(label(group.iloc[0], name)) for group in groups]
    for other in shown_settings(table, [name])[1:]:
        more = [plain(phrase(dict(group.iloc[0]), [other]).removeprefix("weight ")) for group in groups]
        labels = list(map("\n".join, zip(labels, more, strict=True)))
    return {condition: i for i, group in enumerate(groups) for condition in group.condition}, labels


def step_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def step_range(steps: pd.Series) -> tuple[float, float]:
    """Return the limits of a logarithmic axis for these steps, with room for a tick."""
    finite = steps.astype(float).replace(np.inf, np.nan).dropna().clip(lower=1)
    return (finite.min() / 1.6, finite.max() * 1.6) if len(finite) else (100, 1000)


def _outcome(row: pd.Series, verb: str) -> str:
    if pd.isna(row.steps_done):
        return tally(row)
    return f"{verb} {tally(row)}" + ("" if row.status in ENDED else f" ({row.status})")


def sweep_curves(
    sweep: Sweep, metric: str | Sequence[str] = "val_acc", *, labels: Sequence[str] | None = None, axes: Panels = None
) -> Figure:
    """Draw the metrics of all a sweep's conditions against the step.

    Args:
        sweep: The sweep, which may still be training.
        metric: A column of metrics.csv, or a list of them.
        labels: A name for each condition, in the order of `sweep.medians`.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with a colour or a panel for each condition.
    """
    table = conditions_of(sweep)
    runs = {name: load_run(sweep.path / name) for name in table.condition[table.steps_done.notna()]}
    history = pd.concat([run.metrics for run in runs.values()] or [pd.DataFrame({"step": [0]})])
    metrics = curves.require_metrics(metric, history if runs else None)
    data = ("task", "p", "frac") if set(sweep.swept) - {"task", "p", "frac"} else ("task", "p")
    facets, coloured, colours = layout(table, sweep.swept, data if len(sweep.swept) > 1 else ())
    given = {} if labels is None else dict(zip(table.condition, curves.require_labels(labels, len(table)), strict=True))

    what = f"{curves.BANDS if table.seeds.max() > 1 else 'one seed'}; a dot is the last evaluation"
    if any(name in ON_TRAINING for name in metrics):
        what = f"held-out and training (dashed); {what}"
    figure, groups = facet_panels(table, facets, what, axes, len(groups_of(table, coloured)), repeats=len(metrics))
    by_panel = np.repeat(metrics, len(groups) // len(metrics)).tolist()
    for (ax, group), name in zip(groups, by_panel, strict=True):
        for row in (rows.iloc[0] for rows in groups_of(group, coloured)):
            colour = colours[row.condition]
            words = plain(given[row.condition]) if given else key_label(table, row, coloured)
            ax.plot([], color=colour, label=f"{words}: {_outcome(row, kind_of(table).verb)}".removeprefix(": "))
            if run := runs.get(row.condition):
                if ON_TRAINING.get(name) in run.metrics:
                    ax.plot(run.metrics.groupby("step")[ON_TRAINING[name]].mean(), "--", color=colour, linewidth=0.8)
                curves.band(ax, run, name, colour)
        style.grid(ax)
        style.legend_below(ax)
        style.step_axis(ax, history.step.unique())  # both axes are the same in all panels, so that they compare
        values = history.get(name, pd.Series(dtype=float))
        style.metric_axis(ax, name, values)
        finite = values[np.isfinite(values)]
        ax.update_datalim([(0, finite.min()), (0, finite.max())], updatex=False)
        ax.autoscale_view(scalex=False)
        ax.set_ylabel("accuracy" if name == "val_acc" else ax.get_ylabel())
    return figure


def _seeds_at(ax: Axes, at: float, row: pd.Series, steps: pd.Series, top: float, colour: ColorType) -> None:
    """Draw a condition's grokking steps, and its interval. One with no upper end runs to `top`, and has an arrow."""
    ax.plot([at] * len(steps), steps, "o", color=colour, markersize=4, alpha=0.45, mew=0)
    if 0 < row.low < top:
        ax.vlines(at, row.low, min(row.high, top), color=colour, linewidth=1, alpha=0.7)
        if np.isinf(row.high):
            ax.scatter(at, top, 16, [colour], marker="^")


def _censored_text(row: pd.Series, crowded: bool) -> str:
    if pd.isna(row.steps_done):
        return row.status
    return f"{row.grokked} of {row.seeds}" + ("" if crowded else f"\nby {row.steps_done}")


def grok_steps(sweep: Sweep, *, axes: Panels = None) -> Figure:
    """Draw each seed's grokking step, and their median with its interval.

    Args:
        sweep: A sweep over at least one setting.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, whose x axis is the fraction, or else the last swept setting.
    """
    table = conditions_of(sweep, swept=1)
    curves.require_metric("grok_step", table)
    x = "frac" if "frac" in sweep.swept else sweep.swept[-1]
    facets, coloured, colours = layout(table, [name for name in sweep.swept if name != x])
    place, labels = ticks_of(table, x)
    low, high = step_range(pd.concat([sweep.summary.grok_step, table.stable_median]))
    what = f"first evaluation with {threshold_words(table)}"
    if table.seeds.max() > 1:
        interval = f" with its {CONFIDENCE:.0%} interval" if (table.low > 0).any() else ""
        what += f": each seed, and the median{interval}"
    unsteady = np.isfinite(table.stable_median) & (table.stable_median > table["median"])
    if unsteady.any():
        what += "\na diamond is the median step from which a seed stays there, where that is later"
    censored = (table.grokked < table.seeds).any()  # their counts stand in a strip above all steps
    top = high * (high / low) ** (0.29 / 0.71) if censored else high
    figure, groups = facet_panels(table, facets, what, axes, len(groups_of(table, coloured)))
    for ax, group in groups:
        lines = groups_of(group, coloured)
        for i, line in enumerate(lines):
            colour = colours[line.condition.iloc[0]]
            shifted = np.arange(len(labels)) + 0.6 * ((i + 0.5) / len(lines) - 0.5)
            medians = np.full(len(labels), np.nan)
            for name, row in line.iterrows():
                at = shifted[place[name]]
                medians[place[name]] = max(row["median"], 1) if np.isfinite(row["median"]) else np.nan
                steps = sweep.summary.grok_step[sweep.summary.condition == name].dropna().clip(lower=1)
                _seeds_at(ax, at, row, steps, high, colour)
                if unsteady[name]:
                    ax.plot(at, row.stable_median, "D", color=colour, markerfacecolor="white", markersize=5)
                if row.grokked < row.seeds:
                    text = ax.text(at, 0.73, _censored_text(row, crowded=len(lines) * len(labels) > 12), color=colour)
                    text.set(transform=ax.get_xaxis_transform(), rotation=90, ha="center", va="bottom", fontsize=7)
            words = key_label(table, line.iloc[0], coloured) or None
            ax.plot(shifted, medians, "_-", color=colour, markersize=9, label=words)
        ax.axhspan(high, top, color=GREY, alpha=0.12, linewidth=0)
        ax.set(yscale="log", ylim=(low, top), xlim=(-0.5, len(labels) - 0.5), xlabel=axis_label(x))
        ax.set_ylabel("grokking step (in grey: how many grokked)" if censored else "grokking step", fontsize=9)
        ax.set_xticks(range(len(labels)), labels)
        step_ticks(ax.yaxis)
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_yticks([], minor=True)
        style.grid(ax, "y")
        style.legend_below(ax)
    return figure
