"""Where a snapshot's weights are kept: in a run folder, or in the one safetensors file that `Snapshot.save` writes.

That file's tensors are the weights under their names, and the rows of any --data under ROWS. Its metadata has one
entry, KEY, which is JSON like a run folder's manifest.
"""

import dataclasses
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask, seed_tasks
from canonrep_jax.config.condition import name_of
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import RunConfig, with_absent
from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders import manifest, run_folder
from canonrep_jax.folders.history import Arrays, section
from canonrep_jax.folders.manifest import Manifest, findings_in
from canonrep_jax.models.architectures import ARCHITECTURES, build
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.user_data import Rows, kept_in, needed_by
from canonrep_jax.training import hardware
from canonrep_jax.training.custom_model import inspect_model, load_model

KEY = "canonrep"
ROWS = "canonrep.rows."  # before the data's digest
MODULES: dict[str, type[nn.Module]] = ARCHITECTURES | {"hooked": HookedTransformer}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredSnapshot:
    """The fields of a `Snapshot`, and the methods that read and write them."""

    seed: int
    step: int
    weights: Arrays
    _of: SeedTask
    _model: nn.Module | None  # None: the user's own, which was not passed
    _knows_split: bool = True  # someone else's weights may come without one
    _doubtful: bool = False  # someone else's weights answer so little that they may be misread

    @property
    def _own_model(self) -> nn.Module:
        if self._model is None:
            raise SettingError("model", "this run has a model of your own; pass it to snapshot(model=...) or load")
        return self._model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file with the weights, the task and the split, which `load` opens.

        Args:
            path: The file. If it exists, it must be a saved snapshot.
        """
        file = parsing.named("path", parsing.path, path)
        if os.path.lexists(file) and not is_snapshot_file(file):
            raise SettingError("path", f"{file} exists and is no saved snapshot; move it away, or choose another name")
        tensors = {name: np.array(x, order="C") for name, x in self.weights.items()}
        for data in needed_by(self._of.config.stored()):
            tensors[ROWS + data.digest] = np.frombuffer(data.rows.as_npz(), np.uint8)
        record = _manifest_of(self._of, self._own_model)
        record |= {"seed": self.seed, "step": self.step, "knows_split": self._knows_split, "doubtful": self._doubtful}
        metadata = {KEY: json.dumps(record, default=np.generic.item)}
        run_folder.write(file.parent, {file.name: safetensors.numpy.save(tensors, metadata)})

    @classmethod
    def _from_file(cls, path: Path, model: object = None) -> Self:
        text, tensors = _read(path)
        weights = {name: x for name, x in tensors.items() if not name.startswith(ROWS)}

        def rows(_folder: Path, digest: str) -> Rows:
            return Rows(**np.load(io.BytesIO(tensors[ROWS + digest].tobytes())))

        try:
            record = json.loads(text)
            manifest.refuse_newer(path, record["format_version"])
            config = Config(**with_absent(kept_in(path, record["settings"], rows))).opened().resolved
            return cls(
                seed=record["seed"],
                step=record["step"],
                weights=weights,
                _of=SeedTask(config, record["seed"], *findings_in(record)),
                _model=_model_of(record, config, weights, model),
                _knows_split=record["knows_split"],
                _doubtful=record["doubtful"],
            )
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise DamagedFile(path, f"its metadata cannot be read: {error}") from None

    @classmethod
    def _from_folder(cls, path: Path, seed: int, step: int | None, model: object) -> Self:
        stored = manifest.read(path)
        config = Config(**with_absent(stored["settings"])).opened().resolved
        seed = _seed_in(config, seed)
        wanted = None if step is None else parsing.named("step", parsing.integer(0), step)
        step, state = run_folder.state_at(path, wanted, weights_suffice=True)
        found = cls._from_all_seeds(config, None, findings_in(stored), section("params", state), step, seed)
        return dataclasses.replace(found, _model=_model_of(stored, config, found.weights, model))

    @classmethod
    def _from_all_seeds(
        cls,
        config: RunConfig,
        model: nn.Module | None,
        findings: Sequence[Finding],
        weights: Arrays,
        step: int,
        seed: int,
    ) -> Self:
        """Take one seed out of weights whose first axis is over the config's seeds."""
        index = config.seeds.index(_seed_in(config, seed))
        if any(len(values) <= index for values in weights.values()):
            raise SettingError("seed", f"{seed} has been added to this run, and has not reached step {step} yet")
        own = {name: values[index] for name, values in weights.items()}
        task = seed_tasks(config, findings)[index]
        return cls(seed=task.seed, step=step, weights=own, _of=task, _model=model)


def is_snapshot_file(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return KEY in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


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


def _seed_in(config: RunConfig, seed: object) -> int:
    if (number := parsing.named("seed", parsing.integer(0), seed)) not in config.seeds:
        raise SettingError("seed", f"{number} is not in this run, which has {config.seed} to {config.seeds[-1]}")
    return number


def _without_folders(settings: Any) -> Any:
    """Keep only the last part of each path, since the file is for handing on."""
    if not isinstance(settings, dict):
        return settings
    paths = {key: Path(settings[key]).name for key in ("file", "run") if isinstance(settings.get(key), str)}
    return {key: _without_folders(value) for key, value in settings.items()} | paths


def _built_in_model(config: RunConfig) -> nn.Module:
    return build(dataclasses.replace(config, layout=config.layout or "cpu"))  # the torch backend has no layout


def _manifest_of(task: SeedTask, model: nn.Module) -> Manifest:
    config = task.config
    kind = next((name for name, module in MODULES.items() if type(model) is module), None)
    custom = {} if kind else {"model": name_of(model)}
    fingerprints = {} if kind else {"model": inspect_model(model, config.form, config.inputs_per_step)[0]}
    record = manifest.create(_without_folders(config.stored()), custom, hardware.describe_device(), fingerprints)
    # Someone else's model has sizes of its own, and a config whose automatic values are left open.
    if kind and (config.embed_std is None or model != _built_in_model(config)):
        names = [field.name for field in dataclasses.fields(model) if field.name not in ("parent", "name")]
        record["module"] = {"kind": kind, "fields": {name: getattr(model, name) for name in names}}
    return record | manifest.stored_findings([task.finding] if task.finding else [])


def _model_of(stored: Manifest, config: RunConfig, weights: Arrays, given: object) -> nn.Module | None:
    """Build the built-in model that a manifest describes, or check that the user has given the one that it names."""
    if "model" not in stored["custom"]:
        if given is not None:
            raise SettingError("model", "this run has a built-in model")
        if "module" not in stored:
            return _built_in_model(config)
        fields = {name: tuple(x) if isinstance(x, list) else x for name, x in stored["module"]["fields"].items()}
        return MODULES[stored["module"]["kind"]](**fields)
    if given is None:
        return None
    model = load_model(given, config.n)
    fingerprint, params = inspect_model(model, config.form, config.inputs_per_step)
    same_weights = jax.tree.map(np.shape, to_arrays(params)) == jax.tree.map(np.shape, weights)
    if not same_weights or not manifest.is_same_model(stored, fingerprint):
        how = "it computes something else" if same_weights else "its weights have other names or shapes"
        raise SettingError("model", f"this is not the run's {stored['custom']['model']}: {how}")
    return model
