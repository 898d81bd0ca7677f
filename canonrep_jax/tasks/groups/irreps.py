"""The real irreducible representations (irreps) of a finite group, as subspaces of the logits."""

import itertools
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

KINDS = {1: "real", 0: "complex", -1: "quaternionic"}  # by the Frobenius-Schur indicator


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


@dataclass(frozen=True, eq=False)
class Irreps:
    """R^n, one axis per group element, split into one orthogonal component per real irrep.

    Irreps are numbered by `mode`. Mode 0 is the trivial irrep, the constant that softmax ignores. A complex irrep and
    its conjugate are one mode.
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
        """d = χ(e), over the complex numbers. A component has d² dimensions, or 2d² for a conjugate pair."""
        return np.sqrt(self.dims / np.where(self.indicators == 0, 2, 1)).round().astype(int)

    @cached_property
    def names(self) -> list[str]:
        """The degree and a letter, as in character tables. A cyclic group's modes have only their numbers."""
        letters: dict[int, Iterator[str]] = defaultdict(_letters)
        return [str(k) if self.cyclic else f"{d}{next(letters[d])}" for k, d in enumerate(self.degrees)]

    @cached_property
    def characters(self) -> Float[np.ndarray, "modes n"]:
        """The real part of χ(g) / χ(e), which for mode k of a cyclic group is cos(2πkg / n)."""
        projector_rows = self.sum_by_mode(self.basis * self.basis[self.identity]).T
        return projector_rows * (self.n / self.dims[:, None])

    @cached_property
    def abelian_cosets(self) -> Int[np.ndarray, " n"]:
        """Each element's image in G / [G, G], by its coset's first member. The irreps of degree 1 tell them apart."""
        if self.cyclic:
            return np.arange(self.n)
        waves = self.basis[:, self.degrees[self.column_mode] == 1]
        return np.argmax(waves @ waves.T > 0.5 / self.n, axis=1)

    def sum_by_mode(self, per_column: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch modes"]:
        return per_column @ np.eye(len(self.dims))[self.column_mode]

    def mask(self, modes: Iterable[int]) -> Bool[np.ndarray, " n"]:
        """The columns of the basis that span the given modes: the form that every subspace takes."""
        return np.isin(self.column_mode, list(modes))

    def is_faithful(self, modes: Iterable[int]) -> bool:
        """Whether the direct sum of these irreps tells every two elements apart."""
        distance_from_identity = (1 - self.characters[list(modes)]).sum(axis=0)
        return bool(np.count_nonzero(distance_from_identity > 1e-9) == self.n - 1)


def cyclic_irreps(exponents: Int[np.ndarray, " n"]) -> Irreps:
    """The real DFT of the cyclic group whose element i is the generator to the power `exponents[i]`.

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
