"""Train a sweep's conditions in this process, one group after another, and keep its own files up to date."""

import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from canonrep_jax import plots
from canonrep_jax.errors import CanonrepError, FolderBusy
from canonrep_jax.folders import files, outputs, run_folder, sweep_folder
from canonrep_jax.folders.history import Arrays
from canonrep_jax.launch.loop import StopRequest, TrainingLoop, deferred_signals
from canonrep_jax.launch.progress import Progress, evaluation_line
from canonrep_jax.launch.recorder import Callback, Recorder, Run, recording
from canonrep_jax.launch.sweep_plan import SweepPlan
from canonrep_jax.plots.painter import Paint, painter
from canonrep_jax.results.labels import grokked
from canonrep_jax.results.loading import load_run, load_sweep
from canonrep_jax.results.run_settings import kind_of
from canonrep_jax.results.summary import progress_of

SUMMARY_SECONDS = 30.0  # the least time between two rewrites of summary.csv, which reads every condition
QUIET_SECONDS = 30.0  # between two evaluations that are shown


class SweepOptions(NamedTuple):
    """The arguments of `sweep` that a job on a cluster needs too."""

    callback: Callback | None = None
    verbose: bool = True
    figures: bool = True


class _Stopped(Exception):
    """A signal came during a search, which has written nothing."""


def write_summary(path: Path) -> None:
    with sweep_folder.locked(path):
        outputs.write_if_free(path, {sweep_folder.SUMMARY: files.as_csv(load_sweep(path).summary)})


def note_failures(plan: SweepPlan) -> None:
    """Record which folders planning found unusable, and which finished after all."""
    for name in (*plan.finished, *plan.failed):
        sweep_folder.note_failure(plan.path, name, plan.failed.get(name))


def work(plan: SweepPlan, options: SweepOptions, *signals: signal.Signals) -> StopRequest:
    """Train, then write the summary and the figures. The result says which signals cut that short."""
    with deferred_signals(*signals) as stop, painter(options.figures) as paint:
        Worker(plan, stop, options, paint).run()
        write_summary(plan.path)
        if options.figures and not stop():
            outputs.write_if_free(plan.path, paint(plots.of_sweep(load_sweep(plan.path)), lambda: not stop()))
    return stop


class Worker:
    """Supplies the loop with a sweep's runs, and deals with each as it ends."""

    def __init__(self, plan: SweepPlan, stop: StopRequest, options: SweepOptions, paint: Paint) -> None:
        self.plan, self.stop, self.options, self.paint = plan, stop, options, paint
        self.ended = 0
        self.total = len(plan.waiting)
        self.progress = Progress(options.verbose, "condition", self.total)
        self.open: dict[Recorder, ExitStack] = {}
        self.painter = ThreadPoolExecutor(1)  # so that an accelerator does not wait for matplotlib
        self.paintings: list[Future[None]] = []
        self.summarized_at = time.monotonic()

    def run(self) -> None:
        with self.painter, closing(self.progress.bar), ExitStack() as self.resources:
            self.paintings += [self.painter.submit(self._paint, run) for run in self.plan.finished.values()]
            for group, runs in self.plan.todo.items():
                loop = TrainingLoop(group, self.stop, self._working)
                for recorder in loop.run(partial(self._supply, list(runs))):
                    with recorder.guarded():
                        self.open.pop(recorder).close()
                    self._end(recorder.run, recorder.error)
        for painting in self.paintings:
            painting.result()

    def _working(self, step: int, activity: str, _done: float) -> None:
        self.progress.show(f"{activity}, step {step}")

    def _evaluated(self, run: Run, step: int, row: Arrays) -> None:
        if time.monotonic() - self.progress.printed_at >= QUIET_SECONDS:
            self.progress.say(f"  {run.path.name}  {evaluation_line(run, step, row)}")

    def _searching(self, done: float) -> None:
        self.progress.show(f"searching {done:.0%}")
        if self.stop():
            raise _Stopped

    def _supply(self, waiting: list[Run], room: float) -> Recorder | None:
        while not self.stop() and (run := next((x for x in waiting if x.config.num_seeds <= room), None)):
            waiting.remove(run)
            try:
                if recorder := self._open(run):
                    return recorder
                self._end(run, None)
            except CanonrepError as error:
                self._end(run, error)
            except _Stopped:
                break
        return None

    def _open(self, planned: Run) -> Recorder | None:
        """Claim a folder only when its turn has come. Until then, another process may have had it, or finished it."""
        plan, name = self.plan, planned.path.name
        run, is_finished = plan.look_at(name, self._searching)
        if is_finished:
            return None
        if run.group is not planned.group:
            raise FolderBusy("out", f"another process has just written to {run.path}")
        with sweep_folder.locked(plan.path), run_folder.as_bad_out(run.path):
            run.path.mkdir(exist_ok=True)  # which keeps its entry from now on
            if name not in sweep_folder.read(plan.path):  # another command has dropped it while it was waiting
                sweep_folder.enrol(plan.path, {name: plan.entries[name]})
        resources = self.resources.enter_context(ExitStack())
        recorder = resources.enter_context(recording(run, self.options.callback))
        recorder.listeners.append(partial(self._evaluated, run))
        self.open[recorder] = resources
        sweep_folder.note_failure(plan.path, name, None)
        return recorder

    def _end(self, run: Run, error: Exception | None) -> None:
        name = run.path.name
        if isinstance(error, FolderBusy):
            news = "left to another process"
        elif error:
            news = f"failed: {sweep_folder.describe(error)}"
            self.plan.failed[name] = error
            sweep_folder.note_failure(self.plan.path, name, error)
        if self.stop():
            return
        if not error:
            summary = progress_of(run.path)
            news = f"{grokked(summary, kind_of(run.manifest['settings']))}; stopped at step {summary['steps_done']}"
            self.paintings.append(self.painter.submit(self._paint, run))
        self.ended += 1
        self.progress.bar.update(1)
        self.progress.say(f"[{self.ended}/{self.total}] {name}: {news}")
        if time.monotonic() - self.summarized_at >= SUMMARY_SECONDS:
            with suppress(CanonrepError):  # the last rewrite reports it
                write_summary(self.plan.path)
            self.summarized_at = time.monotonic()

    def _paint(self, run: Run) -> None:
        missing = [name for name in run.figures if not (run.path / name).exists()]
        if self.options.figures and missing and not self.stop():
            drawings = plots.of_run(load_run(run.path), missing)
            outputs.write_if_free(run.path, self.paint(drawings, lambda: not self.stop()))
