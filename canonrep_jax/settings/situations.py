"""The situations in which some settings have no effect."""

from collections.abc import Mapping
from typing import Any

from canonrep_jax.settings.fields import Situation
from canonrep_jax.tasks.spec import FOUND, is_formula
from canonrep_jax.tasks.task import OPERATIONS

MLPS = ("gromov", "chughtai")  # of the architectures
READY_MADE = "ready-made optimizer"  # it counts as one more piece, once the user's optimizer is known to be one
HIDES_EMBEDDING = "model that sows no embedding"  # and so does this


def _is_modular(settings: Mapping[str, Any]) -> bool:
    task = settings["task"]
    return (task in OPERATIONS or is_formula(task)) and not (settings["table"] or settings["group"])


def _optimizer(name: str) -> Situation:
    return Situation(f"the optimizer {name}", lambda settings, _: settings["optimizer"] == name, replaced=True)


GROUP = Situation("a group or a table", lambda settings, _: not _is_modular(settings))
OWN_STRUCTURE = Situation(
    "a task that has a group of its own",
    lambda settings, _: (
        not (
            settings["table"]
            or settings["structure"] == FOUND
            or (_is_modular(settings) and is_formula(settings["task"]))
        )
    ),
)
MASK = Situation("a train_mask", lambda settings, _: bool(settings["train_mask"]), replaced=True)
NO_PENALTIES = Situation(
    "a lam of 0", lambda settings, _: not any(settings[name] for name in ("lam", "embed_lam", "readout_lam"))
)
NO_PENALTY = Situation("a lam of 0", lambda settings, _: settings["lam"] == 0)
NO_GROKFAST = Situation("a grokfast of 0", lambda settings, _: not settings["grokfast"])
NO_LIMIT = Situation("a max_norm of 0", lambda settings, _: not settings["max_norm"])
NO_EARLY_STOP = Situation("--nostop_early", lambda settings, _: not settings["stop_early"])
TORCH = Situation("the torch backend", lambda settings, _: settings["backend"] == "torch", replaced=True)
MLP = Situation("an MLP", lambda settings, _: settings["architecture"] in MLPS, replaced=True)
NO_EMBEDDING = Situation("Gromov's MLP", lambda settings, _: settings["architecture"] == "gromov", replaced=True)
SQUARED_ERROR = Situation("the squared error", lambda settings, _: settings["loss"] == "squared_error")
OWN_MODEL = Situation("your own model", lambda _, pieces: "model" in pieces, replaced=True)
NO_SOWN_EMBEDDING = Situation("a model that does not sow its embedding", lambda _, pieces: HIDES_EMBEDDING in pieces)
OWN_PENALTY = Situation("your own penalty", lambda _, pieces: "penalty" in pieces, replaced=True)
OWN_OPTIMIZER = Situation("your own optimizer", lambda _, pieces: "optimizer" in pieces, replaced=True)
ADAMW, LION, SGD = _optimizer("adamw"), _optimizer("lion"), _optimizer("sgd")
READY_MADE_OPTIMIZER = Situation(
    "a ready-made optimizer (pass a function of learning_rate and weight_decay instead)",
    lambda _, pieces: READY_MADE in pieces,
    replaced=True,
)
