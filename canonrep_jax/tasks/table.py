"""A user's own table, from a file or an array, in a form that config.json can keep."""

import base64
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
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import array_files, cells, groups, table_files
from canonrep_jax.tasks.groups import LEFT_OUT, Group, Table

PREFIX = "table:"  # how the task of such a table begins


def pack(array: Shaped[np.ndarray, "rows columns"]) -> str:
    """Write an array's shape, then its entries as 16-bit integers through zlib and Base64."""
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


def digest(array: Shaped[np.ndarray, "rows columns"]) -> str:
    """Hash the entries, and not their packed text, which another zlib may write differently."""
    return hashlib.sha256(array.astype("<i2").tobytes()).hexdigest()[:8]


@dataclass(frozen=True)
class UserTable:
    """A table, kept as its generators' `columns` if it is a group's, and else as packed `cells`."""

    file: str  # its path, as it was given
    elements: tuple[str, ...] = field(repr=False)
    columns: groups.GeneratorColumns = field(default=(), repr=False)
    cells: str = field(default="", repr=False)

    def __str__(self) -> str:
        return Path(self.file).name

    @classmethod
    def of(cls, labels: Table, elements: list[str], file: str = "") -> Self:
        """Keep a table. One that comes from no file is named by a digest of its entries."""
        if (labels == LEFT_OUT).all():
            raise ValueError("every cell is empty")
        file = file or f"table {digest(labels)}"
        if groups.is_group(labels):
            return cls(file, tuple(elements), groups.generator_columns(labels))
        return cls(file, tuple(elements), cells=pack(labels))

    @cached_property
    def identity(self) -> str:
        """A hash of the products alone, whatever the file's name or form."""
        if self.cells:
            return digest(self.labels())
        return hashlib.sha256(repr(self.columns).encode()).hexdigest()[:8]

    @property
    def task(self) -> str:
        return f"{PREFIX}{len(self.elements)}-{self.identity}"

    def labels(self) -> Table:
        return unpack(self.cells) if self.cells else groups.table_from_columns(self.columns)

    def group(self) -> Group | None:
        return None if self.cells else Group(self.labels(), np.array(self.elements))

    def why_no_group(self) -> str | None:
        return groups.broken_axiom(self.labels(), self.elements)

    def modulus(self) -> int:
        """Return p, if the elements are all residues mod p, or all but zero."""
        n = len(self.elements)
        if list(self.elements) not in (cells.counting(0, n), cells.counting(1, n)):
            problem = f"it needs residues, but the elements of {self} are not the numbers from 0 or 1 on"
            raise SettingError("structure", f"{problem}; give a labelled square, which lists every element")
        return n + int(self.elements[0])

    def stored(self) -> dict[str, Any]:
        named = {"file": self.file, "elements": list(self.elements)}
        if self.cells:
            return named | {"cells": self.cells}
        return named | {"columns": groups.store_columns(self.columns)}


def _from_array(value: Any) -> table_files.NamedTable:
    """Read a square of classes, or a row (a, b, answer) for each pair."""
    if hasattr(value, "columns"):  # a DataFrame, whose labels count as they do in a file
        return table_files.table_of(cells.rows_of(value.to_csv()))
    array = array_files.real_array(value)
    is_list = array.shape[1:] == (3,) and len(array) > 3
    if is_list:
        least, limit = [0, 0, LEFT_OUT], 10**9
        expected = "an element's number belongs"
    elif array.ndim == 2 and array.shape[0] == array.shape[1]:
        table_files.check_size(len(array))
        least, limit = [LEFT_OUT], len(array)
        expected = f"a class from 0 to {limit - 1} belongs, or -1 to leave it out"
    else:
        raise ValueError(f"it is not square, and no list of triples: its shape is {array.shape}")
    numbers = np.nan_to_num(array.astype(float), nan=LEFT_OUT)
    if (wrong := (numbers != numbers.round()) | (numbers < least) | (numbers >= limit)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"[{row}, {column}] is {array[row, column]}, where {expected}")
    if is_list:
        triples = numbers.astype(int).astype(str).tolist()
        return table_files.of_triples([cells.Row(*each) for each in enumerate(triples, 1)])
    return numbers.astype(int), cells.counting(0, len(array))


def read(value: object) -> UserTable:
    """Read a table from a file, from an array, or as a run folder has stored it."""
    if isinstance(value, UserTable):
        return value
    if isinstance(value, Mapping) and {"file", "elements"} < value.keys():
        columns = groups.load_columns(value.get("columns", {}))
        return UserTable(value["file"], tuple(value["elements"]), columns, value.get("cells", ""))
    if array_files.is_array(value):
        return UserTable.of(*_from_array(value))
    path = parsing.path(value)
    with parsing.reading(path):
        if array_files.holds_arrays(path):
            found = _from_array(array_files.read_array("table", path, ["table", "triples", "labels"]))
        else:
            found = table_files.table_of(cells.rows_of(cells.text_in(path)))
        return UserTable.of(*found, str(path))
