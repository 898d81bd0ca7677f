"""Restricted and excluded loss (Nanda et al. 2023), for any group.

They keep or remove the terms cos and sin of 2πk(a + b) / n in the logits, for the key frequencies k. Those terms are
the part of the logits that depends on the pair only through its label y, and on y only through those irreps.
"""

import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax.measure.deviation import Labels, Logits, PerPair, Values, exact_loss
from canonrep_jax.tasks.groups.irreps import Irreps
from canonrep_jax.theory.margins import margin_loss

ByLabel = Float[np.ndarray, "n n"]  # a row of logits per label


def key_terms(
    mean_logits: ByLabel, shares: Float[np.ndarray, " n"], irreps: Irreps, subspace: Bool[np.ndarray, " n"]
) -> ByLabel:
    """The least-squares fit to the logits over all pairs, beyond a constant. `shares` are those of each label."""
    waves = irreps.basis[:, subspace] - shares @ irreps.basis[:, subspace]
    weights = np.sqrt(shares)[:, None]
    fit = np.linalg.pinv(weights * waves) @ (weights * mean_logits)  # lstsq would refuse a diverged model's NaN
    return waves @ fit


def restricted_loss(mean_logits: ByLabel, shares: Float[np.ndarray, " n"], terms: ByLabel) -> float:
    """The cross-entropy over all pairs of only the key terms and the constant one."""
    logits, n = terms + shares @ mean_logits, len(shares)
    margins = (np.diag(logits)[:, None] - logits)[~np.eye(n, dtype=bool)].reshape(n, n - 1)
    return float(shares @ margin_loss(margins))


def excluded_losses(
    logits: Logits, labels: Labels, train: PerPair, terms: Float[Values, "subspaces n n"]
) -> Float[Values, " subspaces"]:
    """The cross-entropy without the key terms, summed over a chunk's training pairs."""
    xp = logits.__array_namespace__()
    return xp.stack([train @ exact_loss(logits - each[labels], labels) for each in terms])
