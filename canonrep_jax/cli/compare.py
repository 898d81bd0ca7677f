"""canonrep compare FOLDER... [flags]

Lay the learning curves of run folders over each other, and tabulate their grokking steps and wall times. Forks are
drawn as branches of their trunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.cli import figure_flags, flags
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.plots import FORMATS
from canonrep_jax.plots.curves import learning_curves, metric_curves
from canonrep_jax.plots.style import rendered
from canonrep_jax.results import markdown
from canonrep_jax.results.labels import describe, grokked
from canonrep_jax.results.loading import Result, Sweep, load, require_transformer
from canonrep_jax.results.medians import CONFIDENCE, interval_text, median_interval, median_step
from canonrep_jax.results.trunks import with_trunks
from canonrep_jax.runs import outputs
from canonrep_jax.settings.fields import read_settings, setting


@dataclass(frozen=True, kw_only=True)
class CompareConfig:
    out: Path | None = setting(None, parsing.path, "the picture to write (auto: compare.png)")
    format: str | None = setting(None, figure_flags.read_format, "png, or pdf or svg for a paper (auto: as --out ends)")
    metric: str | None = setting(None, str, "draw this column of metrics.csv, in place of the accuracy and the loss")

    def __post_init__(self) -> None:
        read_settings(self)
        endings = [f".{name}" for name in ([self.format] if self.format else FORMATS)]
        if self.picture.suffix.lower() not in endings:
            raise SettingError("out", f"{self.out} does not end in {' or '.join(endings)}")

    @property
    def picture(self) -> Path:
        return self.out or Path(f"compare.{self.format or 'png'}")


def table(results: Sequence[Result]) -> str:
    """Markdown, with a row per result. A seed that has not grokked shows how long it was given."""
    title, labels = describe(results)
    rows = []
    for result, label in zip(results, labels, strict=True):
        done, seconds = result.summary["steps_done"], result.summary["wall_seconds"]
        steps = ", ".join(f">{done}" if step is None else str(step) for step in result.summary["grok_step"])
        by_seed = pd.Series(result.summary["grok_step"], dtype=float)
        median, interval = median_step(by_seed), interval_text(*median_interval(by_seed, done))
        middle = (f"{median:.0f}" if median <= done else f">{done}") + f" ({interval})" * bool(interval)
        rows.append([label or title, grokked(result.summary), steps, middle, done, f"{seconds:.0f} s"])
    header = ["Run", "Outcome", "Grokking step by seed", f"Median ({CONFIDENCE:.0%} interval)", "Steps", "Wall time"]
    return markdown.table(header, rows)


def runs_in(path: str) -> list[Result]:
    loaded = load(path)
    runs = loaded.runs.values() if isinstance(loaded, Sweep) else [loaded]
    return list(map(require_transformer, runs))


def compare(folders: Sequence[str], config: CompareConfig) -> str:
    """Write the picture, and return the table."""
    results = with_trunks([run for path in folders for run in runs_in(path)])
    figure, file = metric_curves(results, config.metric) if config.metric else learning_curves(results), config.picture
    figure_flags.refuse_own_files(file.parent, [file.name])
    outputs.write("compare", file.parent, {file.name: rendered(figure, file.suffix[1:].lower())})
    return table(results)


OPTIONS = flags.options_of(CompareConfig)


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if not folders:
        raise UsageError("name the run folders to compare")
    config = CompareConfig(**given)
    print(f"{compare(folders, config)}\n\nThe curves are in {markdown.text(config.picture)}")
    return 0
