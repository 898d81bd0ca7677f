"""canonrep theory [flags]

The paper's Tables 1 to 9 for any modulus or group: the fewest irreps that reach a loss δ at a total amplitude A, and
their cost. With --out, also its Figures 1 to 3. Nothing is trained.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.canonical import exact_search, representations
from canonrep_jax.canonical.modes import cheapest_sufficient, cost
from canonrep_jax.cli import flags
from canonrep_jax.config.fields import read_settings, setting
from canonrep_jax.config.settings import RunConfig, like_setting
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.parsing import boolean, choice, several
from canonrep_jax.plots import FORMATS
from canonrep_jax.results import markdown
from canonrep_jax.tasks import groups
from canonrep_jax.tasks.names import is_formula, task_name
from canonrep_jax.tasks.spec import TaskSpec, modulus, task_of
from canonrep_jax.tasks.task import OPERATIONS

MAX_AMPLITUDE = 100  # past this, exp(-2A) nears the limits of a float
MAX_CELLS = 10_000
SMALL_LOSS = 0.005  # under this, four decimals are off by more than 1%
COSTS = [f"cost_c{c}" for c in exact_search.COSTS_PER_IRREP]
FORMS = {"delta": "g", "amplitude": "g", "m": ".0f", "greedy_m": ".0f", "alpha": ".2f", "loss": ".4f"}


amplitude = parsing.real(lambda x: 0 < x <= MAX_AMPLITUDE, f"above 0 and at most {MAX_AMPLITUDE}")


@dataclass(frozen=True, kw_only=True)
class TheoryConfig:
    task: str = setting(RunConfig.task, task_name, f"add, sub, mul or div; or {groups.FORMS}")
    p: Sequence[int] = setting(exact_search.PRIMES, several(modulus), "moduli, for add, sub, mul and div")
    table: Any = like_setting("table")
    irreps: bool = setting(False, boolean, "print the irreps and their characters in place of the tables")
    delta: Sequence[float] = setting(exact_search.DELTAS, several(parsing.positive), "target losses δ")
    amplitude: Sequence[float] = setting(exact_search.AMPLITUDES, several(amplitude), "total amplitudes A")
    search: str = setting("greedy", choice("greedy", "exact"), "greedy, as in the paper, or exact")
    max_work: float | None = setting(
        None, parsing.positive, f"exact: the most multiplications for one A and size (auto: {exact_search.MAX_WORK:g})"
    )
    unequal: bool = setting(False, boolean, "share A among the modes in the best way, not equally")
    improved: bool = setting(False, boolean, "list only the cells with fewer modes than the paper's search finds")
    format: str = setting(
        "table", choice("table", "csv", *FORMATS), "table or csv; or pdf or svg, for the figures beside a table"
    )
    out: Path | None = setting(None, parsing.path, "a folder for Figures 1 to 3")

    def __post_init__(self) -> None:
        read_settings(self)
        if is_formula(self.task):
            raise SettingError("task", "the theory depends only on the group of the classes; give add, mul or a group")
        if self.format in FORMATS and not self.out:
            raise SettingError("format", f"{self.format} is for the figures, which need --out")
        if self.max_work and self.search == "greedy":
            raise SettingError("max_work", "has no effect without --search=exact")
        if self.improved and not self.beyond_the_paper:
            raise SettingError("improved", "needs --search=exact or --unequal")
        if self.irreps and (self.out or self.beyond_the_paper):
            raise SettingError("irreps", "takes the place of the tables and the figures; leave out their flags")
        if self.irreps and self.specs[1:]:
            raise SettingError("irreps", "lists one group's; give one --p")
        if self.table and self.table.cells:
            raise SettingError("table", f"{self.table} is no group's table ({self.table.why_no_group()})")
        if len(self.specs) * len(self.delta) * len(self.amplitude) > MAX_CELLS:
            raise SettingError("amplitude", f"with --p and --delta, these are over the limit of {MAX_CELLS:,} cells")

    @property
    def specs(self) -> list[TaskSpec]:
        modular = self.task in OPERATIONS and not self.table
        if not modular and self.p != exact_search.PRIMES:
            raise SettingError("p", f"has no effect with {self.table or self.task}")
        return [TaskSpec.of(self.task, p, self.table) for p in (self.p if modular else [None])]

    @property
    def papers_cells(self) -> bool:
        given = (
            (self.p, exact_search.PRIMES),
            (self.delta, exact_search.DELTAS),
            (self.amplitude, exact_search.AMPLITUDES),
        )
        return self.specs[0].p is not None and all(set(ours) <= set(theirs) for ours, theirs in given)

    @property
    def beyond_the_paper(self) -> bool:
        return self.search == "exact" or self.unequal


def _rows(config: TheoryConfig, spec: TaskSpec) -> Iterator[dict[str, Any]]:
    irreps = task_of(spec).irreps
    options = (config.search == "exact", config.unequal, config.max_work or exact_search.MAX_WORK)
    for A in tqdm(map(float, config.amplitude), spec.title, len(config.amplitude), leave=False, disable=None):
        greedy = exact_search.fewest_modes(irreps, A, config.delta)
        cells = exact_search.fewest_modes(irreps, A, config.delta, *options) if config.beyond_the_paper else greedy
        for delta, cell in cells.items():
            m = len(cell.modes)
            row: dict[str, Any] = {
                "p" if spec.p else "order": spec.p or spec.n,
                "delta": delta,
                "amplitude": A,
                "m": m or None,
                "alpha": A / m if m else None,
            }
            row |= {"loss": cell.loss} | {
                f"cost_c{c}": cost(irreps, cell.modes, A, float(c)) if m else None for c in exact_search.COSTS_PER_IRREP
            }
            row["modes"] = " ".join(irreps.names[k] for k in cell.modes)
            if config.beyond_the_paper:
                row |= {"greedy_m": len(greedy[delta].modes) or None, "proved": "yes" if cell.proved else "no"}
            yield row | ({"amplitudes": " ".join(f"{x:.3f}" for x in cell.amplitudes)} if config.unequal else {})


def theory(config: TheoryConfig) -> pd.DataFrame:
    """A row per modulus, δ and amplitude. An empty m means that no set reaches δ."""
    table = pd.DataFrame([row for spec in config.specs for row in _rows(config, spec)])
    numbers = [name for name in (*FORMS, *COSTS) if name in table]
    return table.astype(dict.fromkeys(numbers, float)).sort_values(list(table.columns[:3]), ignore_index=True)


def irreps_of(config: TheoryConfig) -> pd.DataFrame:
    """V* is for the default δ, unless one is given."""
    task, delta = task_of(config.specs[0]), RunConfig.delta if config.delta[1:] else config.delta[0]
    found = cheapest_sufficient(task.irreps, delta)
    table = representations.irrep_list(task, found.modes if found else ())
    return table.join(representations.character_table(task).map("{:g}".format)) if config.irreps else table


def formatted(table: pd.DataFrame, papers_cells: bool) -> pd.DataFrame:
    """With the paper's digits. Beyond its own cells, a small loss gets more than four decimals would show of it."""

    def digits(name: str, value: float) -> str:
        small = name == "loss" and value < SMALL_LOSS and not papers_cells
        return "" if pd.isna(value) else format(value, ".2e" if small else FORMS.get(name, ".2f"))

    return table.assign(**{name: [digits(name, x) for x in table[name]] for name in (*FORMS, *COSTS) if name in table})


def draw(config: TheoryConfig, table: pd.DataFrame, out: Path) -> None:
    from canonrep_jax.plots import style, theory  # here, so that a table need not wait for matplotlib

    spec = config.specs[0]
    title = f"{spec.table or spec.task}, by the {config.search} search" + ", with unequal amplitudes" * config.unequal
    if spec.p:
        figures = [theory.decomposition(config.task), theory.additive_margins(config.task)]
    else:
        figures = [theory.characters(task_of(spec), spec.title), theory.margins_by_class(task_of(spec), spec.title)]
    figures.append(theory.costs(table, title))
    format = config.format if config.format in FORMATS else "png"
    pictures = {f"figure{i}.{format}": style.rendered(figure, format) for i, figure in enumerate(figures, 1)}
    outputs.write("theory", out, pictures)


OPTIONS = flags.options_of(TheoryConfig)


def show(table: pd.DataFrame, format: str) -> None:
    if format == "csv":
        print(table.to_csv(index=False, lineterminator="\n"), end="")
    else:
        print(markdown.table(list(table.columns), table.replace({"m": {"": "infeasible"}}).to_numpy()))


def main(args: Sequence[str]) -> int:
    config = TheoryConfig(**flags.parse(args, OPTIONS)[0])
    if config.irreps:
        show(irreps_of(config), config.format)
        return 0
    if config.format != "csv" and not task_of(config.specs[0]).irreps.cyclic:
        show(irreps_of(config), config.format)
        print()
    table = theory(config)
    shown = table[table.m < table.greedy_m.fillna(float("inf"))] if config.improved else table
    text = formatted(shown, config.papers_cells)
    show(text, config.format)
    if config.format != "csv" and config.beyond_the_paper and (text.proved == "no").any():
        print("\nWhere proved is no, the set is the best that was found, and fewer modes may do.")
    if config.out:
        draw(config, table, config.out)
    return 0
