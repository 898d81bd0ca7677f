"""Timing on a machine whose speed drifts: contenders take turns, and are compared round by round."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from tqdm import trange

Work = Callable[[int], Any]  # does that many units of work, and returns when they are done
Series = Float[np.ndarray, " rounds"]


def seconds_of(work: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def units_per_turn(work: Work, seconds: float, limit: int) -> int:
    """Warm a contender up, and find how much of its work fills a turn."""
    work(2)
    count = 1
    while (took := seconds_of(work, count)) < seconds / 4 and count < limit:
        count = min(4 * count, limit)
    return max(1, min(round(count * seconds / took), limit))


def take_turns(contenders: Mapping[str, Work], counts: Mapping[str, int], rounds: int) -> dict[str, Series]:
    """Each contender's seconds per unit, in every round. The order reverses from one round to the next."""
    times = {name: np.zeros(rounds) for name in contenders}
    for i in trange(rounds, unit="round", leave=False, disable=None):
        for name in list(contenders)[:: -1 if i % 2 else 1]:
            times[name][i] = seconds_of(contenders[name], counts[name]) / counts[name]
    return times


def spread(values: Series) -> dict[str, float]:
    """The median and the quartiles."""
    return dict(zip(("median", "low", "high"), np.percentile(values, [50, 25, 75]).tolist(), strict=True))


def median_interval(values: Series) -> dict[str, float]:
    """The median and its 95% confidence interval, from the order statistics.

    >>> median_interval(np.arange(1.0, 101.0))
    {'median': 50.5, 'low': 40.0, 'high': 61.0}
    """
    ordered, n = np.sort(values), len(values)
    rank = max(math.floor((n - 1.96 * math.sqrt(n)) / 2) - 1, 0)
    return {"median": float(np.median(values)), "low": float(ordered[rank]), "high": float(ordered[n - 1 - rank])}
