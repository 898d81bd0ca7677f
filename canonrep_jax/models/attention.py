"""Causal attention, in the form that is fastest for the length and the device. Only long inputs use matmuls."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from canonrep_jax.models.layers import Activations, Layout, Words, dropout, look_up

FEW_POSITIONS = 4  # up to here, a head's products are too small for a matmul


def _by_pairs(
    q: Activations, k: Activations, v: Activations, words: Words, heads: int, batch: int, rate: float
) -> Activations:
    """Attend on a CPU, with a product of [heads, d_head, batch] for each causal pair of positions."""
    queries, keys, values = (jnp.split(x.reshape(heads, -1, x.shape[1]), x.shape[1] // batch, -1) for x in (q, k, v))
    positions = range(len(keys) - len(queries), len(keys))
    hidden = jnp.full((heads, batch), -jnp.inf)
    scores = [
        jnp.stack([(query * key).sum(axis=1) if j <= i else hidden for j, key in enumerate(keys)])
        for i, query in zip(positions, queries, strict=True)
    ]
    weights = jax.nn.softmax(jnp.stack(scores) / math.sqrt(len(q) // heads), axis=1)  # [query, key, head, batch]
    by_pair = jnp.unstack(dropout(weights, words, rate, order=(0, 1, 2, 3)).reshape(-1, heads, 1, batch))
    mixed = [
        reduce(jnp.add, (by_pair[row * len(keys) + j] * values[j] for j in range(i + 1)))
        for row, i in enumerate(positions)
    ]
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
    layout: Layout, q: Activations, k: Activations, v: Activations, operands: Int[Array, "2 batch"], heads: int
) -> Activations:
    """Attend from "=" in a first block, given 2n + 1 tokens: each element as a, each as b, and "=".

    The query is the same for every pair, so a token's score and its value are worked out once, and looked up.
    """
    queries, keys, values = (layout.by_token(x).astype(jnp.float32) for x in (q, k, v))
    n, d_head = len(keys) // 2, keys.shape[1] // heads
    scores = (queries[-1:] * keys).reshape(len(keys), heads, d_head).sum(axis=-1) / math.sqrt(d_head)

    def at_each_position(table: Array) -> list[Activations]:
        a, b = look_up(table[:n], operands[0], layout), look_up(table[n:-1], operands[1], layout)
        return [a, b, jnp.broadcast_to(layout.per_feature(table[-1]), a.shape)]

    weights = jax.nn.softmax(jnp.stack(at_each_position(scores)), axis=0)
    by_feature = (jnp.repeat(each, d_head, layout.feature_axis) for each in weights)
    return reduce(jnp.add, map(jnp.multiply, by_feature, at_each_position(values))).astype(q.dtype)
