"""canonrep discover --table=FILE [flags]

Is there a group behind a table, of which only some cells are known? If one predicts the cells that were reserved from
the search, this names it, lists the cells that look wrong, and completes the table. No network is trained.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.cli import flags, grok
from canonrep_jax.cli.flags import flag
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.folders.files import as_csv, as_json
from canonrep_jax.tasks import table as tables
from canonrep_jax.tasks.hidden_group import UNKNOWN, Finding, name_of, triples_of
from canonrep_jax.tasks.spec import MAX_SEARCHED

COMPLETED = "completed.csv"
WRONG = "wrong.csv"
WRONG_COLUMNS = ("a", "b", "given", "predicted")
SHOWN_CELLS = 10
OPTIONS = {
    "table": flag(None, tables.read, "a file with your table, or with a list of the cells that are known"),
    "seed": flag(42, parsing.integer(0), "it decides the reserved cells and the random starts"),
    "out": flag(None, parsing.path, f"the folder for {COMPLETED} and {WRONG} (auto: under runs/)"),
    "json": flag(False, parsing.boolean, "print everything as JSON"),
    **grok.CACHE,
}


def _report(table: tables.UserTable, finding: Finding) -> dict[str, Any]:
    """Return what --json prints, with the elements by their names, and None for what is not known."""
    labels = table.labels()
    found = {
        "found": bool(finding.structure),
        "elements": list(table.elements),
        "known_cells": int((labels != UNKNOWN).sum()),
        "reserved_cells": finding.reserved,
        "reserved_acc": finding.correct / max(finding.reserved, 1),
    }
    if not finding.structure:
        return found | dict.fromkeys(["group", "order", "degree", "wrong_cells", "completed"])
    names = np.array([*table.elements, None], object)
    completed = finding.structure.completed()
    wrong = np.argwhere((labels != completed) & (np.minimum(labels, completed) != UNKNOWN))
    cells = [names[[a, b, labels[a, b], completed[a, b]]] for a, b in wrong]
    return found | {
        "group": name_of(finding.structure.group),
        "order": finding.order,
        "degree": finding.degree,
        "wrong_cells": [dict(zip(WRONG_COLUMNS, cell, strict=True)) for cell in cells],
        "completed": names[np.where(completed == UNKNOWN, labels, completed)].tolist(),
    }


def files_of(found: dict[str, Any]) -> dict[str, bytes]:
    """Return the list of wrong cells, and the completed table in a form that --table reads."""
    rows = [[name, *row] for name, row in zip(found["elements"], found["completed"], strict=True)]
    completed = pd.DataFrame(rows, columns=["", *found["elements"]], dtype=object)
    wrong = pd.DataFrame(found["wrong_cells"], columns=WRONG_COLUMNS)
    return {COMPLETED: as_csv(completed), WRONG: as_csv(wrong)}


def _describe(table: tables.UserTable, finding: Finding, found: dict[str, Any], out: Path) -> str:
    n = len(table.elements)
    head = f"table      {table}: {n} elements, with {found['known_cells']:,} of {n * n:,} cells known"
    if not finding.structure:
        why = "There may be none, or too few cells to show it, or too many wrong ones."
        if group := table.group():
            why = f"Yet the table is whole, and as it stands it is that of {name_of(group)}."
        return f"{head}\nfound      {finding.words}\n{why}"
    wrong = found["wrong_cells"]
    lines = [
        head,
        f"group      {found['group']}" + (f", on {finding.order} of the {n} elements" if finding.order < n else ""),
        f"degree     {finding.degree}",
        f"reserved   right on {finding.correct} of {finding.reserved} cells ({found['reserved_acc']:.1%})",
        f"wrong      {len(wrong):,} of the known cells disagree with it",
    ]
    for cell in wrong[:SHOWN_CELLS]:
        lines.append("           {a}·{b} is given as {given}, and predicted as {predicted}".format(**cell))
    if len(wrong) > SHOWN_CELLS:
        lines.append(f"           and {len(wrong) - SHOWN_CELLS:,} more in {out / WRONG}")
    lines.append(f"completed  {out / COMPLETED}")
    if empty := sum(row.count(None) for row in found["completed"]):
        lines[-1] += f", but for {empty:,} cells that the known ones do not decide"
    return "\n".join(lines)


def main(args: Sequence[str]) -> int:
    config = flags.read(args, OPTIONS)
    if (table := config.table) is None:
        raise SettingError("table", "name the file that holds your table")
    if (n := len(table.elements)) > MAX_SEARCHED:
        raise SettingError("table", f"the search takes up to {MAX_SEARCHED} elements, not {n:,}")
    out = config.out or Path("runs", f"discover-{table.task.removeprefix(tables.PREFIX)}")
    if parsing.path(table.file).resolve() in ((out / COMPLETED).resolve(), (out / WRONG).resolve()):
        raise SettingError("out", f"it would replace the table itself; choose another folder than {out}")
    outputs.check("discover", out, (COMPLETED, WRONG))
    grok.start_jax(config.compilation_cache)
    from canonrep_jax.launch.progress import searching
    from canonrep_jax.launch.searching import search_on_host  # and so JAX, which a bad flag need not wait for

    labels = table.labels()
    with searching(verbose=True) as poll:
        finding = search_on_host(triples_of(labels, labels != UNKNOWN), n, config.seed, poll)
    found = _report(table, finding)
    if finding.structure:
        outputs.write("discover", out, files_of(found))
    print(as_json(found).decode().rstrip() if config.json else _describe(table, finding, found, out))
    return 0
