"""Opening what settings name on the disk: a table, a mask, sequences, and a fork's trunk."""

import dataclasses
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.migrations.folders import run_id, with_ancestors
from canonrep_jax.settings.fields import Setting
from canonrep_jax.settings.origin import RUNS, Origin
from canonrep_jax.tasks.user_data import Copy, UserData, kept_in

MANIFEST, SWEEP = "config.json", "sweep.json"
NO_MANIFEST = (OSError, ValueError, LookupError, TypeError, AttributeError)


class Opener:
    """It opens each file once, for all the conditions of a sweep.

    What is gone is taken from a run that has recorded it: one in `out`, or else one in the default place.
    """

    def __init__(self, out: Any = None) -> None:
        self._out = None if out is None else parsing.named("out", parsing.path, out)
        self._opened: dict[tuple[str, Any], Any] = {}

    def open(self, name: str, declared: Setting, value: Any) -> Any:
        if (name, value) not in self._opened:
            self._opened[name, value] = self._open(name, declared, value)
        return self._opened[name, value]

    def _open(self, name: str, declared: Setting, value: Any) -> Any:
        if isinstance(value, Origin):
            return self._located(value)
        if name == "data" and not os.path.exists(value) and (data := self._recorded_data(value)):  # noqa: PTH110
            return data
        return parsing.named(name, declared.read, value)

    def _located(self, origin: Origin) -> Origin:
        """With the trunk's id and settings."""
        with suppress(*NO_MANIFEST):
            trunk = json.loads(Path(origin.run, MANIFEST).read_bytes())
            if "lam" in trunk["settings"]:  # which a Boolean run has not
                settings = kept_in(Path(origin.run), with_ancestors(trunk["settings"]))
                return dataclasses.replace(origin, id=run_id(trunk), settings=settings)
        for known in self._recorded("init_from"):
            if (Path(known["run"]).resolve(), known["step"]) == (Path(origin.run).resolve(), origin.step):
                return Origin(**known)
        exists = os.path.exists(origin.run)  # noqa: PTH110  (Path's fails on a long name)
        problem = "is not the folder of one run of a transformer" if exists else "does not exist"
        raise SettingError("init_from", f"{origin.run} {problem}")

    def _recorded_data(self, path: Path) -> UserData | None:
        """A folder's copy of the file that lay at this very path, unless several have."""
        recorded = map(UserData.from_stored, self._recorded("data"))
        copies = [data for data in recorded if Path(data.file).resolve() == path.resolve()]
        if len(set(copies)) != 1:
            return None
        for data in copies:
            if isinstance(data.source, Copy) and data.source.is_sound:
                warnings.warn(f"{path} is gone, so its rows are taken from {data.source.folder}", stacklevel=1)
                return data
        return None

    def _recorded(self, name: str) -> Iterator[Mapping[str, Any]]:
        """A setting's values in the run or the sweep in a folder, and in those below it."""
        for depth in (0, 1) if self._out else (1, 2):
            for manifest in (MANIFEST, SWEEP):
                for file in sorted((self._out or RUNS).glob("*/" * depth + manifest)):
                    yield from (settings[name] for settings in _settings_in(file) if settings.get(name))


def _settings_in(file: Path) -> list[dict[str, Any]]:
    with suppress(*NO_MANIFEST):
        content = json.loads(file.read_bytes())
        entries = content["conditions"].values() if file.name == SWEEP else [content]
        return [kept_in(file.parent, dict(entry["settings"])) for entry in entries]
    return []
