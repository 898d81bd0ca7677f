"""The manual's own figures. `make docs-figures` runs this, which takes about a minute."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from canonrep_jax import Config, canonical_subspace, circuits, cli, grid, make_task, plots, sweep, train


def subspace() -> Figure:
    """Draw the waves of V* for addition mod 113, and their sum."""
    modes = canonical_subspace(make_task("add", 113)).modes
    offsets = np.arange(-56, 57)
    waves = 2 * np.cos(2 * np.pi * np.outer(modes, offsets) / 113)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    apart, together = figure.subplots(1, 2)
    places = 5 * np.arange(len(modes))
    apart.plot(offsets, (waves + places[:, None]).T, color="#0072B2", linewidth=0.8)
    apart.set_yticks(places, [f"k = {k}" for k in modes])
    together.bar(offsets, waves.sum(axis=0), color=np.where(offsets, "#777777", "#0072B2"))
    for ax, title in ((apart, "The six modes of V*"), (together, "Their sum, as logits")):
        ax.set(title=title, xlabel="class minus the correct class, c − y")
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def figures(runs: Path) -> dict[str, Figure]:
    fast = Config.from_preset("fast", task="div", frac=0.1, diagnostics="rank,sharpness", out=runs / "fast")
    diagnosed = train(fast, figures=False)
    snapshot = diagnosed.snapshot(42)
    v_star = canonical_subspace(make_task("div", 113))
    tracking = train(Config.from_preset("tracking", out=runs / "tracking"), figures=False)
    heads = [circuits.heads(tracking.snapshot(42, step)).assign(step=step) for step in tracking.snapshot_steps]
    conditions = grid(preset="fast", task="div", p=59, frac=[0.03, 0.1, 0.3, 0.5], lam=[0, 0.01], steps=600)
    swept = sweep(conditions, out=runs / "sweep", figures=False)
    return {
        "subspace": subspace(),
        "diagnostics": plots.metric_curves(diagnosed, ["val_acc", "rank_embedding", "sharpness"]),
        "analysis": plots.analysis_spectrum(v_star.analyze(snapshot.logits(), snapshot.train_mask), v_star),
        "neurons": plots.neuron_irreps(circuits.neurons(snapshot)),
        "ablations": plots.ablation_losses(circuits.ablations(snapshot)),
        "heads": plots.head_irreps(pd.concat(heads, ignore_index=True)),
        "positions": plots.accuracy_by_position(tracking),
        "phases": plots.phase_diagram(swept),
        "critical": plots.critical_fractions(swept),
        "column": plots.at_width(plots.grok_steps(swept), 3.25),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        drawn = figures(Path(folder))
        cli.write_files("docs/figures", {f"{name}.png": figure for name, figure in drawn.items()}, ledger=None)
