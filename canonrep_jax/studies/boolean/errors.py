"""Approximation, estimation and optimization error, for the polynomials up to a degree."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from canonrep_jax import Result
from canonrep_jax.boolean import polynomial, predictions, syntax
from canonrep_jax.boolean.data import training_points
from canonrep_jax.boolean.models import up_to_degree
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.plots.style import COLOURS, GREY, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, last
from canonrep_jax.studies.claims import Finding, of, span

TARGET = "0.2*x1 - 0.5*x1*x2 + 0.9*x2*x7*x8*x9"
MAX_D = 11  # so that the largest class has 2,048 monomials
SAMPLES = (250, 500, 1000, 2000, 4000)
MAIN_SAMPLES = 1000


def draw(f: str, table: pd.DataFrame, middle: int, full: Result) -> Figure:
    """`full` is the run whose class holds the target."""
    target, d, degrees = syntax.polynomial(f), full.settings["d"], range(table.degree.max() + 1)
    title = f"errors: SGD on the polynomials up to a degree, for {drawing.short(f)}, d = {d}; a dot per seed"
    figure, axes = panels(1, 3, title)
    by_degree, by_samples = table[table.samples == MAIN_SAMPLES], table[table.degree == middle]
    for ax, own, x in ((axes[0], by_degree, "degree"), (axes[1], by_samples, "samples")):
        for name, colour in zip(("risk", *predictions.Errors._fields), ("black", *COLOURS), strict=False):
            drawing.seeds_and_median(ax, own, x, name, colour, "their sum, the risk" if name == "risk" else name)
        ax.plot(own.groupby(x).predicted_estimation.first(), "--", color=COLOURS[1], label="estimation, predicted")
        ax.axhline(0, color=GREY, linewidth=0.6)
    axes[0].set(
        title=f"{MAIN_SAMPLES:,} samples", xlabel="the class's degree", ylabel="mean square error", xticks=degrees
    )
    axes[1].set_title(f"degree {middle}")
    drawing.log_ticks(axes[1], SAMPLES, "samples")
    drawing.coefficients(axes[2], full, list(map(key_of, target)), target)
    axes[2].set_title(f"degree {degrees[-1]}; the target's are dashed")
    drawing.finish(axes)
    return figure


def findings(table: pd.DataFrame, middle: int) -> dict[str, Finding]:
    by_samples = table[table.degree == middle]
    means = table[table.approximation > 0].groupby(["degree", "samples"]).mean()
    ratios, falling = means.estimation / means.predicted_estimation, by_samples.groupby("samples").estimation.mean()
    return {
        "The estimation error falls with more samples": Finding(
            f"At degree {middle} its mean goes from {falling.iloc[0]:.2g} to {falling.iloc[-1]:.2g}, as the samples go "
            f"from {SAMPLES[0]} to {SAMPLES[-1]:,}",
            (np.diff(falling) < 0).tolist(),
        ),
        "It is about the approximation error times monomials / samples (our prediction)": Finding(
            f"Its mean is {span(ratios, '.2f')} times that; "
            f"within a factor of two in {of(ratios.between(0.5, 2))} conditions",
            ratios.between(0.5, 2).tolist(),
        ),
        "Imperfect optimization adds to the risk": Finding(
            f"The optimization error is {span(table.optimization, '.2g')}. It is negative in "
            f"{of(table.optimization < 0)} runs, where SGD ends at a lower risk than the empirical minimizer",
            (table.optimization >= 0).tolist(),
        ),
    }


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen", "radius", "width")
    f = asked.f or TARGET
    target, d = syntax.polynomial(f), asked.dimension(f, 1, MAX_D)
    degrees = range(polynomial.degree(target) + 1)
    middle, rows, runs = degrees[-1] // 2, [], {}
    for k, n in dict.fromkeys([*((k, MAIN_SAMPLES) for k in degrees), *((middle, n) for n in SAMPLES)]):
        size = len(up_to_degree(d, k))
        config = asked.config(
            1000, 20, f=f, d=d, samples=n, model="monomials", width=k, lr=min(0.01, 16 / size), batch_size=64
        )
        runs[k, n] = train(f"degree{k}-samples{n}", config)
        for end in last(runs[k, n]).itertuples():
            errors = predictions.decompose(target, k, training_points(config, end.seed), end.cube_loss)
            # Least squares on p orthonormal features, with the rest of f as noise, to first order in p / n.
            predicted = errors.approximation * size / n
            rows.append(
                {"degree": k, "samples": n, "monomials": size, "seed": end.seed, "risk": end.cube_loss}
                | errors._asdict()
                | {"predicted_estimation": predicted}
            )
    table = pd.DataFrame(rows)
    return Outcome(draw(f, table, middle, runs[degrees[-1], MAIN_SAMPLES]), table, findings(table, middle))
