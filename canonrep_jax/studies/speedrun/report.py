"""The leaderboard's files: its text, its figure and the step times."""

from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax import CanonrepError
from canonrep_jax.folders import files
from canonrep_jax.folders.files import read_json
from canonrep_jax.plots.style import rendered
from canonrep_jax.studies.publishing import Report
from canonrep_jax.studies.speedrun import board, figures, kept, protocol
from canonrep_jax.studies.speedrun.design import Design

TIMES, FIGURE = "step-times.json", "ladder.png"


def finished_trials(design: Design, out: Path) -> pd.DataFrame:
    """Of the cells that need no more training."""
    trials = protocol.contest(design, design.methods, kept.remembering(design, out, train=None))
    if trials.empty:
        raise CanonrepError(f"{out} has no {kept.TRIALS} with a finished result yet")
    return trials


def report(design: Design, trials: pd.DataFrame, out: Path, new_times: dict[str, Any] | None = None) -> Report:
    times = new_times or (read_json(out / TIMES) if (out / TIMES).exists() else {})
    text = (
        f"{board.leaderboard(design, trials, times)}\n\n![Steps and accuracy against the training fraction]({FIGURE})"
    )
    contents = {FIGURE: rendered(figures.ladder(design, trials))} | ({TIMES: files.as_json(times)} if times else {})
    return Report("leaderboard", text, "leaderboard.md", contents)
