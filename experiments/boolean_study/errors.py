"""Approximation, estimation and optimization error, for the polynomials up to a degree."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boolean_study import shared
from boolean_study.shared import Outcome, Request, Train
from canonrep_jax import Result
from canonrep_jax.boolean import analyze, parse_polynomial, training_points
from common import Finding, last_rows, of, span
from drawing import COLOURS, GREY, RED, legends, panels

TARGET = "0.2*x1 - 0.5*x1*x2 + 0.9*x2*x7*x8*x9"
MAX_D = 11  # so that the largest class has 2,048 monomials
SAMPLES = (250, 500, 1000, 2000, 4000)
MAIN_SAMPLES = 1000


def up_to_degree(d: int, degree: int) -> list[tuple[int, ...]]:
    return [S for k in range(degree + 1) for S in itertools.combinations(range(d), k)]


def decompose(f: str, degree: int, sample: np.ndarray, risk: float) -> dict[str, float]:
    """Split a trained model's risk in three.

    The steps lead from the target to the best polynomial of that degree, on to the least-squares fit of least norm,
    and on to the model. The last is negative where stopping early helps.
    """
    target = parse_polynomial(f)
    monomials = up_to_degree(sample.shape[1], degree)
    fit = np.linalg.lstsq(shared.characters(monomials, sample), shared.values_at(f, sample))[0]
    best = np.array([target.get(S, 0) for S in monomials], float)
    approximation = float(sum(c * c for S, c in target.items() if len(S) > degree))
    estimation = float(np.square(fit - best).sum())
    return {"approximation": approximation, "estimation": estimation, "optimization": risk - approximation - estimation}


def draw(f: str, d: int, table: pd.DataFrame, middle: int, full: Result) -> Figure:
    """Draw the errors by degree and by samples, and the coefficients of the `full` run, whose class holds f."""
    title = f"errors: SGD on the polynomials up to a degree, for {shared.short(f)}, d = {d}; a dot per seed"
    figure, axes = panels(1, 3, title)
    by_degree, by_samples, learned = axes
    for ax, own, x in (
        (by_degree, table[table.samples == MAIN_SAMPLES], "degree"),
        (by_samples, table[table.degree == middle], "samples"),
    ):
        shared.seeds_and_median(ax, own, x, "risk", "black", "their sum, the risk")
        for name, colour in zip(("approximation", "estimation", "optimization"), COLOURS, strict=False):
            shared.seeds_and_median(ax, own, x, name, colour, name)
        ax.plot(own.groupby(x).predicted_estimation.first(), "--", color=RED, label="estimation, predicted")
        ax.axhline(0, color=GREY, linewidth=0.6)
    by_degree.set(title=f"{MAIN_SAMPLES:,} samples", xlabel="the class's degree", ylabel="mean square error")
    by_degree.set_xticks(table.degree.unique())
    by_samples.set_title(f"degree {middle}")
    shared.log_ticks(by_samples, SAMPLES, "samples")
    shared.draw_coefficients(learned, full, analyze(f)["coefficients"])
    learned.set_title(f"degree {table.degree.max()}; the target's are dashed")
    legends(axes)
    return figure


def findings(table: pd.DataFrame, middle: int) -> dict[str, Finding]:
    falling = table[table.degree == middle].groupby("samples").estimation.mean()
    means = table[table.approximation > 0].groupby(["degree", "samples"]).mean()
    ratios = means.estimation / means.predicted_estimation
    near = ratios.between(0.5, 2)
    return {
        "The estimation error falls with more samples": Finding(
            f"At degree {middle} its mean goes from {falling.iloc[0]:.2g} to {falling.iloc[-1]:.2g}, as the samples go "
            f"from {SAMPLES[0]} to {SAMPLES[-1]:,}",
            (np.diff(falling) < 0).tolist(),
        ),
        "It is about the approximation error times monomials / samples (our prediction)": Finding(
            f"Its mean is {span(ratios, '.2f')} times that; within a factor of two in {of(near)} conditions",
            near.tolist(),
        ),
        "Imperfect optimization adds to the risk": Finding(
            f"The optimization error is {span(table.optimization, '.2g')}. It is negative in "
            f"{of(table.optimization < 0)} runs, where SGD ends at a lower risk than the empirical minimizer",
            (table.optimization >= 0).tolist(),
        ),
    }


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen", "radius", "width")
    f = asked.f or TARGET
    d = asked.dimension(f, 1, MAX_D)
    degree = analyze(f)["degree"]
    middle = degree // 2
    conditions = [(k, MAIN_SAMPLES) for k in range(degree + 1)] + [(middle, n) for n in SAMPLES if n != MAIN_SAMPLES]
    rows, runs = [], {}
    for k, n in conditions:
        size = len(up_to_degree(d, k))
        rate = min(0.01, 16 / size)
        config = asked.config(1000, 20, f=f, d=d, samples=n, model="monomials", width=k, lr=rate, batch_size=64)
        runs[k, n] = train(f"degree{k}-samples{n}", config)
        for end in last_rows(runs[k, n]).itertuples():
            row = {"degree": k, "samples": n, "monomials": size, "seed": end.seed, "risk": end.cube_loss}
            row |= decompose(f, k, training_points(config, end.seed), end.cube_loss)
            # Least squares on p orthonormal features, with the rest of f as noise, to first order in p / n.
            rows.append(row | {"predicted_estimation": row["approximation"] * size / n})
    table = pd.DataFrame(rows)
    return Outcome(draw(f, d, table, middle, runs[degree, MAIN_SAMPLES]), table, findings(table, middle))
