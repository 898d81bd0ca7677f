"""A user's metric is either the same however the pairs are chunked, or refused."""

import jax
import jax.numpy as jnp
import optax
import pytest

from canonrep_jax import Batch, CanonrepError
from canonrep_jax.tasks.examples import Form
from canonrep_jax.training.custom import inspect_metrics


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, "float32")


FIELDS = dict.fromkeys(["logits", "projected", "deviation"], floats(16, 12)) | {
    "tokens": jax.ShapeDtypeStruct((16, 4), "int32"),
    "labels": jax.ShapeDtypeStruct((16,), "int32"),
    "position": jax.ShapeDtypeStruct((16,), "int32"),
    "projector": floats(12, 12),
    "features": floats(16, 16),
    "readout": floats(12, 16),
    "embedding": None,
    "params": {"w": floats(16, 16)},
}
COMBINED = {
    "mean": lambda b: (b.logits.argmax(axis=1) == b.labels).mean(),
    "max": lambda b: b.logits.max(),
    "norm": lambda b: jnp.linalg.norm(b.features) / jnp.linalg.norm(b.params["w"]),
    "first": lambda b: b.tokens[0, 0],
    "centred": lambda b: b.logits[:, 0] - b.logits[:, 0].mean(),
    "centred_in_jit": lambda b: jax.jit(lambda x: x - x.mean())(b.logits[:, 0]),
    "accuracy_for_each": lambda b: jnp.full(len(b.labels), (b.logits.argmax(axis=1) == b.labels).mean()),
    "all_right": lambda b: jnp.full(len(b.labels), (b.logits.argmax(axis=1) == b.labels).all()),
    "of_the_largest": lambda b: b.labels / b.labels.max(),
    "tiny": lambda b: 1e-8 * (b.logits[:, 0] - b.logits[:, 0].mean()),
    "by_operator": lambda b: jnp.where(b.tokens[:, 1] == 12, b.logits.mean(), 0),
    "rank": lambda b: b.logits[:, 0].argsort(),
    "running": lambda b: b.logits[:, 0].cumsum(),
    "nearest": lambda b: (b.features @ b.features.T).max(axis=1),
}
SEPARATE = {
    "indexed": lambda b: b.logits[jnp.arange(len(b.labels)), b.labels],
    "loss": lambda b: optax.softmax_cross_entropy_with_integer_labels(b.logits, b.labels),
    "gap": lambda b: jnp.sort(b.logits, axis=1)[:, -1] - jax.lax.top_k(b.logits, 2)[0][:, 1],
    "cosine": lambda b: jnp.einsum("bn,bn->b", b.logits, b.features @ b.readout.T),
    "mapped": lambda b: jax.vmap(jnp.median)(b.logits) + jax.lax.map(jnp.linalg.norm, b.deviation),
    "weights": lambda b: jnp.linalg.norm(b.params["w"]) + b.readout.max(),
    "one_hot": lambda b: (b.logits * jnp.eye(12)[b.labels]).sum(axis=1),
    "in_blocks": lambda b: jax.lax.map(jnp.linalg.norm, b.deviation, batch_size=4),
    "looped": lambda b: jax.vmap(lambda z: jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, z.max()))(b.logits),
    "noisy": lambda b: (b.logits + jax.random.normal(jax.random.key(0), b.logits.shape)).argmax(axis=1) == b.labels,
    "constant": lambda b: 1.0,
}


def inspected(functions):
    return inspect_metrics(
        lambda fields: {name: f(Batch(**fields)) for name, f in functions.items()}, FIELDS, Form.of_table(12)
    )


def test_values_of_one_pair_or_of_the_weights_pass():
    assert inspected(SEPARATE).keys() == {f"metric {name}" for name in SEPARATE}


@pytest.mark.parametrize("name", COMBINED)
def test_a_value_that_combines_pairs_is_named(name):
    with pytest.raises(CanonrepError, match=f"^metrics: {name} combines the pairs.*custom_val_{name}"):
        inspected(SEPARATE | {name: COMBINED[name]})
