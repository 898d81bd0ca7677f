"""Does the penalty have to be told the group? See how far the search gets, and train on what it finds."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

import canonrep_jax
import common
import drawing
from canonrep_jax import CanonrepError, Config, Result, make_task, plots
from common import by_seed, of, span

SEARCHES = "searches.csv"
CASE = ["task", "label_noise", "frac"]
CASES = {  # by the task and the share of wrong labels: the fractions
    ("div", 0.0): (0.07, 0.05, 0.04, 0.03, 0.02),
    ("div", 0.1): (0.1, 0.07, 0.05),
    ("div", 0.3): (0.15, 0.1),
    ("a^2+b^2", 0.0): (0.1, 0.05),
    ("symmetric:5", 0.0): (0.15, 0.1, 0.07),
    ("a^2+a*b+b^2", 0.0): (0.1,),
}

SHARED: dict[str, Any] = {"frac": 0.1, "steps": 2000, "snapshot_steps": "none"}
DIVISION = SHARED | {"task": "div"}
SMALL_BATCHES = DIVISION | {"batch_size": 128, "stop_loss": 1e9}
RECIPE = SMALL_BATCHES | {"lr": 1e-3, "weight_decay": 1, "lam": 0.01, "embed_lam": 10}
RECIPE |= {"structure": "found", "steps": 3000}
TITLES = {
    "found": "div: the found penalty",
    "given": "div: the given penalty",
    "rival": "div: tuned weight decay",
    "shuffled": "div, all symbols shuffled: the found penalty",
    "not-renamed": "div, operands shuffled: the given penalty, with no renaming",
    "noise": "div, a tenth of the labels wrong",
    "squares": "a² + b²",
    "symmetric": "S₅, from 15%",
}


def conditions() -> dict[str, dict[str, Any]]:
    task = make_task("div")
    a, b, answers = (np.random.RandomState(i).permutation(task.n) for i in range(3))
    with_shuffled_operands = task.labels[np.ix_(a, b)]
    cosine, sine = task.irreps.basis[:, task.irreps.mask([1])].T
    logarithm = np.round(np.arctan2(sine, cosine) * task.n / (2 * np.pi)).astype(int) % task.n
    return {
        "found": DIVISION | {"structure": "found"},
        "given": DIVISION,
        "rival": SMALL_BATCHES | {"lam": 0, "lr": 3e-3, "weight_decay": 0.5},  # the speedrun's winner at 0.3
        "shuffled": SHARED | {"table": answers[with_shuffled_operands], "structure": "found"},
        "not-renamed": SHARED | {"table": logarithm[with_shuffled_operands], "structure": "add", "num_seeds": 2},
        "noise": RECIPE | {"label_noise": 0.1},
        "squares": RECIPE | {"task": "a^2+b^2"},
        "symmetric": RECIPE | {"task": "symmetric:5", "frac": 0.15},
    }


def search(task: str, label_noise: float, frac: float) -> list[dict[str, Any]]:
    """Run the search alone, and return a row for each seed."""
    case: dict[str, Any] = {"task": task, "label_noise": label_noise, "frac": frac}
    config = Config(**case)
    rows = []
    for seed in range(config.seed, config.seed + config.num_seeds):
        began = time.perf_counter()
        group = canonrep_jax.find_group(config, seed)
        outcome = {"usable": group.on_all_classes, "val_acc": group.val_acc, "seconds": time.perf_counter() - began}
        rows.append(case | {"seed": seed} | outcome | {"device": group.device})
    return rows


def run(out: Path) -> None:
    canonrep_jax.sweep([each | {"out": name} for name, each in conditions().items()], out=out, figures=False)
    done = set(common.read_rows(out / SEARCHES, CASE)[CASE].itertuples(index=False))
    cases = [(task, noise, frac) for (task, noise), fractions in CASES.items() for frac in fractions]
    for case in tqdm([case for case in cases if case not in done], unit="case", leave=False, disable=None):
        common.add_rows(out / SEARCHES, search(*case), key=[*CASE, "seed"])


def search_table(searches: pd.DataFrame) -> str:
    rows = []
    for (task, noise, frac), seeds in searches.groupby(CASE, sort=False):
        outcome = [of(seeds.usable), span(seeds.val_acc[seeds.usable], ".1%"), span(seeds.seconds, ".1f")]
        rows.append([f"`{task}`", f"{noise:.0%}", f"{frac:.0%}", *outcome])
    header = ["Task", "Wrong labels", "Fraction", "Found the group"]
    header += ["Held-out pairs that it then gets right", "Seconds"]
    return f"{common.table(header, rows)}\n\nThe seconds are for one seed, on: {searches.device.iloc[0]}."


def training_table(runs: dict[str, Result]) -> str:
    rows = []
    for name, title in TITLES.items():
        summary = runs[name].summary
        accuracy = span(summary["final"]["val_acc"], ".1%")
        rows.append([title, by_seed(summary["grok_step"]), summary["steps_done"], accuracy])
    return common.table(["Trained on", "First step at 99%, by seed", "Steps run", "Held-out at the end"], rows)


def draw(runs: dict[str, Result]) -> Figure:
    title = f"Division mod 113, from a tenth of its table\n{drawing.BANDS}"
    figure, (ax,) = drawing.panels(1, 1, title, size=(7.5, 4.4))
    plots.band(ax, runs["given"], "val_acc", drawing.BLUE, "the penalty, given the group")
    plots.band(ax, runs["found"], "val_acc", drawing.GREEN, "the penalty, with the group that it has found")
    plots.band(ax, runs["rival"], "val_acc", drawing.RED, "tuned weight decay")
    plots.step_axis(ax, pd.concat(runs[name].metrics.step for name in ("given", "found", "rival")))
    drawing.share_axis(ax, "held-out accuracy")
    ax.legend(loc="center right", frameon=False, fontsize=9)
    return figure


def report(out: Path) -> common.Report:
    runs = common.load_sweep(out, finished=TITLES).runs
    searches = common.read_rows(out / SEARCHES, [*CASE, "usable"])
    if searches.empty:
        raise CanonrepError(f"{out} has no {SEARCHES} yet")
    link = "![The found penalty, the given one and a rival](figure.png)"
    return common.Report(f"{search_table(searches)}\n\n{training_table(runs)}\n\n{link}", {"figure.png": draw(runs)})


if __name__ == "__main__":
    raise SystemExit(common.run_study("found", run, report, __doc__))
