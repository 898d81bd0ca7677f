"""Run one of the Boolean experiments, and report on it."""

from functools import partial
from pathlib import Path

from canonrep_jax.launch import boolean_run
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.runs.files import as_csv
from canonrep_jax.studies.boolean import curriculum, errors, gotu, leap, length, mean_field, regimes
from canonrep_jax.studies.boolean.settings import EXPERIMENTS, ExperimentSettings
from canonrep_jax.studies.claims import verdict_cell
from canonrep_jax.studies.publishing import Report

MODULES = dict(zip(EXPERIMENTS, (leap, regimes, mean_field, gotu, length, curriculum, errors), strict=True))
FIGURE = "figure.png"


def report(name: str, asked: ExperimentSettings, out: Path) -> Report:
    figure, table, findings = MODULES[name].experiment(asked, partial(boolean_run.train, out / "runs", True))
    rows = [[claim, f"{found.text}.", verdict_cell(found.cases)] for claim, found in findings.items()]
    text = f"{markdown.sentences(['Prediction', 'Measured', 'Verdict'], rows)}\n\n![The {name} experiment]({FIGURE})"
    return Report(name, text, "verdicts.md", {FIGURE: rendered(figure), "measurements.csv": as_csv(table)})
