"""The benchmark's arithmetic and wiring. No test depends on how long anything takes."""

import itertools
import json
import time
from contextlib import nullcontext
from functools import partial
from unittest.mock import MagicMock

import jax
import jax.extend
import numpy as np
import pytest
import torch
from helpers import ROOT, assemble, tiny

from canonrep_jax import CanonrepError, Config, cli
from canonrep_jax.baseline.trainer import TorchTrainer
from canonrep_jax.compute import timing
from canonrep_jax.studies.benchmark import hlo, jobs, processes, report, step_times, suite, sweeps, torch_variants
from canonrep_jax.studies.benchmark.processes import Cost
from canonrep_jax.training import job
from canonrep_jax.training.step import StepDefinition, init, step


def here(work, *args, seconds=None):
    return work(*args)


def test_turns_alternate_so_that_ratios_survive_drift(monkeypatch):
    clock, order, slowdown = [0.0], [], (x for x in itertools.count(1) for _ in range(2))

    def work(name, cost, count):
        order.append(name)
        clock[0] += count * cost * next(slowdown)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    times = timing.take_turns({"a": partial(work, "a", 1), "b": partial(work, "b", 5)}, {"a": 10, "b": 2}, rounds=3)
    assert "".join(order) == "abbaab"
    assert (times["a"].tolist(), times["b"].tolist()) == ([1, 2, 3], [5, 10, 15])


def product_flops(jaxpr):
    total = sum(product_flops(inner) for inner in jax.extend.core.subjaxprs(jaxpr))
    for equation in (equation for equation in jaxpr.eqns if equation.primitive.name == "dot_general"):
        (contracted, _), _ = equation.params["dimension_numbers"]
        total += 2 * equation.outvars[0].aval.size * np.prod([equation.invars[0].aval.shape[i] for i in contracted])
    return total


def test_the_floor_counts_the_steps_products_and_the_bare_step_has_no_projection():
    config, task, definition = assemble(Config(task="div"))
    run = job.run_inputs(config, task, 0)
    state = jax.eval_shape(partial(init, definition), run)
    full, bare = (
        jax.jit(partial(step, kind(**vars(definition)))).trace(run, run.basis, state)
        for kind in (StepDefinition, step_times.BareStep)
    )

    embedding = 2 * 114 * 128 * 4 * 512  # its gradient, which the floor leaves out
    projection = 2 * 512 * 112 * 112
    assert product_flops(full.jaxpr.jaxpr) == step_times.matrix_flops(config) + embedding + 2 * projection
    assert ["112x112xf32" in program.lower().as_text() for program in (full, bare)] == [True, False]


def test_the_preset_runs_on_both_sides_of_the_default(monkeypatch, capsys):
    seconds, asked = iter([10, 100, 30]), []
    rest = dict.fromkeys(["steps_done", "seconds_to_first_step", "evaluation_and_saving_share", "peak_gib"], 1)
    fake = lambda given: asked.append(given.get("preset")) or rest | {"seconds": next(seconds), "grok_step": [1]}  # noqa: E731
    monkeypatch.setattr(jobs, "whole_job", fake)
    monkeypatch.setattr(suite, "in_fresh_process", here)
    assert cli.run("benchmark", ["--parts=preset"]) == 0
    assert asked == ["fast", None, "fast"] and "takes 20% of the default's" in capsys.readouterr().out


def test_starts_take_turns_and_only_the_warm_one_finds_a_cache(monkeypatch):
    calls = []

    def job(settings, cache, checkout=None):
        calls.append("other" if checkout else "warm" if cache in caches else "cold")
        caches.add(cache)
        keys = ("seconds_to_first_step", "compile_seconds", "ms_per_seed_step")
        return dict.fromkeys(keys, {"cold": 4, "warm": 1, "other": 8}[calls[-1]])

    caches = set()
    monkeypatch.setattr(jobs, "whole_job", job)
    figures = jobs.starts({}, 2, ROOT)
    assert calls == ["cold", "warm", "other", "other", "cold", "warm"]
    assert [figures["compile_seconds"][name]["median"] for name in ("warm_over_cold", "cold_over_other")] == [0.25, 0.5]
    assert "| warm over cold  | 0.25 (0.25 to 0.25)" in report.markdown({"start": figures})


def test_the_other_parts_are_measured_and_reported(monkeypatch, capsys):
    commands = []  # the main job runs a real one
    monkeypatch.setattr(sweeps, "run_command", lambda name, *_: commands.append(name) or Cost(len(commands), 1, []))
    monkeypatch.setattr(sweeps, "device_per_core", lambda *_: {"median": 1, "low": 1, "high": 1})
    monkeypatch.setattr(suite, "in_fresh_process", here)
    parts = "--parts=step,regularizer,job,sizes,sweep,throughput"
    assert cli.run("benchmark", ["--json", "--rehearse", "--rounds=1", "--notorch_compile", parts]) == 0
    figures = json.loads(capsys.readouterr().out)
    steps = figures["step"]["steps"]
    assert len(steps) >= 7 and not figures["step"]["failed"]
    eager, ours = steps["PyTorch eager float32"], steps["JAX bfloat16"]
    assert ours["speedup_over_eager"]["median"] == pytest.approx(eager["ms"]["median"] / ours["ms"]["median"])
    assert (figures["job"]["steps_done"], figures["warm_job"]["steps_done"], figures["sizes"][0]["p"]) == (20, 20, 13)
    assert 0.1 < figures["job"]["peak_gib"] < 20
    text = report.markdown(figures)
    assert commands == ["grok", "sweep", "grok"]
    assert (figures["sweep"]["seconds"], figures["sweep"]["separate_seconds"]) == (2, 4)
    assert "2.00×" in text and "threads on one device" in text and "--vmap_width=" in text
    assert all(words in text for words in ("floor bfloat16", "per-step metrics add", "for 20 steps", "Compiling"))


def test_each_parts_figures_are_written_as_it_ends_and_a_failure_loses_no_other(monkeypatch, tmp_path, capsys):
    out, found = tmp_path / "figures.json", []

    def part(_, name, seconds):
        found.append(out.exists() and json.loads(out.read_text()))
        if name == "step":
            raise CanonrepError("out of memory")
        return {f"of {name}": 0 < seconds <= 60}

    monkeypatch.setattr(suite, "in_fresh_process", part)
    assert cli.run("benchmark", ["--parts=job,step,sizes", f"--out={out}", "--time_limit=1"]) == 1
    assert found == [False, {"of job": True}, {"of job": True, "failed": {"step": "out of memory"}}]
    assert json.loads(out.read_text())["of sizes"] and "Not measured: step (out of memory)" in capsys.readouterr().out


def test_a_later_part_that_splits_the_device_does_not_rename_it(monkeypatch):
    found = {"job": {"device": "CPU", "job": 1}, "sweep": {"device": "CPU, 2 devices", "sweep": 2}}
    monkeypatch.setattr(suite, "in_fresh_process", lambda _, part, seconds: found[part])
    *_, figures = suite.measure(MagicMock(), list(found), None, print)
    assert figures == {"device": "CPU", "job": 1, "sweep": 2}


def test_a_part_that_runs_out_of_time_is_ended():
    with pytest.raises(CanonrepError, match="did not end in the 0 s"):
        processes.in_fresh_process(time.sleep, 10**6, seconds=0.01)


def test_the_vmap_ensemble_trains_as_the_seeds_do_one_by_one(monkeypatch):
    monkeypatch.setattr(torch, "randint", lambda high, size, device: torch.arange(16, device=device).expand(size))
    pieces = assemble(tiny(dtype="float32", dropout=0, lr=0.01, weight_decay=1))
    steps = [build(TorchTrainer.alone(*pieces)) for build in (torch_variants.one_by_one, torch_variants.ensemble)]
    apart, together = (torch.stack([step() for _ in range(20)]).numpy(force=True) for step in steps)
    np.testing.assert_allclose(together, apart, rtol=1e-3, atol=1e-4)
    assert (apart[-1, :, 0] < 0.8 * apart[0, :, 0]).all()


def test_a_cuda_graph_is_warmed_up_recorded_once_and_replayed(monkeypatch):
    cuda, steps = MagicMock(spec=torch.cuda), []
    cuda.graph.side_effect = lambda *_, **__: steps.append("record") or nullcontext()
    monkeypatch.setattr(torch, "cuda", cuda)
    torch_variants.as_cuda_graph(lambda: steps.append("step"))(7)
    assert steps == ["step"] * 3 + ["record", "step"] and cuda.CUDAGraph().replay.call_count == 7


def test_only_the_loops_kernels_count_and_each_moves_its_operands_and_results():
    text = """
%fused (p: f32[9]) -> f32[9] {
  ROOT %inner = f32[9]{0} negate(%p)
}

%body.1 (arg: (f32[2,5], s32[])) -> (f32[2,5], s32[]) {
  %arg = (f32[2,5]{1,0}, s32[]) parameter(0)
  %x = f32[2,5]{1,0} get-tuple-element(%arg), index=0
  %square = bf16[2,5]{1,0} fusion(%x, %x), kind=kLoop, calls=%fused, metadata={op_name="jit(f)/mul"}
  %gemm = (f32[2,2]{1,0}, /*index=1*/s8[4096]{0}) custom-call(%square, %x), custom_call_target="__cublas$gemm"
  ROOT %next = (f32[2,5]{1,0}, s32[]) tuple(%x, %x)
}

ENTRY %main (a: f32[2,5]) -> f32[2,5] {
  %outside = f32[2,5]{1,0} copy(%a)
  ROOT %loop = (f32[2,5]{1,0}, s32[]) while(%outside), condition=%cond, body=%body.1
}
"""
    assert hlo.loop_kernels(text) == [("square", "fusion", 20 + 40, "jit(f)/mul"), ("gemm", "cuBLAS", 16 + 20 + 40, "")]
