"""Three curricula, each against plain training with the same network, data and steps."""

import dataclasses
from typing import Any

import pandas as pd

from canonrep_jax.boolean import syntax
from canonrep_jax.boolean.data import DEGREE_STAGES
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.plots.curves import BANDS, band
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, energy, last
from canonrep_jax.studies.claims import Finding, of

CURRICULA: dict[str, dict[str, Any]] = {
    "degree": {"f": "parity:16", "d": 16, "samples": 5000},
    "mixture": {"f": "parity:5", "d": 100, "samples": 50_000, "sparse_share": 0.01},
    "targets": {"f": "parity:6", "d": 50},
}
TITLES = {"degree": "A degree curriculum", "mixture": "A mixture curriculum", "targets": "Intermediate targets"}
NETWORK: dict[str, Any] = {"model": "mlp", "optimizer": "adam", "lr": 1e-3, "batch_size": 64, "eval_points": 4096}
STEPS = 12_000
STAGE_LOSS = 1e-3  # of E[f²]
LEARNED = 0.1  # the test loss, likewise


def finding(table: pd.DataFrame, f: str, steps: int) -> Finding:
    """Of one curriculum. A seed whose samples leave no point to test on is not counted."""
    untested = table.seed[table.test_loss.isna() & table.cube_loss.notna()]
    table = table[~table.seed.isin(untested)]
    if table.empty:
        return Finding("The samples leave no point to test on; raise `--d`", [])
    ends = table.pivot(index="seed", columns="arm", values="test_loss") / energy(f)
    return Finding(
        f"After {steps:,} steps the median test loss is {ends.curriculum.median():.2g} of E[f²], against "
        f"{ends.plain.median():.2g}. It is under {LEARNED} in {of(ends.curriculum < LEARNED)} seeds, against "
        f"{of(ends.plain < LEARNED)}",
        (ends.curriculum < ends.plain - LEARNED).tolist(),
    )


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    figure, axes = panels(2, len(CURRICULA), f"curriculum: an MLP with Adam; {BANDS}")
    dimensions = {name: asked.dimension(asked.f or each["f"], each["d"]) for name, each in CURRICULA.items()}
    tables, findings = [], {}
    for (name, settings), loss, learned in zip(CURRICULA.items(), axes, axes[len(CURRICULA) :], strict=False):
        f, d = asked.f or settings["f"], dimensions[name]
        chosen: dict[str, Any] = {"f": f, "d": d, "width": asked.one("width", 128)}
        plain = asked.config(STEPS, **settings | NETWORK | chosen)
        stages = {
            "stage_loss": STAGE_LOSS * energy(f),
            "stage_steps": max(plain.steps // (DEGREE_STAGES if name == "degree" else 2), 1),
        }
        staged: Any = dataclasses.replace(plain, curriculum=name, **stages)  # type: ignore[arg-type]
        runs = {"plain": train(f"{name}-plain", plain), "curriculum": train(f"{name}-curriculum", staged)}
        loss.set_yscale("log")
        for (arm, run), colour in zip(runs.items(), COLOURS, strict=False):
            band(loss, run, "test_loss", colour, arm)
        data = f"{plain.samples:,} samples" if plain.samples else "online"
        loss.set(
            title=f"{name}: {drawing.short(f)}, d = {d}, {data}",
            xlabel="step",
            ylabel="test loss",
        )
        target = syntax.polynomial(f)
        drawing.coefficients(learned, runs["curriculum"], list(map(key_of, target)), target, held_out=not plain.online)
        learned.set_title("with the curriculum; the target's are dashed")

        tables.append(table := pd.concat(last(run).assign(curriculum=name, arm=arm) for arm, run in runs.items()))
        findings[f"{TITLES[name]}: better than plain training on {drawing.short(f)}"] = finding(table, f, plain.steps)
    drawing.finish(axes)
    return Outcome(figure, pd.concat(tables), findings)
