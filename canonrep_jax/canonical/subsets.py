"""The accuracy on a subset of the held-out words, such as those of one length or of one operation."""

import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from canonrep_jax.tasks.sampling import of_length


def subset_columns(name: str, correct: Float[np.ndarray, " words"]) -> dict[str, float]:
    """Return a subset's accuracy, which is NaN if it is empty, and its number of words."""
    return {f"val_acc_{name}": float(correct.mean()) if len(correct) else np.nan, f"val_words_{name}": len(correct)}


def at_length(length: int) -> str:
    """Name the column of the accuracy on words of this length."""
    return f"val_acc_{of_length(length)}"


def words_at(length: int) -> str:
    """Name the column of their number."""
    return f"val_words_{of_length(length)}"


def lengths_in(columns: Iterable[str]) -> list[int]:
    """List the lengths that have their accuracy among these columns.

    >>> lengths_in(["val_acc_length_100", "val_acc", "val_acc_length_8"])
    [8, 100]
    """
    return sorted(int(found[1]) for name in columns if (found := re.fullmatch(r"val_acc_length_(\d+)", name)))
