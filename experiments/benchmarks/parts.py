"""Which measurements make up the benchmark, and at what size."""

import dataclasses
import math
import platform
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import commands, steps, waits
from benchmarks.commands import Figures, Settings
from canonrep_jax import Config, sweep
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.launch.loop import SECONDS_PER_CALL
from canonrep_jax.training import hardware

MAIN_JOB: dict[str, Any] = {"task": "div", "frac": 0.1}
SHORT_TURNS_PER_ROUND = 12
REACH = {"preset": "fast", "seed": 1000, "steps": 1000, "snapshot_steps": "none"}  # seeds that it was not tuned on
FRACTIONS = (0.1, 0.2, 0.3, 0.5)
OTHER_TASKS = ("add", "sub", "mul", "symmetric:5", "dihedral:48", "dihedral:60")


@dataclasses.dataclass(frozen=True)
class Scale:
    job: Settings
    sweep: Settings
    sizes: Sequence[tuple[int, int]]  # seeds and p
    large_moduli: Sequence[int]
    reach: Mapping[str, tuple[Settings, Sequence[float]]]  # by title: the settings, and the fractions
    widths: Sequence[int]
    words: Settings
    lengths: Sequence[int]
    calls: Mapping[str, str]
    rows: int  # of the file that one of those reads
    seconds: float  # of a turn


FULL = Scale(
    job=MAIN_JOB,
    sweep={"task": "add,div", "frac": "0.1,0.3", "lam": "0,0.01,0.1", "steps": 100},
    sizes=[(1, 113), (5, 113), (50, 113), (5, 359), (5, 1009)],
    large_moduli=(499, 1009),
    reach={
        "div": ({"task": "div"}, (0.05, *FRACTIONS)),
        "div, with the group found": ({"task": "div", "structure": "found"}, FRACTIONS),
        **{task: ({"task": task}, FRACTIONS) for task in OTHER_TASKS},
        "div, with --lam=0": ({"task": "div", "lam": 0}, FRACTIONS),
    },
    widths=(5, 15, 30, 60, 120),
    words={"answers": "all", "num_seeds": 2},
    lengths=(8, 80),
    calls=waits.CALLS,
    rows=10**6,
    seconds=SECONDS_PER_CALL,
)
SMALL_MODEL = {"p": 13, "modes": 1, "batch_size": 16, "num_seeds": 2, "d_model": 16, "d_ff": 32, "num_layers": 1}
REHEARSAL = Scale(
    job=MAIN_JOB | SMALL_MODEL | {"steps": 20},
    sweep=SMALL_MODEL | {"lam": "0,0.1", "steps": 20},
    sizes=[(2, 13)],
    large_moduli=(13,),
    reach={"add": (SMALL_MODEL | {"steps": 20}, (0.5,))},
    widths=(1, 2),
    words=SMALL_MODEL | {"samples": 50},
    lengths=(5, 6),
    calls={"a command": "analyze_boolean --f=x0", "a call": "p = 7; canonrep_jax.make_task('add', p)"},
    rows=10,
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

    def measure(self, part: str) -> Figures:
        """Measure one part, and say on what."""
        figures = getattr(self, part)()
        versions = {"python": platform.python_version()} | {name: version(name) for name in ("jax", "flax", "torch")}
        device = {"device": hardware.describe_device(), "default_dtype": hardware.fastest_dtype()}
        return device | {"versions": versions, "rounds": self.rounds} | figures

    def job(self) -> Figures:
        with tempfile.TemporaryDirectory() as cache:
            return {name: commands.whole_job(self.scale.job, cache) for name in ("job", "warm_job")}

    def step(self) -> Figures:
        from benchmarks.race import race  # and so PyTorch, which would count towards other parts' memory

        seconds = self.scale.seconds / (1 if hardware.on_cpu() else 3)  # a GPU's clock is steadier
        return {"step": race(self.config, self.rounds, seconds, self.torch_compile)}

    def regularizer(self) -> Figures:
        turns = self.rounds * SHORT_TURNS_PER_ROUND
        return {"regularizer": steps.regularizer_cost(self.config, turns, self.scale.seconds / 6)}

    def start(self) -> Figures:
        return {"start": commands.starts(self.scale.job, self.rounds, self.against)}

    def preset(self) -> Figures:
        config = self.config
        return {"preset": waits.against_a_plain_script(config.n + 1, config.num_seeds, self.rounds, self.against)}

    def waits(self) -> Figures:
        """Time every other call. There are many, so they get a third of the rounds."""
        return {"waits": waits.of_calls(self.scale.calls, self.scale.rows, math.ceil(self.rounds / 3), self.against)}

    def reach(self) -> Figures:
        """Find the fast preset's grokking steps across tasks and fractions."""
        by_title = {}
        for title, (settings, fractions) in self.scale.reach.items():
            with tempfile.TemporaryDirectory() as out:
                conditions = [{**REACH, **settings, "frac": frac} for frac in fractions]
                results = sweep(conditions, out=out, verbose=False, figures=False)
                by_title[title] = {str(frac): results.run(frac=frac).summary["grok_step"] for frac in fractions}
        return {"reach": by_title}

    def evaluation(self) -> Figures:
        """Evaluate two untrained seeds. It is slow, so it gets a third of the rounds."""
        keys = ("evaluation_seconds", "peak_gib")
        by_p = {}
        for p in self.scale.large_moduli:
            job = {**self.scale.job, "p": p, "num_seeds": 2, "steps": 0}
            by_p[str(p)] = commands.warm_turns(job, math.ceil(self.rounds / 3), self.against, keys)
        return {"evaluation": by_p}

    def sizes(self) -> Figures:
        configs = [dataclasses.replace(self.config, num_seeds=seeds, p=p) for seeds, p in self.scale.sizes]
        return {"sizes": [commands.in_fresh_process(steps.measure_size, each, self.scale.seconds) for each in configs]}

    def length(self) -> Figures:
        words = Config.from_preset("sequence", **self.scale.words)
        configs = {str(length): words.updated(length=length).resolved for length in self.scale.lengths}
        return {"length": steps.by_length(configs, self.rounds, self.scale.seconds)}

    def sweep(self) -> Figures:
        together = commands.sweep_against_separate(self.scale.sweep)
        speed = commands.in_fresh_process(steps.device_per_core, self.config, self.rounds, self.scale.seconds)
        return {"sweep": together, "device_per_core": speed}

    def throughput(self) -> Figures:
        return {"throughput": steps.throughput(self.config, self.scale.widths, self.rounds, self.scale.seconds / 3)}

    def compiler(self) -> Figures:
        return {"compiler": steps.compiler_choices(self.config, self.rounds, self.scale.seconds / 3)}
