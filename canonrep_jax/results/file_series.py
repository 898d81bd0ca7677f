"""Several files of one model's logits or weights as a time series: which files a flag names, and their steps."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError, UsageError

if TYPE_CHECKING:
    from canonrep_jax.results.foreign import Given
    from canonrep_jax.results.snapshot import Snapshot

NUMBER = r"(?:[1-9]\d{0,2}(?:[_,]\d{3}(?!\d))+|\d+)(?:\.\d+)?(?:e\+?\d\d?(?!\d)|[km](?![a-z]))?"
BEFORE_A_STEP = ("steps?", "iter(?:ation)?s?", "epochs?", "logits|checkpoint|ckpt")  # the surest first
COUNTS = [*(rf"(?:{word})[ _=-]*({NUMBER})" for word in BEFORE_A_STEP), rf"^({NUMBER})$"]
SCORE = r"(acc|accuracy|loss)[ _=-]*[\d.]+"  # in which the names of one run's files may differ too


def files(value: str | Sequence[str]) -> tuple[Path, ...]:
    """Find the files that are named. Each item is a file, or a comma list of files and patterns such as step_*.npy."""
    found: list[str] = []
    for item in [value] if isinstance(value, str) else value:
        names = [item] if parsing.path(item).exists() else filter(None, map(str.strip, item.split(",")))
        for path in map(parsing.path, names):
            matches = [str(path)] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
            if not matches:
                raise ValueError(f"there is no file {path}")
            found += matches
    if not found:
        raise ValueError("name a file")
    return tuple(map(Path, dict.fromkeys(found)))


def _value(number: str) -> Decimal:
    """Read a number as file names spell it.

    >>> [int(_value(text)) for text in ("1e3", "1_000", "1K", "1.0e+03", "0.001M")]
    [1000, 1000, 1000, 1000, 1000]
    """
    return Decimal(re.sub("[_,]", "", number.lower()).replace("k", "e3").replace("m", "e6"))


def _steps(names: Sequence[str]) -> list[int] | None:
    """Read a step from each name, or return None unless the names differ only in counts that rise together."""
    if len({re.sub("|".join([*COUNTS, SCORE]), "", name, flags=re.I) for name in names}) > 1:
        return None
    counts = []  # for each kind of count that all names have, such as epochs, its value in each name
    for pattern in COUNTS:
        found = [re.findall(pattern, name, re.I) for name in names]
        if all(found):
            counts.append([_value(numbers[-1]) for numbers in found])
    steps = next((each for each in counts if len(set(each)) == len(names)), None)
    if not steps or any(step % 1 for step in steps):
        return None
    for each in counts:
        if [count for _, count in sorted(zip(steps, each, strict=True))] != sorted(each):
            return None
    return list(map(int, steps))


def by_step(paths: Sequence[Path], inside: Callable[[Path], int | None] = lambda _: None) -> dict[int, Path]:
    """Order files by their steps, which are in their names or else `inside` them. A single file may have none."""
    folder = os.path.commonpath([path.absolute().parent for path in paths])
    names = [path.absolute().relative_to(folder).with_suffix("").as_posix() for path in paths]
    listed = ", ".join(map(str, paths))
    if len({tuple(re.findall(r"(?:seed|run)[ _=-]*(\d+)", name, re.I)) for name in names}) > 1:
        raise UsageError(f"these files are of different seeds or runs: {listed}; give one's at a time")
    if steps := _steps(names):
        return dict(sorted(zip(steps, paths, strict=True)))
    own = {step: path for path in paths if (step := inside(path)) is not None}
    if len(own) == len(paths):
        return dict(sorted(own.items()))
    if len(paths) > 1:
        remedy = "name them alike but for the step, as in step_100 and step_200, or give one at a time"
        raise UsageError(f"these files' names do not give each a step: {listed}; {remedy}")
    return {0: paths[0]}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make an error in the weights name their file."""
    try:
        yield
    except SettingError as error:
        name, problem = error.args
        if name == "weights" and str(path) not in problem:
            error.args = (name, f"{path}: {problem}")
        raise


def read_checkpoints(
    paths: Sequence[Path], given: "Given", key: str | None
) -> tuple[dict[int, Path], Callable[[int], "Snapshot"], Sequence[str]]:
    """Open someone else's checkpoints, in several files or as the history in one. The latest decides how all are read.

    Returns:
        The file of each step, a function that reads the model of a step, and notes on what had to be assumed.
    """
    from canonrep_jax.results import foreign  # and so JAX, which reading the flags does not need
    from canonrep_jax.results.checkpoint_files import Checkpoint, read_checkpoint
    from canonrep_jax.results.snapshot import Snapshot

    @lru_cache(maxsize=1)
    def checkpoint_in(path: Path) -> Checkpoint:
        with _naming(path):
            return read_checkpoint(path, key)

    series = by_step(paths, inside=lambda path: checkpoint_in(path).last_step)
    latest = series[max(series)]
    is_one_history = len(paths) == 1 and len(checkpoint_in(latest).states) > 1
    if is_one_history:
        series = {step or 0: latest for step in checkpoint_in(latest).states}
    with _naming(latest):
        reading = foreign.interpret(checkpoint_in(latest), given)

    def read(step: int) -> Snapshot:
        checkpoint = checkpoint_in(series[step])
        with _naming(series[step]):
            arrays = checkpoint.states[step if is_one_history else checkpoint.last_step]
            return Snapshot._of_foreign(reading, arrays, step)

    return series, read, reading.notes
