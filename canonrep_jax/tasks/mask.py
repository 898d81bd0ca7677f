"""A user's own choice of training pairs: a mask, indices or pairs, from a file or an array."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Shaped

from canonrep_jax import parsing
from canonrep_jax.tasks import array_files, cells, table, table_files
from canonrep_jax.tasks.cells import MARKS, PARTS, Row, case_folder, counting, is_number
from canonrep_jax.tasks.groups import LEFT_OUT, MAX_ORDER, Table
from canonrep_jax.tasks.task import Task

TRAINING = ("train_mask", "train_indices", "train_idx", "train_pairs")  # keys in a checkpoint
HELD_OUT = ("test_indices", "test_idx", "val_indices", "val_idx", "test", "val")
ALONE = ("", "arr_0", "mask", "indices", "pairs")  # keys for the only array in a file
INDEX_COLUMNS = ("index", "indices", "train_indices", "train_idx", "train_mask")
SHAPES = "true or false for each pair, as (n, n) or (n²,); or a list of indices a·n + b; or a list of pairs"
PLAIN_FORM = "give it as true or false for each pair"

Marks = Bool[np.ndarray, "rows columns"]


class PairsOfTask(NamedTuple):
    """What a split has to know of the task that it is fitted to."""

    labels: Table
    elements: Shaped[np.ndarray, " n"]
    p: int | None  # if the elements are residues

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The shapes that a mask may have. Beside the units, a or both may run over all residues."""
        n = len(self.labels)
        return [(n, n), (self.p, n), (self.p, self.p)] if self.p else [(n, n)]

    def within(self, marks: Marks) -> Marks:
        """Cut a mask of one of those shapes down to the task's own pairs."""
        n = len(self.labels)
        return marks[np.ix_(*(np.arange(n) if size == n else self.elements for size in marks.shape))]


@dataclass(frozen=True)
class TrainMask:
    """True or false for each pair. Every form of a split becomes this once the task is known."""

    file: str  # its path, as it was given
    cells: str = field(repr=False)

    def __str__(self) -> str:
        return Path(self.file).name

    @classmethod
    def of(cls, marks: Marks, **more: Any) -> Self:
        return cls(f"mask {table.digest(marks)}", table.pack(marks), **more)

    @cached_property
    def identity(self) -> str:
        return table.digest(self.array())

    def array(self) -> Marks:
        return table.unpack(self.cells).astype(bool)

    def stored(self) -> dict[str, str]:
        return {"file": self.file, "cells": self.cells}

    def on(self, task: PairsOfTask) -> Marks:
        """Return which of the task's n × n pairs are trained on."""
        marks = self.array()
        for shape in task.shapes:
            if marks.shape == shape or (1 in marks.shape and marks.size == shape[0] * shape[1]):
                return task.within(marks.reshape(shape))
        given = (marks.size,) if 1 in marks.shape else marks.shape
        needed = f"{task.labels.shape} or ({task.labels.size},)"
        raise ValueError(f"its shape is {given}, but the task's pairs need {needed}")


@dataclass(frozen=True)
class Indices(TrainMask):
    """A split by the numbers a·n + b. The cells are a single row, which ends at the highest."""

    total: int = 0  # how many pairs there are, if the held-out ones were listed too

    def on(self, task: PairsOfTask) -> Marks:
        (marks,) = self.array()
        shapes = {rows * columns: (rows, columns) for rows, columns in task.shapes}
        if not self.total and len(marks) > max(shapes):
            problem = f"it has the index {len(marks) - 1:,}"
            raise ValueError(f"{problem}, but the task's pairs count from 0 to {max(shapes) - 1:,}")
        size, *larger = [self.total] if self.total else [x for x in shapes if x >= len(marks)]
        if size not in shapes:
            problem = f"with the held-out ones it counts {size:,} pairs, but the task has {min(shapes):,}"
            raise ValueError(f"{problem}; check the task, or give the pairs themselves")
        if larger:
            problem = f"its indices could count {size:,} pairs or {larger[0]:,}, with the residues that are no units"
            raise ValueError(f"{problem}; save the held-out indices beside them, or {PLAIN_FORM}")
        chosen = task.within(np.pad(marks, (0, size - len(marks))).reshape(shapes[size]))
        if len(unlabelled := np.argwhere(chosen & (task.labels == LEFT_OUT))):
            a, b = task.elements[unlabelled[0]]
            problem = f"as a·n + b, one of its indices is the pair ({a}, {b}), which has no label"
            raise ValueError(f"{problem}, so they may count the pairs in another way; give the pairs themselves")
        return chosen


@dataclass(frozen=True)
class Pairs(TrainMask):
    """A split by the two elements of each pair. The cells are over the `names` that occur."""

    names: tuple[str, ...] = field(repr=False)
    lines: tuple[int, ...] = field(repr=False)  # on which each first occurs in a text, or 0
    edges: tuple[tuple[str, ...], ...] = field(repr=False)  # the labels of a square's two sides

    def on(self, task: PairsOfTask) -> Marks:
        index = self._index(task)
        for labels, edge in zip(self.edges, ("row", "column"), strict=False):
            counts = Counter(index[label] for label in labels)
            for i, element in enumerate(task.elements):
                if counts[i] != 1:
                    raise ValueError(f"it has {counts[i]} {edge}s for the element {element}, not one")
        pairs = np.array([index[name] for name in self.names])[np.argwhere(self.array())]
        chosen = np.zeros(task.labels.shape, bool)
        chosen[*pairs[pairs.min(axis=1) != LEFT_OUT].T] = True
        return chosen

    def _index(self, task: PairsOfTask) -> dict[str, int]:
        """Find each name among the task's elements, or else among their numbers from 0."""
        elements = task.elements.astype(str).tolist()
        n = len(elements)
        fold = case_folder(elements)
        given = set(map(fold, self.names))
        by_name = {fold(name): i for i, name in enumerate(elements)}
        by_residue = dict.fromkeys(counting(0, task.p or 0), LEFT_OUT) | by_name
        by_number = {str(i): i for i in range(n)}
        if task.p and not given <= by_name.keys() and given <= by_number.keys():
            problem = f"its numbers could be residues mod {task.p}, or count the {n} units from 0"
            raise ValueError(f"{problem}; give the units themselves, or {PLAIN_FORM} with no labels")
        closest = max(by_residue, by_number, key=lambda index: len(given & index.keys()))
        for name, line in zip(self.names, self.lines, strict=True):
            if fold(name) not in closest:
                place = f"line {line} of {self}" if line else "it"
                raise ValueError(f"{place} has {name or 'an empty cell'}, which is none of the task's {n} elements")
        return {name: closest[fold(name)] for name in self.names}


def _from_pairs(pairs: Shaped[np.ndarray, "count 2"], rows: Sequence[Row] = (), *edges: list[str]) -> Pairs:
    if not len(pairs):
        raise ValueError("it has no pair that is trained on")
    names = np.unique(np.concatenate([pairs.reshape(-1), *edges]))
    if len(names) > MAX_ORDER:
        raise ValueError(f"its pairs have {len(names):,} elements, over the limit of {MAX_ORDER:,}")
    marks = np.zeros((len(names), len(names)), bool)
    marks[*np.searchsorted(names, pairs).T] = True
    first_line = {cell: row.line for row in reversed(rows) for cell in row.cells}
    lines = tuple(first_line.get(name, 0) for name in names.tolist())
    return Pairs.of(marks, names=tuple(map(str, names)), lines=lines, edges=tuple(map(tuple, edges)))


def _from_array(value: Any, total: int = 0) -> TrainMask:
    if hasattr(value, "columns"):  # a DataFrame, whose labels count as they do in a file
        return _from_text(value.to_csv())
    array = array_files.real_array(value)
    if array.ndim not in (1, 2) or not 0 < array.size <= 4 * MAX_ORDER**2:
        raise ValueError(f"its shape is {array.shape}, but it must be {SHAPES}")
    if np.isin(array, (0, 1)).all():
        return TrainMask.of(np.atleast_2d(array))
    if not (whole := (abs(array) < 2**31) & (array == np.round(array))).all():
        raise ValueError(f"it has {array[~whole][0]}, but it must be {SHAPES}")
    array = array.astype(int)
    if array.shape[1:] in ((), (1,)):
        if (outside := (array < 0) | (array >= MAX_ORDER**2)).any():
            raise ValueError(f"it has the index {array[outside][0]}, which is no pair's")
        if (counts := np.bincount(array.reshape(-1))).max() > 1:
            raise ValueError(f"it has {counts.argmax()} more than once, but it must be {SHAPES}")
        return Indices.of(counts[None] > 0, total=total)
    if 2 not in array.shape:
        raise ValueError(f"its shape is {array.shape} and it has more than ones and zeros, but it must be {SHAPES}")
    return _from_pairs(array if array.shape[1] == 2 else array.T)  # `np.nonzero` gives two rows


def in_checkpoint(content: object, keys: Sequence[str] = TRAINING) -> TrainMask | None:
    """Read the split from the array that has the first of these keys, if there is one."""
    arrays = array_files.arrays_in(content)
    called = defaultdict(list)
    for name in arrays:
        called[name.rpartition(".")[2]].append(name)
    if not (names := next((called[key] for key in keys if key in called), None)):
        return None
    if len(names) > 1:
        raise ValueError(f"it has both {names[0]} and {names[1]}; save one of them alone")
    held_out = [name for key in HELD_OUT for name in called[key]]
    listed = np.concatenate([array_files.real_array(arrays[x]) for x in names + held_out], axis=None)
    counts_all = held_out and np.array_equal(np.unique(listed), np.arange(len(listed)))
    return _from_array(arrays[names[0]], total=len(listed) if counts_all else 0)


def _from_content(content: object) -> TrainMask:
    """Read a lone array, or find the split among the many of a checkpoint."""
    if named := in_checkpoint(content, (*TRAINING, "train")):
        return named
    arrays = array_files.arrays_in(content)
    if len(arrays) == 1 and next(iter(arrays)) in ALONE:
        return _from_array(*arrays.values())
    held = ", ".join(list(arrays)[:20]) or "none"
    raise ValueError(f"it has no array called train_mask, train_indices or train_pairs; it has {held}")


def _from_square(rows: list[Row]) -> Pairs:
    """Read a mask whose first row and first column are labels."""
    table_files.refuse_transposed(rows[0].cells[0])
    top = rows[0].cells[1:]
    side = [row.cells[0] for row in rows[1:]]
    a, b = np.nonzero([row.marks(row.cells[1:]) for row in rows[1:]])
    return _from_pairs(np.stack([np.array(side)[a], np.array(top)[b]], axis=1), rows, side, top)


def _from_list(listed: table_files.Columns) -> Pairs:
    if "answer" in listed.places and all(x.lower() in MARKS | PARTS for x in set(listed.of("answer"))):
        raise ValueError("its answers could be marks; call that column split if it is one, and otherwise notes")
    if listed.others:
        remedy = "call it split if it tells which pairs are trained on, and otherwise notes"
        raise ValueError(f"its column {listed.others[0]} is not understood; {remedy}")
    pairs = np.array([listed.of("a"), listed.of("b")]).T
    if "split" in listed.places:
        split = zip(listed.rows, listed.of("split"), strict=True)
        pairs = pairs[[row.marks([cell], PARTS | MARKS)[0] for row, cell in split]]
    return _from_pairs(pairs, listed.rows)


def _from_numbers(rows: list[Row]) -> TrainMask:
    """Read indices, or a flat mask."""
    entries = [(row, cell) for row in rows for cell in row.cells]
    if all(cell.lower() in MARKS for _, cell in entries):
        return _from_array([MARKS[cell.lower()] for _, cell in entries])
    for row, cell in entries:
        if not is_number(cell):
            raise row.wrong(f"it has {cell or 'an empty cell'}, where a pair's index belongs")
    return _from_array([int(cell) for _, cell in entries])


def _from_text(text: str) -> TrainMask:
    with suppress(json.JSONDecodeError):  # but for its brackets, Python prints pairs as JSON does
        if isinstance(content := json.loads(text.replace("(", "[").replace(")", "]")), list | dict):
            return _from_content(content)
    rows = cells.rows_of(text)
    top, rest = rows[0].cells, rows[1:]
    if listed := table_files.by_header(rows):
        return _from_list(listed)
    if top[-1].lower() in INDEX_COLUMNS and top[:-1] in ([], [""]):
        return _from_numbers([Row(row.line, row.cells[-1:]) for row in rest])
    if not rest or (len(top) == 1 and all(row.cells[0].lower() in MARKS for row in rows)):
        return _from_numbers(rows)
    if len(top) == 1:
        return _from_numbers(table_files.by_position(rows, ["index"], "index").rows)
    if top[-1].lower() in PARTS:
        return _from_list(table_files.by_position(rows, ["a", "b", "split"], "a,b,split"))
    if len(rest) > len(top) + 1:
        header = "a,b, with c over any answers and split over any marks"
        return _from_list(table_files.by_position(rows, ["a", "b"], header))
    if len(rest) == len(top) and top[0] and not all(cell.lower() in MARKS for cell in top):
        return _from_square(table_files.with_labels(top, rest, rows[0].line))
    if top[0].lower() not in MARKS and not is_number(top[0]):
        return _from_square(rows)
    return _from_array([row.marks(row.cells) for row in rows])


def read(value: object) -> TrainMask:
    """Read a split from a file, an array or a checkpoint's dict, or as a run folder has stored it."""
    if isinstance(value, TrainMask):
        return value
    if isinstance(value, Mapping) and value.keys() == {"file", "cells"}:
        return TrainMask(**value)
    if isinstance(value, Mapping) or array_files.is_array(value):
        return _from_content(value)
    path = parsing.path(value)
    with parsing.reading(path):
        if array_files.holds_arrays(path):
            found = _from_content(array_files.read_content("train_mask", path))
        else:
            found = _from_text(cells.text_in(path))
    return replace(found, file=str(path))


def fitted(value: object, task: PairsOfTask) -> TrainMask:
    """Turn whatever `read` takes into true or false for each of the task's n × n pairs."""
    given = parsing.named("train_mask", read, value)
    return TrainMask(given.file, table.pack(parsing.named("train_mask", given.on, task)))


def trained_pairs(value: object, task: Task) -> Marks:
    """Return the pairs of a built task that a split marks, without those that have no label."""
    marks = fitted(value, PairsOfTask(task.labels, task.elements, task.modulus)).array()
    return marks & (task.labels != LEFT_OUT)
