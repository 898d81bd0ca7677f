"""From a formula's text to its tree, and back to one normal spelling. The text is only ever parsed."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, NoReturn

CLOSING = {"(": ")", "[": "]", "{": "}"}
SAME = str.maketrans("−–·⋅×∗÷;", "--****/,")


class Token(NamedTuple):
    kind: str  # the name of the pattern's group that matched it
    text: str
    start: int


def pointing_at(text: str, at: int, problem: str) -> ValueError:
    place = " ".join(f"{text[max(at - 25, 0) : at]}▶{text[at : at + 25]}".split())
    return ValueError(f"{problem}, at character {at + 1}: {place}")


class TokenStream:
    """What a recursive descent reads from."""

    def __init__(self, text: str, pattern: re.Pattern[str], max_length: int, skip: int = 0) -> None:
        if len(text) > max_length:
            raise ValueError(f"it has {len(text):,} characters, over the limit of {max_length:,}")
        found = pattern.finditer(text.translate(SAME), skip)
        tokens = [Token(x.lastgroup or "", unicodedata.normalize("NFKC", x[0]).lower(), x.start()) for x in found]
        self.text, self.waiting = text, [Token("end", "", len(text)), *tokens[::-1]]

    @property
    def next(self) -> Token:
        return self.waiting[-1]

    def take(self, *texts: str) -> Token | None:
        return self.waiting.pop() if self.next.text in texts else None

    def fail(self, problem: str, token: Token | None = None) -> NoReturn:
        raise pointing_at(self.text, (token or self.next).start, problem)


MAX_LENGTH = 2000
MAX_OPERANDS = 200
MAX_NESTING = 20
MAX_DIGITS = 18  # of a number, and of an exponent's value

OPERANDS = tuple("abcdefgh")
VARIABLES = dict(zip((*OPERANDS, *"xyz"), OPERANDS * 2, strict=False))
COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")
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


class Node(NamedTuple):
    operator: str
    operands: tuple["Node", ...] = ()  # for "if": the value, the condition, and the other value
    number: int = 0
    start: int = 0  # its place in the text


def number(value: int, start: int = 0) -> Node:
    return Node("number", number=value, start=start)


def nodes(tree: Node) -> Iterator[Node]:
    yield tree
    for operand in tree.operands:
        yield from nodes(operand)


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
        """Once all is read, since the letters of an unknown word look like operands."""
        variables = self.variables
        if stranger := next((x for x in variables if (x.text in OPERANDS) != (variables[0].text in OPERANDS)), None):
            self.fail("call the operands either a and b, or x and y", stranger)
        names = "xyz" if variables and variables[0].text not in OPERANDS else "".join(OPERANDS)
        for token in variables:
            skipped = set(names[: names.index(token.text)]) - {each.text for each in variables}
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
        """The word mod applies to the whole sum before it, as it does on paper."""
        tree = self.sum()
        if (token := self.take("mod")) and not self.take("p"):
            return Node("%", (tree, self.divisor()), start=token.start)
        return tree

    def divisor(self) -> Node:
        if self.next.kind != "number" or not int(self.next.text):
            self.fail("a remainder needs a positive number here, or p")
        return self.atom()

    def is_bracketed_condition(self) -> bool:
        """A bracket may also hold just one side, as in (b % 2) == 1. What follows its end tells."""
        depth, ahead = 0, [token.text for token in reversed(self.waiting)]
        for text, following in pairwise(ahead):
            depth += (text in CLOSING) - (text in CLOSING.values())
            if depth <= 0:
                return ahead[0] in CLOSING and following in (",", "else", "otherwise", "", *CLOSING.values())
        return ahead[0] in CLOSING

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
        first, tree = self.next, self.remainder()
        if tree.operator not in (*OPERANDS, "number", "%"):  # whether a sum is reduced first would be anyone's guess
            self.fail("a condition can compare only a, b, numbers and remainders such as b % 2", first)
        return tree

    def sum(self) -> Node:
        tree = self.term()
        while token := self.take("+", "-"):
            tree = Node(token.text, (tree, self.term()), start=token.start)
        return tree

    def term(self) -> Node:
        tree, divided = self.factor(), False
        while True:
            if token := self.take("*", "/"):
                tree, divided = Node(token.text, (tree, self.factor()), start=token.start), token.text == "/"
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
        base, first = self.atom(), self.next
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
        """An exponent is an integer, and no residue. Its size is known before it is worked out."""
        here, too_large = Token("", "", tree.start), f"the exponent is over the limit of 10^{MAX_DIGITS}"
        if tree.operator not in ("number", "negative", "+", "-", "*", "^"):
            self.fail("an exponent must be a whole number, or a or b alone", here)
        x, y, *_ = *map(self.exactly, tree.operands), 0, 0
        if tree.operator == "^" and y < 0:
            self.fail("an exponent must be a whole number", here)
        if tree.operator == "^" and y * math.log10(abs(x) or 1) > MAX_DIGITS + 1:
            self.fail(too_large, here)
        values = {"number": tree.number, "negative": -x, "+": x + y, "-": x - y, "*": x * y}
        if abs(value := x**y if tree.operator == "^" else values[tree.operator]) > 10**MAX_DIGITS:
            self.fail(too_large, here)
        return value

    def unexpected(self, missing: str) -> None:
        if self.next.kind == "other":
            self.fail(f"{self.next.text} is not a, b, a whole number or an operator")
        self.fail(missing)


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    parser = Parser(text)
    tree = parser.formula()
    if parser.next.kind != "end":
        parser.unexpected(
            "this closes no bracket" if parser.next.text in CLOSING.values() else "an operator is missing"
        )
    parser.check_variables()
    if not any(node.operator in OPERANDS for node in nodes(tree)):
        raise ValueError(f"the formula {text} depends on neither a nor b")
    return tree


def num_operands(formula: str) -> int:
    """A formula in a or in b alone is a table too.

    >>> num_operands("a^2"), num_operands("x + y + z")
    (2, 3)
    """
    return max(len({node.operator for node in nodes(parse(formula))} & set(OPERANDS)), 2)


def spelling(tree: Node, context: int = 0) -> str:
    """The one way to write a formula. It gets parentheses where it binds less tightly than its context.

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
        text = spelling(operands[0], binding + (operator == "^")) + operator + spelling(operands[1], binding + 1)
    return f"({text})" if binding < context else text
