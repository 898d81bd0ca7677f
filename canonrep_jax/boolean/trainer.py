"""A Boolean condition's seeds, as the `Trainer` that `runs.loop` drives."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from canonrep_jax.boolean import metrics, step
from canonrep_jax.boolean.data import course
from canonrep_jax.boolean.models import MODELS, TwoLayer
from canonrep_jax.boolean.polynomial import support
from canonrep_jax.boolean.setup import Setup
from canonrep_jax.boolean.step import Recipe, Run
from canonrep_jax.runs.history import Arrays
from canonrep_jax.training import hardware
from canonrep_jax.training.lanes import Lanes, take
from canonrep_jax.training.trees import from_arrays, to_arrays


@lru_cache(maxsize=8)
def programs(recipe: Recipe, lanes: Lanes) -> tuple[Any, Any, Any]:
    advance = lanes.jit(partial(step.advance, recipe), donate=(1,))
    return lanes.jit(partial(step.init, recipe)), advance, lanes.jit(partial(step.predict, recipe))


def make_run(setup: Setup, seed: int) -> Run:
    lr = setup.lr * (setup.width if setup.model.startswith("mean_field") else 1)
    stages = np.float32(setup.stage_loss), np.int32(setup.stage_steps)
    return Run(np.uint32(seed), np.float32(lr), *stages, course(setup, seed))


class BooleanTrainer:
    max_steps_per_call = step.MAX_STEPS_PER_CALL

    def __init__(self, setup: Setup) -> None:
        self.setup, self.everyone = setup, range(setup.num_seeds)
        self.lanes = Lanes(1 if hardware.on_cpu() else setup.num_seeds, deterministic=True)
        self.recipe = Recipe(MODELS[setup.model](setup.width), setup.optimizer, setup.batch_size, setup.online)
        self.init, self.train, self.predict = programs(self.recipe, self.lanes)

    def start(self, saved: Sequence[Arrays | None], poll: Callable[[float], None]) -> None:
        lanes = self.lanes
        self.runs = lanes.split([make_run(self.setup, seed) for seed in self.setup.seeds])
        self.initial = lanes.join(list(map(self.init, self.runs)), self.everyone)
        states = [from_arrays(state, self.initial) if state else take(self.initial, i) for i, state in enumerate(saved)]
        self.states, self.yardstick = lanes.split(states), metrics.Yardstick(self.setup)
        self.points = jax.device_put(self.yardstick.points)
        poll(0.5)
        # Compile here, once, and not in every thread.
        self.states[0], _ = self.train(self.runs[0], self.states[0], count=np.int32(0))
        self.predict(self.states[0].params, points=self.points)

    def advance(self, count: int) -> Arrays:
        def advance_lane(lane: int) -> np.ndarray:
            self.states[lane], log = self.train(self.runs[lane], self.states[lane], count=np.int32(count))
            return np.asarray(log)[:, :count]

        return {"loss": self.lanes.join(self.lanes.each(advance_lane, range(len(self.runs))), self.everyone).T}

    def evaluate(self, runs: Sequence[int], poll: Callable[[float], None]) -> Arrays:
        outputs = self.lanes.each(lambda state: np.asarray(self.predict(state.params, points=self.points)), self.states)
        g, state = self.lanes.join(outputs, self.everyone).astype(float), self.lanes.join(self.states, self.everyone)
        with np.errstate(invalid="ignore", over="ignore"):
            row = self.yardstick(g) | {"stage": state.stage}
            if isinstance(self.recipe.model, TwoLayer):
                row |= metrics.first_layer(state.params["w"], self.initial.params["w"], support(self.setup.problem.f))
        diverged = ~np.isfinite(row["test_loss"])
        row = {name: np.where(diverged, np.nan, values.T).T for name, values in row.items()} | {"diverged": diverged}
        return {name: values[list(runs)].astype(float) for name, values in row.items()}

    def weights(self, runs: range) -> Arrays:
        return to_arrays(self.lanes.join([state.params for state in self.states], runs))

    def state(self, runs: range) -> Arrays:
        return to_arrays(self.lanes.join(self.states, runs))
