"""Length generalization: train on a Hamming ball, and test by weight."""

from itertools import cycle

import numpy as np
import pandas as pd

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import MAX_WHOLE_CUBE
from canonrep_jax.boolean.data import by_weight_and_degree
from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, energy, last
from canonrep_jax.studies.claims import Finding, of, span

GOAL, FITTED = 1e-3, 0.05  # the seen loss, as a share of E[f²], at which a run stops and at which it counts
PANELS = {
    "acc_weight": ("weight: how many coordinates are -1", "share of points with the right sign"),
    "loss_weight": ("weight: how many coordinates are -1", "mean square error"),
    "mass_degree": ("degree", "Fourier mass"),
}


def findings(table: pd.DataFrame, f: str) -> dict[str, Finding]:
    fitted = table[table.seen_loss <= FITTED * energy(f)]
    fails = fitted.gotu_mse > 0.5 * energy(f)
    close = fitted.interpolator_distance <= 0.25**2 * np.maximum(fitted.interpolator_gotu_mse, energy(f))
    return {
        "A network that fits a Hamming ball fails outside it": Finding(
            f"{len(fitted)} of {len(table)} runs fit their ball, for radii {span(table.radius, 'd')}. Outside it "
            f"their loss is {span(fitted.gotu_mse, '.2g')}, where E[f²] is {energy(f):g}",
            fails.tolist(),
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


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen")
    f = asked.f or "parity:15"
    d = asked.dimension(f, 1, MAX_WHOLE_CUBE)
    radii = sorted(asked.radius or {d * share // 15 for share in range(6, 11)})
    Problem.read(f, radius=radii[-1], d=d).refuse_nothing_unseen()
    shared = {"f": f, "d": d, "model": "mlp", "width": asked.one("width", 128), "optimizer": "adam", "lr": 1e-3}
    title = f"length: an MLP on {drawing.short(f)}, d = {d}; the median of {asked.num_seeds} seeds"
    figure, axes = panels(1, 3, f"{title}; the minimum-degree interpolator is dashed")
    tables = []
    for r, colour in zip(radii, cycle(COLOURS)):
        config = asked.config(8000, 16, **shared, radius=r, batch_size=128, goal=GOAL * energy(f), eval_points=2**d)
        end = last(train(f"radius{r}", config))
        target, g = (poly.truth_table(each, range(d)) for each in (config.problem.f, config.problem.interpolator))
        predicted, outside = by_weight_and_degree(g[None], target), np.bitwise_count(np.arange(2**d)) > r
        gaps = [(end[f"acc_weight_{w}"] - predicted[f"acc_weight_{w}"][0]).abs() for w in range(r + 1, d + 1)]
        error = np.square(g - target)[outside].mean()
        tables.append(end.assign(radius=r, interpolator_gotu_mse=error, accuracy_gap=np.mean(gaps, axis=0)))
        for ax, name in zip(axes, PANELS, strict=True):
            columns = [f"{name}_{level}" for level in range(d + 1)]
            ax.plot(end[columns].median().to_numpy(), "o-", color=colour, markersize=3, label=f"radius {r}")
            line = np.array([predicted[column][0] for column in columns])
            ax.plot(
                line if name == "acc_weight" else np.where(line > 1e-12, line, np.nan), "--", color=colour, linewidth=1
            )
    for ax, (x, y) in zip(axes, PANELS.values(), strict=True):
        ax.set(xlabel=x, ylabel=y, yscale="linear" if ax is axes[0] else "log")
        ax.locator_params("x", integer=True)
    share_axis(axes[0], PANELS["acc_weight"][1])
    drawing.finish(axes)
    table = pd.concat(tables)
    return Outcome(figure, table, findings(table, f))
