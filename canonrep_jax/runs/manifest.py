"""config.json: which run a folder holds, and whether a command may carry it on."""

import json
import platform
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.runs.reading import read_json

FILE = "config.json"
FORMAT_VERSION = 1
BEGINNING = b'{"format_version"'  # which tells a manifest that was cut short from someone else's file
LIBRARIES = ("canonrep-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
TRACERS = ("jax", "flax", "optax")  # a fingerprint changes with their versions too, so it compares only within them

Manifest = dict[str, Any]
version = cache(metadata.version)


def read(
    folder: Path, file: str = FILE, kind: str = "run", keys: Iterable[str] = ("settings", "custom", "starts")
) -> Manifest:
    """Only ever data: nothing that a manifest names is imported."""
    foreign = CanonrepError(f"{folder} is no {kind} folder: it has no {file} written by canonrep")
    try:
        manifest = read_json(folder / file)
        format_version = int(manifest["format_version"])
    except DamagedFile as damage:
        start = b"".join((folder / file).read_bytes()[:100].split())
        raise (damage if BEGINNING.startswith(start[: len(BEGINNING)].rstrip(b"\0")) else foreign) from None
    except (OSError, ValueError, KeyError, TypeError):
        raise foreign from None
    if format_version > FORMAT_VERSION:
        newer = f"{folder} has format {format_version}, and this version reads up to {FORMAT_VERSION}"
        raise CanonrepError(f"{newer}; upgrade canonrep-jax")
    if missing := set(keys) - set(manifest):
        raise DamagedFile(folder / file, f"it has no {min(missing)}")
    return manifest


def create(settings: dict[str, Any], custom: dict[str, str], device: str, fingerprints: dict[str, str]) -> Manifest:
    start = {
        "id": uuid.uuid4().hex[:8],
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device,
        "versions": library_versions(settings),
        "fingerprints": fingerprints,
    }
    manifest = {"format_version": FORMAT_VERSION, "settings": settings, "custom": custom, "starts": [start]}
    return json.loads(json.dumps(manifest))  # as it will read back: tuples become lists


def refuse_differences(folder: Path, stored: dict[str, Any], given: dict[str, Any], names: Iterable[str]) -> None:
    def show(value: Any) -> str:
        value = getattr(value, "identity", value)
        return "the default" if value is None else json.dumps(value, separators=(",", ":")).strip('"[]')

    for name in names:
        was, now = show(stored.get(name)), show(given.get(name))
        if was != now:
            problem = f"{folder} holds another run, where --{name} is {was}, not {now}"
            raise SettingError("out", f"{problem}; choose another folder, or the same settings")


def library_versions(settings: dict[str, Any]) -> dict[str, str]:
    libraries = (*LIBRARIES, "torch") if settings.get("backend") == "torch" else LIBRARIES
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def changed_piece(stored: Manifest, fingerprints: dict[str, str]) -> str | None:
    """The first of the user's pieces that is not the one that the folder was trained with, as far as can be told."""
    starts = [each for each in stored["starts"] if all(each["versions"].get(x) == version(x) for x in TRACERS)]
    differing = (name for each in starts for name, x in fingerprints.items() if each["fingerprints"].get(name) != x)
    return next(differing, None)


def carry_on(folder: Path, stored: Manifest | None, new: Manifest) -> Manifest:
    """The manifest after one more start, unless the user's own code has changed under the same name."""
    if not stored:
        return new
    (start,) = new["starts"]
    if name := changed_piece(stored, start["fingerprints"]):
        problem = f"{folder} holds another run: your {name} has changed since it was written"
        raise SettingError("out", f"{problem}; choose another folder")
    return new | {"starts": [*stored["starts"], start]}
