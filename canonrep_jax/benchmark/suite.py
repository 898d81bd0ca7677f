"""Which measurements make up the benchmark, and in what order."""

import dataclasses
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from canonrep_jax.benchmark import jobs, sweeps
from canonrep_jax.config import Config
from canonrep_jax.runs.loop import SECONDS_PER_CALL
from canonrep_jax.training import hardware

MAIN_JOB: dict[str, Any] = {"task": "div", "frac": 0.1}
SWEEP: dict[str, Any] = {"task": "add,div", "frac": "0.1,0.3", "lam": "0,0.01,0.1", "steps": 100}
SIZES = [(1, 113), (5, 113), (50, 113), (5, 359), (5, 1009)]  # seeds and p
SHORT_TURNS_PER_ROUND = 12


def measure(parts: Sequence[str], rounds: int, torch_compile: bool, announce: Callable[[str], None]) -> dict[str, Any]:
    config = Config(**MAIN_JOB)
    figures: dict[str, Any] = {"rounds": rounds}
    # The separate processes come first: once this one has used a GPU, it holds most of its memory.
    if "job" in parts:
        announce("the main job")
        figures["job"] = jobs.whole_job(MAIN_JOB)
    if "preset" in parts:
        announce("the fast preset against the default")
        figures["preset"] = jobs.fast_against_default(MAIN_JOB)
    for seeds, p in SIZES if "sizes" in parts else []:
        announce(f"num_seeds {seeds}, p {p}")
        sized = dataclasses.replace(config, num_seeds=seeds, p=p)
        figures.setdefault("sizes", []).append(jobs.in_fresh_process(jobs.measure_size, sized, SECONDS_PER_CALL))
    if "sweep" in parts:
        announce("a sweep against separate runs")
        figures["sweep"] = sweeps.sweep_against_separate(SWEEP)
        figures["device_per_core"] = jobs.in_fresh_process(sweeps.device_per_core, config, rounds, SECONDS_PER_CALL)

    from canonrep_jax.benchmark import step_times  # and so PyTorch, which would count towards their memory

    if "step" in parts:
        announce("the step against PyTorch")
        figures["step"] = step_times.race(config, rounds, SECONDS_PER_CALL, torch_compile)
    if "regularizer" in parts:
        announce("the step with and without the penalty")
        turns, seconds = rounds * SHORT_TURNS_PER_ROUND, SECONDS_PER_CALL / 6
        figures["regularizer"] = step_times.regularizer_cost(config, turns, seconds)
    versions = {"python": platform.python_version()} | {name: version(name) for name in ("jax", "flax", "torch")}
    machine = {"device": hardware.describe_device(), "default_dtype": hardware.fastest_dtype(), "versions": versions}
    return machine | figures
