"""The layouts of a text's rows: a square with a·b at row a and column b, or a list of pairs."""

import statistics
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from canonrep_jax.tasks.cells import Row, case_folder, counting, is_number, is_unknown
from canonrep_jax.tasks.groups import LEFT_OUT, Table, is_group

MAX_ELEMENTS = 1024
COMMON = 15  # where most symbols occur so often, a name that occurs once is a typing error
OPERANDS = [("a", "b"), ("x", "y"), ("x1", "x2"), ("left", "right"), ("lhs", "rhs"), ("row", "column"), ("i", "j")]
OTHER_COLUMNS = {
    "answer": ("c", "z", "y", "k", "result", "answer", "product", "label", "target", "output", "out", "value"),
    "split": ("split", "train", "is_train", "in_train", "train_mask"),
    "row number": ("", "id", "index", "#", "unnamed:_0"),
}
ADD_LABELS = "label its rows and its columns with the elements, and leave the corner empty"

NamedTable = tuple[Table, list[str]]  # the labels, and the name of each element


class Columns(NamedTuple):
    """A list whose columns are known."""

    rows: list[Row]  # below the header
    places: dict[str, int]  # of "a", "b" and those of `OTHER_COLUMNS` that it has
    others: list[str]  # the names of the rest

    def of(self, role: str) -> list[str]:
        return [row.cells[self.places[role]] for row in self.rows]


def _symbols(rows: list[Row]) -> set[str]:
    return {cell for row in rows for cell in row.cells}


def by_header(rows: list[Row]) -> Columns | None:
    """Find a list's columns by their names, or return None if no header names both operands."""
    header, *rest = rows
    names = [cell.casefold().replace(" ", "_") for cell in header.cells]
    operands = next((pair for pair in OPERANDS if set(pair) <= set(names)), None)
    if not operands:
        return None
    if header.line and any(cell.casefold() in operands for cell in _symbols(rest)):
        if len(rows) > len(names) + 1:
            raise header.wrong("it could be a header or an entry; give the header left,right,result")
        return None  # a square, two of whose elements have those names
    places: dict[str, int] = {}
    for role, known in ({"a": operands[:1], "b": operands[1:]} | OTHER_COLUMNS).items():
        found = [i for i, name in enumerate(names) if name in known and i not in places.values()]
        if len(found) > 1:
            raise header.wrong(f"two of its columns could be the same one ({', '.join(names)}); rename one")
        if found:
            places[role] = found[0]
    others = [cell for i, cell in enumerate(header.cells) if i not in places.values()]
    columns = Columns(rest, places, others)
    if "row number" in places and len(set(columns.of("row number"))) < len(rest):
        raise header.wrong(f"column {places['row number'] + 1} does not number the rows; give it another name")
    return columns


def by_position(rows: list[Row], roles: list[str], header: str) -> Columns:
    """Take a list with no header to have these columns. If in doubt, ask for this `header`."""
    first = rows[0]
    strangers = set(first.cells) - _symbols(rows[1:])
    if first.line > 1:
        problem = "what stands above it is no header, but may describe the columns"
    elif len(first.cells) != len(roles) or not all(map(is_number, strangers)):
        problem = "it does not say what the columns hold"
    elif first.cells == counting(0, len(roles)):  # as pandas heads columns that have no names
        problem = f"{','.join(first.cells)} could be a header or an entry"
    else:
        return Columns(rows, {role: i for i, role in enumerate(roles)}, [])
    raise first.wrong(f"{problem}; give the header {header}")


def refuse_transposed(corner: str) -> None:
    """Refuse a pivot table whose corner says that its rows are the right operand."""
    if corner.casefold().partition("\\")[0] in {right for _, right in OPERANDS}:
        problem = f"its corner is {corner}, but the rows must be the left operand"
        raise ValueError(f"{problem}; transpose it, or empty the corner")


def typing_errors(counts: Mapping[str, int], numbers_too: bool = False) -> set[str]:
    """Return the symbols that occur once and stand out, and would otherwise become elements.

    A name stands out among numbers or among common symbols, and so does a number far above the
    rest. With `numbers_too`, any number stands out among common symbols.

    >>> sorted(typing_errors({"0": 2, "1": 2, "2": 1, "44": 1, "x": 1}))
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


def check_size(n: int) -> None:
    if n < 2:
        raise ValueError("it has fewer than two elements")
    if n > MAX_ELEMENTS:
        raise ValueError(f"it is over the limit of {MAX_ELEMENTS} elements")


def _labelled(rows: list[Row]) -> NamedTable:
    """Read a square whose first row and first column are labels."""
    header, *body = rows
    corner, *top = header.cells
    side = [row.cells[0] for row in body]
    refuse_transposed(corner)
    check_size(n := len(top))
    fold = case_folder(top)
    for edge, where in ((top, "the header"), (side, "the first column")):
        label, count = Counter(map(fold, edge)).most_common(1)[0]
        if "" in edge:
            raise ValueError(f"{where} has an empty label")
        if count > 1:
            raise ValueError(f"{where} has {label} twice")
    spelling = {fold(label): label for label in side}
    for label in top:
        if fold(label) not in spelling:
            raise header.wrong(f"{label} labels a column, but the row of {label} is missing")
    elements = [spelling[fold(label)] for label in top]
    if set(elements) in (set(counting(0, n)), set(counting(1, n))):
        elements.sort(key=int)
    index = {fold(name): i for i, name in enumerate(elements)}
    columns = [index[fold(label)] for label in top]
    labels = np.zeros((n, n), int)
    for row in body:
        a, *cells = row.cells
        if fold(a) not in index:
            raise row.wrong(f"{a} labels a row, but the column of {a} is missing")
        for b, cell in zip(top, cells, strict=True):
            if fold(cell) not in index and not is_unknown(cell):
                raise row.wrong(f"{a}·{b} is {cell}, which is not one of its {n} elements")
        labels[index[fold(a)], columns] = [index.get(fold(cell), LEFT_OUT) for cell in cells]
    return labels, elements


def with_labels(elements: list[str], rows: list[Row], line: int = 0) -> list[Row]:
    """Label the rows and the columns of a square, which both have the order of `elements`."""
    body = [Row(row.line, [label, *row.cells]) for label, row in zip(elements, rows, strict=True)]
    return [Row(line, ["", *elements]), *body]


def _unlabelled(rows: list[Row]) -> NamedTable:
    """Read a square with no labels. Numbers ascend, and other elements follow the identity's row."""
    n = len(rows)
    first = rows[0].cells
    if blank := next((row for row in rows if "" in row.cells), None):
        raise blank.wrong(f"a cell is empty; write ? for an unknown one, or {ADD_LABELS}")
    if n > 2 and len(set(first)) == n and first == rows[1].cells:
        problem = "it repeats the line above; if that is a header, a row is missing"
        raise rows[1].wrong(f"{problem}, and if not, {ADD_LABELS}")
    symbols = {cell for cell in _symbols(rows) if not is_unknown(cell)}
    numberings = [start for start in (0, 1) if symbols <= set(counting(start, n))]
    side = [row.cells[0] for row in rows]
    identity_first = first == side and len(set(first)) == n and symbols <= set(first)
    if not numberings and identity_first:
        return _labelled(with_labels(first, rows))
    if not numberings and 2 * sum(map(is_number, symbols)) <= len(symbols):
        problem = "its first row and column are not both the identity's, which would give the order"
        raise ValueError(f"{problem}; {ADD_LABELS}")
    if len(numberings) > 1:
        raise ValueError(f"it has neither 0 nor {n}, so it could be numbered from 0 or from 1; {ADD_LABELS}")
    labels, elements = _labelled(with_labels(counting(0 if "0" in symbols else 1, n), rows))
    if identity_first and not is_group(labels) and is_group(_labelled(with_labels(first, rows))[0]):
        raise ValueError(f"its numbers could ascend, or have the order of its first row; {ADD_LABELS}")
    return labels, elements


def _of_square(rows: list[Row]) -> NamedTable:
    """Read any square. It has labels if its corner is empty, or a sign that is no element."""
    first = rows[0].cells
    corner = first[0]
    recurs = any(corner in row.cells[1:] for row in rows)
    if corner in ("", "-") or not (is_number(corner) or is_unknown(corner) or recurs):
        try:
            return _labelled(rows)
        except ValueError as error:
            why = f"its first cell is {corner or 'empty'}, so its first row and column are labels"
            raise ValueError(f"{error} ({why})") from None
    if len(rows) - 1 == len(first) == len(set(first)):
        return _labelled(with_labels(first, rows[1:]))
    if len(rows) != len(first):
        missing = "row" if len(rows) < len(first) else "column"
        problem = f"it has {len(rows):,} rows of {len(first):,} cells, so a {missing} is missing"
        raise ValueError(f"{problem}, or else {ADD_LABELS}")
    check_size(len(rows))
    try:
        _labelled(rows)
    except ValueError:
        return _unlabelled(rows)
    raise rows[0].wrong(f"{corner} could be a product or the corner between the labels; leave a corner empty")


def _unlike_the_operands(answers: set[str], operands: set[str]) -> set[str]:
    """Return the answers that are never operands, and are not written as the operands are."""
    strangers = answers - operands
    if strangers == answers:
        return strangers
    kinds = set(map(is_number, operands))
    folded = set(map(str.casefold, operands))
    return {x for x in strangers if is_number(x) not in kinds or x.casefold() in folded}


def of_triples(triples: list[Row]) -> NamedTable:
    """Read rows of a, b and their answer. Numbered elements ascend, and names stay as they come.

    >>> rows = [Row(1, ["1", "1", "1"]), Row(2, ["1", "3", "3"]), Row(3, ["3", "3", "?"])]
    >>> labels, elements = of_triples(rows)
    >>> labels.tolist(), elements
    ([[0, 1], [-1, -1]], ['1', '3'])
    """
    a, b, c = ([row.cells[i] for row in triples] for i in range(3))
    # A mark that stands on both sides of other elements is a name, as -1 is a quaternion's.
    unlike = [(x, y) for x, y in zip(a, b, strict=True) if x != y]
    on_both_sides = ({x for x, _ in unlike} & {y for _, y in unlike}) - {""}
    marks = set(filter(is_unknown, _symbols(triples))) - on_both_sides
    counts = Counter(cell for cell in chain(a, b, c) if cell not in marks)
    check_size(n := len(counts))
    typos = typing_errors(counts, numbers_too=True)
    strangers = _unlike_the_operands({*c} - marks, {*a, *b})
    elements = sorted(counts, key=int) if all(map(is_number, counts)) else list(counts)
    index = {name: i for i, name in enumerate(elements)}
    labels = np.full((n, n), LEFT_OUT)
    for row in triples:
        x, y, z = row.cells
        if x in marks or y in marks:
            raise row.wrong(f"an operand is {(x if x in marks else y) or 'empty'}; mend it, or delete the line")
        if typo := next((cell for cell in row.cells if cell in typos), None):
            raise row.wrong(f"{typo} occurs nowhere else; mend it, or if it is an element, repeat the line")
        if z in strangers:
            raise row.wrong(f"the answer {z} is not written as the operands are; mend it, or write ? if it is unknown")
        if z in marks:
            continue
        if (earlier := labels[index[x], index[y]]) not in (LEFT_OUT, index[z]):
            raise row.wrong(f"it gives {x}·{y} as {z}, and an earlier line as {elements[earlier]}")
        labels[index[x], index[y]] = index[z]
    return labels, elements


def table_of(rows: list[Row]) -> NamedTable:
    """Read a list if a header names the operands or there are too many rows for a square.

    >>> rows = [Row(1, ["*", "R", "S"]), Row(2, ["r", "s", "?"]), Row(3, ["s", "s", "r"])]
    >>> labels, elements = table_of(rows)
    >>> labels.tolist(), elements
    ([[1, -1], [1, 0]], ['r', 's'])
    """
    header = rows[0]
    if len(rows) == 1:
        raise header.wrong("it is the only row, and a table has two or more")
    listed = by_header(rows)
    if not listed and len(rows) <= len(header.cells) + 1:
        return _of_square(rows)
    listed = listed or by_position(rows, ["a", "b", "answer"], "a,b,c in the order of its columns")
    if "answer" not in listed.places:
        raise header.wrong("no column is named as the answer; call it c or result")
    for name in listed.others:
        if len({row.cells[header.cells.index(name)] for row in listed.rows}) > 1:
            raise header.wrong(f"its column {name} is not understood; if it does not matter, call it notes")
    places = [listed.places[role] for role in ("a", "b", "answer")]
    return of_triples([Row(line, [cells[i] for i in places]) for line, cells in listed.rows])
