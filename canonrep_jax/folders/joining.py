"""More seeds for a run that has begun. They catch up on their own, and then join the others.

Meanwhile a checkpoint holds the earlier seeds as it always does, and the new ones under PREFIX.
"""

from typing import NamedTuple

import numpy as np

from canonrep_jax.folders.history import Arrays, History, prefixed, section

PREFIX = "joining"


class Seeds(NamedTuple):
    """How some seeds stand."""

    state: Arrays
    history: History

    @property
    def num_seeds(self) -> int:
        return len(next(iter(self.state.values())))

    def to_arrays(self) -> Arrays:
        return prefixed("history", self.history.to_arrays()) | prefixed("state", self.state)

    @classmethod
    def from_arrays(cls, arrays: Arrays | None) -> "Seeds | None":
        return cls(section("state", arrays), History.from_arrays(section("history", arrays))) if arrays else None


def _side_by_side(earlier: Arrays, later: Arrays, counts: tuple[int, int]) -> Arrays:
    """Join columns [time, seeds, ...]. What one side lacks, or has fewer modes of, is NaN there."""
    joined = {}
    for name, like in (later | earlier).items():
        parts = [side.get(name, like[:, :0]) for side in (earlier, later)]
        rest = np.max([part.shape[2:] for part in parts], axis=0).astype(int)
        joined[name] = np.full((len(like), sum(counts), *rest), np.nan, like.dtype)
        for first, part in zip((0, counts[0]), parts, strict=True):
            joined[name][:, first:][tuple(map(slice, part.shape))] = part
    return joined


def joined(earlier: Seeds, later: Seeds) -> Seeds:
    """Join seeds that have been trained to the same step, and evaluated at the same steps."""
    before, after, counts = earlier.history, later.history, (earlier.num_seeds, later.num_seeds)
    evaluations = _side_by_side(before.evaluations, after.evaluations, counts)
    seconds = before.seconds | {name: x + before.seconds.get(name, 0) for name, x in after.seconds.items()}
    history = before.with_columns(evaluations, _side_by_side(before.batches, after.batches, counts), seconds)
    state = {name: np.concatenate([values, later.state[name]]) for name, values in earlier.state.items()}
    return Seeds(state, history)
