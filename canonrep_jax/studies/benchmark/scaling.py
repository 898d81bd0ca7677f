"""This project's step alone: how it grows with the job, with the runs in one call, and with XLA's options."""

import dataclasses
import math
import resource
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from canonrep_jax.config.settings import RunConfig
from canonrep_jax.studies.benchmark.processes import peak_gib
from canonrep_jax.training import job
from canonrep_jax.training.hardware import GIB
from canonrep_jax.training.packing import matrix_flops
from canonrep_jax.training.stacks import RunStacks
from canonrep_jax.training.step import MAX_STEPS_PER_CALL
from canonrep_jax.training.timing import Series, seconds_of, spread, take_turns, units_per_turn
from canonrep_jax.training.trainer import JaxTrainer

NEAR_BEST = 1.1  # a sweep should take the narrowest call whose runs cost at most this many times the least
COMPILER_CHOICES: dict[str, dict[str, Any]] = {
    "as it is": {},
    "the loop as one CUDA graph": {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE"},
    "XLA's autotuning and Triton's products": {"xla_gpu_autotune_level": 4, "xla_gpu_enable_triton_gemm": True},
}


def started(config: RunConfig, stacks: RunStacks | None = None) -> tuple[JaxTrainer, float]:
    """A trainer at step 0, and the seconds that it took to trace and compile."""
    config = job.on_this_device(config)
    began = time.perf_counter()
    return JaxTrainer.alone(config, job.define_step(config, {}), stacks), time.perf_counter() - began


def ms_per_seed_step(trainers: Mapping[str, JaxTrainer], rounds: int, seconds: float) -> dict[str, Series]:
    contenders = {name: trainer.advance for name, trainer in trainers.items()}
    counts = {name: units_per_turn(work, seconds, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
    return {name: 1e3 * x / len(trainers[name].members) for name, x in take_turns(contenders, counts, rounds).items()}


def measure_size(config: RunConfig, seconds: float) -> dict[str, Any]:
    """Compile, evaluate the untrained model once, and train for about `seconds`. It needs a fresh process."""
    trainer, compiling = started(config)
    evaluating = seconds_of(trainer.evaluate, trainer.everyone, lambda _: None)
    step = ms_per_seed_step({"": trainer}, 1, seconds)[""].item()
    device_peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "seeds": config.num_seeds,
        "p": config.p,
        "compile_seconds": compiling,
        "evaluation_seconds": evaluating,
        "ms_per_seed_step": step,
        "peak_gib": peak_gib(resource.getrusage(resource.RUSAGE_SELF)),
        "device_peak_gib": device_peak and device_peak / GIB,
    }


def by_length(configs: Sequence[RunConfig], rounds: int, seconds: float) -> dict[str, Any]:
    """The same job on words of several lengths. Each is compiled in every round, from nothing."""
    compiling: dict[str, list[float]] = {str(config.length): [] for config in configs}
    trainers = {}
    for config in [*configs] * math.ceil(rounds / 3):
        jax.clear_caches()
        trainers[str(config.length)], took = started(config)
        compiling[str(config.length)].append(took)
    times = ms_per_seed_step(trainers, rounds, seconds)
    shortest = str(configs[0].length)
    return {
        str(config.length): {
            "compile_seconds": spread(np.array(compiling[str(config.length)])),
            "ms_per_seed_step": spread(times[str(config.length)]),
            "time_ratio": spread(times[str(config.length)] / times[shortest]),
            "products_ratio": matrix_flops(config) / matrix_flops(configs[0]),
        }
        for config in configs
    }


def width_that_pays(ms_by_width: Mapping[int, float]) -> int:
    """A wider call only wastes more on padding when a sweep's last conditions end.

    >>> width_that_pays({5: 0.2, 15: 0.105, 30: 0.1, 60: 0.11})
    15
    """
    return min(width for width, ms in ms_by_width.items() if ms <= NEAR_BEST * min(ms_by_width.values()))


def throughput(config: RunConfig, widths: Sequence[int], rounds: int, seconds: float) -> dict[str, Any]:
    """The GPU's layout with more and more runs in one call."""
    configs = [dataclasses.replace(config, num_seeds=width, vmap_width=width, layout="gpu") for width in widths]
    with ThreadPoolExecutor() as pool:  # to compile side by side
        trainers = {str(len(trainer.members)): trainer for trainer, _ in pool.map(started, configs)}
    times = ms_per_seed_step(trainers, rounds, seconds)
    width = width_that_pays({int(name): float(np.median(series)) for name, series in times.items()})
    by_width = {name: spread(series) for name, series in times.items()}
    return {"ms_per_seed_step": by_width, "width": width, "pairs_per_call": width * config.inputs_per_step}


def compiler_choices(config: RunConfig, rounds: int, seconds: float) -> dict[str, Any]:
    """Whether the options that the step leaves off would pay on this GPU."""
    config = dataclasses.replace(config, layout="gpu")
    built = {
        name: started(config, RunStacks(config.num_seeds, options=tuple(options.items())))
        for name, options in COMPILER_CHOICES.items()
    }
    times = ms_per_seed_step({name: trainer for name, (trainer, _) in built.items()}, rounds, seconds)
    return {name: {"compile_seconds": built[name][1], "ms_per_seed_step": spread(times[name])} for name in built}
