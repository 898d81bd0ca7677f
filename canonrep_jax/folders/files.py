"""The files of a run folder as bytes: writing their contents, and reading each whole or naming it as damaged."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax.errors import CanonrepError, DamagedFile
from canonrep_jax.folders.history import Arrays, History

METRICS = "metrics.csv"
SPECTRUM = "spectrum.npz"
BATCHES = "batches.npz"
SUMMARY = "summary.json"
SUMMARY_KEYS = ("seeds", "steps_done", "stop_reason", "final")
SNAPSHOTS = "snapshots"
BY_POSITION = "_by_position"  # ends the name of an array in SPECTRUM whose last axis is not the modes


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report what goes wrong in reading a file. One that is not there is left to the caller."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError as error:
        raise CanonrepError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFile(path, str(error).partition("\n")[0]) from None


def _require(found: Iterable[str], names: Iterable[str]) -> None:
    if missing := set(names) - set(found):
        raise ValueError(f"it has no {min(missing)}")


def read_json(path: Path, keys: Iterable[str] = ()) -> dict[str, Any]:
    with _reading(path):
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise ValueError("it is no JSON object")
        _require(content, keys)
        return content


def read_npz(path: Path, names: Iterable[str] = ()) -> Arrays:
    with _reading(path), np.lib.npyio.NpzFile(io.BytesIO(path.read_bytes())) as file:
        _require(file, names)
        return dict(file)


def read_csv(path: Path, columns: Iterable[str] = (), **options: Any) -> pd.DataFrame:
    with _reading(path):
        if not (content := path.read_bytes()).endswith(b"\n"):
            raise ValueError("it breaks off in the middle of a row")
        table = pd.read_csv(io.BytesIO(content), **options)
        _require(table.columns, columns)
        return table


def _strict(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: dict[str, Any]) -> bytes:
    return (json.dumps(_strict(value), indent=2) + "\n").encode()


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, so that no spreadsheet runs it."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_csv(table: pd.DataFrame) -> bytes:
    """Encode a table. It gets a byte order mark if it is not ASCII, since Excel would otherwise garble it."""
    texts = {name: [_as_text(x) for x in table[name]] for name in table if table[name].dtype.kind == "O"}
    texts = {name: pd.Series(cells, table.index, object) for name, cells in texts.items()}
    header = [_as_text(str(name)) for name in table]
    text = table.assign(**texts).to_csv(header=header, index=False, float_format="%.7g", lineterminator="\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def as_npz(arrays: Arrays, compressed: bool = False) -> bytes:
    buffer = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def table(steps: np.ndarray, seeds: np.ndarray, evaluations: Arrays) -> pd.DataFrame:
    """Tabulate the evaluations' numbers, with a row per step and seed."""
    numbers = {name: x.reshape(-1) for name, x in evaluations.items() if x.ndim == 2}
    return pd.DataFrame({"seed": np.tile(seeds, len(steps)), "step": np.repeat(steps, len(seeds)), **numbers})


def render(history: History, axes: Arrays, summary: dict[str, Any]) -> dict[str, bytes]:
    """Make each file's contents, by its name. `axes` labels the runs ("seed") and the last axis of the spectra."""
    steps = history.eval_steps
    seeds = axes["seed"]
    spectra = {name: x.astype(np.float32) for name, x in history.evaluations.items() if x.ndim > 2}
    if by_position := [x for name, x in spectra.items() if name.endswith(BY_POSITION)]:
        axes = axes | {"position": np.arange(by_position[0].shape[-1]) + 1}
    metrics = table(steps, seeds, history.evaluations)
    trained = np.arange(history.step - len(next(iter(history.batches.values()), ())), history.step)  # a fork's own
    return {
        METRICS: as_csv(metrics),
        SPECTRUM: as_npz({"step": steps, **axes, **spectra}, compressed=True),
        BATCHES: as_npz({"step": trained, "seed": seeds, **dict(sorted(history.batches.items()))}),
        SUMMARY: as_json(summary),
    }
