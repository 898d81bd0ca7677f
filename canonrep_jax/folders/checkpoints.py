"""Named arrays to and from orbax. Checkpoints are numbered by save, since one step can be saved twice."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax.errors import CanonrepError
from canonrep_jax.folders.history import Arrays
from canonrep_jax.folders.manifest import FORMAT_VERSION

KEEP = 2
PREFIX = "save"
ITEM = "default"  # the folder in a checkpoint that orbax puts the arrays in
FORMAT = "format_version"  # each has its own, since a start rewrites config.json before it saves one
PLAIN = re.compile(r"[\w./ +-]+")


def _orbax() -> Any:
    """Import orbax. It imports JAX, which reading results should not wait for."""
    import orbax.checkpoint

    return orbax.checkpoint


@contextmanager
def _plainly_named(directory: Path) -> Iterator[Path]:
    """Yield a plain path to the directory. Orbax reads brackets as a pattern, and a backslash as a separator."""
    directory = directory.resolve()
    if PLAIN.fullmatch(directory.as_posix()):
        yield directory
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary, "run")
        link.symlink_to(directory.parent)
        yield link / directory.name


@contextmanager
def _manager(directory: Path) -> Iterator[Any]:
    ocp = _orbax()
    options = ocp.CheckpointManagerOptions(
        step_prefix=PREFIX, enable_async_checkpointing=False, max_to_keep=KEEP, cleanup_tmp_directories=True
    )
    with _plainly_named(directory) as plain, ocp.CheckpointManager(plain, options=options) as manager:
        yield manager


def _cause(error: BaseException) -> str:
    """Find the system's error, which tensorstore buries in a long chain of its own."""
    code = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(code[1])) if code else str(error).partition("\n")[0].partition(" [")[0]


def saved_in(directory: Path) -> list[Path]:
    """List the finished checkpoints, oldest first. Orbax gives one its name only when it is whole."""
    numbered = {path.name.removeprefix(f"{PREFIX}_"): path for path in directory.glob(f"{PREFIX}_*")}
    return [numbered[number] for number in sorted(filter(str.isdigit, numbered), key=int)]


def remove(directory: Path) -> None:
    for path in saved_in(directory):
        shutil.rmtree(path)


def save(directory: Path, arrays: Arrays) -> None:
    arrays = arrays | {FORMAT: np.array(FORMAT_VERSION)}
    try:
        with _manager(directory) as manager:
            manager.save((manager.latest_step() or 0) + 1, args=_orbax().args.StandardSave(arrays), force=True)
    except Exception as error:  # tensorstore reports a full disk as a ValueError
        problem = f"could not save a checkpoint in {directory}: {_cause(error)}"
        raise CanonrepError(f"{problem}. Earlier checkpoints are intact") from error


def restore(directory: Path, age: int = 0) -> Arrays | None:
    """Read the last checkpoint, or one that many before it. Another process may be training meanwhile."""
    if not (saved := saved_in(directory)):
        return None
    path = saved[-1 - age]
    try:
        with _plainly_named(directory) as plain:
            arrays = _orbax().PyTreeCheckpointer().restore(plain / path.name / ITEM)
    except Exception as error:
        advice = "; move it away to resume from the one before" if len(saved) > 1 and not age else ""
        raise CanonrepError(f"could not read the checkpoint {path} ({_cause(error)}){advice}") from error
    return {name: np.asarray(value) for name, value in arrays.items()}
