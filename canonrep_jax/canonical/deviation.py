"""The losses of a batch of logits, and their deviation from a subspace (Definition 4, Proposition 2)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

# What an evaluation needs works in NumPy too, so that `analyze` leaves every GPU alone.
Values: TypeAlias = Any if TYPE_CHECKING else Array | np.ndarray  # type: ignore[valid-type]
Logits = Float[Values, "batch n"]
PerPair = Float[Values, " batch"]
Labels = Int[Values, " batch"]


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
    params: PyTree
    position: Int[Array, " batch"] | None = None  # of the token at which each row answers, from 0
    step: Int[Array, ""] | int = 0  # the updates so far
    hyper: Mapping[str, Float[Array, ""]] = field(default_factory=dict)  # `Config.hyper`


def exact_matmul(a: Float[Array, "i j"], b: Float[Array, "j k"]) -> Float[Array, "i k"]:
    """Multiply in true float32. A GPU's default, TF32, keeps only three decimal digits."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def projector(basis: Float[Array, "n n"], subspace: Bool[Array, " n"]) -> Float[Array, "n n"]:
    """Return P, the projection onto the marked columns of an orthonormal basis."""
    return exact_matmul(jnp.where(subspace[None, :], basis, 0), basis.T)


def centre(logits: Logits) -> Logits:
    """Remove the constant mode, which softmax ignores."""
    return logits - logits.mean(axis=-1, keepdims=True)


def decompose(logits: Logits, P: Float[Array, "n n"]) -> tuple[Logits, Logits]:
    """Split the centred logits z into z* = Pz and the deviation H = z - z* (Definition 4)."""
    z = centre(logits)
    z_star = exact_matmul(z, P)
    return z_star, z - z_star


def energy(logits: Logits) -> PerPair:
    """Return ‖·‖² over the classes. The canonical penalty is λ times the mean of H's energy."""
    return jnp.square(logits).sum(axis=-1)


def is_label(logits: Logits, labels: Labels) -> Bool[Values, "batch n"]:
    xp = logits.__array_namespace__()
    return labels[:, None] == xp.arange(logits.shape[-1])[None, :]


def at_label(logits: Logits, labels: Labels) -> PerPair:
    """Pick each row's entry for its label. Indexing would put a scatter in the gradient."""
    xp = logits.__array_namespace__()
    return xp.where(is_label(logits, labels), logits, 0).sum(axis=-1)


def predicted(logits: Float[Values, "*leading n"]) -> Int[Values, " *leading"]:
    """Find the first of the largest logits. On a CPU, XLA's argmax takes several times as long."""
    if isinstance(logits, np.ndarray):
        return logits.argmax(axis=-1)
    n = logits.shape[-1]
    classes = jnp.broadcast_to(jnp.arange(n, dtype=jnp.float32), logits.shape)
    return jnp.where(logits < logits.max(axis=-1, keepdims=True), n, classes).min(axis=-1).astype(jnp.int32)


def cross_entropy(logits: Logits, labels: Labels) -> PerPair:
    """Return the loss to train on. Under 1e-6 its value is noise, so report `exact_loss`."""
    return jax.nn.logsumexp(logits, axis=-1) - at_label(logits, labels)


def exact_loss(logits: Logits, labels: Labels) -> PerPair:
    """Return the cross-entropy as log(1 + Σ exp(-margin)), which keeps a tiny loss's digits."""
    xp = logits.__array_namespace__()
    wrong = xp.where(is_label(logits, labels), -xp.inf, logits)
    if xp is np:  # SciPy's logsumexp takes five times as long
        top = wrong.max(axis=-1)
        return np.logaddexp(np.log(np.exp(wrong - top[:, None]).sum(axis=-1)) + top - at_label(logits, labels), 0)
    return jax.nn.softplus(jax.nn.logsumexp(wrong, axis=-1) - at_label(logits, labels))


def squared_error(logits: Logits, labels: Labels) -> PerPair:
    """Return the mean over the classes of the squared distance to the one-hot target."""
    return ((logits - is_label(logits, labels)) ** 2).mean(axis=-1)


def deviation_loss(z_star: Logits, H: Logits, labels: Labels) -> PerPair:
    """Compute Proposition 2's d_L(H) = log Σ exp(z* + H) - log Σ exp(z*) - H_y.

    Args:
        z_star: The part of the centred logits that lies in the subspace.
        H: The rest of the centred logits.
        labels: The correct class y of each row.

    Returns:
        For each row, the loss that H adds to that of z*. It can be negative.
    """
    return exact_loss(z_star + H, labels) - exact_loss(z_star, labels)
