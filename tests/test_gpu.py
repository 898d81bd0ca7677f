"""What can be checked about the GPU path without a GPU."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import assemble

from canonrep_jax import Config
from canonrep_jax.training import hardware, job, packing
from canonrep_jax.training.evaluate import apply_chunk, exclude_chunk, tally_chunk
from canonrep_jax.training.lanes import Lanes
from canonrep_jax.training.step import advance, init


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_main_job_lowers_for_cuda_with_no_scatter_no_host_call_and_no_tf32(dtype):
    config, task, recipe = assemble(Config(task="div", frac=0.1, dtype=dtype))
    lanes = Lanes(width=5)
    (run,) = lanes.split([job.make_run(config, task, i) for i in range(5)])
    state, index = jax.eval_shape(lanes.vmap(partial(init, recipe)), run), np.int32(0)

    def for_cuda(f, *args, **shared):
        return jax.export.export(jax.jit(lanes.vmap(f)), platforms=["cuda"])(*args, **shared)

    step = for_cuda(partial(advance, recipe), run, state, count=index)
    apply = for_cuda(partial(apply_chunk, recipe, 4), run, state.params, chunk=index)
    logits = jax.ShapeDtypeStruct(apply.out_avals[0].shape, "float32")
    tally = for_cuda(partial(tally_chunk, 4), run, logits, run.subspace, chunk=index)
    terms = jax.ShapeDtypeStruct((5, 2, task.n, task.n), "float32")
    assert "stablehlo.scatter" not in for_cuda(partial(exclude_chunk, 4), run, logits, terms, chunk=index).mlir_module()
    for program in (step, apply, tally):
        text = program.mlir_module()
        assert program.platforms == ("cuda",)
        assert not re.search(r"stablehlo\.(scatter|send|recv|infeed|outfeed)|custom_call @\S*callback", text)
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products and all("HIGHEST" in line or "xbf16>, " in line for line in products)
    assert ("5x512x2048xbf16" in step.mlir_module()) == (dtype == "bfloat16")  # all five seeds in one product


@pytest.mark.parametrize(("capability", "dtype"), [("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")])
def test_a_gpu_takes_all_seeds_in_one_call(capability, dtype, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(compute_capability=capability, memory_stats=dict)])
    config = assemble(Config(modes=[1]))[0]
    assert (config.vmap_width, config.dtype, hardware.concurrent_calls(1)) == (5, dtype, 1)
    for settings, gib in (({}, 3), ({"p": 1009}, 4), ({"num_seeds": 50}, 12)):
        assert sum(packing.memory_needs(Config(**settings)).values()) < gib * 2**30


def test_deterministic_reaches_xla_which_knows_its_options(monkeypatch):
    options, real_jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **kw: options.append(kw["compiler_options"]) or real_jit(f, **kw))
    for deterministic in (False, True):
        assert Lanes(1, 1, deterministic).jit(lambda x: x + 1)(np.ones(1)) == 2
    assert ["xla_gpu_deterministic_ops" in given for given in options] == [False, True]


@pytest.mark.parametrize(
    ("gpus", "gib", "peers", "width", "runs"),
    [(1, 80, 700, 30, 30), (1, 80, 15, 15, 15), (4, 80, 700, 30, 120), (4, 80, 5, 2, 5), (1, 8, 700, 15, 15)],
)
def test_a_gpu_packs_what_pays_and_fits(gpus, gib, peers, width, runs, monkeypatch):
    for name, value in {"on_cpu": False, "num_devices": gpus, "memory_limit": gib * 2**30}.items():
        monkeypatch.setattr(hardware, name, lambda value=value: value)
    config, _ = job.resolve(Config(modes=[1]), {"dtype": "float32"}, peers)
    assert (config.vmap_width, packing.capacity(config, peers)) == (width, runs)
