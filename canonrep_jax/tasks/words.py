"""Words: inputs of any length, with one token for each term. There are too many to list, so they come as a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import count

import numpy as np
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import SYMBOL, Form
from canonrep_jax.tasks.formulas import values
from canonrep_jax.tasks.groups import families
from canonrep_jax.tasks.groups.group import Group
from canonrep_jax.tasks.listed_words import ListedWords
from canonrep_jax.tasks.spec import TaskSpec, labels_of

MAX_LENGTH = 512
MAX_SAMPLES = 10_000_000
MAX_SHUFFLED = 2 * MAX_SAMPLES  # with more words than this, a draw is new at least every other time
FIRST_CHUNK = 2**14  # words
MAX_CHUNK_TOKENS = 2**24

Tokens = Int[np.ndarray, "inputs length"]


@dataclass(frozen=True)
class Words:
    """All words of one length in a task's elements. The label is their product, or a formula's value."""

    spec: TaskSpec
    length: int
    answers: int = 1  # or the length, for the running product at every position

    @property
    def form(self) -> Form:
        return Form(self.spec.n, vocabulary=self.spec.n, length=self.length, answers=self.answers)

    @property
    def count(self) -> int:
        """Of those that have a label. Where a formula has too many to try, a sample tells their share."""
        total = self.spec.n**self.length
        if self.spec.operands == 2:
            return total
        defined, tried = _defined(self)
        return total * defined // tried

    def labels(self, tokens: Tokens) -> Int[np.ndarray, "inputs answers"]:
        """-1 where a formula is undefined.

        >>> Words(TaskSpec("add", 7), length=3, answers=3).labels(np.array([[4, 5, 6]])).tolist()
        [[4, 2, 1]]
        """
        if self.spec.operands > 2:
            return parsing.named("task", self._values, tokens)[:, None].astype(SYMBOL)
        table = labels_of(self.spec)
        products = tokens.T.astype(SYMBOL, order="C")
        for position in range(1, self.length):
            products[position] = table[products[position - 1], products[position]]
        return products[-self.answers :].T.copy()

    def _values(self, tokens: Tokens) -> Int[np.ndarray, " inputs"]:
        spec = self.spec
        if spec.group:
            return values.in_group(spec.task, families.named_group(spec.group), tokens.T)
        assert spec.p
        index = np.full(spec.p + 1, values.LEFT_OUT)  # the last entry is for an undefined value
        index[spec.residues] = np.arange(spec.n)
        return index[values.modulo(spec.task, spec.p, spec.residues[tokens.T])]

    def _chunk_sizes(self) -> Iterator[int]:
        """They do not depend on how many words are wanted, so a smaller sample lies within a larger one."""
        return (min(FIRST_CHUNK * 2**doublings, MAX_CHUNK_TOKENS // self.length) for doublings in count())

    def uniform(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Each word once if there are few, in the order of a table's pairs. Otherwise drawn without end."""
        n = self.spec.n
        if n**self.length > MAX_SHUFFLED:
            yield from (random.randint(n, size=(size, self.length), dtype=SYMBOL) for size in self._chunk_sizes())
        order, sizes = random.permutation(n**self.length), self._chunk_sizes()
        while len(order):
            numbers, order = np.split(order, [next(sizes)])
            yield np.stack(np.unravel_index(numbers, (n,) * self.length), axis=1).astype(SYMBOL)

    @property
    def is_commutative(self) -> bool:
        """Whether the last answer is the same for any order of the terms."""
        return _is_commutative(self)

    @property
    def identity(self) -> int:
        return Group(labels_of(self.spec), np.arange(self.spec.n)).identity

    def sparse(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Words in which some terms, but not all, are the identity. Each number of such terms is equally likely."""
        others = np.delete(np.arange(self.spec.n, dtype=SYMBOL), self.identity)
        for size in self._chunk_sizes():
            tokens = random.choice(others, (size, self.length))
            is_identity = random.rand(size, self.length) < random.rand(size, 1)
            tokens[is_identity] = self.identity
            yield tokens[is_identity.any(axis=1) & ~is_identity.all(axis=1)]


@lru_cache(maxsize=16)  # every seed asks, and shuffling millions of words takes a while
def _is_commutative(words: Words) -> bool:
    """A swap and a rotation give all orders."""
    tokens = next(words.uniform(np.random.RandomState(0)))
    swapped = tokens[:, [1, 0, *range(2, words.length)]]
    answers = words.labels(tokens)[:, -1]
    return all((words.labels(each)[:, -1] == answers).all() for each in (swapped, np.roll(tokens, 1, axis=1)))


AnyWords = Words | ListedWords


def words_of(spec: TaskSpec, length: int | None, answers: str) -> AnyWords | None:
    """What the settings of these names ask for. None is the task's table."""
    if spec.data:
        return ListedWords(spec, spec.data)
    if length and not spec.is_product:
        problem = f"it needs a group's product, such as add, mul or S5, and {spec.title} is none"
        raise SettingError("length", f"{problem}; a formula has its operands written out, as in a-b-c")
    if length:
        return Words(spec, length, length if answers == "all" else 1)
    return Words(spec, spec.operands) if spec.operands > 2 else None


def roughly(count: int) -> str:
    """Words may be too many even for a float.

    >>> roughly(12769), roughly(113**8)
    ('12769', '2.7e+16')
    """
    return str(count) if count < 10**9 else f"{Decimal(count):.1e}"


@lru_cache(maxsize=64)
def _defined(words: Words) -> tuple[int, int]:
    """How many words have a label, and how many were tried."""
    if words.spec.group:  # where a formula that can be read is defined everywhere
        words.labels(np.zeros((1, words.length), SYMBOL))
        return 1, 1
    chunks = words.uniform(np.random.RandomState(0))
    if words.spec.n**words.length > MAX_SHUFFLED:
        chunks = iter([next(chunks), next(chunks), next(chunks)])
    defined = np.concatenate([words.labels(chunk)[:, -1] != values.LEFT_OUT for chunk in chunks])
    return int(defined.sum()), len(defined)
