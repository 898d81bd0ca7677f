"""Loaded results to matplotlib figures, in one style."""

from canonrep_jax.runs.results import Result

RUN_FIGURES = ("curves.png", "deviation.png", "spectrum.png")


def draw(name: str, result: Result) -> bytes:
    """One of a run folder's figures."""
    from canonrep_jax.plots import curves, spectrum, style  # here, so that training need not wait for matplotlib

    figures = {
        "curves.png": lambda: curves.learning_curves([result]),
        "deviation.png": lambda: curves.deviation(result),
        "spectrum.png": lambda: spectrum.spectrum(result),
    }
    return style.as_png(figures[name]())
