"""How far into a word a model's answers are right."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from canonrep_jax.errors import SettingError
from canonrep_jax.measure.metrics import at_length
from canonrep_jax.plots.curves import as_list, finish, share_axis, title_and_labels
from canonrep_jax.plots.style import GREY, key_below, palette, panels, plain
from canonrep_jax.results.facts import has_positions
from canonrep_jax.results.loading import Result

HELD_OUT = "val_acc_by_position"


def _alive_mean(by_seed: np.ndarray, axis: int) -> np.ndarray:
    return np.ma.masked_invalid(by_seed).mean(axis=axis).filled(np.nan)


def _over_training(ax: Axes, result: Result) -> None:
    """A curve for each position."""
    spectrum = result.spectrum
    shades = ScalarMappable(Normalize(1, spectrum["position"][-1]), colormaps["viridis"])
    for position, accuracy in zip(spectrum["position"], _alive_mean(spectrum[HELD_OUT], axis=1).T, strict=True):
        ax.plot(spectrum["step"], accuracy, color=shades.to_rgba(position))
    ax.figure.colorbar(shades, ax=ax, label="position", ticks=MaxNLocator(integer=True))
    share_axis(ax, "held-out accuracy")
    finish([ax], [result], key=None)


def _at_the_end(ax: Axes, result: Result, colour: Any) -> None:
    """A line along the positions that answer, and a square at each longer length."""
    final = result.summary["final"]
    if HELD_OUT in result.spectrum:
        positions, by_seed = result.spectrum["position"], result.spectrum[HELD_OUT][-1]
    else:
        positions, by_seed = np.array([result.settings["length"]]), np.array([final["val_acc"]], float).T
    ax.plot(positions, by_seed.T, color=colour, alpha=0.3, linewidth=0.8)
    ax.plot(positions, _alive_mean(by_seed, axis=0), color=colour, marker="o", markersize=4)
    for length in result.settings["test_lengths"] or ():
        by_seed = np.array(final.get(at_length(length), []), float)
        ax.plot([length] * len(by_seed), by_seed, "s", color=colour, markerfacecolor="none")


def accuracy_by_position(
    results: Result | Iterable[Result], *, labels: Sequence[str] | None = None, axes: Any = None
) -> Figure:
    """The held-out accuracy at each position at the last evaluation, and on any longer words.

    A single result with an answer at every position has a second panel, which follows each position through training.
    """
    listed = as_list(results)
    if not all(has_positions(result.settings) for result in listed):
        raise SettingError("results", "each needs an answer at every position, or test_lengths")
    title, labels = title_and_labels(listed, labels)
    in_time = len(listed) == 1 and HELD_OUT in listed[0].spectrum
    figure, (end, *others) = panels(1, 1 + in_time, title, axes, size=(10.8 if in_time else 7.5, 4))
    several = any(result.summary["seeds"][1:] for result in listed)
    key = [Line2D([], [], color=GREY, marker="o", markersize=4, label="mean, and each seed" if several else "one seed")]
    for result, label, colour in zip(listed, labels, palette(len(listed)), strict=True):
        _at_the_end(end, result, colour)
        key += [Line2D([], [], color=colour, linewidth=5, label=plain(label))] if label else []
    if any(result.settings["test_lengths"] for result in listed):
        square: dict[str, Any] = {"linestyle": "", "marker": "s", "markerfacecolor": "none"}
        key.append(Line2D([], [], color=GREY, label="each seed on longer words", **square))
    share_axis(end, "held-out accuracy at the end")
    end.set_xlabel("position")
    end.xaxis.set_major_locator(MaxNLocator(integer=True))
    end.grid(alpha=0.25, linewidth=0.5)
    for ax in others:
        _over_training(ax, listed[0])
    key_below(figure, key, end)
    return figure
