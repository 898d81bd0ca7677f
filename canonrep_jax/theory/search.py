"""The cheapest sufficient representation V* (Section 3.4, Appendix B.3)."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from canonrep_jax.errors import SettingError
from canonrep_jax.groups import Irreps
from canonrep_jax.theory.margins import margin_loss, unit_margins

MAX_AMPLITUDE = 30  # the paper's budget for A
COST_PER_IRREP = 8.0  # of the paper's four values of c, the only one that gives its six irreps at p = 113
# k → uk is a symmetry, so exact ties are common. The smallest k takes those that rounding could decide.
TIE = 1e-12


class Representation(NamedTuple):
    """Modes K, in the order chosen, that share a total amplitude A equally."""

    modes: tuple[int, ...]
    amplitude: float
    loss: float


def cost(amplitude: float, size: int, c: float = COST_PER_IRREP) -> float:
    """C(A, K) = A² / |K| + c|K|."""
    return amplitude**2 / size + c * size


def loss_lower_bound(n: int, amplitude: float) -> float:
    """No set of modes does better: the margins always average A·n / (n - 1), and exp is convex."""
    return math.log1p((n - 1) * math.exp(-amplitude * n / (n - 1)))


def greedy_sets(irreps: Irreps, amplitude: float) -> Iterator[Representation]:
    """A set of each size: keep adding the faithful irrep that lowers the loss most."""
    margins = unit_margins(irreps)
    candidates = [k for k in range(len(margins)) if irreps.is_faithful([k])]
    chosen: list[int] = []
    while candidates:
        trials = margins[chosen].sum(axis=0) + margins[candidates]
        losses = margin_loss(amplitude / (len(chosen) + 1) * trials)
        best = int(np.argmax(losses <= losses.min() * (1 + TIE)))
        chosen.append(candidates.pop(best))
        yield Representation(tuple(chosen), amplitude, float(losses[best]))


def greedy_search(irreps: Irreps, amplitude: float, delta: float, max_size: int | None = None) -> Representation | None:
    """The first greedy set whose loss is at most δ."""
    if loss_lower_bound(irreps.n, amplitude) > delta:
        return None
    return next((found for found in islice(greedy_sets(irreps, amplitude), max_size) if found.loss <= delta), None)


def cheapest_sufficient(irreps: Irreps, delta: float, c: float = COST_PER_IRREP) -> Representation | None:
    """V*: the greedy set of least cost over whole amplitudes up to 30. Ties go to the smaller amplitude.

    >>> from canonrep_jax.tasks import modular_task
    >>> cheapest_sufficient(modular_task("add", 113).irreps, delta=0.02).modes
    (1, 31, 43, 46, 17, 6)
    """
    best, least = None, math.inf
    for amplitude in map(float, range(MAX_AMPLITUDE, 0, -1)):
        found = greedy_search(irreps, amplitude, delta, max_size=int(least / c) if best else None)
        if found and (price := cost(amplitude, len(found.modes), c)) <= least:
            best, least = found, price
    return best


def check_range(modes: Sequence[int], highest: int, n: int) -> None:
    if not modes:
        raise SettingError("modes", "the list is empty")
    if max(modes) > highest:
        raise SettingError("modes", f"{max(modes)} is out of range: the modes of {n} classes are 1 to {highest}")


def choose_modes(irreps: Irreps, delta: float, modes: Sequence[int] | None) -> tuple[int, ...]:
    """The user's modes if they can solve the task, or else V*."""
    if modes is None:
        if found := cheapest_sufficient(irreps, delta):
            return tuple(sorted(found.modes))
        problem = f"no set of modes reaches a loss of {delta} with an amplitude up to {MAX_AMPLITUDE}"
        raise SettingError("delta", f"{problem}; raise it, or choose the modes yourself")
    check_range(modes, len(irreps.dims) - 1, irreps.n)
    if not irreps.is_faithful(modes):
        listed = ", ".join(map(str, modes))
        raise SettingError("modes", f"{listed} cannot tell all {irreps.n} classes apart; add one coprime to {irreps.n}")
    return tuple(modes)
