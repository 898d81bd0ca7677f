"""The `canonrep` command. Each script in experiments/ is one of its subcommands."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from logging import getLogger
from typing import NoReturn

from absl import logging
from tqdm import tqdm

import canonrep_jax
from canonrep_jax.cli import flags
from canonrep_jax.errors import CanonrepError, Interrupted, SettingError, UsageError

COMMANDS = {
    "grok": "train several seeds of a transformer on a formula, a group or a table",
    "sweep": "train every combination of grok's settings, here or on a cluster",
    "report": "print how a run or a sweep stands, and draw its plots anew",
    "compare": "lay the curves of run folders over each other, and tabulate them",
    "theory": "the paper's tables and Figures 1 to 3, with no training",
    "paper": "run the paper's experiments, draw them, and judge its claims",
    "speedrun": "rank weight decay, rival methods and the penalty, on equal terms",
    "study": "run a study beyond the paper: other tasks or models, or the penalty taken away or found",
    "discover": "look for a group behind a partial table, and complete the table",
    "dissect": "show how a run's model, or someone else's, computes its answer",
    "analyze": "measure the logits of a model that was trained elsewhere",
    "analyze_boolean": "a Boolean function's spectrum, leap and minimum-degree interpolator",
    "train_boolean": "train networks on Boolean functions, against what theory predicts",
    "benchmark": "time the training step against PyTorch, on this device",
}


def usage() -> str:
    lines = [f"  {name:<17}{purpose}" for name, purpose in COMMANDS.items()]
    more = "canonrep COMMAND --help lists the flags, and canonrep --version gives the version."
    return "\n".join(["usage: canonrep COMMAND [flags]", "", *lines, "", more])


def silence_libraries() -> None:
    """They log what is also raised, and after orbax has failed to save, every unfinished write prints a traceback."""
    getLogger("bs4.dammit").disabled = True
    logging.set_verbosity(logging.FATAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)


def skip_last_collection() -> None:
    """It would take over half a second. But PyTorch's Triton prints what has not been collected."""
    if "torch" not in sys.modules:
        gc.freeze()


def set_up_process() -> None:
    """What suits a command, and would be overbearing in a library."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or else JAX reserves 75% of every GPU
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a death by a signal would leak
    gc.set_threshold(100_000)  # loading JAX and tracing make millions of objects, and hardly any garbage
    atexit.register(skip_last_collection)


def die_of(signum: signal.Signals, message: str = "") -> NoReturn:
    """Dying of the signal itself tells a shell's loop to stop too, and does not wait for the compiler."""
    if message:
        print(message, file=sys.stderr, flush=True)
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)
    raise SystemExit(128 + signum)  # a container's first process survives that


def run(command: str, args: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status. What a user can mend is reported in one line."""
    silence_libraries()
    set_up_process()
    if isinstance(sys.stdout, TextIOWrapper):  # a terminal or a pipe may have no λ
        sys.stdout.reconfigure(errors="backslashreplace")
    # Until the loop takes over there is nothing to save, and JAX's garbage hook can swallow a KeyboardInterrupt.
    previous = signal.signal(signal.SIGINT, lambda *_: die_of(signal.SIGINT, "stopped"))
    try:
        with warnings.catch_warnings():
            once = functools.cache(lambda text: print(f"warning: {text}", file=sys.stderr))
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            module, args = import_module(f"{__name__}.{command}"), sys.argv[1:] if args is None else args
            if flags.asks_for_help(args):
                print(flags.help_text(module.__doc__ or "", module.OPTIONS), flush=True)
                return 0
            status = module.main(args)
            sys.stdout.flush()
            return status
    except BrokenPipeError:  # a reader such as `head` has had enough
        die_of(signal.SIGPIPE)
    except CanonrepError as error:
        print(f"error: {'--' if isinstance(error, SettingError) else ''}{error}".replace("\n", r"\n"), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        die_of(stop.signum, f"{stop}. Run the same command to resume.")
    finally:
        signal.signal(signal.SIGINT, previous)


def main() -> int:
    command, *args = sys.argv[1:] or ["--help"]
    if command.replace("-", "_") in COMMANDS:
        return run(command.replace("-", "_"), args)
    if command in ("--help", "-h", "help"):
        print(usage())
        return 0
    if command in ("--version", "-V", "version"):
        print(f"canonrep {canonrep_jax.__version__}")
        return 0
    print(f"error: {command!r} is not one of the commands {', '.join(COMMANDS)}", file=sys.stderr)
    return 2
