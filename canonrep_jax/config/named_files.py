"""What settings name on the disk: a table, a mask, sequences, and the parent run of a fork."""

import dataclasses
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.config.fields import Setting
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.migrations import run_id, with_ancestors
from canonrep_jax.tasks.user_data import DATA_SETTINGS, Copy, UserData, kept_in

RUNS = Path("runs")  # where run folders go by default
MANIFEST, SWEEP = "config.json", "sweep.json"
NO_MANIFEST = (OSError, ValueError, LookupError, TypeError, AttributeError)


@dataclasses.dataclass(frozen=True)
class Origin:
    """The step of its parent run at which a fork begins. A fork's folder keeps this, so it resumes on its own."""

    run: str  # the parent's folder, as it was given
    step: int
    id: str = ""  # of the parent's first start, which tells it from a later run in the same place
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)  # the parent's

    def __str__(self) -> str:
        return f"{self.run}@{self.step}"

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.run)).name  # noqa: PTH100  (resolve would follow a link)

    @property
    def identity(self) -> str:
        return f"step {self.step} of the run {self.id}"

    @property
    def earlier(self) -> "Origin | None":
        """The parent's own origin, if it is a fork too."""
        stored = self.settings.get("init_from")
        return Origin(**stored) if stored else None

    def stored(self) -> dict[str, Any]:
        return dict(vars(self))


def read_origin(value: object) -> Origin:
    """Read RUN@STEP, or an origin as a run folder has stored it. Nothing is opened yet."""
    if isinstance(value, Origin):
        return value
    if isinstance(value, Mapping) and value.keys() == {"run", "step", "id", "settings"}:
        return Origin(**value)
    run, at, step = str(parsing.path(value)).rpartition("@")
    if not (at and run.strip()):
        raise ValueError(f"{value} names no step; write RUN@STEP, as in runs/main@200")
    return Origin(str(parsing.path(run.strip())), parsing.integer(0)(step))


class Opener:
    """Opens each file once, for all the conditions of a sweep.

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
        is_gone = name in DATA_SETTINGS and not os.path.exists(value)  # noqa: PTH110
        if is_gone and (data := self._recorded_data(name, value)):
            return data
        return parsing.named(name, declared.read, value)

    def _located(self, origin: Origin) -> Origin:
        """Add the id and the settings of the parent run."""
        with suppress(*NO_MANIFEST):
            parent = json.loads(Path(origin.run, MANIFEST).read_bytes())
            if "lam" in parent["settings"]:  # which a Boolean run has not
                settings = kept_in(Path(origin.run), with_ancestors(parent["settings"]))
                return dataclasses.replace(origin, id=run_id(parent), settings=settings)
        for known in self._recorded("init_from"):
            if (Path(known["run"]).resolve(), known["step"]) == (Path(origin.run).resolve(), origin.step):
                return Origin(**known)
        exists = os.path.exists(origin.run)  # noqa: PTH110  (Path's fails on a long name)
        problem = "is not the folder of one run of a transformer" if exists else "does not exist"
        raise SettingError("init_from", f"{origin.run} {problem}")

    def _recorded_data(self, name: str, path: Path) -> UserData | None:
        """Find a folder's copy of the file that lay at this very path, unless several have."""
        recorded = map(UserData.from_stored, self._recorded(name))
        copies = [data for data in recorded if Path(data.file).resolve() == path.resolve()]
        if len(set(copies)) != 1:
            return None
        for data in copies:
            if isinstance(data.source, Copy) and data.source.is_sound:
                warnings.warn(f"{path} is gone, so its rows are taken from {data.source.folder}", stacklevel=1)
                return data
        return None

    def _recorded(self, name: str) -> Iterator[Mapping[str, Any]]:
        """Yield a setting's values in the run or the sweep in a folder, and in those below it."""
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
