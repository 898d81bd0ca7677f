"""A user's own pieces in the folders of earlier versions, whose fingerprints are bare hashes and omit the metrics."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

import numpy as np

from canonrep_jax.runs import checkpoints, folder, manifest
from canonrep_jax.runs.history import Arrays, History, prefixed, section
from canonrep_jax.runs.loop import Trainer
from canonrep_jax.runs.manifest import METRIC, Manifest
from canonrep_jax.runs.states import state_at
from canonrep_jax.training.trainer import FRESH

COLUMNS = ("custom_{}", "custom_train_{}", "custom_val_{}")  # that a metric may have


def keeps_its_axes(stored: Manifest | None) -> bool:
    """Whether the run was begun when no optimizer was given Flax's axes."""
    return stored is not None and isinstance(stored["starts"][0]["fingerprints"].get("optimizer"), str)


def check_metrics(
    path: Path, stored: Manifest, fingerprints: Collection[str], make_trainer: Callable[[], Trainer]
) -> None:
    """A metric that has a column but no fingerprint has to give its last numbers again, from the same weights."""
    known = {name for start in stored["starts"] for name in start["fingerprints"]}
    names = [name for name in fingerprints if name.startswith(METRIC) and name not in known]
    if not names or not (saved := checkpoints.restore(path / folder.CHECKPOINTS)):
        return
    history = History.from_arrays(section("history", saved))
    has_weights = np.isin(history.eval_steps, [history.step, *folder.snapshot_steps(path)])

    @cache
    def evaluated(step: int) -> Arrays:
        weights = prefixed("params", section("params", state_at(path, step, weights_suffice=True)[1]))
        runs = range(stored["settings"]["num_seeds"])
        beginning = {"step": np.array(step, np.int32), FRESH: np.array(True)}
        states = [{name: x[i] for name, x in weights.items()} | beginning for i in runs]
        trainer = make_trainer()
        trainer.start(states, lambda _: None)
        return trainer.evaluate(runs, lambda _: None)

    def reproduced(column: str) -> bool:
        values = history.evaluations[column]
        rows = np.flatnonzero(has_weights & np.isfinite(values).any(axis=1))
        again = evaluated(int(history.eval_steps[rows[-1]])).get(column) if len(rows) else None
        return again is not None and np.allclose(again, values[rows[-1]], rtol=1e-3, atol=1e-7, equal_nan=True)

    def continues_its_columns(name: str) -> bool:
        columns = [pattern.format(name.removeprefix(METRIC)) for pattern in COLUMNS]
        return all(reproduced(column) for column in columns if column in history.evaluations)

    unknown = [name for name in names if not continues_its_columns(name)]
    manifest.require_vouched(unknown, f"it does not give the numbers in {path} again")
