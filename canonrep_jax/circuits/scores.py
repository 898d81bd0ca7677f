"""How an ablation is scored: the loss and the accuracy of what is left of the logits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from canonrep_jax.measure.deviation import Labels, Logits, Values, centre, exact_loss, exact_matmul, is_label

SCORES = ["removed_loss", "removed_acc", "alone_loss", "alone_acc"]
Tie = Float[Values, ""]  # logits that differ by no more than this are equal


def tie_of(whole: Logits) -> Tie:
    """What an ablation leaves may be only the rounding error of the whole model's logits, so those set the scale."""
    return 1e-6 * abs(whole).max()


def scores(logits: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 2"]:
    """Classes that tie for the first place share the credit, so that logits with no information score as chance."""
    first = logits >= logits.max(axis=-1, keepdims=True) - tie
    credit = (first & is_label(logits, labels)).any(axis=-1) / first.sum(axis=-1)
    return jnp.stack([exact_loss(logits, labels), credit], axis=-1)


def removed_and_alone(logits: Logits, component: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 4"]:
    return jnp.concatenate([scores(logits - component, labels, tie), scores(component, labels, tie)], axis=-1)


def summed(by_pair: Float[Array, "batch score"], labels: Labels) -> Float[Array, " score"]:
    """A pair that is left out has the label -1, and does not count."""
    return jnp.where(labels[:, None] >= 0, by_pair, 0).sum(axis=0)


@jax.jit
def of_subspaces(bases: Float[Array, "part n dim"], logits: Logits, labels: Labels) -> Float[Array, "part 4"]:
    """The summed `SCORES` of the logits' component in each of these orthonormal bases."""
    centred = centre(logits)
    tie = tie_of(logits)

    def of_one(basis: Float[Array, "n dim"]) -> Float[Array, " 4"]:
        component = exact_matmul(exact_matmul(centred, basis), basis.T)
        return summed(removed_and_alone(centred, component, labels, tie), labels)

    return jax.lax.map(of_one, bases)
