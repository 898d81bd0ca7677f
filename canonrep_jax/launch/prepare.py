"""From a condition to a prepared run: what `train` and `sweep` have in common."""

import dataclasses
import warnings
from collections.abc import Hashable, Sequence
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from canonrep_jax import plots
from canonrep_jax.boolean.condition import BooleanCondition
from canonrep_jax.compute import hardware
from canonrep_jax.errors import SettingError, require_extra
from canonrep_jax.launch import boolean_run, fork_checks, forks, searching
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.results.kept_weights import snapshot_of
from canonrep_jax.results.searches import as_stored, findings_in
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.runs.recorder import Schedule
from canonrep_jax.runs.stopping import Goal
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.condition import PIECES, Condition
from canonrep_jax.settings.config import DEFAULTS, IDENTITY, SETTINGS, Config, named_setting, with_absent
from canonrep_jax.settings.seed_task import seed_tasks
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.spec import left_out_note
from canonrep_jax.training import custom, custom_optimizer, flax_axes, job, older_folders, packing
from canonrep_jax.training.programs import Programs
from canonrep_jax.training.step import StepDefinition
from canonrep_jax.training.trainer import BaseTrainer, JaxTrainer

AnyCondition = Condition | BooleanCondition
recent_programs = lru_cache(maxsize=4)(Programs)  # so that calling `train` in a loop traces and compiles once


def trainer_class(backend: str) -> type[BaseTrainer]:
    if backend == "jax":
        return JaxTrainer
    require_extra("backend", "torch")
    from canonrep_jax.baseline.trainer import TorchTrainer

    return TorchTrainer


@dataclasses.dataclass(frozen=True, eq=False)
class CompileGroup:
    """What the conditions with one `compile_key` share. Calling it makes a trainer for some of them."""

    example: Condition  # with its automatic values filled in
    backend: type[BaseTrainer]
    definition: StepDefinition
    inspection: custom.Inspection

    @property
    def capacity(self) -> int:
        return packing.capacity(self.example.config, self.example.peers)

    @property
    def description(self) -> str:
        config, runs = self.example.config, f"{self.capacity} run" + "s" * (self.capacity > 1)
        return f"{self.backend.device()}, {config.dtype}, vmap width {config.vmap_width}, packs of up to {runs}"

    @cached_property
    def programs(self) -> Programs:
        stacks, own_code = packing.stacks_for(self.example.config, self.example.peers), bool(self.example.pieces)
        return Programs(self.definition, stacks, own_code) if own_code else recent_programs(self.definition, stacks)

    def __call__(self, runs: Sequence[PreparedRun[Config]]) -> BaseTrainer:
        members = [member for run in runs for member in seed_tasks(run.config, run.findings)]
        return self.backend(members, self.programs)


class Preparer:
    """Prepares conditions, and hands those that can share their programs the same `CompileGroup`."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = cluster  # if they will train there
        self.groups: dict[Hashable, CompileGroup] = {}
        self._traceable: dict[Hashable, bool] = {}
        self._searches: dict[Hashable, Finding] = {}
        self._boolean_group = cache(boolean_run.group_of)
        self._hyper_given: set[str] = set()
        self._hyper_read: set[str] = set()

    def _takes_traced_settings(self, key: Hashable, optimizer: Any, config: Config) -> bool:
        if key not in self._traceable:
            hyper = custom_optimizer.hyper_taken_by(optimizer, config)
            self._traceable[key] = custom_optimizer.takes_traced_settings(optimizer, hyper)
        return self._traceable[key]

    def _group(self, condition: Condition, pieces: dict[str, Any], as_released: bool) -> CompileGroup:
        config = condition.config
        key: Hashable = (condition.compile_key, as_released)
        if "optimizer" in pieces and not self._takes_traced_settings(key, pieces["optimizer"], config):
            key = (key, config.lr, config.weight_decay, config.hyper)
            pieces = pieces | {"optimizer": custom_optimizer.with_fixed_settings(pieces["optimizer"], config)}
        if key not in self.groups:
            definition, inspection = job.define_step(config, pieces), custom.Inspection({}, set())
            if "optimizer" in pieces and "model" not in pieces:
                definition = flax_axes.with_flax_axes(definition, as_released)
            if pieces:
                inspection = custom.inspect_pieces(definition, job.input_shapes(config), list(pieces))
            self.groups[key] = CompileGroup(condition, trainer_class(config.backend), definition, inspection)
        return self.groups[key]

    def prepare(
        self, condition: AnyCondition, path: Path, stored: Manifest | None, poll: Poll | None = None
    ) -> PreparedRun[Any]:
        """Without `poll` it searches for no structure, so the run is good for planning but not for training."""
        if isinstance(condition, BooleanCondition):
            return boolean_run.prepare(condition, path, stored, *self._boolean_group(condition))
        pieces, kinds = custom.load_pieces(condition.pieces, condition.config)
        condition = condition.without_idle_preset(kinds)
        if condition.config.init_from:
            fork_checks.check_settings(condition.config, path)
            condition = forks.without_idle_inheritance(condition, kinds)
        config, peers = condition.config, condition.peers or condition.config.num_seeds
        if stored:
            refuse_another_run(condition, path, stored)
        if config.tensorboard:
            require_extra("tensorboard", "tensorboard")
        condition.refuse_unused(kinds, stored["settings"] if stored else {})
        backend = trainer_class(config.backend)
        preferred = {"dtype": backend.fastest_dtype()} | ({"vmap_width": 1} if config.backend == "torch" else {})
        preferred |= _kept(stored, backend.device()) if stored else {}
        config = job.resolve(config, preferred, peers, self.cluster)
        job.check_penalties(config, "penalty" in pieces)
        condition = Condition(config, condition.pieces, peers)
        group = self._group(condition, pieces, older_folders.keeps_its_axes(stored))
        _check_own_code(config, group.inspection)
        self._hyper_read |= group.inspection.hyper_read
        if not stored:
            inherited = config.init_from.settings.get("hyper") if config.init_from else None
            self._hyper_given |= set(config.hyper or ()) - set(inherited or ())
        hardware.warn_if_gpu_is_unused()
        if note := left_out_note(config.spec):
            warnings.warn(note, stacklevel=1)

        settings = condition.settings_in_effect(kinds)
        new = manifest.create(settings, condition.custom, backend.device(), group.inspection.fingerprints)
        is_new_fork = config.init_from and not (stored and folder.has_begun(path))
        fork = partial(forks.beginning, condition, group.definition)
        beginning = fork() if is_new_fork else None
        findings = findings_in(stored) if stored else []
        if config.spec.searched and poll and not findings:
            trunks = findings_in(beginning.trunk) if beginning else []
            findings = searching.search_seeds(config, trunks, poll, self._searches)
        if beginning:
            fork_checks.check_beginning(condition, beginning.trunk, findings)
            new["starts"][0]["optimizer_state"] = "fresh" if beginning.why_fresh else "carried"
        if beginning and beginning.why_fresh:
            why = f"{config.init_from} has no state for it, as {beginning.why_fresh}"
            warnings.warn(f"the optimizer starts afresh, with its warm-up: {why}", stacklevel=1)
        run = PreparedRun(
            config=config,
            path=path,
            stored=stored,
            manifest=manifest.carry_on(path, stored, new) | as_stored(findings),
            schedule=schedule_of(config, findings),
            make_trainer=group,
            snapshot_of=partial(snapshot_of, config, group.definition.model, findings),
            fork=(lambda: fork().state) if beginning else None,  # read again, so that a sweep's plan holds no weights
            findings=findings,
        )
        if stored and poll:
            older_folders.check_metrics(path, stored, group.inspection.fingerprints, partial(group, [run]))
        return run

    def refuse_unread_hyper(self) -> None:
        """Once all conditions are prepared, since a control may carry a hyperparameter that only the others read."""
        if unread := self._hyper_given - self._hyper_read:
            raise SettingError("hyper", f"no penalty, optimizer or metric of yours reads {min(unread)}")


def _check_own_code(config: Config, inspection: custom.Inspection) -> None:
    if inspection.penalty_reads_subspace and not config.spec.searched:
        config.spec.require_group("penalty", "it reads the subspace, which")


def refuse_another_run(condition: Condition, path: Path, stored: Manifest) -> None:
    """An automatic value agrees with whatever the folder holds."""
    manifest.refuse_differences(path, stored["custom"], condition.custom, [k for k, x in PIECES.items() if x.identity])
    held = DEFAULTS | {name: value for name, value in with_absent(stored["settings"]).items() if value is not None}
    held |= {name: named_setting(name, held[name]) for name in ("train_mask", "init_from")}
    given = vars(condition.config)
    names = [name for name in IDENTITY if given[name] is not None or SETTINGS[name].none_is_off]
    manifest.refuse_differences(path, held, given, sorted(names, key=lambda name: name != "init_from"))


def _kept(stored: Manifest, device: str) -> dict[str, Any]:
    """The automatic values that a folder keeps. The layout follows the device, and after a move so does the width."""
    moved = stored["starts"][-1]["device"].startswith("CPU") != device.startswith("CPU")
    anew = ("layout", "vmap_width") if moved else ("layout",)
    return {name: value for name, value in stored["settings"].items() if name not in anew and value is not None}


def goal_of(config: Config) -> Goal:
    low = config.stop_loss or (np.inf if config.loss == "squared_error" else config.delta)

    def solved(row: dict[str, np.ndarray]) -> np.ndarray:
        return (row["val_acc"] >= config.grok_acc) & (row["val_loss"] <= low)

    milestones = {
        "memorize_step": lambda rows: rows["train_acc"] >= config.grok_acc,
        "grok_step": lambda rows: rows["val_acc"] >= config.grok_acc,
    }
    return Goal("grokked", solved if config.stop_early else None, milestones)


def schedule_of(config: Config, findings: Sequence[Finding]) -> Schedule:
    assert config.eval_every and config.snapshot_steps is not None  # resolved
    tasks = [each.task for each in seed_tasks(config, findings)]
    return Schedule(
        steps=config.steps,
        eval_every=config.eval_every,
        checkpoint_every=config.checkpoint_every,
        snapshot_steps=config.snapshot_steps,
        axes={"seed": np.array(config.seeds), "mode": np.arange(1, max(len(x.irreps.dims) for x in tasks))},
        figures=plots.run_figures(any(task.structured for task in tasks)),
        goal=goal_of(config),
        facts=searching.summary_of(seed_tasks(config, findings)) if findings else {},
    )
