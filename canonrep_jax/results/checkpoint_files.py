"""What someone else's checkpoint holds: a model or its whole history, and perhaps its config and its split."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.results.state_dicts import EMBEDDING, LEFT, READOUT, State, unsupported
from canonrep_jax.tasks import array_files

STEPS = ("global_step", "step", "epoch")  # of one model. The first that it has counts
STEP_LISTS = ("checkpoint_steps", "checkpoint_epochs", "steps", "epochs")  # of a history, likewise
CONFIGS = ("config", "cfg")
IN_HISTORY = re.compile(r"(|.*\.)(?:checkpoints|state_dicts)\.\d+\..*")
# What a flat file keeps beside the weights.
RECORD = re.compile(r"(train|test|val|optim|sched|config|cfg|rng|mask$)|[^.]*(loss|acc|epoch|step)", re.I)

Entries = dict[str, Any]  # by their keys, joined with dots


class Checkpoint(NamedTuple):
    states: dict[int | None, State]  # in the order of their steps; None if a single model has none
    config: Entries  # empty if it has none
    rest: Entries  # all that is no model, such as the split
    notes: list[str]  # on a step that had to be assumed

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.states))


def entries_of(content: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten nested dicts, and lists of dicts."""
    if isinstance(content, list) and content and all(isinstance(x, Mapping) for x in content):
        content = dict(enumerate(content))
    if isinstance(content, Mapping):
        for key, value in content.items():
            yield from entries_of(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], content.item() if getattr(content, "ndim", None) == 0 else content


def _outwards(name: str) -> list[str]:
    """List the prefixes of the dicts that hold an entry, from the innermost to the whole file.

    >>> _outwards("model.embed.W_E")
    ['model.embed.', 'model.', '']
    """
    return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))][::-1]


def config_in(entries: Entries, model: str = "") -> Entries:
    """Return the config that lies nearest to the model with this prefix."""
    for outer, key in product(_outwards(model), CONFIGS):
        prefix = f"{outer}{key}."
        if config := {name.removeprefix(prefix): x for name, x in entries.items() if name.startswith(prefix)}:
            return config
    return {}


def _sorted_out(entries: Entries) -> tuple[dict[str, State], Entries]:
    """Separate each model's arrays, by the prefix of their names, from all other entries."""
    models: dict[str, State] = {}
    for first, last in ((EMBEDDING, READOUT), (LEFT, "W_U")):
        prefixes = [name.removesuffix(first) for name in entries if f".{name}".endswith(f".{first}")]
        models |= {prefix: {} for prefix in prefixes if prefix + last in entries}
    if not models:
        layouts = f"{EMBEDDING} and {READOUT}, as TransformerLens's and Nanda et al.'s transformers have"
        raise unsupported(f"its layout is not known: it has no arrays {layouts}, nor Chughtai et al.'s {LEFT} and W_U")
    rest = {}
    for name, value in entries.items():
        prefix = next((each for each in _outwards(name) if each in models), None)
        if prefix is None or not getattr(value, "ndim", 0) or RECORD.match(name.removeprefix(prefix)):
            rest[name] = value
        else:
            models[prefix][name.removeprefix(prefix)] = array_files.as_numpy("weights", value)
    return models, rest


def _name(model: str) -> str:
    return model[:-1] or "one with no name"


def _as_step(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else None


def _own_step(model: str, rest: Entries) -> int | None:
    """Find a model's step among its arrays, or in the dict that holds its state dict."""
    for prefix, key in product(_outwards(model)[:2], STEPS):
        if (step := _as_step(rest.get(prefix + key))) is not None and step >= 0:
            return step
    return None


def _steps_of_history(models: Iterable[str], rest: Entries) -> dict[str, int | None]:
    """Give each model that is part of a history its step, from the list beside the history or else from itself."""
    history = [model for model in models if IN_HISTORY.fullmatch(model)]
    if not history:
        return {}
    (outer,) = IN_HISTORY.findall(history[0])
    lists = [np.asarray(rest[outer + key]) for key in STEP_LISTS if np.ndim(rest.get(outer + key, 0))]
    if lists and lists[0].shape == (len(history),):
        return dict(zip(history, map(_as_step, lists[0].tolist()), strict=True))
    return {model: _own_step(model, rest) for model in history}


def _chosen(key: str, models: dict[str, State], rest: Entries) -> tuple[dict[str, State], Entries]:
    """Keep the models under that key, and drop what is saved with the others, such as their configs and splits."""
    chosen = {prefix: state for prefix, state in models.items() if prefix.startswith(f"{key}.")}
    if not chosen:
        held = ", ".join(map(_name, list(models)[:10]))
        raise SettingError("key", f"there is no model called {key}; there are {held}")
    theirs = tuple(set().union(*map(_outwards, models)).difference(*map(_outwards, chosen)))
    return chosen, {name: value for name, value in rest.items() if not name.startswith(theirs)}


def _is_same(state: State, other: State) -> bool:
    return state.keys() == other.keys() and all(np.array_equal(x, other[name]) for name, x in state.items())


def _final_model(models: dict[str, State], history: list[str]) -> str:
    """Name the one model that is outside the history, or else the history's last. Copies do not count."""
    distinct = history[-1:]
    for model in sorted(models.keys() - history):
        if not any(_is_same(models[model], models[known]) for known in distinct):
            distinct.append(model)
    others = [model for model in distinct if model not in history]
    if len(others) > 1:
        problem = f"it holds {len(others)} models, such as {_name(others[0])} and {_name(others[1])}"
        raise SettingError("weights", f"{problem}; choose one with key=NAME")
    return distinct[-1]


def read_checkpoint(weights: object, key: str | None = None) -> Checkpoint:
    """Read a file, what a file held, or a PyTorch module. `key` chooses one of several models."""
    require_type("key", key, str | None, "text")
    if isinstance(weights, Mapping) or hasattr(weights, "state_dict"):
        content = array_files.plain(dict(weights) if isinstance(weights, Mapping) else weights)
    else:
        content = array_files.read_content("weights", parsing.named("weights", parsing.path, weights))
    models, rest = _sorted_out(dict(entries_of(content)))
    steps = _steps_of_history(models, rest)
    if key is not None:
        models, rest = _chosen(key, models, rest)

    history = [model for model in steps if model in models]
    by_step = {step: model for model in history if (step := steps[model]) is not None}
    if len(by_step) < len(history) and len(models) > 1:
        remedy = f"save them as a list called checkpoint_steps, or choose one model, as in key={_name(history[-1])}"
        raise SettingError("weights", f"its checkpoints do not each have a step; {remedy}")
    in_time = sorted(by_step)
    states: dict[int | None, State] = {step: models[by_step[step]] for step in in_time}
    final = _final_model(models, [by_step[step] for step in in_time])
    notes = []
    if final not in by_step.values():
        step = _own_step(final, rest)
        if in_time and (step or 0) <= in_time[-1]:
            *_, before, last = [0, *in_time]
            step = last + max(last - before, 1)
            gap = f"The file gives its final model no later step than its checkpoint at {last}"
            notes.append(f"{gap}, so it is put at {step}.")
        states[step] = models[final]
    return Checkpoint(states, config_in(rest, final), rest, notes)
