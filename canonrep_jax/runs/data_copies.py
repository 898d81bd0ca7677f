"""A folder's own copies of the rows of the user's sequences, so that it does not need their files."""

from collections.abc import Iterable
from pathlib import Path

from canonrep_jax.runs import folder
from canonrep_jax.tasks.user_data import COPY, Copy, UserData


def keep(path: Path, needed: Iterable[UserData]) -> None:
    """Before a manifest names them. A copy that is damaged is written again."""
    for data in needed:
        copy = Copy(path, data.digest)
        if not copy.is_sound:
            folder.write(path, {copy.path.name: data.rows.as_npz()})


def remove_others(path: Path, needed: Iterable[UserData]) -> None:
    """Once no manifest names them."""
    kept = {Copy(path, data.digest).path for data in needed}
    with folder.as_bad_out(path):
        for file in set(path.glob("data-*.npz")) - kept:
            if COPY.fullmatch(file.name):
                file.unlink(missing_ok=True)
