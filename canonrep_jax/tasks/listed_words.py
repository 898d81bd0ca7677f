"""The words of a user's file as tokens, and which words a run's settings ask for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.cells import counting, tidied
from canonrep_jax.tasks.data_file import symbols_in
from canonrep_jax.tasks.examples import PAD, SYMBOL, Form, Tokens
from canonrep_jax.tasks.groups import LEFT_OUT, Group, Table, product
from canonrep_jax.tasks.spec import FOUND, TaskSpec, elements_of, labels_of
from canonrep_jax.tasks.user_data import Rows, UserData, as_keys
from canonrep_jax.tasks.words import Words, random_generators

LISTED_CHUNK = 2**15  # words
CHECKED_ROWS = 1000

Translation = Int[np.ndarray, " symbols_and_filler"]  # the token of each of a file's symbols, and then PAD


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
    def lengths(self) -> Sequence[int]:
        return self.data.lengths

    @property
    def count(self) -> int:
        return self.data.count

    @property
    def num_terms(self) -> int:
        return self.data.input_symbols

    @property
    def operations(self) -> Sequence[str]:
        return self.data.operators

    @property
    def operators(self) -> dict[str, int]:
        return {sign: self.token_of[sign] for sign in self.operations}

    @property
    def form(self) -> Form:
        spec, data = self.spec, self.data
        vocabulary = spec.n if spec.group or spec.structure else data.vocabulary
        vocabulary += len(_other_symbols(spec, data, tuple(data.input_only)))
        return Form(spec.n, vocabulary, self.length, data.answers, mixed=len(self.lengths) > 1)

    @cached_property
    def tokens(self) -> Translation:
        return _tokens(self.spec, self.data)

    @cached_property
    def token_of(self) -> dict[str, int]:
        return dict(zip(self.data.rows.symbols.tolist(), self.tokens.tolist(), strict=False))

    def labels(self, tokens: Tokens) -> Int[np.ndarray, "inputs answers"]:
        """Look up the labels of inputs that the file has."""
        rows = self.data.rows
        in_inputs = np.flatnonzero(np.append(rows.in_inputs, self.form.mixed))
        symbol_of = np.zeros(self.form.vocabulary + 1, rows.inputs.dtype)  # the last is for PAD
        symbol_of[self.tokens[in_inputs]] = in_inputs
        found = np.searchsorted(as_keys(rows.inputs), as_keys(symbol_of[tokens]))
        return self.tokens[rows.targets[found]]

    def encode(self, words: Iterable[Iterable[object]]) -> Int[np.ndarray, "words length"]:
        """Turn words into tokens. Each word is a cell as the file has them, or a list of symbols."""
        given = [symbols_in(word) if isinstance(word, str) else list(map(str, word)) for word in words]
        tidy = tidied({symbol for word in given for symbol in word})
        rows = self.data.rows
        if unknown := set(tidy.values()).difference(rows.symbols[rows.in_inputs].tolist()):
            raise ValueError(f"{min(unknown)!r} is in no input of {self.data}")
        lengths = set(map(len, given))
        if isinstance(words, str) or not min(lengths, default=0) or not (self.form.mixed or len(lengths) == 1):
            raise ValueError("give a list of words" if self.form.mixed else "give a list of words, all of one length")
        width = max(*lengths, self.length if self.form.mixed else 0)
        return np.array([[self.token_of[tidy[x]] for x in word] + [PAD] * (width - len(word)) for word in given])

    def uniform(self, random: np.random.RandomState) -> Iterator[Tokens]:
        """Yield each row once, in chunks and in a random order."""
        order = random.permutation(self.count)
        for first in range(0, self.count, LISTED_CHUNK):
            yield self.tokens[self.data.rows.inputs[order[first : first + LISTED_CHUNK]]]


AnyWords = Words | ListedWords


def _spellings(spec: TaskSpec) -> list[list[str]]:
    """List the ways to write all elements: by their names without brackets, and a group's by their indices too."""
    names = [str(element).strip("[]") for element in elements_of(spec)]
    return [names] if spec.p or spec.table else [names, counting(0, spec.n)]


def _spelling_of(spec: TaskSpec, symbols: Iterable[str]) -> list[str]:
    given = {symbol.strip("[]") for symbol in symbols}
    return max(_spellings(spec), key=lambda spelling: len(given.intersection(spelling)))


def _translation(symbols: Iterable[str], known: Sequence[str]) -> Translation:
    """Give each symbol its place among the known ones, with or without brackets, or else LEFT_OUT."""
    index = {name: i for i, name in enumerate(known)}
    return np.array([*(index.get(x, index.get(x.strip("[]"), LEFT_OUT)) for x in symbols), PAD], SYMBOL)


@lru_cache(maxsize=16)
def _other_symbols(spec: TaskSpec, data: UserData, input_only: tuple[str, ...]) -> list[str]:
    """List the tokens after a given group's elements: the numbers from a modulus on, and fillers and operators."""
    if not (spec.group or spec.p):
        return []
    beyond = counting(spec.p, data.largest + 1 - spec.p) if spec.p else []
    taken = set(beyond).union(*_spellings(spec))
    return beyond + [symbol for symbol in input_only if symbol.strip("[]") not in taken]


def _known_symbols(spec: TaskSpec, data: UserData) -> list[str]:
    """List what each token stands for, in a file whose group is given."""
    return _spelling_of(spec, data.rows.symbols.tolist()) + _other_symbols(spec, data, tuple(data.input_only))


@lru_cache(maxsize=4)
def _tokens(spec: TaskSpec, data: UserData) -> Translation:
    rows = data.rows
    if not (spec.group or spec.p):
        # A search needs a square, so there a symbol of the inputs alone gets the token of a class that is in none.
        others = np.flatnonzero(~rows.in_inputs) if spec.searched else np.arange(data.classes, data.vocabulary)
        return np.array([*range(data.classes), *others[: data.vocabulary - data.classes], PAD], SYMBOL)
    known = _known_symbols(spec, data)
    tokens = _translation(rows.symbols.tolist(), known)
    if (unknown := _unknown(data, tokens, spec.n)).any():
        residues = "units" if spec.on_units else "residues"
        elements = f"elements of {spec.group}" if spec.group else f"{residues} mod {spec.p}"
        problem = f"{rows.place_of_first(unknown)}; the {elements} are {known[0]} to {known[spec.n - 1]}"
        raise SettingError("data", f"{data}: {problem}")
    if spec.group and not (spec.searched or data.operators or _are_mostly_products(rows, tokens, labels_of(spec))):
        problem = f"most targets of {data} are not the products of their inputs in {spec.group}"
        remedy = f"if it numbers the elements in another way, give --structure={FOUND} in the place of --group"
        raise SettingError("group", f"{problem}; {remedy}")
    return tokens


def _unknown(data: UserData, tokens: Translation, n: int) -> np.ndarray:
    """Mark a file's symbols that have no token, or that are targets and no classes."""
    is_target = np.arange(data.vocabulary) < data.classes
    return (tokens[:-1] == LEFT_OUT) | (is_target & (tokens[:-1] >= n))


def _are_mostly_products(rows: Rows, tokens: Translation, table: Table) -> bool:
    """Say whether most targets are the products of their inputs' elements in either order, which has the same modes."""
    checked = np.linspace(0, len(rows.inputs), CHECKED_ROWS, endpoint=False).astype(int)
    terms = tokens[rows.inputs[checked]]
    terms[(terms == PAD) | (terms >= len(table))] = Group(table, np.arange(len(table))).identity
    answers = tokens[rows.targets[checked, -1]]
    return any((product(table, each) == answers).mean() > 0.5 for each in (terms, terms[:, ::-1]))


def translate_test(words: AnyWords, test: UserData) -> Translation:
    """Give a test file's symbols the run's tokens. Refuse an input or a target that the run does not have."""
    spec, symbols = words.spec, test.rows.symbols.tolist()
    if isinstance(words, Words):
        tokens = _translation(symbols, [*_spelling_of(spec, symbols), *words.operations])
        taken = np.append(words.terms, list(words.operators.values()))
    else:
        own = words.data.rows
        if spec.group or spec.p:
            tokens = _translation(symbols, _known_symbols(spec, words.data))
        else:
            tokens = np.array([*(words.token_of.get(symbol, LEFT_OUT) for symbol in symbols), PAD], SYMBOL)
        taken = words.tokens[:-1][own.in_inputs]
    rows = test.rows
    strangers = {
        "input": rows.in_inputs & ~np.isin(tokens[:-1], taken),
        "target": _unknown(test, tokens, spec.n),
    }
    for column, unknown in strangers.items():
        if unknown.any():
            problem = f"{rows.place_of_first(unknown)}, which is in no {column} of {spec.title}"
            raise SettingError("test_data", f"{test}: {problem}")
    return tokens


def check_symbols(words: AnyWords | None, test: UserData | None) -> None:
    """Refuse files whose symbols do not fit the group that is given, or each other, if their rows are at hand."""
    if isinstance(words, ListedWords):
        if not words.data.load():
            return
        _tokens(words.spec, words.data)
    if words and test and test.load():
        translate_test(words, test)


@lru_cache(maxsize=64)
def _named_terms(spec: TaskSpec, names: tuple[str, ...]) -> tuple[int, ...]:
    known = _spelling_of(spec, names)
    tokens = _translation(names, known)[:-1].tolist()
    if LEFT_OUT in tokens:
        problem = f"{names[tokens.index(LEFT_OUT)]} is no element of {spec.title}"
        raise SettingError("terms", f"{problem}, whose elements are {known[0]} to {known[-1]}")
    return tuple(sorted(set(tokens)))


def words_of(spec: TaskSpec, settings: Mapping[str, Any]) -> AnyWords | None:
    """Return the words that a run's settings ask for, or None for the task's table."""
    length, operations = settings["length"], settings["operations"]
    if spec.data:
        return ListedWords(spec, spec.data)
    if not (length or operations):
        return Words(spec, spec.operands) if spec.operands > 2 else None
    if not spec.is_product or (spec.table and not length):
        problem = f"it needs a group's product, such as add, mul or S5, and {spec.title} is none"
        if not length:
            raise SettingError("operations", f"{problem}; the task only names their elements and their modes")
        raise SettingError("length", f"{problem}; a formula has its operands written out, as in a-b-c")
    if not length:
        return Words(spec, 3, operations=operations)
    only = _named_terms(spec, settings["terms"]) if settings["terms"] else ()
    if settings["generators"] and not only:
        only = random_generators(spec, settings["generators"])
    return Words(spec, length, length if settings["answers"] == "all" else 1, settings["min_length"], only)
