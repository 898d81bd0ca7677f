"""Find a task's pairs and classes in logits that other people's code has laid out, and refuse mix-ups."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import hidden_group
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.task import Task

AnyArray: TypeAlias = Any  # of NumPy, JAX or PyTorch, the last two of which may not be imported
Table = Float[np.ndarray, "a b width"]

SAMPLE = 4096  # pairs that are looked at, at most
SPECIAL_TOKENS = 8  # that a vocabulary is likely to have, at most
POSITION_HINT = "if they are [batch, position, vocabulary], give the position of the answer, such as position=-1"
PROBABILITIES = "they look like probabilities, since each row sums to 1; pass their logarithm"
TWO_VOCABULARIES = (
    "the columns could be all residues from 0, or the units followed by special tokens; "
    "give first_column=1 for the former, and first_column=0 for the latter"
)


def at_position(logits: AnyArray, position: int | None) -> AnyArray:
    """Take [..., vocabulary] from [..., position, vocabulary], in the logits' own library."""
    if not getattr(logits, "ndim", 0):
        raise SettingError("logits", "they must be an array with an axis of classes")
    if position is None:
        return logits
    if logits.ndim < 3:
        raise SettingError("position", f"logits of shape {tuple(logits.shape)} have no axis of positions")
    length = logits.shape[-2]
    index = parsing.named("position", parsing.integer(-(2**31)), position)
    if not -length <= index < length:
        raise SettingError("position", f"{index} is not among the {length} positions of the logits")
    return logits[..., index, :]


def _mix_up(sign: str) -> SettingError:
    """Make the error for a sign of another layout. A sign can mislead, so it can be overruled."""
    return SettingError("logits", f"{sign}. To read them as they are, pass check_layout=False")


def _refuse_probabilities(rows: Float[np.ndarray, "pairs width"]) -> None:
    if rows.size and not (rows < 0).any() and np.allclose(np.nansum(rows, -1, dtype=float), 1, atol=0.02):
        raise _mix_up(PROBABILITIES)


def _clearly_more(other: Bool[np.ndarray, " pairs"], own: Bool[np.ndarray, " _"], n: int) -> bool:
    """Tell whether another reading gets many more answers right than this one, and than chance."""
    if not len(other) or not len(own):
        return False
    rate = max(own.mean(), 1 / n)
    noise = np.sqrt(rate * (1 - rate) / len(other))
    return bool(other.mean() > min(2 * rate, (1 + rate) / 2) + 4 * noise)


class LogitLayout:
    """The layouts that one task's logits may have."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.n = task.n
        self.p = task.n + task.skips_zero  # the classes, and zero if only that is left out
        self.modulus = task.modulus or task.n
        self.has_gaps = task.n < self.modulus - 1  # the classes are the units of a composite modulus
        # A table of pairs comes with zero, without it, or without it in b alone.
        self.sizes = list(dict.fromkeys([(self.p, self.p), (self.n, self.n), (self.p, self.n)]))
        self.values_checked = False

    def is_ambiguous(self, logits: AnyArray, first_column: int | None) -> bool:
        """Tell whether the columns could be all residues, or the units and some special tokens."""
        return first_column is None and self.n < self.modulus <= logits.shape[-1]

    def find_classes(self, logits: AnyArray, first_column: int | None = None) -> tuple[AnyArray, slice]:
        """Return the logits with their classes side by side, and the slice of those columns."""
        width = logits.shape[-1]
        if first_column is not None:
            first = parsing.named("first_column", parsing.integer(0), first_column)
        else:  # a column's number is its residue, if there is room
            first = int(self.n < self.modulus <= width)
        if self.has_gaps and 0 < first <= width - self.modulus + 1:  # the first unit is 1
            return logits[..., self.task.elements + first - 1], slice(0, self.n)
        if first > width - self.n:
            raise SettingError("logits", f"{width} columns cannot hold {self.n} classes from column {first} on")
        return logits, slice(first, first + self.n)

    def _table_size(self, shape: tuple[int, ...]) -> tuple[int, int] | None:
        """Return the size of the table that these leading axes cover, if they cover one."""
        return next(((a, b) for a, b in self.sizes if shape in ((a, b), (a * b,))), None)

    def by_pair(self, logits: np.ndarray) -> Table:
        """Give the logits an axis for a and one for b. A prime modulus keeps its pairs with a zero."""
        p, shape = self.modulus, logits.shape
        if self.has_gaps and shape[:-1] in ((p, p), (p * p,)):
            return logits.reshape(p, p, -1)[np.ix_(self.task.elements, self.task.elements)]
        if size := self._table_size(shape[:-1]):
            return logits.reshape(*size, shape[-1])
        accepted = " or ".join(f"({a * b}, classes) or ({a}, {b}, classes)" for a, b in self.sizes)
        problem = f"the shape {shape} does not cover every pair; expected {accepted}"
        if self._table_size(shape[:-2]):
            problem += f"; {POSITION_HINT}"
        elif self._table_size(shape[1:]):
            problem += "; the classes seem to be on the first axis"
        raise SettingError("logits", problem)

    def trimmed(self, table: Table, classes: slice) -> tuple[Float[np.ndarray, "n n n"], list[str]]:
        """Return the task's own logits, which must be finite, and words for what was left out."""
        rows, columns, width = table.shape
        left_out = [f"the {rows * columns - self.n**2} pairs with a zero"] if rows > self.n else []
        for first, last in ((0, classes.start - 1), (classes.stop, width - 1)):
            if first <= last:
                left_out.append(f"column {first}" if first == last else f"columns {first} to {last}")
        if unlabelled := (self.task.labels < 0).sum():
            left_out.append(f"the {unlabelled} pairs with no label")
        table = table[-self.n :, -self.n :, classes]
        for i, row in enumerate(table):
            for j, k in np.argwhere(~np.isfinite(row)):
                a, b, c = np.array([i, j, k]) + self.p - self.n
                kind = "NaN" if np.isnan(row[j, k]) else "infinite"
                raise SettingError("logits", f"the logit at a = {a}, b = {b}, class = {c} is {kind}")
        return table, left_out

    def check_batch(self, logits: AnyArray, has_position: bool) -> None:
        """Refuse a batch whose shape or values suggest another layout."""
        shape = tuple(logits.shape)
        leading, width = shape[:-1], shape[-1]
        is_table = self._table_size(leading) or leading == (self.modulus, self.modulus)
        if leading and not is_table and not has_position:
            if len(leading) > 1 and leading[-1] > 1:
                raise _mix_up(f"the shape {shape} has more than one axis before the classes; {POSITION_HINT}")
            vocabularies = range(self.n, self.p + SPECIAL_TOKENS + 1)
            if leading[0] in vocabularies and width not in vocabularies:
                raise _mix_up(f"in the shape {shape}, the classes seem to be on the first axis, not the last")
        # Looking at the values makes a GPU wait, and JAX has none to show while it traces.
        if not self.values_checked and not type(logits).__name__.endswith("Tracer"):
            _refuse_probabilities(as_numpy("logits", logits.reshape(-1, width)[:SAMPLE]))
            self.values_checked = True

    def check_table(
        self, table: Table, classes: slice, train_mask: Bool[np.ndarray, "n n"] | None, is_ambiguous: bool
    ) -> None:
        """Refuse a table if another reading of the same numbers answers the task better.

        Where the columns are ambiguous, only answers that are right more often than by chance settle them.
        """
        n, labels = self.n, self.task.labels
        a, b = np.divmod(np.random.RandomState(0).permutation(np.flatnonzero(labels >= 0))[:SAMPLE], n)

        def right(reading: np.ndarray, columns: slice) -> Bool[np.ndarray, " pairs"]:
            return reading[a - n, b - n, columns].argmax(axis=-1) == labels[a, b]

        rows = table[a - n, b - n]
        _refuse_probabilities(rows)
        firsts, counts = np.unique(rows.argmax(axis=-1) - labels[a, b], return_counts=True)
        likely = firsts[counts.argmax()]  # the first class's column, to judge by the predictions
        if 2 * counts.max() > len(a) and likely != classes.start and 0 <= likely <= table.shape[-1] - n:
            raise _mix_up(f"most answers would be right with a first_column of {likely}")

        swapped = "the operands seem to be swapped"
        readings = {f"{swapped}, with b on the first axis": right(table.swapaxes(0, 1), classes)}
        for axis, name in enumerate(("first", "second")):
            moved = np.moveaxis(table, axis, -1)
            if self._table_size(moved.shape[:2]):
                _, columns = self.find_classes(moved)
                sign = f"the classes seem to be on the {name} axis"
                readings[sign] = right(moved, columns)
                readings[f"{sign}, and b before a"] = right(moved.swapaxes(0, 1), columns)
        sign, best = max(readings.items(), key=lambda reading: reading[1].mean())
        own = right(table, classes)
        if _clearly_more(best, own, n):
            raise _mix_up(
                f"{sign}: read that way, {best.mean():.0%} of the answers are right, and not {own.mean():.0%}"
            )

        other = hidden_group.other_group(lambda a: table[a - n, -n:, classes].argmax(axis=-1), labels)
        if other is not None:
            raise _mix_up(f"{hidden_group.describe(other, labels)}; {hidden_group.HOW_TO_GIVE}")
        if train_mask is not None and _clearly_more(own[train_mask[b, a]], own[train_mask[a, b]], n):
            raise _mix_up(f"{swapped} in the logits or in train_mask: the transposed mask fits far better")
        if is_ambiguous and not _clearly_more(own, np.zeros(1, bool), n):
            raise _mix_up(TWO_VOCABULARIES)
