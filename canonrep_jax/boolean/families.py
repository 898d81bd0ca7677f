"""The targets that have a name."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from canonrep_jax.boolean.polynomial import Polynomial, cube, from_truth_table

MAX_SIZE = 1000
MAX_MAJORITY = 15  # it has 2^(k - 1) terms


def parity(k: int) -> Polynomial:
    return {tuple(range(k)): Fraction(1)}


def staircase(k: int) -> Polynomial:
    """x0 + x0·x1 + x0·x1·x2 and so on."""
    return {tuple(range(degree)): Fraction(1) for degree in range(1, k + 1)}


def majority(k: int) -> Polynomial:
    if k % 2 == 0 or k > MAX_MAJORITY:
        raise ValueError(f"a majority takes an odd number of variables, up to {MAX_MAJORITY}")
    return from_truth_table(np.sign(cube(k).sum(axis=1)))


FAMILIES: dict[str, Callable[[int], Polynomial]] = {"parity": parity, "staircase": staircase, "majority": majority}

# The lecture's examples of generalization on the unseen: a target, and the equations of its unseen set.
GOTU_EXAMPLES = {
    "f1": ("x0*x1 - 1.25*x1*x2 + 1.5*x2*x0", "x0*x1*x2=-1"),
    "f2": ("x0*x1", "x0=-1,x1=-1"),
    "f3": (" + ".join(f"x{i}*x{(i + 1) % 15}*x{(i + 2) % 15}" for i in range(15)), "x0=-1,x1=-1,x2=-1"),
    "majority": ("majority:3", "x0=-1,x1=-1"),
}
