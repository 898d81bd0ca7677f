"""A sweep's report as Markdown tables, and how a `Result` and a `Sweep` show themselves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canonrep_jax.results import critical, labels, markdown
from canonrep_jax.results.kinds import Run, kind_of
from canonrep_jax.results.labels import label
from canonrep_jax.results.medians import CONFIDENCE, by_condition, interval_text, median_step, phases_by_condition

STATUSES = {"steps": "step limit"}
INTERVAL = f"{CONFIDENCE:.0%} interval"
CRITICAL = {"frac": "critical fraction", "samples": "critical number of samples"}
MAX_SEEDS = 10  # that a notebook shows
MAX_CONDITIONS = 40


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def tally(row: pd.Series) -> str:
    if pd.isna(row.steps_done):
        return row.status
    return f"{row.grokked} of {row.seeds}" + (f", {row.diverged} diverged" if row.diverged else "")


def median_text(row: pd.Series) -> str:
    if np.isfinite(row["median"]):
        return f"{row['median']:.0f}"
    return "" if pd.isna(row.steps_done) or row.diverged == row.seeds else f"not by {row.steps_done}"


def shown_settings(summary: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Add the weight decay to these settings if it follows λ, as the automatic one does."""
    if "lam" not in names or "weight_decay" in names or summary.weight_decay.nunique() < 2:
        return list(names)
    follows = summary.groupby(list(names), dropna=False).weight_decay.nunique().max() == 1
    return [*names, "weight_decay"] if follows else list(names)


def _stable_text(row: pd.Series) -> str:
    """Give the median stable step, and count the seeds that have grokked and have none."""
    median = f"{row.stable_median:.0f}" if np.isfinite(row.stable_median) else ""
    counts = {"not watched": row.unwatched, "fell back": row.fallen}
    lacking = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
    return f"{median} ({lacking})" if median and lacking else median or lacking


def with_phases(summary: pd.DataFrame) -> pd.DataFrame:
    """Return `by_condition`, with each condition's phase and stable step if its kind of run has them."""
    conditions = by_condition(summary)
    return conditions.assign(**phases_by_condition(summary)) if kind_of(summary).has_phases else conditions


def status_counts(summary: pd.DataFrame) -> str:
    counts = summary.drop_duplicates("condition").status.value_counts()
    return ", ".join(f"{count} {STATUSES.get(status, status)}" for status, count in counts.items())


def conditions_table(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    kind = kind_of(summary)
    names = shown_settings(summary, swept) or ["condition"]
    header = [*names, "Status", "Steps", f"Seeds {kind.verb}", kind.median_heading, INTERVAL]
    if kind.has_phases:
        header += ["Median stable step", "Phase"]
    rows = []
    for _, row in with_phases(summary).iterrows():
        cells = [*(label(row, name) for name in names), STATUSES.get(row.status, row.status)]
        if not pd.isna(row.steps_done):
            cells += [row.steps_done, tally(row), median_text(row), interval_text(row.low, row.high)]
            if kind.has_phases:
                cells += [_stable_text(row), row.phase]
        rows.append(cells + [""] * (len(header) - len(cells)))
    return markdown.table(header, rows)


def _range_text(low: float, high: float) -> str:
    """Describe the range from above `low` up to `high`. A 0 or an infinity is no bound."""
    if np.isinf(high):
        return f"over {low:.7g}" if low else ""
    return f"over {low:.7g}, up to {high:.7g}" if low else f"{high:.7g} or less"


def critical_text(row: pd.Series) -> str:
    return _range_text(row.below, row.critical) or "unknown"


def _caveats(row: pd.Series) -> str:
    """List what a reader has to know about a critical fraction."""
    notes = ["not bracketed"] if row.below == 0 or np.isinf(row.critical) else []
    for words, count in {"not monotone": row.not_monotone, "diverged": row.diverged}.items():
        if count:
            notes.append(f"{_counted(count, 'seed')} {words}")
    if row.left_out:
        notes.append(f"{row.left_out} unfinished left out")
    return ", ".join(notes)


def critical_report(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    """Write a table of the critical fractions, or nothing if the fraction is not swept."""
    if not (amount := critical.amount_of(summary, swept)):
        return ""
    names = shown_settings(summary, critical.other_settings(summary, swept))
    rows = []
    for _, row in critical.critical_table(summary, swept, amount).iterrows():
        settings = [label(row, name) for name in names]
        steps = "" if pd.isna(row.within_steps) else row.within_steps
        rows.append([*settings, critical_text(row), _range_text(row.low, row.high), steps, _caveats(row)])
    return markdown.table([*names, CRITICAL[amount].capitalize(), INTERVAL, "Within steps", "Notes"], rows)


def report(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    """Write tables of the conditions and of any critical fractions, then the errors and a count of the statuses."""
    failures = summary.drop_duplicates("condition").set_index("condition").error.dropna()
    errors = [f"{name} failed: {error}" for name, error in failures.items()]
    if "found_group" in summary:
        missing = summary[summary.found_group == "none"].groupby("condition", sort=False).seed
        errors += [f"{name} has no group, and so no penalty, for the seeds {list(seeds)}" for name, seeds in missing]
    ending = "\n".join([*map(markdown.text, errors), f"Conditions: {status_counts(summary)}."])
    return "\n\n".join(filter(None, [conditions_table(summary, swept), critical_report(summary, swept), ending]))


def of_run(run: Run) -> str:
    """Describe a run in one line."""
    summary = run.summary
    kind = kind_of(run.settings)
    title, _ = labels.describe([run])
    outcome = [labels.grokked(summary, kind)]
    for name in (kind.goal_step, "stable_step"):
        if name in summary and np.isfinite(median := median_step(pd.Series(summary[name]))):
            outcome.append(f"median {name} {median:.0f}")
    status = STATUSES.get(summary["stop_reason"], summary["stop_reason"])
    return f"{title}; {', '.join(outcome)}; at step {summary['steps_done']} ({status})"


def run_page(run: Run) -> str:
    title, _ = labels.describe([run])
    head, *lines = map(markdown.text, labels.standing(run, MAX_SEEDS).split("\n"))
    items = "\n".join(f"- {line.strip()}" for line in lines)
    return "\n\n".join([f"**Result** {markdown.text(f'{run.path}: {title}')}", head, items])


def of_sweep(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    """Describe a sweep in one line."""
    kind = kind_of(summary)
    over = f" over {', '.join(swept)}" if swept else ""
    conditions = f"{_counted(summary.condition.nunique(), 'condition')}{over} ({status_counts(summary)})"
    return f"{conditions}; {summary[kind.goal_step].count()} of {len(summary)} seeds {kind.reached}"


def sweep_page(path: Path, summary: pd.DataFrame, swept: Sequence[str]) -> str:
    head = f"**Sweep** {markdown.text(f'{path}: {of_sweep(summary, swept)}')}"
    names = summary.condition.unique()
    if len(names) <= MAX_CONDITIONS:
        return f"{head}\n\n{report(summary, swept)}"
    first = conditions_table(summary[summary.condition.isin(names[:MAX_CONDITIONS])], swept)
    return f"{head}\n\n{first}\n\nThese are the first {MAX_CONDITIONS} conditions, and `medians` has them all."
