"""Whole commands, as a user runs them. A cold one starts with an empty compilation cache, and a warm one after it."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

from canonrep_jax.results.loading import load_run
from canonrep_jax.studies.benchmark.processes import run_command
from canonrep_jax.training.timing import spread

START_STEPS = 100  # of a job that is run for its start

Job = dict[str, Any]  # a command's figures


def whole_job(settings: Mapping[str, Any], cache: str | None = None, checkout: Path | None = None) -> Job:
    """Cold, unless it is given a cache. Its first step follows the line that reports step 0."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        cost = run_command("grok", {**settings, "out": out}, Path(cache or folder), checkout)
        summary = load_run(out).summary
    seconds = summary["seconds"]
    return {
        "seconds": cost.seconds,
        "seconds_to_first_step": cost.reports[0],
        "compile_seconds": seconds["compiling"],
        "training_seconds": seconds.get("training", 0.0),
        "evaluation_seconds": seconds["evaluating"],
        "peak_gib": cost.peak_gib,
        "grok_step": summary["grok_step"],
        "steps_done": summary["steps_done"],
    }


def cold_and_warm(settings: Mapping[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        return {"job": whole_job(settings, cache), "warm_job": whole_job(settings, cache)}


def in_turns(contenders: Mapping[str, Callable[[], Job]], rounds: int, keys: Sequence[str]) -> dict[str, Any]:
    """For each key, each contender's figure, and the first one's over each other's, round by round.

    The order reverses from one round to the next.
    """
    jobs: dict[str, list[Job]] = {name: [] for name in contenders}
    for i in trange(rounds, unit="round", leave=False, disable=None):
        for name in list(contenders)[:: -1 if i % 2 else 1]:
            jobs[name].append(contenders[name]())
    first, *others = contenders
    figures = {}
    for key in keys:
        series = {name: np.array([job[key] for job in each]) for name, each in jobs.items()}
        series |= {f"{first} over {name}": series[first] / series[name] for name in others}
        figures[key] = {name: spread(values) for name, values in series.items()}
    return figures


def starts(settings: Mapping[str, Any], rounds: int, against: Path | None) -> dict[str, Any]:
    """Short jobs: cold, warm, and cold from another checkout if there is one."""
    short = {**settings, "steps": min(settings.get("steps", START_STEPS), START_STEPS)}
    with tempfile.TemporaryDirectory() as cache:
        contenders = {"cold": partial(whole_job, short), "warm": partial(whole_job, short, cache)}
        if against:
            contenders["other"] = partial(whole_job, short, None, against)
        contenders["warm"]()
        return in_turns(contenders, rounds, ("seconds_to_first_step", "compile_seconds"))


def warm_turns(settings: Mapping[str, Any], rounds: int, against: Path | None, keys: Sequence[str]) -> dict[str, Any]:
    """The same warm command from this installation, and from another checkout if there is one."""
    with tempfile.TemporaryDirectory() as cache:
        contenders = {"this": partial(whole_job, settings, cache)}
        if against:
            contenders["other"] = partial(whole_job, settings, cache, against)
        for fill_the_cache in contenders.values():
            fill_the_cache()
        return in_turns(contenders, rounds, keys)
