"""Multiplying every mode by a unit u of Z_n permutes the wrong classes, and so changes no loss."""

import math
from collections.abc import Collection

import numpy as np
from jaxtyping import Int


def units(n: int) -> Int[np.ndarray, " units"]:
    """Up to their sign. They are also the faithful modes."""
    return np.array([u for u in range(1, n // 2 + 1) if math.gcd(u, n) == 1])


def orbit(n: int, modes: Collection[int]) -> Int[np.ndarray, "units m"]:
    """The set after k → uk, for each unit.

    >>> orbit(7, [1, 2]).tolist()
    [[1, 2], [2, 3], [3, 1]]
    """
    products = np.outer(units(n), np.array(list(modes), int)) % n
    return np.minimum(products, n - products)


def best_overlap(n: int, modes: Collection[int], others: Collection[int]) -> int:
    """How many of `modes` are among `others`, under the most favourable k → uk."""
    return int(np.isin(orbit(n, modes), list(others)).sum(axis=1).max())
