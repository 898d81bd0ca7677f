"""A finding is a sentence of figures, and how many of its cases bear a claim out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

REPRODUCED, PARTLY = 0.9, 0.25  # the least share of a claim's cases for each verdict


class Finding(NamedTuple):
    text: str
    cases: list[bool]
    details: str = ""  # all that the sentence leaves out


def verdict(cases: Sequence[bool]) -> str:
    share = sum(cases) / len(cases)
    return "reproduced" if share >= REPRODUCED else "partly" if share >= PARTLY else "not"


def verdict_cell(cases: Sequence[bool], missing: int = 0) -> str:
    """For a table. A verdict is open while nothing bears on its claim, or while conditions are still to be run."""
    if not cases:
        return "open"
    return f"open ({missing} more to run); so far {verdict(cases)}" if missing else f"**{verdict(cases)}**"


def span(values: Iterable[float], form: str) -> str:
    known = [value for value in values if np.isfinite(value)]
    ends = dict.fromkeys(format(end(known), form) for end in (min, max)) if known else ["none"]
    return " to ".join(ends)


def of(cases: Iterable[bool]) -> str:
    listed = list(cases)
    return f"{sum(listed)} of {len(listed)}"
