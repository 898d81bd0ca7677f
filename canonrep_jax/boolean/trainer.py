"""A Boolean condition's seeds, as the `Trainer` that `runs.loop` drives."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from canonrep_jax.boolean import metrics, step
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.data import course
from canonrep_jax.boolean.models import MODELS, TwoLayer
from canonrep_jax.boolean.polynomial import support
from canonrep_jax.boolean.step import RunInputs, StepDefinition
from canonrep_jax.compute import hardware
from canonrep_jax.compute.fingerprints import Fingerprint, trace
from canonrep_jax.compute.loops import STEPS_PER_BLOCK
from canonrep_jax.compute.stacks import RunStacks, take
from canonrep_jax.compute.trees import from_arrays, to_arrays
from canonrep_jax.models.custom import blame, imported, probe_model, require
from canonrep_jax.runs.history import Arrays

NO_LIMIT = np.iinfo(np.int32).max  # on the steps of a stage


@lru_cache(maxsize=8)
def programs(definition: StepDefinition, stacks: RunStacks) -> tuple[Any, Any, Any]:
    advance = stacks.jit(partial(step.advance, definition), donate=(1,))
    return stacks.jit(partial(step.init, definition)), advance, stacks.jit(partial(step.predict, definition))


def load_model(given: Any, config: BooleanConfig) -> tuple[nn.Module, Fingerprint]:
    """The user's own, from a module, its class or the import path of either, and its fingerprint."""
    model, size = imported("model", given), config.batch_size

    def use(key: jax.Array, x: jax.Array) -> Any:
        variables = model.init(key, x)
        require("model", set(variables) == {"params"}, "it must have params, and no other variables")
        return model.apply(variables, x)

    with blame("model", "applying it to points [batch, d]"):
        model = model if isinstance(model, nn.Module) else model()
        fingerprint, y = trace(
            use, jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((size, config.d), "float32")
        )
        require("model", y.shape in [(size,), (size, 1)], f"it must give one number for each point, not {y.shape}")

    def points(rows: int) -> np.ndarray:
        return np.random.RandomState(0).choice([-1, 1], (rows, config.d)).astype(np.float32)

    return model, fingerprint | probe_model(model, points, size, takes_train=False)


def run_inputs(config: BooleanConfig, seed: int) -> RunInputs:
    lr = config.lr * (config.width if config.model.startswith("mean_field") else 1)
    stages = np.float32(config.stage_loss), np.int32(config.stage_steps or NO_LIMIT)
    return RunInputs(np.uint32(seed), np.float32(lr), *stages, course(config, seed))


class BooleanTrainer:
    max_steps_per_call = step.MAX_STEPS_PER_CALL

    def __init__(self, config: BooleanConfig, own_model: nn.Module | None = None) -> None:
        self.config, self.everyone = config, range(config.num_seeds)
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
        self.states, self.measurer = stacks.split(states), metrics.Measurer(self.config)
        self.points = jax.device_put(self.measurer.points)
        self.samples = stacks.split(self.measurer.samples) if self.measurer.samples else []
        poll(0.5)
        # Compile here, once, and not in every thread.
        self.states[0], _ = self.train(self.runs[0], self.states[0], count=np.int32(0))
        self._on_points(0)
        if self.samples:
            self._on_samples(0)

    def _on_points(self, stack: int) -> np.ndarray:
        return np.asarray(self.predict(self.states[stack].params, points=self.points))

    def _on_samples(self, stack: int) -> np.ndarray:
        return np.asarray(self.predict(self.states[stack].params, self.samples[stack]))

    def _outputs(self, of_stack: Callable[[int], np.ndarray]) -> metrics.Outputs:
        outputs = self.stacks.each(of_stack, range(len(self.states)))
        return self.stacks.join(outputs, self.everyone).astype(float)

    def advance(self, count: int) -> Arrays:
        def advance_stack(stack: int) -> np.ndarray:
            self.states[stack], log = self.train(self.runs[stack], self.states[stack], count=np.int32(count))
            return np.asarray(log)[:, :count]

        return {"loss": self.stacks.join(self.stacks.each(advance_stack, range(len(self.runs))), self.everyone).T}

    def evaluate(self, runs: Sequence[int], poll: Callable[[float], None]) -> Arrays:
        g = self._outputs(self._on_points)
        on_samples = self._outputs(self._on_samples) if self.samples else None
        state = self.stacks.join(self.states, self.everyone)
        with np.errstate(invalid="ignore", over="ignore"):
            row = self.measurer(g, on_samples) | {"stage": state.stage}
            if isinstance(self.definition.model, TwoLayer):
                row |= metrics.first_layer(state.params["w"], self.initial.params["w"], support(self.config.problem.f))
        diverged = ~np.isfinite(row["cube_loss"])
        row = {name: np.where(diverged, np.nan, values.T).T for name, values in row.items()} | {"diverged": diverged}
        return {name: values[list(runs)].astype(float) for name, values in row.items()}

    def weights(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join([state.params for state in self.states], runs))

    def state(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join(self.states, runs))
