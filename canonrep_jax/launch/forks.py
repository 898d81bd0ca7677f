"""A fork's first state, read from its trunk, which is never written to."""

import dataclasses
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from canonrep_jax.compute.trees import to_arrays, unwrap_keys
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.migrations.folders import earlier_start, run_id
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays, section
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.states import state_at
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import SETTINGS
from canonrep_jax.settings.splits import trunk_at
from canonrep_jax.training.job import input_shapes
from canonrep_jax.training.step import StepDefinition, init
from canonrep_jax.training.trainer import FRESH


class Beginning(NamedTuple):
    state: Arrays  # with a leading axis of the fork's seeds
    why_fresh: str | None  # why the trunk's optimizer state is not part of it
    trunk: Manifest


def without_idle_inheritance(condition: Condition, pieces: Collection[str]) -> Condition:
    """A setting of the trunk's is no mistake of the fork's, if one of the fork's own pieces leaves it no effect."""
    config = condition.config
    idle = {
        name: declared.default
        for name, declared in SETTINGS.items()
        if declared.unused(vars(config), pieces) and getattr(config, name) == config.init_from.settings.get(name)
    }
    return dataclasses.replace(condition, config=dataclasses.replace(config, **idle))


def _shapes(arrays: Arrays, skip: int = 0) -> dict[str, tuple[object, ...]]:
    return {name: (x.shape[skip:], x.dtype) for name, x in arrays.items()}


def _is_shaped_as_weights(state: Arrays) -> bool:
    """Whether all that the optimizer keeps for a weight has that weight's shape, so that no transposing affects it."""
    weights, kept = section("params", state), section("opt_state", state)
    return all(x.shape == w.shape for name, w in weights.items() for key, x in kept.items() if key.endswith(f".{name}"))


def beginning(condition: Condition, definition: StepDefinition) -> Beginning:
    config, origin = condition.config, condition.config.init_from
    try:
        stored = manifest.read(folder := Path(origin.run))
        if run_id(stored) != origin.id:
            raise CanonrepError(f"{folder} holds another run by now")
        _, state = state_at(folder, origin.step)
    except CanonrepError as error:
        raise SettingError("init_from", str(error).removeprefix("step: ")) from None
    first = config.seed - origin.settings["seed"]
    state = {name: x[first : first + config.num_seeds] for name, x in state.items()}
    like = to_arrays(jax.eval_shape(lambda run: unwrap_keys(init(definition, run)), input_shapes(config)))
    if _shapes(section("params", state), skip=1) != _shapes(section("params", like)):
        model = stored["custom"].get("model", "a built-in model")
        raise SettingError("init_from", f"{folder} has another architecture: its weights are those of {model}")

    if section("initial_norms", state).keys() != section("initial_norms", like).keys():  # they are then made anew
        state = {name: x for name, x in state.items() if not name.startswith("initial_norms.")}
    same_shapes = _shapes(section("opt_state", state), skip=1) == _shapes(section("opt_state", like))
    trunks_optimizer = stored["custom"].get("optimizer", trunk_at(origin).optimizer)
    if "step" not in state:
        why = "it is only a snapshot of the weights"
    elif origin.settings["backend"] != config.backend:
        why = "it has the other backend"
    elif trunks_optimizer != condition.custom.get("optimizer", config.optimizer):
        why = "it has another optimizer"
    elif earlier_start(stored) and "optimizer" in condition.pieces and not _is_shaped_as_weights(state):
        why = "an earlier version began it, whose optimizer may have taken the matrices the other way round"
    elif config.backend == "jax" and not same_shapes:
        why = "its optimizer keeps other arrays"
    else:
        return Beginning(state, None, stored)
    weights = {name: x for name, x in state.items() if name.startswith("params.")}
    each = partial(np.full, config.num_seeds)
    fresh = weights | {"step": each(np.int32(origin.step)), FRESH: each(True)}
    return Beginning(fresh, why if origin.step else None, stored)
