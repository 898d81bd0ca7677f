"""How long some work takes, and how much of it fills a given time."""

import time
from collections.abc import Callable

Work = Callable[[int], object]  # does that many units of work, and returns when they are done


def seconds_of(work: Callable[..., object], *args: object) -> float:
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def units_per_turn(work: Work, seconds: float, limit: int) -> int:
    """Warm the work up, and find how many units of it take about that many seconds."""
    work(2)
    count = 1
    while (took := seconds_of(work, count)) < seconds / 4 and count < limit:
        count = min(4 * count, limit)
    return max(1, min(round(count * seconds / took), limit))
