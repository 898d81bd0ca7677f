"""The search for a group: representations of rising degree, each kept if it predicts unseen triples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.random import RandomState
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom

from canonrep_jax.tasks import message_passing
from canonrep_jax.tasks.groups import Group
from canonrep_jax.tasks.hidden_group import UNKNOWN, Finding, Structure, Triples
from canonrep_jax.tasks.message_passing import Matrices, Quotient, misfit, voted

MAX_DEGREE = 6
PROMISING = 1.5  # a start's mean misfit on the reserved triples, under which it is worth polishing
SURE = 0.85  # the share of a quotient's hits that a larger one must keep, if higher degrees are to build on it
LEAST_ACCURACY = 0.6  # on the reserved triples; a cyclic group explains half of a dihedral one's table
BY_LUCK = 1e-4  # the most that the reserved triples' score may have as its probability under guessing
EQUATIONS = 0  # in place of a degree: degree 1, solved exactly

Poll = Callable[[float], None]  # takes the share of the search that is done, and raises to abandon it


def solutions(triples: Triples, n: int) -> Int[np.ndarray, "generators 3 n"]:
    """Find generators of the solutions of x_a + y_b = z_c mod n, by Euclid's algorithm.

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


class Representation(NamedTuple):
    """The direct sum of the representations that have been kept."""

    matrices: Matrices
    quotient: Quotient
    degree: int  # the highest among them
    sure: bool = True


def degrees_for(*orders: int) -> list[int]:
    """List the degrees that a real irrep of a group of one of these orders can have."""
    return [d for d in range(1, MAX_DEGREE + 1) if any(2 * n % d == 0 and d * d <= 2 * n for n in orders)]


def set_aside(triples: Triples, n: int, random: RandomState) -> tuple[Triples, Triples]:
    """Pick up to 4·n^1.5 triples to fit, and a tenth (up to a quarter of very few) to reserve."""
    count = triples.shape[1]
    shuffled = triples[:, random.permutation(count)]
    reserved = max(round(count / 10), min(round(count / 4), 20))
    return shuffled[:, reserved : reserved + int(4 * n**1.5)], shuffled[:, :reserved]


def _candidates(
    fitted: Triples, reserved: Triples, known: Quotient, degree: int, random: RandomState, poll: Poll
) -> Iterator[Matrices]:
    """Yield representations of one degree that may hold on the triples.

    The equations need hardly more triples than there are symbols, far fewer than the messages do.
    But one wrong label can leave them with only the constant solution.
    """
    n = known.elements.shape[1]
    if degree == EQUATIONS:
        generators = solutions(fitted, n)
        for factors in random.randint(n, size=(4 + n.bit_length(), len(generators))):
            poll(0)
            exponents = np.tensordot(factors, generators, 1) % n
            yield np.exp(2j * np.pi * exponents / n)[..., None, None]
        return
    cosets = known.elements % n  # the unknown symbols are one more coset
    for starts in message_passing.beliefs(fitted, cosets, degree, random, poll):
        best = min(message_passing.unitary(starts), key=lambda start: misfit(start, fitted).mean())
        if misfit(best, reserved).mean() < PROMISING:
            yield message_passing.polished(best, fitted)


def _larger(
    known: Representation, fitted: Triples, reserved: Triples, degree: int, random: RandomState, poll: Poll
) -> Iterator[Representation]:
    """Yield ever larger sums, each with one more representation that splits the classes evenly.

    Each must keep more of the reserved triples than halfway from a guess's share to all.
    """
    for candidate in _candidates(fitted, reserved, known.quotient, degree, random, poll):
        matrices = message_passing.direct_sum(known.matrices, candidate)
        if not (new := message_passing.quotient_of(matrices, fitted, random)):
            continue
        before, after = (np.square(np.bincount(x.elements[2, fitted[2]] + 1)).sum() for x in (known.quotient, new))
        kept = new.holds(reserved).sum() / max(known.quotient.holds(reserved).sum(), 1)
        if after / before < 0.6 and kept > (1 + after / before) / 2:
            known = Representation(matrices, new, max(degree, 1), known.sure and kept > SURE)
            yield known
            if degree != EQUATIONS:  # the messages start again, away from what is now known
                yield from _larger(known, fitted, reserved, degree, random, poll)
                return


def _by_elimination(chosen: Int[np.ndarray, " symbols"], choices: int) -> Int[np.ndarray, " symbols"]:
    """Give the only choice that is left over to the only symbol that has none, if there are such."""
    left = np.setdiff1d(np.arange(choices), chosen)
    return np.where(chosen == UNKNOWN, left[0], chosen) if len(left) == (chosen == UNKNOWN).sum() == 1 else chosen


def structure_of(quotient: Quotient, triples: Triples) -> Structure:
    """Match each element to one class, so that most triples hold.

    An operand has no element if hardly any of its triples agree on one, as for the 0 in a table of products.
    """
    group = quotient.group
    n = quotient.elements.shape[1]
    counts = np.array([np.bincount(x, minlength=n) for x in triples[:2]])
    agreeing = np.array([np.bincount(x, quotient.holds(triples), n) for x in triples[:2]])
    stray = (counts > 1) & (agreeing < np.maximum(2, counts / 3))
    rows, columns = (_by_elimination(x, group.n) for x in np.where(stray, UNKNOWN, quotient.elements[:2]))
    a, b = rows[triples[0]], columns[triples[1]]
    votes = np.zeros((group.n, n))
    np.add.at(votes, (group.table[a, b], triples[2]), np.minimum(a, b) != UNKNOWN)
    elements, classes = linear_sum_assignment(votes, maximize=True)
    return Structure(group, rows, columns, _by_elimination(np.where(votes[elements, classes], classes, UNKNOWN), n))


def _correct(quotient: Quotient, fitted: Triples, tested: Triples) -> int:
    return int((structure_of(quotient, fitted).completed()[tested[0], tested[1]] == tested[2]).sum())


def _best_fit(fitted: Triples, reserved: Triples, n: int, random: RandomState, poll: Poll) -> Representation:
    """Find the best group. The search goes past one that only mostly holds, as a near miss does."""
    trivial = voted(Quotient(Group(np.zeros((1, 1), int), np.arange(1)), np.zeros((3, n), int)), fitted)
    seen = [Representation(np.zeros((3, n, 0, 0)), trivial, 0)]
    answers = len(np.unique(fitted[2]))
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
    """Look for a group behind triples of symbols from 0 to n - 1, with the seed's random choices."""
    random = RandomState([seed, 2])
    fitted, reserved = set_aside(triples, n, random)
    count = reserved.shape[1]
    commonest = np.bincount(triples[2]).max() / triples.shape[1]
    if commonest**count >= BY_LUCK:  # not even a perfect score would convince
        return Finding(None, 1, 0, count, 0)
    _, quotient, degree, _ = _best_fit(fitted, reserved, n, random, poll)
    correct = _correct(quotient, fitted, reserved)
    # A quotient that leaves two classes to each element is right half of the times that it holds.
    enough = correct > max(LEAST_ACCURACY * count, 0.75 * quotient.holds(reserved).sum())
    accepted = enough and binom.sf(correct - 1, count, commonest) < BY_LUCK
    structure = structure_of(voted(quotient, triples), triples) if accepted else None
    return Finding(structure, quotient.group.n, degree, count, correct)
