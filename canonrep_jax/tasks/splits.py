"""Which of a task's pairs or words a seed trains on, with which labels, and on which it is measured."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import SYMBOL, Curriculum, Dataset, Examples, table_tokens
from canonrep_jax.tasks.formulas import LEFT_OUT
from canonrep_jax.tasks.mask import TrainMask
from canonrep_jax.tasks.words import AnyWords, Tokens, Words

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


NOISE, SPARSE, HELD_OUT = 1, 2, 3  # each has a random stream of its own, and the uniform training inputs the seed's
LEAST_WEIGHT = 1e-12  # of a training input: sums of them then stay within float32

Keys = UInt64[np.ndarray, " inputs"]
Answers = Int[np.ndarray, "inputs answers"]
SeenBefore = Callable[[int], Sequence[Tokens]]  # for a length: the inputs that a fork's ancestors have trained on


def keys_of(tokens: Tokens) -> Keys:
    """A hash of each input. Should two ever share one, a new input is passed over, and no seen one is held out."""
    factors = np.random.RandomState(0).randint(2**64, size=tokens.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", tokens, factors, dtype=np.uint64, casting="unsafe")


def _keys_of_all(inputs: Sequence[Tokens]) -> Keys:
    return np.concatenate([np.zeros(0, np.uint64), *map(keys_of, inputs)])


def first_new(words: AnyWords, stream: Iterator[Tokens], wanted: int, seen: Sequence[Tokens]) -> Tokens:
    """So many distinct inputs that have a label and have not been seen, or as many as the stream has."""
    found, known = [np.zeros((0, words.length), SYMBOL)], np.sort(_keys_of_all(seen))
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
    words: AnyWords
    num_train: int
    sparse_share: float
    label_noise: float

    @property
    def _generated(self) -> Words:
        """A curriculum and longer words need more than a file's rows, and are refused with them."""
        assert isinstance(self.words, Words)
        return self.words

    def _sparse_and_uniform(self, seed: int) -> tuple[Tokens, Tokens]:
        """Where there are fewer sparse inputs than their share, more uniform ones make up the number."""
        words, sparse = self.words, np.zeros((0, self.words.length), SYMBOL)
        if self.sparse_share:
            stream = self._generated.sparse(np.random.RandomState([seed, SPARSE]))
            sparse = first_new(words, stream, round(self.sparse_share * self.num_train), [])
        uniform = first_new(words, words.uniform(np.random.RandomState(seed)), self.num_train - len(sparse), [sparse])
        if (found := len(sparse) + len(uniform)) < self.num_train:
            raise SettingError("samples", f"only {found:,} inputs with a label were found, not {self.num_train:,}")
        return sparse, uniform

    def training_inputs(self, seed: int) -> tuple[Tokens, Curriculum | None]:
        """The uniform ones come first, and then the sparse ones by their number of identities."""
        sparse, uniform = self._sparse_and_uniform(seed)
        if not self.sparse_share:
            return uniform, None
        identities = (sparse == self._generated.identity).sum(axis=1)
        sizes = np.bincount(identities, minlength=self.words.length)
        shares = self.sparse_share * (sizes > 0) / max(int(np.count_nonzero(sizes)), 1)
        sizes[0], shares[0] = len(uniform), (1 - self.sparse_share) * bool(len(uniform))
        tokens = np.concatenate([uniform, sparse[np.argsort(identities, kind="stable")]])
        return tokens, Curriculum(sizes.astype(np.int32), (shares / shares.sum()).astype(np.float32))

    def with_noise(self, labels: Answers, seed: int) -> Answers:
        """That share of the inputs gets wrong labels, each drawn evenly from the wrong ones."""
        if not self.label_noise:
            return labels
        random, n, noisy = np.random.RandomState([seed, NOISE]), self.words.form.classes, labels.copy()
        chosen = random.permutation(len(labels))[: round(self.label_noise * len(labels))]
        noisy[chosen] = (labels[chosen] + random.randint(1, n, labels[chosen].shape, SYMBOL)) % n
        return noisy

    def dataset(self, seed: int, eval_samples: int, test_lengths: Sequence[int], seen_before: SeenBefore) -> Dataset:
        """Up to `eval_samples` of the training inputs are measured, and as many others of each length."""
        words = self.words
        tokens, curriculum = self.training_inputs(seed)
        labels = self.with_noise(words.labels(tokens), seed)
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
            long_words = dataclasses.replace(self._generated, length=length, answers=1)
            longer[length] = _all_held_out(long_words, _held_out(long_words, seed, eval_samples, seen_before(length)))
        return Dataset(tokens, labels, measured, curriculum, longer)

    def _training_weight(self, trained: int, held_out: int, eval_samples: int) -> float:
        """It makes a mean over the measured examples an estimate of that over all inputs."""
        per_training_input = Fraction(self.num_train, trained)
        per_held_out_input = Fraction(self.words.count - self.num_train, held_out) if held_out >= eval_samples else 1
        return max(float(per_training_input / per_held_out_input), LEAST_WEIGHT)


def _held_out(words: AnyWords, seed: int, wanted: int, seen: Sequence[Tokens]) -> Tokens:
    return first_new(words, words.uniform(np.random.RandomState([seed, HELD_OUT])), wanted, seen)


def _all_held_out(words: AnyWords, tokens: Tokens) -> Examples:
    labels, held_out = words.labels(tokens), np.ones(len(tokens), bool)
    return Examples(tokens=tokens, labels=labels, true_labels=labels[:, -1], trained=~held_out, held_out=held_out)


def _twin_seen(tokens: Tokens, seen: Sequence[Tokens]) -> Bool[np.ndarray, " inputs"]:
    """A word's twins have the same terms in another order."""
    known = np.concatenate([keys_of(np.sort(each, axis=1)) for each in seen])
    return np.isin(keys_of(np.sort(tokens, axis=1)), known)
