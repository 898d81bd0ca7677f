"""Reading the file that `Snapshot.save` writes. It is only ever data: nothing that it names is imported."""

import io
import json
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from safetensors import SafetensorError, safe_open

from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.results.kept_weights import model_of
from canonrep_jax.results.saving import KEY, MODULES, ROWS
from canonrep_jax.results.saving import is_snapshot_file as is_snapshot_file
from canonrep_jax.results.searches import findings_in
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays
from canonrep_jax.settings.config import Config, with_absent
from canonrep_jax.settings.seed_task import SeedTask
from canonrep_jax.tasks.user_data import Rows, kept_in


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
    config = Config(**with_absent(kept_in(path, record["settings"], rows))).opened()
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
