"""Which of a task's pairs a seed trains on, and with which labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks.examples import SYMBOL, Dataset, Examples, table_tokens
from canonrep_jax.tasks.formulas.values import LEFT_OUT
from canonrep_jax.tasks.mask import TrainMask

Labels = Int[np.ndarray, "n n"]
Pairs = Bool[np.ndarray, "n n"]


@dataclass(frozen=True, eq=False)
class Split:
    true_labels: Labels  # the task's
    labels: Labels  # as they are trained on and measured against: some training pairs' may be corrupted
    train_mask: Pairs
    seen_before: Pairs | bool = False  # left out, since a run that this one is forked from has trained on them

    @property
    def held_out(self) -> Pairs:
        return (self.labels != LEFT_OUT) & ~self.train_mask

    @property
    def commutative(self) -> bool:
        """Whether (a, b) and its twin (b, a) have the same label, wherever both have one."""
        labels = self.true_labels
        return bool(((labels == labels.T) | (np.minimum(labels, labels.T) == LEFT_OUT)).all())

    def without(self, pairs: Pairs) -> "Split":
        """With these pairs, which have been seen before, left out as those that have no label are."""
        true_labels, labels = (np.where(pairs, LEFT_OUT, each) for each in (self.true_labels, self.labels))
        return Split(true_labels, labels, self.train_mask & ~pairs, self.seen_before | pairs)

    def examples(self, pairs: Int[np.ndarray, " pairs"], names: Int[np.ndarray, "2 n"] | None = None) -> Examples:
        """Those pairs, in that order. With `names`, a and b each enter as another element."""

        def of_pairs(table: np.ndarray) -> np.ndarray:
            return table.reshape(-1)[pairs]

        seen = self.train_mask | self.seen_before
        return Examples(
            tokens=table_tokens(pairs, len(self.labels), names),
            labels=of_pairs(self.labels.astype(SYMBOL))[:, None],
            true_labels=of_pairs(self.true_labels.astype(SYMBOL)),
            trained=of_pairs(self.train_mask),
            held_out=of_pairs(self.held_out),
            twin_seen=of_pairs(seen.T) if self.commutative else None,
        )

    def in_turns(self) -> Int[np.ndarray, " pairs"]:
        """Every row's first pair, then every row's second, and so on. So each run of n pairs goes through every a.

        A row's training pairs come first, and those that are left out last.
        """
        n = len(self.labels)
        part = np.select([self.train_mask, self.held_out], [0, 1], 2).astype(np.int8)
        b = np.argsort(part, axis=1, kind="stable")
        return (n * np.arange(n)[:, None] + b).T.reshape(-1)

    def dataset(self, seed: int, names: Int[np.ndarray, "2 n"] | None = None) -> Dataset:
        """The training pairs are in the seed's order."""
        order = shuffled_pairs(len(self.labels), seed)
        training = self.examples(order[self.train_mask.reshape(-1)[order]], names)
        return Dataset(training.tokens, training.labels, self.examples(self.in_turns(), names))


class SplitRule(NamedTuple):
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

    def split(self, labels: Labels, seed: int) -> Split:
        present = labels != LEFT_OUT
        if self.mask:
            chosen = self.mask.array() & present
        elif self.unordered:
            chosen = unordered(present, self.frac, seed)
        else:
            chosen = first(present, self.num_train(len(labels), int(present.sum())), seed)
        return Split(labels, corrupt(labels, chosen, self.label_noise, seed) if self.label_noise else labels, chosen)


def shuffled_pairs(n: int, seed: int) -> Int[np.ndarray, " pairs"]:
    """All pairs, numbered a·n + b, in the seed's order."""
    # NumPy guarantees RandomState's stream in every version, and not Generator's.
    return np.random.RandomState(seed).permutation(n * n)


def first(candidates: Pairs, count: int, seed: int) -> Pairs:
    """So many of the candidates. Since they are the first in the seed's order, a smaller split lies within a larger."""
    order, chosen = shuffled_pairs(len(candidates), seed), np.zeros(candidates.size, bool)
    chosen[order[candidates.reshape(-1)[order]][:count]] = True
    return chosen.reshape(candidates.shape)


def unordered(present: Pairs, frac: float, seed: int) -> Pairs:
    """Twins stay on one side. Pairs that have none, such as (a, a), are drawn apart, so all seeds get equally many."""
    twins = np.triu(present & present.T, 1)
    single = present & ~twins & ~twins.T
    singles = round(frac * single.sum())
    chosen = first(twins, round((frac * present.sum() - singles) / 2), seed)
    return chosen | chosen.T | first(single, singles, seed)


def corrupt(labels: Labels, train_mask: Pairs, share: float, seed: int) -> Labels:
    """That share of the training pairs gets a label that is drawn evenly from the wrong ones."""
    random, n, corrupted = np.random.RandomState([seed, 1]), len(labels), labels.copy()
    chosen = random.permutation(np.flatnonzero(train_mask))[: round(share * train_mask.sum())]
    corrupted.flat[chosen] = (labels.flat[chosen] + random.randint(1, n, len(chosen), np.int64)) % n
    return corrupted
