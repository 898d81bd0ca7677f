"""From a condition to a `Run`: resolve its settings, check them against its folder, and find what it is compiled as."""

import dataclasses
import warnings
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canonrep_jax import plots
from canonrep_jax.canonical.seed_task import seed_tasks
from canonrep_jax.canonical.subsets import at_length
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import PIECES, Condition, compile_key, without_replaced
from canonrep_jax.config.resolve import resolve
from canonrep_jax.config.settings import DEFAULTS, IDENTITY, SETTINGS, RunConfig, named_setting, with_absent
from canonrep_jax.errors import CanonrepError, SettingError, require_extra
from canonrep_jax.folders import manifest, run_folder
from canonrep_jax.folders.history import Arrays, Goal
from canonrep_jax.folders.manifest import Manifest, findings_in, stored_findings
from canonrep_jax.folders.migrations import earlier_start, with_nbeta
from canonrep_jax.launch import boolean_runs, forks, searching
from canonrep_jax.launch.boolean_runs import BooleanCondition
from canonrep_jax.launch.recorder import Group, Run
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.results.summary import progress_of
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.spec import left_out_note
from canonrep_jax.tasks.user_data import needed_by
from canonrep_jax.training import custom, custom_optimizer, hardware, job, older_pieces, packing
from canonrep_jax.training.programs import Programs, recent_programs
from canonrep_jax.training.step import StepDefinition
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer, Poll

AnyCondition = Condition | BooleanCondition


class Compiled(NamedTuple):
    """What the conditions with one `compile_key` share."""

    group: Group
    definition: StepDefinition
    inspection: custom.Inspection | None  # of the user's pieces


class Preparer:
    """Prepares one run, or those of a sweep, which may share their programs, their searches and their `hyper`."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = cluster  # if they will train there
        self._compiled: dict[Hashable, Compiled] = {}
        self._traceable: dict[Hashable, bool] = {}
        self._searches: dict[Hashable, Finding] = {}
        self._hyper_given: set[str] = set()
        self._hyper_read: set[str] = set()
        self._boolean_runs: list[Run] = []

    def prepare(self, condition: AnyCondition, path: Path, stored: Manifest | None, poll: Poll | None = None) -> Run:
        """Check a condition against what its folder has `stored`. Nothing is written.

        Without `poll` it searches for no group, so the run is good for planning but not for training.
        """
        if isinstance(condition, BooleanCondition):
            self._boolean_runs.append(boolean_runs.prepare(condition, path, stored, self.cluster))
            return self._boolean_runs[-1]

        held_seeds = stored["settings"]["num_seeds"] if stored else 0
        if condition.config.num_seeds < held_seeds:  # as with steps, asking for fewer takes nothing away
            condition = dataclasses.replace(condition, request=condition.request.updated(num_seeds=held_seeds))
        has_more_seeds = bool(stored) and _seeds_trained(path, held_seeds) < condition.config.num_seeds
        pieces, names = custom.load_pieces(condition.pieces, condition.config, bool(earlier_start(stored)))
        config = resolve(condition.request, names, partial(self._automatic, condition, names, path, stored))
        job.check_penalties(config, "penalty" in pieces)
        group, definition, inspection = self._compiled_as(config, condition, pieces, stored)
        if not stored:
            inherited_hyper = config.init_from.settings.get("hyper") if config.init_from else None
            self._hyper_given |= set(config.hyper or ()) - set(inherited_hyper or ())
        fingerprints = {}
        if inspection:
            self._hyper_read |= inspection.hyper_read
            fingerprints = older_pieces.with_released_hashes(stored, definition, inspection)
            if inspection.penalty_reads_subspace and not config.spec.searched:
                config.spec.require_group("penalty", "it reads the subspace, which")
        hardware.warn_if_gpu_is_unused()
        if note := left_out_note(config.spec):
            warnings.warn(note, stacklevel=1)

        begin = partial(forks.beginning, config, condition.custom, definition)
        is_new_fork = config.init_from and (has_more_seeds or not (stored and run_folder.has_begun(path)))
        beginning = begin() if is_new_fork else None
        findings = findings_in(stored) if stored else []
        if config.spec.searched and poll:
            inherited = findings_in(beginning.parent) if beginning else []
            findings += searching.search_seeds(config, config.seeds[len(findings) :], inherited, poll, self._searches)

        device = trainer_class(config.backend).device()
        record = manifest.create(_settings_in_effect(config, names), condition.custom, device, fingerprints)
        if beginning:
            forks.check_beginning(config, condition, beginning, findings)
            joined = stored if has_more_seeds else None
            record["starts"][0]["optimizer_state"] = forks.optimizer_state(beginning, joined)

        seeds = seed_tasks(config, findings)
        stopped_at = _stopped_early_at(config, path) if stored and not has_more_seeds else None
        run = Run(
            config=config,
            path=path,
            stored=stored,
            manifest=manifest.carry_on(path, stored, record) | stored_findings(findings),
            group=group,
            goal=goal_of(config, config.tested_lengths if stopped_at is None else ()),
            last_step=config.steps if stopped_at is None else stopped_at,
            modes=np.arange(1, max(len(each.task.irreps.dims) for each in seeds)),
            checkpoint_every=config.checkpoint_every,
            snapshot_steps=config.snapshot_steps or (),
            figures=plots.run_figures(vars(config), any(each.task.structured for each in seeds)),
            facts=searching.summary_of(seeds) if findings else {},
            snapshot_of=partial(Snapshot._from_all_seeds, config, definition.model, findings),
            fork=(lambda: begin().state) if beginning else None,  # read again, so that a sweep's plan holds no weights
            findings=findings,
            # The rows are in memory, since the folder that they come from may be the one that is replaced.
            data=[dataclasses.replace(data, source=data.rows) for data in needed_by(config.stored())],
        )
        if stored and poll and "metrics" in pieces:
            make_trainer = partial(group.make_trainer, [run.of_seeds(slice(held_seeds))])
            older_pieces.check_metrics(path, stored, fingerprints, make_trainer)
        return run

    def refuse_unused(self) -> None:
        """Refuse what no condition uses. A control may carry a setting that only the others read."""
        if unread := self._hyper_given - self._hyper_read:
            raise SettingError("hyper", f"no penalty, optimizer or metric of yours reads {min(unread)}")
        if self._boolean_runs:
            boolean_runs.refuse_unused(self._boolean_runs)

    def _automatic(
        self, condition: Condition, pieces: Collection[str], path: Path, stored: Manifest | None, config: RunConfig
    ) -> dict[str, Any]:
        """Check the settings that are known, and choose the others. A folder keeps those that it has chosen."""
        held = with_nbeta(stored["settings"]) if stored else {}
        if config.init_from:
            forks.check_settings(config, pieces, path)
        if stored:
            fixed = [name for name, declared in PIECES.items() if declared.identity]
            manifest.refuse_differences(path, stored["custom"], condition.custom, fixed)
            _refuse_another_run(config, path, held)
        if config.tensorboard:
            require_extra("tensorboard", "tensorboard")
        _refuse_idle(vars(config) | condition.custom, pieces, held)

        backend = trainer_class(config.backend)
        preferred: dict[str, Any] = {"dtype": backend.fastest_dtype()}
        if config.backend == "torch":
            preferred["vmap_width"] = 1
        moved = stored and stored["starts"][-1]["device"].startswith("CPU") != backend.device().startswith("CPU")
        chosen_anew = ("layout", "vmap_width") if moved else ("layout",)
        preferred |= {name: x for name, x in held.items() if x is not None and name not in chosen_anew}
        return job.automatic_values(config, preferred, condition.peers, self.cluster, own_model="model" in pieces)

    def _compiled_as(
        self, config: RunConfig, condition: Condition, pieces: dict[str, Any], stored: Manifest | None
    ) -> Compiled:
        """Hand the conditions that can share their programs the same group."""
        earlier = stored if pieces and earlier_start(stored) else None  # which goes on treating its pieces as it did
        key: Hashable = (compile_key(config, condition.pieces), bool(earlier))
        if optimizer := pieces.get("optimizer"):
            if key not in self._traceable:
                self._traceable[key] = custom_optimizer.takes_traced_settings(optimizer, config)
            if not self._traceable[key]:
                key = (key, config.lr, config.weight_decay, config.hyper)
                pieces = pieces | {"optimizer": custom_optimizer.with_fixed_settings(optimizer, config)}
        if key not in self._compiled:
            definition = job.define_step(config, pieces, begun_earlier=bool(earlier))
            if optimizer and "model" not in pieces and earlier:
                definition = older_pieces.with_its_axes(earlier, definition)
            elif optimizer and "model" not in pieces:
                definition = custom_optimizer.with_flax_axes(definition)
            group = _group(config, definition, condition.peers or config.num_seeds, own_code=bool(pieces))
            inspection = custom.inspect_pieces(definition, config, pieces) if pieces else None
            self._compiled[key] = Compiled(group, definition, inspection)
        return self._compiled[key]


def trainer_class(backend: str) -> type[BaseTrainer]:
    if backend == "jax":
        return JaxTrainer
    require_extra("backend", "torch")
    from canonrep_jax.baseline.trainer import TorchTrainer

    return TorchTrainer


def _group(config: RunConfig, definition: StepDefinition, peers: int, own_code: bool) -> Group:
    backend = trainer_class(config.backend)
    stacks = packing.stacks_for(config, peers)
    programs = (Programs if own_code else recent_programs)(definition, stacks)  # a user's code may have changed

    def make_trainer(runs: Sequence[Run]) -> BaseTrainer:
        configs = [dataclasses.replace(run.config, steps=run.last_step) for run in runs]
        seeds = map(seed_tasks, configs, (run.findings for run in runs))
        return backend(list(chain.from_iterable(seeds)), programs)

    capacity = packing.capacity(config, peers)
    packs = f"packs of up to {capacity} run{'s' * (capacity > 1)}"
    return Group(make_trainer, capacity, f"{backend.device()}, {config.dtype}, vmap width {config.vmap_width}, {packs}")


def goal_of(config: RunConfig, tested_lengths: Sequence[int] = ()) -> Goal:
    """Say when a seed has memorized and grokked, and when training may stop early."""
    low = config.stop_loss or (np.inf if config.loss == "squared_error" else config.delta)

    def solved(row: Arrays) -> np.ndarray:
        """Require every tested length too. A long one is measured only at the last step, so no run stops before it."""
        columns = ["val_acc", *map(at_length, tested_lengths)]
        passed = [np.greater_equal(row.get(name, np.nan), config.grok_acc) for name in columns]
        return reduce(np.logical_and, passed, row["val_loss"] <= low)

    milestones = {
        "memorize_step": lambda rows: rows["train_acc"] >= config.grok_acc,
        "grok_step": lambda rows: rows["val_acc"] >= config.grok_acc,
    }
    return Goal("grokked", solved if config.stop_early else None, milestones)


def _seeds_trained(path: Path, held_seeds: int) -> int:
    """Count the seeds of a run's results. Its settings have more while new ones are catching up."""
    with suppress(CanonrepError, KeyError):
        return len(progress_of(path)["seeds"])
    return held_seeds


def _stopped_early_at(config: RunConfig, path: Path) -> int | None:
    """Return the step at which a run has stopped early, if it still may. Tests that are added are made at that step."""
    summary = progress_of(path) if config.tested_lengths else {}
    if summary.get("stop_reason") != "grokked":
        return None
    last = {name: np.array(values, float) for name, values in summary["final"].items()}
    return summary["steps_done"] if goal_of(config).stop_reason(last) else None


def _refuse_another_run(config: RunConfig, path: Path, stored: dict[str, Any]) -> None:
    """Refuse settings that differ from the folder's. An automatic value, on either side, agrees with any other."""
    held = DEFAULTS | {name: value for name, value in with_absent(stored).items() if value is not None}
    held |= {name: named_setting(name, held[name]) for name in ("train_mask", "test_data", "init_from")}
    given = vars(config)
    is_open = {name for name in IDENTITY if given[name] is None or (name in stored and held[name] is None)}
    names = [name for name in IDENTITY if name not in is_open or SETTINGS[name].none_is_off]
    names.remove("num_seeds")
    names += [name for name in ("nbeta", "test_data") if held[name] and given[name]]  # each may be added, once
    own_lengths = set(config.words.lengths) if config.words else set()
    if len(own_lengths) > 1 and any(own_lengths & set(x.lengths) for x in (held["test_data"], config.test_data) if x):
        names.append("test_data")  # which takes the place of the held-out words in those lengths' columns
    manifest.refuse_differences(path, held, given, sorted(names, key=lambda name: name != "init_from"))


def _refuse_idle(given: dict[str, Any], pieces: Collection[str], stored: dict[str, Any]) -> None:
    """Refuse a setting or a piece that would do nothing, unless the run's folder has stored that very value."""
    for name, declared in (SETTINGS | PIECES).items():
        if given.get(name) in (DEFAULTS.get(name), None):
            continue
        if declared.jax_only and given["backend"] == "torch":
            raise SettingError(name, "needs the jax backend")
        situation = declared.unused(given, pieces)
        if situation and given[name] != stored.get(name):
            raise SettingError(name, f"has no effect with {situation.words}")


def _settings_in_effect(config: RunConfig, pieces: Collection[str]) -> dict[str, Any]:
    """Return what a folder stores: nothing that would be refused, and nothing untrue."""
    settings = config.stored()
    unused = {name: x.default for name, x in SETTINGS.items() if name != "p" and x.unused(settings, pieces)}
    return without_replaced(settings | unused, pieces)
