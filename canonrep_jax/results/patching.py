"""A user's hooks, each an array or a function under an activation's name, as the one hook that a model calls."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.plain import NamedHook
from canonrep_jax.training import hardware
from canonrep_jax.training.hardware import GIB, host_memory

Hooks = Mapping[str, ArrayLike | Callable[[Array], ArrayLike | None]]


def require_activations(names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        listed = ", ".join(dict.fromkeys(known)) or "none"
        raise CanonrepError(f"there is no activation {unknown[0]!r}; there are {listed}")


def _in_place_of(name: str, x: Array, given: Any) -> Array:
    """It may lack leading axes, or have them with a length of 1, as a mean over the inputs has."""
    try:
        replacement = jnp.asarray(given, x.dtype)
    except (TypeError, ValueError):
        raise SettingError("hooks", f"{name} needs an array or a function, not {type(given).__name__}") from None
    try:
        return jnp.broadcast_to(replacement, x.shape)
    except ValueError:
        problem = f"{name} has shape {x.shape}, and cannot be replaced by an array of shape {replacement.shape}"
        raise SettingError("hooks", problem) from None


def named_hook(hooks: Hooks, inputs: tuple[int, ...], replaceable: list[str], sown: list[str]) -> NamedHook:
    """The model sees one axis of inputs. The user's hooks see the `inputs` axes that the tokens came with."""
    require_type("hooks", hooks, Mapping, "a dict from names to arrays or functions")
    require_activations(hooks, [*replaceable, *sown])
    if only_sown := [name for name in hooks if name not in replaceable]:
        problem = f"the model sows {only_sown[0]}, which activations() can read but no hook can reach"
        raise SettingError("hooks", f"{problem}; pass it through a submodule that returns its input")

    def hook(name: str, rows: Array) -> Array:
        if name not in hooks:
            return rows
        x, own = rows.reshape(*inputs, *rows.shape[1:]), hooks[name]
        given = own(x) if callable(own) else own
        return rows if given is None else _in_place_of(name, x, given).reshape(math.prod(inputs), *rows.shape[1:])

    return hook


K = TypeVar("K")
T = TypeVar("T")


def each_row(n: int, compute: Callable[[int], T]) -> Iterator[T]:
    """In order. The first call compiles, and the others then share the cores."""
    yield compute(0)
    with ThreadPoolExecutor(hardware.concurrent_calls(1)) as pool:
        yield from pool.map(lambda a: jax.block_until_ready(compute(a)), range(1, n))


def in_batches(
    compute: Callable[[Any], Mapping[K, Any]], tokens: Int[np.ndarray, "*inputs length"], size: int
) -> dict[K, np.ndarray]:
    """Each of its arrays, with the leading axes of the tokens."""
    inputs = tokens.reshape(-1, tokens.shape[-1])

    def batch(number: int) -> np.ndarray:
        """The last one is filled up with the first inputs."""
        return inputs.take(range(number * size, (number + 1) * size), axis=0, mode="wrap").astype(np.int32)

    shapes = jax.eval_shape(compute, batch(0))
    needed = sum(len(inputs) * x.size // size * x.dtype.itemsize for x in shapes.values())
    if needed > (limit := host_memory()):
        raise CanonrepError(f"these take {needed / GIB:,.0f} GiB, over this machine's {math.floor(limit / GIB)} GiB")
    arrays = {name: np.empty((len(inputs), *x.shape[1:]), x.dtype) for name, x in shapes.items()}
    batches = each_row(math.ceil(len(inputs) / size), lambda number: compute(batch(number)))
    for first, found in zip(range(0, len(inputs), size), batches, strict=True):
        for name, values in found.items():
            arrays[name][first : first + size] = np.asarray(values)[: len(inputs) - first]
    return {name: x.reshape(*tokens.shape[:-1], *x.shape[1:]) for name, x in arrays.items()}
