"""Inputs with their labels. Training and measuring know a task's data in no other form."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.errors import SettingError

SYMBOL = np.int16  # the dtype of tokens and labels, which every vocabulary fits
PAD = -1  # the token after the end of a word that is shorter than others
MAX_LENGTH = 512  # of a training word. Longer ones are tested only at the end, a piece of this length at a time
MAX_TEST_LENGTH = 1_000_000
MAX_SAMPLES = 10_000_000
TABLE_LENGTH = 4  # a, op, b, =

Tokens = Int[np.ndarray, "inputs length"]


class Form(NamedTuple):
    """The shapes of a task's examples, for which a model and a step are built."""

    classes: int
    vocabulary: int  # the classes are its first tokens
    length: int
    answers: int = 1  # so many of the last positions have a label
    is_table: bool = False
    mixed: bool = False  # some words are shorter. Their tokens end in PAD, and their labels repeat the last answer

    @property
    def answers_everywhere(self) -> bool:
        """Whether a model has to give logits at every position."""
        return self.answers > 1 or self.mixed

    @classmethod
    def of_table(cls, n: int) -> Self:
        return cls(n, vocabulary=n + 2, length=TABLE_LENGTH, is_table=True)

    def require_table(self, setting: str, purpose: str) -> None:
        if not self.is_table:
            raise SettingError(setting, f"{purpose} needs a table of two operands, not words of {self.length} terms")


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples:
    """Inputs that are each trained on, held out, or neither. Most metrics are of the last answer."""

    tokens: Int[np.ndarray, "inputs length"]
    labels: Int[np.ndarray, "inputs answers"]  # as they are trained on; -1 for an input that is left out
    true_labels: Int[np.ndarray, " inputs"]  # the last answer, before any label noise
    trained: Bool[np.ndarray, " inputs"]
    held_out: Bool[np.ndarray, " inputs"]
    twin_seen: Bool[np.ndarray, " inputs"] | None = None  # for a commutative task: trained on in another order
    training_weight: float = 1.0  # how many inputs a training one here stands for, where a held-out one stands for 1
    subsets: Mapping[str, Bool[np.ndarray, " inputs"]] = field(default_factory=dict)  # each has an accuracy of its own

    @property
    def last_labels(self) -> Int[np.ndarray, " inputs"]:
        return self.labels[:, -1]

    def parts(self, rows: Int[np.ndarray, " rows"] | slice = slice(None)) -> Float[np.ndarray, "2 rows"]:
        """Return each input's weight among the training inputs, and among the held-out ones."""
        return np.stack([self.training_weight * self.trained[rows], self.held_out[rows]])


class Curriculum(NamedTuple):
    """Levels of training examples. A batch draws a level, and then one of its examples."""

    sizes: Any  # [levels]: an array, or only its shape while the step is compiled
    shares: Any  # [levels]: of the draws


class LengthTest(NamedTuple):
    """Held-out words of one length. They are made a piece at a time, so that their length takes no memory."""

    words: int
    pieces: Callable[[], Iterator[Tokens]]  # each has the next MAX_LENGTH terms of every word, or all that are left
    answers: Callable[[], Int[np.ndarray, " words"]]  # at the last position

    @classmethod
    def of(cls, tokens: Tokens, answers: Int[np.ndarray, " words"]) -> Self:
        ends = range(MAX_LENGTH, tokens.shape[1], MAX_LENGTH)
        return cls(len(tokens), lambda: iter(np.split(tokens, ends, axis=1)), lambda: answers)


class Dataset(NamedTuple):
    """All that one seed gets of its task."""

    tokens: Int[np.ndarray, "training length"]  # what batches are drawn from
    labels: Int[np.ndarray, "training answers"]
    measured: Examples
    curriculum: Curriculum | None = None
    tests: Mapping[int, LengthTest] = MappingProxyType({})  # by their length

    def renamed(self, names: Int[np.ndarray, " vocabulary"]) -> "Dataset":
        """Return the data set with each token t replaced by `names[t]`."""
        rename = np.append(names, SYMBOL(PAD)).__getitem__

        def of(test: LengthTest) -> LengthTest:
            return test._replace(pieces=lambda: map(rename, test.pieces()))

        measured = replace(self.measured, tokens=rename(self.measured.tokens))
        tests = {length: of(test) for length, test in self.tests.items()}
        return self._replace(tokens=rename(self.tokens), measured=measured, tests=tests)


def lengths_of(tokens: Any) -> Any:
    """Count each word's terms, in NumPy or in JAX."""
    return (tokens != PAD).sum(axis=-1)


def with_last_repeated(values: Any, tokens: Any) -> Any:
    """Put each word's value at its last term in the place of those at its padding, in NumPy or in JAX.

    >>> with_last_repeated(np.array([[1, 2, 3]]), np.array([[0, 0, PAD]])).tolist()
    [[1, 2, 2]]
    """
    xp = values.__array_namespace__()
    positions = xp.minimum(xp.arange(tokens.shape[1])[None, :], lengths_of(tokens)[:, None] - 1)
    return values[xp.arange(len(tokens))[:, None], positions]


def table_tokens(
    pairs: Int[np.ndarray, "*pairs"], n: int, names: Int[np.ndarray, "2 n"] | None = None
) -> Int[np.ndarray, "*pairs 4"]:
    """Turn pair number a·n + b into the tokens a, op, b, =, where op is n and = is n + 1.

    With `names`, a and b each enter as another element.

    >>> table_tokens(np.array([3 * 12 + 7]), 12).tolist()
    [[3, 12, 7, 13]]
    """
    a, b = np.divmod(pairs, n)
    tokens = np.empty((*pairs.shape, TABLE_LENGTH), SYMBOL)
    tokens[..., 0] = a if names is None else names[0, a]
    tokens[..., 1] = n
    tokens[..., 2] = b if names is None else names[1, b]
    tokens[..., 3] = n + 1
    return tokens


def are_pairs(tokens: Int[np.ndarray, "*inputs 4"], n: int) -> bool:
    return bool((tokens[..., ::2] < n).all() and (tokens[..., 1::2] == (n, n + 1)).all())
