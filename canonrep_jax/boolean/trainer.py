"""One Boolean run's training step on the square loss, and the trainer that maps it over seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from canonrep_jax.boolean import data
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.data import Curriculum, course
from canonrep_jax.boolean.models import MODELS, Inputs, TwoLayer, characters
from canonrep_jax.boolean.polynomial import support
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.manifest import Fingerprint
from canonrep_jax.models.roles import from_arrays, to_arrays
from canonrep_jax.training import hardware
from canonrep_jax.training.custom_model import blame, fingerprint_model, imported, require
from canonrep_jax.training.stacks import STEPS_PER_BLOCK, RunStacks, repeat, take
from canonrep_jax.training.trainer import Trainer

MAX_STEPS_PER_CALL = 5000
MEMORY = 50  # steps that the recent loss averages over
CHUNK = 1024  # points that are predicted at once
NO_LIMIT = np.iinfo(np.int32).max  # on the steps of a stage
OPTIMIZERS = {"sgd": optax.sgd, "momentum": partial(optax.sgd, momentum=0.99), "adam": optax.adam}


class RunInputs(NamedTuple):
    """What is traced, and stays the same while a run trains."""

    seed: Int[ArrayLike, ""]
    lr: Float[ArrayLike, ""]
    stage_loss: Float[ArrayLike, ""]
    stage_steps: Int[ArrayLike, ""]
    course: Curriculum


class State(NamedTuple):
    step: Int[Array, ""]
    params: PyTree
    opt_state: PyTree
    stage: Int[Array, ""]
    stage_began: Int[Array, ""]
    recent_loss: Float[Array, ""]


@dataclass(frozen=True)
class StepDefinition:
    model: nn.Module
    optimizer: str
    batch_size: int
    online: bool
    steps_per_block: int = 1  # of the compiled loop


def keys(run: RunInputs) -> Array:
    """Derive a key for the initial weights, and one for the batches."""
    return jax.random.split(jax.random.key(run.seed, impl="threefry2x32"))


def init(definition: StepDefinition, run: RunInputs) -> State:
    params = definition.model.init(keys(run)[0], run.course.points[:1].astype(jnp.float32))["params"]
    zero = jnp.zeros((), jnp.int32)
    opt_state = OPTIMIZERS[definition.optimizer](run.lr).init(params)
    first_stage = jnp.sum(run.course.sizes == 0, dtype=jnp.int32)
    return State(zero, params, opt_state, first_stage, zero, jnp.float32(0))


def outputs(definition: StepDefinition, params: PyTree, x: Inputs) -> Float[Array, " batch"]:
    """Apply the model, which may give its outputs as a column."""
    return jnp.reshape(jnp.asarray(definition.model.apply({"params": params}, x)), len(x))


def draw(definition: StepDefinition, run: RunInputs, state: State) -> Inputs:
    key = jax.random.fold_in(keys(run)[1], state.step)
    points, sizes, _, _ = run.course
    if definition.online:
        return jax.random.rademacher(key, (definition.batch_size, points.shape[1]), jnp.float32)
    return points[jax.random.randint(key, (definition.batch_size,), 0, sizes[state.stage])].astype(jnp.float32)


def step(definition: StepDefinition, run: RunInputs, state: State) -> tuple[State, Float[Array, ""]]:
    """Take a step on half the mean square error, and begin the next stage if this one is over."""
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


def predict(definition: StepDefinition, params: PyTree, points: Int[Array, "points d"]) -> Float[Array, " points"]:
    count, d = points.shape
    size = min(CHUNK, count)
    padded = jnp.pad(points.astype(jnp.float32), ((0, -count % size), (0, 0)), constant_values=1)
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(partial(outputs, definition, params), padded.reshape(-1, size, d)).reshape(-1)[:count]


@lru_cache(maxsize=8)
def programs(definition: StepDefinition, stacks: RunStacks) -> tuple[Callable, Callable, Callable]:
    """Compile `init`, `advance` and `predict` for a stack of seeds."""
    train = stacks.jit(partial(advance, definition), donate=(1,))
    return stacks.jit(partial(init, definition)), train, stacks.jit(partial(predict, definition))


def load_model(given: object, config: BooleanConfig) -> tuple[nn.Module, Fingerprint]:
    """Check and fingerprint the user's model: a module, its class or the import path of either."""
    model, size = imported("model", given), config.batch_size

    def use(key: jax.Array, x: Inputs) -> PyTree:
        variables = model.init(key, x)
        require("model", set(variables) == {"params"}, "it must have params, and no other variables")
        return model.apply(variables, x)

    def apply(given: PyTree) -> PyTree:
        return model.apply({"params": given["params"]}, given["inputs"])

    key = jax.eval_shape(jax.random.key, 0)
    points = jax.ShapeDtypeStruct((size, config.d), "float32")
    with blame("model", "applying it to points [batch, d]"):
        model = model if isinstance(model, nn.Module) else model()
        y = jax.eval_shape(use, key, points)
        require("model", y.shape in [(size,), (size, 1)], f"it must give one number for each point, not {y.shape}")
        return model, fingerprint_model(use, apply, jax.eval_shape(model.init, key, points)["params"], points)


def run_inputs(config: BooleanConfig, seed: int) -> RunInputs:
    lr = config.lr * (config.width if config.model.startswith("mean_field") else 1)
    stages = np.float32(config.stage_loss), np.int32(config.stage_steps or NO_LIMIT)
    return RunInputs(np.uint32(seed), np.float32(lr), *stages, course(config, seed))


class BooleanTrainer(Trainer):
    """The `Trainer` of one Boolean config's seeds."""

    max_steps_per_call = MAX_STEPS_PER_CALL

    def __init__(self, config: BooleanConfig, own_model: nn.Module | None = None) -> None:
        self.config = config
        self.everyone = range(config.num_seeds)
        self.stacks = RunStacks(1 if hardware.on_cpu() else config.num_seeds, deterministic=True)
        model = MODELS[config.model](config.width) if own_model is None else own_model
        self.steps_per_block = STEPS_PER_BLOCK[hardware.layout()]
        self.definition = StepDefinition(
            model, config.optimizer, config.batch_size, config.online, self.steps_per_block
        )
        compiled = programs if own_model is None else programs.__wrapped__  # the user's code may have changed
        self.init, self.train, self.predict = compiled(self.definition, self.stacks)

    def start(self, saved: Sequence[Arrays | None], poll: Callable[[float], None]) -> None:
        stacks = self.stacks
        self.runs = stacks.split([run_inputs(self.config, seed) for seed in self.config.seeds])
        self.initial = stacks.join(list(map(self.init, self.runs)), self.everyone)
        states = [from_arrays(state, self.initial) if state else take(self.initial, i) for i, state in enumerate(saved)]
        self.states = stacks.split(states)
        self.measurer = data.Measurer(self.config)
        self.points = jax.device_put(self.measurer.points)
        self.samples = stacks.split(self.measurer.samples) if self.measurer.samples else []
        poll(0.5)
        # Compile here, once, and not in every thread.
        self.states[0], _ = self.train(self.runs[0], self.states[0], count=np.int32(0))
        self._predict(0)

    def _predict(self, stack: int) -> list[np.ndarray]:
        """Compute a stack's outputs on the evaluation points, and on its samples if it has any."""
        params = self.states[stack].params
        found = [self.predict(params, points=self.points)]
        if self.samples:
            found.append(self.predict(params, self.samples[stack]))
        return jax.device_get(found)

    def advance(self, count: int) -> Arrays:
        def advance_stack(stack: int) -> np.ndarray:
            self.states[stack], log = self.train(self.runs[stack], self.states[stack], count=np.int32(count))
            return np.asarray(log)[:, :count]

        return {"loss": self.stacks.join(self.stacks.each(advance_stack, range(len(self.runs))), self.everyone).T}

    def evaluate(self, runs: Sequence[int], poll: Callable[[float], None]) -> Arrays:
        by_stack = self.stacks.each(self._predict, range(len(self.states)))
        predicted = [x.astype(float) for x in self.stacks.join(by_stack, self.everyone)]
        state = self.stacks.join(self.states, self.everyone)
        with np.errstate(invalid="ignore", over="ignore"):
            row = self.measurer(*predicted) | {"stage": state.stage}
            if isinstance(self.definition.model, TwoLayer):
                row |= data.first_layer(state.params["w"], self.initial.params["w"], support(self.config.problem.f))
        diverged = ~np.isfinite(row["cube_loss"])
        row = {name: np.where(diverged, np.nan, values.T).T for name, values in row.items()} | {"diverged": diverged}
        return {name: values[list(runs)].astype(float) for name, values in row.items()}

    def weights(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join([state.params for state in self.states], runs))

    def state(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join(self.states, runs))
