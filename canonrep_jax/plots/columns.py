"""A figure at the width at which it will be printed, so that its text keeps its size."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.plots import read_width, style

POINTS = 7  # of the text
SHRINKING = 0.45  # the share of its width that a panel keeps at least, if it can move to another row
TALLEST = 2.1  # inches, of a row of wide panels
OVERHANG = 0.3  # inches, by which a label may be longer than its panel
MARGIN = 0.55  # inches, for a panel's ticks and labels


def _wrap(text: Text, inches: float) -> None:
    if "$" not in (words := text.get_text()).replace(r"\$", ""):  # a formula cannot be broken
        letters = max(int(inches / (style.LETTER * POINTS)), 8)
        lines = [textwrap.fill(line, letters, break_long_words=False) for line in words.split("\n")]
        text.set(text="\n".join(lines), wrap=False)


def _set_small(ax: Axes) -> None:
    ax.tick_params(which="both", labelsize=POINTS, length=2, pad=2)
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set_fontsize(POINTS)
    for text in (*ax.texts, ax.xaxis.offsetText, ax.yaxis.offsetText):
        text.set_fontsize(min(float(text.get_fontsize()), POINTS - 1))
    for line in ax.lines:
        line.set(linewidth=0.8 * line.get_linewidth(), markersize=0.8 * line.get_markersize())


def at_width(figure: Figure, width: float = 3.25) -> Figure:
    """Lay a figure out anew for a column of a paper, with 7-point text. Panels that do not fit move to further rows.

    Args:
        figure: What another function of `plots` has returned, without `axes`. It is changed in place.
        width: In inches. Include the file at this very width, so that nothing is scaled.

    Returns:
        The same figure.

    Example:
        plots.at_width(plots.grok_steps(load("runs/grid")), 3.25).savefig("steps.pdf")
    """
    if not isinstance(figure, style.OwnFigure):
        raise SettingError("figure", "it must be one that a function of plots has made, and not one with your own axes")
    width = parsing.named("width", read_width, width)
    rows, columns = figure.shape
    panel_width, panel_height = figure.panel_size
    if not figure.keeps_its_grid:
        columns = max(min(int(width / (SHRINKING * panel_width)), columns), 1)
        rows = math.ceil(len(figure.panels) / columns)
        grid = figure.add_gridspec(rows, columns)
        for place, ax in enumerate(figure.panels):
            ax.set_subplotspec(grid[place])
            for bar in filter(None, (each.colorbar for each in (*ax.collections, *ax.images))):
                bar.ax.set(position=ax.get_position(), in_layout=True)  # or the layout makes room for its old place
    own_width = width / columns
    own_height = figure.row_height or min(panel_height * own_width / panel_width + MARGIN, panel_height, TALLEST)
    if figure.panels[0].get_aspect() == 1:
        own_height = own_width + 0.1
    for ax in figure.axes:
        _set_small(ax)
    key_lines = 0
    for ax in figure.panels:
        if ax in figure.with_a_legend_below:
            key_lines = max(key_lines, style.legend_below(ax, own_width - MARGIN, POINTS))
    for title in figure.texts:
        title.set_fontsize(POINTS)
        _wrap(title, width)
    lines = rows * key_lines + sum(title.get_text().count("\n") + 1 for title in figure.texts)
    figure.set_size_inches(width, rows * own_height + style.LINE * POINTS * lines)
    if figure.legends:
        figure.legends.clear()
        style.key_below(figure, figure.key, figure.panels[0], POINTS)
    figure.draw_without_rendering()
    for ax in figure.axes:
        room = np.multiply(ax.get_position().size, figure.get_size_inches()) + OVERHANG
        for text, inches in ((ax.title, room[0]), (ax.xaxis.label, room[0]), (ax.yaxis.label, room[1])):
            _wrap(text, inches)
    return figure
