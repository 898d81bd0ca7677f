"""The excess risk of a polynomial of bounded degree, split into its three causes. Every risk is exact."""

from typing import NamedTuple

import numpy as np

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.measures import squared_norm
from canonrep_jax.boolean.models import up_to_degree
from canonrep_jax.boolean.polynomial import Points, Polynomial


class Errors(NamedTuple):
    approximation: float  # R(h_H) - R(h*): the best in the class against the target
    estimation: float  # R(h_ERM) - R(h_H)
    optimization: float  # R(ĥ) - R(h_ERM), which is negative where stopping early helps


def decompose(f: Polynomial, degree: int, sample: Points, risk: float) -> Errors:
    """`risk` is that of the trained ĥ. Of several empirical minimizers, h_ERM has the least norm."""
    monomials = up_to_degree(sample.shape[1], degree)
    erm = np.linalg.lstsq(poly.characters(monomials, sample).T.astype(float), poly.values_at(f, sample))[0]
    approximation = squared_norm({S: c for S, c in f.items() if len(S) > degree})
    estimation = float(np.square(erm - np.array([f.get(S, 0) for S in monomials], float)).sum())
    return Errors(approximation, estimation, risk - approximation - estimation)
