"""What a sweep has to do: each condition's folder, whether it is finished, and what the rest would take."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import Condition, compile_key
from canonrep_jax.config.grid import MAX_CONDITIONS
from canonrep_jax.config.settings import with_absent
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import checkpoints, manifest, run_folder, sweep_folder
from canonrep_jax.folders.files import BATCHES, read_npz
from canonrep_jax.folders.migrations import needs_measuring
from canonrep_jax.folders.sweep_folder import Entries
from canonrep_jax.launch import folder_names
from canonrep_jax.launch.prepare import Preparer
from canonrep_jax.launch.recorder import Group, Run
from canonrep_jax.results import markdown
from canonrep_jax.results.loading import load_run
from canonrep_jax.results.run_settings import kind_of
from canonrep_jax.results.summary import ENDED, progress_of
from canonrep_jax.tasks.user_data import Copy, needed_by
from canonrep_jax.training import packing
from canonrep_jax.training.hardware import GIB
from canonrep_jax.training.timing import seconds_of, units_per_turn
from canonrep_jax.training.trainer import Poll

TIMED_SECONDS = 2.0
EVALUATION_COST = 0.6  # of a training step on as many pairs, as in the benchmark's sizes


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _ending(path: Path) -> dict[str, Any] | None:
    """Return the summary of a run that has ended, unless its results have to be made again from its checkpoint."""
    try:
        summary = progress_of(path)
        if summary.get("stop_reason") not in ENDED:
            return None
        run_folder.check_tables(path)
        if (path / BATCHES).exists():
            read_npz(path / BATCHES)
    except CanonrepError:
        if not checkpoints.saved_in(path / run_folder.CHECKPOINTS):
            raise
        return None
    return summary


def _is_finished(run: Run, summary: Mapping[str, Any]) -> bool:
    """Say whether starting a run that has ended with this summary would change nothing."""
    assert run.stored
    held, asked = with_absent(run.stored["settings"]), with_absent(run.manifest["settings"])
    if (
        any(held[name] != asked[name] for name in ("grok_acc", "stop_loss"))
        or asked["tensorboard"] > held["tensorboard"]
    ):
        return False
    if run.is_relabelled or len(summary["seeds"]) < run.config.num_seeds:
        return False
    if run.measures_more(summary["final"], summary["steps_done"]) or needs_measuring(summary["final"], held):
        return False
    if not all(Copy(run.path, data.digest).is_sound for data in needed_by(held)):
        return False
    reasons = ("diverged", run.goal.name) if run.goal.reached else ("diverged",)
    return summary["stop_reason"] in reasons or summary["steps_done"] >= run.config.steps


def _is_sound(path: Path) -> bool:
    try:
        load_run(path)
    except CanonrepError:
        return False
    return True


@dataclasses.dataclass(eq=False)
class SweepPlan:
    """A sweep's conditions, sorted into those to train, the finished ones, and those whose folder is unusable."""

    path: Path
    conditions: Mapping[str, Any]  # by folder name, and all of one kind
    cluster: Cluster | None = None  # if they will train there

    def __post_init__(self) -> None:
        """Sort the conditions. A bad setting is raised, but a bad folder is only its condition's failure."""
        self.todo: dict[Group, list[Run]] = {}
        self.finished: dict[str, Run] = {}
        self.failed: dict[str, Exception] = {}
        self.preparer = Preparer(self.cluster)
        for name, condition in self.conditions.items():
            try:
                run, is_finished = self.look_at(name)
            except CanonrepError as error:
                self.preparer.prepare(condition, self.path / name, None)
                if _is_sound(self.path / name):
                    raise
                self.failed[name] = error
                continue
            if is_finished:
                self.finished[name] = run
            else:
                self.todo.setdefault(run.group, []).append(run)

    def look_at(self, name: str, poll: Poll | None = None) -> tuple[Run, bool]:
        """Prepare a condition from what its folder holds now, and say whether it is finished."""
        path = self.path / name
        summary = _ending(path)
        stored = manifest.read(path) if summary else run_folder.inspect(path)  # only training needs a checkpoint
        run = self.preparer.prepare(self.conditions[name], path, stored, poll)
        if summary and _is_finished(run, summary):
            return run, True
        if summary:
            run_folder.inspect(path)
        return run, False

    @property
    def waiting(self) -> list[Run]:
        return list(itertools.chain(*self.todo.values()))

    @property
    def entries(self) -> Entries:
        return {name: {"settings": each.settings, "custom": each.custom} for name, each in self.conditions.items()}

    def failures(self) -> list[str]:
        return [f"failed   {name}: {sweep_folder.describe(error)}" for name, error in self.failed.items()]

    def opening(self) -> str:
        runs = count(sum(each.config.num_seeds for each in self.conditions.values()), "run")
        work = f"{len(self.finished)} finished, {len(self.waiting)} to train in {count(len(self.todo), 'compilation')}"
        devices = dict.fromkeys(f"device   {group.description}" for group in self.todo)
        head = f"sweep    {count(len(self.conditions), 'condition')}, {runs}: {work}"
        return "\n".join([head, *devices, f"folder   {self.path}", *self.failures()])


def with_peers(conditions: Mapping[str, Condition], most: int = MAX_CONDITIONS) -> dict[str, Condition]:
    """Count the runs that share each compilation, finished ones too, so that resuming chooses the same width."""
    keys = {name: compile_key(each.config, each.pieces) for name, each in conditions.items()}
    seeds = defaultdict(list)
    for name, key in keys.items():
        seeds[key].append(conditions[name].config.num_seeds)
    peers = {key: sum(sorted(counts)[-most:]) for key, counts in seeds.items()}
    return {name: dataclasses.replace(each, peers=peers[keys[name]]) for name, each in conditions.items()}


def make_plan(conditions: Sequence[Any], out: str | os.PathLike[str], cluster: Cluster | None = None) -> SweepPlan:
    """Check everything about these conditions, all of one kind, that needs no compiling and no writing."""
    path = parsing.named("out", parsing.path, out)
    entries = sweep_folder.inspect(path)
    kind = kind_of(conditions[0].settings)
    if any(kind_of(entry["settings"]) is not kind for entry in entries.values()):
        raise SettingError("out", f"Boolean runs and others cannot share the sweep {path}; choose another folder")
    if isinstance(conditions[0], Condition):
        oldest = [path / name for name, entry in entries.items() if "model" in entry["custom"]][:1]
        conditions = [folder_names.as_begun(each, lambda _: oldest) for each in conditions]
        plan = SweepPlan(path, with_peers(folder_names.name_conditions(conditions, path, entries)), cluster)
    else:
        plan = SweepPlan(path, folder_names.name_boolean_conditions(conditions, path, entries), cluster)
    plan.preparer.refuse_unused()
    return plan


def _steps_done(run: Run) -> int:
    first = run.config.init_from.step if run.config.init_from else 0
    try:
        return progress_of(run.path).get("steps_done", first)
    except CanonrepError:
        return first


def _flops_left(run: Run) -> float:
    config = run.config
    steps = max(config.steps - _steps_done(run), 0)
    evaluating = (1 + steps / config.eval_every) * EVALUATION_COST * config.num_measured / config.inputs_per_step
    return config.num_seeds * (steps + evaluating) * packing.matrix_flops(config)


def _timed(group: Group, runs: Sequence[Run]) -> tuple[float, float]:
    """Return the seconds that the real step takes to compile, and its FLOPs per second on a full pack."""
    pack = runs[: max(group.capacity // runs[0].config.num_seeds, 1)]
    seeds = sum(run.config.num_seeds for run in pack)
    trainer = group.make_trainer(pack)
    compiling = seconds_of(trainer.start, [None] * seeds, lambda _: None)
    steps = units_per_turn(trainer.advance, TIMED_SECONDS, trainer.max_steps_per_call)
    return compiling, steps * seeds * packing.matrix_flops(runs[0].config) / seconds_of(trainer.advance, steps)


def dry_run(plan: SweepPlan) -> Iterator[str]:
    """Say what the sweep would do and take. It comes paragraph by paragraph, since the last takes a compilation."""
    states = dict.fromkeys(plan.finished, ("finished", "")) | dict.fromkeys(plan.failed, ("unusable folder", ""))
    for number, runs in enumerate(plan.todo.values(), 1):
        for run in runs:
            states[run.path.name] = (f"steps {_steps_done(run)} to {run.config.steps}", str(number))
    rows = [[name, condition.config.num_seeds, *states[name]] for name, condition in plan.conditions.items()]
    yield markdown.table(["Condition", "Seeds", "To do", "Compilation"], rows) + "\n"
    yield plan.opening()
    if not plan.todo:
        return
    memory = max(sum(packing.memory_needs(runs[0].config, group.capacity)) for group, runs in plan.todo.items())
    yield f"memory   about {memory / GIB:.1f} GiB per device, besides the libraries"
    flops = {group: sum(map(_flops_left, runs)) for group, runs in plan.todo.items()}
    largest = max(flops, key=flops.__getitem__)
    compiling, rate = _timed(largest, plan.todo[largest])
    seconds = len(flops) * compiling + sum(flops.values()) / rate
    yield f"time     about {tqdm.format_interval(seconds)} ([h:]mm:ss) on this device, if no condition stops early"
    if any(run.config.diagnostics for run in plan.waiting):
        yield "         Neither figure counts the diagnostics, which can take far longer than the training."
