"""Online SGD needs about d^max(leap - 1, 1) samples, where a kernel needs d^degree."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from canonrep_jax import Result
from canonrep_jax.boolean import polynomial, syntax
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.boolean.predictions import kernel_losses
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, energy
from canonrep_jax.studies.claims import Finding, of

TARGETS = ("staircase:3", "parity:3")
DIMENSIONS = (8, 12, 16, 24, 32, 48, 64)
GOAL = 0.1  # of E[f²]
BATCH = 4  # small, so that the noise of the samples sets the pace
RATES = (2, 1, 0.5, 0.25)  # times batch / d
MAX_KERNEL_SAMPLES = 7000
TOLERANCE = 0.5  # of an exponent


def tuned_run(asked: ExperimentSettings, train: Train, f: str, d: int, label: str) -> Result:
    """The rate is the fastest for a seed that is not reported. A slower one is given no longer than that took."""
    shared: dict[str, Any] = {"f": f, "d": d, "model": "mean_field", "width": asked.one("width", 128)}
    config = asked.config(200_000, **shared, lr=0, batch_size=BATCH, goal=GOAL * energy(f), eval_points=2048)
    config = dataclasses.replace(config, eval_every=min(10 * d, config.steps))
    best, steps = RATES[-1], config.steps
    for rate in RATES:
        trial = dataclasses.replace(config, lr=rate * BATCH / d, seed=config.seeds.stop, num_seeds=1, steps=steps)
        if (solved := train(f"tuning-{label}-rate{rate:g}", trial).summary["solved_step"][0]) and solved < steps:
            best, steps = rate, solved
    return train(label, dataclasses.replace(config, lr=best * BATCH / d, eval_every=max(steps // 40, 1)))


def kernel_rows(asked: ExperimentSettings, f: str, d: int) -> Iterator[dict[str, Any]]:
    """It has as many features as there are monomials up to the degree, and needs about as many samples."""
    target = syntax.polynomial(f)
    features = sum(math.comb(d, k) for k in range(polynomial.degree(target) + 1))
    if (samples := round(1.1 * features) + 200) <= MAX_KERNEL_SAMPLES:
        for seed in range(asked.seed, asked.seed + asked.num_seeds):
            reached = kernel_losses(target, d, samples, seed) <= GOAL * energy(f)
            yield {"learner": "kernel", "seed": seed, "samples": reached.argmax() + 1 if reached.any() else np.inf}


def measure(asked: ExperimentSettings, f: str, runs: Mapping[int, Result]) -> pd.DataFrame:
    """The samples that each learner and seed needs at each d: infinite if it does not get there."""
    rows = []
    for d, run in runs.items():
        for seed, step in zip(run.summary["seeds"], run.summary["solved_step"], strict=True):
            samples = np.inf if step is None else step * BATCH
            rows.append({"d": d, "learner": "network", "seed": seed, "samples": samples, "lr": run.settings["lr"]})
        rows += [{"d": d} | row for row in kernel_rows(asked, f, d)]
    return pd.DataFrame(rows).assign(f=f)


def finite_medians(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("d").samples.median().replace(np.inf, np.nan).dropna()


def draw_plateaus(loss: Axes, learned: Axes, run: Result, name: str) -> None:
    f = run.settings["f"]
    loss.plot(run.metrics.pivot(index="step", columns="seed", values="test_loss"), color=COLOURS[0], alpha=0.6)
    loss.set(title=f"{name}, d = {run.settings['d']}", xlabel="step", ylabel="test loss of each seed")
    loss.set_ylim(0, 1.3 * energy(f))
    drawing.coefficients(learned, run, list(map(key_of, target := syntax.polynomial(f))), target)


def draw_scaling(ax: Axes, table: pd.DataFrame, exponents: Mapping[str, int]) -> None:
    dimensions = table.d.unique()
    for (learner, predicted), colour in zip(exponents.items(), COLOURS, strict=False):
        if len(known := finite_medians(own := table[table.learner == learner])):
            label = f"{learner}: exponent {drawing.exponent(own, 'd', 'samples'):.2f}"
            drawing.seeds_and_median(ax, own, "d", "samples", colour, label)
            line = known.iloc[-1] * (dimensions / known.index[-1]) ** predicted
            ax.plot(dimensions, line, "--", color=colour, linewidth=1, label=f"predicted: {predicted}")
    ax.set(yscale="log" if np.isfinite(table.samples).any() else "linear", ylabel="samples needed")
    drawing.log_ticks(ax, dimensions, "d")


def finding(rows: pd.DataFrame, predicted: int) -> Finding:
    """Of one learner."""
    if len(known := finite_medians(rows)) < 2:
        return Finding("Too few d were learned to fit an exponent", [])
    slope = drawing.exponent(rows, "d", "samples")
    text = f"The fitted exponent is {slope:.2f}, for d from {known.index.min()} to {known.index.max()}"
    if (failed := np.isinf(rows.samples)).any():
        text += f". {of(failed)} runs did not get there"
    return Finding(text, [abs(slope - predicted) <= TOLERANCE])


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    targets = [asked.f] if asked.f else TARGETS
    title = f"leap: online SGD on two layers, to a test loss of {GOAL:.0%} of E[f²]; {asked.num_seeds} seeds"
    figure, axes = panels(len(targets), 3, title)
    tables, findings = [], {}
    for i, f in enumerate(targets):
        target = syntax.polynomial(f)
        name, exponents = f"{drawing.short(f)} (leap {polynomial.leap(target)[0]})", polynomial.sample_exponents(target)
        runs = {d: tuned_run(asked, train, f, d, f"target{i}-d{d}") for d in asked.dimensions(f, DIMENSIONS)}
        tables.append(table := measure(asked, f, runs))
        loss, learned, scaling = axes[3 * i : 3 * i + 3]
        draw_plateaus(loss, learned, runs[max(runs)], name)
        draw_scaling(scaling, table, exponents)
        for learner, predicted in exponents.items():
            claim = f"A {learner} needs d^{predicted} samples for {name}"
            findings[claim] = finding(table[table.learner == learner], predicted)
    drawing.finish(axes)
    return Outcome(figure, pd.concat(tables), findings)
