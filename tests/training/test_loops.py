"""A run does not depend on where its calls, its blocks or its slices end."""

import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ON_A_GPU, SMALL

from canonrep_jax import Config, train
from canonrep_jax.boolean import BooleanConfig
from canonrep_jax.folders import checkpoints
from canonrep_jax.folders.history import section
from canonrep_jax.training import hardware
from canonrep_jax.training.stacks import STEPS_PER_BLOCK, RunStacks, repeat


@pytest.mark.parametrize("block", [1, 10])
def test_exactly_the_steps_that_are_asked_for_are_taken(block):
    def step(state):
        return {"x": state["x"] + 1, "key": jax.random.fold_in(state["key"], 0)}, state["x"][None]

    start = {"x": jnp.float32(5), "key": jax.random.key(0)}
    program = jax.jit(lambda count: repeat(step, start, count, (30, 1), block))
    for count in (0, 1, 9, 10, 11, 30):
        state, log = program(count)
        assert state["x"] == 5 + count and log[:count, 0].tolist() == list(range(5, 5 + count))
    lengths = re.findall(r'"known_trip_count":{"n":"(\d+)"', program.lower(1).compile().as_text())
    assert ("10" in lengths) == (block == 10)


def outcome(result):
    saved = checkpoints.restore(result.path / "checkpoints")
    return section("state", saved) | section("history.batches", saved)


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
def test_a_run_is_the_same_whatever_its_evaluations_and_stops(layout, tmp_path, optimized):
    shared = SMALL | {"num_seeds": 3} | (ON_A_GPU if layout == "gpu" else {"layout": "cpu", "vmap_width": 1})
    whole = train(Config(**shared, steps=47, eval_every=1000, out=tmp_path / "whole"))
    for steps, every in ((3, 1), (20, 7), (47, 13)):
        parts = train(Config(**shared, steps=steps, eval_every=every, out=tmp_path / "parts"))
    np.testing.assert_equal(outcome(parts), outcome(whole))
    assert outcome(whole)["loss"].shape == (47, 3) and parts.summary["final"] == whole.summary["final"]


def test_so_is_a_boolean_run_in_a_gpus_blocks(tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS_PER_BLOCK, "cpu", 10)
    shared = {"model": "lazy", "width": 4, "batch_size": 4, "num_seeds": 1, "steps": 23}
    results = [train(BooleanConfig(**shared, eval_every=x, out=tmp_path / str(x))) for x in (7, 100)]
    np.testing.assert_equal(*map(outcome, results))


@pytest.mark.parametrize(
    ("cores", "stacks", "count", "slices"), [(2, 5, 9, 2), (2, 4, 9, 1), (8, 5, 9, 1), (3, 4, 2, 2)]
)
def test_slices_cover_each_stacks_steps_in_order_and_fill_the_cores(cores, stacks, count, slices, monkeypatch):
    monkeypatch.setattr(hardware, "concurrent_calls", lambda _: cores)
    done, busy = [[] for _ in range(stacks)], [threading.Lock() for _ in range(stacks)]

    def work(stack, steps):
        assert busy[stack].acquire(blocking=False)
        done[stack].append(range(count)[steps])
        busy[stack].release()

    RunStacks(1).in_slices(work, range(stacks), count)
    assert all(len(each) == slices and [i for part in each for i in part] == list(range(count)) for each in done)


def test_a_failure_in_an_early_slice_is_raised(monkeypatch):
    monkeypatch.setattr(hardware, "concurrent_calls", lambda _: 2)
    with pytest.raises(ZeroDivisionError):
        RunStacks(1).in_slices(lambda stack, steps: 1 / (stack + steps.start), range(3), 4)
