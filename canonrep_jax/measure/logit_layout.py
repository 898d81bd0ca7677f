"""Logits as other people's code lays them out, to the task's own pairs and classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError

POSITION_HINT = "if they are [batch, position, vocabulary], give the position of the answer, such as position=-1"


def at_position(logits: Any, position: Any) -> Any:
    """[..., position, vocabulary] to [..., vocabulary], in the logits' own library."""
    if not getattr(logits, "ndim", 0):
        raise SettingError("logits", "they must be an array with an axis of classes")
    if position is None:
        return logits
    if logits.ndim < 3:
        raise SettingError("position", f"logits of shape {tuple(logits.shape)} have no axis of positions")
    length = logits.shape[-2]
    if not -length <= (index := parsing.named("position", parsing.integer(-(2**31)), position)) < length:
        raise SettingError("position", f"{index} is not among the {length} positions of the logits")
    return logits[..., index, :]


@dataclass(frozen=True)
class LogitLayout:
    """A task has n = p classes, or n = p - 1 if it leaves the residue zero out."""

    p: int
    n: int

    def columns(self, width: int, first_column: int | None) -> slice:
        """The classes among `width` columns. By default a column's number is its residue, if there is room."""
        default = self.p - self.n if width >= self.p else 0
        first = default if first_column is None else parsing.named("first_column", parsing.integer(0), first_column)
        if first > width - self.n:
            raise SettingError("logits", f"{width} columns cannot hold {self.n} classes from column {first} on")
        return slice(first, first + self.n)

    @property
    def tables(self) -> list[tuple[int, int]]:
        """The sizes that a table of pairs may have: with zero, without it, or without it in b alone."""
        return list(dict.fromkeys([(self.p, self.p), (self.n, self.n), (self.p, self.n)]))

    def table_size(self, shape: tuple[int, ...]) -> tuple[int, int] | None:
        """That of the table which these leading axes cover, if they cover one."""
        return next((size for size in self.tables if tuple(shape) in (size, (size[0] * size[1],))), None)

    def by_pair(self, logits: np.ndarray) -> Float[np.ndarray, "a b width"]:
        """With zero included, if they have it."""
        if size := self.table_size(logits.shape[:-1]):
            return logits.reshape(*size, logits.shape[-1])
        accepted = " or ".join(f"({a * b}, classes) or ({a}, {b}, classes)" for a, b in self.tables)
        hint = "; the classes seem to be on the first axis" if self.table_size(logits.shape[1:]) else ""
        hint = f"; {POSITION_HINT}" if logits.ndim > 2 and self.table_size(logits.shape[:-2]) else hint
        raise SettingError("logits", f"the shape {logits.shape} does not cover every pair; expected {accepted}{hint}")

    def trimmed(
        self, table: Float[np.ndarray, "a b width"], kept: slice
    ) -> tuple[Float[np.ndarray, "n n n"], list[str]]:
        """The task's own logits, and words for what was left out."""
        rows, columns, width = table.shape
        left_out = [f"the {rows * columns - self.n**2} pairs with a zero"] if rows > self.n else []
        for first, last in ((0, kept.start - 1), (kept.stop, width - 1)):
            left_out += [f"column {first}"] if first == last else [f"columns {first} to {last}"] if first < last else []
        table = table[-self.n :, -self.n :, kept]
        for a, row in enumerate(table):
            if not np.isfinite(row).all():
                b, c = np.argwhere(~np.isfinite(row))[0]
                where = ", ".join(f"{name} = {i + self.p - self.n}" for name, i in (("a", a), ("b", b), ("class", c)))
                raise SettingError("logits", f"the logit at {where} is {'NaN' if np.isnan(row[b, c]) else 'infinite'}")
        return table, left_out


@dataclass(frozen=True)
class Units:
    """A composite modulus leaves out more residues than zero. This picks the units from an array that has all p."""

    p: int
    residues: np.ndarray

    @property
    def are_scattered(self) -> bool:
        return len(self.residues) < self.p - 1

    def columns(self, logits: Any, first_column: Any) -> tuple[Any, Any]:
        """The logits, and the column of their first class."""
        first = 0 if first_column is None else parsing.named("first_column", parsing.integer(0), first_column)
        start = max(first - 1, 0)  # the column of the residue zero, since the first unit is 1
        if not self.are_scattered or logits.shape[-1] < start + self.p or (first_column is not None and not first):
            return logits, first_column
        return logits[..., self.residues + start], None

    def pairs(self, logits: np.ndarray) -> np.ndarray:
        if not self.are_scattered or logits.shape[:-1] not in ((self.p, self.p), (self.p**2,)):
            return logits
        return logits.reshape(self.p, self.p, -1)[np.ix_(self.residues, self.residues)]
