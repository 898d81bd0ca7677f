"""One condition's progress in its folder: what it has measured, what is due next, and saving it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from canonrep_jax.errors import FolderBusy
from canonrep_jax.runs import checkpoints, files, folder, manifest, outputs
from canonrep_jax.runs.history import Arrays, History, prefixed, section
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.states import checkpoint_of
from canonrep_jax.runs.stopping import Goal

Listener = Callable[[int, Arrays], None]  # gets each evaluation's step and row

QUICK_SECONDS = 1.0  # saving that takes less is never put off
SAVING_SHARE = 0.05  # of the time, for the checkpoints and again for the tables


@dataclass
class Pace:
    """A save writes the whole history. Spacing saves by what they cost keeps their total linear in a run's length."""

    seconds: float = 0.0  # that the last one took
    ended_at: float = 0.0

    @property
    def affordable(self) -> bool:
        return self.seconds < QUICK_SECONDS or self.seconds <= SAVING_SHARE * (time.monotonic() - self.ended_at)

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.ended_at = time.monotonic()
        self.seconds = self.ended_at - began


@dataclass(frozen=True, eq=False, kw_only=True)
class Schedule:
    """What to do when, and how to read the evaluations."""

    steps: int
    eval_every: int
    checkpoint_every: int | None  # None: by the clock
    snapshot_steps: Sequence[int]
    axes: Arrays
    figures: Sequence[str]  # drawn after the loop, and out of date with each new checkpoint
    goal: Goal
    facts: Mapping[str, Any] = field(default_factory=dict)  # more for summary.json


class RunRecorder:
    """Keeps one condition's history, and saves it in a folder that the caller has claimed."""

    state: Arrays | None  # as last taken from a trainer

    def __init__(
        self, path: Path, schedule: Schedule, record: Manifest, prepared: Any, fork: Arrays | None = None
    ) -> None:
        """The state that a new `fork` begins from becomes its first checkpoint, and so it needs its trunk only once."""
        self.path, self.schedule, self.runs = path, schedule, len(schedule.axes["seed"])
        self.prepared = prepared  # what a trainer is made from
        self.listeners: list[Listener] = []
        self.reason: str | None = None  # why it has ended
        self.error: Exception | None = None
        self.weights: Callable[[], Arrays] | None = None  # for listeners, while they are called
        self.stopped = False  # by one of them
        self.evaluate_again = False  # at the step where it stands, since more is measured now
        self.checkpoint_pace, self.table_pace = Pace(), Pace()
        self.rewind()
        self.record = files.as_json(record)
        folder.write(path, {manifest.FILE: self.record})
        if fork and not self.state:
            self.state, self.history = fork, History(step=int(fork["step"][0]))
            self._checkpoint()

    def rewind(self) -> None:
        """Go back to the last checkpoint."""
        saved = checkpoint_of(self.path)
        self.state = section("state", saved) if saved else None
        self.history = History.from_arrays(section("history", saved)) if saved else History()
        if self.history.step < self.schedule.steps:
            self.history.drop_provisional()
        self.unsaved = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """What goes wrong here ends this condition, and no other."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    @property
    def ended(self) -> bool:
        return bool(self.reason or self.error)

    def steps_to_next_event(self) -> int:
        schedule, step = self.schedule, self.history.step
        periods = [period for period in (schedule.eval_every, schedule.checkpoint_every) if period]
        events = [schedule.steps, *schedule.snapshot_steps, *((step // period + 1) * period for period in periods)]
        return min(event for event in events if event > step) - step

    def evaluation_due(self) -> bool:
        if self.history.just_evaluated:
            return self.evaluate_again
        return self._on_schedule() or self.history.step >= self.schedule.steps

    def _on_schedule(self) -> bool:
        return self.history.step % self.schedule.eval_every == 0 or not self.history.evaluations

    def checkpoint_due(self, by_the_clock: bool) -> bool:
        every = self.schedule.checkpoint_every
        return self.unsaved and (
            self.history.step % every == 0 if every else by_the_clock and self.checkpoint_pace.affordable
        )

    def stop_reason(self) -> str | None:
        history = self.history
        if not history.just_evaluated or self.evaluate_again:
            return None
        return self.schedule.goal.stop_reason(history.last_evaluation()) or (
            "steps" if history.step >= self.schedule.steps else "stopped" if self.stopped else None
        )

    def add_steps(self, count: int, batches: Arrays) -> None:
        self.history.add_steps(count, batches)
        self.evaluate_again = False
        self.unsaved = True

    def add_evaluation(self, row: Arrays, weights: Callable[[], Arrays]) -> None:
        modes = len(self.schedule.axes["mode"])
        spectra = {name for name, x in row.items() if x.ndim > 1 and not name.endswith(files.BY_POSITION)}
        row = {name: x[:, :modes] if name in spectra else x for name, x in row.items() if modes or name not in spectra}
        self.history.add_evaluation(row, provisional=not self._on_schedule())
        self.evaluate_again = False
        self.unsaved, self.weights = True, cache(weights)
        try:
            for listener in self.listeners:
                listener(self.history.step, row)
        finally:
            self.weights = None

    def stop(self) -> None:
        """End at this evaluation. It is made again on resuming, so the same listener stops the run here again."""
        self.stopped = self.history.provisional = True

    def snapshot(self, weights: Arrays) -> None:
        self._check_ownership()
        folder.write(self.path, {folder.snapshot(self.history.step): files.as_npz(weights)})

    def save(self) -> None:
        """The checkpoint comes first: it is the truth, and the other files can be made from it again."""
        self._check_ownership()
        if self.unsaved:
            self._checkpoint()
            outputs.remove(outputs.REPORT, [self.path / name for name in self.schedule.figures])
        if self.history.evaluations and (self.reason or self.table_pace.affordable):
            with self.table_pace.saving():
                folder.write(self.path, files.render(self.history, self.schedule.axes, self._summary()))

    def _summary(self) -> dict[str, Any]:
        history = self.history
        return {
            "seeds": self.schedule.axes["seed"].tolist(),
            "steps_done": history.step,
            "stop_reason": self.reason or "running",
            "wall_seconds": round(sum(history.seconds.values()), 2),
            "seconds": {activity: round(value, 2) for activity, value in sorted(history.seconds.items())},
            **self.schedule.facts,
            **self.schedule.goal.summarize(history),
        }

    def _checkpoint(self) -> None:
        assert self.state is not None
        arrays = prefixed("history", self.history.to_arrays()) | prefixed("state", self.state)
        with self.history.timing("saving"), self.checkpoint_pace.saving():
            checkpoints.save(self.path / folder.CHECKPOINTS, arrays)
        self.unsaved = False

    def _check_ownership(self) -> None:
        """Some shared file systems keep a lock to one machine. Each start rewrites the manifest, and the last wins."""
        if (self.path / manifest.FILE).read_bytes() != self.record:
            raise FolderBusy("out", f"another process has taken over {self.path}")
