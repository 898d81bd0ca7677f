"""The search for a group: representations of rising degree, each kept only if it predicts unseen triples.

This needs hardly more triples than there are symbols, far fewer than the messages do. But one wrong label can leave it
with only the constant solution.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Int
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom

from canonrep_jax.tasks import message_passing
from canonrep_jax.tasks.groups import Group
from canonrep_jax.tasks.hidden_group import UNKNOWN, Finding, Structure, Triples
from canonrep_jax.tasks.message_passing import (
    Matrices,
    Quotient,
    direct_sum,
    misfit,
    polished,
    quotient_of,
    unitary,
    voted,
)

Phases = Complex[np.ndarray, "count 3 n 1 1"]


def solutions(triples: Triples, n: int) -> Int[np.ndarray, "generators 3 n"]:
    """Every solution is a sum of these. Since n need not be prime, Euclid's algorithm stands in for division.

    >>> x, y, z = solutions(np.array([[0, 1], [0, 1], [1, 1]]), 4).sum(axis=0)
    >>> bool((x[0] + y[0] - z[1]) % 4 == (x[1] + y[1] - z[1]) % 4 == 0)
    True
    """
    generators = np.eye(3 * n, dtype=np.int32)
    for a, b, c in triples.T:
        errors = (generators[:, a] + generators[:, n + b] - generators[:, 2 * n + c]) % n
        while len(wrong := np.flatnonzero(errors)) > 1:
            pivot = wrong[errors[wrong].argmin()]
            others = wrong[wrong != pivot]
            times, errors[others] = np.divmod(errors[others], errors[pivot])
            generators[others] = (generators[others] - times[:, None] * generators[pivot]) % n
        for last in wrong:
            generators[last] = generators[last] * (n // np.gcd(errors[last], n)) % n
            generators = generators[generators.any(axis=1)]
    return generators.reshape(-1, 3, n)


def exact_phases(triples: Triples, n: int, count: int, random: np.random.RandomState) -> Phases:
    """Some solutions, drawn evenly from all."""
    generators = solutions(triples, n)
    exponents = np.tensordot(random.randint(n, size=(count, len(generators))), generators, 1)
    return np.exp(2j * np.pi * (exponents % n) / n)[..., None, None]


MAX_DEGREE = 6
PROMISING = 1.5  # a start's mean misfit on the reserved triples, under which it is worth polishing
SURE = 0.85  # the share of a quotient's hits that a larger one must keep, if higher degrees are to build on it
LEAST_ACCURACY = 0.6  # on the reserved triples; a cyclic group explains half of a dihedral one's table
BY_LUCK = 1e-4  # the most that the reserved triples' score may have as its probability under guessing
EQUATIONS = 0  # in place of a degree: degree 1, solved exactly

Poll = Callable[[float], None]  # takes the share of the search that is done, and raises to abandon it


class Representation(NamedTuple):
    """The direct sum of all that have been kept."""

    matrices: Matrices
    quotient: Quotient
    degree: int  # the highest among them
    sure: bool = True


def degrees_for(*orders: int) -> list[int]:
    """Those that a real irrep of a group of one of these orders can have."""
    return [d for d in range(1, MAX_DEGREE + 1) if any(2 * n % d == 0 and d * d <= 2 * n for n in orders)]


def set_aside(triples: Triples, n: int, random: np.random.RandomState) -> tuple[Triples, Triples]:
    """Those to fit, and those to reserve: a tenth, or up to a quarter of very few. Past 4·n^1.5, more do not help."""
    shuffled = triples[:, random.permutation(count := triples.shape[1])]
    reserved = max(round(count / 10), min(round(count / 4), 20))
    return shuffled[:, reserved : reserved + int(4 * n**1.5)], shuffled[:, :reserved]


def _candidates(
    fitted: Triples, reserved: Triples, known: Quotient, degree: int, random: np.random.RandomState, poll: Poll
) -> Iterator[Matrices]:
    n = known.elements.shape[1]
    if degree == EQUATIONS:
        for phases in exact_phases(fitted, n, 4 + n.bit_length(), random):
            poll(0)
            yield phases
        return
    for starts in message_passing.beliefs(
        fitted, known.elements % n, degree, random, poll
    ):  # the unknown are one more coset
        best = min(unitary(starts), key=lambda start: misfit(start, fitted).mean())
        if misfit(best, reserved).mean() < PROMISING:
            yield polished(best, fitted)


def _larger(
    known: Representation, fitted: Triples, reserved: Triples, degree: int, random: np.random.RandomState, poll: Poll
) -> Iterator[Representation]:
    """Each adds a representation of this degree that splits the last one's classes evenly, so the group doubles.

    Of the reserved triples that the last one holds on, it must keep nearer to all than to a guess's share.
    """
    for candidate in _candidates(fitted, reserved, known.quotient, degree, random, poll):
        if not (new := quotient_of(matrices := direct_sum(known.matrices, candidate), fitted, random)):
            continue
        before, after = (np.square(np.bincount(x.elements[2, fitted[2]] + 1)).sum() for x in (known.quotient, new))
        kept = new.holds(reserved).sum() / max(known.quotient.holds(reserved).sum(), 1)
        if after / before < 0.6 and kept > (1 + after / before) / 2:
            yield (known := Representation(matrices, new, max(degree, 1), known.sure and kept > SURE))
            if degree != EQUATIONS:  # the messages start again, away from what is now known
                yield from _larger(known, fitted, reserved, degree, random, poll)
                return


def _by_elimination(chosen: Int[np.ndarray, " symbols"], choices: int) -> Int[np.ndarray, " symbols"]:
    """If one symbol alone has nothing, and one choice alone is left over, they belong together."""
    left = np.setdiff1d(np.arange(choices), chosen)
    return np.where(chosen == UNKNOWN, left[0], chosen) if len(left) == (chosen == UNKNOWN).sum() == 1 else chosen


def structure_of(quotient: Quotient, triples: Triples) -> Structure:
    """Each element stands for one class, matched so that most triples hold.

    An operand has no element if hardly any of its triples agree on one, as for the 0 in a table of products.
    """
    group, n, holds = quotient.group, quotient.elements.shape[1], quotient.holds(triples)
    agreeing, counts = (np.array([np.bincount(x, weights, n) for x in triples[:2]]) for weights in (holds, None))
    stray = (counts > 1) & (agreeing < np.maximum(2, counts / 3))
    rows, columns = (_by_elimination(x, group.n) for x in np.where(stray, UNKNOWN, quotient.elements[:2]))
    a, b, votes = rows[triples[0]], columns[triples[1]], np.zeros((group.n, n))
    np.add.at(votes, (group.table[a, b], triples[2]), np.minimum(a, b) != UNKNOWN)
    elements, classes = linear_sum_assignment(votes, maximize=True)
    return Structure(group, rows, columns, _by_elimination(np.where(votes[elements, classes], classes, UNKNOWN), n))


def _correct(quotient: Quotient, fitted: Triples, tested: Triples) -> int:
    return int((structure_of(quotient, fitted).completed()[tested[0], tested[1]] == tested[2]).sum())


def _best_fit(fitted: Triples, reserved: Triples, n: int, random: np.random.RandomState, poll: Poll) -> Representation:
    """A group that holds only mostly may be the table's under noise, or a near miss. So the search goes on past it."""
    trivial = voted(Quotient(Group(np.zeros((1, 1), int), np.arange(1)), np.zeros((3, n), int)), fitted)
    seen, answers = [Representation(np.zeros((3, n, 0, 0)), trivial, 0)], len(np.unique(fitted[2]))
    stages = [EQUATIONS, *degrees_for(n, answers)]

    def progress(stage: int, share: float) -> None:
        poll((stage + share) / len(stages))

    def whole(found: Representation) -> bool:
        return found.quotient.group.n >= answers or 2 * found.quotient.group.n > n

    for stage, degree in enumerate(stages):
        if whole(known := [each for each in seen if each.sure][-1]):
            break
        for found in _larger(known, fitted, reserved, degree, random, partial(progress, stage)):
            seen.append(found)
            if whole(found):
                break
    return max(seen, key=lambda each: _correct(each.quotient, fitted, fitted))


def search(triples: Triples, n: int, seed: int, poll: Poll = lambda _: None) -> Finding:
    """Look for a group behind these triples of symbols from 0 to n - 1. The seed decides what is reserved and tried."""
    random = np.random.RandomState([seed, 2])
    fitted, reserved = set_aside(triples, n, random)
    count, commonest = reserved.shape[1], np.bincount(triples[2]).max() / triples.shape[1]
    if commonest**count >= BY_LUCK:  # not even a perfect score would convince
        return Finding(None, 1, 0, count, 0)
    _, quotient, degree, _ = _best_fit(fitted, reserved, n, random, poll)
    correct = _correct(quotient, fitted, reserved)
    # A quotient that leaves two classes to each element is right half of the times that it holds.
    enough = correct > max(LEAST_ACCURACY * count, 0.75 * quotient.holds(reserved).sum())
    accepted = enough and binom.sf(correct - 1, count, commonest) < BY_LUCK
    structure = structure_of(voted(quotient, triples), triples) if accepted else None
    return Finding(structure, quotient.group.n, degree, count, correct)
