"""Which measurements make up the benchmark. Each part has a process of its own, and so the whole of a GPU."""

import dataclasses
import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from canonrep_jax import CanonrepError, Config
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.launch.loop import SECONDS_PER_CALL
from canonrep_jax.studies.benchmark import jobs, reach, scaling, sweeps
from canonrep_jax.studies.benchmark.processes import in_fresh_process
from canonrep_jax.training import hardware

SHORT_TURNS_PER_ROUND = 12


@dataclasses.dataclass(frozen=True)
class Scale:
    job: Mapping[str, Any]
    sweep: Mapping[str, Any]
    sizes: Sequence[tuple[int, int]]  # seeds and p
    large_moduli: Sequence[int]
    cases: reach.Cases
    widths: Sequence[int]
    words: Mapping[str, Any]
    lengths: Sequence[int]
    seconds: float  # of a turn


MAIN_JOB: dict[str, Any] = {"task": "div", "frac": 0.1}
FULL = Scale(
    job=MAIN_JOB,
    sweep={"task": "add,div", "frac": "0.1,0.3", "lam": "0,0.01,0.1", "steps": 100},
    sizes=[(1, 113), (5, 113), (50, 113), (5, 359), (5, 1009)],
    large_moduli=(499, 1009),
    cases=reach.CASES,
    widths=(5, 15, 30, 60, 120),
    words={"answers": "all", "num_seeds": 2},
    lengths=(8, 80),
    seconds=SECONDS_PER_CALL,
)
SMALL_MODEL = {"p": 13, "modes": 1, "batch_size": 16, "num_seeds": 2, "d_model": 16, "d_ff": 32, "num_layers": 1}
REHEARSAL = Scale(
    job=MAIN_JOB | SMALL_MODEL | {"steps": 20},
    sweep=SMALL_MODEL | {"lam": "0,0.1", "steps": 20},
    sizes=[(2, 13)],
    large_moduli=(13,),
    cases={"add": (SMALL_MODEL | {"steps": 20}, (0.5,))},
    widths=(1, 2),
    words=SMALL_MODEL | {"samples": 50},
    lengths=(5, 6),
    seconds=0.01,
)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Each part is a method that returns its figures, under the keys that they have in the report."""

    scale: Scale
    rounds: int
    torch_compile: bool
    against: Path | None  # a checkout of another version

    @property
    def config(self) -> RunConfig:
        return Config(**self.scale.job).resolved

    def job(self) -> dict[str, Any]:
        return jobs.cold_and_warm(self.scale.job)

    def start(self) -> dict[str, Any]:
        return {"start": jobs.starts(self.scale.job, self.rounds, self.against)}

    def preset(self) -> dict[str, Any]:
        fast = {**self.scale.job, "preset": "fast"}
        keys = ("seconds", "seconds_to_first_step", "training_seconds", "evaluation_seconds", "steps_done")
        return {"preset": jobs.warm_turns(fast, self.rounds, self.against, keys)}

    def reach(self) -> dict[str, Any]:
        return {"reach": reach.reach(self.scale.cases)}

    def evaluation(self) -> dict[str, Any]:
        """Of two untrained seeds. It is slow, so it gets a third of the rounds."""
        rounds, keys = math.ceil(self.rounds / 3), ("evaluation_seconds", "peak_gib")
        by_p = {str(p): {**self.scale.job, "p": p, "num_seeds": 2, "steps": 0} for p in self.scale.large_moduli}
        return {"evaluation": {p: jobs.warm_turns(job, rounds, self.against, keys) for p, job in by_p.items()}}

    def sizes(self) -> dict[str, Any]:
        configs = [dataclasses.replace(self.config, num_seeds=seeds, p=p) for seeds, p in self.scale.sizes]
        return {"sizes": [in_fresh_process(scaling.measure_size, each, self.scale.seconds) for each in configs]}

    def length(self) -> dict[str, Any]:
        configs = [
            Config.from_preset("sequence", length=length, **self.scale.words).resolved for length in self.scale.lengths
        ]
        return {"length": scaling.by_length(configs, self.rounds, self.scale.seconds)}

    def throughput(self) -> dict[str, Any]:
        return {"throughput": scaling.throughput(self.config, self.scale.widths, self.rounds, self.scale.seconds / 3)}

    def compiler(self) -> dict[str, Any]:
        return {"compiler": scaling.compiler_choices(self.config, self.rounds, self.scale.seconds / 3)}

    def sweep(self) -> dict[str, Any]:
        together = sweeps.sweep_against_separate(self.scale.sweep)
        speed = in_fresh_process(sweeps.device_per_core, self.config, self.rounds, self.scale.seconds)
        return {"sweep": together, "device_per_core": speed}

    def step(self) -> dict[str, Any]:
        from canonrep_jax.studies.benchmark import (
            step_times,  # and so PyTorch, which would count towards other parts' memory
        )

        seconds = self.scale.seconds / (1 if hardware.on_cpu() else 3)  # a GPU's clock is steadier
        return {"step": step_times.race(self.config, self.rounds, seconds, self.torch_compile)}

    def regularizer(self) -> dict[str, Any]:
        from canonrep_jax.studies.benchmark import step_times

        turns, seconds = self.rounds * SHORT_TURNS_PER_ROUND, self.scale.seconds / 6
        return {"regularizer": step_times.regularizer_cost(self.config, turns, seconds)}

    def with_machine(self, part: str) -> dict[str, Any]:
        figures = getattr(self, part)()
        versions = {"python": platform.python_version()} | {name: version(name) for name in ("jax", "flax", "torch")}
        device = {"device": hardware.describe_device(), "default_dtype": hardware.fastest_dtype()}
        return device | {"versions": versions, "rounds": self.rounds} | figures


def measure(
    benchmark: Benchmark, parts: Sequence[str], seconds: float | None, announce: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """The figures so far, after each part. One that fails or runs out of time is noted under "failed"."""
    figures: dict[str, Any] = {}
    deadline = seconds and time.monotonic() + seconds
    for part in parts:
        announce(part)
        try:
            found = in_fresh_process(benchmark.with_machine, part, seconds=deadline and deadline - time.monotonic())
            figures |= found
        except CanonrepError as error:
            figures["failed"] = figures.get("failed", {}) | {part: str(error)}
        yield figures
