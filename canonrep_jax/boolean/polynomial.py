"""A function on {±1}^d as its Fourier expansion Σ_S f̂_S χ_S, where χ_S is the product of the variables in S."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

import numpy as np
from jaxtyping import Float, Int

Monomial = tuple[int, ...]  # S, ascending
Polynomial = dict[Monomial, Fraction]  # with no zero coefficient
Points = Int[np.ndarray, "points d"]  # of 1 and -1

MAX_TERMS = 2**16
MAX_WORK = 200_000  # terms that an expansion writes down before like ones are added
MAX_MAJORITY = 15  # variables; it has 2^(k - 1) terms
MAX_ENUMERATED = 20  # variables, for what visits every point
ROUNDING = 1e-12  # of the largest value: a transform's smaller coefficients are noise


def collect(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    """Add like terms, and order them by degree."""
    sums: Polynomial = defaultdict(Fraction)
    for monomial, coefficient in terms:
        sums[monomial] += coefficient
    return {S: sums[S] for S in sorted(sums, key=lambda S: (len(S), S)) if sums[S]}


def difference(f: Polynomial, g: Polynomial) -> Polynomial:
    return collect([*f.items(), *((S, -c) for S, c in g.items())])


def product(f: Polynomial, g: Polynomial) -> Polynomial:
    """Multiply. Since x² = 1, χ_S χ_T has the variables that are in just one of S and T."""
    return collect((tuple(sorted(set(S) ^ set(T))), a * b) for S, a in f.items() for T, b in g.items())


def support(*polynomials: Polynomial) -> list[int]:
    return sorted({i for f in polynomials for S in f for i in S})


def cube(d: int) -> Points:
    """List all points as a truth table does: x0 changes most slowly, and 1 comes before -1."""
    return (1 - 2 * (np.arange(2**d)[:, None] >> np.arange(d)[None, ::-1] & 1)).astype(np.int8)


def rows_of(points: Points) -> Int[np.ndarray, " points"]:
    """Find each point's row in `cube`."""
    return (points < 0) @ (1 << np.arange(points.shape[1]))[::-1]


def characters(monomials: Iterable[Monomial], points: Points) -> Int[np.ndarray, "monomials points"]:
    return np.array([points[:, list(S)].prod(axis=1) for S in monomials], np.int8).reshape(-1, len(points))


def values_at(f: Polynomial, points: Points) -> Float[np.ndarray, " points"]:
    return np.array(list(f.values()), float) @ characters(f, points)


def walsh_hadamard(values: Float[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
    """Turn coefficients into a truth table. Divided by the size, it is its own inverse."""
    for level in range(len(values).bit_length() - 1):
        low, high = values.reshape(-1, 2, 2**level).swapaxes(0, 1)
        values = np.stack([low + high, low - high], axis=1).reshape(-1)
    return values


def place_of(monomial: Iterable[int], variables: Sequence[int]) -> int:
    """Find a monomial's index in a dense vector of coefficients over these variables."""
    return sum(1 << (len(variables) - 1 - variables.index(i)) for i in monomial)


def monomial_at(place: int, variables: Sequence[int]) -> Monomial:
    return tuple(i for shift, i in enumerate(reversed(variables)) if place >> shift & 1)[::-1]


def truth_table(f: Polynomial, variables: Sequence[int]) -> Float[np.ndarray, " points"]:
    """Evaluate a polynomial at every point of a cube.

    Args:
        f: The coefficient of each monomial, which is a tuple of its variables' numbers.
        variables: The cube's variables, which include all those of f.

    Returns:
        The values, in the order of `itertools.product([1, -1], repeat=len(variables))`.

    >>> truth_table({(0, 1): Fraction(1)}, [0, 1]).tolist()
    [1.0, -1.0, -1.0, 1.0]
    """
    dense = np.zeros(2 ** len(variables))
    dense[[place_of(S, variables) for S in f]] = list(f.values())
    return walsh_hadamard(dense)


def from_truth_table(values: Float[np.ndarray, " points"]) -> Polynomial:
    """Find the Fourier expansion of a truth table.

    >>> as_text(from_truth_table(np.sign(cube(3).sum(axis=1))))
    '1/2*x0 + 1/2*x1 + 1/2*x2 - 1/2*x0*x1*x2'
    """
    dense = walsh_hadamard(values.astype(float)) / len(values)
    variables = range(len(values).bit_length() - 1)
    places = np.flatnonzero(np.abs(dense) > ROUNDING * np.abs(values).max()).tolist()
    if len(places) > MAX_TERMS:
        raise ValueError(f"it has {len(places):,} terms, over the limit of {MAX_TERMS:,}")
    return collect((monomial_at(place, variables), Fraction(dense[place])) for place in places)


def key_of(monomial: Monomial) -> str:
    return ",".join(map(str, monomial))


def as_dict(f: Polynomial) -> dict[str, float]:
    """Key the coefficients for JSON: x0·x2 is "0,2", and the constant is ""."""
    return {key_of(S): float(c) for S, c in f.items()}


def as_text(f: Polynomial, exact: bool = True) -> str:
    """Write a polynomial as text that the parser reads."""

    def term(S: Monomial, size: Fraction) -> str:
        number = [] if size == 1 and S else [str(size) if exact else f"{float(size):.10g}"]
        return "*".join([*number, *(f"x{i}" for i in S)])

    text = " ".join(f"{'-' if c < 0 else '+'} {term(S, abs(c))}" for S, c in f.items())
    return f"-{text[2:]}" if text.startswith("-") else text[2:] or "0"


def parity(k: int) -> Polynomial:
    return {tuple(range(k)): Fraction(1)}


def staircase(k: int) -> Polynomial:
    """Build x0 + x0·x1 + x0·x1·x2 and so on, up to degree k."""
    return {tuple(range(degree)): Fraction(1) for degree in range(1, k + 1)}


def majority(k: int) -> Polynomial:
    if k % 2 == 0 or k > MAX_MAJORITY:
        raise ValueError(f"a majority takes an odd number of variables, up to {MAX_MAJORITY}")
    return from_truth_table(np.sign(cube(k).sum(axis=1)))


FAMILIES: dict[str, Callable[[int], Polynomial]] = {"parity": parity, "staircase": staircase, "majority": majority}

# The lecture's examples of generalization on the unseen: a target, and the equations of its unseen set.


def degree(f: Polynomial) -> int:
    return max(map(len, f), default=0)


def squared_norm(f: Polynomial) -> float:
    """Compute E[f²], by Parseval's identity."""
    return float(sum(c * c for c in f.values()))


def degree_profile(f: Polynomial, highest: int) -> list[float]:
    """Compute m_k = Σ f̂_S² over |S| = k, from k = 0 up."""
    masses = [Fraction(0)] * (highest + 1)
    for S, c in f.items():
        masses[len(S)] += c * c
    return list(map(float, masses))


def noise_stability(f: Polynomial, epsilon: float) -> float:
    """Compute E[f(x) f(y)], where y is x with each coordinate flipped with probability ε."""
    return sum((1 - 2 * epsilon) ** k * mass for k, mass in enumerate(degree_profile(f, degree(f))))


def leap(f: Polynomial) -> tuple[int, list[Monomial]]:
    """Order the monomials so that each brings few new variables. Return the most, and the order.

    Always taking the monomial with the fewest new variables is exact: the next of an optimal order is never worse.
    """
    monomials = list(f)
    having = defaultdict(list)  # by variable that is still new, the monomials that have it
    for index, S in enumerate(monomials):
        for i in S:
            having[i].append(index)
    new = np.array([len(S) for S in monomials], float)
    largest = 0
    order: list[Monomial] = []
    while len(order) < len(monomials):
        largest = max(largest, int(new.min()))
        for i in having.keys() & set(monomials[new.argmin()]):
            new[having.pop(i)] -= 1
        order += [monomials[index] for index in np.flatnonzero(new == 0)]
        new[new == 0] = np.inf
    return largest, order


def sample_exponents(f: Polynomial) -> dict[str, int]:
    """Give the power of d in the samples that learning f takes. For networks it is conjectured."""
    return {"network": max(leap(f)[0] - 1, 1), "kernel": max(degree(f), 1)}


def stepping_stones(f: Polynomial) -> list[Monomial]:
    """Find monomials that, added to f, bring its leap down to 1."""
    covered: set[int] = set()
    stones = []
    for S in leap(f)[1]:
        new = [i for i in S if i not in covered]
        stones += [tuple(i for i in S if i not in new[count:]) for count in range(1, len(new))]
        covered |= set(S)
    return stones
