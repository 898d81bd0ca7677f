"""All that has been measured of a condition so far, and when it has reached its goal."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int

Arrays = dict[str, np.ndarray]

Criterion = Callable[[Arrays], Bool[np.ndarray, "*runs"]]  # of an evaluation's columns, or of a whole history's

LASTING = {"grok_step": "stable_step"}  # a milestone, and the name of the step from which a seed stays past it


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": value for name, value in arrays.items()}


def section(prefix: str, arrays: Arrays) -> Arrays:
    """Undo `prefixed`, and drop the arrays that lack the prefix."""
    return {name.removeprefix(f"{prefix}."): x for name, x in arrays.items() if name.startswith(f"{prefix}.")}


class Table:
    """Columns that grow along time. Each keeps spare room, so appending costs no more than the new rows."""

    def __init__(self, columns: Arrays | None = None) -> None:
        self._room = dict(columns or {})
        self.length = len(next(iter(self._room.values()), []))

    @property
    def columns(self) -> Arrays:
        return {name: values[: self.length] for name, values in self._room.items()} if self.length else {}

    def append(self, rows: Arrays) -> None:
        """Add rows. Where only the table or only the rows have a column, the other's part of it is NaN."""
        start = self.length
        end = self.length + len(next(iter(rows.values())))
        held = self._room if start else {}
        self._room = {}
        for name, like in (rows | held).items():
            room = held.get(name)
            if room is None or len(room) < end:
                grown = np.empty((2 * end, *like.shape[1:]), like.dtype)
                grown[:start] = np.nan if room is None else room[:start]
                room = grown
            room[start:end] = rows.get(name, np.nan)
            self._room[name] = room
        self.length = end


@dataclass
class History:
    step: int = 0
    provisional: bool = False  # the last evaluation was made only to end on, or a callback has ended on it
    seconds: dict[str, float] = field(default_factory=dict)  # wall time by activity, over all starts
    _eval_steps: list[int] = field(default_factory=list)
    _evaluations: Table = field(default_factory=Table)
    _batches: Table = field(default_factory=Table)

    @property
    def eval_steps(self) -> Int[np.ndarray, " time"]:
        return np.array(self._eval_steps, np.int64)

    @property
    def evaluations(self) -> Arrays:
        """Each [evaluations, runs, ...]."""
        return self._evaluations.columns

    @property
    def batches(self) -> Arrays:
        """Each [steps, runs]."""
        return self._batches.columns

    @property
    def just_evaluated(self) -> bool:
        return self._eval_steps[-1:] == [self.step]

    def last_evaluation(self) -> Arrays:
        return {name: values[-1] for name, values in self.evaluations.items()}

    def add_steps(self, count: int, batches: Arrays) -> None:
        self.step += count
        self._batches.append(batches)

    def add_evaluation(self, row: Arrays, provisional: bool) -> None:
        """Add an evaluation. A second one at the same step only fills what the first has left empty."""
        if self.just_evaluated:
            first = {name: x for name, x in self.last_evaluation().items() if not np.isnan(x).all()}
            row = row | {name: np.where(np.isnan(x), row.get(name, x), x) for name, x in first.items()}
            provisional = self.provisional
            self._drop_last()
        self._eval_steps.append(self.step)
        self._evaluations.append({name: values[None] for name, values in row.items()})
        self.provisional = provisional

    def with_columns(self, evaluations: Arrays, batches: Arrays, seconds: dict[str, float]) -> Self:
        """Return a history of other seeds, at the same steps."""
        return replace(self, _evaluations=Table(evaluations), _batches=Table(batches), seconds=seconds)

    def drop_provisional(self) -> None:
        """Drop an evaluation that was made only to end on, so that resuming leaves no trace of the stop."""
        if self.provisional:
            self._drop_last()
            self.provisional = False

    def _drop_last(self) -> None:
        self._eval_steps.pop()
        self._evaluations.length -= 1

    @contextmanager
    def timing(self, activity: str, share: float = 1.0) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds[activity] = self.seconds.get(activity, 0) + share * (time.monotonic() - began)

    def to_arrays(self) -> Arrays:
        arrays = {"step": np.array(self.step), "provisional": np.array(self.provisional)}
        if self.evaluations:  # orbax cannot save an empty array
            arrays |= {
                "eval_steps": self.eval_steps,
                "columns": np.frombuffer(" ".join(self.evaluations).encode(), np.uint8),
            }
        seconds = {name: np.array(value) for name, value in self.seconds.items()}
        for name, table in (
            ("evaluations", self.evaluations),
            ("batches", self.batches),
            ("seconds", seconds),
        ):
            arrays |= prefixed(name, table)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        columns = arrays.get("columns", np.zeros(0)).tobytes().decode().split()  # in an order that orbax does not keep
        return cls(
            step=int(arrays["step"]),
            provisional=bool(arrays["provisional"]),
            seconds={name: float(value) for name, value in section("seconds", arrays).items()},
            _eval_steps=arrays.get("eval_steps", np.zeros(0)).tolist(),
            _evaluations=Table({name: arrays[f"evaluations.{name}"].copy() for name in columns}),
            _batches=Table(section("batches", arrays)),
        )


def stable_step(steps: Int[np.ndarray, " time"], passed: Bool[np.ndarray, " time"]) -> int | None:
    """Find the first step from which every evaluation has passed. The last alone shows nothing about staying.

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
        """Say why training should end at this evaluation, if it should."""
        alive = row["diverged"] == 0
        if not alive.any():
            return "diverged"
        return self.name if self.reached and self.reached(row)[alive].all() else None

    def summarize(self, history: History) -> dict[str, Any]:
        """Give each seed's first step at each milestone, and its last metrics."""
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
