"""Figures of what the functions of `circuits` return for one snapshot."""

import math
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter

from canonrep_jax.circuits.fourier import BLOB
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.style import COLOURS, GREY, key_below, panels, require_table, step_axis

BLUE, RED, GREEN = COLOURS[:3]
MAX_CIRCLES = 12
MAX_HEADS = 16
MAX_PARTS = 12  # of a kind and layer, in the figure of ablations
WEIGHTS = {"embedding": "embeddings", "readout": "readout", "logits": "logits"}


def irrep_axis(axis: Any, names: pd.Series) -> None:
    """`names` is indexed by mode. A cyclic group's are the frequencies."""
    frequencies = bool(names.astype(str).str.isdigit().all())
    evenly = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axis.set_major_locator(evenly if frequencies else FixedLocator(list(names.index), nbins=12))
    axis.set_major_formatter(lambda k, _: str(int(k)) if frequencies else names.get(int(k), ""))
    axis.set_label_text("frequency $k$" if frequencies else "irrep")


def _key(table: pd.DataFrame) -> str:
    """The column that marks the irreps to look at."""
    return "chosen" if "chosen" in table else "active"


def weight_spectra(spectra: pd.DataFrame, *, axes: Any = None) -> Figure:
    """From `circuits.spectra`: a panel each for the embeddings, the readout and the logits."""
    require_table("spectra", spectra, "mode", "irrep", "active", *WEIGHTS)
    figure, own = panels(1, len(WEIGHTS), "", axes, size=(12, 3.3))
    key = _key(spectra)
    for ax, (column, title) in zip(own, WEIGHTS.items(), strict=True):
        ax.bar(spectra["mode"], spectra[column].fillna(0), color=np.where(spectra[key], BLUE, GREY))
        ax.set_title(title + " (the model does not sow it)" * bool(spectra[column].isna().all()), fontsize=10)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        irrep_axis(ax.xaxis, spectra.set_index("mode").irrep)
    own[0].set_ylabel("share of the squared norm")
    key_below(figure, [Patch(color=BLUE, label=f"{key} irreps"), Patch(color=GREY, label="others")], own[0])
    return figure


def _plane_title(irrep: str, points: pd.DataFrame) -> str:
    name = f"k = {irrep}" if irrep.isdigit() else f"irrep {irrep}"
    if "share" not in points:
        return name
    share = points.share.iloc[0]
    return f"{name}: a blob, {share:.0%}" if share < BLOB else f"{name}: {share:.0%}"


def circles(table: pd.DataFrame, *, axes: Any = None) -> Figure:
    """From `circuits.circles`: a panel for each of the first twelve irreps, with its share of that plane."""
    require_table("table", table, "irrep", "x", "y", "character")
    planes = list(table.groupby("irrep", sort=False))
    shown, title = planes[:MAX_CIRCLES], f"the first {MAX_CIRCLES} of {len(planes)}" * (len(planes) > MAX_CIRCLES)
    columns = len(shown) if len(shown) <= 6 else math.ceil(len(shown) / 2)
    rows = math.ceil(len(shown) / columns)
    figure, own = panels(
        rows, columns, title, axes, size=(max(2 * columns, 3) + 1.2, 2.3 * rows + 0.3), count=len(shown)
    )
    for ax, (name, points) in zip(own, shown, strict=True):
        dots = ax.scatter(points.x, points.y, c=points.character, cmap="viridis", vmin=-1, vmax=1, s=10, linewidths=0)
        reach = 1.1 * max(points[["x", "y"]].abs().max().max(), 1e-30)
        ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])
        ax.set_title(_plane_title(str(name), points), fontsize=10)
        ax.spines[:].set(visible=True, color="#CCCCCC")
    figure.colorbar(dots, ax=own, label="χ(g) / χ(e)", shrink=0.8, pad=0.02, ticks=[-1, 0, 1])
    return figure


def neuron_irreps(neurons: pd.DataFrame, *, axes: Any = None) -> Figure:
    """From `circuits.neurons`: a panel per layer, with a dot for each neuron that varies. Unchosen ones are grey."""
    require_table("neurons", neurons, "layer", "mode", "irrep", "share", "variance")
    layers = list(neurons.groupby("layer"))
    columns = min(len(layers), 2)
    figure, own = panels(math.ceil(len(layers) / columns), columns, "", axes, count=len(layers))
    for ax, (layer, every) in zip(own, layers, strict=True):
        alive = every[every["mode"] > 0]
        spread = np.random.RandomState(0).uniform(-0.3, 0.3, len(alive))
        sizes = 3 + 22 * np.sqrt(alive.variance / alive.variance.max())
        colours = np.where(alive.chosen, BLUE, GREY) if "chosen" in alive else BLUE
        ax.scatter(alive["mode"] + spread, alive.share, sizes, colours, alpha=0.45, linewidths=0)
        counts = f"{(alive.share > 0.85).sum()} of {len(every)} neurons over 85%"
        ax.set_title(
            f"layer {layer}: {counts}" + f", {len(every) - len(alive)} constant" * (len(alive) < len(every)),
            fontsize=10,
        )
        ax.set_xlim(0, max(neurons["mode"].max(), 1) + 1)
        share_axis(ax, "variance that the dominant irrep explains")
        irrep_axis(ax.xaxis, neurons[neurons["mode"] > 0].groupby("mode").irrep.first())
    return figure


def attention_maps(
    maps: Float[np.ndarray, "layer head 2 n n"], order: Int[np.ndarray, " n"] | None = None, *, axes: Any = None
) -> Figure:
    """From `circuits.attention`: two panels for each of the last sixteen heads. `order` rearranges the elements."""
    require_type("maps", maps, np.ndarray, "what circuits.attention returns")
    if maps.ndim != 5 or not maps.size:
        raise SettingError("maps", f"its shape is {maps.shape}, so there is no attention to draw")
    heads = list(np.ndindex(maps.shape[:2]))
    shown, title = heads[-MAX_HEADS:], f"the last {MAX_HEADS} of {len(heads)} heads" * (len(heads) > MAX_HEADS)
    columns, order = min(len(shown), 4), np.arange(maps.shape[-1]) if order is None else order
    blocks = [shown[first : first + columns] for first in range(0, len(shown), columns)]
    cells = [(*head, to) for block in blocks for to in (0, 1) for head in block]
    figure, own = panels(
        2 * len(blocks), columns, title, axes, size=(2.9 * columns + 0.4, 4.6 * len(blocks)), count=len(cells)
    )
    for ax, (layer, head, to) in zip(own, cells, strict=True):
        image = ax.imshow(
            maps[layer, head, to][np.ix_(order, order)], cmap="magma", origin="lower", interpolation="nearest"
        )
        ax.set(xlabel="b", ylabel="a", xticks=[], yticks=[])
        ax.set_title(f"layer {layer}, head {head}, to {'ab'[to]}", fontsize=9)
        figure.colorbar(image, ax=ax, pad=0.03, shrink=0.85, format="%.2g").ax.tick_params(labelsize=7)
    return figure


def _part_label(row: Any) -> str:
    if row.kind == "irrep":
        return f"all {row.part} irreps" if row.part in ("active", "chosen") else f"irrep {row.part}"
    if row.kind == "head":
        return f"layer {row.layer}, head {row.part}"
    neurons = "neuron" if row.size == 1 else "neurons"
    which = f"other {neurons}" if row.part == "others" else f"{neurons} of {row.part}"
    return f"layer {row.layer}, {row.size} {which}"


def _parts_shown(ablations: pd.DataFrame) -> pd.DataFrame:
    """Of the irreps, the active or chosen ones, and the one other whose removal hurts most."""
    marked = ablations[_key(ablations)].fillna(True).astype(bool)
    worst_other = ablations[~marked].nlargest(1, "removed_loss")
    rest = ablations[marked & (ablations.part != "all")]
    largest = rest.sort_values("removed_loss").groupby(["kind", "layer"], dropna=False).tail(MAX_PARTS).sort_index()
    labelled = [
        part.assign(label=[_part_label(row) + note for row in part.itertuples()])
        for part, note in ((largest, ""), (worst_other, ", the worst other"))
    ]
    both = pd.concat([part for part in labelled if len(part)])
    return both.loc[sorted(both.index, key=lambda i: both.kind[i] != "irrep")]


def _dots(ax: Axes, parts: pd.DataFrame, quantity: str, whole: float) -> None:
    places = np.arange(len(parts))
    ax.axvline(whole, color=GREY, linewidth=0.8)
    ax.plot(parts[f"removed_{quantity}"], places, "x", color=RED)
    ax.plot(parts[f"alone_{quantity}"], places, "o", color=BLUE, markerfacecolor="none")
    for boundary in np.flatnonzero(parts.kind.to_numpy()[1:] != parts.kind.to_numpy()[:-1]):
        ax.axhline(boundary + 0.5, color="#CCCCCC", linewidth=0.8)
    ax.set_ylim(len(parts) - 0.5, -0.5)
    ax.grid(axis="y", alpha=0.25, linewidth=0.5)


def ablation_losses(ablations: pd.DataFrame, *, axes: Any = None) -> Figure:
    """From `circuits.ablations`: the loss and the accuracy, for the twelve parts of each kind that matter most."""
    require_table("ablations", ablations, "kind", "part", "active", "removed_loss", "alone_loss")
    parts, whole = _parts_shown(ablations), ablations[ablations.part == "all"].iloc[0]
    figure, (loss, accuracy) = panels(1, 2, "", axes, size=(11, 0.2 * len(parts) + 1.2))
    _dots(loss, parts, "loss", whole.alone_loss)
    loss.axvline(whole.removed_loss, color=GREY, linewidth=0.8, linestyle=":")
    loss.set(xscale="log", xlabel="cross-entropy over all pairs")
    loss.set_yticks(range(len(parts)), parts.label, fontsize=8)
    _dots(accuracy, parts, "acc", whole.alone_acc)
    accuracy.set(xlim=(-0.03, 1.03), xlabel="accuracy over all pairs")
    accuracy.set_yticks(range(len(parts)), [""] * len(parts))
    accuracy.xaxis.set_major_formatter(PercentFormatter(1))
    key = [
        Line2D([], [], color=RED, marker="x", linestyle="", label="removed"),
        Line2D([], [], color=BLUE, marker="o", markerfacecolor="none", linestyle="", label="kept alone"),
        Line2D([], [], color=GREY, linewidth=0.8, label="the whole model"),
        Line2D([], [], color=GREY, linewidth=0.8, linestyle=":", label="a uniform guess"),
    ]
    key_below(figure, key, accuracy)
    return figure


SHADES = ("#FBE9D5", "#E3EFF8", "#DFF2E9")  # of the three phases
PARTS = {"train": ("training", GREY, "--"), "val": ("held-out", BLUE, "-")}
ALL_PAIRS = {"population": ("all pairs", BLUE, "-")}  # for a model whose split is not known
MEASURES = {"val_restricted_loss": ("held-out restricted loss", GREEN), "excluded_loss": ("excluded loss", RED)}


def training_phases(
    progress: pd.DataFrame, phases: pd.DataFrame | None = None, curves: pd.DataFrame | None = None, *, axes: Any = None
) -> Figure:
    """From `circuits.progress` and `circuits.phases`: the losses, and the accuracies under them.

    `curves` are the seed's rows of the run's `metrics`, which have every evaluation and not only the snapshots.
    """
    require_table("progress", progress, "step", "restricted_loss")
    parts = ALL_PAIRS if "population_acc" in progress and "val_acc" not in progress else PARTS
    columns = [f"{part}_{quantity}" for quantity in ("acc", "loss") for part in parts]
    curves = require_table("curves", progress if curves is None else curves, "step", *columns)
    figure, own = panels(2, 1, "", axes, size=(10, 5.6))
    loss, accuracy = own
    for ax, quantity in ((loss, "loss"), (accuracy, "acc")):
        for part, (label, colour, style) in parts.items():
            ax.plot(curves.step, curves[f"{part}_{quantity}"], style, color=colour, label=label)
    for name, (label, colour) in MEASURES.items():
        if name in progress and progress[name].notna().any():
            loss.plot(progress.step, progress[name], "o-", color=colour, ms=3, label=label)
    key, last = loss.get_legend_handles_labels()[0], curves.step.max()
    for (phase, begins, ends), shade in zip(
        () if phases is None else phases.itertuples(index=False), SHADES, strict=False
    ):
        span = f"from {begins}" if pd.isna(ends) else f"{begins} to {ends}" if ends > begins else "skipped"
        key.append(Patch(color=shade, label=f"{phase}: {span}"))
        for ax in own:
            ax.axvspan(begins, last if pd.isna(ends) else ends, color=shade, linewidth=0, zorder=0)
    loss.set(yscale="log", ylabel="cross-entropy")
    share_axis(accuracy, "accuracy")
    for ax in own:
        step_axis(ax, curves.step.to_numpy(), linear=True)
    loss.set_xlabel("")
    key_below(figure, key, loss)
    return figure


def spectra_by_step(spectra: pd.DataFrame, *, axes: Any = None) -> Figure:
    """From several snapshots' `circuits.spectra`, joined and with a column `step`: the embeddings, and the readout."""
    require_table("spectra", spectra, "step", "mode", "irrep", "embedding", "readout")
    figure, own = panels(1, 2, "", axes)
    for ax, (name, title) in zip(own, (("embedding", "embeddings"), ("readout", "readout")), strict=True):
        shares = spectra.pivot(index="mode", columns="step", values=name).fillna(0)
        image = ax.pcolormesh(range(shares.shape[1]), shares.index, shares, cmap="Blues", vmin=0, rasterized=True)
        every = -(-shares.shape[1] // 7)
        ax.set_xticks(range(shares.shape[1])[::every], shares.columns[::every])
        ax.set_xlabel("step (a column per snapshot)")
        ax.set_title(title, fontsize=10)
        irrep_axis(ax.yaxis, spectra.groupby("mode").irrep.first())
        figure.colorbar(image, ax=ax, label="share of the squared norm", pad=0.02)
    return figure
