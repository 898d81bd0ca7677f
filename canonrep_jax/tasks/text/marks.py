"""The training pairs in a text: marked in a square of ones and zeros, or listed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from canonrep_jax.tasks.text import columns
from canonrep_jax.tasks.text.cells import Row, is_number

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


def _listed(listed: columns.Columns) -> Named:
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
    if listed := columns.by_header(rows):
        return _listed(listed)
    if top[-1].lower() in INDEX_COLUMNS and top[:-1] in ([], [""]):
        return _numbers([Row(line, cells[-1:]) for line, cells in rest])
    if not rest or (len(top) == 1 and all(row.cells[0].lower() in MARKS for row in rows)):
        return _numbers(rows)
    if len(top) == 1:
        return _numbers(columns.by_position(rows, ["index"], "index").rows)
    if top[-1].lower() in PARTS:
        return _listed(columns.by_position(rows, ["a", "b", "split"], "a,b,split"))
    if len(rest) > len(top) + 1:
        return _listed(columns.by_position(rows, ["a", "b"], "a,b, with c over any answers and split over any marks"))
    if len(rest) == len(top) and top[0] and not all(is_mark):
        return _labelled(top, top, rest)
    if not is_mark[0] and not is_number(top[0]):
        columns.refuse_transposed(top[0])
        return _labelled(top[1:], [row.cells[0] for row in rest], rest)
    return np.array([_marks(row, row.cells) for row in rows])
