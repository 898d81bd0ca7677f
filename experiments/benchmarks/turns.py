"""Timing on a machine whose speed drifts: contenders take turns, and are compared round by round."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np
from tqdm import trange

from canonrep_jax.training.timing import Work, seconds_of

T = TypeVar("T")


def alternate(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Call each contender once in every round. The order reverses from one round to the next."""
    results: dict[str, list[T]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in trange(rounds, unit="round", leave=False, disable=None):
        for name in order:
            results[name].append(contenders[name]())
        order.reverse()
    return results


def take_turns(contenders: Mapping[str, Work], counts: Mapping[str, int], rounds: int) -> dict[str, np.ndarray]:
    """Measure each contender's seconds per unit of work, in every round."""
    timed = {name: partial(seconds_of, work, counts[name]) for name, work in contenders.items()}
    return {name: np.array(seconds) / counts[name] for name, seconds in alternate(timed, rounds).items()}


def spread(values: np.ndarray) -> dict[str, float]:
    """Return the median and the quartiles."""
    return dict(zip(("median", "low", "high"), np.percentile(values, [50, 25, 75]).tolist(), strict=True))


def median_interval(values: np.ndarray) -> dict[str, float]:
    """Return the median and its 95% confidence interval, from the order statistics.

    >>> median_interval(np.arange(1.0, 101.0))
    {'median': 50.5, 'low': 40.0, 'high': 61.0}
    """
    ordered = np.sort(values)
    rank = max(math.floor((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1, 0)
    return {"median": float(np.median(values)), "low": float(ordered[rank]), "high": float(ordered[-1 - rank])}
