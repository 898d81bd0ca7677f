"""The optimizer of Appendix C."""

import jax.numpy as jnp
import optax
from jaxtyping import ArrayLike

WARMUP_STEPS = 50
MAX_GRADIENT_NORM = 1.0
ADAM = {"b1": 0.9, "b2": 0.98, "eps": 1e-6}


def paper_optimizer(learning_rate: ArrayLike, weight_decay: ArrayLike) -> optax.GradientTransformation:
    """Clipping, then AdamW on all parameters, at a constant rate after a linear warm-up from zero."""

    def schedule(step: ArrayLike) -> ArrayLike:
        return learning_rate * jnp.minimum(step / WARMUP_STEPS, 1)

    optimizer = optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM),
        optax.adamw(schedule, weight_decay=weight_decay, **ADAM),
    )
    return optax.flatten(optimizer)  # one vector needs a few kernels, where each array would need its own
