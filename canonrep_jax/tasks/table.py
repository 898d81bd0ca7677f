"""A user's own table, from a file or an array, in a form that config.json can keep."""

import base64
import csv
import hashlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int, Shaped

from canonrep_jax import parsing
from canonrep_jax.tasks import array_files, cells, table_files
from canonrep_jax.tasks.formulas import LEFT_OUT
from canonrep_jax.tasks.groups import Group, broken_axiom, generators, table_from_columns


def pack(array: Shaped[np.ndarray, "rows columns"]) -> str:
    """Its shape, then its entries as little-endian 16-bit integers, through zlib and Base64."""
    data = base64.b64encode(zlib.compress(array.astype("<i2").tobytes())).decode()
    return "{}x{}:{}".format(*array.shape, data)


def unpack(text: str) -> Int[np.ndarray, "rows columns"]:
    size, _, data = text.partition(":")
    shape = tuple(map(int, size.split("x")))
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(data), 2 * math.prod(shape))
    except zlib.error as error:
        raise ValueError(f"its stored entries are damaged ({error})") from None
    return np.frombuffer(content, "<i2").reshape(shape).astype(int)


def digest(text: str) -> str:
    """Of the entries, since another zlib may compress them differently."""
    return hashlib.sha256(unpack(text).astype("<i2").tobytes()).hexdigest()[:8]


PREFIX = "table:"  # how the task of such a table begins


@dataclass(frozen=True)
class UserTable:
    """Of a group's table, only its generators' `columns` are kept, which give the rest. Any other keeps its `cells`."""

    file: str  # its path, as it was given
    elements: tuple[str, ...] = field(repr=False)
    columns: tuple[tuple[int, tuple[int, ...]], ...] = field(default=(), repr=False)
    cells: str = field(default="", repr=False)

    def __str__(self) -> str:
        return Path(self.file).name

    @classmethod
    def of(cls, file: str | None, labels: Int[np.ndarray, "n n"], elements: tuple[str, ...]) -> Self:
        """An array has no file, and goes by a digest of its entries."""
        if (labels == LEFT_OUT).all():
            raise ValueError("every cell is empty")
        file = file or f"table {digest(pack(labels))}"
        if _why_no_group(labels, elements):
            return cls(file, elements, cells=pack(labels))
        return cls(file, elements, tuple((g, tuple(labels[:, g].tolist())) for g in generators(labels)))

    @cached_property
    def identity(self) -> str:
        """It depends on the products alone, and not on the file's name or form."""
        hashed = digest(self.cells) if self.cells else hashlib.sha256(repr(self.columns).encode()).hexdigest()
        return hashed[:8]

    @property
    def task(self) -> str:
        return f"{PREFIX}{len(self.elements)}-{self.identity}"

    def labels(self) -> Int[np.ndarray, "n n"]:
        return unpack(self.cells) if self.cells else table_from_columns(dict(self.columns))

    def group(self) -> Group | None:
        return None if self.cells else Group(self.labels(), np.array(self.elements))

    def why_no_group(self) -> str | None:
        return _why_no_group(self.labels(), self.elements)

    def stored(self) -> dict[str, Any]:
        columns = {str(g): " ".join(map(str, column)) for g, column in self.columns}
        products = {"cells": self.cells} if self.cells else {"columns": columns}
        return {"file": self.file, "elements": list(self.elements), **products}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        columns = tuple((int(g), tuple(map(int, column.split()))) for g, column in stored.get("columns", {}).items())
        return cls(stored["file"], tuple(stored["elements"]), columns, stored.get("cells", ""))


def _why_no_group(labels: Int[np.ndarray, "n n"], elements: tuple[str, ...]) -> str | None:
    if (labels == LEFT_OUT).any():
        a, b = np.argwhere(labels == LEFT_OUT)[0]
        return f"{elements[a]}·{elements[b]} is empty"
    return broken_axiom(labels, elements)


def _from_triples(file: str | None, array: Shaped[np.ndarray, "triples 3"]) -> UserTable:
    numbers = np.nan_to_num(array.astype(float), nan=LEFT_OUT)
    least = np.array([0, 0, LEFT_OUT])
    if (wrong := (numbers != numbers.round()) | (numbers < least) | (numbers >= 10**9)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"[{row}, {column}] is {array[row, column]}, where an element's number belongs")
    rows = [cells.Row(line, triple) for line, triple in enumerate(numbers.astype(int).astype(str).tolist(), 1)]
    labels, elements = table_files.of_triples(rows)
    return UserTable.of(file, labels, tuple(elements))


def _from_array(file: str | None, value: Any) -> UserTable:
    if hasattr(value, "columns"):  # a DataFrame, whose labels count as they do in a file
        labels, elements = table_files.table_of(cells.rows_of(value.to_csv()))
        return UserTable.of(file, labels, tuple(elements))
    array = array_files.as_numpy("table", value)
    if array.shape[1:] == (3,) and len(array) > 3:
        return _from_triples(file, array)
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise ValueError(f"it is not square, and no list of triples: its shape is {array.shape}")
    table_files.check_size(n := len(array))
    labels = np.nan_to_num(array.astype(float), nan=LEFT_OUT)
    if (wrong := ~np.isin(labels, np.arange(LEFT_OUT, n))).any():
        a, b = np.argwhere(wrong)[0]
        raise ValueError(f"[{a}, {b}] is {array[a, b]}, where a class from 0 to {n - 1} belongs, or -1 to leave it out")
    return UserTable.of(file, labels.astype(int), tuple(map(str, range(n))))


def _from_text(path: Path) -> UserTable:
    labels, elements = table_files.table_of(cells.rows_of(cells.text_in(path)))
    return UserTable.of(str(path), labels, tuple(elements))


def read(value: Any) -> UserTable:
    """From a file, from an array, or as a run folder has stored it."""
    if isinstance(value, UserTable):
        return value
    if isinstance(value, Mapping) and {"file", "elements"} < value.keys():
        return UserTable.from_stored(value)
    if array_files.is_array(value):
        return _from_array(None, value)
    path = parsing.path(value)
    names = ["table", "triples", "labels"]
    array = array_files.read_array("table", path, names) if array_files.holds_arrays(path) else None
    try:
        return _from_text(path) if array is None else _from_array(str(path), array)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
