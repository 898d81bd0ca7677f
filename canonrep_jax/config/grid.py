"""Lists of settings to conditions."""

import itertools
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Number
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.config import hyper
from canonrep_jax.config.condition import PIECES, identity_of, split_off_pieces
from canonrep_jax.config.presets import PRESETS, preset_values
from canonrep_jax.config.settings import DEFAULTS, SETTINGS, declaration
from canonrep_jax.config.task_settings import FILES
from canonrep_jax.errors import SettingError, UsageError
from canonrep_jax.tasks.array_files import is_array
from canonrep_jax.tasks.task import task_list

DEFAULT_OUT = "runs/sweep"
MAX_CONDITIONS = 10_000
SETS = [name for name, declared in SETTINGS.items() if declared.is_set]


def _is_one_array(value: Any) -> bool:
    """Say whether a value is one table, as a list of rows is, and not a list of tables or of files."""
    if not isinstance(value, list | tuple):
        return is_array(value)
    entry = value[0] if value else None
    entry = entry[0] if isinstance(entry, list | tuple) and entry else entry
    return isinstance(entry, Number) or getattr(entry, "ndim", None) == 0


def _forks(text: str) -> list[str]:
    """Split a list of forks. Several steps, or a range of them, may follow one @.

    >>> _forks("a@100,200, b@0:50:50")
    ['a@100', 'a@200', 'b@0', 'b@50']
    """
    forks = []
    run = ""
    for item in filter(None, map(str.strip, text.split(","))):
        before, at, steps = item.rpartition("@")
        if not (run := before if at else run):
            return [text]  # one folder, whose name has a comma
        forks += [f"{run}@{step}" for step in parsing.step_set(steps)]
    return forks or [text]


def _items(name: str, value: Any) -> list[Any]:
    if name == "hyper" and value is not None and str(value).strip().lower() not in ("none", "auto"):
        each = value if isinstance(value, list | tuple) else [value]
        combined = itertools.chain.from_iterable([None] if x is None else hyper.combinations(x) for x in each)
        return list(itertools.islice(combined, MAX_CONDITIONS + 1))
    if (
        name == "out"
        or (name == "label" and isinstance(value, str))
        or isinstance(value, Mapping | bytes)
        or (name in FILES and _is_one_array(value))
    ):
        return [value]
    if name in FILES and isinstance(value, str):  # a file's name may have commas, digits and brackets
        exists = os.path.exists(parsing.path(value))  # noqa: PTH110  (Path's fails on a long list)
        return [value] if exists else [item.strip() for item in value.split(",") if item.strip()]
    if name in ("init_from", "task") and isinstance(value, str):
        return task_list(value) if name == "task" else _forks(value)
    if name in ("operations", "terms") and isinstance(value, str):  # each item may have brackets of its own
        return value.split(";")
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
        return lambda piece: None if isinstance(piece, str) and piece.lower() == "auto" else PIECES[name].read(piece)
    return parsing.choice(*PRESETS) if name == "preset" else declaration(name).unopened_form


def values_of(name: str, value: Any) -> list[Any]:
    """Return a setting's distinct values, in their normal form.

    >>> values_of("frac", "0.1, 20%, 0.10,"), values_of("modes", "1,2"), values_of("modes", "1,2; 3")
    ([0.1, 0.2], [(1, 2)], [(1, 2), (3,)])
    """
    read = _reader(name)
    try:
        values = [read(item) for item in _items(name, value)]
    except SettingError:
        raise
    except (ValueError, TypeError) as error:
        comma = isinstance(value, str) and name not in SETS and re.search(r"(?<![\d.])0,(\d+)(?![\d.])", value)
        hint = f" (commas separate values; use a point for decimals, as in 0.{comma[1]})" if comma else ""
        raise SettingError(name, f"{error}{hint}") from None
    if not values:
        raise SettingError(name, "the list is empty")
    key: Callable[[Any], Hashable] = identity_of if name in PIECES else lambda value: value
    return list({key(value): value for value in values}.values())


def _has_effect(name: str, cell: dict[str, Any]) -> bool:
    settings, pieces = split_off_pieces(cell)
    if preset := settings.pop("preset", None):
        settings |= preset_values(preset, settings)
    return not (SETTINGS | PIECES)[name].unused(DEFAULTS | settings, pieces)


def grid(**settings: Any) -> list[dict[str, Any]]:
    """Make the conditions of a sweep: every combination of the settings.

    Args:
        **settings: Each is a value, a list, or a comma list as on the command line. `preset` and your own `model`,
            `penalty`, `optimizer` and `metrics` count as settings.

    Returns:
        A dict of settings for each condition. Where a setting has no effect, as `regularizer` with a `lam` of 0 or
        `p` with a group, there is one condition for all its values.

    >>> grid(task=["add", "div"], lam="0, 0.1")[:3]
    [{'task': 'add', 'lam': 0.0}, {'task': 'add', 'lam': 0.1}, {'task': 'div', 'lam': 0.0}]
    """
    lists = {name: values_of(name, value) for name, value in settings.items()}
    if (size := math.prod(map(len, lists.values()))) > MAX_CONDITIONS:
        factors = " × ".join(f"{len(values)} {name}" for name, values in lists.items() if values[1:])
        raise UsageError(f"the grid has {size:,} conditions ({factors}), over the limit of {MAX_CONDITIONS:,}")
    cells = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    for name in (name for name in PIECES | SETTINGS if name in lists):
        effective = [_has_effect(name, cell) for cell in cells]
        if any(effective):  # or else the choice is a mistake, and is left in to be refused
            cells = [
                cell if on else {other: value for other, value in cell.items() if other != name}
                for cell, on in zip(cells, effective, strict=True)
                if on or cell[name] is lists[name][0]
            ]
    return cells
