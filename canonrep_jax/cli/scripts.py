"""What a script of the user's needs to read flags, report errors and write files as the commands do."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from canonrep_jax import parsing
from canonrep_jax.cli.flags import asks_for_help, flag, help_text, read
from canonrep_jax.cli.process import as_command
from canonrep_jax.errors import SettingError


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
