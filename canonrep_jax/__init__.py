"""Grokking in JAX: derive the subspace that a task needs, measure the distance to it, and penalize it.

The names below are the public interface. Everything in the submodules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from canonrep_jax.batch import Batch
from canonrep_jax.errors import CanonrepError

if TYPE_CHECKING:
    from canonrep_jax.api import train
    from canonrep_jax.config import Config
    from canonrep_jax.runs.results import Result, load

__all__ = ["Batch", "CanonrepError", "Config", "Result", "load", "train"]

# Imported on first use, so that --help, a bad flag or reading results does not wait for JAX.
_HOMES = {"train": "api", "Config": "config", "Result": "runs.results", "load": "runs.results"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
