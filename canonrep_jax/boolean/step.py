"""One run's training step on the square loss. `RunStacks` maps it over seeds."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from canonrep_jax.boolean.data import Curriculum
from canonrep_jax.boolean.models import Inputs, characters
from canonrep_jax.compute.loops import repeat

MAX_STEPS_PER_CALL = 5000
MEMORY = 50  # steps that the recent loss averages over
CHUNK = 1024  # points that are predicted at once
OPTIMIZERS = {"sgd": optax.sgd, "momentum": partial(optax.sgd, momentum=0.99), "adam": optax.adam}


class RunInputs(NamedTuple):
    """What is traced, and stays the same while a run trains."""

    seed: Any
    lr: Any
    stage_loss: Any
    stage_steps: Any
    course: Curriculum


class State(NamedTuple):
    step: Any
    params: Any
    opt_state: Any
    stage: Any
    stage_began: Any
    recent_loss: Any


@dataclass(frozen=True)
class StepDefinition:
    model: nn.Module
    optimizer: str
    batch_size: int
    online: bool
    steps_per_block: int = 1  # of the compiled loop


def keys(run: RunInputs) -> Array:
    """For the initial weights, and for the batches."""
    return jax.random.split(jax.random.key(run.seed, impl="threefry2x32"))


def init(definition: StepDefinition, run: RunInputs) -> State:
    params = definition.model.init(keys(run)[0], run.course.points[:1].astype(jnp.float32))["params"]
    zero = jnp.zeros((), jnp.int32)
    opt_state = OPTIMIZERS[definition.optimizer](run.lr).init(params)
    first_stage = jnp.sum(run.course.sizes == 0, dtype=jnp.int32)
    return State(zero, params, opt_state, first_stage, zero, jnp.float32(0))


def outputs(definition: StepDefinition, params: Any, x: Inputs) -> Float[Array, " batch"]:
    """A model may give them as a column."""
    return jnp.reshape(jnp.asarray(definition.model.apply({"params": params}, x)), len(x))


def draw(definition: StepDefinition, run: RunInputs, state: State) -> Inputs:
    key, (points, sizes, _, _) = jax.random.fold_in(keys(run)[1], state.step), run.course
    if definition.online:
        return jax.random.rademacher(key, (definition.batch_size, points.shape[1]), jnp.float32)
    return points[jax.random.randint(key, (definition.batch_size,), 0, sizes[state.stage])].astype(jnp.float32)


def step(definition: StepDefinition, run: RunInputs, state: State) -> tuple[State, Float[Array, ""]]:
    """A gradient step on half the mean square error, and then to the curriculum's next stage if this one is over."""
    x = draw(definition, run, state)
    y = characters(x, run.course.monomials) @ run.course.coefficients[state.stage]
    half, grads = jax.value_and_grad(lambda p: optax.l2_loss(outputs(definition, p, x), y).mean())(state.params)
    updates, opt_state = OPTIMIZERS[definition.optimizer](run.lr).update(grads, state.opt_state)

    age = state.step + 1 - state.stage_began
    recent = state.recent_loss + (2 * half - state.recent_loss) / jnp.minimum(age, MEMORY)
    over = ((recent < run.stage_loss) & (age >= MEMORY)) | (age >= run.stage_steps)
    over &= state.stage + 1 < len(run.course.sizes)
    began = jnp.where(over, state.step + 1, state.stage_began)
    params = optax.apply_updates(state.params, updates)
    return State(state.step + 1, params, opt_state, state.stage + over, began, recent), 2 * half


def advance(
    definition: StepDefinition, run: RunInputs, state: State, count: Int[Array, ""]
) -> tuple[State, Float[Array, " steps"]]:
    def logged_step(state: State) -> tuple[State, Float[Array, " 1"]]:
        state, loss = step(definition, run, state)
        return state, loss[None]

    with jax.default_matmul_precision("highest"):
        state, log = repeat(logged_step, state, count, (MAX_STEPS_PER_CALL, 1), definition.steps_per_block)
    return state, log[:, 0]


def predict(definition: StepDefinition, params: Any, points: Int[Array, "points d"]) -> Float[Array, " points"]:
    count, d = points.shape
    size = min(CHUNK, count)
    padded = jnp.pad(points.astype(jnp.float32), ((0, -count % size), (0, 0)), constant_values=1)
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(partial(outputs, definition, params), padded.reshape(-1, size, d)).reshape(-1)[:count]
