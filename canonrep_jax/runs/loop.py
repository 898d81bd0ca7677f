"""The host loop: advance, evaluate and save until a condition is done or is asked to stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from canonrep_jax.runs import checkpoints, folder, results
from canonrep_jax.runs.history import Arrays, History, prefixed, section

SECONDS_PER_CALL = 3.0  # how long the device works before the host looks at progress and signals
CHECKPOINT_SECONDS = 30.0

Poll = Callable[[float], None]  # takes the share done of a long activity, and raises to abandon it


class Trainer(Protocol):
    max_steps_per_call: int

    def start(self, saved: Arrays | None, poll: Poll) -> None:
        """Get ready, from the beginning or from what `state` gave."""

    def advance(self, count: int) -> Arrays:
        """Train, and return each step's metrics as [count, runs]."""

    def evaluate(self, poll: Poll) -> Arrays:
        """Measure, as numbers [runs] and spectra [runs, modes]."""

    def weights(self) -> Arrays: ...

    def state(self) -> Arrays: ...


class Observer(Protocol):
    def working(self, step: int, activity: str, done: float) -> None: ...

    def evaluated(self, step: int, row: Arrays) -> None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """What to do when, and how to read the evaluations."""

    steps: int
    eval_every: int
    checkpoint_every: int | None  # None: by the clock
    snapshot_steps: Sequence[int]
    axes: Arrays
    figures: Sequence[str]  # drawn after the loop, and out of date with each new checkpoint
    verdict: Callable[[Arrays], str | None]
    summarize: Callable[[History], dict[str, Any]]

    def next_event(self, step: int) -> int:
        periods = [period for period in (self.eval_every, self.checkpoint_every) if period]
        events = [self.steps, *self.snapshot_steps, *((step // period + 1) * period for period in periods)]
        return min(event for event in events if event > step)

    def stop_reason(self, history: History) -> str | None:
        if not history.just_evaluated:
            return None
        return self.verdict(history.last_evaluation()) or ("steps" if history.step >= self.steps else None)


class _Stop(Exception):
    pass


class Loop:
    """One start on a folder that the caller has claimed."""

    def __init__(self, path: Path, trainer: Trainer, plan: Plan, stop_requested: Callable[[], bool]) -> None:
        self.path, self.trainer, self.plan, self.stop_requested = path, trainer, plan, stop_requested
        saved = checkpoints.restore(path / folder.CHECKPOINTS)
        self.saved_state = section("state", saved) if saved else None
        self.history = History.from_arrays(section("history", saved)) if saved else History()
        if self.history.step < plan.steps:
            self.history.drop_provisional()
        self.unsaved = False
        self.saved_at = time.monotonic()

    def run(self, observer: Observer) -> str:
        """Train, leave the folder up to date, and return why training stopped."""
        try:
            reason = self.plan.stop_reason(self.history) or self._train(observer)
        except _Stop:
            reason = "interrupted"
        self._save(reason)
        return reason

    def _train(self, observer: Observer) -> str:
        history, plan, trainer = self.history, self.plan, self.trainer

        def poll(activity: str, done: float) -> None:
            observer.working(history.step, activity, done)
            if self.stop_requested():
                raise _Stop

        with history.timing("compiling"):
            trainer.start(self.saved_state, partial(poll, "compiling"))
        self.saved_state = None
        steps_per_call = 1
        while True:
            if history.step in plan.snapshot_steps:
                self._snapshot()
            on_schedule = history.step % plan.eval_every == 0
            if (on_schedule or history.step >= plan.steps) and not history.just_evaluated:
                with history.timing("evaluating"):
                    row = trainer.evaluate(partial(poll, "evaluating"))
                history.add_evaluation(row, provisional=not on_schedule)
                self.unsaved = True
                observer.evaluated(history.step, row)
            if reason := plan.stop_reason(history):
                return reason
            poll("training", 0)
            if self.unsaved and self._checkpoint_due():
                self._save("running")

            count, began = min(steps_per_call, plan.next_event(history.step) - history.step), time.monotonic()
            with history.timing("training"):
                history.add_steps(count, trainer.advance(count))
            self.unsaved = True
            affordable = int(count * SECONDS_PER_CALL / max(time.monotonic() - began, 1e-6))
            steps_per_call = max(1, min(affordable, trainer.max_steps_per_call))

    def _checkpoint_due(self) -> bool:
        if self.plan.checkpoint_every:
            return self.history.step % self.plan.checkpoint_every == 0
        return time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS

    def _snapshot(self) -> None:
        with self.history.timing("saving"):
            content = results.as_npz(self.trainer.weights())
            folder.write(self.path, {folder.snapshot(self.history.step): content})

    def _save(self, reason: str) -> None:
        """The checkpoint comes first: it is the truth, and the other files can be made from it again."""
        history = self.history
        if self.unsaved:
            arrays = prefixed("history", history.to_arrays())
            with history.timing("saving"):
                checkpoints.save(self.path / folder.CHECKPOINTS, arrays | prefixed("state", self.trainer.state()))
            self.unsaved, self.saved_at = False, time.monotonic()
            for name in self.plan.figures:
                (self.path / name).unlink(missing_ok=True)
        if history.evaluations:
            summary = {
                "seeds": self.plan.axes["seed"].tolist(),
                "steps_done": history.step,
                "stop_reason": reason,
                "wall_seconds": round(sum(history.seconds.values()), 2),
                "seconds": {activity: round(value, 2) for activity, value in sorted(history.seconds.items())},
            }
            folder.write(self.path, results.render(history, self.plan.axes, summary | self.plan.summarize(history)))
