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
from typing import Any, Literal

from canonrep_jax.errors import AnotherRun, CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders.files import read_json
from canonrep_jax.folders.migrations import same_fingerprint
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.user_data import kept_in

FILE = "config.json"
FORMAT_VERSION = 3
BEGINNING = b'{"format_version"'  # which tells a manifest that was cut short from someone else's file
LIBRARIES = ("canonrep-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
TRACERS = ("canonrep-jax", "jax", "flax", "optax", "numpy")  # the same code may trace otherwise with other versions
METRIC = "metric "  # before its name: each of the user's metrics has a fingerprint of its own
UNEDITED = "CANONREP_UNEDITED"  # the environment variable in which the user vouches for pieces

Manifest = dict[str, Any]
Fingerprint = dict[str, str]  # of a piece of the user's code: the hashes of its traced `program` and of its `gradient`
version = cache(metadata.version)

FOUND = "found"


def refuse_newer(path: Path, format_version: int) -> None:
    if format_version > FORMAT_VERSION:
        newer = f"{path} has format {format_version}, and this version reads up to {FORMAT_VERSION}"
        raise CanonrepError(f"{newer}; upgrade canonrep-jax")


def read(
    folder: Path, file: str = FILE, kind: str = "run", keys: Iterable[str] = ("settings", "custom", "starts")
) -> Manifest:
    """Read a folder's manifest. It is only ever data: nothing that it names is imported."""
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
    """List the libraries that affect tracing, and of which a start had another version than is installed."""
    held = start["versions"]
    return [f"{name} {held.get(name)}" for name in TRACERS if held.get(name) != version(name)]


def _change(
    stored: Manifest, name: str, fingerprint: Fingerprint, device: str | None
) -> Literal["sure", "maybe", None]:
    """Say whether a piece has been edited. Other libraries, or another machine, may trace the same code otherwise."""
    starts = [start for start in stored["starts"] if name in start["fingerprints"]]
    if not starts or any(same_fingerprint(start["fingerprints"][name], fingerprint) for start in starts):
        return None
    traced_alike = any(not _other_versions(start) and device in (None, start["device"]) for start in starts)
    return "sure" if traced_alike else "maybe"


def is_same_model(stored: Manifest, fingerprint: Fingerprint) -> bool:
    """Say whether a user's model is the one that a run was trained with. If that is unknown, the user has to vouch."""
    change = _change(stored, "model", fingerprint, device=None)
    if change == "maybe":
        versions = ", ".join(_other_versions(stored["starts"][-1]))
        require_vouched(
            ["model"], f"it was trained with {versions}", "model", "give the model that it was trained with"
        )
    return change != "sure"


def vouched_words() -> set[str]:
    return set(re.findall(r"\w+", os.environ.get(UNEDITED, "")))


def require_vouched(
    names: Collection[str], why: str, setting: str = "out", remedy: str = "choose another folder"
) -> None:
    """Refuse pieces that cannot be shown to be the folder's, unless the user says that they are."""
    pieces = {"metrics" if name.startswith(METRIC) else name for name in names}
    if not pieces <= vouched_words():
        problem = f"cannot tell whether you have edited your {' or '.join(sorted(names))}, since {why}"
        vouch = f"if not, repeat this with {UNEDITED}={','.join(sorted(pieces))} in the environment"
        remedy = "give it another name" if pieces == {"metrics"} else remedy
        raise SettingError(setting, f"{problem}; {vouch}, and if so, {remedy}")


def carry_on(folder: Path, stored: Manifest | None, new: Manifest) -> Manifest:
    """Return the manifest after one more start. Refuse it if the user's own code has changed under any name."""
    if not stored:
        return new
    (start,) = new["starts"]
    changes = {name: _change(stored, name, x, start["device"]) for name, x in start["fingerprints"].items()}
    for name in (name for name, change in changes.items() if change == "sure"):
        edit = f"your {name} has changed since it was written"
        if name.startswith(METRIC):
            raise AnotherRun("metrics", f"{folder} would mix two meanings in a column: {edit}; give it another name")
        raise AnotherRun("out", f"{folder} holds another run: {edit}; choose another folder")
    last = stored["starts"][-1]
    written_with = ", ".join(_other_versions(last)) or last["device"]
    require_vouched([name for name, change in changes.items() if change], f"{folder} was written with {written_with}")
    return new | {"starts": [*stored["starts"], start]}


def findings_in(stored: Manifest) -> list[Finding]:
    """Return what each seed's search has found, or nothing if the run does not search."""
    try:
        return [Finding.from_stored(each) for each in stored.get(FOUND, ())]
    except (LookupError, TypeError, ValueError):
        raise CanonrepError(f"the run's {FILE} is damaged: what it has found cannot be read") from None


def stored_findings(findings: list[Finding]) -> dict[str, Any]:
    return {FOUND: [finding.stored() for finding in findings]} if findings else {}
