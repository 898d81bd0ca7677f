"""What a sweep prints."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from canonrep_jax.errors import FolderBusy
from canonrep_jax.launch.progress import evaluation_line
from canonrep_jax.launch.sweep_plan import SweepPlan
from canonrep_jax.results import outcomes
from canonrep_jax.results.labels import grokked
from canonrep_jax.results.loading import Sweep
from canonrep_jax.results.summary import progress_of
from canonrep_jax.runs import sweep_folder
from canonrep_jax.runs.history import Arrays

QUIET_SECONDS = 30.0  # between two evaluations that are shown


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _failures(plan: SweepPlan) -> list[str]:
    return [f"failed   {name}: {sweep_folder.describe(error)}" for name, error in plan.failed.items()]


def opening(plan: SweepPlan) -> str:
    runs = count(sum(each.config.num_seeds for each in plan.conditions.values()), "run")
    work = f"{len(plan.finished)} finished, {len(plan.waiting)} to train in {count(len(plan.todo), 'compilation')}"
    devices = dict.fromkeys(f"device   {group.description}" for group in plan.todo)
    head = f"sweep    {count(len(plan.conditions), 'condition')}, {runs}: {work}"
    return "\n".join([head, *devices, f"folder   {plan.path}", *_failures(plan)])


def submitted(plan: SweepPlan, jobs: Mapping[str, str], queued: Sequence[str]) -> str:
    ids = list(dict.fromkeys(jobs.values()))
    new = f"{len(jobs)} submitted in {count(len(ids), 'job')}" + (
        f" ({ids[0]}{', ...' * (len(ids) > 1)})" if ids else ""
    )
    head = f"{count(len(plan.conditions), 'condition')}: {len(plan.finished)} finished, {len(queued)} queued, {new}."
    where = f"Logs are in {plan.path / sweep_folder.LOGS}. The report command shows the progress of {plan.path}"
    return "\n".join([head, *_failures(plan), where])


def closing(plan: SweepPlan, sweep: Sweep) -> str:
    own = sweep.summary[sweep.summary.condition.isin(list(plan.conditions))]
    return f"\n{outcomes.report(own, sweep.swept)}\nThe results are in {sweep.path}"


class SweepProgress:
    """A line for each condition that ends, an evaluation now and then and, on a terminal, a bar."""

    def __init__(self, plan: SweepPlan, verbose: bool) -> None:
        self.kind, self.verbose = plan.kind, verbose
        self.done, self.total = 0, len(plan.waiting)
        self.printed_at = time.monotonic()
        self.bar = tqdm(total=self.total, unit="condition", miniters=0, leave=False, disable=None if verbose else True)

    def _print(self, line: str) -> None:
        self.printed_at = time.monotonic()
        if self.verbose:
            with self.bar.external_write_mode():
                print(line, flush=True)

    def working(self, step: int, activity: str, done: float) -> None:
        self.bar.set_description(f"{activity}, step {step}", refresh=False)
        self.bar.update(0)

    def evaluated(self, name: str, step: int, row: Arrays) -> None:
        if time.monotonic() - self.printed_at >= QUIET_SECONDS:
            self._print(f"  {name}  {evaluation_line(self.kind, step, row)}")

    def ended(self, path: Path, error: Exception | None) -> None:
        self.done += 1
        self.bar.update(1)
        if isinstance(error, FolderBusy):
            news = "left to another process"
        elif error:
            news = f"failed: {sweep_folder.describe(error)}"
        else:
            summary = progress_of(path)
            news = f"{grokked(summary, self.kind)}; stopped at step {summary['steps_done']}"
        self._print(f"[{self.done}/{self.total}] {path.name}: {news}")
