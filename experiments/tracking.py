"""Does a model that is trained on four terms follow a product of a million?

The orthogonal model has one preset for every task. Each rival is tuned for each task, without the pull and with it.
The runs are too large for a repository, so two files hold how each has ended, and only what they lack is trained.
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import canonrep_jax
import common
import drawing
from canonrep_jax import CanonrepError, Config
from common import of, span

Settings = dict[str, Any]

TRIALS, OUTCOMES = "trials.csv", "outcomes.csv"
KEY = ["case", "arm", "seed", "length"]
GROUPS = {"S5": "S₅", "A5": "A₅", "add": "Z₁₁₃"}
LENGTHS = (6, 8, 16, 32, 100, 512, 2000, 10_000)
FURTHER = (100_000, 1_000_000)
SHARED: Settings = {"preset": "tracking", "snapshot_steps": "none", "eval_samples": 1024, "eval_every": 4800}
REPORTED: Settings = {"seed": 1000}
TUNED_ON: Settings = {"seed": 0, "num_seeds": 1, "test_lengths": (6, 8, 16)}

OURS, CONTROL, PULLED = "orthogonal", "orthogonal without the pull", " with the pull"
RIVAL_STEPS = 4800  # four times the preset's
RIVALS: dict[str, Settings] = {
    "GRU": {"architecture": "gru", "d_model": 128},
    "LSTM": {"architecture": "lstm", "d_model": 128},
    "DeltaProduct": {"architecture": "deltaproduct", "d_model": 64, "d_ff": 128},
    "transformer": {"architecture": "transformer", "num_layers": 2, "d_model": 64, "d_ff": 256, "num_heads": 4},
}
LONGEST_ATTENDED = 512
GRID = {"optimizer": ("adamw", "muon"), "lr": (0.003, 0.01, 0.03), "weight_decay": (0.01, 0.1)}
PULLS = (0.1, 1.0)  # each is tried with the best three of the grid
TUNED = [*GRID, "lam"]

LAST: Settings = {"answers": "last", "sparse_share": 1}
FILE = "A₅, from a file of three terms"
OTHER_CASES: dict[str, Settings] = {
    "D₆₀": {"task": "dihedral:60", "test_lengths": (10_000, *FURTHER)},
    **{f"{name}, from the last answer alone": {"task": task, **LAST} for task, name in GROUPS.items()},
    "S₅, from 32 generators": {"generators": 32},
    "S₅, from 8 generators and 12 terms": {"generators": 8, "length": 12},
    "S₅, from 2 generators and 32 terms": {"generators": 2, "length": 32},
    FILE: {},
    "S₅, from 2,000 words": {"samples": 2000},
    "S₆, from 200,000 words": {"task": "S6", "samples": 200_000},
}


def words_of_a5(count: int, length: int) -> dict[str, np.ndarray]:
    """Draw words and their running products, as a user might bring them: in symbols that tell nothing of the group."""
    table = canonrep_jax.make_task("A5").labels
    inputs = np.random.RandomState(length).randint(len(table), size=(count, length))
    targets = np.transpose(list(itertools.accumulate(inputs.T, lambda product, term: table[product, term])))
    symbols = np.random.RandomState(0).permutation(len(table))
    return {"inputs": symbols[inputs], "targets": symbols[targets]}


def accuracies(out: Path, name: str, settings: Settings) -> pd.DataFrame:
    """Train a run, and make a row for each seed and length."""
    config = Config(**SHARED | settings, out=out / "runs" / name)
    result = canonrep_jax.train(config, figures=False, verbose=False)
    final = common.last_rows(result).set_index("seed").rename(columns={"val_acc": f"val_acc_length_{config.length}"})
    rows = pd.wide_to_long(final.reset_index(), ["val_acc_length", "val_words_length"], "seed", "length", sep="_")
    rows = rows.rename(columns={"val_acc_length": "accuracy", "val_words_length": "words"})
    return rows[["accuracy", "words"]].fillna({"accuracy": 0, "words": config.eval_samples}).reset_index()


def ranked_trials(out: Path, task: str, rival: str) -> pd.DataFrame:
    """Rank a rival's settings by their mean accuracy over the lengths that they are tuned on."""
    trials = common.read_rows(out / TRIALS, ["task", "rival", *TUNED, "score"])
    return trials[(trials.task == task) & (trials.rival == rival)].sort_values("score", ascending=False, kind="stable")


def rival_settings(task: str, rival: str) -> Settings:
    return RIVALS[rival] | {"task": task, "steps": RIVAL_STEPS, "clip_norm": 1.0}


def try_settings(out: Path, task: str, rival: str, choices: list[Settings]) -> None:
    for choice in choices:
        if choice not in ranked_trials(out, task, rival)[TUNED].to_dict("records"):
            name = "-".join(map(str, ["trial", task, rival, *choice.values()]))
            score = accuracies(out, name, rival_settings(task, rival) | TUNED_ON | choice).accuracy.mean()
            row = {"task": task, "rival": rival, **choice, "score": score}
            common.add_rows(out / TRIALS, [row], ["task", "rival", *TUNED])


def tune(out: Path, task: str, rival: str) -> None:
    plain = [dict(zip(TUNED, (*values, 0.0), strict=True)) for values in itertools.product(*GRID.values())]
    try_settings(out, task, rival, plain)
    best = ranked_trials(out, task, rival).query("lam == 0")[TUNED].head(3).to_dict("records")
    try_settings(out, task, rival, [choice | {"lam": lam} for choice in best for lam in PULLS])


def measure(out: Path, case: str, arm: str, settings: Settings) -> None:
    outcomes = common.read_rows(out / OUTCOMES, KEY)
    if not ((outcomes.case == case) & (outcomes.arm == arm)).any():
        rows = accuracies(out, f"{case}, {arm}", settings | REPORTED).assign(case=case, arm=arm)
        common.add_rows(out / OUTCOMES, rows[[*KEY, "accuracy", "words"]].to_dict("records"), KEY)


def run_ours(out: Path) -> None:
    for task, case in GROUPS.items():
        measure(out, case, OURS, {"task": task, "test_lengths": (*LENGTHS, *FURTHER)})
        measure(out, case, CONTROL, {"task": task, "test_lengths": LENGTHS, "lam": 0})
    files = {"data": words_of_a5(20_000, 3), "test_data": words_of_a5(256, 2000)}
    for case, settings in OTHER_CASES.items():
        measure(out, case, OURS, files if case == FILE else settings)


def run_rival(out: Path, task: str, rival: str) -> None:
    tune(out, task, rival)
    trials = ranked_trials(out, task, rival)
    lengths = [length for length in LENGTHS if rival != "transformer" or length <= LONGEST_ATTENDED]
    for arm, among in ((rival, trials[trials.lam == 0]), (rival + PULLED, trials[trials.lam > 0])):
        best = among[TUNED].iloc[0].to_dict()
        measure(out, GROUPS[task], arm, rival_settings(task, rival) | best | {"test_lengths": lengths})


def run(out: Path) -> None:
    run_ours(out)
    for task, rival in itertools.product(GROUPS, RIVALS):
        run_rival(out, task, rival)


def arms() -> list[str]:
    return [OURS, CONTROL, *(rival + pull for rival in RIVALS for pull in ("", PULLED))]


def reach(rows: pd.DataFrame) -> str:
    """Give the longest length up to which every seed is at 99%."""
    holds = (rows.groupby("length").accuracy.min() >= 0.99).cummin()
    return f"{holds[holds].index[-1]:,}" if holds.any() else "none"


def comparison(outcomes: pd.DataFrame) -> str:
    def cell(rows: pd.DataFrame) -> str:
        medians = rows.groupby("length").accuracy.median()
        return f"{medians.iloc[0]:.0%}, {medians[100]:.0%}; {reach(rows)}"

    by_run = outcomes.groupby(["case", "arm"])
    rows = [[arm, *(cell(by_run.get_group((case, arm))) for case in GROUPS.values())] for arm in arms()]
    return common.table(["Model", *GROUPS.values()], rows)


def longest_tests(outcomes: pd.DataFrame) -> str:
    rows = []
    for case in [*GROUPS.values(), *OTHER_CASES]:
        own = outcomes[(outcomes.case == case) & (outcomes.arm == OURS)]
        last = own[own.length == own.length.max()]
        at_last = [f"{own.length.max():,}", of(last.accuracy >= 0.99), span(last.accuracy, ".1%")]
        rows.append([case, reach(own), *at_last])
    header = ["Task", "99% in every seed up to", "Longest test", "Seeds at 99% there", "Accuracy there"]
    return common.table(header, rows)


def draw(outcomes: pd.DataFrame) -> Figure:
    title = "Trained on 20,000 words of four terms, with no group given\nthe median of five seeds, and their range"
    figure, axes = drawing.panels(1, len(GROUPS), title, size=(11, 4.4))
    colours = dict(zip([OURS, *RIVALS], drawing.COLOURS, strict=False))
    for ax, case in zip(axes, GROUPS.values(), strict=True):
        for arm in arms():
            by_length = outcomes[(outcomes.case == case) & (outcomes.arm == arm)].groupby("length").accuracy
            model = arm.split()[0]
            is_pulled = arm == OURS or arm.endswith(PULLED)
            label = f"{model} {'with' if is_pulled else 'without'} the pull"
            ax.plot(by_length.median(), "-" if is_pulled else "--", color=colours[model], label=label)
            lowest, highest = by_length.min(), by_length.max()
            ax.fill_between(lowest.index, lowest, highest, color=colours[model], alpha=0.12, linewidth=0)
        ax.set(xscale="log", xlabel="terms", title=case)
        drawing.share_axis(ax, "held-out accuracy at the last term" if ax is axes[0] else "")
    drawing.legend_below(figure, axes[0], columns=1 + len(RIVALS))
    return figure


def report(out: Path) -> common.Report:
    outcomes = common.read_rows(out / OUTCOMES, [*KEY, "accuracy"])
    wanted = [*itertools.product(GROUPS.values(), arms()), *((case, OURS) for case in OTHER_CASES)]
    if missing := set(wanted) - set(zip(outcomes.case, outcomes.arm, strict=True)):
        raise CanonrepError(f"{out / 'runs' / ', '.join(min(missing))} has not finished")
    parts = [comparison(outcomes), longest_tests(outcomes), "![The accuracy by the length of the word](figure.png)"]
    return common.Report("\n\n".join(parts), {"figure.png": draw(outcomes)})


if __name__ == "__main__":
    raise SystemExit(common.run_study("tracking", run, report, __doc__))
