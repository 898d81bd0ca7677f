"""Train an agenda in this process, one compilation after another."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from canonrep_jax import plots
from canonrep_jax.errors import CanonrepError, FolderBusy
from canonrep_jax.loading import load_run, load_sweep
from canonrep_jax.runs import folder, results
from canonrep_jax.runs.signals import StopRequest
from canonrep_jax.runs.track import Track
from canonrep_jax.sweeps import folder as sweep_folder
from canonrep_jax.sweeps.agenda import Agenda, next_start
from canonrep_jax.sweeps.progress import SweepProgress
from canonrep_jax.wiring import Callback, Start

SUMMARY_SECONDS = 30.0  # the least time between two rewrites of summary.csv, which reads every condition


def write_summary(path: Path) -> None:
    with sweep_folder.locked(path):
        folder.write(path, {sweep_folder.SUMMARY: results.as_csv(load_sweep(path).summary)})


class Worker:
    def __init__(
        self, agenda: Agenda, stop: StopRequest, callback: Callback | None, verbose: bool, paint: bool = True
    ) -> None:
        self.agenda, self.stop, self.callback = agenda, stop, callback
        self.figures = plots.RUN_FIGURES if paint else ()
        self.progress = SweepProgress(len(agenda.starts), verbose)
        self.open: dict[Track, ExitStack] = {}
        self.painter = ThreadPoolExecutor(1)  # so that an accelerator does not wait for matplotlib
        self.paintings: list[Future[None]] = []
        self.summarized_at = time.monotonic()

    def run(self) -> None:
        with self.painter, closing(self.progress.bar), ExitStack() as self.stack:
            for name in self.agenda.finished:
                self._paint(name)
            for family, starts in self.agenda.todo.items():
                for track in family.loop(self.stop, self.progress.working).run(partial(self._supply, list(starts))):
                    with track.guarded():
                        self.open.pop(track).close()
                    self._ended(track.path.name, track.error)
        for painting in self.paintings:
            painting.result()

    def _supply(self, waiting: list[Start], room: float) -> Track | None:
        while not self.stop() and (start := next((x for x in waiting if x.condition.config.num_seeds <= room), None)):
            waiting.remove(start)
            try:
                if track := self._open(start):
                    return track
                self._ended(start.path.name, None)
            except CanonrepError as error:
                self._ended(start.path.name, error)
        return None

    def _open(self, planned: Start) -> Track | None:
        """Claim a folder only when its turn has come. Until then, another process may have had it, or finished it."""
        agenda, name = self.agenda, planned.path.name
        if not (start := next_start(agenda.families, agenda.conditions[name], planned.path)):
            return None
        if start.family is not planned.family:
            raise FolderBusy("out", f"another process has just written to {start.path}")
        with sweep_folder.locked(agenda.path), folder.as_bad_out(start.path):
            start.path.mkdir(exist_ok=True)  # which keeps its entry from now on
            if name not in sweep_folder.read(agenda.path):  # another command has dropped it while it was waiting
                sweep_folder.enrol(agenda.path, {name: agenda.entries[name]})
        resources = self.stack.enter_context(ExitStack())
        track = resources.enter_context(start.track(self.callback))
        track.listeners.append(partial(self.progress.evaluated, name))
        self.open[track] = resources
        sweep_folder.note_failure(agenda.path, name, None)
        return track

    def _ended(self, name: str, error: Exception | None) -> None:
        path = self.agenda.path
        if error and not isinstance(error, FolderBusy):
            self.agenda.failed[name] = error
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
            for figure in self.figures:
                if not self.stop() and not (path / figure).exists():
                    folder.write(path, {figure: plots.draw(figure, load_run(path))}, guest=True)

        self.paintings.append(self.painter.submit(paint, self.agenda.path / name))
