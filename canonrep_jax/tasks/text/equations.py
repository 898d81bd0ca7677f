"""Lines such as 3 + 5 = 1, as rows of two operands and an answer."""

import re
from collections import Counter
from typing import NamedTuple

HEADER = ["left", "right", "result"]
SAMPLE = 16  # lines that tell whether a text holds equations
MAX_LINE = 4000  # characters

NAME = r"(?:\([^()]*\))+|\[[^\[\]]*\]|-?[\w.']+"
REMARK = re.compile(r"<\|eos\|>|\s#.*|\(?\bmod(ulo)? ?\d+\)?")  # the first ends each line of Power et al.'s data
WRAPPED = re.compile(r"\w*\(([^()]*)\)(?: ?% ?\d+)?")  # as in f(3, 5) or (3 + 5) % 7
LEFT_SIDES = [re.compile(x) for x in (rf"({NAME}) ?([^\w\s.']+?) ?({NAME})", r"(\S+) (\S+) (\S+)", r"(\S+) ()(\S+)")]
ANSWER = re.compile(rf"{NAME}|[^\s=]*")


class Equation(NamedTuple):
    a: str
    operator: str
    b: str
    answer: str


def _equation(line: str) -> Equation | None:
    line = line.replace("≡", "=").replace("==", "=").replace("−", "-")
    if "=" not in line or len(line) > MAX_LINE:
        return None
    line = " ".join(REMARK.sub(" ", line).split()).strip('",; ')  # a spreadsheet quotes and pads it
    left, sign, answer = map(str.strip, line.partition("="))
    if wrapped := WRAPPED.fullmatch(left):
        left = wrapped[1].strip()
    found = next(filter(None, (form.fullmatch(left) for form in LEFT_SIDES)), None)
    return Equation(found[1], found[2], found[3], answer) if sign and found and ANSWER.fullmatch(answer) else None


def are_equations(lines: list[str]) -> bool:
    sample = [line for line in lines if line.strip('",; \t')]
    sample = sample[max((len(sample) - SAMPLE) // 2, 0) :][:SAMPLE]
    count = sum(_equation(line) is not None for line in sample)
    return count > 1 and 2 * count > len(sample)


def rows_of(lines: list[str]) -> list[list[str]]:
    """Under a header, and without the titles and notes around them.

    >>> rows_of(["Sums", "1 + 2 = 0 (mod 3)", "2+2=1"])
    [['left', 'right', 'result'], ['1', '2', '0'], ['2', '2', '1']]
    """
    parsed = [(line.strip(), _equation(line)) for line in lines if line.strip('",; \t')]
    ((operator, _),) = Counter(equation.operator for _, equation in parsed if equation).most_common(1)
    own = {i: equation for i, (_, equation) in enumerate(parsed) if equation and equation.operator == operator}
    first, last, operands = min(own), max(own), {equation.a for equation in own.values()}
    for i, (line, equation) in enumerate(parsed):
        begins_like_one = "=" in line and (equation.a if equation else line.split()[0]) in operands
        if i not in own and (first < i < last or begins_like_one):
            problem = f"has another operation than {operator or 'the others'}" if equation else "is no equation"
            raise ValueError(f"its line {line[:60]!r} {problem}")
    return [HEADER, *([equation.a, equation.b, equation.answer] for equation in own.values())]
