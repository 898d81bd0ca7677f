"""A Boolean condition, the name of its folder, and the way from it to a `Run`."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import BUILT_IN, DEFAULTS, SCHEDULE, STAGE_ENDS, BooleanConfig
from canonrep_jax.boolean.data import tracked
from canonrep_jax.boolean.polynomial import as_text, key_of
from canonrep_jax.boolean.trainer import BooleanTrainer, load_model
from canonrep_jax.boolean.unseen import Equations
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import name_of
from canonrep_jax.config.named_files import RUNS
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import manifest
from canonrep_jax.folders.files import SUMMARY, read_json
from canonrep_jax.folders.history import Arrays, Goal
from canonrep_jax.folders.manifest import Manifest
from canonrep_jax.folders.migrations import boolean_settings, boolean_spellings
from canonrep_jax.folders.run_folder import as_bad_out
from canonrep_jax.launch.recorder import Group, Run
from canonrep_jax.training import hardware


def identity_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return what tells one run from another, however its target and its unseen points are written."""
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
        """Name the folder with a label and a hash of the run's identity, so that no other run can be in it.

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

    @cached_property
    def compiled(self) -> tuple[Group, dict[str, Any]]:
        """Its group, in which it trains alone, and the fingerprint of the user's model."""
        model = None
        fingerprints = {}
        if self.pieces:
            model, fingerprints["model"] = load_model(self.pieces["model"], self.config)
        return Group(lambda _: BooleanTrainer(self.config, model), 1, hardware.describe_device()), fingerprints


def prepare(condition: BooleanCondition, path: Path, stored: Manifest | None, cluster: Cluster | None) -> Run:
    """Check a condition against what its folder has `stored`. Nothing is written."""
    if cluster:
        raise SettingError("cluster", "Boolean runs are small, and train only in this process")
    config = condition.config
    group, fingerprints = condition.compiled
    hardware.warn_if_gpu_is_unused()
    if stored:
        held = boolean_settings(stored["settings"], DEFAULTS) | stored["custom"]
        given = condition.settings | condition.custom
        manifest.refuse_differences(path, held, given, ["task"])
        identity = identity_of(held)
        differing = [name for name, value in condition.identity.items() if identity[name] != value]
        manifest.refuse_differences(path, held, given, differing)

    def solved(rows: Arrays) -> np.ndarray:
        return rows["seen_loss"] <= (-1 if config.goal is None else config.goal)

    record = manifest.create(condition.settings, condition.custom, group.description, fingerprints)
    return Run(
        config=config,
        path=path,
        stored=stored,
        manifest=manifest.carry_on(path, stored, record),
        group=group,
        last_step=config.steps,
        goal=Goal("solved", solved, {"solved_step": solved}),
        modes=np.array([key_of(term) for term in tracked(config)]),
    )


def refuse_unused(runs: Sequence[Run]) -> None:
    """Refuse the idle settings of new runs. A curriculum's plain control may have the same settings as it."""
    has_curriculum = any(run.config.curriculum for run in runs)
    for config in (run.config for run in runs if not run.stored):
        config.problem.refuse_nothing_unseen()
        if config.curriculum == "mixture" and not config.sparse_samples:
            problem = f"{config.sparse_share:g} of {config.samples} samples is none"
            raise SettingError("sparse_share", f"a mixture curriculum begins on the sparse samples, and {problem}")
        for name in STAGE_ENDS:
            if getattr(config, name) and not has_curriculum:
                raise SettingError(name, "has no effect without a curriculum")
