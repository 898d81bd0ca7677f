"""Linear, LayerNorm, dropout and attention for activations laid out as [features, tokens].

With features first, a linear layer's three products (output, input gradient, weight gradient) all take
XLA's fast CPU kernel. In the usual layout the weight gradient xᵀg misses it, and runs at half the rate or less.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

Weight = Float[Array, "outputs inputs"]
Inputs = Float[Array, "inputs tokens"]
Outputs = Float[Array, "outputs tokens"]
Heads = Float[Array, "heads d_head batch"]  # at one position


def _dot(a: Float[Array, "i j"], b: Float[Array, "_ _"], b_axis: int, dtype: str) -> Float[Array, "i k"]:
    precision = jax.lax.Precision.HIGHEST if dtype == "float32" else None
    contraction = (((1,), (b_axis,)), ((), ()))
    return jax.lax.dot_general(a.astype(dtype), b.astype(dtype), contraction, precision, jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(w: Weight, x: Inputs, dtype: str) -> Outputs:
    """w @ x. The operands are rounded to `dtype` and the sums are float32, in the backward pass too."""
    return _dot(w, x, 0, dtype)


def _product_forward(w: Weight, x: Inputs, dtype: str) -> tuple[Outputs, tuple[Weight, Inputs]]:
    return _dot(w, x, 0, dtype), (w, x.astype(dtype))


def _product_backward(dtype: str, saved: tuple[Weight, Inputs], g: Outputs) -> tuple[Weight, Inputs]:
    w, x = saved
    # Flattening behind a barrier makes XLA store wᵀ. Left as a view, it would miss the fast kernel.
    w_transposed = jax.lax.optimization_barrier(w.T.reshape(-1)).reshape(w.T.shape)
    return _dot(g, x, 1, dtype), _dot(w_transposed, g, 0, dtype)


product.defvjp(_product_forward, _product_backward)


def fan_in_uniform(inputs: int) -> Callable[..., Array]:
    """PyTorch's initializer for a linear layer's weight and bias: uniform in ±1/√inputs."""
    bound = 1 / math.sqrt(inputs)
    return partial(jax.random.uniform, dtype=jnp.float32, minval=-bound, maxval=bound)


class Linear(nn.Module):
    outputs: int
    dtype: str

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        uniform = fan_in_uniform(len(x))
        weight = self.param("weight", uniform, (self.outputs, len(x)))
        bias = self.param("bias", uniform, (self.outputs,))
        return product(weight, x, self.dtype) + bias[:, None]


def layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, reduction_axes=0, feature_axes=0, name=name)


def dropout_mask(words: UInt32[Array, "2"], shape: tuple[int, ...], rate: float) -> Array:
    """True where an element is kept: a hash of its index and two random words is at least rate · 2³².

    Three rounds of multiply and shift fuse into the surrounding arithmetic, and cost a fraction of threefry.
    """
    x = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    x = (x + words[0]) * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 15) ^ words[1]) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x >= np.uint32(rate * 2**32)


def dropout(x: Float[Array, "*shape"], words: UInt32[Array, "2"], rate: float) -> Float[Array, "*shape"]:
    return jnp.where(dropout_mask(words, x.shape, rate), x * (1 / (1 - rate)), 0) if rate else x


def causal_attention(
    queries: list[Heads], keys: list[Heads], values: list[Heads], words: UInt32[Array, "2"], rate: float
) -> list[Heads]:
    """Attention for the last positions, as many as there are queries, with dropout on its weights.

    With four positions, products written out pair by pair beat a batch of 4 × 4 matmuls and their transposes.
    """
    heads, d_head, batch = queries[0].shape
    positions = range(len(keys) - len(queries), len(keys))
    hidden = jnp.full((heads, batch), -jnp.inf)
    scores = [
        jnp.stack([(q * k).sum(axis=1) if j <= i else hidden for j, k in enumerate(keys)])
        for i, q in zip(positions, queries, strict=True)
    ]
    weights = dropout(jax.nn.softmax(jnp.stack(scores) / math.sqrt(d_head), axis=1), words, rate)
    by_pair = jnp.unstack(weights.reshape(-1, heads, 1, batch))
    return [
        reduce(jnp.add, (by_pair[row * len(keys) + j] * values[j] for j in range(i + 1)))
        for row, i in enumerate(positions)
    ]
