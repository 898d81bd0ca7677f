"""The user's own hyperparameters: named numbers that their penalty, optimizer and metrics receive."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from canonrep_jax import parsing

PREFIX = "hyper_"  # of each one's column in a sweep's tables
TAKEN = {"learning_rate": "lr", "weight_decay": "weight_decay"}  # an optimizer gets these from the settings
number = parsing.real(lambda x: abs(x) < 1e38, "within the range of float32")


class Hyper(dict[str, float]):
    """It can be hashed, as a config can."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


def _assignments(text: str) -> dict[str, list[str]]:
    """Split text into each name's values. A later one of the same name wins, as with flags."""
    before, *parts = re.split(r"""["']?([^\s,;=:{}"']+)["']?\s*[=:]""", text)
    if before.strip(" {") or not parts:
        raise ValueError(f"{text!r} is not of the form alpha=0.1")
    return {name: parsing.comma_list(x.strip(" ,;{}")) for name, x in zip(parts[::2], parts[1::2], strict=True)}


def combinations(value: Any) -> Iterator[Hyper]:
    """Yield every combination of the values that are given for each name.

    >>> list(combinations("beta=2, alpha=0.1,0.3"))
    [{'alpha': 0.1, 'beta': 2.0}, {'alpha': 0.3, 'beta': 2.0}]
    """
    given = _assignments(value) if isinstance(value, str) else value
    if not isinstance(given, Mapping):
        raise ValueError(f"it must be a dict from names to numbers, not {type(value).__name__}")
    lists = {}
    for name, values in sorted(given.items()):
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"the name {name!r} is not letters, digits and _")
        if name in TAKEN:
            raise ValueError(f"{name} is the setting --{TAKEN[name]}")
        several = isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "ndim", 1) > 0
        try:
            lists[name] = [number(x) for x in (values if several else [values])]
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return (Hyper(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))


def read(value: Any) -> Hyper | None:
    found = list(itertools.islice(combinations(value), 2))
    if len(found) != 1:
        raise ValueError("give one value for each name; a sweep takes several")
    return found[0] or None


def as_columns(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, with each hyperparameter as one of them."""
    others = {name: value for name, value in settings.items() if name != "hyper"}
    return others | {PREFIX + name: value for name, value in (settings.get("hyper") or {}).items()}
