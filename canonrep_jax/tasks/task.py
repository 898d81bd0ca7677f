"""A task as training knows it, the normal form of its name, and the paper's four modular tasks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import formula_syntax, groups
from canonrep_jax.tasks.groups import LEFT_OUT, Group, Table
from canonrep_jax.tasks.irreps import Irreps, Matrices, cyclic_irreps, matrices, real_irreps, rotations
from canonrep_jax.tasks.table import PREFIX as TABLE
from canonrep_jax.tasks.user_data import PREFIX as DATA

# Per task: whether its group is the multiplicative one, and the sign of b's exponent.
OPERATIONS = {"add": (False, 1), "sub": (False, -1), "mul": (True, 1), "div": (True, -1)}
SYNONYMS = {"addition": "add", "subtraction": "sub", "multiplication": "mul", "division": "div"}
BEGINS_WITH_OPERAND = re.compile(r"[-−+*(\[{\d\s]*[abxy]+(?![a-z:_']|[\s(]*[0-9₀-₉])")  # as the group A5 does not
LIKE_A_FORMULA = re.compile(r"[-+^/²³]|\b[abxy]\b|^([a-h]+|[xyz]+)$")


def is_formula(task: str) -> bool:
    """Say whether the normal form of a task's name is a formula."""
    return task not in OPERATIONS and ":" not in task and "quaternion" not in task


def task_name(value: object) -> str:
    """Read a task's name as it was typed, and return its normal form.

    >>> [task_name(text) for text in ("Division", "A5", "x*y", "a²+b²")]
    ['div', 'alternating:5', 'a*b', 'a^2+b^2']
    """
    word = str(value).strip().lower()
    if word in (*OPERATIONS, *SYNONYMS) or word.startswith((TABLE, DATA)):
        return SYNONYMS.get(word, word)
    if not BEGINS_WITH_OPERAND.match(word):
        try:
            return groups.normal_name(word)
        except LookupError:
            if not isinstance(value, str) or ":" in word or not LIKE_A_FORMULA.search(word):
                names = f"{', '.join(OPERATIONS)}, a formula such as a^2+b, {groups.FORMS}"
                raise ValueError(f"{value!r} is not one of {names}") from None
    formula = formula_syntax.spelling(formula_syntax.parse(str(value).strip()))
    formula_syntax.parse(formula)  # the limits hold for this spelling too, which the run folder keeps
    return formula


def task_list(text: str) -> list[str]:
    """Split a list of tasks. A formula has brackets of its own, and may have a comma before its else.

    >>> task_list("[add, (a+b)^2]"), task_list("(a+b)^2,(a-b)")
    (['add', ' (a+b)^2'], ['(a+b)^2', '(a-b)'])
    """
    text = text.strip()
    if formula_syntax.CLOSING.get(text[:1]) == text[-1:] and text[-1] not in text[:-1]:
        text = text[1:-1]
    return [item for item in re.split(r",(?!\s*(?:else|otherwise))", text) if item.strip()] or [text]


def operation_list(value: object) -> tuple[str, ...]:
    """Read two or more operations on a and b."""
    names = parsing.several(task_name)(task_list(value) if isinstance(value, str) else value)
    for name in names:
        if name not in OPERATIONS and not (is_formula(name) and formula_syntax.num_operands(name) == 2):
            raise ValueError(f"{name} is not one of {', '.join(OPERATIONS)}, nor a formula in a and b")
    if len(names) < 2:
        raise ValueError("name two or more, or give the one as --task")
    return names


def group_name(value: object) -> str:
    try:
        return groups.normal_name(str(value).strip())
    except LookupError:
        raise ValueError(f"{value!r} is not one of {groups.FORMS}") from None


def title(task: str, p: object, file: object = None, group: object = None) -> str:
    """Return a task's name for people. `file` is the user's table or data."""
    name = str(file or task)
    if group:
        return f"{name} in {group}"
    return f"{name} mod {p}" if p else name


@dataclass(frozen=True, eq=False)
class Task:
    """All that training knows of a task. Operands and classes are indices from 0 to n - 1."""

    labels: Table  # -1 for a pair that is left out
    irreps: Irreps  # of the group on the classes
    elements: np.ndarray  # [n]: what each index stands for, as a residue or a name
    conjugacy_classes: Int[np.ndarray, " n"]  # each index's class, by its first member
    modulus: int | None = None  # if the elements are residues
    aliases: Mapping[str, int] = field(default_factory=dict)  # modes that have a name of their own, such as sign
    group: Group | None = None  # on the classes; a cyclic one's irreps say it all
    tokens: Int[np.ndarray, "2 n"] | None = None  # as which each a and each b enters the model, if not as itself

    @property
    def n(self) -> int:
        """The number of classes."""
        return len(self.labels)

    @property
    def skips_zero(self) -> bool:
        return self.modulus == self.n + 1

    @property
    def structured(self) -> bool:
        """Whether there is a group on the classes. Without one, there are no modes."""
        return len(self.irreps.dims) > 1

    @property
    def mode_names(self) -> dict[str, int]:
        """The modes' numbers by their names. A cyclic group's frequencies have no names."""
        names = [] if self.irreps.cyclic else self.irreps.names
        return {name: k for k, name in enumerate(names)} | dict(self.aliases)

    def irrep_matrices(self, mode: int | str) -> Matrices:
        """Return the matrices of one irrep of the group on the classes.

        Args:
            mode: The irrep's number, or its name, such as "4a" or "standard".

        Returns:
            A real orthogonal matrix ρ(g) for each class g, with ρ(a)ρ(b) = ρ(a·b). Their size is
            the degree, or twice that for a complex irrep with its conjugate or a quaternionic one.

        >>> modular_task("add", 4).irrep_matrices(1)[1].round().astype(int).tolist()
        [[0, -1], [1, 0]]
        """
        if not self.structured:
            raise SettingError("mode", "this table is no group's, so it has no irreps")
        number = parsing.integer(0, len(self.irreps.dims) - 1)
        k = parsing.named("mode", number, self.mode_names.get(str(mode).strip().lower(), mode))
        if self.group and not self.irreps.cyclic:
            return matrices(self.group, self.irreps, k)
        return rotations(self.irreps, k)


def mode_numbers(modes: Sequence[int | str], highest: int, names: Mapping[str, int]) -> tuple[int, ...]:
    """Check a subspace's modes, given by number or by name, and return their sorted numbers."""
    if not modes:
        raise SettingError("modes", "the list is empty")
    numbers = [mode if isinstance(mode, int) else names.get(mode, 0) for mode in modes]
    listed = "; the theory command lists their names" if names else ""
    for mode, number in zip(modes, numbers, strict=True):
        if not 0 < number <= highest:
            problem = "is out of range" if number else "is the trivial irrep" if mode in names else "is no irrep's name"
            raise SettingError("modes", f"{mode} {problem}: the modes are 1 to {highest}{listed}")
        if numbers.count(number) > 1:
            raise SettingError("modes", f"{number} is repeated")
    return tuple(sorted(numbers))


def numbers_in(task: Task, modes: Sequence[int | str]) -> tuple[int, ...]:
    return mode_numbers(modes, len(task.irreps.dims) - 1, task.mode_names)


def units(p: int) -> Int[np.ndarray, " n"]:
    return np.flatnonzero(np.gcd(np.arange(p), p) == 1)


def is_prime(p: int) -> bool:
    return len(units(p)) == p - 1


def index_among(kept: Int[np.ndarray, " n"], labels: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """Renumber labels by their place among the sorted `kept` ones, and leave out any other."""
    index = np.full(groups.MAX_ORDER + 1, LEFT_OUT)  # the last entry is for the label -1
    index[kept] = np.arange(len(kept))
    return index[labels]


class CanonicalDecomposition(NamedTuple):
    """Definition 1: f* is the quotient map π onto Z_n, then an injection of Z_n into the classes."""

    elements: Int[np.ndarray, " n"]  # the residue mod p that each index stands for, ascending
    generator: int
    discrete_log: Int[np.ndarray, " n"]  # each element as a power (or a multiple) of the generator
    quotient_map: Table
    injection: Int[np.ndarray, " n"]

    @property
    def labels(self) -> Table:
        return self.injection[self.quotient_map]


def canonical_decomposition(name: str, p: int) -> CanonicalDecomposition:
    """Factor a modular task through its cyclic group (Proposition 3, Appendix B).

    Args:
        name: add, sub, mul or div.
        p: The modulus, which is a prime for mul and div.

    Returns:
        The decomposition. For mul and div, its generator is the smallest primitive root.

    >>> canonical_decomposition("mul", 7).discrete_log.tolist()  # 3^0, 3^2, 3^1, ... = 1, 2, 3, ...
    [0, 2, 1, 4, 5, 3]
    """
    multiplicative, sign = OPERATIONS[name]
    generator = 1
    orbit = list(range(p))
    if multiplicative:
        generator = next(g for g in range(1, p) if all(pow(g, t, p) != 1 for t in range(1, p - 1)))
        orbit = [pow(generator, t, p) for t in range(p - 1)]
    log = np.argsort(orbit)
    quotient_map = np.add.outer(log, sign * log) % len(orbit)
    return CanonicalDecomposition(np.sort(orbit), generator, log, quotient_map, np.argsort(log))


def modular_task(name: str, p: int) -> Task:
    """Build add, sub, mul or div modulo p, which for mul and div is a prime."""
    decomposition = canonical_decomposition(name, p)
    irreps = cyclic_irreps(decomposition.discrete_log)
    return Task(decomposition.labels, irreps, decomposition.elements, np.arange(irreps.n), modulus=p)


def group_task(group: Group, labels: Table, modulus: int | None = None) -> Task:
    """Build a task whose classes are the group's elements, such as its product a·b."""
    irreps = real_irreps(group)
    characters = irreps.characters * irreps.degrees[:, None]
    aliases = {}
    for name, character in group.known_characters.items():
        if mode := int(np.isclose(characters, character, atol=1e-6).all(axis=1).argmax()):
            aliases[name] = mode
    return Task(labels, irreps, group.elements, group.conjugacy_classes, modulus, aliases, group)
