"""The rows of a user's file as a task's words, and which token each of its symbols is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from jaxtyping import Int

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.examples import SYMBOL, Form
from canonrep_jax.tasks.formulas.values import LEFT_OUT
from canonrep_jax.tasks.spec import FOUND, TaskSpec, elements_of, labels_of
from canonrep_jax.tasks.text.cells import counting, tidied
from canonrep_jax.tasks.text.sequences import symbols_in
from canonrep_jax.tasks.user_data import Rows, UserData, as_keys

CHUNK = 2**15  # words
CHECKED_ROWS = 1000


@dataclass(frozen=True)
class ListedWords:
    """It has what `Sampling` needs of `Words`."""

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
        """By symbol."""
        return _tokens(self.spec, self.data)

    def labels(self, tokens: Int[np.ndarray, "inputs length"]) -> Int[np.ndarray, "inputs answers"]:
        """Of inputs that the file has."""
        rows = self.data.rows
        symbol_of = np.zeros(self.form.vocabulary, rows.inputs.dtype)
        symbol_of[self.tokens[rows.in_inputs]] = np.flatnonzero(rows.in_inputs)
        found = np.searchsorted(as_keys(rows.inputs), as_keys(symbol_of[tokens]))
        return self.tokens[rows.targets[found]]

    def encode(self, words: Iterable[Any]) -> Int[np.ndarray, "words length"]:
        """Each word is a cell as the file has them, or a list of symbols."""
        given = [symbols_in(word) if isinstance(word, str) else list(map(str, word)) for word in words]
        rows, tidy = self.data.rows, tidied({symbol for word in given for symbol in word})
        token_of = dict(zip(rows.symbols[rows.in_inputs].tolist(), self.tokens[rows.in_inputs].tolist(), strict=True))
        if unknown := set(tidy.values()) - token_of.keys():
            raise ValueError(f"{min(unknown)!r} is in no input of {self.data}")
        if isinstance(words, str) or len(set(map(len, given))) != 1:
            raise ValueError("give a list of words, all of one length")
        return np.array([[token_of[tidy[symbol]] for symbol in word] for word in given])

    def uniform(self, random: np.random.RandomState) -> Iterator[Int[np.ndarray, "inputs length"]]:
        """Each row once."""
        order = random.permutation(self.count)
        for first in range(0, self.count, CHUNK):
            yield self.tokens[self.data.rows.inputs[order[first : first + CHUNK]]]


def _beyond_residues(spec: TaskSpec, data: UserData) -> range:
    """Numbers from the modulus on may be inputs, as digits are in a sum mod 7. Their tokens follow the classes'."""
    return range(spec.p, data.largest + 1) if spec.p else range(0)


def check_symbols(spec: TaskSpec) -> None:
    """They have to fit the group that is given."""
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
    """A search needs a square table. So a symbol of the inputs alone takes the token of a class that is no input's."""
    free = np.flatnonzero(~data.rows.in_inputs)
    return np.concatenate([np.arange(data.classes), free[: data.vocabulary - data.classes]]).astype(SYMBOL)


def _as_elements(spec: TaskSpec, data: UserData) -> Int[np.ndarray, " symbols"]:
    """A group's elements go all by their names, with or without brackets, or all by their indices."""
    rows, names = data.rows, [str(element).strip("[]") for element in elements_of(spec)]
    symbols = [symbol.strip("[]") for symbol in rows.symbols.tolist()]
    readings = [names, counting(0, spec.n)] if spec.group else [names]
    closest = max(readings, key=lambda reading: len(set(reading).intersection(symbols)))
    index = {str(name): i for i, name in enumerate([*closest, *_beyond_residues(spec, data)])}
    tokens = np.array([index.get(symbol, LEFT_OUT) for symbol in symbols], SYMBOL)
    tokens[: data.classes][tokens[: data.classes] >= spec.n] = LEFT_OUT
    if LEFT_OUT in tokens:
        first = rows.earliest(np.flatnonzero(tokens == LEFT_OUT).tolist())
        known = (
            f"elements of {spec.group}" if spec.group else f"{'units' if spec.on_units else 'residues'} mod {spec.p}"
        )
        problem = f"{rows.place_of(first)} is the unknown symbol {symbols[first]!r}"
        raise SettingError("data", f"{data}: {problem}; the {known} are {closest[0]} to {closest[-1]}")
    return tokens


def _are_mostly_products(rows: Rows, tokens: Int[np.ndarray, " symbols"], table: Int[np.ndarray, "n n"]) -> bool:
    """From the left or from the right, since the two orders have the same modes."""
    checked = np.linspace(0, len(rows.inputs), CHECKED_ROWS, endpoint=False).astype(int)
    terms, answers = tokens[rows.inputs[checked]].T, tokens[rows.targets[checked, -1]]
    products = (reduce(lambda a, b: table[a, b], each) for each in (terms, terms[::-1]))
    return any((each == answers).mean() > 0.5 for each in products)
