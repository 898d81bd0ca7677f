"""Someone else's checkpoint as a model of a task: with its split, its config, and what had to be assumed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn

from canonrep_jax import parsing
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import RunConfig, named_setting
from canonrep_jax.errors import SettingError
from canonrep_jax.results import misreadings, state_dicts
from canonrep_jax.results.checkpoint_files import Checkpoint, Entries, config_in, entries_of
from canonrep_jax.results.misreadings import Trial
from canonrep_jax.results.state_dicts import Reading, State
from canonrep_jax.results.transformer_lens import CHOICES, fields_of
from canonrep_jax.tasks import array_files, mask
from canonrep_jax.tasks.spec import MAX_P, labels_of

DOUBT = (
    "It answers no better than chance. If the model is trained, then it is misread: check task= and p=, the order of "
    "its elements (table=), and its activation=, normalization=, tokens= and config=."
)


@dataclass(frozen=True, eq=False)
class Foreign:
    """How to read the checkpoints of one run."""

    config: RunConfig
    reading: Reading
    notes: tuple[str, ...]  # sentences on what was not given, and had to be assumed
    doubtful: bool  # it answers so little that it may be misread

    def model(self, arrays: State) -> tuple[nn.Module, State]:
        state = state_dicts.checked(arrays, self.reading.get("final_rms", False))
        return state_dicts.build(state, self.config.spec, self.reading)


@dataclass(frozen=True, kw_only=True)
class Given:
    """What the user says. These are arguments of `Snapshot.from_transformer_lens`."""

    task: dict[str, Any] = field(default_factory=dict)  # task, p, table, group and structure
    train_mask: Any = None
    activation: str | None = None
    normalization: str | None = None
    tokens: str | Sequence[int | str] | None = None
    config: Any = None
    check_layout: bool = True

    def __post_init__(self) -> None:
        _task_config(self, {})  # a wrong task is refused before a large file is read


def read_config(value: Any) -> Entries:
    """From a JSON file, from a checkpoint, from a dict or from an object."""
    content = value
    if not isinstance(value, Mapping) and not hasattr(value, "__dict__"):
        path = parsing.path(value)
        try:
            is_text = not array_files.holds_arrays(path)
            content = json.loads(parsing.text_of(path)) if is_text else array_files.read_content("config", path)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            raise ValueError(f"{path} is no JSON ({error})") from None
    entries = dict(entries_of(array_files.plain(content)))
    return config_in(entries) or entries


def _told(arrays: State, config: Entries, given: Given) -> Reading:
    """The user overrules the config, and that the attention masks."""
    overruled = {key for key, (name, _) in CHOICES.items() if getattr(given, name, None) is not None}
    config = {key: value for key, value in config.items() if key not in overruled}
    told = state_dicts.shown_by_masks(arrays)
    told |= fields_of(config, state_dicts.num_layers(arrays), state_dicts.has_neurons(arrays))
    for name in ("activation", "normalization"):
        if (value := getattr(given, name)) is not None:
            told[name] = named_setting(name, value)
    if given.tokens is not None:
        told["tokens"] = parsing.named("tokens", state_dicts.read_tokens, given.tokens)
    return told


def _reading(state: State, config: RunConfig, told: Reading) -> tuple[Reading, list[str]]:
    """With the names of its parts that are assumed: ReLU, no normalization unless it has arrays, the usual tokens."""
    stored = state_dicts.stored_normalization(state)
    is_settled = stored != "none" or state_dicts.is_mlp(state)
    if is_settled and told.get("normalization", stored) != stored:
        why = "Chughtai et al.'s MLP has none" if stored == "none" else f"the model has the arrays of {stored}"
        raise SettingError("normalization", why)
    reading = {"activation": "relu", "normalization": stored} | told
    reading["tokens"] = told.get("tokens") or state_dicts.usual_tokens(state, config.spec)
    left_open = {"activation": state_dicts.has_neurons(state), "normalization": not is_settled, "tokens": True}
    return reading, [name for name, is_open in left_open.items() if is_open and name not in told]


def _on_task(task: dict[str, Any], train_mask: Any) -> RunConfig:
    split: dict[str, Any] = {"frac": 0.5} if train_mask is None else {"train_mask": train_mask}
    config = Config(**task, **split, seed=0, num_seeds=1).opened().resolved
    config.form.require_table("task", "someone else's model")
    if config.spec.searched:
        config.spec.require_group("structure", "someone else's model")
    return config


def _task_config(given: Given, saved: Entries) -> RunConfig:
    """With the modulus of the file's config, unless one is given."""
    config = _on_task({name: value for name, value in given.task.items() if value is not None}, None)
    p = saved.get("p")
    if given.task.get("p") is None and config.p and isinstance(p, int) and 2 <= p <= MAX_P:
        return _on_task(given.task | {"p": p}, None)
    return config


def _with_split(config: RunConfig, train_mask: Any) -> RunConfig:
    return _on_task({name: getattr(config, name) for name in ("task", "p", "table", "group", "structure")}, train_mask)


def _with_own_split(config: RunConfig, checkpoint: Checkpoint, trial: Trial | None) -> tuple[RunConfig, list[str]]:
    """Indices may count the rows of a shuffled data set. A trained model is then no better on them than on the rest."""
    not_used = "The file's own split is not used, since {}; give one as train_mask=."
    try:
        with_split = _with_split(config, mask.in_checkpoint(checkpoint.rest))
    except ValueError as error:
        return config, [not_used.format(error.args[-1])]
    if not with_split.train_mask:
        return config, []
    trained = with_split.train_mask.array() & (labels_of(config.spec) >= 0)
    if trial and trial.is_above_chance(trial.right()):
        on_them, on_the_rest = trial.right(trained), trial.right(~trained)
        if on_them.mean() < config.grok_acc and not misreadings.clearly_more(on_them, on_the_rest):
            shares = f"the model answers {on_them.mean():.0%} of those pairs and {on_the_rest.mean():.0%} of the others"
            return config, [not_used.format(f"{shares}, so it may count the pairs in another order")]
    return with_split, ["The split is the file's own, in which the pair (a, b) has the index a·n + b."]


def interpret(checkpoint: Checkpoint, given: Given) -> Foreign:
    """The last of its models is the one that is checked."""
    saved = checkpoint.config | ({} if given.config is None else parsing.named("config", read_config, given.config))
    config, arrays = _task_config(given, saved), checkpoint.states[checkpoint.last_step]
    told = _told(arrays, saved, given)
    state = state_dicts.checked(arrays, told.get("final_rms", False))
    reading, assumed = _reading(state, config, told)
    is_checked = parsing.named("check_layout", parsing.boolean, given.check_layout)
    trial = Trial(state, config.spec, reading)

    notes = list(checkpoint.notes)
    if assumed:
        notes.append(f"It is assumed to have {' and '.join(f'{name}={reading[name]}' for name in assumed)}.")
    if given.train_mask is None:
        config, on_the_split = _with_own_split(config, checkpoint, trial if is_checked else None)
        notes += on_the_split
    else:
        config = _with_split(config, given.train_mask)
    train_mask = config.train_mask.array() if config.train_mask else None
    doubtful = is_checked and not misreadings.check(trial, assumed, train_mask, config.grok_acc)
    return Foreign(config, reading, (*notes, DOUBT) if doubtful else tuple(notes), doubtful)
