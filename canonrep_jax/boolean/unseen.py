"""The two kinds of unseen set, and the interpolator of minimum degree profile that each leaves."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, combinations

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.polynomial import MAX_WORK, Monomial, Points, Polynomial, collect, place_of

MAX_DEFINING = 10  # variables in the equations
NOISE = 1e-9  # an absolute cut-off for singular values, since a whole block can be rounding noise
DIGITS = 11  # that the interpolator's coefficients keep, counted from the largest


def _check_size(terms: int) -> None:
    if terms > MAX_WORK:
        raise ValueError(f"expanding the interpolator takes over the limit of {MAX_WORK:,} terms")


@dataclass(frozen=True, eq=False)
class Equations:
    """The points at which every polynomial is zero are unseen."""

    polynomials: list[Polynomial]

    def __post_init__(self) -> None:
        if len(self.variables) > MAX_DEFINING:
            raise ValueError(f"it has {len(self.variables)} variables, over the limit of {MAX_DEFINING}")
        if self.corners.all():
            raise ValueError("it holds at every point, so the seen set is empty")

    @cached_property
    def variables(self) -> list[int]:
        return poly.support(*self.polynomials)

    @cached_property
    def corners(self) -> Bool[np.ndarray, " points"]:
        """Which points of its own variables' cube are unseen, in exact arithmetic."""
        unseen = np.ones(2 ** len(self.variables), bool)
        for f in self.polynomials:
            scale = math.lcm(*(c.denominator for c in f.values()))
            dense = np.zeros(len(unseen), object)
            dense[[place_of(S, self.variables) for S in f]] = [int(c * scale) for c in f.values()]
            unseen &= poly.walsh_hadamard(dense) == 0
        return unseen

    def probability(self, points: Points, variables: list[int], d: int) -> Float[np.ndarray, " points"]:
        """Tell which points are unseen, given `variables` that include the equations' own."""
        own = points[:, [variables.index(i) for i in self.variables]]
        return self.corners[poly.rows_of(own)].astype(float)

    def fraction(self, d: int) -> float:
        return float(self.corners.mean())

    def _minimizer(self) -> Float[np.ndarray, "size size"]:
        """Build the map from a function's coefficients to its interpolator's, on the equations' cube.

        The interpolators are f plus the span of the unseen points' indicators. From the top degree down, least squares
        lowers that degree's mass, and only the directions that leave it alone stay free.
        """
        from scipy.linalg import hadamard  # SciPy takes half a second to load, and most commands do without

        size = len(self.corners)
        result = np.eye(size)
        free = hadamard(size, float)[:, self.corners] / math.sqrt(size)
        for degree in range(len(self.variables), -1, -1):
            level = np.bitwise_count(np.arange(size)) == degree
            u, values, vt = np.linalg.svd(free[level])
            rank = np.count_nonzero(values > NOISE)
            result -= free @ vt[:rank].T @ ((u[:, :rank].T @ result[level]) / values[:rank, None])
            free = free @ vt[rank:].T
        return result

    def interpolator(self, f: Polynomial) -> Polynomial:
        """Interpolate f. Monomials that agree outside the equations form a problem of their own."""
        groups: dict[Monomial, dict[int, Fraction]] = defaultdict(dict)
        for S, c in f.items():
            outside = tuple(i for i in S if i not in self.variables)
            groups[outside][place_of(set(S) - set(outside), self.variables)] = c
        minimizer, terms = self._minimizer(), []
        for outside, given in groups.items():
            dense = minimizer[:, list(given)] @ np.array(list(given.values()), float)
            unit = Fraction(10) ** (math.ceil(math.log10(max(map(abs, given.values())))) - DIGITS)
            for place in np.flatnonzero(np.abs(dense) > float(unit)).tolist():
                near = abs(dense[place] - given.get(place, 0)) < unit  # then it has not changed, and stays exact
                coefficient = given[place] if near else round(dense[place] / unit) * unit
                terms.append((tuple(sorted(outside + poly.monomial_at(place, self.variables))), coefficient))
            _check_size(len(terms))
        return collect(terms)


def _more_than(count: ArrayLike, d: int) -> np.ndarray:
    """Return the probability that more than `count` of d coordinates are -1."""
    from scipy.stats import binom

    return binom.sf(count, d, 0.5)


@dataclass(frozen=True)
class OutsideBall:
    """The points with at most `radius` coordinates of -1 are seen."""

    radius: int

    @property
    def variables(self) -> list[int]:
        return []

    def probability(self, points: Points, variables: list[int], d: int) -> Float[np.ndarray, " points"]:
        """Return the probability that each point is unseen, given only these of its d variables."""
        by_weight = _more_than(self.radius - np.arange(len(variables) + 1), d - len(variables))
        return by_weight[(points < 0).sum(axis=1)]

    def fraction(self, d: int) -> float:
        return float(_more_than(self.radius, d))

    def interpolator(self, f: Polynomial) -> Polynomial:
        """Interpolate f. A parity of k > r variables gives (-1)^(r - j) C(k - j - 1, r - j) in degree j."""
        r = self.radius
        high = {S: c for S, c in f.items() if len(S) > r}
        for so_far in accumulate(math.comb(len(S), j) for S in high for j in range(r + 1)):
            _check_size(so_far)
        terms = [(S, c) for S, c in f.items() if S not in high]
        for S, c in high.items():
            for j in range(r + 1):
                coefficient = c * (-1) ** (r - j) * math.comb(len(S) - j - 1, r - j)
                terms += [(T, coefficient) for T in combinations(S, j)]
        return collect(terms)


Unseen = Equations | OutsideBall
