"""From a config to the pieces of a job: automatic values, the step's definition and each run's inputs."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from canonrep_jax.canonical.seed_task import SeedTask, modes_of
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.settings import MAX_ATTENDED, TRACED, RunConfig, derived_defaults
from canonrep_jax.errors import SettingError
from canonrep_jax.models.architectures import build
from canonrep_jax.tasks.examples import SYMBOL, Curriculum, Dataset
from canonrep_jax.tasks.spec import task_of
from canonrep_jax.training import hardware, packing
from canonrep_jax.training.custom_model import check_length, hidden_in
from canonrep_jax.training.custom_optimizer import hyper_taken_by
from canonrep_jax.training.length_tests import tested_form
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.penalties import REGULARIZERS
from canonrep_jax.training.stacks import STEPS_PER_BLOCK
from canonrep_jax.training.step import RunInputs, StepDefinition

NEVER = 2**31 - 1  # as a step


def automatic_values(
    config: RunConfig,
    preferred: Values | None = None,
    peers: int = 0,
    cluster: Cluster | None = None,
    own_model: bool = False,
) -> dict[str, Any]:
    """Choose the values that `resolve` puts in the place of None, and refuse a job that does not fit in memory.

    Args:
        config: The other settings.
        preferred: Values that win over any other, such as those of a folder that is resumed.
        peers: The runs that share the config's compilation, if there are more than its own.
        cluster: Where the job has to fit, if not here.
        own_model: Whether the user has a model of their own, which computes in float32.
    """
    peers = peers or config.num_seeds
    preferred = preferred or {}
    if config.vmap_width and config.vmap_width > peers and config.vmap_width != preferred.get("vmap_width"):
        raise SettingError("vmap_width", f"{config.vmap_width} is more than the {peers} seeds that could share a call")
    values = derived_defaults(config)
    values["dtype"] = hardware.fastest_dtype()
    values["layout"] = hardware.layout()
    values["vmap_width"] = packing.best_width(config, peers)
    values |= preferred
    if own_model or not config.is_transformer:
        values["dtype"] = "float32"
    packing.check_memory(config.filled(values), cluster, own_model)  # before the search for V*, which may be long
    if config.spec.has_group:
        values["modes"] = modes_of(task_of(config.spec).irreps, config.delta, config.filled(values).modes)
    return values


def on_this_device(config: RunConfig, **preferred: Any) -> RunConfig:
    """Fill in the automatic values of a config that has no pieces and no folder."""
    return config.filled(automatic_values(config, preferred))


def check_penalties(config: RunConfig, own_penalty: bool) -> None:
    """Refuse a built-in penalty or the canonical start without a group, and warn if the penalty is zero."""
    if config.spec.searched:
        return
    on = [lam for lam in config.group_penalties if getattr(config, lam) and not (lam == "lam" and own_penalty)]
    for lam in on:
        config.spec.require_group(lam, "the penalty", f"train it with --{lam}=0, ")
    if config.embed_init == "canonical" and not config.init_from:
        config.spec.require_group("embed_init", "the canonical start", "train it with --embed_init=random, ")
    if on and SeedTask(config, config.seed).subspace.sum() == config.n - 1:
        warnings.warn(f"the subspace holds every mode of the {config.n} classes, so the penalty is zero", stacklevel=3)


def _check_test_lengths(config: RunConfig, own_model: Any) -> None:
    form = config.form
    for length in config.tested_lengths:
        setting = "test_lengths" if length in (config.test_lengths or ()) else "test_data"
        terms = tested_form(form, length).length
        if own_model:
            check_length(setting, own_model, form, terms)
        elif config.is_transformer and config.positions == "learned" and terms != form.length:
            problem = f"learned positions fit only the training length, and not {length:,} terms"
            raise SettingError(setting, f"{problem}; give --positions=none")
        elif config.is_transformer and length > MAX_ATTENDED:
            problem = f"a transformer is tested on up to {MAX_ATTENDED:,} terms, not {length:,}"
            raise SettingError(setting, f"{problem}; a recurrent --architecture takes any length")


def define_step(config: RunConfig, pieces: Mapping[str, Any], begun_earlier: bool = False) -> StepDefinition:
    """Assemble the step. A run `begun_earlier` than format 3 tells hidden matrices by their names alone."""
    _check_test_lengths(config, pieces.get("model"))
    hidden = hidden_in(pieces["model"], config.form) if "model" in pieces and not begun_earlier else None
    of_optimizer = {name: x for name, x in vars(config).items() if name in Optimizer.__dataclass_fields__}
    built_in = StepDefinition(
        build(config),
        config.form,
        config.inputs_per_step,
        config.batch_size == "full",
        REGULARIZERS[config.regularizer],
        Optimizer(**of_optimizer, hidden=hidden),
        loss=config.loss,
        options=config.options,
        steps_per_block=STEPS_PER_BLOCK[config.layout or hardware.layout()],
        embed_init=config.embed_init,
        hidden=hidden,
        max_norm_of=config.max_norm_of,
        training_room=config.training_room,
        test_lengths=config.tested_lengths,
        diagnostics=tuple(config.diagnostics or ()),
        optimizer_hyper=hyper_taken_by(pieces["optimizer"], config) if "optimizer" in pieces else (),
    )
    return dataclasses.replace(built_in, **pieces)


def _traced(value: float | None) -> np.generic:
    """Convert a traced setting. A step stays a whole number, which float32 would round."""
    return np.float32(value) if isinstance(value, float) else np.int32(NEVER if value is None else value)


def _in_room(rows: Int[np.ndarray, "training width"], room: int) -> Int[np.ndarray, "room width"]:
    return rows if len(rows) == room else np.pad(rows, ((0, room - len(rows)), (0, 0)))


def run_inputs(seed_task: SeedTask, dataset: Dataset) -> RunInputs:
    config = seed_task.config
    off = config.group_penalties if seed_task.found_nothing else ()
    return RunInputs(
        seed=np.uint32(seed_task.seed),
        settings={name: _traced(0.0 if name in off else getattr(config, name)) for name in TRACED},
        hyper={name: np.float32(value) for name, value in (config.hyper or {}).items()},
        num_train=np.int32(len(dataset.tokens)),
        tokens=_in_room(dataset.tokens, config.training_room),
        labels=_in_room(dataset.labels, config.training_room),
        basis=seed_task.task.irreps.basis.astype(np.float32),
        subspace=seed_task.subspace,
        target_logits=seed_task.target_logits().astype(np.float32) if config.target_lam else None,
        curriculum=dataset.curriculum,
    )


def input_shapes(config: RunConfig) -> RunInputs:
    """Return the shapes of any seed's inputs, without making any examples."""
    form, room, array = config.form, config.training_room, jax.ShapeDtypeStruct
    matrix = array((form.classes, form.classes), np.float32)
    curriculum = Curriculum(array((form.length,), np.int32), array((form.length,), np.float32))
    return RunInputs(
        seed=array((), np.uint32),
        settings={name: array((), _traced(getattr(config, name)).dtype) for name in TRACED},
        hyper={name: array((), np.float32) for name in config.hyper or ()},
        num_train=array((), np.int32),
        tokens=array((room, form.length), SYMBOL),
        labels=array((room, form.answers), SYMBOL),
        basis=matrix,
        subspace=array((form.classes,), bool),
        target_logits=matrix if config.target_lam else None,
        curriculum=curriculum if config.sparse_share else None,
    )
