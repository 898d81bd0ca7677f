"""Work in a fresh process, so that its start-up, its peak memory and its failure are its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import psutil

from canonrep_jax import CanonrepError
from canonrep_jax.training.hardware import GIB


def peak_gib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GIB


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    reports: list[float]  # when each evaluation was printed


def run_command(name: str, settings: Mapping[str, Any], cache: Path, checkout: Path | None = None) -> Cost:
    """Run the real command with its compilation cache in that folder, from this installation or from a checkout."""
    command = [sys.executable, "-m", "canonrep_jax", name, *(f"--{key}={value}" for key, value in settings.items())]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "MPLCONFIGDIR": matplotlib.get_cachedir()}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=checkout) as process:
        reports = [time.perf_counter() - began for line in process.stdout or () if line.startswith("step ")]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CanonrepError(f"the job {' '.join(command[3:])} failed")
    return Cost(time.perf_counter() - began, peak_gib(usage), reports)


def in_fresh_process(work: Callable[..., Any], *args: Any, seconds: float | None = None) -> Any:
    """Whatever goes wrong there, or running past the seconds, raises a CanonrepError."""
    if seconds is not None and seconds <= 0:
        raise CanonrepError("no time was left for it")
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        try:
            return pool.submit(work, *args).result(seconds)
        except TimeoutError:
            for process in [worker, *worker.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise CanonrepError(f"it did not end in the {seconds:.0f} s that were left") from None
        except Exception as error:
            traceback.print_exception(error)
            raise CanonrepError(f"{type(error).__name__}: {error}".partition("\n")[0]) from error
