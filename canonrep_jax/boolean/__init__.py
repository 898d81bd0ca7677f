"""Functions on {±1}^d: what a network should learn of one, and what it does learn.

The names below are the public interface. Everything in the submodules may change.
"""

from canonrep_jax.boolean.analysis import analyze
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.data import training_points
from canonrep_jax.boolean.polynomial import truth_table
from canonrep_jax.boolean.syntax import polynomial as parse_polynomial

__all__ = ["BooleanConfig", "analyze", "parse_polynomial", "training_points", "truth_table"]
