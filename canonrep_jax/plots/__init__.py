"""Loaded results to matplotlib figures, in one style."""

from collections.abc import Callable

from matplotlib.figure import Figure

from canonrep_jax.plots.curves import deviation, learning_curves
from canonrep_jax.plots.spectrum import spectrum
from canonrep_jax.plots.style import as_png
from canonrep_jax.runs.results import Result

RUN_FIGURES: dict[str, Callable[[Result], Figure]] = {
    "curves.png": lambda result: learning_curves([result]),
    "deviation.png": deviation,
    "spectrum.png": spectrum,
}

__all__ = ["RUN_FIGURES", "as_png", "learning_curves"]
