"""The columns `input` and `target` of a CSV, each cell of which is a sequence of symbols."""

import csv
import io
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

MAX_SYMBOLS = 2**14  # distinct ones
MAX_SYMBOL_LENGTH = 100  # characters
DELIMITERS = ",;\t|"
MAX_OTHER_LINES = 100  # titles above the header

# A cell as Python or NumPy prints a list or a tuple. In "[ ( ) ]" and "(1,2) (1,3)" the brackets belong to the symbols.
QUOTED = r"""'[^']*'|"[^"]*\""""
NUMPY = r"np\.\w+\(([^()]*)\)"  # a scalar in a list, as in np.int64(3)
ITEMS = rf"""(?:{NUMPY}|{QUOTED}|[^\[\]()'"])*+"""
LIST = re.compile(rf"\[{ITEMS}(?<!\s)\]|\((?=.*(, |,\)$)){ITEMS}\)")
ITEM = re.compile(rf"{QUOTED}|[^\s,]+")


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    input: int  # the number of its column
    target: int


class Column(dict[str, int]):
    """It numbers its symbols as they come, and so keeps two bytes for each entry."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries = array("h")

    def __missing__(self, symbol: str) -> int:
        if len(self) == MAX_SYMBOLS:
            raise ValueError(f"the {self.name}s are over the limit of {MAX_SYMBOLS:,} distinct symbols")
        if len(symbol) > MAX_SYMBOL_LENGTH:
            raise ValueError(f"a symbol of the {self.name} is over the limit of {MAX_SYMBOL_LENGTH} characters")
        self[symbol] = len(self)
        return self[symbol]

    def add(self, symbols: list[str]) -> None:
        self.entries.fromlist(list(map(self.__getitem__, symbols)))

    def by_row(self, rows: int) -> Int[np.ndarray, "rows width"]:
        return np.frombuffer(self.entries, np.int16).reshape(rows, -1)


class Sequences(NamedTuple):
    inputs: Column
    targets: Column
    lines: Int[np.ndarray, " rows"]  # in the file


def _header(lines: Iterator[str]) -> Header:
    """A title may stand above it."""
    for number, line in enumerate(islice(lines, MAX_OTHER_LINES), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower().removesuffix("s") for cell in cells]
            if "input" in names and "target" in names:
                if names.count("input") + names.count("target") > 2:
                    raise ValueError(f"line {number} names the column input or target twice")
                return Header(number, delimiter, cells, names.index("input"), names.index("target"))
    raise ValueError("it needs a header that names the columns input and target")


def _cells(lines: Iterator[str], header: Header) -> Iterator[tuple[int, str, str]]:
    """Each row's line, input and target. Empty rows, a code fence and the header of a joined file are passed over."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, following = len(header.cells), header.line + 1
    try:
        for cells in reader:
            line, following = following, header.line + reader.line_num + 1
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise ValueError(f"line {line} has {len(cells)} cells, but the header has {width}")
                cells += [""] * width
            if cells != header.cells and "".join(cells).strip("` \t\xa0"):
                yield line, cells[header.input], cells[header.target]
    except csv.Error as error:
        raise ValueError(f"line {following} is no row of a CSV ({error}); check its quotes") from None


def symbols_in(cell: str) -> list[str]:
    """Those between its spaces, or the items of the list that it is.

    >>> symbols_in("R U'"), symbols_in(str(["R", "U'"])), symbols_in("[ 1 10]")
    (['R', "U'"], ['R', "U'"], ['1', '10'])
    """
    cell = cell.strip()
    if not (cell.startswith(("[", "(")) and LIST.fullmatch(cell)):
        return cell.split()
    inside = re.sub(NUMPY, r"\1", cell[1:-1]) if "np." in cell else cell[1:-1]
    if "'" not in inside and '"' not in inside:
        return inside.replace(",", " ").split()
    return [item[1:-1] if item[0] in "'\"" else item for item in ITEM.findall(inside)]


def _check_first(length: int, answers: int, max_length: int) -> None:
    if length == 1:
        raise ValueError("the input is a single symbol, but it needs two or more, with spaces between them")
    if length > max_length:
        raise ValueError(f"the input has {length:,} symbols, over the limit of {max_length}")
    if length and answers > 1 and answers != length:
        raise ValueError(f"the target has {answers} symbols, but it needs one, or one for each of the input's {length}")


def _check_width(name: str, width: int, expected: int, first_line: int) -> None:
    if not width:
        raise ValueError(f"the {name} is empty")
    if width != expected:
        raise ValueError(f"the {name} ends at position {width}, but that of line {first_line} at {expected}")


def read(text: str, max_length: int) -> Sequences:
    """The first row decides the length and the number of answers."""
    file = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # a StringIO takes four bytes a character
    inputs, targets, lines = Column("input"), Column("target"), array("i")
    for line, input_cell, target_cell in _cells(file, _header(file)):
        word, target = symbols_in(input_cell), symbols_in(target_cell)
        try:
            if not lines:
                first_line, length, answers = line, len(word), len(target)
                _check_first(length, answers, max_length)
            _check_width("input", len(word), length, first_line)
            _check_width("target", len(target), answers, first_line)
            inputs.add(word)
            targets.add(target)
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        lines.append(line)
    if not lines:
        raise ValueError("it has no rows below its header")
    return Sequences(inputs, targets, np.asarray(lines))
