"""From a formula's text to its tree, and back to one normal spelling. The text is never run."""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from operator import add, eq, ge, gt, le, lt, mul, ne, pow, sub
from typing import NamedTuple, NoReturn

CLOSING = {"(": ")", "[": "]", "{": "}"}
SAME = str.maketrans("−–·⋅×∗÷;", "--****/,")

MAX_LENGTH = 2000
MAX_OPERANDS = 200
MAX_NESTING = 20
MAX_DIGITS = 18  # of a number, and of an exponent's value

OPERANDS = tuple("abcdefgh")
VARIABLES = dict(zip((*OPERANDS, *"xyz"), OPERANDS * 2, strict=False))
ARITHMETIC = {"+": add, "-": sub, "*": mul, "^": pow}
COMPARISONS = {"==": eq, "!=": ne, "<=": le, ">=": ge, "<": lt, ">": gt}
# How tightly each operator binds. The others are the leaves: "number", and the operands.
BINDING = {"if": 0, **dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "%": 3, "negative": 4, "^": 5}
TOKEN = re.compile(
    r"""(?P<word>if|else|otherwise|is|odd|even|mod)
      | (?P<number>[0-9]+)
      | (?P<superscript>⁻?[⁰¹²³⁴-⁹]+)
      | (?P<variable>[abxy]|[c-hz](?![i-w_])|[c-hz](?=if|is|mod|otherwise))
      | (?P<symbol>\*\*|[=!<>]=|[-+*/^%=<>,()\[\]{}])
      | (?P<other>[a-z_]+|\S)""",
    re.X | re.I | re.A,
)


class Token(NamedTuple):
    kind: str  # the name of the pattern's group that matched it
    text: str
    start: int


def pointing_at(text: str, at: int, problem: str) -> ValueError:
    place = " ".join(f"{text[max(at - 25, 0) : at]}▶{text[at : at + 25]}".split())
    return ValueError(f"{problem}, at character {at + 1}: {place}")


class TokenStream:
    """The tokens of a text, for a recursive descent to read."""

    def __init__(self, text: str, pattern: re.Pattern[str], max_length: int, skip: int = 0) -> None:
        if len(text) > max_length:
            raise ValueError(f"it has {len(text):,} characters, over the limit of {max_length:,}")
        found = pattern.finditer(text.translate(SAME), skip)
        tokens = [Token(x.lastgroup or "", unicodedata.normalize("NFKC", x[0]).lower(), x.start()) for x in found]
        self.text = text
        self.waiting = [Token("end", "", len(text)), *tokens[::-1]]

    @property
    def next(self) -> Token:
        return self.waiting[-1]

    def take(self, *texts: str) -> Token | None:
        return self.waiting.pop() if self.next.text in texts else None

    def fail(self, problem: str, token: Token | None = None) -> NoReturn:
        raise pointing_at(self.text, (token or self.next).start, problem)


class Node(NamedTuple):
    operator: str
    operands: tuple["Node", ...] = ()  # for "if": the value, the condition, and the other value
    number: int = 0
    start: int = 0  # its place in the text


def number(value: int, start: int = 0) -> Node:
    return Node("number", number=value, start=start)


class Parser(TokenStream):
    """Recursive descent, with a method per level: formula, sum, term, factor, atom."""

    def __init__(self, text: str) -> None:
        super().__init__(re.sub(r"\s", " ", text), TOKEN, MAX_LENGTH)
        self.depth = 0
        operands = [x for x in self.waiting[::-1] if x.kind in ("variable", "number", "superscript")]
        if operands[MAX_OPERANDS:]:
            self.fail(f"it has over the limit of {MAX_OPERANDS} numbers and variables", operands[MAX_OPERANDS])
        self.variables = [x for x in operands if x.kind == "variable"]

    def check_variables(self) -> None:
        """Refuse mixed or skipped operands. This comes last, since any word's letters look like them."""
        used = {token.text for token in self.variables}
        names = OPERANDS if self.variables[0].text in OPERANDS else tuple("xyz")
        if stranger := next((token for token in self.variables if token.text not in names), None):
            self.fail("call the operands either a and b, or x and y", stranger)
        for token in self.variables:
            skipped = set(names[: names.index(token.text)]) - used
            if skipped and token.text not in names[:2]:
                self.fail(f"{token.text} is an operand only if {min(skipped)} is one too", token)

    def nested(self, level: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"it is nested more deeply than the limit of {MAX_NESTING}")
        tree = level()
        self.depth -= 1
        return tree

    def formula(self) -> Node:
        value = self.remainder()
        if not (token := self.take("if")):
            return value
        condition = self.condition()
        self.take(",")
        if not self.take("else", "otherwise"):
            self.fail("else is missing")
        return Node("if", (value, condition, self.nested(self.formula)), start=token.start)

    def remainder(self) -> Node:
        """Read a sum, and any mod after it, which applies to the whole sum as it does on paper."""
        tree = self.sum()
        if (token := self.take("mod")) and not self.take("p"):
            return Node("%", (tree, self.divisor()), start=token.start)
        return tree

    def divisor(self) -> Node:
        if self.next.kind != "number" or not int(self.next.text):
            self.fail("a remainder needs a positive number here, or p")
        return self.atom()

    def is_bracketed_condition(self) -> bool:
        """Say whether a bracket holds the whole condition, and not just one side as in (b % 2) == 1."""
        ahead = [token.text for token in reversed(self.waiting)]
        if ahead[0] not in CLOSING:
            return False
        depth = 0
        for text, following in pairwise(ahead):
            depth += (text in CLOSING) - (text in CLOSING.values())
            if depth <= 0:
                return following in (",", "else", "otherwise", "", *CLOSING.values())
        return True

    def bracketed(self, level: Callable[[], Node]) -> Node:
        closing = CLOSING[self.waiting.pop().text]
        tree = self.nested(level)
        if not self.take(closing):
            self.unexpected(f"{closing} is missing")
        return tree

    def condition(self) -> Node:
        if self.is_bracketed_condition():
            return self.bracketed(self.condition)
        left = self.compared()
        self.take("is")
        if token := self.take("odd", "even"):
            return Node("==", (Node("%", (left, number(2))), number(int(token.text == "odd"))))
        if token := self.take(*COMPARISONS, "="):
            return Node("==" if token.text == "=" else token.text, (left, self.compared()), start=token.start)
        return Node("!=", (left, number(0)))  # as in Python

    def compared(self) -> Node:
        first = self.next
        tree = self.remainder()
        if tree.operator not in (*OPERANDS, "number", "%"):  # whether a sum is reduced first would be anyone's guess
            self.fail("a condition can compare only a, b, numbers and remainders such as b % 2", first)
        return tree

    def sum(self) -> Node:
        tree = self.term()
        while token := self.take("+", "-"):
            tree = Node(token.text, (tree, self.term()), start=token.start)
        return tree

    def term(self) -> Node:
        tree = self.factor()
        divided = False
        while True:
            if token := self.take("*", "/"):
                tree = Node(token.text, (tree, self.factor()), start=token.start)
                divided = token.text == "/"
            elif token := self.take("%"):
                tree = tree if self.take("p") else Node("%", (tree, self.divisor()), start=token.start)
            elif self.next.kind == "variable" or self.next.text in CLOSING:
                if divided:
                    self.fail("this could multiply or divide; write * or add parentheses")
                tree = Node("*", (tree, self.factor()), start=tree.start)
            else:
                return tree

    def factor(self) -> Node:
        if token := self.take("+", "-"):
            tree = self.nested(self.factor)
            return Node("negative", (tree,), start=token.start) if token.text == "-" else tree
        base = self.atom()
        first = self.next
        if first.kind == "superscript":
            exponent = self.integer(self.waiting.pop())
        elif self.take("^", "**"):
            exponent = self.nested(self.factor)
            exponent = exponent if exponent.operator in OPERANDS else number(self.exactly(exponent))
        else:
            return base
        return Node("^", (base, exponent), start=first.start)

    def atom(self) -> Node:
        token = self.next
        if token.kind == "variable":
            return Node(VARIABLES[self.waiting.pop().text], start=token.start)
        if token.kind == "number":
            return self.integer(self.waiting.pop())
        if token.text not in CLOSING:
            self.unexpected("a number, a or b is missing")
        return self.bracketed(self.formula)

    def integer(self, token: Token) -> Node:
        if abs(value := int(token.text.replace("−", "-"))) > 10**MAX_DIGITS:
            self.fail(f"the number is over the limit of 10^{MAX_DIGITS}", token)
        return number(value, token.start)

    def exactly(self, tree: Node) -> int:
        """Work out an exponent as an integer, and not as a residue."""
        here = Token("", "", tree.start)
        if tree.operator == "number":
            return tree.number
        if tree.operator == "negative":
            return -self.exactly(tree.operands[0])
        if tree.operator not in ("+", "-", "*", "^"):
            self.fail("an exponent must be a whole number, or a or b alone", here)
        x, y = map(self.exactly, tree.operands)
        if tree.operator == "^" and y < 0:
            self.fail("an exponent must be a whole number", here)
        is_huge = tree.operator == "^" and y * math.log10(abs(x) or 1) > MAX_DIGITS + 1
        if is_huge or abs(value := ARITHMETIC[tree.operator](x, y)) > 10**MAX_DIGITS:
            self.fail(f"the exponent is over the limit of 10^{MAX_DIGITS}", here)
        return value

    def unexpected(self, missing: str) -> None:
        if self.next.kind == "other":
            self.fail(f"{self.next.text} is not a, b, a whole number or an operator")
        self.fail(missing)


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    parser = Parser(text)
    tree = parser.formula()
    if parser.next.text in CLOSING.values():
        parser.fail("this closes no bracket")
    if parser.next.kind != "end":
        parser.unexpected("an operator is missing")
    if not parser.variables:
        raise ValueError(f"the formula {text} depends on neither a nor b")
    parser.check_variables()
    return tree


def _operands_in(tree: Node) -> set[str]:
    return {tree.operator}.intersection(OPERANDS).union(*map(_operands_in, tree.operands))


def num_operands(formula: str) -> int:
    """Count a formula's operands. One in a or in b alone has two, since it is a table too.

    >>> num_operands("a^2"), num_operands("x + y + z")
    (2, 3)
    """
    return max(len(_operands_in(parse(formula))), 2)


def spelling(tree: Node, context: int = 0) -> str:
    """Spell a formula in its normal form, in parentheses if it binds less tightly than `context`.

    >>> spelling(parse("x² + xy + Y**(1+1)")), spelling(parse("x/y if y is odd, otherwise x−y"))
    ('a^2+a*b+b^2', 'a/b if b%2==1 else a-b')
    """
    operator, operands = tree.operator, tree.operands
    if operator not in BINDING:
        return str(tree.number) if operator == "number" else operator
    binding = BINDING[operator]
    if operator == "if":
        text = f"{spelling(operands[0], 1)} if {spelling(operands[1])} else {spelling(operands[2])}"
    elif operator == "negative":
        text = f"-{spelling(operands[0], binding)}"
    else:
        left = spelling(operands[0], binding + 1 if operator == "^" else binding)
        text = left + operator + spelling(operands[1], binding + 1)
    return f"({text})" if binding < context else text
