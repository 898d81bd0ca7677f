"""A table for a paper: a row for each condition, as LaTeX or as Markdown."""

from collections.abc import Iterable, Sequence

import pandas as pd

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.results import labels, markdown, outcomes
from canonrep_jax.results.loading import Result, Sweep
from canonrep_jax.results.run_settings import kind_of
from canonrep_jax.results.summary import ENDED, by_condition, interval_text

FORMATS = {".tex": "latex", ".md": "markdown"}
HEADINGS = {"label": "Method", "frac": "Fraction", "lam": "λ", "embed_init": "Start"}

Cells = Sequence[str]


def _latex_row(cells: Cells) -> str:
    """Write a row. Its braces keep a first [ or * from counting as a part of the line break before it."""
    from pylatexenc.latexencode import unicode_to_latex

    escaped = (unicode_to_latex(" ".join(cell.split()), unknown_char_warning=False) for cell in cells)
    protected = (f"{{{cell}}}" if cell.startswith(("[", "*")) else cell for cell in escaped)
    return " & ".join(protected).replace("|", r"\textbar{}") + r" \\"


def _latex(header: Cells, rows: Sequence[Cells], numbers: int) -> str:
    """Write a tabular for the package booktabs, whose last columns are numbers."""
    alignment = "l" * (len(header) - numbers) + "r" * numbers
    lines = [r"\toprule", _latex_row(header), r"\midrule", *map(_latex_row, rows), r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *lines, r"\end{tabular}"])


def _outcome(row: pd.Series) -> Cells:
    tally = outcomes.tally(row)
    is_under_way = row.status not in ENDED and not pd.isna(row.steps_done)
    return [f"{tally} so far" if is_under_way else tally, outcomes.median_text(row), interval_text(row.low, row.high)]


def _seeds_of(runs: Sequence[Result]) -> pd.DataFrame:
    """Make the part of a sweep's summary that `by_condition` needs."""
    tables = []
    for number, run in enumerate(runs):
        steps = {name: pd.array(run.summary[name], "Int64") for name in kind_of(run.settings).milestones}
        shared = {"status": run.summary["stop_reason"], "steps_done": run.summary["steps_done"]}
        tables.append(pd.DataFrame(steps).assign(condition=number, task=run.settings["task"], **shared))
    return pd.concat(tables, ignore_index=True)


def table_of(results: Sweep | Sequence[Result], format: str, names: Sequence[str] | None = None) -> str:
    """Write the table. Runs have these `names`, or else are named as in a legend."""
    if isinstance(results, Sweep):
        seeds = results.summary
        conditions = by_condition(seeds)
        settings = outcomes.shown_settings(seeds, results.swept) or [outcomes.sole_name(seeds)]
        header = [HEADINGS.get(name, name.replace("_", " ").capitalize()) for name in settings]
        named = [[labels.label(row, name) for name in settings] for _, row in conditions.iterrows()]
    else:
        seeds = _seeds_of(results)
        conditions = by_condition(seeds)
        title, differences = labels.describe(results)
        alone = results[0].settings.get("label") or title
        header, named = ["Run"], [[name or alone] for name in names or differences]
    kind = kind_of(seeds)
    measured = [f"Seeds {kind.verb}", kind.median_heading, outcomes.INTERVAL]
    rows = [[*own, *_outcome(row)] for own, (_, row) in zip(named, conditions.iterrows(), strict=True)]
    if not any(row[-1] for row in rows):  # there are too few seeds for an interval
        measured = measured[:-1]
        rows = [row[:-1] for row in rows]
    if format == "latex":
        return _latex([*header, *measured], rows, len(measured))
    return markdown.table([*header, *measured], rows)


def results_table(results: Sweep | Result | Iterable[Result], format: str = "markdown") -> str:
    """Tabulate each condition's median grokking step, its 90% interval, and the seeds that grokked.

    Args:
        results: A sweep, a run, or a list of runs.
        format: "markdown", or "latex" for a tabular that needs the package booktabs.

    Returns:
        The table as text. Conditions go by their `label`, and by the settings that it leaves open.

    Example:
        Path("table.tex").write_text(results_table(load("runs/grid"), "latex"))
    """
    format = parsing.named("format", parsing.choice(*FORMATS.values()), format)
    if isinstance(results, Sweep):
        return table_of(results, format)
    runs = list(results) if isinstance(results, Iterable) else [results]
    if not runs or not all(isinstance(run, Result) for run in runs) or len({kind_of(x.settings) for x in runs}) > 1:
        raise SettingError("results", "it must be a Sweep, a Result or a list of Results of one kind")
    return table_of(runs, format)
