"""Map a function of one run over many runs, and repeat a step many times in one compiled call.

The runs of one compiled call are stacked along a leading axis, `width` of them `vmap`ped on each device.
An accelerator gets a single wide stack. A CPU gets a stack per run, and works on several at once from threads.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree

from canonrep_jax.training import hardware

T = TypeVar("T")
AnyArray = Any  # of JAX or of NumPy, or only its shape. Inside a compiled function it is JAX's
BY_RUN = PartitionSpec("runs")
MAX_SLICES = 4  # each is a call from Python, and more would gain little

S = TypeVar("S")

# XLA asks the host after every turn of a loop whose length is traced, and a GPU's launches then never overlap.
STEPS_PER_BLOCK = {"cpu": 1, "gpu": 10}


def take(tree: PyTree, index: int) -> PyTree:
    """Return one run's part of a stacked tree."""
    return jax.tree.map(lambda x: x[index], tree)


def stack_trees(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *xs: np.stack(xs), *trees)


@dataclass(frozen=True)
class RunStacks:
    width: int
    devices: int = 1
    deterministic: bool = False
    options: tuple[tuple[str, Any], ...] = ()  # XLA's, in place of the usual ones

    @property
    def size(self) -> int:
        return self.width * self.devices

    @cached_property
    def sharding(self) -> NamedSharding | None:
        if self.devices == 1:
            return None
        return NamedSharding(Mesh(np.array(jax.local_devices()[: self.devices]), "runs"), BY_RUN)

    def group(self, runs: Sequence[T]) -> list[list[T]]:
        """List the runs in each stack. The last stack is filled up with copies of the last run.

        >>> RunStacks(width=2).group("abc")
        [['a', 'b'], ['c', 'c']]
        """
        padded = [*runs, *[runs[-1]] * (-len(runs) % self.size)]
        return [padded[first : first + self.size] for first in range(0, len(padded), self.size)]

    def split(self, trees: Sequence[PyTree]) -> list[PyTree]:
        """Put a tree per run on the devices, as a tree per stack."""
        return [jax.device_put(stack_trees(stack), self.sharding) for stack in self.group(trees)]

    def join(self, stacks: Sequence[PyTree], runs: range) -> PyTree:
        """Bring these runs to the host, as one tree with a leading axis of runs."""
        first, skip = divmod(runs.start, self.size)
        needed = jax.device_get(stacks[first : runs[-1] // self.size + 1])
        return jax.tree.map(lambda *xs: np.concatenate(xs)[skip : skip + len(runs)], *needed)

    def vmap(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """Map `f` over a stack. Positional arguments are per run, and keyword arguments are shared."""

        def on_one_device(args: Any, shared: Any) -> Any:
            if self.width > 1:
                return jax.vmap(lambda *one: f(*one, **shared))(*args)
            # The same thing, without the axis of length 1 that slows XLA's CPU kernels by a quarter.
            return jax.tree.map(lambda x: x[None], f(*take(args, 0), **shared))

        mapped = on_one_device
        if self.sharding:  # each device runs its own part, with no communication
            mesh = self.sharding.mesh
            inputs = (BY_RUN, PartitionSpec())
            mapped = jax.shard_map(on_one_device, mesh=mesh, in_specs=inputs, out_specs=BY_RUN, check_vma=False)
        return lambda *args, **shared: mapped(args, shared)

    def jit(self, f: Callable[..., Any], donate: tuple[int, ...] = ()) -> Any:
        mapped = self.vmap(f)
        mapped.__name__ = getattr(f, "func", f).__name__  # for XLA's logs and the cache's files
        options = hardware.compiler_options(self.deterministic) | dict(self.options)
        return jax.jit(mapped, donate_argnums=donate, compiler_options=options)

    def each(self, work: Callable[..., T], *per_stack: Iterable[Any]) -> list[T]:
        with ThreadPoolExecutor(hardware.concurrent_calls(self.devices)) as pool:
            return list(pool.map(work, *per_stack))

    def in_slices(self, work: Callable[[int, slice], None], stacks: Sequence[int], count: int) -> None:
        """Do `count` steps of work on each stack, in order, and in as many slices as keep all cores busy to the end.

        Five stacks take three rounds on two cores, but their ten halves take five rounds of half the length.
        """
        cores = hardware.concurrent_calls(self.devices)
        slices = min(cores // math.gcd(cores, len(stacks)), count, MAX_SLICES) if len(stacks) > cores else 1
        bounds = [count * i // slices for i in range(slices + 1)]

        def after(earlier: Future[None] | None, stack: int, steps: slice) -> None:
            if earlier:
                earlier.result()
            work(stack, steps)

        latest: dict[int, Future[None]] = {}
        with ThreadPoolExecutor(cores) as pool:
            for (start, stop), stack in itertools.product(itertools.pairwise(bounds), stacks):
                latest[stack] = pool.submit(after, latest.get(stack), stack, slice(start, stop))
        for future in latest.values():
            future.result()


def repeat(
    step: Callable[[S], tuple[S, Float[Array, " metrics"]]],
    state: S,
    count: Int[Array, ""],
    log_shape: tuple[int, int],
    block: int,
) -> tuple[S, Float[Array, "steps metrics"]]:
    """Take `count` steps, and log each one's metrics in a row. The rows after those mean nothing.

    The count is traced, so every call runs the very same program, and a run does not depend on where its calls end.
    The steps come in blocks of a fixed length, and those of the last block that are too many change nothing.
    """
    steps, metrics = log_shape

    def step_if_due(state: S, number: Int[Array, ""]) -> tuple[S, Float[Array, " metrics"]]:
        after, row = step(state)
        return jax.tree.map(lambda new, old: jnp.where(number < count, new, old), after, state), row

    def take_block(i: Int[Array, ""], carry: tuple[S, Array]) -> tuple[S, Array]:
        state, log = carry
        state, rows = step(state) if block == 1 else jax.lax.scan(step_if_due, state, i * block + jnp.arange(block))
        here = jnp.arange(len(log))[:, None, None] == i  # indexing would be a scatter, which a GPU does slowly
        return state, jnp.where(here, rows.reshape(1, block, metrics), log)

    log = jnp.zeros((steps // block, block, metrics), jnp.float32)
    state, log = jax.lax.fori_loop(0, (count + block - 1) // block, take_block, (state, log))
    return state, log.reshape(log_shape)
