"""The two kinds of run, as their folders are read and put into words."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.boolean import config as boolean_config
from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES, without_replaced
from canonrep_jax.config.method_settings import OPTIMIZERS, USES_THE_GROUP
from canonrep_jax.config.named_files import Origin
from canonrep_jax.config.no_effect import OWN_MODEL, OWN_OPTIMIZER, OWN_PENALTY
from canonrep_jax.config.presets import is_control
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import (
    DEFAULTS,
    IDENTITY,
    OPTIONS,
    SETTINGS,
    derived_defaults,
    named_setting,
    with_absent,
)
from canonrep_jax.config.task_settings import FILES
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.migrations import boolean_settings
from canonrep_jax.tasks.names import title
from canonrep_jax.tasks.spec import FOUND


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    path: Path
    settings: dict[str, Any]  # with every automatic value filled in
    custom: dict[str, str]  # the import paths of the user's own pieces
    summary: dict[str, Any]
    metrics: pd.DataFrame  # a row per evaluation and seed
    spectrum: Arrays  # each [step, seed, mode], and those three axes


IN_TITLES = ("task", "length", "frac", "samples", "lam", "weight_decay")
DEPARTURES: tuple[str, ...] = ("answers", "architecture", "positions", "activation", "normalization", "loss")
DEPARTURES += ("split", "train_mask", "label_noise", "lam_from", "lam_until", "cosine_steps")
DEPARTURES += ("embed_init", "optimizer", "hidden_rate", "init_scale", "max_norm_of")


def _name(value: Any) -> str:
    return f"{value.name}@{value.step}" if isinstance(value, Origin) else str(value)


def _path(value: Any) -> str:
    return str(value) if isinstance(value, Origin) else value.file


def _path_and_digest(value: Any) -> str:
    return f"{_path(value)} ({value.identity})"


def as_facts(settings: Mapping[str, Any], labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A table, data and a mask go by their files' names, and a trunk by its folder's, or else by these `labels`."""
    return hyper.as_columns(settings) | dict(labels or told_apart([settings])[0])


def told_apart(all_settings: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """For each run, a label for each of its files and for its trunk.

    They go by their names. If two different ones share a name, they go by their paths, and if need be with a digest.
    """
    labels: list[dict[str, str]] = [{} for _ in all_settings]
    for name in (*FILES, "init_from"):
        values = {i: named_setting(name, each[name]) for i, each in enumerate(all_settings) if each.get(name)}
        for spell in (_name, _path, _path_and_digest):
            if len({spell(x) for x in values.values()}) == len({(spell(x), x.identity) for x in values.values()}):
                break
        for i, value in values.items():
            labels[i][name] = spell(value)
    return labels


def as_cell(value: Any) -> Any:
    """A set has spaces, since a spreadsheet would read 1,17 as a number."""
    return (" ".join(map(str, value)) or "none") if isinstance(value, list | tuple) else value


def has_positions(settings: Mapping[str, Any]) -> bool:
    """Whether the run measures its accuracy at more than one position."""
    if data := settings.get("data"):
        return named_setting("data", data).answers > 1
    return settings.get("answers") == "all" or bool(settings.get("test_lengths"))


def additions(facts: Mapping[str, Any]) -> list[str]:
    """The settings that a title mentions only where they depart from the paper."""
    departing = [name for name in (*OPTIONS, *DEPARTURES) if facts.get(name) not in (DEFAULTS[name], None)]
    departing += ["structure"] * (facts.get("structure") == FOUND)
    return departing + [name for name in facts if name.startswith(hyper.PREFIX)]


Settings = Mapping[str, Any]


def _is_replaced(name: str, condition: Settings) -> bool:
    """Whether one of the user's pieces does this setting's job."""
    own = {OWN_MODEL: condition["model"], OWN_PENALTY: condition["penalty"]}
    own[OWN_OPTIMIZER] = condition["optimizer"] not in OPTIMIZERS
    return name in SETTINGS and any(own.get(situation) for situation in SETTINGS[name].unused_with)


def ends_above(run: Run, i: int) -> bool:
    """Whether a seed's last held-out accuracy counts as grokked."""
    accuracy = run.summary["final"]["val_acc"][i]
    return accuracy is not None and accuracy >= run.settings["grok_acc"]


def _afterwards(run: Run, i: int) -> str:
    """What a seed has done since it grokked."""
    summary = run.summary
    first, stable = summary["grok_step"][i], summary["stable_step"][i]
    if stable is not None:
        return " and stayed" if stable == first else f", fell back, and stayed from step {stable}"
    if not ends_above(run, i):
        return " and fell back"
    if first == summary["steps_done"]:
        return " and was not watched afterwards"
    return ", fell back, and was not watched after its return"


class Classification:
    noun = "a classification run"
    goal_step = "grok_step"
    milestones = ("grok_step", "stable_step", "memorize_step", "diverged_step")
    piece_columns = tuple(PIECES)  # which a sweep's summary has even where no condition has the piece
    verb = "grokked"
    reached = "grokked"
    headings = ("Seeds grokked", "Median grokking step")
    has_phases = True
    has_figures = True  # of a single run, and snapshots too
    sweep_metric = None  # what a sweep draws in the place of its grokking steps

    def with_defaults(self, given: Settings) -> dict[str, Any]:
        return {**DEFAULTS, **given}

    def settings(self, stored: Settings, custom: Settings) -> dict[str, Any]:
        """From those that a run's folder holds."""
        return without_replaced(with_absent(stored), custom)

    def planned_settings(self, given: Settings, custom: Settings) -> dict[str, Any]:
        """Before it has a folder, as far as they follow from those that were given."""
        config = Config(**given).resolved
        automatic = {name: x for name, x in derived_defaults(config).items() if getattr(config, name) is None}
        return without_replaced(vars(config) | automatic, custom)

    def follows(self, name: str, conditions: Sequence[Settings]) -> bool:
        """Whether a setting only varies because some tasks, some optimizers, the controls or own pieces lack it."""
        having = [each for each in conditions if not _is_replaced(name, each)]
        if name not in PIECES and len({each.get(name) for each in having}) < 2:
            return True
        leaders: dict[str, Callable[[Settings], Hashable]] = dict.fromkeys(USES_THE_GROUP, is_control)
        leaders |= dict.fromkeys(("p", "structure", "group"), itemgetter("task"))
        leaders["momentum"] = itemgetter("optimizer")
        leaders["samples"] = itemgetter("task", "p", "length")  # a preset gives none where the words are few
        if name not in leaders:
            return False
        pairs = {(leaders[name](each), each[name]) for each in conditions}
        lacking = DEFAULTS[name] if name in USES_THE_GROUP else None
        return len(pairs) == len(dict(pairs)) and len({value for _, value in pairs} - {lacking}) < 2

    def as_in_summary(self, name: str, value: Any, summary: pd.DataFrame) -> Any:
        """A setting's value, which may be written in any way that `Config` takes."""
        if name in FILES and isinstance(value, str | PathLike):
            path = parsing.named(name, parsing.path, value)  # the file itself may be gone
            return str(path) if (summary[name] == str(path)).any() else path.name
        if name == "init_from" and (summary[name] == str(value)).any():
            return str(value)
        if name.startswith(hyper.PREFIX) and name in summary:
            return value and parsing.named(name, hyper.number, value)
        if name == "optimizer":
            value = parsing.named(name, PIECES[name].read, DEFAULTS[name] if value in (None, "auto") else value)
            require_type(name, value, str, "text, as in the summary")
        elif name not in (*PIECES, "condition", "first_seed"):
            value = as_cell(as_facts({name: named_setting(name, value)})[name])
        elif value is not None:
            require_type(name, value, str | Integral, "text or a whole number, as in the summary")
        return value

    def facts(self, settings: Settings, custom: Settings, labels: Settings) -> dict[str, Any]:
        """What a title or a label may mention. `labels` are those of its files."""
        shown = as_facts(settings, labels)
        facts = {name: shown.get(name) for name in (*IN_TITLES, *IDENTITY, *additions(shown))}
        facts["task"] = title(shown["task"], facts.pop("p"), shown["table"] or shown["data"], facts.pop("group"))
        return facts | {name: piece for name, piece in custom.items() if name != "metrics"}

    def seed_events(self, run: Run, i: int) -> list[str]:
        """What has become of a seed, other than diverging."""
        summary = run.summary
        step = summary["grok_step"][i]
        events = [] if step is None else [f"grokked at step {step}{_afterwards(run, i)}"]
        if summary["diverged_step"][i] is None:
            events = events or [f"did not grok within {summary['steps_done']} steps"]
            accuracy = summary["final"]["val_acc"][i]
            events.append("no pair is held out" if accuracy is None else f"held-out accuracy {accuracy:.2%}")
        return events

    def evaluation_words(self, row: Arrays) -> list[str]:
        """From the metrics of the seeds that have not diverged."""
        words = [
            f"train {row['train_acc'].mean():7.2%}",
            f"held-out {row['val_acc'].mean():7.2%} (worst seed {row['val_acc'].min():7.2%})",
            f"held-out loss {row['val_loss'].mean():<#9.4g}",
        ]
        share = row["energy_in_subspace"].mean()
        return [*words, f"in subspace {share:6.1%}"] if np.isfinite(share) else words


class Boolean:
    """It has the same members as `Classification`. Its settings are plain numbers and names."""

    noun = "a Boolean run"
    goal_step = "solved_step"
    milestones = ("solved_step", "diverged_step")
    piece_columns = ()
    verb = "solved"
    reached = "reached the goal"
    headings = ("Seeds solved", "Median step")
    has_phases = False
    has_figures = False
    sweep_metric = "test_loss"

    def with_defaults(self, given: Settings) -> dict[str, Any]:
        return boolean_settings(given, boolean_config.DEFAULTS)

    def settings(self, stored: Settings, custom: Settings) -> dict[str, Any]:
        return self.with_defaults(stored)

    planned_settings = settings

    def follows(self, name: str, conditions: Sequence[Settings]) -> bool:
        return False

    def as_in_summary(self, name: str, value: Any, summary: pd.DataFrame) -> Any:
        if name not in summary:
            raise SettingError(name, "there is no such setting")
        return value

    def facts(self, settings: Settings, custom: Settings, labels: Settings) -> dict[str, Any]:
        own = {**settings, **custom, "task": settings["f"]}
        return {name: x for name, x in own.items() if name not in ("f", "steps")}

    def seed_events(self, run: Run, i: int) -> list[str]:
        if run.summary["diverged_step"][i] is not None:
            return []
        loss = run.summary["final"]["test_loss"][i]
        return ["no point to test on" if loss is None else f"test loss {loss:.3g}"]

    def evaluation_words(self, row: Arrays) -> list[str]:
        return [f"{name} {row[name].mean():<#9.4g}" for name in ("seen_loss", "test_loss")]


Kind = Classification | Boolean
CLASSIFICATION, BOOLEAN = KINDS = (Classification(), Boolean())


def kind_of(settings: Settings | pd.DataFrame) -> Kind:
    """From a run's settings, or from a sweep's summary."""
    is_boolean = settings.get("task") == boolean_config.DEFAULTS["task"]
    return BOOLEAN if np.any(is_boolean) else CLASSIFICATION
