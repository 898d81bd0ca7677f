"""What a sweep has to do: each condition's folder, whether it is finished, and which share a compilation."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from canonrep_jax import parsing
from canonrep_jax.condition import Condition
from canonrep_jax.config import Config, names_of_kind
from canonrep_jax.errors import CanonrepError, SettingError, UsageError
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.results import METRICS, SPECTRUM
from canonrep_jax.sweeps import folder as sweep_folder
from canonrep_jax.sweeps.folder import Entries
from canonrep_jax.sweeps.grid import MAX_CONDITIONS
from canonrep_jax.sweeps.names import name_conditions
from canonrep_jax.sweeps.summary import ENDED, progress_of
from canonrep_jax.wiring import Families, Family, Start

T = TypeVar("T")


def within_limit(conditions: Iterable[T]) -> list[T]:
    if isinstance(conditions, Config | Mapping | str):
        raise UsageError("a sweep takes a list of conditions; grid(...) makes one from lists of settings")
    listed = list(itertools.islice(conditions, MAX_CONDITIONS + 1))
    if not 0 < len(listed) <= MAX_CONDITIONS:
        raise UsageError(f"a sweep takes from 1 to {MAX_CONDITIONS:,} conditions")
    return listed


def refuse_overlapping_seeds(conditions: Iterable[Condition]) -> None:
    """--seed=1,2,3 looks like three seeds, but would train 1 to 5, 2 to 6 and 3 to 7."""
    firsts = defaultdict(set)
    for condition in conditions:
        config = condition.config
        others = [getattr(config, name) for name in names_of_kind("identity", "model") if name != "seed"]
        firsts[config.num_seeds, (*others, *condition.custom.items())].add(config.seed)
    for (count, _), seeds in firsts.items():
        for a, b in itertools.pairwise(sorted(seeds)):
            if b - a < count:
                problem = f"{a} and {b} overlap, since each is the first of {count} consecutive seeds"
                raise SettingError("seed", f"{problem}; for several seeds give one --seed, and --num_seeds")


def is_finished(config: Config, path: Path) -> bool:
    """Whether the results say that a start would change nothing. It needs no checkpoint."""
    done = progress_of(path)
    if done.get("stop_reason") not in ENDED or not all((path / name).exists() for name in (METRICS, SPECTRUM)):
        return False
    stored = vars(Config()) | manifest.read(path)["settings"]
    ended = done["stop_reason"] == "diverged" or (done["stop_reason"] == "grokked" and config.stop_early)
    same_goal = (config.grok_acc, config.stop_loss) == (stored["grok_acc"], stored["stop_loss"])
    unchanged = same_goal and config.tensorboard <= stored["tensorboard"]
    return unchanged and (ended or done["steps_done"] >= config.steps)


def next_start(families: Families, condition: Condition, path: Path) -> Start | None:
    """None if the condition is finished. Either way, its folder has to hold this very run."""
    try:
        finished = is_finished(condition.config, path)
    except CanonrepError:  # damaged results are made anew from the checkpoint
        finished = False
    start = families.prepare(condition, path, manifest.read(path) if finished else folder.inspect(path))
    return None if finished else start


@dataclasses.dataclass(eq=False)
class Agenda:
    path: Path
    conditions: dict[str, Condition]
    families: Families = dataclasses.field(default_factory=Families)
    todo: dict[Family, list[Start]] = dataclasses.field(default_factory=dict)
    finished: list[str] = dataclasses.field(default_factory=list)
    failed: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        """A bad setting is raised. A bad folder is that condition's failure alone."""
        for name, condition in self.conditions.items():
            try:
                start = next_start(self.families, condition, self.path / name)
            except CanonrepError as error:
                self.families.prepare(condition, self.path / name, None)
                self.failed[name] = error
                continue
            if start:
                self.todo.setdefault(start.family, []).append(start)
            else:
                self.finished.append(name)

    @property
    def starts(self) -> list[Start]:
        return list(itertools.chain(*self.todo.values()))

    @property
    def entries(self) -> Entries:
        return {name: {"settings": each.settings, "custom": each.custom} for name, each in self.conditions.items()}


def with_peers(conditions: Mapping[str, Condition], most: int = MAX_CONDITIONS) -> dict[str, Condition]:
    """Count the runs that share each compilation, finished ones too, so that resuming chooses the same width."""
    seeds = defaultdict(list)
    for condition in conditions.values():
        seeds[condition.shapes].append(condition.config.num_seeds)
    peers = {shapes: sum(sorted(counts)[-most:]) for shapes, counts in seeds.items()}
    return {name: dataclasses.replace(each, peers=peers[each.shapes]) for name, each in conditions.items()}


def plan(conditions: Sequence[Condition], out: str | os.PathLike[str]) -> Agenda:
    """Check everything that can be checked without compiling or writing."""
    path = parsing.named("out", parsing.path, out)
    refuse_overlapping_seeds(conditions)
    return Agenda(path, with_peers(name_conditions(conditions, sweep_folder.inspect(path))))
