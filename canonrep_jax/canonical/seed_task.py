"""One seed's task: its split, its group, its subspace and its examples.

With --structure=found, each seed has its own group. Nothing that is handed a `SeedTask` needs to know that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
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
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.spec import TaskSpec, labels_of, task_of
from canonrep_jax.tasks.splits import Sampling, Split
from canonrep_jax.tasks.task import Task
from canonrep_jax.tasks.words import Tokens


def _has_learned(origin: Origin) -> bool:
    """Whether the trunk has used its training pairs by that step. A search does so before the first."""
    first_step = origin.earlier.step if origin.earlier else 0
    return origin.step > first_step or parent_of(origin).spec.searched


def _ancestors(config: RunConfig) -> Iterator[RunConfig]:
    """The runs before a fork whose training inputs it has learned from."""
    origin = config.init_from
    while origin:
        if _has_learned(origin):
            yield parent_of(origin)
        origin = origin.earlier


def _own_split(config: RunConfig, seed: int) -> Split:
    return config.split_rule.split(labels_of(config.spec), seed)


def split_of(config: RunConfig, seed: int) -> Split:
    """Of a table."""
    split = _own_split(config, seed)
    for ancestor in _ancestors(config):
        split = split.without(_own_split(ancestor, seed).train_mask & split.held_out)
    return split


def num_no_longer_held_out(config: RunConfig, seed: int) -> int:
    """Words have none, since others are drawn in their place."""
    if config.words:
        return 0
    return int(np.count_nonzero(_own_split(config, seed).held_out & ~split_of(config, seed).held_out))


def _sampling(config: RunConfig) -> Sampling:
    assert config.words
    return Sampling(config.words, config.num_train, config.sparse_share, config.label_noise)


def _seen_before(config: RunConfig, seed: int, length: int) -> list[Tokens]:
    """An ancestor with an answer at every position has also trained on each beginning of its words."""
    seen = []
    for ancestor in _ancestors(config):
        form = ancestor.form
        if form.length - form.answers < length <= form.length:
            tokens, _ = _sampling(ancestor).training_inputs(seed)
            seen.append(tokens[:, :length])
    return seen


def dataset_of(config: RunConfig, seed: int, names: Int[np.ndarray, "2 n"] | None = None) -> Dataset:
    """With `names`, the operands enter as other elements. Each term of a word is a right operand."""
    if not config.words:
        return split_of(config, seed).dataset(seed, names)
    eval_samples = config.measured_of_each_part
    seen_before = partial(_seen_before, config, seed)
    dataset = _sampling(config).dataset(seed, eval_samples, config.test_lengths or (), seen_before)
    return dataset if names is None else dataset.renamed(names[1].astype(SYMBOL))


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


def seed_tasks(config: RunConfig, findings: Sequence[Finding] = ()) -> list[SeedTask]:
    """`findings` has one for each seed, or none."""
    return [SeedTask(config, seed, finding) for seed, finding in zip_longest(config.seeds, findings)]
