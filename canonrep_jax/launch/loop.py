"""The host loop: advance, evaluate and save some conditions together (a pack), and take others as they end."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

from canonrep_jax.launch.recorder import Group, Recorder
from canonrep_jax.training.trainer import Trainer

SECONDS_PER_CALL = 3.0  # how long the device works before the host looks at progress and signals
CHECKPOINT_SECONDS = 30.0

Supply = Callable[[float], Recorder | None]  # gives a waiting recorder with at most that many runs


@dataclass
class StopRequest:
    """The signals received, in order. Schedulers and shells often send several."""

    received: list[signal.Signals] = field(default_factory=list)
    made_at: float = 0.0

    def __call__(self) -> bool:
        return bool(self.received)

    def receive(self, signum: int, _frame: object) -> None:
        self.made_at = self.made_at or time.monotonic()
        self.received.append(signal.Signals(signum))

    def seconds_waiting(self) -> float:
        return time.monotonic() - self.made_at if self.received else 0.0


@contextmanager
def deferred_signals(*others: signal.Signals) -> Iterator[StopRequest]:
    """Turn signals into a request to stop. Only the main thread receives them, so in another it is never made."""
    request = StopRequest()
    handled = (signal.SIGINT, signal.SIGTERM, *others) if threading.current_thread() is threading.main_thread() else ()
    previous = {signum: signal.signal(signum, request.receive) for signum in handled}
    try:
        yield request
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)


class _Stop(Exception):
    pass


def _spans(recorders: Sequence[Recorder]) -> dict[Recorder, range]:
    bounds = pairwise(accumulate((len(recorder.seeds) for recorder in recorders), initial=0))
    return {recorder: range(*bound) for recorder, bound in zip(recorders, bounds, strict=True)}


@contextmanager
def _timing(activity: str, recorders: Sequence[Recorder]) -> Iterator[None]:
    """Time an activity. Conditions that work together each count their share."""
    total = sum(len(recorder.seeds) for recorder in recorders)
    with ExitStack() as stack:
        for recorder in recorders:
            stack.enter_context(recorder.history.timing(activity, len(recorder.seeds) / total))
        yield


@dataclass(eq=False)
class TrainingLoop:
    """Trains the runs of one group."""

    group: Group
    stop_requested: Callable[[], bool]
    working: Callable[[int, str, float], None]  # gets a step, an activity and the share of it that is done

    def run_one(self, recorder: Recorder) -> None:
        waiting = iter([recorder])
        if not list(self.run(lambda _room: next(waiting, None))):  # a stop came first
            self._end(recorder, recorder.stop_reason() or "interrupted")

    def run(self, supply: Supply) -> Iterator[Recorder]:
        """Take recorders whenever there is room. Yield each as it ends: saved, or with its `error` set."""
        pack: list[Recorder] = []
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

    def _find_culprits(self, pack: Sequence[Recorder], error: Exception) -> None:
        """Give each condition a try of its own, after the trainer has failed and its state is lost."""
        if len(pack) == 1:
            pack[0].error = error
        for recorder in (recorder for recorder in pack if not recorder.ended):
            with recorder.guarded():
                recorder.rewind()
                self.run_one(recorder)

    def _room(self, pack: Sequence[Recorder]) -> float:
        return self.group.capacity - sum(recorder.run.config.num_seeds for recorder in pack) if pack else math.inf

    def _end(self, recorder: Recorder, reason: str) -> None:
        recorder.reason = reason
        with recorder.guarded():
            recorder.save()

    def _poll(self, pack: Sequence[Recorder], activity: str, done: float) -> None:
        self.working(pack[0].history.step, activity, done)
        if self.stop_requested():
            raise _Stop

    def _train(self, pack: Sequence[Recorder]) -> None:
        """Train until a condition ends, new seeds have caught up, or a stop comes. Each recorder keeps its state."""
        trainer = self.group.make_trainer([recorder.run.of_seeds(slice(recorder.first, None)) for recorder in pack])
        spans = _spans(pack)
        saved = [state for recorder in pack for state in recorder.states_by_seed()]
        with _timing("compiling", pack):
            trainer.start(saved, partial(self._poll, pack, "compiling"))
        del saved
        steps_per_call = block = trainer.steps_per_block
        try:
            while True:
                count = min(steps_per_call, *(recorder.steps_to_next_event() for recorder in pack))
                began = time.monotonic()
                works_ahead = self._goes_on_after_evaluating(pack) and trainer.work_ahead(count)
                self._measure(trainer, spans)
                if caught_up := [recorder for recorder in pack if recorder.has_caught_up and not recorder.error]:
                    self._take_states(trainer, spans)
                    for recorder in caught_up:
                        recorder.join()
                    return
                self._save(trainer, spans)
                if any(recorder.ended for recorder in pack):
                    return self._take_states(trainer, spans)
                self._poll(pack, "training", 0)
                began = began if works_ahead else time.monotonic()
                with _timing("training", pack):
                    batches = trainer.advance(count)
                for recorder, runs in spans.items():
                    recorder.add_steps(count, {name: values[:, runs] for name, values in batches.items()})
                affordable = int(count * SECONDS_PER_CALL / max(time.monotonic() - began, 1e-6))
                steps_per_call = max(block, min(affordable, trainer.max_steps_per_call) // block * block)
        except _Stop:
            self._take_states(trainer, spans)
            raise

    def _goes_on_after_evaluating(self, pack: Sequence[Recorder]) -> bool:
        has_steps_left = all(recorder.history.step < recorder.run.last_step for recorder in pack)
        return has_steps_left and any(recorder.evaluation_due() for recorder in pack)

    def _take_states(self, trainer: Trainer, spans: dict[Recorder, range]) -> None:
        for recorder, runs in spans.items():
            recorder.state = None if recorder.ended else trainer.state(runs)

    def _measure(self, trainer: Trainer, spans: dict[Recorder, range]) -> None:
        for recorder, runs in spans.items():
            if recorder.history.step in recorder.snapshot_steps:
                with recorder.history.timing("saving"), recorder.guarded():
                    recorder.snapshot(trainer.weights(runs))
        if due := [recorder for recorder in spans if recorder.evaluation_due() and not recorder.error]:
            with _timing("evaluating", due):
                rows = trainer.evaluate(
                    [i for each in due for i in spans[each]], partial(self._poll, due, "evaluating")
                )
            for recorder, runs in _spans(due).items():
                with recorder.guarded():
                    row = {name: values[runs] for name, values in rows.items()}
                    recorder.add_evaluation(row, partial(trainer.weights, spans[recorder]))

    def _save(self, trainer: Trainer, spans: dict[Recorder, range]) -> None:
        """Save the conditions that end here or are due. One clock keeps a resumed pack's evaluations together."""
        by_the_clock = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        for recorder, runs in spans.items():
            recorder.reason = "interrupted" if recorder.error else recorder.stop_reason()
            if recorder.reason or recorder.checkpoint_due(by_the_clock):
                with recorder.history.timing("saving"):
                    recorder.state = trainer.state(runs)
                with recorder.guarded():
                    if recorder.reason and not recorder.error and recorder.run.snapshot_steps:
                        recorder.snapshot(trainer.weights(runs))  # which outlives the checkpoint if the run goes on
                    recorder.save()
                recorder.state = None
        if by_the_clock:
            self.saved_at = time.monotonic()
