"""Run one of the Boolean experiments, and report on it."""

import dataclasses
from functools import partial
from pathlib import Path

from canonrep_jax import Result
from canonrep_jax.boolean import BooleanConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.files import as_csv
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.studies.boolean import curriculum, errors, gotu, leap, length, mean_field, regimes
from canonrep_jax.studies.boolean.settings import EXPERIMENTS, ExperimentSettings
from canonrep_jax.studies.claims import verdict_cell
from canonrep_jax.studies.publishing import Report

MODULES = dict(zip(EXPERIMENTS, (leap, regimes, mean_field, gotu, length, curriculum, errors), strict=True))
FIGURE = "figure.png"


def report(name: str, asked: ExperimentSettings, out: Path) -> Report:
    figure, table, findings = MODULES[name].experiment(asked, partial(trained, out / "runs"))
    rows = [[claim, f"{found.text}.", verdict_cell(found.cases)] for claim, found in findings.items()]
    text = f"{markdown.sentences(['Prediction', 'Measured', 'Verdict'], rows)}\n\n![The {name} experiment]({FIGURE})"
    return Report(name, text, "verdicts.md", {FIGURE: rendered(figure), "measurements.csv": as_csv(table)})


def trained(parent: Path, label: str, config: BooleanConfig) -> Result:
    """Train one of an experiment's conditions in a folder that begins with the label, and print one line."""
    from canonrep_jax import train
    from canonrep_jax.launch.boolean_runs import BooleanCondition

    path = parent / BooleanCondition.of(config).folder_name(parent, label)
    result = train(dataclasses.replace(config, out=path), verbose=False)
    summary = result.summary
    if summary["steps_done"] > config.steps:  # the findings would be about a longer run than was asked for
        problem = f"{path} has trained for {summary['steps_done']} steps, not {config.steps}"
        raise SettingError("out", f"{problem}; choose another folder, or at least that many steps")
    losses = " ".join("nan" if x is None else f"{x:.3g}" for x in summary["final"]["test_loss"])
    print(f"{label}: step {summary['steps_done']}, {summary['wall_seconds']:.0f} s, test loss {losses}", flush=True)
    return result
