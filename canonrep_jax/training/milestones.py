"""Read a history of evaluations: when each seed memorized, grokked or diverged, and whether to stop."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.config import Config
from canonrep_jax.runs.history import Arrays, History


def first_step(steps: Int[np.ndarray, " time"], reached: Bool[np.ndarray, "time runs"]) -> list[int | None]:
    return [int(steps[column.argmax()]) if column.any() else None for column in reached.T]


def verdict(config: Config, row: Arrays) -> str | None:
    """Why training should end at this evaluation, if it should."""
    alive = row["diverged"] == 0
    solved = (row["val_acc"] >= config.grok_acc) & (row["val_loss"] <= (config.stop_loss or config.delta))
    if not alive.any():
        return "diverged"
    return "grokked" if config.stop_early and solved[alive].all() else None


def summarize(config: Config, history: History) -> dict[str, Any]:
    table, last = history.evaluations, history.last_evaluation()
    return {
        "memorize_step": first_step(history.eval_steps, table["train_acc"] >= config.grok_acc),
        "grok_step": first_step(history.eval_steps, table["val_acc"] >= config.grok_acc),
        "diverged_step": first_step(history.eval_steps, table["diverged"] == 1),
        "active_irreps": [(np.flatnonzero(active == 1) + 1).tolist() for active in last["active"]],
        "final": {name: values.tolist() for name, values in last.items() if values.ndim == 1},
    }
