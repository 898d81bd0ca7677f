"""Finite groups as multiplication tables, and the families that have a name, such as dihedral:7."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Table = Int[np.ndarray, "n n"]  # the index of a·b, at row a and column b
GeneratorColumns = tuple[tuple[int, tuple[int, ...]], ...]  # each generator, and its column

LEFT_OUT = -1  # in the place of a label: the pair is unknown or undefined
MAX_ORDER = 4096  # an evaluation reads n³ logits
FORMS = "cyclic:N, dihedral:N, symmetric:N, alternating:N, dicyclic:N, quaternion, or a product such as S4*Z5"


@dataclass(frozen=True, eq=False)
class Group:
    table: Table
    elements: np.ndarray  # [n]: what each index stands for, as a number or a name
    known_characters: Mapping[str, Float[np.ndarray, " n"]] = field(default_factory=dict)  # by name

    @property
    def n(self) -> int:
        return len(self.table)

    @cached_property
    def identity(self) -> int:
        return int(np.argmax(self.table[0] == 0))

    @cached_property
    def inverses(self) -> Int[np.ndarray, " n"]:
        return np.argmax(self.table == self.identity, axis=1)

    @cached_property
    def conjugacy_classes(self) -> Int[np.ndarray, " n"]:
        """Each element's class, known by its first member: the least g·a·g⁻¹."""
        return self.table[self.table, self.inverses[:, None]].min(axis=0)

    def discrete_log(self) -> Int[np.ndarray, " n"] | None:
        """Return each element's exponent to the first generator, or None if the group is not cyclic."""
        powers = [np.full(self.n, self.identity)]
        for _ in range(self.n - 1):
            powers.append(self.table[powers[-1], np.arange(self.n)])
        cycles = np.array(powers).T
        generating = (cycles[:, 1:] != self.identity).all(axis=1)
        return np.argsort(cycles[generating.argmax()]) if generating.any() else None


def generated(table: Table, elements: Sequence[int]) -> Bool[np.ndarray, " n"]:
    """Mark these elements and their products from the left."""
    reached = np.isin(np.arange(len(table)), elements)
    columns = table[:, elements]
    while not reached[products := columns[reached]].all():
        reached[products] = True
    return reached


def generators(table: Table) -> list[int]:
    """Find elements whose products from the left give all others. The table need not be a group's."""
    found = [0]
    while not (reached := generated(table, found)).all():
        found.append(int(reached.argmin()))
    return found


def product(table: Table, terms: Int[np.ndarray, "words length"]) -> Int[np.ndarray, " words"]:
    """Multiply each row's terms in a group. Neighbours are multiplied first, which takes few calls of NumPy.

    >>> product(cyclic(7).table, np.array([[4, 5, 6]])).tolist()
    [1]
    """
    while (length := terms.shape[1]) > 1:
        pairs = table[terms[:, 0 : length - 1 : 2], terms[:, 1::2]]
        terms = np.hstack([pairs, terms[:, length // 2 * 2 :]])
    return terms[:, 0]


def generator_columns(table: Table) -> GeneratorColumns:
    return tuple((g, tuple(table[:, g].tolist())) for g in generators(table))


def table_from_columns(columns: GeneratorColumns) -> Table:
    """Rebuild a group's table from its generators' columns, since x·(a·g) = (x·a)·g."""
    known = {g: np.array(column) for g, column in columns}
    queue = list(known)
    for a in queue:
        for g, column in columns:
            if column[a] not in known:
                known[column[a]] = known[g][known[a]]
                queue.append(column[a])
    return np.stack([known[b] for b in range(len(known))], axis=1)


def store_columns(columns: GeneratorColumns) -> dict[str, str]:
    return {str(g): " ".join(map(str, column)) for g, column in columns}


def load_columns(stored: Mapping[str, str]) -> GeneratorColumns:
    return tuple((int(g), tuple(map(int, column.split()))) for g, column in stored.items())


def broken_axiom(table: Table, names: Sequence[str]) -> str | None:
    """Say why a table is no group's, or return None if it is whole, cancels and associates.

    >>> broken_axiom(np.array([[0, 2, 1], [1, 0, 2], [2, 1, 0]]), "012")  # subtraction
    'it is not associative: (0·0)·1 = 2, but 0·(0·1) = 1'
    """
    if (table == LEFT_OUT).any():
        a, b = np.argwhere(table == LEFT_OUT)[0]
        return f"{names[a]}·{names[b]} is empty"
    for lines, form in ((table, "{}·{}"), (table.T, "{1}·{0}")):
        for a, line in enumerate(lines):
            if (counts := np.bincount(line)).max() > 1:
                b, c = np.flatnonzero(line == counts.argmax())[:2]
                same = " and ".join(form.format(names[a], names[other]) for other in (b, c))
                return f"{same} are both {names[line[b]]}, so {names[a]} has no inverse"
    for b in generators(table):  # Light's test: the middle elements that associate are closed under products
        left, right = table[table[:, b]], table[:, table[b]]
        if (left != right).any():
            a, c = np.argwhere(left != right)[0]
            x, y, z = names[a], names[b], names[c]
            sides = f"({x}·{y})·{z} = {names[left[a, c]]}, but {x}·({y}·{z}) = {names[right[a, c]]}"
            return f"it is not associative: {sides}"
    return None


def is_group(table: Table) -> bool:
    return broken_axiom(table, [""] * len(table)) is None


def cyclic(n: int) -> Group:
    return Group(np.add.outer(np.arange(n), np.arange(n)) % n, np.arange(n))


def dihedral(sides: int) -> Group:
    """Build the rotations r^i, then the reflections r^i s, with s r = r⁻¹ s."""
    flip, turn = np.divmod(np.arange(2 * sides), sides)
    sign = 1 - 2 * flip
    table = (flip[:, None] ^ flip) * sides + (turn[:, None] + sign[:, None] * turn) % sides
    names = [f"r{i}{'s' * j}" for j, i in zip(flip, turn, strict=True)]
    return Group(table, np.array(names), {"sign": sign.astype(float)})


def permutations(points: int, even_only: bool = False) -> Group:
    """Build the permutations in lexical order, named by their images, with (a·b)(i) = a(b(i))."""
    images = np.array(list(itertools.permutations(range(points))))
    sign = np.linalg.det(np.eye(points)[images]).round()
    if even_only:
        images = images[sign > 0]
    place_values = points ** np.arange(points)[::-1]
    codes = images @ place_values
    table = np.array([np.searchsorted(codes, a[images] @ place_values) for a in images])
    standard = (images == np.arange(points)).sum(axis=1) - 1.0
    known = {"standard": standard}
    if not even_only:
        known |= {"sign": sign, "standard_sign": standard * sign}
    return Group(table, np.array([f"[{''.join(map(str, row + 1))}]" for row in images]), known)


def quaternion(_: int) -> Group:
    i, j = np.array([[1j, 0], [0, -1j]]), np.array([[0, 1], [-1, 0]])
    units = np.array([sign * unit for unit in (np.eye(2), i, j, i @ j) for sign in (1, -1)])
    products = np.einsum("axy,byz->abxz", units, units)
    table = (products[:, :, None] == units).all(axis=(-2, -1)).argmax(axis=-1)
    return Group(table, np.array(["1", "-1", "i", "-i", "j", "-j", "k", "-k"]))


def dicyclic(n: int) -> Group:
    """Build the 4n elements a^i, and then a^i x, with x a = a⁻¹ x and x² = aⁿ."""
    has_x, power = np.divmod(np.arange(4 * n), 2 * n)
    powers = power[:, None] + (1 - 2 * has_x[:, None]) * power + n * has_x[:, None] * has_x
    names = [f"a{i}{'x' * j}" for j, i in zip(has_x, power, strict=True)]
    return Group((has_x[:, None] ^ has_x) * 2 * n + powers % (2 * n), np.array(names))


def direct_product(left: Group, right: Group) -> Group:
    """Build the group of pairs, with the right factor changing fastest."""
    table = left.table[:, None, :, None] * right.n + right.table[None, :, None, :]
    names = [f"{a} {b}" for a in left.elements for b in right.elements]
    return Group(table.reshape(len(names), -1), np.array(names))


class Family(NamedTuple):
    make: Callable[[int], Group]
    order: Callable[[int], int]
    least: int  # the first N with more than one element
    synonyms: tuple[str, ...]


FAMILIES = {
    "cyclic": Family(cyclic, lambda n: n, 2, ("c", "z", "cyc")),
    "dihedral": Family(dihedral, lambda n: 2 * n, 1, ("d", "dih")),
    "symmetric": Family(permutations, math.factorial, 2, ("s", "sym")),
    "alternating": Family(partial(permutations, even_only=True), lambda n: math.factorial(n) // 2, 3, ("a", "alt")),
    "dicyclic": Family(dicyclic, lambda n: 4 * n, 1, ("dic",)),
    "quaternion": Family(quaternion, lambda _: 8, 8, ("q", "quaternions")),
}


def _factor(text: str) -> tuple[str, int]:
    parts = re.fullmatch(r"[\s_]*([a-z]+)\s*[:_(/]?\s*(-?\d+)?(?:\)|(?<=\d)z)?[\s_]*", text)
    name = next((name for name, each in FAMILIES.items() if parts and parts[1] in (name, *each.synonyms)), None)
    if not parts or not name:
        raise LookupError(text)
    if name == "quaternion":
        if parts[2] not in (None, "8"):
            raise ValueError(f"quaternion is the group of order 8, not {parts[2]}; dicyclic:N has the order 4N")
        return name, 8
    if parts[2] is None:
        raise ValueError(f"{name} needs a size, as in {name}:5")
    if parts[1] == "dic" and (size := float(parts[2])) > 4 and size % 4 == 0:
        readings = f"dicyclic:{size:.0f} for the order {4 * size:.0f}, or dicyclic:{size / 4:.0f} for {size:.0f}"
        raise ValueError(f"authors differ on Dic{parts[2]}; write {readings}")
    if float(parts[2]) < FAMILIES[name].least:
        raise ValueError(f"{name}:{parts[2]} has fewer than two elements")
    if float(parts[2]) > MAX_ORDER:
        raise ValueError(f"{name}:{parts[2]} is over the limit of {MAX_ORDER} elements")
    return name, int(parts[2])


def _factors(text: str) -> list[tuple[str, int]]:
    return [_factor(part) for part in re.split(r"[*x×]", unicodedata.normalize("NFKC", text).lower())]


def order(name: str) -> int:
    return math.prod(FAMILIES[family].order(size) for family, size in _factors(name))


def normal_name(text: str) -> str:
    """Spell a group's name in full. Raise LookupError for no group, ValueError for an unusable one.

    >>> normal_name("Cyclic: 4 × D3"), normal_name("S₅"), normal_name("Q8")
    ('cyclic:4*dihedral:3', 'symmetric:5', 'quaternion')
    """
    name = "*".join(family if family == "quaternion" else f"{family}:{size}" for family, size in _factors(text))
    if order(name) > MAX_ORDER:
        raise ValueError(f"{name} is over the limit of {MAX_ORDER} elements")
    return name


def named_group(name: str) -> Group:
    return reduce(direct_product, (FAMILIES[family].make(size) for family, size in _factors(name)))
