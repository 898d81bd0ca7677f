"""What the device at hand is, what it is fast at, its memory, and its cache of compiled programs."""

import ctypes
import hashlib
import os
import platform
import re
import subprocess
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import jax
import jaxlib.utils
import platformdirs
import psutil
from jax.experimental.compilation_cache import compilation_cache
from numpy._core._multiarray_umath import __cpu_features__
from threadpoolctl import ThreadpoolController

GIB = 2**30

MAX_CACHE_BYTES = 2**29  # for each kind of processor
MIN_COMPILE_SECONDS = 0.1  # what compiles faster than this is not worth a file
FATAL = 3  # as a level of XLA's log. A real error is still raised
COMPLAINT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '.*?': (?P<cause>.*)")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def layout() -> str:
    return "cpu" if on_cpu() else "gpu"


def host() -> jax.Device:
    """Return the CPU, or the default device where JAX_PLATFORMS leaves the CPU out."""
    platforms = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    return jax.local_devices(backend="cpu" if "cpu" in platforms else None)[0]


def num_devices() -> int:
    return jax.local_device_count()


def cpu_cores() -> int:
    """Count the cores that this process may use, which on a cluster are fewer than the machine's."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def describe_cpu() -> str:
    return f"CPU, {cpu_cores()} core{'s' * (cpu_cores() > 1)}"


def describe_device() -> str:
    name = describe_cpu() if on_cpu() else jax.devices()[0].device_kind
    return name if num_devices() == 1 else f"{name}, {num_devices()} devices"


def fastest_cpu_dtype() -> str:
    return "bfloat16" if re.search("avx512_?bf16", processor_features(), re.I) else "float32"


def fastest_dtype() -> str:
    """Choose bfloat16 where it is native: on x86 with AVX512-BF16, NVIDIA from Ampere on, and TPUs."""
    if on_cpu():
        return fastest_cpu_dtype()
    capability = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    native = jax.default_backend() == "tpu" or (capability.isdigit() and int(capability) >= 8)
    return "bfloat16" if native else "float32"


def concurrent_calls(devices: int) -> int:
    """Count the calls that can run at once. On a CPU, each takes a core per device."""
    return max(cpu_cores() // devices, 1) if on_cpu() else 1


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def cores_for_xla() -> AbstractContextManager[Any]:
    """Keep NumPy to one thread meanwhile. Its others spin for a while after each product, on cores that XLA needs."""
    return _thread_pools().limit(limits=1, user_api="blas") if on_cpu() else nullcontext()


def evaluation_chunk(width: int) -> int:
    """Say about how many pairs per run one call should evaluate."""
    return 1024 if on_cpu() else max(16384 // width, 512)


def compiler_options(deterministic: bool) -> dict[str, Any]:
    """Return XLA's options. Each device ignores those for the other."""
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        # The products are small and plain, so they go to cuBLAS untimed. Timing candidates takes longer than the run.
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
        "xla_allow_excess_precision": False,  # or else XLA stores as float32 what was meant to be bfloat16
    }
    if on_cpu() and not jax.config.read("jax_disable_most_optimizations"):
        options["xla_backend_optimization_level"] = 1  # LLVM's higher levels take longer, and give no faster step
    return options | ({"xla_gpu_deterministic_ops": True} if deterministic else {})  # no atomic sums


@cache
def processor_features() -> str:
    """Describe all that decides which machine code runs here, from NumPy and from Linux."""
    info = Path("/proc/cpuinfo")
    lines = re.findall(r"^(?:flags|Features|model name|CPU part).*", info.read_text() if info.exists() else "", re.M)
    return " ".join([*sorted(set(lines)), *sorted(name for name, present in __cpu_features__.items() if present)])


@cache
def nvidia_gpus() -> list[str]:
    """Return the cards' names, as their driver gives them."""
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10, check=True).stdout
        return [name.strip() for name in re.findall(r"^GPU \d+: ([^(\n]+)", listed, re.M)]
    return []


def visible_gpus() -> list[str]:
    """List the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(nvidia_gpus())))))
    return [name for name in named.replace(" ", "").split(",") if name not in ("", "-1")]


def has_cuda_plugin() -> bool:
    return any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins"))


def cuda_has_a_card() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def skip_cuda_without_a_card() -> None:
    """Keep JAX to the CPU where its CUDA plugin would crash, as on a login node. Jobs do not inherit this."""
    if not jax.config.jax_platforms and has_cuda_plugin() and not cuda_has_a_card():  # type: ignore[attr-defined]
        jax.config.update("jax_platforms", "cpu")


def trace_without_sources() -> None:
    """Leave the modules' names and lines out of compiled programs, which is quicker. Errors still show them."""
    import flax.linen

    flax.linen.disable_named_call()
    jax.config.update("jax_traceback_in_locations_limit", 0)


def warn_if_gpu_is_unused() -> None:
    on_purpose = os.environ.get("JAX_PLATFORMS") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if on_cpu() and not on_purpose and (cards := nvidia_gpus()):
        install = "install this package with its cuda13 extra, or cuda12 for a driver before 580"
        advice = "its CUDA plugin failed to start" if has_cuda_plugin() else install
        warnings.warn(f"training on the CPU, since JAX cannot use this machine's {cards[0]}: {advice}", stacklevel=1)


def container_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """Return the memory limits of this process's control groups and of their parents, which Docker and Slurm set."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # in version 1, and in version 2
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # another controller's folder, or the limit "max"
                limits.append(int((root / controllers / folder.relative_to("/") / name).read_text()))
    return limits


def host_memory() -> int:
    return min([psutil.virtual_memory().total, *container_limits()])


def memory_limit() -> int:
    """Return the bytes of one device."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def cache_folder() -> Path:
    """Return this processor's cache folder. Code compiled for one kind can crash another."""
    kind = hashlib.sha256(processor_features().encode()).hexdigest()[:12]
    return platformdirs.user_cache_path("canonrep-jax") / f"{platform.machine()}-{kind}"


def cache_in_use() -> bool:
    return jax.config.jax_compilation_cache_dir == str(cache_folder())  # type: ignore[attr-defined]


def use_compilation_cache() -> None:
    """Keep compiled programs on disk, as the commands do, so that the next process starts sooner.

    They go into canonrep-jax/ in the user's cache folder, up to 512 MiB for each kind of processor. This changes JAX's
    settings for the whole process. If JAX has been given a cache folder already, that one stays.
    """
    if jax.__version__ == "0.10.1":  # on some processors it logs two false errors of a page each for every entry
        jaxlib.utils.absl_set_min_log_level(FATAL)
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
    jax.config.update(
        "jax_compilation_cache_max_size", MAX_CACHE_BYTES
    )  # with a bound, JAX also locks each read and write
    jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_COMPILE_SECONDS)
    # XLA's own caches beside it have no bound and no lock, and a failure to write them fails the compilation.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache


def recover_cache(warning: str) -> str | None:
    """If the warning is JAX's complaint about this cache, empty it, and say what happened.

    JAX compiles instead, but it never replaces a damaged entry, and a torn one stops it from adding any other.
    """
    if not (complaint := COMPLAINT.match(warning)) or not cache_in_use():
        return None
    with suppress(OSError):
        for entry in cache_folder().glob("[!.]*"):  # all but the lock
            entry.unlink(missing_ok=True)
    return f"compiling anew, since the cache in {cache_folder()} could not be used ({complaint['cause']})"
