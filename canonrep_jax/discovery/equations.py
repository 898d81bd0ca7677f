"""Degree 1, exactly. With phases exp(2πi·x / n), each triple is a linear equation: x_a + y_b = z_c modulo n.

This needs hardly more triples than there are symbols, far fewer than the messages do. But one wrong label can leave it
with only the constant solution.
"""

import numpy as np
from jaxtyping import Complex, Int

from canonrep_jax.tasks.hidden_group import Triples

Phases = Complex[np.ndarray, "count 3 n 1 1"]


def solutions(triples: Triples, n: int) -> Int[np.ndarray, "generators 3 n"]:
    """Every solution is a sum of these. Since n need not be prime, Euclid's algorithm stands in for division.

    >>> x, y, z = solutions(np.array([[0, 1], [0, 1], [1, 1]]), 4).sum(axis=0)
    >>> bool((x[0] + y[0] - z[1]) % 4 == (x[1] + y[1] - z[1]) % 4 == 0)
    True
    """
    generators = np.eye(3 * n, dtype=np.int32)
    for a, b, c in triples.T:
        errors = (generators[:, a] + generators[:, n + b] - generators[:, 2 * n + c]) % n
        while len(wrong := np.flatnonzero(errors)) > 1:
            pivot = wrong[errors[wrong].argmin()]
            others = wrong[wrong != pivot]
            times, errors[others] = np.divmod(errors[others], errors[pivot])
            generators[others] = (generators[others] - times[:, None] * generators[pivot]) % n
        for last in wrong:
            generators[last] = generators[last] * (n // np.gcd(errors[last], n)) % n
            generators = generators[generators.any(axis=1)]
    return generators.reshape(-1, 3, n)


def exact_phases(triples: Triples, n: int, count: int, random: np.random.RandomState) -> Phases:
    """Some solutions, drawn evenly from all."""
    generators = solutions(triples, n)
    exponents = np.tensordot(random.randint(n, size=(count, len(generators))), generators, 1)
    return np.exp(2j * np.pi * (exponents % n) / n)[..., None, None]
