"""The flag and the messages of the compilation cache, for the commands that train."""

import logging
import warnings
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.cli.flags import Option
from canonrep_jax.config.settings import SETTINGS

OPTION = Option(
    "compilation_cache",
    True,
    "keep compiled programs in the user's cache folder, to start sooner next time",
    SETTINGS["backend"].topic,
)


def wanted(given: dict[str, Any]) -> bool:
    """Take the flag out of those that were given."""
    return parsing.named(OPTION.name, parsing.boolean, given.pop(OPTION.name, OPTION.default))


def start_jax(cached: bool) -> None:
    """Call it once the flags are known to be good, since importing JAX takes a second."""
    from canonrep_jax.training import compilation_cache, hardware

    hardware.skip_cuda_without_a_card()
    # `hardware.warn_if_gpu_is_unused` says the same, and what to do about it.
    logging.getLogger("jax._src.xla_bridge").addFilter(lambda record: "NVIDIA GPU may be" not in record.getMessage())
    if not cached:
        return
    compilation_cache.use_compilation_cache()
    show, told = warnings.showwarning, False

    def show_trouble_once(message: Warning | str, *details: Any, **more: Any) -> None:
        nonlocal told
        if not (trouble := compilation_cache.recover(str(message))):
            show(message, *details, **more)
        elif not told:
            told = True
            show(trouble, *details, **more)

    warnings.showwarning = show_trouble_once
