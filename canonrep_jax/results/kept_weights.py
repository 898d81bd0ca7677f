"""From the weights that a run holds, in its folder or while it trains, to one seed's `Snapshot`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from canonrep_jax import parsing
from canonrep_jax.compute.trees import to_arrays
from canonrep_jax.errors import SettingError
from canonrep_jax.models.architectures import build
from canonrep_jax.models.custom import inspect_model, load_model
from canonrep_jax.results.searches import findings_in
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays, section
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.states import state_at
from canonrep_jax.settings.config import Config, with_absent
from canonrep_jax.settings.seed_task import seed_tasks
from canonrep_jax.tasks.hidden_group import Finding


def _seed_in(config: Config, seed: Any) -> int:
    if (number := parsing.named("seed", parsing.integer(0), seed)) not in config.seeds:
        raise SettingError("seed", f"{number} is not in this run, which has {config.seed} to {config.seeds[-1]}")
    return number


def snapshot_of(
    config: Config, model: nn.Module | None, findings: Sequence[Finding], weights: Arrays, step: int, seed: Any
) -> Snapshot:
    """From the weights of all the config's seeds."""
    seed = _seed_in(config, seed)
    index = config.seeds.index(seed)
    own = {name: values[index] for name, values in weights.items()}
    return Snapshot(seed=seed, step=step, weights=own, _of=seed_tasks(config, findings)[index], _model=model)


def read_snapshot(path: Path, seed: int, step: int | None, model: Any) -> Snapshot:
    stored = manifest.read(path)
    config = Config(**with_absent(stored["settings"])).opened()
    seed = _seed_in(config, seed)
    wanted = None if step is None else parsing.named("step", parsing.integer(0), step)
    step, state = state_at(path, wanted, weights_suffice=True)
    found = snapshot_of(config, None, findings_in(stored), section("params", state), step, seed)
    return replace(found, _model=model_of(stored, config, found.weights, model))


def model_of(stored: Manifest, config: Config, weights: Arrays, given: Any) -> nn.Module | None:
    if "model" not in stored["custom"]:
        if given is not None:
            raise SettingError("model", "this run has a built-in model")
        return build(replace(config, layout=config.layout or "cpu"))  # the torch backend has none
    if given is None:
        return None
    model = load_model(given, config.n)
    fingerprint, params = inspect_model(model, config.form, config.inputs_per_step)
    same_weights = jax.tree.map(np.shape, to_arrays(params)) == jax.tree.map(np.shape, weights)
    if not same_weights or manifest.changed_piece(stored, {"model": fingerprint}):
        how = "it computes something else" if same_weights else "its weights have other names or shapes"
        raise SettingError("model", f"this is not the run's {stored['custom']['model']}: {how}")
    return model
