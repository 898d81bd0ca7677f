"""The readable files of a run folder: made from a history, and loaded again."""

import io
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError
from canonrep_jax.runs import manifest
from canonrep_jax.runs.history import Arrays, History

METRICS = "metrics.csv"
SPECTRUM = "spectrum.npz"
BATCHES = "batches.npz"
SUMMARY = "summary.json"


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """A run folder's contents."""

    path: Path
    settings: dict[str, Any] = field(repr=False)  # with every automatic value filled in
    custom: dict[str, str] = field(repr=False)  # the import paths of the user's own pieces
    summary: dict[str, Any] = field(repr=False)
    metrics: pd.DataFrame = field(repr=False)  # a row per evaluation and seed
    spectrum: Arrays = field(repr=False)  # each [step, seed, mode], and those three axes


def _strict(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: dict[str, Any]) -> bytes:
    return (json.dumps(_strict(value), indent=2) + "\n").encode()


def as_npz(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def render(history: History, axes: Arrays, summary: dict[str, Any]) -> dict[str, bytes]:
    """File contents by name. `axes` labels the runs ("seed") and the last axis of the spectra."""
    steps, seeds = history.eval_steps, axes["seed"]
    numbers = {name: x.reshape(-1) for name, x in history.evaluations.items() if x.ndim == 2}
    spectra = {name: x.astype(np.float32) for name, x in history.evaluations.items() if x.ndim > 2}
    table = pd.DataFrame({"seed": np.tile(seeds, len(steps)), "step": np.repeat(steps, len(seeds)), **numbers})
    return {
        METRICS: table.to_csv(index=False, float_format="%.7g", lineterminator="\n").encode(),
        SPECTRUM: as_npz({"step": steps, **axes, **spectra}),
        BATCHES: as_npz({"step": np.arange(history.step), "seed": seeds, **dict(sorted(history.batches.items()))}),
        SUMMARY: as_json(summary),
    }


def load(path: str | os.PathLike[str]) -> Result:
    """Read a run folder's results as of its last checkpoint. It may still be training."""
    folder = parsing.path(path)
    stored = manifest.read(folder)
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        metrics = pd.read_csv(folder / METRICS)
        with np.load(folder / SPECTRUM) as file:
            spectrum = dict(file)
    except FileNotFoundError as error:
        raise CanonrepError(f"{folder} has no results yet: {Path(error.filename).name} is missing") from None
    return Result(
        path=folder,
        settings=stored["settings"],
        custom=stored["custom"],
        summary=summary,
        metrics=metrics,
        spectrum=spectrum,
    )
