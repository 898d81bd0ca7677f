"""Runs' metrics against the step, as mean ± 1 s.d. over the seeds that have a value."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from canonrep_jax.config.resolve import Config
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots import style
from canonrep_jax.plots.style import BLUE, GREEN, GREY, RED, Panels, key_entry, share_axis, step_axis
from canonrep_jax.results.labels import describe, grokked, has_modes, irreps_of, mode_list
from canonrep_jax.results.loading import Result, require_transformer

BANDS = "mean ± 1 s.d. over seeds, within their range"


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed or not all(isinstance(each, Result) for each in listed):
        raise SettingError("results", "it must be a Result or a list of them, such as a sweep's runs.values()")
    return listed


def require_modes(result: Result) -> None:
    require_type("result", result, Result, "a Result")
    if not has_modes(require_transformer(result)):
        raise SettingError("result", "it has no group on its classes, so it has no modes to draw")


def require_metric(metric: object, known: Iterable[str]) -> str:
    names = [name for name in known if name not in ("seed", "step")]
    if not isinstance(metric, str) or metric not in names:
        close = difflib.get_close_matches(str(metric), names, n=1)
        hint = f"did you mean {close[0]}?" if close else "see metrics.csv"
        raise SettingError("metric", f"there is no {metric}; {hint}")
    return metric


def require_metrics(metrics: object, known: Iterable[str] | None) -> list[str]:
    """Check one name or a list of them. Before anything is measured, `known` is None, and any name will do."""
    listed = [metrics]
    if isinstance(metrics, Iterable) and not isinstance(metrics, str | bytes | Mapping):
        listed = list(metrics)
    if not listed:
        raise SettingError("metric", "the list is empty")
    return [require_metric(metric, [str(metric)] if known is None else known) for metric in listed]


def require_labels(labels: object, count: int) -> list[str]:
    """Check that each curve has a label. A number, such as the value of a setting, will do."""
    given = [labels] if isinstance(labels, str) else labels
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes | Mapping | Set) else []
    if len(listed) != count or not all(isinstance(label, str | Real) for label in listed):
        raise SettingError("labels", f"it must be a list with a text for each run, and there are {count}")
    return list(map(str, listed))


def title_and_labels(results: Sequence[Result], labels: Sequence[str] | None) -> tuple[str, list[str]]:
    """Return what the results share, and the user's labels or else how each result differs."""
    title, differences = describe(results)
    return title, differences if labels is None else require_labels(labels, len(results))


def _bands(results: Sequence[Result]) -> str:
    return BANDS if any(len(result.summary["seeds"]) > 1 for result in results) else "one seed"


def band(ax: Axes, result: Result, metric: str, colour: ColorType, label: str | None = None, style: str = "-") -> None:
    """Draw a metric's mean over the seeds, in a band of ± 1 s.d. that stops at the lowest and the highest seed.

    A dot marks the end. Across evaluations at which no seed has a value, the curve is only a faint dotted line.

    Args:
        ax: The panel to draw on.
        result: The run.
        metric: A column of its `metrics`. If it lacks that column, as an older folder may, nothing is drawn.
        colour, label, style: The curve's colour, its entry in a legend, and its line style.
    """
    table = result.metrics.reindex(columns=["step", metric])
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


def _mark_fork(ax: Axes, result: Result, metric: str, colour: ColorType) -> None:
    """Draw a circle where a fork leaves its parent run."""
    if (origin := result.settings.get("init_from")) and metric in result.metrics:
        start = result.metrics[metric][result.metrics.step == origin["step"]].mean()
        ax.plot(origin["step"], start, "o", color=colour, markerfacecolor="white", markersize=7, zorder=3)


def _fork_key(results: Sequence[Result]) -> list[Line2D]:
    circle = key_entry("a fork begins", linestyle="", marker="o", markerfacecolor="white")
    return [circle] if any(result.settings.get("init_from") for result in results) else []


def _loss_axis(ax: Axes, label: str, deltas: Iterable[float] = ()) -> None:
    style.log_axis(ax, label)
    for delta in sorted(deltas):
        ax.axhline(delta, color=GREY, linewidth=0.8, linestyle=":", label=f"δ = {delta:g}")


def time_axis(ax: Axes, results: Sequence[Result]) -> None:
    """Give a panel a grid, and an x axis over these runs' steps."""
    step_axis(ax, np.concatenate([result.metrics["step"] for result in results]))
    style.grid(ax)


def learning_curves(
    results: Result | Iterable[Result], *, labels: Sequence[str] | None = None, axes: Panels = None
) -> Figure:
    """Draw the training and the held-out accuracy and loss against the step.

    Args:
        results: One run, or several to lay over each other.
        labels: A name for each run. By default it is the settings in which they differ.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure, with a panel for the accuracy and one for the loss.

    Example:
        plots.learning_curves([load("results/main"), load("results/control")]).savefig("curves.pdf")
    """
    listed = list(map(require_transformer, as_list(results)))
    title, labels = title_and_labels(listed, labels)
    figure, (accuracy, loss) = style.panels(1, 2, f"{title}\n{_bands(listed)}".strip(), axes, size=(10.8, 4))
    share_axis(accuracy, "accuracy")
    if squared := all(result.settings["loss"] == "squared_error" for result in listed):
        _loss_axis(loss, "squared error")
    else:
        _loss_axis(loss, "cross-entropy", {result.settings["delta"] for result in listed})
    key = []
    for result, label, colour in zip(listed, labels, style.palette(len(listed)), strict=True):
        for ax, quantity in ((accuracy, "acc"), (loss, "mse" if squared else "loss")):
            band(ax, result, f"train_{quantity}", colour, style="--")
            band(ax, result, f"val_{quantity}", colour)
            _mark_fork(ax, result, f"val_{quantity}", colour)
        key.append(key_entry(": ".join(filter(None, [label, grokked(result.summary)])), colour, linewidth=5))
    time_axis(accuracy, listed)
    time_axis(loss, listed)
    key += [key_entry("held-out"), key_entry("training", linestyle="--")]
    style.key_below(figure, [*key, *loss.get_legend_handles_labels()[0], *_fork_key(listed)], accuracy)
    return figure


def metric_curves(
    results: Result | Iterable[Result],
    metric: str | Sequence[str],
    *,
    labels: Sequence[str] | None = None,
    axes: Panels = None,
) -> Figure:
    """Draw any metrics against the step.

    Args:
        results: One run, or several to lay over each other.
        metric: A column of metrics.csv, or a list of them.
        labels: A name for each run. By default it is the settings in which they differ.
        axes: A panel to draw on for each metric, in place of a new figure.

    Returns:
        The figure, with a panel for each metric and a colour for each run.

    Example:
        plots.metric_curves(load("results/main"), ["val_loss", "weight_norm"]).savefig("norms.pdf")
    """
    listed = as_list(results)
    history = pd.concat([result.metrics for result in listed])
    metrics = require_metrics(metric, history)
    title, labels = title_and_labels(listed, labels)
    columns = 2 if len(metrics) == 4 else min(len(metrics), 3)
    rows = math.ceil(len(metrics) / columns)
    size = (max(4.6 * columns, 7.5), 3.2 * rows + 1)
    figure, own = style.panels(rows, columns, f"{title}\n{_bands(listed)}".strip(), axes, size, len(metrics))
    colours = style.palette(len(listed))
    for ax, name in zip(own, metrics, strict=True):
        style.metric_axis(ax, name, history[name])
        for result, colour in zip(listed, colours, strict=True):
            band(ax, result, name, colour)
            _mark_fork(ax, result, name, colour)
        time_axis(ax, listed)
    key = [key_entry(label, colour, linewidth=5) for label, colour in zip(labels, colours, strict=True) if label]
    if key := key + _fork_key(listed):
        style.key_below(figure, key, own[0])
    return figure


def deviation(result: Result, *, axes: Panels = None) -> Figure:
    """Draw how far a run's logits and readout are from its subspace, against the step.

    Args:
        result: A run whose task has a group.
        axes: Six panels to draw on, in place of a new figure.

    Returns:
        The figure, with Theorem 1's two terms, the restricted and the excluded loss, and where the energy lies.
    """
    require_modes(result)
    title, _ = describe([result])
    if modes := result.settings["modes"]:
        subspace = f"modes {mode_list(irreps_of(result), modes)}" if len(modes) <= 12 else f"{len(modes)} modes"
    else:
        subspace = "each seed's own"
    figure, own = style.panels(3, 2, f"{title}\nsubspace: {subspace}; {_bands([result])}", axes, size=(10.8, 13))
    noun = "pairs" if Config(**result.settings).form.is_table else "words"
    losses, excess, restricted, excluded, energy, readout = own

    _loss_axis(losses, f"cross-entropy over all {noun}", [result.settings["delta"]])
    band(losses, result, "population_loss", BLUE, "of the logits z")
    band(losses, result, "projected_loss", RED, "of their projection z*", "--")
    band(losses, result, "canonical_loss", GREEN, "closed form at the held-out amplitudes")

    band(excess, result, "deviation_loss", BLUE, f"all {noun}")
    band(excess, result, "deviation_loss_train", BLUE, f"training {noun}", "--")
    excess.set_ylabel("deviation loss $d_L(H)$")

    for ax, name, column, whole, part in (
        (restricted, "restricted", "val_restricted_loss", "val_loss", "held-out"),
        (excluded, "excluded", "excluded_loss", "train_loss", "training"),
    ):
        _loss_axis(ax, f"cross-entropy over {part} {noun}")
        band(ax, result, whole, GREY, "of the logits z")
        band(ax, result, column, BLUE, f"{name}: the subspace's modes")
        band(ax, result, f"learned_{column}", RED, f"{name}: the seed's own active irreps", "--")
        if column not in result.metrics:
            ax.set_title(f"this run has not measured {column}", fontsize=9, color=GREY)

    band(energy, result, "energy_in_subspace", BLUE, "in the subspace")
    band(energy, result, "learned_energy_in_subspace", RED, "in the seed's own active irreps", "--")
    band(energy, result, "canonical_energy", GREEN, "in the canonical form (held-out)")
    share_axis(energy, "share of logit energy")

    band(readout, result, "readout_deviation", BLUE, "outside the subspace")
    band(readout, result, "learned_readout_deviation", RED, "outside the seed's own active irreps", "--")
    readout.set_ylabel(r"readout deviation $\|W_\perp\|^2$")
    for ax in own:
        time_axis(ax, [result])
        style.legend_below(ax)
    readout.set_visible(bool(readout.lines))
    return figure
