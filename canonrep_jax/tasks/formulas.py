"""A formula's values for whole arrays of inputs, with -1 where it is undefined, and its group."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks.formula_syntax import ARITHMETIC, COMPARISONS, OPERANDS, Node, num_operands, parse, pointing_at
from canonrep_jax.tasks.groups import LEFT_OUT, Group

Values = Int[np.ndarray, "..."]  # which broadcast to the inputs' shape
Inputs = Sequence[Values] | Values  # each operand's values
Labels = Int[np.ndarray, "p p"]


def all_pairs(n: int) -> Inputs:
    return np.ix_(np.arange(n), np.arange(n))


def _for_each(result: Values, inputs: Inputs) -> Values:
    return np.broadcast_arrays(result, *inputs)[0].copy()


def _where_defined(result: Values, *inputs: Values) -> Values:
    return np.where(reduce(np.minimum, inputs) < 0, LEFT_OUT, result)


def _power(base: Values, exponent: Values, times: Callable[[Values, Values], Values], one: int) -> Values:
    """Raise to exponents that are not negative, by repeated squaring."""
    result = np.full_like(base, one)
    while exponent.any():
        result = np.where(exponent % 2, times(result, base), result)
        base = times(base, base)
        exponent = exponent // 2
    return result


def modulo(formula: str, p: int, inputs: Inputs) -> Values:
    """Work out a formula mod p. Dividing by a residue with no inverse is undefined.

    >>> modulo("a/b", 3, all_pairs(3)).tolist()
    [[-1, 0, 0], [-1, 1, 2], [-1, 2, 1]]
    """
    residues = np.arange(p)
    inverses = np.array([pow(x, -1, p) if math.gcd(x, p) == 1 else LEFT_OUT for x in range(p)])

    def times(x: Values, y: Values) -> Values:
        return x * y % p

    def inverse(x: Values) -> Values:
        return _where_defined(inverses[x], x)

    def integer(node: Node) -> Values:
        """Work out an operand of a comparison or a remainder, which is not yet reduced mod p."""
        if node.operator == "number":
            return np.array(node.number)
        if node.operator != "%":
            return residue(node)
        dividend, k = node.operands[0], node.operands[1].number
        if dividend.operator not in (*OPERANDS, "number", "%") and p % k:
            problem = f"the formula is taken mod {p}, so only a or b alone has a remainder mod {k}"
            raise pointing_at(formula, node.start, f"{problem} (--p sets the modulus)")
        x = integer(dividend)
        return _where_defined(x % k, x)

    def residue(node: Node) -> Values:
        name, operands = node.operator, node.operands
        if name in OPERANDS:
            return inputs[OPERANDS.index(name)]
        if name in ("number", "%"):
            x = integer(node)
            return _where_defined(x % p, x)
        if name == "if":
            left, right = map(integer, operands[1].operands)
            holds = COMPARISONS[operands[1].operator](left, right)
            return _where_defined(np.where(holds, residue(operands[0]), residue(operands[2])), left, right)
        x = residue(operands[0])
        if name == "negative":
            return _where_defined(-x % p, x)
        if name == "^" and operands[1].operator == "number":
            x = inverse(x) if operands[1].number < 0 else x
            return _where_defined(_power(residues, np.array(abs(operands[1].number)), times, 1)[x], x)
        y = residue(operands[1])
        if name == "^":
            return _where_defined(_power(x, y, times, 1), x)
        if name == "/":
            name, y = "*", inverse(y)
        return _where_defined(ARITHMETIC[name](x, y) % p, x, y)

    return _for_each(residue(parse(formula)), inputs)


def in_group(word: str, group: Group, inputs: Inputs) -> Values:
    """Work out a word in a group, where a/b is a·b⁻¹."""

    def times(x: Values, y: Values) -> Values:
        return np.asarray(group.table[x, y])

    def element(node: Node) -> Values:
        name, operands = node.operator, node.operands
        if name in OPERANDS:
            return inputs[OPERANDS.index(name)]
        if name == "number" and node.number == 1:
            return np.array(group.identity)
        if name in ("*", "/"):
            x, y = map(element, operands)
            return times(x, y if name == "*" else group.inverses[y])
        if name == "^" and operands[1].operator == "number":  # every element's order divides the group's
            powers = _power(np.arange(group.n), np.array(operands[1].number % group.n), times, group.identity)
            return powers[element(operands[0])]
        raise pointing_at(word, node.start, "a word in a group has only products, quotients and whole powers")

    return _for_each(element(parse(word)), inputs)


def _splits(labels: Labels, operation: np.ufunc, anchors: Bool[np.ndarray, "p p"]) -> bool:
    """Say whether the answer is f(a) ∘ g(b), so that both diagonals of any rectangle give the same."""
    a, b = np.unravel_index(anchors.argmax(), anchors.shape)
    defined = labels != LEFT_OUT
    if not anchors.any() or (defined != np.outer(defined[:, b], defined[a])).any():
        return False
    difference = operation(labels, labels[a, b]) - operation.outer(labels[:, b], labels[a])
    return not (difference % len(labels))[defined].any()


def _is_product(labels: Labels) -> bool:
    """Say whether the answer is f(a)·g(b), and is not constant on the units, which the task will keep."""
    is_unit = np.gcd(np.arange(len(labels)), len(labels)) == 1
    of_units = np.outer(is_unit, is_unit) & is_unit[labels] & (labels != LEFT_OUT)
    return len(np.unique(labels[of_units])) > 1 and _splits(labels, np.multiply, of_units)


def _distinct_rows(labels: Int[np.ndarray, "rows columns"]) -> Int[np.ndarray, "fewer columns"]:
    """Drop the repeated rows, and the constant ones such as that of a product's zero."""
    rows = {row.tobytes(): row for row in labels if row[row != LEFT_OUT].min(initial=2**31) < row.max(initial=0)}
    return np.array(list(rows.values()), int).reshape(len(rows), labels.shape[1])


def _cancels(labels: Labels) -> bool:
    """Say whether no row or column repeats an answer, once the operands that act alike are merged."""
    table = _distinct_rows(_distinct_rows(labels).T)
    for lines in (np.sort(table), np.sort(table.T)):
        if ((lines[:, 1:] == lines[:, :-1]) & (lines[:, 1:] != LEFT_OUT)).any():
            return False
    return min(table.shape) > 2


def _structure_of_table(labels: Labels) -> str | None:
    if _splits(labels, np.add, labels != LEFT_OUT):
        return "add"
    if _is_product(labels):
        return "mul"
    return None if _cancels(labels) else "add"


def _one_against_the_rest(formula: str, p: int, operand: int) -> Labels:
    """Tabulate a formula, with a row for each value of one operand and p draws of the others."""
    inputs = list(np.random.RandomState(0).randint(p, size=(num_operands(formula), 1, p)))
    inputs[operand] = np.arange(p)[:, None]
    for other in {*range(len(inputs))} - {operand}:
        inputs[other][0, 0] = 1  # so that even a small modulus has a column of units
    return modulo(formula, p, inputs)


def structure_of(formula: str, p: int) -> str | None:
    """Return the group that gives a formula's answers: mul for f(a)·g(b), and add for f(a) + g(b).

    It is add by convention where no group gives them, and None where the formula looks like a
    group's product with its answers renamed, so that neither has its modes.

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
