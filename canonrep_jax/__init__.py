"""Grokking in JAX: derive the subspace that a task needs, measure the distance to it, and penalize it.

The names below, and those of `circuits`, `plots`, `boolean`, `baseline` and `cli`, are the public interface. Everything
else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from canonrep_jax.errors import CanonrepError, SettingError

if TYPE_CHECKING:
    from canonrep_jax.canonical.deviation import Batch
    from canonrep_jax.canonical.exact_search import fewest_modes
    from canonrep_jax.canonical.subspace import Analysis, Subspace, canonical_subspace, make_task
    from canonrep_jax.config.cluster import Cluster
    from canonrep_jax.config.grid import grid
    from canonrep_jax.config.resolve import Config
    from canonrep_jax.launch.api import boolean_folder, dry_run, sweep, train
    from canonrep_jax.launch.searching import find_group
    from canonrep_jax.models.recurrent import Cell, Recurrent
    from canonrep_jax.results.loading import Evaluation, Result, Sweep, load
    from canonrep_jax.results.snapshot import Snapshot
    from canonrep_jax.results.tables import results_table
    from canonrep_jax.training.hardware import use_compilation_cache

    __version__: str

__all__ = [
    "Analysis",
    "Batch",
    "CanonrepError",
    "Cell",
    "Cluster",
    "Config",
    "Evaluation",
    "Recurrent",
    "Result",
    "SettingError",
    "Snapshot",
    "Subspace",
    "Sweep",
    "boolean_folder",
    "canonical_subspace",
    "dry_run",
    "fewest_modes",
    "find_group",
    "grid",
    "load",
    "make_task",
    "results_table",
    "sweep",
    "train",
    "use_compilation_cache",
]

# Imported on first use, so that --help, a bad flag or reading results does not wait for JAX.
_MODULES = {
    "launch.api": ("boolean_folder", "dry_run", "sweep", "train"),
    "launch.searching": ("find_group",),
    "canonical.exact_search": ("fewest_modes",),
    "training.hardware": ("use_compilation_cache",),
    "canonical.deviation": ("Batch",),
    "canonical.subspace": ("Analysis", "Subspace", "canonical_subspace", "make_task"),
    "models.recurrent": ("Cell", "Recurrent"),
    "results.loading": ("Evaluation", "Result", "Sweep", "load"),
    "results.snapshot": ("Snapshot",),
    "results.tables": ("results_table",),
    "config.cluster": ("Cluster",),
    "config.resolve": ("Config",),
    "config.grid": ("grid",),
}
_SUBPACKAGES = ("baseline", "boolean", "circuits", "cli", "plots")  # which have public names of their own


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("canonrep-jax")
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES[1:]]  # not baseline, since tools that go through this would import PyTorch
