"""Someone else's checkpoint as a model of a task: with its split, its config and the reading that fits."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import numpy as np
from threadpoolctl import threadpool_limits

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.models import misreadings, readings, state_dicts
from canonrep_jax.models.checkpoint_files import Checkpoint, Entries, config_in
from canonrep_jax.models.fitting import Trial
from canonrep_jax.models.numberings import Tokens, token_sequence
from canonrep_jax.models.readings import Choices, Reading
from canonrep_jax.models.state_dicts import State
from canonrep_jax.models.transformer_lens import CHOICES, fields_of
from canonrep_jax.settings.config import Config, named_setting
from canonrep_jax.tasks import array_files, mask
from canonrep_jax.tasks.groups import answers
from canonrep_jax.tasks.spec import MAX_P, labels_of
from canonrep_jax.tasks.table import UserTable

DOUBT = (
    "No reading that was tried fits the task well. If the model is trained, then it is misread: check task= and "
    "p=, the order of its elements (table=), and its activation=, normalization=, tokens= and config=."
)
SETTLED_BY = {"activation": "activation", "normalization": "normalization", "numbering": "tokens"}  # or else config
MOST_RIVALS = 3  # that are named


@dataclass(frozen=True, eq=False)
class Foreign:
    """How to read the checkpoints of one run."""

    config: Config
    knows_split: bool
    reading: Reading
    notes: tuple[str, ...] = ()  # sentences on what was not given, and had to be found or assumed
    doubtful: bool = False  # it answers so little that it may be misread

    def model(self, arrays: State) -> tuple[nn.Module, State]:
        state = state_dicts.checked(arrays, self.reading.get("final_rms", False))
        if missing := _tokens_beyond(state, self.reading):
            raise SettingError("weights", f"it has no {missing}, as the last of these checkpoints has")
        return readings.build(state, self.reading)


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


def _tokens_beyond(state: State, reading: Reading) -> str | None:
    """What the reading needs and this state has no room for, if it is of another model."""
    sizes, numbering = readings.sizes_of(state), reading["numbering"]
    highest = max(x for x in (*numbering.elements, *numbering.sequence) if isinstance(x, int))
    if state_dicts.is_mlp(state) != ("positions" not in reading):
        return "arrays of the layout"
    if highest >= sizes.inputs or numbering.classes[-1] >= sizes.outputs or len(numbering.sequence) > sizes.positions:
        return f"room for {numbering}"
    return None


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
    if not (config := config_in(content)):
        raise ValueError("it has none of TransformerLens's options, such as act_fn or positional_embedding_type")
    return config


def _known(arrays: State, config: Entries, given: Given) -> dict[str, Any]:
    """The fields of the model that need no search. The user overrules the config, and that the attention masks."""
    known = state_dicts.shown_by_masks(arrays)
    overruled = {key for key, (name, _) in CHOICES.items() if getattr(given, name, None) is not None}
    config = {key: value for key, value in config.items() if key not in overruled}
    known |= fields_of(config, state_dicts.num_layers(arrays), state_dicts.has_neurons(arrays))
    for name in ("activation", "normalization"):
        if (value := getattr(given, name)) is not None:
            known[name] = named_setting(name, value)
    return known


def _on_task(task: dict[str, Any], train_mask: Any) -> Config:
    split: dict[str, Any] = {"frac": 0.5} if train_mask is None else {"train_mask": train_mask}
    config = Config(**task, **split, seed=0, num_seeds=1).opened()
    config.form.require_table("task", "someone else's model")
    if config.spec.searched:
        config.spec.require_group("structure", "someone else's model")
    return config


def _task_config(given: Given, saved: Entries) -> Config:
    """With the modulus of the file's config, unless one is given."""
    config = _on_task({name: value for name, value in given.task.items() if value is not None}, None)
    p = saved.get("p")
    if given.task.get("p") is None and config.p and isinstance(p, int) and 2 <= p <= MAX_P:
        return _on_task(given.task | {"p": p}, None)
    return config


def _with_split(config: Config, train_mask: Any) -> Config:
    return _on_task({name: getattr(config, name) for name in ("task", "p", "table", "group", "structure")}, train_mask)


def _split(config: Config, given: Given, checkpoint: Checkpoint) -> tuple[Config, list[str]]:
    """With the user's split, or else with the checkpoint's own."""
    if given.train_mask is not None:
        return _with_split(config, given.train_mask), []
    try:
        return _with_split(config, mask.in_checkpoint(checkpoint.rest)), []
    except ValueError as error:
        return config, [f"The file's own split was not used ({error.args[-1]}); give one as train_mask=."]


def _trial(state: State, config: Config) -> Trial:
    return Trial(state, labels_of(config.spec), config.train_mask.array() if config.train_mask else None)


def _in_its_own_order(config: Config, table: np.ndarray) -> tuple[Config, str]:
    """With the table that the model has learned as the task, if that is one of the task's group."""
    labels = labels_of(config.spec)
    if not answers.is_reordered(table, labels):
        raise misreadings.refuse("task", f"{answers.describe(table, labels)}; {answers.HOW_TO_GIVE}")
    own = UserTable.of(f"{config.spec.title}, in the model's order", table, tuple(map(str, range(len(table)))))
    note = (
        f"The order of the model's elements differs from ours: its answers are a table of {config.spec.title} in "
        "another order. It is measured against that table, which was worked out from its answers to all pairs. To be "
        f"sure of the order, {answers.HOW_TO_GIVE}."
    )
    return _on_task({"table": own}, config.train_mask), note


def _on_the_reading(trial: Trial, reading: Reading, choices: Choices) -> list[str]:
    notes = []
    if found := readings.differences(reading, readings.usual(choices)):
        notes.append(f"The file leaves its reading open, and it fits best with {' and '.join(found.values())}.")
    if rivals := [readings.differences(each, reading).popitem() for each in trial.rivals(reading, choices)]:
        names, words = zip(*rivals[:MOST_RIVALS], strict=True)
        settings = " and ".join(dict.fromkeys(f"{SETTLED_BY.get(name, 'config')}=" for name in names))
        or_split = ", or its training pairs as train_mask=" if trial.among is None else ""
        notes.append(f"It fits about as well with {', or '.join(words)}; to settle that, give {settings}{or_split}.")
    return notes


def _fitted(state: State, config: Config, choices: Choices) -> Foreign:
    labels, trial, notes = labels_of(config.spec), _trial(state, config), []
    reading = trial.best(choices)
    if trial.fit(reading).right.mean() < config.grok_acc:
        misreadings.refuse_another_task(state, labels, reading, choices)
    if (table := misreadings.other_group(state, labels, reading, choices)) is not None:
        config, note = _in_its_own_order(config, table)
        trial, notes = _trial(state, config), [note]
        reading = trial.best(choices)
    misreadings.refuse_swapped_operands(state, trial.labels, reading)

    knows_split, fits = bool(config.train_mask), trial.is_above_chance(reading)
    doubtful = bool(trial.fit(reading).right.mean() < 0.5 and (knows_split or not fits))
    if fits:
        notes += _on_the_reading(trial, reading, choices)
    return Foreign(config, knows_split, reading, (*notes, DOUBT) if doubtful else tuple(notes), doubtful)


def interpret(checkpoint: Checkpoint, given: Given) -> Foreign:
    """The last of its models decides the reading."""
    saved = checkpoint.config | ({} if given.config is None else parsing.named("config", read_config, given.config))
    config, notes = _split(_task_config(given, saved), given, checkpoint)
    arrays = checkpoint.states[checkpoint.last_step]
    known = _known(arrays, saved, given)
    state = state_dicts.checked(arrays, known.get("final_rms", False))
    tokens: Tokens | None = None if given.tokens is None else parsing.named("tokens", token_sequence, given.tokens)
    choices = readings.choices_for(state, known, readings.numberings_of(state, config.spec, tokens))

    found = Foreign(config, bool(config.train_mask), readings.usual(choices))
    if parsing.named("check_layout", parsing.boolean, given.check_layout):
        with threadpool_limits(1):  # the products are too small to share, and waiting threads slow a busy machine
            found = _fitted(state, config, choices)
    positions = readings.sizes_of(state).positions
    if tokens is None and positions > 4 and not _trial(state, found.config).is_above_chance(found.reading):
        example = f"a,b,{found.reading['numbering'].elements[-1] + 1}"
        raise SettingError("tokens", f"the model has {positions} positions; give its sequence, such as {example}")
    return replace(found, notes=(*checkpoint.notes, *notes, *found.notes))
