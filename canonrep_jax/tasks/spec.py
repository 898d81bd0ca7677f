"""Which task the settings `task`, `p`, `table`, `data`, `group` and `structure` mean together."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, Shaped

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.tasks import formula_syntax, formulas, groups
from canonrep_jax.tasks import task as tasks
from canonrep_jax.tasks.cells import is_number
from canonrep_jax.tasks.groups import LEFT_OUT, Group, Table
from canonrep_jax.tasks.irreps import Irreps, cyclic_irreps
from canonrep_jax.tasks.table import UserTable
from canonrep_jax.tasks.task import DATA, OPERATIONS, TABLE, Task, is_formula, is_prime, numbers_in, title
from canonrep_jax.tasks.user_data import UserData

DEFAULT_TASK = "add"
DEFAULT_P = 113
MAX_P = groups.MAX_ORDER
FOUND = "found"  # the structure that each seed searches for itself
MAX_SEARCHED = 512  # classes
OWN_TASKS = {"table": TABLE, "data": DATA}  # settings that are a task, and how its name begins
FORMULAS = {"add": "a+b", "sub": "a-b", "mul": "a*b", "div": "a/b"}


def modulus(value: object) -> int:
    return parsing.integer(2, MAX_P)(value)


def refuse_another_task(setting: str, task: str) -> None:
    if not task.startswith(OWN_TASKS[setting]):
        raise SettingError(setting, f"is a task of its own, and cannot go with the task {task}")


class TaskSpec(NamedTuple):
    """A task before it is built."""

    task: str
    p: int | None  # only for modular arithmetic
    table: UserTable | None = None
    group: str | None = None  # only for a word, or for data
    structure: str | None = None  # for a formula mod p, for a file if it is given, and for any task if it is FOUND
    data: UserData | None = None

    @classmethod
    def of(
        cls,
        task: str,
        p: int | None,
        table: UserTable | None,
        group: str | None = None,
        structure: str | None = None,
        data: UserData | None = None,
    ) -> Self:
        """Check that settings in their normal form go together. A default gives way to another setting."""
        if structure == FOUND:
            on_all_residues = "add" if is_formula(task) and not group else None
            spec = cls.of(task, p, table, group, on_all_residues, data)._replace(structure=FOUND)
            spec._check_search()
            return spec
        if data:
            return cls._of_data(task, p, table, group, structure, data)
        if task.startswith(DATA):
            raise SettingError("task", "give sequences of your own as --data=FILE")
        if table:
            if task != DEFAULT_TASK:
                refuse_another_task("table", task)
            task = table.task
        elif task.startswith(TABLE):
            raise SettingError("task", "give a table of your own as --table=FILE")
        task = FORMULAS["mul"] if group and task == DEFAULT_TASK else task
        if group and not is_formula(task):
            raise SettingError("group", f"goes with a word such as --task='a*b*a^-1', and not with {table or task}")
        if task in OPERATIONS:
            if structure not in (None, "mul" if OPERATIONS[task][0] else "add"):
                raise SettingError("structure", f"{task} has its own; for {structure}, write --task='{FORMULAS[task]}'")
            spec = cls(task, p or DEFAULT_P)
        elif is_formula(task) and not group:
            spec = cls(task, p or DEFAULT_P, structure=structure or _own_structure(task, p or DEFAULT_P))
        elif p not in (None, DEFAULT_P):
            raise SettingError("p", f"has no effect with {table or group or task}")
        elif structure and not table:
            raise SettingError("structure", f"has no effect with {group or task}, whose own irreps are used")
        else:
            spec = cls(task, None, table, group, structure)
        if table and structure == "add" and all(map(is_number, table.elements)):
            table.modulus()  # which refuses numbers with gaps
        if spec.n < 2:
            raise SettingError("p" if spec.p else "structure", f"{spec.title} has a single class among its units")
        return spec

    @classmethod
    def _of_data(
        cls, task: str, p: int | None, table: UserTable | None, group: str | None, structure: str | None, data: UserData
    ) -> Self:
        if table:
            raise SettingError("data", f"is a task of its own, and cannot go with the table {table}")
        if task != DEFAULT_TASK:
            refuse_another_task("data", task)
        if group and structure:
            raise SettingError("structure", f"has no effect with {group}, whose own irreps are used")
        if not structure:
            if p not in (None, DEFAULT_P):
                raise SettingError("p", f"has no effect with {data}, unless you give --structure=add or mul")
            return cls(data.task, None, group=group, data=data)
        if data.largest >= MAX_P:
            raise SettingError("structure", f"{data} has the symbol {data.largest}, and a residue is below {MAX_P}")
        highest = data.largest if data.largest_target is None else data.largest_target
        spec = cls(data.task, p or highest + 1, structure=structure, data=data)
        if not p and highest < data.largest and spec.n != data.classes:
            problem = f"the targets of {data} end at {highest} and have gaps, but its inputs reach {data.largest}"
            raise SettingError("p", f"{problem}; give the modulus")
        if spec.n < 2:
            raise SettingError("structure", f"{structure} needs residues, and {spec.title} has a single class")
        return spec

    def _check_search(self) -> None:
        if self.n > MAX_SEARCHED:
            raise SettingError("structure", f"the search takes up to {MAX_SEARCHED} classes, not {self.n:,}")
        if self.data and not self.group and self.data.input_symbols > self.n:
            counts = f"{self.data} has {self.data.input_symbols} symbols in its inputs, and {self.n} in its targets"
            raise SettingError("structure", f"the search needs no more kinds of term than classes, but {counts}")

    @property
    def operands(self) -> int:
        return formula_syntax.num_operands(self.task) if is_formula(self.task) else 2

    @property
    def is_product(self) -> bool:
        """Whether the task is a group's own operation, which extends to any number of terms."""
        if self.data:
            return False
        if self.table:
            return not (self.table.cells or self.on_units)
        if self.group:
            return self.task == FORMULAS["mul"]
        if is_formula(self.task):
            return self.task == FORMULAS["mul" if self.on_units else "add"]
        return self.task not in ("sub", "div")

    @property
    def on_units(self) -> bool:
        return self.structure == "mul" or self.task in ("mul", "div")

    @property
    def is_cyclic_mod_p(self) -> bool:
        return bool(self.p and (not self.on_units or is_prime(self.p)))

    @property
    def residues(self) -> Int[np.ndarray, " n"]:
        """The classes, if they are residues."""
        if self.p:
            return tasks.units(self.p) if self.on_units else np.arange(self.p)
        return tasks.units(self.table.modulus()) if self.table and self.on_units else np.arange(0)

    @property
    def n(self) -> int:
        if self.p or self.on_units:
            return len(self.residues)
        if self.data and not self.group:
            return self.data.classes
        return len(self.table.elements) if self.table else groups.order(self.group or self.task)

    @property
    def searched(self) -> bool:
        return self.structure == FOUND

    @property
    def has_group(self) -> bool:
        """Whether a group is given on the classes, as the penalty and the spectra need."""
        comes_with_none = self.data or (self.table and self.table.cells)
        return not self.searched and bool(self.structure or self.group or not comes_with_none)

    @property
    def num_pairs(self) -> int:
        """The number of pairs that have a label."""
        if is_formula(self.task) or self.table:
            return int((labels_of(self) != LEFT_OUT).sum())
        return self.n**2

    @property
    def title(self) -> str:
        return title(self.task, self.p, self.table or self.data, self.group)

    def require_group(self, setting: str, purpose: str, advice: str = "") -> None:
        if self.searched:
            problem = f"{purpose} needs a group that is given"
            raise SettingError(setting, f"{problem}, and with the structure {FOUND} each seed of a run has its own")
        if self.has_group:
            return
        remedy = f"give --structure=add or mul if its classes are residues, or train with --structure={FOUND}"
        if self.table:
            problem = f"{self.table} is no group's table ({self.table.why_no_group()})"
        else:
            problem = f"{self.data} is given none"
            remedy = f"name it as in --group=S5, {remedy}"
        raise SettingError(setting, f"{purpose} needs a group on the classes, and {problem}; {advice}{remedy}")

    def mode_numbers(self, modes: Sequence[int | str]) -> tuple[int, ...]:
        self.require_group("modes", "a subspace")
        if self.is_cyclic_mod_p:  # there is a mode per frequency, so the task need not be built
            return tasks.mode_numbers(modes, self.n // 2, {})
        return numbers_in(task_of(self), modes)


@lru_cache(maxsize=256)
def structure_of_formula(formula: str, p: int) -> str | None:
    return parsing.named("task", partial(formulas.structure_of, p=p), formula)


def _own_structure(formula: str, p: int) -> str:
    if structure := structure_of_formula(formula, p):
        return structure
    problem = f"{title(formula, p)} looks like a group's table, but its answers neither add nor multiply as residues"
    remedy = f"give --structure={FOUND} to search for the group, or --structure=add for the additive modes all the same"
    raise SettingError("structure", f"{problem}; {remedy}")


@lru_cache(maxsize=4)
def labels_of(spec: TaskSpec) -> Table:
    """Work out a task's table. For data or more than two operands, it is that of their group."""
    if spec.data and not (spec.group or spec.p):
        return np.full((spec.n, spec.n), LEFT_OUT)
    if spec.p and spec.task in OPERATIONS and spec.is_cyclic_mod_p:
        return tasks.canonical_decomposition(spec.task, spec.p).labels
    if spec.table:
        labels = spec.table.labels()
        if spec.on_units:
            kept = spec.residues - int(spec.table.elements[0])
            return tasks.index_among(kept, labels[np.ix_(kept, kept)])
        return labels
    if not (spec.p or spec.group):
        return groups.named_group(spec.task).table
    formula = FORMULAS.get(spec.task, spec.task)
    if spec.data or spec.operands > 2:
        formula = FORMULAS["mul" if spec.group or spec.on_units else "add"]
    return values_of(spec, formula, formulas.all_pairs(spec.n))


def values_of(spec: TaskSpec, formula: str, inputs: formulas.Inputs, setting: str = "task") -> formulas.Values:
    """Work out a formula in the task's group or modulus. The inputs and the values are classes."""
    if not spec.p:
        in_group = partial(formulas.in_group, group=groups.named_group(spec.group or spec.task), inputs=inputs)
        return parsing.named(setting, in_group, formula)
    modulo = partial(formulas.modulo, p=spec.p, inputs=[spec.residues[each] for each in inputs])
    return tasks.index_among(spec.residues, parsing.named(setting, modulo, formula))


def elements_of(spec: TaskSpec) -> Shaped[np.ndarray, " n"]:
    """Return what each class stands for, as a residue or a name."""
    if spec.p or spec.on_units:
        return spec.residues
    if spec.data and not spec.group:
        return spec.data.rows.symbols[: spec.n]
    return np.array(spec.table.elements) if spec.table else groups.named_group(spec.group or spec.task).elements


@lru_cache(maxsize=4)
def task_of(spec: TaskSpec) -> Task:
    """Build a task, with the irreps of the group on its classes."""
    if spec.p and spec.task in OPERATIONS and spec.is_cyclic_mod_p and spec.has_group:
        return tasks.modular_task(spec.task, spec.p)
    labels = labels_of.__wrapped__(spec)
    indices = np.arange(spec.n)
    if not spec.has_group:  # nothing splits the logits into components, so all are of mode 0
        irreps = Irreps(np.eye(spec.n), np.zeros(spec.n, int), 0, np.ones(1, int))
    elif spec.on_units:
        p = spec.table.modulus() if spec.table else spec.p
        products = tasks.index_among(spec.residues, np.outer(spec.residues, spec.residues) % p)
        return tasks.group_task(Group(products, spec.residues), labels, spec.p)
    elif spec.structure:
        irreps = cyclic_irreps(indices)
    elif spec.table:
        return tasks.group_task(Group(labels, elements_of(spec)), labels)
    else:
        return tasks.group_task(groups.named_group(spec.group or spec.task), labels)
    return Task(labels, irreps, elements_of(spec), indices, spec.p)


def left_out_note(spec: TaskSpec) -> str | None:
    """Say how many pairs a formula leaves out, if they are more than a product's zeros."""
    if not (spec.p and is_formula(spec.task) and spec.operands == 2):
        return None
    expected = (spec.p - 1) ** 2 if spec.on_units else spec.p**2
    if spec.num_pairs == expected:
        return None
    why = "an operand or the answer is no unit" if spec.on_units else "it divides by a residue that has no inverse"
    return f"{spec.title} leaves out {spec.p**2 - spec.num_pairs:,} of the {spec.p**2:,} pairs, where {why}"
