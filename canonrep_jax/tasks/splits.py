"""Which of a task's pairs or words a seed trains on, with which labels, and on which it is measured."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64
from numpy.random import RandomState

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import SYMBOL, Curriculum, Dataset, Examples, table_tokens
from canonrep_jax.tasks.groups import LEFT_OUT, Table
from canonrep_jax.tasks.mask import TrainMask
from canonrep_jax.tasks.words import AnyWords, Tokens, Words

NOISE, SPARSE, HELD_OUT = 1, 2, 3  # random streams, beside the seed's own for the training inputs
LEAST_WEIGHT = 1e-12  # of a training input: sums of them then stay within float32

Pairs = Bool[np.ndarray, "n n"]
Keys = UInt64[np.ndarray, " inputs"]
SeenBefore = Callable[[int], Sequence[Tokens]]  # by length: what a fork's ancestors have trained on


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


def keys_of(tokens: Tokens) -> Keys:
    """Hash each input. A collision passes over a new input, and never holds out a seen one."""
    factors = RandomState(0).randint(2**64, size=tokens.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", tokens, factors, dtype=np.uint64, casting="unsafe")


def first_new(words: AnyWords, stream: Iterator[Tokens], wanted: int, seen: Sequence[Tokens]) -> Tokens:
    """Take distinct inputs that have a label and are unseen, until there are enough or no more."""
    found = [np.zeros((0, words.length), SYMBOL)]
    known = np.sort(np.concatenate([keys_of(each) for each in (*found, *seen)]))
    while wanted and (chunk := next(stream, None)) is not None:
        keys, firsts = np.unique(keys_of(chunk), return_index=True)
        places = np.searchsorted(known, keys)
        is_new = places == np.searchsorted(known, keys, side="right")
        is_new &= words.labels(chunk)[firsts, -1] != LEFT_OUT
        found.append(chunk[np.sort(firsts[is_new])[:wanted]])
        known = np.insert(known, places[is_new], keys[is_new])
        wanted -= len(found[-1])
        if not is_new.any() and len(firsts) < len(chunk):  # a stream that repeats itself has run dry
            break
    return np.concatenate(found)


class Sampling(NamedTuple):
    """The settings that decide each seed's sample of words."""

    words: AnyWords
    num_train: int
    sparse_share: float
    label_noise: float

    def training_inputs(self, seed: int) -> tuple[Tokens, Curriculum | None]:
        """Draw the uniform inputs, followed by the sparse ones by their number of identities."""
        words = self.words
        sparse = np.zeros((0, words.length), SYMBOL)
        if self.sparse_share:
            assert isinstance(words, Words)  # a curriculum is refused with a file
            stream = words.sparse(RandomState([seed, SPARSE]))
            sparse = first_new(words, stream, round(self.sparse_share * self.num_train), [])
            identities = (sparse == words.identity).sum(axis=1)
        # Where there are fewer sparse inputs than their share, more uniform ones make up the number.
        uniform = first_new(words, words.uniform(RandomState(seed)), self.num_train - len(sparse), [sparse])
        if (found := len(sparse) + len(uniform)) < self.num_train:
            raise SettingError("samples", f"only {found:,} inputs with a label were found, not {self.num_train:,}")
        if not self.sparse_share:
            return uniform, None
        sizes = np.bincount(identities, minlength=words.length)
        shares = self.sparse_share * (sizes > 0) / max(int(np.count_nonzero(sizes)), 1)
        sizes[0] = len(uniform)
        shares[0] = 1 - self.sparse_share if len(uniform) else 0
        tokens = np.concatenate([uniform, sparse[np.argsort(identities, kind="stable")]])
        return tokens, Curriculum(sizes.astype(np.int32), (shares / shares.sum()).astype(np.float32))

    def dataset(self, seed: int, eval_samples: int, test_lengths: Sequence[int], seen_before: SeenBefore) -> Dataset:
        """Draw a seed's words. Up to `eval_samples` of each part and each length are measured."""
        words = self.words
        tokens, curriculum = self.training_inputs(seed)
        labels = words.labels(tokens)
        if self.label_noise:
            labels = with_noise(labels, words.form.classes, self.label_noise, seed)
        seen = [tokens, *seen_before(words.length)]
        held_out = _held_out(words, seed, eval_samples, seen)
        rows = np.linspace(0, len(tokens), min(eval_samples, len(tokens)), endpoint=False).astype(int)

        inputs = np.concatenate([tokens[rows], held_out])
        trained = np.arange(len(inputs)) < len(rows)
        measured = Examples(
            tokens=inputs,
            labels=np.concatenate([labels[rows], words.labels(held_out)]),
            true_labels=words.labels(inputs)[:, -1],
            trained=trained,
            held_out=~trained,
            twin_seen=_twin_seen(inputs, seen) if words.is_commutative else None,
            training_weight=self._training_weight(len(rows), len(held_out), eval_samples),
        )
        longer = {}
        for length in test_lengths:
            long_words = Words(words.spec, length)
            longer[length] = _all_held_out(long_words, _held_out(long_words, seed, eval_samples, seen_before(length)))
        return Dataset(tokens, labels, measured, curriculum, longer)

    def _training_weight(self, trained: int, held_out: int, eval_samples: int) -> float:
        """Weigh the training inputs, so that a mean over the measured ones estimates that over all."""
        per_training_input = Fraction(self.num_train, trained)
        per_held_out_input = Fraction(self.words.count - self.num_train, held_out) if held_out >= eval_samples else 1
        return max(float(per_training_input / per_held_out_input), LEAST_WEIGHT)


def _held_out(words: AnyWords, seed: int, wanted: int, seen: Sequence[Tokens]) -> Tokens:
    return first_new(words, words.uniform(RandomState([seed, HELD_OUT])), wanted, seen)


def _all_held_out(words: AnyWords, tokens: Tokens) -> Examples:
    labels = words.labels(tokens)
    held_out = np.ones(len(tokens), bool)
    return Examples(tokens=tokens, labels=labels, true_labels=labels[:, -1], trained=~held_out, held_out=held_out)


def _twin_seen(tokens: Tokens, seen: Sequence[Tokens]) -> Bool[np.ndarray, " inputs"]:
    """Mark the words whose terms have been trained on in any order."""
    known = np.concatenate([keys_of(np.sort(each, axis=1)) for each in seen])
    return np.isin(keys_of(np.sort(tokens, axis=1)), known)
