"""The plain data in a PyTorch checkpoint that also holds objects, such as a config. None of their code is run."""

import re
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

LIKE_A_DICT = re.compile(r".*(dict|munch|bunch)", re.I)  # such as defaultdict and EasyDict


class StandIn:
    """It takes the place of a class or a function that a pickle names, and only keeps what it is given."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class NumpyArray(StandIn):
    """Its state has the shape, the type, the order and the bytes."""


class NumpyScalar(StandIn):
    """Its arguments are the type and the bytes."""


def _empty_dict(*_: Any) -> OrderedDict[Any, Any]:
    return OrderedDict()


class DictStandIn(StandIn):
    """PyTorch sets items only in the standard library's dicts, so it makes one of those."""

    __new__ = _empty_dict  # type: ignore[assignment]


def _stand_in(name: str) -> type[StandIn]:
    if LIKE_A_DICT.fullmatch(name):
        return DictStandIn
    of_numpy = {"_reconstruct": NumpyArray, "scalar": NumpyScalar} if name.startswith("numpy.") else {}
    return of_numpy.get(name.rpartition(".")[2], StandIn)


def _numbers(dtype: StandIn, data: Any) -> np.ndarray | None:
    code, byte_order = dtype.args[0], dtype.state[1]
    return np.frombuffer(data, byte_order + code) if code[0] in "biufU" and isinstance(data, bytes) else None


def _attributes(value: Any) -> Mapping[Any, Any] | None:
    """Of a config, or the stand-in of any object. A PyTorch module gives its state dict and its config."""
    if isinstance(value, StandIn):
        attributes = value.state
    elif isinstance(value, Namespace | SimpleNamespace) or is_dataclass(value) or hasattr(value, "state_dict"):
        attributes = getattr(value, "__dict__", None)
    else:
        return None
    if not isinstance(attributes, Mapping):
        return None
    if "_modules" not in attributes:
        return attributes
    configs = {name: attributes[name] for name in ("cfg", "config") if name in attributes}
    return {**configs, **attributes["_parameters"], **attributes["_buffers"], **attributes["_modules"]}


def plain(content: Any) -> Any:
    """As dicts, lists and arrays. An object becomes the dict of its attributes, and a stand-in with none is None."""
    done: dict[int, Any] = {}

    def once(value: Any) -> Any:
        if isinstance(value, int | float | str):
            return value
        if id(value) not in done:
            done[id(value)] = None  # for whatever refers back to it
            done[id(value)] = converted(value)
        return done[id(value)]

    def converted(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(once, value))
        if isinstance(value, NumpyArray):
            _, shape, dtype, by_columns, data = value.state
            numbers = _numbers(dtype, data)
            return None if numbers is None else numbers.reshape(shape, order="F" if by_columns else "C")
        if isinstance(value, NumpyScalar):
            numbers = _numbers(*value.args)
            return None if numbers is None else numbers[0]
        items = value if isinstance(value, dict) else _attributes(value)
        if items is not None:
            return {name: once(item) for name, item in items.items()}
        return None if isinstance(value, StandIn) else value

    return once(content)


def load(path: Path) -> Any:
    import torch

    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return plain(torch.load(path, map_location="cpu", weights_only=True))
