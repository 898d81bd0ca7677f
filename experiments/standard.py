"""Train the field's three standard set-ups until they generalize, with the penalty and without."""

from pathlib import Path
from typing import Any

import canonrep_jax
import common
import drawing
from canonrep_jax import Result, make_task
from common import by_seed, span

SEEDS = {"nanda": 1, "gromov": 5, "chughtai": 1}  # a seed of the two slow ones takes a core up to an hour and a half
PUBLISHED = {
    "nanda": ["Nanda et al., as published", "9,400 to 14,000", "40,000", "5", "7.2e-08", "–"],
    "chughtai": ["Chughtai et al., as published", "–", "250,000", "2 (sign, standard)", "6.7e-07", "7.6"],
}
ARMS = {"without": 0.0, "with": 0.1}  # the default λ, which was not tuned on any of these


def conditions() -> dict[str, dict[str, Any]]:
    """A run ends when all its seeds are at 99%. The one that is dissected goes on, to clean its circuit up."""
    by_folder: dict[str, dict[str, Any]] = {}
    for preset, seeds in SEEDS.items():
        for arm, lam in ARMS.items():
            by_folder[f"{preset}-{arm}"] = {"preset": preset, "lam": lam, "num_seeds": seeds, "stop_loss": 1e9}
    by_folder["nanda-without"] |= {"stop_loss": 1e-3, "snapshot_steps": "0:40000:400"}
    return by_folder


def run(out: Path) -> None:
    canonrep_jax.sweep([each | {"out": name} for name, each in conditions().items()], out=out, figures=False)


def cells(result: Result) -> list[str]:
    last = common.last_rows(result)
    key_irreps = span(last.num_active, ".0f")
    if not result.settings["p"] and len(last) == 1:  # a group's irreps have names
        names = make_task(result.settings["task"]).irreps.names
        key_irreps += f" ({', '.join(names[k] for k in result.summary['active_irreps'][0])})"
    losses = [span(last.learned_restricted_loss, ".2g"), span(last.learned_excluded_loss, ".2g")]
    return [by_seed(result.summary["grok_step"]), f"{result.summary['steps_done']:,}", key_irreps, *losses]


def report(out: Path) -> common.Report:
    runs = common.load_sweep(out, finished=conditions()).runs
    rows = []
    for preset in SEEDS:
        if preset in PUBLISHED:
            rows.append(PUBLISHED[preset])
        rows += [[f"`{preset}`, {arm} the penalty", *cells(runs[f"{preset}-{arm}"])] for arm in ARMS]
    header = ["", "First step at 99%, by seed", "Measured at step", "Key irreps", "Restricted loss", "Excluded loss"]
    text = f"{common.table(header, rows)}\n\n![Accuracy of each preset](figure.png)"
    cases = {f"--preset={preset}": (runs[f"{preset}-without"], runs[f"{preset}-with"]) for preset in SEEDS}
    figure = drawing.with_and_without(cases, "Held-out accuracy, and training accuracy (dashed)")
    return common.Report(text, {"figure.png": figure})


if __name__ == "__main__":
    raise SystemExit(common.run_study("standard", run, report, __doc__))
