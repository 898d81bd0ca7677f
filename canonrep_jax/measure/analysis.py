"""The metrics of a whole table of logits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from canonrep_jax.measure.evaluation import Target, evaluate, first_sums, second_sums
from canonrep_jax.measure.metrics import METRICS
from canonrep_jax.tasks.splits import Split
from canonrep_jax.tasks.task import Task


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
    """By NumPy, in float64. A row of the table is a chunk, so a memory-mapped file may be larger than the memory.

    The split is None where it is not known what the model was trained on.
    """
    split = split or Split(task.labels, task.labels, np.zeros(task.labels.shape, bool))
    target = Target.of(task.irreps, modes, delta, split.examples(np.arange(task.labels.size)))
    labels = np.maximum(split.labels, 0)
    parts = np.stack([split.train_mask, split.held_out], axis=1).astype(np.float64)

    def each_row(sums: Callable[..., Any], *stacked: Any) -> Iterator[Any]:
        """The evaluator's stack of models has only this one."""
        against = jax.tree.map(lambda x: x[0], stacked)
        for z, y, weights in zip(logits, labels, parts, strict=True):
            yield jax.tree.map(lambda x: x[None], sums(np.asarray(z, np.float64), y, weights, *against))

    (row,) = evaluate(
        lambda maps: each_row(first_sums, target.irreps.basis[None], maps),
        lambda maps, terms, _only_training: each_row(second_sums, maps, terms),
        [target],
        [None],
    )
    spectra = {name: values for name, values in row.items() if np.ndim(values)}
    spectrum = pd.DataFrame(spectra, index=pd.RangeIndex(1, len(target.irreps.dims), name="mode"))
    return Analysis(
        active_irreps=tuple(spectrum.index[spectrum.active].tolist()),
        left_out=tuple(left_out),
        metrics={name: float(value) for name, value in row.items() if name not in spectra},
        spectrum=spectrum,
        knows_split=target.knows_split,
    )
