"""Rank weight decay, Grokfast, ⊥Grad, StableMax, Muon, Lion and the canonical methods, each tuned alike.

    python experiments/speedrun.py

It ranks them by steps, examples, seconds and the least data, and takes an estimated twelve hours on one core. The same
command resumes. The competitors, the rules and the leaderboard are in speedrun_study/.
"""

import json
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import canonrep_jax
import common
from canonrep_jax import CanonrepError, Config, SettingError, cli
from speedrun_study import board
from speedrun_study.design import DESIGN, METHODS, Design
from speedrun_study.protocol import COLUMNS, Outcome, Train, Trial, Untrained, contest, next_stretch

TRIALS = "trials.csv"
TIMES = "step-times.json"
LABELS = [name for name in COLUMNS if name not in Outcome._fields]
TIMED_ROUNDS = 9
TIMED_SECONDS = 1.0


@cache
def search(task: str, frac: float, seed: int) -> tuple[bool, float]:
    """Say whether the search finds a group that the penalty can use, and how accurate its table is."""
    group = canonrep_jax.find_group(Config(task=task, frac=frac), seed)
    return group.on_all_classes, group.val_acc


def run_trial(design: Design, trial: Trial) -> Outcome:
    """Train one trial. There are hundreds, so none keeps its run folder."""
    config = trial.config
    if config.get("structure") == "found":
        usable, accuracy = search(config["task"], config["frac"], config["seed"])
        if not config["lam"]:  # the search alone, which has no step but 0
            return Outcome(grok_step=0 if accuracy >= Config().grok_acc else None, val_acc=accuracy)
        if not usable:
            return Outcome()
    outcome = Outcome(device="none")
    with tempfile.TemporaryDirectory() as out:
        while stretch := next_stretch(design, trial, outcome):
            result = canonrep_jax.train(Config(**stretch, out=out), verbose=False, figures=False)
            summary = result.summary
            start = json.loads(Path(out, "config.json").read_bytes())["starts"][-1]
            outcome = Outcome(
                grok_step=summary["grok_step"][0],
                stable_step=summary["stable_step"][0],
                val_acc=float("nan") if summary["stop_reason"] == "diverged" else summary["final"]["val_acc"][0],
                steps_done=summary["steps_done"],
                device=f"{start['device']}, {result.settings['dtype']}",
            )
    return outcome


def read_trials(out: Path) -> pd.DataFrame:
    table = common.read_rows(out / TRIALS, LABELS).reindex(columns=COLUMNS)
    return table.astype({"grok_step": "Int64", "stable_step": "Int64"})


def remembering(design: Design, out: Path, train: Train | None) -> Train:
    """Look each trial up in trials.csv. If it is missing or too short, train and add it, or with no `train` refuse."""
    kept = {}
    for _, row in read_trials(out).iterrows():
        known = dict(row[list(Outcome._fields)].dropna(), val_acc=row.val_acc)
        kept[tuple(row[LABELS])] = Outcome(**known)

    def outcome_of(trial: Trial) -> Outcome:
        outcome = kept.get(tuple(trial.labels[name] for name in LABELS))
        if outcome and not (outcome.device and next_stretch(design, trial, outcome)):
            return outcome
        if not train:
            raise Untrained
        outcome = train(trial)
        common.add_rows(out / TRIALS, [trial.labels | outcome._asdict()], key=LABELS)
        return outcome

    return outcome_of


def finished_trials(design: Design, out: Path) -> pd.DataFrame:
    """Return the trials of the cells that need no more training."""
    trials = contest(design, design.methods, remembering(design, out, train=None))
    if trials.empty:
        raise CanonrepError(f"{out} has no {TRIALS} with a finished result yet")
    return trials


def step_times(design: Design, trials: pd.DataFrame) -> dict[str, Any]:
    """Time a step of all the reported seeds, with the methods taking turns, and time those seeds' searches."""
    from benchmarks import steps  # and so JAX, which --help need not wait for

    configs = {}
    for seeds in board.timed_cells(design, trials):
        if seeds.grok_step.count() and seeds.steps_done.any():
            settings = seeds.config.iloc[0] | {"seed": design.seeds[0], "num_seeds": len(design.seeds)}
            configs[seeds.method.iloc[0]] = Config(**settings)
    times = steps.seconds_per_step(configs, TIMED_ROUNDS, TIMED_SECONDS)
    times["search_seconds"] = {}
    for frac in design.headline:
        began = time.perf_counter()
        for seed in design.seeds:
            canonrep_jax.find_group(Config(task=design.task, frac=frac), seed)
        times["search_seconds"][str(frac)] = time.perf_counter() - began
    return times


def report(design: Design, out: Path, time_anew: bool) -> common.Report:
    trials = finished_trials(design, out)
    times = step_times(design, trials) if time_anew else {}
    if not times and (out / TIMES).exists():
        with common.using(out / TIMES):
            times = dict(json.loads((out / TIMES).read_bytes()))
    link = "![Steps and accuracy against the training fraction](ladder.png)"
    files = {"ladder.png": board.ladder(design, trials), **({TIMES: times} if times else {})}
    return common.Report(f"{board.leaderboard(design, trials, times)}\n\n{link}", files, "leaderboard.md")


WHICH = f"which to train, of {', '.join(METHODS)}; other processes may take the rest (auto: all)"
FLAGS = {
    "methods": cli.Flag(None, tuple(METHODS), WHICH, several=True),
    "fractions": cli.Flag(None, "share", "at which training fractions to train them (auto: all)", several=True),
    "train": common.TRAIN,
    "time": cli.Flag(True, bool, "time each method's step anew; run nothing else meanwhile"),
    "out": cli.Flag(Path("runs/speedrun"), Path, f"the folder for the leaderboard and {TRIALS}"),
    "readme": common.README,
}


def main(
    methods: Sequence[str] | None,
    fractions: Sequence[float] | None,
    train: bool,
    time: bool,
    out: Path,
    readme: Path | None,
) -> None:
    common.check_marks(readme, "leaderboard")
    if (methods or fractions) and not train:
        raise SettingError("methods" if methods else "fractions", "has no effect with --notrain")
    offered = {cell.problem.frac for cell in DESIGN.cells(methods or DESIGN.methods)}
    if others := set(fractions or ()) - offered:
        listed = ", ".join(map(str, sorted(offered)))
        raise SettingError("fractions", f"{min(others)} is not one of these methods' fractions, {listed}")

    def train_and_tell(trial: Trial) -> Outcome:
        if trial.cell.problem.frac not in (fractions or offered):
            raise Untrained
        outcome = run_trial(DESIGN, trial)
        labels = ", ".join(map(str, trial.labels.values()))
        print(f"{labels}: {outcome.val_acc:.1%} at step {outcome.steps_done:,}", flush=True)
        return outcome

    if train:
        contest(DESIGN, methods or DESIGN.methods, remembering(DESIGN, out, train_and_tell))
    common.publish("leaderboard", report(DESIGN, out, time), out, readme)


if __name__ == "__main__":
    raise SystemExit(cli.run_script(main, FLAGS, __doc__))
