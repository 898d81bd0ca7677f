"""From a Boolean condition to a prepared run, and to its result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax.boolean.condition import BooleanCondition
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.metrics import tracked
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.boolean.trainer import BooleanTrainer, load_model
from canonrep_jax.compute import hardware
from canonrep_jax.launch.progress import Progress
from canonrep_jax.launch.single_run import PreparedRun, train_alone
from canonrep_jax.results.loading import Result
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.history import Arrays
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import Schedule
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


def prepare(
    condition: BooleanCondition, path: Path, stored: Manifest | None, group: BooleanGroup, fingerprints: dict[str, Any]
) -> PreparedRun[BooleanConfig]:
    hardware.warn_if_gpu_is_unused()
    new = manifest.create(condition.settings, condition.custom, hardware.describe_device(), fingerprints)
    if stored:
        held = stored["settings"] | stored["custom"]
        differing = [name for name, value in condition.identity.items() if held.get(name) != value]
        manifest.refuse_differences(path, held, condition.identity, differing)
    return PreparedRun(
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
    path = parent / condition.folder_name(label)
    run = prepare(condition, path, folder.inspect(path), *group_of(condition))
    result = train_alone(run, lambda recorder: Progress(recorder, verbose, describe=None))
    if verbose:
        summary = result.summary
        losses = " ".join("nan" if x is None else f"{x:.3g}" for x in summary["final"]["test_loss"])
        print(f"{label}: step {summary['steps_done']}, {summary['wall_seconds']:.0f} s, test loss {losses}", flush=True)
    return result
