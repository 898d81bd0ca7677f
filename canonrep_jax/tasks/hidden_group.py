"""A group that has been found behind some cells of a table, in a form that config.json can keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks.groups import Group, generators, table_from_columns
from canonrep_jax.tasks.recognition import name_of
from canonrep_jax.tasks.task import Task, group_task

Triples = Int[np.ndarray, "3 triples"]  # a, b and their label c
UNKNOWN = -1


def triples_of(labels: Int[np.ndarray, "n n"], pairs: Bool[np.ndarray, "n n"]) -> Triples:
    """All that a search gets to see."""
    return np.stack([*np.nonzero(pairs), labels[pairs]])


def most_common_cells(
    a: Int[np.ndarray, "*seen"], b: Int[np.ndarray, "*seen"], c: Int[np.ndarray, "*seen"], n: int
) -> Triples:
    """Each pair (a, b) that has been seen, with the label c that it had most often."""
    cells, counts = np.unique(np.ravel_multi_index((a, b, c), (n, n, n)), return_counts=True)
    pairs, labels = np.divmod(cells[np.argsort(-counts, kind="stable")], n)
    distinct, firsts = np.unique(pairs, return_index=True)
    return np.stack([*np.divmod(distinct, n), labels[firsts]])


def _text(numbers: Int[np.ndarray, " _"]) -> str:
    return " ".join(map(str, numbers))


def _numbers(text: str) -> Int[np.ndarray, " _"]:
    return np.array(text.split(), int)


@dataclass(frozen=True, eq=False)
class Structure:
    """The label of (a, b) is `answers[rows[a] · columns[b]]`. What the cells do not tell is UNKNOWN."""

    group: Group
    rows: Int[np.ndarray, " n"]
    columns: Int[np.ndarray, " n"]
    answers: Int[np.ndarray, " order"]

    @property
    def on_all_classes(self) -> bool:
        return self.group.n == len(self.rows)

    def completed(self) -> Int[np.ndarray, "n n"]:
        known = np.minimum.outer(self.rows, self.columns) != UNKNOWN
        return np.where(known, self.answers[self.group.table[np.ix_(self.rows, self.columns)]], UNKNOWN)

    def imposed_on(self, task: Task) -> tuple[Task, Int[np.ndarray, "2 n"]]:
        """The task with this group on its classes, and for each a and each b the class of the same element.

        Classes that no cell has cannot be told apart, and take the elements that are left, in order.
        """
        answers = self.answers.copy()
        answers[answers == UNKNOWN] = np.setdiff1d(np.arange(task.n), answers)
        elements = np.argsort(answers)
        group = Group(answers[self.group.table[np.ix_(elements, elements)]], task.elements)
        tokens = [np.where(each == UNKNOWN, np.arange(task.n), answers[each]) for each in (self.rows, self.columns)]
        return group_task(group, task.labels, task.modulus), np.stack(tokens)

    def stored(self) -> dict[str, Any]:
        columns = {str(g): _text(self.group.table[:, g]) for g in generators(self.group.table)}
        return {"generators": columns} | {name: _text(getattr(self, name)) for name in ("rows", "columns", "answers")}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        table = table_from_columns({int(g): _numbers(column).tolist() for g, column in stored["generators"].items()})
        maps = (_numbers(stored[name]) for name in ("rows", "columns", "answers"))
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
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        structure = Structure.from_stored(stored["structure"]) if stored["structure"] else None
        return cls(structure, *(int(stored[name]) for name in cls._fields[1:]))

    @property
    def words(self) -> str:
        """What has been found, and how well it predicts."""
        if self.structure:
            score = f"right on {self.correct} of {self.reserved} reserved pairs"
            return f"{name_of(self.structure.group)}, at degree {self.degree}, {score}"
        part = f"; the largest seen, of order {self.order}, is right on {self.correct}" * (self.order > 1)
        return f"no group that predicts the {self.reserved} reserved pairs{part}"
