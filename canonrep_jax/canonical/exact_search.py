"""The fewest modes of Z_n that reach a loss of δ, by exhaustive search: the cells of Tables 1 to 9.

With α = A / m, the loss is log(1 + T) for T = Σ_Δ Π_k exp(-α(1 - cos(2πkΔ / n))). So a set's terms are a product of
rows of one table, and adding a mode multiplies by a row.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.modes import (
    TIE,
    candidate_pools,
    first_of_the_best,
    greedy_sets,
    loss_lower_bound,
    margin_loss,
    optimal_amplitudes,
    unit_margins,
)
from canonrep_jax.tasks.irreps import Irreps

PRIMES = (97, 113, 197)
DELTAS = (0.01, 0.02, 0.05, 0.1)
AMPLITUDES = tuple(range(8, 21))
COSTS_PER_IRREP = (4, 5, 6, 8)
MAX_WORK = 2e10  # multiplications for one amplitude and size: a second or two
BRUTE_FORCE_COST = 500  # of a margin in memory, in such multiplications
BATCH = 128  # partial sets that are extended at once, and stay in the cache
RESTARTS = 64


def units(n: int) -> Int[np.ndarray, " units"]:
    """List the units of Z_n up to their sign, which are also its faithful modes."""
    return np.array([u for u in range(1, n // 2 + 1) if math.gcd(u, n) == 1])


def orbit(n: int, modes: Collection[int]) -> Int[np.ndarray, "units m"]:
    """Map a set of modes by k → uk, for each unit u.

    >>> orbit(7, [1, 2]).tolist()
    [[1, 2], [2, 3], [3, 1]]
    """
    products = np.outer(units(n), np.array(list(modes), int)) % n
    return np.minimum(products, n - products)


def best_overlap(n: int, modes: Collection[int], others: Collection[int]) -> int:
    """Count how many of `modes` are among `others`, under the most favourable k → uk."""
    return int(np.isin(orbit(n, modes), list(others)).sum(axis=1).max())


class Sets:
    """The sets of one size at one amplitude. A mode is known by its place among the faithful ones."""

    def __init__(self, n: int, amplitude: float, size: int) -> None:
        self.n, self.size, self.modes = n, size, units(n)
        offsets = np.arange(1, n // 2 + 1)  # Δ and -Δ have the same margin
        self.multiplicity = np.where(2 * offsets == n, 1.0, 2.0)
        self.margins = amplitude / size * (1 - np.cos(2 * np.pi * (np.outer(self.modes, offsets) % n) / n))
        self.factors = np.exp(-self.margins)

    def terms(self, chosen: Sequence[int]) -> Float[np.ndarray, " offsets"]:
        return self.multiplicity * self.factors[list(chosen)].prod(axis=0)

    def descend(self, chosen: list[int]) -> list[int]:
        """Swap one mode for another, the best swap first, for as long as that lowers the loss."""
        while True:
            swaps = (self.terms(chosen)[None, :] / self.factors[chosen]) @ self.factors.T
            swaps[:, chosen] = np.inf
            if swaps.min() >= self.terms(chosen).sum() * (1 - TIE):
                return chosen
            out, into = np.argwhere(swaps <= swaps.min() * (1 + TIE))[0]
            chosen[out] = int(into)

    def local_search(self, start: Sequence[int]) -> list[int]:
        """Descend from these modes and from fixed random sets, and return the best end."""
        rng = np.random.RandomState(0)
        starts = [np.searchsorted(self.modes, start), *(rng.permutation(len(self.modes)) for _ in range(RESTARTS))]
        ends = [self.descend(each[: self.size].tolist()) for each in starts]
        sums = np.array([self.terms(chosen).sum() for chosen in ends])
        return ends[int(np.argmax(sums <= sums.min() * (1 + TIE)))]

    def work(self) -> float:
        """Estimate the multiplications of an exhaustive search, before pruning."""
        partial_sets = math.comb(len(self.modes) - 1, max(self.size - 2, 0)) // self.size + 1
        return float(min(partial_sets, 10**30) * self.factors.size)

    def roots(self) -> Iterator[tuple[int, Bool[np.ndarray, "modes modes"]]]:
        """Yield each second mode to search from, and the pairs that have none of the earlier ratios.

        Some k → uk takes any two modes to 1 and their ratio, so each set is searched under its first ratio only.
        """
        times = np.searchsorted(self.modes, orbit(self.n, self.modes.tolist()))
        everyone = np.arange(len(self.modes))
        compatible = everyone[:, None] != everyone[None, :]
        for second in everyone[1:].tolist():
            if compatible[0, second]:
                yield second, compatible
                compatible[everyone, times[second]] = compatible[times[second], everyone] = False

    def lower_bound(
        self, terms: Float[np.ndarray, "sets offsets"], allowed: Bool[np.ndarray, "sets modes"], missing: int
    ) -> Float[np.ndarray, " sets"]:
        """Bound T once the set is complete. A mode lowers log T by at most its mean margin (Jensen)."""
        total = terms.sum(axis=1)
        gains = np.where(allowed, (terms / total[:, None]) @ self.margins.T, 0)
        return total * np.exp(-np.sort(gains, axis=1)[:, -missing:].sum(axis=1))

    def exhaustive_search(self, best: list[int], delta: float) -> list[int]:
        """Search depth first, a batch at a time, for a set that beats both `best` and δ."""
        least = min(self.terms(best).sum(), math.expm1(min(delta, 100)) * (1 + 2 * TIE))
        later = np.triu(np.ones((len(self.modes),) * 2, bool), 1)

        def extend(chosen: Int[np.ndarray, "sets j"], terms: np.ndarray, allowed: np.ndarray) -> None:
            nonlocal best, least
            missing = self.size - chosen.shape[1]
            if missing == 1:
                sums = np.where(allowed, terms @ self.factors.T, np.inf)
                if sums.min() < least * (1 - TIE):
                    row, last = np.argwhere(sums <= sums.min() * (1 + TIE))[0]
                    best, least = [*chosen[row].tolist(), int(last)], sums.min()
                return
            hopeful = (allowed.sum(axis=1) >= missing) & (self.lower_bound(terms, allowed, missing) < least)
            parents, modes = np.nonzero(allowed & hopeful[:, None])
            for first in range(0, len(modes), BATCH):
                i, k = parents[first : first + BATCH], modes[first : first + BATCH]
                extend(np.column_stack([chosen[i], k]), terms[i] * self.factors[k], allowed[i] & follows[k])

        if self.size <= 2:  # all single modes are equivalent, so one swap reaches the best pair
            return self.descend(best)
        for second, compatible in self.roots():
            follows = compatible & later
            extend(np.array([[0, second]]), self.terms([0, second])[None], (compatible[0] & compatible[second])[None])
        return best


def best_cyclic_set(
    n: int, amplitude: float, start: Sequence[int], delta: float, max_work: float
) -> tuple[tuple[int, ...], float, bool]:
    """Return the best set found of the size of `start`, its loss, and whether the search was complete.

    Of its equivalents under k → uk, it is the first in lexical order.
    """
    sets = Sets(n, amplitude, len(start))
    chosen = sets.local_search(start)
    proved = sets.size <= 2 or sets.work() <= max_work
    if proved:
        chosen = sets.exhaustive_search(chosen, delta)
    modes = min(np.sort(orbit(n, sets.modes[chosen].tolist()), axis=1).tolist())
    return tuple(modes), math.log1p(sets.terms(chosen).sum()), proved


def best_subset(irreps: Irreps, amplitude: float, pool: Sequence[int], size: int) -> tuple[tuple[int, ...], float]:
    """Try every set of this size in any group, and return the best with its loss."""
    sets = np.array(list(combinations(pool, size)))
    losses = margin_loss(amplitude / size * unit_margins(irreps)[sets].sum(axis=1))
    best = first_of_the_best(irreps, losses)
    return tuple(sets[best].tolist()), float(losses[best])


class Cell(NamedTuple):
    """A cell of the paper's tables."""

    modes: tuple[int, ...]  # none: infeasible
    amplitudes: tuple[float, ...]
    loss: float | None
    proved: bool  # that no fewer candidates do, nor any of a lower degree; or that none do


def _by_size(
    irreps: Irreps, amplitude: float, delta: float, exact: bool, unequal: bool, max_work: float
) -> Iterator[Cell]:
    """Yield the best faithful set of each size, and at last the cell that says infeasible."""
    proved = True
    for pool in candidate_pools(irreps):
        for modes, _, loss in greedy_sets(irreps, amplitude, pool):
            size = len(modes)
            work = math.comb(len(pool), size) * size * irreps.n * BRUTE_FORCE_COST
            complete = exact and work <= max_work
            if exact and irreps.cyclic:
                modes, loss, complete = best_cyclic_set(irreps.n, amplitude, modes, delta, max_work)
            elif complete:
                modes, loss = best_subset(irreps, amplitude, pool, size)
            amplitudes = (amplitude / size,) * size
            if unequal:  # of the set that is best at equal amplitudes, which need not be the best
                optimal, loss = optimal_amplitudes(irreps, modes, amplitude)
                amplitudes, complete = tuple(optimal.tolist()), False
            if irreps.is_faithful(modes):
                yield Cell(modes, amplitudes, loss, proved)
            proved &= complete
    yield Cell((), (), None, proved)


def fewest_modes(
    irreps: Irreps,
    amplitude: float,
    deltas: Collection[float],
    exact: bool = False,
    unequal: bool = False,
    max_work: float = MAX_WORK,
) -> dict[float, Cell]:
    """Find Definition 3's minimal sufficient representation, for each δ.

    Args:
        irreps: Those of the task, as `task.irreps`.
        amplitude: The total amplitude A.
        deltas: The losses to reach.
        exact: Whether to try every set, in place of the paper's greedy search.
        unequal: Whether to share A in the best way, and not equally.
        max_work: The most multiplications that the exact search spends on one size.

    Returns:
        For each δ, the `modes`, their `amplitudes` and `loss`, and whether they are `proved` to be the fewest.

    >>> from canonrep_jax.tasks.task import modular_task
    >>> [len(fewest_modes(modular_task("add", 113).irreps, 12.0, [0.02], exact)[0.02].modes) for exact in (False, True)]
    [6, 5]
    """
    cells = {delta: Cell((), (), None, True) for delta in deltas if loss_lower_bound(irreps.n, amplitude) > delta}
    candidates = _by_size(irreps, amplitude, max(deltas), exact, unequal, max_work)
    while open_deltas := [delta for delta in deltas if delta not in cells]:
        cell = next(candidates)
        cells |= {delta: cell for delta in open_deltas if cell.loss is None or cell.loss <= delta}
    return cells
