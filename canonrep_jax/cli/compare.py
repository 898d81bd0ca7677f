"""canonrep compare FOLDER... [flags]

Lay the learning curves of run folders over each other, and tabulate their grokking steps and wall times. Forks are
drawn as branches of their trunk.
"""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.cli import figure_flags, flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import outputs
from canonrep_jax.plots import FORMATS
from canonrep_jax.plots.curves import learning_curves, metric_curves, require_labels, title_and_labels
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.results.kinds import ends_above
from canonrep_jax.results.labels import grokked
from canonrep_jax.results.loading import Result, Sweep, load_folder, require_transformer, with_trunks
from canonrep_jax.results.medians import CONFIDENCE, interval_text, median_interval, median_step

STABLE = "Stable step by seed"


def _read_labels(value: Any) -> tuple[str, ...]:
    """As a row of a CSV, so a label with a comma goes in double quotes."""
    items = next(csv.reader(value.splitlines(), skipinitialspace=True), []) if isinstance(value, str) else value
    return tuple(str(item).strip() for item in items)


@dataclass(frozen=True, kw_only=True)
class CompareConfig:
    out: Path | None = setting(None, parsing.path, "the picture to write (auto: compare.png)")
    format: str | None = setting(None, figure_flags.read_format, "png, or pdf or svg for a paper (auto: as --out ends)")
    metric: Sequence[str] | None = setting(
        None, parsing.several(str), "draw these columns of metrics.csv, in place of the accuracy and the loss"
    )
    labels: Sequence[str] | None = setting(
        None, _read_labels, "a name for each run, in their order (auto: the settings in which they differ)"
    )

    def __post_init__(self) -> None:
        read_settings(self)
        endings = [f".{name}" for name in ([self.format] if self.format else FORMATS)]
        if self.picture.suffix.lower() not in endings:
            raise SettingError("out", f"{self.out} does not end in {' or '.join(endings)}")

    @property
    def picture(self) -> Path:
        return self.out or Path(f"compare.{self.format or 'png'}")


def _stable_step(result: Result, i: int) -> str:
    if (step := result.summary["stable_step"][i]) is not None:
        return str(step)
    if result.summary["grok_step"][i] is None:
        return "none"
    return "not watched" if ends_above(result, i) else "fell back"


def _row(result: Result) -> dict[str, object]:
    """A seed that has not grokked shows how long it was given."""
    summary, done = result.summary, result.summary["steps_done"]
    by_seed = pd.Series(summary["grok_step"], dtype=float)
    median, interval = median_step(by_seed), interval_text(*median_interval(by_seed, done))
    middle = (f"{median:.0f}" if median <= done else f">{done}") + f" ({interval})" * bool(interval)
    return {
        "Outcome": grokked(summary),
        "Grokking step by seed": ", ".join(f">{done}" if step is None else str(step) for step in summary["grok_step"]),
        f"Median ({CONFIDENCE:.0%} interval)": middle,
        STABLE: ", ".join(_stable_step(result, i) for i in range(len(by_seed))),
        "Steps": done,
        "Wall time": f"{summary['wall_seconds']:.0f} s",
    }


def table(results: Sequence[Result], labels: Sequence[str] | None = None) -> str:
    """Markdown, with a row per result. It has stable steps only if some seed has grokked."""
    title, labels = title_and_labels(results, labels)
    rows = [{"Run": label or title} | _row(result) for result, label in zip(results, labels, strict=True)]
    any_grokked = any(step is not None for result in results for step in result.summary["grok_step"])
    header = [name for name in rows[0] if name != STABLE or any_grokked]
    return markdown.table(header, [[row[name] for name in header] for row in rows])


def runs_in(path: str) -> list[Result]:
    loaded = load_folder(path)
    runs = loaded.runs.values() if isinstance(loaded, Sweep) else [loaded]
    return list(map(require_transformer, runs))


def compare(folders: Sequence[str], config: CompareConfig) -> str:
    """Write the picture, and return the table."""
    named = [run for path in folders for run in runs_in(path)]
    results, labels, file = with_trunks(named), None, config.picture
    if config.labels is not None:
        trunks = [trunk.path.name for trunk in results[: -len(named)]]
        labels = [*trunks, *require_labels(config.labels, len(named))]
    if config.metric:
        figure = metric_curves(results, config.metric, labels=labels)
    else:
        figure = learning_curves(results, labels=labels)
    figure_flags.refuse_own_files(file.parent, [file.name])
    outputs.write("compare", file.parent, {file.name: rendered(figure, file.suffix[1:].lower())})
    return table(results, labels)


OPTIONS = flags.options_of(CompareConfig)


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if not folders:
        raise UsageError("name the run folders to compare")
    config = CompareConfig(**given)
    print(f"{compare(folders, config)}\n\nThe curves are in {markdown.text(config.picture)}")
    return 0
