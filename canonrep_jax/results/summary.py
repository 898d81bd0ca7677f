"""A sweep as a table with a row per condition and seed, and the medians and phases of its seeds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import ArrayLike

from canonrep_jax import parsing
from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES, without_replaced
from canonrep_jax.config.method_settings import USES_THE_GROUP
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.presets import is_control
from canonrep_jax.config.resolve import Config
from canonrep_jax.config.settings import DEFAULTS, SETTINGS, derived_defaults, named_setting
from canonrep_jax.config.task_settings import FILES
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.folders import files, manifest, run_folder, sweep_folder
from canonrep_jax.folders.history import stable_step
from canonrep_jax.folders.migrations import restated_columns
from canonrep_jax.results import run_settings
from canonrep_jax.results.run_settings import BOOLEAN, as_cell, as_facts, count_distinct, kind_of

CONFIDENCE = 0.9  # five seeds can reach this, and cannot reach 0.95
PHASES = ("diverged", "not fitting", "memorizing", "partly generalizing", "generalizing")
DIVERGED, NOT_FITTING, MEMORIZING, PARTLY, GENERALIZING = PHASES

HEADLINE = ("task", "p", "frac", "lam", "weight_decay")
ENDED = ("grokked", "solved", "steps", "diverged", "stopped")
# A preset gives its controls no use of the group, and no samples where the words are few. Neither is an axis of a grid.
LEADERS: dict[str, Sequence[str]]
LEADERS = {**run_settings.LEADERS, **dict.fromkeys(USES_THE_GROUP, ("is_control",)), "samples": ("task", "p", "length")}
LEADERS["regularizer"] = ("has_penalty",)


def median_step(steps: pd.Series) -> float:
    """Return the median over all seeds, which is infinite unless more than half have grokked.

    >>> median_step(pd.Series([200, 400, None])), median_step(pd.Series([200, None]))
    (400.0, inf)
    """
    return float(np.median(steps.astype(float).fillna(np.inf)))


def is_significant(dissenting: ArrayLike, seeds: int) -> Bool[np.ndarray, "..."]:
    """Make the sign test: say whether so few seeds on one side of a value put the median on its other side."""
    from scipy.special import bdtr  # a single run need not wait for SciPy

    return np.asarray(2 * bdtr(dissenting, int(seeds), 0.5) <= 1 - CONFIDENCE)


def median_interval(steps: pd.Series, last_step: float) -> tuple[float, float]:
    """Return the k-th earliest and the k-th latest step, for the largest k that covers the median often enough.

    Each seed is under the median with probability 1/2, whatever the distribution. Where one of the two has not grokked,
    the lower end is the run's last step and the upper end is infinite. Fewer than five seeds bound nothing.

    >>> median_interval(pd.Series([200, 400, 400, 600, None]), 1000)
    (200.0, inf)
    """
    ordered = np.sort(steps.astype(float).fillna(np.inf))
    k = np.count_nonzero(is_significant(np.arange(len(steps)), len(steps)))
    return (float(min(ordered[k - 1], last_step)), float(ordered[-k])) if k else (0.0, np.inf)


def interval_text(low: float, high: float) -> str:
    if np.isfinite(high):
        return f"{low:.0f} to {high:.0f}"
    return f"{low:.0f} or later" if low > 0 else ""


def by_condition(summary: pd.DataFrame) -> pd.DataFrame:
    """Make a row per condition: its settings, its counts of seeds, and the `median` step from `low` to `high`."""
    groups = summary.groupby("condition", sort=False)
    goal_steps = groups[kind_of(summary).goal_step]
    first = summary.drop_duplicates("condition").set_index("condition", drop=False).rename_axis(None)
    last_steps = first.steps_done.fillna(0)
    intervals = [median_interval(steps, last_steps[name]) for name, steps in goal_steps]
    low, high = np.reshape(intervals, (-1, 2)).T
    counts = {"seeds": groups.size(), "grokked": goal_steps.count(), "diverged": groups.diverged_step.count()}
    return first.assign(**counts, median=goal_steps.apply(median_step), low=low, high=high)


def halfway(classes: Any) -> Any:
    """Return the accuracy halfway from a guess's to 100%. From there on, a model is not just memorizing."""
    return (1 + 1 / classes) / 2


def seed_phases(summary: pd.DataFrame) -> pd.Series:
    """Return each seed's phase, which is empty before its first evaluation.

    A seed that has grokked generalizes, even if it never fits its training labels, which may be noisy.
    """
    is_halfway = summary.get("val_acc", summary.grok_step * 0) >= halfway(summary.get("classes", math.inf))
    reached = [summary.grok_step.notna(), summary.diverged_step.notna(), is_halfway, summary.memorize_step.notna()]
    reached = [each.fillna(False).astype(bool) for each in reached]
    phases = np.select(reached, [GENERALIZING, DIVERGED, PARTLY, MEMORIZING], NOT_FITTING)
    return pd.Series(phases, summary.index).where(summary.steps_done.notna())


def median_phase(phases: pd.Series) -> str | None:
    """Return the furthest phase that more than half of the seeds have reached.

    >>> median_phase(pd.Series([GENERALIZING, NOT_FITTING, MEMORIZING])), median_phase(pd.Series(PHASES[2::2]))
    ('memorizing', 'memorizing')
    """
    ordered = sorted(phases.dropna(), key=PHASES.index)
    return ordered[(len(ordered) - 1) // 2] if ordered else None


def phases_by_condition(summary: pd.DataFrame) -> pd.DataFrame:
    """Make a row per condition: its `phase`, its `stable_median`, and why seeds that have grokked have no stable step.

    They have either `fallen` back, or are `unwatched`: only their last evaluation is above the threshold.
    """
    unstable = summary.grok_step.notna() & summary.stable_step.isna()
    ends_above = summary.get("val_acc", np.nan) >= summary.grok_acc
    seeds = summary[["condition", "phase", "stable_step"]].astype({"stable_step": float})  # a median may be infinite
    seeds = seeds.assign(unwatched=unstable & ends_above, fallen=unstable & ~ends_above)
    return seeds.groupby("condition", sort=False).agg(
        phase=("phase", median_phase),
        stable_median=("stable_step", median_step),
        unwatched=("unwatched", "sum"),
        fallen=("fallen", "sum"),
    )


def _columns(settings: Values, entry: Values) -> dict[str, Any]:
    """Turn a condition's settings into cells. `seed` is each row's own, so that setting is called `first_seed`."""
    columns = {}
    for name, value in as_facts(settings, entry.get("file_labels")).items():
        columns["first_seed" if name == "seed" else name] = as_cell(value)
    columns.pop("out", None)
    if kind_of(settings) is not BOOLEAN:
        columns |= {piece: None for piece in PIECES if piece not in columns}
    return columns | entry["custom"]


def swept(entries: sweep_folder.Entries) -> tuple[str, ...]:
    """Name the settings that were given different values. What follows from them, such as V*, does not count.

    The number of seeds and the schedule count only where nothing else tells two conditions apart.
    """
    given = []
    for condition, entry in entries.items():
        if kind_of(entry["settings"]) is BOOLEAN:
            row = _columns(run_settings.completed(entry["settings"], entry["custom"]), entry)
        else:
            row = _columns(DEFAULTS | entry["settings"], entry)
            row |= {"is_control": is_control(row), "has_penalty": row["lam"] != 0}
        given.append(row | {"condition": condition})
    schedule = [name for name, declared in (SETTINGS | PIECES).items() if not declared.identity and name != "label"]
    minor = ["num_seeds", *schedule, "condition"]
    names = [
        name for name in run_settings.differing(given, LEADERS) if name not in (*minor, "is_control", "has_penalty")
    ]
    for name in minor:
        if count_distinct(given, [*names, name]) > count_distinct(given, names):
            names.append(name)
    return tuple(sorted(names, key=lambda name: name != "label"))


def progress_of(path: Path) -> dict[str, Any]:
    """Read a run folder's summary.json. Before its first checkpoint the result is empty."""
    try:
        return files.read_json(path / files.SUMMARY, files.SUMMARY_KEYS)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def restated(summary: Values, settings: Values, read_metrics: Callable[[], pd.DataFrame]) -> dict[str, Any]:
    """Give an older run's summary.json today's last metrics, and the stable steps if it lacks them."""
    unknown = [None] * len(summary["seeds"])
    today = {**summary, "final": summary["final"] | restated_columns(summary["final"], settings, unknown)}
    if "grok_step" not in summary or "stable_step" in summary:
        return today
    accuracies = read_metrics().pivot(index="step", columns="seed", values="val_acc")
    steps = accuracies.index.to_numpy()
    today["stable_step"] = []
    for seed, first in zip(summary["seeds"], summary["grok_step"], strict=True):
        # The metrics are rounded, and may be newer than the summary, so only the steps that it vouches for count.
        since = (steps >= (math.inf if first is None else first)) & (steps <= summary["steps_done"])
        passed = accuracies[seed].to_numpy() >= settings["grok_acc"]
        today["stable_step"].append(stable_step(steps[since], passed[since]))
    return today


def _planned_settings(entry: Values) -> dict[str, Any]:
    """Work out a condition's settings without its folder, as far as they follow from those that were given."""
    if kind_of(entry["settings"]) is BOOLEAN:
        return run_settings.completed(entry["settings"], entry["custom"])
    config = Config(**entry["settings"]).resolved
    automatic = {name: x for name, x in derived_defaults(config).items() if getattr(config, name) is None}
    return without_replaced(vars(config) | automatic, entry["custom"])


def _rows(sweep: Path, condition: str, entry: Values) -> Iterator[dict[str, Any]]:
    folder = sweep / condition
    settings = _planned_settings(entry)
    error = sweep_folder.failure(sweep, condition)
    try:
        if done := progress_of(folder):
            run_folder.check_tables(folder)
            settings |= run_settings.completed(manifest.read(folder)["settings"], entry["custom"])
            done = restated(done, settings, lambda: run_folder.read_tables(folder)[-1])
    except CanonrepError as damage:
        done = {}
        error = error or sweep_folder.describe(damage)
    status = "failed" if error else done.get("stop_reason", "pending")
    columns = _columns(settings, entry)
    if kind_of(settings).has_phases:
        columns["classes"] = Config(**entry["settings"]).n
    planned_seeds = range(settings["seed"], settings["seed"] + settings["num_seeds"])
    for i, seed in enumerate(done.get("seeds", planned_seeds)):
        row = {"condition": condition, "seed": seed, "status": status, "steps_done": done.get("steps_done")}
        row |= {name: done[name][i] if done else None for name in kind_of(settings).milestones}
        if "found_group" in done:
            row["found_group"] = done["found_group"][i] or "none"
        final = {name: math.nan if x[i] is None else x[i] for name, x in done.get("final", {}).items()}
        yield row | columns | final | {"error": error}


def _label_of(folder: Path, given: str | None) -> str | None:
    """Return a condition's label. Once it has a folder, that has the last one that was given."""
    with suppress(CanonrepError):
        return manifest.read(folder)["settings"].get("label")
    return given


def read_sweep(path: Path) -> tuple[tuple[str, ...], pd.DataFrame]:
    """Return the settings that a sweep's folder sweeps, and its table, in which those come first."""
    entries = sweep_folder.read(path)
    for condition, entry in entries.items():
        if kind_of(entry["settings"]) is not BOOLEAN:
            entry["settings"]["label"] = _label_of(path / condition, entry["settings"].get("label")) or None
    labels = run_settings.file_labels([entry["settings"] for entry in entries.values()])
    rows: list[dict[str, Any]] = []
    for (condition, entry), own in zip(entries.items(), labels, strict=True):
        entry["file_labels"] = own
        rows += _rows(path, condition, entry)
    names = swept(entries)
    table = pd.DataFrame(rows)
    columns = list(dict.fromkeys(["condition", *names, *table.columns.drop("error"), "error"]))
    whole = {*kind_of(table).milestones, "steps_done", "p", "lam_until"}.intersection(columns)
    table = table[columns].astype(dict.fromkeys(whole, "Int64")).copy()  # or pandas warns that it is fragmented
    if kind_of(table).has_phases:
        table.insert(columns.index("diverged_step") + 1, "phase", seed_phases(table))
    return names, table


def _as_in_summary(summary: pd.DataFrame, name: str, value: Any) -> object:
    """Turn a setting's value, written in any way that `Config` takes, into its cell in the summary."""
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
        return value
    if name in (*PIECES, "condition", "first_seed"):
        require_type(name, value, str | Integral | None, "text or a whole number, as in the summary")
        return value
    return as_cell(as_facts({name: named_setting(name, value)})[name])


def select(summary: pd.DataFrame, settings: Values) -> pd.DataFrame:
    """Return the rows that have these settings."""
    rows = summary
    columns = hyper.as_columns({**settings, "hyper": named_setting("hyper", settings.get("hyper"))})
    for name, value in columns.items():
        if kind_of(summary) is not BOOLEAN:
            value = _as_in_summary(rows, name, value)
        elif name not in summary:
            raise SettingError(name, "there is no such setting")
        rows = rows[rows[name].isna() if value is None else rows[name] == value]
    return rows
