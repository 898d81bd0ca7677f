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

OF_TORCH = (".pt", ".pth", ".bin", ".ckpt", ".tar")
LIKE_A_DICT = re.compile(r".*(dict|munch|bunch)", re.I)  # such as defaultdict and EasyDict


class StandIn:
    """Takes the place of a class or a function that a pickle names, and runs none of its code."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: object) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None:
        self.state = state


class NumpyArray(StandIn):
    """A pickled array. Its state has the shape, the type, the order and the bytes."""


class NumpyScalar(StandIn):
    """A pickled scalar. Its arguments are the type and the bytes."""


class DictStandIn(StandIn):
    """Makes an OrderedDict, since PyTorch sets items only in the standard library's dicts."""

    def __new__(cls, *_: object) -> OrderedDict[object, object]:  # type: ignore[misc]
        return OrderedDict()


def _stand_in(name: str) -> type[StandIn]:
    if LIKE_A_DICT.fullmatch(name):
        return DictStandIn
    of_numpy = {"_reconstruct": NumpyArray, "scalar": NumpyScalar} if name.startswith("numpy.") else {}
    return of_numpy.get(name.rpartition(".")[2], StandIn)


def _numbers(dtype: StandIn, data: object) -> np.ndarray | None:
    code, byte_order = dtype.args[0], dtype.state[1]
    return np.frombuffer(data, byte_order + code) if code[0] in "biufU" and isinstance(data, bytes) else None


def _attributes(value: object) -> Mapping[Any, Any] | None:
    """Return the attributes of a config or a stand-in, or a PyTorch module's weights and config."""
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


def plain(content: object) -> Any:
    """Convert to dicts, lists and arrays. An object becomes the dict of its attributes, or None."""
    done: dict[int, object] = {}

    def once(value: object) -> object:
        if isinstance(value, int | float | str):
            return value
        if id(value) not in done:
            done[id(value)] = None  # for whatever refers back to it
            done[id(value)] = converted(value)
        return done[id(value)]

    def converted(value: object) -> object:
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


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz", *OF_TORCH, ".safetensors")


def is_array(value: object) -> bool:
    """Say whether a value is an array of NumPy, JAX, PyTorch or pandas, or nested lists."""
    return isinstance(value, list | tuple) or hasattr(value, "__array__")


def real_array(array: Any) -> np.ndarray:
    """Convert an array of NumPy, JAX or PyTorch to NumPy's, without a copy if possible."""
    if hasattr(array, "detach"):
        narrow = array.is_floating_point() and array.element_size() < 4  # NumPy has no bfloat16
        array = (array.float() if narrow else array).numpy(force=True)
    array = np.asarray(array)
    if not np.can_cast(array.dtype, np.float64):
        raise ValueError(f"it holds {array.dtype}, not real numbers; save bfloat16 as float32")
    return array


def as_numpy(name: str, array: object) -> np.ndarray:
    """Convert an array as `real_array` does, and blame any error on the setting `name`."""
    return parsing.named(name, real_array, array)


def _read(setting: str, path: Path) -> Any:
    if path.suffix.lower() in OF_TORCH:
        require_extra(setting, "torch")
        import torch

        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
            return plain(torch.load(path, map_location="cpu", weights_only=True))
    if path.suffix.lower() == ".safetensors":
        import flax  # noqa: F401  (it teaches NumPy bfloat16)
        from safetensors.numpy import load_file

        return load_file(path)
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with np.load(path) as archive:
                return dict(archive)
    return np.lib.format.open_memmap(path, "r")  # which may be larger than the memory


def read_content(setting: str, path: Path) -> Any:
    """Read a file's array, or its dicts and lists of arrays. Errors are blamed on `setting`."""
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


def arrays_in(content: object) -> dict[str, Any]:
    """Return the arrays and lists in nested dicts, by their dotted keys. A lone array has the key ""."""
    flat = {(): content}
    if isinstance(content, Mapping):
        from flax.traverse_util import flatten_dict  # which imports JAX

        flat = flatten_dict(dict(content))
    return {".".join(map(str, key)): x for key, x in flat.items() if is_array(x) and getattr(x, "ndim", None) != 0}


def read_array(setting: str, path: Path, names: Sequence[str], only_these: bool = False) -> Any:
    """Read the array that has the first of these names, or else the file's only array."""
    arrays = {name: x for name, x in arrays_in(read_content(setting, path)).items() if hasattr(x, "ndim")}
    if name := next((name for name in names if name in arrays), None):
        return arrays[name]
    if len(arrays) == 1 and not only_these:
        return next(iter(arrays.values()))
    held = ", ".join(name or "one with no name" for name in list(arrays)[:20]) or "none"
    raise SettingError(setting, f"{path} has no array called {names[0]}; it has {held}")
