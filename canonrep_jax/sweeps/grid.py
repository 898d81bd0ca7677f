"""Lists of settings to conditions."""

import itertools
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.condition import PIECES, Condition, identity_of
from canonrep_jax.config import PRESETS, Config, field_named, read_setting
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.tasks import OPERATIONS

DEFAULT_OUT = "runs/sweep"
MAX_CONDITIONS = 10_000
SETS = ("modes", "snapshot_steps")  # one value of these has commas already
# Settings, and whether they have an effect on a cell.
DEPENDENT: dict[tuple[str, ...], Callable[[dict[str, Any]], bool]] = {
    ("p",): lambda cell: cell.get("task", Config.task) in OPERATIONS and not cell.get("table"),
    ("regularizer", "penalty"): lambda cell: Condition.of(cell).config.lam > 0,
    ("grokfast_alpha",): lambda cell: bool(cell.get("grokfast")),
}


def _items(name: str, value: Any) -> list[Any]:
    if name == "out" or isinstance(value, Mapping):
        return [value]
    if name == "table" and isinstance(value, str):  # a file's name may have commas, digits and brackets
        exists = os.path.exists(parsing.path(value))  # noqa: PTH110  (Path's fails on a long list)
        return [value] if exists else [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, str):
        if name == "steps":  # 12,500 is no list of 12 and 500
            parsing.refuse_commas_in_numbers(value, r"^\s*\d\d?,\d{3}\s*$")
        return parsing.list_of_sets(value) if name in SETS else parsing.comma_list(value)
    if name in PIECES:  # an optax transformation is a tuple
        return value if isinstance(value, list) else [value]
    items = list(value) if isinstance(value, Iterable) else [value]
    one_set = name in SETS and all(item is not None and not isinstance(item, Iterable) for item in items)
    return [items] if one_set else items


def _reader(name: str) -> Callable[[Any], Any]:
    if name in PIECES:
        return lambda piece: None if isinstance(piece, str) and piece.lower() == "auto" else piece
    return parsing.choice(*PRESETS) if name == "preset" else partial(read_setting, field_named(name))


def values_of(name: str, value: Any) -> list[Any]:
    """A setting's distinct values, in their normal form.

    >>> values_of("frac", "0.1, 20%, 0.10,"), values_of("modes", "1,2"), values_of("modes", "1,2; 3")
    ([0.1, 0.2], [(1, 2)], [(1, 2), (3,)])
    """
    read = _reader(name)
    try:
        values = [read(item) for item in _items(name, value)]
    except ValueError as error:
        comma = isinstance(value, str) and name not in SETS and re.search(r"(?<![\d.])0,(\d+)(?![\d.])", value)
        hint = f" (commas separate values; use a point for decimals, as in 0.{comma[1]})" if comma else ""
        raise SettingError(name, f"{error}{hint}") from None
    if not values:
        raise SettingError(name, "the list is empty")
    key: Callable[[Any], Hashable] = identity_of if name in PIECES else lambda value: value
    return list({key(value): value for value in values}.values())


def grid(**settings: Any) -> list[dict[str, Any]]:
    """Every combination of the settings, each of which is a value, a list, or a comma list as for `sweep.py`.

    `preset` and your own `model`, `penalty`, `optimizer` and `metrics` count as settings. Where a setting has no
    effect, as `regularizer` with a `lam` of 0 or `p` with a group, there is one condition for all its values.

    >>> grid(task=["add", "div"], lam="0, 0.1")[:3]
    [{'task': 'add', 'lam': 0.0}, {'task': 'add', 'lam': 0.1}, {'task': 'div', 'lam': 0.0}]
    """
    lists = {name: values_of(name, value) for name, value in settings.items()}
    if (size := math.prod(map(len, lists.values()))) > MAX_CONDITIONS:
        factors = " × ".join(f"{len(values)} {name}" for name, values in lists.items() if values[1:])
        raise UsageError(f"the grid has {size:,} conditions ({factors}), over the limit of {MAX_CONDITIONS:,}")
    cells = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    for names, matters in DEPENDENT.items():
        choices, effective = [name for name in names if name in lists], [matters(cell) for cell in cells]
        if any(effective):  # or else the choice is a mistake, and is left in to be refused
            cells = [
                cell if on else {name: value for name, value in cell.items() if name not in choices}
                for cell, on in zip(cells, effective, strict=True)
                if on or all(cell[name] is lists[name][0] for name in choices)
            ]
    return cells
