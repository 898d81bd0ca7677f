"""How a command behaves as a process: quiet libraries, errors in one line, and death by the signal that stops it."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from io import TextIOWrapper
from logging import getLogger
from typing import NoReturn

from absl import logging
from tqdm import tqdm

from canonrep_jax.errors import CanonrepError, Interrupted, SettingError, UsageError


def silence_libraries() -> None:
    """Stop libraries from logging what is also raised, and orbax from printing a traceback per unfinished write."""
    getLogger("bs4.dammit").disabled = True
    logging.set_verbosity(logging.FATAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)


def skip_last_collection() -> None:
    """Save half a second at exit, unless PyTorch is loaded: its Triton prints what has not been collected."""
    if "torch" not in sys.modules:
        gc.freeze()


def set_up_process() -> None:
    """Make the global changes that suit a command, and would be overbearing in a library."""
    silence_libraries()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or else JAX reserves 75% of every GPU
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a death by a signal would leak
    gc.set_threshold(100_000)  # loading JAX and tracing make millions of objects, and hardly any garbage
    atexit.register(skip_last_collection)
    if isinstance(sys.stdout, TextIOWrapper):  # a terminal or a pipe may have no λ
        sys.stdout.reconfigure(errors="backslashreplace")


def die_of(signum: signal.Signals, message: str = "") -> NoReturn:
    """Die of the signal itself, which tells a shell's loop to stop too, and does not wait for the compiler."""
    if message:
        print(message, file=sys.stderr, flush=True)
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)
    raise SystemExit(128 + signum)  # a container's first process survives that


def as_command(work: Callable[[], int]) -> int:
    """Do the work and return its exit status. What a user can mend is reported in one line."""
    set_up_process()
    # Until the loop takes over there is nothing to save, and JAX's garbage hook can swallow a KeyboardInterrupt.
    previous = signal.signal(signal.SIGINT, lambda *_: die_of(signal.SIGINT, "stopped"))
    try:
        with warnings.catch_warnings():
            once = functools.cache(lambda text: print(f"warning: {text}", file=sys.stderr))
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            status = work()
            sys.stdout.flush()
            return status
    except BrokenPipeError:  # a reader such as `head` has had enough
        die_of(signal.SIGPIPE)
    except CanonrepError as error:
        dashes = "--" if isinstance(error, SettingError) else ""
        print(f"error: {dashes}{error}".replace("\n", r"\n"), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        die_of(stop.signum, f"{stop}. Run the same command to resume.")
    finally:
        signal.signal(signal.SIGINT, previous)
