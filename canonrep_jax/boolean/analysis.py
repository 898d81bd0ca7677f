"""All that can be said of a target before any training."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from canonrep_jax import parsing
from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean import syntax
from canonrep_jax.boolean.polynomial import MAX_ENUMERATED, Polynomial
from canonrep_jax.boolean.unseen import Equations, OutsideBall, Unseen
from canonrep_jax.errors import SettingError

EPSILON = 0.1
probability = parsing.real(lambda x: 0 <= x <= 1, "a probability, from 0 to 1")


def _read_target(f: str | ArrayLike) -> tuple[Polynomial, int]:
    """Read a polynomial or a truth table, and return it with the least d that it implies."""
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


def _read_equations(unseen: object) -> Equations:
    text = ",".join(map(str, unseen)) if isinstance(unseen, list | tuple) else str(unseen)
    return Equations(syntax.equations(text))


@dataclass(frozen=True, eq=False)
class Problem:
    """A target on {±1}^d, and the points that are left out of training."""

    f: Polynomial
    d: int
    unseen: Unseen | None

    @classmethod
    def read(cls, f: object, unseen: object = None, radius: object = None, d: object = None) -> "Problem":
        if unseen is not None and radius is not None:
            raise SettingError("radius", "cannot go with unseen: each says what is seen")
        target, least = parsing.named("f", _read_target, f)
        hidden: Unseen | None = None
        if unseen is not None:
            hidden = parsing.named("unseen", _read_equations, unseen)
        elif radius is not None:
            hidden = OutsideBall(parsing.named("radius", parsing.integer(0, syntax.MAX_D), radius))
        named = poly.support(target) + (hidden.variables if hidden else [])
        least = max(least, max(named, default=0) + 1)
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
        setting = "unseen" if isinstance(self.unseen, Equations) else "radius"
        return parsing.named(setting, self.unseen.interpolator, self.f)


def zero_one_error(problem: Problem, unseen: Unseen) -> float | None:
    """Find how often the interpolator's sign is wrong when unseen, if f is ±1 in few variables."""
    variables = sorted({*poly.support(problem.f), *unseen.variables})
    if len(variables) > MAX_ENUMERATED or not np.isclose(poly.squared_norm(problem.f), 1):
        return None
    f, g = (poly.truth_table(each, variables) for each in (problem.f, problem.interpolator))
    weights = unseen.probability(poly.cube(len(variables)), variables, problem.d)
    if not np.allclose(np.abs(f), 1) or not weights.any():
        return None
    return float(np.average(f * g < 1e-9, weights=weights))


def on_the_unseen(problem: Problem, unseen: Unseen) -> dict[str, Any]:
    """Describe the interpolator. It errs only on unseen points, so Parseval gives its error there."""
    problem.refuse_nothing_unseen()
    g, fraction = problem.interpolator, unseen.fraction(problem.d)
    error = poly.squared_norm(poly.difference(g, problem.f))
    return {
        "interpolator": poly.as_dict(g),
        "mass_by_degree": poly.degree_profile(g, poly.degree(problem.f)),
        "unseen_fraction": fraction,
        "gotu_mse": error / fraction if error else 0.0,
        "full_cube_mse": error,
        "gotu_zero_one": zero_one_error(problem, unseen),
    }


def report(problem: Problem, epsilon: float) -> dict[str, Any]:
    f = problem.f
    leap, order = poly.leap(f)
    return {
        "d": problem.d,
        "coefficients": poly.as_dict(f),
        "support_size": len(poly.support(f)),
        "degree": poly.degree(f),
        "degree_profile": poly.degree_profile(f, poly.degree(f)),
        "epsilon": epsilon,
        "stability": poly.noise_stability(f, epsilon),
        "leap": leap,
        "leap_order": list(map(poly.key_of, order)),
        "sample_exponents": poly.sample_exponents(f),
    } | (on_the_unseen(problem, problem.unseen) if problem.unseen else {})


def analyze(
    f: str | ArrayLike,
    *,
    unseen: str | list[str] | None = None,
    radius: int | None = None,
    d: int | None = None,
    epsilon: float = EPSILON,
) -> dict[str, Any]:
    """Work out the Fourier expansion of a function on {±1}^d, and what a network should learn of it.

    Args:
        f: A polynomial as text, a family such as "parity:4", or a truth table. That has 2^d values, in the order of
            `itertools.product([1, -1], repeat=d)`.
        unseen: Equations that all hold on the unseen points, as a comma list or a list.
        radius: Or else, the points with at most this many coordinates of -1 are seen.
        d: The number of variables. By default, up to the last one that is named.
        epsilon: The noise of the noise stability.

    Returns:
        What `analyze_boolean.py --json` prints, such as the `coefficients`, the `leap` and the `interpolator`.

    >>> analyze("x0*x1", unseen="x0=-1, x1=-1")["interpolator"]
    {'': -1.0, '0': 1.0, '1': 1.0}
    """
    return report(Problem.read(f, unseen, radius, d), parsing.named("epsilon", probability, epsilon))
