"""Training the trials, and timing a step of each method."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax.benchmark.turns import spread, take_turns, units_per_turn
from canonrep_jax.condition import Condition
from canonrep_jax.config import Config
from canonrep_jax.errors import CanonrepError, Interrupted
from canonrep_jax.naming import folder_name
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.signals import deferred_signals
from canonrep_jax.speedrun.design import Design, Settings
from canonrep_jax.sweeps import folder as sweep_folder
from canonrep_jax.sweeps.agenda import Agenda
from canonrep_jax.sweeps.summary import ENDED, progress_of
from canonrep_jax.sweeps.worker import Worker
from canonrep_jax.training import hardware, job
from canonrep_jax.training.step import MAX_STEPS_PER_CALL
from canonrep_jax.training.trainer import JaxTrainer

PACK = 6  # the same for all rounds, so that they share a compilation
TIMED_ROUNDS, TIMED_SECONDS = 9, 1.0


def train(path: Path, cells: Sequence[Settings]) -> pd.DataFrame:
    """As conditions of the sweep in `path`. There are hundreds, so those that have ended keep no weights or plots."""
    conditions = [dataclasses.replace(Condition.of(cell), peers=PACK) for cell in cells]
    agenda = Agenda(path, {folder_name(each): each for each in conditions})
    with sweep_folder.locked(path):
        sweep_folder.enrol(path, agenda.entries)
    with deferred_signals() as stop:
        Worker(agenda, stop, None, verbose=True, paint=False).run()
    if stop():
        raise Interrupted(stop.received[0], f"with all steps so far saved in {path}")
    tables = []
    for trial, name in enumerate(agenda.conditions):
        if name in agenda.failed or (done := progress_of(path / name)).get("stop_reason") not in ENDED:
            raise CanonrepError(f"{path / name} did not end: {agenda.failed.get(name, 'another process is at it')}")
        shutil.rmtree(path / name / folder.CHECKPOINTS, ignore_errors=True)
        row = {"seed": done["seeds"], "grok_step": done["grok_step"], "val_acc": done["final"]["val_acc"]}
        device = manifest.read(path / name)["starts"][-1]["device"]
        tables.append(pd.DataFrame({"trial": trial, **row, "steps_done": done["steps_done"], "device": device}))
    return pd.concat(tables, ignore_index=True).astype({"grok_step": "Int64", "val_acc": float})


def step_times(design: Design) -> dict[str, Any]:
    """Seconds for a step of all the reported seeds, with the methods taking turns."""
    contenders = {}
    for name, method in design.methods.items():
        settings = {**design.shared, "task": design.task, "num_seeds": len(design.seeds), **method.candidates[0]}
        config, task = job.resolve(Config(**settings), {})
        contenders[name] = JaxTrainer.alone(config, task, job.make_recipe(config, {})).advance
    counts = {name: units_per_turn(work, TIMED_SECONDS, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
    seconds = {name: spread(times) for name, times in take_turns(contenders, counts, TIMED_ROUNDS).items()}
    return {"device": hardware.describe_device(), "seconds_per_step": seconds}
