"""Signs that logits are not laid out as they are read. Such a mistake would give plausible figures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.errors import SettingError
from canonrep_jax.measure.logit_layout import POSITION_HINT, LogitLayout
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.groups import answers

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
    elif (other := answers.other_group(lambda a: table[a - n, -n:, kept].argmax(axis=-1), labels)) is not None:
        yield f"{answers.describe(other, labels)}; {answers.HOW_TO_GIVE}"
    elif train_mask is not None and _clearly_more(own[train_mask[b, a]], own[train_mask[a, b]], n):
        yield "the operands seem to be swapped in the logits or in train_mask: the transposed mask fits far better"
    elif is_ambiguous and not _clearly_more(own, np.zeros(1, bool), n):
        yield TWO_VOCABULARIES
