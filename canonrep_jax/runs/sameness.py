"""Whether two fingerprints are of the same piece of a user's code.

A fingerprint has a hash of the traced `program`, the `numbers` that are chosen in it, and its `results` on fixed
inputs. `compute/fingerprints.py` and `compute/probes.py` make them.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
from jaxtyping import Float

FLOOR = 1e-3  # a case that is less than this share of the usual one may be mostly rounding


class Verdict(Enum):
    SAME = auto()
    CHANGED = auto()
    UNKNOWN = auto()


def _numbers(text: str) -> Float[np.ndarray, " numbers"]:
    return np.array(text.split(), float)


def _sketches_agree(first: str, second: str, tolerance: float) -> bool:
    a, b = (_numbers(text).reshape(-1, 2) for text in (first, second))
    if a.shape != b.shape:
        return False
    norms = np.maximum(a[:, 0], b[:, 0])
    usual = np.median(norms[norms > 0]) if norms.any() else 0
    return bool((np.abs(a - b).max(axis=1) <= tolerance * np.maximum(norms, FLOOR * usual)).all())


def _same_numbers(first: str, second: str) -> bool:
    close = np.isclose(_numbers(first)[:, None], _numbers(second)[None], rtol=1e-6, atol=0)
    return bool(close.any(axis=0).all() and close.any(axis=1).all())


def compare(held: Mapping[str, Any], given: Mapping[str, Any], traced_alike: bool) -> Verdict:
    """Where the two were `traced_alike`, by the same libraries, any difference between the programs is an edit.

    Otherwise the results have to agree. So do the numbers, for the sake of what no probe reaches, such as a small ε.
    """
    before, after = held.get("results", {}), given.get("results", {})
    shared = before.keys() & after.keys()
    tolerance = max(held.get("tolerance", 0), given.get("tolerance", 0))
    if not all(_sketches_agree(before[name], after[name], tolerance) for name in shared):
        return Verdict.CHANGED
    if held["program"] == given["program"]:
        return Verdict.SAME
    if traced_alike:
        return Verdict.CHANGED
    shows_something = any(_numbers(before[name]).any() for name in shared)
    return Verdict.SAME if shows_something and _same_numbers(held["numbers"], given["numbers"]) else Verdict.UNKNOWN
