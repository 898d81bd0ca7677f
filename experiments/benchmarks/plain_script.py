"""The fast preset's recipe as one would write it in PyTorch, with no toolkit: the yardstick for a whole command.

    python experiments/benchmarks/plain_script.py 113 1,17,39,41,45,53 5

It trains that many seeds in turn on a tenth of division mod p, each until 99% of the rest is right.
The second argument lists the modes of V*. It measures nothing else, saves nothing and draws nothing.
"""

import math
import sys

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

WIDTH, BATCH, RATE, DECAY, WARMUP, EVAL_EVERY, MOST_STEPS = 64, 256, 0.015, 0.3, 50, 50, 1000


def projector(p: int, modes: list[int]) -> Tensor:
    """Project functions of the units mod p onto these frequencies of their discrete logarithm."""
    cycles = ([pow(root, k, p) for k in range(p - 1)] for root in range(2, p))
    logarithm = torch.tensor(next(cycle for cycle in cycles if len(set(cycle)) == p - 1)).argsort()
    difference = (logarithm[:, None] - logarithm[None, :]) * (2 * math.pi / (p - 1))
    return torch.stack([torch.cos(k * difference) for k in modes]).sum(dim=0) * 2 / (p - 1)


class Transformer(nn.Module):
    def __init__(self, P: Tensor) -> None:
        super().__init__()
        self.elements = nn.Parameter(P @ torch.randn(len(P), WIDTH) * (len(P) / P.trace()).sqrt())
        self.signs = nn.Parameter(torch.randn(2, WIDTH))
        self.positions = nn.Parameter(torch.randn(4, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)
        self.norm = nn.LayerNorm(WIDTH)
        for table in (self.elements, self.signs):
            table.data /= math.sqrt(WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        x = nn.functional.embedding(tokens, torch.cat([self.elements, self.signs])) * math.sqrt(WIDTH)
        return self.norm(self.block(x + self.positions)[:, -1]) @ self.elements.T


@torch.no_grad()
def muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Take a step of Muon in float32, since many processors only emulate the bfloat16 of PyTorch's own."""
    assert weight.grad is not None
    x = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)
    is_tall = x.shape[0] > x.shape[1]
    x = (x.T if is_tall else x) / (x.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = x.addmm(square.addmm(square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    weight.mul_(1 - rate * DECAY).sub_(x.T if is_tall else x, alpha=0.2 * rate * math.sqrt(max(weight.shape)))


def steps_to_grok(P: Tensor, tokens: Tensor, answers: Tensor) -> int | None:
    is_trained = torch.randperm(len(tokens)) < len(tokens) // 10
    trained, held_out = is_trained.nonzero()[:, 0], (~is_trained).nonzero()[:, 0]
    outside = torch.eye(len(P)) - 1 / len(P) - P
    model = Transformer(P)
    momenta = {weight: torch.zeros_like(weight) for weight in model.block.parameters() if weight.ndim == 2}
    others = [weight for weight in model.parameters() if weight not in momenta]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=DECAY)
    for step in range(1, MOST_STEPS + 1):
        batch = trained[torch.randint(len(trained), (BATCH,))]
        logits = model(tokens[batch])
        loss = cross_entropy(logits, answers[batch]) + 0.01 * (logits @ outside).square().sum() / BATCH
        loss += 10 * WIDTH * (outside @ model.elements).square().mean()
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = adam.param_groups[0]["lr"] = RATE * min(step / WARMUP, 1)
        adam.step()
        for weight, momentum in momenta.items():
            muon_step(weight, momentum, rate)
        if step % EVAL_EVERY == 0:
            with torch.no_grad():
                if (model(tokens[held_out]).argmax(dim=1) == answers[held_out]).float().mean() >= 0.99:
                    return step
    return None


def main(p: int, modes: list[int], seeds: int) -> None:
    units = range(1, p)
    tokens = torch.tensor([[a - 1, p - 1, b - 1, p] for a in units for b in units])
    answers = torch.tensor([a * pow(b, -1, p) % p - 1 for a in units for b in units])
    for seed in range(seeds):
        torch.manual_seed(seed)
        print("step", steps_to_grok(projector(p, modes), tokens, answers), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), [int(k) for k in sys.argv[2].split(",")], int(sys.argv[3]))
