"""Three curricula, each against plain training with the same network, data and steps."""

import dataclasses
from typing import Any

import pandas as pd

from boolean_study.shared import Outcome, Request, Train, draw_coefficients, energy, short
from canonrep_jax import plots
from canonrep_jax.boolean import analyze
from common import Finding, last_rows, of
from drawing import BANDS, COLOURS, legends, panels

CURRICULA: dict[str, dict[str, Any]] = {
    "degree": {"f": "parity:16", "d": 16, "samples": 5000},
    "mixture": {"f": "parity:5", "d": 100, "samples": 50_000, "sparse_share": 0.01},
    "targets": {"f": "parity:6", "d": 50},
}
TITLES = {"degree": "A degree curriculum", "mixture": "A mixture curriculum", "targets": "Intermediate targets"}
STAGES = {"degree": 4, "mixture": 2, "targets": 2}
NETWORK: dict[str, Any] = {"model": "mlp", "optimizer": "adam", "lr": 1e-3, "batch_size": 64, "eval_points": 4096}
STEPS = 12_000
STAGE_LOSS = 1e-3  # of E[f²]
LEARNED = 0.1  # the test loss, likewise


def finding(table: pd.DataFrame, f: str, steps: int) -> Finding:
    """Judge one curriculum. A seed whose samples leave no point to test on is not counted."""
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


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    figure, axes = panels(2, len(CURRICULA), f"curriculum: an MLP with Adam; {BANDS}")
    dimensions = {name: asked.dimension(asked.f or each["f"], each["d"]) for name, each in CURRICULA.items()}
    tables, findings = [], {}
    for (name, settings), loss, learned in zip(CURRICULA.items(), axes, axes[len(CURRICULA) :], strict=False):
        f = asked.f or settings["f"]
        chosen: dict[str, Any] = {"f": f, "d": dimensions[name], "width": asked.one("width", 128)}
        plain = asked.config(STEPS, **settings | NETWORK | chosen)
        stages = {"stage_loss": STAGE_LOSS * energy(f), "stage_steps": max(plain.steps // STAGES[name], 1)}
        staged = dataclasses.replace(plain, curriculum=name, **stages)  # type: ignore[arg-type]
        runs = {"plain": train(f"{name}-plain", plain), "curriculum": train(f"{name}-curriculum", staged)}
        table = pd.concat(last_rows(run).assign(curriculum=name, arm=arm) for arm, run in runs.items())
        tables.append(table)
        findings[f"{TITLES[name]}: better than plain training on {short(f)}"] = finding(table, f, plain.steps)

        data = f"{plain.samples:,} samples" if plain.samples else "online"
        loss.set(title=f"{name}: {short(f)}, d = {plain.d}, {data}", xlabel="step", ylabel="test loss", yscale="log")
        for (arm, run), colour in zip(runs.items(), COLOURS, strict=False):
            plots.band(loss, run, "test_loss", colour, arm)
        draw_coefficients(learned, runs["curriculum"], analyze(f)["coefficients"], held_out=bool(plain.samples))
        learned.set_title("with the curriculum; the target's are dashed")
    legends(axes)
    return Outcome(figure, pd.concat(tables), findings)
