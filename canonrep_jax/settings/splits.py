"""The split of one seed of a run. A fork holds out no input that a run before it has learned from."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Int

from canonrep_jax.settings.config import Config
from canonrep_jax.settings.origin import Origin
from canonrep_jax.tasks.examples import SYMBOL, Dataset
from canonrep_jax.tasks.sampling import Sampling
from canonrep_jax.tasks.spec import labels_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.words import Tokens


def trunk_at(origin: Origin) -> Config:
    """A fork that changes nothing has its trunk's settings."""
    return _trunk_at(origin, getattr(origin.settings.get("data"), "source", None))


@lru_cache(maxsize=64)
def _trunk_at(origin: Origin, _source: object) -> Config:
    """Equal origins may have their rows in different folders, of which one is gone."""
    return Config(init_from=origin)


def _has_learned(origin: Origin) -> bool:
    """Whether the trunk has used its training pairs by that step. A search does so before the first."""
    first_step = origin.earlier.step if origin.earlier else 0
    return origin.step > first_step or trunk_at(origin).spec.searched


def _ancestors(config: Config) -> Iterator[Config]:
    """The runs before a fork whose training inputs it has learned from."""
    origin = config.init_from
    while origin:
        if _has_learned(origin):
            yield trunk_at(origin)
        origin = origin.earlier


def _own_split(config: Config, seed: int) -> Split:
    return config._rule.split(labels_of(config.spec), seed)


def split_of(config: Config, seed: int) -> Split:
    """Of a table."""
    split = _own_split(config, seed)
    for ancestor in _ancestors(config):
        split = split.without(_own_split(ancestor, seed).train_mask & split.held_out)
    return split


def num_no_longer_held_out(config: Config, seed: int) -> int:
    """Words have none, since others are drawn in their place."""
    if config.words:
        return 0
    return int(np.count_nonzero(_own_split(config, seed).held_out & ~split_of(config, seed).held_out))


def _sampling(config: Config) -> Sampling:
    assert config.words
    return Sampling(config.words, config.num_train, config.sparse_share, config.label_noise)


def _seen_before(config: Config, seed: int, length: int) -> list[Tokens]:
    """An ancestor with an answer at every position has also trained on each beginning of its words."""
    seen = []
    for ancestor in _ancestors(config):
        form = ancestor.form
        if form.length - form.answers < length <= form.length:
            tokens, _ = _sampling(ancestor).training_inputs(seed)
            seen.append(tokens[:, :length])
    return seen


def dataset_of(config: Config, seed: int, names: Int[np.ndarray, "2 n"] | None = None) -> Dataset:
    """With `names`, the operands enter as other elements. Each term of a word is a right operand."""
    if not config.words:
        return split_of(config, seed).dataset(seed, names)
    eval_samples = config.measured_of_each_part
    seen_before = partial(_seen_before, config, seed)
    dataset = _sampling(config).dataset(seed, eval_samples, config.test_lengths or (), seen_before)
    return dataset if names is None else dataset.renamed(names[1].astype(SYMBOL))
