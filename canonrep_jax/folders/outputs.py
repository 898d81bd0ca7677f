"""The files that a command writes into a folder of the user's choice, which may hold the user's own files too.

A command replaces or deletes only what it can show that it wrote. So beside its files it keeps a ledger of their
checksums, in the format of `sha256sum`. The ledger is only ever appended to, and therefore needs no lock.
`--overwrite` follows the same rule when it replaces a run.
"""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders import checkpoints, manifest, run_folder, sweep_folder
from canonrep_jax.folders.files import BATCHES, METRICS, SNAPSHOTS, SPECTRUM, SUMMARY

REPORT = "report"  # the ledger of a folder's figures and a sweep's summary, whether training or `report` wrote them

DESCRIBING = ("report", "dissect")  # the commands whose files in a run's folder describe that run


def ledger(command: str, directory: Path) -> Path:
    return directory / f"{run_folder.LEDGER}{command}"


def _entry(file: Path, content: bytes | None = None) -> bytes:
    """Make a ledger's line for the file as it is on disk, or with that content."""
    if content is None:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
    else:
        digest = hashlib.sha256(content)
    return os.fsencode(f"{digest.hexdigest()}  {file.name}\n")


def _entries(command: str, directory: Path) -> bytes:
    with suppress(FileNotFoundError):
        return ledger(command, directory).read_bytes()
    return b""


def wrote(command: str, file: Path) -> bool:
    """Say whether the command has written this file, and nobody has changed it since."""
    if file.is_symlink() or not file.is_file():
        return False
    entries = _entries(command, file.parent)
    return os.fsencode(file.name) in entries and _entry(file) in entries


def is_in_the_way(command: str, file: Path) -> bool:
    return os.path.lexists(file) and not wrote(command, file)


def record(command: str, file: Path, content: bytes | None = None) -> None:
    entry = _entry(file, content)
    if entry not in _entries(command, file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
        with ledger(command, file.parent).open("ab") as stream:
            stream.write(entry)


def check(command: str, out: Path, names: Iterable[str]) -> None:
    """Refuse if writing these files would lose one. It writes nothing, so it can come before the work."""
    with run_folder.as_bad_out(out):
        for file in (out / name for name in names):
            if is_in_the_way(command, file):
                problem = f"{file} would be replaced, and it is not as this command wrote it"
                raise CanonrepError(f"{problem}; move it away, or choose another place")


def write(command: str, out: Path, files: Mapping[str, bytes]) -> None:
    """Write all the files or none. The ledger comes first, so that a crash leaves no file that is missing from it."""
    check(command, out, files)
    with run_folder.as_bad_out(out):
        for name, content in files.items():
            record(command, out / name, content)
    run_folder.write(out, files)


def remove(command: str, files: Iterable[Path]) -> None:
    """Delete those of the files that the command wrote."""
    for file in list(files):
        with run_folder.as_bad_out(file.parent):
            if wrote(command, file):
                file.unlink()


def write_if_free(out: Path, files: Mapping[str, bytes]) -> None:
    """Write figures, or warn if a file of the user's has one's name. A run should not fail at its end for that."""
    for name, content in files.items():
        if is_in_the_way(REPORT, out / name):
            warnings.warn(f"{out / name} is not as it was written, so it stays as it is", stacklevel=1)
        else:
            write(REPORT, out, {name: content})


def set_aside_unrecorded(directory: Path, manifest_file: str, figures: Iterable[str]) -> None:
    """Rename the figures of a folder from before format 3, which has no ledger to tell them from a user's."""
    with suppress(CanonrepError, OSError):
        if manifest.read(directory, manifest_file, keys=())["format_version"] >= 3:
            return
        for file in (directory / name for name in figures):
            if is_in_the_way(REPORT, file):
                aside = file
                while os.path.lexists(aside):
                    aside = aside.with_stem(f"{aside.stem}.old")
                file.rename(aside)


def holds_a_run(directory: Path) -> bool:
    with suppress(CanonrepError):
        return bool(manifest.read(directory))
    return False


def refuse_inside_another_run(out: Path, subject: Path | None) -> None:
    """Refuse a place in another run's folder, since `--overwrite` would delete the files with that run."""
    for directory in (out.resolve(), out.resolve().parent):
        if subject and directory == subject.resolve():
            return
        if holds_a_run(directory):
            raise SettingError("out", f"{directory} holds another run; choose a folder outside it")


def check_replaceable(path: Path) -> None:
    """Refuse a folder that is neither free nor a run's. A damaged run has to have a checkpoint."""
    with run_folder.as_bad_out(path):
        if manifest.FILE not in run_folder.contents(path):
            run_folder.inspect(path)
            return
        try:
            manifest.read(path)
        except DamagedFile:
            if "history.step" not in (checkpoints.restore(path / run_folder.CHECKPOINTS) or {}):
                why = f"its {manifest.FILE} is damaged or another program's, and it has no checkpoint of a run"
                raise CanonrepError(f"{path} is no run folder: {why}") from None


def is_under_way(path: Path, request: bytes) -> bool:
    """Say whether this very request has replaced the folder's run already, and was stopped before its end."""
    with run_folder.as_bad_out(path), suppress(FileNotFoundError):
        return (path / run_folder.UNDER_WAY).read_bytes() == request and run_folder.has_begun(path)
    return False


def mark_as_ended(path: Path) -> None:
    (path / run_folder.UNDER_WAY).unlink(missing_ok=True)


def _remove_descriptions(directory: Path) -> None:
    for command in DESCRIBING:
        if ledger(command, directory).is_file():
            remove(command, directory.iterdir())
            ledger(command, directory).unlink()
            run_folder.remove_if_empty(directory)


def _remove_run(path: Path) -> None:
    """Delete a run's own files. If this is cut short, what is left is still that run at some step."""
    mark_as_ended(path)
    below = [each for each in path.iterdir() if each.is_dir() and not each.is_symlink()]
    below = [each for each in below if not any((each / name).exists() for name in (manifest.FILE, sweep_folder.FILE))]
    for directory in (*below, path):
        _remove_descriptions(directory)
    snapshots = map(run_folder.snapshot, run_folder.snapshot_steps(path))
    for name in (SUMMARY, METRICS, SPECTRUM, BATCHES, *snapshots):
        (path / name).unlink(missing_ok=True)
    run_folder.remove_events(path)
    checkpoints.remove(path / run_folder.CHECKPOINTS)
    for name in (SNAPSHOTS, run_folder.CHECKPOINTS):
        run_folder.remove_if_empty(path / name)


@contextmanager
def claim_to_replace(path: Path, request: bytes) -> Iterator[None]:
    """Be the folder's one writer, in the place of the run that it holds."""
    with run_folder.locked(path, patience=0):
        check_replaceable(path)
        with run_folder.as_bad_out(path):
            _remove_run(path)
        run_folder.clear_leftovers(path)
        run_folder.write(path, {run_folder.UNDER_WAY: request})
        yield
