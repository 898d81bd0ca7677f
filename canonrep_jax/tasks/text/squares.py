"""A table that is written as a square, with a·b at row a and column b. It may be a group's or not, whole or not."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from canonrep_jax.tasks.formulas.values import LEFT_OUT
from canonrep_jax.tasks.groups.group import broken_axiom
from canonrep_jax.tasks.text.cells import (
    MAX_ORDER,
    TOO_LARGE,
    Grid,
    are_distinct,
    counting,
    is_number,
    is_unknown,
    repeated_cells,
)
from canonrep_jax.tasks.text.frames import Cells, Frame, Misfit, layouts


class Table(NamedTuple):
    labels: Int[np.ndarray, "n n"]  # -1 where a cell is unknown
    elements: list[str]

    @property
    def is_whole(self) -> bool:
        return bool((self.labels != LEFT_OUT).all())

    @property
    def is_group(self) -> bool:
        return self.is_whole and not broken_axiom(self.labels, self.elements)


class UnknownNumbering(Misfit):
    """The cells fit, but could mean two tables. No smaller reading may win by that."""


def check_size(n: int) -> None:
    if not 2 <= n <= MAX_ORDER:
        raise Misfit(TOO_LARGE if n > 2 else "it has fewer than two elements", faults=n if n > 2 else MAX_ORDER)


def _numberings(n: int) -> list[list[str]]:
    return [counting(0, n), counting(1, n)]


def _in_order(rows: list[str], columns: list[str], body: Cells) -> Table:
    """Numbers from 0 or 1 are put in ascending order. Names keep the order of the columns."""
    n, cells = len(body), set(body.flat)
    elements = next((numbers for numbers in _numberings(n) if set(numbers) == set(columns)), columns)
    index = dict.fromkeys(filter(is_unknown, cells), LEFT_OUT) | {name: i for i, name in enumerate(elements)}
    if cells - index.keys():
        wrong = [(a, b) for (a, b), cell in np.ndenumerate(body) if cell not in index]
        a, b = wrong[0]
        raise Misfit(f"{rows[a]}·{columns[b]} is {body[a, b]}, which is not one of its {n} elements", len(wrong))
    labels = np.zeros((n, n), int)
    places = np.ix_([index[a] for a in rows], [index[b] for b in columns])
    labels[places] = [[index[cell] for cell in row] for row in body.tolist()]
    return Table(labels, elements)


def _identity_row(body: Cells) -> list[str]:
    """The identity's row and its column both list the elements in order."""
    rows = (row for row, column in zip(body.tolist(), body.T.tolist(), strict=True) if row == column)
    return next(filter(are_distinct, rows), [])


def _by_identity(body: Cells, symbols: set[str]) -> Table | None:
    """A group's table in the order of its identity's row. A name such as NA or -1 stands in every row there."""
    row = _identity_row(body)
    marks_are_names = set(filter(is_unknown, row)) <= {"-1"} or not any(map(is_number, symbols))
    if not row or set(row) != set(body.flat) or not marks_are_names:
        return None
    table = _in_order(row, row, body)
    return table if table.is_group else None


def _unlabelled(body: Cells, symbols: set[str]) -> Table:
    n, (first, *rest) = len(body), body.tolist()
    if n > 2 and first in rest and all(map(are_distinct, [*rest, *body[1:].T.tolist()])):
        raise Misfit(f"it has a header and {n - 1} rows of {n} entries, so a row is missing")
    fitting = [numbers for numbers in _numberings(n) if symbols <= set(numbers)]
    ascending = _in_order(fitting[0], fitting[0], body) if fitting else None
    if ascending and ascending.is_group:
        return ascending
    if group := _by_identity(body, symbols):  # numbers need not ascend, as the powers 1, 2, 4, 3 of 2 mod 5 do not
        return group
    if symbols and len(fitting) > 1:
        problem = f"it has neither 0 nor {n}, so its {n} elements could be numbered from 0 or from 1"
        raise UnknownNumbering(f"{problem}; add a header row that lists them")
    if ascending:
        return ascending
    order = _identity_row(body)
    if order != first or any(map(is_unknown, order)):
        if 2 * sum(map(is_number, symbols)) <= len(symbols):
            raise Misfit("its elements have names, so a header row has to give their order")
        order = max(_numberings(n), key=lambda numbers: len(symbols.intersection(numbers)))
    return _in_order(order, order, body)


def _says_nothing(labels: list[str], symbols: set[str]) -> bool:
    """Of labels that are not the cells' own, such as V1, or a count of the rows."""
    numberings = _numberings(len(labels))
    numbered = any(symbols <= set(numbers) for numbers in numberings)
    named = len(symbols) == len(labels) or 2 * sum(map(is_number, symbols)) <= len(symbols)
    return symbols.isdisjoint(labels) or (labels in numberings and (numbered or named))


def _table(frame: Frame) -> Table:
    check_size(len(frame.body))
    top, side, body = frame.labelled()
    symbols = {cell for cell in set(body.flat) if not is_unknown(cell)}
    own = [labels for labels in (top, side) if labels and symbols <= set(labels)]
    own = own or [labels for labels in (top, side) if labels and not _says_nothing(labels, symbols)]
    if not own:
        return _unlabelled(body, symbols)
    columns, rows = own[0], own[0]
    if set(top) == set(side):
        columns, rows = top, side
    elif not _says_nothing(other := side if own[0] is top else top, set(own[0])):
        stranger = next(label for label in side if label not in top)
        raise Misfit(f"{stranger} labels a row, but no column", len(set(other) - set(own[0])))
    return _in_order(rows, columns, body)


def _is_padded(frame: Frame, table: Table, rivals: list[Frame]) -> bool:
    """Whether this table is too complete to be a part of a rival reading's."""
    body, n = frame.body, len(frame.body)
    if frame.top and frame.side:
        return True
    if table.is_whole and body[0].tolist() not in body[1:].tolist():  # or else that row is a header
        return all(len(x.body) <= n or not any(x.body[0]) or _is_counted(frame) for x in rivals)
    has_no_empty_line = all(map(any, body)) and all(map(any, body.T))
    return has_no_empty_line and _is_counted(frame) and all(len(x.body) > n for x in rivals)


def _is_counted(frame: Frame) -> bool:
    return (frame.top or frame.side) in _numberings(len(frame.body))


def _is_unpadded(frame: Frame, rivals: list[Frame]) -> bool:
    """Whether its empty lines lie within it, and no reading without them has labels or could be a group's."""
    body = frame.body
    reaches_its_edges = any(body[-1]) and any(body[:, -1]) and any([*body[0], *body[:, 0]])
    alike = [x.body.T.tolist() for x in rivals if len(x.body) == len(body)]
    cancels = any(all(are_distinct([x for x in column if not is_unknown(x)]) for column in each) for each in alike)
    return reaches_its_edges and not cancels and not any(map(_is_counted, rivals))


def _one_of(readings: list[tuple[Frame, Table | UnknownNumbering]]) -> Table | UnknownNumbering:
    """They differ in which of the empty rows and columns they take for padding. The first keeps the most."""
    frames = [frame for frame, _ in readings]
    tables = [(i, table) for i, (_, table) in enumerate(readings) if isinstance(table, Table)]
    if len(readings) == 1 or not tables:
        return readings[0][1]
    for i, table in tables:
        if _is_padded(frames[i], table, rivals=frames[:i] + frames[i + 1 :]):
            return table
    if _is_unpadded(frames[0], rivals=frames[1:]):
        return readings[0][1]
    problem = "its empty rows or columns could be unknown cells or mere padding"
    raise ValueError(f"{problem}; label its rows and its columns, or write ? in each unknown cell")


def _why_not(frames: list[Frame], errors: list[Misfit]) -> ValueError:
    """A table that lacks a row has the shape of a smaller one with labels, and would be blamed for something else."""
    top, side, body = max(frames, key=lambda frame: frame.body.size)
    (rows, columns), n = body.shape, len(repeated_cells(body.tolist()))
    shape = f"it is not square: it has {rows} rows of {columns} entries"
    if top and side and rows != columns:
        more, fewer, kind = (top, side, "row") if rows < columns else (side, top, "column")
        present = {label.casefold() for label in fewer}
        missing = [label for label in more if label.casefold() not in present]
        return ValueError(f"{shape}, and the {kind} of {missing[0]} is missing" if missing else shape)
    if rows != columns and n == max(rows, columns):
        return ValueError(f"{shape}, so a {'row' if rows < columns else 'column'} is missing")
    return min(errors, key=lambda error: error.faults) if errors else ValueError(shape)


def table_of(grid: Grid) -> Table:
    """
    >>> labels, elements = table_of([["*", "R", "S"], ["r", "s", "?"], ["s", "s", "r"]])
    >>> labels.tolist(), elements
    ([[1, -1], [1, 0]], ['r', 's'])
    """
    readings: list[tuple[Frame, Table | UnknownNumbering]] = []
    errors, choices = [], list(layouts(grid))
    for frames in choices:
        for frame in (frame for frame in frames if len(frame.body) == len(frame.body.T)):
            try:
                readings.append((frame, _table(frame)))
            except UnknownNumbering as doubt:
                readings.append((frame, doubt))
            except Misfit as error:
                errors.append(error)
                continue
            break
    found = _one_of(readings) if readings else _why_not(choices[-1], errors)
    if isinstance(found, ValueError):
        raise found
    return found
