"""canonrep grok [flags]

Train several seeds of a transformer on a formula, a group or a table, with the canonical penalty.
The same command resumes a run that was stopped.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import canonrep_jax
from canonrep_jax import parsing
from canonrep_jax.cli import cache, figure_flags, flags
from canonrep_jax.cli.flags import Option
from canonrep_jax.config.condition import PIECES, Condition
from canonrep_jax.config.grid import values_of
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError

PRESET = "classic (a late grok), fast, sequence (words), or a paper's: authors, nanda, gromov, chughtai; flags win"
OPTIONS = [
    Option("preset", None, PRESET, SETTINGS["task"].topic),
    *(option._replace(repeatable=option.name == "hyper") for option in flags.options_of(SETTINGS | PIECES)),
    Option("overwrite", False, "replace the run that the folder holds, and start again", SETTINGS["out"].topic),
    *figure_flags.OPTIONS,
    cache.OPTION,
]


def allow_local_modules(given: Mapping[str, Any]) -> None:
    """As for `python -m`, modules in the working directory can be named."""
    if any(name in given for name in PIECES):
        sys.path.insert(0, str(Path.cwd()))


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    settings, cached = {}, cache.wanted(given)
    figures, format = figure_flags.wanted(given)
    overwrite = parsing.named("overwrite", parsing.boolean, given.pop("overwrite", False))
    for name, text in given.items():
        settings[name], *others = values_of(name, text)
        if others:
            raise SettingError(name, f"{text} is a list; this command takes one value, and the sweep command several")
    condition = Condition.of(settings)
    cache.start_jax(cached)
    train = canonrep_jax.train  # imported before a local module can stand in for a library
    allow_local_modules(given)
    result = train(condition.request, figures=figures, overwrite=overwrite, **condition.pieces)
    figure_flags.write_too(result, format)
    return int(result.summary["stop_reason"] == "diverged")
