"""Polynomials and equations as people write them. The text is only ever parsed."""

import re
from fractions import Fraction

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.polynomial import FAMILIES, MAX_TERMS, MAX_WORK, Polynomial, collect
from canonrep_jax.tasks.formula_syntax import CLOSING, TokenStream

MAX_LENGTH = 20_000
MAX_NESTING = 50
MAX_VARIABLES = 1000  # that take part
MAX_SIZE = 1000  # of a parity or a staircase
MAX_D = 1_000_000
MAX_BITS = 256  # of a coefficient's numerator and denominator

ONE: Polynomial = {(): Fraction(1)}
TOKEN = re.compile(
    r"""(?P<family>(?:parity|staircase|majority)\s*(?:[:_]?\s*\d+|\(\s*\d+\s*\))?)
      | (?P<variable>x_?(?:[0-9₀-₉]+|\[[0-9]+\]|\{[0-9]+\}))
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|[¼-¾⅐-⅞])
      | (?P<power>[⁰¹²³⁴-⁹]+)
      | (?P<symbol>\*\*|==|[-+*/^=,()\[\]{}])
      | (?P<other>[a-z_]+|\S)""",
    re.X | re.I,
)


class Parser(TokenStream):
    """Recursive descent, with a method per level: sum, term, factor, atom."""

    def __init__(self, text: str, skip: int = 0) -> None:
        super().__init__(text, TOKEN, MAX_LENGTH, skip)
        self.work, self.depth = 0, 0

    def spend(self, terms: int, *factors: Polynomial) -> None:
        """Count terms against the limit on work. A term of many variables counts as several."""
        self.work += terms * (1 + sum(map(poly.degree, factors)) // 50)
        if self.work > MAX_WORK:
            self.fail(f"expanding it takes over the limit of {MAX_WORK:,} terms")

    def checked(self, f: Polynomial) -> Polynomial:
        if len(f) > MAX_TERMS:
            self.fail(f"it has over the limit of {MAX_TERMS:,} terms")
        if any(max(abs(c.numerator), c.denominator).bit_length() > MAX_BITS for c in f.values()):
            self.fail(f"a coefficient is over the limit of {MAX_BITS} bits")
        return f

    def times(self, f: Polynomial, g: Polynomial) -> Polynomial:
        self.spend(len(f) * len(g), f, g)
        return self.checked(poly.product(f, g))

    def sum(self) -> Polynomial:
        terms = [self.term()]
        while self.next.text in ("+", "-"):  # the sign is the next factor's
            terms.append(self.term())
        return self.checked(collect(each for f in terms for each in f.items()))

    def term(self) -> Polynomial:
        f = self.factor()
        while True:
            if slash := self.take("/"):
                divisor = self.factor()
                if list(divisor) != [()]:
                    self.fail("only a number other than 0 can divide", slash)
                f = self.times(f, {(): 1 / divisor[()]})
            elif self.take("*") or self.next.kind in ("variable", "family") or self.next.text in CLOSING:
                f = self.times(f, self.factor())
            else:
                return f

    def factor(self) -> Polynomial:
        sign = 1
        while token := self.take("+", "-"):
            sign *= -1 if token.text == "-" else 1
        f = self.atom()
        if self.next.kind == "power" or self.take("^", "**"):
            token, exponent = self.next, self.atom(exponent=True)
            count = exponent.get((), Fraction(0))
            if set(exponent) - {()} or count.denominator > 1 or count < 0:
                self.fail("a power must be a whole number, 0 or more", token)
            base, f = f, ONE
            for bit in f"{int(count):b}":
                f = self.times(f, f)
                f = self.times(f, base) if bit == "1" else f
        return f if sign > 0 else poly.difference({}, f)

    def atom(self, exponent: bool = False) -> Polynomial:
        kind, text, _ = token = self.next
        if text in CLOSING:
            return self.bracket()
        if kind not in ("number", "variable", "family", "power" if exponent else ""):
            hint = " (variables are x0, x1 and so on)" if text[:1].isalpha() else ""
            self.fail(f"expected a number, a variable or a bracket{hint}")
        self.waiting.pop()
        if len(text) > 70 or re.search(r"e[+-]?\d{3}", text if kind == "number" else ""):
            self.fail("the number is too long", token)
        if kind in ("number", "power"):
            return self.checked(collect([((), Fraction(text.replace("⁄", "/")))]))
        index = int(re.sub(r"\D", "", text) or 0)
        if kind == "variable":
            if index >= MAX_D:
                self.fail(f"d is over the limit of {MAX_D:,}", token)
            return {(index,): Fraction(1)}
        name = re.sub(r"[^a-z]", "", text)
        if not 0 < index <= MAX_SIZE:
            self.fail(f"{name} needs a size from 1 to {MAX_SIZE:,}, as in {name}:3", token)
        f = FAMILIES[name](index)
        self.spend(len(f), f)
        return f

    def bracket(self) -> Polynomial:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"brackets are nested over the limit of {MAX_NESTING}")
        opening = self.waiting.pop()
        f = self.sum()
        if self.next.kind == "end":
            self.fail("this bracket is never closed", opening)
        if not self.take(CLOSING[opening.text]):
            self.fail(f"expected {CLOSING[opening.text]}")
        self.spend(len(f), f)
        self.depth -= 1
        return f

    def finish(self, *polynomials: Polynomial) -> None:
        if self.next.kind != "end":
            hint = " (write decimals with a point)" if self.next.text == "," else ""
            self.fail(f"expected an operator{hint}")
        if (count := len(poly.support(*polynomials))) > MAX_VARIABLES:
            raise ValueError(f"it has {count:,} variables, over the limit of {MAX_VARIABLES:,}")


def polynomial(text: str) -> Polynomial:
    """Parse a polynomial on {±1}^d into its Fourier expansion.

    Args:
        text: A formula in x0, x1, ... and families such as parity:3. It may begin with a name, as in "f(x) =".

    Returns:
        The exact coefficient of each monomial, which is a tuple of its variables' numbers.

    >>> poly.as_text(polynomial("f(x) = (1 − x₀)(1 - x_1)/4 + 2x0x0 + parity:2"))
    '9/4 - 1/4*x0 - 1/4*x1 + 5/4*x0*x1'
    """
    name = re.match(r"\s*[fgy]\w{0,3}\s*(\(x\))?\s*=", text, re.I)
    parser = Parser(text, name.end() if name else 0)
    f = parser.sum()
    parser.finish(f)
    return f


def equations(text: str) -> list[Polynomial]:
    """Parse equations into polynomials that are zero where they hold. x0 = x1 = -1 is two.

    >>> [{S: int(c) for S, c in f.items()} for f in equations("x0 = -1, x1*x2 == 1,")]
    [{(): 1, (0,): 1}, {(): -1, (1, 2): 1}]
    """
    parser = Parser(text)
    found: list[Polynomial] = []
    while not found or (parser.take(",") and parser.next.kind != "end"):
        left = parser.sum()
        if parser.next.text not in ("=", "=="):
            parser.fail("expected =, as in x0=-1")
        while parser.take("=", "=="):
            right = parser.sum()
            found.append(poly.difference(left, right))
            left = right
    parser.finish(*found)
    return found
