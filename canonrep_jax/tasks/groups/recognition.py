"""Which of the named groups a table is, where that can be told."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from canonrep_jax.tasks.groups import families
from canonrep_jax.tasks.groups.group import Group, generators

MAX_TRIES = 5000  # of images for a group's generators


def element_orders(group: Group) -> Int[np.ndarray, " n"]:
    orders, powers = np.zeros(group.n, int), np.arange(group.n)
    for k in range(1, group.n + 1):
        orders[(orders == 0) & (powers == group.identity)] = k
        powers = group.table[powers, np.arange(group.n)]
    return orders


def invariant_factors(group: Group) -> list[int]:
    """An abelian group's cyclic factors, each of which divides the next.

    >>> invariant_factors(families.named_group("cyclic:4*cyclic:6"))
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
        return [x for x in (*names, "quaternion", f"dihedral:{n // 2}") if n >= 6 and families.order(x) == n]

    yield from plain(n)
    for k in divisors(n)[1:]:
        yield from map("*".join, itertools.product(plain(n // k), [f"cyclic:{k}", *plain(k)]))


def name_of(group: Group) -> str:
    """As `--task` takes it, or else in words.

    >>> [name_of(families.named_group(name)) for name in ("C3×C4", "D3", "D5×D6")]
    ['cyclic:12', 'symmetric:3', 'dihedral:10*symmetric:3']
    """
    if (group.table == group.table.T).all():
        return "*".join(f"cyclic:{k}" for k in invariant_factors(group))
    same = (name for name in _names_of_order(group.n) if shown_isomorphic(group, families.named_group(name)))
    return next(same, f"a non-abelian group of order {group.n}")
