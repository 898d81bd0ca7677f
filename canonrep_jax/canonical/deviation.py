"""Representational deviation (Definition 4, Proposition 2): how far logits are from a subspace.

They keep or remove the terms cos and sin of 2πk(a + b) / n in the logits, for the key frequencies k. Those terms are
the part of the logits that depends on the pair only through its label y, and on y only through those irreps.

Their fit is over all pairs, so it takes in what a model has memorized. `held_out_restricted_loss` does not.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax.canonical.modes import margin_loss
from canonrep_jax.tasks.irreps import Irreps


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One seed's forward pass on some inputs, with a row for each answer. A penalty only ever sees training inputs."""

    tokens: Int[Array, "batch length"]  # a, op, b, = or a word; the whole input, for each of its answers
    labels: Int[Array, " batch"]
    logits: Float[Array, "batch n"]
    projected: Float[Array, "batch n"]  # z*: the centred logits' part in the subspace
    deviation: Float[Array, "batch n"]  # H: the rest of the centred logits
    projector: Float[Array, "n n"]  # P
    features: Float[Array, "batch d"] | None  # φ, if the model sows it
    readout: Float[Array, "n d"] | None  # W, if the model sows it
    embedding: Float[Array, "n width"] | None  # of the elements, as they enter the model, if it sows that
    params: Any
    position: Int[Array, " batch"] | None = None  # of the token at which each row answers, from 0
    step: Int[Array, ""] | int = 0  # the updates so far
    hyper: Mapping[str, Float[Array, ""]] = field(default_factory=dict)  # `Config.hyper`


# What an evaluation needs works in NumPy too, so that `analyze` leaves every GPU alone.
Values: TypeAlias = Any if TYPE_CHECKING else Array | np.ndarray  # type: ignore[valid-type]
Logits = Float[Values, "batch n"]
PerPair = Float[Values, " batch"]
Labels = Int[Values, " batch"]


def exact_matmul(a: Float[Array, "i j"], b: Float[Array, "j k"]) -> Float[Array, "i k"]:
    """a @ b in true float32. A GPU's default, TF32, keeps only three decimal digits."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def projector(basis: Float[Array, "n n"], subspace: Bool[Array, " n"]) -> Float[Array, "n n"]:
    """P: the orthogonal projection onto the marked columns of an orthonormal basis."""
    return exact_matmul(jnp.where(subspace[None, :], basis, 0), basis.T)


def centre(logits: Logits) -> Logits:
    """Remove the constant mode, which softmax ignores."""
    return logits - logits.mean(axis=-1, keepdims=True)


def decompose(logits: Logits, P: Float[Array, "n n"]) -> tuple[Logits, Logits]:
    """The centred logits z as z* = Pz, the sufficient component, and H = z - z*, the deviation."""
    z = centre(logits)
    z_star = exact_matmul(z, P)
    return z_star, z - z_star


def energy(logits: Logits) -> PerPair:
    """‖·‖² over classes. The batch mean of H's energy, times λ, is the canonical penalty."""
    return jnp.square(logits).sum(axis=-1)


def is_label(logits: Logits, labels: Labels) -> Bool[Values, "batch n"]:
    xp = logits.__array_namespace__()
    return labels[:, None] == xp.arange(logits.shape[-1])[None, :]


def at_label(logits: Logits, labels: Labels) -> PerPair:
    """Each row's entry for its label. Indexing would put a scatter in the gradient."""
    xp = logits.__array_namespace__()
    return xp.where(is_label(logits, labels), logits, 0).sum(axis=-1)


def cross_entropy(logits: Logits, labels: Labels) -> PerPair:
    """The usual form, whose gradient trains the models. Its value is rounding noise under 1e-6: report `exact_loss`."""
    return jax.nn.logsumexp(logits, axis=-1) - at_label(logits, labels)


def exact_loss(logits: Logits, labels: Labels) -> PerPair:
    """The cross-entropy as Proposition 1 has it, log(1 + Σ exp(-margin)), which keeps its digits when it is tiny."""
    xp = logits.__array_namespace__()
    wrong = xp.where(is_label(logits, labels), -xp.inf, logits)
    if xp is np:
        from scipy.special import logsumexp

        return np.logaddexp(logsumexp(wrong, axis=-1) - at_label(logits, labels), 0)
    return jax.nn.softplus(jax.nn.logsumexp(wrong, axis=-1) - at_label(logits, labels))


def squared_error(logits: Logits, labels: Labels) -> PerPair:
    """From the one-hot target, as a mean over the classes."""
    return ((logits - is_label(logits, labels)) ** 2).mean(axis=-1)


def deviation_loss(z_star: Logits, H: Logits, labels: Labels) -> PerPair:
    """Proposition 2's d_L(H) = log Σ exp(z* + H) - log Σ exp(z*) - H_y, as the difference of two exact losses."""
    return exact_loss(z_star + H, labels) - exact_loss(z_star, labels)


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
