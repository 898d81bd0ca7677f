"""canonrep analyze --logits=FILE.npy [MORE.npy ...] --task=add --p=113 [flags]

Measure the logits of a model that was trained elsewhere: which modes it has learned, and how far it is from them and
from V*. A file holds all pairs in natural order, as (p², classes) or (p, p, classes). Several make a time series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.canonical.exact_search import best_overlap
from canonrep_jax.canonical.subspace import Subspace, canonical_subspace, make_task
from canonrep_jax.cli import figure_flags, flags
from canonrep_jax.cli.advice import as_flags
from canonrep_jax.cli.file_steps import by_step, files
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.config.settings import like_setting
from canonrep_jax.config.task_settings import read_task
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.results import markdown
from canonrep_jax.results.labels import mode_list
from canonrep_jax.tasks import names
from canonrep_jax.tasks.array_files import read_array
from canonrep_jax.tasks.mask import read as read_mask

if TYPE_CHECKING:
    from canonrep_jax.canonical.subspace import Analysis

# The metrics that the command prints. analysis.csv and --json have all.
RELATIVE = (
    "energy_in_subspace",
    "projected_loss",
    "deviation_loss",
    "deviation_energy",
    "restricted_loss",
    "val_restricted_loss",
    "excluded_loss",
)
BY_PART = ("train_acc", "val_acc", "train_loss", "val_loss", "canonical_energy", "canonical_loss")
OVER_ALL_PAIRS = ("population_acc", "population_loss")
NO_MASK = "With no --train_mask every figure is over all pairs, so any of this may be only memorized."


@dataclass(frozen=True, kw_only=True)
class AnalyzeConfig:
    logits: Sequence[Path] = setting(
        (),
        files,
        "a .npy, .npz, .pt or .safetensors file, a comma list or a pattern; the number in their names is the step",
    )
    task: str = like_setting("task")
    p: int | None = like_setting("p")
    table: Any = like_setting("table")
    group: str | None = like_setting("group")
    structure: str | None = like_setting("structure")
    train_mask: Any = setting(None, read_mask, "a file with the training pairs: a mask, indices or pairs")
    first_column: int | None = setting(
        None,
        parsing.integer(0),
        "the column of the first class (auto: a column's number is its residue, if there is room)",
    )
    position: int | None = setting(
        None, parsing.integer(-(2**31)), "where the model answers, such as -1, in logits [pairs, position, vocabulary]"
    )
    check_layout: bool = setting(True, parsing.boolean, "refuse logits that seem to be laid out in another way")
    key: str | None = setting(None, str, "the name of the logits in a file of several arrays (auto: logits)")
    modes: Sequence[Any] | None = like_setting("modes")
    delta: float = setting(0.02, parsing.positive, "δ, the target loss, which chooses V*")
    json: bool = setting(False, parsing.boolean, "print every figure as JSON")
    format: str = figure_flags.format_setting()
    out: Path = setting("runs/analysis", parsing.path, "the folder for analysis.csv and the plots")

    def __post_init__(self) -> None:
        read_settings(self)
        read_task(self)


def analyze(config: AnalyzeConfig, subspace: Subspace, paths: dict[int, Path]) -> dict[int, "Analysis"]:
    layout = {name: getattr(config, name) for name in ("first_column", "position", "check_layout")}
    analyses = {}
    for step, path in tqdm(paths.items(), unit="file", leave=False, disable=None):
        logits = read_array("logits", path, [config.key or "logits"], only_these=bool(config.key))
        try:
            analyses[step] = subspace.analyze(logits, config.train_mask, **layout)
        except SettingError as error:
            name, problem = error.args
            file = config.train_mask if name == "train_mask" else path
            raise SettingError(name, f"{file}: {as_flags(problem, AnalyzeConfig)}") from None
    return analyses


def describe(analysis: "Analysis", subspace: Subspace, name: str) -> str:
    """The model's own subspace first."""

    def number(key: str) -> str:
        return "" if np.isnan(analysis.metrics[key]) else f"{analysis.metrics[key]:.4g}"

    own, modes, irreps = analysis.active_irreps, subspace.modes, subspace.task.irreps
    amplitudes = ", ".join(f"{irreps.names[k]} ({analysis.spectrum.amplitude[k]:.2f})" for k in own)
    shared = str(len(set(own) & set(modes)))
    if irreps.cyclic:
        shared += f", and at most {best_overlap(irreps.n, modes, own)} under any k → uk"
    heading, others = ("Learned subspace", BY_PART) if analysis.knows_split else ("Active subspace", OVER_ALL_PAIRS)
    relative = [x for x in RELATIVE if x in analysis._reported]
    lines = [
        f"{heading}: {len(own)} active irreps" + (f", with their amplitudes: {amplitudes}" if own else ""),
        f"{name}: modes {mode_list(irreps, modes)}. The model has {shared}.",
        *([f"Left out: {'; '.join(analysis.left_out)}."] if analysis.left_out else []),
        *([] if analysis.knows_split else [NO_MASK]),
        "",
        markdown.table(["", heading, name], [[x, number(f"learned_{x}"), number(x)] for x in relative]),
        "",
        markdown.table(others, [list(map(number, others))]),
    ]
    return "\n".join(lines)


def write(config: AnalyzeConfig, subspace: Subspace, analyses: dict[int, "Analysis"], last: Path) -> list[str]:
    from canonrep_jax.plots import runs as plots
    from canonrep_jax.plots.style import rendered

    table = pd.DataFrame([{"step": step} | each._reported for step, each in analyses.items()])
    title, series = names.title(config.task, config.p, config.table, config.group), f"analysis-series.{config.format}"
    note = "" if config.train_mask else "; over all pairs, memorized or not"
    modes = plots.analysis_spectrum(analyses[max(analyses)], subspace, f"{title}, {last.name}{note}")
    contents = {"analysis.csv": as_csv(table), f"analysis-modes.{config.format}": rendered(modes, config.format)}
    if len(analyses) > 1:
        contents[series] = rendered(plots.analysis_series(analyses, subspace, title + note), config.format)
    outputs.write("analyze", config.out, contents)
    if series not in contents:  # an earlier series would look like this model's
        outputs.remove("analyze", [config.out / series])
    return list(contents)


OPTIONS = flags.options_of(AnalyzeConfig)


def main(args: Sequence[str]) -> int:
    given, more = flags.parse(args, OPTIONS, positional=True)
    given["logits"] = [given["logits"], *more] if "logits" in given else more
    config = AnalyzeConfig(**given)
    task = make_task(config.task, config.p, table=config.table, group=config.group, structure=config.structure)
    subspace = canonical_subspace(task, delta=config.delta, modes=config.modes)
    paths = by_step(config.logits)
    analyses, last = analyze(config, subspace, paths), max(paths)
    written = write(config, subspace, analyses, paths[last])
    if config.json:
        rows = [
            {"file": str(paths[step]), "step": step, "active_irreps": each.active_irreps, "left_out": each.left_out}
            | each._reported
            for step, each in analyses.items()
        ]
        print(as_json({"modes": subspace.modes, "files": rows}).decode(), end="")
    else:
        print(
            markdown.text(paths[last])
            + (f", the last of {len(paths)} files, at steps {min(paths)} to {last}" if len(paths) > 1 else "")
        )
        print(describe(analyses[last], subspace, "--modes" if config.modes else "V*"))
        print(f"\nWrote {', '.join(written)} in {config.out}")
    return 0
