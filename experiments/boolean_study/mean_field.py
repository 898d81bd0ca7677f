"""Online SGD on a sparse target follows dynamics in which d does not appear."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from boolean_study import shared
from boolean_study.shared import Outcome, Request, Train, energy
from canonrep_jax import Result, SettingError, plots
from canonrep_jax.boolean import analyze, parse_polynomial, truth_table
from common import Finding, of
from drawing import BANDS, BLUE, COLOURS, RED, legends, panels

DIMENSIONS = (10, 40, 160)
MAX_SUPPORT = 8  # the dynamics visit every point of its cube
TIME_STEP = 0.25
TOLERANCE = 0.1  # of E[f²]
SHIFT = 0.5  # the activation of mean_field_sigmoid is σ(x - 0.5)
PARTICLES = 64
NODES = 20  # of the Gauss-Hermite rule


class Particles(NamedTuple):
    a: np.ndarray  # [particles]: the output weight
    u: np.ndarray  # [particles, P]: the weights on the support
    s: np.ndarray  # [particles]: the norm of the others


def cube(size: int) -> np.ndarray:
    return np.array(list(itertools.product([1.0, -1.0], repeat=size)))


def drift(target: np.ndarray, particles: Particles) -> tuple[np.ndarray, Particles]:
    """Return the prediction at each z of {±1}^P, and each particle's velocity.

    Off the support, w·x is s·G with G standard normal. With q = u·z + sG and the residual r, da = E[r σ(q)],
    du = a E[r σ'(q) z] and ds = a E[r σ'(q) G].
    """
    a, u, s = particles
    z = cube(u.shape[1])
    G, weights = hermegauss(NODES)
    weights /= weights.sum()
    sigma = expit((u @ z.T)[:, :, None] + np.outer(s, G)[:, None, :] - SHIFT)
    slope = sigma * (1 - sigma)
    activations = sigma @ weights
    prediction = a @ activations / len(a)
    r = (target - prediction) / len(z)
    du = a[:, None] * (slope @ weights @ (r[:, None] * z))
    return prediction, Particles(activations @ r, du, a * (slope @ (weights * G) @ r))


def dimension_free(f: str, steps: int) -> pd.DataFrame:
    """Integrate the limit of online SGD as d and the width grow, by Euler steps. Each step has a row."""
    polynomial = parse_polynomial(f)
    variables = sorted(set(itertools.chain(*polynomial)))
    target = truth_table(polynomial, variables)
    characters = shared.characters([[variables.index(i) for i in S] for S in polynomial], cube(len(variables)))
    quantiles = (2 * np.arange(PARTICLES) + 1) / PARTICLES - 1
    particles = Particles(quantiles, np.zeros((PARTICLES, len(variables))), np.ones(PARTICLES))
    rows = []
    for _ in range(steps + 1):
        prediction, velocity = drift(target, particles)
        sizes = [np.sqrt(np.square(particles.u).mean()), np.sqrt(np.square(particles.s).mean())]
        rows.append([np.square(prediction - target).mean(), *sizes, *(prediction @ characters / len(target))])
        particles = Particles(*(x + TIME_STEP * v for x, v in zip(particles, velocity, strict=True)))
    return pd.DataFrame(rows, columns=["test_loss", "support_weight", "other_norm", *analyze(f)["coefficients"]])


def draw(f: str, runs: Mapping[int, Result], limit: pd.DataFrame) -> Figure:
    d = max(runs)
    title = f"mean_field: {shared.short(f)}, width {runs[d].settings['width']}; {BANDS}"
    figure, axes = panels(1, 3, f"{title}; the dimension-free dynamics are dashed")
    loss, learned, weights = axes
    for (each, run), colour in zip(runs.items(), itertools.cycle(COLOURS)):
        plots.band(loss, run, "test_loss", colour, f"d = {each}")
    loss.plot(limit.test_loss, "k--", linewidth=1.2)
    loss.set(xlabel=f"step, of {TIME_STEP} in time", ylabel="test loss", ylim=(0, None))
    keys = list(analyze(f)["coefficients"])
    shared.draw_coefficients(learned, runs[d], dict.fromkeys(keys))
    for key, colour in zip(keys, COLOURS, strict=False):
        learned.plot(limit[key], "--", color=colour)
    learned.set_title(f"d = {d}")
    plots.band(weights, runs[d], "support_weight", BLUE, "on the support")
    plots.band(weights, runs[d], "other_weight", RED, "off the support")
    weights.plot(limit.support_weight[1:], "--", color=BLUE)
    weights.plot(limit.other_norm / np.sqrt(d), "--", color=RED)
    weights.set(title=f"d = {d}", xlabel="step", ylabel="root mean square of the weights", yscale="log")
    weights.set_ylim(0.1 / np.sqrt(d), None)
    legends(axes)
    return figure


def findings(table: pd.DataFrame, f: str) -> dict[str, Finding]:
    d = table.d.max()
    gap = (table.test_loss - table.predicted_loss).abs().fillna(np.inf) / energy(f)
    gaps = gap.groupby([table.d, table.seed]).max()
    listed = ", ".join(f"{gap:.0%} at d = {each}" for each, gap in gaps.groupby("d").median().items())
    end = table[table.d == d].query("step == step.max()")
    ratio = end.support_weight / end.other_weight
    return {
        "SGD follows the dimension-free dynamics": Finding(
            f"The largest gap in the loss over all steps, as a share of E[f²] and in the median seed, is {listed}. "
            f"At d = {d} it is under {TOLERANCE:.0%} in {of(gaps[d] <= TOLERANCE)} seeds",
            (gaps[d] <= TOLERANCE).tolist(),
        ),
        "The weights on the support drift away from the rest": Finding(
            f"At d = {d} they end {ratio.median():.0f} times as large; over three times in {of(ratio > 3)} seeds",
            (ratio > 3).tolist(),
        ),
    }


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    f = asked.f or "staircase:3"
    dimensions = asked.dimensions(f, DIMENSIONS)
    if (size := analyze(f)["support_size"]) > MAX_SUPPORT:
        raise SettingError("f", f"its {size} variables are over this experiment's limit of {MAX_SUPPORT}")
    network = {"model": "mean_field_sigmoid", "width": asked.one("width", 256), "lr": TIME_STEP, "eval_points": 2048}
    # The limit has no noise, so it needs time step · d / batch ≪ 1.
    runs = {d: train(f"d{d}", asked.config(800, 40, f=f, d=d, batch_size=8 * d, **network)) for d in dimensions}
    limit = dimension_free(f, runs[dimensions[-1]].summary["steps_done"])
    table = pd.concat(run.metrics.assign(d=d) for d, run in runs.items())
    table = table.assign(predicted_loss=table.step.map(limit.test_loss))
    columns = ["d", "seed", "step", "test_loss", "predicted_loss", "support_weight", "other_weight"]
    return Outcome(draw(f, runs, limit), table[columns], findings(table, f))
