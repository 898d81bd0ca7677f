"""Figures of what the functions of `circuits` find inside one model."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots import style
from canonrep_jax.plots.style import BLUE, GREEN, GREY, RED, Panels, key_entry, panels, require_table
from canonrep_jax.results.labels import BLOB

MAX_CIRCLES = 12
MAX_HEADS = 16
ELEMENT_TICKS = 3
MAX_PARTS = 12  # of a kind and layer, in the figure of ablations
WEIGHTS = {"embedding": "embeddings", "readout": "readout", "logits": "logits"}
SHADES = ("#FBE9D5", "#E3EFF8", "#DFF2E9")  # of the three phases
PARTS = {"train": ("training", GREY, "--"), "val": ("held-out", BLUE, "-")}
ALL_PAIRS = {"population": ("all pairs", BLUE, "-")}  # for a model whose split is not known
MEASURES = {"val_restricted_loss": ("held-out restricted loss", GREEN), "excluded_loss": ("excluded loss", RED)}


def _irrep_axis(axis: Axis, table: pd.DataFrame) -> None:
    """Label an axis of modes with the names of the table's irreps. A cyclic group's are the frequencies."""
    names = table.groupby("mode").irrep.first()
    frequencies = bool(names.astype(str).str.isdigit().all())
    evenly = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axis.set_major_locator(evenly if frequencies else FixedLocator(list(names.index), nbins=12))
    axis.set_major_formatter(lambda k, _: str(int(k)) if frequencies else names.get(int(k), ""))
    axis.set_label_text("frequency $k$" if frequencies else "irrep")


def weight_spectra(spectra: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw each irrep's share of the embeddings, the readout and the logits.

    Args:
        spectra: What `circuits.spectra` returns.
        axes: Three panels to draw on, in place of a new figure.

    Returns:
        The figure, in which the active or chosen irreps are blue.
    """
    require_table("spectra", spectra, "mode", "irrep", "active", *WEIGHTS)
    figure, own = panels(1, len(WEIGHTS), "", axes, size=(12, 3.3))
    key = "chosen" if "chosen" in spectra else "active"
    for ax, (column, title) in zip(own, WEIGHTS.items(), strict=True):
        ax.bar(spectra["mode"], spectra[column].fillna(0), color=np.where(spectra[key], BLUE, GREY))
        ax.set_title(f"{title} (the model does not sow it)" if spectra[column].isna().all() else title, fontsize=10)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        _irrep_axis(ax.xaxis, spectra)
    own[0].set_ylabel("share of the squared norm")
    style.key_below(figure, [Patch(color=BLUE, label=f"{key} irreps"), Patch(color=GREY, label="others")], own[0])
    return figure


def circles(table: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw the embeddings in each irrep's plane.

    Args:
        table: What `circuits.circles` returns.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with a panel for each of the first twelve irreps, which gives its share of that plane.
    """
    require_table("table", table, "irrep", "x", "y", "character")
    planes = list(table.groupby("irrep", sort=False))
    count = min(len(planes), MAX_CIRCLES)
    title = f"the first {count} of {len(planes)}" if count < len(planes) else ""
    rows = 1 if count <= 6 else 2
    columns = math.ceil(count / rows)
    figure, own = panels(rows, columns, title, axes, (max(2 * columns, 3) + 1.2, 2.3 * rows + 0.3), count)
    for ax, (irrep, points) in zip(own, planes, strict=False):
        dots = ax.scatter(points.x, points.y, c=points.character, cmap="viridis", vmin=-1, vmax=1, s=10, linewidths=0)
        reach = 1.1 * max(points[["x", "y"]].abs().max().max(), 1e-30)
        ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])
        name = f"k = {irrep}" if str(irrep).isdigit() else f"irrep {irrep}"
        if "share" in points:
            share = points.share.iloc[0]
            name += f": a blob, {share:.0%}" if share < BLOB else f": {share:.0%}"
        ax.set_title(name, fontsize=10)
        ax.spines[:].set(visible=True, color="#CCCCCC")
    figure.colorbar(dots, ax=own, label="χ(g) / χ(e)", shrink=0.8, pad=0.02, ticks=[-1, 0, 1])
    return figure


def neuron_irreps(neurons: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw each neuron's dominant irrep, against the share of its variance that this irrep explains.

    Args:
        neurons: What `circuits.neurons` returns.
        axes: A panel to draw on for each layer, in place of a new figure.

    Returns:
        The figure, with a dot for each neuron that varies. If irreps were chosen, the others' neurons are grey.
    """
    require_table("neurons", neurons, "layer", "mode", "irrep", "share", "variance")
    layers = list(neurons.groupby("layer"))
    figure, own = panels(math.ceil(len(layers) / 2), min(len(layers), 2), "", axes, count=len(layers))
    for ax, (layer, every) in zip(own, layers, strict=True):
        alive = every[every["mode"] > 0]
        spread = np.random.RandomState(0).uniform(-0.3, 0.3, len(alive))
        sizes = 3 + 22 * np.sqrt(alive.variance / alive.variance.max())
        colours = np.where(alive.chosen, BLUE, GREY) if "chosen" in alive else BLUE
        ax.scatter(alive["mode"] + spread, alive.share, sizes, colours, alpha=0.45, linewidths=0)
        title = f"layer {layer}: {(alive.share > 0.85).sum()} of {len(every)} neurons over 85%"
        constant = len(every) - len(alive)
        ax.set_title(f"{title}, {constant} constant" if constant else title, fontsize=10)
        ax.set_xlim(0, max(neurons["mode"].max(), 1) + 1)
        style.share_axis(ax, "variance that the dominant irrep explains")
        _irrep_axis(ax.xaxis, neurons[neurons["mode"] > 0])
    return figure


def attention_maps(
    maps: Float[np.ndarray, "layer head 2 n n"],
    order: Int[np.ndarray, " n"] | None = None,
    *,
    elements: Sequence[object] | np.ndarray | None = None,
    axes: Panels = None,
) -> Figure:
    """Draw each head's attention to a and to b, for every pair.

    Args:
        maps: What `circuits.attention` returns.
        order: The indices of the elements, in the order in which to show them.
        elements: Their names for the ticks, such as a snapshot's `classes`. By default the ticks show their indices.
        axes: The panels to draw on, in place of a new figure.

    Returns:
        The figure, with two panels for each of the last sixteen heads.
    """
    require_type("maps", maps, np.ndarray, "what circuits.attention returns")
    if maps.ndim != 5 or not maps.size:
        raise SettingError("maps", f"its shape is {maps.shape}, so there is no attention to draw")
    heads = list(np.ndindex(maps.shape[:2]))
    shown = heads[-MAX_HEADS:]
    title = f"the last {MAX_HEADS} of {len(heads)} heads" if len(heads) > MAX_HEADS else ""
    columns = min(len(shown), 4)
    cells = []
    for first in range(0, len(shown), columns):  # a row of attention to a, and under it the same heads' to b
        cells += [(*head, to) for to in (0, 1) for head in shown[first : first + columns]]
    rows = 2 * math.ceil(len(shown) / columns)
    figure, own = panels(rows, columns, title, axes, (2.9 * columns + 0.4, 2.3 * rows), len(cells))
    order = np.arange(maps.shape[-1]) if order is None else np.asarray(order)
    ticks = np.unique(np.linspace(0, len(order) - 1, ELEMENT_TICKS).round().astype(int))
    names = [style.plain(str(i if elements is None else elements[i])) for i in order[ticks]]
    for ax, (layer, head, to) in zip(own, cells, strict=True):
        values = maps[layer, head, to][np.ix_(order, order)]
        image = ax.imshow(values, cmap="magma", origin="lower", interpolation="nearest")
        ax.set(xlabel="b", ylabel="a")
        ax.set_xticks(ticks, names, fontsize=7, rotation=90 if max(map(len, names)) > 4 else 0)
        ax.set_yticks(ticks, names, fontsize=7)
        ax.set_title(f"layer {layer}, head {head}, to {'ab'[to]}", fontsize=9)
        figure.colorbar(image, ax=ax, pad=0.03, shrink=0.85, format="%.2g").ax.tick_params(labelsize=7)
    return figure


def _part_label(kind: str, layer: int, part: str, size: int) -> str:
    if kind == "irrep":
        return f"all {part} irreps" if part in ("active", "chosen") else f"irrep {part}"
    if kind == "head":
        return f"layer {layer:.0f}, head {part}"
    neurons = "neuron" if size == 1 else "neurons"
    if part == "others":
        return f"layer {layer:.0f}: {size:.0f} other {neurons}"
    return f"layer {layer:.0f}, irrep {part}: {size:.0f} {neurons}"


def _parts_shown(ablations: pd.DataFrame) -> pd.DataFrame:
    """Choose and label the rows. Of the irreps, they are the active or chosen ones, and the worst other to remove."""
    marked = ablations["chosen" if "chosen" in ablations else "active"].fillna(True).astype(bool)
    worst_other = ablations[~marked].nlargest(1, "removed_loss").index
    rest = ablations[marked & (ablations.part != "all")].sort_values("removed_loss")
    largest = rest.groupby(["kind", "layer"], dropna=False).tail(MAX_PARTS).index.sort_values()
    parts = ablations.loc[sorted([*largest, *worst_other], key=lambda i: ablations.kind[i] != "irrep")]
    parts = parts.assign(label=[_part_label(x.kind, x.layer, x.part, x.size) for x in parts.itertuples()])
    parts.loc[worst_other, "label"] += ", the worst other"
    return parts


def ablation_losses(ablations: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw the loss and the accuracy with each part of the model removed, and with it kept alone.

    Args:
        ablations: What `circuits.ablations` returns.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure, with the twelve parts of each kind and layer that matter most.
    """
    require_table("ablations", ablations, "kind", "part", "active", "removed_loss", "alone_loss")
    parts = _parts_shown(ablations)
    places = np.arange(len(parts))
    whole = ablations[ablations.part == "all"].iloc[0]
    figure, (loss, accuracy) = panels(1, 2, "", axes, size=(11, 0.2 * len(parts) + 1.2))
    style.keep_grid(figure, row_height=0.13 * len(parts) + 0.7)
    for ax, quantity in ((loss, "loss"), (accuracy, "acc")):
        ax.axvline(whole[f"alone_{quantity}"], color=GREY, linewidth=0.8)
        ax.plot(parts[f"removed_{quantity}"], places, "x", color=RED)
        ax.plot(parts[f"alone_{quantity}"], places, "o", color=BLUE, markerfacecolor="none")
        for boundary in np.flatnonzero(parts.kind.to_numpy()[1:] != parts.kind.to_numpy()[:-1]):
            ax.axhline(boundary + 0.5, color="#CCCCCC", linewidth=0.8)
        ax.set_ylim(len(parts) - 0.5, -0.5)
        style.grid(ax, "y")
    loss.axvline(whole.removed_loss, color=GREY, linewidth=0.8, linestyle=":")
    loss.set(xscale="log", xlabel="cross-entropy over all pairs")
    loss.set_yticks(places, parts.label, fontsize=8)
    accuracy.set(xlim=(-0.03, 1.03), xlabel="accuracy over all pairs", yticks=places, yticklabels=[])
    accuracy.xaxis.set_major_formatter(PercentFormatter(1))
    key = [
        key_entry("removed", RED, marker="x", linestyle=""),
        key_entry("kept alone", BLUE, marker="o", markerfacecolor="none", linestyle=""),
        key_entry("the whole model", linewidth=0.8),
        key_entry("a uniform guess", linewidth=0.8, linestyle=":"),
    ]
    style.key_below(figure, key, accuracy)
    return figure


def training_phases(
    progress: pd.DataFrame,
    phases: pd.DataFrame | None = None,
    curves: pd.DataFrame | None = None,
    *,
    axes: Panels = None,
) -> Figure:
    """Draw the progress measures against the step, over the three phases of grokking.

    Args:
        progress: What `circuits.progress` returns.
        phases: What `circuits.phases` returns.
        curves: The seed's rows of the run's `metrics`, which have every evaluation and not only the snapshots.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure, with the losses above the accuracies.
    """
    require_table("progress", progress, "step", "restricted_loss")
    parts = ALL_PAIRS if "population_acc" in progress and "val_acc" not in progress else PARTS
    curves = progress if curves is None else curves
    require_table("curves", curves, "step", *(f"{part}_acc" for part in parts), *(f"{part}_loss" for part in parts))
    figure, (loss, accuracy) = panels(2, 1, "", axes, size=(10, 5.6))
    for part, (label, colour, dashes) in parts.items():
        loss.plot(curves.step, curves[f"{part}_loss"], dashes, color=colour, label=label)
        accuracy.plot(curves.step, curves[f"{part}_acc"], dashes, color=colour, label=label)
    for name, (label, colour) in MEASURES.items():
        if name in progress and progress[name].notna().any():
            loss.plot(progress.step, progress[name], "o-", color=colour, ms=3, label=label)
    key, _ = loss.get_legend_handles_labels()
    spans = () if phases is None else phases.itertuples(index=False)
    for (phase, begins, ends), shade in zip(spans, SHADES, strict=False):
        words = f"from {begins}" if pd.isna(ends) else f"{begins} to {ends}" if ends > begins else "skipped"
        key.append(Patch(color=shade, label=f"{phase}: {words}"))
        for ax in (loss, accuracy):
            ax.axvspan(begins, curves.step.max() if pd.isna(ends) else ends, color=shade, linewidth=0, zorder=0)
    for ax in (loss, accuracy):
        style.step_axis(ax, curves.step.to_numpy(), linear=True)
    loss.set(yscale="log", ylabel="cross-entropy", xlabel="")
    style.share_axis(accuracy, "accuracy")
    style.key_below(figure, key, loss)
    return figure


def spectra_by_step(spectra: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw each irrep's share of the embeddings and of the readout, at each snapshot.

    Args:
        spectra: What `circuits.spectra` returns for several snapshots, joined and with a column `step`.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure, in whose maps a row is an irrep and a column is a snapshot.
    """
    require_table("spectra", spectra, "step", "mode", "irrep", "embedding", "readout")
    figure, own = panels(1, 2, "", axes)
    for ax, name in zip(own, ("embedding", "readout"), strict=True):
        shares = spectra.pivot(index="mode", columns="step", values=name).fillna(0)
        image = ax.pcolormesh(range(shares.shape[1]), shares.index, shares, cmap="Blues", vmin=0, rasterized=True)
        every = math.ceil(shares.shape[1] / 7)
        ax.set_xticks(range(shares.shape[1])[::every], shares.columns[::every])
        ax.set_xlabel("step (a column per snapshot)")
        ax.set_title(WEIGHTS[name], fontsize=10)
        _irrep_axis(ax.yaxis, spectra)
        figure.colorbar(image, ax=ax, label="share of the squared norm", pad=0.02)
    return figure
