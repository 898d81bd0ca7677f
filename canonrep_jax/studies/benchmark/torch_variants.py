"""The ways in which a PyTorch user would speed the baseline up. Each trains the same seeds as the JAX step."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from canonrep_jax.baseline.trainer import DEVICE, TorchTrainer, adamw, objective
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.training.timing import Work

Step = Callable[[], Tensor]  # one step of all seeds, past the warm-up. It returns their metrics, [seeds, 3]
ON_GPU = DEVICE.type == "cuda"


class CompiledTorchTrainer(TorchTrainer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.objective = torch.compile(self.objective)


def one_by_one(trainer: TorchTrainer) -> Step:
    """The trainer's own learners, with nothing left for the host to do between kernels."""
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
    """The seeds' weights stacked, under one `torch.func.vmap`. Each seed keeps its own batch, masks and clipping."""
    first, size = trainer.learners[0], trainer.programs.definition.batch_size
    weights, _ = stack_module_state([learner.model for learner in trainer.learners])
    model, optimizer = copy.deepcopy(first.model), adamw(weights.values(), first.weight_decay)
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


def repeated(step: Callable[[], Any]) -> Work:
    def work(count: int) -> None:
        for _ in range(count):
            step()
        if ON_GPU:
            torch.cuda.synchronize()

    return work


def as_cuda_graph(step: Step) -> Work:
    """The whole step, recorded once and then replayed."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # the optimizer's state and the libraries' workspaces have to exist beforehand
        repeated(step)(3)
    with torch.cuda.graph(graph, stream=stream):
        step()
    work = repeated(graph.replay)
    work.step = step  # type: ignore[attr-defined]  # the graph writes to tensors that only the step keeps alive
    return work
