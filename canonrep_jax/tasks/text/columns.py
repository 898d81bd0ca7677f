"""A list with a row for each pair, whose header says what each column holds."""

import statistics
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from canonrep_jax.tasks.text.cells import Row, counting, is_number

OPERANDS = [("a", "b"), ("x", "y"), ("x1", "x2"), ("left", "right"), ("lhs", "rhs"), ("row", "column"), ("i", "j")]
OTHER_COLUMNS = {
    "answer": ("c", "z", "y", "k", "result", "answer", "product", "label", "target", "output", "out", "value"),
    "split": ("split", "train", "is_train", "in_train", "train_mask"),
    "row number": ("", "id", "index", "#", "unnamed:_0"),
}
COMMON = 15  # where most symbols occur so often, a name that occurs once is a slip


class Columns(NamedTuple):
    rows: list[Row]  # below the header
    places: dict[str, int]  # of "a", "b" and those of `OTHER_COLUMNS` that it has
    others: list[str]  # the names of the rest

    def of(self, role: str) -> list[str]:
        return [row.cells[self.places[role]] for row in self.rows]


def by_header(rows: list[Row]) -> Columns | None:
    """None unless the first row names the two operands. Names that recur below it are elements, and no header's."""
    header, *rest = rows
    names = [cell.casefold().replace(" ", "_") for cell in header.cells]
    operands = next((pair for pair in OPERANDS if set(pair) <= set(names)), None)
    if not operands:
        return None
    if header.line and set(operands) & {cell.casefold() for cell in set(chain(*(row.cells for row in rest)))}:
        if len(rows) > len(names) + 1:
            raise header.wrong("it could be a header or an entry; give the header left,right,result")
        return None
    places = {"a": names.index(operands[0]), "b": names.index(operands[1])}
    for role, known in OTHER_COLUMNS.items():
        found = [i for i, name in enumerate(names) if name in known and name not in operands]
        if len(found) > 1 or names.count(operands[0]) + names.count(operands[1]) > 2:
            raise header.wrong(f"two of its columns could be the same one ({', '.join(names)}); rename one")
        if found:
            places[role] = found[0]
    if "row number" in places and len({row.cells[places["row number"]] for row in rest}) < len(rest):
        raise header.wrong(f"column {places['row number'] + 1} does not number the rows; give it another name")
    return Columns(rest, places, [cell for i, cell in enumerate(header.cells) if i not in places.values()])


def by_position(rows: list[Row], roles: list[str], header: str) -> Columns:
    """A list with no header. `header` is the one that would settle any doubt."""
    first, *rest = rows
    below = set(chain(*(row.cells for row in rest)))
    has_strangers = any(cell not in below and not is_number(cell) for cell in first.cells)
    if first.line > 1:
        raise first.wrong(f"what stands above it is no header, but may describe the columns; give the header {header}")
    if len(first.cells) != len(roles) or has_strangers:
        raise first.wrong(f"it does not say what the columns hold; give the header {header}")
    if first.cells == counting(0, len(roles)):  # as pandas heads columns that have no names
        raise first.wrong(f"{','.join(first.cells)} could be a header or an entry; give the header {header}")
    return Columns(rows, {role: i for i, role in enumerate(roles)}, [])


def refuse_transposed(corner: str) -> None:
    """A pivot table's corner names what its rows are."""
    if corner.casefold().partition("\\")[0] in {right for _, right in OPERANDS}:
        raise ValueError(
            f"its corner is {corner}, but the rows must be the left operand; transpose it, or empty the corner"
        )


def slips(counts: Mapping[str, int], numbers_too: bool = False) -> set[str]:
    """The symbols that occur once and stand out. A mistyped symbol would otherwise become one more element.

    Those are a name among numbers or among common symbols, and a number that is far above the rest. With `numbers_too`,
    it is also any number among common symbols.

    >>> sorted(slips({"0": 2, "1": 2, "2": 1, "44": 1, "x": 1}))
    ['44', 'x']
    """
    numbers = sorted(filter(is_number, counts), key=int)
    numbered = 2 * sum(counts[number] for number in numbers) > sum(counts.values())
    common = statistics.median(counts.values()) >= COMMON
    suspects = set(counts) - set(numbers) if numbered or common else set()
    if common and numbers_too:
        suspects |= set(numbers)
    if len(numbers) > 3 and int(numbers[-1]) > 2 * int(numbers[-2]) > 0:
        suspects.add(numbers[-1])
    return {symbol for symbol in suspects if counts[symbol] == 1}
