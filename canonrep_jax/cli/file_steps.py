"""Several files as a flag names them, and the training step of each, read from its name."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.errors import UsageError

NUMBER = r"(?:[1-9]\d{0,2}(?:[_,]\d{3}(?!\d))+|\d+)(?:\.\d+)?(?:e\+?\d\d?(?!\d)|[km](?![a-z]))?"
BEFORE_A_STEP = ("steps?", "iter(?:ation)?s?", "epochs?", "logits|checkpoint|ckpt")  # the surest first
SCORE = re.compile(r"(acc|accuracy|loss)[ _=-]*[\d.]+", re.I)  # in which the names of one run's files may differ too


def files(value: Any) -> tuple[Path, ...]:
    """Each item is a file, or else a comma list of files and of patterns such as step_*.npy."""
    found: list[str] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        names = [str(item)] if parsing.path(item).exists() else [name.strip() for name in str(item).split(",")]
        for name in (str(parsing.path(name)) for name in names if name):
            if not (matches := [name] if Path(name).exists() else sorted(glob.glob(name))):  # noqa: PTH207
                raise ValueError(f"there is no file {name}")
            found += matches
    if not found:
        raise ValueError("name a file")
    return tuple(map(Path, dict.fromkeys(found)))


def _value(number: str) -> Decimal:
    """
    >>> [int(_value(text)) for text in ("1e3", "1_000", "1K", "1.0e+03", "0.001M")]
    [1000, 1000, 1000, 1000, 1000]
    """
    return Decimal(re.sub("[_,]", "", number.lower()).replace("k", "e3").replace("m", "e6"))


def _steps(names: Sequence[str]) -> list[int] | None:
    """If the names differ in their steps alone. A step follows one of those words, or is the whole name."""
    patterns = [re.compile(rf"(?:{word})[ _=-]*({NUMBER})", re.I) for word in BEFORE_A_STEP]
    patterns.append(re.compile(rf"^({NUMBER})$", re.I))
    rest = {re.sub("|".join(each.pattern for each in (*patterns, SCORE)), "", name, flags=re.I) for name in names}
    found = [[each.findall(name) for name in names] for each in patterns]
    counts = [[_value(numbers[-1]) for numbers in by_name] for by_name in found if all(by_name)]
    steps = next((each for each in counts if len(set(each)) == len(names)), None)
    if len(rest) > 1 or not steps or any(step % 1 for step in steps):
        return None
    in_time = ([count for _, count in sorted(zip(steps, each, strict=True))] for each in counts)
    return list(map(int, steps)) if all(each == sorted(each) for each in in_time) else None


def by_step(paths: Sequence[Path], inside: Callable[[Path], int | None] = lambda _: None) -> dict[int, Path]:
    """In the order of their steps, which are in their names or else `inside` them. A single file may have none."""
    folder = os.path.commonpath([path.absolute().parent for path in paths])
    names = [path.absolute().relative_to(folder).with_suffix("").as_posix() for path in paths]
    if len({tuple(re.findall(r"(?:seed|run)[ _=-]*(\d+)", name, re.I)) for name in names}) > 1:
        raise UsageError(
            f"these files are of different seeds or runs: {', '.join(map(str, paths))}; give one's at a time"
        )
    if steps := _steps(names):
        return dict(sorted(zip(steps, paths, strict=True)))
    own = {step: path for path in paths if (step := inside(path)) is not None}
    if len(own) == len(paths):
        return dict(sorted(own.items()))
    if paths[1:]:
        remedy = "name them alike but for the step, as in step_100 and step_200, or give one at a time"
        raise UsageError(f"these files' names do not give each a step: {', '.join(map(str, paths))}; {remedy}")
    return dict(enumerate(paths))
