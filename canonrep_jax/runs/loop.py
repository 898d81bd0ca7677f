"""The host loop: advance, evaluate and save some conditions together (a pack), and take others as they end."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.recorder import RunRecorder

SECONDS_PER_CALL = 3.0  # how long the device works before the host looks at progress and signals
CHECKPOINT_SECONDS = 30.0

Poll = Callable[[float], None]  # takes the share done of a long activity, and raises to abandon it
Supply = Callable[[float], RunRecorder | None]  # gives a waiting recorder with at most that many runs


class Trainer(Protocol):
    """The runs of a pack's conditions, numbered one condition after another."""

    max_steps_per_call: int
    steps_per_block: int  # a call costs as much as the next multiple of these

    def start(self, saved: Sequence[Arrays | None], poll: Poll) -> None:
        """Get each run ready, from the beginning or from its part of what `state` gave."""

    def advance(self, count: int) -> Arrays:
        """Train all runs, and return each step's metrics as [count, runs]."""

    def evaluate(self, runs: Sequence[int], poll: Poll) -> Arrays:
        """Measure, as numbers [runs] and spectra [runs, modes], which may be padded at the end."""

    def weights(self, runs: range) -> Arrays: ...

    def state(self, runs: range) -> Arrays:
        """All that is needed to carry on, as arrays with a leading axis of runs."""


class _Stop(Exception):
    pass


def _spans(recorders: Sequence[RunRecorder]) -> dict[RunRecorder, range]:
    bounds = pairwise(accumulate((recorder.runs for recorder in recorders), initial=0))
    return {recorder: range(*bound) for recorder, bound in zip(recorders, bounds, strict=True)}


@contextmanager
def _timing(activity: str, recorders: Sequence[RunRecorder]) -> Iterator[None]:
    """Conditions that work together each count their share of the time."""
    with ExitStack() as stack:
        for recorder in recorders:
            stack.enter_context(recorder.history.timing(activity, recorder.runs / sum(each.runs for each in recorders)))
        yield


@dataclass(eq=False)
class TrainingLoop:
    make_trainer: Callable[[Sequence[Any]], Trainer]  # from what the recorders hold as `prepared`
    capacity: int  # the runs in a pack, unless a single condition has more
    stop_requested: Callable[[], bool]
    working: Callable[[int, str, float], None]  # gets a step, an activity and the share of it that is done

    def run_one(self, recorder: RunRecorder) -> None:
        waiting = iter([recorder])
        if not list(self.run(lambda _room: next(waiting, None))):  # a stop came first
            self._end(recorder, recorder.stop_reason() or "interrupted")

    def run(self, supply: Supply) -> Iterator[RunRecorder]:
        """Take recorders whenever there is room. Yield each as it ends: saved, or with its `error` set."""
        pack: list[RunRecorder] = []
        self.saved_at = time.monotonic()
        while True:
            while not self.stop_requested() and (recorder := supply(self._room(pack))):
                if reason := recorder.stop_reason():
                    self._end(recorder, reason)
                    yield recorder
                else:
                    pack.append(recorder)
            if not pack:
                return
            try:
                self._train(pack)
            except _Stop:
                for recorder in pack:
                    self._end(recorder, "interrupted")
            except Exception as error:
                self._find_culprits(pack, error)
            yield from (recorder for recorder in pack if recorder.ended)
            pack = [recorder for recorder in pack if not recorder.ended]

    def _find_culprits(self, pack: Sequence[RunRecorder], error: Exception) -> None:
        """The trainer has failed, and its state with it. Each condition gets a try of its own."""
        if len(pack) == 1:
            pack[0].error = error
        for recorder in (recorder for recorder in pack if not recorder.ended):
            with recorder.guarded():
                recorder.rewind()
                self.run_one(recorder)

    def _room(self, pack: Sequence[RunRecorder]) -> float:
        return self.capacity - sum(recorder.runs for recorder in pack) if pack else math.inf

    def _end(self, recorder: RunRecorder, reason: str) -> None:
        recorder.reason = reason
        with recorder.guarded():
            recorder.save()

    def _poll(self, pack: Sequence[RunRecorder], activity: str, done: float) -> None:
        self.working(pack[0].history.step, activity, done)
        if self.stop_requested():
            raise _Stop

    def _train(self, pack: Sequence[RunRecorder]) -> None:
        """Until a condition ends or a stop is requested. Either way, each recorder is left with its state."""
        trainer, spans = self.make_trainer([each.prepared for each in pack]), _spans(pack)
        saved = [t.state and {name: x[i] for name, x in t.state.items()} for t in pack for i in range(t.runs)]
        with _timing("compiling", pack):
            trainer.start(saved, partial(self._poll, pack, "compiling"))
        del saved
        steps_per_call = block = trainer.steps_per_block
        try:
            while True:
                self._measure(trainer, spans)
                self._save(trainer, spans)
                if any(recorder.ended for recorder in pack):
                    return self._take_states(trainer, spans)
                self._poll(pack, "training", 0)
                count = min(steps_per_call, *(recorder.steps_to_next_event() for recorder in pack))
                began = time.monotonic()
                with _timing("training", pack):
                    batches = trainer.advance(count)
                for recorder, runs in spans.items():
                    recorder.add_steps(count, {name: values[:, runs] for name, values in batches.items()})
                affordable = int(count * SECONDS_PER_CALL / max(time.monotonic() - began, 1e-6))
                steps_per_call = max(block, min(affordable, trainer.max_steps_per_call) // block * block)
        except _Stop:
            self._take_states(trainer, spans)
            raise

    def _take_states(self, trainer: Trainer, spans: dict[RunRecorder, range]) -> None:
        for recorder, runs in spans.items():
            recorder.state = None if recorder.ended else trainer.state(runs)

    def _measure(self, trainer: Trainer, spans: dict[RunRecorder, range]) -> None:
        for recorder, runs in spans.items():
            if recorder.history.step in recorder.schedule.snapshot_steps:
                with recorder.history.timing("saving"), recorder.guarded():
                    recorder.snapshot(trainer.weights(runs))
        if due := [recorder for recorder in spans if recorder.evaluation_due() and not recorder.error]:
            with _timing("evaluating", due):
                rows = trainer.evaluate([i for t in due for i in spans[t]], partial(self._poll, due, "evaluating"))
            for recorder, runs in _spans(due).items():
                with recorder.guarded():
                    row = {name: values[runs] for name, values in rows.items()}
                    recorder.add_evaluation(row, partial(trainer.weights, spans[recorder]))

    def _save(self, trainer: Trainer, spans: dict[RunRecorder, range]) -> None:
        """Those that end here, and those that are due. One clock keeps a resumed pack's evaluations together."""
        by_the_clock = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        for recorder, runs in spans.items():
            recorder.reason = "interrupted" if recorder.error else recorder.stop_reason()
            if recorder.reason or recorder.checkpoint_due(by_the_clock):
                with recorder.history.timing("saving"):
                    recorder.state = trainer.state(runs)
                with recorder.guarded():
                    if recorder.reason and not recorder.error and recorder.schedule.snapshot_steps:
                        recorder.snapshot(trainer.weights(runs))  # which outlives the checkpoint if the run goes on
                    recorder.save()
                recorder.state = None
        if by_the_clock:
            self.saved_at = time.monotonic()
