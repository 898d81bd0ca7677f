"""Matrices with U_a V_b ≈ W_c for the triples (a, b, c), and the finite group that they represent.

Degree 1 has complex phases. A higher one has real orthogonal matrices, which include the unitary
ones of half that degree. The three families are separate, so the symbols' names do not matter.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int
from scipy.spatial import KDTree

from canonrep_jax.tasks.groups import Group, is_group
from canonrep_jax.tasks.hidden_group import UNKNOWN, Triples

Messages = list[Inexact[Array, "triples d d"]]  # from each triple to its a, to its b and to its c
Cosets = Int[Array, "3 n"]
Matrices = Inexact[np.ndarray, "3 n d d"]  # U, V and W

ROUNDS, ROUNDS_PER_LOOK, ROUNDS_PER_CALL = 500, 100, 20
STEP = 0.25  # the share of a message that a round renews; with much more, they oscillate
SHRINK = 0.5  # how much a large message is held back
WORK = 2**18  # the numbers in a round's messages to one family: triples · d² · starts
POLISH_ROUNDS = 100
PRODUCTS_PER_CLASS = 32  # that are drawn to see which matrices recur


def _times(A: Inexact[Array, "batch d d"], B: Inexact[Array, "batch d d"]) -> Inexact[Array, "batch d d"]:
    """Multiply matrices by hand, which keeps the starts innermost and beats a batched product."""
    return jnp.asarray(sum(A[:, :, k, None] * B[:, None, k] for k in range(A.shape[1])))


def _beliefs(triples: Array, cosets: Cosets, messages: Messages) -> list[Inexact[Array, "n d d"]]:
    """Sum each symbol's messages, less their coset's mean, so as not to find what is known again."""
    n = cosets.shape[1]
    beliefs = []
    for symbols, coset, told in zip(triples, cosets, messages, strict=True):
        total = jax.ops.segment_sum(told, symbols, n)
        sizes = jnp.bincount(coset, length=n)[coset].astype(total.dtype)
        beliefs.append(total - jax.ops.segment_sum(total, coset, n)[coset] / sizes[:, None, None])
    return beliefs


def _round(triples: Array, cosets: Cosets, messages: Messages) -> Messages:
    """Pass the messages once. A triple tells each symbol what its other two symbols imply."""

    def scaled(x: Inexact[Array, "triples d d"]) -> Inexact[Array, "triples d d"]:
        size = (x * x.conj()).real.sum(axis=(1, 2)) / x.shape[1]
        return x * jax.lax.rsqrt(size.mean() + SHRINK * size + 1e-30).astype(x.dtype)[:, None, None]

    parts = zip(_beliefs(triples, cosets, messages), triples, messages, strict=True)
    U, V, W = (scaled(belief[symbols] - told) for belief, symbols, told in parts)
    implied = _times(W, V.mT.conj()), _times(U.mT.conj(), W), _times(U, V)
    return [old + STEP * (new - old) for old, new in zip(messages, implied, strict=True)]


@jax.jit
@partial(jax.vmap, in_axes=(None, None, -1), out_axes=(-1, 0))
def _rounds(triples: Array, cosets: Cosets, messages: Messages) -> tuple[Messages, Inexact[Array, "3 n d d"]]:
    messages = jax.lax.fori_loop(0, ROUNDS_PER_CALL, lambda _, x: _round(triples, cosets, x), messages)
    return messages, jnp.stack(_beliefs(triples, cosets, messages))


def num_starts(triples: int, degree: int) -> int:
    """Return the most starts that `WORK` allows, as a power of two from 4 to 64."""
    return 2 ** int(np.clip(np.log2(WORK / (triples * degree**2)), 2, 6))


def beliefs(
    triples: Triples,
    cosets: Int[np.ndarray, "3 n"],
    degree: int,
    random: np.random.RandomState,
    poll: Callable[[float], None],
) -> Iterator[Inexact[np.ndarray, "starts 3 n d d"]]:
    """Pass messages from random starts, and yield the beliefs now and then."""
    shape = (3, triples.shape[1], degree, degree, num_starts(triples.shape[1], degree))
    start = random.standard_normal(shape).astype(np.float32)
    if degree == 1:
        start = (start + 1j * random.standard_normal(shape)).astype(np.complex64)
    *given, messages = jax.device_put((triples.astype(np.int32), cosets.astype(np.int32), list(start)))
    for done in range(ROUNDS_PER_CALL, ROUNDS + 1, ROUNDS_PER_CALL):
        messages, believed = jax.block_until_ready(_rounds(*given, messages))
        poll(done / ROUNDS)
        if done % ROUNDS_PER_LOOK == 0:
            yield np.asarray(believed)


class Quotient(NamedTuple):
    """A group, and an element for each symbol, such that a triple's first two multiply to its third.

    Until it is the table's whole group, several classes share an element.
    """

    group: Group
    elements: Int[np.ndarray, "3 n"]  # UNKNOWN for a symbol that no triple has

    def holds(self, triples: Triples) -> np.ndarray:
        a, b, c = np.take_along_axis(self.elements, triples, axis=1)
        return (self.group.table[a, b] == c) & (np.minimum(a, b) != UNKNOWN)


def unitary(matrices: Inexact[np.ndarray, "*batch d d"]) -> Inexact[np.ndarray, "*batch d d"]:
    """Return the nearest unitary matrices, by a polar decomposition."""
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def misfit(matrices: Matrices, triples: Triples) -> Float[np.ndarray, " triples"]:
    """Return ‖U_a V_b − W_c‖² / d, which is 0 where a triple holds, and about 2 at random."""
    U, V, W = (family[symbols] for family, symbols in zip(matrices, triples, strict=True))
    return np.square(np.abs(U @ V - W)).sum(axis=(1, 2)) / W.shape[1]


def polished(matrices: Matrices, triples: Triples) -> Matrices:
    """Set each family in turn to what the other two imply, until they agree.

    Triples that stay far off count less and less, so that wrong labels leave no trace.
    """
    matrices = matrices.astype(np.result_type(matrices, float))
    a, b, c = triples
    U, V, W = matrices
    implied = (lambda: W[c] @ V[b].mT.conj(), lambda: U[a].mT.conj() @ W[c], lambda: U[a] @ V[b])
    for tolerated in np.geomspace(8, (2 / len(W)) ** 2, POLISH_ROUNDS):
        weights = np.square(tolerated / (tolerated + misfit(matrices, triples)))[:, None, None]
        for family, symbols, imply in zip(matrices, triples, implied, strict=True):
            total = np.zeros_like(family)
            np.add.at(total, symbols, weights * imply())
            family[:] = unitary(total)
    return matrices


def direct_sum(first: Matrices, second: Matrices) -> Matrices:
    corner = np.zeros((*first.shape[:3], second.shape[3]))
    return np.block([[first, corner], [corner.mT, second]])


def _points(matrices: Inexact[np.ndarray, "*batch d d"]) -> Float[np.ndarray, "*batch coordinates"]:
    return np.ascontiguousarray(matrices, complex).reshape(*matrices.shape[:-2], -1).view(float)


def _recurring(points: Float[np.ndarray, "points coordinates"], n: int) -> list[int]:
    """Pick one point of each cluster, largest first. A stray symbol's products make no cluster."""
    tree = KDTree(points)
    radius = 2 / n
    _, first, same = np.unique(points.round(6), axis=0, return_index=True, return_inverse=True)
    counts = tree.query_ball_point(points[first], radius, return_length=True)[same]
    counts[counts < max(counts.max() / 5, PRODUCTS_PER_CLASS / 4)] = 0
    chosen: list[int] = []
    while counts.any() and len(chosen) <= n:
        chosen.append(int(counts.argmax()))
        counts[tree.query_ball_point(points[chosen[-1]], 1.5 * radius)] = 0
    return chosen


def quotient_of(matrices: Matrices, triples: Triples, random: np.random.RandomState) -> Quotient | None:
    """Read off the group that the products U_a V_b generate, if it has at most n elements."""
    U, V, W = matrices
    n = len(U)
    a, b = (random.choice(symbols, PRODUCTS_PER_CLASS * n) for symbols in triples[:2])
    products = U[a] @ V[b]
    if not 0 < len(common := _recurring(_points(products), n)) <= n:
        return None
    back = products[common[0]].mT.conj()
    x, y = products[random.choice(common, (2, len(products)))]
    products = x @ back @ y  # among which a value that is rare in the table is as common as any
    if not 0 < len(values := products[_recurring(_points(products), n)]) <= n:
        return None
    tree = KDTree(_points(values))
    table = np.array([tree.query(_points(x @ back @ values))[1] for x in values])
    if not is_group(table):
        return None
    elements = tree.query(_points(np.stack([U @ V[b[common[0]]], U[a[common[0]]] @ V, W])))[1]
    return voted(Quotient(Group(table, np.arange(len(table))), elements), triples)


def voted(quotient: Quotient, triples: Triples) -> Quotient:
    """Give each symbol the element that most of its triples imply. In a tie it keeps its own."""
    group = quotient.group
    elements = quotient.elements.copy()
    table, inverse = group.table, group.inverses
    for family in (0, 1, 2) * 3:
        a, b, c = own = np.take_along_axis(elements, triples, axis=1)
        implied = (table[c, inverse[b]], table[inverse[a], c], table[a, b])[family]
        votes = np.zeros((elements.shape[1], group.n))
        np.add.at(votes, (triples[family], implied), (np.delete(own, family, axis=0) != UNKNOWN).all(axis=0))
        keeping = np.arange(group.n) == elements[family][:, None]
        elements[family] = np.where(votes.any(axis=1), (votes + keeping / 2).argmax(axis=1), UNKNOWN)
    return Quotient(group, elements)
