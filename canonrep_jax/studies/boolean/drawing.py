"""What the experiments' figures share. A measurement is solid, and a prediction is dashed."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from canonrep_jax import Result
from canonrep_jax.boolean.polynomial import Polynomial, key_of
from canonrep_jax.plots.style import COLOURS, legend

MAX_NAME = 40


def short(f: str) -> str:
    text = " ".join(f.split()).replace("$", "")
    return text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}…"


def monomial_label(key: str) -> str:
    return "·".join(f"x{i}" for i in key.split(",")) if key else "1"


def coefficients(
    ax: Axes, result: Result, keys: Sequence[str], predicted: Polynomial | None = None, held_out: bool = False
) -> None:
    """The learned Fourier coefficients over the steps, each seed's in a thin line."""
    steps, modes = result.spectrum["step"], result.spectrum["mode"].tolist()
    name = "test_coefficient" if held_out else "coefficient"
    levels = {key_of(S): float(c) for S, c in (predicted or {}).items()}
    for key, colour in zip([key for key in keys if key in modes][: len(COLOURS)], cycle(COLOURS)):
        values = pd.DataFrame(result.spectrum[name][:, :, modes.index(key)], steps)
        ax.plot(values, color=colour, linewidth=0.5, alpha=0.4)
        ax.plot(values.mean(axis=1), color=colour, label=short(monomial_label(key)))
        if predicted is not None:
            ax.axhline(levels.get(key, 0), color=colour, linestyle="--", linewidth=1)
    ax.set(xlabel="step", ylabel="Fourier coefficient, on held-out points" if held_out else "Fourier coefficient")


def seeds_and_median(ax: Axes, table: pd.DataFrame, x: str, y: str, colour: Any, label: str | None) -> None:
    ax.plot(table[x], table[y].replace(np.inf, np.nan), "o", color=colour, markersize=3.5, alpha=0.4, mew=0)
    ax.plot(table.groupby(x)[y].median().replace(np.inf, np.nan), "_-", color=colour, label=label)


def log_ticks(ax: Axes, values: Sequence[int], label: str) -> None:
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(values, map(str, values))
    ax.set_xticks([], minor=True)


def finish(axes: Sequence[Axes]) -> None:
    for ax in axes:
        ax.grid(alpha=0.25, linewidth=0.5)
        ax.title.set_fontsize(10)
        if ax.get_legend_handles_labels()[0]:
            legend(ax)


def exponent(table: pd.DataFrame, x: str, y: str) -> float:
    """The slope of the median y against x, on log axes. A median that is not finite is left out."""
    medians = table.groupby(x)[y].median().replace([np.inf, 0], np.nan).dropna()
    return float(np.polyfit(np.log(medians.index), np.log(medians), 1)[0]) if len(medians) > 1 else np.nan
