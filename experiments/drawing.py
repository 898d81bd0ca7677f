"""The look that the studies' figures share."""

from collections.abc import Iterable, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from canonrep_jax import Result, plots

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN = COLOURS[:3]
GREY = "#777777"
BANDS = "mean ± 1 s.d. over seeds, within their range"


def panels(rows: int, columns: int, title: str, size: tuple[float, float] | None = None) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size or (5.4 * columns, 3.5 * rows + 0.7), layout="constrained")
    figure.suptitle(title, fontsize=11, wrap=True)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def share_axis(ax: Axes, label: str = "") -> None:
    ax.set(ylabel=label, ylim=(-0.03, 1.03))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def only_ticks(axis: Axis, values: Sequence[float], unit: float = 1) -> None:
    axis.set_ticks(values, [f"{value / unit:,g}" for value in values])
    axis.set_ticks([], minor=True)


def legends(axes: Iterable[Axes]) -> None:
    """Give a legend to each panel that has labelled curves."""
    for ax in axes:
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize=8, handlelength=3.5, framealpha=0.85, edgecolor="none")


def legend_below(figure: Figure, ax: Axes, columns: int = 4) -> None:
    """Put one panel's legend under the whole figure, with each label once."""
    handles, labels = ax.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def with_and_without(cases: Mapping[str, tuple[Result, Result]], title: str, steps: Sequence[int] = ()) -> Figure:
    """Draw each case's accuracy without the penalty and with it. All panels' axes also span these `steps`."""
    rows = len(cases) // 3
    figure, axes = panels(rows, 3, f"{title}\n{BANDS}", size=(12, 2.2 * rows + 2.2))
    for ax, (name, arms) in zip(axes, cases.items(), strict=True):
        for result, arm, colour in zip(arms, ("without", "with"), (RED, BLUE), strict=True):
            plots.band(ax, result, "val_acc", colour, f"{arm} the penalty")
            ax.plot(result.metrics.groupby("step").train_acc.mean(), "--", color=colour, linewidth=0.8)
        ax.set_title(name, fontsize=10)
        share_axis(ax)
        plots.step_axis(ax, [*steps, *arms[0].metrics.step, *arms[1].metrics.step])
    legend_below(figure, axes[0])
    return figure
