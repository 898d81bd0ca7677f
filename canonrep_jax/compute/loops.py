"""Many steps in one compiled call, in the form that each device is fastest at."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

S = TypeVar("S")

# XLA asks the host after every turn of a loop whose length is traced, and a GPU's launches then never overlap.
STEPS_PER_BLOCK = {"cpu": 1, "gpu": 10}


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
