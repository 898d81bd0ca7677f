"""Which of a table's pairs a seed trains on, and with which labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from numpy.random import RandomState

from canonrep_jax.tasks.examples import SYMBOL, Dataset, Examples, table_tokens
from canonrep_jax.tasks.groups import LEFT_OUT, Table
from canonrep_jax.tasks.mask import TrainMask

NOISE, SPARSE, HELD_OUT = 1, 2, 3  # random streams, beside the seed's own for the training inputs

Pairs = Bool[np.ndarray, "n n"]


@dataclass(frozen=True, eq=False)
class Split:
    """One seed's split of a table, and the labels that it trains on."""

    true_labels: Table  # the task's
    labels: Table  # as they are trained on and measured against: some training pairs' may be corrupted
    train_mask: Pairs
    seen_before: Pairs | bool = False  # left out, since a parent run has trained on them

    @property
    def held_out(self) -> Pairs:
        return (self.labels != LEFT_OUT) & ~self.train_mask

    @property
    def commutative(self) -> bool:
        """Whether (a, b) and its twin (b, a) have the same label, wherever both have one."""
        labels = self.true_labels
        return bool(((labels == labels.T) | (np.minimum(labels, labels.T) == LEFT_OUT)).all())

    def without(self, pairs: Pairs) -> "Split":
        """Leave out these pairs, which a parent run has trained on, as if they had no label."""
        true_labels, labels = (np.where(pairs, LEFT_OUT, each) for each in (self.true_labels, self.labels))
        return Split(true_labels, labels, self.train_mask & ~pairs, self.seen_before | pairs)

    def examples(self, pairs: Int[np.ndarray, " pairs"], names: Int[np.ndarray, "2 n"] | None = None) -> Examples:
        """Return these pairs as examples. With `names`, a and b each enter as another element."""
        seen = self.train_mask | self.seen_before
        return Examples(
            tokens=table_tokens(pairs, len(self.labels), names),
            labels=self.labels.astype(SYMBOL).take(pairs)[:, None],
            true_labels=self.true_labels.astype(SYMBOL).take(pairs),
            trained=self.train_mask.take(pairs),
            held_out=self.held_out.take(pairs),
            twin_seen=seen.T.take(pairs) if self.commutative else None,
        )

    def in_turns(self) -> Int[np.ndarray, " pairs"]:
        """List every row's first pair, then every row's second, so that n pairs go through every a.

        A row's training pairs come first, and the pairs that are left out last.
        """
        n = len(self.labels)
        part = np.select([self.train_mask, self.held_out], [0, 1], 2).astype(np.int8)
        b = np.argsort(part, axis=1, kind="stable")
        return (n * np.arange(n)[:, None] + b).T.reshape(-1)

    def dataset(self, seed: int, names: Int[np.ndarray, "2 n"] | None = None) -> Dataset:
        """Return the training pairs in the seed's order, and all pairs to measure on."""
        order = shuffled_pairs(len(self.labels), seed)
        training = self.examples(order[self.train_mask.reshape(-1)[order]], names)
        return Dataset(training.tokens, training.labels, self.examples(self.in_turns(), names))


class SplitRule(NamedTuple):
    """The settings that decide each seed's split of a table."""

    frac: float
    unordered: bool = False
    mask: TrainMask | None = None  # in place of both
    label_noise: float = 0.0
    samples: int | None = None  # in place of the fraction

    @property
    def by_fraction_alone(self) -> bool:
        return not (self.unordered or self.mask)

    def num_train(self, n: int, pairs: int) -> int:
        by_fraction = round(self.frac * n * (pairs / n))  # in this order, since it decides how a tie rounds
        return self.samples or by_fraction

    def split(self, labels: Table, seed: int) -> Split:
        present = labels != LEFT_OUT
        if self.mask:
            chosen = self.mask.array() & present
        elif self.unordered:
            chosen = unordered(present, self.frac, seed)
        else:
            chosen = first(present, self.num_train(len(labels), int(present.sum())), seed)
        if not self.label_noise:
            return Split(labels, labels, chosen)
        noisy = labels.copy()
        noisy[chosen] = with_noise(labels[chosen].astype(np.int64), len(labels), self.label_noise, seed)
        return Split(labels, noisy, chosen)


def shuffled_pairs(n: int, seed: int) -> Int[np.ndarray, " pairs"]:
    """Return all pairs, numbered a·n + b, in the seed's order."""
    # NumPy guarantees RandomState's stream in every version, and not Generator's.
    return RandomState(seed).permutation(n * n)


def first(candidates: Pairs, count: int, seed: int) -> Pairs:
    """Choose the first candidates in the seed's order, so that a smaller split lies within a larger."""
    order = shuffled_pairs(len(candidates), seed)
    chosen = np.zeros(candidates.size, bool)
    chosen[order[candidates.reshape(-1)[order]][:count]] = True
    return chosen.reshape(candidates.shape)


def unordered(present: Pairs, frac: float, seed: int) -> Pairs:
    """Choose twins together, and pairs with no twin apart, so that all seeds get equally many."""
    twins = np.triu(present & present.T, 1)
    single = present & ~twins & ~twins.T
    singles = round(frac * single.sum())
    chosen = first(twins, round((frac * present.sum() - singles) / 2), seed)
    return chosen | chosen.T | first(single, singles, seed)


def with_noise(labels: Int[np.ndarray, "*shape"], n: int, share: float, seed: int) -> Int[np.ndarray, "*shape"]:
    """Give a share of the inputs wrong labels, drawn evenly. The draws depend on the labels' dtype."""
    random = RandomState([seed, NOISE])
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    noisy = labels.copy()
    noisy[chosen] = (labels[chosen] + random.randint(1, n, labels[chosen].shape, labels.dtype)) % n
    return noisy
