"""This project's step alone: how it grows with the job, with the runs in one call, and with XLA's options."""

import dataclasses
import math
import resource
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.commands import Figures, peak_gib
from benchmarks.turns import median_interval, spread, take_turns
from canonrep_jax import Batch, Config
from canonrep_jax.canonical.deviation import cross_entropy
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.training import hardware, job
from canonrep_jax.training.packing import RUNS_PER_CORE, matrix_flops
from canonrep_jax.training.stacks import RunStacks
from canonrep_jax.training.step import MAX_STEPS_PER_CALL, RunInputs, StepDefinition, StepMetrics
from canonrep_jax.training.timing import seconds_of, units_per_turn
from canonrep_jax.training.trainer import JaxTrainer

NEAR_BEST = 1.1  # a sweep should take the narrowest call whose runs cost at most this many times the least
COMPILER_CHOICES: dict[str, dict[str, object]] = {
    "as it is": {},
    "the loop as one CUDA graph": {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE"},
    "XLA's autotuning and Triton's products": {"xla_gpu_autotune_level": 4, "xla_gpu_enable_triton_gemm": True},
}


class BareStep(StepDefinition):
    """Cross-entropy alone. Nothing reads the projections, so XLA leaves them out."""

    def objective(self, run: RunInputs, batch: Batch) -> tuple[jax.Array, StepMetrics]:
        loss = cross_entropy(batch.logits, batch.labels).mean()
        return loss, StepMetrics(loss, jnp.zeros(()), jnp.zeros(()))


def started(config: RunConfig, stacks: RunStacks | None = None, step: type = StepDefinition) -> JaxTrainer:
    """Trace and compile a trainer, and return it at step 0."""
    config = job.on_this_device(config)
    return JaxTrainer.alone(config, step(**vars(job.define_step(config, {}))), stacks)


def timed_start(config: RunConfig, stacks: RunStacks | None = None) -> tuple[JaxTrainer, float]:
    began = time.perf_counter()
    return started(config, stacks), time.perf_counter() - began


def time_steps(
    trainers: Mapping[str, JaxTrainer], rounds: int, seconds: float, same_count: bool = False
) -> dict[str, np.ndarray]:
    """Measure each trainer's seconds per step in every round, in turns of about that many seconds."""
    contenders = {name: trainer.advance for name, trainer in trainers.items()}
    counts = {name: units_per_turn(work, seconds, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
    return take_turns(contenders, dict.fromkeys(counts, min(counts.values())) if same_count else counts, rounds)


def ms_per_seed_step(trainers: Mapping[str, JaxTrainer], rounds: int, seconds: float) -> dict[str, np.ndarray]:
    return {name: 1e3 * x / len(trainers[name].members) for name, x in time_steps(trainers, rounds, seconds).items()}


def seconds_per_step(configs: Mapping[str, Config], rounds: int, seconds: float) -> Figures:
    """Time a step of each config's seeds, for the speedrun."""
    times = time_steps({name: started(config.resolved) for name, config in configs.items()}, rounds, seconds)
    return {"device": hardware.describe_device(), "seconds_per_step": {name: spread(x) for name, x in times.items()}}


def regularizer_cost(config: RunConfig, rounds: int, seconds: float) -> Figures:
    """Measure the share that the penalty and the per-step metrics add. It is small, so it takes many short turns."""
    config = dataclasses.replace(config, dtype=hardware.fastest_dtype())
    trainers = {"full": started(config), "bare": started(config, step=BareStep)}
    times = time_steps(trainers, rounds, seconds, same_count=True)
    return median_interval(times["full"] / times["bare"] - 1)


def measure_size(config: RunConfig, seconds: float) -> Figures:
    """Compile, evaluate the untrained model once, and train for about `seconds`. It needs a fresh process."""
    trainer, compiling = timed_start(config)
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
        "device_peak_gib": device_peak / hardware.GIB if device_peak else None,
    }


def by_length(configs: Mapping[str, RunConfig], rounds: int, seconds: float) -> Figures:
    """Time the same job on words of several lengths. Each is compiled from nothing, in a third of the rounds."""
    compiling: dict[str, list[float]] = {length: [] for length in configs}
    trainers = {}
    for length in [*configs] * math.ceil(rounds / 3):
        jax.clear_caches()
        trainers[length], took = timed_start(configs[length])
        compiling[length].append(took)
    times = ms_per_seed_step(trainers, rounds, seconds)
    shortest = next(iter(configs))
    return {
        length: {
            "compile_seconds": spread(np.array(compiling[length])),
            "ms_per_seed_step": spread(times[length]),
            "time_ratio": spread(times[length] / times[shortest]),
            "products_ratio": matrix_flops(config) / matrix_flops(configs[shortest]),
        }
        for length, config in configs.items()
    }


def width_that_pays(ms_by_width: Mapping[int, float]) -> int:
    """Choose the narrowest call that is near the best, since a wider one wastes more on padding at a sweep's end.

    >>> width_that_pays({5: 0.2, 15: 0.105, 30: 0.1, 60: 0.11})
    15
    """
    return min(width for width, ms in ms_by_width.items() if ms <= NEAR_BEST * min(ms_by_width.values()))


def throughput(config: RunConfig, widths: Sequence[int], rounds: int, seconds: float) -> Figures:
    """Time the GPU's layout with more and more runs in one call."""
    configs = [dataclasses.replace(config, num_seeds=width, vmap_width=width, layout="gpu") for width in widths]
    with ThreadPoolExecutor() as pool:  # to compile side by side
        trainers = dict(zip(map(str, widths), pool.map(started, configs), strict=True))
    by_width = {name: spread(series) for name, series in ms_per_seed_step(trainers, rounds, seconds).items()}
    width = width_that_pays({int(name): ms["median"] for name, ms in by_width.items()})
    return {"ms_per_seed_step": by_width, "width": width, "pairs_per_call": width * config.inputs_per_step}


def compiler_choices(config: RunConfig, rounds: int, seconds: float) -> Figures:
    """See whether the options that the step leaves off would pay on this GPU."""
    config = dataclasses.replace(config, layout="gpu")
    trainers, compiling = {}, {}
    for name, options in COMPILER_CHOICES.items():
        stacks = RunStacks(config.num_seeds, options=tuple(options.items()))
        trainers[name], compiling[name] = timed_start(config, stacks)
    times = ms_per_seed_step(trainers, rounds, seconds)
    return {name: {"compile_seconds": compiling[name], "ms_per_seed_step": spread(times[name])} for name in times}


def device_per_core(config: RunConfig, rounds: int, seconds: float) -> Figures | None:
    """Measure the speed of a CPU device per core, over that of threads on one device. It needs a fresh process."""
    cores = hardware.cpu_cores()
    jax.config.update("jax_num_cpu_devices", cores)
    if not hardware.on_cpu():
        return None
    config = dataclasses.replace(config, num_seeds=RUNS_PER_CORE * cores)
    trainers = {"threads": started(config, RunStacks(1, 1)), "devices": started(config, RunStacks(1, cores))}
    times = time_steps(trainers, rounds, seconds, same_count=True)
    return spread(times["threads"] / times["devices"])
