"""The three forms in which people keep their training pairs, and what each means for a task."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

from canonrep_jax.tasks import table, table_files
from canonrep_jax.tasks.cells import Row, case_folder, counting, is_number
from canonrep_jax.tasks.formulas import LEFT_OUT

PLAIN_FORM = "give it as true or false for each pair"


class PairsOfTask(NamedTuple):
    """What a mask is fitted to."""

    labels: Int[np.ndarray, "n n"]
    elements: Shaped[np.ndarray, " n"]
    p: int | None  # if the elements are residues

    @property
    def n(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.elements.tolist()))

    @property
    def tables(self) -> dict[tuple[int, int], tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]]:
        """By shape, from the smallest: where its pairs lie. Beside the units, a or both may run over all residues."""
        n, p, every = self.n, self.p, np.arange(self.n)
        larger = {(p, n): (self.elements, every), (p, p): (self.elements, self.elements)} if p else {}
        return {(n, n): (every, every)} | larger

    def within(self, marks: Bool[np.ndarray, "..."], shape: tuple[int, int]) -> Bool[np.ndarray, "n n"]:
        return marks.reshape(shape)[np.ix_(*self.tables[shape])]


@dataclass(frozen=True)
class TrainMask:
    """True or false for each pair. Any form becomes this, as [n, n], once the task is known."""

    file: str  # its path, as it was given
    cells: str = field(repr=False)

    def __str__(self) -> str:
        return Path(self.file).name

    @cached_property
    def identity(self) -> str:
        return table.digest(self.cells)

    def array(self) -> Bool[np.ndarray, "rows columns"]:
        return table.unpack(self.cells).astype(bool)

    def stored(self) -> dict[str, str]:
        return {"file": self.file, "cells": self.cells}

    def on(self, task: PairsOfTask) -> Bool[np.ndarray, "n n"]:
        marks, n = self.array(), task.n
        for shape in task.tables:
            if marks.shape == shape or (1 in marks.shape and marks.size == shape[0] * shape[1]):
                return task.within(marks, shape)
        given = f"({marks.size},)" if 1 in marks.shape else marks.shape
        raise ValueError(f"its shape is {given}, but the task's pairs need ({n}, {n}) or ({n * n},)")


@dataclass(frozen=True)
class Indices(TrainMask):
    """Each pair as the number a·n + b. The cells are a single row, which ends at the highest."""

    total: int = 0  # how many pairs there are, if the held-out ones were listed too

    def on(self, task: PairsOfTask) -> Bool[np.ndarray, "n n"]:
        (marks,) = self.array()
        shape = self._shape(task, len(marks) - 1)
        chosen = task.within(np.pad(marks, (0, shape[0] * shape[1] - len(marks))), shape)
        if len(unlabelled := np.argwhere(chosen & (task.labels == LEFT_OUT))):
            a, b = task.elements[unlabelled[0]]
            problem = f"as a·n + b, one of its indices is the pair ({a}, {b}), which has no label"
            raise ValueError(f"{problem}, so they may count the pairs in another way; give the pairs themselves")
        return chosen

    def _shape(self, task: PairsOfTask, highest: int) -> tuple[int, int]:
        """Of the table whose pairs they count. Where there are several, the indices have to fit only one."""
        sizes = {rows * columns: (rows, columns) for rows, columns in task.tables}
        if self.total in sizes:
            return sizes[self.total]
        if self.total:
            problem = f"with the held-out ones it counts {self.total:,} pairs"
            raise ValueError(f"{problem}, but the task has {task.n**2:,}; check the task, or give the pairs themselves")
        size, *larger = [size for size in sizes if highest < size] or [0]
        if not size:
            raise ValueError(f"it has the index {highest:,}, but the task's pairs count from 0 to {max(sizes) - 1:,}")
        if larger:
            problem = f"its indices could count {size:,} pairs or {larger[0]:,}, with the residues that are no units"
            raise ValueError(f"{problem}; save the held-out indices beside them, or {PLAIN_FORM}")
        return sizes[size]


@dataclass(frozen=True)
class Pairs(TrainMask):
    """Each pair as its two elements. The cells are over the `names` that occur."""

    names: tuple[str, ...] = field(default=(), repr=False)
    lines: tuple[int, ...] = field(default=(), repr=False)  # on which each first occurs in a text, or 0
    edges: tuple[tuple[str, ...], ...] = field(default=(), repr=False)  # a labelled square's rows and columns

    def on(self, task: PairsOfTask) -> Bool[np.ndarray, "n n"]:
        marks, index = self.array(), self._index(task)
        for labels, edge in zip(self.edges, ("row", "column"), strict=False):
            counts = Counter(index[label] for label in labels)
            if wrong := [i for i in range(task.n) if counts[i] != 1]:
                raise ValueError(f"it has {counts[wrong[0]]} {edge}s for the element {task.names[wrong[0]]}, not one")
        places = np.array([index[name] for name in self.names])
        a, b = places[np.argwhere(marks)].T
        chosen, kept = np.zeros(task.labels.shape, bool), np.minimum(a, b) != LEFT_OUT
        chosen[a[kept], b[kept]] = True
        return chosen

    def _index(self, task: PairsOfTask) -> dict[str, int]:
        """By the elements' names; or else by their numbers from 0, as a model's tokens are."""
        fold = case_folder(task.names)
        given = {fold(name) for name in self.names}
        by_name = {fold(name): i for i, name in enumerate(task.names)}
        by_residue = dict.fromkeys(counting(0, task.p or 0), LEFT_OUT) | by_name
        by_number = {name: i for i, name in enumerate(counting(0, task.n))}
        if task.p and not given <= by_name.keys() and given <= by_number.keys():
            problem = f"its numbers could be residues mod {task.p}, or count the {task.n} units from 0"
            raise ValueError(f"{problem}; give the units themselves, or {PLAIN_FORM} with no labels")
        closest = max(by_residue, by_number, key=lambda index: len(given & index.keys()))
        for name, line in zip(self.names, self.lines, strict=True):
            if fold(name) not in closest:
                place = f"line {line} of {self}" if line else "it"
                raise ValueError(
                    f"{place} has {name or 'an empty cell'}, which is none of the task's {task.n} elements"
                )
        return {name: closest[fold(name)] for name in self.names}


MARKS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
PARTS = {"train": True} | dict.fromkeys(("test", "val", "valid", "validation"), False)
INDEX_COLUMNS = ("index", "indices", "train_indices", "train_idx", "train_mask")


class Named(NamedTuple):
    """Pairs, by their elements' names."""

    pairs: Shaped[np.ndarray, "count 2"]
    labels: tuple[list[str], ...] = ()  # of the rows and of the columns, if they come from a square


def _marks(row: Row, cells: list[str], meanings: dict[str, bool] = MARKS) -> list[bool]:
    for cell in cells:
        if cell.lower() not in meanings:
            raise row.wrong(f"it has {cell or 'an empty cell'}, where one of {', '.join(meanings)} belongs")
    return [meanings[cell.lower()] for cell in cells]


def _labelled(top: list[str], side: list[str], rows: list[Row]) -> Named:
    marks = np.array([_marks(row, row.cells[-len(top) :]) for row in rows]).reshape(len(side), len(top))
    a, b = np.nonzero(marks)
    return Named(np.stack([np.array(side)[a], np.array(top)[b]], axis=1), (side, top))


def _listed(listed: table_files.Columns) -> Named:
    if "answer" in listed.places and {cell.lower() for cell in listed.of("answer")} <= (MARKS | PARTS).keys():
        raise ValueError("its answers could be marks; call that column split if it is one, and otherwise notes")
    if listed.others:
        remedy = "call it split if it tells which pairs are trained on, and otherwise notes"
        raise ValueError(f"its column {listed.others[0]} is not understood; {remedy}")
    pairs = np.array([listed.of("a"), listed.of("b")]).T
    if "split" not in listed.places:
        return Named(pairs)
    split = zip(listed.rows, listed.of("split"), strict=True)
    return Named(pairs[[_marks(row, [cell], PARTS | MARKS)[0] for row, cell in split]])


def _numbers(rows: list[Row]) -> Int[np.ndarray, " count"]:
    """Indices, or a flat mask."""
    cells = [(row, cell) for row in rows for cell in row.cells]
    if all(cell.lower() in MARKS for _, cell in cells):
        return np.array([MARKS[cell.lower()] for _, cell in cells])
    for row, cell in cells:
        if not is_number(cell):
            raise row.wrong(f"it has {cell or 'an empty cell'}, where a pair's index belongs")
    return np.array([int(cell) for _, cell in cells])


def read(rows: list[Row]) -> Named | np.ndarray:
    """Pairs by name, or else a mask or indices as an array would hold them."""
    top, rest = rows[0].cells, rows[1:]
    is_mark = [cell.lower() in MARKS for cell in top]
    if listed := table_files.by_header(rows):
        return _listed(listed)
    if top[-1].lower() in INDEX_COLUMNS and top[:-1] in ([], [""]):
        return _numbers([Row(line, cells[-1:]) for line, cells in rest])
    if not rest or (len(top) == 1 and all(row.cells[0].lower() in MARKS for row in rows)):
        return _numbers(rows)
    if len(top) == 1:
        return _numbers(table_files.by_position(rows, ["index"], "index").rows)
    if top[-1].lower() in PARTS:
        return _listed(table_files.by_position(rows, ["a", "b", "split"], "a,b,split"))
    if len(rest) > len(top) + 1:
        return _listed(
            table_files.by_position(rows, ["a", "b"], "a,b, with c over any answers and split over any marks")
        )
    if len(rest) == len(top) and top[0] and not all(is_mark):
        return _labelled(top, top, rest)
    if not is_mark[0] and not is_number(top[0]):
        table_files.refuse_transposed(top[0])
        return _labelled(top[1:], [row.cells[0] for row in rest], rest)
    return np.array([_marks(row, row.cells) for row in rows])
