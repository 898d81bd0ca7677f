"""Which words a seed trains on, with which labels, and on which it is measured and tested."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64
from numpy.random import RandomState

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import (
    MAX_LENGTH,
    PAD,
    SYMBOL,
    Curriculum,
    Dataset,
    Examples,
    LengthTest,
    Tokens,
    lengths_of,
    with_last_repeated,
)
from canonrep_jax.tasks.groups import LEFT_OUT
from canonrep_jax.tasks.listed_words import AnyWords, translate_test
from canonrep_jax.tasks.splits import HELD_OUT, SPARSE, with_noise
from canonrep_jax.tasks.user_data import UserData
from canonrep_jax.tasks.words import Words

LEAST_WEIGHT = 1e-12  # of a training input: sums of them then stay within float32
LONG_SAMPLES = 256  # the generated words of each length past MAX_LENGTH
SIGNS = {"+": "add", "-": "sub", "*": "mul", "×": "mul", "/": "div", "÷": "div"}

Keys = UInt64[np.ndarray, " inputs"]
Labelled = tuple[Tokens, Int[np.ndarray, "inputs answers"]]


class Trained(NamedTuple):
    """The training words of a run, or of one of a fork's ancestors."""

    tokens: Tokens
    everywhere: bool  # each of their beginnings had an answer too

    def answered(self, lengths: Iterable[int]) -> Iterator[Tokens]:
        """Yield the words of each of these lengths whose answer it has seen."""
        own = lengths_of(self.tokens)
        for length in lengths:
            if (seen := own >= length if self.everywhere else own == length).any():
                yield self.tokens[:, :length] if seen.all() else self.tokens[seen, :length]


def _answered(trained: Iterable[Trained], lengths: Sequence[int]) -> Iterator[Tokens]:
    return (tokens for each in trained for tokens in each.answered(lengths))


def keys_of(tokens: Tokens) -> Keys:
    """Hash each input, whatever its padding. A collision passes over a new input, and never holds out a seen one."""
    factors = RandomState(0).randint(2**64, size=tokens.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", tokens - PAD, factors, dtype=np.uint64, casting="unsafe")


def _all_keys(chunks: Iterable[Tokens]) -> Keys:
    return np.concatenate([np.zeros(0, np.uint64), *map(keys_of, chunks)])


def first_new(words: AnyWords, stream: Iterator[Tokens], wanted: int, seen: Iterable[Tokens]) -> Tokens:
    """Take distinct inputs that have a label and are unseen, until there are enough or no more."""
    found = [np.zeros((0, words.length), SYMBOL)]
    known = np.sort(_all_keys(seen))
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
    eval_samples: int  # the most that are measured of each part, and of each test's length
    test_lengths: Sequence[int]
    test_data: UserData | None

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

    def dataset(self, seed: int, ancestors: Sequence[Trained] = ()) -> Dataset:
        """Draw a seed's words. What a fork's ancestors have trained on is not held out."""
        words, form = self.words, self.words.form
        tokens, curriculum = self.training_inputs(seed)
        labels = words.labels(tokens)
        rows = np.linspace(0, len(tokens), min(self.eval_samples, len(tokens)), endpoint=False).astype(int)
        true_labels = labels[rows, -1]
        if self.label_noise:
            labels = with_noise(labels, form.classes, self.label_noise, seed)
            labels = with_last_repeated(labels, tokens) if form.mixed and form.answers > 1 else labels
        seen = [Trained(tokens, form.answers > 1), *ancestors]
        tested = {length: self._of_test_file(length, seed, seen) for length in self._file_lengths}
        held_out, held_out_labels = self._held_out(seed, seen, tested)

        inputs = np.concatenate([tokens[rows], held_out])
        trained = np.arange(len(inputs)) < len(rows)
        measured = Examples(
            tokens=inputs,
            labels=np.concatenate([labels[rows], held_out_labels]),
            true_labels=np.concatenate([true_labels, held_out_labels[:, -1]]),
            trained=trained,
            held_out=~trained,
            twin_seen=_twin_seen(inputs, _answered(seen, words.lengths)) if words.is_commutative else None,
            training_weight=self._training_weight(len(rows), len(held_out)),
            subsets=_subsets(words, inputs),
        )
        tests = {length: LengthTest.of(x, answers[:, -1]) for length, (x, answers) in tested.items()}
        tests |= {length: self._generated_test(length, seed, seen) for length in self.test_lengths}
        return Dataset(tokens, labels, measured, curriculum, tests)

    @property
    def _file_lengths(self) -> Sequence[int]:
        return self.test_data.lengths if self.test_data else ()

    def _held_out(self, seed: int, seen: Sequence[Trained], tested: dict[int, Labelled]) -> Labelled:
        """Draw words that are not trained on. If there are none, take the test file's words of the same lengths."""
        words = self.words
        if self.num_train < words.count:
            tokens = _unseen(words, seed, self.eval_samples, seen)
            return tokens, words.labels(tokens)
        inputs, targets = zip(*(tested[length] for length in words.lengths if length in tested), strict=True)
        tokens = np.concatenate([_widened(each, words.length, constant_values=PAD) for each in inputs])
        labels = np.concatenate([_widened(each, words.length, mode="edge") for each in targets])
        kept = RandomState([seed, HELD_OUT]).permutation(len(tokens))[: self.eval_samples]
        return tokens[kept], labels[kept, -words.form.answers :]

    def _of_test_file(self, length: int, seed: int, seen: Sequence[Trained]) -> Labelled:
        """Take the test file's words of one length, without those that have been trained on."""
        assert self.test_data
        rows, translation = self.test_data.rows, translate_test(self.words, self.test_data)
        chosen = RandomState([seed, HELD_OUT]).permutation(np.flatnonzero(rows.lengths == length))
        tokens = translation[rows.inputs[chosen, :length]]
        is_new = ~np.isin(keys_of(tokens), _all_keys(_answered(seen, [length])))
        kept = np.flatnonzero(is_new)[: self.eval_samples]
        return tokens[kept], translation[rows.targets[chosen[kept], :length]]

    def _generated_test(self, length: int, seed: int, seen: Sequence[Trained]) -> LengthTest:
        assert isinstance(self.words, Words)  # test_lengths are refused with a file
        words = self.words.of_length(length)
        if length > MAX_LENGTH:
            return words.long_test(min(LONG_SAMPLES, self.eval_samples), [seed, HELD_OUT, length])
        tokens = _unseen(words, seed, self.eval_samples, seen)
        return LengthTest.of(tokens, words.labels(tokens)[:, -1])

    def _training_weight(self, trained: int, held_out: int) -> float:
        """Weigh the training inputs, so that a mean over the measured ones estimates that over all."""
        per_training_input = Fraction(self.num_train, trained)
        others = max(self.words.count - self.num_train, held_out)
        per_held_out_input = Fraction(others, held_out) if held_out >= self.eval_samples else 1
        return max(float(per_training_input / per_held_out_input), LEAST_WEIGHT)


def _widened(rows: Tokens, width: int, **how: Any) -> Tokens:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])), **how)


def _unseen(words: AnyWords, seed: int, wanted: int, seen: Sequence[Trained]) -> Tokens:
    return first_new(words, words.uniform(RandomState([seed, HELD_OUT])), wanted, _answered(seen, words.lengths))


def _twin_seen(tokens: Tokens, seen: Iterable[Tokens]) -> Bool[np.ndarray, " inputs"]:
    """Mark the words whose terms have been trained on in any order."""

    def descending(words: Tokens) -> Tokens:
        return np.sort(words, axis=1)[:, ::-1]

    return np.isin(keys_of(descending(tokens)), _all_keys(map(descending, seen)))


def of_length(length: int) -> str:
    return f"length_{length}"


def operation_names(operations: Sequence[str]) -> list[str]:
    """Name the operations for their columns. Unless each has a plain name of its own, they are numbered from 1.

    >>> operation_names(["+", "/", "max"]), operation_names(["add", "a^2+b"])
    (['operation_add', 'operation_div', 'operation_max'], ['operation_1', 'operation_2'])
    """
    names = [SIGNS.get(each, each) for each in operations]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"\w+", name, re.A) for name in names):
        names = [str(place) for place in range(1, len(names) + 1)]
    return [f"operation_{name}" for name in names]


def _subsets(words: AnyWords, tokens: Tokens) -> dict[str, Bool[np.ndarray, " inputs"]]:
    """Mark the words of each length, if there are several, and those of each operation."""
    lengths = lengths_of(tokens)
    subsets = {of_length(length): lengths == length for length in words.lengths} if words.form.mixed else {}
    operators = zip(operation_names(words.operations), words.operators.values(), strict=True)
    return subsets | {name: tokens[:, 1] == token for name, token in operators}
