"""Figures by mode and by position: of a run's `spectrum`, and of logits that were made elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from canonrep_jax.canonical.subsets import at_length, lengths_in
from canonrep_jax.canonical.subspace import Analysis, Subspace
from canonrep_jax.config.resolve import Config
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots import curves, style
from canonrep_jax.plots.style import BLUE, GREEN, GREY, RED, Panels, key_entry, mode_axis, share_axis, step_axis
from canonrep_jax.results.labels import describe, irreps_of, modes_by_seed
from canonrep_jax.results.loading import Result
from canonrep_jax.results.run_settings import has_positions

MAX_SEEDS = 5
BY_POSITION = "val_acc_by_position"
AMPLITUDE = r"held-out amplitude $\alpha_k$"
AMPLITUDE_WITH_NO_SPLIT = r"amplitude $\alpha_k$ over all pairs"


def mode_spectra(result: Result, *, axes: Panels = None) -> Figure:
    """Draw each mode's amplitude, and its share of the logits' and the features' energy, against the step.

    Args:
        result: A run whose task has a group.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with a row for each quantity, and a column for each of the first five seeds.
    """
    curves.require_modes(result)
    data = result.spectrum
    steps, modes, seeds = data["step"], data["mode"], data["seed"][:MAX_SEEDS]
    rows = {AMPLITUDE: data["amplitude"]}
    for name in ("logit", "residual"):
        if np.isfinite(energy := data[f"{name}_energy"]).any():
            rows[f"share of {name} energy"] = energy / np.maximum(np.nansum(energy, axis=-1, keepdims=True), 1e-30)

    marks = modes_by_seed(result)
    irreps = irreps_of(result, next(i for i, each in enumerate(marks) if each))
    title = f"{describe([result])[0]}\narrows mark the subspace's modes"
    if len(data["seed"]) > MAX_SEEDS:
        title += f"; the first {MAX_SEEDS} of {len(data['seed'])} seeds"
    size = (max(2.4 * len(seeds) + 1.4, 6.5), 2.5 * len(rows) + 1)
    figure, own = style.panels(len(rows), len(seeds), title, axes, size)
    style.keep_grid(figure)
    step_edges = np.concatenate([[0], (steps[1:] + steps[:-1]) / 2, [max(steps[-1], 1)]])
    mode_edges = np.append(modes, modes[-1] + 1) - 0.5
    for place, (label, values) in enumerate(rows.items()):
        row = own[place * len(seeds) : (place + 1) * len(seeds)]
        largest = np.nanmax(np.abs(values[:, :MAX_SEEDS]), initial=1e-12)
        signed = label == AMPLITUDE  # a memorizer's amplitudes are mostly negative
        norm = Normalize(-largest if signed else 0, largest)
        colours = "RdBu" if signed else "Blues"
        for i, ax in enumerate(row):
            image = ax.pcolormesh(step_edges, mode_edges, values[:, i].T, norm=norm, cmap=colours, rasterized=True)
            if marked := marks[i]:
                beside = ax.get_yaxis_transform()
                ax.plot([1.02] * len(marked), marked, "<", color=RED, ms=4, transform=beside, clip_on=False)
            step_axis(ax, steps)
            mode_axis(ax.yaxis, irreps)
            ax.tick_params(labelsize=8)
            if i:
                ax.set(yticks=[], ylabel="")
            if place < len(rows) - 1:
                ax.set(xticks=[], xlabel="")
        figure.colorbar(image, ax=row, label=label, pad=0.02)
    for ax, seed, marked in zip(own, seeds, marks, strict=False):
        ax.set_title(f"seed {seed}" if marked else f"seed {seed}: no group found", fontsize=10)
    return figure


def _alive_mean(by_seed: np.ndarray, axis: int) -> np.ndarray:
    return np.ma.masked_invalid(by_seed).mean(axis=axis).filled(np.nan)


def _positions_over_training(ax: Axes, result: Result) -> None:
    spectrum = result.spectrum
    shades = ScalarMappable(Normalize(1, spectrum["position"][-1]), "viridis")
    for position, accuracy in zip(spectrum["position"], _alive_mean(spectrum[BY_POSITION], axis=1).T, strict=True):
        ax.plot(spectrum["step"], accuracy, color=shades.to_rgba(position))
    ax.figure.colorbar(shades, ax=ax, label="position", ticks=MaxNLocator(integer=True))
    share_axis(ax, "held-out accuracy")
    curves.time_axis(ax, [result])


def _positions_at_the_end(ax: Axes, result: Result, colour: ColorType) -> None:
    """Draw a line along the positions that answer, and a dashed one with squares along the lengths of whole words."""

    def draw(x: Sequence[int] | np.ndarray, by_seed: np.ndarray, **look: Any) -> None:
        ax.plot(x, by_seed.T, color=colour, alpha=0.3, linewidth=0.8, marker="." if len(x) == 1 else "")
        ax.plot(x, _alive_mean(by_seed, axis=0), color=colour, **look)

    final = result.summary["final"]
    by_length = {length: final[at_length(length)] for length in lengths_in(final)}
    if BY_POSITION in result.spectrum:
        draw(result.spectrum["position"], result.spectrum[BY_POSITION][-1], marker="o", markersize=4)
    if by_length:
        if not (form := Config(**result.settings).form).mixed:
            by_length.setdefault(form.length, final["val_acc"])
        lengths = sorted(by_length)
        draw(lengths, np.array([by_length[x] for x in lengths], float).T, marker="s", linestyle="--", mfc="none")


def accuracy_by_position(
    results: Result | Iterable[Result], *, labels: Sequence[str] | None = None, axes: Panels = None
) -> Figure:
    """Draw the last held-out accuracy at each position of a word, and against the length of whole words.

    Args:
        results: One run on words, or several. Each has an answer at every position, or several lengths.
        labels: A name for each run. By default it is the settings in which they differ.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure. For a single run with an answer at every position, a second panel follows each through training.
    """
    listed = curves.as_list(results)
    if not all(has_positions(result.settings) for result in listed):
        raise SettingError("results", "each needs an answer at every position, mixed lengths or test_lengths")
    title, labels = curves.title_and_labels(listed, labels)
    if len(listed) == 1 and BY_POSITION in listed[0].spectrum:
        figure, (end, over_training) = style.panels(1, 2, title, axes, size=(10.8, 4))
        _positions_over_training(over_training, listed[0])
    else:
        figure, (end,) = style.panels(1, 1, title, axes, size=(7.5, 4))
    several = any(len(result.summary["seeds"]) > 1 for result in listed)
    key = [key_entry("each seed, and their mean in bold" if several else "one seed", linewidth=0.8)]
    if any(BY_POSITION in result.spectrum for result in listed):
        key.append(key_entry("a position of a word", marker="o", markersize=4))
    for result, label, colour in zip(listed, labels, style.palette(len(listed)), strict=True):
        _positions_at_the_end(end, result, colour)
        if label:
            key.append(key_entry(label, colour, linewidth=5))
    share_axis(end, "held-out accuracy at the end")
    if any(lengths_in(result.summary["final"]) for result in listed):
        key.append(key_entry("the end of a word of that length", linestyle="--", marker="s", markerfacecolor="none"))
        style.length_axis(end)
    else:
        end.set_xlabel("position")
        end.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.grid(end)
    style.key_below(figure, key, end)
    return figure


def analysis_spectrum(analysis: Analysis, subspace: Subspace, title: str = "", *, axes: Panels = None) -> Figure:
    """Draw the spectrum of any model's logits.

    Args:
        analysis: What `subspace.analyze` returned.
        subspace: That subspace, whose modes are marked.
        title: The figure's title.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure, with each mode's amplitude and its share of the logits' energy.
    """
    require_type("analysis", analysis, Analysis, "what analyze returns")
    require_type("subspace", subspace, Subspace, "a Subspace")
    table = analysis.spectrum
    modes = subspace.modes
    figure, (amplitudes, energy) = style.panels(1, 2, title, axes)
    share = table.logit_energy / max(table.logit_energy.sum(), 1e-30)
    for ax, values in ((amplitudes, table.amplitude), (energy, share)):
        for active, colour, label in ((True, BLUE, "the model's active irreps"), (False, GREY, "other modes")):
            if len(part := values[table.active == active]):
                ax.bar(part.index, part, color=colour, label=label)
        at_top = ax.get_xaxis_transform()
        ax.plot(modes, [1.02] * len(modes), "v", color=RED, ms=5, transform=at_top, clip_on=False, label="the subspace")
        mode_axis(ax.xaxis, subspace.task.irreps)
    amplitudes.set_ylabel(AMPLITUDE if analysis.knows_split else AMPLITUDE_WITH_NO_SPLIT)
    energy.set_ylabel("share of logit energy")
    style.key_below(figure, energy.get_legend_handles_labels()[0], energy)
    return figure


def analysis_series(
    analyses: Mapping[int, Analysis], subspace: Subspace, title: str = "", *, axes: Panels = None
) -> Figure:
    """Draw how any model's logits change through training.

    Args:
        analyses: What `subspace.analyze` returned, by the step.
        subspace: That subspace.
        title: The figure's title.
        axes: Four panels to draw on, in place of a new figure.

    Returns:
        The figure, with the accuracy, the energy in the subspace, the deviation loss and the amplitudes.
    """
    require_type("analyses", analyses, Mapping, "a dict from steps to what analyze returns")
    require_type("subspace", subspace, Subspace, "a Subspace")
    table = pd.DataFrame([{"step": step} | analyses[step].metrics for step in sorted(analyses)])
    style.require_table("analyses", table)
    knows_split = analyses[max(analyses)].knows_split
    if any(each.knows_split != knows_split for each in analyses.values()):
        raise SettingError("analyses", "only some were given a train_mask, so they do not measure the same")
    figure, (accuracy, energy, deviation, amplitudes) = style.panels(2, 2, title, axes, size=(10.8, 8.6))

    def line(ax: Axes, metric: str, label: str, colour: str, dashes: str = "-") -> None:
        if table[metric].notna().any():
            ax.plot(table.step, table[metric], dashes, color=colour, marker="o", markersize=3, label=label)

    if knows_split:
        line(accuracy, "val_acc", "held-out", BLUE)
        line(accuracy, "train_acc", "training", BLUE, "--")
    else:
        line(accuracy, "population_acc", "all pairs", BLUE)
    line(energy, "learned_energy_in_subspace", "in its own active irreps", BLUE)
    line(energy, "canonical_energy", "in the canonical form (held-out)", GREEN)
    line(energy, "energy_in_subspace", "in the subspace", RED, "--")
    line(deviation, "learned_deviation_loss", "from its own active irreps", BLUE)
    line(deviation, "deviation_loss", "from the subspace", RED, "--")
    for ax in (accuracy, energy, deviation):
        step_axis(ax, table.step.to_numpy())
        style.legend_below(ax)
    share_axis(accuracy, "accuracy")
    share_axis(energy, "share of logit energy")
    deviation.set_ylabel("deviation loss $d_L(H)$")

    values = pd.concat([analyses[step].spectrum.amplitude for step in table.step], axis=1)
    largest = max(np.abs(values.to_numpy()).max(), 1e-12)
    image = amplitudes.pcolormesh(range(len(table)), values.index, values, cmap="RdBu", vmin=-largest, vmax=largest)
    shown = np.unique(np.linspace(0, len(table) - 1, 6).round().astype(int))
    amplitudes.set(xticks=shown, xticklabels=table.step.iloc[shown], xlabel="step (a column each)")
    mode_axis(amplitudes.yaxis, subspace.task.irreps)
    figure.colorbar(image, ax=amplitudes, label=AMPLITUDE if knows_split else AMPLITUDE_WITH_NO_SPLIT, pad=0.02)
    return figure
