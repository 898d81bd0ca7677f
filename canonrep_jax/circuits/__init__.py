"""How a model computes its answer: plain functions of a `Snapshot` that return tables and arrays.

The names below are the public interface. Everything in the submodules may change.
"""

from canonrep_jax.circuits.fourier import circles, neurons, phases, progress, spectra
from canonrep_jax.circuits.probe import analyze, attention
from canonrep_jax.circuits.removal import ablations
from canonrep_jax.circuits.states import heads, positions

__all__ = [
    "ablations",
    "analyze",
    "attention",
    "circles",
    "heads",
    "neurons",
    "phases",
    "positions",
    "progress",
    "spectra",
]
