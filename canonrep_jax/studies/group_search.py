"""The penalty that is not told the group: how far the search gets, and how a network trains on what it finds."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

import canonrep_jax
from canonrep_jax import Config, Result, make_task
from canonrep_jax.folders import files, run_folder
from canonrep_jax.folders.files import read_csv
from canonrep_jax.plots.curves import BANDS, band, finish, share_axis
from canonrep_jax.plots.style import COLOURS, panels, rendered
from canonrep_jax.results import markdown
from canonrep_jax.studies.claims import by_seed, of, span
from canonrep_jax.studies.publishing import Report, finished_sweep
from canonrep_jax.studies.search_alone import search_alone
from canonrep_jax.studies.speedrun.design import METHODS
from canonrep_jax.training import hardware

SEARCHES, CASE = "searches.csv", ["task", "label_noise", "frac"]
CASES = {  # by the task and the share of wrong labels: the fractions
    ("div", 0.0): (0.07, 0.05, 0.04, 0.03, 0.02),
    ("div", 0.1): (0.1, 0.07, 0.05),
    ("div", 0.3): (0.15, 0.1),
    ("a^2+b^2", 0.0): (0.1, 0.05),
    ("symmetric:5", 0.0): (0.15, 0.1, 0.07),
    ("a^2+a*b+b^2", 0.0): (0.1,),
}

MAIN: dict[str, Any] = {"task": "div", "frac": 0.1, "steps": 2000, "snapshot_steps": "none"}
SMALL_BATCHES: dict[str, Any] = {"batch_size": 128, "stop_loss": 1e9}
RECIPE = MAIN | SMALL_BATCHES | {"lr": 1e-3, "weight_decay": 1, "lam": 0.01, "embed_lam": 10}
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
FOLDERS = list(TITLES)


def shuffled_division() -> tuple[np.ndarray, np.ndarray]:
    """With the symbols of a, of b and of the answers each shuffled; and with the answers as discrete logarithms."""
    task, (a, b, c) = make_task("div"), (np.random.RandomState(i).permutation(112) for i in range(3))
    cosine, sine = task.irreps.basis[:, task.irreps.mask([1])].T
    logarithm = np.round(np.arctan2(sine, cosine) * task.n / (2 * np.pi)).astype(int) % task.n
    return c[task.labels[np.ix_(a, b)]], logarithm[task.labels[np.ix_(a, b)]]


def conditions() -> dict[str, dict[str, Any]]:
    shuffled, with_known_classes = shuffled_division()
    of_a_table = {name: value for name, value in MAIN.items() if name != "task"}
    return {
        "found": MAIN | {"structure": "found"},
        "given": MAIN,
        "rival": MAIN | SMALL_BATCHES | {"lam": 0, **METHODS["decay"].starts[0]},
        "shuffled": of_a_table | {"table": shuffled, "structure": "found"},
        "not-renamed": of_a_table | {"table": with_known_classes, "structure": "add", "num_seeds": 2},
        "noise": RECIPE | {"label_noise": 0.1},
        "squares": RECIPE | {"task": "a^2+b^2"},
        "symmetric": RECIPE | {"task": "symmetric:5", "frac": 0.15},
    }


def _search_what_is_missing(out: Path) -> None:
    cases = [(task, noise, frac) for (task, noise), fractions in CASES.items() for frac in fractions]
    done = dict(list(read_csv(out / SEARCHES, CASE).groupby(CASE))) if (out / SEARCHES).exists() else {}
    for case in tqdm([case for case in cases if case not in done], unit="case", leave=False, disable=None):
        config = Config(**(settings := dict[str, Any](zip(CASE, case, strict=True))))
        rows = [settings | {"seed": seed, **search_alone(config, seed)._asdict()} for seed in config.seeds]
        done[case] = pd.DataFrame(rows).assign(device=hardware.describe_cpu())
        run_folder.write(out, {SEARCHES: files.as_csv(pd.concat(done[each] for each in cases if each in done))})


def run(out: Path) -> None:
    canonrep_jax.sweep([each | {"out": name} for name, each in conditions().items()], out=out, figures=False)
    _search_what_is_missing(out)


def _search_table(searches: pd.DataFrame) -> str:
    rows = [
        [
            markdown.code(task),
            f"{noise:.0%}",
            f"{frac:.0%}",
            of(x.usable),
            span(x.val_acc[x.usable], ".1%"),
            span(x.seconds, ".1f"),
        ]
        for (task, noise, frac), x in searches.groupby(CASE, sort=False)
    ]
    header = [
        "Task",
        "Wrong labels",
        "Fraction",
        "Found the group",
        "Held-out pairs that it then gets right",
        "Seconds",
    ]
    return f"{markdown.table(header, rows)}\n\nThe seconds are for one seed, on: {searches.device.iloc[0]}."


def _row(name: str, result: Result) -> list[str]:
    summary = result.summary
    steps = by_seed(summary["grok_step"])
    return [TITLES[name], steps, str(summary["steps_done"]), span(summary["final"]["val_acc"], ".1%")]


def _figure(runs: dict[str, Result]) -> Figure:
    figure, (ax,) = panels(1, 1, f"Division mod 113, from a tenth of its table\n{BANDS}", size=(7.5, 4.4))
    labels = {
        "given": "the penalty, given the group",
        "found": "the penalty, with the group that it has found",
        "rival": "tuned weight decay",
    }
    for (name, label), colour in zip(labels.items(), (COLOURS[0], COLOURS[2], COLOURS[1]), strict=True):
        band(ax, runs[name], "val_acc", colour, label)
    share_axis(ax, "held-out accuracy")
    finish([ax], [runs[name] for name in labels], key=None)
    ax.legend(loc="center right", frameon=False, fontsize=9)
    return figure


def report(out: Path) -> Report:
    results = finished_sweep(out, FOLDERS)
    searches = read_csv(results.path / SEARCHES, ["task", "usable"])
    header = ["Trained on", "First step at 99%, by seed", "Steps run", "Held-out at the end"]
    trained = markdown.table(header, [_row(name, results.runs[name]) for name in FOLDERS])
    text = f"{_search_table(searches)}\n\n{trained}\n\n![The found penalty, the given one and a rival](figure.png)"
    return Report("found", text, "table.md", {"figure.png": rendered(_figure(results.runs))})
