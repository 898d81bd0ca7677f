"""What the studies share: their flags, their wording, and how they keep and publish what they find."""

import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock
from tabulate import tabulate

from canonrep_jax import CanonrepError, Result, SettingError, Sweep, cli, load

LEDGER = "study"
ENDED = ("grokked", "steps", "diverged", "stopped")  # the statuses of a condition that needs no more training
REPRODUCED = 0.9  # the least share of a claim's cases for that verdict
PARTLY = 0.25

TRAIN = cli.Flag(True, bool, "train what is missing, or only report on what is there")
README = cli.Flag(None, Path, "a document whose marked table is to be replaced")
STUDY_FLAGS = {"out": cli.Flag(None, Path, "the study's folder (auto: runs/STUDY)"), "train": TRAIN, "readme": README}


class Report(NamedTuple):
    text: str  # Markdown, with links that are relative to the study's folder
    files: Mapping[str, object]  # the figures and the measurements, by their paths in that folder
    document: str = "table.md"  # the file for the text


class Finding(NamedTuple):
    text: str  # a sentence of figures
    cases: list[bool]  # whether each seed or comparison bears the claim out
    details: str = ""  # all that the sentence leaves out


def verdict(cases: Sequence[bool]) -> str:
    share = sum(cases) / len(cases)
    if share >= REPRODUCED:
        return "reproduced"
    return "partly" if share >= PARTLY else "not"


def verdict_cell(cases: Sequence[bool], missing: int = 0) -> str:
    """Word a verdict for a table. It is open while nothing bears on the claim, or conditions are still `missing`."""
    if not cases:
        return "open"
    return f"open ({missing} more to run); so far {verdict(cases)}" if missing else f"**{verdict(cases)}**"


def of(cases: Iterable[bool]) -> str:
    """Count the true cases, as in "3 of 5"."""
    listed = list(cases)
    return f"{sum(listed)} of {len(listed)}"


def span(values: Iterable[float], form: str) -> str:
    """Give the range of the finite values, as in "0.1 to 0.3"."""
    known = [value for value in values if np.isfinite(value)]
    if not known:
        return "none"
    low, high = format(min(known), form), format(max(known), form)
    return low if low == high else f"{low} to {high}"


def by_seed(steps: Sequence[int | None]) -> str:
    """List each seed's step, or just one if they agree.

    >>> by_seed([800, None, 1200]), by_seed([1000, 1000]), by_seed([None, None]), by_seed([0])
    ('800; none; 1,200', 'all 1,000', 'none', '0')
    """
    texts = ["none" if step is None else f"{step:,}" for step in steps]
    if len(set(texts)) > 1 or len(texts) == 1:
        return "; ".join(texts)
    return texts[0] if steps[0] is None else f"all {texts[0]}"


def median_step(steps: pd.Series) -> float:
    """Take the median over all seeds, where one that has not grokked counts as infinitely late."""
    return float(np.median(steps.astype(float).fillna(np.inf)))


def last_rows(result: Result) -> pd.DataFrame:
    """Return each seed's metrics at the last evaluation."""
    return result.metrics.query("step == step.max()")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay cells of Markdown out as a table that also reads well in a terminal."""
    return tabulate(list(rows), header, "github", disable_numparse=True)


def sentence_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay long cells out as a table with no padding. V*, z* and x0*x1 keep their stars."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return re.sub(r"(?<=[Vz0-9)])\*(?!\*)", r"\\*", "\n".join(lines))


@contextmanager
def using(path: Path) -> Iterator[None]:
    """Report a file that cannot be opened or understood in one line."""
    try:
        yield
    except CanonrepError:
        raise
    except OSError as error:
        raise CanonrepError(f"cannot use {path}: {error.strerror or error}") from None
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise CanonrepError(f"{path} is damaged ({str(error).strip()})") from None


def read_rows(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Read a CSV that has at least these columns. A file that is not there yet has no rows."""
    with using(path):
        if not path.exists():
            return pd.DataFrame(columns=columns)
        if not path.read_bytes().endswith(b"\n"):
            raise ValueError("it breaks off in the middle of a row")
        rows = pd.read_csv(path)
        if missing := set(columns) - set(rows):
            raise ValueError(f"it has no {min(missing)}")
        return rows


def add_rows(path: Path, rows: Iterable[Mapping[str, object]], key: Sequence[str]) -> None:
    """Add to a CSV, in the place of any rows with the same key. Other processes may be adding to it too."""
    with using(path), FileLock(path.with_name(".lock"), timeout=60):
        together = pd.DataFrame([*read_rows(path, key).to_dict("records"), *rows])
        cli.write_files(path.parent, {path.name: together.drop_duplicates(key, keep="last")}, ledger=None)


def load_sweep(out: Path, finished: Collection[str] = ()) -> Sweep:
    """Load a study's sweep, and refuse it unless these conditions have all ended."""
    results = load(out)
    if not isinstance(results, Sweep):
        raise CanonrepError(f"{out} is no sweep's folder")
    ended = results.summary.condition[results.summary.status.isin(ENDED)]
    if unfinished := set(finished) - set(ended):
        raise CanonrepError(f"{out / min(unfinished)} has not finished")
    return results


def _between_marks(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end of {name} -->)", re.S)


def with_text(document: Path, name: str, text: str) -> str:
    """Return a document with the text in the place of what stands between the marks of that name."""
    return _between_marks(name).sub(lambda _: f"{text}\n", document.read_text(encoding="utf-8"), count=1)


def check_marks(readme: Path | None, name: str) -> None:
    """Refuse, before any work, a document that has no place for the study's table."""
    if readme and not (readme.is_file() and _between_marks(name).search(readme.read_text(encoding="utf-8"))):
        raise SettingError("readme", f"{readme} has no lines <!-- {name} --> and <!-- end of {name} -->")


def _first_cells(text: str) -> list[list[str]]:
    head = text.partition("\n")[0]
    return [cell.split() for cell in head.strip("| ").split("|")[:3]]


def _remove_unrecorded(report: Report, out: Path) -> None:
    """Clear the files of a release that kept no ledger. The head of its table shows that the study wrote them."""
    document = out / report.document
    if (out / f".canonrep-{LEDGER}").exists() or not document.is_file():
        return
    if _first_cells(document.read_text(encoding="utf-8", errors="replace")) == _first_cells(report.text):
        for name in (*report.files, report.document):
            (out / name).unlink(missing_ok=True)


def publish(name: str, report: Report, out: Path, readme: Path | None) -> None:
    """Write a report's files, put its text between the marks of that name in a README, and print it."""
    with using(out):
        _remove_unrecorded(report, out)
    cli.write_files(out, {**report.files, report.document: f"{report.text}\n"}, ledger=LEDGER)
    if readme:
        way = Path(os.path.relpath(out, readme.parent)).as_posix()
        linked = report.text.replace("](", f"]({way}/")
        cli.write_files(readme.parent, {readme.name: with_text(readme, name, linked)}, ledger=None)
    without_figure = report.text.partition("\n\n![")[0]
    print(f"{without_figure}\n\nThe results are in {out}")


Run = Callable[[Path], None]
Reporter = Callable[[Path], Report]


def conduct(name: str, run: Run, report: Reporter, out: Path | None, train: bool, readme: Path | None) -> None:
    """Train what a study's folder lacks, and publish its report."""
    check_marks(readme, name)
    out = out or Path("runs", name)
    if train:
        run(out)
    publish(name, report(out), out, readme)


def run_study(name: str, run: Run, report: Reporter, synopsis: str | None) -> int:
    """Conduct a study as a command, and return the exit status."""
    return cli.run_script(partial(conduct, name, run, report), STUDY_FLAGS, synopsis)
