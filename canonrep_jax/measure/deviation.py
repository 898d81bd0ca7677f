"""Representational deviation (Definition 4, Proposition 2): how far logits are from a subspace."""

from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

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
