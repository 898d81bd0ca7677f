"""The speedrun's folder: the table of trials, the step times, and the leaderboard that is made from them."""

from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax import CanonrepError
from canonrep_jax.plots.style import rendered
from canonrep_jax.runs import files, folder
from canonrep_jax.runs.reading import read_csv, read_json
from canonrep_jax.studies.publishing import Report
from canonrep_jax.studies.speedrun import board, figures
from canonrep_jax.studies.speedrun.design import Cell, Design

TRIALS, TIMES, FIGURE = "trials.csv", "step-times.json", "ladder.png"


def read_trials(out: Path) -> pd.DataFrame:
    if not (out / TRIALS).exists():
        raise CanonrepError(f"{out} has no {TRIALS} yet")
    return read_csv(out / TRIALS, ["method", "settings"], dtype={"grok_step": "Int64", "irreps": str})


def kept_trials(design: Design, out: Path) -> pd.DataFrame:
    """Those that need not be run again. Any with other seeds are from other rules."""
    trials = read_trials(out) if (out / TRIALS).exists() else pd.DataFrame(columns=[*Cell._fields, "seed", "grok_step"])
    return trials[trials.seed.isin([design.tuning_seed, *design.seeds])]


def add_trials(design: Design, out: Path, cell: Cell, table: pd.DataFrame) -> None:
    """Other processes may be writing the other methods' trials."""
    with folder.locked(out, patience=60):
        kept = kept_trials(design, out)
        others = kept[(kept[list(Cell._fields)] != list(cell)).any(axis=1)]
        folder.write(out, {TRIALS: files.as_csv(pd.concat([others, table]) if len(others) else table)})


def report(design: Design, out: Path, new_times: dict[str, Any] | None = None) -> Report:
    trials = read_trials(out)
    times = new_times or (read_json(out / TIMES) if (out / TIMES).exists() else {})
    text = (
        f"{board.leaderboard(design, trials, times)}\n\n![Steps and accuracy against the training fraction]({FIGURE})"
    )
    contents = {FIGURE: rendered(figures.ladder(design, trials))} | ({TIMES: files.as_json(times)} if times else {})
    return Report("leaderboard", text, "leaderboard.md", contents)
