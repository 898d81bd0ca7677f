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


def by_seed(steps: Sequence[int | None]) -> str:
    """Each seed's step, or just one if they agree.

    >>> by_seed([800, None, 1200]), by_seed([1000, 1000]), by_seed([None, None]), by_seed([0])
    ('800; none; 1,200', 'all 1,000', 'none', '0')
    """
    texts = ["none" if step is None else f"{step:,}" for step in steps]
    if len(set(texts)) > 1 or len(texts) == 1:
        return "; ".join(texts)
    return texts[0] if steps[0] is None else f"all {texts[0]}"


def of(cases: Iterable[bool]) -> str:
    listed = list(cases)
    return f"{sum(listed)} of {len(listed)}"
