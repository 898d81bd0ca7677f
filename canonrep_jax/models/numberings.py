"""Which of a foreign model's tokens are a task's elements, and which sequence it takes. Its arrays do not tell."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.spec import TaskSpec

Tokens = tuple[int | str, ...]  # "a", "b" and the numbers of the other tokens

SHAPES = ("ab", "ab.", "a.b.", "a.b", ".ab", ".ab.", ".a.b.")  # of a sequence, with a dot for each other token
MOST_SPARE = 3  # tokens that are tried in those places, besides the vocabulary's last


class Sizes(NamedTuple):
    inputs: int
    outputs: int
    positions: int


class Numbering(NamedTuple):
    elements: tuple[int, ...]  # their tokens
    classes: tuple[int, ...]  # their columns in the logits
    sequence: Tokens

    def __str__(self) -> str:
        return f"the tokens {','.join(map(str, self.sequence))} (elements {self.elements[0]} to {self.elements[-1]})"


def token_sequence(value: Any) -> Tokens:
    """
    >>> token_sequence("A, b, 113")
    ('a', 'b', 113)
    """
    items = parsing.comma_list(value) if isinstance(value, str) else value
    words = [str(item).strip().lower() for item in items]
    if (words.count("a"), words.count("b")) != (1, 1):
        raise ValueError("it must have a and b once each, and the numbers of any other tokens, as in a,b,113")
    return tuple(word if word in ("a", "b") else parsing.integer(0)(word) for word in words)


def _residues(spec: TaskSpec) -> np.ndarray:
    return spec.residues if spec.on_units else np.arange(spec.n)


def _numbering(elements: np.ndarray, sequence: Sequence[int | str], outputs: int, offset: int = 0) -> Numbering:
    """The columns are numbered as the tokens are, if there are enough of them."""
    classes = next(x for x in (elements + offset, elements, np.arange(len(elements))) if x[-1] < outputs)
    return Numbering(tuple((elements + offset).tolist()), tuple(classes.tolist()), tuple(sequence))


def usual(spec: TaskSpec, sizes: Sizes, tokens: Tokens | None) -> Numbering:
    """A residue is its own token, if the vocabulary has room for that. The other tokens come after the elements."""
    n, residues = spec.n, _residues(spec)
    modulus = int(residues[-1]) + 1
    if tokens is not None and len(tokens) > sizes.positions:
        raise SettingError("tokens", f"these are {len(tokens)}, and the model has {sizes.positions} positions")
    if tokens is None and sizes.positions < 2:
        raise SettingError("weights", "it has a single position, where a and b need two")
    given = {token for token in tokens or () if isinstance(token, int)}
    others = len(given) if tokens else sizes.positions - 2 if sizes.positions <= 4 else 0
    by_residue = sizes.inputs >= modulus + others and not (n < modulus and n in given)
    first = modulus if by_residue else n
    if sizes.inputs < (needed := max(first + others, max(given, default=0) + 1)):
        problem = f"its vocabulary of {sizes.inputs} is too small for the task, which needs {needed} tokens"
        raise SettingError("weights", f"{problem}; check task= and p=")
    if sizes.outputs < n:
        raise SettingError(
            "weights", f"its output vocabulary of {sizes.outputs} is too small for the task's {n} classes"
        )
    sequences: list[Tokens] = [("a", "b"), ("a", "b", first), ("a", first, "b", first + 1)]
    return _numbering(residues if by_residue else np.arange(n), tokens or sequences[others], sizes.outputs)


def _sequences(spare: list[int], positions: int) -> Iterator[Tokens]:
    """The longest first. An operator may share its token with =."""
    tried = sorted({*spare[:MOST_SPARE], *spare[-1:]})
    for shape in sorted((x for x in SHAPES if len(x) <= positions), key=len, reverse=True):
        count = shape.count(".")
        for chosen in itertools.permutations(tried, count) if count > 2 else itertools.product(tried, repeat=count):
            others = iter(chosen)
            yield tuple(next(others) if place == "." else place for place in shape)


def likely(spec: TaskSpec, sizes: Sizes, tokens: Tokens | None) -> list[Numbering]:
    """The elements by their residues or counted from 0, and before the other tokens or after them."""
    found = []
    for elements in (_residues(spec), np.arange(spec.n)) if sizes.outputs >= spec.n else ():
        room = sizes.inputs - 1 - int(elements[-1])
        for offset in (0, room) if room >= 0 else ():
            spare = np.setdiff1d(np.arange(sizes.inputs), elements + offset).tolist()
            for sequence in [tokens] if tokens else _sequences(spare, sizes.positions):
                if {*sequence} <= {"a", "b", *spare}:
                    found.append(_numbering(elements, sequence, sizes.outputs, offset))
    return list(dict.fromkeys(found))
