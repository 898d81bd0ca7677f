"""A user's own choice of training pairs, from a file or an array, in a form that config.json can keep."""

import csv
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Shaped

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import array_files, cells, mask_files, table
from canonrep_jax.tasks.groups import MAX_ORDER
from canonrep_jax.tasks.mask_files import Indices, Pairs, PairsOfTask, TrainMask
from canonrep_jax.tasks.task import Task

TRAINING = ("train_mask", "train_indices", "train_idx", "train_pairs")  # the names of a split in a checkpoint
HELD_OUT = ("test_indices", "test_idx", "val_indices", "val_idx", "test", "val")
ALONE = ("", "arr_0", "mask", "indices", "pairs")  # the names that a split may have as the only array in its file
SHAPES = "true or false for each pair, as (n, n) or (n²,); or a list of indices a·n + b; or a list of pairs"


def _named(kind: type[TrainMask], marked: Bool[np.ndarray, "rows columns"], **more: Any) -> TrainMask:
    """An array has no file, and goes by a digest of its entries."""
    packed_cells = table.pack(marked)
    return kind(f"mask {table.digest(packed_cells)}", packed_cells, **more)


def _from_indices(indices: Int[np.ndarray, " count"], total: int = 0) -> TrainMask:
    if not 0 <= indices.min() <= indices.max() < MAX_ORDER**2:
        raise ValueError(
            f"it has the index {indices.min() if indices.min() < 0 else indices.max()}, which is no pair's"
        )
    if (counts := np.bincount(indices)).max() > 1:
        raise ValueError(f"it has {counts.argmax()} more than once, but it must be {SHAPES}")
    return _named(Indices, counts[None] > 0, total=total)


def _from_pairs(
    pairs: Shaped[np.ndarray, "count 2"], edges: tuple[list[str], ...] = (), rows: Sequence[cells.Row] = ()
) -> TrainMask:
    if not len(pairs):
        raise ValueError("it has no pair that is trained on")
    names = np.unique(np.concatenate([pairs.reshape(-1), *edges]))
    if len(names) > MAX_ORDER:
        raise ValueError(f"its pairs have {len(names):,} elements, over the limit of {MAX_ORDER:,}")
    marked = np.zeros((len(names), len(names)), bool)
    marked[tuple(np.searchsorted(names, pairs).T)] = True
    first_line = {cell: row.line for row in reversed(rows) for cell in row.cells}
    lines = tuple(first_line.get(name, 0) for name in names.tolist())
    return _named(Pairs, marked, names=tuple(map(str, names.tolist())), lines=lines, edges=tuple(map(tuple, edges)))


def _from_array(value: Any, total: int = 0) -> TrainMask:
    if hasattr(value, "columns"):  # a DataFrame, whose labels count as they do in a file
        return _from_text(value.to_csv())
    array = array_files.as_numpy("train_mask", value)
    if array.ndim not in (1, 2) or not 0 < array.size <= 4 * MAX_ORDER**2:
        raise ValueError(f"its shape is {array.shape}, but it must be {SHAPES}")
    if np.isin(array, (0, 1)).all():
        return _named(TrainMask, np.atleast_2d(array))
    if not (whole := (abs(array) < 2**31) & (array == np.round(array))).all():
        raise ValueError(f"it has {array[~whole][0]}, but it must be {SHAPES}")
    if array.shape[1:] in ((), (1,)):
        return _from_indices(array.reshape(-1).astype(int), total)
    if 2 not in array.shape:
        raise ValueError(f"its shape is {array.shape} and it has more than ones and zeros, but it must be {SHAPES}")
    return _from_pairs((array if array.shape[1] == 2 else array.T).astype(int))  # `np.nonzero` gives two rows


def _arrays(content: Any) -> dict[str, Any]:
    named = array_files.by_name(content)
    return {name: x for name, x in named.items() if array_files.is_array(x) and getattr(x, "ndim", None) != 0}


def _called(arrays: Mapping[str, Any], key: str) -> list[str]:
    return [name for name in arrays if name.rpartition(".")[2] == key]


def in_checkpoint(content: Any, keys: Sequence[str] = TRAINING) -> TrainMask | None:
    """The split, from the array that has the first of these keys. Held-out indices tell how many pairs there are."""
    arrays = _arrays(content)
    names = next(filter(None, (_called(arrays, key) for key in keys)), [])
    if len(names) > 1:
        raise ValueError(f"it has both {names[0]} and {names[1]}; save one of them alone")
    if not names:
        return None
    held_out = [name for key in HELD_OUT for name in _called(arrays, key)]
    listed = np.concatenate([array_files.as_numpy("train_mask", arrays[x]).reshape(-1) for x in names + held_out])
    counts_all = bool(held_out) and np.array_equal(np.unique(listed), np.arange(len(listed)))
    return _from_array(arrays[names[0]], total=len(listed) if counts_all else 0)


def _from_content(content: Any) -> TrainMask:
    """From an array, or from among the many of a checkpoint."""
    if named := in_checkpoint(content, (*TRAINING, "train")):
        return named
    arrays = _arrays(content)
    if len(arrays) == 1 and next(iter(arrays)) in ALONE:
        return _from_array(*arrays.values())
    held = ", ".join(list(arrays)[:20]) or "none"
    raise ValueError(f"it has no array called train_mask, train_indices or train_pairs; it has {held}")


def _from_text(text: str) -> TrainMask:
    content = None
    with suppress(json.JSONDecodeError):  # Python prints a list of pairs as JSON would, but for the brackets
        content = json.loads(text.translate(str.maketrans("()", "[]")))
    if isinstance(content, list | dict):
        return _from_content(content)
    rows = cells.rows_of(text)
    found = mask_files.read(rows)
    return _from_pairs(found.pairs, found.labels, rows) if isinstance(found, mask_files.Named) else _from_array(found)


def _from_file(path: Path) -> TrainMask:
    if array_files.holds_arrays(path):
        return _from_content(array_files.read_content("train_mask", path))
    return _from_text(cells.text_in(path))


def read(value: Any) -> TrainMask:
    """From a file, from an array, from a checkpoint's dict, or as a run folder has stored it. `fitted` comes next."""
    if isinstance(value, TrainMask):
        return value
    if isinstance(value, Mapping) and value.keys() == {"file", "cells"}:
        return TrainMask(**value)
    if isinstance(value, Mapping) or array_files.is_array(value):
        return _from_content(value)
    path = parsing.path(value)
    try:
        return replace(_from_file(path), file=str(path))
    except SettingError:
        raise
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def fitted(value: Any, task: PairsOfTask) -> TrainMask:
    """Whatever `read` takes, as true or false for each of the task's n × n pairs."""
    given = parsing.named("train_mask", read, value)
    return TrainMask(given.file, table.pack(parsing.named("train_mask", given.on, task)))


def trained_pairs(value: Any, task: Task) -> Bool[np.ndarray, "n n"]:
    """The same for a task that is built. A pair with no label is not trained on."""
    return fitted(value, PairsOfTask(task.labels, task.elements, task.modulus)).array() & (task.labels >= 0)
