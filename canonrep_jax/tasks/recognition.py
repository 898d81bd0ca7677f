"""Which of the named groups a table is, where that can be told."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Int

from canonrep_jax.tasks import groups
from canonrep_jax.tasks.groups import Group, Table, broken_axiom, generators

MAX_TRIES = 5000  # of images for a group's generators


def element_orders(group: Group) -> Int[np.ndarray, " n"]:
    orders, powers = np.zeros(group.n, int), np.arange(group.n)
    for k in range(1, group.n + 1):
        orders[(orders == 0) & (powers == group.identity)] = k
        powers = group.table[powers, np.arange(group.n)]
    return orders


def invariant_factors(group: Group) -> list[int]:
    """An abelian group's cyclic factors, each of which divides the next.

    >>> invariant_factors(groups.named_group("cyclic:4*cyclic:6"))
    [2, 12]
    """
    from sympy.ntheory import factorint  # SymPy is slow to load, and only a search needs names

    orders, factors = element_orders(group), np.ones(group.n.bit_length(), int)
    for p, most in factorint(group.n).items():
        killed = [np.count_nonzero(int(p) ** k % orders == 0) for k in range(most + 1)]
        for fewer, more in itertools.pairwise(killed):  # their ratio is p to the number of factors that p^k divides
            factors[: round(math.log(more / fewer, p))] *= int(p)
    return sorted(factors[factors > 1].tolist())


def _kinds(group: Group) -> list[tuple[int, int]]:
    """What an isomorphism keeps of each element: its order, and the size of its class."""
    classes = group.conjugacy_classes
    return list(zip(element_orders(group).tolist(), np.bincount(classes)[classes].tolist(), strict=True))


def _extends(group: Group, other: Group, images: dict[int, int]) -> bool:
    """Whether mapping the generators like this is an isomorphism."""
    mapped, queue = {group.identity: other.identity}, [group.identity]
    for a in queue:
        for g, image in images.items():
            product, its_image = group.table[a, g], other.table[mapped[a], image]
            queue += [product] * (product not in mapped)
            if mapped.setdefault(product, its_image) != its_image:
                return False
    return len(set(mapped.values())) == other.n


def shown_isomorphic(group: Group, other: Group) -> bool:
    """True only if an isomorphism has been found."""
    own, others = _kinds(group), _kinds(other)
    if Counter(own) != Counter(others):
        return False
    random = np.random.RandomState(0)
    fewest = min((_generators_in_order(group, random.permutation(group.n)) for _ in range(20)), key=len)
    choices = {g: [x for x, kind in enumerate(others) if kind == own[g]] for g in fewest}
    tries = ({g: int(random.choice(each)) for g, each in choices.items()} for _ in range(MAX_TRIES))
    return any(_extends(group, other, images) for images in tries)


def _generators_in_order(group: Group, order: Int[np.ndarray, " n"]) -> list[int]:
    return order[generators(np.argsort(order)[group.table[np.ix_(order, order)]])].tolist()


def _names_of_order(n: int) -> Iterator[str]:
    """The non-abelian families, then each times a cyclic group or another of them."""
    from sympy.ntheory import divisors

    def plain(n: int) -> list[str]:
        names = [f"{family}:{k}" for k in range(3, 8) for family in ("symmetric", "alternating")]
        return [x for x in (*names, "quaternion", f"dihedral:{n // 2}") if n >= 6 and groups.order(x) == n]

    yield from plain(n)
    for k in divisors(n)[1:]:
        yield from map("*".join, itertools.product(plain(n // k), [f"cyclic:{k}", *plain(k)]))


def name_of(group: Group) -> str:
    """As `--task` takes it, or else in words.

    >>> [name_of(groups.named_group(name)) for name in ("C3×C4", "D3", "D5×D6")]
    ['cyclic:12', 'symmetric:3', 'dihedral:10*symmetric:3']
    """
    if (group.table == group.table.T).all():
        return "*".join(f"cyclic:{k}" for k in invariant_factors(group))
    same = (name for name in _names_of_order(group.n) if shown_isomorphic(group, groups.named_group(name)))
    return next(same, f"a non-abelian group of order {group.n}")


HOW_TO_GIVE = "give its authors' own multiplication table as table=FILE, with the index of a·b in row a and column b"
LEAST_AGREEMENT = 0.7  # of the answers with a group's table
LEAST_VARIETY = 0.72  # the share of a row's answers that differ: 1 in a group's table, and 0.63 in a random one
VOTERS, ROUNDS = 24, 3
CHANCE = 1e-6


def variety(rows: Int[np.ndarray, "rows n"]) -> float:
    return float(np.mean([len(set(row)) for row in rows.tolist()]) / rows.shape[1])


def _is_group(table: Table) -> bool:
    return bool(table.min() >= 0) and not broken_axiom(table, [""] * len(table))


def _mended(table: Table) -> Table:
    """Each a·b by a vote: for any c, it is the x with x·c = a·(b·c). If few cells are wrong, most c agree."""
    n = len(table)
    votes = []
    for c in np.random.RandomState(0).permutation(n)[:VOTERS]:
        quotient = np.full(n, -1, np.int16)
        quotient[table[:, c]] = np.arange(n)
        votes.append(quotient[table[:, table[:, c]]])
    support = np.array([sum(vote == other for other in votes) * (vote >= 0) for vote in votes], np.int8)
    return np.where(support.max(axis=0) > 0, np.choose(support.argmax(axis=0), votes), table)


def _could_be_chance(n: int, agreeing: int) -> bool:
    """Whether random answers might agree so well with a group in one of its n! orders."""
    ways_to_agree = math.lgamma(n * n + 1) - math.lgamma(agreeing + 1) - math.lgamma(n * n - agreeing + 1)
    return math.lgamma(n + 1) + ways_to_agree - agreeing * math.log(n) > math.log(CHANCE)


def other_group(row: Callable[[int], Int[np.ndarray, " n"]], labels: Table) -> Table | None:
    """The table of a group that the answers follow better than they do the labels. `row` gives those for one a."""
    n = len(labels)
    if variety(np.array([row(a) for a in range(0, n, math.ceil(n / 8))])) < LEAST_VARIETY:
        return None
    answers = table = np.array([row(a) for a in range(n)])
    if (answers == labels)[labels >= 0].mean() > 0.95:
        return None
    for _ in range(ROUNDS):
        table = table if _is_group(table) else _mended(table)
    agreeing = int((table == answers).sum())
    is_better = agreeing > max((labels == answers).sum(), LEAST_AGREEMENT * n * n)
    differs = (table != labels)[labels >= 0].any()
    return table if is_better and differs and not _could_be_chance(n, agreeing) and _is_group(table) else None


def is_reordered(table: Table, labels: Table) -> bool:
    """Whether both are tables of one group."""
    elements = np.arange(len(table))
    return _is_group(labels) and shown_isomorphic(Group(table, elements), Group(labels, elements))


def describe(table: Table, labels: Table) -> str:
    if is_reordered(table, labels):
        return "the answers are a table of the task's group, but the order of the elements differs from the task's"
    return (
        f"the answers are not the task's, but a table of {name_of(Group(table, np.arange(len(table))))} in some order"
    )
