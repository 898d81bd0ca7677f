"""A run's settings as its results show them: its kind, its files' names, and what sets it apart from other runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from canonrep_jax.boolean import config as boolean_config
from canonrep_jax.canonical.subsets import at_length, lengths_in
from canonrep_jax.config import hyper, no_effect
from canonrep_jax.config.condition import PIECES, without_replaced
from canonrep_jax.config.method_settings import OPTIMIZERS, USES_THE_GROUP
from canonrep_jax.config.named_files import Origin
from canonrep_jax.config.no_effect import Values
from canonrep_jax.config.settings import DEFAULTS, OPTIONS, SETTINGS, named_setting, with_absent
from canonrep_jax.config.task_settings import FILES
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.migrations import boolean_settings
from canonrep_jax.tasks.spec import FOUND

SHOWN_LENGTHS = 3  # in a line of progress: the longest
AMOUNTS = ("frac", "samples")  # the settings that say how much a seed trains on
# A title mentions these, and the `OPTIONS`, only where they depart from the paper.
DEPARTURES = (
    *("answers", "min_length", "generators", "terms", "operations"),
    *("architecture", "positions", "activation", "normalization", "loss"),
    *("split", "train_mask", "label_noise", "lam_from", "lam_until", "cosine_steps"),
    *("embed_init", "optimizer", "hidden_rate", "init_scale", "max_norm_of"),
)
# For a setting that often changes only because others do, those others.
Leaders = Mapping[str, Sequence[str]]
LEADERS: Leaders = {
    "p": ["task"],
    "group": ["task"],
    "structure": ["task"],
    "modes": ["task"],
    "eval_samples": ["length"],
    "momentum": ["optimizer"],
    "embed_std": ["architecture", "d_model", "d_ff"],
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    """The fields of a `Result`, for the modules below it."""

    path: Path
    settings: dict[str, Any]
    custom: dict[str, str]
    summary: dict[str, Any]
    metrics: pd.DataFrame
    spectrum: Arrays


class Kind(NamedTuple):
    """What the tables and the words of a classification run and of a Boolean run differ in."""

    milestones: tuple[str, ...]  # the summary's steps, of which the first is the goal's
    verb: str
    reached: str
    median_heading: str
    has_phases: bool = False
    sweep_metric: str | None = None  # what a sweep draws in the place of its grokking steps

    @property
    def goal_step(self) -> str:
        return self.milestones[0]

    def evaluation_words(self, row: Arrays) -> list[str]:
        """Describe one evaluation, given the metrics of the seeds that have not diverged."""
        if self is BOOLEAN:
            return [f"{name} {row[name].mean():<#9.4g}" for name in ("seen_loss", "test_loss")]
        words = [
            f"train {row['train_acc'].mean():7.2%}",
            f"held-out {row['val_acc'].mean():7.2%} (worst seed {row['val_acc'].min():7.2%})",
            f"held-out loss {row['val_loss'].mean():<#9.4g}",
        ]
        if lengths := [length for length in lengths_in(row) if np.isfinite(row[at_length(length)]).any()]:
            return words + [f"{x:,} terms {np.nanmean(row[at_length(x)]):7.2%}" for x in lengths[-SHOWN_LENGTHS:]]
        share = row["energy_in_subspace"].mean()
        return [*words, f"in subspace {share:6.1%}"] if np.isfinite(share) else words


CLASSIFICATION = Kind(
    milestones=("grok_step", "stable_step", "memorize_step", "diverged_step"),
    verb="grokked",
    reached="grokked",
    median_heading="Median grokking step",
    has_phases=True,
)
BOOLEAN = Kind(
    milestones=("solved_step", "diverged_step"),
    verb="solved",
    reached="reached the goal",
    median_heading="Median step",
    sweep_metric="test_loss",
)
KINDS = (CLASSIFICATION, BOOLEAN)


def kind_of(settings: Values | pd.DataFrame) -> Kind:
    """Tell the kind from a run's settings, or from a sweep's summary."""
    is_boolean = settings.get("task") == boolean_config.DEFAULTS["task"]
    return BOOLEAN if np.any(is_boolean) else CLASSIFICATION


def completed(stored: Values, custom: Values) -> dict[str, Any]:
    """Complete the settings that a folder holds. One whose job something else does is None."""
    if kind_of(stored) is BOOLEAN:
        return boolean_settings(stored, boolean_config.DEFAULTS)
    return without_replaced(with_absent(stored), custom) | {"label": stored.get("label") or None}


def has_positions(settings: Values) -> bool:
    """Say whether the run measures its accuracy at more than one position."""
    data = named_setting("data", settings.get("data"))
    if data and (data.answers > 1 or data.shorter):
        return True
    return settings.get("answers") == "all" or any(map(settings.get, ("min_length", "test_lengths", "test_data")))


def ends_above(run: Run, index: int) -> bool:
    """Say whether the last held-out accuracy of the seed at that index counts as grokked."""
    accuracy = run.summary["final"]["val_acc"][index]
    return accuracy is not None and accuracy >= run.settings["grok_acc"]


def _spellings(named: Any) -> tuple[str, str, str]:
    """Return ever longer labels for a file or a parent run: its name, its path, and its path with its digest."""
    if isinstance(named, Origin):
        return f"{named.name}@{named.step}", str(named), f"{named} ({named.identity})"
    return str(named), named.file, f"{named.file} ({named.identity})"


def file_labels(all_settings: Sequence[Values]) -> list[dict[str, str]]:
    """Label each run's files and its parent run, by the shortest spelling that tells the different ones apart."""
    labels: list[dict[str, str]] = [{} for _ in all_settings]
    for name in (*FILES, "init_from"):
        named = {i: named_setting(name, each[name]) for i, each in enumerate(all_settings) if each.get(name)}
        for length in range(3):
            spelled = {i: _spellings(value)[length] for i, value in named.items()}
            if len(set(spelled.values())) == len({(spelled[i], named[i].identity) for i in named}):
                break
        for i, text in spelled.items():
            labels[i][name] = text
    return labels


def as_facts(settings: Values, labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Give each hyperparameter a name of its own, and put labels in the place of the files and the parent run."""
    return {**hyper.as_columns(settings), **(labels or file_labels([settings])[0])}


def as_cell(value: object) -> object:
    """Write a set of numbers with spaces, since a spreadsheet would read 1,17 as one number."""
    if isinstance(value, list | tuple):
        return " ".join(map(str, value)) or "none"
    return value


def additions(facts: Values) -> list[str]:
    """Name the settings in which a run departs from the paper's method."""
    names = [name for name in (*OPTIONS, *DEPARTURES) if facts.get(name) not in (DEFAULTS[name], None)]
    if facts.get("structure") == FOUND:
        names.append("structure")
    return names + [name for name in facts if name.startswith(hyper.PREFIX)]


def count_distinct(runs: Sequence[Values], names: Sequence[str]) -> int:
    """Count the combinations of values that these settings take."""
    rows = ([as_cell(run.get(name)) for name in names] for run in runs)
    return len(set(map(tuple, rows)))


def varying(runs: Sequence[Values]) -> list[str]:
    return [name for name in dict.fromkeys(chain(*runs)) if count_distinct(runs, [name]) > 1]


def _lacks(run: Values, name: str) -> bool:
    """Say whether something else does a setting's job in this run, as a user's model does that of d_model."""
    if name not in SETTINGS or name in (*AMOUNTS, "optimizer"):
        return False
    pieces = [piece for piece in PIECES if run.get(piece) not in (None, *OPTIMIZERS)]
    if run.get("lr") is None:
        pieces.append(no_effect.READY_MADE)
    replacers = [why for why in SETTINGS[name].unused_with if why.replaced]
    return name not in run or any(why.holds({**DEFAULTS, **run}, pieces) for why in replacers)


def _follows(name: str, runs: Sequence[Values], leaders: Leaders) -> bool:
    """Say whether a setting varies only because some runs lack it, or because its leaders vary."""
    runs = [run for run in runs if not _lacks(run, name)]
    if count_distinct(runs, [name]) < 2:
        return True
    if name not in leaders or count_distinct(runs, [name, *leaders[name]]) > count_distinct(runs, leaders[name]):
        return False
    if name in ("modes", "structure", "eval_samples"):  # a folder does not say whether these were chosen
        return True
    if automatic := SETTINGS[name].auto:
        return all(run[name] in (None, automatic(SimpleNamespace(**run))) for run in runs)
    off = DEFAULTS[name] if name in (*USES_THE_GROUP, "regularizer") else None
    return len({run[name] for run in runs} - {off}) < 2


def differing(runs: Sequence[Values], leaders: Leaders = LEADERS) -> list[str]:
    """Name the settings that set runs apart, in a legend or in a sweep, and not those that follow from these.

    Each run is given by its settings and the names of its own pieces.

    >>> differing([{"task": "add", "modes": [1], "lam": 0}, {"task": "div", "modes": [2], "lam": 0}])
    ['task']
    >>> differing([{"label": "ours", "lam": 1, "p": 5}, {"label": "ours", "lam": 1, "p": 7}, {"label": "-", "lam": 0}])
    ['label', 'p']
    """
    names = [name for name in varying(runs) if not _follows(name, runs, leaders)]
    if "label" not in names:
        return names
    if all(run.get("label") for run in runs):  # then the labels stand for all that follows from them
        names = [name for name in names if count_distinct(runs, ["label", name]) > count_distinct(runs, ["label"])]
    return ["label", *(name for name in names if name != "label")]
