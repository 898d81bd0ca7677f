"""One seed's task: its split, its group, its subspace and its examples.

With --structure=found, each seed has its own group. Nothing that is handed a `SeedTask` needs to know that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.modes import canonical_logits, choose_modes, sufficient_amplitude
from canonrep_jax.config.named_files import Origin
from canonrep_jax.config.resolve import parent_of
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import SYMBOL, Dataset
from canonrep_jax.tasks.hidden_group import Finding, Structure
from canonrep_jax.tasks.sampling import Sampling, Trained
from canonrep_jax.tasks.spec import TaskSpec, labels_of, task_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.task import Task

LINED_UP = 0.9  # the overlap of two subspaces; a few misplaced symbols keep it under 1

modes_of = lru_cache(maxsize=64)(choose_modes)


def _has_learned(origin: Origin) -> bool:
    """Tell whether the parent run has used its training pairs. A search does so before step 1."""
    first_step = origin.earlier.step if origin.earlier else 0
    return origin.step > first_step or parent_of(origin).spec.searched


def _ancestors(config: RunConfig) -> Iterator[RunConfig]:
    """Yield the runs before a fork whose training inputs it has learned from."""
    origin = config.init_from
    while origin:
        if _has_learned(origin):
            yield parent_of(origin)
        origin = origin.earlier


def _own_split(config: RunConfig, seed: int) -> Split:
    return config.split_rule.split(labels_of(config.spec), seed)


def split_of(config: RunConfig, seed: int) -> Split:
    """Split a table for this seed. What an ancestor has trained on is not held out."""
    split = _own_split(config, seed)
    for ancestor in _ancestors(config):
        split = split.without(_own_split(ancestor, seed).train_mask & split.held_out)
    return split


def num_no_longer_held_out(config: RunConfig, seed: int) -> int:
    """Count the pairs that only an ancestor has trained on. For words, others are drawn instead."""
    if config.words:
        return 0
    return int(np.count_nonzero(_own_split(config, seed).held_out & ~split_of(config, seed).held_out))


def _sampling(config: RunConfig) -> Sampling:
    assert config.words
    tests = (config.measured_of_each_part, config.test_lengths or (), config.test_data)
    return Sampling(config.words, config.num_train, config.sparse_share, config.label_noise, *tests)


def dataset_of(config: RunConfig, seed: int, names: Int[np.ndarray, "2 n"] | None = None) -> Dataset:
    """Build a seed's examples. `names` renames the operands, and a word's terms are right ones."""
    if not config.words:
        return split_of(config, seed).dataset(seed, names)
    ancestors = [Trained(_sampling(run).training_inputs(seed)[0], run.form.answers > 1) for run in _ancestors(config)]
    dataset = _sampling(config).dataset(seed, ancestors)
    return dataset if names is None else dataset.renamed(names[1].astype(SYMBOL))


@lru_cache(maxsize=64)
def _with_structure(spec: TaskSpec, delta: float, structure: Structure) -> Task:
    """Give the task the group that a search has found, and rename its operands if need be.

    The penalty reaches the operands through the embeddings, which they share with the readout. That helps only if an
    operand's symbols lie in the subspace as the classes of those names do.
    """
    task, tokens = structure.imposed_on(task_of(spec))
    waves = task.irreps.basis[:, task.irreps.mask(modes_of(task.irreps, delta))]
    lined_up = [np.square(waves.T @ waves[each]).sum() > LINED_UP * waves.shape[1] for each in tokens]
    return task if all(lined_up) else replace(task, tokens=np.where(np.c_[lined_up], np.arange(task.n), tokens))


@dataclass(frozen=True, eq=False)
class SeedTask:
    config: RunConfig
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
        """The modes of the subspace. There are none if the classes have no group."""
        if not self.task.structured:
            return ()
        return tuple(self.config.modes or modes_of(self.task.irreps, self.config.delta))

    @property
    def subspace(self) -> Bool[np.ndarray, " n"]:
        return self.task.irreps.mask(self.modes)

    def target_logits(self) -> Float[np.ndarray, "n n"]:
        """Compute Corollary 1's logits by label, at the least whole amplitude that reaches δ."""
        irreps, modes = self.task.irreps, list(self.modes)
        amplitudes = np.zeros(len(irreps.dims))
        if modes:
            amplitudes[modes] = sufficient_amplitude(irreps, modes, self.config.delta) / len(modes)
        return canonical_logits(irreps, amplitudes)

    @property
    def found_nothing(self) -> bool:
        """Whether the seed's search found no group, so that it trains with no penalty."""
        return self.config.spec.searched and not self.task.structured

    def require_group(self, setting: str, purpose: str) -> None:
        if not self.finding:
            self.config.spec.require_group(setting, purpose)
        elif not self.task.structured:
            raise SettingError("seed", f"{purpose} needs a group on the classes, and {self.seed} has found none")

    def dataset(self) -> Dataset:
        return dataset_of(self.config, self.seed, self.task.tokens)


def seed_tasks(config: RunConfig, findings: Sequence[Finding] = ()) -> list[SeedTask]:
    """Make each seed's task. `findings` has one for each seed, or is empty."""
    return [SeedTask(config, seed, finding) for seed, finding in zip_longest(config.seeds, findings)]
