"""The networks of the Boolean experiments. Each takes points [batch, d] of ±1, and gives a number for each."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from canonrep_jax.models.layers import fan_in_uniform

Inputs = Float[Array, "batch d"]
Outputs = Float[Array, " batch"]
SIGMOID_SHIFT = 0.5  # so that no derivative is zero at 0


def characters(x: Inputs, monomials: Bool[Array | np.ndarray, "terms d"]) -> Float[Array, "batch terms"]:
    """Compute χ_S(x), which is -1 where an odd number of the coordinates in S are."""
    return 1 - 2 * (((1 - x) / 2 @ monomials.T.astype(jnp.float32)) % 2)


class TwoLayer(nn.Module):
    """Σ a σ(w·x + b) over the width m, divided by m for feature learning or by √m for the lazy regime."""

    width: int
    lazy: bool = False
    sigmoid: bool = False  # shifted and with no bias, as in the dimension-free dynamics; or else ReLU

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        d, m = x.shape[1], self.width
        h = x @ self.param("w", nn.initializers.normal(d**-0.5), (d, m))
        if self.sigmoid:
            h = jax.nn.sigmoid(h - SIGMOID_SHIFT)
        else:
            h = jax.nn.relu(h + self.param("b", fan_in_uniform(1), (m,))[None])
        return h @ self.param("a", fan_in_uniform(1), (m,)) / (math.sqrt(m) if self.lazy else m)


class RandomFeatures(nn.Module):
    """Frozen ReLUs with weights and biases from N(0, 1/d), and a readout that starts at zero."""

    width: int

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        d, m = x.shape[1], self.width
        frozen = jax.lax.stop_gradient(self.param("frozen", nn.initializers.normal(d**-0.5), (d + 1, m)))
        return jax.nn.relu(x @ frozen[:d] + frozen[d:]) @ self.param("a", nn.initializers.zeros, (m,)) / math.sqrt(m)


def dense(outputs: int, x: Array) -> Array:
    """Apply a dense layer with PyTorch's initial weights, as in the published experiments."""

    def uniform(key: Array, shape: Sequence[int], dtype: object = None) -> Array:
        return fan_in_uniform(x.shape[-1])(key, shape)

    return nn.Dense(outputs, kernel_init=uniform, bias_init=uniform)(x)


class MLP(nn.Module):
    """ReLU layers in the published proportions: a width of 512 gives 512, 1024, 512 and 64."""

    width: int

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        for size in (self.width, 2 * self.width, self.width, 64):
            x = jax.nn.relu(dense(size, x))
        return dense(1, x)[:, 0]


class Transformer(nn.Module):
    """A pre-norm encoder of two blocks, with a token for each bit. It is read at a class token."""

    width: int
    heads: int = 8  # with one, the fifteen terms of f3 are not learned

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        embedding = self.param("embedding", nn.initializers.normal(1), (3, self.width))  # of 1, -1 and the class token
        tokens = jnp.pad(x < 0, ((0, 0), (1, 0))).astype(int).at[:, 0].set(2)
        h = jax.nn.one_hot(tokens, 3) @ embedding
        h += self.param("positions", nn.initializers.normal(1), (1, *h.shape[1:]))
        size = math.ceil(self.width / self.heads)
        for kept in (slice(None), slice(1)):  # nothing reads the last block's other positions
            normed, h = nn.LayerNorm()(h), h[:, kept]
            projected = (dense(self.heads * size, each) for each in (normed[:, kept], normed, normed))
            q, k, v = (each.reshape(len(x), -1, self.heads, size) for each in projected)
            h += dense(self.width, nn.dot_product_attention(q, k, v).reshape(*h.shape[:2], -1))
            h += dense(self.width, jax.nn.gelu(dense(self.width, nn.LayerNorm()(h))))
        return dense(1, nn.LayerNorm()(h[:, 0]))[:, 0]


def up_to_degree(d: int, degree: int) -> list[tuple[int, ...]]:
    return [S for k in range(degree + 1) for S in itertools.combinations(range(d), k)]


class Monomials(nn.Module):
    """The polynomials up to a degree, from zero."""

    degree: int

    @nn.compact
    def __call__(self, x: Inputs) -> Outputs:
        masks = np.array([np.isin(np.arange(x.shape[1]), S) for S in up_to_degree(x.shape[1], self.degree)])
        return characters(x, jnp.asarray(masks)) @ self.param("coefficients", nn.initializers.zeros, (len(masks),))


MODELS: dict[str, Callable[[int], nn.Module]] = {
    "mean_field": TwoLayer,
    "mean_field_sigmoid": partial(TwoLayer, sigmoid=True),
    "lazy": partial(TwoLayer, lazy=True),
    "random_features": RandomFeatures,
    "mlp": MLP,
    "transformer": Transformer,
    "monomials": Monomials,
}
