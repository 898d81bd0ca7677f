"""The real irreducible representations (irreps) of a finite group, as subspaces of the logits."""

import itertools
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.tasks.groups import Group

Columns = Float[np.ndarray, "n _"]
Matrices = Float[np.ndarray, "n size size"]

KINDS = {1: "real", 0: "complex", -1: "quaternionic"}  # by the Frobenius-Schur indicator


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


@dataclass(frozen=True, eq=False)
class Irreps:
    """R^n, one axis per group element, split into one orthogonal component per real irrep.

    Irreps are numbered by `mode`. Mode 0 is the trivial irrep, the constant that softmax ignores.
    A complex irrep and its conjugate are one mode.
    """

    basis: Float[np.ndarray, "n n"]  # orthonormal columns; a row per element
    column_mode: Int[np.ndarray, " n"]  # the component that each column lies in
    identity: int  # the row of the group's identity
    indicators: Int[np.ndarray, " modes"]  # see KINDS
    cyclic: bool = False  # and so mode k is the frequency k

    @property
    def n(self) -> int:
        return len(self.basis)

    @cached_property
    def dims(self) -> Int[np.ndarray, " modes"]:
        """The dimension of each component."""
        return np.bincount(self.column_mode)

    @cached_property
    def degrees(self) -> Int[np.ndarray, " modes"]:
        """Each mode's complex degree d. Its component has d² dimensions, or 2d² for a conjugate pair."""
        return np.sqrt(self.dims / np.where(self.indicators == 0, 2, 1)).round().astype(int)

    @cached_property
    def names(self) -> list[str]:
        """Each mode's degree and a letter, as in character tables, or a cyclic group's frequency."""
        if self.cyclic:
            return [str(k) for k in range(len(self.dims))]
        letters: dict[int, Iterator[str]] = defaultdict(_letters)
        return [f"{d}{next(letters[d])}" for d in self.degrees]

    @cached_property
    def characters(self) -> Float[np.ndarray, "modes n"]:
        """The real part of χ(g) / χ(e), which for mode k of a cyclic group is cos(2πkg / n)."""
        projector_rows = self.sum_by_mode(self.basis * self.basis[self.identity]).T
        return projector_rows * (self.n / self.dims[:, None])

    @cached_property
    def abelian_cosets(self) -> Int[np.ndarray, " n"]:
        """Each element's coset in G / [G, G], by its first member, as the irreps of degree 1 show it."""
        if self.cyclic:
            return np.arange(self.n)
        waves = self.basis[:, self.degrees[self.column_mode] == 1]
        return np.argmax(waves @ waves.T > 0.5 / self.n, axis=1)

    def sum_by_mode(self, per_column: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch modes"]:
        return per_column @ np.eye(len(self.dims))[self.column_mode]

    def mask(self, modes: Iterable[int]) -> Bool[np.ndarray, " n"]:
        """Pick out a subspace.

        Args:
            modes: The irreps' numbers.

        Returns:
            Which columns of `basis` span their components. Every subspace takes this form.
        """
        return np.isin(self.column_mode, list(modes))

    def is_faithful(self, modes: Iterable[int]) -> bool:
        """Test a sum of irreps for faithfulness (Proposition 4).

        Args:
            modes: The irreps' numbers.

        Returns:
            Whether their direct sum tells every two elements apart.
        """
        distance_from_identity = (1 - self.characters[list(modes)]).sum(axis=0)
        return bool(np.count_nonzero(distance_from_identity > 1e-9) == self.n - 1)


def cyclic_irreps(exponents: Int[np.ndarray, " n"]) -> Irreps:
    """Build the real DFT of the cyclic group whose element i is a generator to `exponents[i]`.

    Mode k is a cosine and a sine of frequency k, except that 0 and n/2 have no sine.

    >>> cyclic_irreps(np.arange(6)).dims.tolist()
    [1, 2, 2, 1]
    """
    n = len(exponents)
    column = np.arange(n)
    mode = (column + 1) // 2
    angle = 2 * np.pi * (np.outer(exponents, mode) % n) / n
    waves = np.where((column % 2 == 0) & (column > 0), np.sin(angle), np.cos(angle))
    indicators = 2 - np.bincount(mode)
    return Irreps(waves / np.linalg.norm(waves, axis=0), mode, int(np.argmin(exponents)), indicators, cyclic=True)


def isotypic_components(group: Group) -> list[Columns]:
    """Find an orthonormal basis of each real irrep's component of R^n, in no particular order.

    Convolving with a class function f multiplies each complex irrep's component by a number
    (Schur's lemma). If also f(g) = f(g⁻¹), the matrix is real and symmetric, and conjugate irreps
    get the same number. With f random no others do, so the eigenspaces are the components. There
    are as many as there are classes, up to inversion.
    """
    classes = np.minimum(group.conjugacy_classes, group.conjugacy_classes[group.inverses])
    f = np.random.RandomState(0).standard_normal(group.n)[classes]
    values, vectors = np.linalg.eigh(f[group.table[:, group.inverses]])
    widest_gaps = np.argsort(-np.diff(values))[: len(np.unique(classes)) - 1]
    return np.split(vectors, np.sort(widest_gaps) + 1, axis=1)


def fixed_basis(columns: Columns, probes: Columns) -> Columns:
    """Return the same basis of the columns' span, whichever one the eigensolver gave."""
    q, r = np.linalg.qr(columns.T @ probes[:, : columns.shape[1]])
    return columns @ (q * np.sign(np.diag(r)))


def real_irreps(group: Group) -> Irreps:
    """Find a group's irreps, by frequency if it is cyclic, else by degree and descending character.

    >>> from canonrep_jax.tasks.groups import named_group
    >>> real_irreps(named_group("alternating:5")).degrees.tolist()
    [1, 3, 3, 4, 5]
    """
    if (log := group.discrete_log()) is not None:
        return cyclic_irreps(log)
    probes = np.random.RandomState(1).standard_normal((group.n, group.n))
    components = [fixed_basis(columns, probes) for columns in isotypic_components(group)]
    rows = np.array([columns @ columns[group.identity] for columns in components])  # of the projectors
    characters = (rows / rows[:, [group.identity]]).round(7)
    indicators = np.sign(characters[:, np.diag(group.table)].mean(axis=1).round(4)).astype(int)
    dims = np.array([columns.shape[1] for columns in components])
    squared_degrees = dims // np.where(indicators == 0, 2, 1)
    order = np.lexsort([*-characters.T[::-1], squared_degrees])
    column_mode = np.repeat(np.arange(len(order)), dims[order])
    return Irreps(np.hstack([components[k] for k in order]), column_mode, group.identity, indicators[order])


def rotations(irreps: Irreps, mode: int) -> Matrices:
    """Return a cyclic group's irrep: rotations by 2πkt / n, or ±1 where there is no sine."""
    waves = irreps.basis[:, irreps.mask([mode])]
    cos, *sin = (waves / waves[irreps.identity, 0]).T
    return np.moveaxis(np.array([[cos, -sin[0]], [sin[0], cos]] if sin else [[cos]]), -1, 0)


def matrices(group: Group, irreps: Irreps, mode: int) -> Matrices:
    """Return any group's irrep. Its size is the degree if it is of real kind, and else twice that.

    Multiplying from the left permutes R^n, and acts on the irrep's component as several copies of the irrep. A random
    symmetric convolution from the right commutes with that, so each of its eigenspaces there is one copy.
    """
    random = np.random.RandomState(0)
    component = irreps.basis[:, irreps.mask([mode])]
    size = irreps.degrees[mode] * (1 if irreps.indicators[mode] == 1 else 2)
    f = random.standard_normal(group.n)
    convolution = (f + f[group.inverses])[group.table[group.inverses]]  # f(x⁻¹y)
    _, vectors = np.linalg.eigh(component.T @ convolution @ component)
    copy = fixed_basis(component @ vectors[:, -size:], random.standard_normal((group.n, size)))
    return np.array([copy[row].T @ copy for row in group.table])
