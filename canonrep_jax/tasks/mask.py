"""A user's own choice of training pairs, from a file or an array, in a form that config.json can keep."""

import csv
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Shaped

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import array_files, packed
from canonrep_jax.tasks.groups.families import MAX_ORDER
from canonrep_jax.tasks.mask_forms import Indices, Pairs, PairsOfTask, TrainMask
from canonrep_jax.tasks.task import Task
from canonrep_jax.tasks.text import cells, marks

# The names under which a checkpoint may hold a split, the plainest form first.
TRAIN, INDICES = r"(?:.*[._])?train(?:ing)?", r"[._]?(?:indices|index|idxs?|inds|ids)"
TRAINING = [f"{TRAIN}[._]?mask", TRAIN + INDICES, f"{TRAIN}[._]?pairs", "mask", f"{TRAIN}([._]?(data|set|inputs))?"]
HELD_OUT = r"(?:.*[._])?(?:test|val|valid|validation|held_?out)"
SHAPES = "true or false for each pair, as (n, n) or (n²,); or a list of indices a·n + b; or a list of pairs"


def _named(kind: type[TrainMask], marked: Bool[np.ndarray, "rows columns"], **more: Any) -> TrainMask:
    """An array has no file, and goes by a digest of its entries."""
    packed_cells = packed.pack(marked)
    return kind(f"mask {packed.digest(packed_cells)}", packed_cells, **more)


def _from_indices(indices: Int[np.ndarray, " count"], total: int = 0) -> TrainMask:
    if not 0 <= indices.min() <= indices.max() < MAX_ORDER**2:
        raise ValueError(
            f"it has the index {indices.min() if indices.min() < 0 else indices.max()}, which is no pair's"
        )
    if (counts := np.bincount(indices)).max() > 1:
        raise ValueError(f"it has {counts.argmax()} more than once, but it must be {SHAPES}")
    return _named(Indices, counts[None] > 0, total=total)


def _from_pairs(pairs: Shaped[np.ndarray, "count 2"]) -> TrainMask:
    names, places = np.unique(pairs, return_inverse=True)
    if len(names) > MAX_ORDER:
        raise ValueError(f"its pairs have {len(names):,} elements, over the limit of {MAX_ORDER:,}")
    marked = np.zeros((len(names), len(names)), bool)
    marked[tuple(places.reshape(pairs.shape).T)] = True
    return _named(Pairs, marked, names=tuple(map(str, names.tolist())))


def _operands(rows: Int[np.ndarray, "count width"]) -> Int[np.ndarray, "count 2"]:
    """From pairs, from triples, from tokens such as a, op, b, =, or from the two rows that `np.nonzero` gives."""
    count, width = rows.shape
    if count == 2 < width:
        return rows.T
    varying = rows if width == 2 else rows[:, (rows != rows[0]).any(axis=0)]
    if not 2 <= varying.shape[1] <= 3 or count == width > 2:
        raise ValueError(f"its shape is {rows.shape} and it has more than ones and zeros, but it must be {SHAPES}")
    return varying[:, :2]


def _from_array(value: Any, total: int = 0) -> TrainMask:
    array = array_files.as_numpy("train_mask", value)
    if array.ndim not in (1, 2) or not 0 < array.size <= 4 * MAX_ORDER**2:
        raise ValueError(f"its shape is {array.shape}, but it must be {SHAPES}")
    if np.isin(array, (0, 1)).all():
        return _named(TrainMask, np.atleast_2d(array))
    if not (whole := (abs(array) < 2**31) & (array == np.round(array))).all():
        raise ValueError(f"it has {array[~whole][0]}, but it must be {SHAPES}")
    if array.ndim == 1 or 1 in array.shape:
        return _from_indices(array.reshape(-1).astype(int), total)
    return _from_pairs(_operands(array.astype(int)))


def _total(training: Any, arrays: Mapping[str, Any]) -> int:
    """How many pairs there are, if the held-out indices and the training ones together count them all."""
    parts = [training, *(x for name, x in arrays.items() if re.fullmatch(f"{HELD_OUT}({INDICES})?", name, re.I))]
    indices = np.unique(np.concatenate([array_files.as_numpy("train_mask", x).reshape(-1) for x in parts]))
    return len(indices) if parts[1:] and np.array_equal(indices, np.arange(len(indices))) else 0


def _arrays(content: Any) -> dict[str, Any]:
    named = array_files.by_name(content)
    return {name: x for name, x in named.items() if array_files.is_array(x) and getattr(x, "ndim", None) != 0}


def in_checkpoint(content: Any) -> TrainMask | None:
    """The split, if one of its arrays is named as one."""
    arrays = _arrays(content)
    for pattern in TRAINING:
        if len(names := [name for name in arrays if re.fullmatch(pattern, name, re.I)]) > 1:
            raise ValueError(f"it has both {names[0]} and {names[1]}; save one of them alone")
        if names:
            return _from_array(arrays[names[0]], _total(arrays[names[0]], arrays))
    return None


def _from_content(content: Any) -> TrainMask:
    """From an array, or from among the many of a checkpoint."""
    if named := in_checkpoint(content):
        return named
    arrays = _arrays(content)
    if len(arrays) == 1 and not re.match(rf"{HELD_OUT}(?![a-z])", next(iter(arrays)), re.I):
        return _from_array(*arrays.values())
    held = ", ".join(list(arrays)[:20]) or "none"
    raise ValueError(f"it has no array called train_mask, train_indices or train_pairs; it has {held}")


def _from_text(text: str) -> TrainMask:
    content = None
    with suppress(json.JSONDecodeError):  # Python prints a list of pairs as JSON would, but for the brackets
        content = json.loads(text.translate(str.maketrans("()", "[]")))
    if isinstance(content, list | dict):
        return _from_content(content)
    found = marks.read(cells.cells_of(text))
    if isinstance(found, marks.Square):
        return _named(TrainMask, found.marks, names=tuple(found.names))
    if not found[0]:
        raise ValueError("it lists no pair as trained on")
    if len(found) == 2:
        return _from_pairs(np.array(found).T)
    indices = [cell.strip("[],") for cell in found[0] if cell.strip("[],")]
    if wrong := [cell for cell in indices if not cells.is_number(cell)]:
        raise ValueError(f"it has {wrong[0]}, but it must be {SHAPES}")
    return _from_array(list(map(int, indices)))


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
        return replace(_from_file(path), file=path.name)
    except SettingError:
        raise
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def fitted(value: Any, task: PairsOfTask) -> TrainMask:
    """Whatever `read` takes, as true or false for each of the task's n × n pairs."""
    given = parsing.named("train_mask", read, value)
    return TrainMask(given.file, packed.pack(parsing.named("train_mask", given.on, task)))


def trained_pairs(value: Any, task: Task) -> Bool[np.ndarray, "n n"]:
    """The same for a task that is built. A pair with no label is not trained on."""
    return fitted(value, PairsOfTask(task.labels, task.elements, task.modulus)).array() & (task.labels >= 0)
