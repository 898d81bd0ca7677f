"""What can be checked about the GPU path without a GPU."""

import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import DATA, ON_A_GPU, ROOT, SMALL, TINY, as_flags, assemble, inputs_of, prepared, tiny
from released_pieces import Attender

from canonrep_jax import CanonrepError, Cluster, Config, cli, sweep, train
from canonrep_jax.cli import grok
from canonrep_jax.config.resolve import resolve
from canonrep_jax.training import hardware, job, packing
from canonrep_jax.training.custom_model import weight_shapes
from canonrep_jax.training.diagnostics import Sample, of_run
from canonrep_jax.training.programs import Programs
from canonrep_jax.training.stacks import RunStacks


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "optimizer"), [("float32", "muon"), ("bfloat16", "adamw")])
def test_the_main_job_lowers_for_cuda_with_no_scatter_no_host_call_and_no_tf32(dtype, optimizer):
    config, definition = assemble(Config(task="div", frac=0.1, dtype=dtype, layout="gpu", optimizer=optimizer))
    traced = Programs(definition, RunStacks(width=5)).traced(inputs_of(config, 0), None, ["advance"])
    texts = {name: program.lower(lowering_platforms=("cuda",)).as_text() for name, program in traced}
    for text in texts.values():
        assert not re.search(r"stablehlo\.(scatter|send|recv|infeed|outfeed)|custom_call @\S*callback", text)
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products and all("HIGHEST" in line or "xbf16>, " in line for line in products)
    step = texts["advance"]
    assert ("5x2048x512xbf16" in step) == (dtype == "bfloat16")  # all five seeds in one product
    assert "5x512x112xf32" in step and "5x512x112xbf16" not in step  # the logits


@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_a_run_resumes_from_one_layout_in_the_other(first, second, tmp_path):
    whole = train(tiny(dtype="float32", layout=first, out=tmp_path / "whole"))
    train(tiny(dtype="float32", layout=first, steps=20, out=tmp_path / "moved"))
    moved = train(tiny(dtype="float32", layout=second, out=tmp_path / "moved"))
    assert (whole.settings["layout"], moved.settings["layout"]) == (first, second)
    losses = [np.load(each.path / "batches.npz")["loss"] for each in (whole, moved)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert not np.array_equal(*losses)  # it really was another program


def test_the_layout_and_the_width_follow_the_device_that_a_run_moves_to(tmp_path):
    train(tiny(steps=20, out=tmp_path))
    stored = json.loads((tmp_path / "config.json").read_text())
    elsewhere = "NVIDIA H100" if hardware.on_cpu() else "CPU, 2 cores"
    here = {name: stored["settings"][name] for name in ("layout", "vmap_width")}
    stored["settings"] |= {"layout": {"cpu": "gpu", "gpu": "cpu"}[here["layout"]], "vmap_width": 3 - here["vmap_width"]}
    stored["starts"][-1]["device"] = elsewhere
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert train(tiny(out=tmp_path)).settings.items() >= here.items()


@pytest.mark.slow
def test_the_gpus_layout_groks_a_small_task(tmp_path, optimized):
    config = Config(**SMALL, **ON_A_GPU, steps=5000, stop_loss=1e9, out=tmp_path)
    assert all(train(config).summary["grok_step"])


@pytest.mark.parametrize(
    ("listed", "environment", "warned"),
    [
        ("GPU 0: NVIDIA H100 (UUID: x)", {}, True),
        ("No devices", {}, False),
        ("GPU 0: A", {"JAX_PLATFORMS": "cpu"}, False),
    ],
)
def test_a_gpu_that_jax_cannot_use_gets_one_line(listed, environment, warned, slurm, tmp_path, monkeypatch, capsys):
    slurm(**{"nvidia-smi": f"echo '{listed}'"})
    monkeypatch.setattr(hardware, "nvidia_gpus", hardware.nvidia_gpus.__wrapped__)
    monkeypatch.setattr(hardware, "on_cpu", lambda: True)
    monkeypatch.setattr(hardware, "entry_points", lambda group: [])
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cli.run("grok", as_flags(TINY | {"steps": 0, "out": tmp_path / "run"})) == 0
    line = "warning: training on the CPU, since JAX cannot use this machine's NVIDIA H100: install this package"
    assert capsys.readouterr().err == f"{line} with its cuda13 extra, or cuda12 for a driver before 580\n" * warned


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"memory.max": "4096"}, [4096]),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "512\n"}, [512]),
        ("3:cpu,cpuacct:/docker/a\n2:memory:/docker/a", {"memory/memory.limit_in_bytes": "64"}, [64]),
        ("0::/user", {}, []),
    ],
)
def test_a_containers_memory_limit_is_found(membership, files, limits, tmp_path):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hardware.container_limits(tmp_path / "cgroup", tmp_path) == limits


@pytest.mark.parametrize(
    ("card", "container", "message"),
    [
        (None, 1, "this device's limit of 1.0"),
        (2, 64, "this device's limit of 2.0"),
        (80, 1, "the host's limit of 1.0"),
    ],
)
def test_what_fits_neither_the_card_nor_the_container_is_refused(card, container, message, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "container_limits", lambda: [container * 2**30])
    device = SimpleNamespace(memory_stats=lambda: card and {"bytes_limit": card * 2**30})
    monkeypatch.setattr(jax, "devices", lambda: [device])
    monkeypatch.delattr(Programs, "compile")
    with pytest.raises(CanonrepError, match=f"d_model: the job needs about .* over {message} GiB"):
        train(Config(d_model=1536, batch_size=8, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("login_gib", "job", "fits"),
    [
        (1, {"gpus": 0, "mem_gb": 64}, True),
        (1, {}, True),
        (512, {"mem_gb": 1}, False),
        (512, {"gpus": 0, "mem_gb": 2}, False),
    ],
)
def test_a_slurm_job_has_the_memory_that_it_asks_for(login_gib, job, fits, slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "host_memory", lambda: login_gib * 2**30)
    conditions, out = [Config(d_model=1536, batch_size=8)], tmp_path / "sweep"
    with nullcontext() if fits else pytest.raises(CanonrepError, match=r"over its Slurm job's limit .* raise mem_gb"):
        sweep(conditions, out=out, cluster=Cluster(**job))
    assert out.exists() == (tmp_path / "script").exists() == fits


@pytest.mark.parametrize(("given", "used"), [(None, "false"), ("true", "true")])
def test_a_command_reserves_no_card_unless_it_is_told_to(given, used, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    if given:
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", given)
    assert cli.run("grok", ["--help"]) == 0 and os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == used


@pytest.mark.parametrize(
    ("plugins", "card", "platforms", "chosen"),
    [
        (["xla_cuda13"], False, None, ["cpu"]),
        (["xla_cuda13"], True, None, []),
        (["xla_cuda12"], False, "cuda", []),
        (["xla_rocm7"], False, None, []),
    ],
)
def test_cuda_is_left_out_only_where_it_has_no_card(plugins, card, platforms, chosen, monkeypatch):
    updates = []
    config = SimpleNamespace(jax_platforms=platforms, update=lambda _, value: updates.append(value))
    monkeypatch.setattr(hardware, "jax", SimpleNamespace(config=config))
    monkeypatch.setattr(hardware, "entry_points", lambda group: [SimpleNamespace(name=name) for name in plugins])
    monkeypatch.setattr(hardware.ctypes, "CDLL", lambda _: SimpleNamespace(cuInit=lambda _: 0 if card else 100))
    grok.start_jax(cached=False)
    assert [value for value in updates if isinstance(value, str)] == chosen


def test_analyze_starts_no_device():
    """JAX fails at its first use of a platform that does not exist."""
    script = """
import torch
from canonrep_jax import canonical_subspace, make_task
task = make_task("add", 7)
logits = 9.0 * torch.nn.functional.one_hot(torch.tensor(task.labels))
assert canonical_subspace(task, modes=[1]).analyze(logits, torch.eye(7, dtype=bool)).metrics["val_acc"] == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"JAX_PLATFORMS": "nothing"})


def test_a_sweeps_width_is_the_one_that_was_measured():
    measured = ROOT / "results/benchmark-gpu.json"
    figures = json.loads(measured.read_text()) if measured.exists() else {}
    if "throughput" not in figures:
        pytest.skip("`make gpu` has not measured it yet")
    assert packing.runs_that_pay(Config()) == figures["throughput"]["width"]


@pytest.mark.parametrize(("capability", "dtype"), [("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")])
def test_a_gpu_takes_all_seeds_in_one_call(capability, dtype, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(compute_capability=capability, memory_stats=dict)])
    config = assemble(Config(modes=[1]))[0]
    assert (config.vmap_width, config.dtype, config.layout, hardware.concurrent_calls(1)) == (5, dtype, "gpu", 1)
    for settings, gib in (({}, 3), ({"p": 1009}, 4), ({"num_seeds": 50}, 12)):
        assert sum(packing.memory_needs(Config(**settings))) < gib * 2**30


def test_deterministic_reaches_xla_which_knows_its_options(monkeypatch):
    options, real_jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **kw: options.append(kw["compiler_options"]) or real_jit(f, **kw))
    for deterministic in (False, True):
        assert RunStacks(1, 1, deterministic).jit(lambda x: x + 1)(np.ones(1)) == 2
    assert ["xla_gpu_deterministic_ops" in given for given in options] == [False, True]


@pytest.mark.parametrize(
    ("gpus", "gib", "peers", "width", "runs"),
    [(1, 80, 700, 30, 30), (1, 80, 15, 15, 15), (4, 80, 700, 30, 120), (4, 80, 5, 2, 5), (1, 8, 700, 15, 15)],
)
def test_a_gpu_packs_what_pays_and_fits(gpus, gib, peers, width, runs, monkeypatch):
    monkeypatch.setattr(hardware, "memory_limit", lambda: gib * 2**30)
    for name, value in {"on_cpu": False, "num_devices": gpus}.items():
        monkeypatch.setattr(hardware, name, lambda value=value: value)
    config = resolve(Config(modes=[1]), automatic=lambda each: job.automatic_values(each, {"dtype": "float32"}, peers))
    assert (config.vmap_width, packing.capacity(config, peers)) == (width, runs)


def test_a_users_model_penalty_and_metrics_get_no_tf32():
    def penalty(batch):
        return (batch.logits @ batch.projector).mean()

    pieces = {
        "model": Attender(12),
        "penalty": penalty,
        "metrics": lambda batch: {"x": (batch.logits @ batch.projector).max(axis=1)},
    }
    config, definition = assemble(Config(**DATA, dtype="float32"), **pieces)
    assert prepared(Config(**DATA, dtype="float32"), **pieces).config.dtype == "float32"
    for _, program in Programs(definition, RunStacks(width=2)).traced(inputs_of(config, 0), None, ["advance"]):
        products = re.findall(r"stablehlo\.dot_general.*", program.lower(lowering_platforms=("cuda",)).as_text())
        assert products and all("HIGHEST" in line for line in products)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gradient", "sharpness", "alignment"])
def test_the_estimate_covers_what_the_compiler_reserves_for_a_diagnostic(name):
    config, definition = assemble(Config(**SMALL | {"num_seeds": 1}, diagnostics=name))
    shapes = weight_shapes(definition.model, config.form, 2), Sample.shapes(config.form, config.num_train)
    reserved = jax.jit(of_run(definition, name)).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert reserved / 2 < packing.memory_needs(config).diagnostics < 5 * reserved
