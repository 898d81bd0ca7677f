"""canonrep compare FOLDER... [flags]

Lay the learning curves of run folders over each other, and tabulate their grokking steps and wall times. Forks are
drawn as branches of their parent run.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from canonrep_jax import parsing, plots
from canonrep_jax.cli import flags, report
from canonrep_jax.cli.flags import flag
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import outputs
from canonrep_jax.plots import curves, style
from canonrep_jax.results import markdown
from canonrep_jax.results.labels import grokked
from canonrep_jax.results.loading import Result, Sweep, load_folder, require_transformer, with_parents
from canonrep_jax.results.run_settings import ends_above
from canonrep_jax.results.summary import CONFIDENCE, interval_text, median_interval, median_step


def _read_labels(text: str) -> list[str]:
    """Read the text as a row of a CSV, so that a label with a comma goes in double quotes."""
    row = next(csv.reader(text.splitlines(), skipinitialspace=True), [])
    return [label.strip() for label in row]


OPTIONS = {
    "out": flag(None, parsing.path, "the picture to write (auto: compare.png)"),
    "format": flag(None, plots.read_format, "png, or pdf or svg for a paper (auto: as --out ends)"),
    "metric": flag(
        None, parsing.several(str), "draw these columns of metrics.csv, in place of the accuracy and the loss"
    ),
    "labels": flag(None, _read_labels, "a name for each run, in their order (auto: its label, or what sets it apart)"),
    **report.FOR_A_PAPER,
}


def _stable_step(result: Result, i: int) -> str:
    if (step := result.summary["stable_step"][i]) is not None:
        return str(step)
    if result.summary["grok_step"][i] is None:
        return "none"
    return "unconfirmed" if ends_above(result, i) else "fell back"


def _row(result: Result, with_stable_steps: bool) -> dict[str, object]:
    """Make a run's cells of the table. A seed that has not grokked shows how long it was given."""
    summary = result.summary
    done = summary["steps_done"]
    by_seed = pd.Series(summary["grok_step"], dtype=float)
    step = median_step(by_seed)
    median = f"{step:.0f}" if step <= done else f">{done}"
    interval = interval_text(*median_interval(by_seed, done))
    row = {
        "Outcome": grokked(summary),
        "Grokking step by seed": ", ".join(f">{done}" if x is None else str(x) for x in summary["grok_step"]),
        f"Median ({CONFIDENCE:.0%} interval)": f"{median} ({interval})" if interval else median,
    }
    if with_stable_steps:
        row["Stable step by seed"] = ", ".join(_stable_step(result, i) for i in range(len(by_seed)))
    return row | {"Steps": done, "Wall time": f"{summary['wall_seconds']:.0f} s"}


def _table(results: Sequence[Result], labels: Sequence[str] | None) -> str:
    title, labels = curves.title_and_labels(results, labels)
    any_grokked = any(pd.notna(result.summary["grok_step"]).any() for result in results)
    rows = [_row(result, any_grokked) for result in results]
    cells = [[label or title, *row.values()] for label, row in zip(labels, rows, strict=True)]
    return markdown.table(["Run", *rows[0]], cells)


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if not folders:
        raise UsageError("name the run folders to compare")
    config = flags.take(given, OPTIONS)
    file = config.out or Path(f"compare.{config.format or 'png'}")
    endings = [f".{name}" for name in ([config.format] if config.format else plots.FORMATS)]
    if file.suffix.lower() not in endings:
        raise SettingError("out", f"{file} does not end in {' or '.join(endings)}")

    named: list[Result] = []
    for loaded in map(load_folder, folders):
        named += map(require_transformer, loaded.runs.values() if isinstance(loaded, Sweep) else [loaded])
    results = with_parents(named)
    labels = None
    if config.labels is not None:
        parents = [parent.path.name for parent in results[: -len(named)]]
        labels = parents + curves.require_labels(config.labels, len(named))
    if config.metric:
        figure = curves.metric_curves(results, config.metric, labels=labels)
    else:
        figure = curves.learning_curves(results, labels=labels)
    if config.width:
        figure = plots.at_width(figure, config.width)
    plots.refuse_reserved_names(file.parent, [file.name])
    report.write_table("compare", config.table, results, labels)
    outputs.write("compare", file.parent, {file.name: style.rendered(figure, file.suffix[1:].lower())})
    print(f"{_table(results, labels)}\n\nThe curves are in {markdown.text(file)}")
    return 0
