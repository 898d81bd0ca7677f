"""A classification run's goal, and what it does at which step."""

from collections.abc import Sequence

import numpy as np

from canonrep_jax import plots
from canonrep_jax.launch import searching
from canonrep_jax.runs.recorder import Schedule
from canonrep_jax.runs.stopping import Goal
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.seed_task import seed_tasks
from canonrep_jax.tasks.hidden_group import Finding


def goal_of(config: Config) -> Goal:
    low = config.stop_loss or (np.inf if config.loss == "squared_error" else config.delta)

    def solved(row: dict[str, np.ndarray]) -> np.ndarray:
        return (row["val_acc"] >= config.grok_acc) & (row["val_loss"] <= low)

    milestones = {
        "memorize_step": lambda rows: rows["train_acc"] >= config.grok_acc,
        "grok_step": lambda rows: rows["val_acc"] >= config.grok_acc,
    }
    return Goal("grokked", solved if config.stop_early else None, milestones)


def schedule_of(config: Config, findings: Sequence[Finding]) -> Schedule:
    assert config.eval_every and config.snapshot_steps is not None  # resolved
    seeds = seed_tasks(config, findings)
    most_irreps = max(len(each.task.irreps.dims) for each in seeds)
    return Schedule(
        steps=config.steps,
        eval_every=config.eval_every,
        checkpoint_every=config.checkpoint_every,
        snapshot_steps=config.snapshot_steps,
        axes={"seed": np.array(config.seeds), "mode": np.arange(1, most_irreps)},
        figures=plots.run_figures(vars(config), any(each.task.structured for each in seeds)),
        goal=goal_of(config),
        facts=searching.summary_of(seeds) if findings else {},
    )
