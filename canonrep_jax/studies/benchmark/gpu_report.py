"""What XLA makes of a job's step for an H100, on a machine that need not have one. `make gpu-report` runs it.

Its arguments are presets. With none, the job is the main one.

Nothing is run, so the kernels and the memory traffic are the compiler's counts, and not timings. It needs JAX's CUDA
plugin and NVIDIA's assembler, but no driver.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import jax
from jax.experimental.topologies import get_topology_desc

from canonrep_jax import Config
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders import outputs
from canonrep_jax.results import markdown
from canonrep_jax.studies.benchmark.hlo import loop_kernels
from canonrep_jax.studies.benchmark.suite import MAIN_JOB
from canonrep_jax.training import job
from canonrep_jax.training.programs import Programs
from canonrep_jax.training.stacks import RunStacks

OUT = Path("runs/gpu-report")
MAIN = "main"
LARGEST = 10  # kernels that are listed
KIB = 1024
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_929_347_584,
    "l2_cache_size": 50 * KIB**2,
    "shared_memory_per_core": 228 * KIB,
    "shared_memory_per_block": 48 * KIB,
    "shared_memory_per_block_optin": 227 * KIB,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}


def imagined_h100() -> jax.sharding.Sharding:
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    libraries = "runtime_version {major: 13} dnn_version_info {major: 9 minor: 7}"
    target = f'gpu_device_info {{{card}}} {libraries} platform_name: "CUDA" device_description_str: "NVIDIA H100"'
    (device,) = get_topology_desc(platform="cuda", topology="1x1x1", target_config=target).devices
    return jax.sharding.make_single_device_sharding(device)


def config_of(name: str) -> RunConfig:
    """As it would be on an H100. The fast preset gets the main job's task, and the one for words eight terms."""
    tasks: dict[str, dict[str, Any]] = {"fast": MAIN_JOB, "sequence": {"length": 8, "answers": "all"}}
    config = Config(**MAIN_JOB) if name == MAIN else Config.from_preset(name, **tasks.get(name, {})).resolved
    return job.on_this_device(config.resolved, dtype="bfloat16", layout="gpu")


def report(name: str) -> None:
    config = config_of(name)
    programs = Programs(job.define_step(config, {}), RunStacks(config.num_seeds))
    compiled, seconds = {}, {}
    run = job.input_shapes(config)
    for program, traced in programs.traced(run, imagined_h100(), ("init", "advance")):
        lowered, began = traced.lower(), time.perf_counter()
        compiled[program], seconds[program] = lowered.compile(), time.perf_counter() - began
    text = compiled["advance"].as_text() or ""
    outputs.write("gpu-report", OUT, {f"{name}.hlo": text.encode()})

    kernels, length = loop_kernels(text)
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(kernel.kind for kernel in kernels).most_common())
    largest = sorted(kernels, key=lambda kernel: -kernel.traffic)[:LARGEST]
    print(f"{name}: a step of {config.num_seeds} seeds, compiled for an H100 by jax {jax.__version__}.")
    print("These are the compiler's counts, not timings.\n")
    print(f"steps in the inner loop  {length or 'not known to the compiler'}")
    print(f"kernels per step         {len(kernels)} ({kinds})")
    print(f"memory traffic per step  {sum(kernel.traffic for kernel in kernels) / 1e6:,.0f} MB")
    print(f"compile time, here       {', '.join(f'{name} {value:.1f} s' for name, value in seconds.items())}\n")
    rows = [[f"{kernel.traffic / 1e6:.1f}", kernel.name, kernel.source[-60:]] for kernel in largest]
    print(f"{markdown.table(['MB', 'Kernel', 'From'], rows)}\n\nThe compiled text is in {OUT / name}.hlo\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or [MAIN]:
        report(name)
