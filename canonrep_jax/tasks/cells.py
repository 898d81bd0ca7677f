"""The cells of a text, as spreadsheets, GAP, Sage, Markdown and Python write it, or as equations."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

from canonrep_jax import parsing

MAX_BYTES = 64 * 2**20
MAX_NAME = 1000  # characters

UNKNOWN = {"", "?", "??", ".", "-", "--", "–", "—", "_", "-1", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
MARKS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
PARTS = {"train": True, "test": False, "val": False, "valid": False, "validation": False}

NO_ROW = re.compile(r'\s*($|#\s|"?sep=|gap>|sage:|>>>|```)')  # empty lines, comments and prompts
RULE = re.compile(r"(?=.*(--|==))[\s|+:=-]*$")
TUPLE = re.compile(r"^\s*\(([^()]*, [^()]*)\),?\s*$")  # a whole line, as Python prints a pair
LISTS = re.compile(r"(?:^|[=(:])\s*\[\s*\[|\A\s*\[[^\[\]]*\]\s*\Z", re.M)  # a list of lists, or a single one
REMARKS = re.compile(r"(note|remark|comment)s?", re.I)  # the heading of a column that is passed over
WORD = re.compile(r"[^\W\d_]{3}")
ENCLOSED = re.compile(r'"[^"]*"|\([^()]*\)|\[[^\[\]]*\]')  # in which a comma is part of a name
NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.|[.,]\d{1,20}([eE]\+?\d\d?)?|[eE]\+\d\d?)?")
INTEGER = re.compile(r"0|-?[1-9]\d{0,8}", re.A)
GUARD = re.compile(r"^'(?=[=+\-@])")  # what keeps a spreadsheet from running a name as a formula

NAME = r"(?:\([^()]*\))+|\[[^\[\]]*\]|-?[\w.']+"
LEFT_SIDES = [re.compile(x) for x in (rf"({NAME}) ?([^\w\s.']+?) ?({NAME})", r"(\S+) (\S+) (\S+)", r"(\S+) ()(\S+)")]
MODULUS = re.compile(r"<\|eos\|>|\(?\bmod(ulo)? ?\d+\)?")  # the first ends each line of Power et al.'s data


class Row(NamedTuple):
    line: int
    cells: list[str]

    def wrong(self, problem: str) -> ValueError:
        return ValueError(f"line {self.line}: {problem}")

    def marks(self, cells: list[str], meanings: Mapping[str, bool] = MARKS) -> list[bool]:
        """Read some of the row's cells as true or false."""
        for cell in cells:
            if cell.lower() not in meanings:
                raise self.wrong(f"it has {cell or 'an empty cell'}, where one of {', '.join(meanings)} belongs")
        return [meanings[cell.lower()] for cell in cells]


def is_unknown(cell: str) -> bool:
    """Say whether a cell has a mark for unknown. It may still be a label, as -1 is a quaternion's."""
    return cell.lower() in UNKNOWN


def is_number(cell: str) -> bool:
    return bool(INTEGER.fullmatch(cell))


def counting(first: int, n: int) -> list[str]:
    return [str(first + i) for i in range(n)]


def case_folder(names: Collection[str]) -> Callable[[str], str]:
    """Return a key that ignores letter case, unless case alone tells two of these names apart."""
    return str.casefold if len({name.casefold() for name in names}) == len(names) else str


def text_in(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**20} MiB")
    return parsing.text_of(path)


def tidied(symbols: Iterable[str]) -> dict[str, str]:
    """Map each symbol to its normal form.

    A spreadsheet may write 3 as 3.0, 3,00 or 3.0E+00. But 012 is a name, as is 1,0 beside 0,1.
    """
    tidy = {}
    for symbol in symbols:
        words = unicodedata.normalize("NFC", symbol).replace("−", "-").split()
        tidy[symbol] = GUARD.sub("", " ".join(words))
    values = {x: Decimal(x.replace(",", ".")) for x in tidy.values() if NUMBER.fullmatch(x)}
    if any(value != int(value) for value in values.values()):
        return tidy
    return {symbol: str(int(values[x])) if x in values else x for symbol, x in tidy.items()}


def equation(line: str) -> list[str]:
    """Split an equation into a, the operator, b and the answer. Any other line is a single cell."""
    text = MODULUS.sub(" ", line.replace("≡", "=").replace("==", "=").replace("−", "-"))
    left, sign, answer = map(str.strip, " ".join(text.split()).strip('",; ').partition("="))
    left = re.sub(r"^\(([^()]*)\) ?% ?\d+$", r"\1", left)
    if sign and len(left) <= MAX_NAME and re.fullmatch(rf"{NAME}|[^\s=]+", answer):
        for form in LEFT_SIDES:
            if found := form.fullmatch(left):
                return [*found.groups(), answer]
    return [line.strip('",; \t')]


def _markdown(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", re.sub(r"^\s*\|(.*)\|\s*$", r"\1", line))
    return [re.sub(r"^(\*\*|`)(.+)\1$", r"\2", cell.strip()).replace(r"\|", "|") for cell in cells]


def _fixed_width(line: str) -> list[str]:
    """Split a line of GAP's, whose names may have spaces, and whose columns are equally wide."""
    label, _, rest = line.partition("|")
    return [label, *(rest[i : i + len(label)] for i in range(1, len(rest), len(label) or 1))]


def _delimited(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _splitter(lines: list[str], has_rule: bool) -> Callable[[str], list[str]]:
    """Choose how to split all lines, by what most of them have."""
    sample = lines[:: len(lines) // 100 + 1]

    def most(holds: Iterable[bool]) -> bool:
        return 2 * sum(holds) > len(sample)

    bars = max(line.count("|") for line in sample) if has_rule else 0
    if most(len(equation(line)) > 1 for line in sample):
        return equation
    if bars > 1:
        return _markdown
    if bars and any(len(line.partition("|")[0].split()) > 1 for line in sample if "|" in line):
        return _fixed_width
    if bars:
        return lambda line: line.replace("|", " ").split()
    bare = [ENCLOSED.sub("", line) for line in sample]
    for separator in "\t;,":  # a cell may have a decimal comma, but one with two commas is several cells
        if most(separator in line and all(x.count(",") < 2 for x in line.split(separator)) for line in bare):
            return partial(_delimited, separator=separator)
    return partial(_delimited, separator=" ")


def _nested_lists(text: str) -> list[Row]:
    """Read a list of rows, which count as its lines. Names may be quoted, or be such as (1,2)."""
    _, *parts, _ = re.split(r"\[([^\[\]]*)\]", text)
    rows = []
    for number, inside in enumerate(parts[::2], 1):
        if span := re.fullmatch(r"\s*(\d{1,3})\s*\.\.\s*(\d{1,4})\s*", inside):  # GAP's range
            inside = " ".join(map(str, range(int(span[1]), int(span[2]) + 1)))
        names = re.findall(r"""'[^']*'|"[^"]*"|(?:\([^()]*\)|[^\s,])+""", inside)
        rows.append(Row(number, [name.strip("'\"") for name in names]))
    for row, between in zip(rows, parts[1::2], strict=False):
        if between.strip(", \t\r\n"):
            raise ValueError(f"it has {between.strip()[:40]!r} after its row {row.line}, and not only a comma")
    return rows


def _split(text: str) -> list[Row]:
    """Split a text into rows, without its empty lines, comments, prompts and rules."""
    text = re.sub(r"\\\r?\n", "", text)  # GAP wraps a long line anywhere, even inside a number
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if not NO_ROW.match(line)}
    joined = "\n".join(lines.values())
    if "[" in text and LISTS.search(joined):
        return _nested_lists(joined)
    unruled = {n: TUPLE.sub(r"\1", x) if "(" in x else x for n, x in lines.items() if not RULE.match(x)}
    if not unruled:
        return []
    split = _splitter(list(unruled.values()), has_rule=len(unruled) < len(lines))
    rows = [Row(number, split(line)) for number, line in unruled.items()]
    return _of_equations(rows) if split is equation else rows


def _of_equations(rows: list[Row]) -> list[Row]:
    rows = _without_titles([row for row in rows if any(row.cells)])
    for row in rows:
        if len(row.cells) == 1:
            raise row.wrong(f"{row.cells[0][:60]!r} is no equation; write it as in 3 + 5 = 1, or put # before it")
        if row.cells[1] != rows[0].cells[1]:
            problem = f"it has another operation than line {rows[0].line}"
            raise row.wrong(f"{problem}; if it is a note, put # before it, and give several operations as --data")
    header = Row(0, ["left", "right", "result"])
    return [header, *(Row(line, [a, b, answer]) for line, (a, _, b, answer) in rows)]


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _without_titles(rows: list[Row]) -> list[Row]:
    """Drop the phrases above and below the rows that have at most one word in common with them."""
    width = _usual_width(rows)
    rows_with = Counter(cell for row in rows for cell in set(row.cells) if cell)

    def is_title(row: Row) -> bool:
        first = row.cells[0]
        words = " ".join(row.cells).split()
        is_phrase = len(row.cells) != width or ("" in row.cells and (" " in first or len(words) == 1))
        shared = sum(rows_with[word] > (word in row.cells) for word in words)
        return bool(is_phrase and rows_with[first] == 1 and shared < 2 and any(map(WORD.search, words)))

    first = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
    last = next((i for i in reversed(range(len(rows))) if not is_title(rows[i])), len(rows))
    return rows[first : last + 1]


def rows_of(text: str) -> list[Row]:
    """Split a text into rows of one length, without titles, remarks, or empty rows and columns.

    >>> rows_of("My table\\n0;1,00;\\n\\n'-i;;")
    [Row(line=2, cells=['0', '1']), Row(line=4, cells=['-i', ''])]
    """
    padded = _split(text)
    rows = [row for row in padded if "".join(row.cells).strip()]
    if not rows:
        raise ValueError("it is empty")
    rows = _without_titles([Row(line, [cell.strip() for cell in cells]) for line, cells in rows])
    width = _usual_width(rows)
    if len(rows) > 2 and len(rows[0].cells) == width - 1:  # R leaves the corner out
        rows[0].cells.insert(0, "")
    used = sorted({i for row in rows for i, cell in enumerate(row.cells[:width]) if cell})
    for row in rows:
        if len(row.cells) < width or any(row.cells[width:]):
            raise row.wrong(f"it has {len(row.cells)} cells, and most have {width}; if it is a note, put # before it")
    if len(padded) == width > len(rows) == len(used) and padded[: len(rows)] == rows and is_number(rows[0].cells[0]):
        raise ValueError("its empty rows and columns could be unknown cells or mere padding; write ?, or delete them")
    kept = [i for i in used if not REMARKS.fullmatch(rows[0].cells[i])] or used
    tidy = tidied({row.cells[i] for row in rows for i in kept})
    if max(map(len, tidy)) > MAX_NAME:
        raise ValueError(f"a cell is over the limit of {MAX_NAME:,} characters")
    return [Row(line, [tidy[cells[i]] for i in kept]) for line, cells in rows]
