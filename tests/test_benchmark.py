"""The benchmark's arithmetic and wiring. No test depends on how long anything takes."""

import itertools
import json
from functools import partial

import jax
import jax.extend
import numpy as np
import pytest
from helpers import TINY, assemble

from canonrep_jax import Config, cli
from canonrep_jax.benchmark import jobs, report, step_times, suite, sweeps, turns
from canonrep_jax.benchmark.jobs import Cost
from canonrep_jax.training import job
from canonrep_jax.training.step import Recipe, init, step


def test_turns_alternate_so_that_ratios_survive_drift(monkeypatch):
    clock, order, slowdown = [0.0], [], (x for x in itertools.count(1) for _ in range(2))

    def work(name, cost, count):
        order.append(name)
        clock[0] += count * cost * next(slowdown)

    monkeypatch.setattr(turns.time, "perf_counter", lambda: clock[0])
    times = turns.take_turns({"a": partial(work, "a", 1), "b": partial(work, "b", 5)}, {"a": 10, "b": 2}, rounds=3)
    assert "".join(order) == "abbaab"
    assert (times["a"].tolist(), times["b"].tolist()) == ([1, 2, 3], [5, 10, 15])


def product_flops(jaxpr):
    total = sum(product_flops(inner) for inner in jax.extend.core.subjaxprs(jaxpr))
    for equation in (equation for equation in jaxpr.eqns if equation.primitive.name == "dot_general"):
        (contracted, _), _ = equation.params["dimension_numbers"]
        total += 2 * equation.outvars[0].aval.size * np.prod([equation.invars[0].aval.shape[i] for i in contracted])
    return total


def test_the_floor_counts_the_steps_products_and_the_bare_step_has_no_projection():
    config, task, recipe = assemble(Config(task="div"))
    run = job.make_run(config, task, 0)
    state = jax.eval_shape(partial(init, recipe), run)
    full, bare = (
        jax.jit(partial(step, kind(**vars(recipe)))).trace(run, run.basis, state)
        for kind in (Recipe, step_times.BareRecipe)
    )

    embedding = 2 * 2 * 114 * 128 * 4 * 512  # which the floor leaves out
    projection = 2 * 512 * 112 * 112
    assert product_flops(full.jaxpr.jaxpr) == step_times.matrix_flops(config) + embedding + 2 * projection
    assert ["112x112xf32" in program.lower().as_text() for program in (full, bare)] == [True, False]


def test_the_preset_runs_on_both_sides_of_the_default(monkeypatch, capsys):
    seconds, asked = iter([10, 100, 30]), []
    rest = dict.fromkeys(["steps_done", "seconds_to_first_step", "evaluation_and_saving_share", "peak_gib"], 1)
    fake = lambda given: asked.append(given.get("preset")) or rest | {"seconds": next(seconds), "grok_step": [1]}  # noqa: E731
    monkeypatch.setattr(jobs, "whole_job", fake)
    assert cli.run("benchmark", ["--parts=preset"]) == 0
    assert asked == ["fast", None, "fast"] and "takes 20% of the default's" in capsys.readouterr().out


def test_the_other_parts_are_measured_and_reported(monkeypatch, capsys):
    monkeypatch.setattr(suite, "MAIN_JOB", TINY)
    commands = []  # the main job runs a real one
    monkeypatch.setattr(sweeps, "run_command", lambda name, _: commands.append(name) or Cost(len(commands), 1, []))
    monkeypatch.setattr(suite, "SIZES", [(2, 13)])
    monkeypatch.setattr(suite, "SECONDS_PER_CALL", 0.01)
    assert (
        cli.run("benchmark", ["--json", "--rounds=1", "--notorch_compile", "--parts=step,regularizer,job,sizes,sweep"])
        == 0
    )
    figures = json.loads(capsys.readouterr().out)
    steps = figures["step"]["steps"]
    assert len(steps) == 6
    eager, ours = steps["PyTorch eager float32"], steps["JAX bfloat16"]
    assert ours["speedup_over_eager"]["median"] == pytest.approx(eager["ms"]["median"] / ours["ms"]["median"])
    assert (figures["job"]["steps_done"], figures["sizes"][0]["p"]) == (40, 13)
    assert 0.1 < figures["job"]["peak_gib"] < 20
    text = report.markdown(figures)
    assert commands == 6 * ["grok"] + ["sweep"] + 6 * ["grok"]
    assert (figures["sweep"]["seconds"], figures["sweep"]["separate_seconds"]) == (7, 84)
    assert "12.00×" in text and "threads on one device" in text
    assert all(words in text for words in ("floor bfloat16", "per-step metrics add", "for 40 steps", "Compiling"))
