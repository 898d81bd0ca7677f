"""The split of one seed of a run. A fork holds out no pair that a run before it has learned from."""

from functools import lru_cache

import numpy as np

from canonrep_jax.settings.config import Config
from canonrep_jax.settings.origin import Origin
from canonrep_jax.tasks.spec import labels_of
from canonrep_jax.tasks.splits import Split


@lru_cache(maxsize=64)
def trunk_at(origin: Origin) -> Config:
    """A fork that changes nothing has its trunk's settings."""
    return Config(init_from=origin)


def _has_learned(origin: Origin) -> bool:
    """Whether the trunk has used its training pairs by that step. A search does so before the first."""
    first_step = origin.earlier.step if origin.earlier else 0
    return origin.step > first_step or trunk_at(origin).spec.searched


def _own_split(config: Config, seed: int) -> Split:
    return config._rule.split(labels_of(config.spec), seed)


def split_of(config: Config, seed: int) -> Split:
    split = _own_split(config, seed)
    origin = config.init_from
    while origin:
        if _has_learned(origin):
            split = split.without(_own_split(trunk_at(origin), seed).train_mask & split.held_out)
        origin = origin.earlier
    return split


def num_no_longer_held_out(config: Config, seed: int) -> int:
    return int(np.count_nonzero(_own_split(config, seed).held_out & ~split_of(config, seed).held_out))
