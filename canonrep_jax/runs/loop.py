"""The host loop: advance, evaluate and save a pack of conditions, and refill it as they end."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Protocol

from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.track import Track

SECONDS_PER_CALL = 3.0  # how long the device works before the host looks at progress and signals
CHECKPOINT_SECONDS = 30.0

Poll = Callable[[float], None]  # takes the share done of a long activity, and raises to abandon it
Supply = Callable[[float], Track | None]  # gives a waiting track with at most that many runs


class Trainer(Protocol):
    """The runs of a pack's conditions, numbered one condition after another."""

    max_steps_per_call: int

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


def _spans(tracks: Sequence[Track]) -> dict[Track, range]:
    bounds = pairwise(accumulate((track.runs for track in tracks), initial=0))
    return {track: range(*bound) for track, bound in zip(tracks, bounds, strict=True)}


@contextmanager
def _timing(activity: str, tracks: Sequence[Track]) -> Iterator[None]:
    """Conditions that work together each count their share of the time."""
    with ExitStack() as stack:
        for track in tracks:
            stack.enter_context(track.history.timing(activity, track.runs / sum(each.runs for each in tracks)))
        yield


@dataclass(eq=False)
class Loop:
    make_trainer: Callable[[Sequence[Track]], Trainer]
    capacity: int  # the runs in a pack, unless a single condition has more
    stop_requested: Callable[[], bool]
    working: Callable[[int, str, float], None]  # gets a step, an activity and the share of it that is done

    def run_one(self, track: Track) -> None:
        waiting = iter([track])
        if not list(self.run(lambda _room: next(waiting, None))):  # a stop came first
            self._end(track, track.stop_reason() or "interrupted")

    def run(self, supply: Supply) -> Iterator[Track]:
        """Take tracks whenever there is room. Yield each as it ends: saved, or with its `error` set."""
        pack: list[Track] = []
        self.saved_at = time.monotonic()
        while True:
            while not self.stop_requested() and (track := supply(self._room(pack))):
                if reason := track.stop_reason():
                    self._end(track, reason)
                    yield track
                else:
                    pack.append(track)
            if not pack:
                return
            try:
                self._train(pack)
            except _Stop:
                for track in pack:
                    self._end(track, "interrupted")
            except Exception as error:
                self._find_culprits(pack, error)
            yield from (track for track in pack if track.ended)
            pack = [track for track in pack if not track.ended]

    def _find_culprits(self, pack: Sequence[Track], error: Exception) -> None:
        """The trainer has failed, and its state with it. Each condition gets a try of its own."""
        if len(pack) == 1:
            pack[0].error = error
        for track in (track for track in pack if not track.ended):
            with track.guarded():
                track.rewind()
                self.run_one(track)

    def _room(self, pack: Sequence[Track]) -> float:
        return self.capacity - sum(track.runs for track in pack) if pack else math.inf

    def _end(self, track: Track, reason: str) -> None:
        track.reason = reason
        with track.guarded():
            track.save()

    def _poll(self, pack: Sequence[Track], activity: str, done: float) -> None:
        self.working(pack[0].history.step, activity, done)
        if self.stop_requested():
            raise _Stop

    def _train(self, pack: Sequence[Track]) -> None:
        """Until a condition ends or a stop is requested. Either way, each track is left with its state."""
        trainer, spans = self.make_trainer(pack), _spans(pack)
        saved = [t.state and {name: x[i] for name, x in t.state.items()} for t in pack for i in range(t.runs)]
        with _timing("compiling", pack):
            trainer.start(saved, partial(self._poll, pack, "compiling"))
        del saved
        steps_per_call = 1
        try:
            while True:
                self._measure(trainer, spans)
                self._save(trainer, spans)
                if any(track.ended for track in pack):
                    return self._take_states(trainer, spans)
                self._poll(pack, "training", 0)
                count, began = min(steps_per_call, *(track.steps_to_next_event() for track in pack)), time.monotonic()
                with _timing("training", pack):
                    batches = trainer.advance(count)
                for track, runs in spans.items():
                    track.add_steps(count, {name: values[:, runs] for name, values in batches.items()})
                affordable = int(count * SECONDS_PER_CALL / max(time.monotonic() - began, 1e-6))
                steps_per_call = max(1, min(affordable, trainer.max_steps_per_call))
        except _Stop:
            self._take_states(trainer, spans)
            raise

    def _take_states(self, trainer: Trainer, spans: dict[Track, range]) -> None:
        for track, runs in spans.items():
            track.state = None if track.ended else trainer.state(runs)

    def _measure(self, trainer: Trainer, spans: dict[Track, range]) -> None:
        for track, runs in spans.items():
            if track.history.step in track.plan.snapshot_steps:
                with track.history.timing("saving"), track.guarded():
                    track.snapshot(trainer.weights(runs))
        if due := [track for track in spans if track.evaluation_due() and not track.error]:
            with _timing("evaluating", due):
                rows = trainer.evaluate([i for t in due for i in spans[t]], partial(self._poll, due, "evaluating"))
            for track, runs in _spans(due).items():
                with track.guarded():
                    track.add_evaluation({name: values[runs] for name, values in rows.items()})

    def _save(self, trainer: Trainer, spans: dict[Track, range]) -> None:
        """Those that end here, and those that are due. One clock keeps a resumed pack's evaluations together."""
        by_the_clock = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        for track, runs in spans.items():
            track.reason = "interrupted" if track.error else track.stop_reason()
            if track.reason or track.checkpoint_due(by_the_clock):
                with track.history.timing("saving"):
                    track.state = trainer.state(runs)
                with track.guarded():
                    track.save()
                track.state = None
        if by_the_clock:
            self.saved_at = time.monotonic()
