"""trials.csv, which keeps the outcome of every trial, so that none is trained twice."""

from pathlib import Path

import pandas as pd

from canonrep_jax.folders import files, run_folder
from canonrep_jax.folders.files import read_csv
from canonrep_jax.studies.speedrun.design import Design
from canonrep_jax.studies.speedrun.protocol import COLUMNS, Outcome, Train, Trial, Untrained, next_stretch

TRIALS = "trials.csv"
LABELS = [name for name in COLUMNS if name not in Outcome._fields]


def read_trials(out: Path) -> pd.DataFrame:
    table = read_csv(out / TRIALS, LABELS) if (out / TRIALS).exists() else pd.DataFrame()
    return table.reindex(columns=COLUMNS).astype({"grok_step": "Int64", "stable_step": "Int64"})


def _add(out: Path, trial: Trial, outcome: Outcome) -> None:
    """Other processes may be adding the other methods' trials."""
    row = trial.labels | outcome._asdict()
    with run_folder.locked(out, patience=60):
        table = pd.DataFrame([*read_trials(out).to_dict("records"), row]).drop_duplicates(LABELS, keep="last")
        run_folder.write(out, {TRIALS: files.as_csv(table)})


def _outcome(row: pd.Series) -> Outcome:
    known = row[list(Outcome._fields)].dropna()
    return Outcome(**dict(known, val_acc=row.val_acc))


def remembering(design: Design, out: Path, train: Train | None) -> Train:
    """A trial that the file lacks, or has for too few steps, is trained and added. With no `train`, it is refused."""
    kept = {tuple(row[LABELS]): _outcome(row) for _, row in read_trials(out).iterrows()}

    def outcome_of(trial: Trial) -> Outcome:
        outcome = kept.get(tuple(trial.labels[name] for name in LABELS))
        if outcome and not (outcome.device and next_stretch(design, trial, outcome)):
            return outcome
        if not train:
            raise Untrained
        outcome = train(trial)
        _add(out, trial, outcome)
        return outcome

    return outcome_of
