"""Tasks: modular arithmetic with its canonical decomposition (Proposition 3, Appendix B), and any other table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.formulas import LEFT_OUT
from canonrep_jax.tasks.groups import Group
from canonrep_jax.tasks.irreps import Irreps, Matrices, cyclic_irreps, matrices, real_irreps, rotations

# Per task: whether its group is the multiplicative one, and the sign of b's exponent.
OPERATIONS = {"add": (False, 1), "sub": (False, -1), "mul": (True, 1), "div": (True, -1)}


@dataclass(frozen=True, eq=False)
class Task:
    """All that training knows of a task. Operands and classes are indices from 0 to n - 1."""

    labels: Int[np.ndarray, "n n"]  # -1 for a pair that is left out
    irreps: Irreps  # of the group on the classes
    elements: np.ndarray  # [n]: what each index stands for, as a residue or a name
    conjugacy_classes: Int[np.ndarray, " n"]  # each index's class, by its first member
    modulus: int | None = None  # if the elements are residues
    aliases: Mapping[str, int] = field(default_factory=dict)  # modes that have a name of their own, such as sign
    group: Group | None = None  # on the classes; a cyclic one's irreps say it all
    tokens: Int[np.ndarray, "2 n"] | None = None  # as which each a and each b enters the model, if not as itself

    @property
    def n(self) -> int:
        return len(self.labels)

    @property
    def skips_zero(self) -> bool:
        return self.modulus == self.n + 1

    @property
    def structured(self) -> bool:
        """Whether there is a group on the classes. Without one, there are no modes."""
        return len(self.irreps.dims) > 1

    def irrep_matrices(self, mode: int | str) -> Matrices:
        """A real orthogonal matrix ρ(g) for each class g, with ρ(a)ρ(b) = ρ(a·b) in the group on the classes.

        A mode that is a complex irrep with its conjugate, or a quaternionic one, has matrices of twice its degree.

        >>> modular_task("add", 4).irrep_matrices(1)[1].round().astype(int).tolist()
        [[0, -1], [1, 0]]
        """
        if not self.structured:
            raise SettingError("mode", "this table is no group's, so it has no irreps")
        names = {name: k for k, name in enumerate(self.irreps.names)} | dict(self.aliases)
        number = parsing.integer(0, len(self.irreps.dims) - 1)
        k = parsing.named("mode", number, names.get(str(mode).strip().lower(), mode))
        return (
            matrices(self.group, self.irreps, k) if self.group and not self.irreps.cyclic else rotations(self.irreps, k)
        )


@dataclass(frozen=True, eq=False)
class CanonicalDecomposition:
    """Definition 1: f* is the quotient map π onto Z_n, then an injection of Z_n into the classes."""

    elements: Int[np.ndarray, " n"]  # the residue mod p that each index stands for, ascending
    generator: int
    discrete_log: Int[np.ndarray, " n"]  # each element as a power (for add and sub, multiple) of it
    quotient_map: Int[np.ndarray, "n n"]
    injection: Int[np.ndarray, " n"]


def num_classes(name: str, p: int) -> int:
    """n: mul and div leave zero out."""
    multiplicative, _ = OPERATIONS[name]
    return p - 1 if multiplicative else p


def _primitive_root(p: int) -> int:
    from sympy.ntheory import primitive_root  # SymPy is slow to load, and addition does without

    return int(primitive_root(p))


def canonical_decomposition(name: str, p: int) -> CanonicalDecomposition:
    """Factor a task through its cyclic group. For mul and div the generator is the smallest primitive root.

    >>> canonical_decomposition("mul", 7).discrete_log.tolist()  # 3^0, 3^2, 3^1, ... = 1, 2, 3, ...
    [0, 2, 1, 4, 5, 3]
    """
    multiplicative, sign = OPERATIONS[name]
    n = num_classes(name, p)
    generator = _primitive_root(p) if multiplicative else 1
    orbit = np.array([pow(generator, t, p) if multiplicative else t for t in range(n)])
    log = np.argsort(orbit)
    quotient_map = (log[:, None] + sign * log[None, :]) % n
    return CanonicalDecomposition(orbit[log], generator, log, quotient_map, np.argsort(log))


def modular_task(name: str, p: int) -> Task:
    """add, sub, mul or div modulo p, which for mul and div is a prime."""
    decomposition = canonical_decomposition(name, p)
    labels = decomposition.injection[decomposition.quotient_map]
    irreps = cyclic_irreps(decomposition.discrete_log)
    return Task(labels, irreps, decomposition.elements, np.arange(irreps.n), modulus=p)


def units(p: int) -> Int[np.ndarray, " n"]:
    return np.flatnonzero(np.gcd(np.arange(p), p) == 1)


def among(labels: Int[np.ndarray, "p p"], kept: Int[np.ndarray, " n"]) -> Int[np.ndarray, "n n"]:
    """The table of some of its elements. A pair whose answer is not among them is left out."""
    index = np.full(len(labels) + 1, LEFT_OUT)  # the last entry is for the label -1
    index[kept] = np.arange(len(kept))
    return index[labels[np.ix_(kept, kept)]]


def unit_group(p: int) -> Group:
    """The residues that have an inverse mod p, under multiplication. It need not be cyclic."""
    return Group(among(np.outer(np.arange(p), np.arange(p)) % p, units(p)), units(p))


def group_task(group: Group, labels: Int[np.ndarray, "n n"], modulus: int | None = None) -> Task:
    """A task whose classes are the group's elements, such as its product a·b."""
    irreps = real_irreps(group)
    characters = irreps.characters * irreps.degrees[:, None]
    aliases = {
        name: int(mode)
        for name, character in group.known_characters.items()
        for mode in np.flatnonzero(np.isclose(characters, character, atol=1e-6).all(axis=1))
        if mode
    }
    return Task(labels, irreps, group.elements, group.conjugacy_classes, modulus, aliases, group)


def task_with_no_group(labels: Int[np.ndarray, "n n"], elements: np.ndarray, modulus: int | None = None) -> Task:
    """Nothing splits its logits into components, so they all count as mode 0."""
    n = len(labels)
    return Task(labels, Irreps(np.eye(n), np.zeros(n, int), 0, np.ones(1, int)), elements, np.arange(n), modulus)
