"""From a user's file of sequences to its distinct rows."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.tasks.groups.families import MAX_ORDER
from canonrep_jax.tasks.text import cells, columns, sequences
from canonrep_jax.tasks.user_data import Rows, UserData, as_keys, is_stored
from canonrep_jax.tasks.words import MAX_LENGTH, MAX_SAMPLES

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
    if (text.count("\n") or text.count("\r")) > MAX_SAMPLES + sequences.MAX_OTHER_LINES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} rows")
    return text


def natural_order(symbol: str) -> tuple[Any, ...]:
    """Numbers by their value, and then names, with any numbers in them by value too.

    >>> sorted(["g10", "10", "g9", "-1", "9"], key=natural_order)
    ['-1', '9', '10', 'g9', 'g10']
    """
    if cells.is_number(symbol):
        return 0, int(symbol)
    return 1, re.sub(r"\d+", lambda number: number[0].zfill(sequences.MAX_SYMBOL_LENGTH), symbol), symbol


def _first_seen(found: sequences.Sequences, tidy: dict[str, str]) -> dict[str, Place]:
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
    numbers = sorted(map(int, filter(cells.is_number, symbols)))
    marks = {x for x in symbols if numbers and cells.is_unknown(x) and (x.isalpha() or are_targets)} - {"-1"}
    is_lone = len(numbers) > 2 and numbers[0] < 0 <= numbers[1] and numbers[-1] != -numbers[0]
    return marks | {str(numbers[0])} if are_targets and is_lone else marks


def _refuse_stray_symbols(column: sequences.Column, lines: Int[np.ndarray, " rows"], tidy: dict[str, str]) -> None:
    """A missing value, a piece of a broken list or a slip of the keys would become one more class or token."""
    entries, counts = column.by_row(len(lines)), Counter[str]()
    for symbol, count in zip(column, np.bincount(entries.reshape(-1)).tolist(), strict=True):
        counts[tidy[symbol]] += count
    marks, slips = _marks_among_numbers(counts, column.name == "target"), columns.slips(counts)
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


def _rows(found: sequences.Sequences) -> Rows:
    tidy = cells.tidied({*found.inputs, *found.targets})
    for column in (found.inputs, found.targets):
        _refuse_stray_symbols(column, found.lines, tidy)
    in_inputs = {tidy[symbol] for symbol in found.inputs}
    classes = {tidy[symbol] for symbol in found.targets}
    if not 2 <= len(classes) <= MAX_ORDER:
        raise ValueError(f"its targets need from 2 to {MAX_ORDER:,} distinct symbols, not {len(classes):,}")
    symbols = [*sorted(classes, key=natural_order), *sorted(in_inputs - classes, key=natural_order)]
    index = {symbol: i for i, symbol in enumerate(symbols)}
    dtype = np.min_scalar_type(len(symbols) - 1).newbyteorder(">")

    def coded(column: sequences.Column) -> Int[np.ndarray, "rows width"]:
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
        rows = _rows(sequences.read(_text(path), MAX_LENGTH))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return UserData.of(str(path), rows)
