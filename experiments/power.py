"""Does the penalty help beyond groups? Train the twelve tasks of Power et al. (2022), with it and without."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import canonrep_jax
import common
import drawing
from canonrep_jax import Result

TASKS: dict[str, dict[str, Any]] = {
    "a + b": {"task": "add", "p": 97},
    "a − b": {"task": "sub", "p": 97},
    "a / b": {"task": "div", "p": 97},
    "a / b if b is odd, else a − b": {"task": "a/b if b is odd else a-b", "p": 97},
    "a² + b²": {"task": "a^2+b^2", "p": 97},
    "a² + ab + b²": {"task": "a^2+a*b+b^2", "p": 97},
    "a² + ab + b² + a": {"task": "a^2+a*b+b^2+a", "p": 97},
    "a³ + ab": {"task": "a^3+a*b", "p": 97},
    "a³ + ab² + b": {"task": "a^3+a*b^2+b", "p": 97},
    "ab in S₅": {"task": "a*b", "group": "S5"},
    "aba⁻¹ in S₅": {"task": "a*b*a^-1", "group": "S5"},
    "aba in S₅": {"task": "a*b*a", "group": "S5"},
}

# The arms differ in λ alone. The model is a small one. The decay is the best of 0.1, 0.3 and 1 for the arm
# without the penalty, on a + b with the seeds 0 and 1.
ARMS = {"without": 0.0, "with": 0.01}
SHARED: dict[str, Any] = {"frac": 0.5, "d_model": 64, "d_ff": 128, "dropout": 0, "batch_size": 128, "lr": 3e-3}
SHARED |= {"weight_decay": 0.3, "steps": 5000, "eval_every": 200, "stop_loss": 1e9, "snapshot_steps": "none"}


def folder(title: str, arm: str) -> str:
    return f"task{list(TASKS).index(title) + 1:02}-{arm}"


def conditions() -> list[dict[str, Any]]:
    return [SHARED | TASKS[title] | {"lam": ARMS[arm], "out": folder(title, arm)} for title in TASKS for arm in ARMS]


def run(out: Path) -> None:
    canonrep_jax.sweep(conditions(), out=out, figures=False)


def cells(result: Result) -> list[str]:
    """Give an arm's seeds that grok, their median step, and its accuracy at the end."""
    summary = result.summary
    steps = pd.Series(summary["grok_step"], dtype=float)
    tally = common.of(steps.notna())
    if diverged := pd.Series(summary["diverged_step"]).count():
        tally += f", {diverged} diverged"
    median = common.median_step(steps)
    when = f"{median:.0f}" if np.isfinite(median) else f"not by {summary['steps_done']}"

    every = np.array(summary["final"]["val_acc"], float).mean()
    alone = np.array(summary["final"]["val_acc_without_twin"], float).mean()  # where commuting gives no answer
    accuracy = f"{every:.0%} ({alone:.0%} without a twin)" if every - alone > 0.05 else f"{every:.0%}"
    return [tally, when if steps.count() else "", accuracy]


def report(out: Path) -> common.Report:
    runs = common.load_sweep(out, finished=[each["out"] for each in conditions()]).runs
    cases = {title: (runs[folder(title, "without")], runs[folder(title, "with")]) for title in TASKS}
    header = ["Task"]
    for arm in ARMS:
        header += [f"{arm.title()}: grokked", "Median step", "Held-out at the end"]
    table = common.table(header, [[title, *cells(plain), *cells(ours)] for title, (plain, ours) in cases.items()])
    title = f"Held-out accuracy, and training accuracy (dashed), at a fraction of {SHARED['frac']}"
    figure = drawing.with_and_without(cases, title, steps=[SHARED["steps"]])
    return common.Report(f"{table}\n\n![Accuracy on each task](figure.png)", {"figure.png": figure})


if __name__ == "__main__":
    raise SystemExit(common.run_study("power", run, report, __doc__))
