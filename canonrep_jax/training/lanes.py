"""Map a function of one run over many runs.

A lane is `width` runs, stacked and `vmap`ped in one compiled call. An accelerator gets a single lane that holds
all runs. A CPU gets a lane per run, and works on several at once from threads.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from canonrep_jax.training import hardware

T = TypeVar("T")


def take(tree: Any, index: int) -> Any:
    """One run's part of a stacked tree."""
    return jax.tree.map(lambda x: x[index], tree)


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *xs: np.stack(xs), *trees)


@dataclass(frozen=True)
class Lanes:
    runs: int
    width: int
    deterministic: bool = False

    def __len__(self) -> int:
        return -(-self.runs // self.width)

    def members(self, lane: int) -> list[int]:
        """The runs in a lane. The last lane is filled up with copies of the last run."""
        return [min(run, self.runs - 1) for run in range(lane * self.width, (lane + 1) * self.width)]

    def split(self, per_run: Callable[[int], Any]) -> list[Any]:
        """Put each lane's runs on the device."""
        return [jax.device_put(stack([per_run(i) for i in self.members(lane)])) for lane in range(len(self))]

    def join(self, lanes: Sequence[Any]) -> Any:
        """Bring the lanes to the host, as one tree with a leading axis of runs."""
        return jax.tree.map(lambda *xs: np.concatenate(xs)[: self.runs], *jax.device_get(lanes))

    def vmap(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f` over a lane. Positional arguments are per run; keyword arguments are shared."""

        def mapped(*args: Any, **shared: Any) -> Any:
            if self.width > 1:
                return jax.vmap(lambda *one: f(*one, **shared))(*args)
            # The same thing, without the axis of length 1 that slows XLA's CPU kernels by a quarter.
            return jax.tree.map(lambda x: x[None], f(*take(args, 0), **shared))

        return mapped

    def jit(self, f: Callable[..., Any], donate: tuple[int, ...] = ()) -> Any:
        return jax.jit(
            self.vmap(f), donate_argnums=donate, compiler_options=hardware.compiler_options(self.deterministic)
        )

    def each(self, work: Callable[..., T], *per_lane: Iterable[Any]) -> list[T]:
        with ThreadPoolExecutor(hardware.concurrent_calls(len(self))) as pool:
            return list(pool.map(work, *per_lane))


def compile_in_background(lowered: jax.stages.Lowered, **options: Any) -> Future[Any]:
    """Programs compile side by side, on daemon threads, so that Ctrl-C does not have to wait for them."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(lowered.compile(options or None))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
