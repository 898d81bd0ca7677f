"""A formula's value for many inputs. Each step works on whole arrays, in which -1 stands for what is undefined."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from jaxtyping import Bool, Int

from canonrep_jax.tasks.formula_syntax import OPERANDS, Node, num_operands, parse, pointing_at
from canonrep_jax.tasks.groups import Group

LEFT_OUT = -1
Values = Int[np.ndarray, "..."]  # which broadcast to the inputs' shape
Inputs = Sequence[Values] | Values  # each operand's values
ARITHMETIC: dict[str, Callable[[Values, Values], Values]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARE = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def all_pairs(n: int) -> Inputs:
    return np.ix_(np.arange(n), np.arange(n))


def _for_each(result: Values, inputs: Inputs) -> Values:
    return np.broadcast_arrays(result, *inputs)[0].copy()


def _where_defined(result: Values, *inputs: Values) -> Values:
    return np.where(reduce(np.minimum, inputs) < 0, LEFT_OUT, result)


def _power(base: Values, exponent: Values, times: Callable[[Values, Values], Values], one: int) -> Values:
    """By repeated squaring. No exponent is negative."""
    result = np.full_like(base, one)
    while exponent.any():
        result, base, exponent = np.where(exponent % 2, times(result, base), result), times(base, base), exponent // 2
    return result


def modulo(formula: str, p: int, inputs: Inputs) -> Values:
    """Dividing by a residue with no inverse is undefined.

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
        """What a condition compares and what a remainder is taken of: not yet reduced modulo p."""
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
            holds = COMPARE[operands[1].operator](left, right)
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
        name, y = ("*", inverse(y)) if name == "/" else (name, y)
        return _where_defined(ARITHMETIC[name](x, y) % p, x, y)

    return _for_each(residue(parse(formula)), inputs)


def in_group(word: str, group: Group, inputs: Inputs) -> Values:
    """a/b is a·b⁻¹."""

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
