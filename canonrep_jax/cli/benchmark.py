"""canonrep benchmark [flags]

Time the training step at the paper's size, with five seeds, against PyTorch on this device.
Run nothing else meanwhile. The default parts together take about an hour and a half on two CPU cores.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.cli import flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_json
from canonrep_jax.studies.benchmark.report import markdown

PARTS = ("job", "step", "regularizer", "start", "preset", "reach", "evaluation", "sizes", "length", "sweep")
GPU_PARTS = ("throughput", "compiler")


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig:
    parts: Sequence[str] = setting(
        PARTS,
        parsing.several(parsing.choice(*PARTS, *GPU_PARTS)),
        f"what to measure, in this order; for a GPU there are also {' and '.join(GPU_PARTS)}",
    )
    rounds: int = setting(9, parsing.integer(1, 1000), "how many turns each contender gets")
    torch_compile: bool = setting(True, parsing.boolean, "also time torch.compile, which needs a C++ compiler")
    against: Path | None = setting(
        None, parsing.path, "a checkout of another version, to take turns with in start, preset and evaluation"
    )
    time_limit: int | None = setting(None, parsing.minutes, "the minutes after which it gives up on the parts left")
    rehearse: bool = setting(False, parsing.boolean, "use a tiny job, to see that all works; the figures mean nothing")
    json: bool = setting(False, parsing.boolean, "print the figures as JSON")
    out: Path | None = setting(None, parsing.path, "a JSON file to write the figures to, after each part")

    def __post_init__(self) -> None:
        read_settings(self)
        if self.against and not {"start", "preset", "evaluation"} & set(self.parts):
            raise SettingError("against", "has no effect without one of the parts start, preset and evaluation")
        if self.against and not (self.against / "canonrep_jax/__main__.py").is_file():
            raise SettingError("against", f"{self.against} is no checkout of canonrep-jax")
        if self.out and (self.out.suffix.lower() != ".json" or self.out.is_dir()):
            raise SettingError("out", f"{self.out} is not the name of a .json file")


def benchmark(config: BenchmarkConfig) -> dict[str, Any]:
    if not find_spec("torch"):
        raise CanonrepError("the benchmark needs PyTorch; install this package with its torch extra")
    if config.out:
        outputs.check("benchmark", config.out.parent, [config.out.name])
    from canonrep_jax.studies.benchmark import suite

    scale = suite.REHEARSAL if config.rehearse else suite.FULL
    chosen = suite.Benchmark(scale, config.rounds, config.torch_compile, config.against)
    seconds = config.time_limit and 60 * config.time_limit
    for figures in suite.measure(chosen, config.parts, seconds, lambda x: print(f"measuring {x}", file=sys.stderr)):
        if config.out:
            outputs.write("benchmark", config.out.parent, {config.out.name: as_json(figures)})
    return figures


OPTIONS = flags.options_of(BenchmarkConfig)


def main(args: Sequence[str]) -> int:
    config = BenchmarkConfig(**flags.parse(args, OPTIONS)[0])
    figures = benchmark(config)
    print(as_json(figures).decode().rstrip() if config.json else markdown(figures))
    return int("failed" in figures or bool(figures.get("step", {}).get("failed")))
