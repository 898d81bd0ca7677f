"""Several files as a flag names them, and the training step of each, read from its name."""

import glob
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.errors import UsageError

TAIL = r"(?:\.\d+)?(?:e\+?\d\d?(?!\d)|[km](?![a-z]))?"
PLAIN = re.compile(rf"\d+{TAIL}", re.I)
# 1_000 is a thousand, but seed1_000 is a seed and a step.
GROUPED = re.compile(
    rf"(?:(?<!seed)(?<!seed[_=-])(?<!run)(?<!run[_=-])[1-9]\d{{0,2}}(?:[_,]\d{{3}}(?!\d))+|\d+){TAIL}", re.I
)
STEP_WORD = re.compile(r"(step|epoch|iter)[a-z]*\W?_?$", re.I)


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


def _steps(names: Sequence[str], number: re.Pattern[str]) -> list[int] | None:
    """The one number in which the names differ, or of several the one after "step" or "epoch"."""
    if len({number.sub("0", name) for name in names}) > 1:
        return None
    places = list(zip(*map(number.finditer, names), strict=True))
    varying = [found for found in places if len({each[0] for each in found}) > 1]
    named = [found for found in varying or places if STEP_WORD.search(found[0].string[: found[0].start()])]
    steps = [_value(each[0]) for each in (named or varying)[0]] if len(named or varying) == 1 else []
    return list(map(int, steps)) if len(set(steps)) == len(names) and all(x == int(x) for x in steps) else None


def by_step(paths: Sequence[Path], inside: Callable[[Path], int | None] = lambda _: None) -> dict[int, Path]:
    """In the order of their steps, which are in their names or else `inside` them. A single file may have none."""
    names = [str(path.with_suffix("")) for path in paths]
    thousands = any(re.search(r"\d[_,]0\d\d(?!\d)|(step|epoch|iter)\D{0,3}\d+[_,]\d{3}(?!\d)", x, re.I) for x in names)
    for number in (GROUPED, PLAIN) if thousands else (PLAIN, GROUPED):
        if steps := _steps(names, number):
            return dict(sorted(zip(steps, paths, strict=True)))
    own = {step: path for path in paths if (step := inside(path)) is not None}
    if len(own) == len(paths):
        return dict(sorted(own.items()))
    if paths[1:]:
        remedy = "name them alike but for the step, as in step_100 and step_200, or give one at a time"
        raise UsageError(f"these files' names do not give each a step: {', '.join(map(str, paths))}; {remedy}")
    return dict(enumerate(paths))
