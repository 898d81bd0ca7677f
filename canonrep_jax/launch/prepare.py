"""From a condition to a prepared run: what `train` and `sweep` have in common."""

import warnings
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

from canonrep_jax.compute import hardware
from canonrep_jax.errors import SettingError
from canonrep_jax.launch import fork_checks, forks, resolving, searching
from canonrep_jax.launch.compile_groups import CompileGroup, CompileGroups
from canonrep_jax.launch.schedule import schedule_of
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.migrations.folders import earlier_start
from canonrep_jax.migrations.pieces import check_metrics, with_released_hashes
from canonrep_jax.results.kept_weights import snapshot_of
from canonrep_jax.results.searches import as_stored, findings_in
from canonrep_jax.runs import folder, manifest
from canonrep_jax.runs.loop import Poll
from canonrep_jax.runs.manifest import Manifest
from canonrep_jax.settings.cluster import Cluster
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import Config
from canonrep_jax.tasks.hidden_group import Finding
from canonrep_jax.tasks.spec import left_out_note
from canonrep_jax.tasks.user_data import UserData, needed_by
from canonrep_jax.training import custom


class Preparer:
    """It remembers what the conditions of a sweep may share: their programs, their searches and their `hyper`."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = cluster  # if they will train there
        self._groups = CompileGroups()
        self._searches: dict[Hashable, Finding] = {}
        self._hyper_given: set[str] = set()
        self._hyper_read: set[str] = set()

    def prepare(
        self, condition: Condition, path: Path, stored: Manifest | None, poll: Poll | None = None
    ) -> PreparedRun[Config]:
        """Without `poll` it searches for no structure, so the run is good for planning but not for training."""
        pieces, names = custom.load_pieces(condition.pieces, condition.config)
        condition = resolving.checked(condition, names, path, stored)
        data = _data_of(condition)
        condition = resolving.resolved(condition, stored, self.cluster)
        config = condition.config
        group = self._groups.of(condition, pieces, earlier_start(stored))
        self._check_pieces(config, group.inspection, stored)
        _warn(config)

        begin = partial(forks.beginning, condition, group.definition)
        is_new_fork = config.init_from and not (stored and folder.has_begun(path))
        beginning = begin() if is_new_fork else None
        findings = self._findings(config, stored, beginning, poll)
        record = _new_manifest(condition, names, group, stored)
        if beginning:
            fork_checks.check_beginning(condition, beginning.trunk, findings)
            _note_optimizer_state(config, beginning, record)
        run = PreparedRun(
            config=config,
            path=path,
            stored=stored,
            manifest=manifest.carry_on(path, stored, record) | as_stored(findings),
            schedule=schedule_of(config, findings),
            make_trainer=group,
            snapshot_of=partial(snapshot_of, config, group.definition.model, findings),
            fork=(lambda: begin().state) if beginning else None,  # read again, so that a sweep's plan holds no weights
            findings=findings,
            data=data,
        )
        if stored and poll:
            check_metrics(path, stored, group.inspection.fingerprints, partial(group, [run]))
        return run

    def _check_pieces(self, config: Config, inspection: custom.Inspection, stored: Manifest | None) -> None:
        if inspection.penalty_reads_subspace and not config.spec.searched:
            config.spec.require_group("penalty", "it reads the subspace, which")
        self._hyper_read |= inspection.hyper_read
        if not stored:
            inherited = config.init_from.settings.get("hyper") if config.init_from else None
            self._hyper_given |= set(config.hyper or ()) - set(inherited or ())

    def _findings(
        self, config: Config, stored: Manifest | None, beginning: forks.Beginning | None, poll: Poll | None
    ) -> list[Finding]:
        """The folder's, or else those of a new search."""
        findings = findings_in(stored) if stored else []
        if findings or not (config.spec.searched and poll):
            return findings
        trunks = findings_in(beginning.trunk) if beginning else []
        return searching.search_seeds(config, trunks, poll, self._searches)

    def refuse_unused(self) -> None:
        """Once all conditions are prepared, since a control may carry a hyperparameter that only the others read."""
        if unread := self._hyper_given - self._hyper_read:
            raise SettingError("hyper", f"no penalty, optimizer or metric of yours reads {min(unread)}")


def _data_of(condition: Condition) -> list[UserData]:
    """With the rows in memory, since the folder that they come from may be the one that is replaced."""
    return [replace(data, source=data.rows) for data in needed_by(condition.settings)]


def _warn(config: Config) -> None:
    hardware.warn_if_gpu_is_unused()
    if note := left_out_note(config.spec):
        warnings.warn(note, stacklevel=1)


def _new_manifest(
    condition: Condition, pieces: Collection[str], group: CompileGroup, stored: Manifest | None
) -> Manifest:
    """With this start alone."""
    fingerprints = with_released_hashes(stored, group.definition, group.inspection)
    return manifest.create(condition.settings_in_effect(pieces), condition.custom, group.backend.device(), fingerprints)


def _note_optimizer_state(config: Config, beginning: forks.Beginning, record: Manifest) -> None:
    record["starts"][0]["optimizer_state"] = "fresh" if beginning.why_fresh else "carried"
    if beginning.why_fresh:
        why = f"{config.init_from} has no state for it, as {beginning.why_fresh}"
        warnings.warn(f"the optimizer starts afresh, with its warm-up: {why}", stacklevel=1)
