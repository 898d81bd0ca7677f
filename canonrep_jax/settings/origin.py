"""Where a fork begins: a step of another run, which is called its trunk."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.settings.fields import Setting
from canonrep_jax.tasks.names import is_formula
from canonrep_jax.tasks.spec import FOUND, structure_of_formula

RUNS = Path("runs")  # where run folders go by default
NAMES_THE_TASK = ("task", "table", "data", "group", "structure")


@dataclass(frozen=True)
class Origin:
    """A fork's folder keeps all of this, so that it does not need the trunk's to resume."""

    run: str  # the trunk's folder, as it was given
    step: int
    id: str = ""  # of the trunk's first start, which tells it from a later run in the same place
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # the trunk's
    named: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # the settings given to the fork

    def __str__(self) -> str:
        return f"{self.run}@{self.step}"

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.run)).name  # noqa: PTH100  (resolve would follow a link)

    @property
    def identity(self) -> str:
        return f"step {self.step} of the run {self.id}"

    @property
    def earlier(self) -> "Origin | None":
        """The trunk's own origin, if it is a fork too."""
        stored = self.settings.get("init_from")
        return Origin(**stored) if stored else None

    def stored(self) -> dict[str, Any]:
        return {"run": self.run, "step": self.step, "id": self.id, "settings": self.settings}


def read(value: Any) -> Origin:
    """RUN@STEP, or as a run folder has stored it. Nothing is opened yet."""
    if isinstance(value, Origin):
        return value
    if isinstance(value, Mapping) and value.keys() == {"run", "step", "id", "settings"}:
        return Origin(**value)
    run, at, step = str(parsing.path(value)).rpartition("@")
    if not (at and run.strip()):
        raise ValueError(f"{value} names no step; write RUN@STEP, as in runs/main@200")
    return Origin(str(parsing.path(run.strip())), parsing.integer(0)(step))


def _kept_with_another_task(held: Mapping[str, Any], own: Mapping[str, Any]) -> set[str]:
    """A search stays in any case. A group, or a structure that was chosen, stays with a task of the same kind."""
    kept = {"structure"} if held.get("structure") == FOUND else set()
    if own.get("table"):
        return {"structure"} if held.get("table") else kept
    if own.get("data"):
        return {"structure", "group"} if held.get("data") else kept
    if not ("task" in own and is_formula(own["task"]) and is_formula(held["task"])):
        return kept
    if held.get("group"):
        return kept if "p" in own else kept | {"group"}
    was_automatic = held["structure"] == structure_of_formula(held["task"], held["p"])
    return set() if was_automatic else {"structure"}


def with_inherited(given: dict[str, Any], declared: Mapping[str, Setting]) -> dict[str, Any]:
    """A fork's settings: its trunk's where none are given, except for those that the given ones make untrue."""
    if not isinstance(origin := given.get("init_from"), Origin):
        return given
    held = {name: x for name, x in origin.settings.items() if name in declared and declared[name].inherited}
    own = {name: parsing.named(name, declared[name].normal_form, x) for name, x in given.items() if name in declared}
    changed = {
        name for name, x in own.items() if x != declared[name].normal_form(held.get(name, declared[name].default))
    }
    outdated = {"modes"} if changed & {*NAMES_THE_TASK, "p", "delta"} else set()
    if changed & {"task", "table", "data"}:
        outdated |= set(NAMES_THE_TASK) - _kept_with_another_task(held, own)
    outdated |= {"samples"} if "frac" in own else set()
    outdated |= {"eval_samples"} if "length" in changed and 2 in (held.get("length"), own["length"]) else set()
    outdated |= {"momentum"} if "optimizer" in changed else set()
    outdated |= {"steps"} if held["steps"] <= origin.step else set()
    held = {name: x for name, x in held.items() if name not in outdated and x is not None}
    own["init_from"] = dataclasses.replace(origin, named=origin.named or frozenset(own))  # a copy gives all settings
    merged = {name: x.default for name, x in declared.items()} | held | own
    return {name: x for name, x in held.items() if not declared[name].unused(merged, ())} | given | own
