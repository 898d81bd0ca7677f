"""A sweep's outcomes, in numbers and in words, and the critical fraction from which most seeds grok."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canonrep_jax.canonical.subsets import at_length, lengths_in
from canonrep_jax.config.method_settings import USES_THE_GROUP
from canonrep_jax.errors import SettingError
from canonrep_jax.results import labels, markdown
from canonrep_jax.results.labels import label
from canonrep_jax.results.run_settings import AMOUNTS, Run, kind_of
from canonrep_jax.results.summary import (
    CONFIDENCE,
    ENDED,
    by_condition,
    interval_text,
    is_significant,
    median_step,
    phases_by_condition,
)

DECIDING = ("grok_acc", "steps", "eval_every")  # those of the schedule that decide whether a seed counts as grokked
FOLLOWERS = ("regularizer", "weight_decay", *USES_THE_GROUP, "samples")  # which may differ without being swept
COLUMNS = ("critical", "below", "low", "high", "within_steps", "diverged", "not_monotone", "left_out")

STATUSES = {"steps": "step limit", "grokked": "stopped early"}
INTERVAL = f"{CONFIDENCE:.0%} interval"
CRITICAL = {"frac": "critical fraction", "samples": "critical number of samples"}
MAX_SEEDS = 10  # that a notebook shows
MAX_CONDITIONS = 40


def other_settings(summary: pd.DataFrame, swept: Sequence[str]) -> list[str]:
    """Name all that sets the conditions apart, but for the amount. `swept` may leave out the schedule."""
    of_schedule = [name for name in DECIDING if name in summary and summary[name].nunique(dropna=False) > 1]
    return [name for name in dict.fromkeys([*swept, *of_schedule]) if name not in AMOUNTS]


def series(summary: pd.DataFrame, swept: Sequence[str], amount: str) -> list[pd.DataFrame]:
    """Return the rows of each set of two or more conditions that differ only in the amount."""
    rows = summary[summary[amount].notna()]
    names = other_settings(summary, swept)
    groups = [group for _, group in rows.groupby(names, dropna=False, sort=False)] if names else [rows]
    return [group for group in groups if group[amount].nunique() > 1]


def amount_of(summary: pd.DataFrame, swept: Sequence[str]) -> str | None:
    """Name the swept setting that says how much a seed trains on, if there is one."""
    return next((name for name in AMOUNTS if name in swept and series(summary, swept, name)), None)


def required_amount(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    if amount := amount_of(summary, swept):
        return amount
    problem = "a critical fraction needs conditions that differ only in frac, or only in samples"
    raise SettingError("sweep", f"{problem}; this one sweeps {', '.join(swept) or 'nothing'}")


def successes(rows: pd.DataFrame, amount: str) -> pd.DataFrame:
    """Say for each amount (a row) and seed (a column) whether it grokked: 1, 0, or empty if it has not ended."""
    ended = rows[rows.status.isin(ENDED)]
    grokked = ended[kind_of(rows).goal_step].notna().astype(float)
    return grokked.groupby([ended[amount].astype(float), ended.seed]).mean().unstack()


def _last_certain(agreeing: pd.Series, seeds: pd.Series, otherwise: float) -> float:
    """Go through the amounts for as long as a sign test shows that most seeds agree, and return the last one.

    Stopping at the first failed test keeps the chance of an error at that of a single test. An amount with too few
    seeds for any test is passed over, unless most of them disagree.
    """
    last = otherwise
    for amount, count in agreeing.items():
        total = seeds[amount]
        if is_significant(total - count, total):
            last = amount
        elif is_significant(0, total) or 2 * count <= total:
            break
    return last


def estimate(grokked: pd.DataFrame) -> dict[str, float]:
    """Find in `successes` the `critical` amount, the one `below` it, and the interval from `low` to `high`.

    What the grid does not bound is 0 or infinite.

    >>> grokked = pd.DataFrame([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], [1, 2, 3, 4])
    >>> estimate(grokked)
    {'critical': 3, 'below': 2, 'low': 1, 'high': 4}
    """
    counts = grokked.sum(axis=1)
    seeds = grokked.count(axis=1)
    critical = min(counts.index[2 * counts > seeds], default=np.inf)
    return {
        "critical": critical,
        "below": max(counts.index[counts.index < critical], default=0),
        "low": _last_certain(seeds - counts, seeds, otherwise=0),
        "high": _last_certain(counts[::-1], seeds, otherwise=np.inf),
    }


def not_monotone(grokked: pd.DataFrame) -> int:
    """Count the seeds that grok at one amount and fail at a larger one."""
    return int((grokked < grokked.cummax()).any().sum())


def _row(rows: pd.DataFrame, amount: str) -> dict[str, float]:
    grokked = successes(rows, amount)
    ended = rows[rows.status.isin(ENDED)]
    failed = ended[ended[kind_of(rows).goal_step].isna()]
    censored = failed[failed.diverged_step.isna()]
    return estimate(grokked) | {
        "within_steps": censored.steps_done.min(),
        "diverged": len(failed) - len(censored),
        "not_monotone": not_monotone(grokked),
        "left_out": rows.condition.nunique() - ended.condition.nunique(),
    }


def critical_table(summary: pd.DataFrame, swept: Sequence[str], amount: str) -> pd.DataFrame:
    """Make a row for each of the `series`: its first row in the summary, with the `COLUMNS` added."""
    groups = series(summary, swept, amount)
    found = pd.DataFrame([_row(rows, amount) for rows in groups])
    found = found.astype({"within_steps": "Int64"} | dict.fromkeys(("critical", "below", "low", "high"), float))
    first = summary.loc[[rows.index[0] for rows in groups]].reset_index(drop=True)
    return first.assign(**found)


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
    """Add to these settings the others that change with them, as a preset's use of the group does with λ."""
    if not names or ("label" in names and summary.label.notna().all()):
        return list(names)
    others = [name for name in FOLLOWERS if name in summary and name not in names and summary[name].nunique() > 1]
    most_values = summary.groupby(list(names), dropna=False)[others].nunique().max()
    return [*names, *(name for name in others if most_values[name] == 1)]


def sole_name(summary: pd.DataFrame) -> str:
    """Name the column that a sweep's only condition goes by."""
    return "label" if "label" in summary and summary.label.notna().all() else "condition"


def _stable_text(row: pd.Series) -> str:
    """Give the median stable step, and count the seeds that have grokked and have none."""
    median = f"{row.stable_median:.0f}" if np.isfinite(row.stable_median) else ""
    counts = {"unconfirmed": row.unwatched, "fell back": row.fallen}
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
    names = shown_settings(summary, swept) or [sole_name(summary)]
    header = [*names, "Status", "Steps", f"Seeds {kind.verb}", kind.median_heading, INTERVAL]
    if kind.has_phases:
        header += ["Median stable step", "Phase"]
    longest = lengths_in(summary)[-1:]
    header += [f"Worst seed at {length:,} terms" for length in longest]
    rows = []
    for _, row in with_phases(summary).iterrows():
        cells = [*(label(row, name) for name in names), STATUSES.get(row.status, row.status)]
        if not pd.isna(row.steps_done):
            cells += [row.steps_done, tally(row), median_text(row), interval_text(row.low, row.high)]
            if kind.has_phases:
                cells += [_stable_text(row), row.phase]
            worst = [summary[at_length(length)][summary.condition == row.condition].min() for length in longest]
            cells += [f"{accuracy:.1%}" if np.isfinite(accuracy) else "" for accuracy in worst]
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
    if not (amount := amount_of(summary, swept)):
        return ""
    names = shown_settings(summary, other_settings(summary, swept))
    rows = []
    for _, row in critical_table(summary, swept, amount).iterrows():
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
