"""Whole commands, as a user runs them. A cold one starts with an empty compilation cache, and a warm one after it.

Each has a fresh process, so that its start-up, its peak memory and its failure are its own.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import matplotlib
import numpy as np
import psutil

from benchmarks.turns import alternate, spread
from canonrep_jax import CanonrepError, grid
from canonrep_jax.folders.files import SUMMARY, read_json

START_STEPS = 100  # of a job that is run for its start
T = TypeVar("T")
Settings = Mapping[str, Any]
Figures = dict[str, Any]


def first_line(error: Exception) -> str:
    """Print an error's traceback, and return what a report says of it."""
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def in_fresh_process(work: Callable[..., T], *args: object, seconds: float | None = None) -> T:
    """Do the work in a new process. Whatever goes wrong there, or running past the seconds, is a CanonrepError."""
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
            raise CanonrepError(first_line(error)) from error


def peak_gib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    reports: list[float]  # when each evaluation was printed


def run_command(name: str, settings: Settings, cache: str, checkout: Path | None = None) -> Cost:
    """Run the real command with its compilation cache in that folder, from this installation or from a checkout."""
    command = [sys.executable, "-m", "canonrep_jax", name, *(f"--{key}={value}" for key, value in settings.items())]
    environment = os.environ | {"XDG_CACHE_HOME": cache, "MPLCONFIGDIR": matplotlib.get_cachedir()}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=checkout) as process:
        reports = [time.perf_counter() - began for line in process.stdout or () if line.startswith("step ")]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise CanonrepError(f"the job {' '.join(command[3:])} failed")
    return Cost(time.perf_counter() - began, peak_gib(usage), reports)


def whole_job(settings: Settings, cache: str | None = None, checkout: Path | None = None) -> Figures:
    """Time `grok`, which is cold unless it is given a cache. Its first step follows the line that reports step 0."""
    with tempfile.TemporaryDirectory() as folder:
        cost = run_command("grok", {**settings, "out": Path(folder, "run")}, cache or folder, checkout)
        summary = read_json(Path(folder, "run", SUMMARY))
    return {
        "seconds": cost.seconds,
        "seconds_to_first_step": cost.reports[0],
        "compile_seconds": summary["seconds"]["compiling"],
        "training_seconds": summary["seconds"].get("training", 0.0),
        "evaluation_seconds": summary["seconds"]["evaluating"],
        "peak_gib": cost.peak_gib,
        "grok_step": summary["grok_step"],
        "steps_done": summary["steps_done"],
    }


def in_turns(contenders: Mapping[str, Callable[[], Figures]], rounds: int, keys: Sequence[str]) -> Figures:
    """For each key, give each contender's figure, and the first one's over each other's, round by round."""
    jobs = alternate(contenders, rounds)
    first, *others = contenders
    figures = {}
    for key in keys:
        series = {name: np.array([job[key] for job in each]) for name, each in jobs.items()}
        series |= {f"{first} over {name}": series[first] / series[name] for name in others}
        figures[key] = {name: spread(values) for name, values in series.items()}
    return figures


def starts(settings: Settings, rounds: int, against: Path | None) -> Figures:
    """Time short jobs: cold, warm, and cold from another checkout if there is one."""
    short = {**settings, "steps": min(settings.get("steps", START_STEPS), START_STEPS)}
    with tempfile.TemporaryDirectory() as cache:
        contenders = {"cold": partial(whole_job, short), "warm": partial(whole_job, short, cache)}
        if against:
            contenders["other"] = partial(whole_job, short, None, against)
        contenders["warm"]()
        return in_turns(contenders, rounds, ("seconds_to_first_step", "compile_seconds"))


def warm_turns(settings: Settings, rounds: int, against: Path | None, keys: Sequence[str]) -> Figures:
    """Time the same warm command from this installation, and from another checkout if there is one."""
    with tempfile.TemporaryDirectory() as cache:
        contenders = {"this": partial(whole_job, settings, cache)}
        if against:
            contenders["other"] = partial(whole_job, settings, cache, against)
        for fill_the_cache in contenders.values():
            fill_the_cache()
        return in_turns(contenders, rounds, keys)


def sweep_against_separate(settings: Settings) -> Figures:
    """Time a cold sweep between the two halves of its conditions' own commands, so that a drift in speed cancels."""

    def cold(name: str, given: Settings) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            return run_command(name, {**given, "out": Path(folder, "run")}, folder)

    cells = grid(**settings)
    separate = [cold("grok", cell) for cell in cells[: len(cells) // 2]]
    together = cold("sweep", settings)
    separate += [cold("grok", cell) for cell in cells[len(cells) // 2 :]]
    return {
        "conditions": len(cells),
        "steps": cells[0]["steps"],
        "seconds": together.seconds,
        "separate_seconds": sum(cost.seconds for cost in separate),
        "peak_gib": together.peak_gib,
        "separate_peak_gib": max(cost.peak_gib for cost in separate),
    }
