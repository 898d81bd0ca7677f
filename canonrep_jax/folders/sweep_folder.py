"""A sweep's folder: the list of its conditions, and a note for each that has failed."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from canonrep_jax.errors import CanonrepError, DamagedFile
from canonrep_jax.folders import files, manifest, run_folder
from canonrep_jax.tasks.user_data import UserData, needed_by

FILE = "sweep.json"
SUMMARY = "summary.csv"
FAILED = "failed"
LOGS = "logs"
NAMED_WITH = "named_with"  # in an entry: settings that have changed since its folder was named
LOCK_PATIENCE = 300  # seconds; the lock is held only to write the folder's own files and to submit jobs

# By folder name: the `settings` as they were given, the `custom` pieces' names, and the `job` if one was submitted.
Entries = dict[str, dict[str, Any]]


def read(path: Path) -> Entries:
    return manifest.read(path, FILE, "sweep", ["conditions"])["conditions"]


def _from_run_folders(path: Path) -> Entries:
    """Rebuild the entries of a damaged sweep.json. Their settings are then as resolved, and not as given."""
    entries = {}
    for file in sorted(path.glob(f"*/{manifest.FILE}")):
        with suppress(CanonrepError):
            stored = manifest.read(file.parent)
            entries[file.parent.name] = {"settings": stored["settings"], "custom": stored["custom"]}
    return entries


def inspect(path: Path) -> Entries:
    """Return the entries so far. A folder is free for a new sweep if it holds nothing but run folders."""
    with run_folder.as_bad_out(path):
        names = run_folder.contents(path) - {LOGS}
        if FILE in names:
            try:
                return read(path)
            except DamagedFile:
                if entries := _from_run_folders(path):  # without them, nothing shows that it is a sweep's
                    return entries
                raise
        if (path / manifest.FILE).exists():
            raise CanonrepError(f"{path} holds a single run; choose a new or empty folder")
        if others := {name for name in names if not (path / name / manifest.FILE).is_file()}:
            raise CanonrepError(f"{path} holds other files, such as {min(others)!r}; choose a new or empty folder")
        return {}


def locked(path: Path) -> AbstractContextManager[None]:
    return run_folder.locked(path, LOCK_PATIENCE)


def _data_of(entries: Entries) -> set[UserData]:
    return {data for entry in entries.values() for data in needed_by(entry["settings"])}


@contextmanager
def keeping_data(path: Path, new: Entries) -> Iterator[None]:
    """Keep the rows of data that these entries need. They are copied first, since a job may start at once."""
    try:
        run_folder.keep_data(path, _data_of(new))
        yield
    finally:
        run_folder.remove_other_data(path, _data_of(inspect(path)))


def enrol(path: Path, new: Mapping[str, Mapping[str, Any]]) -> Entries:
    """Add or update entries, under the lock. Earlier ones stay if they have a folder or a job."""
    earlier = inspect(path)
    entries = {
        name: entry for name, entry in earlier.items() if name in new or "job" in entry or (path / name).exists()
    }
    for name, entry in new.items():
        before = earlier.get(name, entry)
        entries[name] = {**before, **entry}
        if (seeds := before["settings"]["num_seeds"]) != entry["settings"]["num_seeds"]:
            entries[name].setdefault(NAMED_WITH, {"num_seeds": seeds})
    run_folder.write(path, {FILE: files.as_json({"format_version": manifest.FORMAT_VERSION, "conditions": entries})})
    return entries


def _note(path: Path, name: str) -> Path:
    return path / FAILED / f"{name}.txt"


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def note_failure(path: Path, name: str, error: Exception | None) -> None:
    """Leave the cause and its traceback, or with None take them back. A full disk has no room for either."""
    note = _note(path, name)
    with suppress(OSError, CanonrepError):
        if error is None:
            note.unlink()
            note.parent.rmdir()
        else:
            text = "".join([describe(error), "\n\n", *traceback.format_exception(error)])
            run_folder.write(note.parent, {note.name: text.encode(errors="replace")})


def failure(path: Path, name: str) -> str | None:
    with suppress(FileNotFoundError):
        return _note(path, name).read_text(encoding="utf-8").partition("\n")[0]
    return None
