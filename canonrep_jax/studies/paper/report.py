"""The paper's figures and the verdicts on its claims, from the conditions of a sweep that have ended."""

from canonrep_jax import CanonrepError, Sweep
from canonrep_jax.folders.files import as_csv
from canonrep_jax.plots.style import rendered
from canonrep_jax.studies.paper import figures, verdicts
from canonrep_jax.studies.paper.selection import SelectedRuns
from canonrep_jax.studies.publishing import Report

FIGURES = "figures/"


def report(sweep: Sweep, scale: str) -> Report:
    runs = SelectedRuns.of(sweep)
    if runs.seeds.empty:
        raise CanonrepError(f"no condition in {sweep.path} has ended yet")
    judged = list(verdicts.rows(runs, f"paper.py --scale={scale}"))
    files = {f"{FIGURES}{name}.png": rendered(figure) for name, figure in figures.figures(runs)}
    files["verdicts.csv"] = as_csv(verdicts.in_full(judged))
    return Report("verdicts", verdicts.table(judged, FIGURES), "verdicts.md", files)
