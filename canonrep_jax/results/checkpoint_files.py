"""What someone else's checkpoint holds: a model or its whole history, and perhaps its config and its split."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.results.state_dicts import EMBEDDING, LEFT, READOUT, State, unsupported
from canonrep_jax.tasks import array_files
from canonrep_jax.tasks.array_files import as_numpy, read_content

STEPS = ("global_step", "step", "epoch")  # of one model. The first that it has counts
STEP_LISTS = ("checkpoint_steps", "checkpoint_epochs", "steps", "epochs")  # of a history, likewise
CONFIGS = ("config", "cfg")
IN_HISTORY = re.compile(r"(|.*\.)(?:checkpoints|state_dicts)\.\d+\..*")
# What a flat file keeps beside the weights.
RECORD = re.compile(r"(train|test|val|optim|sched|config|cfg|rng|mask$)|[^.]*(loss|acc|epoch|step)", re.I)

Entries = dict[str, Any]  # by their keys, joined with dots


@dataclass(frozen=True, eq=False)
class Checkpoint:
    states: dict[int | None, State]  # in the order of their steps; None if a single model has none
    config: Entries  # empty if it has none
    rest: Entries  # all that is no model, such as the split
    notes: tuple[str, ...] = ()  # on a step that had to be assumed

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.states))


def entries_of(content: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    is_list_of_dicts = isinstance(content, list) and content and all(isinstance(x, Mapping) for x in content)
    if is_list_of_dicts or isinstance(content, Mapping):
        for key, value in enumerate(content) if is_list_of_dicts else content.items():
            yield from entries_of(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], content.item() if getattr(content, "ndim", None) == 0 else content


def _outwards(name: str) -> list[str]:
    """The dicts that hold an entry, from the innermost to the whole file.

    >>> _outwards("model.embed.W_E")
    ['model.embed.', 'model.', '']
    """
    return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))][::-1]


def config_in(entries: Entries, model: str = "") -> Entries:
    """The nearest to the model that has this prefix."""
    for prefix in (f"{outer}{key}." for outer in _outwards(model) for key in CONFIGS):
        if config := {name.removeprefix(prefix): x for name, x in entries.items() if name.startswith(prefix)}:
            return config
    return {}


def _sorted_out(entries: Entries) -> tuple[dict[str, State], Entries]:
    """Each model's arrays, by the prefix of their names, and all other entries."""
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
            models[prefix][name.removeprefix(prefix)] = as_numpy("weights", value)
    return models, rest


def _own_step(model: str, rest: Entries) -> int | None:
    """Among the model's arrays, or in the dict that holds its state dict."""
    steps = (rest.get(prefix + key) for prefix in _outwards(model)[:2] for key in STEPS)
    return next((int(step) for step in steps if isinstance(step, int | float) and step >= 0 and step % 1 == 0), None)


def _steps_of_history(history: list[str], rest: Entries) -> list[Any]:
    """From the list beside it, or else from each checkpoint."""
    (outer,) = re.findall(IN_HISTORY, history[0])
    lists = [np.asarray(rest[outer + key]) for key in STEP_LISTS if np.ndim(rest.get(outer + key, 0))]
    if lists and lists[0].shape == (len(history),):
        return lists[0].tolist()
    return [_own_step(model, rest) for model in history]


def _is_same(state: State, other: State) -> bool:
    return state.keys() == other.keys() and all(np.array_equal(x, other[name]) for name, x in state.items())


def _chosen(key: str, models: dict[str, State], rest: Entries) -> tuple[dict[str, State], Entries]:
    """The models under that key, without what is saved with the others, such as their configs and splits."""
    chosen = {prefix: state for prefix, state in models.items() if prefix.startswith(f"{key}.")}
    if not chosen:
        held = ", ".join(prefix[:-1] or "one with no name" for prefix in list(models)[:10])
        raise SettingError("key", f"there is no model called {key}; there are {held}")
    ours = {each for prefix in chosen for each in _outwards(prefix)}
    theirs = tuple({each for prefix in models for each in _outwards(prefix)} - ours)
    return chosen, {name: value for name, value in rest.items() if not name.startswith(theirs)}


def _of_entries(entries: Entries, key: str | None) -> Checkpoint:
    models, rest = _sorted_out(entries)
    history = [model for model in models if IN_HISTORY.fullmatch(model)]
    steps = dict(zip(history, _steps_of_history(history, rest), strict=True)) if history else {}
    if key is not None:
        models, rest = _chosen(key, models, rest)
    history = [model for model in history if model in models]
    whole = {steps[model] for model in history if isinstance(steps[model], int | float) and steps[model] % 1 == 0}
    if len(whole) < len(history) and len(models) > 1:
        remedy = f"save them as a list called checkpoint_steps, or choose one model, as in key={history[-1][:-1]}"
        raise SettingError("weights", f"its checkpoints do not each have a step; {remedy}")
    in_time = sorted((int(steps[model]), model) for model in history if steps[model] in whole)
    states: dict[Any, State] = {step: models[model] for step, model in in_time}
    others: list[str] = []
    for model in sorted(models.keys() - {model for _, model in in_time}):
        known = [*list(states.values())[-1:], *(models[other] for other in others)]
        if not any(_is_same(models[model], state) for state in known):
            others.append(model)
    if len(others) > 1:
        first, second = (prefix[:-1] or "one with no name" for prefix in others[:2])
        problem = f"it holds {len(others)} models, such as {first} and {second}"
        raise SettingError("weights", f"{problem}; choose one with key=NAME")
    notes: tuple[str, ...] = ()
    for model in others:
        step = _own_step(model, rest)
        if states and (step or 0) <= max(states):
            *_, before, last = [0, *states]
            step = last + max(last - before, 1)
            gap = f"The file gives its final model no later step than its checkpoint at {last}"
            notes = (f"{gap}, so it is put at {step}.",)
        states[step] = models[model]
    return Checkpoint(states, config_in(rest, others[0] if others else in_time[-1][1]), rest, notes)


def read_checkpoint(weights: Any, key: str | None = None) -> Checkpoint:
    """From a file, from what a file held, or from a PyTorch module. `key` chooses one of several models."""
    if isinstance(weights, Mapping) or hasattr(weights, "state_dict"):
        content = array_files.plain(dict(weights) if isinstance(weights, Mapping) else weights)
    else:
        content = read_content("weights", parsing.named("weights", parsing.path, weights))
    return _of_entries(dict(entries_of(content)), key)
