"""Tables that read well in a terminal, and paste into a document."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

# What could begin an escape, a link or a stress. An underscore within a word begins none.
SIGNS = re.compile(r"\\(?=[^\w\s]|_)|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")
PAIRED = "*`~$"  # one of these alone is no markup


def text(value: object) -> str:
    r"""Write a value as Markdown. Only what could be markup is escaped, so that a terminal shows it well.

    >>> print(text("<img src=x>.csv"), text("a*b*a"), text("V* and val_acc"))
    &lt;img src=x>.csv a\*b\*a V* and val_acc
    """
    escaped = SIGNS.sub(r"\\\g<0>", str(value))
    for sign in PAIRED:
        if escaped.count(sign) > 1:
            escaped = escaped.replace(sign, f"\\{sign}")
    escaped = re.sub(r"&(?=#?\w+;)", "&amp;", escaped)
    return re.sub(r"<(?=\S)", "&lt;", escaped)


def _cells(row: Iterable[str]) -> list[str]:
    """Escape bars and remove line breaks, either of which would end a cell."""
    return [" ".join(cell.replace("|", r"\|").splitlines()) for cell in row]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a padded table. Each cell is escaped."""
    head, *body = (_cells(map(text, row)) for row in [header, *rows])
    return tabulate(body, head, "github", disable_numparse=True)
