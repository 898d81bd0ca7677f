"""Restricted and excluded loss (Nanda et al. 2023), for any group.

They keep or remove the terms cos and sin of 2πk(a + b) / n in the logits, for the key frequencies k. Those terms are
the part of the logits that depends on the pair only through its label y, and on y only through those irreps.

Their fit is over all pairs, so it takes in what a model has memorized. `held_out_restricted_loss` does not.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from canonrep_jax.measure.deviation import Labels, Logits, PerPair, Values, exact_loss
from canonrep_jax.tasks.groups.irreps import Irreps
from canonrep_jax.theory.margins import margin_loss

ByLabel = Float[np.ndarray, "n n"]  # a row of logits per label
MAX_LEVERAGE = 0.999  # past this share in its own fit, the other pairs say nothing of a pair's logits


def key_terms(
    mean_logits: ByLabel, shares: Float[np.ndarray, " n"], irreps: Irreps, subspace: Bool[np.ndarray, " n"]
) -> ByLabel:
    """The least-squares fit to the logits over all pairs, beyond a constant. `shares` are those of each label."""
    waves = irreps.basis[:, subspace] - shares @ irreps.basis[:, subspace]
    weights = np.sqrt(shares)[:, None]
    fit = np.linalg.pinv(weights * waves) @ (weights * mean_logits)  # lstsq would refuse a diverged model's NaN
    return waves @ fit


def _cross_entropy(logits: Float[np.ndarray, "rows n"], labels: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    is_label = labels[:, None] == np.arange(logits.shape[1])
    margins = logits[is_label][:, None] - logits[~is_label].reshape(len(labels), -1)
    return margin_loss(margins)


def restricted_loss(mean_logits: ByLabel, shares: Float[np.ndarray, " n"], terms: ByLabel) -> float:
    """The cross-entropy over all pairs of only the key terms and the constant one."""
    return float(shares @ _cross_entropy(terms + shares @ mean_logits, np.arange(len(shares))))


def held_out_restricted_loss(
    mean_logits: ByLabel, counts: Float[np.ndarray, " n"], irreps: Irreps, subspace: Bool[np.ndarray, " n"]
) -> float:
    """The restricted loss of the held-out pairs alone, given their mean logits and their number by label.

    A fit to few pairs would give each its own logits back, whichever irreps those are made of. So a label's logits are
    the mean of what the fits to all other pairs predict for each of its pairs, which is one step from the whole fit.
    A pair that the others cannot predict is left out, and if that is every pair the loss is NaN.
    """
    labels = np.flatnonzero(counts)
    means, counts = mean_logits[labels], counts[labels]
    waves = irreps.basis[:, subspace | (irreps.column_mode == 0)][labels]
    weights = np.sqrt(counts)[:, None]
    solver = np.linalg.pinv(weights * waves, rtol=1e-10) * weights.T  # from the means to the waves' coefficients
    fitted = waves @ (solver @ means)
    leverage = (waves * solver.T).sum(axis=1) / counts  # one pair's share in its own fit
    kept = leverage < MAX_LEVERAGE
    if not kept.any() or not np.isfinite(fitted).all():  # the second for a model that has diverged
        return np.nan
    own = leverage[kept, None]
    predicted = (fitted[kept] - own * means[kept]) / (1 - own)
    return float(np.average(_cross_entropy(predicted, labels[kept]), weights=counts[kept]))


def excluded_losses(
    logits: Logits, labels: Labels, train: PerPair, terms: Float[Values, "subspaces n n"]
) -> Float[Values, " subspaces"]:
    """The cross-entropy without the key terms, summed over a chunk's training pairs."""
    xp = logits.__array_namespace__()
    return xp.stack([train @ exact_loss(logits - each[labels], labels) for each in terms])
