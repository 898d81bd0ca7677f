"""The field's three standard set-ups, each trained until it generalizes, with the penalty and without."""

from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import canonrep_jax
from canonrep_jax import Result, Sweep
from canonrep_jax.plots.curves import BANDS
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.results.labels import irreps_of
from canonrep_jax.studies.arms import accuracy_figure
from canonrep_jax.studies.claims import by_seed, span
from canonrep_jax.studies.publishing import Report, finished_sweep


class Source(NamedTuple):
    title: str
    seeds: int  # a seed of the two slow ones takes a CPU core up to an hour and a half
    published: list[str]  # the cells of its own row, from "First step at 99%" on, if it has one


SOURCES = {
    "nanda": Source("Nanda et al.", 1, ["9,400 to 14,000", "40,000", "5", "7.2e-08", "–"]),
    "gromov": Source("Gromov", 5, []),
    "chughtai": Source("Chughtai et al.", 1, ["–", "250,000", "2 (sign, standard)", "6.7e-07", "7.6"]),
}
ARMS = {"without": 0.0, "with": 0.1}  # the default λ, which was not tuned on any of these
FOLDERS = [f"{preset}-{arm}" for preset in SOURCES for arm in ARMS]

# A run ends when all its seeds are at 99%. The one that is dissected goes on, to clean its circuit up.
SHARED: dict[str, Any] = {"stop_loss": 1e9}
DISSECTED = {"nanda-without": {"stop_loss": 1e-3, "snapshot_steps": "0:40000:400"}}


def conditions() -> list[dict[str, Any]]:
    named = ((f"{preset}-{arm}", preset, lam) for preset in SOURCES for arm, lam in ARMS.items())
    return [
        {"preset": preset, "lam": lam, "num_seeds": SOURCES[preset].seeds, "out": name}
        | SHARED
        | DISSECTED.get(name, {})
        for name, preset, lam in named
    ]


def run(out: Path) -> None:
    canonrep_jax.sweep(conditions(), out=out, figures=False)


def _cells(result: Result) -> list[str]:
    last, irreps = result.metrics.query("step == step.max()"), irreps_of(result)
    steps = by_seed(result.summary["grok_step"])
    active = result.spectrum["mode"][result.spectrum["active"][-1, 0] > 0]
    names = "" if irreps.cyclic or len(last) > 1 else f" ({', '.join(irreps.names[k] for k in active)})"
    losses = [span(last[f"learned_{name}_loss"], ".2g") for name in ("restricted", "excluded")]
    return [steps, f"{result.summary['steps_done']:,}", span(last.num_active, ".0f") + names, *losses]


def _figure(results: Sweep) -> Figure:
    cases = {f"--preset={preset}": {arm: results.runs[f"{preset}-{arm}"] for arm in ARMS} for preset in SOURCES}
    return accuracy_figure(cases, f"Held-out accuracy, and training accuracy (dashed)\n{BANDS}", 3, (13, 4.4))


def report(out: Path) -> Report:
    results = finished_sweep(out, FOLDERS)
    rows = []
    for preset, source in SOURCES.items():
        if source.published:
            rows.append([f"{source.title}, as published", *source.published])
        for arm in ARMS:
            rows.append([markdown.Markup(f"`{preset}`, {arm} the penalty"), *_cells(results.runs[f"{preset}-{arm}"])])
    header = ["", "First step at 99%, by seed", "Measured at step", "Key irreps", "Restricted loss", "Excluded loss"]
    text = f"{markdown.table(header, rows)}\n\n![Accuracy of each preset](figure.png)"
    return Report("standard", text, "table.md", {"figure.png": rendered(_figure(results))})
