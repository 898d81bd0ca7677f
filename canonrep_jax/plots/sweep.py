"""A sweep's curves and grokking steps, and how its figures lay out its conditions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from canonrep_jax.config import hyper
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.curves import (
    band,
    bands_words,
    metric_axis,
    require_labels,
    require_metric,
    require_metrics,
)
from canonrep_jax.plots.style import COLOURS, GREY, legend_below, palette, panels, plain, step_axis
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.labels import contrast, label, phrase
from canonrep_jax.results.loading import Result, Sweep, load_run
from canonrep_jax.results.medians import CONFIDENCE
from canonrep_jax.results.outcomes import shown_settings, tally, with_phases
from canonrep_jax.results.summary import ENDED, HEADLINE

MAX_PANELS = 36
AXIS_LABELS = {"frac": "training fraction", "lam": "λ", "weight_decay": "weight decay", "init_from": "fork of"}
AXIS_LABELS |= {"samples": "training samples"}


def axis_label(name: str) -> str:
    return AXIS_LABELS.get(name, name.removeprefix(hyper.PREFIX))


def groups_of(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    if not names:
        return [table]
    order = table[list(names)].apply(lambda column: pd.factorize(column, sort=column.dtype != object)[0])
    return [table.loc[rows.index] for _, rows in order.groupby(list(names))]


def key_label(table: pd.DataFrame, row: pd.Series, names: Sequence[str]) -> str:
    return plain(contrast(dict(row), shown_settings(table, names)))


def facets_and_colours(table: pd.DataFrame, names: Sequence[str], first: Sequence[str]) -> tuple[list[str], list[str]]:
    """The settings that get a panel and those that get a colour: `first`, and more until the colours suffice."""
    facets = [name for name in names if name in first]
    colours = [name for name in names if name not in first]
    while colours[1:] and len(groups_of(table, colours)) > len(COLOURS):
        facets.append(colours.pop(0))
    return facets, colours


def colours_by_condition(table: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    """By condition, so that a value has the same colour in every panel."""
    groups = groups_of(table, names)
    return {
        name: colour for group, colour in zip(groups, palette(len(groups)), strict=True) for name in group.condition
    }


def facet_panels(
    table: pd.DataFrame, names: Sequence[str], what: str, axes: Any, key_lines: int = 0, repeats: int = 1
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each choice of these settings, with its conditions. With `repeats`, all come so many times over."""
    groups = groups_of(table, names)
    most = max(MAX_PANELS // repeats, 1)
    shown = groups[:most] * repeats
    per_row = len(groups_of(table, names[-1:]))
    columns = min(len(shown), per_row if 2 <= per_row <= 7 else 3)
    shared = [name for name in HEADLINE if name in table and table[name].nunique(dropna=False) == 1]
    lines = [phrase(dict(table.iloc[0]), shared), what]
    lines += [f"the first {most * repeats} of {len(groups) * repeats} panels"] if groups[most:] else []
    if unfinished := (~table.status.isin(ENDED)).sum():
        lines.append(f"{unfinished} of {len(table)} conditions have not finished")
    rows = math.ceil(len(shown) / columns)
    size = (max(5.4 * columns, 7.5), (3.3 + 0.18 * key_lines) * rows + 1.2)
    figure, axes = panels(rows, columns, "\n".join(filter(None, lines)), axes, size, len(shown))
    for ax, group in zip(axes, shown, strict=False):
        ax.set_title(key_label(table, group.iloc[0], names), fontsize=10, wrap=True)
    return figure, list(zip(axes, shown, strict=True))


def threshold_words(table: pd.DataFrame) -> str:
    return " or ".join(f"{100 * accuracy:g}%" for accuracy in sorted(set(table.grok_acc))) + " held-out accuracy"


def conditions_of(sweep: Sweep, swept: int = 0) -> pd.DataFrame:
    require_type("sweep", sweep, Sweep, "a Sweep")
    if len(sweep.swept) < swept:
        raise SettingError("sweep", f"this needs {swept} swept settings, and it has {', '.join(sweep.swept) or 'none'}")
    return with_phases(sweep.summary)


def ticks_of(table: pd.DataFrame, name: str) -> tuple[dict[str, int], list[str]]:
    """Each condition's place along a setting's values, which are evenly spaced, and their labels."""
    groups = groups_of(table, [name])
    labels = [plain(label(group.iloc[0], name)) for group in groups]
    if shown_settings(table, [name])[1:] and all(group.weight_decay.nunique() == 1 for group in groups):
        labels = [f"{text}\ndecay {group.weight_decay.iloc[0]:g}" for text, group in zip(labels, groups, strict=True)]
    return {condition: i for i, group in enumerate(groups) for condition in group.condition}, labels


def step_ticks(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def step_range(steps: pd.Series) -> tuple[float, float]:
    """For a log axis, with room for a tick."""
    finite = steps.astype(float).replace(np.inf, np.nan).dropna().clip(lower=1)
    return (finite.min() / 1.6, finite.max() * 1.6) if len(finite) else (100, 1000)


def _training_twin(metric: str) -> str | None:
    return "train" + metric.removeprefix("val") if metric in ("val_acc", "val_loss", "val_mse") else None


def _outcome(row: pd.Series, verb: str) -> str:
    if pd.isna(row.steps_done):
        return tally(row)
    return f"{verb} {tally(row)}" + ("" if row.status in ENDED else f" ({row.status})")


def _condition_curves(ax: Axes, result: Result, metric: str, colour: Any) -> None:
    twin = _training_twin(metric)
    if twin in result.metrics:
        ax.plot(result.metrics.groupby("step")[twin].mean(), color=colour, linestyle="--", linewidth=0.8)
    band(ax, result, metric, colour)


def sweep_curves(
    sweep: Sweep, metric: str | Sequence[str] = "val_acc", *, labels: Sequence[str] | None = None, axes: Any = None
) -> Figure:
    """One or several metrics against the step, with a colour or a panel for each condition.

    `labels` name the conditions in the keys, in the order of `sweep.medians`.
    """
    table = conditions_of(sweep)
    runs = {name: load_run(sweep.path / name) for name in table.condition[table.steps_done.notna()]}
    history = pd.concat([run.metrics for run in runs.values()] or [pd.DataFrame({"step": [0]})])
    metrics = require_metrics(metric, history if runs else None)
    data = ("task", "p", "frac") if set(sweep.swept) - {"task", "p", "frac"} else ("task", "p")
    facets, colours = facets_and_colours(table, sweep.swept, data if sweep.swept[1:] else ())
    palette, verb = colours_by_condition(table, colours), kind_of(table).verb
    given = {} if labels is None else dict(zip(table.condition, require_labels(labels, len(table)), strict=True))

    what = "held-out and training (dashed); " * any(map(_training_twin, metrics))
    what += f"{bands_words(table.seeds)}; a dot is the last evaluation"
    figure, groups = facet_panels(table, facets, what, axes, len(groups_of(table, colours)), repeats=len(metrics))
    by_panel = np.repeat(metrics, len(groups) // len(metrics)).tolist()
    for (ax, group), name in zip(groups, by_panel, strict=True):
        for row in (rows.iloc[0] for rows in groups_of(group, colours)):
            words = plain(given[row.condition]) if given else key_label(table, row, colours)
            ax.plot([], color=palette[row.condition], label=f"{words}: {_outcome(row, verb)}".removeprefix(": "))
            if row.condition in runs:
                _condition_curves(ax, runs[row.condition], name, palette[row.condition])
        ax.grid(alpha=0.25, linewidth=0.5)
        legend_below(ax)
        step_axis(ax, history.step.unique())  # both axes are the same in all panels, so that they compare
        values = history.get(name, pd.Series(dtype=float))
        metric_axis(ax, name, values)
        finite = values[np.isfinite(values)]
        ax.update_datalim([(0, finite.min()), (0, finite.max())], updatex=False)
        ax.autoscale_view(scalex=False)
        ax.set_ylabel("accuracy" if name == "val_acc" else ax.get_ylabel())
    return figure


def _interval(ax: Axes, at: float, row: pd.Series, top: float, colour: Any) -> None:
    """One with no upper end runs to the top of the steps, and ends in an arrow."""
    if row.low > 0 and row.low < top:
        ax.vlines(at, row.low, min(row.high, top), color=colour, linewidth=1, alpha=0.7)
        ax.scatter([at] * bool(np.isinf(row.high)), [top] * bool(np.isinf(row.high)), 16, [colour], marker="^")


def _censored_text(row: pd.Series, crowded: bool) -> str:
    if pd.isna(row.steps_done):
        return row.status
    return f"{row.grokked} of {row.seeds}" + ("" if crowded else f"\nby {row.steps_done}")


def grok_steps(sweep: Sweep, *, axes: Any = None) -> Figure:
    """Each seed's grokking step, and their median with its interval, against the fraction or the last swept setting."""
    table, x = conditions_of(sweep, swept=1), "frac" if "frac" in sweep.swept else sweep.swept[-1]
    require_metric("grok_step", table)
    facets, colours = facets_and_colours(table, [name for name in sweep.swept if name != x], ("task", "p"))
    palette, (place, labels) = colours_by_condition(table, colours), ticks_of(table, x)
    low, high = step_range(pd.concat([sweep.summary.grok_step, table.stable_median]))
    what = f"first evaluation with {threshold_words(table)}"
    if table.seeds.max() > 1:
        what += ": each seed, and the median" + f" with its {CONFIDENCE:.0%} interval" * bool((table.low > 0).any())
    unsteady = table[np.isfinite(table.stable_median) & (table.stable_median > table["median"])]
    if len(unsteady):
        what += "\na diamond is the median step from which a seed stays there, where that is later"
    figure, groups = facet_panels(table, facets, what, axes, len(groups_of(table, colours)))
    for ax, group in groups:
        lines = groups_of(group, colours)
        for i, line in enumerate(lines):
            colour, shift = palette[line.condition.iloc[0]], 0.6 * ((i + 0.5) / len(lines) - 0.5)
            medians = np.full(len(labels), np.nan)
            for name, row in line.iterrows():
                at = place[row.condition]
                medians[at] = max(row["median"], 1) if np.isfinite(row["median"]) else np.nan
                steps = sweep.summary.grok_step[sweep.summary.condition == name].dropna().clip(lower=1)
                ax.plot([at + shift] * len(steps), steps, "o", color=colour, markersize=4, alpha=0.45, mew=0)
                _interval(ax, at + shift, row, high, colour)
                if name in unsteady.index:
                    ax.plot(at + shift, row.stable_median, "D", color=colour, markerfacecolor="white", markersize=5)
                if row.grokked < row.seeds:
                    text = _censored_text(row, crowded=len(lines) * len(labels) > 12)
                    style = {"color": colour, "rotation": 90, "ha": "center", "va": "bottom", "fontsize": 7}
                    ax.text(at + shift, 0.73, text, transform=ax.get_xaxis_transform(), **style)
            words = key_label(table, line.iloc[0], colours) or None
            ax.plot(np.arange(len(labels)) + shift, medians, "_-", color=colour, markersize=9, label=words)
        censored = (table.grokked < table.seeds).any()  # their counts stand in a strip above all steps
        top = high * (high / low) ** (0.29 / 0.71 if censored else 0)
        ax.axhspan(high, top, color=GREY, alpha=0.12, linewidth=0)
        ax.set(yscale="log", ylim=(low, top), xlim=(-0.5, len(labels) - 0.5), xlabel=axis_label(x))
        ax.set_ylabel("grokking step" + " (in grey: how many grokked)" * int(censored), fontsize=9)
        ax.set_xticks(range(len(labels)), labels)
        step_ticks(ax.yaxis)
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_yticks([], minor=True)
        ax.grid(axis="y", alpha=0.25, linewidth=0.5)
        legend_below(ax)
    return figure
