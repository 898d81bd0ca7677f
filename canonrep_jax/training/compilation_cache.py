"""JAX's persistent cache of compiled programs, set up so that it is bounded and safe to share between machines."""

import hashlib
import platform
import re
from contextlib import suppress
from pathlib import Path

import jax
import jaxlib.utils
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from canonrep_jax.training import hardware

MAX_BYTES = 2**29  # for each kind of processor
MIN_COMPILE_SECONDS = 0.1  # what compiles faster than this is not worth a file
FATAL = 3  # as a level of XLA's log. A real error is still raised
COMPLAINT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '.*?': (?P<cause>.*)")


def folder() -> Path:
    """Return this processor's cache folder. Code compiled for one kind can crash another."""
    kind = hashlib.sha256(hardware.processor_features().encode()).hexdigest()[:12]
    return platformdirs.user_cache_path("canonrep-jax") / f"{platform.machine()}-{kind}"


def in_use() -> bool:
    return jax.config.jax_compilation_cache_dir == str(folder())  # type: ignore[attr-defined]


def use_compilation_cache() -> None:
    """Keep compiled programs on disk, as the commands do, so that the next process starts sooner.

    They go into canonrep-jax/ in the user's cache folder, up to 512 MiB for each kind of processor. This changes JAX's
    settings for the whole process. If JAX has been given a cache folder already, that one stays.
    """
    if jax.__version__ == "0.10.1":  # on some processors it logs two false errors of a page each for every entry
        jaxlib.utils.absl_set_min_log_level(FATAL)
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    jax.config.update("jax_compilation_cache_dir", str(folder()))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)  # with a bound, JAX also locks each read and write
    jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_COMPILE_SECONDS)
    # XLA's own caches beside it have no bound and no lock, and a failure to write them fails the compilation.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether there is a cache


def recover(warning: str) -> str | None:
    """If the warning is JAX's complaint about this cache, empty it, and say what happened.

    JAX compiles instead, but it never replaces a damaged entry, and a torn one stops it from adding any other.
    """
    if not (complaint := COMPLAINT.match(warning)) or not in_use():
        return None
    with suppress(OSError):
        for entry in folder().glob("[!.]*"):  # all but the lock
            entry.unlink(missing_ok=True)
    return f"compiling anew, since the cache in {folder()} could not be used ({complaint['cause']})"
