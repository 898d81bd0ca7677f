"""What someone else's checkpoint holds: a model or its whole history, and perhaps its config and its split."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.models.state_dicts import EMBEDDING, LEFT, State, unsupported
from canonrep_jax.models.transformer_lens import CONFIG_KEYS
from canonrep_jax.tasks import stand_ins
from canonrep_jax.tasks.array_files import as_numpy, read_content

FIRST_ARRAY = re.compile(rf"(|.*\.)({re.escape(EMBEDDING)}|{LEFT})")
NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
STEP = re.compile(r"(global_|current_)?(step|epoch|iter|iteration|iter_num)", re.I)
STEPS = re.compile(r".*(step|epoch|iter)\w*", re.I)
IN_TIME = re.compile(r"checkpoint|ckpt|state_dicts|snapshot|history|step|epoch|iter", re.I)
SEPARATE = re.compile(r"seed|run|trial|replica", re.I)  # numbered models that are no history
# What a flat file keeps beside the weights.
RECORD = re.compile(r"(train|test|val|held|optim|sched|config|cfg|rng|mask$)|[^.]*(loss|acc|epoch|step|iter)", re.I)

Entries = dict[str, Any]  # by their keys, joined with dots


@dataclass(frozen=True, eq=False)
class Checkpoint:
    states: dict[int | None, State]  # in the order of their steps; None if a single model has none
    config: Entries  # empty if it has none
    rest: Entries  # all that is no model, such as the split
    notes: tuple[str, ...] = ()  # on the steps that had to be assumed

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.states))


def _entries(content: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    is_list_of_dicts = isinstance(content, list) and content and all(isinstance(x, Mapping) for x in content)
    if is_list_of_dicts or isinstance(content, Mapping):
        for key, value in enumerate(content) if is_list_of_dicts else content.items():
            yield from _entries(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], content.item() if getattr(content, "ndim", None) == 0 else content


def config_in(content: Any) -> Entries:
    """Of the dicts within it, the one that names the most options of a model."""
    parents: dict[str, Entries] = defaultdict(dict)
    for name, value in _entries(stand_ins.plain(content)):
        parent, _, key = name.rpartition(".")
        parents[parent][key] = value
    for each in parents.values():
        if "normalization_type" not in each and not each.keys() <= CONFIG_KEYS:
            each.pop("eps", None)  # it may be Adam's
    best = max(parents.values(), key=lambda each: len(each.keys() & CONFIG_KEYS), default={})
    return best if best.keys() & CONFIG_KEYS else {}


def _prefixes(name: str) -> list[str]:
    """The longest first.

    >>> _prefixes("model.embed.W_E")
    ['model.embed.', 'model.', '']
    """
    return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))][::-1]


def _where_models_lie(arrays: Entries) -> list[str]:
    """The prefixes of their arrays' names. A layer that refers to its model's embedding is no model itself."""
    embeddings = {
        found[1]: as_numpy("weights", x) for name, x in arrays.items() if (found := FIRST_ARRAY.fullmatch(name))
    }

    def is_layer(prefix: str) -> bool:
        outer = [
            each for each in _prefixes(prefix)[1:] if each in embeddings and not IN_TIME.search(prefix[len(each) :])
        ]
        return any(np.array_equal(embeddings[each], embeddings[prefix]) for each in outer)

    return [prefix for prefix in embeddings if not is_layer(prefix)]


def _sorted_out(entries: Entries) -> tuple[dict[str, State], Entries]:
    """Each model's arrays, by the prefix of their names, and all other entries."""
    arrays = {name: value for name, value in entries.items() if getattr(value, "ndim", 0)}
    models: dict[str, State] = {prefix: {} for prefix in _where_models_lie(arrays)}
    rest = {}
    for name, value in entries.items():
        prefix = next((each for each in _prefixes(name) if each in models), None)
        if prefix is None or name not in arrays or RECORD.match(name.removeprefix(prefix)):
            rest[name] = value
        else:
            models[prefix][name.removeprefix(prefix)] = as_numpy("weights", value)
    return models, rest


def _is_within(part: State, whole: State) -> bool:
    return all(name in whole and np.array_equal(x, whole[name]) for name, x in part.items())


def _distinct(models: dict[str, State]) -> dict[str, State]:
    """Without those that are only a second name for another, or for a part of it."""
    kept: dict[str, State] = {}
    for prefix in sorted(models, key=lambda prefix: -len(models[prefix])):
        if not any(_is_within(models[prefix], other) for other in kept.values()):
            kept[prefix] = models[prefix]
    return kept


def _steps_beside(rest: Entries) -> dict[str, int]:
    """Each whole number that is named as a step, by the prefix of its name."""
    steps: dict[str, int] = {}
    for name, value in rest.items():
        key = name.rpartition(".")[2]
        if STEP.fullmatch(key) and isinstance(value, int) and value >= 0:
            steps.setdefault(name.removesuffix(key), value)
    return steps


def _own_step(prefix: str, beside: dict[str, int]) -> int | None:
    """Among the model's arrays, or in the dict that holds its state dict."""
    return beside.get(prefix, beside.get(re.sub(r"[^.]*\.$", "", prefix)))


def _listed_steps(rest: Entries, count: int) -> list[int] | None:
    """From a list beside the checkpoints, such as checkpoint_epochs."""
    lists = {name: x for name, x in rest.items() if STEPS.fullmatch(name) and getattr(x, "ndim", isinstance(x, list))}
    for name in sorted(lists, key=lambda name: not re.search("checkpoint|ckpt|save", name, re.I)):
        steps = np.asarray(lists[name]) if len(lists[name]) == count else np.array([])
        if (
            steps.shape == (count,)
            and steps.dtype.kind in "iuf"
            and (steps % 1 == 0).all()
            and len(set(steps)) == count
        ):
            return steps.astype(int).tolist()
    return None


def _history(models: dict[str, State], rest: Entries) -> tuple[dict[int, str], list[str]]:
    """The prefixes of the longest numbered series of checkpoints, by their steps."""
    series: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for prefix in models:
        if (found := NUMBERED.fullmatch(prefix)) and not SEPARATE.search(found[1].rstrip(".").rpartition(".")[2]):
            series[found[1], found[3]][int(found[2])] = prefix
    if not series:
        return {}, []
    (container, _), numbered = max(series.items(), key=lambda each: len(each[1]))
    prefixes, beside = [numbered[number] for number in sorted(numbered)], _steps_beside(rest)
    own = {step: prefix for prefix in prefixes if (step := _own_step(prefix, beside)) is not None}
    is_in_time = not container or IN_TIME.search(container)
    if len(own) == len(prefixes) and (is_in_time or list(own) == sorted(own)):
        return own, []
    if is_in_time and max(numbered) >= len(numbered):  # they are keys, and no list's indices
        return numbered, []
    if steps := _listed_steps(rest, len(prefixes)):
        return dict(zip(steps, prefixes, strict=True)), []
    if not is_in_time:
        return {}, []
    return numbered, ["The file gives its checkpoints no steps, so they are counted from 0."]


def _final_step(history: Mapping[int, str], own: int | None) -> tuple[int, list[str]]:
    """Of a model that is saved beside its history, and differs from the last of that."""
    *_, before, last = [0, *sorted(history)]
    if own is not None and own > last:
        return own, []
    step = last + max(last - before, 1)
    return step, [
        f"The file gives its final model no later step than its checkpoint at {last}, so it is put at {step}."
    ]


def _chosen(key: str, models: dict[str, State], rest: Entries) -> tuple[dict[str, State], Entries]:
    """The models under that key, without what is saved with the others, such as their configs and splits."""
    chosen = {prefix: state for prefix, state in models.items() if prefix.startswith(f"{key}.")}
    if not chosen:
        held = ", ".join(prefix[:-1] or "one with no name" for prefix in list(models)[:10])
        raise SettingError("key", f"there is no model called {key}; there are {held}")
    ours = {each for prefix in chosen for each in _prefixes(prefix)}
    theirs = tuple({each for prefix in models for each in _prefixes(prefix)} - ours)
    return chosen, {name: value for name, value in rest.items() if not name.startswith(theirs)}


def _nearest_config(key: str | None, rest: Entries) -> Entries:
    """One that is saved with the chosen model comes before one for the whole file."""
    for prefix in _prefixes(f"{key}." if key else ""):
        if config := config_in({name: value for name, value in rest.items() if name.startswith(prefix)}):
            return config
    return {}


def _of_entries(entries: Entries, key: str | None) -> Checkpoint:
    models, rest = _sorted_out(entries)
    if not models:
        layouts = "TransformerLens's and Nanda et al.'s transformers have"
        raise unsupported(f"its layout is not known: it has no array {EMBEDDING}, as {layouts}, nor Chughtai's {LEFT}")
    if key is None:
        history, notes = _history(models, rest)
    else:
        whole_history, _ = _history(models, rest)
        models, rest = _chosen(key, models, rest)
        history, notes = _history(models, rest)
        if len(models) == 1:  # it keeps the step that it has among the others
            history = {step: prefix for step, prefix in whole_history.items() if prefix in models}
    states: dict[Any, State] = {step: models.pop(history[step]) for step in sorted(history)}
    latest = list(states.values())[-1:]
    others = {name: x for name, x in _distinct(models).items() if not any(_is_within(x, last) for last in latest)}
    if len(others) > 1:
        first, second = (prefix[:-1] or "one with no name" for prefix in list(others)[:2])
        problem = f"it holds {len(others)} models, such as {first} and {second}"
        raise SettingError("weights", f"{problem}; choose one with key=NAME")
    for prefix, state in others.items():
        step = _own_step(prefix, _steps_beside(rest))
        if history:
            step, assumed = _final_step(history, step)
            notes += assumed
        states[step] = state
    return Checkpoint(states, _nearest_config(key, rest), rest, tuple(notes))


def read_checkpoint(weights: Any, key: str | None = None) -> Checkpoint:
    """From a file, from what a file held, or from a PyTorch module. `key` chooses one of several models."""
    if isinstance(weights, Mapping) or hasattr(weights, "state_dict"):
        content = stand_ins.plain(dict(weights) if isinstance(weights, Mapping) else weights)
    else:
        content = read_content("weights", parsing.named("weights", parsing.path, weights))
    return _of_entries(dict(_entries(content)), key)
