"""From a config to the pieces of a job: automatic values, the recipe, the runs and the memory that they need."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from canonrep_jax.config import Config, derived_defaults, names_of_kind
from canonrep_jax.errors import SettingError
from canonrep_jax.model import SEQUENCE_LENGTH, Transformer
from canonrep_jax.tasks import Task, modular_task, shuffled_pairs
from canonrep_jax.theory.search import MAX_AMPLITUDE, cheapest_sufficient
from canonrep_jax.training import hardware
from canonrep_jax.training.evaluate import LOGIT_CACHE_BYTES
from canonrep_jax.training.lanes import Lanes
from canonrep_jax.training.penalties import REGULARIZERS
from canonrep_jax.training.step import Recipe, Run


def choose_modes(config: Config, task: Task) -> tuple[int, ...]:
    """The user's modes if they can solve the task, or else V*."""
    if config.modes is None:
        if found := cheapest_sufficient(task.irreps, config.delta):
            return found.modes
        problem = f"no set of modes reaches a loss of {config.delta} with an amplitude up to {MAX_AMPLITUDE}"
        raise SettingError("delta", f"{problem}; raise it, or choose the modes yourself")
    if not task.irreps.is_faithful(config.modes):
        listed = ", ".join(map(str, config.modes))
        raise SettingError("modes", f"{listed} cannot tell all {task.n} classes apart; add one coprime to {task.n}")
    return tuple(config.modes)


def resolve(config: Config, preferred: Mapping[str, Any]) -> tuple[Config, Task]:
    """Fill in the automatic values (first from `preferred`, such as a folder's own), and make the task if it fits."""
    device = {"dtype": hardware.fastest_dtype(), "vmap_width": hardware.best_vmap_width(config.num_seeds)}
    automatic: dict[str, Any] = derived_defaults(config) | device | dict(preferred)
    config = dataclasses.replace(config, **{k: v for k, v in automatic.items() if getattr(config, k, 0) is None})
    hardware.check_memory(memory_needs(config))
    task = modular_task(config.task, config.p)
    return dataclasses.replace(config, modes=choose_modes(config, task)), task


def warn_if_penalty_is_void(config: Config, task: Task) -> None:
    if config.lam and task.irreps.mask(config.modes or ()).sum() == task.n - 1:
        warnings.warn(f"the subspace holds every mode of the {task.n} classes, so the penalty is zero", stacklevel=3)


def make_recipe(config: Config, pieces: Mapping[str, Any]) -> Recipe:
    model = Transformer(num_classes=config.n, **{name: getattr(config, name) for name in names_of_kind("model")})
    recipe = Recipe(model, config.pairs_per_step, config.batch_size == "full", REGULARIZERS[config.regularizer])
    return dataclasses.replace(recipe, **pieces)


def make_run(config: Config, task: Task, seed: int) -> Run:
    return Run(
        seed=np.uint32(seed),
        lam=np.float32(config.lam),
        lr=np.float32(config.lr),
        weight_decay=np.float32(config.weight_decay),
        num_train=np.int32(config.num_train),
        pairs=shuffled_pairs(task.n, seed).astype(np.int32),
        labels=task.labels.reshape(-1).astype(np.int32),
        basis=task.irreps.basis.astype(np.float32),
        subspace=task.irreps.mask(config.modes or ()),
    )


def memory_needs(config: Config) -> dict[str, float]:
    """An estimate in bytes for the built-in transformer, itemized by the setting that drives each part."""
    n, d, d_ff, layers, runs = config.n, config.d_model, config.d_ff, config.num_layers, config.num_seeds
    lanes = Lanes(runs, config.vmap_width or runs)
    at_once = lanes.width * hardware.concurrent_calls(len(lanes))
    weights = 4 * (layers * (4 * d * d + 2 * d * d_ff) + 2 * n * d)
    per_pair = 4 * (SEQUENCE_LENGTH * (20 * d + 4 * d_ff) * layers + 12 * n)
    # Weights and two moments, and the copies of them that a checkpoint takes.
    state, tables = 9 * weights * runs, 12 * n * n * runs
    evaluation = at_once * (per_pair / layers * min(n * n, hardware.evaluation_chunk(lanes.width)) + LOGIT_CACHE_BYTES)
    largest_size = "d_model" if 2 * d >= d_ff / 2 else "d_ff"
    needs = {"batch_size": at_once * per_pair * config.pairs_per_step, "p": tables + evaluation, largest_size: state}
    return needs
