"""Time the training step at the paper's size, with five seeds, against PyTorch on this device.

    python experiments/benchmark.py --json

Run nothing else meanwhile. The default parts together take over an hour on two CPU cores. They are in
benchmarks/, and reach into the package's internals, so they are no model for a study of your own.
"""

import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import commands, tables
from canonrep_jax import CanonrepError, SettingError, cli, parsing
from canonrep_jax.folders import files, outputs

PARTS = ("job", "step", "regularizer", "start", "preset", "waits", "reach", "evaluation", "sizes", "length", "sweep")
COMPARED = ("start", "preset", "waits", "evaluation")
GPU_PARTS = ("throughput", "compiler")
WHICH = f"what to measure, in this order; for a GPU there are also {' and '.join(GPU_PARTS)}"
FLAGS = {
    "parts": cli.Flag(PARTS, PARTS + GPU_PARTS, WHICH, several=True),
    "rounds": cli.Flag(9, range(1, 1001), "how many turns each contender gets"),
    "torch_compile": cli.Flag(True, bool, "also time torch.compile, which needs a C++ compiler"),
    "against": cli.Flag(None, Path, f"another version's checkout, to take turns with in {', '.join(COMPARED)}"),
    "time_limit": cli.Flag(None, parsing.minutes, "the minutes after which it gives up on the parts left"),
    "rehearse": cli.Flag(False, bool, "use a tiny job, to see that all works; the figures mean nothing"),
    "json": cli.Flag(False, bool, "print the figures as JSON"),
    "out": cli.Flag(None, Path, "a JSON file to write the figures to, after each part"),
}


def check(parts: Sequence[str], against: Path | None, out: Path | None) -> None:
    if against and not set(COMPARED) & set(parts):
        raise SettingError("against", f"has no effect without one of the parts {', '.join(COMPARED)}")
    if against and not (against / "canonrep_jax/__main__.py").is_file():
        raise SettingError("against", f"{against} is no checkout of canonrep-jax")
    if out and (out.suffix.lower() != ".json" or out.is_dir()):
        raise SettingError("out", f"{out} is not the name of a .json file")
    if not find_spec("torch"):
        raise CanonrepError("the benchmark needs PyTorch; install this package with its torch extra")
    if out:
        outputs.check("benchmark", out.parent, [out.name])


def main(
    parts: Sequence[str], time_limit: int | None, rehearse: bool, json: bool, out: Path | None, **options: Any
) -> int:
    """Measure each part in a process of its own. One that fails or runs out of time is noted under "failed"."""
    check(parts, options["against"], out)
    from benchmarks.parts import FULL, REHEARSAL, Benchmark  # and so JAX, which a bad flag need not wait for

    benchmark = Benchmark(REHEARSAL if rehearse else FULL, **options)
    began = time.monotonic()
    figures: dict[str, Any] = {}
    for part in parts:
        print(f"measuring {part}", file=sys.stderr)
        seconds_left = 60 * time_limit - (time.monotonic() - began) if time_limit else None
        try:
            figures |= commands.in_fresh_process(benchmark.measure, part, seconds=seconds_left)
        except CanonrepError as error:
            figures.setdefault("failed", {})[part] = str(error)
        if out:
            cli.write_files(out.parent, {out.name: figures}, ledger="benchmark")
    print(files.as_json(figures).decode().rstrip() if json else tables.markdown(figures))
    return int(bool(tables.failures(figures)))


if __name__ == "__main__":
    raise SystemExit(cli.run_script(main, FLAGS, __doc__, compilation_cache=False))
