"""Sweep folders whose outcomes are planted, as a release wrote them: with no stable step in their summaries."""

import json

import numpy as np
import pandas as pd

from canonrep_jax import Config, load
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.settings import derived_defaults

EVERY = 100  # steps between evaluations


def plant_run(path, settings, val_acc, train_acc=1.0, reason="steps"):
    """The accuracies are [evaluation, seed], and NaN once a seed has diverged."""
    condition, val_acc = Condition.of(Config(**settings)), np.array(val_acc, float)
    train_acc = np.where(np.isnan(val_acc), np.nan, train_acc)
    steps, seeds = EVERY * np.arange(len(val_acc)), 42 + np.arange(val_acc.shape[1])
    threshold = condition.config.grok_acc
    passed = {"grok_step": val_acc >= threshold, "memorize_step": train_acc >= threshold}
    passed["diverged_step"] = np.isnan(val_acc)
    summary = {name: [int(steps[x.argmax()]) if x.any() else None for x in each.T] for name, each in passed.items()}
    summary |= {"seeds": seeds.tolist(), "steps_done": int(steps[-1]), "stop_reason": reason, "wall_seconds": 1}
    summary["final"] = {"val_acc": [None if np.isnan(x) else x for x in val_acc[-1].tolist()]}
    stored = condition.settings | derived_defaults(condition.config)
    record = {"format_version": 1, "settings": stored, "custom": {}, "starts": [{"id": path.name}]}

    path.mkdir()
    (path / "config.json").write_text(json.dumps(record))
    (path / "summary.json").write_text(json.dumps(summary))
    index = pd.MultiIndex.from_product([steps, seeds], names=["step", "seed"])
    pd.DataFrame({"train_acc": train_acc.ravel(), "val_acc": val_acc.ravel()}, index).to_csv(path / "metrics.csv")
    np.savez(path / "spectrum.npz", step=steps, seed=seeds, mode=[1])
    return load(path)


def plant_sweep(path, conditions):
    """By name, the arguments of `plant_run`. A condition with only its settings is pending."""
    entries = {}
    for name, (settings, *outcome) in conditions.items():
        entries[name] = {"settings": Condition.of(Config(**settings)).settings, "custom": {}}
        if outcome:
            plant_run(path / name, settings, *outcome)
    (path / "sweep.json").write_text(json.dumps({"format_version": 1, "conditions": entries}))
    return load(path)


def grokking_at(steps, last):
    """The held-out accuracy of seeds that grok at these steps, or at None never."""
    return [[float(time >= (step or np.inf)) for step in steps] for time in range(0, last + 1, EVERY)]
