"""A sweep as a table with a row per condition and seed, made from what its folders hold at this moment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES
from canonrep_jax.config.settings import SETTINGS, named_setting
from canonrep_jax.errors import CanonrepError
from canonrep_jax.folders import files, manifest, sweep_folder
from canonrep_jax.folders.files import read_json
from canonrep_jax.folders.history import stable_step
from canonrep_jax.folders.migrations import restated_columns
from canonrep_jax.folders.run_folder import check_tables, read_tables
from canonrep_jax.folders.sweep_folder import Entries
from canonrep_jax.results.kinds import as_cell, as_facts, kind_of, told_apart
from canonrep_jax.results.medians import seed_phases

HEADLINE = ("task", "p", "frac", "lam", "weight_decay")
ENDED = ("grokked", "solved", "steps", "diverged", "stopped")


def _columns(settings: Mapping[str, Any], custom: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, Any]:
    """`seed` is each row's own, so the setting of that name is `first_seed`."""
    facts = as_facts(settings, labels)
    named = {"first_seed" if name == "seed" else name: as_cell(x) for name, x in facts.items() if name != "out"}
    no_pieces = {name: None for name in kind_of(settings).piece_columns if name not in named}
    return named | no_pieces | dict(custom)


def _labels(entries: Entries) -> list[dict[str, str]]:
    return told_apart([entry["settings"] for entry in entries.values()])


def swept(entries: Entries) -> tuple[str, ...]:
    """The settings that were given different values. What follows from them, such as V*, does not count.

    The number of seeds and the schedule count only where nothing else tells two conditions apart.
    """
    given = []
    for (name, entry), labels in zip(entries.items(), _labels(entries), strict=True):
        settings = kind_of(entry["settings"]).with_defaults(entry["settings"])
        given.append(_columns(settings, entry["custom"], labels) | {"condition": name})
    changeable = [name for name, declared in (SETTINGS | PIECES).items() if not declared.identity and name != "out"]
    minor = ["num_seeds", *changeable, "condition"]

    def distinct(names: Sequence[str]) -> int:
        return len({tuple(row.get(name) for name in names) for row in given})

    names = [name for name in dict.fromkeys(chain(*given)) if name not in minor and distinct([name]) > 1]
    names = [name for name in names if not kind_of(given[0]).follows(name, given)]
    for name in minor:
        names += [name] if distinct([*names, name]) > distinct(names) else []
    return tuple(names)


def progress_of(path: Path) -> dict[str, Any]:
    """A run folder's summary.json, or nothing before its first checkpoint."""
    try:
        return read_json(path / files.SUMMARY, files.SUMMARY_KEYS)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _stable_steps(summary: Mapping[str, Any], metrics: pd.DataFrame, threshold: float) -> list[int | None]:
    """The metrics may be newer than the summary, and are rounded, so only the steps that it vouches for count."""
    by_seed = metrics.pivot(index="step", columns="seed", values="val_acc")
    steps = by_seed.index.to_numpy()
    found = []
    for seed, first in zip(summary["seeds"], summary["grok_step"], strict=True):
        since = (steps >= (math.inf if first is None else first)) & (steps <= summary["steps_done"])
        found.append(stable_step(steps[since], by_seed[seed].to_numpy()[since] >= threshold))
    return found


def restated(
    summary: Mapping[str, Any], settings: Mapping[str, Any], read_metrics: Callable[[], pd.DataFrame]
) -> dict[str, Any]:
    """A run's summary.json as it would be written today, with each milestone and with today's last metrics."""
    unknown = [None] * len(summary["seeds"])
    today = {**summary, "final": summary["final"] | restated_columns(summary["final"], settings, unknown)}
    if "grok_step" in summary and "stable_step" not in summary:
        today["stable_step"] = _stable_steps(summary, read_metrics(), settings["grok_acc"])
    return today


def _rows(path: Path, name: str, entry: Mapping[str, Any], labels: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    stored, error = None, sweep_folder.failure(path, name)
    try:
        done = progress_of(path / name)
        if done:
            check_tables(path / name)
            stored = manifest.read(path / name)["settings"]
    except CanonrepError as damage:
        done, error = {}, error or sweep_folder.describe(damage)
    kind, custom = kind_of(entry["settings"]), entry["custom"]
    settings = kind.planned_settings(entry["settings"], custom)
    if stored:
        settings |= kind.settings(stored, custom)
        done = restated(done, settings, lambda: read_tables(path / name)[-1])
    shared = {"status": "failed" if error else done.get("stop_reason", "pending"), "steps_done": done.get("steps_done")}
    columns = _columns(settings, custom, labels)
    for i, seed in enumerate(done.get("seeds", range(settings["seed"], settings["seed"] + settings["num_seeds"]))):
        own = {key: done[key][i] if done else None for key in kind.milestones}
        if "found_group" in done:
            own["found_group"] = done["found_group"][i] or "none"
        final = {key: math.nan if values[i] is None else values[i] for key, values in done.get("final", {}).items()}
        yield {"condition": name, "seed": seed, **shared, **own, **columns, **final, "error": error}


def table(path: Path, entries: Entries, first: Sequence[str]) -> pd.DataFrame:
    labelled = zip(entries.items(), _labels(entries), strict=True)
    rows = pd.DataFrame([row for (name, entry), labels in labelled for row in _rows(path, name, entry, labels)])
    columns = dict.fromkeys(["condition", *first, *rows.columns.drop("error"), "error"])
    whole = {*kind_of(rows).milestones, "steps_done", "p", "lam_until"}.intersection(columns)
    rows = rows[list(columns)].astype(dict.fromkeys(whole, "Int64")).copy()  # or pandas warns that it is fragmented
    if kind_of(rows).has_phases:
        rows.insert(rows.columns.get_loc("diverged_step") + 1, "phase", seed_phases(rows))
    return rows


def select(summary: pd.DataFrame, **settings: Any) -> pd.DataFrame:
    """The rows with these settings."""
    kind = kind_of(summary)
    for name, given in hyper.as_columns(settings | {"hyper": named_setting("hyper", settings.get("hyper"))}).items():
        value = kind.as_in_summary(name, given, summary)
        summary = summary[summary[name].isna() if value is None else summary[name] == value]
    return summary
