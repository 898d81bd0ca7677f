"""Results as matplotlib figures, in one style.

The names in `__all__` are the public interface. They are imported on first use, so that training need not wait for
matplotlib. The functions in this file name and draw the figures that a run's or a sweep's folder holds.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import manifest, outputs, sweep_folder
from canonrep_jax.results.loading import Result, Sweep
from canonrep_jax.results.run_settings import KINDS, has_positions, kind_of

if TYPE_CHECKING:
    from canonrep_jax.plots.columns import at_width
    from canonrep_jax.plots.curves import band, deviation, learning_curves, metric_curves
    from canonrep_jax.plots.inside import (
        ablation_losses,
        attention_maps,
        circles,
        neuron_irreps,
        spectra_by_step,
        training_phases,
        weight_spectra,
    )
    from canonrep_jax.plots.phases import critical_fractions, phase_diagram
    from canonrep_jax.plots.spectra import accuracy_by_position, analysis_series, analysis_spectrum, mode_spectra
    from canonrep_jax.plots.states import head_irreps, position_spread
    from canonrep_jax.plots.style import step_axis
    from canonrep_jax.plots.sweep import grok_steps, sweep_curves

__all__ = [
    "ablation_losses",
    "accuracy_by_position",
    "analysis_series",
    "analysis_spectrum",
    "at_width",
    "attention_maps",
    "band",
    "circles",
    "critical_fractions",
    "deviation",
    "grok_steps",
    "head_irreps",
    "learning_curves",
    "metric_curves",
    "mode_spectra",
    "neuron_irreps",
    "phase_diagram",
    "position_spread",
    "spectra_by_step",
    "step_axis",
    "sweep_curves",
    "training_phases",
    "weight_spectra",
]

FORMATS = ("png", "pdf", "svg")
NARROWEST, WIDEST = 2.5, 20  # inches
PRINT_DPI = 300
DRAWN_BY = {
    "curves": "learning_curves",
    "deviation": "deviation",
    "spectrum": "mode_spectra",
    "positions": "accuracy_by_position",
}
RUN_FIGURES = tuple(DRAWN_BY)
SWEEP_FIGURES = ("curves", "grok_step", "heatmap")  # which need no, one and two swept settings

read_format = parsing.choice(*FORMATS, synonyms={f".{name}": name for name in FORMATS})


def read_width(value: object) -> float:
    if not NARROWEST <= (inches := parsing.positive(value)) <= WIDEST:
        raise ValueError(f"{inches:g} is not from {NARROWEST} to {WIDEST} inches")
    return inches


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from canonrep_jax.plots import columns, curves, inside, phases, spectra, states, sweep

    modules = (columns, curves, inside, phases, spectra, states, sweep)
    return next(vars(each)[name] for each in modules if name in vars(each))


def __dir__() -> list[str]:
    return __all__


def run_figures(settings: Mapping[str, Any], has_group: bool, format: str = "png") -> list[str]:
    """Return the file names of the figures that a run with these settings has."""
    wanted = {"curves": True, "deviation": has_group, "spectrum": has_group, "positions": has_positions(settings)}
    return [f"{name}.{format}" for name in RUN_FIGURES if wanted[name]]


def _reserved_names(path: Path) -> list[str]:
    """Return the names that training may give to figures in this folder, and that of a sweep's summary."""
    if (path / sweep_folder.FILE).exists():
        endings = [f"-{kind.sweep_metric}.png" if kind.sweep_metric else ".png" for kind in KINDS]
        return [sweep_folder.SUMMARY, *(name + ending for name in SWEEP_FIGURES for ending in endings)]
    try:
        return run_figures(manifest.read(path)["settings"], has_group=True)
    except CanonrepError:
        return []


def refuse_reserved_names(path: Path, names: Iterable[str]) -> None:
    if taken := set(names) & set(_reserved_names(path)):
        raise SettingError("out", f"{path / min(taken)} is one of that folder's own files; choose another place")


def set_aside_older_figures(path: Path) -> None:
    """Rename the figures of a folder that is older than the ledgers. Call this before writing to it."""
    file = sweep_folder.FILE if (path / sweep_folder.FILE).exists() else manifest.FILE
    outputs.set_aside_unrecorded(path, file, _reserved_names(path))


class Drawing(NamedTuple):
    """A call of one of the public functions, which another process may make."""

    function: str
    args: tuple[Any, ...]
    format: str = "png"
    options: Mapping[str, Any] = {}
    dpi: int = 120
    width: float | None = None

    def rendered(self) -> bytes:
        from canonrep_jax.plots import style

        figure = __getattr__(self.function)(*self.args, **self.options)
        if self.width:
            return style.rendered(__getattr__("at_width")(figure, self.width), self.format, PRINT_DPI)
        return style.rendered(figure, self.format, self.dpi)


def of_run(result: Result, files: Iterable[str]) -> dict[str, Drawing]:
    """Ask for some of a run folder's figures, or else for the curves of the metrics that the files are named after."""
    drawings = {}
    for file in files:
        name, _, format = file.rpartition(".")
        args = (result,) if name in RUN_FIGURES else (result, name)
        drawings[file] = Drawing(DRAWN_BY[name] if name in RUN_FIGURES else "metric_curves", args, format)
    return drawings


def of_sweep(
    loaded: Sweep, heatmap: Sequence[str] = (), format: str = "png", metric: str | None = None
) -> dict[str, Drawing]:
    """Ask for each figure that the sweep has enough swept settings for, by its file's name."""
    metric = metric or kind_of(loaded.summary).sweep_metric
    figures = {
        "curves": Drawing("sweep_curves", (loaded, metric or "val_acc"), format),
        "grok_step": Drawing("grok_steps", (loaded,), format),
        "heatmap": Drawing("phase_diagram", (loaded, *heatmap), format, {"metric": metric or "grok_step"}),
    }
    names = SWEEP_FIGURES[: len(loaded.swept) + 1]
    if not metric:
        return {f"{name}.{format}": figures[name] for name in names}
    has_begun = loaded.summary.steps_done.notna().any()
    return {f"{name}-{metric}.{format}": figures[name] for name in names if name != "grok_step" and has_begun}
