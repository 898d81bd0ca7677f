"""config.json: which run a folder holds, and whether a command may carry it on."""

import json
import os
import platform
import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from canonrep_jax.errors import AnotherRun, CanonrepError, DamagedFile, SettingError
from canonrep_jax.migrations.folders import comparable
from canonrep_jax.runs.reading import read_json
from canonrep_jax.runs.sameness import Verdict, compare
from canonrep_jax.tasks.user_data import kept_in

FILE = "config.json"
FORMAT_VERSION = 3
BEGINNING = b'{"format_version"'  # which tells a manifest that was cut short from someone else's file
LIBRARIES = ("canonrep-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
TRACERS = ("canonrep-jax", "jax", "flax", "optax", "numpy")  # the same code may trace otherwise with other versions
METRIC = "metric "  # before its name: each of the user's metrics has a fingerprint of its own
UNEDITED = "CANONREP_UNEDITED"  # the environment variable in which the user vouches for pieces

Manifest = dict[str, Any]
version = cache(metadata.version)


def refuse_newer(path: Path, format_version: int) -> None:
    if format_version > FORMAT_VERSION:
        newer = f"{path} has format {format_version}, and this version reads up to {FORMAT_VERSION}"
        raise CanonrepError(f"{newer}; upgrade canonrep-jax")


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
    refuse_newer(folder, format_version)
    if missing := set(keys) - set(manifest):
        raise DamagedFile(folder / file, f"it has no {min(missing)}")
    if "settings" in manifest:
        manifest["settings"] = kept_in(folder, manifest["settings"])
    return manifest


def create(settings: dict[str, Any], custom: dict[str, str], device: str, fingerprints: dict[str, Any]) -> Manifest:
    start = {
        "id": uuid.uuid4().hex[:8],
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "format_version": FORMAT_VERSION,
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


def _other_versions(start: Mapping[str, Any]) -> list[str]:
    """Those of its versions that are not installed, and on which a traced program depends."""
    held = start["versions"]
    return [f"{name} {held.get(name)}" for name in TRACERS if held.get(name) != version(name)]


def _verdicts(stored: Manifest, name: str, fingerprint: Any, device: str | None = None) -> list[Verdict]:
    """From each start that had such a piece. On another machine, even a constant may be rounded otherwise."""
    verdicts = []
    for start in stored["starts"]:
        if name in start["fingerprints"]:
            traced_alike = not _other_versions(start) and device in (None, start["device"])
            held, given = comparable(start, name, fingerprint)
            verdicts.append(compare(held, given, traced_alike))
    return verdicts


def changed_piece(stored: Manifest, fingerprints: Mapping[str, Any], device: str | None = None) -> str | None:
    """The first of the user's pieces that can be shown not to be the one that the folder was trained with."""
    changed = (name for name, x in fingerprints.items() if Verdict.CHANGED in _verdicts(stored, name, x, device))
    return next(changed, None)


def require_vouched(names: Collection[str], why: str) -> None:
    """Where nothing shows that these pieces are the folder's, the user has to say so."""
    pieces = {"metrics" if name.startswith(METRIC) else name for name in names}
    if not pieces <= set(re.findall(r"\w+", os.environ.get(UNEDITED, ""))):
        problem = f"cannot tell whether you have edited your {' or '.join(sorted(names))}, since {why}"
        vouch = f"if not, repeat this with {UNEDITED}={','.join(sorted(pieces))} in the environment"
        remedy = "give it another name" if pieces == {"metrics"} else "choose another folder"
        raise SettingError("out", f"{problem}; {vouch}, and if so, {remedy}")


def carry_on(folder: Path, stored: Manifest | None, new: Manifest) -> Manifest:
    """The manifest after one more start, if the user's own code is still what it was under each name."""
    if not stored:
        return new
    (start,) = new["starts"]
    fingerprints, device = start["fingerprints"], start["device"]
    last = stored["starts"][-1]
    versions = ", ".join(_other_versions(last))
    if name := changed_piece(stored, fingerprints, device):
        change = f"your {name} has changed since it was written" + (f" with {versions}" if versions else "")
        refusal = SettingError if versions else AnotherRun  # after an upgrade, the change may be the library's
        if name.startswith(METRIC):
            raise refusal("metrics", f"{folder} would mix two meanings in a column: {change}; give it another name")
        raise refusal("out", f"{folder} holds another run: {change}; choose another folder")
    unknown = [name for name, x in fingerprints.items() if _verdicts(stored, name, x, device)[-1:] == [Verdict.UNKNOWN]]
    require_vouched(unknown, f"{folder} was written with {versions or last['device']}")
    return new | {"starts": [*stored["starts"], start]}
