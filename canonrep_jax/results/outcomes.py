"""A sweep's grokking steps in words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canonrep_jax.results import markdown
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.labels import label
from canonrep_jax.results.medians import CONFIDENCE, by_condition, interval_text

STATUSES = {"steps": "step limit"}


def tally(row: pd.Series) -> str:
    if pd.isna(row.steps_done):
        return row.status
    return f"{row.grokked} of {row.seeds}" + (f", {row.diverged} diverged" if row.diverged else "")


def median_text(row: pd.Series) -> str:
    if np.isfinite(row["median"]):
        return f"{row['median']:.0f}"
    return "" if pd.isna(row.steps_done) or row.diverged == row.seeds else f"not by {row.steps_done}"


def shown_settings(summary: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The automatic weight decay follows λ, so it is shown with it. One that is swept on its own is not."""
    follows = "lam" in names and "weight_decay" not in names and summary.weight_decay.nunique() > 1
    follows = follows and summary.groupby(list(names), dropna=False).weight_decay.nunique().max() == 1
    return [*names, "weight_decay"] if follows else list(names)


def report(summary: pd.DataFrame, swept: Sequence[str]) -> str:
    """A Markdown table, then the errors and a count of the statuses."""
    conditions, names = by_condition(summary), shown_settings(summary, swept) or ["condition"]
    rows = [
        [
            *(label(row, name) for name in names),
            STATUSES.get(row.status, row.status),
            *(["", ""] if pd.isna(row.steps_done) else [row.steps_done, tally(row)]),
            median_text(row),
            interval_text(row.low, row.high),
        ]
        for _, row in conditions.iterrows()
    ]
    header = [*names, "Status", "Steps", *kind_of(summary).headings, f"{CONFIDENCE:.0%} interval"]
    table = markdown.table(header, rows)
    errors = [f"{name} failed: {error}" for name, error in conditions.error.dropna().items()]
    counts = ", ".join(f"{n} {STATUSES.get(status, status)}" for status, n in conditions.status.value_counts().items())
    if "found_group" in summary:
        missing = summary[summary.found_group == "none"].groupby("condition", sort=False).seed
        errors += [f"{name} has no group, and so no penalty, for the seeds {list(seeds)}" for name, seeds in missing]
    return "\n".join([table, "", *map(markdown.text, errors), f"Conditions: {counts}."])
