"""The critical fraction: the least share of the inputs from which most seeds grok. For words it may be a number."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canonrep_jax.errors import SettingError
from canonrep_jax.results.kinds import AMOUNTS, kind_of
from canonrep_jax.results.medians import is_significant
from canonrep_jax.results.summary import ENDED

DECIDING = ("grok_acc", "steps", "eval_every")  # those of the schedule that decide whether a seed counts as grokked
COLUMNS = ("critical", "below", "low", "high", "within_steps", "diverged", "not_monotone", "left_out")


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
