"""Online SGD needs about d^max(leap - 1, 1) samples, where a kernel needs d^degree."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.linalg import cholesky, solve_triangular

from boolean_study import shared
from boolean_study.shared import Outcome, Request, Train, energy, exponent
from canonrep_jax import Result
from canonrep_jax.boolean import analyze
from common import Finding, of
from drawing import BLUE, COLOURS, legends, panels

TARGETS = ("staircase:3", "parity:3")
DIMENSIONS = (8, 12, 16, 24, 32, 48, 64)
GOAL = 0.1  # of E[f²]
BATCH = 4  # small, so that the noise of the samples sets the pace
RATES = (2, 1, 0.5, 0.25)  # times batch / d
MAX_KERNEL_SAMPLES = 7000
KERNEL_TESTS = 512  # points
RIDGE = 1e-8  # of the kernel's diagonal: enough for repeated points
TOLERANCE = 0.5  # of an exponent


def tuned_run(asked: Request, train: Train, f: str, d: int, label: str) -> Result:
    """Train at the rate that is fastest for a seed that is not reported. A slower rate gets no longer than it took."""
    network: dict[str, Any] = {"model": "mean_field", "width": asked.one("width", 128), "batch_size": BATCH}
    config = asked.config(200_000, f=f, d=d, **network, lr=0, goal=GOAL * energy(f), eval_points=2048)
    config = dataclasses.replace(config, eval_every=min(10 * d, config.steps))
    spare_seed = asked.seed + asked.num_seeds
    best = RATES[-1]
    steps = config.steps
    for rate in RATES:
        trial = dataclasses.replace(config, lr=rate * BATCH / d, seed=spare_seed, num_seeds=1, steps=steps)
        (solved,) = train(f"tuning-{label}-rate{rate:g}", trial).summary["solved_step"]
        if solved and solved < steps:
            best, steps = rate, solved
    return train(label, dataclasses.replace(config, lr=best * BATCH / d, eval_every=max(steps // 40, 1)))


def kernel_losses(f: str, tests: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the test loss of regression on the kernel (1 + x·y / d)^degree, after each of the samples.

    With K = LLᵀ, the prediction from the first n samples is the first n terms of (L⁻¹k)·(L⁻¹y), so one
    factorization gives the whole curve.
    """
    kernel = ((1 + samples @ np.vstack([tests, samples]).T / samples.shape[1]) / 2) ** analyze(f)["degree"]
    between, gram = np.hsplit(kernel, [len(tests)])
    gram[np.diag_indices(len(samples))] += RIDGE
    right_sides = np.column_stack([shared.values_at(f, samples), between])
    solved = solve_triangular(cholesky(gram, lower=True), right_sides, lower=True)
    predictions = np.cumsum(solved[:, :1] * solved[:, 1:], axis=0)
    return np.square(predictions - shared.values_at(f, tests)).mean(axis=1)


def measure(f: str, d: int, run: Result) -> list[dict[str, Any]]:
    """Count the samples that each learner and seed needs: infinitely many if it does not get there."""
    rows = []
    for seed, step in zip(run.summary["seeds"], run.summary["solved_step"], strict=True):
        needed = np.inf if step is None else step * BATCH
        rows.append({"d": d, "learner": "network", "seed": seed, "samples": needed, "lr": run.settings["lr"]})
    # The kernel has a feature for each monomial up to the degree, and needs about as many samples.
    samples = round(1.1 * sum(math.comb(d, k) for k in range(analyze(f)["degree"] + 1))) + 200
    for seed in run.summary["seeds"] if samples <= MAX_KERNEL_SAMPLES else ():
        points = np.where(np.random.RandomState(seed).random_sample((KERNEL_TESTS + samples, d)) < 0.5, -1.0, 1.0)
        reached = kernel_losses(f, points[:KERNEL_TESTS], points[KERNEL_TESTS:]) <= GOAL * energy(f)
        needed = reached.argmax() + 1 if reached.any() else np.inf
        rows.append({"d": d, "learner": "kernel", "seed": seed, "samples": needed})
    return rows


def finite_medians(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("d").samples.median().replace(np.inf, np.nan).dropna()


def draw_scaling(ax: Axes, table: pd.DataFrame, exponents: Mapping[str, int]) -> None:
    dimensions = table.d.unique()
    for (learner, predicted), colour in zip(exponents.items(), COLOURS, strict=False):
        own = table[table.learner == learner]
        if len(known := finite_medians(own)):
            label = f"{learner}: exponent {exponent(own, 'd', 'samples'):.2f}"
            shared.seeds_and_median(ax, own, "d", "samples", colour, label)
            line = known.iloc[-1] * (dimensions / known.index[-1]) ** predicted
            ax.plot(dimensions, line, "--", color=colour, linewidth=1, label=f"predicted: {predicted}")
    ax.set(yscale="log" if np.isfinite(table.samples).any() else "linear", ylabel="samples needed")
    shared.log_ticks(ax, dimensions, "d")


def finding(rows: pd.DataFrame, predicted: int) -> Finding:
    """Judge one learner's exponent."""
    if len(known := finite_medians(rows)) < 2:
        return Finding("Too few d were learned to fit an exponent", [])
    slope = exponent(rows, "d", "samples")
    text = f"The fitted exponent is {slope:.2f}, for d from {known.index.min()} to {known.index.max()}"
    if (failed := np.isinf(rows.samples)).any():
        text += f". {of(failed)} runs did not get there"
    return Finding(text, [abs(slope - predicted) <= TOLERANCE])


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    targets = [asked.f] if asked.f else TARGETS
    title = f"leap: online SGD on two layers, to a test loss of {GOAL:.0%} of E[f²]; {asked.num_seeds} seeds"
    figure, axes = panels(len(targets), 3, title)
    tables, findings = [], {}
    for i, f in enumerate(targets):
        theory = analyze(f)
        name = f"{shared.short(f)} (leap {theory['leap']})"
        rows = []
        for d in asked.dimensions(f, DIMENSIONS):
            run = tuned_run(asked, train, f, d, f"target{i}-d{d}")
            rows += measure(f, d, run)
        table = pd.DataFrame(rows).assign(f=f)
        tables.append(table)
        for learner, predicted in theory["sample_exponents"].items():
            claim = f"A {learner} needs d^{predicted} samples for {name}"
            findings[claim] = finding(table[table.learner == learner], predicted)

        loss, learned, scaling = axes[3 * i : 3 * i + 3]  # the first two are of the run with the largest d
        loss.plot(run.metrics.pivot(index="step", columns="seed", values="test_loss"), color=BLUE, alpha=0.6)
        loss.set(title=f"{name}, d = {d}", xlabel="step", ylabel="test loss of each seed", ylim=(0, 1.3 * energy(f)))
        shared.draw_coefficients(learned, run, theory["coefficients"])
        draw_scaling(scaling, table, theory["sample_exponents"])
    legends(axes)
    return Outcome(figure, pd.concat(tables), findings)
