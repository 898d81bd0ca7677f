"""From a Boolean condition to a prepared run, and to its result."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax.boolean import older_folders
from canonrep_jax.boolean.condition import BooleanCondition, identity_of
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.metrics import tracked
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.boolean.trainer import BooleanTrainer, load_model
from canonrep_jax.compute import hardware
from canonrep_jax.errors import SettingError
from canonrep_jax.launch.progress import Progress
from canonrep_jax.launch.single_run import Callback, PreparedRun, train_alone
from canonrep_jax.results.loading import Result
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import RunRecorder, Schedule
from canonrep_jax.runs.stopping import Goal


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


class PreparedBooleanRun(PreparedRun[BooleanConfig]):
    @contextmanager
    def recorder(self, callback: Callback | None) -> Iterator[RunRecorder]:
        """With a history whose columns mean what those of the next evaluation will."""
        with super().recorder(callback) as recorder:
            recorder.history = older_folders.history(recorder.history, self.manifest["settings"])
            yield recorder


def refuse_another_run(condition: BooleanCondition, path: Path, stored: Manifest) -> None:
    held = older_folders.settings(stored["settings"]) | stored["custom"]
    given = condition.settings | condition.custom
    if held["task"] != given["task"]:
        manifest.refuse_differences(path, held, given, ["task"])
    identity = identity_of(held)
    differing = [name for name, value in condition.identity.items() if identity[name] != value]
    manifest.refuse_differences(path, held, given, differing)


def prepare(
    condition: BooleanCondition, path: Path, stored: Manifest | None, group: BooleanGroup, fingerprints: dict[str, Any]
) -> PreparedRun[BooleanConfig]:
    hardware.warn_if_gpu_is_unused()
    new = manifest.create(condition.settings, condition.custom, hardware.describe_device(), fingerprints)
    if stored:
        refuse_another_run(condition, path, stored)
    else:  # a run that has begun may always be carried on
        condition.refuse_unused()
    return PreparedBooleanRun(
        config=condition.config,
        path=path,
        stored=stored,
        manifest=manifest.carry_on(path, stored, new),
        schedule=schedule_of(condition.config),
        make_trainer=group,
    )


def train(parent: Path, verbose: bool, label: str, config: BooleanConfig) -> Result:
    """An experiment's condition, in a folder that begins with the label, and with one line of progress."""
    condition = BooleanCondition.of(config)
    path = parent / condition.folder_name(parent, label)
    run = prepare(condition, path, folder.inspect(path), *group_of(condition))
    result = train_alone(run, lambda recorder: Progress(recorder, verbose, describe=None))
    summary = result.summary
    if summary["steps_done"] > config.steps:  # the findings would be about a longer run than was asked for
        problem = f"{path} has trained for {summary['steps_done']} steps, not {config.steps}"
        raise SettingError("out", f"{problem}; choose another folder, or at least that many steps")
    if verbose:
        losses = " ".join("nan" if x is None else f"{x:.3g}" for x in summary["final"]["test_loss"])
        print(f"{label}: step {summary['steps_done']}, {summary['wall_seconds']:.0f} s, test loss {losses}", flush=True)
    return result
