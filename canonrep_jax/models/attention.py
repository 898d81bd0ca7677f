"""Causal attention, in the form that is fastest for the length and the device. Only long inputs use matmuls."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from canonrep_jax.models.layers import Activations, Layout, Words, dropout, look_up

FEW_POSITIONS = 4  # up to here, a head's products are too small for a matmul


@jax.custom_vjp
def _sum_within_heads(x: Float[Array, "heads d_head batch"]) -> Float[Array, "heads 1 batch"]:
    """Add slices up. On a CPU, XLA does not vectorize a sum over an outer axis."""
    return reduce(jnp.add, jnp.split(x, x.shape[1], axis=1))


_sum_within_heads.defvjp(lambda x: (_sum_within_heads.fun(x), x), lambda x, g: (jnp.broadcast_to(g, x.shape),))


@jax.custom_vjp
def _spread_within_heads(x: Float[Array, "heads 1 batch"], like: Float[Array, "heads d_head batch"]) -> Array:
    """Broadcast, with the fast sum as the gradient."""
    return jnp.broadcast_to(x, like.shape)


_spread_within_heads.defvjp(
    lambda x, like: (_spread_within_heads.fun(x, like), None), lambda _, g: (_sum_within_heads(g), None)
)


def _by_pairs(
    q: Activations, k: Activations, v: Activations, words: Words, heads: int, batch: int, rate: float
) -> Activations:
    """Attend on a CPU, with a product of [heads, d_head, batch] for each causal pair of positions."""
    queries, keys, values = (jnp.split(x.reshape(heads, -1, x.shape[1]), x.shape[1] // batch, -1) for x in (q, k, v))
    positions = range(len(keys) - len(queries), len(keys))
    hidden = jnp.full((heads, batch), -jnp.inf)
    scores = [
        jnp.stack([_sum_within_heads(query * key)[:, 0] if j <= i else hidden for j, key in enumerate(keys)])
        for i, query in zip(positions, queries, strict=True)
    ]
    weights = jax.nn.softmax(jnp.stack(scores) / math.sqrt(len(q) // heads), axis=1)  # [query, key, head, batch]
    by_pair = jnp.unstack(dropout(weights, words, rate, order=(0, 1, 2, 3)).reshape(-1, heads, 1, batch))

    def weighted(row: int, j: int) -> Array:
        return _spread_within_heads(by_pair[row * len(keys) + j], values[j]) * values[j]

    mixed = [reduce(jnp.add, (weighted(row, j) for j in range(i + 1))) for row, i in enumerate(positions)]
    return jnp.concatenate(mixed, axis=-1).reshape(q.shape)


def _broadcast(
    q: Activations, k: Activations, v: Activations, words: Words, heads: int, batch: int, rate: float
) -> Activations:
    """Attend on a GPU, as one broadcast product and a sum, which is one kernel."""
    d_head = q.shape[1] // heads
    queries, keys, values = (x.reshape(-1, batch, heads, d_head).astype(jnp.float32) for x in (q, k, v))
    scores = (queries[:, None] * keys[None]).sum(axis=-1) / math.sqrt(d_head)  # [query, key, batch, head]
    visible = jnp.tri(len(queries), len(keys), len(keys) - len(queries), dtype=bool)[:, :, None, None]
    weights = dropout(jax.nn.softmax(jnp.where(visible, scores, -jnp.inf), axis=1), words, rate, order=(0, 1, 3, 2))
    return (weights[..., None] * values[None]).sum(axis=1).reshape(q.shape).astype(q.dtype)


def _by_matrices(
    layout: Layout, q: Activations, k: Activations, v: Activations, words: Words, heads: int, batch: int, rate: float
) -> Activations:
    """Attend by two matmuls for each input and head, in a program of one size for any length."""

    def by_head(x: Activations) -> Array:
        """Rearrange to [batch, head, position, d_head]."""
        return layout.by_token(x).reshape(-1, batch, heads, d_head).transpose(1, 2, 0, 3)

    d_head = q.shape[layout.feature_axis] // heads
    queries, keys, values = by_head(q), by_head(k), by_head(v)
    einsum = partial(jnp.einsum, precision="highest", preferred_element_type=jnp.float32)
    scores = einsum("bhqe,bhke->bhqk", queries, keys) / math.sqrt(d_head)
    num_queries, num_keys = scores.shape[2:]
    visible = jnp.tri(num_queries, num_keys, num_keys - num_queries, dtype=bool)[None, None]
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    weights = dropout(weights, words, rate, order=(2, 3, 1, 0))
    mixed = einsum("bhqk,bhke->bhqe", weights.astype(q.dtype), values)
    by_token = mixed.transpose(2, 0, 1, 3).reshape(num_queries * batch, -1)
    return jnp.moveaxis(by_token, 0, layout.token_axis).astype(q.dtype)


def causal_attention(
    layout: Layout, q: Activations, k: Activations, v: Activations, words: Words, heads: int, batch: int, rate: float
) -> Activations:
    """Attend from the last positions, one for each query, with dropout on the weights."""
    if k.shape[layout.token_axis] > FEW_POSITIONS * batch:
        return _by_matrices(layout, q, k, v, words, heads, batch, rate)
    return (_broadcast if layout.device == "gpu" else _by_pairs)(q, k, v, words, heads, batch, rate)


def attention_by_token(
    layout: Layout, q: Activations, k: Activations, v: Activations, operands: Int[Array, "2 batch"], n: int, heads: int
) -> Activations:
    """Attend from "=" in a first block, given each element as a, each as b, and the signs, of which "=" is the last.

    The query is the same for every pair, so a token's score and its value are worked out once, and looked up.
    """
    queries, keys, values = (layout.by_token(x).astype(jnp.float32) for x in (q, k, v))
    by_head = (len(keys), heads, -1)
    scores = (queries[-1:] * keys).reshape(by_head).sum(axis=-1) / math.sqrt(keys.shape[1] // heads)
    table = jnp.hstack([scores, values])
    by_row = Layout("gpu", "float32")  # whole rows are quick to copy on a CPU too
    a, b = look_up(table[:n], operands[0], by_row), look_up(table[n : 2 * n], operands[1], by_row)
    a, b, signs = (jnp.moveaxis(x, 0, layout.token_axis) for x in (a, b, table[2 * n :]))
    seen = [a, b, *jnp.split(signs, len(table) - 2 * n, layout.token_axis)]
    own_scores, own_values = zip(*(jnp.split(x, [heads], layout.feature_axis) for x in seen), strict=True)

    largest = jax.lax.stop_gradient(reduce(jnp.maximum, own_scores))
    weights = [jnp.exp(score - largest) for score in own_scores]
    total = reduce(jnp.add, weights)
    by_feature = (jnp.repeat(each / total, keys.shape[1] // heads, layout.feature_axis) for each in weights)
    return reduce(jnp.add, map(jnp.multiply, by_feature, own_values)).astype(q.dtype)
