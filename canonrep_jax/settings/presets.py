"""Named choices of settings. docs/models.md says where each of the published set-ups departs from its source."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from canonrep_jax.settings import situations as when
from canonrep_jax.settings.fields import Setting
from canonrep_jax.settings.method_settings import BEGINNING
from canonrep_jax.tasks.spec import TaskSpec
from canonrep_jax.tasks.words import words_of

# What the three published set-ups share: plain full-batch AdamW in float32, with PyTorch's ε and no penalty.
_PUBLISHED: dict[str, Any] = {"lam": 0.0, "batch_size": "full", "clip_norm": 0.0, "adam_eps": 1e-8, "warmup_steps": 0}
_PUBLISHED |= {"dropout": 0.0, "normalization": "none", "dtype": "float32"}

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {"task": "add", "frac": 0.3, "lam": 0.0},
    "fast": {"lam": 0.01, "embed_lam": 10, "embed_init": "canonical"}
    | {"optimizer": "muon", "lr": 0.015, "weight_decay": 0.3, "batch_size": 256}
    | {"num_layers": 1, "d_model": 64, "d_ff": 256, "dropout": 0, "eval_every": 50},
    "sequence": {"lam": 0.01, "embed_lam": 10, "target_lam": 0.01, "embed_init": "canonical"}
    | {"optimizer": "muon", "lr": 0.01, "weight_decay": 0.03, "batch_size": 128, "steps": 3000, "cosine_steps": 3000}
    | {"num_layers": 2, "d_model": 64, "d_ff": 256, "dropout": 0, "samples": 20_000, "sparse_share": 0.5},
    "authors": {"task": "add", "regularizer": "uncentred", "modes": (1, 2, 3, 4, 5, 6, 7)}
    | {"tied": False, "readout_bias": True, "embed_std": 1.0, "activation": "gelu", "dtype": "float32"},
    "nanda": _PUBLISHED
    | {"architecture": "nanda", "num_layers": 1, "tied": False, "activation": "relu", "loss": "exact_cross_entropy"}
    | {"task": "add", "frac": 0.3, "weight_decay": 1.0, "warmup_steps": 10, "steps": 40_000},
    "gromov": _PUBLISHED
    | {"architecture": "gromov", "d_ff": 500, "activation": "quadratic", "loss": "squared_error"}
    | {"task": "add", "p": 97, "frac": 0.49, "lr": 1e-2, "weight_decay": 0.0, "steps": 2000, "eval_every": 20},
    "chughtai": _PUBLISHED
    | {"architecture": "chughtai", "d_model": 256, "d_ff": 128, "activation": "relu"}
    | {"task": "symmetric:5", "frac": 0.4, "weight_decay": 1.0, "steps": 250_000, "eval_every": 1000},
}
USES_THE_GROUP = ("embed_lam", "readout_lam", "target_lam", "embed_init")  # besides λ


def evaluation_cost(inputs: int) -> int:
    """In units of 40,000 inputs. More than that are evaluated that many times less often."""
    return math.ceil(inputs / 40_000)


def _has_frequencies(spec: TaskSpec, highest: int) -> bool:
    """Whether the task is modular, with frequencies up to this one and some more that a penalty can remove."""
    return bool(spec.p) and spec.has_group and spec.n // 2 > highest


class Preset(NamedTuple):
    """Which of a config's values are a preset's."""

    values: Mapping[str, Any] = {}
    to_fit: str | None = None  # its name, until those of them that depend on the task are settled

    def still_in(self, settings: Mapping[str, Any]) -> list[str]:
        return [name for name, value in self.values.items() if settings.get(name) == value]

    def fitted(self, given: Mapping[str, Any], merged: Mapping[str, Any]) -> tuple[dict[str, Any], "Preset"]:
        """The `given` settings, with its own among them suited to the task that all settings, `merged`, name."""
        values = {name: given[name] for name in self.still_in(given)}
        own = {name: value for name, value in given.items() if name not in values}
        spec = TaskSpec.of(*(merged[key] for key in TaskSpec._fields))
        words = words_of(spec, merged["length"], merged["answers"])
        if self.to_fit == "fast" and "eval_every" in values and not words:
            values["eval_every"] *= evaluation_cost(spec.n**2)
        if "samples" in values and (not words or words.count < 2 * values["samples"]):
            del values["samples"]
        if "modes" in values and not _has_frequencies(spec, max(values["modes"])):
            del values["modes"]
        return own | values, Preset(values)


def is_control(settings: Mapping[str, Any]) -> bool:
    return settings["lam"] == 0 or settings["regularizer"] == "scrambled"


def with_preset(
    name: str, own: dict[str, Any], declared: Mapping[str, Setting], pieces: Collection[str] = ()
) -> dict[str, Any]:
    """The user's `own` settings, and those of the preset that still have an effect beside them and their `pieces`.

    A control has a λ of 0 or a scrambled subspace. The preset then makes no other use of the group either.
    """
    defaults = {key: setting.default for key, setting in declared.items()}
    preset = dict(PRESETS[name])
    asked = defaults | preset | own
    if is_control(asked):
        preset |= {key: defaults[key] for key in USES_THE_GROUP}  # so that no fork inherits them
    if asked["table"] or asked["data"] or asked["group"]:
        preset.pop("task", None)
    if asked["init_from"]:
        preset = {key: value for key, value in preset.items() if key not in BEGINNING}
    if "cosine_steps" in preset:  # or else a longer run would stand still
        preset["cosine_steps"] = max(preset["cosine_steps"], asked["steps"])
    if "frac" in own or when.PAIRS.holds(asked, pieces):
        preset.pop("samples", None)
    merged = defaults | preset | own
    return {key: value for key, value in preset.items() if not declared[key].unused(merged, pieces)} | own


class PresetValues:
    """The default of a config's argument that says which of its values are a preset's. `replace` passes that on."""

    def __get__(self, config: Any, _owner: type) -> Preset | None:
        return None if config is None else getattr(config, "_preset_values", Preset())
