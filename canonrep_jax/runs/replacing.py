"""`--overwrite`: which folders it takes, what it deletes, and when it resumes instead."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from canonrep_jax.errors import CanonrepError, DamagedFile
from canonrep_jax.runs import checkpoints, folder, manifest, outputs, sweep_folder
from canonrep_jax.runs.files import BATCHES, METRICS, SNAPSHOTS, SPECTRUM, SUMMARY

DESCRIBING = ("report", "dissect")  # the commands whose files in a run's folder describe that run


def check_replaceable(path: Path) -> None:
    """Only a free folder is, or a run's. If its config.json is damaged, a checkpoint has to show that it is one."""
    with folder.as_bad_out(path):
        if manifest.FILE not in folder.contents(path):
            folder.inspect(path)
            return
        try:
            manifest.read(path)
        except DamagedFile:
            if "history.step" not in (checkpoints.restore(path / folder.CHECKPOINTS) or {}):
                why = f"its {manifest.FILE} is damaged or another program's, and it has no checkpoint of a run"
                raise CanonrepError(f"{path} is no run folder: {why}") from None


def is_under_way(path: Path, request: bytes) -> bool:
    """Whether this very request has replaced the folder's run already, and was stopped before its end."""
    with folder.as_bad_out(path), suppress(FileNotFoundError):
        return (path / folder.UNDER_WAY).read_bytes() == request and folder.has_begun(path)
    return False


def mark_as_ended(path: Path) -> None:
    (path / folder.UNDER_WAY).unlink(missing_ok=True)


def _remove_descriptions(directory: Path) -> None:
    for command in DESCRIBING:
        if (ledger := outputs.ledger(command, directory)).is_file():
            outputs.remove(command, directory.iterdir())
            ledger.unlink()
            folder.remove_if_empty(directory)


def _remove_run(path: Path) -> None:
    """Its own files, and not the user's. If this is cut short, what is left is still that run at some step."""
    mark_as_ended(path)
    below = [each for each in path.iterdir() if each.is_dir() and not each.is_symlink()]
    below = [each for each in below if not any((each / name).exists() for name in (manifest.FILE, sweep_folder.FILE))]
    for directory in (*below, path):
        _remove_descriptions(directory)
    snapshots = map(folder.snapshot, folder.snapshot_steps(path))
    for name in (SUMMARY, METRICS, SPECTRUM, BATCHES, *snapshots):
        (path / name).unlink(missing_ok=True)
    folder.remove_events(path)
    checkpoints.remove(path / folder.CHECKPOINTS)
    for name in (SNAPSHOTS, folder.CHECKPOINTS):
        folder.remove_if_empty(path / name)


@contextmanager
def claim_to_replace(path: Path, request: bytes) -> Iterator[None]:
    """Be the folder's one writer, in the place of the run that it holds."""
    with folder.locked(path, patience=0):
        check_replaceable(path)
        with folder.as_bad_out(path):
            _remove_run(path)
        folder.clear_leftovers(path)
        folder.write(path, {folder.UNDER_WAY: request})
        yield
