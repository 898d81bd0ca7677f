"""What makes a command, or a user's script, read flags, report errors and write files as the others do."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from io import TextIOWrapper
from logging import getLogger
from pathlib import Path
from typing import NamedTuple, NoReturn

from absl import logging
from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.cli.flags import asks_for_help, flag, help_text, read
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


class Flag(NamedTuple):
    """One flag of a script.

    Args:
        default: The value if the flag is left out. If it is None, the flag also takes `auto` for that.
        kind: What it takes: `bool` for a switch, `Path`, a `range` of whole numbers, a tuple of words to choose from,
            "share" for a number between 0 and 1 or a percentage, or a function of the text that may raise ValueError.
        help: Its line in --help.
        several: Whether it takes a comma list, which the script gets as a tuple.
    """

    default: object
    kind: parsing.Reader | range | tuple[str, ...] | str
    help: str
    several: bool = False


def _reader(kind: parsing.Reader | range | tuple[str, ...] | str) -> parsing.Reader:
    if isinstance(kind, range):
        return parsing.integer(kind.start, kind.stop - 1)
    if isinstance(kind, tuple):
        return parsing.choice(*kind, synonyms={word.replace("_", "-"): word for word in kind})
    if isinstance(kind, str):
        return {"share": parsing.share("(0, 1)")}[kind]
    named: dict[object, parsing.Reader] = {bool: parsing.boolean, Path: parsing.path}
    return named.get(kind, kind)


def run_script(
    main: Callable[..., int | None],
    flags: Mapping[str, Flag],
    synopsis: str | None,
    args: Sequence[str] | None = None,
    *,
    compilation_cache: bool = True,
) -> int:
    """Run a function as a command, with --help, --flagfile, and each `CanonrepError` reported in one line.

    Args:
        main: It gets each flag's value as a keyword argument. It may return an exit status.
        flags: The script's flags, by name.
        synopsis: The beginning of --help.
        args: The command line. By default it is that of this process.
        compilation_cache: Whether to keep compiled programs, and to have --nocompilation_cache turn that off.

    Returns:
        The exit status: that of `main`, or 2 for bad input, or 1 for any other `CanonrepError`.

    Example:
        flags = {"seeds": Flag(5, range(1, 101), "how many seeds to train")}
        raise SystemExit(run_script(lambda seeds: print(seeds), flags, "Train some seeds."))
    """
    words = sys.argv[1:] if args is None else args

    def work() -> int:
        from canonrep_jax.cli import grok  # and so the settings, which `canonrep --version` need not wait for

        options = {}
        for name, each in flags.items():
            reader = _reader(each.kind)
            options[name] = flag(each.default, parsing.several(reader) if each.several else reader, each.help)
        if compilation_cache:
            options |= grok.CACHE
        if asks_for_help(words):
            print(help_text(synopsis or "", options))
            return 0
        values = vars(read(words, options))
        if compilation_cache:
            grok.start_jax(values.pop("compilation_cache"))
        return main(**values) or 0

    return as_command(work)


def _as_bytes(name: str, content: object) -> bytes:
    import pandas as pd

    from canonrep_jax.folders.files import as_csv, as_json

    if isinstance(content, bytes):
        return content
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, dict):
        return as_json(content)
    if isinstance(content, pd.DataFrame):
        return as_csv(content)
    from matplotlib.figure import Figure

    from canonrep_jax.plots.style import rendered

    if isinstance(content, Figure):
        return rendered(content, Path(name).suffix.removeprefix("."))
    raise SettingError("files", f"{name} must be bytes, text, a dict, a table or a figure")


def write_files(folder: str | os.PathLike[str], files: Mapping[str, object], *, ledger: str | None) -> None:
    """Write all of the files or none, and replace only those that were written under the same ledger.

    Args:
        folder: Where they go. It is made if need be.
        files: The contents, by their paths in the folder. Each is bytes, text, a dict (written as JSON), a DataFrame
            (as CSV) or a matplotlib figure (in the format of its ending).
        ledger: A word, such as "study". The checksums are kept beside the files, in `.canonrep-study`. With None,
            whatever has those names is replaced, which suits a file that you have read and are adding to.

    Raises:
        CanonrepError: Another file is in the way, or the folder cannot be written.
    """
    from canonrep_jax.folders import outputs, run_folder

    out = parsing.named("folder", parsing.path, folder)
    contents = {name: _as_bytes(name, content) for name, content in files.items()}
    if ledger is None:
        run_folder.write(out, contents)
    else:
        outputs.write(ledger, out, contents)
