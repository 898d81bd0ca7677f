"""Figures of one seed across its snapshots."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.inside import irrep_axis
from canonrep_jax.plots.style import COLOURS, GREY, key_below, panels, require_table, step_axis

BLUE, RED, GREEN = COLOURS[:3]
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
