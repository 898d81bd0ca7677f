"""Generalization on the unseen: of all functions that fit the seen points, is the one of minimum degree learned?"""

from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax.boolean.analysis import Problem, on_the_unseen
from canonrep_jax.boolean.experiments import drawing
from canonrep_jax.boolean.experiments.request import MAX_WHOLE_CUBE, Outcome, Request, Train, energy, last
from canonrep_jax.boolean.families import GOTU_EXAMPLES
from canonrep_jax.boolean.polynomial import difference, key_of
from canonrep_jax.errors import SettingError
from canonrep_jax.findings import Finding
from canonrep_jax.plots.style import panels

# Narrower than the published ones, which have 8,192 features, an MLP from 512, 65,536 neurons, and 12 blocks of 256.
MODELS: dict[str, dict[str, Any]] = {
    "random_features": {"width": 2048, "optimizer": "momentum", "lr": 0.1, "batch_size": 64, "steps": 10_000},
    "mlp": {"width": 128, "lr": 0.01, "batch_size": 64, "steps": 8000},
    "mean_field": {"width": 1024, "lr": 0.2, "batch_size": 64, "steps": 8000},
    "transformer": {"width": 32, "optimizer": "adam", "lr": 3e-4, "batch_size": 64, "steps": 3000},
}
GOAL, FITTED = 1e-3, 0.05  # the seen loss, as a share of E[f²], at which a run stops and at which it counts
CLOSE = 0.25  # of the way from the interpolator to the target


def experiment(request: Request, train: Train) -> Outcome:
    request.refuse("radius")
    if (request.f is None) != (request.unseen is None):
        raise SettingError("unseen" if request.f else "f", "is needed too: gotu takes a target and its unseen set")
    examples = {"yours": (request.f, request.unseen)} if request.f and request.unseen else GOTU_EXAMPLES
    title = f"gotu: where the minimum-degree interpolator (dashed) differs from the target; {request.num_seeds} seeds"
    figure, axes = panels(len(examples), len(MODELS), title)
    figure.set_size_inches(4 * len(MODELS) + 1, 2.9 * len(examples) + 0.8)
    d, tables = max(request.dimension(f, 15, MAX_WHOLE_CUBE, unseen) for f, unseen in examples.values()), []
    for i, (name, (f, unseen)) in enumerate(examples.items()):
        problem = Problem.read(f, unseen, d=d)
        assert problem.unseen
        if not (changed := difference(problem.interpolator, problem.f)):
            raise SettingError("unseen", "it leaves the target its own interpolator, so there is nothing to tell apart")
        keys, gap = list(map(key_of, reversed(changed))), on_the_unseen(problem, problem.unseen)["gotu_mse"]
        for j, (model, settings) in enumerate(MODELS.items()):
            settings = settings | {"width": request.one("width", settings["width"]), "evaluations": 20}
            setup = request.setup(
                f=f, d=d, unseen=unseen, model=model, goal=GOAL * energy(f), eval_points=4096, **settings
            )
            run, ax = train(f"{name}-{model}", setup), axes[len(MODELS) * i + j]
            end = last(run).assign(target=name, model=model, interpolator_gotu_mse=gap)
            end = end.assign(
                distance=np.sqrt(end.interpolator_distance / gap), fitted=end.seen_loss <= FITTED * energy(f)
            )
            tables.append(end)
            drawing.coefficients(ax, run, keys, problem.interpolator)
            drawing.finish([ax])
            ax.set_title(
                f"{name}, {model}: distance {end.distance.median():.2f}" + ", not fitted" * (not end.fitted.all()),
                fontsize=10,
            )
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False).set_visible(j == len(MODELS) - 1)
    table, findings = pd.concat(tables), {}
    for model, rows in table.groupby("model", sort=False):
        parts = [
            f"{name} {own.distance.median():.2f}"
            + f" ({(~own.fitted).sum()} seeds do not fit the seen set, and do not count)" * (not own.fitted.all())
            for name, own in rows.groupby("target", sort=False)
        ]
        findings[f"`{model}` learns the minimum-degree interpolator"] = Finding(
            f"Median distance from it on the unseen points, where the target is at 1 and {CLOSE} is close: "
            + ", ".join(parts),
            (rows.distance[rows.fitted] <= CLOSE).tolist(),
        )
    return Outcome(figure, table, findings)
