"""Metrics against the step, as mean ± 1 s.d. over the seeds that have a value."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from canonrep_jax.config.resolve import Config
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.style import COLOURS, GREY, key_below, legend, legend_below, palette, panels, plain, step_axis
from canonrep_jax.results.labels import describe, grokked, has_modes, irreps_of, mode_list
from canonrep_jax.results.loading import Result, require_transformer

BANDS = "mean ± 1 s.d. over seeds, within their range"
SHARES = re.compile(
    r"(?!custom_).*(_acc|energy_in_subspace|canonical_energy|_sufficient)(_with(out)?_twin|_length_\d+)?"
)


def bands_words(seeds: Iterable[int]) -> str:
    """What the curves of runs with these numbers of seeds are."""
    return BANDS if max(seeds) > 1 else "one seed"


def _bands_of(results: Sequence[Result]) -> str:
    return bands_words(len(result.summary["seeds"]) for result in results)


def band(ax: Axes, result: Result, metric: str, colour: Any, label: str | None = None, style: str = "-") -> None:
    """One curve, with a dot where it ends. The band stops at the lowest and the highest seed, so at 0 and 100%.

    Across evaluations at which no seed has a value, the curve is only a faint dotted line between two dots.
    """
    table = result.metrics.reindex(columns=["step", metric])  # a folder may be older than a metric
    values = table[metric].where(np.isfinite(table[metric].astype(float)))
    stats = values.groupby(table.step).agg(["mean", "std", "min", "max"])
    known = stats["mean"].dropna()
    if known.empty:
        return
    stats = stats.loc[known.index[0] : known.index[-1]]
    mean, spread = stats["mean"], stats["std"].fillna(0)
    low, high = np.maximum(mean - spread, stats["min"]), np.minimum(mean + spread, stats["max"])
    ax.plot(mean, color=colour, linestyle=style, label=label, marker="o", markersize=4, markevery=[-1])
    ax.fill_between(stats.index, low, high, color=colour, alpha=0.18, linewidth=0)
    if mean.isna().any() or len(mean) == 1:
        alone = mean.notna() & mean.shift(1).isna() & mean.shift(-1).isna()  # which have no line and no band
        ax.plot(known, color=colour, linestyle=":", linewidth=0.8, alpha=0.6)
        ax.plot(mean[alone], "o", color=colour, markersize=2.5)
        ax.vlines(stats.index[alone], low[alone], high[alone], color=colour, alpha=0.3)


def mark_fork(ax: Axes, result: Result, metric: str, colour: Any) -> None:
    """A circle where it leaves its trunk, if it has one."""
    if origin := result.settings.get("init_from"):
        start = result.metrics[metric][result.metrics.step == origin["step"]].mean()
        ax.plot(origin["step"], start, "o", color=colour, markerfacecolor="white", markersize=7, zorder=3)


def share_axis(ax: Axes, label: str) -> None:
    ax.set(ylabel=label, ylim=(-0.03, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def loss_axis(ax: Axes, label: str, deltas: set[float]) -> None:
    ax.set(ylabel=label, yscale="log")
    for delta in sorted(deltas):
        ax.axhline(delta, color=GREY, linewidth=0.8, linestyle=":", label=f"δ = {delta:g}")


def finish(axes: Sequence[Axes], results: Sequence[Result], key: Callable[[Axes], None] | None = legend) -> None:
    for ax in axes:
        step_axis(ax, np.concatenate([result.metrics["step"] for result in results]))
        ax.grid(alpha=0.25, linewidth=0.5)
        if key and ax.get_legend_handles_labels()[0]:
            key(ax)


def require_metric(metric: Any, known: Iterable[str]) -> str:
    names = [name for name in known if name not in ("seed", "step")]
    if not isinstance(metric, str) or metric not in names:
        close = difflib.get_close_matches(str(metric), names, n=1)
        raise SettingError(
            "metric", f"there is no {metric}; " + (f"did you mean {close[0]}?" if close else "see metrics.csv")
        )
    return metric


def require_metrics(metrics: Any, known: Iterable[str] | None) -> list[str]:
    """One name, or a list of them. Before anything is measured, none is `known` to be wrong."""
    several = isinstance(metrics, Iterable) and not isinstance(metrics, str | bytes | Mapping)
    if not (listed := list(metrics) if several else [metrics]):
        raise SettingError("metric", "the list is empty")
    return [require_metric(metric, [str(metric)] if known is None else known) for metric in listed]


def require_labels(labels: Any, count: int) -> list[str]:
    """One for each curve. A number, such as the value of a setting, will do."""
    given = [labels] if isinstance(labels, str) else labels
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes | Mapping | Set) else []
    if len(listed) != count or not all(isinstance(label, str | Real) for label in listed):
        raise SettingError("labels", f"it must be a list with a text for each run, and there are {count}")
    return list(map(str, listed))


def title_and_labels(results: Sequence[Result], labels: Any) -> tuple[str, list[str]]:
    """What the results share, and the user's labels or else how each differs."""
    title, differences = describe(results)
    return title, differences if labels is None else require_labels(labels, len(results))


def scale_of(metric: str, values: pd.Series) -> str:
    """A share goes from 0 to 100%, and what is positive and spans two decades gets a logarithmic scale."""
    if SHARES.fullmatch(metric):
        return "share"
    finite = values[np.isfinite(values.astype(float))]
    return "log" if len(finite) and 0 < 100 * finite.min() < finite.max() else "linear"


def metric_axis(ax: Axes, metric: str, values: pd.Series) -> None:
    if (scale := scale_of(metric, values)) == "share":
        share_axis(ax, plain(metric))
    else:
        ax.set(ylabel=plain(metric), yscale=scale)
    if values.isna().all():
        ax.text(0.5, 0.5, "no evaluation has a value", color=GREY, ha="center", transform=ax.transAxes)


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed or not all(isinstance(each, Result) for each in listed):
        raise SettingError("results", "it must be a Result or a list of them, such as a sweep's runs.values()")
    return listed


def _fork_key(results: Sequence[Result]) -> list[Line2D]:
    circle = Line2D([], [], color=GREY, linestyle="", marker="o", markerfacecolor="white", label="a fork begins")
    return [circle] if any(result.settings.get("init_from") for result in results) else []


def learning_curves(
    results: Result | Iterable[Result], *, labels: Sequence[str] | None = None, axes: Any = None
) -> Figure:
    """Two panels, the accuracy and the loss, of one result or of several laid over each other."""
    listed = list(map(require_transformer, as_list(results)))
    title, labels = title_and_labels(listed, labels)
    figure, (accuracy, loss) = panels(1, 2, f"{title}\n{_bands_of(listed)}".strip(), axes, size=(10.8, 4))
    squared = all(result.settings["loss"] == "squared_error" for result in listed)
    share_axis(accuracy, "accuracy")
    deltas = set() if squared else {result.settings["delta"] for result in listed}
    loss_axis(loss, "squared error" if squared else "cross-entropy", deltas)
    key = []
    for result, label, colour in zip(listed, labels, palette(len(listed)), strict=True):
        for ax, quantity in ((accuracy, "acc"), (loss, "mse" if squared else "loss")):
            band(ax, result, f"train_{quantity}", colour, style="--")
            band(ax, result, f"val_{quantity}", colour)
            mark_fork(ax, result, f"val_{quantity}", colour)
        words = plain(": ".join(filter(None, [label, grokked(result.summary)])))
        key.append(Line2D([], [], color=colour, linewidth=5, label=words))
    finish([accuracy, loss], listed, key=None)
    key += [Line2D([], [], color=GREY, label="held-out"), Line2D([], [], color=GREY, linestyle="--", label="training")]
    key_below(figure, [*key, *loss.get_legend_handles_labels()[0], *_fork_key(listed)], accuracy)
    return figure


def metric_curves(
    results: Result | Iterable[Result],
    metric: str | Sequence[str],
    *,
    labels: Sequence[str] | None = None,
    axes: Any = None,
) -> Figure:
    """Any columns of metrics.csv against the step, with a panel for each and a colour for each result."""
    listed = as_list(results)
    history = pd.concat([result.metrics for result in listed])
    metrics = require_metrics(metric, history)
    title, names = title_and_labels(listed, labels)
    columns = 2 if len(metrics) == 4 else min(len(metrics), 3)
    rows = math.ceil(len(metrics) / columns)
    size = (max(4.6 * columns, 7.5), 3.2 * rows + 1)
    figure, own = panels(rows, columns, f"{title}\n{_bands_of(listed)}".strip(), axes, size, len(metrics))
    colours = palette(len(listed))
    for ax, name in zip(own, metrics, strict=True):
        metric_axis(ax, name, history[name])
        for result, colour in zip(listed, colours, strict=True):
            band(ax, result, name, colour)
            if name in result.metrics:
                mark_fork(ax, result, name, colour)
    finish(own, listed, key=None)
    named = [(name, colour) for name, colour in zip(names, colours, strict=True) if name]
    key = [Line2D([], [], color=colour, linewidth=5, label=plain(name)) for name, colour in named]
    if key := key + _fork_key(listed):
        key_below(figure, key, own[0])
    return figure


def require_modes(result: Result) -> None:
    require_type("result", result, Result, "a Result")
    if not has_modes(require_transformer(result)):
        raise SettingError("result", "it has no group on its classes, so it has no modes to draw")


def deviation(result: Result, *, axes: Any = None) -> Figure:
    """Six panels: Theorem 1's two terms, the held-out restricted and the excluded loss, and where the energy lies."""
    require_modes(result)
    title, _ = describe([result])
    if modes := result.settings["modes"]:
        subspace = f"modes {mode_list(irreps_of(result), modes)}" if len(modes) <= 12 else f"{len(modes)} modes"
    else:
        subspace = "each seed's own"
    figure, axes = panels(3, 2, f"{title}\nsubspace: {subspace}; {_bands_of([result])}", axes, size=(10.8, 13))
    noun = "pairs" if Config(**result.settings).form.is_table else "words"
    losses, excess, restricted, excluded, energy, readout = axes
    blue, red, green = COLOURS[:3]

    loss_axis(losses, f"cross-entropy over all {noun}", {result.settings["delta"]})
    band(losses, result, "population_loss", blue, "of the logits z")
    band(losses, result, "projected_loss", red, "of their projection z*", "--")
    band(losses, result, "canonical_loss", green, "closed form at the held-out amplitudes")

    band(excess, result, "deviation_loss", blue, f"all {noun}")
    band(excess, result, "deviation_loss_train", blue, f"training {noun}", "--")
    excess.set_ylabel("deviation loss $d_L(H)$")

    for ax, name, column, whole, part in (
        (restricted, "restricted", "val_restricted_loss", "val_loss", "held-out"),
        (excluded, "excluded", "excluded_loss", "train_loss", "training"),
    ):
        ax.set(ylabel=f"cross-entropy over {part} {noun}", yscale="log")
        band(ax, result, whole, GREY, "of the logits z")
        band(ax, result, column, blue, f"{name}: the subspace's modes")
        band(ax, result, f"learned_{column}", red, f"{name}: the seed's own active irreps", "--")
        if column not in result.metrics:
            ax.set_title(f"this run has not measured {column}", fontsize=9, color=GREY)

    band(energy, result, "energy_in_subspace", blue, "in the subspace")
    band(energy, result, "learned_energy_in_subspace", red, "in the seed's own active irreps", "--")
    band(energy, result, "canonical_energy", green, "in the canonical form (held-out)")
    share_axis(energy, "share of logit energy")

    band(readout, result, "readout_deviation", blue, "outside the subspace")
    band(readout, result, "learned_readout_deviation", red, "outside the seed's own active irreps", "--")
    readout.set_ylabel(r"readout deviation $\|W_\perp\|^2$")
    finish(axes, [result], legend_below)
    readout.set_visible(bool(readout.lines))
    return figure
