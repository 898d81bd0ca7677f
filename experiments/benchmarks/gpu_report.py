"""What XLA makes of a job's step for an H100, on a machine that need not have one. `make gpu-report` runs it.

Its arguments are presets. With none, the job is the main one.

Nothing is run, so the kernels and the memory traffic are the compiler's counts, and not timings. It needs JAX's CUDA
plugin and NVIDIA's assembler, but no driver.
"""

import math
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental.topologies import get_topology_desc

from benchmarks.parts import MAIN_JOB
from canonrep_jax import Config
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders import outputs
from canonrep_jax.training import job
from canonrep_jax.training.programs import Programs
from canonrep_jax.training.stacks import RunStacks
from common import table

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

INSTRUCTION = re.compile(
    r"\s*(?:ROOT )?%(?P<name>\S+) = (?P<shape>.*?) (?P<op>[a-z-]+)\((?P<operands>[^)]*)\)(?P<rest>.*)"
)
ARRAY = re.compile(r"(?P<type>pred|[a-z]+(?P<bits>\d+))\[(?P<sizes>[\d,]*)\]")
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}  # these launch nothing
WORKSPACE = "s8"  # the type of the scratch memory that cuBLAS is offered


class Kernel(NamedTuple):
    name: str
    kind: str
    traffic: int  # the bytes of its results and of its operands, each whole even if it reads only a slice
    source: str


def num_bytes(shape: str) -> int:
    """Count the bytes of an array or a tuple of them.

    >>> num_bytes("(bf16[5,8]{1,0}, pred[3]{0}, f32[], s8[4096]{0})")
    87
    """
    arrays = [array for array in ARRAY.finditer(shape) if array["type"] != WORKSPACE]
    return sum(int(x["bits"] or 8) // 8 * math.prod(map(int, re.findall(r"\d+", x["sizes"]))) for x in arrays)


def _body(text: str, loop: str) -> str:
    (name,) = re.findall(r"body=(%[\w.-]+)", loop)
    return text.partition(f"\n{name} (")[2].partition("\n}\n")[0]


def _loops(body: str) -> list[str]:
    return re.findall(r" while\(.*", body)


def _turns(loop: str) -> int | None:
    found = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    return int(found[1]) if found else None


def _kernels(text: str, body: str) -> list[Kernel]:
    """List the kernels of a loop's body. An inner loop, such as Muon's iteration, counts once for each turn."""
    instructions = [found for line in body.splitlines() if (found := INSTRUCTION.match(line))]
    size = {each["name"]: num_bytes(each["shape"]) for each in instructions}
    own = [
        Kernel(
            name=each["name"],
            kind="cuBLAS" if "cublas" in each["rest"] else each["op"],
            traffic=sum(size[name] for name in {each["name"], *re.findall(r"%([\w.-]+)", each["operands"])}),
            source="".join(re.findall(r'op_name="([^"]*)"', each["rest"])),
        )
        for each in instructions
        if each["op"] not in (*FREE, "while")
    ]
    for loop in _loops(body):
        own += _kernels(text, _body(text, loop)) * (_turns(loop) or 1)
    return own


def loop_kernels(text: str) -> tuple[list[Kernel], int | None]:
    """Find the kernels of one training step in XLA's text, and the steps in a block if that number is known."""
    (blocks,) = _loops(text.partition("\nENTRY ")[2].partition("\n}\n")[0])
    (steps,) = _loops(_body(text, blocks))
    return _kernels(text, _body(text, steps)), _turns(steps)


def imagined_h100() -> jax.sharding.Sharding:
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    libraries = "runtime_version {major: 13} dnn_version_info {major: 9 minor: 7}"
    target = f'gpu_device_info {{{card}}} {libraries} platform_name: "CUDA" device_description_str: "NVIDIA H100"'
    (device,) = get_topology_desc(platform="cuda", topology="1x1x1", target_config=target).devices
    return jax.sharding.make_single_device_sharding(device)


def config_of(name: str) -> RunConfig:
    """Resolve a job as on an H100. The fast preset gets the main job's task, and the one for words eight terms."""
    tasks: dict[str, dict[str, Any]] = {"fast": MAIN_JOB, "sequence": {"length": 8, "answers": "all"}}
    config = Config(**MAIN_JOB) if name == MAIN else Config.from_preset(name, **tasks.get(name, {}))
    return job.on_this_device(config.resolved, dtype="bfloat16", layout="gpu")


def report(name: str) -> None:
    config = config_of(name)
    programs = Programs(job.define_step(config, {}), RunStacks(config.num_seeds))
    compiled, seconds = {}, {}
    run = job.input_shapes(config)
    for program, traced in programs.traced(run, imagined_h100(), ("init", "advance")):
        lowered = traced.lower()
        began = time.perf_counter()
        compiled[program] = lowered.compile()
        seconds[program] = time.perf_counter() - began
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
    print(f"{table(['MB', 'Kernel', 'From'], rows)}\n\nThe compiled text is in {OUT / name}.hlo\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or [MAIN]:
        report(name)
