"""Is the penalty a scaffold or a crutch? The main job, forked at several steps with the penalty taken away."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import canonrep_jax
from canonrep_jax import Result
from canonrep_jax.plots.curves import BANDS, band, finish, mark_fork, share_axis
from canonrep_jax.plots.style import COLOURS, panels, rendered
from canonrep_jax.results import markdown
from canonrep_jax.studies.claims import by_seed, of, span
from canonrep_jax.studies.publishing import Report, finished_sweep

TRUNK: dict[str, Any] = {"task": "div", "frac": 0.1, "stop_early": False, "snapshot_steps": "none"}
FORK_STEPS = (200, 400, 600, 800, 1000)
LAST_STEP = 2000
FOLDERS = [*(f"fork{step}" for step in FORK_STEPS), "trunk"]


def run(out: Path) -> None:
    """The trunk pauses at each step, so that the fork gets its optimizer's state too, and only λ changes."""
    for step, name in zip((*FORK_STEPS, LAST_STEP), FOLDERS, strict=True):
        canonrep_jax.sweep([TRUNK | {"steps": step, "out": "trunk"}], out=out, figures=False)
        if step < LAST_STEP:
            fork = {"init_from": f"{out / 'trunk'}@{step}", "lam": 0, "steps": LAST_STEP, "out": name}
            canonrep_jax.sweep([fork], out=out, figures=False)


def _title(result: Result) -> str:
    origin = result.settings["init_from"]
    return f"at step {origin['step']}" if origin else "never"


def _row(result: Result) -> list[str]:
    first, last = (result.metrics[result.metrics.step == end(result.metrics.step)] for end in (min, max))
    steps = by_seed(result.summary["grok_step"])

    def shares(rows: pd.DataFrame) -> list[str]:
        return [span(rows[name], ".1%") for name in ("val_acc", "energy_in_subspace")]

    then = shares(first) if result.settings["init_from"] else ["", ""]
    return [_title(result), *then, steps, of(last.val_acc >= result.settings["grok_acc"]), *shares(last)]


def _figure(runs: list[Result]) -> Figure:
    figure, axes = panels(1, 2, f"The main job, with the penalty taken away at a circle\n{BANDS}")
    labels = {"val_acc": "held-out accuracy", "energy_in_subspace": "share of logit energy in V*"}
    for ax, (metric, label) in zip(axes, labels.items(), strict=True):
        for result, colour in zip(runs, [*COLOURS[: len(runs) - 1], COLOURS[-1]], strict=True):
            band(ax, result, metric, colour, _title(result))
            mark_fork(ax, result, metric, colour)
        share_axis(ax, label)
    finish(axes, runs, key=None)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(runs), frameon=False)
    return figure


def report(out: Path) -> Report:
    results = finished_sweep(out, FOLDERS)
    runs = [results.runs[name] for name in FOLDERS]
    header = ["Taken away", "Held-out then", "In V* then", "First step at 99%, by seed"]
    header += [f"At 99% at step {LAST_STEP}", "Held-out there", "In V* there"]
    text = f"{markdown.table(header, list(map(_row, runs)))}\n\n![The trunk and its forks](figure.png)"
    return Report("scaffold", text, "table.md", {"figure.png": rendered(_figure(runs))})
