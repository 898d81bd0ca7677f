"""canonrep theory [flags]

The paper's Tables 1 to 9 for any modulus or group: the fewest irreps that reach a loss δ at a total amplitude A, and
their cost. With --out, also its Figures 1 to 3. Nothing is trained.
"""

from collections.abc import Iterator, Sequence

import pandas as pd
from tqdm import tqdm

from canonrep_jax import parsing
from canonrep_jax.canonical import definitions, exact_search
from canonrep_jax.canonical.exact_search import AMPLITUDES, COSTS_PER_IRREP, DELTAS, MAX_WORK, PRIMES
from canonrep_jax.canonical.modes import cheapest_sufficient, cost
from canonrep_jax.cli import flags
from canonrep_jax.cli.flags import Flags, flag
from canonrep_jax.config.settings import SETTINGS, RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import outputs
from canonrep_jax.parsing import boolean, choice, positive, several
from canonrep_jax.plots import FORMATS
from canonrep_jax.results import markdown
from canonrep_jax.tasks import groups
from canonrep_jax.tasks.spec import TaskSpec, modulus, task_of
from canonrep_jax.tasks.task import OPERATIONS, is_formula, task_name

MAX_AMPLITUDE = 100  # past this, exp(-2A) nears the limits of a float
MAX_CELLS = 10_000
SMALL_LOSS = 0.005  # under this, four decimals are off by more than 1%
DIGITS = {"delta": "g", "amplitude": "g", "m": ".0f", "greedy_m": ".0f", "alpha": ".2f", "loss": ".4f"}
DIGITS |= {f"cost_c{c}": ".2f" for c in COSTS_PER_IRREP}

read_amplitude = parsing.real(lambda x: 0 < x <= MAX_AMPLITUDE, f"above 0 and at most {MAX_AMPLITUDE}")
OPTIONS = {
    "task": flag(RunConfig.task, task_name, f"add, sub, mul or div; or {groups.FORMS}"),
    "p": flag(PRIMES, several(modulus), "moduli, for add, sub, mul and div"),
    **flags.under("", {"table": SETTINGS["table"]}),
    "irreps": flag(False, boolean, "print the irreps and their characters in place of the tables"),
    "delta": flag(DELTAS, several(positive), "target losses δ"),
    "amplitude": flag(AMPLITUDES, several(read_amplitude), "total amplitudes A"),
    "search": flag("greedy", choice("greedy", "exact"), "greedy, as in the paper, or exact"),
    "max_work": flag(None, positive, f"exact: the most multiplications for one A and size (auto: {MAX_WORK:g})"),
    "unequal": flag(False, boolean, "share A among the modes in the best way, not equally"),
    "improved": flag(False, boolean, "list only the cells with fewer modes than the paper's search finds"),
    "format": flag(
        "table", choice("table", "csv", *FORMATS), "table or csv; or pdf or svg, for the figures beside a table"
    ),
    "out": flag(None, parsing.path, "a folder for Figures 1 to 3"),
}


def _goes_beyond_the_paper(config: Flags) -> bool:
    return config.search == "exact" or config.unequal


def _checked_tasks(config: Flags) -> list[TaskSpec]:
    """Refuse flags that do not go together, and return a task for each modulus."""
    if is_formula(config.task):
        raise SettingError("task", "the theory depends only on the group of the classes; give add, mul or a group")
    if config.format in FORMATS and not config.out:
        raise SettingError("format", f"{config.format} is for the figures, which need --out")
    if config.max_work and config.search == "greedy":
        raise SettingError("max_work", "has no effect without --search=exact")
    if config.improved and not _goes_beyond_the_paper(config):
        raise SettingError("improved", "needs --search=exact or --unequal")
    if config.irreps and (config.out or _goes_beyond_the_paper(config)):
        raise SettingError("irreps", "takes the place of the tables and the figures; leave out their flags")
    if config.table and config.table.cells:
        raise SettingError("table", f"{config.table} is no group's table ({config.table.why_no_group()})")
    modular = config.task in OPERATIONS and not config.table
    if not modular and config.p != PRIMES:
        raise SettingError("p", f"has no effect with {config.table or config.task}")
    specs = [TaskSpec.of(config.task, p, config.table) for p in (config.p if modular else [None])]
    if config.irreps and len(specs) > 1:
        raise SettingError("irreps", "lists one group's; give one --p")
    if len(specs) * len(config.delta) * len(config.amplitude) > MAX_CELLS:
        raise SettingError("amplitude", f"with --p and --delta, these are over the limit of {MAX_CELLS:,} cells")
    return specs


def _rows(spec: TaskSpec, config: Flags) -> Iterator[dict[str, object]]:
    """Yield a row for each amplitude and δ. Where no set of modes reaches δ, m and the costs are None."""
    irreps = task_of(spec).irreps
    options = (config.search == "exact", config.unequal, config.max_work or MAX_WORK)
    for A in tqdm(config.amplitude, spec.title, leave=False, disable=None):
        cells = greedy = exact_search.fewest_modes(irreps, A, config.delta)
        if _goes_beyond_the_paper(config):
            cells = exact_search.fewest_modes(irreps, A, config.delta, *options)
        for delta, cell in cells.items():
            m = len(cell.modes)
            row: dict[str, object] = {"p": spec.p} if spec.p else {"order": spec.n}
            row |= {"delta": delta, "amplitude": A, "m": m or None, "alpha": A / m if m else None, "loss": cell.loss}
            for c in COSTS_PER_IRREP:
                row[f"cost_c{c}"] = cost(irreps, cell.modes, A, float(c)) if m else None
            row["modes"] = " ".join(irreps.names[k] for k in cell.modes)
            if _goes_beyond_the_paper(config):
                row |= {"greedy_m": len(greedy[delta].modes) or None, "proved": "yes" if cell.proved else "no"}
            if config.unequal:
                row["amplitudes"] = " ".join(f"{x:.3f}" for x in cell.amplitudes)
            yield row


def _irreps_table(spec: TaskSpec, config: Flags) -> pd.DataFrame:
    """List the irreps, and mark those of V*. That is for the default δ, unless a single one is given."""
    task = task_of(spec)
    found = cheapest_sufficient(task.irreps, config.delta[0] if len(config.delta) == 1 else RunConfig.delta)
    table = definitions.irrep_list(task, found.modes if found else ())
    return table.join(definitions.character_table(task).map("{:g}".format)) if config.irreps else table


def _formatted(table: pd.DataFrame, config: Flags) -> pd.DataFrame:
    """Write the numbers with the paper's digits. Beyond the paper's own cells, a small loss gets more."""
    papers = {"p": PRIMES, "delta": DELTAS, "amplitude": AMPLITUDES}
    is_papers = "p" in table and all(set(getattr(config, name)) <= set(papers[name]) for name in papers)

    def digits(name: str, value: float) -> str:
        is_small = name == "loss" and value < SMALL_LOSS and not is_papers
        return "" if pd.isna(value) else format(value, ".2e" if is_small else DIGITS[name])

    return table.assign(**{name: [digits(name, x) for x in table[name]] for name in DIGITS if name in table})


def _show(table: pd.DataFrame, format: str) -> None:
    if format == "csv":
        print(table.to_csv(index=False, lineterminator="\n"), end="")
    else:
        print(markdown.table(list(table.columns), table.replace({"m": {"": "infeasible"}}).to_numpy()))


def _draw(spec: TaskSpec, table: pd.DataFrame, config: Flags) -> None:
    from canonrep_jax.plots import style, theory  # here, so that a table need not wait for matplotlib

    if spec.p:
        figures = [theory.decomposition(config.task), theory.additive_margins(config.task)]
    else:
        figures = [theory.characters(task_of(spec), spec.title), theory.margins_by_class(task_of(spec), spec.title)]
    title = f"{spec.table or spec.task}, by the {config.search} search"
    figures.append(theory.costs(table, f"{title}, with unequal amplitudes" if config.unequal else title))
    format = config.format if config.format in FORMATS else "png"
    files = {f"figure{i}.{format}": style.rendered(figure, format) for i, figure in enumerate(figures, 1)}
    outputs.write("theory", config.out, files)


def main(args: Sequence[str]) -> int:
    config = flags.read(args, OPTIONS)
    specs = _checked_tasks(config)
    if config.irreps:
        _show(_irreps_table(specs[0], config), config.format)
        return 0
    if config.format != "csv" and not task_of(specs[0]).irreps.cyclic:
        _show(_irreps_table(specs[0], config), config.format)
        print()
    table = pd.DataFrame([row for spec in specs for row in _rows(spec, config)])
    table = table.astype({name: float for name in DIGITS if name in table})
    table = table.sort_values(list(table.columns[:3]), ignore_index=True)
    shown = table[table.m < table.greedy_m.fillna(float("inf"))] if config.improved else table
    _show(_formatted(shown, config), config.format)
    if config.format != "csv" and "proved" in shown and (shown.proved == "no").any():
        print("\nWhere proved is no, the set is the best that was found, and fewer modes may do.")
    if config.out:
        _draw(specs[0], table, config)
    return 0
