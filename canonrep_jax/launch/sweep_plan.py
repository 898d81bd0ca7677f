"""What a sweep has to do: each condition's folder, whether it is finished, and which share a compilation."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from canonrep_jax import parsing
from canonrep_jax.boolean import older_folders
from canonrep_jax.boolean.condition import BooleanCondition
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.launch.folder_names import name_boolean_conditions, name_conditions
from canonrep_jax.launch.prepare import AnyCondition, CompileGroup, Preparer
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.results.loading import load_run
from canonrep_jax.results.summary import BOOLEAN, ENDED, progress_of
from canonrep_jax.runs import checkpoints, folder, manifest, sweep_folder
from canonrep_jax.runs.files import BATCHES
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.reading import read_npz
from canonrep_jax.runs.sweep_folder import Entries
from canonrep_jax.runs.tables import check_tables
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import IDENTITY, Config, with_absent
from canonrep_jax.settings.grid import MAX_CONDITIONS

T = TypeVar("T")


def within_limit(conditions: Iterable[T]) -> list[T]:
    if isinstance(conditions, Config | BooleanConfig | Mapping | str) or not isinstance(conditions, Iterable):
        raise SettingError("conditions", "a sweep takes a list of them; grid(...) makes one from lists of settings")
    listed = list(itertools.islice(conditions, MAX_CONDITIONS + 1))
    if not 0 < len(listed) <= MAX_CONDITIONS:
        raise SettingError("conditions", f"a sweep takes from 1 to {MAX_CONDITIONS:,} conditions")
    for each in listed:
        if isinstance(listed[0], BooleanConfig):
            require_type("conditions", each, BooleanConfig, "a list in which each is a BooleanConfig, like the first")
        else:
            require_type("conditions", each, Config | Mapping, "a list in which each is a Config or a dict")
    return listed


def _all_but_the_seed(condition: AnyCondition) -> tuple[Any, ...]:
    if isinstance(condition, BooleanCondition):
        return tuple(value for name, value in condition.identity.items() if name != "seed")
    others = [getattr(condition.config, name) for name in IDENTITY if name != "seed"]
    return (*others, *condition.custom.items())


def refuse_overlapping_seeds(conditions: Iterable[AnyCondition]) -> None:
    """--seed=1,2,3 looks like three seeds, but would train 1 to 5, 2 to 6 and 3 to 7."""
    firsts = defaultdict(set)
    for condition in conditions:
        config = condition.config
        firsts[config.num_seeds, _all_but_the_seed(condition)].add(config.seed)
    for (count, _), seeds in firsts.items():
        for a, b in itertools.pairwise(sorted(seeds)):
            if b - a < count:
                problem = f"{a} and {b} overlap, since each is the first of {count} consecutive seeds"
                raise SettingError("seed", f"{problem}; for several seeds give one --seed, and --num_seeds")


def is_finished(config: Config | BooleanConfig, path: Path) -> bool:
    """Whether the results say that a start would change nothing. It raises if one is damaged or missing."""
    done = progress_of(path)
    if done.get("stop_reason") not in ENDED:
        return False
    check_tables(path)
    if (path / BATCHES).exists():
        read_npz(path / BATCHES)
    if isinstance(config, BooleanConfig):
        ended = done["stop_reason"] in ("solved", "diverged") or done["steps_done"] >= config.steps
        return ended and not older_folders.needs_measuring(done["final"], vars(config))
    stored = with_absent(manifest.read(path)["settings"])
    ended = done["stop_reason"] == "diverged" or (done["stop_reason"] == "grokked" and config.stop_early)
    same_goal = (config.grok_acc, config.stop_loss) == (stored["grok_acc"], stored["stop_loss"])
    unchanged = same_goal and config.tensorboard <= stored["tensorboard"]
    return unchanged and (ended or done["steps_done"] >= config.steps)


def is_sound(path: Path) -> bool:
    try:
        load_run(path)
    except CanonrepError:
        return False
    return True


def unfinished(
    preparer: Preparer, condition: AnyCondition, path: Path, poll: Poll | None = None
) -> PreparedRun[Any] | None:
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
    conditions: Mapping[str, AnyCondition]
    preparer: Preparer = dataclasses.field(default_factory=Preparer)
    todo: dict[CompileGroup, list[PreparedRun[Config]]] = dataclasses.field(default_factory=dict)
    finished: list[str] = dataclasses.field(default_factory=list)
    failed: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """A bad setting is raised, as is one that a sound folder refuses. A bad folder is its condition's failure."""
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


def with_peers(conditions: Mapping[str, Condition], most: int = MAX_CONDITIONS) -> dict[str, Condition]:
    """Count the runs that share each compilation, finished ones too, so that resuming chooses the same width."""
    seeds = defaultdict(list)
    for condition in conditions.values():
        seeds[condition.compile_key].append(condition.config.num_seeds)
    peers = {key: sum(sorted(counts)[-most:]) for key, counts in seeds.items()}
    return {name: dataclasses.replace(each, peers=peers[each.compile_key]) for name, each in conditions.items()}


def _boolean_plan(conditions: Sequence[BooleanCondition], path: Path, entries: Entries) -> SweepPlan:
    staged = any(each.config.curriculum for each in conditions)
    named = name_boolean_conditions([dataclasses.replace(x, beside_a_curriculum=staged) for x in conditions], path)
    if named.keys() - entries.keys():  # a sweep that has begun may always be carried on
        refuse_overlapping_seeds(conditions)
    return SweepPlan(path, named)


def make_plan(
    conditions: Sequence[Condition] | Sequence[BooleanCondition],
    out: str | os.PathLike[str],
    cluster: Cluster | None = None,
) -> SweepPlan:
    """Check everything that can be checked without compiling or writing."""
    path = parsing.named("out", parsing.path, out)
    entries, boolean = sweep_folder.inspect(path), [x for x in conditions if isinstance(x, BooleanCondition)]
    if any((entry["settings"]["task"] == BOOLEAN) != bool(boolean) for entry in entries.values()):
        raise SettingError("out", f"Boolean runs and others cannot share the sweep {path}; choose another folder")
    if boolean:
        return _boolean_plan(boolean, path, entries)
    refuse_overlapping_seeds(others := cast(Sequence[Condition], conditions))
    plan = SweepPlan(path, with_peers(name_conditions(others, entries)), Preparer(cluster))
    plan.preparer.refuse_unread_hyper()
    return plan
