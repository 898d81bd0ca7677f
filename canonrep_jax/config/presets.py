"""Named choices of settings. docs/models.md says where each of the published set-ups departs from its source."""

from typing import Any

from canonrep_jax.config import no_effect as when
from canonrep_jax.config.method_settings import BEGINNING, USES_THE_GROUP
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.settings import DEFAULTS, MAX_ATTENDED, SETTINGS, evaluation_cost
from canonrep_jax.tasks.listed_words import AnyWords, words_of
from canonrep_jax.tasks.spec import TaskSpec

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
    "tracking": {"task": "symmetric:5", "length": 4, "answers": "all", "samples": 20_000, "test_lengths": (100, 10_000)}
    | {"architecture": "orthogonal", "regularizer": "pull", "lam": 1.0, "positions": "none", "dropout": 0}
    | {"num_heads": 8, "head_size": 6, "lr": 0.12, "weight_decay": 0.0, "clip_norm": 0.0, "batch_size": 128}
    | {"steps": 1200, "cosine_steps": 1200, "warmup_steps": 20, "eval_every": 200, "stop_early": False},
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


def is_control(settings: Values) -> bool:
    """Say whether a run is a control: one whose λ is 0, or whose subspace is scrambled."""
    return settings["lam"] == 0 or settings["regularizer"] == "scrambled"


def preset_values(name: str, given: Values) -> dict[str, Any]:
    """Return those of a preset's values that apply beside the settings that the user has given."""
    values = {key: SETTINGS[key].normal_form(value) for key, value in PRESETS[name].items()}
    asked = {**DEFAULTS, **values, **given}
    if is_control(asked):
        values |= {key: DEFAULTS[key] for key in USES_THE_GROUP}  # so that no fork inherits them either
    if "cosine_steps" in values:  # or else a longer run would stand still
        values["cosine_steps"] = max(values["cosine_steps"], asked["steps"])
    dropped = set(given)
    if asked["table"] or asked["data"] or asked["group"]:
        dropped.add("task")
    if asked["init_from"]:
        dropped.update(BEGINNING)
    if "frac" in given or when.PAIRS.holds(asked, ()):
        dropped.add("samples")
    values = {key: value for key, value in values.items() if key not in dropped}
    merged = {**DEFAULTS, **values, **given}
    return {key: value for key, value in values.items() if not SETTINGS[key].unused(merged, ())}


def _for_tracking(words: AnyWords, values: Values, settings: Values) -> dict[str, Any]:
    """Adapt the preset `tracking` to these words.

    Where all words have one length and only their last answer, nothing says what a single term is worth. The readout is
    then tied, which says that a generated term stands for its own class.
    """
    form = words.form
    tests = () if settings["test_data"] else values.get("test_lengths", ())
    longest = MAX_ATTENDED if settings["architecture"] == "transformer" else max(tests, default=0)
    return {
        "frac": 0.9,
        "tied": not (form.answers_everywhere or settings["data"]),
        "test_lengths": tuple(length for length in tests if form.length < length <= longest) or None,
    }


def suited_to_task(name: str | None, values: Values, settings: Values) -> dict[str, Any]:
    """Adapt a preset's values to the size of the task that the settings name."""
    spec = TaskSpec.of(*(settings[key] for key in TaskSpec._fields))
    words = words_of(spec, settings)
    suited = dict(values)
    if name == "fast" and "eval_every" in values and not words:
        suited["eval_every"] *= evaluation_cost(spec.n**2)
    if "samples" in values and (not words or words.count < 2 * values["samples"]):
        del suited["samples"]
    if name == "tracking" and words:
        suited |= _for_tracking(words, values, settings)
    if "modes" in values and not (spec.p and spec.has_group and spec.n // 2 > max(values["modes"])):
        del suited["modes"]  # the task lacks them, or has no others that a penalty could remove
    return suited
