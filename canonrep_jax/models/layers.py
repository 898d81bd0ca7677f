"""The transformer's layers, for activations in either device's layout.

Activations are matrices over features and tokens, and the tokens are ordered by position and then by example. A CPU
wants [features, tokens]: a linear layer's three products (output, input gradient, weight gradient) then all take XLA's
fast kernel. A GPU wants [tokens, features], so that each token's sums run along memory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

Weight = Float[Array, "outputs inputs"]
PerFeature = Float[Array, " features"]
Activations = Float[Array, "_ _"]  # features and tokens, in the layout's order
Words = UInt32[Array, "2"]  # the randomness of one dropout site
Statistics = tuple[Activations, Activations, Activations, PerFeature]  # x, mean, 1 / s.d., scale

NORM_EPSILON = 1e-5
OUTPUTS = "outputs"  # the collection in which linear layers show their outputs, before any activation or dropout
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "quadratic": jnp.square,
}


@dataclass(frozen=True)
class Layout:
    """How activations lie in memory. The weights and the dropout masks do not depend on it."""

    device: str  # "cpu" or "gpu"
    dtype: str  # of the products' operands
    plain: bool = False  # LayerNorm's gradient is left to JAX, which then has its forward mode too

    @property
    def feature_axis(self) -> int:
        return int(self.device == "gpu")

    @property
    def token_axis(self) -> int:
        return 1 - self.feature_axis

    @property
    def storage(self) -> str:
        """The dtype between layers. A GPU's time goes into moving memory, and a CPU's would go into converting."""
        return self.dtype if self.device == "gpu" else "float32"

    def per_feature(self, vector: PerFeature) -> Activations:
        return jnp.expand_dims(vector, self.token_axis)

    def last(self, x: Activations, tokens: int) -> Activations:
        return jax.lax.slice_in_dim(x, -tokens, None, axis=self.token_axis)

    def tile(self, x: Activations, copies: int) -> Activations:
        return jnp.tile(x, (copies, 1) if self.token_axis == 0 else (1, copies))

    def by_token(self, x: Activations) -> Float[Array, "tokens features"]:
        return jnp.moveaxis(x, self.token_axis, 0)

    def dropout(self, x: Activations, words: Words, rate: float) -> Activations:
        return dropout(x, words, rate, order=(self.feature_axis, self.token_axis))


def _dot(a: Array, b: Array, axes: tuple[int, int], dtype: str, result: str) -> Array:
    precision = jax.lax.Precision.HIGHEST if dtype == "float32" else jax.lax.Precision.DEFAULT
    contraction = (((axes[0],), (axes[1],)), ((), ()))
    return jax.lax.dot_general(a.astype(dtype), b.astype(dtype), contraction, precision, jnp.dtype(result))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(w: Weight, x: Activations, layout: Layout) -> Activations:
    """Multiply each token by w, with operands in the layout's dtype and sums in float32."""
    if layout.device == "gpu":
        return _dot(x, w, (1, 1), layout.dtype, layout.storage)
    return _dot(w, x, (1, 0), layout.dtype, layout.storage)


def _stored(x: Array) -> Array:
    """Make XLA store an array row by row, and not keep it as a transposed view."""
    return jax.lax.optimization_barrier(x.reshape(-1)).reshape(x.shape)


def _product_forward(w: Weight, x: Activations, layout: Layout) -> tuple[Activations, tuple[Weight, Activations]]:
    return product.fun(w, x, layout), (w, x.astype(layout.dtype))


def _product_backward(layout: Layout, saved: tuple[Weight, Activations], g: Activations) -> tuple[Weight, Activations]:
    w, x = saved
    dw = _dot(g, x, (layout.token_axis, layout.token_axis), layout.dtype, "float32")
    if layout.device == "gpu":
        return dw, _dot(g, w, (1, 0), layout.dtype, layout.storage)
    dx = _dot(_stored(w.T), g, (1, 0), layout.dtype, layout.storage)  # a view of wᵀ would miss the CPU's fast kernel
    # XLA would merge a later transpose into this product, and has no kernel at all for that in bfloat16.
    return dw, _stored(dx) if layout.dtype == "bfloat16" else dx


product.defvjp(_product_forward, _product_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def look_up(table: Float[Array, "vocabulary d"], tokens: Int[Array, " tokens"], layout: Layout) -> Activations:
    """Take each token's row. The gradient is a product, since a GPU's scatter is not deterministic."""
    return jnp.take(jnp.moveaxis(table, 0, layout.token_axis), tokens, layout.token_axis, mode="clip")


def _look_up_backward(layout: Layout, saved: tuple[Array, Array], g: Activations) -> tuple[Array, None]:
    table, tokens = saved
    one_hot = jax.nn.one_hot(tokens, len(table), dtype=layout.storage, axis=layout.feature_axis)
    return _dot(one_hot, g, (layout.token_axis, layout.token_axis), layout.storage, "float32"), None


look_up.defvjp(lambda table, tokens, layout: (look_up.fun(table, tokens, layout), (table, tokens)), _look_up_backward)


def fan_in_uniform(inputs: int) -> Callable[..., Array]:
    """Return PyTorch's initializer for a linear layer: uniform in ±1/√inputs."""
    bound = 1 / math.sqrt(inputs)
    return partial(jax.random.uniform, dtype=jnp.float32, minval=-bound, maxval=bound)


class Linear(nn.Module):
    """A weight and a bias, for `linear`."""

    inputs: int
    outputs: int

    def setup(self) -> None:
        uniform = fan_in_uniform(self.inputs)
        self.weight = self.param("weight", uniform, (self.outputs, self.inputs))
        self.bias = self.param("bias", uniform, (self.outputs,))


class NormalLinear(Linear):
    """A layer whose weight starts normal, and whose bias starts at zero or stays there."""

    std: float
    has_bias: bool

    def setup(self) -> None:
        self.weight = self.param("weight", nn.initializers.normal(self.std), (self.outputs, self.inputs))
        zeros = jnp.zeros(self.outputs, jnp.float32)
        self.bias = self.param("bias", lambda _: zeros) if self.has_bias else zeros


def linear(
    layout: Layout, x: Activations, *layers: Linear, then: Callable[[Activations], Activations] | None = None
) -> list[Activations]:
    """Apply several layers as one product, and pass their outputs through `then` in float32.

    The backward pass keeps only the product, and computes `then` again. That is cheaper than storing its parts, such as
    a GELU's tanh and a dropout mask.
    """

    def finish(y: Activations, bias: PerFeature) -> Activations:
        y = (y + layout.per_feature(bias)).astype(layout.storage)  # so that its gradient is stored as that too
        return then(y.astype(jnp.float32)).astype(layout.storage) if then else y

    y = product(jnp.concatenate([layer.weight for layer in layers]), x, layout)
    for layer, part in zip(layers, jnp.split(y, len(layers), layout.feature_axis), strict=True):
        if layer.is_mutable_collection(OUTPUTS) and not layer.is_initializing():
            layer.sow(OUTPUTS, "output", part + layout.per_feature(layer.bias))
    y = (jax.checkpoint(finish) if then else finish)(y, jnp.concatenate([layer.bias for layer in layers]))
    return jnp.split(y, len(layers), layout.feature_axis)


def _norm_forward(
    x: Activations, scale: PerFeature, bias: PerFeature, layout: Layout
) -> tuple[Activations, Statistics]:
    average = partial(jnp.mean, axis=layout.feature_axis, keepdims=True)
    exact = x.astype(jnp.float32)
    mean = average(exact)
    inverse_sd = jax.lax.rsqrt(jnp.maximum(average(jnp.square(exact)) - jnp.square(mean), 0) + NORM_EPSILON)
    y = (exact - mean) * inverse_sd * layout.per_feature(scale) + layout.per_feature(bias)
    return y.astype(x.dtype), (x, mean, inverse_sd, scale)


def _norm_backward(layout: Layout, saved: Statistics, g: Activations) -> tuple[Activations, PerFeature, PerFeature]:
    x, mean, inverse_sd, scale = saved
    average = partial(jnp.mean, axis=layout.feature_axis, keepdims=True)
    unit = (x - mean) * inverse_sd
    h = g * layout.per_feature(scale)
    dx = inverse_sd * (h - average(h) - unit * average(h * unit))
    total = partial(jnp.sum, axis=layout.token_axis, dtype=jnp.float32)
    return dx.astype(x.dtype), total((g * unit).astype(g.dtype)), total(g)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(x: Activations, scale: PerFeature, bias: PerFeature, layout: Layout) -> Activations:
    """Normalize in float32. The gradient is written out, so that it keeps no float32 copy of x."""
    return _norm_forward(x, scale, bias, layout)[0]


layer_norm.defvjp(_norm_forward, _norm_backward)


class LayerNorm(nn.Module):
    layout: Layout

    @nn.compact
    def __call__(self, x: Activations) -> Activations:
        shape = (x.shape[self.layout.feature_axis],)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        norm = layer_norm.fun if self.layout.plain else layer_norm
        return norm(x, scale, bias, self.layout)


class RMSNorm(nn.Module):
    layout: Layout

    @nn.compact
    def __call__(self, x: Activations) -> Activations:
        axis, exact = self.layout.feature_axis, x.astype(jnp.float32)
        scale = self.layout.per_feature(self.param("scale", nn.initializers.ones, (x.shape[axis],)))
        inverse_rms = jax.lax.rsqrt(jnp.square(exact).mean(axis, keepdims=True) + NORM_EPSILON)
        return (exact * inverse_rms * scale).astype(x.dtype)


def normalize(x: Activations, normalization: str, layout: Layout, name: str) -> Activations:
    """Apply a normalization. The calling module gets its weights under `name`."""
    if normalization == "none":
        return x
    return (LayerNorm if normalization == "layernorm" else RMSNorm)(layout, name=name)(x)


def dropout_mask(words: Words, shape: tuple[int, ...], rate: float, order: tuple[int, ...]) -> Bool[Array, "..."]:
    """Mark the elements to keep: those whose index, hashed with two words, is at least rate · 2³².

    The index counts along the axes in `order`, the slowest first, so the mask does not depend on how they lie in
    memory. Three rounds of multiply and shift fuse into the surrounding arithmetic, and cost a fraction of threefry.
    """
    x, stride = words[0], 1
    for axis in reversed(order):
        x += jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(stride)
        stride *= shape[axis]
    x = x * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 15) ^ words[1]) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x >= np.uint32(rate * 2**32)


def dropout(x: Float[Array, "*shape"], words: Words, rate: float, order: tuple[int, ...]) -> Float[Array, "*shape"]:
    if not rate:
        return x
    return x * jnp.where(dropout_mask(words, x.shape, rate, order), np.float32(1 / (1 - rate)), 0)
