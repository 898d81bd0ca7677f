"""Whole jobs, each in a fresh process, so that its start-up and its peak memory are its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax

from canonrep_jax.benchmark.turns import seconds_of, units_per_turn
from canonrep_jax.config import Config
from canonrep_jax.errors import CanonrepError
from canonrep_jax.runs.results import load
from canonrep_jax.training import job
from canonrep_jax.training.hardware import GIB
from canonrep_jax.training.trainer import JaxTrainer


def peak_gib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GIB


def whole_job(flags: Sequence[str]) -> dict[str, Any]:
    """Run the real command. Its first step follows the line that reports step 0."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "canonrep_jax", "grok", *flags, f"--out={out}"]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            reports = [time.perf_counter() - began for line in process.stdout or () if line.startswith("step ")]
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise CanonrepError(f"the job {' '.join(flags)} failed")
        seconds, summary = time.perf_counter() - began, load(out).summary
    return {
        "seconds": seconds,
        "seconds_to_first_step": reports[0],
        "evaluation_and_saving_share": (summary["seconds"]["evaluating"] + summary["seconds"]["saving"]) / seconds,
        "peak_gib": peak_gib(usage),
        "grok_step": summary["grok_step"],
        "steps_done": summary["steps_done"],
    }


def _measure_size(config: Config, seconds: float) -> dict[str, Any]:
    config, task = job.resolve(config, {})
    trainer = JaxTrainer(config, task, job.make_recipe(config, {}))
    compiling = seconds_of(trainer.start, None, lambda _: None)
    evaluating = seconds_of(trainer.evaluate, lambda _: None)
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


def measure_size(config: Config, seconds: float) -> dict[str, Any]:
    """Compile, evaluate the untrained model once, and train for about `seconds`."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_size, config, seconds).result()
