"""A user's own sequences. Settings hold only their digest and sizes, and a folder keeps the rows."""

import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeGuard

import numpy as np
from jaxtyping import Bool, Int, Shaped

from canonrep_jax.errors import DamagedFile, SettingError
from canonrep_jax.tasks.cells import is_number

PREFIX = "data:"  # how the task of such sequences begins
COLUMNS = ("input", "target")
DATA_SETTINGS = ("data", "test_data")
COPY = re.compile(r"data-[0-9a-f]{16}\.npz")  # the name of a folder's file of rows


def as_keys(codes: Int[np.ndarray, "rows width"]) -> Shaped[np.ndarray, " rows"]:
    """View each row as one string of bytes, for sorting and searching."""
    return np.ascontiguousarray(codes).view(f"S{codes.shape[1] * codes.itemsize}")[:, 0]


@dataclass(frozen=True, eq=False)
class Rows:
    """The distinct rows of a file, sorted by their inputs. Each entry is the index of a symbol.

    A shorter input is filled up with the number of symbols, and its target with its last answer.
    """

    inputs: Int[np.ndarray, "rows length"]  # big-endian, so that `as_keys` keeps their order
    targets: Int[np.ndarray, "rows answers"]
    symbols: Shaped[np.ndarray, " symbols"]  # those of the targets come first
    in_inputs: Bool[np.ndarray, " symbols"]
    first_seen: Int[np.ndarray, "symbols 3"]  # the file's line, the column and the position

    @cached_property
    def digest(self) -> str:
        """A hash of the rows, whatever their order and the file's name or form."""
        content = hashlib.sha256(repr((self.inputs.shape, self.targets.shape, self.symbols.tolist())).encode())
        content.update(self.inputs.data)
        content.update(self.targets.data)
        return content.hexdigest()[:16]

    @cached_property
    def lengths(self) -> Int[np.ndarray, " rows"]:
        return (self.inputs < len(self.symbols)).sum(axis=1)

    def operators(self) -> tuple[str, ...]:
        """List the signs in the inputs' second place, if there are several and none is a number or a class."""
        codes = np.unique(self.inputs[:, 1:2])
        if len(codes) < 2 or codes[0] <= self.targets.max() or codes[-1] == len(self.symbols):
            return ()
        signs = self.symbols[codes].tolist()
        return () if any(map(is_number, signs)) or np.isin(self.inputs[:, 0], codes).any() else tuple(signs)

    def place_of_first(self, marked: Bool[np.ndarray, " symbols"]) -> str:
        """Say where the first of these unknown symbols stands in the file."""
        first = min(np.flatnonzero(marked), key=lambda i: self.first_seen[i].tolist())
        line, column, position = self.first_seen[first]
        symbol = str(self.symbols[first]).strip("[]")
        return f"line {line}, position {position} of the {COLUMNS[column]} is the unknown symbol {symbol!r}"

    def as_npz(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **{each.name: getattr(self, each.name) for each in fields(self)})
        return buffer.getvalue()


@dataclass(frozen=True, eq=False)
class Copy:
    """A folder's copy of the rows, which is read when it is first needed."""

    folder: Path
    digest: str

    @property
    def path(self) -> Path:
        return self.folder / f"data-{self.digest}.npz"

    @cached_property
    def rows(self) -> Rows:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                rows = Rows(**arrays)
        except OSError as error:
            raise self._damaged(error.strerror or str(error)) from None
        except (ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile):
            raise self._damaged("its arrays cannot be read") from None
        if rows.digest != self.digest:
            raise self._damaged("it holds other rows")
        return rows

    @property
    def is_sound(self) -> bool:
        try:
            return bool(self.rows)
        except DamagedFile:
            return False

    def _damaged(self, problem: str) -> DamagedFile:
        return DamagedFile(self.path, f"{problem}; resume its run with --data=FILE to write it again")

    def __getstate__(self) -> dict[str, Any]:
        """Leave the rows out of a pickle, since a job on a cluster reads them itself."""
        return {"folder": self.folder, "digest": self.digest}


class Stored(dict[str, Any]):
    """The setting `data` as plain data. Its `source` is no part of that, and is never written."""

    source: Rows | Copy | None = None


@dataclass(frozen=True)
class UserData:
    """The setting `data` or `test_data`: the digest and the sizes of a file's rows, and where to get them."""

    file: str = field(compare=False)  # its path, as it was given
    digest: str
    count: int = field(repr=False)  # of distinct rows
    length: int = field(repr=False)  # of the longest
    answers: int = field(repr=False)
    classes: int = field(repr=False)  # the symbols of the targets
    input_symbols: int = field(repr=False)
    vocabulary: int = field(repr=False)  # those of either
    largest: int = field(repr=False)  # of the symbols that are numbers, or 0
    # A folder of format 2 lacks the next four.
    largest_target: int | None = field(default=None, compare=False, repr=False)
    shorter: Sequence[int] = field(default=(), compare=False, repr=False)  # the other lengths
    input_only: Sequence[str] = field(default=(), compare=False, repr=False)  # the symbols that are no classes
    operators: Sequence[str] = field(default=(), compare=False, repr=False)
    source: Rows | Copy | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return Path(self.file).name

    @classmethod
    def of(cls, file: str, rows: Rows) -> Self:
        numbers = [int(symbol) for symbol in rows.symbols.tolist() if is_number(symbol)]
        classes = int(rows.targets.max()) + 1
        targets = [int(symbol) for symbol in rows.symbols[:classes].tolist() if is_number(symbol)]
        return cls(
            file,
            rows.digest,
            count=len(rows.inputs),
            length=rows.inputs.shape[1],
            answers=rows.targets.shape[1],
            classes=classes,
            input_symbols=int(rows.in_inputs.sum()),
            vocabulary=len(rows.symbols),
            largest=max([0, *numbers]),
            largest_target=max([0, *targets]),
            shorter=np.unique(rows.lengths)[:-1].tolist(),
            input_only=rows.symbols[classes:].tolist(),
            operators=list(rows.operators()),
            source=rows,
        )

    @property
    def lengths(self) -> tuple[int, ...]:
        return (*self.shorter, self.length)

    @property
    def identity(self) -> str:
        return self.digest[:8]

    @property
    def task(self) -> str:
        return f"{PREFIX}{self.count}-{self.identity}"

    def load(self) -> Rows | None:
        """Return the rows, or None for settings that have come without their folder."""
        return self.source.rows if isinstance(self.source, Copy) else self.source

    @property
    def rows(self) -> Rows:
        if not (rows := self.load()):
            raise SettingError("data", f"these settings hold only a digest of {self}; give the file, or load its run")
        return rows

    def stored(self) -> Stored:
        stored = Stored({name: getattr(self, name) for name in STORED})
        stored.source = self.source
        return stored

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**stored, source=getattr(stored, "source", None))


STORED = tuple(each.name for each in fields(UserData) if each.name != "source")


def is_stored(value: object) -> TypeGuard[Mapping[str, Any]]:
    required = {each.name for each in fields(UserData) if each.default is MISSING}
    return isinstance(value, Mapping) and required <= value.keys() <= set(STORED)


def kept_in(folder: Path, settings: Any, copy: Callable[[Path, str], Copy | Rows] = Copy) -> Any:
    """Return stored settings whose data, and whose ancestors' data, take their rows from this folder."""
    if not isinstance(settings, dict):
        return settings
    changes: dict[str, Any] = {}
    for name in DATA_SETTINGS:
        if is_stored(settings.get(name)):
            changes[name] = Stored(settings[name])
            changes[name].source = copy(folder.absolute(), settings[name]["digest"])
    if isinstance(origin := settings.get("init_from"), dict):
        changes["init_from"] = origin | {"settings": kept_in(folder, origin.get("settings"), copy)}
    return settings | changes


def needed_by(settings: Mapping[str, Any], names: Sequence[str] = DATA_SETTINGS) -> list[UserData]:
    """List the data in stored settings, and any ancestor's, whose inputs a fork must not hold out."""
    own = [UserData.from_stored(settings[name]) for name in names if settings.get(name)]
    earlier = needed_by(settings["init_from"]["settings"], ["data"]) if settings.get("init_from") else []
    return list(dict.fromkeys([*own, *earlier]))
