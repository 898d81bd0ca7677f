"""What the Boolean folders of version 0.1 mean in today's terms: their names, their settings and their columns."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax.boolean.config import DEFAULTS
from canonrep_jax.runs.history import History, Table

# A folder's name had a hash of all these, as they were written.
HASHED = (
    *("task", "f", "d", "seed", "num_seeds", "unseen", "radius", "samples", "sparse_share", "curriculum", "stage_loss"),
    *("stage_steps", "model", "width", "optimizer", "lr", "batch_size", "eval_every", "eval_points", "goal"),
)


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that the folder lacks has its default. With a `stage_steps` of 0, each stage lasted one step."""
    held = DEFAULTS | dict(stored)
    if held["stage_steps"] == 0:
        held["stage_steps"] = 1 if held["curriculum"] else None
    return held


def spellings(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each way in which this run's settings may have been hashed. There is none if it uses a newer setting."""
    if any(given[name] != DEFAULTS[name] for name in given.keys() - {*HASHED, "steps"}):
        return
    ways = {name: [given[name]] for name in HASHED}
    for name in HASHED:
        if isinstance(given[name], float) and given[name].is_integer():
            ways[name].append(int(given[name]))
    if given["stage_steps"] == (1 if given["curriculum"] else None):
        ways["stage_steps"].append(0)
    for values in itertools.product(*ways.values()):
        yield dict(zip(ways, values, strict=True))


def _is_older(columns: Any) -> bool:
    return "test_loss" in columns and "cube_loss" not in columns


def _restated(columns: Any, held: Mapping[str, Any], unknown: Any) -> dict[str, Any]:
    """The columns that change. `test_loss` and `test_acc` were over the cube, and with samples so was `seen_loss`."""
    if not _is_older(columns):
        return {}
    on_the_cube = {"cube_loss": columns["test_loss"], "cube_acc": columns["test_acc"]}
    if held["samples"]:
        return on_the_cube | {"test_loss": unknown, "test_acc": unknown, "seen_loss": unknown}
    if held["unseen"] is not None or held["radius"] is not None:
        return on_the_cube | {"test_loss": columns.get("gotu_mse", unknown), "test_acc": unknown}
    return on_the_cube


def needs_measuring(columns: Mapping[str, Any], held: Mapping[str, Any]) -> bool:
    """Whether neither its loss on the seen points nor that on the others is known."""
    return _is_older(columns) and bool(held["samples"])


def metrics(table: pd.DataFrame, held: Mapping[str, Any]) -> pd.DataFrame:
    return table.assign(**_restated(table, held, np.nan))


def summary(stored: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
    final = stored["final"] | _restated(stored["final"], held, [None] * len(stored["seeds"]))
    return {**stored, "final": final}


def history(stored: History, held: Mapping[str, Any]) -> History:
    """Ready to be carried on. Where the last evaluation needs measuring, it is dropped, and so is made again."""
    columns = stored.evaluations
    if not _is_older(columns):
        return stored
    restated = columns | _restated(columns, held, np.full_like(columns["test_loss"], np.nan))
    carried = dataclasses.replace(stored, _evaluations=Table({name: x.copy() for name, x in restated.items()}))
    if needs_measuring(columns, held) and carried.just_evaluated:
        carried.provisional = True
        carried.drop_provisional()
    return carried
