"""Results as users read them: a run folder, a sweep's folder, and an evaluation that has just been made."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders import checkpoints, manifest, run_folder, sweep_folder
from canonrep_jax.folders.migrations import restated_columns
from canonrep_jax.folders.run_folder import read_tables
from canonrep_jax.results import critical, outcomes
from canonrep_jax.results import summary as sweep_summary
from canonrep_jax.results.kinds import Run, kind_of

if TYPE_CHECKING:
    from canonrep_jax.results.snapshot import Snapshot

from collections.abc import Sequence
from contextlib import suppress

from canonrep_jax.folders.migrations import run_id

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """What a callback receives."""

    path: Path  # the run folder, which names the condition
    settings: dict[str, Any] = field(repr=False)
    step: int
    metrics: pd.DataFrame = field(repr=False)  # this step's rows of metrics.csv: one per seed
    _snapshot: Callable[[int], "Snapshot"] | None = field(default=None, repr=False)
    _stop: Callable[[], None] | None = field(default=None, repr=False)

    def snapshot(self, seed: int) -> "Snapshot":
        """One seed's weights at this step, and what the model computes with them."""
        return self._live(self._snapshot)(seed)

    def stop(self) -> None:
        """End this condition's training here, with all its seeds. It is saved, and can be resumed."""
        self._live(self._stop)()

    def _live(self, action: Callable[..., T] | None) -> Callable[..., T]:
        if not action:
            raise CanonrepError("this works only inside the callback that was given the evaluation")
        return action

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the figures, and no hold on the run."""
        return vars(self) | {"_snapshot": None, "_stop": None}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Run):
    """A run folder's contents: its `path`, `settings`, `custom`, `summary`, `metrics` and `spectrum`."""

    def __repr__(self) -> str:
        return f"<Result {self.path}: {outcomes.of_run(self)}>"

    def _repr_markdown_(self) -> str:
        return outcomes.run_page(self)

    @property
    def snapshot_steps(self) -> list[int]:
        """The steps whose weights are kept. Once it has stopped training, the last step is one of them."""
        has_weights = checkpoints.saved_in(self.path / run_folder.CHECKPOINTS) and kind_of(self.settings).has_figures
        last = [self.summary["steps_done"]] if has_weights and self.summary["stop_reason"] != "running" else []
        return sorted({*run_folder.snapshot_steps(self.path), *last})

    def snapshot(self, seed: int, step: int | None = None, *, model: Any = None) -> "Snapshot":
        """One seed at one of `snapshot_steps`, or at its last checkpoint. Pass your own `model` if it has one."""
        from canonrep_jax.results.snapshot_files import read_snapshot  # and so JAX, which tables do not need

        return read_snapshot(require_transformer(self).path, seed, step, model)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """A sweep folder's contents. The curves are read when they are first asked for."""

    path: Path
    swept: tuple[str, ...]  # the settings that tell its conditions apart
    summary: pd.DataFrame  # a row per condition and seed

    def __repr__(self) -> str:
        return f"<Sweep {self.path}: {outcomes.of_sweep(self.summary, self.swept)}>"

    def _repr_markdown_(self) -> str:
        return outcomes.sweep_page(self.path, self.summary, self.swept)

    @cached_property
    def runs(self) -> dict[str, Result]:
        """By name, the conditions that have results."""
        damaged = self.summary.error.astype(str).str.startswith(DamagedFile.__name__)  # which raise, and are named
        names = self.summary.condition[self.summary.steps_done.notna() | damaged].unique()
        return {name: load_run(self.path / name) for name in names}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row per condition, evaluation and seed, with the main settings and the swept ones as columns."""
        columns = list(dict.fromkeys(["condition", *self.swept, *sweep_summary.HEADLINE]))
        columns = [name for name in columns if name in self.summary]
        tables = [run.metrics.assign(condition=name) for name, run in self.runs.items()]
        curves = pd.concat(tables) if tables else pd.DataFrame(columns=["condition", "seed", "step"])
        return self.summary[columns].drop_duplicates("condition").merge(curves, on="condition")

    @cached_property
    def medians(self) -> pd.DataFrame:
        """A row per condition: its `median` grokking step, and a 90% interval from `low` to `high`.

        A seed that has not grokked counts as later than any that has, so these may be infinite. So may
        `stable_median`, the median step from which a seed stays above the threshold. `phase` is the median seed's.
        """
        conditions = outcomes.with_phases(self.summary)
        columns = ["condition", *self.swept, "steps_done", "seeds", "grokked", "median", "low", "high"]
        return conditions.filter(dict.fromkeys([*columns, "stable_median", "phase"])).reset_index(drop=True)

    @cached_property
    def critical_fractions(self) -> pd.DataFrame:
        """The least `frac`, or number of `samples`, at which most seeds grok: a row for each choice of the rest.

        It lies over `below` and up to `critical`, which are neighbours in the grid, and its 90% interval lies over
        `low` and up to `high`. Where the grid gives no bound, these are 0 or infinite. Each seed that has not grokked
        had at least `within_steps`, unless it `diverged`. `not_monotone` counts the seeds that grok at one fraction
        and not at a larger one, and `left_out` the conditions that have not ended.
        """
        amount = critical.required_amount(self.summary, self.swept)
        table = critical.critical_table(self.summary, self.swept, amount)
        return table[[*critical.other_settings(self.summary, self.swept), *critical.COLUMNS]]

    def run(self, **settings: Any) -> Result:
        """The one condition with these settings."""
        names = sweep_summary.select(self.summary, **settings).condition.unique()
        if len(names) != 1:
            swept = ", ".join(self.swept) or "nothing"
            raise CanonrepError(f"{len(names)} conditions in {self.path} have {settings}; it sweeps {swept}")
        return load_run(self.path / names[0])


def load_run(path: str | os.PathLike[str]) -> Result:
    folder = parsing.path(path)
    if (folder / sweep_folder.FILE).exists():
        raise CanonrepError(f"{folder} is a sweep; name the run folders in it")
    stored = manifest.read(folder)
    summary, spectrum, metrics = read_tables(folder)
    settings = kind_of(stored["settings"]).settings(stored["settings"], stored["custom"])
    return Result(
        path=folder,
        settings=settings,
        custom=stored["custom"],
        summary=sweep_summary.restated(summary, settings, lambda: metrics),
        metrics=metrics.assign(**restated_columns(metrics, settings, math.nan)),
        spectrum=spectrum,
    )


def require_transformer(result: Result) -> Result:
    kind = kind_of(result.settings)
    if not kind.has_figures:
        raise CanonrepError(f"{result.path} holds {kind.noun}; it has no snapshots, and only its metrics can be drawn")
    return result


def load_sweep(path: Path) -> Sweep:
    entries = sweep_folder.read(path)
    swept = sweep_summary.swept(entries)
    return Sweep(path=path, swept=swept, summary=sweep_summary.table(path, entries, swept))


def load_folder(path: str | os.PathLike[str]) -> Result | Sweep:
    folder = parsing.named("path", parsing.path, path)
    return load_sweep(folder) if (folder / sweep_folder.FILE).exists() else load_run(folder)


def load(path: str | os.PathLike[str], model: Any = None) -> "Result | Sweep | Snapshot":
    """Read a run folder or a sweep's folder as of its last checkpoints, or the file that `Snapshot.save` wrote.

    A folder may still be training. Pass your own `model` if the snapshot has one.
    """
    place = parsing.named("path", parsing.path, path)
    is_named_so = place.suffix.lower() == ".safetensors"
    if place.is_file() or (is_named_so and not place.is_dir()):
        from canonrep_jax.results import snapshot_files  # and so JAX, which tables do not need

        if is_named_so or snapshot_files.is_snapshot_file(place):
            return snapshot_files.read_snapshot_file(place, model)
    loaded = load_folder(place)
    if model is not None:
        raise SettingError("model", "a folder opens without it; pass it to the result's snapshot(seed, model=...)")
    return loaded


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
