"""V* on its own: the penalty and the metrics for logits from any model, in NumPy, JAX or PyTorch."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from canonrep_jax import parsing
from canonrep_jax.canonical.logit_layout import TWO_VOCABULARIES, AnyArray, LogitLayout, at_position
from canonrep_jax.canonical.modes import choose_modes
from canonrep_jax.config.settings import RunConfig, named_setting
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.mask import trained_pairs
from canonrep_jax.tasks.spec import TaskSpec, left_out_note, task_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.task import Task, numbers_in, task_name
from canonrep_jax.tasks.words import Words


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """The metrics and the spectrum of one model's logits. `Subspace.analyze` makes one."""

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
    table: object = None,
    group: str | None = None,
    structure: str | None = None,
) -> Task:
    """Build a task on its own, for `canonical_subspace`. The arguments are as for `Config`.

    Args:
        name: add, sub, mul, div or a formula modulo p; a group such as "S5"; or a word in a `group`.
        p: The modulus.
        table: A table of your own, as a file or an array.
        group: The group in which a word is evaluated.
        structure: The group on the classes of a formula or a table, such as add or mul.

    Returns:
        The task, with its `n` classes, their `elements`, its `irreps` and its `labels`. A pair that is left out has -1.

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

    @property
    def projector(self) -> Float[np.ndarray, "n n"]:
        """The matrix P, such that z* is the logits times P."""
        inside = self.task.irreps.basis[:, self.task.irreps.mask(self.modes)]
        return inside @ inside.T

    @cached_property
    def _complement(self) -> Float[np.ndarray, "n outside"]:
        """An orthonormal basis of where H lies: the rest, but for the constant."""
        return self.task.irreps.basis[:, ~self.task.irreps.mask([0, *self.modes])]

    @cached_property
    def _tensors(self) -> dict[object, AnyArray]:
        """The matrices of `_times` as tensors, for each device and dtype that has been seen."""
        return {}

    @cached_property
    def _layout(self) -> LogitLayout:
        return LogitLayout(self.task)

    def _times(self, z: AnyArray, matrix: np.ndarray, name: object) -> AnyArray:
        """Multiply an array by the matrix of this name, in the array's own library, and in float32 or better."""
        if isinstance(z, np.ndarray):
            return z @ matrix
        if not hasattr(z, "detach"):
            import jax.numpy as jnp

            return jnp.matmul(z, matrix.astype(jnp.promote_types(z.dtype, "float32")), precision="highest")
        import torch

        z = z.to(torch.promote_types(z.dtype, torch.float32))
        if (key := (name, z.device, z.dtype)) not in self._tensors:
            with torch.inference_mode(False):  # or a first call in evaluation would spoil later gradients
                self._tensors[key] = z.new_tensor(matrix)
        with torch.autocast(z.device.type, enabled=False):
            return z @ self._tensors[key]

    def _rows_of_elements(self, embedding: AnyArray, first_row: int | None) -> np.ndarray:
        if getattr(embedding, "ndim", None) != 2:
            raise SettingError("embedding", "it must be a matrix with a row for each token")
        rows = np.arange(len(embedding))
        if self._layout.is_ambiguous(rows, first_row):
            raise SettingError("first_row", TWO_VOCABULARIES.replace("column", "row"))
        try:
            rows, elements = self._layout.find_classes(rows, first_row)
        except SettingError as error:
            name, problem = (text.replace("logits", "embedding").replace("column", "row") for text in error.args)
            raise SettingError(name, problem) from None
        return rows[elements]

    def start(self, embedding: AnyArray, *, first_row: int | None = None) -> AnyArray:
        """Make the canonical start: project the elements' rows into the subspace, and keep their expected size.

        Args:
            embedding: The initial embedding or readout, as a NumPy, JAX or PyTorch array [tokens, width].
            first_row: The row of the first element, as `first_column` is for logits.

        Returns:
            A new array of the same library, shape and dtype, in which the other tokens' rows are as they were.

        >>> canonical_subspace(make_task("add", 4), modes=[1]).start(np.ones((5, 1))).round().ravel() + 0
        array([0., 0., 0., 0., 1.])
        """
        rows, P = self._rows_of_elements(embedding, first_row), self.projector
        change = np.zeros((len(rows), len(embedding)))
        change[:, rows] = P * np.sqrt(len(P) / np.trace(P)) - np.eye(len(P))
        started = embedding + self._times(embedding[rows].T, change, (len(embedding), *rows)).T
        return started.to(embedding.dtype) if hasattr(started, "detach") else started.astype(embedding.dtype)

    def embedding_penalty(self, embedding: AnyArray, *, first_row: int | None = None) -> AnyArray:
        """Compute the penalty on the embedding, which `embed_lam` multiplies.

        Args:
            embedding: A NumPy, JAX or PyTorch array [tokens, width], scaled as it enters the model.
            first_row: The row of the first element, as `first_column` is for logits.

        Returns:
            The mean square of the elements' embeddings outside the subspace, as a differentiable scalar.
        """
        elements = embedding[self._rows_of_elements(embedding, first_row)]
        outside = self._times(elements.T, self._complement, "complement")
        return (outside * outside).sum(-1).mean() / self.task.n

    def penalty(
        self,
        logits: AnyArray,
        *,
        first_column: int | None = None,
        position: int | None = None,
        check_layout: bool = True,
    ) -> AnyArray:
        """Compute the canonical penalty. Multiply it by λ, and add it to your loss.

        Args:
            logits: A NumPy, JAX or PyTorch array [batch, classes].
            first_column: The column of the first class.
            position: Where the model answers, such as -1, for logits [batch, position, vocabulary].
            check_layout: Whether to refuse logits that seem to be laid out in another way. If not, all leading axes
                count as the batch.

        Returns:
            The mean of ‖H‖², as a differentiable scalar of the logits' library. It is computed in float32 or better,
            also under autocast.

        >>> float(canonical_subspace(make_task("add", 4), modes=[1]).penalty(np.array([[1.0, -1, 1, -1]])))
        4.0
        """
        logits = at_position(logits, position)
        is_ambiguous = self._layout.is_ambiguous(logits, first_column)
        logits, classes = self._layout.find_classes(logits, first_column)
        if parsing.named("check_layout", parsing.boolean, check_layout):
            self._layout.check_batch(logits, position is not None)
            if is_ambiguous:
                raise SettingError("first_column", TWO_VOCABULARIES)
        H = self._times(logits[..., classes], self._complement, "complement")
        return (H * H).sum(-1).mean()

    def analyze(
        self,
        logits: AnyArray,
        train_mask: object = None,
        *,
        first_column: int | None = None,
        position: int | None = None,
        check_layout: bool = True,
    ) -> Analysis:
        """Compute every metric that needs only the logits.

        Args:
            logits: For all pairs in natural order, as [a, b, classes] or [pairs, classes]. For mul and div, pairs
                with a zero may be among them.
            train_mask: The training pairs, as for `Config`. Without it, every metric that needs the split is NaN, and
                the amplitudes and the active irreps are those of all pairs, memorized or not.
            first_column: The column of the first class.
            position: Where the model answers, if the logits have an axis of positions before their last.
            check_layout: Whether to refuse logits that seem to be laid out in another way.

        Returns:
            The `metrics`, the `active_irreps` and the `spectrum`.
        """
        task, layout = self.task, self._layout
        logits = at_position(as_numpy("logits", logits), position)
        is_ambiguous = layout.is_ambiguous(logits, first_column)
        by_pair, classes = layout.find_classes(layout.by_pair(logits), first_column)
        split = None
        if train_mask is not None:
            split = Split(task.labels, task.labels, trained_pairs(train_mask, task))
            if not split.held_out.any():
                raise SettingError("train_mask", "it marks every pair, and the amplitudes need some that are held out")
        table, left_out = layout.trimmed(by_pair, classes)
        if parsing.named("check_layout", parsing.boolean, check_layout):
            layout.check_table(by_pair, classes, split.train_mask if split else None, is_ambiguous)
        return analyze(task, self.modes, self.delta, split, table, left_out)


def canonical_subspace(
    task: Task, *, delta: float = RunConfig.delta, modes: Iterable[int | str] | None = None
) -> Subspace:
    """Find V*, the cheapest subspace in which the task can be solved.

    Args:
        task: What `make_task` returns.
        delta: The loss that the subspace must be able to reach.
        modes: Irreps of your own choice, by number or by name, to span in place of V*.

    Returns:
        The subspace, with its `penalty` and `analyze` for any model's logits.

    >>> canonical_subspace(make_task("add", 113)).modes
    (1, 6, 17, 31, 43, 46)
    """
    require_type("task", task, Task, "what make_task returns")
    if not task.structured:
        problem = "a subspace needs a group on the classes, and this is no group's table"
        raise SettingError("table", f"{problem}; if its classes are residues, give the structure add or mul")
    delta = named_setting("delta", delta)
    given = named_setting("modes", modes)
    chosen = choose_modes(task.irreps, delta, None if given is None else numbers_in(task, given))
    return Subspace(task=task, modes=chosen, delta=delta)
