"""Generalization on the unseen: of all functions that fit the seen points, is the one of minimum degree learned?"""

from typing import Any

import numpy as np
import pandas as pd

from boolean_study.shared import CLOSE, FITTED, GOAL, MAX_WHOLE_CUBE, Outcome, Request, Train, draw_coefficients, energy
from canonrep_jax import Result, SettingError
from canonrep_jax.boolean import analyze
from common import Finding, last_rows
from drawing import panels

EXAMPLES = {  # the lecture's: a target, and the equations of its unseen set
    "f1": ("x0*x1 - 1.25*x1*x2 + 1.5*x2*x0", "x0*x1*x2=-1"),
    "f2": ("x0*x1", "x0=-1,x1=-1"),
    "f3": (" + ".join(f"x{i}*x{(i + 1) % 15}*x{(i + 2) % 15}" for i in range(15)), "x0=-1,x1=-1,x2=-1"),
    "majority": ("majority:3", "x0=-1,x1=-1"),
}
# Narrower than the published ones, which have 8,192 features, an MLP from 512, 65,536 neurons, and 12 blocks of 256.
MODELS: dict[str, dict[str, Any]] = {
    "random_features": {"width": 2048, "optimizer": "momentum", "lr": 0.1, "steps": 10_000, "evaluations": 100},
    "mlp": {"width": 128, "lr": 0.01, "steps": 8000, "evaluations": 80},
    "mean_field": {"width": 1024, "lr": 0.2, "steps": 2000, "evaluations": 200},
    "transformer": {"width": 32, "optimizer": "adam", "lr": 1e-4, "steps": 1500, "evaluations": 15},
}
# The published bias needs a small rate. A larger one is used only where that does not fit the seen points.
SECOND_TRY: dict[str, dict[str, Any]] = {"transformer": {"lr": 1e-3, "steps": 5000, "evaluations": 20}}


def fit(asked: Request, train: Train, name: str, model: str, f: str, unseen: str, d: int) -> Result:
    settings = MODELS[model].copy()
    settings.update(f=f, d=d, unseen=unseen, model=model, batch_size=64, eval_points=4096)
    settings.update(width=asked.one("width", settings["width"]), goal=GOAL * energy(f))
    run = train(f"{name}-{model}", asked.config(**settings))
    if model in SECOND_TRY and not last_rows(run).seen_loss.median() <= FITTED * energy(f):
        return train(f"{name}-{model}-again", asked.config(**settings | SECOND_TRY[model]))
    return run


def measure(run: Result, interpolators_error: float) -> pd.DataFrame:
    """Make a row per seed. The distance from the interpolator, on the unseen points, is in units of the target's."""
    end = last_rows(run).assign(lr=run.settings["lr"], interpolator_gotu_mse=interpolators_error)
    misfit = end.seen_loss / energy(run.settings["f"])
    distance = np.sqrt(end.interpolator_distance / interpolators_error)
    return end.assign(distance=distance, misfit=misfit, fitted=misfit <= FITTED)


def differences(theory: dict[str, Any]) -> dict[str, float]:
    """Return the interpolator's coefficients where they are not the target's, from the highest degree down."""
    target, interpolator = theory["coefficients"], theory["interpolator"]
    keys = [key for key in target | interpolator if target.get(key) != interpolator.get(key)]
    return {key: interpolator.get(key, 0) for key in sorted(keys, key=lambda key: (key.count(","), key), reverse=True)}


def finding(rows: pd.DataFrame) -> Finding:
    """Judge one model, on the seeds that fit the seen points."""
    parts = []
    for name, own in rows.groupby("target", sort=False):
        parts.append(f"{name} {own.distance.median():.2f}")
        if len(left_out := own[~own.fitted]):
            misfit = f"{left_out.misfit.median():.0%} of E[f²]"
            parts[-1] += f" (not counted: {len(left_out)} of {len(own)} seeds, which end at a seen loss of {misfit})"
    scale = f"where the target is at 1 and {CLOSE} is close"
    cases = (rows.distance[rows.fitted] <= CLOSE).tolist()
    return Finding(f"Median distance from it on the unseen points, {scale}: {', '.join(parts)}", cases)


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("radius")
    if (asked.f is None) != (asked.unseen is None):
        raise SettingError("unseen" if asked.f else "f", "is needed too: gotu takes a target and its unseen set")
    examples = EXAMPLES if asked.f is None or asked.unseen is None else {"yours": (asked.f, asked.unseen)}
    d = max(asked.dimension(f, 15, MAX_WHOLE_CUBE, unseen) for f, unseen in examples.values())
    title = f"gotu: where the minimum-degree interpolator (dashed) differs from the target; {asked.num_seeds} seeds"
    figure, axes = panels(len(examples), len(MODELS), title, size=(4 * len(MODELS) + 1, 2.9 * len(examples) + 0.8))
    tables = []
    for i, (name, (f, unseen)) in enumerate(examples.items()):
        theory = analyze(f, unseen=unseen, d=d)
        if not theory["gotu_mse"]:
            raise SettingError("unseen", "it leaves the target its own interpolator, so there is nothing to tell apart")
        for model, ax in zip(MODELS, axes[len(MODELS) * i :], strict=False):
            run = fit(asked, train, name, model, f, unseen, d)
            end = measure(run, theory["gotu_mse"]).assign(target=name, model=model)
            tables.append(end)
            draw_coefficients(ax, run, differences(theory))
            caveat = "" if end.fitted.all() else ", not fitted"
            ax.set_title(f"{name}, {model}: distance {end.distance.median():.2f}{caveat}", fontsize=10)
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)  # one for the row
    table = pd.concat(tables)
    findings = {f"`{x}` learns the minimum-degree interpolator": finding(table[table.model == x]) for x in MODELS}
    return Outcome(figure, table, findings)
