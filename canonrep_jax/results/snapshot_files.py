"""A `Snapshot` from the weights that a run holds, or from the file that `Snapshot.save` writes."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask, seed_tasks
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import RunConfig, with_absent
from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.history import Arrays, section
from canonrep_jax.folders.manifest import Manifest, findings_in
from canonrep_jax.folders.run_folder import state_at
from canonrep_jax.models.architectures import build
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.results.saving import KEY, MODULES, ROWS
from canonrep_jax.results.saving import is_snapshot_file as is_snapshot_file
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.user_data import Rows, kept_in
from canonrep_jax.training.custom_model import inspect_model, load_model


def _seed_in(config: RunConfig, seed: Any) -> int:
    if (number := parsing.named("seed", parsing.integer(0), seed)) not in config.seeds:
        raise SettingError("seed", f"{number} is not in this run, which has {config.seed} to {config.seeds[-1]}")
    return number


def snapshot_of(
    config: RunConfig, model: nn.Module | None, findings: Sequence[Finding], weights: Arrays, step: int, seed: Any
) -> Snapshot:
    """From the weights of all the config's seeds."""
    seed = _seed_in(config, seed)
    index = config.seeds.index(seed)
    own = {name: values[index] for name, values in weights.items()}
    return Snapshot(seed=seed, step=step, weights=own, _of=seed_tasks(config, findings)[index], _model=model)


def read_snapshot(path: Path, seed: int, step: int | None, model: Any) -> Snapshot:
    stored = manifest.read(path)
    config = Config(**with_absent(stored["settings"])).opened().resolved
    seed = _seed_in(config, seed)
    wanted = None if step is None else parsing.named("step", parsing.integer(0), step)
    step, state = state_at(path, wanted, weights_suffice=True)
    found = snapshot_of(config, None, findings_in(stored), section("params", state), step, seed)
    return replace(found, _model=model_of(stored, config, found.weights, model))


def model_of(stored: Manifest, config: RunConfig, weights: Arrays, given: Any) -> nn.Module | None:
    if "model" not in stored["custom"]:
        if given is not None:
            raise SettingError("model", "this run has a built-in model")
        return build(replace(config, layout=config.layout or "cpu"))  # the torch backend has none
    if given is None:
        return None
    model = load_model(given, config.n)
    fingerprint, params = inspect_model(model, config.form, config.inputs_per_step)
    same_weights = jax.tree.map(np.shape, to_arrays(params)) == jax.tree.map(np.shape, weights)
    if not same_weights or not manifest.is_same_model(stored, fingerprint):
        how = "it computes something else" if same_weights else "its weights have other names or shapes"
        raise SettingError("model", f"this is not the run's {stored['custom']['model']}: {how}")
    return model


def _read(path: Path) -> tuple[str, Arrays]:
    try:
        with safe_open(path, "numpy") as file:
            if KEY not in (metadata := file.metadata() or {}):
                way = "Snapshot.from_transformer_lens reads someone else's weights"
                raise CanonrepError(f"{path} was not written by Snapshot.save; {way}")
            return metadata[KEY], file.get_tensors()
    except OSError as error:
        raise CanonrepError(f"cannot read {path}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise DamagedFile(path, str(error)) from None


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _module(stored: dict[str, Any], given: Any) -> nn.Module:
    if given is not None:
        raise SettingError("model", "this snapshot has a built-in model")
    return MODULES[stored["kind"]](**{name: _as_tuples(value) for name, value in stored["fields"].items()})


def _snapshot(path: Path, record: dict[str, Any], tensors: Arrays, model: Any) -> Snapshot:
    def rows(_folder: Path, digest: str) -> Rows:
        return Rows(**np.load(io.BytesIO(tensors[ROWS + digest].tobytes())))

    manifest.refuse_newer(path, record["format_version"])
    config = Config(**with_absent(kept_in(path, record["settings"], rows))).opened().resolved
    weights = {name: x for name, x in tensors.items() if not name.startswith(ROWS)}
    return Snapshot(
        seed=record["seed"],
        step=record["step"],
        weights=weights,
        _of=SeedTask(config, record["seed"], *findings_in(record)),
        _model=_module(record["module"], model) if "module" in record else model_of(record, config, weights, model),
        _knows_split=record["knows_split"],
        _doubtful=record["doubtful"],
    )


def read_snapshot_file(path: Path, model: Any = None) -> Snapshot:
    """Pass your own `model` if it has one."""
    text, tensors = _read(path)
    try:
        return _snapshot(path, json.loads(text), tensors, model)
    except (LookupError, TypeError, json.JSONDecodeError) as error:
        raise DamagedFile(path, f"its metadata cannot be read: {error}") from None
