"""Results as matplotlib figures, in one style.

The names in `__all__` are the public interface. They are imported on first use, so that training need not wait for
matplotlib. The functions in this file name and draw the figures that a run's or a sweep's folder holds.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import manifest, outputs, sweep_folder
from canonrep_jax.results.loading import Result, Sweep
from canonrep_jax.results.run_settings import KINDS, has_positions, kind_of

if TYPE_CHECKING:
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
RUN_FIGURES = ("curves", "deviation", "spectrum", "positions")
SWEEP_FIGURES = ("curves", "grok_step", "heatmap")  # which need no, one and two swept settings

read_format = parsing.choice(*FORMATS, synonyms={f".{name}": name for name in FORMATS})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from canonrep_jax.plots import curves, inside, phases, spectra, states, sweep

    return next(vars(each)[name] for each in (curves, inside, phases, spectra, states, sweep) if name in vars(each))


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


def draw(file: str, result: Result) -> bytes:
    """Draw one of a run folder's figures, or else the curve of the metric that the file is named after."""
    from canonrep_jax.plots import curves, spectra, style

    name, _, format = file.rpartition(".")
    drawers = (curves.learning_curves, curves.deviation, spectra.mode_spectra, spectra.accuracy_by_position)
    figure = drawers[RUN_FIGURES.index(name)](result) if name in RUN_FIGURES else curves.metric_curves(result, name)
    return style.rendered(figure, format)


def draw_sweep(
    loaded: Sweep, heatmap: Sequence[str] = (), format: str = "png", metric: str | None = None
) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and the content of each figure that the sweep has enough swept settings for."""
    from canonrep_jax.plots import phases, style, sweep

    metric = metric or kind_of(loaded.summary).sweep_metric
    figures = {
        "curves": lambda: sweep.sweep_curves(loaded, metric or "val_acc"),
        "grok_step": lambda: sweep.grok_steps(loaded),
        "heatmap": lambda: phases.phase_diagram(loaded, *heatmap, metric=metric or "grok_step"),
    }
    for name in SWEEP_FIGURES[: len(loaded.swept) + 1]:
        if not metric:
            yield f"{name}.{format}", style.rendered(figures[name](), format)
        elif name != "grok_step" and loaded.summary.steps_done.notna().any():
            yield f"{name}-{metric}.{format}", style.rendered(figures[name](), format)
