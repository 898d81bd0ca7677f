"""From a user's inputs and targets, as a CSV, as equations or as arrays, to their distinct rows."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from jaxtyping import Bool, Int

from canonrep_jax import parsing
from canonrep_jax.tasks.array_files import arrays_in, holds_arrays, read_content, real_array
from canonrep_jax.tasks.cells import MAX_NAME, NO_ROW, equation, is_number, is_unknown, tidied
from canonrep_jax.tasks.examples import MAX_LENGTH, MAX_SAMPLES, MAX_TEST_LENGTH
from canonrep_jax.tasks.groups import MAX_ORDER
from canonrep_jax.tasks.table_files import typing_errors
from canonrep_jax.tasks.user_data import COLUMNS, Rows, UserData, as_keys, is_stored

MAX_BYTES = 2**31
MEMORY_PER_BYTE = 5  # of the file, at the peak of reading it
MAX_SYMBOLS = 2**14  # distinct ones
MAX_SYMBOL_LENGTH = 100  # characters
MAX_ENTRIES = 2**30  # the rows times the longest input
MAX_HEADER = 2**17  # characters
MAX_OTHER_LINES = 100  # titles above the header
DELIMITERS = ",;\t|"

# A list or a tuple as Python or NumPy prints it. "[ ( ) ]" and "(1,2) (1,3)" are plain symbols.
QUOTED = r"""'[^']*'|"[^"]*\""""
NUMPY = r"np\.\w+\(([^()]*)\)"  # a scalar in a list, as in np.int64(3)
ITEMS = rf"""(?:{NUMPY}|{QUOTED}|[^\[\]()'"])*+"""
LIST = re.compile(rf"\[{ITEMS}(?<!\s)\]|\((?=.*(, |,\)$)){ITEMS}\)")
ITEM = re.compile(rf"{QUOTED}|[^\s,]+")
NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|err:\d+|#?n/a|<na>|nan|-?inf(inity)?|\.\.\.", re.I)
STRAY_PUNCTUATION = re.compile(r"[^()\[\]]*[,;].*|[(\[][^)\]]+|[^(\[]+[)\]]")

Cells = tuple[int, str, str]  # a row's line, input and target
Symbols = tuple[int, list[str], list[str]]  # the same, split


class Column(dict[str, int]):
    """The inputs or the targets. Symbols are numbered as they come, so an entry takes two bytes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries = array("h")
        self.lines = array("i")  # of each row, in the file
        self.widths = array("i")
        self.first_seen: dict[str, tuple[int, int, int]] = {}  # the line, column and position

    def __missing__(self, symbol: str) -> int:
        if len(self) == MAX_SYMBOLS:
            raise ValueError(f"the {self.name}s are over the limit of {MAX_SYMBOLS:,} distinct symbols")
        if len(symbol) > MAX_SYMBOL_LENGTH:
            raise ValueError(f"a symbol of the {self.name} is over the limit of {MAX_SYMBOL_LENGTH} characters")
        self[symbol] = len(self)
        return self[symbol]

    def add(self, symbols: list[str], line: int) -> None:
        if not symbols:
            raise ValueError(f"the {self.name} is empty")
        self.widths.append(len(symbols))
        self.lines.append(line)
        self.entries.fromlist(list(map(self.__getitem__, symbols)))
        if len(self) > len(self.first_seen):
            for position, symbol in enumerate(symbols, 1):
                self.first_seen.setdefault(symbol, (line, COLUMNS.index(self.name), position))

    def by_row(self, codes: Int[np.ndarray, " symbols"], filler: int | None = None) -> Int[np.ndarray, "rows width"]:
        """Translate the entries into these codes. Fill a shorter row up with the filler, or with its last entry."""
        entries = codes[np.frombuffer(self.entries, np.int16)]
        widths = np.frombuffer(self.widths, np.int32)
        rows = np.empty((len(widths), widths.max()), codes.dtype)
        rows[:] = entries[widths.cumsum() - 1, None] if filler is None else filler
        rows[np.arange(widths.max()) < widths[:, None]] = entries
        return rows

    def refuse_odd_row(self, odd: Bool[np.ndarray, " rows"], like: int, advice: str) -> None:
        if odd.any():
            row = int(odd.argmax())
            problem = f"line {self.lines[row]}: the {self.name} ends at position {self.widths[row]}"
            raise ValueError(f"{problem}, but that of line {self.lines[like]} at {self.widths[like]}; {advice}")


def _text(path: Path) -> str:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**30} GiB")
    if (memory := MEMORY_PER_BYTE * size) > psutil.virtual_memory().total:
        raise ValueError(f"reading it takes about {memory / 2**30:.1f} GiB, more than this machine has")
    text = parsing.text_of(path)
    if (text.count("\n") or text.count("\r")) > MAX_SAMPLES + MAX_OTHER_LINES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} rows")
    return text


def _header(lines: Iterator[str]) -> tuple[int, str, list[str], list[int]] | None:
    """Find the header's line, its delimiter, its cells, and the places of the input and the target."""
    for number, line in enumerate(islice(lines, MAX_OTHER_LINES), 1):
        for delimiter in DELIMITERS:
            reader = csv.reader([line[:MAX_HEADER]], delimiter=delimiter, skipinitialspace=True)
            cells = next(reader, [])
            names = [cell.strip().lower().removesuffix("s") for cell in cells]
            if "input" in names and "target" in names:
                if names.count("input") + names.count("target") > 2:
                    raise ValueError(f"line {number} names the column input or target twice")
                return number, delimiter, cells, [names.index(name) for name in COLUMNS]
    return None


def _without_header(line: str) -> list[str]:
    """Split an equation, or an input and a target that have a tab between them."""
    *left, answer = equation(line) if len(line) <= MAX_NAME else [line]
    return [" ".join(left), answer] if left else line.strip().split("\t")


def _headless_cells(lines: Iterable[str]) -> Iterator[Cells]:
    for number, line in enumerate(lines, 1):
        if NO_ROW.match(line):
            continue
        if len(cells := _without_header(line)) != 2:
            problem = f"line {number} is neither an equation, nor an input and a target with a tab between them"
            raise ValueError(f"it needs a header that names the columns input and target, since {problem}")
        yield number, cells[0], cells[1]


def _cells(text: str) -> Iterator[Cells]:
    """Yield each row's line, input and target. Skip empty rows, code fences and repeated headers."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # smaller than a StringIO
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not (found := _header(lines)):
        lines.seek(0)
        yield from _headless_cells(lines)
        return
    header_line, delimiter, header, (input_place, target_place) = found
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if len(cells) != len(header):
                if "".join(cells[len(header) :]).strip():
                    raise ValueError(f"line {line} has {len(cells)} cells, but the header has {len(header)}")
                cells += [""] * len(header)
            if cells != header and "".join(cells).strip("` \t\xa0"):
                yield line, cells[input_place], cells[target_place]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} is no row of a CSV ({error}); check its quotes") from None


def symbols_in(cell: str) -> list[str]:
    """Split a cell at its spaces, or into its items if it is a list.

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


def _rows_of_arrays(content: object) -> Iterator[Symbols]:
    """Yield the rows of the arrays `inputs` and `targets`, which count as lines."""
    arrays = {name.lower().removesuffix("s"): x for name, x in arrays_in(content).items()}
    if not set(COLUMNS) <= arrays.keys():
        raise ValueError(f"it needs the arrays inputs and targets, and has {', '.join(arrays_in(content)) or 'none'}")
    inputs, targets = (arrays[name] for name in COLUMNS)
    if len(inputs) != len(targets):
        raise ValueError(f"it has {len(inputs):,} inputs, but {len(targets):,} targets")
    if len(inputs) > MAX_SAMPLES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} rows")
    in_numpy = (x if isinstance(x, list | tuple) else real_array(x) for x in (inputs, targets))
    for line, row in enumerate(zip(*in_numpy, strict=True), 1):
        if max(map(np.ndim, row)) > 1:
            raise ValueError("its arrays need a row of numbers for each word, and no further axis")
        word, target = (list(map(str, np.ravel(cell).tolist())) for cell in row)
        yield line, word, target


def _check_row(length: int, answers: int, longest: int) -> None:
    if length > longest:
        raise ValueError(f"the input has {length:,} symbols, over the limit of {longest:,}")
    if length and answers > 1 and answers != length:
        raise ValueError(f"the target has {answers} symbols, but it needs one, or one for each of the input's {length}")


def _columns(rows: Iterable[Symbols], longest: int) -> tuple[Column, Column]:
    inputs, targets = map(Column, COLUMNS)
    for line, word, target in rows:
        try:
            _check_row(len(word), len(target), longest)
            inputs.add(word, line)
            targets.add(target, line)
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    if not inputs.lines:
        raise ValueError("it has no rows")
    lengths, answers = (np.frombuffer(column.widths, np.int32) for column in (inputs, targets))
    if len(lengths) * int(lengths.max()) > MAX_ENTRIES:
        raise ValueError(f"its rows times its longest input are over the limit of {MAX_ENTRIES:,} symbols")
    first = int(np.argmax(lengths > 1))
    expected = lengths if answers[first] > 1 else 1
    targets.refuse_odd_row(answers != expected, first, "give all rows the last answer alone, or one for each position")
    return inputs, targets


def _natural_order(symbol: str) -> tuple[int, int] | tuple[int, str, str]:
    """Sort numbers by their value, and then names, with any numbers in them by value too.

    >>> sorted(["g10", "10", "g9", "-1", "9"], key=_natural_order)
    ['-1', '9', '10', 'g9', 'g10']
    """
    if is_number(symbol):
        return 0, int(symbol)
    return 1, re.sub(r"\d+", lambda number: number[0].zfill(MAX_SYMBOL_LENGTH), symbol), symbol


def _marks_among_numbers(symbols: Collection[str], are_targets: bool) -> set[str]:
    """Find the marks for a missing value. A sign may be an input, but a lone -100 is no target."""
    numbers = sorted(map(int, filter(is_number, symbols)))
    marks = {x for x in symbols if numbers and is_unknown(x) and (x.isalpha() or are_targets)} - {"-1"}
    is_lone = len(numbers) > 2 and numbers[0] < 0 <= numbers[1] and numbers[-1] != -numbers[0]
    return marks | {str(numbers[0])} if are_targets and is_lone else marks


def _refuse_stray_symbols(column: Column, tidy: dict[str, str]) -> None:
    """Refuse a missing value, a piece of a broken list or a typing error as a class or a token."""
    counts = Counter[str]()
    for symbol, count in zip(column, np.bincount(column.entries).tolist(), strict=True):
        counts[tidy[symbol]] += count
    marks = _marks_among_numbers(counts, column.name == "target")
    typos = typing_errors(counts)
    for symbol, (line, _, _) in column.first_seen.items():
        if NO_VALUE.fullmatch(name := tidy[symbol]) or name in marks:
            problem = "which stands for a missing value; mend the row, or delete it"
        elif len(name) > 1 and STRAY_PUNCTUATION.fullmatch(name):
            problem = "which is no symbol; put spaces between symbols, or write a whole list such as [3, 1, 4]"
        elif name in typos:
            problem = "which occurs nowhere else; mend it, or if it is meant, repeat the row"
        else:
            continue
        raise ValueError(f"line {line}: the {column.name} has {symbol!r}, {problem}")


def _check_for_training(inputs: Column, targets: Column, tidy: dict[str, str]) -> None:
    """Refuse what looks like a mistake. A test file needs no such checks, since the run tells its symbols."""
    lengths = np.frombuffer(inputs.widths, np.int32)
    if lengths.max() == 1:
        problem = "the input is a single symbol, but it needs two or more, with spaces between them"
        raise ValueError(f"line {inputs.lines[0]}: {problem}")
    usual = int(np.argmax(lengths == np.bincount(lengths).argmax()))
    if (is_other := lengths != lengths[usual]).sum() == 1:
        inputs.refuse_odd_row(is_other, usual, "mend it, or if it is meant, repeat the row")
    _refuse_stray_symbols(inputs, tidy)
    _refuse_stray_symbols(targets, tidy)
    if not 2 <= (classes := len({tidy[symbol] for symbol in targets})) <= MAX_ORDER:
        raise ValueError(f"its targets need from 2 to {MAX_ORDER:,} distinct symbols, not {classes:,}")


def _distinct_rows(given: Iterable[Symbols], is_test: bool) -> Rows:
    """Number the symbols with the classes first, and keep one row for each input."""
    inputs, targets = _columns(given, MAX_TEST_LENGTH if is_test else MAX_LENGTH)
    tidy = tidied({*inputs, *targets})
    if not is_test:
        _check_for_training(inputs, targets, tidy)
    in_inputs = {tidy[symbol] for symbol in inputs}
    classes = {tidy[symbol] for symbol in targets}
    symbols = sorted(classes, key=_natural_order) + sorted(in_inputs - classes, key=_natural_order)
    index = {symbol: i for i, symbol in enumerate(symbols)}
    has_filler = len(set(inputs.widths)) > 1
    dtype = np.min_scalar_type(len(symbols) - 1 + has_filler).newbyteorder(">")
    input_codes, target_codes = (np.array([index[tidy[x]] for x in column], dtype) for column in (inputs, targets))
    words = inputs.by_row(input_codes, len(symbols) if has_filler else None)
    answers = targets.by_row(target_codes)

    _, kept, which = np.unique(as_keys(words), return_index=True, return_inverse=True)
    if (differs := as_keys(answers) != as_keys(answers)[kept[which]]).any():
        row = differs.argmax()
        lines = f"lines {inputs.lines[kept[which[row]]]} and {inputs.lines[row]}"
        raise ValueError(f"{lines} have the same input, but different targets")

    places = [(place, tidy[x]) for column in (inputs, targets) for x, place in column.first_seen.items()]
    earliest = {symbol: place for place, symbol in sorted(places, reverse=True)}
    return Rows(
        words[kept],
        answers[kept],
        symbols=np.array(symbols),
        in_inputs=np.array([symbol in in_inputs for symbol in symbols]),
        first_seen=np.array([earliest[symbol] for symbol in symbols]),
    )


def read(value: object, setting: str = "data") -> UserData:
    """Read sequences from a file, from a dict of `inputs` and `targets`, or as a run folder has stored them."""
    if isinstance(value, UserData):
        return value
    if is_stored(value):
        return UserData.from_stored(value)
    is_test = setting == "test_data"
    if isinstance(value, Mapping):
        return UserData.of("arrays", _distinct_rows(_rows_of_arrays(value), is_test))
    if isinstance(value, tuple | list):
        raise ValueError('give a file, or arrays as {"inputs": ..., "targets": ...}')
    path = parsing.path(value)
    content = read_content(setting, path) if holds_arrays(path) else None
    with parsing.reading(path):
        if content is None:
            rows = ((line, symbols_in(word), symbols_in(target)) for line, word, target in _cells(_text(path)))
            return UserData.of(str(path), _distinct_rows(rows, is_test))
        return UserData.of(str(path), _distinct_rows(_rows_of_arrays(content), is_test))
