"""From a Boolean condition to a prepared run, and to its result."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax.boolean.condition import BooleanCondition, identity_of
from canonrep_jax.boolean.config import STAGE_ENDS, BooleanConfig
from canonrep_jax.boolean.metrics import tracked
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.boolean.trainer import BooleanTrainer, load_model
from canonrep_jax.compute import hardware
from canonrep_jax.errors import SettingError
from canonrep_jax.launch.progress import Progress, folder_line, seed_words
from canonrep_jax.launch.single_run import PreparedRun, train_alone
from canonrep_jax.results.kinds import BOOLEAN
from canonrep_jax.results.loading import Result
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import RunRecorder, Schedule
from canonrep_jax.runs.stopping import Goal
from canonrep_jax.settings.cluster import Cluster


def schedule_of(config: BooleanConfig) -> Schedule:
    def solved(rows: Arrays) -> np.ndarray:
        return rows["seen_loss"] <= (-1 if config.goal is None else config.goal)

    return Schedule(
        steps=config.steps,
        eval_every=config.eval_every,
        checkpoint_every=None,
        snapshot_steps=(),
        axes={"seed": np.array(config.seeds), "mode": np.array(list(map(key_of, tracked(config))))},
        figures=(),
        goal=Goal("solved", solved, {"solved_step": solved}),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class BooleanGroup:
    """In the place of a `CompileGroup`. Calling it makes the trainer of its one condition."""

    model: Any  # the user's own, or None
    capacity: int = 1

    @property
    def description(self) -> str:
        return hardware.describe_device()

    def __call__(self, runs: Sequence[PreparedRun[BooleanConfig]]) -> BooleanTrainer:
        (run,) = runs
        return BooleanTrainer(run.config, self.model)


def group_of(condition: BooleanCondition) -> tuple[BooleanGroup, dict[str, Any]]:
    """And the fingerprint of the user's model."""
    if not condition.pieces:
        return BooleanGroup(None), {}
    model, fingerprint = load_model(condition.pieces["model"], condition.config)
    return BooleanGroup(model), {"model": fingerprint}


def refuse_another_run(condition: BooleanCondition, path: Path, stored: Manifest) -> None:
    held = BOOLEAN.with_defaults(stored["settings"]) | stored["custom"]
    given = condition.settings | condition.custom
    if held["task"] != given["task"]:
        manifest.refuse_differences(path, held, given, ["task"])
    identity = identity_of(held)
    differing = [name for name, value in condition.identity.items() if identity[name] != value]
    manifest.refuse_differences(path, held, given, differing)


class Preparer:
    """As `prepare.Preparer`, for Boolean conditions."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        if cluster:
            raise SettingError("cluster", "Boolean runs are small, and train only in this process")
        self._group_of = cache(group_of)
        self._new: list[BooleanConfig] = []  # a run that has begun may always be carried on
        self._has_a_curriculum = False

    def prepare(
        self, condition: BooleanCondition, path: Path, stored: Manifest | None, poll: Poll | None = None
    ) -> PreparedRun[BooleanConfig]:
        config = condition.config
        group, fingerprints = self._group_of(condition)
        hardware.warn_if_gpu_is_unused()
        if stored:
            refuse_another_run(condition, path, stored)
        else:
            self._new.append(config)
        self._has_a_curriculum |= bool(config.curriculum)
        new = manifest.create(condition.settings, condition.custom, hardware.describe_device(), fingerprints)
        record = manifest.carry_on(path, stored, new)
        return PreparedRun(
            config=config, path=path, stored=stored, manifest=record, schedule=schedule_of(config), make_trainer=group
        )

    def refuse_unused(self) -> None:
        """Once all conditions are prepared, since a curriculum's plain control may have the same settings."""
        for config in self._new:
            config.problem.refuse_nothing_unseen()
            if config.curriculum == "mixture" and not config.sparse_samples:
                problem = f"{config.sparse_share:g} of {config.samples} samples is none"
                raise SettingError("sparse_share", f"a mixture curriculum begins on the sparse samples, and {problem}")
            for name in STAGE_ENDS:
                if getattr(config, name) and not self._has_a_curriculum:
                    raise SettingError(name, "has no effect without a curriculum")


def opening(recorder: RunRecorder) -> str:
    config, record = recorder.prepared.config, recorder.prepared.manifest
    model = record["custom"].get("model", config.model)
    lines = [
        f"task     {config.f} on {config.d} variables, {seed_words(config.seeds)}",
        f"model    {model}, by {config.optimizer} at a rate of {config.lr:g}",
        f"device   {record['starts'][-1]['device']}",
        folder_line(recorder),
    ]
    return "\n".join(lines)


def train(parent: Path, verbose: bool, label: str, config: BooleanConfig) -> Result:
    """An experiment's condition, in a folder that begins with the label, and with one line of progress."""
    condition = BooleanCondition.of(config)
    path = parent / condition.folder_name(parent, label)
    preparer = Preparer()
    run = preparer.prepare(condition, path, folder.inspect(path))
    preparer.refuse_unused()
    result = train_alone(run, lambda recorder: Progress(recorder, verbose, describe=None))
    summary = result.summary
    if summary["steps_done"] > config.steps:  # the findings would be about a longer run than was asked for
        problem = f"{path} has trained for {summary['steps_done']} steps, not {config.steps}"
        raise SettingError("out", f"{problem}; choose another folder, or at least that many steps")
    if verbose:
        losses = " ".join("nan" if x is None else f"{x:.3g}" for x in summary["final"]["test_loss"])
        print(f"{label}: step {summary['steps_done']}, {summary['wall_seconds']:.0f} s, test loss {losses}", flush=True)
    return result
