"""The group whose table a model's answers are, if that is not the task's: often the same group in another order."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from canonrep_jax.tasks.groups.group import Group, Table, broken_axiom
from canonrep_jax.tasks.groups.recognition import name_of, shown_isomorphic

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
