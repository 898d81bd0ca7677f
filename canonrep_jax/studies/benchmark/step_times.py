"""The step that `grok.py` runs, timed through the same trainers."""

import dataclasses
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from canonrep_jax import Batch
from canonrep_jax.baseline.trainer import TorchTrainer
from canonrep_jax.canonical.deviation import cross_entropy
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.models.layers import Layout, product
from canonrep_jax.studies.benchmark import torch_variants
from canonrep_jax.studies.benchmark.torch_variants import (
    CompiledTorchTrainer,
    as_cuda_graph,
    ensemble,
    one_by_one,
    repeated,
)
from canonrep_jax.training import hardware, job
from canonrep_jax.training.packing import matrix_flops
from canonrep_jax.training.step import MAX_STEPS_PER_CALL, RunInputs, StepDefinition, StepMetrics
from canonrep_jax.training.timing import Work, median_interval, spread, take_turns, units_per_turn
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer

DTYPES = ("float32", "bfloat16")
T = TypeVar("T", bound=BaseTrainer)
EAGER = "PyTorch eager float32"


class BareStep(StepDefinition):
    """Cross-entropy alone. Nothing reads the projections, so XLA leaves them out."""

    def objective(self, run: RunInputs, batch: Batch) -> tuple[jax.Array, StepMetrics]:
        loss = cross_entropy(batch.logits, batch.labels).mean()
        return loss, StepMetrics(loss, jnp.zeros(()), jnp.zeros(()))


def started(config: RunConfig, dtype: str, kind: type[T], definition_kind: type = StepDefinition) -> T:
    config = job.on_this_device(dataclasses.replace(config, dtype=dtype))
    return kind.alone(config, definition_kind(**vars(job.define_step(config, {}))))


def matmul(dtype: str, size: int) -> Work:
    """Products of large square matrices, by the kernel that the model uses."""
    layout = Layout(hardware.layout(), dtype)
    w = jax.random.orthogonal(jax.random.key(0), size)

    def chain(w: jax.Array, count: int) -> jax.Array:
        return jax.lax.fori_loop(0, count, lambda _, x: product(w, x, layout), w.astype(layout.storage))

    program = jax.jit(chain, compiler_options=hardware.compiler_options(False))
    return lambda count: program(w, count).block_until_ready()


def variants(config: RunConfig, torch_compile: bool) -> dict[str, Callable[[], Work]]:
    """How to set up each contender. CUDA graphs come last, since a failed recording can spoil the device for others."""

    def trainer(dtype: str, kind: type[BaseTrainer]) -> Work:
        return started(config, dtype, kind).advance

    autocast = partial(started, config, "bfloat16")
    ways: dict[str, Callable[[], Work]] = {f"JAX {dtype}": partial(trainer, dtype, JaxTrainer) for dtype in DTYPES}
    for name, dtype in (("float32", "float32"), ("autocast", "bfloat16")):
        ways[f"PyTorch eager {name}"] = partial(trainer, dtype, TorchTrainer)
        ways[f"PyTorch compiled {name}"] = partial(trainer, dtype, CompiledTorchTrainer)
    ways["PyTorch vmap autocast"] = lambda: repeated(ensemble(autocast(TorchTrainer)))
    if torch_variants.ON_GPU:
        ways["PyTorch autocast, CUDA graph"] = lambda: as_cuda_graph(one_by_one(autocast(TorchTrainer)))
        ways["PyTorch vmap autocast, CUDA graph"] = lambda: as_cuda_graph(ensemble(autocast(TorchTrainer)))
        ways["PyTorch compiled autocast, CUDA graph"] = lambda: as_cuda_graph(
            one_by_one(autocast(CompiledTorchTrainer))
        )
    return {name: set_up for name, set_up in ways.items() if torch_compile or "compiled" not in name}


def race(config: RunConfig, rounds: int, seconds: float, torch_compile: bool) -> dict[str, Any]:
    """Milliseconds per seed-step, and speed-ups as the spread of each round's own ratio.

    A contender that cannot be set up is listed under "failed", and the others still race.
    """
    contenders, counts, failed = {}, {}, {}
    for name, set_up in variants(config, torch_compile).items():
        try:
            work = set_up()
            contenders[name], counts[name] = work, units_per_turn(work, seconds, MAX_STEPS_PER_CALL)
        except Exception as error:
            traceback.print_exception(error)
            failed[name] = f"{type(error).__name__}: {error}".partition("\n")[0]
    trainers, size = list(contenders), 1024 if hardware.on_cpu() else 4096
    for dtype in DTYPES:
        contenders[dtype] = matmul(dtype, size)
        counts[dtype] = units_per_turn(contenders[dtype], seconds / 3, MAX_STEPS_PER_CALL)

    times = take_turns(contenders, counts, rounds)
    rates = {dtype: 2 * size**3 / times[dtype] for dtype in DTYPES}
    steps = {name: times[name] / config.num_seeds for name in trainers}
    steps |= {f"floor {dtype}": matrix_flops(config) / rate for dtype, rate in rates.items()}
    fastest = min((name for name in steps if name.startswith("PyTorch")), key=lambda name: np.median(steps[name]))
    return {
        "steps": {
            name: {
                "ms": spread(1e3 * step),
                "speedup_over_eager": spread(steps[EAGER] / step),
                "speedup_over_fastest_torch": spread(steps[fastest] / step),
            }
            for name, step in steps.items()
        },
        "over_floor": {x: spread(steps[f"JAX {x}"] / steps[f"floor {x}"]) for x in DTYPES if f"JAX {x}" in steps},
        "failed": failed,
        "fastest_torch": fastest,
        "torch_device": TorchTrainer.device(),
        "matrix_gflop": matrix_flops(config) / 1e9,
        "matmul_gflops": {dtype: spread(rate / 1e9) for dtype, rate in rates.items()},
    }


def regularizer_cost(config: RunConfig, rounds: int, seconds: float) -> dict[str, float]:
    """The share that the penalty and the per-step metrics add. It is small, so it takes many short turns."""
    dtype = hardware.fastest_dtype()
    contenders = {
        kind.__name__: started(config, dtype, JaxTrainer, kind).advance for kind in (StepDefinition, BareStep)
    }
    count = min(units_per_turn(work, seconds, MAX_STEPS_PER_CALL) for work in contenders.values())
    full, bare = take_turns(contenders, dict.fromkeys(contenders, count), rounds).values()
    return median_interval(full / bare - 1)
