"""The penalties on the logits, the features or the weights, and a start inside the subspace."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve
from jaxtyping import Array, Float, PyTree

from canonrep_jax.canonical.deviation import Batch, centre, decompose, energy, exact_matmul
from canonrep_jax.models.roles import full_name, per_element

RIDGE = 1e-6  # keeps the Gram matrix invertible when the subspace has more dimensions than the features


def canonical_penalty(batch: Batch) -> Float[Array, ""]:
    """Section 4.3's regularizer, on the logits: the mean of ‖H‖²."""
    return energy(batch.deviation).mean()


def uncentred_penalty(batch: Batch) -> Float[Array, ""]:
    """The regularizer as its authors' code has it, in which the logits' mean counts as deviation too."""
    return energy(batch.logits - batch.projected).mean()


def feature_deviation(
    features: Float[Array, "batch d"], readout: Float[Array, "n d"], P: Float[Array, "n n"]
) -> Float[Array, "batch d"]:
    """Definition 4's h: the features off the span of the directions that the readout maps into the subspace."""
    directions = exact_matmul(P, readout)
    identity = jnp.eye(len(P))
    gram = exact_matmul(directions, directions.T)
    gram += identity - P + RIDGE * jnp.trace(gram) * identity
    span = exact_matmul(directions.T, solve(gram, directions, assume_a="pos"))
    return features - exact_matmul(features, span)


def feature_penalty(batch: Batch) -> Float[Array, ""]:
    """Section 4.3's regularizer as its text has it: the mean of ‖h‖²."""
    assert batch.features is not None and batch.readout is not None
    return energy(feature_deviation(batch.features, batch.readout, batch.projector)).mean()


def scrambled_penalty(batch: Batch) -> Float[Array, ""]:
    """A control: ‖H‖² for a subspace of the same dimension whose classes are shuffled, the same way for all seeds."""
    order = np.random.RandomState(0).permutation(len(batch.projector))
    return energy(decompose(batch.logits, batch.projector[order][:, order])[1]).mean()


def pull_penalty(batch: Batch) -> Float[Array, ""]:
    """The pull: the mean square of φ - W_y, where the label's row of the readout W is one learned point for its class.

    It is zero where all inputs of a class have one representation, as Definition 2 asks, and it needs no group.
    """
    assert batch.features is not None and batch.readout is not None
    return jnp.square(batch.features - batch.readout[batch.labels]).mean()


REGULARIZERS = {
    "logits": canonical_penalty,
    "uncentred": uncentred_penalty,
    "features": feature_penalty,
    "scrambled": scrambled_penalty,
    "pull": pull_penalty,
}


def embedding_penalty(batch: Batch) -> Float[Array, ""]:
    """The mean square of the elements' embeddings, as functions on the group, outside the subspace."""
    assert batch.embedding is not None
    return jnp.square(decompose(batch.embedding.T, batch.projector)[1]).mean()


def readout_penalty(batch: Batch) -> Float[Array, ""]:
    """Section 3.4's ‖W⊥‖²."""
    assert batch.readout is not None
    return energy(decompose(batch.readout.T, batch.projector)[1]).sum()


def target_penalty(batch: Batch, target_logits: Float[Array, "n n"]) -> Float[Array, ""]:
    """The mean of ‖z - z_y‖², for Corollary 1's logits z_y of each label. It pulls every mode of the subspace up."""
    return energy(centre(batch.logits) - target_logits[batch.labels]).mean()


# The terms besides λ's, by the setting that weighs each. They get the step's `Batch` and the run's `RunInputs`.
TERMS: dict[str, Callable[[Batch, Any], Float[Array, ""]]] = {
    "embed_lam": lambda batch, run: embedding_penalty(batch),
    "readout_lam": lambda batch, run: readout_penalty(batch),
    "target_lam": lambda batch, run: target_penalty(batch, run.target_logits),
}


def canonical_start(params: PyTree, P: Float[Array, "n n"], model: object = None) -> PyTree:
    """E ← P E √(n / dim V*), for the elements' embeddings, the readout and its bias.

    The factor keeps their expected size. A seed that has found no group has no subspace, and keeps its weights.
    """
    n = len(P)
    dimension = jnp.trace(P)

    def inside(table: Float[Array, "tokens *d"]) -> Float[Array, "tokens *d"]:
        elements = jnp.matmul(P, table[:n], precision="highest") * jnp.sqrt(n / dimension)
        return jnp.where(dimension > 0, jnp.concatenate([elements, table[n:]]), table)

    started = {x.name: inside(x.rows(params)).swapaxes(0, x.axis) for x in per_element(model, params)}
    return jax.tree.map_with_path(lambda path, w: jnp.asarray(started.get(full_name(path), w), w.dtype), params)
