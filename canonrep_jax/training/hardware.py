"""What the device at hand is, what it is fast at, and what fits in it."""

from typing import Any

import jax
import psutil
from numpy._core._multiarray_umath import __cpu_features__

GIB = 2**30


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def num_devices() -> int:
    return jax.local_device_count()


def cpu_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine's."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def describe_cpu() -> str:
    return f"CPU, {cpu_cores()} core{'s' * (cpu_cores() > 1)}"


def describe_device() -> str:
    name = describe_cpu() if on_cpu() else jax.devices()[0].device_kind
    return name if num_devices() == 1 else f"{name}, {num_devices()} devices"


def fastest_cpu_dtype() -> str:
    return "bfloat16" if __cpu_features__.get("AVX512BF16") else "float32"


def fastest_dtype() -> str:
    """bfloat16 where products in it are native: x86 with AVX512-BF16, NVIDIA from Ampere on, and TPUs."""
    if on_cpu():
        return fastest_cpu_dtype()
    capability = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    native = jax.default_backend() == "tpu" or (capability.isdigit() and int(capability) >= 8)
    return "bfloat16" if native else "float32"


def concurrent_calls(devices: int) -> int:
    """A call per core, where each takes a core per device. XLA spreads the last calls over the idle cores."""
    return max(cpu_cores() // devices, 1) if on_cpu() else 1


def evaluation_chunk(width: int) -> int:
    """The most pairs per run that one call evaluates."""
    return 1024 if on_cpu() else max(16384 // width, 512)


def compiler_options(deterministic: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if on_cpu() else {}
    # No atomic sums, and no choosing of kernels by the clock. A CPU has neither.
    return options | ({"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0} if deterministic else {})


def memory_limit() -> int:
    """One device's bytes."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", psutil.virtual_memory().total)
