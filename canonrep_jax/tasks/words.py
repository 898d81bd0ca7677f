"""Generated words: inputs of any length with one token for each term, and their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, lru_cache, reduce
from itertools import count, islice
from math import prod

import numpy as np
from jaxtyping import Int

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import groups
from canonrep_jax.tasks.examples import (
    MAX_LENGTH,
    MAX_SAMPLES,
    PAD,
    SYMBOL,
    Form,
    LengthTest,
    Tokens,
    with_last_repeated,
)
from canonrep_jax.tasks.groups import LEFT_OUT, Group
from canonrep_jax.tasks.spec import FORMULAS, TaskSpec, labels_of, values_of

MAX_SHUFFLED = 2 * MAX_SAMPLES  # with more words than this, a draw is new at least every other time
FIRST_CHUNK = 2**14  # words
MAX_CHUNK_TOKENS = 2**24
GENERATOR_TRIALS = 1000


@dataclass(frozen=True)
class Words:
    """All words in a task's elements, labelled by their product or by a formula."""

    spec: TaskSpec
    length: int
    answers: int = 1  # or the length, for the running product at every position
    shortest: int | None = None  # if the lengths are mixed
    only: tuple[int, ...] = ()  # the elements that occur as terms, if not all do
    operations: tuple[str, ...] = ()  # a word is then a, an operator and b. The operators' tokens follow the classes

    @property
    def lengths(self) -> Sequence[int]:
        return range(self.shortest or self.length, self.length + 1)

    @property
    def form(self) -> Form:
        n = self.spec.n
        return Form(n, n + len(self.operations), self.length, self.answers, mixed=len(self.lengths) > 1)

    @property
    def terms(self) -> Int[np.ndarray, " terms"]:
        return np.array(self.only or range(self.spec.n), SYMBOL)

    @property
    def num_terms(self) -> int:
        return len(self.terms)

    @property
    def operators(self) -> dict[str, int]:
        """The token of each operation."""
        return {name: self.spec.n + i for i, name in enumerate(self.operations)}

    @property
    def _is_product(self) -> bool:
        return self.spec.operands == 2 and not self.operations

    @property
    def _choices(self) -> tuple[int, ...]:
        """The number of tokens that each position can have."""
        terms = self.num_terms
        return (terms, len(self.operations), terms) if self.operations else (terms,) * self.length

    @property
    def count(self) -> int:
        """The number of words that have a label, from a sample if there are too many to try."""
        if self._is_product:
            return sum(self.num_terms**length for length in self.lengths)
        defined, tried = _defined(self)
        return prod(self._choices) * defined // tried

    def labels(self, tokens: Tokens) -> Int[np.ndarray, "inputs answers"]:
        """Work out the words' labels, with -1 where a formula is undefined.

        >>> Words(TaskSpec("add", 7), length=3, answers=3).labels(np.array([[4, 5, 6]])).tolist()
        [[4, 2, 1]]
        """
        if self.operations:
            formulas = [FORMULAS.get(name, name) for name in self.operations]
            by_operation = np.stack([values_of(self.spec, each, tokens.T[::2], "operations") for each in formulas])
            return np.take_along_axis(by_operation.T, tokens[:, 1:2] - self.spec.n, axis=1).astype(SYMBOL)
        if not self._is_product:
            return values_of(self.spec, self.spec.task, tokens.T)[:, None].astype(SYMBOL)
        table = labels_of(self.spec)
        products = tokens.T.astype(SYMBOL, order="C")
        for position in range(1, self.length):
            products[position] = table[products[position - 1], products[position]]
        running = with_last_repeated(products.T, tokens) if self.form.mixed else products.T
        return running[:, -self.answers :].copy()

    def _chunk_sizes(self) -> Iterator[int]:
        """Yield sizes that are always the same, so that a smaller sample lies within a larger one."""
        return (min(FIRST_CHUNK * 2**doublings, MAX_CHUNK_TOKENS // self.length) for doublings in count())

    def _tokens(self, chosen: Int[np.ndarray, "inputs length"]) -> Tokens:
        """Turn each position's number among its `_choices` into a token."""
        tokens = self.terms.take(chosen, mode="clip") if self.only else chosen.astype(SYMBOL)
        if self.operations:
            tokens[:, 1] = self.spec.n + chosen[:, 1]
        return tokens

    def _drawn(self, random: np.random.RandomState, size: int) -> Tokens:
        """Draw words independently. Each length is equally likely."""
        choices = self._choices if self.operations else self.num_terms
        tokens = self._tokens(random.randint(choices, size=(size, self.length), dtype=SYMBOL))
        if self.form.mixed:
            tokens[np.arange(self.length) >= random.choice(self.lengths, (size, 1))] = PAD
        return tokens

    def uniform(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Yield chunks of words: each word once if there are few of one length, and otherwise draws without end."""
        sizes = self._chunk_sizes()
        if self.form.mixed or prod(self._choices) > MAX_SHUFFLED:
            yield from (self._drawn(random, size) for size in sizes)
        order = random.permutation(prod(self._choices))
        while len(order):
            numbers, order = np.split(order, [next(sizes)])
            yield self._tokens(np.stack(np.unravel_index(numbers, self._choices), axis=1))

    @property
    def is_commutative(self) -> bool:
        """Whether the last answer is the same for any order of the terms."""
        return not self.operations and _is_commutative(self.of_length(self.length))

    @property
    def identity(self) -> int:
        return Group(labels_of(self.spec), np.arange(self.spec.n)).identity

    def sparse(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Yield words in which some terms but not all are the identity, each number equally often."""
        others = self.terms[self.terms != self.identity]
        for size in self._chunk_sizes():
            tokens = random.choice(others, (size, self.length))
            is_identity = random.rand(size, self.length) < random.rand(size, 1)
            tokens[is_identity] = self.identity
            yield tokens[is_identity.any(axis=1) & ~is_identity.all(axis=1)]

    def of_length(self, length: int) -> "Words":
        """Return the words of that one length in the same terms, with their last answer."""
        return replace(self, length=length, answers=1, shortest=None)

    def long_test(self, words: int, seed: Sequence[int]) -> LengthTest:
        """Draw words that are longer than any training word can be, and so are held out."""
        table = labels_of(self.spec).astype(SYMBOL)

        def pieces() -> Iterator[Tokens]:
            random = np.random.RandomState(seed)
            for start in range(0, self.length, MAX_LENGTH):
                yield self.of_length(min(MAX_LENGTH, self.length - start))._drawn(random, words)

        def answers() -> Int[np.ndarray, " words"]:
            return reduce(lambda a, b: table[a, b], (groups.product(table, piece) for piece in pieces()))

        return LengthTest(words, pieces, cache(answers))


@lru_cache(maxsize=16)  # every seed asks, and shuffling millions of words takes a while
def _is_commutative(words: Words) -> bool:
    """Test a sample under a swap and a rotation, which generate all orders."""
    tokens = next(words.uniform(np.random.RandomState(0)))
    swapped = tokens[:, [1, 0, *range(2, words.length)]]
    answers = words.labels(tokens)[:, -1]
    return all((words.labels(each)[:, -1] == answers).all() for each in (swapped, np.roll(tokens, 1, axis=1)))


@lru_cache(maxsize=64)
def _defined(words: Words) -> tuple[int, int]:
    """Count the words that have a label, and the words that were tried."""
    chunks = words.uniform(np.random.RandomState(0))
    if not words.spec.p:  # a formula that can be worked out in a group is defined everywhere
        words.labels(words._drawn(np.random.RandomState(0), 1))
        return 1, 1
    if prod(words._choices) > MAX_SHUFFLED:
        chunks = islice(chunks, 3)
    defined = np.concatenate([words.labels(chunk)[:, -1] != LEFT_OUT for chunk in chunks])
    return int(defined.sum()), len(defined)


@lru_cache(maxsize=64)
def random_generators(spec: TaskSpec, size: int) -> tuple[int, ...]:
    """Draw so many elements until they generate the task's group. All seeds get the same."""
    others = np.delete(np.arange(spec.n), Words(spec, 2).identity)
    if size > len(others):
        raise SettingError("generators", f"{spec.title} has only {len(others)} elements besides the identity")
    random = np.random.RandomState(0)
    for _ in range(GENERATOR_TRIALS):
        chosen = sorted(random.choice(others, size, replace=False).tolist())
        if groups.generated(labels_of(spec), chosen).all():
            return tuple(chosen)
    raise SettingError("generators", f"no {size} elements were found that generate {spec.title}; ask for more")


def roughly(count: int) -> str:
    """Write a count of words, which may be too large even for a float.

    >>> roughly(12769), roughly(113**8)
    ('12769', '2.7e+16')
    """
    return str(count) if count < 10**9 else f"{Decimal(count):.1e}"
