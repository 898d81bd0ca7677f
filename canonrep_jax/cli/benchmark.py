"""canonrep benchmark [flags]

Time the training step at the paper's size, with five seeds, against PyTorch on this device.
Run nothing else meanwhile. All parts together take about half an hour on two CPU cores.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.benchmark.report import markdown
from canonrep_jax.cli import flags
from canonrep_jax.config import read_settings, setting
from canonrep_jax.errors import CanonrepError
from canonrep_jax.runs.results import as_json

PARTS = ("step", "regularizer", "job", "preset", "sizes", "sweep")


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig:
    parts: Sequence[str] = setting(PARTS, parsing.several(parsing.choice(*PARTS)), "what to measure")
    rounds: int = setting(9, parsing.integer(1, 1000), "how many turns each contender gets")
    torch_compile: bool = setting(True, parsing.boolean, "also time torch.compile, which needs a C++ compiler")
    json: bool = setting(False, parsing.boolean, "print the figures as JSON")

    def __post_init__(self) -> None:
        read_settings(self)


def benchmark(config: BenchmarkConfig) -> dict[str, Any]:
    if not find_spec("torch"):
        raise CanonrepError("the benchmark needs PyTorch; install this package with its torch extra")
    measure = import_module("canonrep_jax.benchmark.suite").measure
    return measure(
        config.parts, config.rounds, config.torch_compile, lambda part: print(f"measuring {part}", file=sys.stderr)
    )


OPTIONS = flags.options_of(BenchmarkConfig)


def main(args: Sequence[str]) -> int:
    config = BenchmarkConfig(**flags.parse(args, OPTIONS)[0])
    figures = benchmark(config)
    print(as_json(figures).decode().rstrip() if config.json else markdown(figures))
    return 0
