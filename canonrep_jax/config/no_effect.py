"""The situations in which some settings have no effect. A declaration lists its own as `unused_with`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from canonrep_jax.tasks.formula_syntax import num_operands
from canonrep_jax.tasks.spec import FOUND
from canonrep_jax.tasks.task import OPERATIONS, is_formula

Values = Mapping[str, Any]  # all settings, by name

MLPS = ("gromov", "chughtai")  # of the architectures
RECURRENT_MODELS = ("orthogonal", "gru", "lstm", "deltaproduct")
READY_MADE = "ready-made optimizer"  # it counts as one more piece, once the user's optimizer is known to be one
HIDES_EMBEDDING = "model that sows no embedding"  # and so does this, in a run that began before format 3


class Situation(NamedTuple):
    """A situation in which some settings have no effect."""

    words: str  # they follow "has no effect with"
    holds: Callable[[Values, Collection[str]], bool]  # given the names of the user's pieces too
    replaced: bool = False  # something else does those settings' job, so not even their defaults are true


def _equals(name: str, value: object, words: str, replaced: bool = False) -> Situation:
    return Situation(words, lambda settings, _: settings[name] == value, replaced)


def _is_on(name: str, words: str, replaced: bool = False) -> Situation:
    return Situation(words, lambda settings, _: bool(settings[name]), replaced)


def _has_piece(name: str, words: str, replaced: bool = True) -> Situation:
    return Situation(words, lambda _, pieces: name in pieces, replaced)


def _is_built_as(architectures: Collection[str], words: str) -> Situation:
    return Situation(words, lambda settings, _: settings["architecture"] in architectures, replaced=True)


def _is_modular(settings: Values) -> bool:
    if settings["data"]:
        return settings["structure"] in ("add", "mul")
    if settings["table"] or settings["group"]:
        return False
    return settings["task"] in OPERATIONS or is_formula(settings["task"])


def _has_words(settings: Values) -> bool:
    if settings["length"] or settings["data"] or settings["operations"]:
        return True
    return is_formula(settings["task"]) and num_operands(settings["task"]) > 2


def _has_own_structure(settings: Values) -> bool:
    if settings["table"] or settings["structure"] == FOUND:
        return False
    if settings["data"]:
        return bool(settings["group"])
    return not (_is_modular(settings) and is_formula(settings["task"]))


GROUP = Situation("a group or a table", lambda settings, _: not _is_modular(settings))
OWN_STRUCTURE = Situation("a task that has a group of its own", lambda settings, _: _has_own_structure(settings))
MASK = _is_on("train_mask", "a train_mask", replaced=True)
SAMPLES = _is_on("samples", "a number of samples", replaced=True)
DATA = _is_on("data", "data, whose rows decide the words")
WORDS = Situation("words, which are no table of pairs", lambda settings, _: _has_words(settings))
PAIRS = Situation("a table of pairs (give a length)", lambda settings, _: not _has_words(settings))
NO_LENGTH = _equals("length", None, "a task that is given no length")
OPERATOR = _is_on("operations", "several operations")
MIXED = _is_on("min_length", "mixed lengths")
TERMS = _is_on("terms", "terms that are named")
GENERATORS = _is_on("generators", "generators")
NO_PENALTY = _equals("lam", 0, "a lam of 0")
NO_GROKFAST = _equals("grokfast", 0, "a grokfast of 0")
NO_LIMIT = _equals("max_norm", 0, "a max_norm of 0")
NO_EARLY_STOP = _equals("stop_early", False, "--nostop_early")
NO_LLC = Situation(
    "diagnostics that lack llc", lambda settings, _: "llc" not in (settings["diagnostics"] or ()), replaced=True
)
TORCH = _equals("backend", "torch", "the torch backend", replaced=True)
MLP = _is_built_as(MLPS, "an MLP")
TRANSFORMER = _is_built_as(("transformer", "nanda"), "a transformer")
RECURRENT = _is_built_as(RECURRENT_MODELS, "a recurrent model")
ORTHOGONAL = _is_built_as(("orthogonal",), "the orthogonal model")
GATED = _is_built_as(("gru", "lstm"), "a GRU or an LSTM")
NANDA = _equals("architecture", "nanda", "Nanda's transformer")
NO_EMBEDDING = _equals("architecture", "gromov", "Gromov's MLP", replaced=True)
SQUARED_ERROR = _equals("loss", "squared_error", "the squared error")
ADAMW = _equals("optimizer", "adamw", "the optimizer adamw", replaced=True)
LION = _equals("optimizer", "lion", "the optimizer lion", replaced=True)
SGD = _equals("optimizer", "sgd", "the optimizer sgd", replaced=True)
OWN_MODEL = _has_piece("model", "your own model")
OWN_MODEL_IN_BFLOAT16 = Situation(
    "your own model, unless it is float32",
    lambda settings, pieces: "model" in pieces and settings["dtype"] != "float32",
    replaced=True,
)
NO_SOWN_EMBEDDING = _has_piece(HIDES_EMBEDDING, "a model that does not sow its embedding", replaced=False)
OWN_PENALTY = _has_piece("penalty", "your own penalty")
OWN_OPTIMIZER = _has_piece("optimizer", "your own optimizer")
READY_MADE_OPTIMIZER = _has_piece(
    READY_MADE, "a ready-made optimizer (pass a function of learning_rate and weight_decay instead)"
)
