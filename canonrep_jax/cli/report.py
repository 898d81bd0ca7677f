"""canonrep report FOLDER [flags]

Print how a run or a sweep stands, and draw its plots anew. It may still be training. For a sweep over the
fraction, or over the number of samples, it also writes the critical fraction as a table and a figure.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from canonrep_jax import parsing, plots
from canonrep_jax.cli import figure_flags, flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import files
from canonrep_jax.folders.sweep_folder import SUMMARY
from canonrep_jax.results import critical, labels, outcomes
from canonrep_jax.results.loading import Result, Sweep, load_folder, require_transformer

CRITICAL = "critical_fraction"


@dataclass(frozen=True, kw_only=True)
class ReportConfig:
    out: Path | None = setting(None, parsing.path, "where to write the plots (auto: into the folder)")
    heatmap: Sequence[str] | None = setting(
        None,
        lambda value: tuple(name.lower().replace("-", "_") for name in parsing.comma_list(value)),
        "a sweep's two settings for the heat map, such as frac,lam (auto: those with the most values)",
    )
    metric: Sequence[str] | None = setting(
        None,
        parsing.several(str),
        "draw these columns of metrics.csv instead: as curves, and a sweep's as heat maps too",
    )
    format: str = figure_flags.format_setting()

    def __post_init__(self) -> None:
        read_settings(self)


def _critical_files(sweep: Sweep, format: str) -> dict[str, bytes]:
    """The table and the figure of the critical fractions, if the sweep has any."""
    if not critical.amount_of(sweep.summary, sweep.swept):
        return {}
    from canonrep_jax.plots.style import rendered  # and so matplotlib

    figure = rendered(plots.critical_fractions(sweep), format)
    return {f"{CRITICAL}.csv": files.as_csv(sweep.critical_fractions), f"{CRITICAL}.{format}": figure}


def report(loaded: Result | Sweep, config: ReportConfig) -> str:
    """Write the plots, and a sweep's summary.csv. Returns what to tell the user."""
    swept, axes = loaded.swept if isinstance(loaded, Sweep) else (), config.heatmap or ()
    if axes and (len(axes) != 2 or len(swept) < 2):
        raise SettingError(
            "heatmap", f"name two of the swept settings; {loaded.path} sweeps {', '.join(swept) or 'none'}"
        )
    if isinstance(loaded, Sweep):
        written, text = {SUMMARY: files.as_csv(loaded.summary)}, outcomes.report(loaded.summary, swept)
        try:
            for metric in config.metric or [""]:
                written |= plots.draw_sweep(loaded, axes, config.format, metric)
        except SettingError as error:
            raise SettingError("heatmap", error.args[1]) if error.args[0] in ("x", "y") else error from None
        written |= {} if config.metric else _critical_files(loaded, config.format)
    elif config.metric:
        written = {(file := f"{name}.{config.format}"): plots.draw(file, loaded) for name in config.metric}
        text = f"{loaded.path} is at step {loaded.summary['steps_done']}."
    else:
        written, text = figure_flags.figures_of(require_transformer(loaded), config.format), labels.standing(loaded)
    figure_flags.write_report(loaded, config.out or loaded.path, written)
    return f"{text}\nWrote {', '.join(written)} in {config.out or loaded.path}"


OPTIONS = flags.options_of(ReportConfig)


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if len(folders) != 1 or not folders[0].strip():
        raise UsageError("name one folder, of a run or of a sweep; quote a name that has spaces")
    config = ReportConfig(**given)
    print(report(load_folder(folders[0]), config))
    return 0
