"""A table or a split that is written as a list, with a row for each pair."""

import statistics
from collections import Counter
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple, Self

import numpy as np

from canonrep_jax.tasks.formulas.values import LEFT_OUT
from canonrep_jax.tasks.text.cells import (
    NOTE,
    Grid,
    are_distinct,
    counting,
    is_number,
    is_unknown,
    repeated_cells,
    usual_length,
)
from canonrep_jax.tasks.text.squares import Table, check_size

OPERANDS = [("a", "b"), ("x", "y"), ("left", "right"), ("row", "column"), ("row", "col"), ("i", "j")]
ANSWERS = ("c", "z", "y", "k", "result", "answer", "product", "label", "target", "output", "value")
SPLITS = ("split", "set", "train", "is_train", "mask", "train_mask")
ROW_NUMBERS = ("", "id", "index", "#", "unnamed: 0")
PARTS = {"train": True, "training": True} | dict.fromkeys(("test", "val", "valid", "validation"), False)
COMMON = 15  # where most symbols occur so often, one that occurs once is a slip


class Columns(NamedTuple):
    entries: list[list[str]]  # the operands, and then the answers if there are any; or a single column
    split: list[str]  # what says whether each row is trained on, if anything does


def _operands_in(header: list[str]) -> list[int]:
    return next(([header.index(a), header.index(b)] for a, b in OPERANDS if a in header and b in header), [])


class Listing(NamedTuple):
    header: list[str]  # in lower case; empty if there is none
    rows: Grid

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """Without the titles, the notes and the empty rows."""
        rows, repeated, width = [row for row in grid if any(row)], repeated_cells(grid), usual_length(grid)

        def is_own(row: list[str]) -> bool:
            filled = list(filter(None, row))
            known = sum(cell in repeated or is_number(cell) for cell in filled)
            has_rare_names = known and len(filled) == 3 and not any(map(is_number, filled))
            has_a_slip = len(filled) == width and any(is_number(cell) and cell in repeated for cell in filled)
            is_known = known > 1 or known == len(filled)
            return not NOTE.fullmatch(filled[0]) and bool(is_known or has_rare_names or has_a_slip)

        first = next((i for i in range(len(rows)) if is_own(rows[i])), 0)
        last = next((i for i in reversed(range(len(rows))) if is_own(rows[i])), len(rows) - 1)
        return cls([cell.casefold() for cell in rows[first - 1]] if first else [], rows[first : last + 1])

    @property
    def is_table(self) -> bool:
        """Whether these are a table's triples. A square has at most one row more than it has columns."""
        rows, width = self.rows, usual_length(self.rows)
        symbols = {cell.casefold() for cell in set().union(*rows)}
        if _operands_in(self.header) and symbols.isdisjoint(filter(None, self.header)):  # or else they label a square
            return len(rows) != width or any(set(row) != set(rows[0]) for row in rows)
        if (len(rows), width) == (4, 3):  # of two elements, or else a square under its header
            return all(rows[0]) and len(symbols) == 2
        return len(rows) > width + 1

    def _with_header(self) -> "Listing":
        """The first row may be a header that looks like an entry, as pandas's 0,1 does."""
        first, rest = [cell.casefold() for cell in self.rows[0]], self.rows[1:]
        counts = list(filter(None, first)) == counting(0, sum(map(bool, first)))
        if not rest or _operands_in(self.header) or not (counts or _operands_in(first)):
            return self
        recurs = any(row[:2] == self.rows[0][:2] for row in rest)
        if recurs or (not first[0] and rest[0][0]) or not (counts or set(self.rows[0]) <= set(chain(*rest))):
            return Listing(first, rest)
        keys = [[(len(cell), cell) for cell in row[:2]] for row in self.rows]
        if self.header or (counts and all(a < b for a, b in pairwise(keys))):
            return self
        problem = f"its first row, {','.join(self.rows[0])}, could be a header or an entry"
        raise ValueError(f"{problem}; give it a header such as left,right,result, or index for a single column")

    def columns(self) -> Columns:
        """By their names, or else in their order. Row numbers, signs and remarks are left out."""
        header, rows = self._with_header()
        columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
        if len(header) == len(columns) - 1 and columns[0] == counting(1, len(rows)):
            header = ["", *header]  # R leaves the corner out
        names = (header + [""] * len(columns))[: len(columns)]
        split = [i for i, x in enumerate(columns) if names[i] in SPLITS or {y.lower() for y in set(x)} <= PARTS.keys()]
        split = split if len(columns) > 1 else []
        shared = repeated_cells(columns)
        usable = [i for i, column in enumerate(columns) if i not in split and _holds_elements(column, shared)]
        if len(usable) > 1 and are_distinct(columns[usable[0]]):
            named = names[usable[0]] in ROW_NUMBERS and any(names[usable[0] + 1 :])
            counts = len(usable) > 3 and columns[usable[0]] in (counting(0, len(rows)), counting(1, len(rows)))
            usable = usable[1:] if named or counts else usable
        chosen = _chosen(names, usable, f"{len(rows):,} rows of {len(usable)} entries")
        if short := [row for row in rows if len(row) <= max(chosen)]:
            raise ValueError(f"its row {','.join(short[0])[:60]!r} has fewer entries than the others")
        return Columns([columns[i] for i in chosen], columns[split[0]] if split else [])


def _holds_elements(column: list[str], shared: set[str]) -> bool:
    counts = {cell: count for cell, count in Counter(column).items() if not is_unknown(cell)}
    return 4 * sum(count for cell, count in counts.items() if cell in shared or is_number(cell)) > sum(counts.values())


def _chosen(names: list[str], usable: list[int], shape: str) -> list[int]:
    operands = _operands_in(names)
    answer = [names.index(name) for name in ANSWERS if name in names and names.index(name) not in operands][:1]
    rest = [i for i in usable if i not in operands + answer]
    chosen = operands + (answer or rest) if operands else rest + answer
    if not 0 < len(chosen) <= 3:
        problem = f"it has {shape}, so it is not square, and no list of a, b and their answer either"
        raise ValueError(f"{problem}; if it is a list, call those columns a, b and c")
    return chosen


def _refuse_slips(a: list[str], b: list[str], c: list[str], symbols: Counter[str]) -> None:
    """A symbol that is mistyped would become one more element."""
    operands = {*a, *b}
    one_sided = {cell for cell in set(a) ^ set(b) if is_unknown(cell)}
    numbered = 2 * sum(count for cell, count in symbols.items() if is_number(cell)) > symbols.total()
    dense = statistics.median(symbols.values()) >= COMMON and len(symbols.keys() - operands) <= 2
    once = {cell for cell, count in symbols.items() if count == 1 and (dense or (numbered and not is_number(cell)))}
    unrelated = set() if operands.intersection(c) else symbols.keys() - operands
    slips = one_sided | once | unrelated | ({""} & operands)
    for x, y, z in zip(a, b, c, strict=True) if slips else ():
        if found := [cell for cell in ((x, y) if is_unknown(z) else (x, y, z)) if cell in slips]:
            raise ValueError(f"it has {x}·{y} = {z}, where {found[0] or 'a blank'} is none of its elements")


def _elements(symbols: list[str], is_whole: bool) -> list[str]:
    """Names as they first occur, and numbers in ascending order. A part of a table may skip a few numbers."""
    if not all(map(is_number, symbols)):
        return symbols
    low, *_, high = ascending = sorted(map(int, symbols))
    skips_a_few = not is_whole and low >= 0 and 2 * len(ascending) > high
    return list(map(str, range(min(low, 1), high + 1) if skips_a_few else ascending))


def table_of(entries: list[list[str]]) -> Table:
    """From the columns of a, of b and of their answers.

    >>> labels, elements = table_of([["1", "1", "2"], ["1", "2", "2"], ["1", "2", "?"]])
    >>> labels.tolist(), elements
    ([[0, 1], [-1, -1]], ['1', '2'])
    """
    shape = f"it is not square: it has {len(entries[0]):,} rows of {len(entries)} entries"
    if len(entries) != 3:
        raise ValueError(f"{shape}, and a list needs a, b and their answer")
    if len(entries[0]) > 3 and all(map(are_distinct, entries)):
        raise ValueError(f"{shape}, which look like the first columns of a table, and not like a list")
    a, b, c = entries
    operands = {*a, *b}
    symbols = Counter(chain(a, b, (cell for cell in c if cell in operands or not is_unknown(cell))))
    _refuse_slips(a, b, c, symbols)
    check_size(len(symbols))
    elements = _elements(list(symbols), is_whole=len(set(zip(a, b, strict=True))) == len(symbols) ** 2)
    check_size(n := len(elements))
    index = {name: i for i, name in enumerate(elements)}
    rows, columns, answers = (np.array([index.get(cell, LEFT_OUT) for cell in column]) for column in entries)
    labels, known = np.full((n, n), LEFT_OUT), answers != LEFT_OUT
    labels[rows[known], columns[known]] = answers[known]
    if (clashes := known & (labels[rows, columns] != answers)).any():
        i = clashes.argmax()
        raise ValueError(f"it gives {a[i]}·{b[i]} both as {c[i]} and as {elements[labels[rows[i], columns[i]]]}")
    return Table(labels, elements)
