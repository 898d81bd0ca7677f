"""A function of tokens on many inputs, a batch at a time, so that only its results have to fit in memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Int

from canonrep_jax.compute import hardware
from canonrep_jax.compute.memory import GIB, host_memory
from canonrep_jax.errors import CanonrepError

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
