"""What a run folder says. `Result` adds its weights to this, and how it is shown."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax.runs.history import Arrays


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    path: Path
    settings: dict[str, Any]  # with every automatic value filled in
    custom: dict[str, str]  # the import paths of the user's own pieces
    summary: dict[str, Any]
    metrics: pd.DataFrame  # a row per evaluation and seed
    spectrum: Arrays  # each [step, seed, mode], and those three axes
