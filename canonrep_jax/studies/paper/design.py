"""The conditions of the paper's experiments, at the paper's own scale and at one that suits a CPU."""

from typing import Any

from canonrep_jax import grid

TASKS = ("add", "sub", "mul", "div")
FRACTIONS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
LAMS = (0.001, 0.01, 0.1, 1.0)
PAPERS_STEPS = 30_000
VARIANTS: tuple[dict[str, Any], ...] = (
    {"regularizer": "features"},
    {"regularizer": "scrambled"},
    {"preset": "authors", "steps": PAPERS_STEPS},
)


def cpu_scale() -> list[dict[str, Any]]:
    """Runs stop early, or at 10,000 steps unless they name a length. Those that may go that far have three seeds."""
    ranked, long = {"task": "add", "eval_every": 50}, {"num_seeds": 3}
    cells = [
        *grid(**ranked, frac=(0.1, 0.3), lam=LAMS),
        *grid(**ranked, frac=FRACTIONS, lam=0.1),
        *grid(task=TASKS[1:], frac=(0.1, 0.3), lam=0.1),
        *grid(task="add", frac=0.3, lam=0),
        *grid(task="add", frac=(0.1, 0.4, 0.5), lam=0, **long),
        *grid(task=TASKS[1:], frac=(0.1, 0.3), lam=0, **long),
        *grid(task="add", frac=0.1, lam=0, weight_decay=1, **long),
        *grid(**ranked, frac=0.3, lam=0, weight_decay=1, **long),
        *({"task": "add", "frac": 0.1, "eval_every": 500} | variant | long for variant in VARIANTS),
    ]
    return [{"steps": 10_000} | cell for cell in cells]


def paper_scale() -> list[dict[str, Any]]:
    """The paper's 700 runs of 30,000 steps, then stronger decays and the variants."""
    cells = [
        *grid(task=TASKS, frac=FRACTIONS, lam=(0, *LAMS)),
        *grid(task=TASKS, frac=(0.1, 0.3), lam=0, weight_decay=(0.1, 0.3, 1, 3)),
        *(cell | variant for cell in grid(task=TASKS, frac=0.1) for variant in VARIANTS),
    ]
    return [cell | {"stop_early": False} for cell in cells]


SCALES = {"cpu": cpu_scale, "paper": paper_scale}
