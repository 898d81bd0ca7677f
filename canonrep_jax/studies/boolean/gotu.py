"""Generalization on the unseen: of all functions that fit the seen points, is the one of minimum degree learned?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from canonrep_jax import Result
from canonrep_jax.boolean.analysis import Problem, on_the_unseen
from canonrep_jax.boolean.config import MAX_WHOLE_CUBE
from canonrep_jax.boolean.polynomial import GOTU_EXAMPLES, difference, key_of
from canonrep_jax.errors import SettingError
from canonrep_jax.plots.style import panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, energy, last
from canonrep_jax.studies.claims import Finding

# Narrower than the published ones, which have 8,192 features, an MLP from 512, 65,536 neurons, and 12 blocks of 256.
MODELS: dict[str, dict[str, Any]] = {
    "random_features": {"width": 2048, "optimizer": "momentum", "lr": 0.1, "steps": 10_000, "evaluations": 100},
    "mlp": {"width": 128, "lr": 0.01, "steps": 8000, "evaluations": 80},
    "mean_field": {"width": 1024, "lr": 0.2, "steps": 2000, "evaluations": 200},
    "transformer": {"width": 32, "optimizer": "adam", "lr": 1e-4, "steps": 1500, "evaluations": 15},
}
# The published bias needs a small rate. A larger one is used only where that does not fit the seen points.
SECOND_TRY: dict[str, dict[str, Any]] = {"transformer": {"lr": 1e-3, "steps": 5000, "evaluations": 20}}
GOAL, FITTED = 1e-3, 0.05  # the seen loss, as a share of E[f²], at which a run stops and at which it counts
CLOSE = 0.25  # of the way from the interpolator to the target


def fit(asked: ExperimentSettings, train: Train, name: str, model: str, f: str, unseen: str, d: int) -> Result:
    settings = MODELS[model].copy()
    settings.update(f=f, d=d, unseen=unseen, model=model, batch_size=64, eval_points=4096)
    settings.update(width=asked.one("width", settings["width"]), goal=GOAL * energy(f))
    run = train(f"{name}-{model}", asked.config(**settings))
    if model in SECOND_TRY and not last(run).seen_loss.median() <= FITTED * energy(f):
        return train(f"{name}-{model}-again", asked.config(**settings | SECOND_TRY[model]))
    return run


def measure(run: Result, problem: Problem) -> pd.DataFrame:
    """A row per seed. The distance from the interpolator, on the unseen points, is in units of the target's."""
    assert problem.unseen
    end, gap = last(run), on_the_unseen(problem, problem.unseen)["gotu_mse"]
    misfit = end.seen_loss / energy(run.settings["f"])
    distance = np.sqrt(end.interpolator_distance / gap)
    return end.assign(
        lr=run.settings["lr"], interpolator_gotu_mse=gap, distance=distance, misfit=misfit, fitted=misfit <= FITTED
    )


def draw(ax: Axes, run: Result, problem: Problem, end: pd.DataFrame, name: str) -> None:
    changed = difference(problem.interpolator, problem.f)
    drawing.coefficients(ax, run, list(map(key_of, reversed(changed))), problem.interpolator)
    ax.set_title(f"{name}: distance {end.distance.median():.2f}" + ("" if end.fitted.all() else ", not fitted"))
    drawing.finish([ax])
    ax.legend().remove()


def finding(rows: pd.DataFrame) -> Finding:
    """Of one model."""
    parts = []
    for name, own in rows.groupby("target", sort=False):
        parts.append(f"{name} {own.distance.median():.2f}")
        if len(left_out := own[~own.fitted]):
            misfit = f"{left_out.misfit.median():.0%} of E[f²]"
            parts[-1] += f" (not counted: {len(left_out)} of {len(own)} seeds, which end at a seen loss of {misfit})"
    scale = f"where the target is at 1 and {CLOSE} is close"
    return Finding(
        f"Median distance from it on the unseen points, {scale}: {', '.join(parts)}",
        (rows.distance[rows.fitted] <= CLOSE).tolist(),
    )


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("radius")
    if (asked.f is None) != (asked.unseen is None):
        raise SettingError("unseen" if asked.f else "f", "is needed too: gotu takes a target and its unseen set")
    examples = GOTU_EXAMPLES if asked.f is None or asked.unseen is None else {"yours": (asked.f, asked.unseen)}
    d = max(asked.dimension(f, 15, MAX_WHOLE_CUBE, unseen) for f, unseen in examples.values())
    title = f"gotu: where the minimum-degree interpolator (dashed) differs from the target; {asked.num_seeds} seeds"
    figure, axes = panels(len(examples), len(MODELS), title)
    figure.set_size_inches(4 * len(MODELS) + 1, 2.9 * len(examples) + 0.8)
    tables = []
    for i, (name, (f, unseen)) in enumerate(examples.items()):
        problem = Problem.read(f, unseen, d=d)
        problem.refuse_nothing_unseen()
        if not difference(problem.interpolator, problem.f):
            raise SettingError("unseen", "it leaves the target its own interpolator, so there is nothing to tell apart")
        for model, ax in zip(MODELS, axes[len(MODELS) * i :], strict=False):
            run = fit(asked, train, name, model, f, unseen, d)
            tables.append(measure(run, problem).assign(target=name, model=model))
            draw(ax, run, problem, tables[-1], f"{name}, {model}")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)  # one for the row
    table = pd.concat(tables)
    by_model = table.groupby("model", sort=False)
    return Outcome(
        figure, table, {f"`{model}` learns the minimum-degree interpolator": finding(rows) for model, rows in by_model}
    )
