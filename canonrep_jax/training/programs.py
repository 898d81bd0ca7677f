"""The compiled programs that all conditions of the same shapes share."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import jax
import numpy as np

from canonrep_jax.training.evaluate import apply_chunk, exclude_chunk, num_chunks, tally_chunk
from canonrep_jax.training.lanes import Lanes
from canonrep_jax.training.step import Recipe, Run, State, advance, init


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


class Programs:
    """A lane's init, advance, apply, tally and exclude. Each is compiled once, when it is first asked for."""

    shapes: State  # of a lane's state

    def __init__(self, recipe: Recipe, lanes: Lanes) -> None:
        self.recipe, self.lanes = recipe, lanes
        self.jobs: dict[str, Future[Any]] = {}
        self.initializer: Any = None

    def __getitem__(self, name: str) -> Any:
        return self.jobs[name].result()

    def compile(self, run: Run, training: Collection[str], poll: Callable[[float], None]) -> None:
        """Get the evaluation ready for lanes like `run`, and those of "init" and "advance" that are named."""
        recipe, lanes, jobs, zero = self.recipe, self.lanes, self.jobs, np.int32(0)
        if any(job.done() and job.exception() for job in jobs.values()):  # it may have lacked memory, say
            jobs.clear()
        if self.initializer is None:
            lowered = lanes.jit(partial(init, recipe)).lower(run)
            self.shapes, self.initializer = lanes.placed(lowered.out_info), lowered
        if "init" in training and "init" not in jobs:
            # It runs once per run, so optimizing it would take longer than it saves.
            jobs["init"] = compile_in_background(self.initializer, xla_backend_optimization_level=0)
        if "advance" in training and "advance" not in jobs:
            step = lanes.jit(partial(advance, recipe), donate=(1,))
            jobs["advance"] = compile_in_background(step.lower(run, self.shapes, count=zero))
        poll(0)
        if "apply" not in jobs:
            chunks = num_chunks(run.basis.shape[-1], lanes.width)
            apply = lanes.jit(partial(apply_chunk, recipe, chunks)).lower(run, self.shapes.params, chunk=zero)
            logits = lanes.placed(apply.out_info[0])
            tally = lanes.jit(partial(tally_chunk, chunks)).lower(run, logits, run.subspace, chunk=zero)
            terms = lanes.placed(jax.ShapeDtypeStruct((lanes.size, 2, *run.basis.shape[1:]), np.float32))
            exclude = lanes.jit(partial(exclude_chunk, chunks)).lower(run, logits, terms, chunk=zero)
            evaluation = {"apply": apply, "tally": tally, "exclude": exclude}
            jobs |= {name: compile_in_background(lowered) for name, lowered in evaluation.items()}
        while pending := wait(jobs.values(), timeout=0.2).not_done:
            poll(1 - len(pending) / len(jobs))
