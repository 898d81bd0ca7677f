"""canonrep discover --table=FILE [flags]

Is there a group behind a table, of which only some cells are known? If one predicts the cells that were reserved from
the search, this names it, lists the cells that look wrong, and completes the table. No network is trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.cli import cache, flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.tasks import table as tables
from canonrep_jax.tasks.hidden_group import UNKNOWN, Finding, triples_of
from canonrep_jax.tasks.recognition import name_of
from canonrep_jax.tasks.spec import MAX_SEARCHED
from canonrep_jax.tasks.table import UserTable

COMPLETED, WRONG = "completed.csv", "wrong.csv"
SHOWN_CELLS = 10


@dataclass(frozen=True, kw_only=True)
class DiscoverConfig:
    table: Any = setting(None, tables.read, "a file with your table, or with a list of the cells that are known")
    seed: int = setting(42, parsing.integer(0), "it decides the reserved cells and the random starts")
    out: Path | None = setting(None, parsing.path, f"the folder for {COMPLETED} and {WRONG} (auto: under runs/)")
    json: bool = setting(False, parsing.boolean, "print everything as JSON")

    def __post_init__(self) -> None:
        read_settings(self)
        if self.table is None:
            raise SettingError("table", "name the file that holds your table")
        if (n := len(self.table.elements)) > MAX_SEARCHED:
            raise SettingError("table", f"the search takes up to {MAX_SEARCHED} elements, not {n:,}")

    @property
    def folder(self) -> Path:
        return self.out or Path("runs", f"discover-{self.table.task.removeprefix(tables.PREFIX)}")


def report(table: UserTable, finding: Finding) -> dict[str, Any]:
    """With the elements by their names, and None for what is not known."""
    labels, structure, names = table.labels(), finding.structure, np.array([*table.elements, None], object)
    found = {"found": bool(structure), "elements": list(table.elements), "known_cells": int((labels != UNKNOWN).sum())}
    found |= {"reserved_cells": finding.reserved, "reserved_acc": finding.correct / max(finding.reserved, 1)}
    if not structure:
        return found | dict.fromkeys(["group", "order", "degree", "wrong_cells", "completed"])
    completed = structure.completed()
    wrong = np.argwhere((labels != completed) & (np.minimum(labels, completed) != UNKNOWN))
    cells = [names[[a, b, labels[a, b], completed[a, b]]] for a, b in wrong]
    return found | {
        "group": name_of(structure.group),
        "order": finding.order,
        "degree": finding.degree,
        "wrong_cells": [dict(zip(("a", "b", "given", "predicted"), cell, strict=True)) for cell in cells],
        "completed": names[np.where(completed == UNKNOWN, labels, completed)].tolist(),
    }


def files_of(found: dict[str, Any]) -> dict[str, bytes]:
    """The completed table is one that --table reads."""
    rows = [[name, *row] for name, row in zip(found["elements"], found["completed"], strict=True)]
    completed = pd.DataFrame(rows, columns=["", *found["elements"]], dtype=object)
    wrong = pd.DataFrame(found["wrong_cells"], columns=["a", "b", "given", "predicted"])
    return {COMPLETED: as_csv(completed), WRONG: as_csv(wrong)}


def describe(table: UserTable, finding: Finding, found: dict[str, Any], out: Path) -> str:
    n = len(table.elements)
    head = f"table      {table}: {n} elements, with {found['known_cells']:,} of {n * n:,} cells known"
    if not finding.structure:
        why = "There may be none, or too few cells to show it, or too many wrong ones."
        if group := table.group():
            why = f"Yet the table is whole, and as it stands it is that of {name_of(group)}."
        return f"{head}\nfound      {finding.words}\n{why}"
    wrong, empty = found["wrong_cells"], sum(row.count(None) for row in found["completed"])
    lines = [
        head,
        f"group      {found['group']}" + f", on {finding.order} of the {n} elements" * (finding.order < n),
        f"degree     {finding.degree}",
        f"reserved   right on {finding.correct} of {finding.reserved} cells ({found['reserved_acc']:.1%})",
        f"wrong      {len(wrong):,} of the known cells disagree with it",
        *(
            "           {a}·{b} is given as {given}, and predicted as {predicted}".format(**x)
            for x in wrong[:SHOWN_CELLS]
        ),
        *([f"           and {len(wrong) - SHOWN_CELLS:,} more in {out / WRONG}"] if wrong[SHOWN_CELLS:] else []),
        f"completed  {out / COMPLETED}" + f", but for {empty:,} cells that the known ones do not decide" * bool(empty),
    ]
    return "\n".join(lines)


OPTIONS = [*flags.options_of(DiscoverConfig), cache.OPTION]


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    cached, config = cache.wanted(given), DiscoverConfig(**given)
    table, out = config.table, config.folder
    if parsing.path(given["table"]).resolve() in ((out / name).resolve() for name in (COMPLETED, WRONG)):
        raise SettingError("out", f"it would replace the table itself; choose another folder than {out}")
    outputs.check("discover", out, (COMPLETED, WRONG))
    cache.start_jax(cached)
    from canonrep_jax.launch.progress import searching
    from canonrep_jax.launch.searching import search_on_host  # and so JAX, which a bad flag need not wait for

    with searching(verbose=True) as poll:
        finding = search_on_host(
            triples_of(labels := table.labels(), labels != UNKNOWN), len(labels), config.seed, poll
        )
    found = report(table, finding)
    if finding.structure:
        outputs.write("discover", out, files_of(found))
    print(as_json(found).decode().rstrip() if config.json else describe(table, finding, found, out))
    return 0
