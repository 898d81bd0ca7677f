"""The sums over a model's logits that every metric is derived from, and the spectra that they give.

A chunk is reduced in its own library: a run's on the device in float32, and `analyze`'s by NumPy in float64. The
chunks' sums are added, and the metrics derived from them, on the host in float64.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.canonical.deviation import Labels, Logits, Values, exact_loss, predicted, squared_error
from canonrep_jax.tasks.irreps import Irreps

Features = Float[Values, "batch d"]
Parts = Float[Values, "2 batch"]  # 1 where a pair is trained on, and where it is held out; padding is neither
PerPart = Float[Values, "2"]

TRAIN, VAL = 0, 1  # the two parts of a split
ACTIVE_SHARE = 0.1  # of the largest amplitude
NOISE_FLOOR = 5.0  # standard deviations of the amplitude of logits that have nothing to do with the labels


class SplitSums(NamedTuple):
    """Sums over the training pairs and over the held-out pairs."""

    pairs: PerPart
    correct: PerPart
    loss: PerPart
    projected_loss: PerPart
    deviation_loss: PerPart
    squared_error: PerPart
    energy: Float[Values, "2 n"]  # the squared coefficient of z in each column of the basis
    alignment: Float[Values, "2 n"]  # each column's part of z, at the correct class


def logits_of(features: Features, readout: Float[Values, "d n"] | None) -> Logits:
    """Apply the readout. With none, the features are the logits already."""
    return features if readout is None else features @ readout


def sum_by_part(values: Float[Values, "batch k"], parts: Parts) -> Float[Values, "2 k"]:
    """Sum each part's rows, and only then apply its one weight, so that a count stays exact."""
    return ((parts > 0).astype(values.dtype) @ values) * parts.max(axis=1, keepdims=True)


def is_correct(logits: Float[Values, "*answers n"], labels: Int[Values, "*answers"]) -> Float[Values, "*answers"]:
    """Return 1 or 0 for each answer, or NaN where a logit is not finite."""
    xp = logits.__array_namespace__()
    finite = xp.isfinite(logits).all(axis=-1)
    return xp.where(finite, (predicted(logits) == labels).astype(logits.dtype), xp.nan)


def tally(
    logits: Logits, z_star: Logits, coefficients: Logits, labels: Labels, parts: Parts, basis: Float[Values, "n n"]
) -> SplitSums:
    """Reduce one chunk. The `coefficients` are those of the centred logits in the basis."""
    xp = logits.__array_namespace__()
    loss, projected_loss = exact_loss(logits, labels), exact_loss(z_star, labels)
    per_pair = [
        xp.ones_like(loss),
        is_correct(logits, labels),
        loss,
        projected_loss,
        loss - projected_loss,
        squared_error(logits, labels),
    ]
    per_column = [coefficients**2, coefficients * basis[labels]]
    pair_sums = sum_by_part(xp.stack(per_pair, axis=1), parts)
    return SplitSums(*pair_sums.T, *(parts @ values for values in per_column))


def sum_by_label(values: Features, labels: Labels, parts: Parts, n: int) -> Float[Values, "n d"]:
    """Sum the rows of each label. A GPU would add in no fixed order, so it takes a product."""
    xp, counted = values.__array_namespace__(), parts.sum(axis=0)
    if xp is np:
        from scipy.sparse import csr_array

        return csr_array((counted, (labels, np.arange(len(labels)))), shape=(n, len(labels))) @ values
    values = values * counted[:, None]

    def as_product() -> Values:
        return (xp.arange(n)[:, None] == labels[None, :]).astype(values.dtype) @ values

    return jax.lax.platform_dependent(cpu=lambda: jax.ops.segment_sum(values, labels, n), default=as_product)


def sum_by_part_and_label(values: Features, labels: Labels, parts: Parts, n: int) -> Float[Values, "2 n d"]:
    """Sum the rows of each part and label in one pass, by shifting the held-out labels by n."""
    shifted = labels + n * parts[VAL].astype(labels.dtype)
    return sum_by_label(values, shifted, parts, 2 * n).reshape(2, n, -1)


def amplitudes(sums: SplitSums, irreps: Irreps) -> Float[np.ndarray, " modes"]:
    """Measure α_k, the coefficient of χ_k(g) / χ_k(e), or cos(2πkΔ / n), in the mean held-out logit of the class g·y.

    This equals the mean of (P_k z)_y. Over all pairs, a model that only memorizes would look solved.
    """
    return irreps.sum_by_mode(sums.alignment[VAL]) / sums.pairs[VAL]


def active_irreps(sums: SplitSums, irreps: Irreps) -> Bool[np.ndarray, " modes"]:
    """Mark the modes whose amplitude exceeds both a tenth of the largest and the noise floor."""
    alpha = amplitudes(sums, irreps)
    # With y uniform and independent of z, (P_k z)_y has mean 0 and variance ‖P_k z‖² / n.
    noise = np.sqrt(irreps.sum_by_mode(sums.energy[VAL]) / irreps.n) / sums.pairs[VAL]
    nontrivial = np.arange(len(alpha)) > 0
    return nontrivial & (alpha > ACTIVE_SHARE * alpha.max()) & (alpha > NOISE_FLOOR * noise)


def column_energy(per_class: Float[np.ndarray, "n d"], irreps: Irreps) -> Float[np.ndarray, " n"]:
    """Centre a matrix over the classes, and return its squared norm along each basis column."""
    return np.square(irreps.basis.T @ (per_class - per_class.mean(axis=0))).sum(axis=1)


def spectra(sums: SplitSums, irreps: Irreps) -> dict[str, np.ndarray]:
    """Return each non-trivial mode's amplitude, whether it is active, and its energy."""
    return {
        "amplitude": amplitudes(sums, irreps)[1:],
        "active": active_irreps(sums, irreps)[1:],
        "logit_energy": irreps.sum_by_mode(sums.energy.sum(axis=0) / sums.pairs.sum())[1:],
    }
