"""canonrep grok [flags]

Train several seeds of a model on a formula, a group, a table or words, with the canonical penalty or the pull.
The same command resumes a run that was stopped.
"""

import logging
import sys
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import canonrep_jax
from canonrep_jax import parsing, plots
from canonrep_jax.cli import flags, report
from canonrep_jax.cli.flags import Flags, flag
from canonrep_jax.config.condition import PIECES, Condition
from canonrep_jax.config.grid import values_of
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.errors import SettingError

PRESETS = (
    "classic (a late grok), fast, sequence (a transformer on words), tracking (words of any length), or a paper's: "
    "authors, nanda, gromov or chughtai. Flags override it"
)
CACHING = "keep compiled programs in the user's cache folder, to start sooner next time"
FOLDER = SETTINGS["out"].topic
CACHE = {"compilation_cache": flag(True, parsing.boolean, CACHING, SETTINGS["backend"].topic)}
HOW = {  # the flags that are no settings of the run
    "overwrite": flag(False, parsing.boolean, "replace the run that the folder holds, and start again", FOLDER),
    "figures": flag(True, parsing.boolean, "draw the plots; report can do that later", FOLDER),
    "format": flag(None, plots.read_format, "also write the plots as pdf or svg", FOLDER),
    **CACHE,
}
OPTIONS = {"preset": flag(None, str, PRESETS, SETTINGS["task"].topic)} | SETTINGS | PIECES | HOW


def take_how(given: dict[str, Any]) -> Flags:
    """Take the flags of `HOW` out of the given ones. `format` is None for png, which training draws anyway."""
    how = flags.take(given, HOW)
    if how.format and not how.figures:
        raise SettingError("format", "has no effect with --nofigures")
    how.format = None if how.format == "png" else how.format
    return how


def allow_local_modules(names: Collection[str]) -> None:
    """If one of these flags names a piece of the user's, let it be in the working directory, as `python -m` does."""
    if any(name in PIECES for name in names):
        sys.path.insert(0, str(Path.cwd()))


def start_jax(cached: bool) -> None:
    """Import and set up JAX. That takes a second, so call this once the flags are known to be good."""
    from canonrep_jax.training import hardware

    hardware.skip_cuda_without_a_card()
    hardware.trace_without_sources()
    # `hardware.warn_if_gpu_is_unused` says the same, and what to do about it.
    logging.getLogger("jax._src.xla_bridge").addFilter(lambda record: "NVIDIA GPU may be" not in record.getMessage())
    if not cached:
        return
    hardware.use_compilation_cache()
    show = warnings.showwarning
    told = False

    def show_trouble_once(message: Warning | str, *details: Any, **more: Any) -> None:
        nonlocal told
        if not (trouble := hardware.recover_cache(str(message))):
            show(message, *details, **more)
        elif not told:
            told = True
            show(trouble, *details, **more)

    warnings.showwarning = show_trouble_once


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    how = take_how(given)
    settings = {}
    for name, text in given.items():
        settings[name], *others = values_of(name, text)
        if others:
            raise SettingError(name, f"{text} is a list; this command takes one value, and the sweep command several")
    condition = Condition.of(settings)
    start_jax(how.compilation_cache)
    train = canonrep_jax.train  # imported before a local module can stand in for a library
    allow_local_modules(given)
    result = train(condition.request, figures=how.figures, overwrite=how.overwrite, **condition.pieces)
    if how.format:
        report.write(result, result.path, report.figures_of(result, how.format))
    return int(result.summary["stop_reason"] == "diverged")
