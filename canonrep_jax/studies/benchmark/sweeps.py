"""A sweep against the same conditions as separate commands, and a CPU's two ways of using its cores."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from canonrep_jax import grid
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.studies.benchmark.processes import run_command
from canonrep_jax.training import hardware, job
from canonrep_jax.training.packing import RUNS_PER_CORE
from canonrep_jax.training.stacks import RunStacks
from canonrep_jax.training.step import MAX_STEPS_PER_CALL
from canonrep_jax.training.timing import spread, take_turns, units_per_turn
from canonrep_jax.training.trainer import JaxTrainer


def sweep_against_separate(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All are cold. The sweep runs between the halves of the separate commands, so that a drift in speed cancels."""
    cells = grid(**settings)
    half = len(cells) // 2
    commands = [*(("grok", cell) for cell in cells[:half]), ("sweep", settings), *(("grok", x) for x in cells[half:])]
    with tempfile.TemporaryDirectory() as out:
        folders = (Path(out, str(i)) for i in range(len(commands)))
        costs = [
            run_command(name, {**given, "out": x / "run"}, x)
            for (name, given), x in zip(commands, folders, strict=True)
        ]
    together = costs.pop(half)
    return {
        "conditions": len(cells),
        "steps": cells[0]["steps"],
        "seconds": together.seconds,
        "separate_seconds": sum(cost.seconds for cost in costs),
        "peak_gib": together.peak_gib,
        "separate_peak_gib": max(cost.peak_gib for cost in costs),
    }


def device_per_core(config: RunConfig, rounds: int, seconds: float) -> dict[str, float] | None:
    """The speed of a CPU device per core, over that of threads on one device. It needs a fresh process."""
    cores = hardware.cpu_cores()
    jax.config.update("jax_num_cpu_devices", cores)
    if not hardware.on_cpu():
        return None
    config = job.on_this_device(dataclasses.replace(config, num_seeds=RUNS_PER_CORE * cores))
    contenders = {}
    for name, devices in (("threads", 1), ("devices", cores)):
        contenders[name] = JaxTrainer.alone(config, job.define_step(config, {}), RunStacks(1, devices)).advance
    count = units_per_turn(contenders["threads"], seconds, MAX_STEPS_PER_CALL)
    times = take_turns(contenders, dict.fromkeys(contenders, count), rounds)
    return spread(times["threads"] / times["devices"])
