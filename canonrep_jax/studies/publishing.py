"""How every study writes out what it has found."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from canonrep_jax.errors import SettingError
from canonrep_jax.runs import folder, outputs

COMMAND = "study"  # all studies share a ledger


class Report(NamedTuple):
    name: str  # of the marks between which a README holds the text
    text: str  # Markdown, with links that are relative to the study's folder
    document: str  # the name of the text's own file
    files: Mapping[str, bytes]  # the figures and the measurements, by their paths in that folder


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=\n?<!-- end of {name} -->)", re.S)


def check_marks(readme: Path | None, name: str) -> None:
    if readme and not (readme.is_file() and _marked(name).search(readme.read_text(encoding="utf-8"))):
        raise SettingError("readme", f"{readme} has no lines <!-- {name} --> and <!-- end of {name} -->")


def between_marks(document: str, name: str, text: str) -> str:
    """The document, with the text in the place of what stood between the marks."""
    return _marked(name).sub(lambda found: text + "\n" * (not found[0]), document, count=1)


def _in_256_colours(png: bytes) -> bytes:
    """About a third of the size, for figures that are kept in a repository."""
    small = io.BytesIO()
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(small, "png", optimize=True)
    return small.getvalue()


def _take_over(report: Report, out: Path) -> None:
    """Version 0.1.0 kept no ledger. What shows that it wrote this report here is the head of its table."""
    document = out / report.document
    if outputs.ledger(COMMAND, out).exists() or not document.is_file():
        return
    head = document.read_bytes().partition(b"\n")[0].decode(errors="replace")
    if head.split() == report.text.partition("\n")[0].split():
        for file in (out / name for name in (*report.files, report.document)):
            if file.is_file():
                outputs.record(COMMAND, file)


def publish(report: Report, out: Path, readme: Path | None) -> None:
    """Write the report's files, and put its text into a README with the links still right."""
    files = {name: _in_256_colours(data) if name.endswith(".png") else data for name, data in report.files.items()}
    with folder.as_bad_out(out):
        _take_over(report, out)
    outputs.write(COMMAND, out, {**files, report.document: f"{report.text}\n".encode()})
    if readme:
        linked = report.text.replace("](", f"]({Path(os.path.relpath(out, readme.parent)).as_posix()}/")
        new = between_marks(readme.read_text(encoding="utf-8"), report.name, linked)
        folder.write(readme.parent, {readme.name: new.encode()})
