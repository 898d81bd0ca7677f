"""What a sweep has to do: each condition's folder, whether it is finished, and which share a compilation."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.launch.compile_groups import CompileGroup
from canonrep_jax.launch.kinds import AnyConfig, AnyPreparer, kind_of
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.results.kinds import kind_of as stored_kind
from canonrep_jax.results.loading import load_run
from canonrep_jax.results.summary import ENDED, progress_of
from canonrep_jax.runs import checkpoints, folder, manifest, sweep_folder
from canonrep_jax.runs.files import BATCHES
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.reading import read_npz
from canonrep_jax.runs.sweep_folder import Entries
from canonrep_jax.runs.tables import check_tables
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.grid import MAX_CONDITIONS

T = TypeVar("T")


def within_limit(conditions: Iterable[T]) -> list[T]:
    if isinstance(conditions, AnyConfig | Mapping | str) or not isinstance(conditions, Iterable):
        raise SettingError("conditions", "a sweep takes a list of them; grid(...) makes one from lists of settings")
    listed = list(itertools.islice(conditions, MAX_CONDITIONS + 1))
    if not 0 < len(listed) <= MAX_CONDITIONS:
        raise SettingError("conditions", f"a sweep takes from 1 to {MAX_CONDITIONS:,} conditions")
    accepted, words = kind_of(listed[0]).in_a_sweep
    for each in listed:
        require_type("conditions", each, accepted, f"a list in which each is {words}")
    return listed


def is_finished(config: Any, path: Path) -> bool:
    """Whether the results say that a start would change nothing. It raises if one is damaged or missing."""
    done = progress_of(path)
    if done.get("stop_reason") not in ENDED:
        return False
    check_tables(path)
    if (path / BATCHES).exists():
        read_npz(path / BATCHES)
    return kind_of(config).is_finished(config, path, done)


def is_sound(path: Path) -> bool:
    try:
        load_run(path)
    except CanonrepError:
        return False
    return True


def unfinished(preparer: AnyPreparer, condition: Any, path: Path, poll: Poll | None = None) -> PreparedRun[Any] | None:
    """None if the condition is finished. Either way, its folder has to hold this very run."""
    try:
        finished = is_finished(condition.config, path)
    except CanonrepError:
        if not checkpoints.saved_in(path / folder.CHECKPOINTS):  # which they would be made anew from
            raise
        finished = False
    run = preparer.prepare(condition, path, manifest.read(path) if finished else folder.inspect(path), poll)
    return None if finished else run


@dataclasses.dataclass(eq=False)
class SweepPlan:
    path: Path
    conditions: Mapping[str, Any]  # all of one kind
    cluster: Cluster | None = None  # if they will train there
    todo: dict[CompileGroup, list[PreparedRun[Config]]] = dataclasses.field(default_factory=dict)
    finished: list[str] = dataclasses.field(default_factory=list)
    failed: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """A bad setting is raised, as is one that a sound folder refuses. A bad folder is its condition's failure."""
        self.kind = kind_of(next(iter(self.conditions.values())).config)
        self.preparer = self.kind.preparer(self.cluster)
        for name, condition in self.conditions.items():
            try:
                run = unfinished(self.preparer, condition, self.path / name)
            except CanonrepError as error:
                self.preparer.prepare(condition, self.path / name, None)
                if is_sound(self.path / name):
                    raise
                self.failed[name] = error
                continue
            if run:
                self.todo.setdefault(cast(CompileGroup, run.make_trainer), []).append(run)
            else:
                self.finished.append(name)

    @property
    def waiting(self) -> list[PreparedRun[Config]]:
        return list(itertools.chain(*self.todo.values()))

    @property
    def entries(self) -> Entries:
        return {name: {"settings": each.settings, "custom": each.custom} for name, each in self.conditions.items()}


def make_plan(conditions: Sequence[Any], out: str | os.PathLike[str], cluster: Cluster | None = None) -> SweepPlan:
    """Check everything that can be checked without compiling or writing."""
    path = parsing.named("out", parsing.path, out)
    entries = sweep_folder.inspect(path)
    kind = kind_of(conditions[0].config)
    if any(stored_kind(entry["settings"]).noun != kind.noun for entry in entries.values()):
        raise SettingError("out", f"Boolean runs and others cannot share the sweep {path}; choose another folder")
    plan = SweepPlan(path, kind.by_folder(conditions, path, entries), cluster)
    plan.preparer.refuse_unused()
    return plan
