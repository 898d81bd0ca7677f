"""One seed's task, resolved once: its group, its subspace and its examples.

With --structure=found, each seed has its own group. Nothing that is handed a `SeedTask` needs to know that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest

import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax.errors import SettingError
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.splits import dataset_of
from canonrep_jax.tasks.examples import Dataset
from canonrep_jax.tasks.groups.irreps import Irreps
from canonrep_jax.tasks.hidden_group import Finding, Structure
from canonrep_jax.tasks.spec import TaskSpec, task_of
from canonrep_jax.tasks.task import Task
from canonrep_jax.theory.margins import canonical_logits
from canonrep_jax.theory.search import choose_modes, sufficient_amplitude

LINED_UP = 0.9  # the overlap of two subspaces; a few misplaced symbols keep it under 1


@lru_cache(maxsize=64)
def modes_of(irreps: Irreps, delta: float, modes: Sequence[int] | None = None) -> tuple[int, ...]:
    return choose_modes(irreps, delta, modes)


@lru_cache(maxsize=64)
def _with_structure(spec: TaskSpec, delta: float, structure: Structure) -> Task:
    """The penalty reaches the operands through the embeddings, which they share with the readout.

    That helps only if an operand's symbols lie in the subspace as the classes of those names do. If not, it is renamed.
    """
    task, tokens = structure.imposed_on(task_of(spec))
    waves = task.irreps.basis[:, task.irreps.mask(modes_of(task.irreps, delta))]
    lined_up = [np.square(waves.T @ waves[each]).sum() > LINED_UP * waves.shape[1] for each in tokens]
    return task if all(lined_up) else replace(task, tokens=np.where(np.c_[lined_up], np.arange(task.n), tokens))


@dataclass(frozen=True, eq=False)
class SeedTask:
    config: Config
    seed: int
    finding: Finding | None = None  # of its search

    @cached_property
    def task(self) -> Task:
        """The config's task, with the group that has been found if that is one on all of its classes."""
        structure = self.finding and self.finding.structure
        if structure and structure.on_all_classes:
            return _with_structure(self.config.spec, self.config.delta, structure)
        return task_of(self.config.spec)

    @property
    def modes(self) -> tuple[int, ...]:
        """None at all if there is no group on the classes."""
        if not self.task.structured:
            return ()
        return tuple(self.config.modes or modes_of(self.task.irreps, self.config.delta))

    @property
    def subspace(self) -> Bool[np.ndarray, " n"]:
        return self.task.irreps.mask(self.modes)

    def target_logits(self) -> Float[np.ndarray, "n n"]:
        """Corollary 1's, by label. The modes share the least whole amplitude that reaches a loss of δ."""
        irreps, modes = self.task.irreps, list(self.modes)
        amplitudes = np.zeros(len(irreps.dims))
        if modes:
            amplitudes[modes] = sufficient_amplitude(irreps, modes, self.config.delta) / len(modes)
        return canonical_logits(irreps, amplitudes)

    @property
    def found_nothing(self) -> bool:
        """It has searched in vain, and so trains with no penalty."""
        return self.config.spec.searched and not self.task.structured

    def require_group(self, setting: str, purpose: str) -> None:
        if not self.finding:
            self.config.spec.require_group(setting, purpose)
        elif not self.task.structured:
            raise SettingError("seed", f"{purpose} needs a group on the classes, and {self.seed} has found none")

    def dataset(self) -> Dataset:
        return dataset_of(self.config, self.seed, self.task.tokens)


def seed_tasks(config: Config, findings: Sequence[Finding] = ()) -> list[SeedTask]:
    """`findings` has one for each seed, or none."""
    return [SeedTask(config, seed, finding) for seed, finding in zip_longest(config.seeds, findings)]
