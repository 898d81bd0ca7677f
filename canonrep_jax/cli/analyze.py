"""canonrep analyze --logits=FILE.npy [MORE.npy ...] --task=add --p=113 [flags]

Measure the logits of a model that was trained elsewhere: which modes it has learned, and how far it is from them and
from V*. A file holds all pairs in natural order, as (p², classes) or (p, p, classes). Several make a time series.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing, plots
from canonrep_jax.canonical.exact_search import best_overlap
from canonrep_jax.canonical.subspace import Analysis, Subspace, canonical_subspace, make_task
from canonrep_jax.cli import flags
from canonrep_jax.cli.flags import Flags, flag
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.results import file_series, markdown
from canonrep_jax.results.labels import mode_list
from canonrep_jax.tasks import mask
from canonrep_jax.tasks.array_files import read_array
from canonrep_jax.tasks.spec import TaskSpec

# The metrics that the command prints. analysis.csv and --json have all.
RELATIVE = ["energy_in_subspace", "projected_loss", "deviation_loss", "deviation_energy"]
RELATIVE += ["restricted_loss", "val_restricted_loss", "excluded_loss"]
BY_PART = ("train_acc", "val_acc", "train_loss", "val_loss", "canonical_energy", "canonical_loss")
OVER_ALL_PAIRS = ("population_acc", "population_loss")

OPTIONS = {
    "logits": flag(
        (),
        file_series.files,
        "a .npy, .npz, .pt or .safetensors file, a comma list or a pattern; the number in their names is the step",
    ),
    **flags.under("", {name: SETTINGS[name] for name in ("task", "p", "table", "group", "structure", "modes")}),
    "delta": flag(0.02, parsing.positive, "δ, the target loss, which chooses V*"),
    "train_mask": flag(None, mask.read, "a file with the training pairs: a mask, indices or pairs"),
    "first_column": flag(
        None,
        parsing.integer(0),
        "the column of the first class (auto: a column's number is its residue, if there is room)",
    ),
    "position": flag(
        None, parsing.integer(-(2**31)), "where the model answers, such as -1, in logits [pairs, position, vocabulary]"
    ),
    "check_layout": flag(True, parsing.boolean, "refuse logits that seem to be laid out in another way"),
    "key": flag(None, str, "the name of the logits in a file of several arrays (auto: logits)"),
    "json": flag(False, parsing.boolean, "print every figure as JSON"),
    "format": flag("png", plots.read_format, "png, or pdf or svg for a paper"),
    "out": flag("runs/analysis", parsing.path, "the folder for analysis.csv and the plots"),
}


def _analyze(path: Path, subspace: Subspace, config: Flags) -> Analysis:
    layout = {name: getattr(config, name) for name in ("first_column", "position", "check_layout")}
    logits = read_array("logits", path, [config.key or "logits"], only_these=bool(config.key))
    try:
        return subspace.analyze(logits, config.train_mask, **layout)
    except SettingError as error:
        name, problem = error.args
        file = config.train_mask if name == "train_mask" else path
        raise SettingError(name, f"{file}: {flags.as_flags(problem, OPTIONS)}") from None


def _describe(analysis: Analysis, subspace: Subspace, name: str) -> str:
    """Compare the model's own subspace with the one that has this name."""

    def number(key: str) -> str:
        return "" if np.isnan(analysis.metrics[key]) else f"{analysis.metrics[key]:.4g}"

    own = analysis.active_irreps
    irreps = subspace.task.irreps
    amplitudes = ", ".join(f"{irreps.names[k]} ({analysis.spectrum.amplitude[k]:.2f})" for k in own)
    shared = f"The model uses {len(set(own) & set(subspace.modes))} of these {len(subspace.modes)}"
    if irreps.cyclic:
        most = best_overlap(irreps.n, subspace.modes, own)
        shared += f", and at most {most} once they are all multiplied by a number coprime to {irreps.n}"
    heading = "Learned subspace" if analysis.knows_split else "Active subspace"
    lines = [
        f"{heading}: {len(own)} active irreps" + (f", with their amplitudes: {amplitudes}" if own else ""),
        f"{name}: modes {mode_list(irreps, subspace.modes)}. {shared}.",
    ]
    if analysis.left_out:
        lines.append(f"Left out: {'; '.join(analysis.left_out)}.")
    if not analysis.knows_split:
        lines.append("With no --train_mask every figure is over all pairs, so any of this may be only memorized.")
    relative = [[x, number(f"learned_{x}"), number(x)] for x in RELATIVE if x in analysis._reported]
    others = BY_PART if analysis.knows_split else OVER_ALL_PAIRS
    tables = [markdown.table(["", heading, name], relative), markdown.table(others, [list(map(number, others))])]
    return "\n\n".join(["\n".join(lines), *tables])


def _write(analyses: dict[int, Analysis], subspace: Subspace, title: str, last: Path, config: Flags) -> list[str]:
    """Write the table and the figures, and return their names."""
    from canonrep_jax.plots import spectra, style  # and so matplotlib

    table = pd.DataFrame([{"step": step} | each._reported for step, each in analyses.items()])
    note = "" if config.train_mask else "; over all pairs, memorized or not"
    modes = spectra.analysis_spectrum(analyses[max(analyses)], subspace, f"{title}, {last.name}{note}")
    files = {"analysis.csv": as_csv(table), f"analysis-modes.{config.format}": style.rendered(modes, config.format)}
    series = f"analysis-series.{config.format}"
    if len(analyses) > 1:
        files[series] = style.rendered(spectra.analysis_series(analyses, subspace, title + note), config.format)
    outputs.write("analyze", config.out, files)
    if series not in files:  # an earlier series would look like this model's
        outputs.remove("analyze", [config.out / series])
    return list(files)


def main(args: Sequence[str]) -> int:
    given, more = flags.parse(args, OPTIONS, positional=True)
    given["logits"] = [given["logits"], *more] if "logits" in given else more
    config = flags.take(given, OPTIONS)
    spec = TaskSpec.of(config.task, config.p, config.table, config.group, config.structure)
    if spec.operands > 2:  # `make_task` would name its own argument, which is no flag
        raise SettingError("task", f"measuring another model's logits needs two operands, not {spec.operands}")
    task = make_task(spec.task, spec.p, table=spec.table, group=spec.group, structure=spec.structure)
    subspace = canonical_subspace(task, delta=config.delta, modes=config.modes)
    paths = file_series.by_step(config.logits)
    in_turn = tqdm(paths.items(), unit="file", leave=False, disable=None)
    analyses = {step: _analyze(path, subspace, config) for step, path in in_turn}
    last = max(paths)
    written = _write(analyses, subspace, spec.title, paths[last], config)
    if config.json:
        rows = [
            {"file": str(paths[step]), "step": step, "active_irreps": each.active_irreps, "left_out": each.left_out}
            | each._reported
            for step, each in analyses.items()
        ]
        print(as_json({"modes": subspace.modes, "files": rows}).decode(), end="")
    else:
        among = f", the last of {len(paths)} files, at steps {min(paths)} to {last}" if len(paths) > 1 else ""
        print(markdown.text(paths[last]) + among)
        print(_describe(analyses[last], subspace, "--modes" if config.modes else "V*"))
        print(f"\nWrote {', '.join(written)} in {config.out}")
    return 0
