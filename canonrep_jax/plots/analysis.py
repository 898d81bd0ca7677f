"""Figures of logits that were made elsewhere. The model's own modes come first, since V* is one choice of many."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.measure.analysis import Analysis
from canonrep_jax.measure.subspace import Subspace
from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.style import COLOURS, GREY, key_below, legend_below, mode_axis, panels, require_table, step_axis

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
