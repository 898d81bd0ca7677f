"""The look that all figures share. It is set on each figure, never on matplotlib's global state."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.tasks.irreps import Irreps

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"
LOG_AXIS_FROM = 5000  # steps
LETTER, LINE = 0.075, 0.21  # a key's width per letter and height per line, in inches
PANEL_LETTERS = 72  # which fit in a line of the key under one panel


class OwnFigure(Figure):
    """One that was made here, and so may be resized. A notebook shows it as a picture, with or without pyplot."""

    def _repr_png_(self) -> bytes:
        return rendered(self, dpi=100)


def plain(text: str) -> str:
    """Users' text as matplotlib has to get it: a $ would start a formula, and a leading _ hides a legend's entry."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def palette(count: int) -> Sequence[Any]:
    return COLOURS[:count] if count <= len(COLOURS) else list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def require_table(name: str, table: Any, *columns: str) -> pd.DataFrame:
    require_type(name, table, pd.DataFrame, "a table")
    if missing := [column for column in columns if column not in table]:
        raise SettingError(name, f"it has no column {missing[0]}")
    if table.empty:
        raise SettingError(name, "it is empty, so there is nothing to draw")
    return table


def panels(
    rows: int, columns: int, title: str, axes: Any = None, size: tuple[float, float] | None = None, count: int = 0
) -> tuple[Figure, list[Axes]]:
    """A new figure and its first `count` panels, or the user's `axes` and the figure that they are in."""
    count = count or rows * columns
    if axes is not None:
        given = list(np.array(axes, object).flat)
        if len(given) < count or not all(isinstance(ax, Axes) for ax in given):
            raise SettingError("axes", f"this figure needs {count} of matplotlib's Axes")
        return given[0].figure.figure, given[:count]
    figure = OwnFigure(figsize=size or (5.4 * columns, 3.5 * rows + 0.7), layout="constrained")
    if title:
        figure.suptitle(plain(title), fontsize=11, wrap=True)
    own = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in own:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, own


def key_below(figure: Figure, handles: Sequence[Artist], ax: Axes) -> None:
    """Under all panels, in as many columns as fit, with the figure grown to hold it. In a user's figure, in `ax`."""
    if not isinstance(figure, OwnFigure):
        ax.legend(handles=handles, fontsize=8)
        return
    width, height = figure.get_size_inches()
    letters = int((width - 1) / LETTER)
    labels = [textwrap.fill(str(handle.get_label()), letters) for handle in handles]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    rows = math.ceil(len(labels) / max(int(width / (longest * LETTER + 0.7)), 1))
    columns = math.ceil(len(labels) / rows)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    figure.set_size_inches(width, height + LINE * (rows + "".join(labels).count("\n")))


def legend_below(ax: Axes) -> None:
    """Under its own panel, where it hides nothing."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        wrapped = [textwrap.fill(label, PANEL_LETTERS, break_long_words=False) for label in labels]
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
        ax.legend(handles, wrapped, fontsize=8, handlelength=3, frameon=False, **place)


def step_axis(ax: Axes, steps: Sequence[int] | np.ndarray, linear: bool = False) -> None:
    """Linear for a short run. Logarithmic for a long one, except from step 0 to the first evaluation."""
    last = max(steps)
    if logarithmic := last >= LOG_AXIS_FROM and not linear:
        first = min(step for step in steps if step)
        digits = (1, 2, 5) if last <= 200 * first else (1,)
        ticks = [digit * 10**power for power in range(10) for digit in digits]
        ax.set_xscale("symlog", linthresh=first, linscale=0.3)
        ax.set_xticks([0, *(tick for tick in ticks if first <= tick <= last)])
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlim(0, max(last, 1) * 1.02)
    ax.set_xlabel("step (log scale)" if logarithmic else "step")


def mode_axis(axis: Axis, irreps: Irreps) -> None:
    """Frequencies by number, and other groups' irreps by name."""
    axis.set_major_locator(
        MaxNLocator("auto" if irreps.cyclic else 10, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )
    axis.set_major_formatter(lambda k, _: irreps.names[int(k)] if 0 <= k < len(irreps.names) else "")
    axis.set_label_text("mode $k$" if irreps.cyclic else "irrep")


def legend(ax: Axes) -> None:
    ax.legend(fontsize=8, handlelength=3.5, framealpha=0.85, edgecolor="none")


def rendered(figure: Figure, format: str = "png", dpi: int = 120) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=dpi if format == "png" else 300)
    return buffer.getvalue()
