"""A sweep's figures. A seed that has not grokked is counted, and is never given a step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.curves import BANDS, band, metric_axis, require_metric, scale_of
from canonrep_jax.plots.style import COLOURS, GREY, legend_below, palette, panels, plain, step_axis
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.labels import label, phrase
from canonrep_jax.results.loading import Sweep, load_run
from canonrep_jax.results.medians import CONFIDENCE, by_condition
from canonrep_jax.results.outcomes import median_text, shown_settings, tally
from canonrep_jax.results.summary import ENDED, HEADLINE
from canonrep_jax.settings import hyper
from canonrep_jax.settings.config import SETTINGS

MAX_PANELS = 36
AXIS_LABELS = {"frac": "training fraction", "lam": "λ", "weight_decay": "weight decay", "init_from": "fork of"}


def _axis_label(name: str) -> str:
    return AXIS_LABELS.get(name, name.removeprefix(hyper.PREFIX))


def _groups(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    if not names:
        return [table]
    order = table[list(names)].apply(lambda column: pd.factorize(column, sort=column.dtype != object)[0])
    return [table.loc[rows.index] for _, rows in order.groupby(list(names))]


def _label(table: pd.DataFrame, row: pd.Series, names: Sequence[str]) -> str:
    return plain(phrase(dict(row), shown_settings(table, names)))


def _split(table: pd.DataFrame, names: Sequence[str], first: Sequence[str]) -> tuple[list[str], list[str]]:
    """The settings that get a panel and those that get a colour: `first`, and more until the colours suffice."""
    facets = [name for name in names if name in first]
    colours = [name for name in names if name not in first]
    while colours[1:] and len(_groups(table, colours)) > len(COLOURS):
        facets.append(colours.pop(0))
    return facets, colours


def _palette(table: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    """By condition, so that a value has the same colour in every panel."""
    groups = _groups(table, names)
    return {
        name: colour for group, colour in zip(groups, palette(len(groups)), strict=True) for name in group.condition
    }


def _facets(
    table: pd.DataFrame, names: Sequence[str], what: str, axes: Any, key_lines: int = 0
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    groups = _groups(table, names)
    shown = groups[:MAX_PANELS]
    per_row = len(_groups(table, names[-1:]))
    columns = min(len(shown), per_row if 2 <= per_row <= 7 else 3)
    shared = [name for name in HEADLINE if name in table and table[name].nunique(dropna=False) == 1]
    lines = [phrase(dict(table.iloc[0]), shared), what]
    lines += [f"the first {MAX_PANELS} of {len(groups)} panels"] if groups[MAX_PANELS:] else []
    if unfinished := (~table.status.isin(ENDED)).sum():
        lines.append(f"{unfinished} of {len(table)} conditions have not finished")
    rows = math.ceil(len(shown) / columns)
    size = (max(5.4 * columns, 7.5), (3.3 + 0.18 * key_lines) * rows + 1.2)
    figure, axes = panels(rows, columns, "\n".join(filter(None, lines)), axes, size, len(shown))
    for ax, group in zip(axes, shown, strict=False):
        ax.set_title(_label(table, group.iloc[0], names), fontsize=10, wrap=True)
    return figure, list(zip(axes, shown, strict=True))


def _threshold(table: pd.DataFrame) -> str:
    return " or ".join(f"{100 * accuracy:g}%" for accuracy in sorted(set(table.grok_acc))) + " held-out accuracy"


def _conditions(sweep: Sweep, swept: int = 0) -> pd.DataFrame:
    require_type("sweep", sweep, Sweep, "a Sweep")
    if len(sweep.swept) < swept:
        raise SettingError("sweep", f"this needs {swept} swept settings, and it has {', '.join(sweep.swept) or 'none'}")
    return by_condition(sweep.summary)


def sweep_curves(sweep: Sweep, metric: str = "val_acc", *, axes: Any = None) -> Figure:
    """Any metric against the step, with a colour or a panel for each condition."""
    table, steps, values = _conditions(sweep), [0], [pd.Series(dtype=float)]
    if metric != "val_acc" and table.steps_done.notna().any():
        require_metric(metric, sweep.metrics)
    verb = kind_of(table).verb
    twin = "train" + metric.removeprefix("val") if metric in ("val_acc", "val_loss", "val_mse") else None
    data = ("task", "p", "frac") if set(sweep.swept) - {"task", "p", "frac"} else ("task", "p")
    facets, colours = _split(table, sweep.swept, data if sweep.swept[1:] else ())
    palette, what = _palette(table, colours), "held-out and training (dashed); " * bool(twin)
    figure, groups = _facets(
        table, facets, f"{what}{BANDS}; a dot is the last evaluation", axes, len(_groups(table, colours))
    )
    for ax, group in groups:
        for (name, row), *_ in (rows.iterrows() for rows in _groups(group, colours)):
            outcome = tally(row) if pd.isna(row.steps_done) else f"{verb} {tally(row)}"
            outcome += "" if row.status in ENDED or pd.isna(row.steps_done) else f" ({row.status})"
            ax.plot(
                [], color=palette[row.condition], label=f"{_label(table, row, colours)}: {outcome}".removeprefix(": ")
            )
            if not pd.isna(row.steps_done):
                result = load_run(sweep.path / str(name))
                if twin in result.metrics:
                    mean = result.metrics.groupby("step")[twin].mean()
                    ax.plot(mean, color=palette[row.condition], linestyle="--", linewidth=0.8)
                band(ax, result, metric, palette[row.condition])
                steps += list(result.metrics.step.unique())
                values += [result.metrics[metric]] if metric in result.metrics else []
        ax.grid(alpha=0.25, linewidth=0.5)
        legend_below(ax)
    for ax, _ in groups:  # the same in all, so that the panels compare
        step_axis(ax, steps)
        metric_axis(ax, metric, pd.concat(values))
        ax.set_ylabel("accuracy" if metric == "val_acc" else ax.get_ylabel())
    return figure


def _ticks(table: pd.DataFrame, name: str) -> tuple[dict[str, int], list[str]]:
    """Each condition's place along a setting's values, which are evenly spaced, and their labels."""
    groups = _groups(table, [name])
    labels = [plain(label(group.iloc[0], name)) for group in groups]
    if shown_settings(table, [name])[1:] and all(group.weight_decay.nunique() == 1 for group in groups):
        labels = [f"{text}\ndecay {group.weight_decay.iloc[0]:g}" for text, group in zip(labels, groups, strict=True)]
    return {condition: i for i, group in enumerate(groups) for condition in group.condition}, labels


def _step_ticks(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def _step_range(steps: pd.Series) -> tuple[float, float]:
    """For a log axis, with room for a tick."""
    finite = steps.astype(float).replace(np.inf, np.nan).dropna().clip(lower=1)
    return (finite.min() / 1.6, finite.max() * 1.6) if len(finite) else (100, 1000)


def _interval(ax: Axes, at: float, row: pd.Series, top: float, colour: Any) -> None:
    """One with no upper end runs to the top of the steps, and ends in an arrow."""
    if row.low > 0 and row.low < top:
        ax.vlines(at, row.low, min(row.high, top), color=colour, linewidth=1, alpha=0.7)
        ax.scatter([at] * bool(np.isinf(row.high)), [top] * bool(np.isinf(row.high)), 16, [colour], marker="^")


def grok_steps(sweep: Sweep, *, axes: Any = None) -> Figure:
    """Each seed's grokking step, and their median with its interval, against the fraction or the last swept setting."""
    table, x = _conditions(sweep, swept=1), "frac" if "frac" in sweep.swept else sweep.swept[-1]
    require_metric("grok_step", table)
    facets, colours = _split(table, [name for name in sweep.swept if name != x], ("task", "p"))
    palette, (place, labels) = _palette(table, colours), _ticks(table, x)
    low, high = _step_range(sweep.summary.grok_step)
    what = f"first evaluation with {_threshold(table)}: each seed, and the median with its {CONFIDENCE:.0%} interval"
    figure, groups = _facets(table, facets, what, axes, len(_groups(table, colours)))
    for ax, group in groups:
        lines = _groups(group, colours)
        for i, line in enumerate(lines):
            colour, shift = palette[line.condition.iloc[0]], 0.6 * ((i + 0.5) / len(lines) - 0.5)
            medians = np.full(len(labels), np.nan)
            for name, row in line.iterrows():
                at = place[row.condition]
                medians[at] = max(row["median"], 1) if np.isfinite(row["median"]) else np.nan
                steps = sweep.summary.grok_step[sweep.summary.condition == name].dropna().clip(lower=1)
                ax.plot([at + shift] * len(steps), steps, "o", color=colour, markersize=4, alpha=0.45, mew=0)
                _interval(ax, at + shift, row, high, colour)
                if row.grokked < row.seeds:
                    by = "" if pd.isna(row.steps_done) else f"\nby {row.steps_done}"
                    text = f"{row.grokked} of {row.seeds}{by}" if by else row.status
                    style = {"color": colour, "rotation": 90, "ha": "center", "va": "bottom", "fontsize": 7}
                    ax.text(at + shift, 0.73, text, transform=ax.get_xaxis_transform(), **style)
            words = _label(table, line.iloc[0], colours) or None
            ax.plot(np.arange(len(labels)) + shift, medians, "_-", color=colour, markersize=9, label=words)
        censored = (table.grokked < table.seeds).any()  # their counts stand in a strip above all steps
        top = high * (high / low) ** (0.29 / 0.71 if censored else 0)
        ax.axhspan(high, top, color=GREY, alpha=0.12, linewidth=0)
        ax.set(yscale="log", ylim=(low, top), xlim=(-0.5, len(labels) - 0.5), xlabel=_axis_label(x))
        ax.set_ylabel("grokking step" + " (in grey: how many grokked)" * int(censored), fontsize=9)
        ax.set_xticks(range(len(labels)), labels)
        _step_ticks(ax.yaxis)
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_yticks([], minor=True)
        ax.grid(axis="y", alpha=0.25, linewidth=0.5)
        legend_below(ax)
    return figure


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
    most = sorted(free, key=lambda name: (len(_groups(table, [name])), name != "task"))[
        len(free) - chosen.count(None) :
    ]
    others = (name for name in free if name in most)
    return [name or next(others) for name in chosen]


def _cells(sweep: Sweep, table: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.Series, Normalize, str]:
    """By condition a value and its text, and then their scale and what they are."""
    if metric == "grok_step" and metric in table:
        texts = table.apply(lambda row: f"{median_text(row)}\n{tally(row)}".strip().replace(", ", "\n"), axis=1)
        what = f"median step of {_threshold(table)}, and the seeds that reached it"
        return table["median"].clip(lower=1), texts, LogNorm(*_step_range(table["median"])), what
    numbers = [name for name in sweep.summary.select_dtypes("number") if name not in SETTINGS]
    by_seed = sweep.summary[require_metric(metric, numbers)].astype(float)
    by_seed = by_seed.fillna(np.inf) if metric.endswith("_step") else by_seed  # which is censored too
    values = by_seed.groupby(sweep.summary.condition).median().reindex(table.index)
    scale, finite = scale_of(metric, values), values[np.isfinite(values)]
    texts = finite.map(("{:.0%}" if scale == "share" else "{:.3g}").format).reindex(table.index)
    limits = (0, 1) if scale == "share" or finite.empty else (finite.min(), finite.max())
    norm = (LogNorm if scale == "log" else Normalize)(*limits)
    texts = texts.astype(object).fillna(table.status.where(table.steps_done.isna(), "none"))
    return values, texts, norm, f"{metric} at each condition's last evaluation: the median over seeds"


def phase_diagram(
    sweep: Sweep, x: str | None = None, y: str | None = None, *, metric: str = "grok_step", axes: Any = None
) -> Figure:
    """The median grokking step, or any metric's last value, over two settings. The other settings get a panel each."""
    table = _conditions(sweep, swept=2)
    x, y = _two_settings(sweep, table, (x, y))
    (column, x_labels), (line, y_labels) = _ticks(table, x), _ticks(table, y)
    values, texts, norm, what = _cells(sweep, table, metric)
    colours = colormaps["viridis_r"].with_extremes(bad="#EEEEEE")
    figure, groups = _facets(table, [name for name in sweep.swept if name not in (x, y)], what, axes)
    for ax, group in groups:
        cells = np.full((len(y_labels), len(x_labels)), np.nan)
        for name in group.condition:
            i, j, known = line[name], column[name], np.isfinite(values[name])
            cells[i, j] = values[name] if known else np.nan
            ink = "white" if known and norm(cells[i, j]) > 0.45 else "black"
            size = min(9, 44 / len(x_labels), 70 / len(y_labels))
            ax.text(j, i, texts[name], ha="center", va="center", color=ink, fontsize=size)
        image = ax.imshow(cells, norm=norm, cmap=colours, origin="lower", aspect="auto")
        ax.set_xticks(range(len(x_labels)), x_labels)
        ax.set_yticks(range(len(y_labels)), y_labels)
        ax.set(xlabel=_axis_label(x), ylabel=_axis_label(y))
    if np.isfinite(values).any():
        words = "median grokking step" if metric == "grok_step" else plain(metric)
        bar = figure.colorbar(image, ax=[ax for ax, _ in groups], label=words, pad=0.02)
        if metric == "grok_step":
            _step_ticks(bar.ax.yaxis)
    return figure
