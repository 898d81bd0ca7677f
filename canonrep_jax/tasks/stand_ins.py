"""The plain data in a PyTorch checkpoint that also holds objects, such as a config. None of their code is run."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np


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


def _stand_in(name: str) -> type[StandIn]:
    of_numpy = {"_reconstruct": NumpyArray, "scalar": NumpyScalar} if name.startswith("numpy.") else {}
    return of_numpy.get(name.rpartition(".")[2], StandIn)


def _numbers(dtype: StandIn, data: Any) -> np.ndarray | None:
    code, byte_order = dtype.args[0], dtype.state[1]
    return np.frombuffer(data, byte_order + code) if code[0] in "biuf" and isinstance(data, bytes) else None


def _plain(value: Any) -> Any:
    """With NumPy's numbers read from their bytes, and None for any other object."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, NumpyArray):
        _, shape, dtype, by_columns, data = value.state
        numbers = _numbers(dtype, data)
        return None if numbers is None else numbers.reshape(shape, order="F" if by_columns else "C")
    if isinstance(value, NumpyScalar):
        numbers = _numbers(*value.args)
        return None if numbers is None else numbers[0]
    return None if isinstance(value, StandIn) else value


def load(path: Path) -> Any:
    import torch

    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return _plain(torch.load(path, map_location="cpu", weights_only=True))
