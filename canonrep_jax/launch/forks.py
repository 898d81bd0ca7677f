"""A fork's first state: read from its trunk, which is never written to, and checked against the fork's settings."""

import dataclasses
import warnings
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from canonrep_jax.compute.trees import to_arrays, unwrap_keys
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays, section
from canonrep_jax.runs.states import state_at
from canonrep_jax.settings.condition import PIECES, Condition
from canonrep_jax.settings.config import SETTINGS, Config
from canonrep_jax.settings.method_settings import BEGINNING
from canonrep_jax.settings.origin import run_id
from canonrep_jax.settings.task_settings import split_of
from canonrep_jax.tasks.spec import task_of
from canonrep_jax.training.job import run_inputs
from canonrep_jax.training.step import StepDefinition, init
from canonrep_jax.training.trainer import FRESH

ARCHITECTURE = ("architecture", "normalization", "d_model", "num_heads", "d_ff", "num_layers", "tied")


class Beginning(NamedTuple):
    state: Arrays  # with a leading axis of the fork's seeds
    why_fresh: str | None  # why the trunk's optimizer state is not part of it


def check(config: Config, path: Path) -> None:
    """What the settings alone can tell."""
    origin, trunk = config.init_from, Config(init_from=config.init_from)
    if path.resolve().is_relative_to(Path(origin.run).resolve()):
        raise SettingError("out", f"a fork never writes to its trunk, {origin.run}; choose a folder outside it")
    if config.steps <= origin.step:
        raise SettingError("steps", f"a fork goes on counting from step {origin.step}, so {config.steps} is too few")
    for name in ("n", *ARCHITECTURE):
        if (was := getattr(trunk, name)) != (now := getattr(config, name)):
            differs = f"it has {was} classes" if name == "n" else f"its --{name} is {was}"
            raise SettingError("init_from", f"{origin.run} has another architecture: {differs}, not {now}")
    for name in BEGINNING:
        if getattr(trunk, name) != getattr(config, name):
            raise SettingError(name, f"has no effect with a fork, which begins from the weights of {origin}")
    if not set(config.seeds) <= set(trunk.seeds):
        seeds = f"{trunk.seed} to {trunk.seeds[-1]}, not {config.seed} to {config.seeds[-1]}"
        raise SettingError("init_from", f"{origin.run} has the seeds {seeds}; see --seed and --num_seeds")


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
    run = run_inputs(config, task_of(config.spec), config.seed)
    like = to_arrays(jax.eval_shape(lambda run: unwrap_keys(init(definition, run)), run))
    if _shapes(section("params", state), skip=1) != _shapes(section("params", like)):
        model = stored["custom"].get("model", "a built-in model")
        raise SettingError("init_from", f"{folder} has another architecture: its weights are those of {model}")

    same_shapes = _shapes(section("opt_state", state), skip=1) == _shapes(section("opt_state", like))
    trunks_optimizer = stored["custom"].get("optimizer", Config(init_from=origin).optimizer)
    if "step" not in state:
        why = "it is only a snapshot of the weights"
    elif origin.settings["backend"] != config.backend:
        why = "it has the other backend"
    elif trunks_optimizer != condition.custom.get("optimizer", config.optimizer):
        why = "it has another optimizer"
    elif config.backend == "jax" and not same_shapes:
        why = "its optimizer keeps other arrays"
    else:
        return Beginning(state, None)
    weights = {name: x for name, x in state.items() if name.startswith("params.")}
    each = partial(np.full, config.num_seeds)
    return Beginning(weights | {"step": each(np.int32(origin.step)), FRESH: each(True)}, why if origin.step else None)


def warn_of_surprises(condition: Condition, why_fresh: str | None) -> None:
    config, origin = condition.config, condition.config.init_from
    words = []
    if why_fresh:
        words.append(f"the optimizer starts afresh, with its warm-up: {origin} has no state for it, as {why_fresh}")
    before, after = (split_of(each, config.seed) for each in (Config(init_from=origin), config))
    if count := np.count_nonzero(before.train_mask & after.held_out):
        words.append(f"{origin.run} has trained on {count} of the pairs that seed {config.seed} of the fork holds out")
    for name, piece in manifest.read(Path(origin.run))["custom"].items():
        exchanged = name == "optimizer" and config.optimizer != Config.optimizer
        if name not in condition.pieces and not exchanged and not PIECES[name].unused(vars(config), ()):
            words.append(f"{origin.run} has your {name} {piece}, which a fork has only if it is given again")
    for each in words:
        warnings.warn(each, stacklevel=1)
