"""Is the penalty a scaffold or a crutch? Fork the main job at several steps, and take the penalty away."""

from pathlib import Path

import canonrep_jax
import common
from canonrep_jax import Result, plots
from common import by_seed, of, span

PARENT = {"task": "div", "frac": 0.1, "stop_early": False, "snapshot_steps": "none", "out": "trunk"}
FORK_STEPS = (200, 400, 600, 800, 1000)
LAST_STEP = 2000
SHARES = ["val_acc", "energy_in_subspace"]


def run(out: Path) -> None:
    """Pause the parent run at each step, so that the fork gets its optimizer's state too, and only λ changes."""
    for step in FORK_STEPS:
        canonrep_jax.sweep([PARENT | {"steps": step}], out=out, figures=False)
        fork = {"init_from": f"{out / 'trunk'}@{step}", "lam": 0, "steps": LAST_STEP, "out": f"fork{step}"}
        canonrep_jax.sweep([fork], out=out, figures=False)
    canonrep_jax.sweep([PARENT | {"steps": LAST_STEP}], out=out, figures=False)


def cells(result: Result) -> list[str]:
    first = result.metrics.query("step == step.min()")
    last = common.last_rows(result)
    then = [span(first[name], ".1%") if result.settings["init_from"] else "" for name in SHARES]
    at_the_end = [span(last[name], ".1%") for name in SHARES]
    return [*then, by_seed(result.summary["grok_step"]), of(last.val_acc >= result.settings["grok_acc"]), *at_the_end]


def report(out: Path) -> common.Report:
    titles = {f"fork{step}": f"at step {step}" for step in FORK_STEPS} | {"trunk": "never"}
    runs = common.load_sweep(out, finished=titles).runs
    header = ["Taken away", "Held-out then", "In V* then", "First step at 99%, by seed"]
    header += [f"At 99% at step {LAST_STEP}", "Held-out there", "In V* there"]
    table = common.table(header, [[title, *cells(runs[name])] for name, title in titles.items()])
    labels = [f"penalty taken away: {title}" for title in titles.values()]
    figure = plots.metric_curves([runs[name] for name in titles], SHARES, labels=labels)
    for axes, name in zip(figure.axes, ("held-out accuracy", "share of logit energy in V*"), strict=True):
        axes.set_ylabel(name)
    return common.Report(f"{table}\n\n![The parent run and its forks](figure.png)", {"figure.png": figure})


if __name__ == "__main__":
    raise SystemExit(common.run_study("scaffold", run, report, __doc__))
