"""How the circuit came about: Nanda et al.'s progress measures, and their three phases."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.circuits.probe import Chosen, Probe
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.settings.config import Config, named_setting

FIT = ["train_acc", "val_acc", "train_loss", "val_loss"]
OF_KEY_IRREPS = ["restricted_loss", "val_restricted_loss", "excluded_loss"]
WITH_NO_SPLIT = ["population_acc", "population_loss", "restricted_loss"]
PHASES = ("memorizing", "forming the circuit", "cleaning up")


def progress_row(probe: Probe, key_irreps: tuple[int, ...]) -> dict[str, float]:
    metrics = {} if probe.diverged else probe.measured(key_irreps).metrics
    if not key_irreps:
        metrics = metrics | dict.fromkeys(OF_KEY_IRREPS, np.nan)
    columns = FIT + OF_KEY_IRREPS if probe._knows_split else WITH_NO_SPLIT
    return {"step": probe.step} | {name: metrics.get(name, np.nan) for name in columns}


def progress(snapshots: Iterable[Snapshot], *, irreps: Chosen = None) -> pd.DataFrame:
    """A row per snapshot. The restricted and the excluded losses are for the irreps that are active in the latest.

    So `val_restricted_loss` shows that circuit growing before the held-out loss does. They are NaN if the latest has no
    active irreps, unless `irreps` names others. Snapshots with no training mask give only what is over all pairs.
    """
    require_type("snapshots", snapshots, Iterable, "a list of Snapshots")
    listed = list(snapshots)
    if not listed or not all(isinstance(each, Snapshot) for each in listed):
        raise SettingError("snapshots", "it must be a list of one or more Snapshots")
    listed.sort(key=lambda each: each.step)
    last = Probe.of(listed[-1], irreps)
    key_irreps = last.chosen if last.diverged else last.key_irreps
    return pd.DataFrame([progress_row(Probe.of(each), key_irreps) for each in (*listed[:-1], last)])


def _has_a_circuit(curves: pd.DataFrame, chance: float) -> pd.Series:
    """By step. A run's `metrics` have the loss of its active irreps as the `learned_` twin."""
    generalizing = curves.val_loss < chance
    for name in ("learned_val_restricted_loss", "val_restricted_loss"):
        if name in curves:
            return generalizing | (curves[name] < chance)
    return pd.Series(generalizing.any(), curves.index)


def phases(curves: pd.DataFrame, num_classes: int, grok_acc: float = Config.grok_acc) -> pd.DataFrame:
    """A row per phase that has begun, with the steps at which it `begins` and `ends`, if it has ended.

    Memorizing ends when the training accuracy has reached `grok_acc`, and the held-out restricted loss of the active
    irreps is under the loss of a uniform guess. The circuit then forms until the whole held-out loss is under that too,
    and is cleaned up until the held-out accuracy reaches `grok_acc`. A model that generalizes as it fits has phases of
    no length, and one that only memorizes stays in the first.

    Args:
        curves: One seed's rows of a run's `metrics`, or what `progress` returns. If they have no held-out restricted
            loss, memorizing ends with the fit, provided that the held-out loss ever falls under a guess's.
        num_classes: The task's n.
        grok_acc: The accuracy that counts as memorized, and as generalized.

    >>> curves = {"step": [0, 1, 5, 7], "train_acc": [0, 1, 1, 1], "val_loss": [2, 9, 1, 0], "val_acc": [0, 0, 0.6, 1]}
    >>> phases(pd.DataFrame(curves), 7).ends.tolist()
    [1, 5, 7]
    """
    require_type("curves", curves, pd.DataFrame, "a table")
    if {"step", "train_acc", "val_loss", "val_acc"} - set(curves) or curves.empty or curves.step.duplicated().any():
        raise SettingError("curves", "give one seed's table, with the columns step, train_acc, val_loss and val_acc")
    chance, grok_acc = (
        math.log(parsing.named("num_classes", parsing.integer(2), num_classes)),
        named_setting("grok_acc", grok_acc),
    )
    forming = (curves.train_acc >= grok_acc) & _has_a_circuit(curves, chance)
    ends = (forming, curves.val_loss < chance, curves.val_acc >= grok_acc)
    rows, begins = [], curves.step.min()
    for phase, over in zip(PHASES, ends, strict=True):
        rows.append((phase, begins, begins := curves.step[over & (curves.step >= begins)].min()))
        if pd.isna(begins):
            break
    return pd.DataFrame(rows, columns=["phase", "begins", "ends"]).astype({"begins": "Int64", "ends": "Int64"})
