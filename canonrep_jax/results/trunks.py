"""The runs that forks have branched from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from canonrep_jax.errors import CanonrepError
from canonrep_jax.migrations.folders import run_id
from canonrep_jax.results.loading import Result, load_run
from canonrep_jax.runs import manifest


def _id(path: Path) -> str:
    return run_id(manifest.read(path))


def _trunk_of(fork: Result) -> Result | None:
    """Where the fork says that it is or, since folders get moved together, beside the fork or its sweep."""
    if origin := fork.settings["init_from"]:
        given = Path(origin["run"])
        for path in (given, *(parent / given.name for parent in fork.path.absolute().parents[:2])):
            with suppress(CanonrepError):
                if _id(path) == origin["id"]:
                    return load_run(path)
    return None


def with_trunks(results: Sequence[Result]) -> list[Result]:
    """In front of them, those of their trunks that are not among them and can still be found."""
    known, trunks = {_id(result.path) for result in results}, []
    for result in results:
        while (trunk := _trunk_of(result)) and _id(trunk.path) not in known:
            known.add(_id(trunk.path))
            trunks.append(result := trunk)
    return [*reversed(trunks), *results]
