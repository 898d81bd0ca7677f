"""Tables that read well in a terminal, and paste into a document."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabulate import tabulate

from canonrep_jax.errors import SettingError
from canonrep_jax.runs import folder


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(
        [[str(cell).replace("|", r"\|") for cell in row] for row in rows], header, "github", disable_numparse=True
    )


def sentences(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table that is not padded, since its cells are long. The stars of V*, z* and x0*x1 stay stars."""
    lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    return re.sub(r"(?<=[Vz0-9)])\*(?!\*)", r"\\*", "\n".join(lines))


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=\n?<!-- end of {name} -->)", re.S)


def check_marks(readme: Path | None, name: str) -> None:
    if readme and not (readme.is_file() and _marked(name).search(readme.read_text(encoding="utf-8"))):
        raise SettingError("readme", f"{readme} has no lines <!-- {name} --> and <!-- end of {name} -->")


def publish(text: str, path: Path, readme: Path | None, mark: str) -> None:
    """Write a document, and put it between its marks in another, with its links still right."""
    folder.write(path.parent, {path.name: f"{text}\n".encode()}, guest=True)
    if readme:
        linked = text.replace("](", f"]({Path(os.path.relpath(path.parent, readme.parent)).as_posix()}/")
        old = readme.read_text(encoding="utf-8")
        new = _marked(mark).sub(lambda found: linked + "\n" * (not found[0]), old, count=1)
        folder.write(readme.parent, {readme.name: new.encode()}, guest=True)
