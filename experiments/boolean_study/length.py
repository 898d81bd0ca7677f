"""Length generalization: train on a Hamming ball, and test by weight."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from boolean_study import shared
from boolean_study.shared import CLOSE, FITTED, GOAL, MAX_WHOLE_CUBE, Outcome, Request, Train, energy
from canonrep_jax.boolean import analyze, parse_polynomial, truth_table
from common import Finding, last_rows, of, span
from drawing import COLOURS, legends, panels, share_axis

PANELS = {
    "acc_weight": ("weight: how many coordinates are -1", "share of points with the right sign", "linear"),
    "loss_weight": ("weight: how many coordinates are -1", "mean square error", "log"),
    "mass_degree": ("degree", "Fourier mass", "log"),
}


def predictions(f: str, d: int, theory: dict[str, Any]) -> pd.DataFrame:
    """Measure the minimum-degree interpolator as a run is measured, with a row for each weight or degree."""
    target = truth_table(parse_polynomial(f), range(d))
    g = truth_table({shared.variables_of(key): c for key, c in theory["interpolator"].items()}, range(d))
    points = pd.DataFrame({"acc_weight": g * target > 0, "loss_weight": np.square(g - target)})
    by_weight = points.groupby(np.bitwise_count(np.arange(2**d))).mean()
    return by_weight.assign(mass_degree=pd.Series(theory["mass_by_degree"]))


def findings(table: pd.DataFrame, f: str) -> dict[str, Finding]:
    fitted = table[table.seen_loss <= FITTED * energy(f)]
    close = fitted.interpolator_distance <= CLOSE**2 * np.maximum(fitted.interpolator_gotu_mse, energy(f))
    return {
        "A network that fits a Hamming ball fails outside it": Finding(
            f"{len(fitted)} of {len(table)} runs fit their ball, for radii {span(table.radius, 'd')}. Outside it "
            f"their loss is {span(fitted.gotu_mse, '.2g')}, where E[f²] is {energy(f):g}",
            (fitted.gotu_mse > 0.5 * energy(f)).tolist(),
        ),
        "Its signs are wrong at the same weights as the minimum-degree interpolator's": Finding(
            f"Over the unseen weights, their accuracies differ by {span(fitted.accuracy_gap, '.0%')} on average; by "
            f"under a tenth in {of(fitted.accuracy_gap < 0.1)} runs",
            (fitted.accuracy_gap < 0.1).tolist(),
        ),
        "Its values are that interpolator's": Finding(
            f"The interpolator has a loss of {span(table.interpolator_gotu_mse, '.2g')} outside. "
            f"{of(close)} runs are close to it",
            close.tolist(),
        ),
    }


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen")
    f = asked.f or "parity:15"
    d = asked.dimension(f, 1, MAX_WHOLE_CUBE)
    radii = sorted(asked.radius or {d * share // 15 for share in range(6, 11)})
    theories = {r: analyze(f, radius=r, d=d) for r in radii}  # which refuses a ball that leaves nothing unseen
    network = {"model": "mlp", "width": asked.one("width", 128), "optimizer": "adam", "lr": 1e-3, "batch_size": 128}
    title = f"length: an MLP on {shared.short(f)}, d = {d}; the median of {asked.num_seeds} seeds"
    figure, axes = panels(1, 3, f"{title}; the minimum-degree interpolator is dashed")
    tables = []
    for r, colour in zip(radii, cycle(COLOURS)):
        config = asked.config(8000, 16, f=f, d=d, radius=r, **network, goal=GOAL * energy(f), eval_points=2**d)
        end = last_rows(train(f"radius{r}", config))
        predicted = predictions(f, d, theories[r])
        gaps = [(end[f"acc_weight_{w}"] - predicted.acc_weight[w]).abs() for w in range(r + 1, d + 1)]
        error = theories[r]["gotu_mse"]
        tables.append(end.assign(radius=r, interpolator_gotu_mse=error, accuracy_gap=np.mean(gaps, axis=0)))
        for ax, (name, (x, y, scale)) in zip(axes, PANELS.items(), strict=True):
            medians = [end[f"{name}_{level}"].median() for level in range(d + 1)]
            line = predicted[name].where(predicted[name] > 1e-12) if scale == "log" else predicted[name]
            ax.plot(medians, "o-", color=colour, markersize=3, label=f"radius {r}")
            ax.plot(line, "--", color=colour, linewidth=1)
            ax.set(xlabel=x, ylabel=y, yscale=scale)
            ax.locator_params("x", integer=True)
    share_axis(axes[0], axes[0].get_ylabel())
    legends(axes)
    table = pd.concat(tables)
    return Outcome(figure, table, findings(table, f))
