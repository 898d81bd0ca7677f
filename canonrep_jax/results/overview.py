"""A result or a sweep at a glance: one line for a terminal or a list, and some Markdown for a notebook."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canonrep_jax.results import labels, markdown, outcomes
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.medians import median_step
from canonrep_jax.results.run import Run

MAX_SEEDS = 10
MAX_CONDITIONS = 40


def of_run(run: Run) -> str:
    summary, kind = run.summary, kind_of(run.settings)
    title, _ = labels.describe([run])
    outcome = [labels.grokked(summary, kind)]
    for name in (name for name in (kind.goal_step, "stable_step") if name in summary):
        if np.isfinite(median := median_step(pd.Series(summary[name]))):
            outcome.append(f"median {name} {median:.0f}")
    status = outcomes.STATUSES.get(summary["stop_reason"], summary["stop_reason"])
    return f"{title}; {', '.join(outcome)}; at step {summary['steps_done']} ({status})"


def run_page(run: Run) -> str:
    title, _ = labels.describe([run])
    head, *lines = map(markdown.text, labels.standing(run, MAX_SEEDS).split("\n"))
    items = "\n".join(f"- {line.strip()}" for line in lines)
    return "\n\n".join([f"**Result** {markdown.text(f'{run.path}: {title}')}", head, items])


def of_sweep(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    kind, count = kind_of(summary), summary.condition.nunique()
    over = f" over {', '.join(swept)}" if swept else ""
    conditions = f"{count} condition{'s' * (count != 1)}{over} ({outcomes.status_counts(summary)})"
    return f"{conditions}; {summary[kind.goal_step].count()} of {len(summary)} seeds {kind.reached}"


def sweep_page(path: Path, summary: pd.DataFrame, swept: Sequence[str]) -> str:
    head = f"**Sweep** {markdown.text(f'{path}: {of_sweep(summary, swept)}')}"
    names = summary.condition.unique()
    if len(names) <= MAX_CONDITIONS:
        return f"{head}\n\n{outcomes.report(summary, swept)}"
    first = outcomes.conditions_table(summary[summary.condition.isin(names[:MAX_CONDITIONS])], swept)
    return f"{head}\n\n{first}\n\nThese are the first {MAX_CONDITIONS} conditions, and `medians` has them all."
