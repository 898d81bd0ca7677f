"""A group behind a table's cells or a model's answers: its name, and how a run folder keeps it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks import groups
from canonrep_jax.tasks.groups import Group, Table, is_group
from canonrep_jax.tasks.task import Task, group_task

Triples = Int[np.ndarray, "3 triples"]  # a, b and their label c

UNKNOWN = -1
MAPS = ("rows", "columns", "answers")  # of a `Structure`
MAX_TRIES = 5000  # of images for a group's generators
HOW_TO_GIVE = "give its authors' own multiplication table as table=FILE, with the index of a·b in row a and column b"
LEAST_AGREEMENT = 0.7  # of the answers with a group's table
LEAST_VARIETY = 0.72  # the share of a row's answers that differ: 1 in a group's table, and 0.63 in a random one
VOTERS, ROUNDS = 24, 3
CHANCE = 1e-6


def _orders(group: Group, subgroup: Bool[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Return the least power of each element that lies in the subgroup."""
    orders = np.zeros(group.n, int)
    powers = np.arange(group.n)
    for k in range(1, group.n + 1):
        orders[(orders == 0) & subgroup[powers]] = k
        powers = group.table[powers, np.arange(group.n)]
    return orders


def invariant_factors(group: Group) -> list[int]:
    """Return an abelian group's cyclic factors, each of which divides the next.

    >>> invariant_factors(groups.named_group("cyclic:4*cyclic:6"))
    [2, 12]
    """
    factors: list[int] = []
    subgroup = np.arange(group.n) == group.identity
    while not subgroup.all():  # an element of the highest order in the quotient splits off a factor
        orders = _orders(group, subgroup)
        factors.insert(0, int(orders.max()))
        for _ in range(factors[0]):
            subgroup[group.table[subgroup, orders.argmax()]] = True
    return factors


def _kinds(group: Group) -> list[tuple[int, int]]:
    """Return what an isomorphism keeps of each element: its order, and the size of its class."""
    orders = _orders(group, np.arange(group.n) == group.identity)
    sizes = np.bincount(group.conjugacy_classes)[group.conjugacy_classes]
    return list(zip(orders.tolist(), sizes.tolist(), strict=True))


def _extends(group: Group, other: Group, images: dict[int, int]) -> bool:
    """Say whether mapping the generators to these images is an isomorphism."""
    mapped = {group.identity: other.identity}
    queue = [group.identity]
    for a in queue:
        for g, image in images.items():
            product, its_image = group.table[a, g], other.table[mapped[a], image]
            if product not in mapped:
                queue.append(product)
            if mapped.setdefault(product, its_image) != its_image:
                return False
    return len(set(mapped.values())) == other.n


def shown_isomorphic(group: Group, other: Group) -> bool:
    """Say whether random images of the generators turn up an isomorphism."""
    own, others = _kinds(group), _kinds(other)
    if Counter(own) != Counter(others):
        return False
    random = np.random.RandomState(0)
    fewest = min((_generators_in_order(group, random.permutation(group.n)) for _ in range(20)), key=len)
    choices = {g: [x for x, kind in enumerate(others) if kind == own[g]] for g in fewest}
    tries = ({g: int(random.choice(each)) for g, each in choices.items()} for _ in range(MAX_TRIES))
    return any(_extends(group, other, images) for images in tries)


def _generators_in_order(group: Group, order: Int[np.ndarray, " n"]) -> list[int]:
    return order[groups.generators(np.argsort(order)[group.table[np.ix_(order, order)]])].tolist()


def _names_of_order(n: int) -> Iterator[str]:
    """Yield the non-abelian families of order n, then their products with cyclic groups or others."""

    def plain(n: int) -> list[str]:
        names = [f"{family}:{k}" for k in range(3, 8) for family in ("symmetric", "alternating")]
        return [x for x in (*names, "quaternion", f"dihedral:{n // 2}") if n >= 6 and groups.order(x) == n]

    yield from plain(n)
    for k in range(2, n + 1):
        if n % k == 0:
            yield from map("*".join, itertools.product(plain(n // k), [f"cyclic:{k}", *plain(k)]))


def name_of(group: Group) -> str:
    """Name a group as `--task` takes it, or else in words.

    >>> [name_of(groups.named_group(name)) for name in ("C3×C4", "D3", "D5×D6")]
    ['cyclic:12', 'symmetric:3', 'dihedral:10*symmetric:3']
    """
    if (group.table == group.table.T).all():
        return "*".join(f"cyclic:{k}" for k in invariant_factors(group))
    same = (name for name in _names_of_order(group.n) if shown_isomorphic(group, groups.named_group(name)))
    return next(same, f"a non-abelian group of order {group.n}")


def _variety(rows: Int[np.ndarray, "rows n"]) -> float:
    return float(np.mean([len(set(row)) for row in rows.tolist()]) / rows.shape[1])


def _mended(table: Table) -> Table:
    """Mend a few wrong cells by a vote: for any c, a·b is the x with x·c = a·(b·c)."""
    n = len(table)
    votes = []
    for c in np.random.RandomState(0).permutation(n)[:VOTERS]:
        quotient = np.full(n, -1, np.int16)
        quotient[table[:, c]] = np.arange(n)
        votes.append(quotient[table[:, table[:, c]]])
    support = np.array([sum(vote == other for other in votes) * (vote >= 0) for vote in votes], np.int8)
    return np.where(support.max(axis=0) > 0, np.choose(support.argmax(axis=0), votes), table)


def _could_be_chance(n: int, agreeing: int) -> bool:
    """Say whether random answers might agree so well with a group in one of its n! orders."""
    ways_to_agree = math.lgamma(n * n + 1) - math.lgamma(agreeing + 1) - math.lgamma(n * n - agreeing + 1)
    return math.lgamma(n + 1) + ways_to_agree - agreeing * math.log(n) > math.log(CHANCE)


def other_group(row: Callable[[int], Int[np.ndarray, " n"]], labels: Table) -> Table | None:
    """Find a group that a model's answers follow better than the labels. `row` gives those for one a."""
    n = len(labels)
    if _variety(np.array([row(a) for a in range(0, n, math.ceil(n / 8))])) < LEAST_VARIETY:
        return None
    answers = table = np.array([row(a) for a in range(n)])
    if (answers == labels)[labels >= 0].mean() > 0.95:
        return None
    for _ in range(ROUNDS):
        table = table if is_group(table) else _mended(table)
    agreeing = int((table == answers).sum())
    is_better = agreeing > max((labels == answers).sum(), LEAST_AGREEMENT * n * n)
    differs = (table != labels)[labels >= 0].any()
    return table if is_better and differs and not _could_be_chance(n, agreeing) and is_group(table) else None


def is_reordered(table: Table, labels: Table) -> bool:
    """Say whether both tables are of one group."""
    elements = np.arange(len(table))
    return is_group(labels) and shown_isomorphic(Group(table, elements), Group(labels, elements))


def describe(table: Table, labels: Table) -> str:
    """Say how the group that a model's answers follow differs from the task's."""
    if is_reordered(table, labels):
        return "the answers are a table of the task's group, but the order of the elements differs from the task's"
    name = name_of(Group(table, np.arange(len(table))))
    return f"the answers are not the task's, but a table of {name} in some order"


def triples_of(labels: Int[np.ndarray, "n n"], pairs: Bool[np.ndarray, "n n"]) -> Triples:
    """Return the marked pairs with their labels, which is all that a search gets to see."""
    return np.stack([*np.nonzero(pairs), labels[pairs]])


def most_common_cells(
    a: Int[np.ndarray, "*seen"], b: Int[np.ndarray, "*seen"], c: Int[np.ndarray, "*seen"], n: int
) -> Triples:
    """Return each pair (a, b) that has been seen, with the label c that it had most often."""
    cells, counts = np.unique(np.ravel_multi_index((a, b, c), (n, n, n)), return_counts=True)
    pairs, labels = np.divmod(cells[np.argsort(-counts, kind="stable")], n)
    distinct, firsts = np.unique(pairs, return_index=True)
    return np.stack([*np.divmod(distinct, n), labels[firsts]])


@dataclass(frozen=True, eq=False)
class Structure:
    """A group behind a table, in which (a, b) has the label `answers[rows[a] · columns[b]]`."""

    group: Group
    rows: Int[np.ndarray, " n"]  # in each of the three, UNKNOWN where the cells do not tell
    columns: Int[np.ndarray, " n"]
    answers: Int[np.ndarray, " order"]

    @property
    def on_all_classes(self) -> bool:
        return self.group.n == len(self.rows)

    def completed(self) -> Int[np.ndarray, "n n"]:
        """Return the whole table that the group implies, with UNKNOWN where it does not tell."""
        known = np.minimum.outer(self.rows, self.columns) != UNKNOWN
        return np.where(known, self.answers[self.group.table[np.ix_(self.rows, self.columns)]], UNKNOWN)

    def imposed_on(self, task: Task) -> tuple[Task, Int[np.ndarray, "2 n"]]:
        """Return the task with this group on its classes, and the class that each a and b stands for.

        Classes that no cell has cannot be told apart, and take the elements that are left, in order.
        """
        answers = self.answers.copy()
        answers[answers == UNKNOWN] = np.setdiff1d(np.arange(task.n), answers)
        elements = np.argsort(answers)
        group = Group(answers[self.group.table[np.ix_(elements, elements)]], task.elements)
        tokens = [np.where(each == UNKNOWN, np.arange(task.n), answers[each]) for each in (self.rows, self.columns)]
        return group_task(group, task.labels, task.modulus), np.stack(tokens)

    def stored(self) -> dict[str, Any]:
        columns = groups.store_columns(groups.generator_columns(self.group.table))
        return {"generators": columns} | {name: " ".join(map(str, getattr(self, name))) for name in MAPS}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Structure":
        table = groups.table_from_columns(groups.load_columns(stored["generators"]))
        maps = (np.array(stored[name].split(), int) for name in MAPS)
        return cls(Group(table, np.arange(len(table))), *maps)


class Finding(NamedTuple):
    """How a search has ended."""

    structure: Structure | None  # if it predicts the reserved cells
    order: int  # of the largest group that was seen, even one that tells only some classes apart
    degree: int  # the highest that it took
    reserved: int
    correct: int  # of those

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"structure": self.structure and self.structure.stored()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Finding":
        structure = Structure.from_stored(stored["structure"]) if stored["structure"] else None
        return cls(structure, *(int(stored[name]) for name in cls._fields[1:]))

    @property
    def words(self) -> str:
        """What has been found, and how well it predicts."""
        if self.structure:
            score = f"right on {self.correct} of {self.reserved} reserved pairs"
            return f"{name_of(self.structure.group)}, at degree {self.degree}, {score}"
        nothing = f"no group that predicts the {self.reserved} reserved pairs"
        if self.order > 1:
            return f"{nothing}; the largest seen, of order {self.order}, is right on {self.correct}"
        return nothing
