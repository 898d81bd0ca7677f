"""The transformer's trainer: it holds the runs on the device, and calls the compiled programs on them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import jax
import numpy as np

from canonrep_jax.config import Config
from canonrep_jax.runs.history import Arrays
from canonrep_jax.tasks import Task
from canonrep_jax.training import hardware
from canonrep_jax.training.evaluate import Evaluator, apply_chunk, num_chunks, tally_chunk
from canonrep_jax.training.job import make_run
from canonrep_jax.training.lanes import Lanes, compile_in_background, take
from canonrep_jax.training.step import MAX_STEPS_PER_CALL, Info, Recipe, Run, State, advance, init
from canonrep_jax.training.trees import from_arrays, to_arrays, unwrap_keys, wrap_keys


class BaseTrainer(ABC):
    """What the backends share: the runs, their initial weights and their evaluation. See `runs.loop.Trainer`."""

    max_steps_per_call = MAX_STEPS_PER_CALL
    device = staticmethod(hardware.describe_device)
    fastest_dtype = staticmethod(hardware.fastest_dtype)

    def __init__(self, config: Config, task: Task, recipe: Recipe) -> None:
        self.config, self.task, self.recipe = config, task, recipe
        self.lanes = Lanes(config.num_seeds, config.vmap_width or config.num_seeds, config.deterministic)
        self.chunks = num_chunks(task.n, self.lanes.width)
        self.diverged = np.zeros(config.num_seeds, bool)

    def start(self, saved: Arrays | None, poll: Callable[[float], None]) -> None:
        config, recipe, lanes = self.config, self.recipe, self.lanes
        self.runs = lanes.split(lambda i: make_run(config, self.task, config.seeds[i]))
        run = self.runs[0]
        initializer = lanes.jit(partial(init, recipe)).lower(run)
        shapes = initializer.out_info
        # It runs once, so optimizing it would take longer than it saves.
        jobs = {} if saved else {"init": compile_in_background(initializer, xla_backend_optimization_level=0)}
        jobs |= self.compile_step(run, shapes)
        poll(0)
        applier = lanes.jit(partial(apply_chunk, recipe, self.chunks)).lower(run, shapes.params, chunk=np.int32(0))
        tallier = lanes.jit(partial(tally_chunk, self.chunks)).lower(
            run, applier.out_info[0], run.subspace, chunk=np.int32(0)
        )
        jobs |= {"apply": compile_in_background(applier), "tally": compile_in_background(tallier)}
        while pending := wait(jobs.values(), timeout=0.2).not_done:
            poll(1 - len(pending) / len(jobs))

        self.programs = {name: job.result() for name, job in jobs.items()}
        if saved:
            self.diverged = saved["diverged"]
            self.restore(saved, shapes)
        else:
            self.begin(lanes.each(self.programs["init"], self.runs))

    def evaluate(self, poll: Callable[[float], None]) -> Arrays:
        evaluator = Evaluator(self.task.irreps, self.config.delta, self.programs["apply"], self.programs["tally"])
        ticks, total = itertools.count(), 2 * self.chunks * len(self.lanes)
        lanes = self.lanes.each(partial(evaluator, tick=lambda: poll(next(ticks) / total)), self.runs, self.params())
        rows = list(itertools.chain(*lanes))[: self.lanes.runs]
        row = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        self.diverged = row["diverged"] == 1
        return row

    def weights(self) -> Arrays:
        return to_arrays(self.lanes.join(self.params()))

    def compile_step(self, run: Run, state: State) -> dict[str, Future[Any]]:
        """Start compiling whatever training needs from XLA."""
        return {}

    @abstractmethod
    def begin(self, states: list[State]) -> None:
        """Take over each lane's initial state."""

    @abstractmethod
    def restore(self, saved: Arrays, shapes: State) -> None: ...

    @abstractmethod
    def params(self) -> list[Any]:
        """Each lane's weights, as Flax holds them."""

    @abstractmethod
    def advance(self, count: int) -> Arrays: ...

    @abstractmethod
    def state(self) -> Arrays: ...


class JaxTrainer(BaseTrainer):
    def compile_step(self, run: Run, state: State) -> dict[str, Future[Any]]:
        step = self.lanes.jit(partial(advance, self.recipe), donate=(1,))
        return {"advance": compile_in_background(step.lower(run, state, count=np.int32(0)))}

    def begin(self, states: list[State]) -> None:
        self.states = states

    def restore(self, saved: Arrays, shapes: State) -> None:
        lanes = self.lanes.split(partial(take, from_arrays(saved, jax.eval_shape(unwrap_keys, shapes))))
        self.states = [wrap_keys(state, shapes) for state in lanes]

    def params(self) -> list[Any]:
        return [state.params for state in self.states]

    def advance(self, count: int) -> Arrays:
        def advance_lane(lane: int) -> Info:
            if self.diverged[self.lanes.members(lane)].all():
                return Info(*np.full((len(Info._fields), self.lanes.width, MAX_STEPS_PER_CALL), np.nan, "float32"))
            self.states[lane], log = self.programs["advance"](self.runs[lane], self.states[lane], count=np.int32(count))
            return jax.device_get(log)

        log = self.lanes.join(self.lanes.each(advance_lane, range(len(self.lanes))))
        return {name: values[:, :count].T for name, values in log._asdict().items()}

    def state(self) -> Arrays:
        return to_arrays(self.lanes.join(unwrap_keys(self.states))) | {"diverged": self.diverged}
