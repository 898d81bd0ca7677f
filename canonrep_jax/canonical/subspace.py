"""V* on its own: the penalty and the metrics for logits from any model, in NumPy, JAX or PyTorch."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from canonrep_jax import parsing
from canonrep_jax.canonical import logit_layout
from canonrep_jax.canonical.logit_layout import LogitLayout, Units, at_position
from canonrep_jax.canonical.modes import choose_modes
from canonrep_jax.config.settings import RunConfig, named_setting
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.mask import trained_pairs
from canonrep_jax.tasks.names import task_name
from canonrep_jax.tasks.spec import TaskSpec, left_out_note, numbers_in, task_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.task import Task
from canonrep_jax.tasks.words import Words


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    active_irreps: tuple[int, ...]  # the model's own modes, which span its learned subspace
    left_out: tuple[str, ...]  # words for the pairs and columns that are not the task's
    metrics: dict[str, float] = field(repr=False)  # under the names of metrics.csv; NaN where undefined
    spectrum: pd.DataFrame = field(repr=False)  # by mode: amplitude, active and logit_energy
    knows_split: bool = True  # if not, the amplitudes and the active irreps are over all pairs, memorized or not

    @property
    def _reported(self) -> dict[str, float]:
        """The metrics for a file or a page. With no split, those that need one are not even named."""
        from canonrep_jax.canonical.metrics import METRICS  # imports JAX

        needs_split = {name: METRICS[name.removeprefix("learned_")].needs_split for name in self.metrics}
        return {name: x for name, x in self.metrics.items() if self.knows_split or not needs_split[name]}


def analyze(
    task: Task,
    modes: Sequence[int],
    delta: float,
    split: Split | None,
    logits: Float[np.ndarray, "n n n"],
    left_out: Sequence[str] = (),
) -> Analysis:
    """Measure a table of logits against the span of `modes`. `split` is None if the training pairs are unknown."""
    from canonrep_jax.canonical.evaluation import evaluate_table  # imports JAX, which a PyTorch penalty must not

    knows_split = split is not None and bool(split.train_mask.any())
    split = split or Split(task.labels, task.labels, np.zeros(task.labels.shape, bool))
    row = evaluate_table(logits, split, task.irreps, modes, delta)
    spectra = {name: values for name, values in row.items() if np.ndim(values)}
    spectrum = pd.DataFrame(spectra, index=pd.RangeIndex(1, len(task.irreps.dims), name="mode"))
    return Analysis(
        active_irreps=tuple(spectrum.index[spectrum.active].tolist()),
        left_out=tuple(left_out),
        metrics={name: float(value) for name, value in row.items() if name not in spectra},
        spectrum=spectrum,
        knows_split=knows_split,
    )


def make_task(
    name: str = RunConfig.task,
    p: int | None = RunConfig.p,
    *,
    table: Any = None,
    group: str | None = None,
    structure: str | None = None,
) -> Task:
    """add, sub, mul, div or a formula modulo p; a group such as "S5"; a word in a `group`; or a `table` of your own.

    The arguments are the settings of `Config` with the same names. A pair that is left out has the label -1.

    >>> task = make_task("division", 7)
    >>> task.n, task.elements.tolist(), task.labels[5, 2].item()  # 6 / 3 = 2, each by its index
    (6, [1, 2, 3, 4, 5, 6], 1)
    """
    given = {"p": p, "table": table, "group": group, "structure": structure}
    spec = TaskSpec.of(parsing.named("name", task_name, name), *(named_setting(*each) for each in given.items()))
    if spec.operands > 2:
        Words(spec, spec.operands).form.require_table("name", "measuring another model's logits")
    if spec.searched:
        spec.require_group("structure", "a task on its own")
    if note := left_out_note(spec):
        warnings.warn(note, stacklevel=2)
    return task_of.__wrapped__(spec)  # the caller's own arrays, not those that training shares


@dataclass(frozen=True, eq=False, kw_only=True)
class Subspace:
    """Some irreps (Fourier modes) of a task's classes. `canonical_subspace` makes one.

    The classes are the columns of the logits from `first_column` on, and any others are left out. By default
    a column's number is its residue; with fewer than p columns, the classes of mul and div come one after another.
    With p or more they could too, so `penalty` then needs `first_column`.
    """

    task: Task = field(repr=False)
    modes: tuple[int, ...]
    delta: float
    _tensors: dict[Any, Any] = field(default_factory=dict, repr=False)  # `_complement`, by device
    _looked_inside: bool = field(default=False, repr=False)

    @property
    def projector(self) -> Float[np.ndarray, "n n"]:
        """P: z* is the logits times this."""
        inside = self.task.irreps.basis[:, self.task.irreps.mask(self.modes)]
        return inside @ inside.T

    @cached_property
    def _complement(self) -> Float[np.ndarray, "n outside"]:
        """An orthonormal basis of where H lies: the rest, but for the constant."""
        return self.task.irreps.basis[:, ~self.task.irreps.mask([0, *self.modes])]

    @property
    def _layout(self) -> LogitLayout:
        return LogitLayout(self.task.n + self.task.skips_zero, self.task.n)

    @property
    def _units(self) -> Units:
        return Units(self.task.modulus or self.task.n, self.task.elements)

    def _is_ambiguous(self, logits: Any, first_column: int | None) -> bool:
        """For mul and div, room for all residues is also room for the units and some special tokens."""
        return first_column is None and self.task.n < self._units.p <= logits.shape[-1]

    def _check_batch(self, logits: Any, has_position: bool) -> None:
        """Only the first call looks at the values, and JAX has none to show while it traces."""
        look_inside = not self._looked_inside and not type(logits).__name__.endswith("Tracer")
        logit_layout.refuse(logit_layout.in_a_batch(self._layout, self._units.p, logits, has_position, look_inside))
        object.__setattr__(self, "_looked_inside", self._looked_inside or look_inside)

    def _split(self, train_mask: Any) -> Split:
        task = self.task
        split = Split(task.labels, task.labels, trained_pairs(train_mask, task))
        if not split.held_out.any():
            raise SettingError("train_mask", "it marks every pair, and the amplitudes need some that are held out")
        return split

    def penalty(
        self, logits: Any, *, first_column: int | None = None, position: int | None = None, check_layout: bool = True
    ) -> Any:
        """The mean of ‖H‖² over logits [batch, classes], as a scalar of their own library, and differentiable there.

        It is computed in float32 or better, also under autocast. Multiply it by λ, and add it to your loss. For logits
        [batch, position, vocabulary], give the `position` at which the model answers, such as -1. Logits that seem to
        be laid out in another way are refused. With `check_layout=False` they are not, and all leading axes count.
        """
        logits = at_position(logits, position)
        is_ambiguous = self._is_ambiguous(logits, first_column)
        logits, first_column = self._units.columns(logits, first_column)
        z = logits[..., self._layout.columns(logits.shape[-1], first_column)]
        if parsing.named("check_layout", parsing.boolean, check_layout):
            self._check_batch(logits, position is not None)
            if is_ambiguous:
                raise SettingError("first_column", logit_layout.TWO_VOCABULARIES)
        if isinstance(z, np.ndarray):
            H = z @ self._complement
        elif hasattr(z, "detach"):
            import torch

            z = z.to(torch.promote_types(z.dtype, torch.float32))
            if (z.device, z.dtype) not in self._tensors:
                with torch.inference_mode(False):  # so that a first call in evaluation spoils no later gradient
                    self._tensors[z.device, z.dtype] = z.new_tensor(self._complement)
            with torch.autocast(z.device.type, enabled=False):
                H = z @ self._tensors[z.device, z.dtype]
        else:
            import jax.numpy as jnp

            H = jnp.matmul(z, self._complement.astype(jnp.promote_types(z.dtype, "float32")), precision="highest")
        return (H * H).sum(-1).mean()

    def analyze(
        self,
        logits: Any,
        train_mask: Any = None,
        *,
        first_column: int | None = None,
        position: int | None = None,
        check_layout: bool = True,
    ) -> "Analysis":
        """Every metric that needs only the logits.

        Args:
            logits: For all pairs in natural order, as [a, b, classes] or [pairs, classes]. For mul and div, pairs
                with a zero may be among them.
            train_mask: The training pairs, as for `Config`. Without it, every metric that needs the split is NaN, and
                the amplitudes and the active irreps are those of all pairs, memorized or not.
            first_column: The column of the first class.
            position: Where the model answers, if the logits have an axis of positions before their last.
            check_layout: Whether to refuse logits that seem to be laid out in another way.
        """
        layout, labels = self._layout, self.task.labels
        logits = at_position(as_numpy("logits", logits), position)
        is_ambiguous = self._is_ambiguous(logits, first_column)
        logits, first_column = self._units.columns(logits, first_column)
        by_pair = layout.by_pair(self._units.pairs(logits))
        kept = layout.columns(by_pair.shape[-1], first_column)
        split = None if train_mask is None else self._split(train_mask)
        table, left_out = layout.trimmed(by_pair, kept)
        if parsing.named("check_layout", parsing.boolean, check_layout):
            trained = split.train_mask if split else None
            logit_layout.refuse(logit_layout.in_a_table(layout, by_pair, kept, labels, trained, is_ambiguous))
        left_out += [f"the {count} pairs with no label"] if (count := (labels < 0).sum()) else []
        return analyze(self.task, self.modes, self.delta, split, table, left_out)


def canonical_subspace(
    task: Task, *, delta: float = RunConfig.delta, modes: Iterable[int | str] | None = None
) -> Subspace:
    """V*: the cheapest subspace that reaches a loss of δ. Or the span of your own `modes`.

    >>> canonical_subspace(make_task("add", 113)).modes
    (1, 6, 17, 31, 43, 46)
    """
    require_type("task", task, Task, "what make_task returns")
    if not task.structured:
        problem = "a subspace needs a group on the classes, and this is no group's table"
        raise SettingError("table", f"{problem}; if its classes are residues, give the structure add or mul")
    delta, given = named_setting("delta", delta), named_setting("modes", modes)
    chosen = choose_modes(task.irreps, delta, None if given is None else numbers_in(task, given))
    return Subspace(task=task, modes=chosen, delta=delta)
