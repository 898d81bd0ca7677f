"""The paper's Figures 1 to 3."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from canonrep_jax.canonical.definitions import irrep_representation
from canonrep_jax.canonical.modes import COST_PER_IRREP, cheapest_sufficient, unit_margins
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.plots.style import COLOURS, GREY, grid, legend, mode_axis, panels, plain
from canonrep_jax.tasks.task import Task, modular_task

SMALL_PRIME = 7
MAX_LABELS = 24


def _circle(ax: Axes, task: Task, mode: int, leftwards: bool = False) -> np.ndarray:
    """Draw the circle of one irrep with each class's residue, and return the classes' points."""
    points, _ = irrep_representation(task.irreps, np.eye(len(task.irreps.dims))[mode])
    angle = np.linspace(0, 2 * np.pi, 200)
    ax.plot(np.cos(angle), np.sin(angle), color=GREY, linewidth=0.8)
    for point in np.unique(points.round(6) + 0.0, axis=0):
        there = task.elements[np.abs(points - point[None, :]).sum(axis=1) < 1e-5]
        x, y = point - (0.2, 0) if leftwards else 1.22 * point
        ax.text(x, y, ", ".join(map(str, there)), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-1.45, 1.45), ylim=(-1.35, 1.35))
    ax.set_axis_off()
    return points


def decomposition(name: str) -> Figure:
    """Draw Figure 1: the pairs fall into classes, which one faithful irrep puts on a circle."""
    task = modular_task(name, SMALL_PRIME)
    labels, elements = task.labels, task.elements
    figure, (table, circle) = panels(1, 2, f"Figure 1: the canonical decomposition of {name} mod {SMALL_PRIME}")
    colours = colormaps["Set2"](np.arange(len(labels)))
    table.imshow(colours[labels])
    for (a, b), label in np.ndenumerate(labels):
        table.text(b, a, str(elements[label]), ha="center", va="center")
    table.set(xlabel="b", ylabel="a", title="the quotient map π")
    table.set(xticks=range(len(labels)), xticklabels=elements, yticks=range(len(labels)), yticklabels=elements)
    x, y = _circle(circle, task, 1).T
    circle.scatter(x, y, c=colours, s=160, zorder=3)
    circle.set_title("a canonical representation: the irrep k = 1")
    return figure


def additive_margins(name: str) -> Figure:
    """Draw Figure 2: each irrep leaves some wrong class close, and their margins add."""
    task = modular_task(name, SMALL_PRIME)
    elements = task.elements
    title = f"Figure 2: margins at amplitude 1 in {name} mod {SMALL_PRIME}, when the answer is {elements[0]}"
    figure, (*circles, bars) = panels(1, 3, title)
    margins = unit_margins(task.irreps)
    below = np.zeros(task.n - 1)
    for mode, (ax, colour) in enumerate(zip(circles, COLOURS, strict=False), 1):
        points = _circle(ax, task, mode, leftwards=True)
        ax.scatter(*points.T, color=GREY, zorder=3)
        ax.axvline(1, color=GREY, linewidth=0.6, linestyle=":")
        ax.hlines(points[:, 1], points[:, 0], 1, color=colour, linewidth=2.5)
        ax.set_title(rf"irrep k = {mode}: $\gamma = 1 - \cos(2\pi k \Delta / n)$")
        bars.bar(elements[1:], margins[mode], bottom=below, color=colour, label=f"k = {mode}")
        below = below + margins[mode]
    bars.set(xlabel="wrong class", ylabel="margin", title="their direct sum", xticks=elements[1:])
    bars.set_ylim(0, 1.3 * below.max())
    legend(bars)
    return figure


def _class_axis(ax: Axes, task: Task) -> np.ndarray:
    """Label the x axis with the conjugacy classes, and return the first element of each."""
    firsts, sizes = np.unique(task.conjugacy_classes, return_counts=True)
    if len(firsts) <= MAX_LABELS:
        labels = [plain(f"{task.elements[g]} ×{size}") for g, size in zip(firsts, sizes, strict=True)]
        ax.set_xticks(range(len(firsts)), labels, rotation=45, ha="right", fontsize=8)
    ax.set_xlabel("conjugacy class of g")
    return firsts


def characters(task: Task, title: str) -> Figure:
    """Draw Figure 1 for any group: its table, and the characters that follow from it."""
    figure, (table, values) = panels(1, 2, f"Figure 1: the canonical decomposition of {title}")
    table.imshow(task.labels, cmap="turbo", interpolation="nearest")
    table.set(xlabel="index of b", ylabel="index of a", title="the quotient map π")
    firsts = _class_axis(values, task)
    image = values.imshow(task.irreps.characters[:, firsts], cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    mode_axis(values.yaxis, task.irreps)
    figure.colorbar(image, ax=values, label="χ(g) / χ(e)")
    return figure


def margins_by_class(task: Task, title: str) -> Figure:
    """Draw Figure 2 for any group: how the margins of V*'s irreps add."""
    found = cheapest_sufficient(task.irreps, RunConfig.delta)
    figure, (bars,) = panels(1, 1, f"Figure 2: V*'s margins at amplitude 1 in {title}")
    firsts = _class_axis(bars, task)
    below = np.zeros(len(firsts))
    for mode, colour in zip(found.modes if found else (), cycle(COLOURS)):
        margins = 1 - task.irreps.characters[mode, firsts]
        bars.bar(range(len(firsts)), margins, bottom=below, color=colour, label=f"irrep {task.irreps.names[mode]}")
        below = below + margins
    bars.set(ylabel="margin against the class g·y", ylim=(0, 1.3 * max(below.max(), 1)))
    if found:
        legend(bars)
    return figure


def costs(table: pd.DataFrame, title: str) -> Figure:
    """Draw Figure 3, with a row per prime: the fewest modes at each amplitude, and what they cost."""
    size = table.columns[0]  # p, or a group's order
    figure, axes = panels(table[size].nunique(), 2, f"Figure 3: {title}")
    for (value, rows), sizes, prices in zip(table.groupby(size), axes[::2], axes[1::2], strict=True):
        feasible = rows.dropna(subset="m").astype({"m": float})
        for (delta, cells), colour in zip(feasible.groupby("delta"), cycle(COLOURS)):
            sizes.plot(cells.amplitude, cells.m, "o-", color=colour, ms=3, label=f"δ = {delta:g}")
            cheapest = cells.groupby("m")[f"cost_c{COST_PER_IRREP:g}"].min()
            prices.plot(cheapest, "o-", color=colour, ms=3, label=f"δ = {delta:g}: cheapest with {cheapest.idxmin():g}")
            prices.plot(cheapest.idxmin(), cheapest.min(), "o", color=colour, ms=9, fillstyle="none")
        sizes.set(xlabel="total amplitude A", ylabel="fewest irreps m", title=f"{size} = {value}")
        formula = f"A²/m + {COST_PER_IRREP:g}{'m' if size == 'p' else ' Σ d²'}"
        prices.set(xlabel="irreps m", ylabel=f"least cost {formula}", title=f"{size} = {value}")
        if feasible.empty:
            continue
        sizes.set_yscale("log")
        prices.set(xscale="log", yscale="log")
        for axis in (sizes.yaxis, prices.xaxis, prices.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 4, 6, 8)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_locator(NullLocator())
        for ax in (sizes, prices):
            grid(ax)
            legend(ax)
    return figure
