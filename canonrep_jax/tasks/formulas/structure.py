"""Which group on the residues gives a formula's answer. Its values tell, so that all spellings of it agree."""

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks.formulas.syntax import num_operands
from canonrep_jax.tasks.formulas.values import LEFT_OUT, all_pairs, modulo

Labels = Int[np.ndarray, "p p"]


def _splits(labels: Labels, operation: np.ufunc, anchors: Bool[np.ndarray, "p p"]) -> bool:
    """Whether the answer is f(a) ∘ g(b). Then the two diagonals of any rectangle in the table give the same."""
    a, b = np.unravel_index(anchors.argmax(), anchors.shape)
    defined = labels != LEFT_OUT
    if not anchors.any() or (defined != np.outer(defined[:, b], defined[a])).any():
        return False
    difference = operation(labels, labels[a, b]) - operation.outer(labels[:, b], labels[a])
    return not (difference % len(labels))[defined].any()


def _is_product(labels: Labels) -> bool:
    """Its answers on the units must be worth learning, since the task will have no others."""
    is_unit = np.gcd(np.arange(len(labels)), len(labels)) == 1
    of_units = np.outer(is_unit, is_unit) & is_unit[labels] & (labels != LEFT_OUT)
    return len(np.unique(labels[of_units])) > 1 and _splits(labels, np.multiply, of_units)


def _distinct_rows(labels: Int[np.ndarray, "rows columns"]) -> Int[np.ndarray, "fewer columns"]:
    """Without the constant ones, such as that of a product's zero."""
    rows = {row.tobytes(): row for row in labels if row[row != LEFT_OUT].min(initial=2**31) < row.max(initial=0)}
    return np.array(list(rows.values()), int).reshape(len(rows), labels.shape[1])


def _cancels(labels: Labels) -> bool:
    """Whether no row and no column has an answer twice, as in a group, once the operands that act alike are one."""
    table = _distinct_rows(_distinct_rows(labels).T)
    ordered = (np.sort(lines) for lines in (table, table.T))
    return min(table.shape) > 2 and not any(((x[:, 1:] == x[:, :-1]) & (x[:, 1:] != LEFT_OUT)).any() for x in ordered)


def _structure_of_table(labels: Labels) -> str | None:
    if _splits(labels, np.add, labels != LEFT_OUT):
        return "add"
    if _is_product(labels):
        return "mul"
    return None if _cancels(labels) else "add"


def _one_against_the_rest(formula: str, p: int, operand: int) -> Labels:
    """A row for each value of that operand, and a column for each of p draws of the others."""
    inputs = list(np.random.RandomState(0).randint(p, size=(num_operands(formula), 1, p)))
    inputs[operand] = np.arange(p)[:, None]
    for other in {*range(len(inputs))} - {operand}:
        inputs[other][0, 0] = 1  # so that even a small modulus has a column of units
    return modulo(formula, p, inputs)


def structure_of(formula: str, p: int) -> str | None:
    """mul for f(a)·g(b)·…. It is add for f(a) + g(b) + …, and by convention where no group gives the answer.

    None is for what looks like a group's product with its answers renamed, so that neither has its modes.

    >>> [structure_of(formula, 11) for formula in ("a^2+b", "3*a^2/b", "a^2+a*b+b^2", "a*b+1")]
    ['add', 'mul', 'add', None]
    >>> [structure_of(formula, 11) for formula in ("a+b-c", "a*b/c", "a*b+c", "a*b*c+1")]
    ['add', 'mul', 'add', None]
    """
    operands = num_operands(formula)
    if operands == 2:
        return _structure_of_table(modulo(formula, p, all_pairs(p)))
    found = {_structure_of_table(_one_against_the_rest(formula, p, operand)) for operand in range(operands)}
    return found.pop() if len(found) == 1 else "add"
