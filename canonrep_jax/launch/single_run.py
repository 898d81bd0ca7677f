"""A run folder that is ready to be trained in, whatever is trained there, and training one such on its own."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from canonrep_jax import plots
from canonrep_jax.errors import CanonrepError, Interrupted
from canonrep_jax.launch.progress import Progress
from canonrep_jax.plots.painter import painter
from canonrep_jax.results.kinds import kind_of
from canonrep_jax.results.loading import Evaluation, Result, load_run
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.runs import data_copies, files, folder, replacing
from canonrep_jax.runs.events import event_files
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.loop import Trainer, TrainingLoop
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import RunRecorder, Schedule
from canonrep_jax.runs.signals import deferred_signals
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.user_data import UserData, kept_in

PLOT_DEADLINE = 5.0  # seconds after a signal: no later figure is begun, so that the exit takes under ten

Callback = Callable[[Evaluation], Any]
C = TypeVar("C")  # a config of either kind


def measures_more(settings: Mapping[str, Any], stored: Mapping[str, Any], columns: Collection[str]) -> bool:
    """Whether a diagnostic has been switched on since the folder's last start, or has still given no column."""
    wanted = set(settings.get("diagnostics") or ())
    beginnings = {name: "norm_" if name == "norms" else name for name in wanted}  # of their columns' names
    measured = {name for name in wanted if any(column.startswith(beginnings[name]) for column in columns)}
    return bool(wanted - (measured & set(stored.get("diagnostics") or ())))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PreparedRun(Generic[C]):
    """A condition that has passed every check that needs no compiling and no writing."""

    config: C  # with its automatic values filled in
    path: Path
    stored: Manifest | None  # what the folder held when it was checked
    manifest: Manifest  # what it is going to hold
    schedule: Schedule
    make_trainer: Callable[[Sequence["PreparedRun[C]"]], Trainer]  # the same for all runs that can train together
    snapshot_of: Callable[[Arrays, int, int], Snapshot] | None = None  # from all seeds' weights, a step and a seed
    fork: Callable[[], Arrays] | None = None  # reads the state to begin from
    findings: Sequence[Finding] = ()  # by seed, with --structure=found
    data: Sequence[UserData] = ()  # whose rows the folder keeps
    overwrite: bytes | None = None  # the request, if it is to replace the folder's run

    @contextmanager
    def recorder(self, callback: Callback | None) -> Iterator[RunRecorder]:
        """Hold the folder, and read where it stands."""
        settings, fork = self.manifest["settings"], self.fork() if self.fork else None
        with ExitStack() as resources:
            if self.overwrite:
                resources.enter_context(replacing.claim_to_replace(self.path, self.overwrite))
            else:
                resources.enter_context(folder.claim(self.path, self.stored))
            plots.set_aside_older_figures(self.path)
            data_copies.keep(self.path, self.data)
            recorder = RunRecorder(self.path, self.schedule, self.manifest, self, fork)
            if self.stored:
                recorder.evaluate_again = measures_more(settings, self.stored["settings"], recorder.history.evaluations)
            data_copies.remove_others(self.path, self.data)
            del fork
            if settings.get("tensorboard"):
                recorder.listeners.append(resources.enter_context(event_files(recorder)))
            if callback:
                recorder.listeners.append(lambda step, row: callback(self._evaluation(recorder, step, row)))
            yield recorder

    def _evaluation(self, recorder: RunRecorder, step: int, row: Arrays) -> Evaluation:
        settings = kept_in(self.path, self.manifest["settings"])

        def present(name: str) -> Callable[[], Arrays]:
            if not recorder.weights or recorder.history.step != step:
                raise CanonrepError(f"training has gone on since step {step}; call {name} inside the callback")
            return recorder.weights

        def snapshot(seed: int) -> Snapshot:
            if not self.snapshot_of:
                raise CanonrepError(f"{kind_of(settings).noun} has no snapshots")
            return self.snapshot_of(present("snapshot")(), step, seed)

        def stop() -> None:
            present("stop")
            recorder.stop()

        seeds = self.schedule.axes["seed"]
        table = files.table(np.array([step]), seeds, {name: values[None] for name, values in row.items()})
        return Evaluation(path=self.path, settings=settings, step=step, metrics=table, _snapshot=snapshot, _stop=stop)


def train_alone(
    run: PreparedRun[Any],
    progress: Callable[[RunRecorder], Progress],
    callback: Callback | None = None,
    figures: bool = True,
    announce: Callable[[Result], None] = lambda _: None,
) -> Result:
    """Train to the end, `announce` the result, and draw its figures. A signal saves, and raises `Interrupted`."""
    names = run.schedule.figures if figures else ()
    with deferred_signals() as stop, run.recorder(callback) as recorder, painter(run.path, names) as paint:
        shown = progress(recorder)
        recorder.listeners.append(shown.evaluated)
        with closing(shown.bar):
            TrainingLoop(run.make_trainer, recorder.runs, stop, shown.working).run_one(recorder)
        if recorder.error:
            raise recorder.error
        if recorder.history.evaluations:
            result = load_run(run.path)
            if not stop():
                announce(result)
            paint(result, lambda: stop.seconds_waiting() < PLOT_DEADLINE)
    if stop():
        step = recorder.history.step
        saved = f"which is saved in {run.path}" if step else "before any training"
        raise Interrupted(stop.received[0], f"at step {step}, {saved}")
    replacing.mark_as_ended(run.path)
    return result
