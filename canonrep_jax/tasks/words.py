"""Words: inputs of any length with one token for each term, generated or listed in a user's file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache, reduce
from itertools import count, islice

import numpy as np
from jaxtyping import Int

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.cells import counting, tidied
from canonrep_jax.tasks.data_file import symbols_in
from canonrep_jax.tasks.examples import MAX_SAMPLES, SYMBOL, Form
from canonrep_jax.tasks.groups import LEFT_OUT, Group, Table
from canonrep_jax.tasks.spec import FOUND, TaskSpec, elements_of, labels_of, values_of
from canonrep_jax.tasks.user_data import COLUMNS, Rows, UserData, as_keys

LISTED_CHUNK = 2**15  # words
CHECKED_ROWS = 1000
MAX_SHUFFLED = 2 * MAX_SAMPLES  # with more words than this, a draw is new at least every other time
FIRST_CHUNK = 2**14  # words
MAX_CHUNK_TOKENS = 2**24

Tokens = Int[np.ndarray, "inputs length"]


@dataclass(frozen=True)
class Words:
    """All words of one length in a task's elements, labelled by their product or by a formula."""

    spec: TaskSpec
    length: int
    answers: int = 1  # or the length, for the running product at every position

    @property
    def form(self) -> Form:
        return Form(self.spec.n, vocabulary=self.spec.n, length=self.length, answers=self.answers)

    @property
    def count(self) -> int:
        """The number of words that have a label, from a sample if there are too many to try."""
        total = self.spec.n**self.length
        if self.spec.operands == 2:
            return total
        defined, tried = _defined(self)
        return total * defined // tried

    def labels(self, tokens: Tokens) -> Int[np.ndarray, "inputs answers"]:
        """Work out the words' labels, with -1 where a formula is undefined.

        >>> Words(TaskSpec("add", 7), length=3, answers=3).labels(np.array([[4, 5, 6]])).tolist()
        [[4, 2, 1]]
        """
        if self.spec.operands > 2:
            return values_of(self.spec, self.spec.task, tokens.T)[:, None].astype(SYMBOL)
        table = labels_of(self.spec)
        products = tokens.T.astype(SYMBOL, order="C")
        for position in range(1, self.length):
            products[position] = table[products[position - 1], products[position]]
        return products[-self.answers :].T.copy()

    def _chunk_sizes(self) -> Iterator[int]:
        """Yield sizes that are always the same, so that a smaller sample lies within a larger one."""
        return (min(FIRST_CHUNK * 2**doublings, MAX_CHUNK_TOKENS // self.length) for doublings in count())

    def uniform(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Yield chunks of words: each word once if there are few, and otherwise draws without end."""
        n = self.spec.n
        if n**self.length > MAX_SHUFFLED:
            yield from (random.randint(n, size=(size, self.length), dtype=SYMBOL) for size in self._chunk_sizes())
        order = random.permutation(n**self.length)
        sizes = self._chunk_sizes()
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
        """Yield words in which some terms but not all are the identity, each number equally often."""
        others = np.delete(np.arange(self.spec.n, dtype=SYMBOL), self.identity)
        for size in self._chunk_sizes():
            tokens = random.choice(others, (size, self.length))
            is_identity = random.rand(size, self.length) < random.rand(size, 1)
            tokens[is_identity] = self.identity
            yield tokens[is_identity.any(axis=1) & ~is_identity.all(axis=1)]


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
    if words.spec.group:  # a formula that can be worked out in a group is defined everywhere
        words.labels(np.zeros((1, words.length), SYMBOL))
        return 1, 1
    chunks = words.uniform(np.random.RandomState(0))
    if words.spec.n**words.length > MAX_SHUFFLED:
        chunks = islice(chunks, 3)
    defined = np.concatenate([words.labels(chunk)[:, -1] != LEFT_OUT for chunk in chunks])
    return int(defined.sum()), len(defined)


@dataclass(frozen=True)
class ListedWords:
    """The words of a user's file, with the members of `Words` that `Sampling` needs."""

    spec: TaskSpec
    data: UserData
    is_commutative = False

    @property
    def length(self) -> int:
        return self.data.length

    @property
    def count(self) -> int:
        return self.data.count

    @property
    def form(self) -> Form:
        spec = self.spec
        vocabulary = spec.n if spec.group or spec.structure else self.data.vocabulary
        return Form(spec.n, vocabulary + len(_beyond_residues(spec, self.data)), self.length, self.data.answers)

    @cached_property
    def tokens(self) -> Int[np.ndarray, " symbols"]:
        """The token of each of the file's symbols."""
        return _tokens(self.spec, self.data)

    def labels(self, tokens: Tokens) -> Int[np.ndarray, "inputs answers"]:
        """Look up the labels of inputs that the file has."""
        rows = self.data.rows
        symbol_of = np.zeros(self.form.vocabulary, rows.inputs.dtype)
        symbol_of[self.tokens[rows.in_inputs]] = np.flatnonzero(rows.in_inputs)
        found = np.searchsorted(as_keys(rows.inputs), as_keys(symbol_of[tokens]))
        return self.tokens[rows.targets[found]]

    def encode(self, words: Iterable[Iterable[object]]) -> Int[np.ndarray, "words length"]:
        """Turn words into tokens. Each word is a cell as the file has them, or a list of symbols."""
        given = [symbols_in(word) if isinstance(word, str) else list(map(str, word)) for word in words]
        tidy = tidied({symbol for word in given for symbol in word})
        rows = self.data.rows
        token_of = dict(zip(rows.symbols[rows.in_inputs].tolist(), self.tokens[rows.in_inputs].tolist(), strict=True))
        if unknown := set(tidy.values()) - token_of.keys():
            raise ValueError(f"{min(unknown)!r} is in no input of {self.data}")
        if isinstance(words, str) or len(set(map(len, given))) != 1:
            raise ValueError("give a list of words, all of one length")
        return np.array([[token_of[tidy[symbol]] for symbol in word] for word in given])

    def uniform(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Yield each row once, in chunks and in a random order."""
        order = random.permutation(self.count)
        for first in range(0, self.count, LISTED_CHUNK):
            yield self.tokens[self.data.rows.inputs[order[first : first + LISTED_CHUNK]]]


def _beyond_residues(spec: TaskSpec, data: UserData) -> range:
    """Return the numbers from the modulus on that inputs may have, as digits in a sum mod 7 do."""
    return range(spec.p, data.largest + 1) if spec.p else range(0)


def check_symbols(spec: TaskSpec) -> None:
    """Refuse data whose symbols do not fit the group that is given."""
    _tokens(spec, spec.data)


@lru_cache(maxsize=4)
def _tokens(spec: TaskSpec, data: UserData) -> Int[np.ndarray, " symbols"]:
    if not (spec.group or spec.p):
        return _as_columns(data) if spec.searched else np.arange(data.vocabulary, dtype=SYMBOL)
    tokens = _as_elements(spec, data)
    if spec.group and not spec.searched and not _are_mostly_products(data.rows, tokens, labels_of(spec)):
        problem = f"most targets of {data} are not the products of their inputs in {spec.group}"
        remedy = f"if it numbers the elements in another way, give --structure={FOUND} in the place of --group"
        raise SettingError("group", f"{problem}; {remedy}")
    return tokens


def _as_columns(data: UserData) -> Int[np.ndarray, " symbols"]:
    """Give a symbol of the inputs alone the token of an unused class, as a search needs a square."""
    free = np.flatnonzero(~data.rows.in_inputs)
    return np.concatenate([np.arange(data.classes), free[: data.vocabulary - data.classes]]).astype(SYMBOL)


def _as_elements(spec: TaskSpec, data: UserData) -> Int[np.ndarray, " symbols"]:
    """Read all symbols as the elements' names, with or without brackets, or all as their indices."""
    names = [str(element).strip("[]") for element in elements_of(spec)]
    symbols = [symbol.strip("[]") for symbol in data.rows.symbols.tolist()]
    readings = [names, counting(0, spec.n)] if spec.group else [names]
    closest = max(readings, key=lambda reading: len(set(reading).intersection(symbols)))
    index = {str(name): i for i, name in enumerate([*closest, *_beyond_residues(spec, data)])}
    tokens = np.array([index.get(symbol, LEFT_OUT) for symbol in symbols], SYMBOL)
    tokens[: data.classes][tokens[: data.classes] >= spec.n] = LEFT_OUT
    if LEFT_OUT in tokens:
        first = min(np.flatnonzero(tokens == LEFT_OUT), key=lambda i: data.rows.first_seen[i].tolist())
        line, column, position = data.rows.first_seen[first]
        problem = f"line {line}, position {position} of the {COLUMNS[column]} is the unknown symbol {symbols[first]!r}"
        residues = "units" if spec.on_units else "residues"
        known = f"elements of {spec.group}" if spec.group else f"{residues} mod {spec.p}"
        raise SettingError("data", f"{data}: {problem}; the {known} are {closest[0]} to {closest[-1]}")
    return tokens


def _are_mostly_products(rows: Rows, tokens: Int[np.ndarray, " symbols"], table: Table) -> bool:
    """Say whether most targets are their inputs' products in either order, which have the same modes."""
    checked = np.linspace(0, len(rows.inputs), CHECKED_ROWS, endpoint=False).astype(int)
    terms = tokens[rows.inputs[checked]].T
    answers = tokens[rows.targets[checked, -1]]
    products = (reduce(lambda a, b: table[a, b], each) for each in (terms, terms[::-1]))
    return any((each == answers).mean() > 0.5 for each in products)


AnyWords = Words | ListedWords


def words_of(spec: TaskSpec, length: int | None, answers: str) -> AnyWords | None:
    """Return the words that these settings ask for, or None for the task's table."""
    if spec.data:
        return ListedWords(spec, spec.data)
    if length and not spec.is_product:
        problem = f"it needs a group's product, such as add, mul or S5, and {spec.title} is none"
        raise SettingError("length", f"{problem}; a formula has its operands written out, as in a-b-c")
    if length:
        return Words(spec, length, length if answers == "all" else 1)
    return Words(spec, spec.operands) if spec.operands > 2 else None


def roughly(count: int) -> str:
    """Write a count of words, which may be too large even for a float.

    >>> roughly(12769), roughly(113**8)
    ('12769', '2.7e+16')
    """
    return str(count) if count < 10**9 else f"{Decimal(count):.1e}"
