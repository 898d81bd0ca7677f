"""The real step against each way in which a PyTorch user would speed the baseline up, and against its floor."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import steps
from benchmarks.commands import Figures, first_line
from benchmarks.turns import spread, take_turns
from canonrep_jax.baseline.trainer import DEVICE, TorchTrainer, adamw, objective
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.models.layers import Layout, product
from canonrep_jax.training import hardware, job
from canonrep_jax.training.packing import matrix_flops
from canonrep_jax.training.step import MAX_STEPS_PER_CALL
from canonrep_jax.training.timing import Work, units_per_turn

Step = Callable[[], Tensor]  # one step of all seeds, past the warm-up. It returns their metrics, [seeds, 3]
ON_GPU = DEVICE.type == "cuda"
DTYPES = ("float32", "bfloat16")
EAGER = "PyTorch eager float32"


class CompiledTorchTrainer(TorchTrainer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.objective = torch.compile(self.objective)


def one_by_one(trainer: TorchTrainer) -> Step:
    """Step the trainer's own learners, with nothing left for the host to do between kernels."""
    size = trainer.programs.definition.batch_size
    for learner in trainer.learners:
        learner.optimizer.param_groups[0]["capturable"] = ON_GPU

    def step() -> Tensor:
        metrics = []
        for learner, (tokens, labels) in zip(trainer.learners, trainer.data, strict=True):
            rows = torch.randint(len(tokens), (size,), device=DEVICE)
            metrics.append(learner.step(RunConfig.warmup_steps, tokens[rows], labels[rows]))
        return torch.stack(metrics)

    return step


def ensemble(trainer: TorchTrainer) -> Step:
    """Stack the seeds' weights under one `torch.func.vmap`. Each seed keeps its own batch, masks and clipping."""
    first = trainer.learners[0]
    size = trainer.programs.definition.batch_size
    model = copy.deepcopy(first.model)
    weights, _ = stack_module_state([learner.model for learner in trainer.learners])
    optimizer = adamw(weights.values(), first.weight_decay)
    optimizer.param_groups[0].update(lr=first.lr, capturable=ON_GPU)
    tokens, labels = (torch.stack(column) for column in zip(*trainer.data, strict=True))
    seeds = torch.arange(len(tokens), device=DEVICE)[:, None]

    def one_seed(weights: dict[str, Tensor], tokens: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return objective(lambda x: functional_call(model, weights, (x,)), tokens, labels, first.P, first.lam)

    def step() -> Tensor:
        rows = torch.randint(tokens.shape[1], (len(tokens), size), device=DEVICE)
        optimizer.zero_grad()
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels cannot draw each seed's own dropout under vmap
            losses, metrics = vmap(one_seed, randomness="different")(weights, tokens[seeds, rows], labels[seeds, rows])
        losses.sum().backward()
        grads = [weight.grad for weight in weights.values()]
        norms = torch.cat([g.flatten(1) for g in grads], dim=1).norm(dim=1)
        scale = (RunConfig.clip_norm / (norms + 1e-6)).clamp(max=1)
        torch._foreach_mul_(grads, [scale.view(-1, *[1] * (g.ndim - 1)) for g in grads])
        optimizer.step()
        return metrics

    return step


def repeated(step: Callable[[], object]) -> Work:
    def work(count: int) -> None:
        for _ in range(count):
            step()
        if ON_GPU:
            torch.cuda.synchronize()

    return work


def as_cuda_graph(step: Step) -> Work:
    """Record the whole step once, to be replayed."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # the optimizer's state and the libraries' workspaces have to exist beforehand
        repeated(step)(3)
    with torch.cuda.graph(graph, stream=stream):
        step()
    work = repeated(graph.replay)
    work.step = step  # type: ignore[attr-defined]  # the graph writes to tensors that only the step keeps alive
    return work


def matmul(dtype: str, size: int) -> Work:
    """Multiply large square matrices, by the kernel that the model uses."""
    layout = Layout(hardware.layout(), dtype)
    w = jax.random.orthogonal(jax.random.key(0), size)

    def chain(w: jax.Array, count: int) -> jax.Array:
        return jax.lax.fori_loop(0, count, lambda _, x: product(w, x, layout), w.astype(layout.storage))

    program = jax.jit(chain, compiler_options=hardware.compiler_options(False))
    return lambda count: program(w, count).block_until_ready()


def variants(config: RunConfig, torch_compile: bool) -> dict[str, Callable[[], Work]]:
    """Say how to set up each contender. CUDA graphs come last, since a failed recording can spoil the device."""
    exact = dataclasses.replace(config, dtype="float32")
    autocast = dataclasses.replace(config, dtype="bfloat16")

    def in_torch(config: RunConfig, compiled: bool = False) -> TorchTrainer:
        config = job.on_this_device(config)
        return (CompiledTorchTrainer if compiled else TorchTrainer).alone(config, job.define_step(config, {}))

    ways: dict[str, Callable[[], Work]] = {
        "JAX float32": lambda: steps.started(exact).advance,
        "JAX bfloat16": lambda: steps.started(autocast).advance,
        EAGER: lambda: in_torch(exact).advance,
        "PyTorch compiled float32": lambda: in_torch(exact, compiled=True).advance,
        "PyTorch eager autocast": lambda: in_torch(autocast).advance,
        "PyTorch compiled autocast": lambda: in_torch(autocast, compiled=True).advance,
        "PyTorch vmap autocast": lambda: repeated(ensemble(in_torch(autocast))),
    }
    if ON_GPU:
        ways["PyTorch autocast, CUDA graph"] = lambda: as_cuda_graph(one_by_one(in_torch(autocast)))
        ways["PyTorch vmap autocast, CUDA graph"] = lambda: as_cuda_graph(ensemble(in_torch(autocast)))
        ways["PyTorch compiled autocast, CUDA graph"] = lambda: as_cuda_graph(one_by_one(in_torch(autocast, True)))
    return {name: set_up for name, set_up in ways.items() if torch_compile or "compiled" not in name}


def race(config: RunConfig, rounds: int, seconds: float, torch_compile: bool) -> Figures:
    """Measure milliseconds per seed-step, and speed-ups as the spread of each round's own ratio.

    A contender that cannot be set up is listed under "failed", and the others still race.
    """
    contenders, counts, failed = {}, {}, {}
    for name, set_up in variants(config, torch_compile).items():
        try:
            work = set_up()
            counts[name] = units_per_turn(work, seconds, MAX_STEPS_PER_CALL)
            contenders[name] = work
        except Exception as error:
            failed[name] = first_line(error)
    size = 1024 if hardware.on_cpu() else 4096
    for dtype in DTYPES:
        contenders[dtype] = matmul(dtype, size)
        counts[dtype] = units_per_turn(contenders[dtype], seconds / 3, MAX_STEPS_PER_CALL)

    turns = take_turns(contenders, counts, rounds)
    rates = {dtype: 2 * size**3 / turns.pop(dtype) for dtype in DTYPES}
    times = {name: each / config.num_seeds for name, each in turns.items()}
    times |= {f"floor {dtype}": matrix_flops(config) / rate for dtype, rate in rates.items()}
    fastest = min((name for name in times if name.startswith("PyTorch")), key=lambda name: np.median(times[name]))
    return {
        "steps": {
            name: {
                "ms": spread(1e3 * each),
                "speedup_over_eager": spread(times[EAGER] / each),
                "speedup_over_fastest_torch": spread(times[fastest] / each),
            }
            for name, each in times.items()
        },
        "over_floor": {x: spread(times[f"JAX {x}"] / times[f"floor {x}"]) for x in DTYPES if f"JAX {x}" in times},
        "failed": failed,
        "fastest_torch": fastest,
        "torch_device": TorchTrainer.device(),
        "matrix_gflop": matrix_flops(config) / 1e9,
        "matmul_gflops": {dtype: spread(rate / 1e9) for dtype, rate in rates.items()},
    }
