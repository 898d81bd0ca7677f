"""The situations in which some settings have no effect."""

from collections.abc import Mapping
from typing import Any

from canonrep_jax.settings.fields import Situation
from canonrep_jax.tasks.formulas.syntax import num_operands
from canonrep_jax.tasks.names import is_formula
from canonrep_jax.tasks.spec import FOUND
from canonrep_jax.tasks.task import OPERATIONS

MLPS = ("gromov", "chughtai")  # of the architectures
PENALTIES = ("lam", "embed_lam", "readout_lam", "target_lam")  # the settings that weigh one
READY_MADE = "ready-made optimizer"  # it counts as one more piece, once the user's optimizer is known to be one
HIDES_EMBEDDING = "model that sows no embedding"  # and so does this


def _is_modular(settings: Mapping[str, Any]) -> bool:
    if settings["data"]:
        return settings["structure"] in ("add", "mul")
    task = settings["task"]
    return (task in OPERATIONS or is_formula(task)) and not (settings["table"] or settings["group"])


def _has_operands(settings: Mapping[str, Any]) -> bool:
    """More than two."""
    return is_formula(settings["task"]) and num_operands(settings["task"]) > 2


def _has_words(settings: Mapping[str, Any]) -> bool:
    return bool(settings["length"] or settings["data"]) or _has_operands(settings)


def _optimizer(name: str) -> Situation:
    return Situation(f"the optimizer {name}", lambda settings, _: settings["optimizer"] == name, replaced=True)


def _has_own_structure(settings: Mapping[str, Any]) -> bool:
    if settings["table"] or settings["structure"] == FOUND:
        return False
    if settings["data"]:
        return bool(settings["group"])
    return not (_is_modular(settings) and is_formula(settings["task"]))


GROUP = Situation("a group or a table", lambda settings, _: not _is_modular(settings))
OWN_STRUCTURE = Situation("a task that has a group of its own", lambda settings, _: _has_own_structure(settings))
MASK = Situation("a train_mask", lambda settings, _: bool(settings["train_mask"]), replaced=True)
SAMPLES = Situation("a number of samples", lambda settings, _: bool(settings["samples"]), replaced=True)
DATA = Situation("data, whose rows decide the words", lambda settings, _: bool(settings["data"]))
WORDS = Situation("words, which are no table of pairs", lambda settings, _: _has_words(settings))
PAIRS = Situation("a table of pairs (give a length)", lambda settings, _: not _has_words(settings))
NO_LENGTH = Situation("a task that is given no length", lambda settings, _: not settings["length"])
NO_PENALTIES = Situation("a lam of 0", lambda settings, _: not any(settings[name] for name in PENALTIES))
NO_PENALTY = Situation("a lam of 0", lambda settings, _: settings["lam"] == 0)
NO_GROKFAST = Situation("a grokfast of 0", lambda settings, _: not settings["grokfast"])
NO_LIMIT = Situation("a max_norm of 0", lambda settings, _: not settings["max_norm"])
NO_EARLY_STOP = Situation("--nostop_early", lambda settings, _: not settings["stop_early"])
NO_LLC = Situation(
    "diagnostics that lack llc", lambda settings, _: "llc" not in (settings["diagnostics"] or ()), replaced=True
)
TORCH = Situation("the torch backend", lambda settings, _: settings["backend"] == "torch", replaced=True)
MLP = Situation("an MLP", lambda settings, _: settings["architecture"] in MLPS, replaced=True)
NANDA = Situation("Nanda's transformer", lambda settings, _: settings["architecture"] == "nanda")
NO_EMBEDDING = Situation("Gromov's MLP", lambda settings, _: settings["architecture"] == "gromov", replaced=True)
SQUARED_ERROR = Situation("the squared error", lambda settings, _: settings["loss"] == "squared_error")
OWN_MODEL = Situation("your own model", lambda _, pieces: "model" in pieces, replaced=True)
OWN_MODEL_IN_BFLOAT16 = Situation(
    "your own model, unless it is float32",
    lambda settings, pieces: "model" in pieces and settings["dtype"] != "float32",
    replaced=True,
)
NO_SOWN_EMBEDDING = Situation("a model that does not sow its embedding", lambda _, pieces: HIDES_EMBEDDING in pieces)
OWN_PENALTY = Situation("your own penalty", lambda _, pieces: "penalty" in pieces, replaced=True)
OWN_OPTIMIZER = Situation("your own optimizer", lambda _, pieces: "optimizer" in pieces, replaced=True)
ADAMW, LION, SGD = _optimizer("adamw"), _optimizer("lion"), _optimizer("sgd")
READY_MADE_OPTIMIZER = Situation(
    "a ready-made optimizer (pass a function of learning_rate and weight_decay instead)",
    lambda _, pieces: READY_MADE in pieces,
    replaced=True,
)
