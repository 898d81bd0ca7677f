"""The two kinds of run, as they are started. `results/kinds.py` has how their folders are read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canonrep_jax.boolean.condition import BooleanCondition
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.launch import boolean_run, folder_names, progress
from canonrep_jax.launch.compile_groups import with_peers
from canonrep_jax.launch.prepare import Preparer
from canonrep_jax.launch.single_run import measures_more
from canonrep_jax.migrations.folders import needs_measuring
from canonrep_jax.results import kinds
from canonrep_jax.runs import manifest
from canonrep_jax.runs.sweep_folder import Entries
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.config import IDENTITY, Config, with_absent
from canonrep_jax.settings.naming import folder_name
from canonrep_jax.tasks.user_data import Copy, needed_by


class Classification(kinds.Classification):
    in_a_sweep = (Config | Mapping, "a Config or a dict")  # what each of its conditions has to be
    condition = Condition.of
    conditions = Condition.sharing
    folder_name = staticmethod(folder_name)
    preparer = Preparer
    opening = staticmethod(progress.opening)

    def identity(self, condition: Condition) -> dict[str, Any]:
        settings = {name: getattr(condition.config, name) for name in IDENTITY}
        return settings | {"custom": tuple(condition.custom.items())}

    def by_folder(self, conditions: Sequence[Condition], sweep: Path, entries: Entries) -> dict[str, Condition]:
        folder_names.refuse_overlapping_seeds(map(self.identity, conditions))
        folders = [path.name for path in sweep.glob("*/")]
        return with_peers(folder_names.name_conditions(conditions, entries, folders))

    def is_finished(self, config: Config, path: Path, summary: Mapping[str, Any]) -> bool:
        """Of a run that has ended: whether these settings would end it there too."""
        stored = with_absent(manifest.read(path)["settings"])
        same_goal = (config.grok_acc, config.stop_loss) == (stored["grok_acc"], stored["stop_loss"])
        unchanged = same_goal and config.tensorboard <= stored["tensorboard"]
        unchanged = unchanged and not measures_more(vars(config), stored, summary["final"])
        has_its_rows = all(Copy(path, data.digest).is_sound for data in needed_by(stored))
        reason = summary["stop_reason"]
        ended_early = reason == "diverged" or (reason == "grokked" and config.stop_early)
        return unchanged and has_its_rows and (ended_early or summary["steps_done"] >= config.steps)


class Boolean(kinds.Boolean):
    in_a_sweep = (BooleanConfig, "a BooleanConfig, like the first")
    condition = BooleanCondition.of
    folder_name = staticmethod(BooleanCondition.folder_name)
    preparer = boolean_run.Preparer
    opening = staticmethod(boolean_run.opening)

    def conditions(self, given: Sequence[BooleanConfig], out: Any, /, **pieces: Any) -> list[BooleanCondition]:
        return [BooleanCondition.of(config, **pieces) for config in given]

    def by_folder(
        self, conditions: Sequence[BooleanCondition], sweep: Path, entries: Entries
    ) -> dict[str, BooleanCondition]:
        distinct = {}
        for each in conditions:
            name = folder_names.own_name(each.config.out) if each.config.out else each.folder_name(sweep)
            distinct[name, each.config.steps, tuple(each.identity.values())] = each
        names = [name for name, _, _ in distinct]
        folder_names.refuse_sharing(names)
        if set(names) - set(entries):  # a sweep that has begun may always be carried on
            folder_names.refuse_overlapping_seeds(each.identity for each in conditions)
        return dict(zip(names, distinct.values(), strict=True))

    def is_finished(self, config: BooleanConfig, path: Path, summary: Mapping[str, Any]) -> bool:
        ended = summary["stop_reason"] in ("solved", "diverged") or summary["steps_done"] >= config.steps
        return ended and not needs_measuring(summary["final"], vars(config))


Kind = Classification | Boolean
AnyConfig = Config | BooleanConfig
AnyPreparer = Preparer | boolean_run.Preparer


def kind_of(given: Any) -> Kind:
    """From a config, or from a dict of settings."""
    return Boolean() if isinstance(given, BooleanConfig) else Classification()
