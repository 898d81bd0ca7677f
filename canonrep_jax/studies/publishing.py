"""How every study writes out what it has found."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from canonrep_jax.errors import CanonrepError, SettingError
from canonrep_jax.folders import outputs, run_folder
from canonrep_jax.folders.migrations import unrecorded_files
from canonrep_jax.results.loading import Sweep, load_sweep
from canonrep_jax.results.summary import ENDED

COMMAND = "study"  # all studies share a ledger


class Report(NamedTuple):
    name: str  # of the marks between which a README holds the text
    text: str  # Markdown, with links that are relative to the study's folder
    document: str  # the name of the text's own file
    files: Mapping[str, bytes]  # the figures and the measurements, by their paths in that folder


def finished_sweep(out: Path, names: Collection[str]) -> Sweep:
    """A study reports on nothing less than all its conditions."""
    results = load_sweep(out)
    ended = results.summary.condition[results.summary.status.isin(ENDED)]
    if unfinished := set(names) - set(ended):
        raise CanonrepError(f"{out / min(unfinished)} has not finished")
    return results


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=\n?<!-- end of {name} -->)", re.S)


def check_marks(readme: Path | None, name: str) -> None:
    if readme and not (readme.is_file() and _marked(name).search(readme.read_text(encoding="utf-8"))):
        raise SettingError("readme", f"{readme} has no lines <!-- {name} --> and <!-- end of {name} -->")


def between_marks(document: str, name: str, text: str) -> str:
    """The document, with the text in the place of what stood between the marks."""
    return _marked(name).sub(lambda found: text + "\n" * (not found[0]), document, count=1)


def publish(report: Report, out: Path, readme: Path | None) -> None:
    """Write the report's files, and put its text into a README with the links still right."""
    with run_folder.as_bad_out(out):
        for file in unrecorded_files(outputs.ledger(COMMAND, out), out / report.document, report.text, report.files):
            outputs.record(COMMAND, file)
    outputs.write(COMMAND, out, {**report.files, report.document: f"{report.text}\n".encode()})
    if readme:
        linked = report.text.replace("](", f"]({Path(os.path.relpath(out, readme.parent)).as_posix()}/")
        new = between_marks(readme.read_text(encoding="utf-8"), report.name, linked)
        run_folder.write(readme.parent, {readme.name: new.encode()})
