"""Train a sweep's conditions in this process, one compile group after another, and keep its own files up to date."""

import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from canonrep_jax import plots
from canonrep_jax.errors import CanonrepError, FolderBusy
from canonrep_jax.launch.single_run import Callback, PreparedRun
from canonrep_jax.launch.sweep_plan import SweepPlan, unfinished
from canonrep_jax.launch.sweep_progress import SweepProgress
from canonrep_jax.results.labels import has_modes
from canonrep_jax.results.loading import load_run, load_sweep
from canonrep_jax.runs import files, folder, outputs, sweep_folder
from canonrep_jax.runs.loop import TrainingLoop
from canonrep_jax.runs.recorder import RunRecorder
from canonrep_jax.runs.signals import StopRequest, deferred_signals
from canonrep_jax.settings.config import Config

SUMMARY_SECONDS = 30.0  # the least time between two rewrites of summary.csv, which reads every condition


class SweepOptions(NamedTuple):
    """As `sweep` takes them."""

    callback: Callback | None = None
    verbose: bool = True
    figures: bool = True


class _Stopped(Exception):
    """During a search, which has written nothing."""


def write_summary(path: Path) -> None:
    with sweep_folder.locked(path):
        outputs.write_if_free(path, sweep_folder.SUMMARY, files.as_csv(load_sweep(path).summary))


def note_failures(plan: SweepPlan) -> None:
    """Which folders planning found unusable, and which finished after all."""
    for name in (*plan.finished, *plan.failed):
        sweep_folder.note_failure(plan.path, name, plan.failed.get(name))


def work(plan: SweepPlan, options: SweepOptions, *signals: signal.Signals) -> StopRequest:
    """Train, then write the summary and the figures. The result says which signals cut that short."""
    with deferred_signals(*signals) as stop:
        Worker(plan, stop, options).run()
        write_summary(plan.path)
        for name, picture in plots.draw_sweep(load_sweep(plan.path)) if options.figures and not stop() else ():
            outputs.write_if_free(plan.path, name, picture)
            if stop():
                break
    return stop


class Worker:
    def __init__(self, plan: SweepPlan, stop: StopRequest, options: SweepOptions) -> None:
        self.plan, self.stop, self.callback = plan, stop, options.callback
        self.figures = options.figures
        self.progress = SweepProgress(plan, options.verbose)
        self.open: dict[RunRecorder, ExitStack] = {}
        self.painter = ThreadPoolExecutor(1)  # so that an accelerator does not wait for matplotlib
        self.paintings: list[Future[None]] = []
        self.summarized_at = time.monotonic()

    def run(self) -> None:
        with self.painter, closing(self.progress.bar), ExitStack() as self.resources:
            for name in self.plan.finished:
                self._paint(name)
            for group, runs in self.plan.todo.items():
                loop = TrainingLoop(group, group.capacity, self.stop, self.progress.working)
                for recorder in loop.run(partial(self._supply, list(runs))):
                    with recorder.guarded():
                        self.open.pop(recorder).close()
                    self._ended(recorder.path.name, recorder.error)
        for painting in self.paintings:
            painting.result()

    def _supply(self, waiting: list[PreparedRun[Config]], room: float) -> RunRecorder | None:
        while not self.stop() and (run := next((x for x in waiting if x.config.num_seeds <= room), None)):
            waiting.remove(run)
            try:
                if recorder := self._open(run):
                    return recorder
                self._ended(run.path.name, None)
            except CanonrepError as error:
                self._ended(run.path.name, error)
            except _Stopped:
                break
        return None

    def _searching(self, done: float) -> None:
        self.progress.working(0, f"searching {done:.0%}", done)
        if self.stop():
            raise _Stopped

    def _open(self, planned: PreparedRun[Config]) -> RunRecorder | None:
        """Claim a folder only when its turn has come. Until then, another process may have had it, or finished it."""
        plan, name = self.plan, planned.path.name
        if not (run := unfinished(plan.preparer, plan.conditions[name], planned.path, self._searching)):
            return None
        if run.make_trainer is not planned.make_trainer:
            raise FolderBusy("out", f"another process has just written to {run.path}")
        with sweep_folder.locked(plan.path), folder.as_bad_out(run.path):
            run.path.mkdir(exist_ok=True)  # which keeps its entry from now on
            if name not in sweep_folder.read(plan.path):  # another command has dropped it while it was waiting
                sweep_folder.enrol(plan.path, {name: plan.entries[name]})
        resources = self.resources.enter_context(ExitStack())
        recorder = resources.enter_context(run.recorder(self.callback))
        recorder.listeners.append(partial(self.progress.evaluated, name))
        self.open[recorder] = resources
        sweep_folder.note_failure(plan.path, name, None)
        return recorder

    def _ended(self, name: str, error: Exception | None) -> None:
        path = self.plan.path
        if error and not isinstance(error, FolderBusy):
            self.plan.failed[name] = error
            sweep_folder.note_failure(path, name, error)
        if self.stop():
            return
        self.progress.ended(path / name, error)
        if not error:
            self._paint(name)
        if time.monotonic() - self.summarized_at >= SUMMARY_SECONDS:
            with suppress(CanonrepError):  # the last rewrite reports it
                write_summary(path)
            self.summarized_at = time.monotonic()

    def _paint(self, name: str) -> None:
        def paint(path: Path) -> None:
            wanted = self.figures and self.plan.kind.has_figures and not self.stop()
            if wanted and not all((path / figure).exists() for figure in plots.reserved_figures(path)):
                result = load_run(path)
                for figure in plots.run_figures(result.settings, has_modes(result)):
                    if not self.stop() and not (path / figure).exists():
                        outputs.write_if_free(path, figure, plots.draw(figure, result))

        self.paintings.append(self.painter.submit(paint, self.plan.path / name))
