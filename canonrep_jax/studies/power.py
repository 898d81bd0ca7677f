"""Does the penalty help beyond groups? The twelve tasks of Power et al. (2022), with it and without."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import canonrep_jax
from canonrep_jax import Result, Sweep
from canonrep_jax.plots.curves import BANDS
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.results.medians import by_condition
from canonrep_jax.results.outcomes import median_text, tally
from canonrep_jax.studies.arms import accuracy_figure
from canonrep_jax.studies.publishing import Report, finished_sweep

MOD_97 = {
    "a + b": "add",
    "a − b": "sub",
    "a / b": "div",
    "a / b if b is odd, else a − b": "a/b if b is odd else a-b",
    "a² + b²": "a^2+b^2",
    "a² + ab + b²": "a^2+a*b+b^2",
    "a² + ab + b² + a": "a^2+a*b+b^2+a",
    "a³ + ab": "a^3+a*b",
    "a³ + ab² + b": "a^3+a*b^2+b",
}
IN_S5 = {"ab in S₅": "a*b", "aba⁻¹ in S₅": "a*b*a^-1", "aba in S₅": "a*b*a"}
TASKS: dict[str, dict[str, Any]] = {title: {"task": task, "p": 97} for title, task in MOD_97.items()}
TASKS |= {title: {"task": word, "group": "S5"} for title, word in IN_S5.items()}

# The arms differ in λ alone. The model is a small one. The decay is the best of 0.1, 0.3 and 1 for the arm
# without the penalty, on a + b with the seeds 0 and 1.
ARMS = {"without": 0.0, "with": 0.01}
SHARED: dict[str, Any] = {"frac": 0.5, "d_model": 64, "d_ff": 128, "dropout": 0, "batch_size": 128, "lr": 3e-3}
SHARED |= {"weight_decay": 0.3, "steps": 5000, "eval_every": 200, "stop_loss": 1e9, "snapshot_steps": "none"}


def _folder(title: str, arm: str) -> str:
    return f"task{list(TASKS).index(title) + 1:02}-{arm}"


FOLDERS = [_folder(title, arm) for title in TASKS for arm in ARMS]


def run(out: Path) -> None:
    conditions = [
        SHARED | task | {"lam": lam, "out": _folder(title, arm)}
        for title, task in TASKS.items()
        for arm, lam in ARMS.items()
    ]
    canonrep_jax.sweep(conditions, out=out, figures=False)


def _accuracy(result: Result) -> str:
    """Where it matters, also on the pairs that commuting alone does not answer."""
    final = result.summary["final"]
    every, alone = (np.array(final[name], float).mean() for name in ("val_acc", "val_acc_without_twin"))
    return f"{every:.0%}" + (f" ({alone:.0%} without a twin)" if every - alone > 0.05 else "")


def _figure(results: Sweep) -> Figure:
    title = f"Held-out accuracy, and training accuracy (dashed), at a fraction of {SHARED['frac']}\n{BANDS}"
    cases = {task: {arm: results.runs[_folder(task, arm)] for arm in ARMS} for task in TASKS}
    return accuracy_figure(cases, title, 3, (12, 11), results.metrics.step.tolist())


def report(out: Path) -> Report:
    results = finished_sweep(out, FOLDERS)
    outcomes = by_condition(results.summary)

    def cells(name: str) -> list[str]:
        row = outcomes.loc[name]
        return [tally(row), median_text(row) if row.grokked else "", _accuracy(results.runs[name])]

    rows = [[task, *(cell for arm in ARMS for cell in cells(_folder(task, arm)))] for task in TASKS]
    header = [x for arm in ARMS for x in (f"{arm.title()}: grokked", "Median step", "Held-out at the end")]
    text = f"{markdown.table(['Task', *header], rows)}\n\n![Accuracy on each task](figure.png)"
    return Report("power", text, "table.md", {"figure.png": rendered(_figure(results))})
