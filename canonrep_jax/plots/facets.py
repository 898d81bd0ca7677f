"""How a sweep's figures lay out its conditions: which settings get panels, which colours, and which an axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.plots.style import COLOURS, palette, panels, plain
from canonrep_jax.results.labels import contrast, label, phrase
from canonrep_jax.results.loading import Sweep
from canonrep_jax.results.outcomes import shown_settings, with_phases
from canonrep_jax.results.summary import ENDED, HEADLINE
from canonrep_jax.settings import hyper

MAX_PANELS = 36
AXIS_LABELS = {"frac": "training fraction", "lam": "λ", "weight_decay": "weight decay", "init_from": "fork of"}
AXIS_LABELS |= {"samples": "training samples"}


def axis_label(name: str) -> str:
    return AXIS_LABELS.get(name, name.removeprefix(hyper.PREFIX))


def groups_of(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    if not names:
        return [table]
    order = table[list(names)].apply(lambda column: pd.factorize(column, sort=column.dtype != object)[0])
    return [table.loc[rows.index] for _, rows in order.groupby(list(names))]


def key_label(table: pd.DataFrame, row: pd.Series, names: Sequence[str]) -> str:
    return plain(contrast(dict(row), shown_settings(table, names)))


def facets_and_colours(table: pd.DataFrame, names: Sequence[str], first: Sequence[str]) -> tuple[list[str], list[str]]:
    """The settings that get a panel and those that get a colour: `first`, and more until the colours suffice."""
    facets = [name for name in names if name in first]
    colours = [name for name in names if name not in first]
    while colours[1:] and len(groups_of(table, colours)) > len(COLOURS):
        facets.append(colours.pop(0))
    return facets, colours


def colours_by_condition(table: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    """By condition, so that a value has the same colour in every panel."""
    groups = groups_of(table, names)
    return {
        name: colour for group, colour in zip(groups, palette(len(groups)), strict=True) for name in group.condition
    }


def facet_panels(
    table: pd.DataFrame, names: Sequence[str], what: str, axes: Any, key_lines: int = 0, repeats: int = 1
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each choice of these settings, with its conditions. With `repeats`, all come so many times over."""
    groups = groups_of(table, names)
    most = max(MAX_PANELS // repeats, 1)
    shown = groups[:most] * repeats
    per_row = len(groups_of(table, names[-1:]))
    columns = min(len(shown), per_row if 2 <= per_row <= 7 else 3)
    shared = [name for name in HEADLINE if name in table and table[name].nunique(dropna=False) == 1]
    lines = [phrase(dict(table.iloc[0]), shared), what]
    lines += [f"the first {most * repeats} of {len(groups) * repeats} panels"] if groups[most:] else []
    if unfinished := (~table.status.isin(ENDED)).sum():
        lines.append(f"{unfinished} of {len(table)} conditions have not finished")
    rows = math.ceil(len(shown) / columns)
    size = (max(5.4 * columns, 7.5), (3.3 + 0.18 * key_lines) * rows + 1.2)
    figure, axes = panels(rows, columns, "\n".join(filter(None, lines)), axes, size, len(shown))
    for ax, group in zip(axes, shown, strict=False):
        ax.set_title(key_label(table, group.iloc[0], names), fontsize=10, wrap=True)
    return figure, list(zip(axes, shown, strict=True))


def threshold_words(table: pd.DataFrame) -> str:
    return " or ".join(f"{100 * accuracy:g}%" for accuracy in sorted(set(table.grok_acc))) + " held-out accuracy"


def conditions_of(sweep: Sweep, swept: int = 0) -> pd.DataFrame:
    require_type("sweep", sweep, Sweep, "a Sweep")
    if len(sweep.swept) < swept:
        raise SettingError("sweep", f"this needs {swept} swept settings, and it has {', '.join(sweep.swept) or 'none'}")
    return with_phases(sweep.summary)


def ticks_of(table: pd.DataFrame, name: str) -> tuple[dict[str, int], list[str]]:
    """Each condition's place along a setting's values, which are evenly spaced, and their labels."""
    groups = groups_of(table, [name])
    labels = [plain(label(group.iloc[0], name)) for group in groups]
    if shown_settings(table, [name])[1:] and all(group.weight_decay.nunique() == 1 for group in groups):
        labels = [f"{text}\ndecay {group.weight_decay.iloc[0]:g}" for text, group in zip(labels, groups, strict=True)]
    return {condition: i for i, group in enumerate(groups) for condition in group.condition}, labels


def step_ticks(axis: Any) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def step_range(steps: pd.Series) -> tuple[float, float]:
    """For a log axis, with room for a tick."""
    finite = steps.astype(float).replace(np.inf, np.nan).dropna().clip(lower=1)
    return (finite.min() / 1.6, finite.max() * 1.6) if len(finite) else (100, 1000)
