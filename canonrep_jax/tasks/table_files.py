"""A table in a text: a square with a·b at row a and column b, or a list with a row for each pair."""

import statistics
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from canonrep_jax.tasks.cells import Row, case_folder, counting, is_number, is_unknown
from canonrep_jax.tasks.formulas import LEFT_OUT
from canonrep_jax.tasks.groups import broken_axiom

OPERANDS = [("a", "b"), ("x", "y"), ("x1", "x2"), ("left", "right"), ("lhs", "rhs"), ("row", "column"), ("i", "j")]
OTHER_COLUMNS = {
    "answer": ("c", "z", "y", "k", "result", "answer", "product", "label", "target", "output", "out", "value"),
    "split": ("split", "train", "is_train", "in_train", "train_mask"),
    "row number": ("", "id", "index", "#", "unnamed:_0"),
}
COMMON = 15  # where most symbols occur so often, a name that occurs once is a slip


class Columns(NamedTuple):
    rows: list[Row]  # below the header
    places: dict[str, int]  # of "a", "b" and those of `OTHER_COLUMNS` that it has
    others: list[str]  # the names of the rest

    def of(self, role: str) -> list[str]:
        return [row.cells[self.places[role]] for row in self.rows]


def by_header(rows: list[Row]) -> Columns | None:
    """None unless the first row names the two operands. Names that recur below it are elements, and no header's."""
    header, *rest = rows
    names = [cell.casefold().replace(" ", "_") for cell in header.cells]
    operands = next((pair for pair in OPERANDS if set(pair) <= set(names)), None)
    if not operands:
        return None
    if header.line and set(operands) & {cell.casefold() for cell in set(chain(*(row.cells for row in rest)))}:
        if len(rows) > len(names) + 1:
            raise header.wrong("it could be a header or an entry; give the header left,right,result")
        return None
    places = {"a": names.index(operands[0]), "b": names.index(operands[1])}
    for role, known in OTHER_COLUMNS.items():
        found = [i for i, name in enumerate(names) if name in known and name not in operands]
        if len(found) > 1 or names.count(operands[0]) + names.count(operands[1]) > 2:
            raise header.wrong(f"two of its columns could be the same one ({', '.join(names)}); rename one")
        if found:
            places[role] = found[0]
    if "row number" in places and len({row.cells[places["row number"]] for row in rest}) < len(rest):
        raise header.wrong(f"column {places['row number'] + 1} does not number the rows; give it another name")
    return Columns(rest, places, [cell for i, cell in enumerate(header.cells) if i not in places.values()])


def by_position(rows: list[Row], roles: list[str], header: str) -> Columns:
    """A list with no header. `header` is the one that would settle any doubt."""
    first, *rest = rows
    below = set(chain(*(row.cells for row in rest)))
    has_strangers = any(cell not in below and not is_number(cell) for cell in first.cells)
    if first.line > 1:
        raise first.wrong(f"what stands above it is no header, but may describe the columns; give the header {header}")
    if len(first.cells) != len(roles) or has_strangers:
        raise first.wrong(f"it does not say what the columns hold; give the header {header}")
    if first.cells == counting(0, len(roles)):  # as pandas heads columns that have no names
        raise first.wrong(f"{','.join(first.cells)} could be a header or an entry; give the header {header}")
    return Columns(rows, {role: i for i, role in enumerate(roles)}, [])


def refuse_transposed(corner: str) -> None:
    """A pivot table's corner names what its rows are."""
    if corner.casefold().partition("\\")[0] in {right for _, right in OPERANDS}:
        raise ValueError(
            f"its corner is {corner}, but the rows must be the left operand; transpose it, or empty the corner"
        )


def slips(counts: Mapping[str, int], numbers_too: bool = False) -> set[str]:
    """The symbols that occur once and stand out. A mistyped symbol would otherwise become one more element.

    Those are a name among numbers or among common symbols, and a number that is far above the rest. With `numbers_too`,
    it is also any number among common symbols.

    >>> sorted(slips({"0": 2, "1": 2, "2": 1, "44": 1, "x": 1}))
    ['44', 'x']
    """
    numbers = sorted(filter(is_number, counts), key=int)
    numbered = 2 * sum(counts[number] for number in numbers) > sum(counts.values())
    common = statistics.median(counts.values()) >= COMMON
    suspects = set(counts) - set(numbers) if numbered or common else set()
    if common and numbers_too:
        suspects |= set(numbers)
    if len(numbers) > 3 and int(numbers[-1]) > 2 * int(numbers[-2]) > 0:
        suspects.add(numbers[-1])
    return {symbol for symbol in suspects if counts[symbol] == 1}


MAX_ORDER = 1024
ADD_LABELS = "label its rows and its columns with the elements, and leave the corner empty"


class Table(NamedTuple):
    labels: Int[np.ndarray, "n n"]  # -1 where a cell is unknown
    elements: list[str]

    @property
    def is_group(self) -> bool:
        return bool((self.labels != LEFT_OUT).all()) and not broken_axiom(self.labels, self.elements)


def check_size(n: int) -> None:
    if not 2 <= n <= MAX_ORDER:
        raise ValueError(f"it is over the limit of {MAX_ORDER} elements" if n > 2 else "it has fewer than two elements")


def _square(top: Row, rows: list[Row]) -> Table:
    """From the columns' labels, and from rows that each begin with their own."""
    check_size(n := len(top.cells))
    side = [row.cells[0] for row in rows]
    fold = case_folder(top.cells)
    for labels, where in ((top.cells, "the header"), (side, "the first column")):
        label, count = Counter(map(fold, labels)).most_common(1)[0]
        if count > 1 or "" in labels:
            raise ValueError(f"{where} has {'an empty label' if '' in labels else f'{label} twice'}")
    spelling = {fold(label): label for label in side}
    for label in top.cells:
        if fold(label) not in spelling:
            raise top.wrong(f"{label} labels a column, but the row of {label} is missing")
    elements = [spelling[fold(label)] for label in top.cells]
    elements = next((x for x in (counting(0, n), counting(1, n)) if set(x) == set(elements)), elements)
    index = {fold(name): i for i, name in enumerate(elements)}
    labels_by_pair, places = np.zeros((n, n), int), [index[fold(label)] for label in top.cells]
    for row in rows:
        a, *cells = row.cells
        if fold(a) not in index:
            raise row.wrong(f"{a} labels a row, but the column of {a} is missing")
        for b, cell in zip(top.cells, cells, strict=True):
            if fold(cell) not in index and not is_unknown(cell):
                raise row.wrong(f"{a}·{b} is {cell}, which is not one of its {n} elements")
        labels_by_pair[index[fold(a)], places] = [index.get(fold(cell), LEFT_OUT) for cell in cells]
    return Table(labels_by_pair, elements)


def _labelled(rows: list[Row]) -> Table:
    refuse_transposed(rows[0].cells[0])
    return _square(Row(rows[0].line, rows[0].cells[1:]), rows[1:])


def _in_order(elements: list[str], rows: list[Row]) -> Table:
    """A square whose rows and columns both have this order."""
    labelled = [Row(row.line, [label, *row.cells]) for label, row in zip(elements, rows, strict=True)]
    return _square(Row(rows[0].line, elements), labelled)


def _unlabelled(rows: list[Row]) -> Table:
    """Numbers from 0 or 1 ascend. Other elements have the order of the first row and column, the identity's."""
    n, first = len(rows), rows[0].cells
    if blank := next((row for row in rows if "" in row.cells), None):
        raise blank.wrong(f"a cell is empty; write ? for an unknown one, or {ADD_LABELS}")
    if n > 2 and len(set(first)) == n and first == rows[1].cells:
        raise rows[1].wrong(
            f"it repeats the line above; if that is a header, a row is missing, and if not, {ADD_LABELS}"
        )
    symbols = {cell for row in rows for cell in row.cells if not is_unknown(cell)}
    numberings = [x for x in (counting(0, n), counting(1, n)) if symbols <= set(x)]
    begins_with_identity = first == [row.cells[0] for row in rows] and len(set(first)) == n and symbols <= set(first)
    if not numberings and begins_with_identity:
        return _in_order(first, rows)
    if not numberings and 2 * sum(map(is_number, symbols)) <= len(symbols):
        raise ValueError(
            f"its first row and column are not both the identity's, which would give the order; {ADD_LABELS}"
        )
    if len(numberings) > 1:
        raise ValueError(f"it has neither 0 nor {n}, so it could be numbered from 0 or from 1; {ADD_LABELS}")
    table = _in_order(counting(int("0" not in symbols), n), rows)
    if begins_with_identity and not table.is_group and _in_order(first, rows).is_group:
        raise ValueError(f"its numbers could ascend, or have the order of its first row; {ADD_LABELS}")
    return table


def _of_square(rows: list[Row]) -> Table:
    """The corner tells whether it has labels: there it is empty, or a sign that is no element."""
    height, width, corner = len(rows), len(rows[0].cells), rows[0].cells[0]
    recurs = any(corner in row.cells[1:] for row in rows)
    if corner in ("", "-") or not (is_number(corner) or is_unknown(corner) or recurs):
        try:
            return _labelled(rows)
        except ValueError as error:
            why = f"its first cell is {corner or 'empty'}, so its first row and column are labels"
            raise ValueError(f"{error} ({why})") from None
    if height == width + 1 and len(set(rows[0].cells)) == width:
        return _in_order(rows[0].cells, rows[1:])
    if height != width:
        missing = "row" if height < width else "column"
        raise ValueError(f"it has {height:,} rows of {width:,} cells, so a {missing} is missing, or else {ADD_LABELS}")
    check_size(height)
    labelled = None
    with suppress(ValueError):
        labelled = _labelled(rows)
    if labelled:
        raise rows[0].wrong(f"{corner} could be a product or the corner between the labels; leave a corner empty")
    return _unlabelled(rows)


def _unlike_the_operands(answers: set[str], operands: set[str]) -> set[str]:
    """An answer that is never an operand may be an element too, but only if it is written as they are."""
    strangers = answers - operands
    if strangers == answers:
        return strangers
    kinds, folded = set(map(is_number, operands)), {operand.casefold() for operand in operands}
    return {x for x in strangers if is_number(x) not in kinds or x.casefold() in folded}


def of_triples(triples: list[Row]) -> Table:
    """From rows of a, b and their answer. The elements are those that occur: numbers ascending, and names as they come.

    >>> labels, elements = of_triples([Row(1, ["1", "1", "1"]), Row(2, ["1", "3", "3"]), Row(3, ["3", "3", "?"])])
    >>> labels.tolist(), elements
    ([[0, 1], [-1, -1]], ['1', '3'])
    """
    a, b, c = ([row.cells[i] for row in triples] for i in range(3))
    unlike = [(x, y) for x, y in zip(a, b, strict=True) if x != y]
    both_operands = {x for x, _ in unlike} & {
        y for _, y in unlike
    }  # which makes a mark a name, as -1 is a quaternion's
    marks = {cell for cell in {*a, *b, *c} if is_unknown(cell)} - (both_operands - {""})
    counts = Counter(cell for cell in chain(a, b, c) if cell not in marks)
    check_size(n := len(counts))
    slipped = slips(counts, numbers_too=True)
    strangers = _unlike_the_operands({*c} - marks, {*a, *b})
    elements = sorted(counts, key=int) if all(map(is_number, counts)) else list(counts)
    index, labels = {name: i for i, name in enumerate(elements)}, np.full((n, n), LEFT_OUT)
    for row in triples:
        x, y, z = row.cells
        if x in marks or y in marks:
            raise row.wrong(f"an operand is {(x if x in marks else y) or 'empty'}; mend it, or delete the line")
        if slip := next(filter(slipped.__contains__, row.cells), None):
            raise row.wrong(f"{slip} occurs nowhere else; mend it, or if it is an element, repeat the line")
        if z in strangers:
            raise row.wrong(f"the answer {z} is not written as the operands are; mend it, or write ? if it is unknown")
        if z in marks:
            continue
        if (earlier := labels[index[x], index[y]]) not in (LEFT_OUT, index[z]):
            raise row.wrong(f"it gives {x}·{y} as {z}, and an earlier line as {elements[earlier]}")
        labels[index[x], index[y]] = index[z]
    return Table(labels, elements)


def table_of(rows: list[Row]) -> Table:
    """A list has a header that names its operands, or else more rows than a square with a header would have.

    >>> labels, elements = table_of([Row(1, ["*", "R", "S"]), Row(2, ["r", "s", "?"]), Row(3, ["s", "s", "r"])])
    >>> labels.tolist(), elements
    ([[1, -1], [1, 0]], ['r', 's'])
    """
    if len(rows) == 1:
        raise rows[0].wrong("it is the only row, and a table has two or more")
    listed = by_header(rows)
    if not listed and len(rows) <= len(rows[0].cells) + 1:
        return _of_square(rows)
    listed = listed or by_position(rows, ["a", "b", "answer"], "a,b,c in the order of its columns")
    if "answer" not in listed.places:
        raise rows[0].wrong("no column is named as the answer; call it c or result")
    for name in listed.others:
        if len({row.cells[rows[0].cells.index(name)] for row in listed.rows}) > 1:
            raise rows[0].wrong(f"its column {name} is not understood; if it does not matter, call it notes")
    places = [listed.places[role] for role in ("a", "b", "answer")]
    return of_triples([Row(line, [cells[i] for i in places]) for line, cells in listed.rows])
