"""From a user's CSV of sequences, with the columns `input` and `target`, to its distinct rows."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.tasks import table_files
from canonrep_jax.tasks.cells import is_number, is_unknown, tidied
from canonrep_jax.tasks.examples import MAX_LENGTH, MAX_SAMPLES
from canonrep_jax.tasks.groups import MAX_ORDER
from canonrep_jax.tasks.user_data import Rows, UserData, as_keys, is_stored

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


def read_sequences(text: str, max_length: int) -> Sequences:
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


MAX_BYTES = 2**31
MEMORY_PER_BYTE = 5  # of the file, at the peak of reading it
NO_VALUE = re.compile(
    r"#[A-Z/0]+[!?]|err:\d+|#?n/a|<na>|nan|-?inf(inity)?|\.\.\.", re.I
)  # as programs write an error or a gap
STRAY_PUNCTUATION = re.compile(r"[^()\[\]]*[,;].*|[(\[][^)\]]+|[^(\[]+[)\]]")

Place = tuple[int, int, int]  # a line, a column and a position


def _text(path: Path) -> str:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**30} GiB")
    if MEMORY_PER_BYTE * size > psutil.virtual_memory().total:
        raise ValueError(f"reading it takes about {MEMORY_PER_BYTE * size / 2**30:.1f} GiB, more than this machine has")
    text = parsing.text_of(path)
    if (text.count("\n") or text.count("\r")) > MAX_SAMPLES + MAX_OTHER_LINES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} rows")
    return text


def natural_order(symbol: str) -> tuple[Any, ...]:
    """Numbers by their value, and then names, with any numbers in them by value too.

    >>> sorted(["g10", "10", "g9", "-1", "9"], key=natural_order)
    ['-1', '9', '10', 'g9', 'g10']
    """
    if is_number(symbol):
        return 0, int(symbol)
    return 1, re.sub(r"\d+", lambda number: number[0].zfill(MAX_SYMBOL_LENGTH), symbol), symbol


def _first_seen(found: Sequences, tidy: dict[str, str]) -> dict[str, Place]:
    """A column numbers its symbols as they come, so each is first seen where the highest number so far reaches it."""
    places: list[tuple[Place, str]] = []
    for number, column in enumerate((found.inputs, found.targets)):
        entries = column.by_row(len(found.lines))
        rows = np.searchsorted(np.maximum.accumulate(entries.max(axis=1)), np.arange(len(column)))
        for (symbol, code), row in zip(column.items(), rows, strict=True):
            position = int((entries[row] == code).argmax()) + 1
            places.append(((int(found.lines[row]), number, position), tidy[symbol]))
    return {symbol: place for place, symbol in sorted(places, reverse=True)}


def _distinct(
    inputs: Int[np.ndarray, "rows length"], targets: Int[np.ndarray, "rows answers"], lines: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " distinct"]:
    """The first row of each input, in the inputs' order."""
    _, firsts, which = np.unique(as_keys(inputs), return_index=True, return_inverse=True)
    earlier, answers = firsts[which], as_keys(targets)
    if (differs := answers != answers[earlier]).any():
        row = differs.argmax()
        raise ValueError(f"lines {lines[earlier[row]]} and {lines[row]} have the same input, but different targets")
    return firsts


def _marks_among_numbers(symbols: Collection[str], are_targets: bool) -> set[str]:
    """Those for a missing value. In an input a sign may be a token, and among targets a lone -1 or -100 is no class."""
    numbers = sorted(map(int, filter(is_number, symbols)))
    marks = {x for x in symbols if numbers and is_unknown(x) and (x.isalpha() or are_targets)} - {"-1"}
    is_lone = len(numbers) > 2 and numbers[0] < 0 <= numbers[1] and numbers[-1] != -numbers[0]
    return marks | {str(numbers[0])} if are_targets and is_lone else marks


def _refuse_stray_symbols(column: Column, lines: Int[np.ndarray, " rows"], tidy: dict[str, str]) -> None:
    """A missing value, a piece of a broken list or a slip of the keys would become one more class or token."""
    entries, counts = column.by_row(len(lines)), Counter[str]()
    for symbol, count in zip(column, np.bincount(entries.reshape(-1)).tolist(), strict=True):
        counts[tidy[symbol]] += count
    marks, slips = _marks_among_numbers(counts, column.name == "target"), table_files.slips(counts)
    for symbol, code in column.items():
        if NO_VALUE.fullmatch(name := tidy[symbol]) or name in marks:
            problem = "which stands for a missing value; mend the row, or delete it"
        elif len(name) > 1 and STRAY_PUNCTUATION.fullmatch(name):
            problem = "which is no symbol; put spaces between symbols, or write a whole list such as [3, 1, 4]"
        elif name in slips:
            problem = "which occurs nowhere else; mend it, or if it is meant, repeat the row"
        else:
            continue
        line = lines[(entries == code).any(axis=1).argmax()]
        raise ValueError(f"line {line}: the {column.name} has {symbol!r}, {problem}")


def _rows(found: Sequences) -> Rows:
    tidy = tidied({*found.inputs, *found.targets})
    for column in (found.inputs, found.targets):
        _refuse_stray_symbols(column, found.lines, tidy)
    in_inputs = {tidy[symbol] for symbol in found.inputs}
    classes = {tidy[symbol] for symbol in found.targets}
    if not 2 <= len(classes) <= MAX_ORDER:
        raise ValueError(f"its targets need from 2 to {MAX_ORDER:,} distinct symbols, not {len(classes):,}")
    symbols = [*sorted(classes, key=natural_order), *sorted(in_inputs - classes, key=natural_order)]
    index = {symbol: i for i, symbol in enumerate(symbols)}
    dtype = np.min_scalar_type(len(symbols) - 1).newbyteorder(">")

    def coded(column: Column) -> Int[np.ndarray, "rows width"]:
        return np.array([index[tidy[symbol]] for symbol in column], dtype)[column.by_row(len(found.lines))]

    inputs, targets = coded(found.inputs), coded(found.targets)
    kept, places = _distinct(inputs, targets, found.lines), _first_seen(found, tidy)
    return Rows(
        inputs[kept],
        targets[kept],
        symbols=np.array(symbols),
        in_inputs=np.array([symbol in in_inputs for symbol in symbols]),
        first_seen=np.array([places[symbol] for symbol in symbols]),
    )


def read(value: Any) -> UserData:
    """From a file, or as a folder has stored it."""
    if isinstance(value, UserData):
        return value
    if is_stored(value):
        return UserData.from_stored(value)
    path = parsing.path(value)
    try:
        rows = _rows(read_sequences(_text(path), MAX_LENGTH))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return UserData.of(str(path), rows)
