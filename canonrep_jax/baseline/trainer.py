"""The PyTorch step and trainer: one seed after another, with its data on the device.

A seed has the same split and initial weights as in JAX, and PyTorch's own batches and dropout. Both backends are
measured by the same evaluation, in JAX.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from flax.traverse_util import unflatten_dict
from jaxtyping import Float, Int, PyTree
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from canonrep_jax.baseline.model import Transformer, from_torch, to_torch
from canonrep_jax.canonical.deviation import projector
from canonrep_jax.config.settings import MODEL, RunConfig
from canonrep_jax.folders.history import Arrays, prefixed, section
from canonrep_jax.models.roles import from_arrays, to_arrays
from canonrep_jax.training import hardware
from canonrep_jax.training.stacks import stack_trees, take
from canonrep_jax.training.step import RunInputs, StepMetrics
from canonrep_jax.training.trainer import BaseTrainer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MOMENTS = ("exp_avg", "exp_avg_sq")


def exact_loss(logits: Float[Tensor, "2 batch n"], labels: Int[Tensor, " batch"]) -> Float[Tensor, "2"]:
    """Compute the mean cross-entropy from the margins, as `deviation.exact_loss` does."""
    right = labels[:, None] == torch.arange(logits.shape[-1], device=labels.device)
    return softplus(logits.masked_fill(right, -torch.inf).logsumexp(-1) - (logits * right).sum(-1)).mean(-1)


def objective(
    model: Callable[[Tensor], Tensor],
    tokens: Int[Tensor, "batch 4"],
    labels: Int[Tensor, " batch"],
    P: Float[Tensor, "n n"],
    lam: float,
) -> tuple[Float[Tensor, ""], Float[Tensor, "3"]]:
    """Return cross-entropy + λ · penalty, and the step's loss, deviation energy and deviation loss."""
    logits = model(tokens)
    z = logits - logits.mean(dim=-1, keepdim=True)
    z_star = z @ P
    loss = cross_entropy(z, labels)
    penalty = (z - z_star).square().sum(dim=-1).mean()
    with torch.no_grad():
        reported, projected = exact_loss(torch.stack([z, z_star]), labels)
        info = torch.stack([reported, penalty, reported - projected])
    return loss + lam * penalty, info


def adamw(weights: Iterable[Tensor], weight_decay: float) -> torch.optim.AdamW:
    betas = (RunConfig.beta1, RunConfig.beta2)
    return torch.optim.AdamW(weights, betas=betas, eps=RunConfig.adam_eps, weight_decay=weight_decay, fused=True)


@dataclass(eq=False)
class Learner:
    """One seed's model and optimizer."""

    model: nn.Module
    P: Float[Tensor, "n n"]
    lam: float
    lr: float
    weight_decay: float
    objective: Callable[..., tuple[Tensor, Tensor]] = objective

    def __post_init__(self) -> None:
        self.optimizer = adamw(self.model.parameters(), self.weight_decay)

    def step(self, step: int, tokens: Int[Tensor, "batch 4"], labels: Int[Tensor, " batch"]) -> Float[Tensor, "3"]:
        """Take one step. `step` is the optimizer's own count."""
        self.optimizer.param_groups[0]["lr"] = self.lr * min(step / RunConfig.warmup_steps, 1)
        self.optimizer.zero_grad()
        loss, info = self.objective(self.model, tokens, labels, self.P, self.lam)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), RunConfig.clip_norm, foreach=True)
        self.optimizer.step()
        return info


@contextmanager
def borrowed_torch(deterministic: bool) -> Iterator[None]:
    """Restore PyTorch's global random state and its choice of kernels afterwards."""
    before = torch.are_deterministic_algorithms_enabled()
    if deterministic and DEVICE.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which PyTorch then insists on
        torch.use_deterministic_algorithms(True)
    try:
        with torch.random.fork_rng([DEVICE] if DEVICE.type == "cuda" else []):
            yield
    finally:
        torch.use_deterministic_algorithms(before)


class TorchTrainer(BaseTrainer):
    objective = staticmethod(objective)

    @staticmethod
    def device() -> str:
        return torch.cuda.get_device_name() if DEVICE.type == "cuda" else hardware.describe_cpu()

    @staticmethod
    def fastest_dtype() -> str:
        if DEVICE.type == "cuda":
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
        return hardware.fastest_cpu_dtype()

    def with_fresh_optimizer(self, run: RunInputs, state: Arrays) -> Arrays:
        return state | {"optimizer_began": state["step"]}

    def load(self, states: Sequence[Arrays]) -> None:
        names = [name for name in MODEL if name in inspect.signature(Transformer).parameters]
        on_device = partial(torch.tensor, device=DEVICE)
        self.began = np.array([state.get("optimizer_began", 0) for state in states], np.int32)
        self.learners, self.data = [], []
        for i, (state, count) in enumerate(zip(states, self.steps - self.began, strict=True)):
            config = self.members[i].config
            run = take(self.runs[i // self.stacks.size], i % self.stacks.size)
            with borrowed_torch(config.deterministic):
                model = Transformer(config.n, **{name: getattr(config, name) for name in names}).to(DEVICE)
            params = from_arrays(section("params", state), self.programs.shapes.params)
            model.load_state_dict(to_torch(to_arrays(params)))
            P = on_device(np.asarray(projector(run.basis, run.subspace)))
            lam = config.lam if run.settings["lam"] else 0.0
            learner = Learner(model, P, lam, config.lr, float(run.settings["weight_decay"]), self.objective)
            if count:
                moments = {moment: to_torch(section(f"opt_state.{moment}", state)) for moment in MOMENTS}
                for name, weight in model.named_parameters():
                    own = {"step": torch.tensor(float(count))} | {m: moments[m][name] for m in MOMENTS}
                    learner.optimizer.state[weight] = {key: value.to(DEVICE) for key, value in own.items()}
            self.learners.append(learner)
            data = run.tokens[: config.num_train], run.labels[: config.num_train, -1]
            self.data.append([on_device(np.asarray(x)).long() for x in data])

    def take_steps(self, count: int) -> Arrays:
        log = torch.full((count, len(self.learners), len(StepMetrics._fields)), torch.nan, device=DEVICE)
        with borrowed_torch(self.stacks.deterministic):
            for i in np.flatnonzero(~self.diverged).tolist():
                for t, step in enumerate(range(self.steps[i], self.steps[i] + count)):
                    log[t, i] = self.learners[i].step(step - int(self.began[i]), *self._draw(i, step))
        return dict(zip(StepMetrics._fields, log.permute(2, 0, 1).numpy(force=True), strict=True))

    def _draw(self, i: int, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw a step's batch. Seeding each step, and its dropout, makes a resumed run the same."""
        generator = torch.cuda.default_generators[0] if DEVICE.type == "cuda" else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence([self.members[i].seed, step]).generate_state(1)[0]))
        tokens, labels = self.data[i]
        if self.programs.definition.full_batch:
            return tokens, labels
        rows = torch.randint(len(tokens), (self.programs.definition.batch_size,), device=DEVICE)
        return tokens[rows], labels[rows]

    def params(self) -> list[PyTree]:
        return self.stacks.split([unflatten_dict(from_torch(each.model.state_dict()), ".") for each in self.learners])

    def state(self, runs: range) -> Arrays:
        def moment(learner: Learner, which: str) -> Arrays:
            state = learner.optimizer.state  # empty before the first step
            weights = learner.model.named_parameters()
            return from_torch({name: state.get(w, {}).get(which, torch.zeros_like(w)) for name, w in weights})

        arrays = {"step": self.steps[runs], "optimizer_began": self.began[runs], "diverged": self.diverged[runs]}
        for which in MOMENTS:
            arrays |= prefixed(f"opt_state.{which}", stack_trees([moment(self.learners[i], which) for i in runs]))
        return arrays | prefixed("params", self.weights(runs))
