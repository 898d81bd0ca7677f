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
from helpers import ROOT, assemble, inputs_of, tiny
from scripts import run_script

from benchmarks import commands, gpu_report, plain_script, race, steps, tables, turns, waits
from benchmarks.commands import Cost
from benchmarks.parts import REHEARSAL
from canonrep_jax import CanonrepError, Config, canonical_subspace, make_task
from canonrep_jax.baseline.trainer import TorchTrainer
from canonrep_jax.training import timing
from canonrep_jax.training.step import StepDefinition, init, step

pytestmark = pytest.mark.slow


def here(work, *args, seconds=None):
    return work(*args)


def test_turns_alternate_so_that_ratios_survive_drift(monkeypatch):
    clock, order, slowdown = [0.0], [], (x for x in itertools.count(1) for _ in range(2))

    def work(name, cost, count):
        order.append(name)
        clock[0] += count * cost * next(slowdown)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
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
    config, definition = assemble(Config(task="div"))
    run = inputs_of(config, 0)
    state = jax.eval_shape(partial(init, definition), run)
    full, bare = (
        jax.jit(partial(step, kind(**vars(definition)))).trace(run, run.basis, state)
        for kind in (StepDefinition, steps.BareStep)
    )

    embedding = 2 * 114 * 128 * 4 * 512  # its gradient, which the floor leaves out
    projection = 2 * 512 * 112 * 112
    assert product_flops(full.jaxpr.jaxpr) == steps.matrix_flops(config) + embedding + 2 * projection
    assert ["112x112xf32" in program.lower().as_text() for program in (full, bare)] == [True, False]


@pytest.fixture
def fake_jobs(monkeypatch):
    """Notes who ran and whether its cache was warm. Another checkout takes twice as long, and a cold start 4 times."""
    calls, filled = [], set()

    def job(settings, cache=None, checkout=None):
        warm = cache and (cache, checkout) in filled
        filled.add((cache, checkout))
        calls.append(("other " if checkout else "") + ("warm" if warm else "cold"))
        return dict.fromkeys(tables.TITLES, (1 if warm else 4) * (2 if checkout else 1))

    monkeypatch.setattr(commands, "whole_job", job)
    monkeypatch.setattr(commands, "in_fresh_process", here)
    return calls


def test_calls_are_timed_in_both_checkouts_and_one_that_the_other_lacks_alone(tmp_path):
    (tmp_path / "canonrep_jax").mkdir()
    (tmp_path / "canonrep_jax/__init__.py").write_text("def make_task(*_): pass")
    (tmp_path / "canonrep_jax/__main__.py").write_text("raise SystemExit('no such command')")
    figures = waits.of_calls(REHEARSAL.calls, 10, 1, tmp_path)
    assert list(figures["a command"]) == ["this"] and list(figures["a call"]) == ["this", "other", "this over other"]
    assert "| a call " in tables.markdown({"waits": figures})
    with pytest.raises(CanonrepError, match="failed: error: --f"):
        waits.of_calls({"bad": "analyze_boolean --f=x0+"}, 10, 1, None)


def test_the_plain_script_has_the_toolkits_subspace_and_groks(capsys):
    subspace = canonical_subspace(make_task("div", 113))
    np.testing.assert_allclose(plain_script.projector(113, subspace.modes), subspace.projector, atol=1e-4)
    plain_script.main(113, subspace.modes, 1)
    assert int(capsys.readouterr().out.split()[1]) <= 250


def test_two_checkouts_take_turns_once_both_are_warm(fake_jobs, capsys):
    assert run_script("benchmark", ["--parts=evaluation", "--rounds=6", f"--against={ROOT}", "--rehearse"]) == 0
    assert fake_jobs == ["cold", "other cold", "warm", "other warm", "other warm", "warm"]
    assert "| this over other " in (printed := capsys.readouterr().out) and "| 0.5 (0.5 to 0.5)" in printed


def test_starts_take_turns_and_only_the_warm_one_finds_a_cache(fake_jobs):
    figures = commands.starts({}, 2, ROOT)["compile_seconds"]
    assert fake_jobs == ["cold", "cold", "warm", "other cold", "other cold", "warm", "cold"]
    assert [figures[name]["median"] for name in ("cold over warm", "cold over other")] == [4, 0.5]


def test_the_reach_shows_every_failure():
    table = tables.reach_table({"a": {"0.1": [200, 150], "0.05": [None, 300]}, "b": {"0.1": [None, None]}})
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    assert rows[0][1:] == ["5%", "10%"] and rows[2:] == [["a", "1 of 2 (300)", "150 to 200"], ["b", "", "0 of 2"]]


def test_the_other_parts_are_measured_and_reported(monkeypatch, capsys):
    of_the_sweep = []

    def run_command(name, settings, *places, real=commands.run_command):
        if "lam" not in settings:  # the main job
            return real(name, settings | {"figures": False}, *places)
        of_the_sweep.append(name)
        return Cost(len(of_the_sweep), 1, [])

    monkeypatch.setattr(steps, "device_per_core", lambda *_: {"median": 1, "low": 1, "high": 1})
    monkeypatch.setattr(commands, "in_fresh_process", here)
    monkeypatch.setattr(commands, "run_command", run_command)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # these are the other tests' too
    parts = "--parts=step,regularizer,job,reach,sizes,length,sweep,throughput"
    assert run_script("benchmark", ["--json", "--rehearse", "--rounds=1", "--notorch_compile", parts]) == 0
    figures = json.loads(capsys.readouterr().out)
    contenders = figures["step"]["steps"]
    assert len(contenders) >= 7 and not figures["step"]["failed"]
    eager, ours = contenders["PyTorch eager float32"], contenders["JAX bfloat16"]
    assert ours["speedup_over_eager"]["median"] == pytest.approx(eager["ms"]["median"] / ours["ms"]["median"])
    assert (figures["job"]["steps_done"], figures["warm_job"]["steps_done"], figures["sizes"][0]["p"]) == (20, 20, 13)
    assert figures["reach"] == {"add": {"0.5": [None, None]}}
    short, long = figures["length"].values()
    assert long["time_ratio"]["median"] == long["ms_per_seed_step"]["median"] / short["ms_per_seed_step"]["median"]
    assert 1.1 < long["products_ratio"] < 1.2
    assert 0.1 < figures["job"]["peak_gib"] < 20
    text = tables.markdown(figures)
    assert of_the_sweep == ["grok", "sweep", "grok"]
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

    monkeypatch.setattr(commands, "in_fresh_process", part)
    assert run_script("benchmark", ["--parts=job,step,sizes", f"--out={out}", "--time_limit=1"]) == 1
    assert found == [False, {"of job": True}, {"of job": True, "failed": {"step": "out of memory"}}]
    assert json.loads(out.read_text())["of sizes"] and "Not measured: step (out of memory)" in capsys.readouterr().out


def test_a_part_that_runs_out_of_time_is_ended():
    with pytest.raises(CanonrepError, match="did not end in the 0 s"):
        commands.in_fresh_process(time.sleep, 10**6, seconds=0.01)


def test_the_vmap_ensemble_trains_as_the_seeds_do_one_by_one(monkeypatch):
    monkeypatch.setattr(torch, "randint", lambda high, size, device: torch.arange(16, device=device).expand(size))
    pieces = assemble(tiny(dtype="float32", dropout=0, lr=0.01, weight_decay=1))
    steps = [build(TorchTrainer.alone(*pieces)) for build in (race.one_by_one, race.ensemble)]
    apart, together = (torch.stack([step() for _ in range(20)]).numpy(force=True) for step in steps)
    np.testing.assert_allclose(together, apart, rtol=1e-3, atol=1e-4)
    assert (apart[-1, :, 0] < 0.8 * apart[0, :, 0]).all()


def test_a_cuda_graph_is_warmed_up_recorded_once_and_replayed(monkeypatch):
    cuda, steps = MagicMock(spec=torch.cuda), []
    cuda.graph.side_effect = lambda *_, **__: steps.append("record") or nullcontext()
    monkeypatch.setattr(torch, "cuda", cuda)
    race.as_cuda_graph(lambda: steps.append("step"))(7)
    assert steps == ["step"] * 3 + ["record", "step"] and cuda.CUDAGraph().replay.call_count == 7


def test_only_the_loops_kernels_count_and_each_moves_its_operands_and_results():
    text = """
%fused (p: f32[9]) -> f32[9] {
  %p = f32[9]{0} parameter(0)
  ROOT %inner = f32[9]{0} negate(%p)
}

%body.1 (arg: (f32[2,5], s32[])) -> (f32[2,5], s32[]) {
  %arg = (f32[2,5]{1,0}, s32[]) parameter(0)
  %x = f32[2,5]{1,0} get-tuple-element(%arg), index=0
  %square = bf16[2,5]{1,0} fusion(%x, %x), kind=kLoop, calls=%fused, metadata={op_name="jit(f)/mul"}
  %gemm = (f32[2,2]{1,0}, /*index=1*/s8[4096]{0}) custom-call(%square, %x), custom_call_target="__cublas$gemm"
  ROOT %next = (f32[2,5]{1,0}, s32[]) tuple(%x, %x)
}

%blocks (a: f32[2,5]) -> f32[2,5] {
  %outside = f32[2,5]{1,0} copy(%a)
  ROOT %loop = (f32[2,5]{1,0}, s32[]) while(%outside), body=%body.1, backend_config={"known_trip_count":{"n":"10"}}
}

ENTRY %main (a: f32[2,5]) -> f32[2,5] {
  ROOT %outer = (f32[2,5]{1,0}, s32[]) while(%a), condition=%cond, body=%blocks
}
"""
    kernels = [("square", "fusion", 20 + 40, "jit(f)/mul"), ("gemm", "cuBLAS", 16 + 20 + 40, "")]
    assert gpu_report.loop_kernels(text) == (kernels, 10)
    assert gpu_report.loop_kernels(text.replace("known_trip_count", "other")) == (kernels, None)
    inner = '  %muon = f32[9]{0} while(%x), body=%fused, backend_config={"known_trip_count":{"n":"5"}}\n  ROOT %next'
    assert gpu_report.loop_kernels(text.replace("  ROOT %next", inner))[0] == kernels + 5 * [
        ("inner", "negate", 72, "")
    ]
