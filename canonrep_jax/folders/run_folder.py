"""The run folder on disk: who may write to it, writing without tearing, and reading its weights and results."""

import errno
import os
import re
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from canonrep_jax.errors import CanonrepError, DamagedFile, FolderBusy, SettingError
from canonrep_jax.folders import checkpoints, manifest
from canonrep_jax.folders.files import (
    METRICS,
    SNAPSHOTS,
    SPECTRUM,
    SUMMARY,
    SUMMARY_KEYS,
    read_csv,
    read_json,
    read_npz,
)
from canonrep_jax.folders.history import Arrays, History, prefixed, section
from canonrep_jax.folders.manifest import Manifest
from canonrep_jax.folders.migrations import migrated_checkpoint
from canonrep_jax.tasks.user_data import COPY, Copy, UserData

CHECKPOINTS = "checkpoints"
EVENTS = "tensorboard"
EVENT_FILE = re.compile(r"seed_\d+/events\.out\.tfevents\.\d+\..*\.\d+\.\d+")  # a time, a host and two numbers
LOCK = ".lock"
UNDER_WAY = ".overwriting"  # holds the request of an --overwrite, until its command has come to its end
LEDGER = ".canonrep-"  # and a command's name; see `outputs`
PARTIAL = ".partial"
HALF_WRITTEN = f"*.{'[0-9a-f]' * 8}{PARTIAL}"
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
CLUTTER = {LOCK, UNDER_WAY, ".DS_Store", "Thumbs.db", "desktop.ini"}


def snapshot(step: int) -> str:
    return f"{SNAPSHOTS}/step_{step}.npz"


def snapshot_steps(folder: Path) -> list[int]:
    named = (re.fullmatch(r"step_(0|[1-9][0-9]*)\.npz", path.name) for path in folder.glob(f"{SNAPSHOTS}/*"))
    return sorted(int(each[1]) for each in named if each)


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def remove_events(folder: Path) -> None:
    for file in folder.glob(f"{EVENTS}/seed_*/*"):
        if EVENT_FILE.fullmatch(f"{file.parent.name}/{file.name}"):
            file.unlink()
            remove_if_empty(file.parent)
    remove_if_empty(folder / EVENTS)


@contextmanager
def as_bad_out(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise FolderBusy("out", f"another process is writing to {folder}") from None
    except OSError as error:
        raise SettingError("out", f"cannot use {folder}: {error.strerror}") from None
    except CanonrepError as error:
        raise SettingError("out", str(error)) from None


def inspect(folder: Path) -> Manifest | None:
    """Return the manifest of the run to resume, or None if the folder is free. Writes nothing."""
    with as_bad_out(folder):
        if not (names := contents(folder)):
            return None
        if manifest.FILE not in names:
            raise CanonrepError(f"{folder} holds other files, such as {min(names)!r}; choose a new or empty folder")
        stored = manifest.read(folder)
        if METRICS in names and not checkpoints.saved_in(folder / CHECKPOINTS):
            raise CanonrepError(f"{folder} holds results but no checkpoint to resume from; choose another folder")
        never_trained = names <= {manifest.FILE, SNAPSHOTS, EVENTS} and not any(snapshot_steps(folder))
        return None if never_trained else stored


def has_begun(folder: Path) -> bool:
    return bool(checkpoints.saved_in(folder / CHECKPOINTS)) or (folder / METRICS).exists()


@contextmanager
def locked(folder: Path, patience: float) -> Iterator[None]:
    """Wait that many seconds for the lock. The system frees it when a process dies, however it dies.

    Some clusters' file systems have no locks, and a marker file would outlive `kill -9`. There it goes on without one:
    a run's recorder notices a later start, and gives way.
    """
    lock = FileLock(folder / LOCK, timeout=patience, fallback_to_soft=False)
    with as_bad_out(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
    try:
        yield
    finally:
        lock.release()


def clear_leftovers(folder: Path) -> None:
    """Remove the half-written files of processes that were killed."""
    for partial in (*folder.glob(HALF_WRITTEN), *folder.glob(f"{SNAPSHOTS}/{HALF_WRITTEN}")):
        with suppress(OSError):
            partial.unlink()


def contents(folder: Path) -> set[str]:
    """List a folder's names, without clutter, unfinished files, or the copies of data that come first."""
    paths = [path for path in folder.iterdir() if not path.match(HALF_WRITTEN)] if folder.exists() else []
    return {path.name for path in paths if not (path.name.startswith(LEDGER) or COPY.fullmatch(path.name))} - CLUTTER


@contextmanager
def claim(folder: Path, expected: Manifest | None) -> Iterator[None]:
    """Be the folder's one writer."""
    with locked(folder, patience=0):
        if inspect(folder) != expected:
            raise FolderBusy("out", f"another process has just written to {folder}")
        clear_leftovers(folder)
        if expected is None:  # a start that never trained may have left other settings' initial weights
            (folder / snapshot(0)).unlink(missing_ok=True)
        yield


def write(folder: Path, files: Mapping[str, bytes], again: bool = True) -> None:
    """Replace files, each by a rename, and none until all are safely on disk. It needs no lock."""
    staged = {folder / f"{name}.{uuid.uuid4().hex[:8]}{PARTIAL}": folder / name for name in files}
    try:
        for partial, content in zip(staged, files.values(), strict=True):
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for partial, final in staged.items():
            partial.replace(final)
    except OSError as error:
        for partial in staged:
            with suppress(OSError):
                partial.unlink()
        if again and isinstance(error, FileNotFoundError):  # another process has taken one for a leftover
            return write(folder, files, again=False)
        raise CanonrepError(f"could not save {', '.join(files)} in {folder}: {error.strerror}") from error


def checkpoint_of(path: Path, age: int = 0) -> Arrays | None:
    """Read a run's last checkpoint, or one that many before it, in today's format."""
    saved = checkpoints.restore(path / CHECKPOINTS, age)
    if saved and checkpoints.FORMAT not in saved:
        return migrated_checkpoint(saved, manifest.read(path))
    return saved


def state_at(path: Path, step: int | None, weights_suffice: bool = False) -> tuple[int, Arrays]:
    """Read all seeds' state at that step, or at the last. A checkpoint has all of it, and a snapshot only `params`."""
    kept = snapshot_steps(path)
    if weights_suffice and step in kept:
        return step, prefixed("params", read_npz(path / snapshot(step)))
    for age in range(len(checkpoints.saved_in(path / CHECKPOINTS))):
        saved = checkpoint_of(path, age) or {}
        found = int(saved["history.step"])
        if step in (None, found):
            return found, section("state", saved)
        kept.append(found)
        if step is not None and step > found:
            break
    if step is None or step not in kept:
        steps = sorted(set(kept))
        listed = ", ".join(map(str, steps if len(steps) < 20 else [*steps[:10], "...", *steps[-5:]]))
        raise SettingError("step", f"{path} holds the weights of {listed or 'no step'}")
    return step, prefixed("params", read_npz(path / snapshot(step)))


def read_tables(folder: Path, again: bool = True) -> tuple[dict[str, Any], Arrays, pd.DataFrame]:
    """Read the summary, the spectra and the metrics. They are written in reverse, so none is older than the last."""
    try:
        summary = read_json(folder / SUMMARY, SUMMARY_KEYS)
        spectrum = read_npz(folder / SPECTRUM, ["step", "seed", "mode"])
        metrics = read_csv(folder / METRICS, ["step", "seed"])
        if len(metrics) < (rows := len(spectrum["step"]) * len(spectrum["seed"])):
            if again:  # a run that is carried on drops its last evaluation, and may just have saved
                return read_tables(folder, again=False)
            raise DamagedFile(folder / METRICS, f"it has {len(metrics)} of its {rows} rows")
    except FileNotFoundError as error:
        raise CanonrepError(f"{folder} has no results yet: {Path(error.filename).name} is missing") from None
    except DamagedFile as damage:
        if not checkpoints.saved_in(folder / CHECKPOINTS):
            raise
        path, problem = damage.args
        raise DamagedFile(path, f"{problem}; the command that trained it rebuilds it from the checkpoint") from None
    return summary, spectrum, metrics


def check_tables(folder: Path) -> None:
    """Raise as `read_tables` would. A sweep asks this often, so files that have not changed are not read again."""
    files = [folder / name for name in (SUMMARY, SPECTRUM, METRICS)]
    _check(folder, tuple((x.st_ino, x.st_size, x.st_mtime_ns) for x in map(Path.stat, filter(Path.exists, files))))


@lru_cache(maxsize=2**14)
def _check(folder: Path, _state: Hashable) -> None:
    read_tables(folder)


def keep_data(path: Path, needed: Iterable[UserData]) -> None:
    """Copy the user's rows into the folder, before a manifest names them. A damaged copy is written again."""
    for data in needed:
        copy = Copy(path, data.digest)
        if not copy.is_sound:
            write(path, {copy.path.name: data.rows.as_npz()})


def remove_other_data(path: Path, needed: Iterable[UserData]) -> None:
    """Delete the copies of rows that no manifest names any more."""
    kept = {Copy(path, data.digest).path for data in needed}
    with as_bad_out(path):
        for file in set(path.glob("data-*.npz")) - kept:
            if COPY.fullmatch(file.name):
                file.unlink(missing_ok=True)


@contextmanager
def event_files(folder: Path, seeds: Iterable[int], history: History) -> Iterator[Callable[[int, Arrays], None]]:
    """Write TensorBoard's files anew from the history, so that they hold no step twice. Yield what adds a step."""
    from tensorboard.summary import Writer  # an extra

    remove_events(folder)
    with ExitStack() as stack:
        directories = [folder.absolute() / EVENTS / f"seed_{seed}" for seed in seeds]
        writers = [stack.enter_context(closing(Writer(str(each)))) for each in directories]

        def add(step: int, row: Arrays) -> None:
            for i, writer in enumerate(writers):
                for name in (name for name, values in row.items() if values.ndim == 1):
                    writer.add_scalar(name, row[name][i], step)
                writer.flush()

        evaluations = history.evaluations
        for i, step in enumerate(history.eval_steps):
            add(int(step), {name: values[i] for name, values in evaluations.items()})
        yield add
