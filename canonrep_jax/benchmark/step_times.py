"""The step that `grok.py` runs, timed through the same trainers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from canonrep_jax.baseline.trainer import TorchTrainer
from canonrep_jax.batch import Batch
from canonrep_jax.benchmark.turns import Work, median_interval, spread, take_turns, units_per_turn
from canonrep_jax.config import Config
from canonrep_jax.deviation import cross_entropy
from canonrep_jax.layers import product
from canonrep_jax.training import hardware, job
from canonrep_jax.training.packing import matrix_flops
from canonrep_jax.training.step import MAX_STEPS_PER_CALL, Info, Recipe, Run
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer

DTYPES = ("float32", "bfloat16")
EAGER = "PyTorch eager float32"


class BareRecipe(Recipe):
    """Cross-entropy alone. Nothing reads the projections, so XLA leaves them out."""

    def objective(self, run: Run, batch: Batch) -> tuple[jax.Array, Info]:
        loss = cross_entropy(batch.logits, batch.labels).mean()
        return loss, Info(loss, jnp.zeros(()), jnp.zeros(()))


class CompiledTorchTrainer(TorchTrainer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.objective = torch.compile(self.objective)


def started(config: Config, dtype: str, kind: type[BaseTrainer], recipe_kind: type = Recipe) -> BaseTrainer:
    config, task = job.resolve(dataclasses.replace(config, dtype=dtype), {})
    return kind.alone(config, task, recipe_kind(**vars(job.make_recipe(config, {}))))


def matmul(dtype: str, size: int) -> Work:
    """Products of large square matrices, by the kernel that the model uses."""
    w = jax.random.orthogonal(jax.random.key(0), size)

    def chain(w: jax.Array, count: int) -> jax.Array:
        return jax.lax.fori_loop(0, count, lambda _, x: product(w, x, dtype), w)

    program = jax.jit(chain, compiler_options=hardware.compiler_options(False))
    return lambda count: program(w, count).block_until_ready()


def race(config: Config, rounds: int, seconds: float, torch_compile: bool) -> dict[str, Any]:
    """Milliseconds per seed-step, and speed-ups as the spread of each round's own ratio."""
    trainers = {f"JAX {dtype}": started(config, dtype, JaxTrainer) for dtype in DTYPES}
    for name, dtype in (("float32", "float32"), ("autocast", "bfloat16")):
        trainers[f"PyTorch eager {name}"] = started(config, dtype, TorchTrainer)
        if torch_compile:
            trainers[f"PyTorch compiled {name}"] = started(config, dtype, CompiledTorchTrainer)
    size = 1024 if hardware.on_cpu() else 8192
    contenders: dict[str, Work] = {name: trainer.advance for name, trainer in trainers.items()}
    counts = {name: units_per_turn(work, seconds, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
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
        "fastest_torch": fastest,
        "torch_device": TorchTrainer.device(),
        "matrix_gflop": matrix_flops(config) / 1e9,
        "matmul_gflops": {dtype: spread(rate / 1e9) for dtype, rate in rates.items()},
    }


def regularizer_cost(config: Config, rounds: int, seconds: float) -> dict[str, float]:
    """The share that the penalty and the per-step metrics add. It is small, so it takes many short turns."""
    dtype = hardware.fastest_dtype()
    contenders = {kind.__name__: started(config, dtype, JaxTrainer, kind).advance for kind in (Recipe, BareRecipe)}
    count = min(units_per_turn(work, seconds, MAX_STEPS_PER_CALL) for work in contenders.values())
    full, bare = take_turns(contenders, dict.fromkeys(contenders, count), rounds).values()
    return median_interval(full / bare - 1)
