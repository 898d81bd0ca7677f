"""Run the paper's Experiments 1 to 4 as one sweep, draw them, and judge each of its claims.

    python experiments/paper.py --scale=cpu

The same command resumes. The claims and the figures are in paper_study/.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import canonrep_jax
import common
from canonrep_jax import CanonrepError, Cluster, SettingError, Sweep, cli, grid
from common import Finding, of, verdict, verdict_cell
from paper_study import figures, losses, mechanism, regularizer
from paper_study.selection import PAPERS_STEPS, Claim, SelectedRuns

TASKS = ("add", "sub", "mul", "div")
FRACTIONS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
LAMS = (0.001, 0.01, 0.1, 1.0)
VARIANTS: list[dict[str, Any]] = [
    {"regularizer": "features"},
    {"regularizer": "scrambled"},
    {"preset": "authors", "steps": PAPERS_STEPS},
]


def cpu_scale() -> list[dict[str, Any]]:
    """List runs that stop early, or at 10,000 steps unless they name a length. The slow ones have three seeds."""
    ranked = {"task": "add", "eval_every": 50}
    cells = [
        *grid(**ranked, frac=(0.1, 0.3), lam=LAMS),
        *grid(**ranked, frac=FRACTIONS, lam=0.1),
        *grid(task=TASKS[1:], frac=(0.1, 0.3), lam=0.1),
        *grid(task="add", frac=0.3, lam=0),
        *grid(task="add", frac=(0.1, 0.4, 0.5), lam=0, num_seeds=3),
        *grid(task=TASKS[1:], frac=(0.1, 0.3), lam=0, num_seeds=3),
        *grid(task="add", frac=0.1, lam=0, weight_decay=1, num_seeds=3),
        *grid(**ranked, frac=0.3, lam=0, weight_decay=1, num_seeds=3),
        *({"task": "add", "frac": 0.1, "eval_every": 500, "num_seeds": 3} | variant for variant in VARIANTS),
    ]
    return [{"steps": 10_000} | cell for cell in cells]


def paper_scale() -> list[dict[str, Any]]:
    """List the paper's 700 runs of 30,000 steps, then stronger decays and the variants."""
    cells = [
        *grid(task=TASKS, frac=FRACTIONS, lam=(0, *LAMS)),
        *grid(task=TASKS, frac=(0.1, 0.3), lam=0, weight_decay=(0.1, 0.3, 1, 3)),
        *(cell | variant for cell in grid(task=TASKS, frac=0.1) for variant in VARIANTS),
    ]
    return [cell | {"stop_early": False} for cell in cells]


SCALES = {"cpu": cpu_scale, "paper": paper_scale}


class Row(NamedTuple):
    """A claim's line in verdicts.csv."""

    claim: str
    measured: str
    verdict: str
    cases: str = ""  # those that bear the claim out, of all
    details: str = ""
    runs: str = ""
    figure: str = ""
    command: str = ""


def claims(selected: SelectedRuns) -> list[Claim]:
    return [*regularizer.claims(selected), *mechanism.CLAIMS, *losses.CLAIMS]


def judge(claim: Claim, runs: SelectedRuns) -> Row:
    text, cases, details = claim.judge(runs) if len(runs.seeds) else Finding("", [])
    cell = verdict_cell(cases, runs.missing)
    if not cases:
        why = f"Conditions still to run: {runs.missing}" if runs.missing else "No run bears on it"
        return Row(claim.text, why, cell)
    undecided = runs.seeds.grok_step.isna() & (runs.seeds.steps_done < claim.full_length)
    if undecided.any():
        text += f", where the paper runs {claim.full_length:,}"
        cell = f"open; so far {verdict(cases)}"
    return Row(claim.text, text, cell, of(cases), details, runs.scope, claim.figure)


def verdicts(selected: SelectedRuns, scale: str) -> list[Row]:
    tasks = selected.planned.task.tolist()
    shown = "add" if "add" in tasks else tasks[0]  # the task whose figures are linked
    rows = []
    for claim in claims(selected):
        row = judge(claim, selected.where(claim.runs))
        rows.append(row._replace(figure=row.figure.format(task=shown), command=f"paper.py --scale={scale}"))
    for claim_text, find, command in mechanism.THEORY_CLAIMS:
        text, cases, details = find()
        rows.append(Row(claim_text, text, verdict_cell(cases), of(cases), details, command=command))
    return rows


def report(sweep: Sweep, scale: str) -> common.Report:
    """Judge and draw the conditions that have ended."""
    selected = SelectedRuns.of(sweep)
    if selected.seeds.empty:
        raise CanonrepError(f"no condition in {sweep.path} has ended yet")
    rows = verdicts(selected, scale)
    cells = []
    for row in rows:
        linked = f"[{row.verdict}](figures/{row.figure}.png)" if row.figure else row.verdict
        cells.append([row.claim, f"{row.measured}.", linked])
    files: dict[str, object] = {f"figures/{name}.png": figure for name, figure in figures.figures(selected)}
    files["verdicts.csv"] = pd.DataFrame([row._replace(verdict=row.verdict.strip("*")) for row in rows])
    return common.Report(common.sentence_table(["Claim (section)", "Measured", "Verdict"], cells), files, "verdicts.md")


FLAGS = {
    "scale": cli.Flag("cpu", tuple(SCALES), "cpu: an estimated three to five hours on two cores. paper: the full grid"),
    "out": cli.Flag(None, Path, "the sweep's folder (auto: runs/paper-SCALE)"),
    "train": common.TRAIN,
    "readme": common.README,
    "dry_run": cli.Flag(False, bool, "print the conditions, the memory and the time, and write nothing"),
    **{field.name: cli.Flag(None, str, "on a cluster, as for sweep.py") for field in dataclasses.fields(Cluster)},
}


def main(scale: str, out: Path | None, train: bool, readme: Path | None, dry_run: bool, **resources: Any) -> int:
    common.check_marks(readme, "verdicts")
    out = out or Path("runs", f"paper-{scale}")
    resources = {name: text for name, text in resources.items() if text is not None}
    for name in ["dry_run"] if dry_run else resources:
        if not train:
            raise SettingError(name, "has no effect with --notrain")
        if readme:
            raise SettingError("readme", f"has no effect with --{name}")
    if resources and "executor" not in resources:
        raise SettingError(next(iter(resources)), "has no effect without --executor")
    cluster = Cluster(**resources) if resources else None

    if dry_run:
        canonrep_jax.dry_run(SCALES[scale](), out=out, cluster=cluster)
        return 0
    results = canonrep_jax.sweep(SCALES[scale](), out=out, cluster=cluster) if train else common.load_sweep(out)
    if cluster:
        print("When the jobs have ended, run this with --notrain in place of the cluster's flags.")
    else:
        common.publish("verdicts", report(results, scale), out, readme)
    return int(train and results.summary.status.isin(["failed", "diverged"]).any())


if __name__ == "__main__":
    raise SystemExit(cli.run_script(main, FLAGS, __doc__))
