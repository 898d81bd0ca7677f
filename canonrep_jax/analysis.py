"""The metrics of a table of logits, by the code that evaluates a run."""

from dataclasses import dataclass, field

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from canonrep_jax import metrics, restricted
from canonrep_jax.groups.irreps import Irreps
from canonrep_jax.subspace import Subspace
from canonrep_jax.training.evaluate import accumulate

tally, excluded_losses = jax.jit(metrics.tally), jax.jit(restricted.excluded_losses)


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    active_irreps: tuple[int, ...]  # the model's own modes, which span its learned subspace
    left_out: tuple[str, ...]  # words for the pairs and columns that are not the task's
    metrics: dict[str, float] = field(repr=False)  # under the names of metrics.csv; NaN where undefined
    spectrum: pd.DataFrame = field(repr=False)  # by mode: amplitude, active and logit_energy


def _progress_measures(
    irreps: Irreps,
    labels: Int[np.ndarray, "n n"],
    logits: Float[np.ndarray, "n n n"],
    train_mask: Bool[np.ndarray, "n n"],
    subspaces: list[Bool[np.ndarray, " n"]],
) -> dict[str, float]:
    """Each row of the table has each label once."""
    means = accumulate(z[np.argsort(y)] for z, y in zip(logits, labels, strict=True)) / irreps.n
    terms = np.array([restricted.key_terms(means, irreps, each) for each in subspaces])
    weights, on_device = (train_mask / train_mask.sum()).astype(np.float32), jax.device_put(np.float32(terms))
    excluded = accumulate(
        excluded_losses(np.float32(z), labels[a], weights[a], on_device) for a, z in enumerate(logits)
    )
    return restricted.progress_measures(means, terms, excluded, bool(subspaces[1].any()))


def analyze(
    subspace: Subspace, logits: Float[np.ndarray, "n n n"], train_mask: Bool[np.ndarray, "n n"], left_out: list[str]
) -> Analysis:
    irreps, labels = subspace.task.irreps, subspace.task.labels.astype(np.int32)
    basis = jax.device_put(irreps.basis.astype(np.float32))

    def sums_for(mask: Bool[np.ndarray, " n"]) -> metrics.Tally:
        """A row of the table at a time, so that a file that is mapped into memory may be larger than that."""
        parts = np.stack([train_mask, ~train_mask], axis=1).astype(np.float32)
        return accumulate(tally(np.float32(z), labels[a], parts[a], basis, mask) for a, z in enumerate(logits))

    mask = irreps.mask(subspace.modes)
    sums = sums_for(mask)
    active = metrics.active_irreps(sums, irreps)
    with np.errstate(invalid="ignore"):  # there may be no training pairs
        row = metrics.all_metrics(irreps, mask, subspace.delta, sums, sums_for(active[irreps.column_mode]), None)
        row |= _progress_measures(irreps, labels, logits, train_mask, [mask, active[irreps.column_mode]])
    spectrum = pd.DataFrame(metrics.spectra(sums, irreps), index=pd.RangeIndex(1, len(active), name="mode"))
    return Analysis(
        active_irreps=tuple(np.flatnonzero(active).tolist()),
        left_out=tuple(left_out),
        metrics={name: float(value) for name, value in row.items() if not name.endswith("readout_deviation")},
        spectrum=spectrum,
    )
