"""When a condition stops, and when each of its seeds passed a milestone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.runs.history import Arrays, History

Criterion = Callable[[Arrays], Bool[np.ndarray, "*runs"]]  # of an evaluation's columns, or of a whole history's

LASTING = {"grok_step": "stable_step"}  # a milestone, and the name of the step from which a seed stays past it


def stable_step(steps: Int[np.ndarray, " time"], passed: Bool[np.ndarray, " time"]) -> int | None:
    """The first step from which every evaluation has passed. The last one alone shows nothing about staying.

    >>> steps = np.array([0, 10, 20, 30])
    >>> stable_step(steps, np.array([True, False, True, True])), stable_step(steps, np.array([True, True, False, True]))
    (20, None)
    """
    streak = np.logical_and.accumulate(passed[::-1]).sum()
    return int(steps[-streak]) if streak > 1 else None


@dataclass(frozen=True, eq=False)
class Goal:
    """A condition stops early once every seed that has not diverged has reached its goal."""

    name: str  # the stop_reason that it gives
    reached: Criterion | None  # None: never stop early
    milestones: Mapping[str, Criterion]  # by their keys in summary.json

    def stop_reason(self, row: Arrays) -> str | None:
        """Why training should end at this evaluation, if it should."""
        alive = row["diverged"] == 0
        if not alive.any():
            return "diverged"
        return self.name if self.reached and self.reached(row)[alive].all() else None

    def summarize(self, history: History) -> dict[str, Any]:
        """For each seed, the first step at each milestone, and the last metrics."""
        summary: dict[str, Any] = {}
        steps = history.eval_steps
        for name, passed in {**self.milestones, "diverged_step": lambda rows: rows["diverged"] == 1}.items():
            by_seed = passed(history.evaluations).T
            summary[name] = [int(steps[each.argmax()]) if each.any() else None for each in by_seed]
            if name in LASTING:
                summary[LASTING[name]] = [stable_step(steps, each) for each in by_seed]
        last = history.last_evaluation()
        if "active" in last:
            summary["active_irreps"] = [(np.flatnonzero(active == 1) + 1).tolist() for active in last["active"]]
        return summary | {"final": {name: values.tolist() for name, values in last.items() if values.ndim == 1}}
