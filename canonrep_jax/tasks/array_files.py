"""Arrays from NumPy, JAX and PyTorch, and from the files that they and safetensors write. No pickled code is run."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, SettingError, require_extra
from canonrep_jax.tasks import stand_ins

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
        return stand_ins.load(path)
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
