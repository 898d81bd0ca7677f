"""Logits as other people's code lays them out, to the task's own pairs and classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import recognition
from canonrep_jax.tasks.array_files import as_numpy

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


SAMPLE = 4096  # pairs that are looked at, at most
SPECIAL_TOKENS = 8  # that a vocabulary is likely to have, at most
PROBABILITIES = "they look like probabilities, since each row sums to 1; pass their logarithm"
TWO_VOCABULARIES = (
    "the columns could be all residues from 0, or the units followed by special tokens; "
    "give first_column=1 for the former, and first_column=0 for the latter"
)


def are_probabilities(rows: Float[np.ndarray, "pairs width"]) -> bool:
    return bool(rows.size and not (rows < 0).any() and np.allclose(np.nansum(rows, -1, dtype=float), 1, atol=0.02))


def refuse(signs: Iterator[str]) -> None:
    """A sign can mislead, so the message says how to overrule it."""
    if words := next(signs, None):
        raise SettingError("logits", f"{words}. To read them as they are, pass check_layout=False")


def in_a_batch(layout: LogitLayout, modulus: int, logits: Any, has_position: bool, look_inside: bool) -> Iterator[str]:
    """With no labels, only the shape and the values tell. Looking at the values makes a GPU wait."""
    shape = tuple(logits.shape)
    leading, width = shape[:-1], shape[-1]
    like_a_vocabulary = range(layout.n, layout.p + SPECIAL_TOKENS + 1)
    if not layout.table_size(leading) and leading != (modulus, modulus):
        if leading[1:] and leading[-1] > 1 and not has_position:
            yield f"the shape {shape} has more than one axis before the classes; {POSITION_HINT}"
        if leading and leading[0] in like_a_vocabulary and width not in like_a_vocabulary and not has_position:
            yield f"in the shape {shape}, the classes seem to be on the first axis, not the last"
    if look_inside and are_probabilities(as_numpy("logits", logits.reshape(-1, width)[:SAMPLE])):
        yield PROBABILITIES


def _clearly_more(other: Bool[np.ndarray, " pairs"], own: Bool[np.ndarray, " _"], n: int) -> bool:
    """Whether another reading gets many more answers right than this one, and than chance."""
    rate = max(own.mean(), 1 / n) if len(own) else 1
    return bool(
        len(other) and other.mean() > min(2 * rate, (1 + rate) / 2) + 4 * np.sqrt(rate * (1 - rate) / len(other))
    )


def in_a_table(
    layout: LogitLayout,
    table: Float[np.ndarray, "a b width"],
    kept: slice,
    labels: Int[np.ndarray, "n n"],
    train_mask: Bool[np.ndarray, "n n"] | None,
    is_ambiguous: bool,
) -> Iterator[str]:
    """Try other readings of the same numbers, and see whether one of them answers the task better.

    Where the columns are ambiguous, only answers that are right more often than by chance settle them.
    """
    n = layout.n
    a, b = np.divmod(np.random.RandomState(0).permutation(np.flatnonzero(labels >= 0))[:SAMPLE], n)

    def right(reading: np.ndarray, columns: slice) -> Bool[np.ndarray, " pairs"]:
        return reading[a - n, b - n, columns].argmax(axis=-1) == labels[a, b]

    rows, own = table[a - n, b - n], right(table, kept)
    if are_probabilities(rows):
        yield PROBABILITIES
    firsts, counts = np.unique(rows.argmax(axis=-1) - labels[a, b], return_counts=True)
    likely = firsts[counts.argmax()]  # the column that the predictions suggest for the first class
    readings = {"the operands seem to be swapped, with b on the first axis": (table.swapaxes(0, 1), kept)}
    for axis, name in enumerate(("first", "second")):
        moved = np.moveaxis(table, axis, -1)
        for reading in (moved, moved.swapaxes(0, 1)) if layout.table_size(moved.shape[:2]) else ():
            words = f"the classes seem to be on the {name} axis" + ", and b before a" * (reading is not moved)
            readings[words] = (reading, layout.columns(reading.shape[-1], None))
    scores = {words: right(*reading) for words, reading in readings.items()}
    best = max(scores, key=lambda words: scores[words].mean())
    if 2 * counts.max() > len(a) and likely != kept.start and 0 <= likely <= table.shape[-1] - n:
        yield f"most answers would be right with a first_column of {likely}"
    elif _clearly_more(scores[best], own, n):
        yield f"{best}: read that way, {scores[best].mean():.0%} of the answers are right, and not {own.mean():.0%}"
    elif (other := recognition.other_group(lambda a: table[a - n, -n:, kept].argmax(axis=-1), labels)) is not None:
        yield f"{recognition.describe(other, labels)}; {recognition.HOW_TO_GIVE}"
    elif train_mask is not None and _clearly_more(own[train_mask[b, a]], own[train_mask[a, b]], n):
        yield "the operands seem to be swapped in the logits or in train_mask: the transposed mask fits far better"
    elif is_ambiguous and not _clearly_more(own, np.zeros(1, bool), n):
        yield TWO_VOCABULARIES
