"""Tables that read well in a terminal, and paste into a document."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(
        [[str(cell).replace("|", r"\|") for cell in row] for row in rows], header, "github", disable_numparse=True
    )
