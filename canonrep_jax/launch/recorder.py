"""A run that is ready to train, and the recorder of its progress: what it has measured, what is due, and saving it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax import plots
from canonrep_jax.canonical.subsets import at_length, words_at
from canonrep_jax.errors import CanonrepError, FolderBusy
from canonrep_jax.folders import checkpoints, files, joining, manifest, outputs, run_folder
from canonrep_jax.folders.history import Arrays, Goal, History, prefixed, section
from canonrep_jax.folders.joining import Seeds
from canonrep_jax.folders.manifest import METRIC, Manifest
from canonrep_jax.results.loading import Evaluation
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.examples import MAX_LENGTH
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.user_data import UserData, kept_in
from canonrep_jax.training.custom import metric_columns
from canonrep_jax.training.trainer import Trainer

Callback = Callable[[Evaluation], object]
Listener = Callable[[int, Arrays], object]  # gets each evaluation's step and row

QUICK_SECONDS = 1.0  # saving that takes less is never put off
SAVING_SHARE = 0.05  # of the time, for the checkpoints and again for the tables


@dataclass(frozen=True, eq=False)
class Group:
    """What the runs that can train together share."""

    make_trainer: Callable[[Sequence["Run"]], Trainer]
    capacity: int  # the seeds that train at once, unless a single run has more
    description: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """A condition that has passed every check that needs no compiling and no writing."""

    config: Any  # a `RunConfig` with its automatic values filled in, or a `BooleanConfig`
    path: Path
    stored: Manifest | None  # what the folder held when it was checked
    manifest: Manifest  # what it is going to hold
    group: Group
    goal: Goal
    last_step: int  # its config's `steps`, unless it has stopped early already
    modes: np.ndarray  # the labels of the last axis of its spectra
    checkpoint_every: int | None = None  # None: by the clock
    snapshot_steps: Sequence[int] = ()
    figures: Sequence[str] = ()  # drawn after the loop, and out of date with each new checkpoint
    facts: Mapping[str, Any] = field(default_factory=dict)  # more for summary.json
    snapshot_of: Callable[[Arrays, int, int], Snapshot] | None = None  # from all seeds' weights, a step and a seed
    fork: Callable[[], Arrays] | None = None  # reads the state to begin from
    findings: Sequence[Finding] = ()  # by seed, with --structure=found
    data: Sequence[UserData] = ()  # whose rows the folder keeps
    overwrite: bytes | None = None  # the request, if it is to replace the folder's run

    def of_seeds(self, places: slice) -> "Run":
        """Return the run of only some of its seeds, for a trainer."""
        seeds = self.config.seeds[places]
        if len(seeds) == self.config.num_seeds:
            return self
        config = replace(self.config, seed=seeds[0], num_seeds=len(seeds))
        return replace(self, config=config, findings=self.findings[places])

    @property
    def is_relabelled(self) -> bool:
        return bool(self.stored and self.stored["settings"].get("label") != self.manifest["settings"].get("label"))

    def measures_more(self, last: Mapping[str, Any], step: int) -> bool:
        """Say whether it asks for a diagnostic, a length or a metric that its evaluation at this step lacks."""
        if not self.stored:
            return False
        for length in getattr(self.config, "tested_lengths", ()):
            is_due = length <= MAX_LENGTH or step >= self.last_step
            has_no_words = np.all(np.array(last.get(words_at(length)), float) == 0)
            if is_due and not (
                _has_numbers(last.get(at_length(length))) or has_no_words or np.all(last.get("diverged"))
            ):
                return True
        asked_before = _measurements(self.stored, last)
        for name, columns in _measurements(self.manifest, last).items():
            has_numbers = any(_has_numbers(last[column]) for column in columns)
            if not (has_numbers or asked_before.get(name)):  # which may have failed, and would fail again
                return True
        return False


def _has_numbers(values: Any) -> bool:
    return bool(np.isfinite(np.array(values, float)).any())


def _measurements(record: Manifest, last: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the optional measurements of a manifest's latest start, each with its columns in that evaluation."""
    columns = {}
    for name in record["settings"].get("diagnostics") or ():
        columns[name] = [column for column in last if column.startswith("norm_" if name == "norms" else name)]
    for name in record["starts"][-1]["fingerprints"]:
        if name.startswith(METRIC):
            columns[name] = metric_columns(name)
    return {name: [column for column in each if column in last] for name, each in columns.items()}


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


class Recorder:
    """Keeps one run's history, and saves it in a folder that `recording` has claimed."""

    history: History
    state: Arrays | None  # as last taken from a trainer

    earlier: Seeds | None  # the folder's seeds, while new ones catch up with them

    def __init__(self, run: Run, fork: Arrays | None = None) -> None:
        """Begin where the folder stands. A new `fork`'s state becomes its first checkpoint."""
        self.run = run
        self.path = run.path
        self.listeners: list[Listener] = []
        self.on_joining: list[Callable[[], object]] = []
        self.reason: str | None = None  # why it has ended
        self.error: Exception | None = None
        self.weights: Callable[[], Arrays] | None = None  # for listeners, while they are called
        self.stopped = False  # by one of them
        self.checkpoint_pace, self.table_pace = Pace(), Pace()
        self.rewind()
        self.evaluate_again = not self.earlier and self._lacks_a_measurement()
        self.record = files.as_json(run.manifest)
        if run.is_relabelled:
            self._remove_figures()
        run_folder.write(self.path, {manifest.FILE: self.record})
        if fork and not self.state:
            self.state = {name: x[self.first :] for name, x in fork.items()}
            self.history = History(step=int(fork["step"][0]))
            self._checkpoint()

    def rewind(self) -> None:
        """Go back to the last checkpoint."""
        saved = run_folder.checkpoint_of(self.path)
        own = Seeds.from_arrays(saved)
        self.earlier = None
        if own and own.history.step < self.run.config.steps:
            own.history.drop_provisional()
        if saved and own and own.num_seeds < self.run.config.num_seeds:
            self.earlier = own if own.history.evaluations else None  # or else they have not begun
            own = Seeds.from_arrays(section(joining.PREFIX, saved))
            own = own if own and own.num_seeds == len(self.seeds) else None
        self.state, self.history = own or (None, History())
        self.unsaved = False

    @property
    def first(self) -> int:
        """The place, among the run's seeds, of the first one that is training."""
        return self.earlier.num_seeds if self.earlier else 0

    @property
    def seeds(self) -> np.ndarray:
        """Those that are training."""
        return np.array(self.run.config.seeds[self.first :])

    @property
    def has_caught_up(self) -> bool:
        return bool(self.earlier and self.history.step == self.earlier.history.step and not self.evaluation_due())

    def join(self) -> None:
        """Put the new seeds, whose `state` has been taken, beside the earlier ones."""
        assert self.earlier and self.state
        self.state, self.history = joining.joined(self.earlier, Seeds(self.state, self.history))
        last = self.history.last_evaluation().values()
        only_of_new_seeds = any(_has_numbers(x) and not _has_numbers(x[: self.first]) for x in last)
        self.earlier = None
        self.evaluate_again = only_of_new_seeds or self._lacks_a_measurement()
        self.unsaved = True
        for action in self.on_joining:
            action()

    def _lacks_a_measurement(self) -> bool:
        return self.run.measures_more(self.history.last_evaluation(), self.history.step)

    def states_by_seed(self) -> list[Arrays | None]:
        if not self.state:
            return [None] * len(self.seeds)
        return [{name: x[i] for name, x in self.state.items()} for i in range(len(self.seeds))]

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Let what goes wrong here end this condition, and no other."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    @property
    def ended(self) -> bool:
        return bool(self.reason or self.error)

    def steps_to_next_event(self) -> int:
        run, step = self.run, self.history.step
        periods = [period for period in (run.config.eval_every, run.checkpoint_every) if period]
        events = [run.config.steps, *self.snapshot_steps, *((step // period + 1) * period for period in periods)]
        if self.earlier:
            events += [*self.earlier.history.eval_steps.tolist(), self.earlier.history.step]
        return min(event for event in events if event > step) - step

    @property
    def snapshot_steps(self) -> Sequence[int]:
        """New seeds get the snapshots that the others have."""
        return run_folder.snapshot_steps(self.path) if self.earlier else self.run.snapshot_steps

    def evaluation_due(self) -> bool:
        if self.earlier:
            return self.history.step in self.earlier.history.eval_steps and not self.history.just_evaluated
        if self.history.just_evaluated:
            return self.evaluate_again
        return self._on_schedule() or self.history.step >= self.run.config.steps

    def _on_schedule(self) -> bool:
        return self.history.step % self.run.config.eval_every == 0 or not self.history.evaluations

    def checkpoint_due(self, by_the_clock: bool) -> bool:
        if every := self.run.checkpoint_every:
            return self.unsaved and self.history.step % every == 0
        return self.unsaved and by_the_clock and self.checkpoint_pace.affordable

    def stop_reason(self) -> str | None:
        if not self.history.just_evaluated or self.evaluate_again or self.earlier:
            return None
        if reason := self.run.goal.stop_reason(self.history.last_evaluation()):
            return reason
        if self.history.step >= self.run.config.steps:
            return "steps"
        return "stopped" if self.stopped else None

    def figures_to_draw(self) -> Sequence[str]:
        """Name the figures that the run will lack. One that has ended, and is asked for as it was, keeps its own."""
        run = self.run
        if not (self.stop_reason() and run.stored and run.stored["settings"] == run.manifest["settings"]):
            return run.figures
        return [name for name in run.figures if not outputs.wrote(outputs.REPORT, self.path / name)]

    def add_steps(self, count: int, batches: Arrays) -> None:
        self.history.add_steps(count, batches)
        self.evaluate_again = False
        self.unsaved = True

    def add_evaluation(self, row: Arrays, weights: Callable[[], Arrays]) -> None:
        """Keep an evaluation, without the padding of its spectra, and tell the listeners."""
        modes = len(self.run.modes)
        spectra = {name for name, x in row.items() if x.ndim > 1 and not name.endswith(files.BY_POSITION)}
        row = {name: x[:, :modes] if name in spectra else x for name, x in row.items() if modes or name not in spectra}
        self.history.add_evaluation(row, provisional=not self._on_schedule())
        self.evaluate_again = False
        self.unsaved = True
        self.weights = cache(weights)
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
        name = run_folder.snapshot(self.history.step)
        if self.earlier:
            held = files.read_npz(self.path / name)
            weights = {key: np.concatenate([held[key][: self.first], x]) for key, x in weights.items()}
        run_folder.write(self.path, {name: files.as_npz(weights)})

    def save(self) -> None:
        """Save the checkpoint, and then the other files, which can be made from it again."""
        self._check_ownership()
        if self.unsaved:
            self._checkpoint()
        if self.earlier:  # the other files go on describing those seeds
            return
        if self.history.evaluations and (self.reason or self.table_pace.affordable):
            with self.table_pace.saving():
                run_folder.write(
                    self.path, files.render(self.history, {"seed": self.seeds, "mode": self.run.modes}, self._summary())
                )

    def _summary(self) -> dict[str, Any]:
        history = self.history
        return {
            "seeds": self.seeds.tolist(),
            "steps_done": history.step,
            "stop_reason": self.reason or "running",
            "wall_seconds": round(sum(history.seconds.values()), 2),
            "seconds": {activity: round(value, 2) for activity, value in sorted(history.seconds.items())},
            **self.run.facts,
            **self.run.goal.summarize(history),
        }

    def _checkpoint(self) -> None:
        assert self.state is not None
        arrays = Seeds(self.state, self.history).to_arrays()
        if self.earlier:
            arrays = self.earlier.to_arrays() | prefixed(joining.PREFIX, arrays)
        with self.history.timing("saving"), self.checkpoint_pace.saving():
            checkpoints.save(self.path / run_folder.CHECKPOINTS, arrays)
        self.unsaved = False
        if not self.earlier:
            self._remove_figures()

    def _remove_figures(self) -> None:
        outputs.remove(outputs.REPORT, [self.path / name for name in self.run.figures])

    def _check_ownership(self) -> None:
        """Give way to a later start. Some shared file systems keep a lock to one machine, so the manifest decides."""
        if (self.path / manifest.FILE).read_bytes() != self.record:
            raise FolderBusy("out", f"another process has taken over {self.path}")


@contextmanager
def recording(run: Run, callback: Callback | None) -> Iterator[Recorder]:
    """Claim the run's folder, and read where it stands."""
    fork = run.fork() if run.fork else None
    claim = (
        outputs.claim_to_replace(run.path, run.overwrite) if run.overwrite else run_folder.claim(run.path, run.stored)
    )
    with claim, ExitStack() as resources:
        plots.set_aside_older_figures(run.path)
        run_folder.keep_data(run.path, run.data)
        recorder = Recorder(run, fork)
        run_folder.remove_other_data(run.path, run.data)
        del fork

        def listen() -> None:
            """Add the listeners that need all seeds."""
            if run.manifest["settings"].get("tensorboard"):
                events = run_folder.event_files(run.path, recorder.seeds, recorder.history)
                recorder.listeners.append(resources.enter_context(events))
            if callback:
                recorder.listeners.append(lambda step, row: callback(_evaluation(recorder, step, row)))

        if recorder.earlier:
            recorder.on_joining.append(listen)
        else:
            listen()
        yield recorder


def _evaluation(recorder: Recorder, step: int, row: Arrays) -> Evaluation:
    """Make what a callback receives."""
    run = recorder.run

    def present(name: str) -> Callable[[], Arrays]:
        if not recorder.weights or recorder.history.step != step:
            raise CanonrepError(f"training has gone on since step {step}; call {name} inside the callback")
        return recorder.weights

    def snapshot(seed: int) -> Snapshot:
        if not run.snapshot_of:
            raise CanonrepError("a Boolean run has no snapshots")
        return run.snapshot_of(present("snapshot")(), step, seed)

    def stop() -> None:
        present("stop")
        recorder.stop()

    settings = kept_in(run.path, run.manifest["settings"])
    table = files.table(np.array([step]), recorder.seeds, {name: values[None] for name, values in row.items()})
    return Evaluation(path=run.path, settings=settings, step=step, metrics=table, _snapshot=snapshot, _stop=stop)
