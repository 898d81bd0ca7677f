"""What the files of earlier versions mean in today's terms. Each function leaves today's data as it is."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

RELEASED = "released"  # in a fingerprint: the hash as version 0.1.0 took it, where that is not today's `program`
EVALUATIONS = "history.evaluations."
# The built-in optimizer was the second link of a chain whose first was empty. Gradient filters add a number before it.
RATE_BEHIND_EMPTY_LINK = re.compile(r"(state\.opt_state\.(?:\d\.)?)1\.2\.count")
# A Boolean folder's name had a hash of all these, as they were written.
HASHED = (
    *("task", "f", "d", "seed", "num_seeds", "unseen", "radius", "samples", "sparse_share", "curriculum", "stage_loss"),
    *("stage_steps", "model", "width", "optimizer", "lr", "batch_size", "eval_every", "eval_points", "goal"),
)


def run_id(manifest: Mapping[str, Any]) -> str:
    """Return the id of a run's first start. The oldest folders' starts have only a time."""
    first = manifest["starts"][0]
    return first.get("id") or first["time"]


def earlier_start(manifest: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Return the first start of a run that was begun before format 3, and otherwise None."""
    return manifest["starts"][0] if manifest and "format_version" not in manifest["starts"][0] else None


def with_nbeta(settings: dict[str, Any]) -> dict[str, Any]:
    """Add Watanabe's temperature to a run with the learning coefficient. Before format 3, there was no other."""
    return {"nbeta": "n/log(n)"} | settings if "llc" in (settings.get("diagnostics") or ()) else settings


def with_ancestors(settings: dict[str, Any]) -> dict[str, Any]:
    """Add the runs before a fork's parent, if they are still there. A fork used to record only its parent."""
    origin = settings.get("init_from")
    if origin and not origin["settings"].get("init_from"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            parent = json.loads(Path(origin["run"], "config.json").read_bytes())
            if run_id(parent) == origin["id"]:
                return settings | {"init_from": origin | {"settings": with_ancestors(parent["settings"])}}
    return settings


def has_bare_hash(start: Mapping[str, Any], piece: str) -> bool:
    """Say whether a fingerprint is of the oldest kind, which was only a hash of the piece's program."""
    return isinstance(start["fingerprints"].get(piece), str)


def same_fingerprint(held: Mapping[str, Any] | str, given: Mapping[str, str]) -> bool:
    """Compare a stored fingerprint with a new one. Before format 3, none had the hash of a gradient."""
    if isinstance(held, str):
        return held == given.get(RELEASED, given["program"])
    return all(held[part] == given[part] for part in ("program", "gradient") if part in held and part in given)


def migrated_checkpoint(arrays: Arrays, manifest: Mapping[str, Any]) -> Arrays:
    """Restate a checkpoint of format 1, which has no `format_version` among its arrays."""
    if "optimizer" not in manifest["custom"]:
        arrays = _without_empty_link(arrays)
    return _with_restated_history(arrays, manifest["settings"])


def _without_empty_link(arrays: Arrays) -> Arrays:
    for name in arrays:
        if found := RATE_BEHIND_EMPTY_LINK.fullmatch(name):
            return {each.replace(f"{found[1]}1.", found[1], 1): x for each, x in arrays.items()}
    return arrays


def _with_restated_history(arrays: Arrays, settings: Mapping[str, Any]) -> Arrays:
    """Restate a Boolean run's history. A last evaluation that needs measuring is dropped, and so made again."""
    names = arrays.get("history.columns", np.zeros(0)).tobytes().decode().split()
    if not _measured_the_cube(names):
        return arrays
    columns = {name: arrays[EVALUATIONS + name] for name in names}
    columns |= restated_columns(columns, settings, np.full_like(columns["test_loss"], np.nan))
    steps = arrays["history.eval_steps"]
    provisional = arrays["history.provisional"]
    if needs_measuring(names, settings) and steps[-1] == arrays["history.step"]:
        steps = steps[:-1]
        provisional = np.array(False)
    restated = {EVALUATIONS + name: x[: len(steps)] for name, x in columns.items()}
    restated["history.columns"] = np.frombuffer(" ".join(columns).encode(), np.uint8)
    return arrays | restated | {"history.eval_steps": steps, "history.provisional": provisional}


def _measured_the_cube(columns: Any) -> bool:
    return "test_loss" in columns and "cube_loss" not in columns


def restated_columns(columns: Any, settings: Mapping[str, Any], unknown: Any) -> dict[str, Any]:
    """Restate a Boolean run's `test_loss`, `test_acc` and, with samples, `seen_loss`, which were over the cube."""
    if not _measured_the_cube(columns):
        return {}
    on_the_cube = {"cube_loss": columns["test_loss"], "cube_acc": columns["test_acc"]}
    if settings.get("samples"):
        return on_the_cube | {"test_loss": unknown, "test_acc": unknown, "seen_loss": unknown}
    if settings.get("unseen") is not None or settings.get("radius") is not None:
        return on_the_cube | {"test_loss": columns.get("gotu_mse", unknown), "test_acc": unknown}
    return on_the_cube


def needs_measuring(columns: Any, settings: Mapping[str, Any]) -> bool:
    """Say whether an older Boolean run knows its loss neither on the seen points nor on the others."""
    return _measured_the_cube(columns) and bool(settings.get("samples"))


def boolean_settings(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a Boolean folder's settings. With a `stage_steps` of 0, each stage used to last one step."""
    held = {**defaults, **stored}
    if held["stage_steps"] == 0:
        held["stage_steps"] = 1 if held["curriculum"] else None
    return held


def boolean_spellings(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each way in which a run's settings may have been hashed. There is none if it uses a newer setting."""
    if any(given[name] != defaults[name] for name in given.keys() - {*HASHED, "steps"}):
        return
    ways = {name: [given[name]] for name in HASHED}
    for name in HASHED:
        if isinstance(given[name], float) and given[name].is_integer():
            ways[name].append(int(given[name]))
    if given["stage_steps"] == (1 if given["curriculum"] else None):
        ways["stage_steps"].append(0)
    for values in itertools.product(*ways.values()):
        yield dict(zip(ways, values, strict=True))
