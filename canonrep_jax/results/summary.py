"""A sweep as a table with a row per condition and seed, made from what its folders hold at this moment."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Integral
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.boolean import older_folders
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.runs import files, manifest, sweep_folder
from canonrep_jax.runs.reading import read_json
from canonrep_jax.runs.sweep_folder import Entries
from canonrep_jax.runs.tables import check_tables
from canonrep_jax.settings import hyper
from canonrep_jax.settings.condition import PIECES, without_replaced
from canonrep_jax.settings.config import DEFAULTS, SETTINGS, Config, derived_defaults, named_setting, with_absent
from canonrep_jax.settings.presets import USES_THE_GROUP, is_control

HEADLINE = ("task", "p", "frac", "lam", "weight_decay")
MILESTONES = ("grok_step", "memorize_step", "diverged_step")
BOOLEAN = "boolean"  # the task of a Boolean run
BOOLEAN_MILESTONES = ("solved_step", "diverged_step")
ENDED = ("grokked", "solved", "steps", "diverged", "stopped")


def as_facts(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As tables and titles show them. A table and a mask go by their files' names, and a trunk by its folder's."""
    facts = hyper.as_columns(settings)
    for name in (name for name in ("table", "train_mask", "init_from") if facts.get(name) is not None):
        value = named_setting(name, facts[name])
        facts[name] = f"{value.name}@{value.step}" if name == "init_from" else str(value)
    return facts


def _cell(value: Any) -> Any:
    """A set has spaces, since a spreadsheet would read 1,17 as a number."""
    return (" ".join(map(str, value)) or "none") if isinstance(value, list | tuple) else value


def _columns(settings: Mapping[str, Any], custom: Mapping[str, str]) -> dict[str, Any]:
    """`seed` is each row's own, so the setting of that name is `first_seed`."""
    facts = as_facts(settings)
    named = {"first_seed" if name == "seed" else name: _cell(value) for name, value in facts.items() if name != "out"}
    no_pieces = {} if settings["task"] == BOOLEAN else {name: None for name in PIECES if name not in named}
    return named | no_pieces | dict(custom)


def _is_boolean(entry: Mapping[str, Any]) -> bool:
    return entry["settings"].get("task") == BOOLEAN


def _follows(name: str, conditions: Sequence[Mapping[str, Any]]) -> bool:
    """Whether it only varies because some tasks, some optimizers or the controls lack it."""
    leaders: dict[str, Callable[[Mapping[str, Any]], Hashable]] = dict.fromkeys(USES_THE_GROUP, is_control)
    leaders |= dict.fromkeys(("p", "structure", "group"), itemgetter("task")) | {"momentum": itemgetter("optimizer")}
    if name not in leaders:
        return False
    pairs = {(leaders[name](each), each[name]) for each in conditions}
    lacking = DEFAULTS[name] if name in USES_THE_GROUP else None
    return len(pairs) == len(dict(pairs)) and len({value for _, value in pairs} - {lacking}) < 2


def swept(entries: Entries) -> tuple[str, ...]:
    """The settings that were given different values. What follows from them, such as V*, does not count.

    The number of seeds and the schedule count only where nothing else tells two conditions apart.
    """
    given = [
        _columns(older_folders.settings(x["settings"]) if _is_boolean(x) else DEFAULTS | x["settings"], x["custom"])
        for x in entries.values()
    ]
    given = [row | {"condition": name} for row, name in zip(given, entries, strict=True)]
    changeable = [name for name, declared in (SETTINGS | PIECES).items() if not declared.identity and name != "out"]
    minor = ["num_seeds", *changeable, "condition"]

    def distinct(names: Sequence[str]) -> int:
        return len({tuple(row.get(name) for name in names) for row in given})

    names = [name for name in dict.fromkeys(chain(*given)) if name not in minor and distinct([name]) > 1]
    if not any(map(_is_boolean, entries.values())):
        names = [name for name in names if not _follows(name, given)]
    for name in minor:
        names += [name] if distinct([*names, name]) > distinct(names) else []
    return tuple(names)


def progress_of(path: Path) -> dict[str, Any]:
    """A run folder's summary.json, or nothing before its first checkpoint."""
    try:
        return read_json(path / files.SUMMARY, files.SUMMARY_KEYS)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _settings(entry: Mapping[str, Any], stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """As the run's folder has them, or before it has any as far as they follow from those that were given."""
    if _is_boolean(entry):
        return older_folders.settings(stored or entry["settings"])
    config = Config(**entry["settings"])
    settings = vars(config) | {key: x for key, x in derived_defaults(config).items() if getattr(config, key) is None}
    return without_replaced(settings | (with_absent(stored) if stored else {}), entry["custom"])


def _rows(path: Path, name: str, entry: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    stored, error = None, sweep_folder.failure(path, name)
    try:
        done = progress_of(path / name)
        if done:
            check_tables(path / name)
            stored = manifest.read(path / name)["settings"]
    except CanonrepError as damage:
        done, error = {}, error or sweep_folder.describe(damage)
    settings, milestones = _settings(entry, stored), BOOLEAN_MILESTONES if _is_boolean(entry) else MILESTONES
    if done and _is_boolean(entry):
        done = older_folders.summary(done, settings)
    shared = {"status": "failed" if error else done.get("stop_reason", "pending"), "steps_done": done.get("steps_done")}
    for i, seed in enumerate(done.get("seeds", range(settings["seed"], settings["seed"] + settings["num_seeds"]))):
        own = {key: done[key][i] if done else None for key in milestones}
        own |= {"found_group": done["found_group"][i] or "none"} if "found_group" in done else {}
        final = {key: math.nan if values[i] is None else values[i] for key, values in done.get("final", {}).items()}
        yield (
            {"condition": name, "seed": seed}
            | shared
            | own
            | _columns(settings, entry["custom"])
            | final
            | {"error": error}
        )


def table(path: Path, entries: Entries, first: Sequence[str]) -> pd.DataFrame:
    rows = pd.DataFrame([row for name, entry in entries.items() for row in _rows(path, name, entry)])
    columns = dict.fromkeys(["condition", *first, *rows.columns.drop("error"), "error"])
    whole = {*MILESTONES, *BOOLEAN_MILESTONES, "steps_done", "p", "lam_until"}.intersection(columns)
    return rows[list(columns)].astype(dict.fromkeys(whole, "Int64"))


def select(summary: pd.DataFrame, **settings: Any) -> pd.DataFrame:
    """The rows with these settings, which may be written in any way that `Config` takes."""
    for name, value in hyper.as_columns(settings | {"hyper": named_setting("hyper", settings.get("hyper"))}).items():
        if "solved_step" in summary:  # a Boolean sweep's, whose settings are plain numbers and names
            if name not in summary:
                raise SettingError(name, "there is no such setting")
        elif name in ("table", "train_mask") and isinstance(value, str | PathLike):
            value = parsing.named(name, parsing.path, value).name  # the file itself may be gone
        elif name.startswith(hyper.PREFIX) and name in summary:
            value = value and parsing.named(name, hyper.number, value)
        elif name == "optimizer":
            value = parsing.named(name, PIECES[name].read, DEFAULTS[name] if value in (None, "auto") else value)
            require_type(name, value, str, "text, as in the summary")
        elif name not in (*PIECES, "condition", "first_seed"):
            value = _cell(as_facts({name: named_setting(name, value)})[name])
        elif value is not None:
            require_type(name, value, str | Integral, "text or a whole number, as in the summary")
        summary = summary[summary[name].isna() if value is None else summary[name] == value]
    return summary
