"""A Boolean config with the user's own model, if there is one. It owns one run folder."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import BUILT_IN, DEFAULTS, SCHEDULE, BooleanConfig
from canonrep_jax.boolean.polynomial import as_text
from canonrep_jax.boolean.unseen import Equations
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.migrations.folders import boolean_spellings
from canonrep_jax.runs.files import SUMMARY
from canonrep_jax.runs.folder import as_bad_out
from canonrep_jax.runs.reading import read_json
from canonrep_jax.settings.condition import name_of
from canonrep_jax.settings.origin import RUNS


def identity_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What tells one run from another. It is the same however the target and the unseen points are written."""
    problem = Problem.read(settings["f"], settings["unseen"])
    identity = {name: value for name, value in settings.items() if name not in SCHEDULE}
    identity["f"] = as_text(problem.f)
    if isinstance(problem.unseen, Equations):
        identity["unseen"] = (tuple(problem.unseen.variables), tuple(problem.unseen.corners.tolist()))
    return identity


def _digest(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def _steps_done(folder: Path) -> int:
    try:
        return read_json(folder / SUMMARY, ["steps_done"])["steps_done"]
    except (OSError, CanonrepError):
        return 0


@dataclasses.dataclass(frozen=True, eq=False)
class BooleanCondition:
    config: BooleanConfig
    pieces: Mapping[str, Any]

    @classmethod
    def of(cls, config: BooleanConfig, **pieces: Any) -> Self:
        given = {name: piece for name, piece in pieces.items() if piece is not None}
        if others := set(given) - {"model"}:
            raise SettingError(
                min(others), "a Boolean run takes only a model of your own; see BooleanConfig for the rest"
            )
        for name in BUILT_IN if given else ():
            if getattr(config, name) != getattr(BooleanConfig, name):
                raise SettingError(name, "the config's has no effect with your own model")
        return cls(config, given)

    @property
    def custom(self) -> dict[str, str]:
        return {name: name_of(piece) for name, piece in self.pieces.items()}

    @property
    def settings(self) -> dict[str, Any]:
        """As plain data, with None for what the user's model replaces."""
        given = {name: x for name, x in dataclasses.asdict(self.config).items() if name != "out"}
        return given | dict.fromkeys(BUILT_IN if self.pieces else ())

    @cached_property
    def identity(self) -> dict[str, Any]:
        return identity_of(self.settings | self.custom)

    def folder_name(self, parent: Path = RUNS, label: str = "") -> str:
        """A label and a hash of the run's identity, so that no other run can be in the folder.

        Defaults are not hashed, so a new setting renames nothing. If the parent holds this run under older names, the
        folder that has come furthest is taken.
        """
        label = label or f"boolean-d{self.config.d}-lr{self.config.lr:g}"
        chosen = {name: value for name, value in self.identity.items() if value != DEFAULTS[name]}
        older = boolean_spellings(self.settings | self.custom, DEFAULTS)
        names = [f"{label}-{_digest(x)}" for x in (chosen, *older)]
        with as_bad_out(parent):
            existing = [name for name in names if (parent / name).exists()]
        return max(existing, key=lambda name: _steps_done(parent / name), default=names[0])
