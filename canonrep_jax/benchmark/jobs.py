"""Whole jobs, each in a fresh process, so that its start-up and its peak memory are its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from subprocess import PIPE
from typing import Any, NamedTuple

import jax

from canonrep_jax.benchmark.turns import seconds_of, units_per_turn
from canonrep_jax.config import Config
from canonrep_jax.errors import CanonrepError
from canonrep_jax.loading import load_run
from canonrep_jax.training import job
from canonrep_jax.training.hardware import GIB
from canonrep_jax.training.trainer import JaxTrainer

FAST = {"preset": "fast"}


def peak_gib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GIB


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    reports: list[float]  # when each evaluation was printed


def run_command(name: str, settings: Mapping[str, Any]) -> Cost:
    """Run the real command."""
    flags = [f"--{setting}={value}" for setting, value in settings.items()]
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "canonrep_jax", name, *flags], stdout=PIPE, text=True) as process:
        reports = [time.perf_counter() - began for line in process.stdout or () if line.startswith("step ")]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CanonrepError(f"the job {name} {' '.join(flags)} failed")
    return Cost(time.perf_counter() - began, peak_gib(usage), reports)


def whole_job(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its first step follows the line that reports step 0."""
    with tempfile.TemporaryDirectory() as out:
        cost, summary = run_command("grok", {**settings, "out": out}), load_run(out).summary
    overhead = summary["seconds"]["evaluating"] + summary["seconds"]["saving"]
    return {
        "seconds": cost.seconds,
        "seconds_to_first_step": cost.reports[0],
        "evaluation_and_saving_share": overhead / cost.seconds,
        "peak_gib": cost.peak_gib,
        "grok_step": summary["grok_step"],
        "steps_done": summary["steps_done"],
    }


def fast_against_default(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Whole commands, with the same rule for stopping. The preset runs before the default and after it."""
    before, default, after = (whole_job(each) for each in ({**settings, **FAST}, settings, {**settings, **FAST}))
    share = (before["seconds"] + after["seconds"]) / 2 / default["seconds"]
    return {"default": default, "fast": [before, after], "share": share}


def measure_size(config: Config, seconds: float) -> dict[str, Any]:
    """Compile, evaluate the untrained model once, and train for about `seconds`. It needs a fresh process."""
    config, task = job.resolve(config, {})
    began = time.perf_counter()
    trainer = JaxTrainer.alone(config, task, job.make_recipe(config, {}))
    compiling = time.perf_counter() - began
    evaluating = seconds_of(trainer.evaluate, trainer.everyone, lambda _: None)
    count = units_per_turn(trainer.advance, seconds, trainer.max_steps_per_call)
    device_peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "seeds": config.num_seeds,
        "p": config.p,
        "compile_seconds": compiling,
        "evaluation_seconds": evaluating,
        "ms_per_seed_step": 1e3 * seconds_of(trainer.advance, count) / count / config.num_seeds,
        "peak_gib": peak_gib(resource.getrusage(resource.RUSAGE_SELF)),
        "device_peak_gib": device_peak and device_peak / GIB,
    }


def in_fresh_process(work: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()
