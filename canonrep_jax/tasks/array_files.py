"""Arrays from NumPy, JAX and PyTorch, and from the files that they and safetensors write."""

import pickle
import re
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, SettingError, require_extra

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


OF_TORCH = (".pt", ".pth", ".bin", ".ckpt", ".tar")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz", *OF_TORCH, ".safetensors")


def is_array(value: Any) -> bool:
    """Of NumPy, JAX, PyTorch or pandas, or nested lists."""
    return isinstance(value, list | tuple) or hasattr(value, "__array__")


def as_numpy(name: str, array: Any) -> np.ndarray:
    """From NumPy, JAX or PyTorch, without a copy where that is possible."""
    if hasattr(array, "detach"):
        narrow = array.is_floating_point() and array.element_size() < 4  # NumPy has no bfloat16
        array = (array.float() if narrow else array).numpy(force=True)
    array = parsing.named(name, np.asarray, array)
    if not np.can_cast(array.dtype, np.float64):
        raise SettingError(name, f"it holds {array.dtype}, not real numbers; save bfloat16 as float32")
    return array


def _read(setting: str, path: Path) -> Any:
    if path.suffix.lower() in OF_TORCH:
        require_extra(setting, "torch")
        return load(path)
    if path.suffix.lower() == ".safetensors":
        from safetensors.numpy import load_file

        return load_file(path)
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with np.load(path) as archive:
                return dict(archive)
    return np.lib.format.open_memmap(path, "r")  # which may be larger than the memory


def read_content(setting: str, path: Path) -> Any:
    """An array, or dicts and lists of them. `setting` is what an error is blamed on."""
    import flax  # noqa: F401  (it teaches NumPy bfloat16)

    try:
        return _read(setting, path)
    except CanonrepError:
        raise
    except OSError as error:
        raise SettingError(setting, f"cannot read {path}: {error.strerror or error}") from None
    except pickle.UnpicklingError:
        problem = "it is damaged, or holds objects that only running its code could make; save plain tensors"
        raise SettingError(setting, f"cannot read {path}: {problem}") from None
    except Exception as error:  # each library has its own for a damaged file
        cause = str(error).partition("\n")[0].partition(". ")[0]
        kinds = ".npy, .npz, .pt or .safetensors"
        raise SettingError(setting, f"{path} is no whole array of numbers in a {kinds} file ({cause})") from None


def by_name(content: Any) -> dict[str, Any]:
    """All that nested dicts hold, by their keys joined with dots. Anything but a dict has an empty name."""
    if not isinstance(content, Mapping):
        return {"": content}
    from flax.traverse_util import flatten_dict  # and so JAX

    return {".".join(map(str, name)): value for name, value in flatten_dict(dict(content)).items()}


def read_array(setting: str, path: Path, names: Sequence[str], only_these: bool = False) -> Any:
    """The array with the first of these names, or else the file's only one."""
    arrays = {name: x for name, x in by_name(read_content(setting, path)).items() if getattr(x, "ndim", 0)}
    if name := next((name for name in names if name in arrays), None):
        return arrays[name]
    if len(arrays) == 1 and not only_these:
        return next(iter(arrays.values()))
    held = ", ".join(name or "one with no name" for name in list(arrays)[:20]) or "none"
    raise SettingError(setting, f"{path} has no array called {names[0]}; it has {held}")
