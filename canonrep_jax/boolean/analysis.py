"""All that can be said of a target before any training."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.boolean import polynomial, syntax
from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.polynomial import MAX_ENUMERATED, Polynomial
from canonrep_jax.boolean.unseen import Equations, OutsideBall, Unseen
from canonrep_jax.errors import SettingError

EPSILON = 0.1


def _read_target(f: Any) -> tuple[Polynomial, int]:
    """With the least d that it implies."""
    if isinstance(f, str):
        return syntax.polynomial(f), 1
    table = np.asarray(f)
    d = table.size.bit_length() - 1
    if table.dtype.kind not in "biuf" or table.shape not in ((2**d,), (2,) * d) or not table.ndim:
        raise ValueError("give a polynomial as text, or a truth table of 2^d numbers")
    if d > MAX_ENUMERATED:
        raise ValueError(f"a truth table of {d} variables is over the limit of {MAX_ENUMERATED}")
    if not np.isfinite(table).all():
        raise ValueError("the truth table has a value that is not finite")
    return poly.from_truth_table(table.reshape(-1)), d


def _read_equations(unseen: Any) -> Equations:
    return Equations(syntax.equations(",".join(map(str, unseen)) if isinstance(unseen, list | tuple) else str(unseen)))


@dataclass(frozen=True, eq=False)
class Problem:
    f: Polynomial
    d: int
    unseen: Unseen | None

    @classmethod
    def read(cls, f: Any, unseen: Any = None, radius: Any = None, d: Any = None) -> "Problem":
        if unseen is not None and radius is not None:
            raise SettingError("radius", "cannot go with unseen: each says what is seen")
        target, least = parsing.named("f", _read_target, f)
        hidden: Unseen | None = None
        if unseen is not None:
            hidden = parsing.named("unseen", _read_equations, unseen)
        elif radius is not None:
            hidden = OutsideBall(parsing.named("radius", parsing.integer(0, syntax.MAX_D), radius))
        least = max([least, *(i + 1 for i in (*poly.support(target), *(hidden.variables if hidden else ())))])
        d = least if d is None else parsing.named("d", parsing.integer(1, syntax.MAX_D), d)
        if d < least:
            raise SettingError("d", f"{d} is too few for x{least - 1}: variables count from x0")
        return cls(target, d, hidden)

    def refuse_nothing_unseen(self) -> None:
        if isinstance(self.unseen, Equations) and not self.unseen.corners.any():
            raise SettingError("unseen", "it holds at no point, so nothing is unseen; the variables are 1 or -1")
        if isinstance(self.unseen, OutsideBall) and self.unseen.radius >= self.d:
            raise SettingError("radius", f"{self.unseen.radius} leaves nothing unseen, since d is {self.d}")

    @cached_property
    def interpolator(self) -> Polynomial:
        if not self.unseen:
            return self.f
        return parsing.named(
            "unseen" if isinstance(self.unseen, Equations) else "radius", self.unseen.interpolator, self.f
        )


def zero_one_error(problem: Problem, unseen: Unseen) -> float | None:
    """How often the interpolator's sign is not f on the unseen points, if f is ±1 and has few variables."""
    variables = sorted({*poly.support(problem.f), *unseen.variables})
    if len(variables) > MAX_ENUMERATED or not np.isclose(polynomial.squared_norm(problem.f), 1):
        return None
    f, g = (poly.truth_table(each, variables) for each in (problem.f, problem.interpolator))
    weights = unseen.probability(poly.cube(len(variables)), variables, problem.d)
    return float(np.average(f * g < 1e-9, weights=weights)) if np.allclose(np.abs(f), 1) and weights.any() else None


def on_the_unseen(problem: Problem, unseen: Unseen) -> dict[str, Any]:
    """The interpolator differs from f on unseen points alone, so Parseval's identity gives its error there."""
    problem.refuse_nothing_unseen()
    g, fraction = problem.interpolator, unseen.fraction(problem.d)
    error = polynomial.squared_norm(poly.difference(g, problem.f))
    return {
        "interpolator": poly.as_dict(g),
        "mass_by_degree": polynomial.degree_profile(g, polynomial.degree(problem.f)),
        "unseen_fraction": fraction,
        "gotu_mse": error and error / fraction,
        "full_cube_mse": error,
        "gotu_zero_one": zero_one_error(problem, unseen),
    }


def report(problem: Problem, epsilon: float) -> dict[str, Any]:
    f, (leap, order) = problem.f, polynomial.leap(problem.f)
    return {
        "d": problem.d,
        "coefficients": poly.as_dict(f),
        "support_size": len(poly.support(f)),
        "degree": polynomial.degree(f),
        "degree_profile": polynomial.degree_profile(f, polynomial.degree(f)),
        "epsilon": epsilon,
        "stability": polynomial.noise_stability(f, epsilon),
        "leap": leap,
        "leap_order": list(map(poly.key_of, order)),
        "sample_exponents": polynomial.sample_exponents(f),
    } | (on_the_unseen(problem, problem.unseen) if problem.unseen else {})


probability = parsing.real(lambda x: 0 <= x <= 1, "a probability, from 0 to 1")


def analyze(
    f: Any, *, unseen: Any = None, radius: int | None = None, d: int | None = None, epsilon: float = EPSILON
) -> dict[str, Any]:
    """What `analyze_boolean.py --json` prints.

    Args:
        f: A polynomial as text, a family such as "parity:4", or a truth table. That has 2^d values, in the order of
            `itertools.product([1, -1], repeat=d)`.
        unseen: Equations that all hold on the unseen points, as a comma list or a list.
        radius: Or else, the points with at most this many coordinates of -1 are seen.
        d: The number of variables. By default, up to the last one that is named.
        epsilon: The noise of the noise stability.

    >>> analyze("x0*x1", unseen="x0=-1, x1=-1")["interpolator"]
    {'': -1.0, '0': 1.0, '1': 1.0}
    """
    return report(Problem.read(f, unseen, radius, d), parsing.named("epsilon", probability, epsilon))
