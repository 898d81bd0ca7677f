"""Writing one snapshot as one safetensors file.

The tensors are the weights under their names, and the rows of any --data under ROWS. The metadata has one entry, KEY,
which is JSON like a run folder's manifest.
"""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.config.condition import name_of
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import manifest, run_folder
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.manifest import stored_findings
from canonrep_jax.models.architectures import ARCHITECTURES, build
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.tasks.user_data import needed_by
from canonrep_jax.training import hardware
from canonrep_jax.training.custom_model import inspect_model

KEY = "canonrep"
ROWS = "canonrep.rows."  # before the data's digest
MODULES: dict[str, type[nn.Module]] = ARCHITECTURES | {"hooked": HookedTransformer}


def is_snapshot_file(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return KEY in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def _without_folders(settings: Any) -> Any:
    """The file is for handing on, so it keeps only the last part of each path."""
    if not isinstance(settings, dict):
        return settings
    paths = {key: Path(settings[key]).name for key in ("file", "run") if isinstance(settings.get(key), str)}
    return {key: _without_folders(value) for key, value in settings.items()} | paths


def _follows_from(config: RunConfig, model: nn.Module) -> bool:
    """A run's model does. Someone else's has its own sizes, and a config whose automatic values are left open."""
    return config.embed_std is not None and model == build(dataclasses.replace(config, layout=config.layout or "cpu"))


def _record(of: SeedTask, model: nn.Module) -> dict[str, Any]:
    config = of.config
    settings = _without_folders(config.stored())
    kind = next((name for name, module in MODULES.items() if type(model) is module), None)
    custom = {} if kind else {"model": name_of(model)}
    fingerprints = {} if kind else {"model": inspect_model(model, config.form, config.inputs_per_step)[0]}
    record = manifest.create(settings, custom, hardware.describe_device(), fingerprints)
    if kind and not _follows_from(config, model):
        names = [field.name for field in dataclasses.fields(model) if field.name not in ("parent", "name")]
        record["module"] = {"kind": kind, "fields": {name: getattr(model, name) for name in names}}
    return record | stored_findings([of.finding] if of.finding else [])


def save(path: Any, of: SeedTask, weights: Arrays, model: nn.Module, facts: dict[str, Any]) -> None:
    file = parsing.named("path", parsing.path, path)
    if os.path.lexists(file) and not is_snapshot_file(file):
        raise SettingError("path", f"{file} exists and is no saved snapshot; move it away, or choose another name")
    tensors = {name: np.array(x, order="C") for name, x in weights.items()}
    for data in needed_by(of.config.stored()):
        tensors[ROWS + data.digest] = np.frombuffer(data.rows.as_npz(), np.uint8)
    record = json.dumps(_record(of, model) | facts, default=np.generic.item)
    run_folder.write(file.parent, {file.name: safetensors.numpy.save(tensors, {KEY: record})})
