"""From a config to the pieces of a job: automatic values, the step's definition and each run's inputs."""

import dataclasses
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from canonrep_jax.compute import hardware
from canonrep_jax.compute.loops import STEPS_PER_BLOCK
from canonrep_jax.errors import SettingError
from canonrep_jax.measure.found import modes_for
from canonrep_jax.models.architectures import build
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.config import TRACED, Config, derived_defaults
from canonrep_jax.settings.situations import MLPS
from canonrep_jax.settings.splits import split_of
from canonrep_jax.tasks.spec import TaskSpec, task_of
from canonrep_jax.tasks.task import Task
from canonrep_jax.theory.search import choose_modes
from canonrep_jax.training import packing
from canonrep_jax.training.custom_optimizer import hyper_taken_by
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.penalties import REGULARIZERS, WEIGHT_PENALTIES
from canonrep_jax.training.step import RunInputs, StepDefinition

NEVER = 2**31 - 1  # as a step


class SeedRun(NamedTuple):
    """A run of a pack."""

    config: Config
    task: Task
    seed: int


@cache
def modes_of(spec: TaskSpec, delta: float, modes: tuple[int, ...] | None) -> tuple[int, ...]:
    return choose_modes(task_of(spec).irreps, delta, modes)


def resolve(
    config: Config, preferred: Mapping[str, Any], peers: int = 0, cluster: Cluster | None = None
) -> tuple[Config, Task]:
    """Fill in the automatic values (first from `preferred`, such as a folder's own), and make the task if it fits.

    `peers` is the number of runs that share the config's compilation, if there are more than its own. With a
    `cluster`, the job has to fit there.
    """
    peers = peers or config.num_seeds
    if config.vmap_width and config.vmap_width > peers and config.vmap_width != preferred.get("vmap_width"):
        raise SettingError("vmap_width", f"{config.vmap_width} is more than the {peers} seeds that could share a call")
    width = packing.best_width(config, peers)
    device = {"dtype": hardware.fastest_dtype(), "layout": hardware.layout(), "vmap_width": width}
    automatic: dict[str, Any] = derived_defaults(config) | device | dict(preferred)
    automatic |= {"dtype": "float32"} if config.architecture in MLPS else {}
    config = dataclasses.replace(config, **{k: v for k, v in automatic.items() if getattr(config, k, 0) is None})
    packing.check_memory(config, cluster)
    modes = modes_of(config.spec, config.delta, config.modes) if config.spec.has_group else None
    return dataclasses.replace(config, modes=modes), task_of(config.spec)


def check_penalties(config: Config, task: Task, own_penalty: bool) -> None:
    """The built-in ones, and the canonical start, need a subspace that leaves something out."""
    if config.spec.searched:
        return
    on = [lam for lam in ("lam", *WEIGHT_PENALTIES) if getattr(config, lam) and not (lam == "lam" and own_penalty)]
    for lam in on:
        config.spec.require_group(lam, "the penalty", f"train it with --{lam}=0, ")
    if config.embed_init == "canonical" and not config.init_from:
        config.spec.require_group("embed_init", "the canonical start", "train it with --embed_init=random, ")
    if on and task.irreps.mask(config.modes or ()).sum() == task.n - 1:
        warnings.warn(f"the subspace holds every mode of the {task.n} classes, so the penalty is zero", stacklevel=3)


def define_step(config: Config, pieces: Mapping[str, Any]) -> StepDefinition:
    built_in = StepDefinition(
        build(config),
        config.pairs_per_step,
        config.batch_size == "full",
        REGULARIZERS[config.regularizer],
        Optimizer(*(getattr(config, field.name) for field in dataclasses.fields(Optimizer))),
        loss=config.loss,
        options=config.options,
        steps_per_block=STEPS_PER_BLOCK[config.layout or hardware.layout()],
        embed_init=config.embed_init,
        max_norm_of=config.max_norm_of,
        optimizer_hyper=hyper_taken_by(pieces["optimizer"], config) if "optimizer" in pieces else (),
    )
    return dataclasses.replace(built_in, **pieces)


def _traced(value: float | None) -> np.generic:
    """A step stays a whole number, which float32 would round."""
    return np.float32(value) if isinstance(value, float) else np.int32(NEVER if value is None else value)


def run_inputs(config: Config, task: Task, seed: int) -> RunInputs:
    split = split_of(config, seed)
    pairs, searched = split.in_order(seed), config.spec.searched
    off = ("lam", *WEIGHT_PENALTIES) if searched and not task.structured else ()  # it has found no subspace
    tokens = np.tile(np.arange(task.n), (2, 1)) if task.tokens is None else task.tokens
    return RunInputs(
        seed=np.uint32(seed),
        settings={name: _traced(0.0 if name in off else getattr(config, name)) for name in TRACED},
        hyper={name: np.float32(value) for name, value in (config.hyper or {}).items()},
        num_train=np.int32(config.num_train),
        num_pairs=np.int32(len(pairs)),
        pairs=np.resize(pairs, task.n**2).astype(np.int32),
        labels=split.labels.reshape(-1).astype(np.int32),
        basis=task.irreps.basis.astype(np.float32),
        subspace=task.irreps.mask(modes_for(config, task)),
        tokens=tokens.astype(np.int32) if searched else None,
    )
