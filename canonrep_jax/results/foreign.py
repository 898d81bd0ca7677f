"""Someone else's checkpoint as a model of a task: with its split, its config, and what had to be assumed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from canonrep_jax.tasks.spec import MAX_P

DOUBT = (
    "It answers no better than chance. If the model is trained, then it is misread: check task= and p=, the order of "
    "its elements (table=), and its activation=, normalization=, tokens= and config=."
)


class Foreign(NamedTuple):
    """How to read the checkpoints of one run."""

    config: RunConfig
    reading: Reading
    notes: list[str]  # sentences on what was not given, and had to be assumed
    doubtful: bool  # it answers so little that it may be misread

    def model(self, arrays: State) -> tuple[nn.Module, State]:
        state = state_dicts.checked(arrays, self.reading.get("final_rms", False))
        return state_dicts.build(state, self.config.spec, self.reading)


@dataclass(frozen=True, kw_only=True)
class Given:
    """What the user says. These are arguments of `Snapshot.from_transformer_lens`."""

    task: dict[str, Any]  # task, p, table, group and structure
    train_mask: object
    activation: str | None
    normalization: str | None
    tokens: str | Sequence[int | str] | None
    config: object
    check_layout: bool

    def __post_init__(self) -> None:
        _run_config(self.task)  # a wrong task is refused before a large file is read


def _run_config(task: Mapping[str, Any], train_mask: object = None) -> RunConfig:
    """Make the config of one seed on that task. With no mask, its split is never used."""
    settings = {name: value for name, value in task.items() if value is not None}
    settings |= {"frac": 0.5} if train_mask is None else {"train_mask": train_mask}
    config = Config(**settings, seed=0, num_seeds=1).opened().resolved
    config.form.require_table("task", "someone else's model")
    if config.spec.searched:
        config.spec.require_group("structure", "someone else's model")
    return config


def _read_config(value: object) -> Entries:
    """Read a config from a JSON file, a checkpoint, a dict or an object."""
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
    """Gather what is known of the model. The user overrules the config, which overrules the attention masks."""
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
    """Complete the reading, and name what is assumed: ReLU, no normalization without arrays, the usual tokens."""
    stored = state_dicts.stored_normalization(state)
    is_settled = stored != "none" or state_dicts.is_mlp(state)
    if is_settled and told.get("normalization", stored) != stored:
        why = "Chughtai et al.'s MLP has none" if stored == "none" else f"the model has the arrays of {stored}"
        raise SettingError("normalization", why)
    reading = {"activation": "relu", "normalization": stored} | told
    reading["tokens"] = told.get("tokens") or state_dicts.usual_tokens(state, config.spec)
    left_open = {"activation": state_dicts.has_neurons(state), "normalization": not is_settled, "tokens": True}
    return reading, [name for name, is_open in left_open.items() if is_open and name not in told]


def _with_own_split(task: Mapping[str, Any], checkpoint: Checkpoint, trial: Trial | None) -> tuple[RunConfig, str]:
    """Make the config with the file's own split, if it has one that can be used, and say so.

    Indices may count the rows of a shuffled data set. A trained model is then no better on them than on the rest.
    """
    not_used = "The file's own split is not used, since {}; give one as train_mask=."
    try:
        config = _run_config(task, mask.in_checkpoint(checkpoint.rest))
    except ValueError as error:
        return _run_config(task), not_used.format(error.args[-1])
    if not config.train_mask:
        return config, ""
    if trial and trial.is_above_chance(trial.right()):
        on_them = trial.right(config.train_mask.array())
        on_the_rest = trial.right(~config.train_mask.array())
        if on_them.mean() < config.grok_acc and not misreadings.clearly_more(on_them, on_the_rest):
            shares = f"the model answers {on_them.mean():.0%} of those pairs and {on_the_rest.mean():.0%} of the others"
            return _run_config(task), not_used.format(f"{shares}, so it may count the pairs in another order")
    return config, "The split is the file's own, in which the pair (a, b) has the index a·n + b."


def interpret(checkpoint: Checkpoint, given: Given) -> Foreign:
    """Decide how to read a checkpoint's models, and check that on the last of them."""
    saved = checkpoint.config
    if given.config is not None:
        saved = saved | parsing.named("config", _read_config, given.config)
    config = _run_config(given.task)
    if given.task["p"] is None and config.p and isinstance(saved.get("p"), int) and 2 <= saved["p"] <= MAX_P:
        config = _run_config(given.task | {"p": saved["p"]})
    task = {name: getattr(config, name) for name in given.task}  # with any table opened

    arrays = checkpoint.states[checkpoint.last_step]
    told = _told(arrays, saved, given)
    state = state_dicts.checked(arrays, told.get("final_rms", False))
    reading, assumed = _reading(state, config, told)
    notes = list(checkpoint.notes)
    if assumed:
        notes.append(f"It is assumed to have {' and '.join(f'{name}={reading[name]}' for name in assumed)}.")

    trial = None
    if parsing.named("check_layout", parsing.boolean, given.check_layout):
        trial = Trial(state, config.spec, reading)
    if given.train_mask is None:
        config, on_the_split = _with_own_split(task, checkpoint, trial)
        notes.append(on_the_split)
    else:
        config = _run_config(task, given.train_mask)
    doubtful = trial is not None and not misreadings.check(trial, assumed, config)
    if doubtful:
        notes.append(DOUBT)
    return Foreign(config, reading, list(filter(None, notes)), doubtful)
