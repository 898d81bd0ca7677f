"""Results as users read them: a run folder, a sweep's folder, and an evaluation that has just been made."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, DamagedFile, SettingError
from canonrep_jax.folders import checkpoints, manifest, run_folder, sweep_folder
from canonrep_jax.folders.migrations import restated_columns, run_id
from canonrep_jax.results import outcomes
from canonrep_jax.results.run_settings import BOOLEAN, Run, completed, kind_of
from canonrep_jax.results.summary import HEADLINE, read_sweep, restated, select

if TYPE_CHECKING:  # it imports JAX, which tables do not need
    from canonrep_jax.results.snapshot import Snapshot

OUTSIDE_A_CALLBACK = "this works only inside the callback that was given the evaluation"


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """What a callback receives after each evaluation."""

    path: Path  # the run folder, which names the condition
    settings: dict[str, Any] = field(repr=False)
    step: int
    metrics: pd.DataFrame = field(repr=False)  # this step's rows of metrics.csv: one per seed
    _snapshot: Callable[[int], "Snapshot"] | None = field(default=None, repr=False)
    _stop: Callable[[], None] | None = field(default=None, repr=False)

    def snapshot(self, seed: int) -> "Snapshot":
        """Take a snapshot of one seed at this step.

        Args:
            seed: One of the run's seeds.

        Returns:
            Its weights, and what the model computes with them.
        """
        if not self._snapshot:
            raise CanonrepError(OUTSIDE_A_CALLBACK)
        return self._snapshot(seed)

    def stop(self) -> None:
        """End this condition's training here, with all its seeds. It is saved, and can be resumed."""
        if not self._stop:
            raise CanonrepError(OUTSIDE_A_CALLBACK)
        self._stop()

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy the figures, and no hold on the run."""
        return vars(self) | {"_snapshot": None, "_stop": None}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Run):
    """The contents of a run folder, as `train` and `load` return them.

    Attributes:
        path: The folder.
        settings: Every setting, with the automatic values filled in.
        custom: The import paths of your own pieces.
        summary: Its summary.json, with each seed's `grok_step` and last metrics.
        metrics: A table with a row per evaluation and seed.
        spectrum: Arrays that are each indexed [step, seed, mode], and those three axes.
    """

    def __repr__(self) -> str:
        return f"<Result {self.path}: {outcomes.of_run(self)}>"

    def _repr_markdown_(self) -> str:
        return outcomes.run_page(self)

    @property
    def snapshot_steps(self) -> list[int]:
        """The steps whose weights are kept. Once the run has stopped, its last step is one of them."""
        steps = set(run_folder.snapshot_steps(self.path))
        has_weights = kind_of(self.settings) is not BOOLEAN and checkpoints.saved_in(self.path / run_folder.CHECKPOINTS)
        if has_weights and self.summary["stop_reason"] != "running":
            steps.add(self.summary["steps_done"])
        return sorted(steps)

    def snapshot(self, seed: int, step: int | None = None, *, model: object = None) -> "Snapshot":
        """Read one seed's weights, as in `result.snapshot(42, step=200).logits()`.

        Args:
            seed: One of the run's seeds.
            step: One of `snapshot_steps`. By default it is the last checkpoint's.
            model: Your own model, if the run has one. A folder never imports the code that it names.

        Returns:
            The weights, and what the model computes with them.
        """
        from canonrep_jax.results.snapshot import Snapshot

        return Snapshot._from_folder(require_transformer(self).path, seed, step, model)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """The contents of a sweep's folder, as `sweep` and `load` return them. The curves are read on first use."""

    path: Path
    swept: tuple[str, ...]  # the settings that tell its conditions apart
    summary: pd.DataFrame  # a row per condition and seed

    def __repr__(self) -> str:
        return f"<Sweep {self.path}: {outcomes.of_sweep(self.summary, self.swept)}>"

    def _repr_markdown_(self) -> str:
        return outcomes.sweep_page(self.path, self.summary, self.swept)

    @cached_property
    def runs(self) -> dict[str, Result]:
        """The conditions that have results, by name. A damaged one raises an error that names its file."""
        damaged = self.summary.error.astype(str).str.startswith(DamagedFile.__name__)
        names = self.summary.condition[self.summary.steps_done.notna() | damaged].unique()
        return {name: load_run(self.path / name) for name in names}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row per condition, evaluation and seed, with the main settings and the swept ones as columns."""
        settings = self.summary.filter(dict.fromkeys(["condition", *self.swept, *HEADLINE]))
        tables = [run.metrics.assign(condition=name) for name, run in self.runs.items()]
        curves = pd.concat(tables) if tables else pd.DataFrame(columns=["condition", "seed", "step"])
        return settings.drop_duplicates("condition").merge(curves, on="condition")

    @cached_property
    def medians(self) -> pd.DataFrame:
        """A row per condition, with its `median` grokking step, and a 90% interval from `low` to `high`.

        A seed that has not grokked counts as later than any that has, so these may be infinite. So may
        `stable_median`, the median step from which a seed stays above the threshold. `phase` is the median seed's.
        """
        figures = ["steps_done", "seeds", "grokked", "median", "low", "high", "stable_median", "phase"]
        columns = dict.fromkeys(["condition", *self.swept, *figures])
        return outcomes.with_phases(self.summary).filter(columns).reset_index(drop=True)

    @cached_property
    def critical_fractions(self) -> pd.DataFrame:
        """The least `frac`, or number of `samples`, at which most seeds grok, for each choice of the other settings.

        It lies over `below` and up to `critical`, which are neighbours in the grid, and its 90% interval lies over
        `low` and up to `high`. Where the grid gives no bound, these are 0 or infinite. Each seed that has not grokked
        had at least `within_steps`, unless it `diverged`. `not_monotone` counts the seeds that grok at one fraction
        and not at a larger one, and `left_out` the conditions that have not ended.
        """
        amount = outcomes.required_amount(self.summary, self.swept)
        table = outcomes.critical_table(self.summary, self.swept, amount)
        return table[[*outcomes.other_settings(self.summary, self.swept), *outcomes.COLUMNS]]

    def run(self, **settings: object) -> Result:
        """Read one condition, as in `sweep.run(frac=0.5, lam=0)`.

        Args:
            **settings: Enough to single it out, each written in any way that `Config` takes.

        Returns:
            The contents of its run folder.
        """
        names = select(self.summary, settings).condition.unique()
        if len(names) != 1:
            swept = ", ".join(self.swept) or "nothing"
            raise CanonrepError(f"{len(names)} conditions in {self.path} have {settings}; it sweeps {swept}")
        return load_run(self.path / names[0])


def require_transformer(result: Result) -> Result:
    if kind_of(result.settings) is BOOLEAN:
        problem = "it has no snapshots, and only its metrics can be drawn"
        raise CanonrepError(f"{result.path} holds a Boolean run; {problem}")
    return result


def load_run(path: str | os.PathLike[str]) -> Result:
    folder = parsing.path(path)
    if (folder / sweep_folder.FILE).exists():
        raise CanonrepError(f"{folder} is a sweep; name the run folders in it")
    stored = manifest.read(folder)
    summary, spectrum, metrics = run_folder.read_tables(folder)
    settings = completed(stored["settings"], stored["custom"])
    return Result(
        path=folder,
        settings=settings,
        custom=stored["custom"],
        summary=restated(summary, settings, lambda: metrics),
        metrics=metrics.assign(**restated_columns(metrics, settings, math.nan)),
        spectrum=spectrum,
    )


def load_sweep(path: Path) -> Sweep:
    swept, summary = read_sweep(path)
    return Sweep(path=path, swept=swept, summary=summary)


def load_folder(path: str | os.PathLike[str]) -> Result | Sweep:
    folder = parsing.named("path", parsing.path, path)
    return load_sweep(folder) if (folder / sweep_folder.FILE).exists() else load_run(folder)


def load(path: str | os.PathLike[str], model: object = None) -> "Result | Sweep | Snapshot":
    """Read a run, a sweep or a saved snapshot, as in `load("runs/main").metrics`.

    Args:
        path: A run folder, a sweep's folder, or the file that `Snapshot.save` wrote. A folder may still be training,
            and is then read as of its last checkpoints.
        model: Your own model, if a saved snapshot has one.

    Returns:
        A `Result`, a `Sweep` or a `Snapshot`.
    """
    place = parsing.named("path", parsing.path, path)
    has_suffix = place.suffix.lower() == ".safetensors"
    if place.is_file() or (has_suffix and not place.is_dir()):
        from canonrep_jax.results import snapshot, snapshot_files

        if has_suffix or snapshot_files.is_snapshot_file(place):
            return snapshot.Snapshot._from_file(place, model)
    loaded = load_folder(place)
    if model is not None:
        raise SettingError("model", "a folder opens without it; pass it to the result's snapshot(seed, model=...)")
    return loaded


def _parent_of(fork: Result) -> Result | None:
    """Find the parent run where the fork says or, since folders get moved together, beside the fork or its sweep."""
    if origin := fork.settings["init_from"]:
        given = Path(origin["run"])
        beside = [folder / given.name for folder in fork.path.absolute().parents[:2]]
        for path in (given, *beside):
            with suppress(CanonrepError):
                if run_id(manifest.read(path)) == origin["id"]:
                    return load_run(path)
    return None


def with_parents(results: Sequence[Result]) -> list[Result]:
    """Put in front of the runs those of their ancestors that are not among them, and can still be found."""
    known = {run_id(manifest.read(result.path)) for result in results}
    ancestors = []
    for run in results:
        while (parent := _parent_of(run)) and run.settings["init_from"]["id"] not in known:
            known.add(run.settings["init_from"]["id"])
            ancestors.append(parent)
            run = parent
    return [*reversed(ancestors), *results]
