"""Where among a text's cells a table or a mask could lie: without titles, notes and remarks, and behind its labels."""

from collections import Counter
from collections.abc import Iterator
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from canonrep_jax.tasks.text.cells import (
    MAX_ORDER,
    MAX_OTHER_LINES,
    NOTE,
    TOO_LARGE,
    Grid,
    are_distinct,
    is_number,
    is_unknown,
    repeated_cells,
    usual_length,
)

Cells = Shaped[np.ndarray, "rows columns"]  # of Python's strings


class Frame(NamedTuple):
    """One way to read the cells."""

    top: list[str]  # the columns' labels, if it has any
    side: list[str]  # the rows' labels
    body: Cells

    def labelled(self) -> "Frame":
        """With its labels checked, and spelled in the letter case of the cells."""
        top, side, symbols = self.top, self.side, set(self.body.flat)
        spelling = {x.casefold(): x for x in (*top, *side, *sorted(symbols))}
        top, side = (_respelled(labels, spelling, symbols) for labels in (top, side))
        if len(top) == len(side) and _mostly_agree(top, side):
            top, side = _filled_in(top, side, self.body.T), _filled_in(side, top, self.body)
        for labels, where in ((top, "the header"), (side, "the first column")):
            faults = 1 if _mostly_agree(top, side) else len(labels)  # or else they are hardly meant as labels
            if "" in labels:
                raise Misfit(f"label {labels.index('') + 1} of {where} is blank", faults)
            if not are_distinct(labels):
                raise Misfit(f"{Counter(labels).most_common(1)[0][0]} is repeated in {where}", faults)
        return Frame(top, side, self.body)


class Misfit(ValueError):
    """What is wrong with one way to read the cells. The one with the fewest faults is likely to have been meant."""

    def __init__(self, problem: str, faults: int = 0) -> None:
        super().__init__(problem)
        self.faults = faults


def _respelled(labels: list[str], spelling: dict[str, str], symbols: set[str]) -> list[str]:
    """Where a and A are both labels, the letter case means something."""
    if len({x.casefold() for x in labels}) < len(set(labels)):
        return labels
    return [x if x in symbols else spelling[x.casefold()] for x in labels]


def _filled_in(labels: list[str], others: list[str], lines: Cells) -> list[str]:
    """A line that has cells but no label takes the other edge's, if the two edges are otherwise the same."""
    if any(a and b and a != b for a, b in zip(labels, others, strict=True)):
        return labels
    return [label or other * any(line) for label, other, line in zip(labels, others, lines, strict=True)]


def _folded(grid: Grid) -> Grid:
    return [[cell.casefold() for cell in row] for row in grid]


def _elements(lines: Grid, size: int) -> set[str]:
    """What could be an element: a cell that several of the lines have, or a number up to the size."""
    small = {cell for cell in set().union(*lines) if is_number(cell) and 0 <= int(cell) <= size}
    return {cell for cell in repeated_cells(lines) | small if not is_unknown(cell)}


def _strangers(line: list[str], elements: set[str]) -> list[str]:
    return [cell for cell in line if cell not in elements and not is_unknown(cell)]


def _without_notes(grid: Grid) -> Grid:
    """The rows between the titles and the notes. Column names such as V1 go too, since they say nothing."""
    folded = _folded(grid)
    elements, width = _elements(folded, max(len(grid), *map(len, grid))), usual_length(grid)
    named = {cell for cell in elements if not is_number(cell)}
    longest = max(map(len, elements), default=1)
    filled = [i for i, row in enumerate(folded) if any(row)]

    def is_own(row: list[str]) -> bool:
        cells, strangers = list(filter(None, row)), _strangers(row, elements)
        if NOTE.fullmatch(cells[0]):
            return False
        could_be_a_title = row is folded[filled[0]] and len(cells) == 1
        has_a_label = cells[0] in elements or (0 < len(row[0]) <= longest + 1 and not could_be_a_title)
        has_one_stranger = len(set(strangers)) == 1 and has_a_label and len(row) >= width
        lists_all = bool(named) and named <= set(row) and len(cells) == width and are_distinct(row)
        return 2 * len(strangers) < len(cells) or has_one_stranger or lists_all

    first = next((i for i in filled if is_own(folded[i])), filled[0])
    last = next((i for i in reversed(filled) if is_own(folded[i])), filled[-1])
    start = max((i + 1 for i in filled if i < first), default=0)
    stop = min((i for i in filled if i > last), default=len(grid))
    return grid[start:stop]


def _without_remarks(grid: Grid) -> Grid:
    """Without the columns on the right that hold words and no elements."""
    rows = [row for row in _folded(grid) if any(row)]
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    elements = _elements(columns, max(len(grid), len(columns)))

    def holds_remarks(i: int) -> bool:
        head, *below = columns[i]
        others = elements | {cell for cell in rows[0][1:i] if not is_unknown(cell)}
        if head in elements or not others:
            return False
        numbered, longer = all(map(is_number, others)) and not is_number(head), len(head) - max(map(len, others))
        is_unlike = not is_unknown(head) and (numbered or longer > 1)
        words = [cell for cell in _strangers(below, elements) if cell != head or is_unlike or longer > 0]
        known = sum(cell in elements for cell in below)
        return bool(NOTE.fullmatch(head)) or len(words) > known or (is_unlike and not known)

    width = len(columns)
    for i in range(len(columns) - 1, 1, -1):
        if holds_remarks(i):
            width = i
        elif any(columns[i]):
            break
    return [row[:width] for row in grid]


def _rectangle(grid: Grid) -> Cells:
    """Rows may differ in length only by empty cells beyond the table."""
    header, *rest = rows = [row for row in grid if any(row)]
    width, side = usual_length(rows), {row[0].casefold() for row in rest}
    if len(header) == width - 1 > 1 and {cell.casefold() for cell in header if cell} <= side:
        grid = [["", *row] if row is header else row for row in grid]  # R leaves the corner out
    used = max(i + 1 for row in rows for i in range(min(len(row), width)) if row[i])
    for number, row in enumerate(filter(any, grid), 1):
        if len(row) < used or any(row[width:]):
            raise ValueError(f"its row {number} has {len(row)} entries, and the others have {width}")
    return np.array([(row + [""] * width)[:width] for row in grid], object)


def _mostly_agree(top: list[str], side: list[str]) -> bool:
    shared = {x.casefold() for x in top if x} & {x.casefold() for x in side}
    fewer, more = sorted([len(top), len(side)])
    return (2 * len(shared) > more or len(shared) == fewer > 1) and (are_distinct(top) or are_distinct(side))


def _is_surely_labelled(frame: Frame, corner: str) -> bool:
    """A group's table begins with its elements on both edges too, but has the corner inside, and no row repeats."""
    top, side, body = frame
    if len(top) < 2 or not _mostly_agree(top, side):
        return False
    if is_unknown(corner):
        return any(not is_unknown(label) and label in set(row) for label, row in zip(side, body, strict=True))
    return top == side if corner in top else not is_number(corner) and corner not in set(body.flat)


def _behind_labels(cells: Cells) -> Frame:
    return Frame(cells[0, 1:].tolist(), cells[1:, 0].tolist(), cells[1:, 1:])


def _frames(cells: Cells) -> list[Frame]:
    """The likeliest first. A number in the corner is a product, and no operator's sign."""
    bare, both = Frame([], [], cells), _behind_labels(cells)
    on_one_edge = [Frame(cells[0].tolist(), [], cells[1:]), Frame([], cells[:, 0].tolist(), cells[:, 1:])]
    frames = [bare, both] if is_number(cells[0, 0]) else [both, bare]
    return [frame for frame in frames + on_one_edge if frame.body.size]


def _kept(filled: Bool[np.ndarray, " lines"]) -> list[tuple[int, ...]]:
    """An empty row or column may be the table's own, or padding. These are the choices, from all lines to none such."""
    own, count = np.flatnonzero(filled).tolist(), len(filled)
    first, stop = own[0], own[-1] + 1
    choices = [range(count), range(max(count - 1, stop)), range(first, count), range(first, stop), own]
    return list(dict.fromkeys(map(tuple, choices)))


def layouts(grid: Grid) -> Iterator[list[Frame]]:
    """The frames for each choice of what is padding. The first has all empty rows and columns, and the last none."""
    if max(len(grid), *map(len, grid)) > MAX_ORDER + MAX_OTHER_LINES:
        raise ValueError(TOO_LARGE)
    cells = _rectangle(_without_remarks(_without_notes(grid)))
    rows, columns = (_kept((cells != "").any(axis=axis)) for axis in (1, 0))
    dense = cells[np.ix_(rows[-1], columns[-1])]
    if _is_surely_labelled(frame := _behind_labels(dense), dense[0, 0]):
        yield [frame]
    else:
        yield from (_frames(cells[np.ix_(*kept)]) for kept in product(rows, columns))
