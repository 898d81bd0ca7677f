"""The look that all figures share: panels, axes and keys. It is set on each figure, never on matplotlib's own state."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, PercentFormatter
from matplotlib.typing import ColorType

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.tasks.irreps import Irreps

Panels = Axes | Sequence[Axes] | np.ndarray | None  # a user's own axes, as `plt.subplots` returns them

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN = COLOURS[:3]
GREY = "#777777"
LOG_AXIS_FROM = 5000  # steps
LETTER, LINE = 0.0083, 0.023  # a text's width per letter and height per line, in inches per point of its size
NO_TYPE_3: dict[Any, int] = {"pdf.fonttype": 42, "ps.fonttype": 42}  # many venues reject such fonts
SHARES = (
    r"(?!custom_).*(_acc|energy_in_subspace|canonical_energy|_sufficient)(_with(out)?_twin|_(length|operation)_\w+)?"
)


class OwnFigure(Figure):
    """A figure that was made here, and so may be resized. A notebook shows it, with or without pyplot."""

    def __init__(self, rows: int, columns: int, size: tuple[float, float], count: int) -> None:
        super().__init__(figsize=size, layout="constrained")
        self.panels = [self.add_subplot(rows, columns, place + 1) for place in range(count)]
        # The rest is for `at_width`.
        self.shape, self.panel_size = (rows, columns), (size[0] / columns, size[1] / rows)
        self.keeps_its_grid = False  # its rows or columns share their labels
        self.row_height: float | None = None  # if it is not to shrink with the width
        self.with_a_legend_below: set[Axes] = set()
        self.key: Sequence[Artist] = ()

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context(NO_TYPE_3):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return rendered(self, dpi=100)


class _WhereLabelled(LogLocator):
    def tick_values(self, vmin: float, vmax: float) -> Any:
        return super().tick_values(vmin, vmax) if vmax < 30 * vmin else []


def rendered(figure: Figure, format: str = "png", dpi: int = 120) -> bytes:
    buffer = io.BytesIO()
    with rc_context(NO_TYPE_3):
        figure.savefig(buffer, format=format, dpi=dpi if format == "png" else 300)
    return buffer.getvalue()


def plain(text: str) -> str:
    """Escape a user's text, in which a $ would start a formula, and a leading _ would hide a legend's entry."""
    return re.sub("^_", " _", text).replace("$", r"\$")


def palette(count: int) -> Sequence[ColorType]:
    return COLOURS[:count] if count <= len(COLOURS) else list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def require_table(name: str, table: pd.DataFrame, *columns: str) -> None:
    require_type(name, table, pd.DataFrame, "a table")
    if missing := [column for column in columns if column not in table]:
        raise SettingError(name, f"it has no column {missing[0]}")
    if table.empty:
        raise SettingError(name, "it is empty, so there is nothing to draw")


def panels(
    rows: int, columns: int, title: str, axes: Panels = None, size: tuple[float, float] | None = None, count: int = 0
) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its first `count` panels, or the user's `axes` and the figure that they are in."""
    count = count or rows * columns
    if axes is not None:
        given = list(np.array(axes, object).flat)
        if len(given) < count or not all(isinstance(ax, Axes) for ax in given):
            raise SettingError("axes", f"this figure needs {count} of matplotlib's Axes")
        return given[0].figure.figure, given[:count]
    figure = OwnFigure(rows, columns, size or (5.4 * columns, 3.5 * rows + 0.7), count)
    if title:
        figure.suptitle(plain(title), fontsize=11, wrap=True)
    for ax in figure.panels:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, figure.panels


def keep_grid(figure: Figure, row_height: float | None = None) -> None:
    """Say that the panels cannot move to other rows in a narrow figure."""
    if isinstance(figure, OwnFigure):
        figure.keeps_its_grid, figure.row_height = True, row_height


def grid(ax: Axes, axis: Literal["x", "y", "both"] = "both") -> None:
    ax.grid(axis=axis, alpha=0.25, linewidth=0.5)


def key_entry(label: str, colour: ColorType = GREY, **style: Any) -> Line2D:
    return Line2D([], [], color=colour, label=plain(label), **style)


def key_below(figure: Figure, handles: Sequence[Artist], ax: Axes, points: int = 9) -> None:
    """Put a key under all panels, and grow the figure to hold it. In a user's figure, put it in `ax`."""
    if not isinstance(figure, OwnFigure):
        ax.legend(handles=handles, fontsize=8)
        return
    width, height = figure.get_size_inches()
    figure.key = handles
    letters = int((width - 0.1 * points) / (LETTER * points))
    labels = [textwrap.fill(str(handle.get_label()), letters) for handle in handles]
    longest = max(map(len, "\n".join(labels).split("\n")))
    rows = math.ceil(len(labels) / max(int(width / ((longest * LETTER + 0.078) * points)), 1))
    columns = math.ceil(len(labels) / rows)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=points)
    figure.set_size_inches(width, height + LINE * points * (rows + "".join(labels).count("\n")))


def legend_below(ax: Axes, width: float = 4.8, points: int = 8) -> int:
    """Put a panel's legend under it, where it hides nothing. Return the number of its lines."""
    handles, labels = ax.get_legend_handles_labels()
    lines = [textwrap.fill(label, int(width / (LETTER * points)), break_long_words=False) for label in labels]
    if handles:
        tick_lines = max([label.get_text().count("\n") for label in ax.xaxis.get_majorticklabels()], default=0)
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        place["borderaxespad"] = 4.2 + 1.5 * tick_lines
        ax.legend(handles, lines, fontsize=points, handlelength=2.5, frameon=False, **place)
        if isinstance(ax.figure, OwnFigure):
            ax.figure.with_a_legend_below.add(ax)
    return sum(line.count("\n") + 1 for line in lines)


def legend(ax: Axes) -> None:
    ax.legend(fontsize=8, handlelength=3.5, framealpha=0.85, edgecolor="none")


def step_axis(ax: Axes, steps: Sequence[int] | np.ndarray, linear: bool = False) -> None:
    """Make the x axis one of training steps. From 5,000 steps it is logarithmic, except up to the first evaluation.

    Args:
        ax: The panel, which is changed in place.
        steps: The steps of the evaluations that it shows.
        linear: Whether to keep the axis linear for a long run too.
    """
    last = max(steps)
    if last >= LOG_AXIS_FROM and not linear:
        first = min(step for step in steps if step)
        digits = (1, 2, 5) if last <= 200 * first else (1,)
        ticks = np.outer(10 ** np.arange(10), digits).ravel()
        ax.set_xscale("symlog", linthresh=first, linscale=0.3)
        ax.set_xticks([0, *ticks[(first <= ticks) & (ticks <= last)]])
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.set_xlabel("step (log scale)")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, steps=[1, 2, 5, 10]))
        ax.set_xlabel("step")
    ax.set_xlim(0, max(last, 1) * 1.02)


def length_axis(ax: Axes) -> None:
    """Make the x axis a logarithmic one of the number of terms. Call it after drawing."""
    ax.set(xscale="log", xlabel="terms (log scale)")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high < 200 * low else (1,)))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")


def mode_axis(axis: Axis, irreps: Irreps) -> None:
    """Label frequencies by number, and other groups' irreps by name."""
    locator = MaxNLocator("auto" if irreps.cyclic else 10, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axis.set_major_locator(locator)
    axis.set_major_formatter(lambda k, _: irreps.names[int(k)] if 0 <= k < len(irreps.names) else "")
    axis.set_label_text("mode $k$" if irreps.cyclic else "irrep")


def share_axis(ax: Axes, label: str) -> None:
    ax.set(ylabel=label, ylim=(-0.03, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def scale_of(metric: str, values: pd.Series) -> str:
    """Choose a metric's scale: "share" for 0 to 100%, "log" for positive values over two decades, or "linear"."""
    if re.fullmatch(SHARES, metric):
        return "share"
    finite = values[np.isfinite(values.astype(float))]
    return "log" if len(finite) and 0 < 100 * finite.min() < finite.max() else "linear"


def log_axis(ax: Axes, label: str) -> None:
    """Make the y axis logarithmic. Minor ticks are slow to draw, so only a range with few major ones has them."""
    ax.set(ylabel=label, yscale="log")
    ax.yaxis.set_minor_locator(_WhereLabelled(subs="auto"))


def metric_axis(ax: Axes, metric: str, values: pd.Series) -> None:
    if (scale := scale_of(metric, values)) == "share":
        share_axis(ax, plain(metric))
    else:
        ax.set(ylabel=plain(metric), yscale=scale)
    if values.isna().all():
        ax.text(0.5, 0.5, "no evaluation has a value", color=GREY, ha="center", transform=ax.transAxes)
