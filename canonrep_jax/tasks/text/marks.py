"""The training pairs in a text: marked in a square of ones and zeros, or listed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from canonrep_jax.tasks.text.cells import MAX_ORDER, Grid, is_number
from canonrep_jax.tasks.text.frames import Frame, Misfit, layouts
from canonrep_jax.tasks.text.lists import PARTS, Listing

WORDS = {"1": True, "true": True, "yes": True} | dict.fromkeys(("0", "false", "no", ""), False)


class Square(NamedTuple):
    marks: Bool[np.ndarray, "rows columns"]
    names: list[str]  # of its rows and columns alike, if it has such labels


def _are_words(cells: list[str]) -> bool:
    return all(cell.lower() in WORDS for cell in set(cells))


def _square(frame: Frame) -> Square:
    if any(labels and _are_words(labels[1:]) for labels in (frame.top, frame.side)):
        raise Misfit("it has no labels", faults=MAX_ORDER**2)
    top, side, body = frame.labelled()
    if wrong := [(a, cell) for a, row in enumerate(body.tolist(), 1) for cell in row if cell.lower() not in WORDS]:
        raise Misfit("its row {} has {}, where 1 or 0 (true or false) belongs".format(*wrong[0]), len(wrong))
    marks = np.array([[WORDS[cell.lower()] for cell in row] for row in body.tolist()])
    if not top or set(top) != set(side):
        return Square(marks, [])
    names = sorted(top, key=int) if all(map(is_number, top)) else top
    return Square(marks[np.ix_([side.index(x) for x in names], [top.index(x) for x in names])], names)


def _likeliest_square(grid: Grid) -> Square:
    """An empty cell is a zero, so empty rows are padding only where the zeros are written out."""
    found, errors = [], []
    for frame in (frame for frames in layouts(grid) for frame in frames):
        try:
            square = _square(frame)
        except Misfit as error:
            errors.append(error)
            continue
        blank = frame.body == ""
        is_padded = blank.any() and (~square.marks & ~blank).any()
        found.append(((len(blank) != len(blank.T), is_padded), square))
    if not found:
        raise min(errors, key=lambda error: error.faults)
    return min(found, key=lambda each: each[0])[1]


def _trained(entries: list[list[str]], split: list[str]) -> list[list[str]]:
    """A list of all pairs may say of each whether it is trained on."""
    meanings = WORDS | PARTS
    if wrong := [cell for cell in split if cell.lower() not in meanings]:
        raise ValueError(f"its column of splits has {wrong[0]}, where train or test (1 or 0) belongs")
    kept = [i for i, cell in enumerate(split) if meanings[cell.lower()]]
    return [[column[i] for i in kept] for column in entries] if split else entries


def read(grid: Grid) -> Square | list[list[str]]:
    """The marks; or else the column of the indices, or the columns of a and of b."""
    listing = Listing.of(grid)
    rows = listing.rows
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        cells = [cell for row in rows for cell in row]
        if _are_words(cells):
            return Square(np.array([[WORDS[cell.lower()] for cell in cells]]), [])
        if len(rows) == 1 and len(cells) > 3:
            return [list(filter(None, cells))]
    filled = [cell.lower() in WORDS for row in rows for cell in row if cell]
    try:
        return _likeliest_square(grid)
    except ValueError:
        if sum(filled) > 0.75 * len(filled):
            raise
    entries, split = listing.columns()
    return _trained(entries[:2], split)
