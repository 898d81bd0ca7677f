"""canonrep report FOLDER [flags]

Print how a run or a sweep stands, and draw its plots anew. It may still be training. For a sweep over the
fraction, or over the number of samples, it also writes the critical fraction as a table and a figure.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from canonrep_jax import parsing, plots
from canonrep_jax.cli import flags
from canonrep_jax.cli.flags import Flags, flag
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv
from canonrep_jax.folders.sweep_folder import SUMMARY
from canonrep_jax.plots.painter import Drawings, painter
from canonrep_jax.results import labels, outcomes, tables
from canonrep_jax.results.loading import Result, Sweep, load_folder, require_transformer


def _table_file(text: str) -> Path:
    if (file := parsing.path(text)).suffix.lower() not in tables.FORMATS:
        raise ValueError(f"{file} does not end in {' or '.join(tables.FORMATS)}")
    return file


WIDTH = {"width": flag(None, plots.read_width, "the figures' width in inches, such as 3.25 for a paper's column")}
FOR_A_PAPER = WIDTH | {
    "table": flag(None, _table_file, "also write a table for a paper, as LaTeX (.tex) or Markdown (.md)")
}
OPTIONS = {
    "out": flag(None, parsing.path, "where to write the plots (auto: into the folder)"),
    "heatmap": flag(
        None,
        lambda text: parsing.comma_list(text.lower().replace("-", "_")),
        "a sweep's two settings for the heat map, such as frac,lam (auto: those with the most values)",
    ),
    "metric": flag(
        None,
        parsing.several(str),
        "draw these columns of metrics.csv instead: as curves, and a sweep's as heat maps too",
    ),
    "format": flag("png", plots.read_format, "png, or pdf or svg for a paper"),
    **FOR_A_PAPER,
}


def write_table(
    command: str, file: Path | None, results: Sweep | Sequence[Result], names: Sequence[str] | None = None
) -> None:
    if file:
        text = tables.table_of(results, tables.FORMATS[file.suffix.lower()], names)
        outputs.write(command, file.parent, {file.name: f"{text}\n".encode()})
        print(f"Wrote {file}")


def figures_of(loaded: Result | Sweep, format: str, width: float | None = None) -> dict[str, bytes]:
    """Draw the figures that training draws, and return them by their files' names."""
    if isinstance(loaded, Sweep):
        return _drawn(plots.of_sweep(loaded, format=format), width)
    return _drawn(plots.of_run(loaded, plots.run_figures(loaded.settings, labels.has_modes(loaded), format)), width)


def _drawn(drawings: Drawings, width: float | None) -> dict[str, bytes]:
    with painter() as paint:
        return paint({name: each._replace(width=width) for name, each in drawings.items()})


def write(loaded: Result | Sweep, out: Path, files: Mapping[str, bytes]) -> None:
    """Write files about a run or a sweep, into its own folder or into one that is no other run's."""
    outputs.refuse_inside_another_run(out, loaded.path)
    if out.resolve() == loaded.path.resolve():
        plots.set_aside_older_figures(out)
    else:
        plots.refuse_reserved_names(out, files)
    outputs.write(outputs.REPORT, out, files)


def _files_of_sweep(sweep: Sweep, config: Flags) -> dict[str, bytes]:
    files = {SUMMARY: as_csv(sweep.summary)}
    drawings: dict[str, plots.Drawing] = {}
    for metric in config.metric or [None]:
        drawings |= plots.of_sweep(sweep, config.heatmap or (), config.format, metric)
    if not config.metric and outcomes.amount_of(sweep.summary, sweep.swept):
        files["critical_fraction.csv"] = as_csv(sweep.critical_fractions)
        drawings[f"critical_fraction.{config.format}"] = plots.Drawing("critical_fractions", (sweep,), config.format)
    try:
        return files | _drawn(drawings, config.width)
    except SettingError as error:
        name, problem = error.args
        raise SettingError("heatmap" if name in ("x", "y") else name, problem) from None


def main(args: Sequence[str]) -> int:
    given, folders = flags.parse(args, OPTIONS, positional=True)
    if len(folders) != 1 or not folders[0].strip():
        raise UsageError("name one folder, of a run or of a sweep; quote a name that has spaces")
    config = flags.take(given, OPTIONS)
    loaded = load_folder(folders[0])
    swept = loaded.swept if isinstance(loaded, Sweep) else ()
    if config.heatmap and (len(config.heatmap) != 2 or len(swept) < 2):
        sweeps = f"{loaded.path} sweeps {', '.join(swept) or 'none'}"
        raise SettingError("heatmap", f"name two of the swept settings; {sweeps}")
    if isinstance(loaded, Sweep):
        files = _files_of_sweep(loaded, config)
        text = outcomes.report(loaded.summary, swept)
    elif config.metric:
        names = [f"{metric}.{config.format}" for metric in config.metric]
        files = _drawn(plots.of_run(loaded, names), config.width)
        text = f"{loaded.path} is at step {loaded.summary['steps_done']}."
    else:
        files = figures_of(require_transformer(loaded), config.format, config.width)
        text = labels.standing(loaded)
    out = config.out or loaded.path
    write(loaded, out, files)
    print(f"{text}\nWrote {', '.join(files)} in {out}")
    write_table(outputs.REPORT, config.table, loaded if isinstance(loaded, Sweep) else [loaded])
    return 0
