"""The cells of a text, as spreadsheets, GAP, Sage, Markdown and Python write it."""

import csv
import io
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from canonrep_jax import parsing
from canonrep_jax.tasks.text import equations

MAX_ORDER = 1024
MAX_BYTES = 64 * 2**20
MAX_NAME = 1000  # characters
MAX_OTHER_LINES = 100  # titles and notes
TOO_LARGE = f"it is over the limit of {MAX_ORDER} elements"
Grid = list[list[str]]

UNKNOWN = {"", "?", "??", ".", "-", "--", "–", "—", "_", "-1", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
NOTE = re.compile(r"(remarks?|notes?|comments?|sources?|totals?|sum)\W*", re.I)  # as the label of a row or a column
NO_ROW = re.compile(r'[^\S\t]*$|\s*(#\s|"?sep=|gap>|sage:|>>>|```)')  # empty lines, comments and prompts
RULE = re.compile(r"(?=.*(--|==))[\s|+:=-]*$")
NESTED = re.compile(r"(?:^|[=(:])[ \t]*(\[\s*\[|\{\s*\{)", re.M)
TUPLE = re.compile(r"^\s*\(([^()]*,[^()]*)\),?\s*$")  # a whole line, as Python prints a pair
ENCLOSED = re.compile(r'"[^"]*"|\([^()]*\)|\[[^\[\]]*\]')  # in which a comma is part of a name
NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})([.,]\d{1,20}([eE]\+?\d\d?)?|[eE]\+\d\d?)?")
INTEGER = re.compile(r"0|-?[1-9]\d{0,8}", re.A)
GUARD = re.compile(r"^'(?=[=+\-@])")  # what keeps a spreadsheet from running a name as a formula


def is_unknown(cell: str) -> bool:
    """Whether it marks a cell as unknown. A label can still make it an element's name, as -1 is a quaternion's."""
    return cell.lower() in UNKNOWN


def is_number(cell: str) -> bool:
    return bool(INTEGER.fullmatch(cell))


def counting(first: int, n: int) -> list[str]:
    return [str(first + i) for i in range(n)]


def are_distinct(labels: Sequence[str]) -> bool:
    return all(labels) and len(set(labels)) == len(labels)


def repeated_cells(lines: Iterable[Iterable[str]]) -> set[str]:
    """Those that stand in more than one of the rows or columns, as elements do and titles do not."""
    counts = Counter(cell for line in lines for cell in set(line))
    return {cell for cell, count in counts.items() if cell and count > 1}


def usual_length(rows: Grid) -> int:
    return Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]


def text_in(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**20} MiB")
    return parsing.text_of(path)


def cells_of(text: str) -> Grid:
    """With the titles, the notes and the empty cells, so the rows may differ in length.

    >>> cells_of("My table\\n0;1,00\\n'-i;")
    [['My table'], ['0', '1'], ['-i', '']]
    """
    text = re.sub(r"\\\r?\n", "", text)  # GAP wraps a long line anywhere, even inside a number
    grid = _split([line for line in text.splitlines() if not NO_ROW.match(line)])
    tidy = {cell: _tidy(cell) for cell in set().union(*grid)}
    if not any(tidy.values()):
        raise ValueError("it is empty")
    if max(map(len, tidy)) > MAX_NAME:
        raise ValueError(f"a cell is over the limit of {MAX_NAME:,} characters")
    return _whole_numbers([[tidy[cell] for cell in row] for row in grid])


def tidied(symbols: Iterable[str]) -> dict[str, str]:
    """Each as `cells_of` would give it, so that 3.0 is 3."""
    given = list(symbols)
    tidy = list(map(_tidy, given))
    return dict(zip(given, _whole_numbers([tidy, tidy])[0], strict=True))


def _tidy(cell: str) -> str:
    words = unicodedata.normalize("NFC", cell).replace("−", "-").split()
    return GUARD.sub("", " ".join(words))


def _split(lines: list[str]) -> Grid:
    unruled = [line for line in lines if not RULE.match(line)]
    if not unruled:
        return []
    if equations.are_equations(unruled):
        return equations.rows_of(unruled)
    if len(unruled) < len(lines) and any("|" in line for line in unruled):
        return _between_bars(unruled)
    if NESTED.search("\n".join(lines[:MAX_OTHER_LINES])[:10_000]):
        return _nested_lists(" ".join(lines))
    return _delimited([TUPLE.sub(r"\1", line) for line in unruled])


def _between_bars(lines: list[str]) -> Grid:
    """Markdown has a bar between any two cells. GAP and Sage have one, after the rows' labels."""
    bars = Counter(line.count("|") for line in lines if "|" in line).most_common(1)
    if bars[0][0] > 1:
        cells = (re.split(r"(?<!\\)\|", re.sub(r"^\s*\|(.*)\|\s*$", r"\1", line)) for line in lines if "|" in line)
        return [[re.sub(r"^(\*\*|`)(.+)\1$", r"\2", cell.strip()).replace(r"\|", "|") for cell in row] for row in cells]
    rows = [line.partition("|") for line in lines]
    if not any(len(label.split()) > 1 for label, bar, _ in rows if bar):
        return [line.replace("|", " ").split() for line in lines]
    # Names such as "<identity> of ..." have spaces, but GAP makes every column as wide as the labels' column.
    return [[x, *(rest[i : i + len(x)] for i in range(1, len(rest), len(x)))] for x, bar, rest in rows if bar and x]


def _nested_lists(text: str) -> Grid:
    """A list of rows. The names in it may be quoted, or be permutations such as (1,2)."""
    grid = []
    for found in re.finditer(r"[\[{]([^\[\]{}]*)[\]}]", text):
        if span := re.fullmatch(r"\s*(\d{1,3})\s*\.\.\s*(\d{1,4})\s*", found[1]):  # GAP's range
            grid.append(list(map(str, range(int(span[1]), int(span[2]) + 1))))
        else:
            names = re.findall(r"""'[^']*'|"[^"]*"|(?:\([^()]*\)|[^\s,])+""", found[1])
            grid.append([name.strip("'\"") for name in names])
        if len(grid) > MAX_ORDER + 1 < len(grid[-1]):
            raise ValueError(TOO_LARGE)
    return grid


def _delimiter(lines: list[str]) -> str:
    """The first that most lines have. Where a later one makes several columns, a single one is part of a remark."""
    middle = max((len(lines) - equations.SAMPLE) // 2, 0)
    sample = [ENCLOSED.sub("x", line) for line in lines[middle : middle + equations.SAMPLE]]
    columns = {x: 1 + statistics.median_high(line.count(x) for line in sample) for x in "\t;,"}
    for least in (3, 2) if len(lines) > 3 else (2,):
        if enough := [x for x, count in columns.items() if count >= least]:
            return enough[0]
    return " "


def _delimited(lines: list[str]) -> Grid:
    delimiter = _delimiter(lines)
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    return list(csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True))


def _whole_numbers(grid: Grid) -> Grid:
    """A spreadsheet may write 3 as 3.0, 3,00 or 3.0E+00. But 012 is a name, and so is 1,0 in a table that has 0,1."""
    values = {cell: Decimal(cell.replace(",", ".")) for cell in set().union(*grid) if NUMBER.fullmatch(cell)}
    plain = {cell: str(int(value)) for cell, value in values.items() if value == int(value)}
    has_fractions = repeated_cells(grid) & (values.keys() - plain.keys())
    return grid if has_fractions else [[plain.get(cell, cell) for cell in row] for row in grid]
