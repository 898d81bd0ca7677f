"""Figures of what `circuits` finds inside a model of words."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from canonrep_jax.plots import style
from canonrep_jax.plots.style import BLUE, GREY, RED, Panels, key_entry, panels, require_table


def position_spread(table: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw the accuracy at each position, and how much the features vary within a class.

    Args:
        table: What `circuits.positions` returns.
        axes: A panel to draw on, in place of a new figure.

    Returns:
        The figure.
    """
    require_table("table", table, "position", "accuracy", "spread")
    figure, (ax,) = panels(1, 1, "", axes, size=(7.5, 3.3))
    ax.plot(table.position, table.accuracy, "o-", color=BLUE, label="held-out accuracy")
    if table.spread.notna().any():
        ax.plot(table.position, table.spread, "s--", color=RED, label="the features' variance within a class")
    style.share_axis(ax, "share")
    ax.set(xlabel="position", ylim=(-0.03, max(1, table.spread.fillna(0).max()) + 0.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.grid(ax)
    style.key_below(figure, ax.get_legend_handles_labels()[0], ax)
    return figure


def head_irreps(table: pd.DataFrame, *, axes: Panels = None) -> Figure:
    """Draw the irreps that each head of the orthogonal model holds, and its distance from a homomorphism.

    Args:
        table: What `circuits.heads` returns, or several of those tables with a further column, `step`.
        axes: Two panels to draw on, in place of a new figure.

    Returns:
        The figure. The irreps are those of the last step.
    """
    require_table("table", table, "head", "distance", "tracked_distance", "sizes", "irreps")
    table = table.assign(step=table.get("step", 0))
    last = table[table.step == table.step.max()]
    figure, (blocks, distances) = panels(1, 2, "", axes, size=(10.8, 3.4))
    key = [key_entry("the whole head"), key_entry("its tracked dimensions", linestyle=":", marker="x")]
    for (_, head), colour in zip(last.iterrows(), style.palette(len(last)), strict=True):
        sizes = pd.Series(head.sizes.split(), dtype=int)
        bars = blocks.barh(head["head"], sizes, left=sizes.cumsum() - sizes, color=colour, alpha=0.5, edgecolor="white")
        blocks.bar_label(bars, head.irreps.split() or list(sizes), label_type="center")
        if sizes.empty:
            blocks.text(0.1, head["head"], "tracks nothing", color=GREY, va="center")
        own = table[table["head"] == head["head"]]
        distances.plot(own.step, own.distance, "o-", color=colour, markersize=4)
        distances.plot(own.step, own.tracked_distance, "x:", color=colour)
        key.append(key_entry(f"head {head['head']}", colour, linewidth=5))
    blocks.set(xlabel="tracked dimensions, by irrep", ylabel="head", yticks=last["head"], ylim=(len(last) - 0.5, -0.5))
    blocks.xaxis.set_major_locator(MaxNLocator(integer=True))
    distances.set(ylabel="distance from a homomorphism", yscale="log")
    style.step_axis(distances, table.step.to_numpy())
    style.grid(distances)
    style.key_below(figure, key, distances)
    return figure
