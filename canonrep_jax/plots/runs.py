"""Figures of spectra and of accuracy by position, for a run or for logits that were made elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from canonrep_jax.canonical.metrics import at_length
from canonrep_jax.canonical.subspace import Analysis, Subspace
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.curves import as_list, finish, require_modes, share_axis, title_and_labels
from canonrep_jax.plots.style import (
    COLOURS,
    GREY,
    key_below,
    legend_below,
    mode_axis,
    palette,
    panels,
    plain,
    require_table,
    step_axis,
)
from canonrep_jax.results.kinds import has_positions
from canonrep_jax.results.labels import describe, irreps_of, modes_by_seed
from canonrep_jax.results.loading import Result

MAX_SEEDS = 5


def mode_spectra(result: Result, *, axes: Any = None) -> Figure:
    """A column for each of the first five seeds, and rows of the amplitudes and the logits' and features' energy."""
    require_modes(result)
    data = result.spectrum
    steps, modes, seeds = data["step"], data["mode"], data["seed"][:MAX_SEEDS]
    rows = {r"held-out amplitude $\alpha_k$": data["amplitude"]}
    for label, name in (
        ("share of logit energy", "logit_energy"),
        ("share of residual energy", "residual_energy"),
    ):
        if np.isfinite(data[name]).any():
            rows[label] = data[name] / np.maximum(np.nansum(data[name], axis=-1, keepdims=True), 1e-30)

    (title, _), marks = describe([result]), modes_by_seed(result)
    irreps = irreps_of(result, next(i for i, each in enumerate(marks) if each))
    shown = f"; the first {len(seeds)} of {len(data['seed'])} seeds" if len(data["seed"]) > MAX_SEEDS else ""
    size = (max(2.4 * len(seeds) + 1.4, 6.5), 2.5 * len(rows) + 1)
    figure, axes = panels(len(rows), len(seeds), f"{title}\narrows mark the subspace's modes{shown}", axes, size)
    step_edges = np.concatenate([[0], (steps[1:] + steps[:-1]) / 2, [max(steps[-1], 1)]])
    mode_edges = np.append(modes, modes[-1] + 1) - 0.5
    for row, (label, values) in zip(np.reshape(np.array(axes, object), (len(rows), -1)), rows.items(), strict=True):
        largest = np.nanmax(np.abs(values[:, : len(seeds)]), initial=1e-12)
        signed = values is data["amplitude"]  # a memorizer's amplitudes are mostly negative
        norm, colours = Normalize(-largest if signed else 0, largest), "RdBu" if signed else "Blues"
        for i, ax in enumerate(row):
            image = ax.pcolormesh(step_edges, mode_edges, values[:, i].T, norm=norm, cmap=colours, rasterized=True)
            if marked := marks[i]:
                arrows = {"color": COLOURS[1], "ms": 4, "transform": ax.get_yaxis_transform(), "clip_on": False}
                ax.plot([1.02] * len(marked), marked, "<", **arrows)
            step_axis(ax, steps)
            mode_axis(ax.yaxis, irreps)
            ax.tick_params(labelsize=8)
            ax.label_outer()
        figure.colorbar(image, ax=list(row), label=label, pad=0.02)
    for ax, seed, marked in zip(axes, seeds, marks, strict=False):
        ax.set_title(f"seed {seed}" + ": no group found" * (not marked), fontsize=10)
    return figure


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


BLUE, RED, GREEN = COLOURS[:3]


def _amplitude_label(analysis: Analysis) -> str:
    return r"held-out amplitude $\alpha_k$" if analysis.knows_split else r"amplitude $\alpha_k$ over all pairs"


def analysis_spectrum(analysis: Analysis, subspace: Subspace, title: str = "", *, axes: Any = None) -> Figure:
    """From `subspace.analyze`, in two panels: each mode's amplitude, and its share of the logits' energy."""
    require_type("analysis", analysis, Analysis, "what analyze returns")
    require_type("subspace", subspace, Subspace, "a Subspace")
    table, irreps, modes = analysis.spectrum, subspace.task.irreps, subspace.modes
    figure, axes = panels(1, 2, title, axes)
    share = table.logit_energy / max(table.logit_energy.sum(), 1e-30)
    for ax, values in zip(axes, (table.amplitude, share), strict=True):
        for active, colour, label in ((True, BLUE, "the model's active irreps"), (False, GREY, "other modes")):
            if len(part := values[table.active == active]):
                ax.bar(part.index, part, color=colour, label=label)
        at_top = ax.get_xaxis_transform()
        ax.plot(modes, [1.02] * len(modes), "v", color=RED, ms=5, transform=at_top, clip_on=False, label="the subspace")
        mode_axis(ax.xaxis, irreps)
    axes[0].set_ylabel(_amplitude_label(analysis))
    axes[1].set_ylabel("share of logit energy")
    key_below(figure, axes[1].get_legend_handles_labels()[0], axes[1])
    return figure


def analysis_series(
    analyses: Mapping[int, Analysis], subspace: Subspace, title: str = "", *, axes: Any = None
) -> Figure:
    """From one analysis for each step, in four panels."""
    require_type("analyses", analyses, Mapping, "a dict from steps to what analyze returns")
    require_type("subspace", subspace, Subspace, "a Subspace")
    table = require_table(
        "analyses", pd.DataFrame([{"step": step} | analyses[step].metrics for step in sorted(analyses)])
    )
    if len({each.knows_split for each in analyses.values()}) > 1:
        raise SettingError("analyses", "only some were given a train_mask, so they do not measure the same")
    spectra, irreps = [analyses[step].spectrum for step in table.step], subspace.task.irreps
    figure, (accuracy, energy, deviation, amplitudes) = panels(2, 2, title, axes, size=(10.8, 8.6))
    latest = analyses[max(analyses)]
    by_part = [("val_acc", "held-out", BLUE, "-"), ("train_acc", "training", BLUE, "--")]
    lines = {
        accuracy: by_part if latest.knows_split else [("population_acc", "all pairs", BLUE, "-")],
        energy: [
            ("learned_energy_in_subspace", "in its own active irreps", BLUE, "-"),
            ("canonical_energy", "in the canonical form (held-out)", GREEN, "-"),
            ("energy_in_subspace", "in the subspace", RED, "--"),
        ],
        deviation: [
            ("learned_deviation_loss", "from its own active irreps", BLUE, "-"),
            ("deviation_loss", "from the subspace", RED, "--"),
        ],
    }
    for ax, curves in lines.items():
        for name, label, colour, style in curves:
            if table[name].notna().any():
                ax.plot(table.step, table[name], style, color=colour, marker="o", markersize=3, label=label)
        step_axis(ax, table.step.to_numpy())
        legend_below(ax)
    share_axis(accuracy, "accuracy")
    share_axis(energy, "share of logit energy")
    deviation.set_ylabel("deviation loss $d_L(H)$")

    values, modes = np.stack([each.amplitude for each in spectra], axis=1), spectra[0].index
    largest = max(np.abs(values).max(), 1e-12)
    image = amplitudes.pcolormesh(range(len(table)), modes, values, cmap="RdBu", vmin=-largest, vmax=largest)
    shown = np.unique(np.linspace(0, len(table) - 1, 6).round().astype(int))
    amplitudes.set(xticks=shown, xticklabels=table.step.iloc[shown], xlabel="step (a column each)")
    mode_axis(amplitudes.yaxis, irreps)
    figure.colorbar(image, ax=amplitudes, label=_amplitude_label(latest), pad=0.02)
    return figure
