"""The MLPs of Gromov (2023) and of Chughtai et al. (2023): one hidden layer on a and b, and no biases.

The hidden layer's input is a sum of one vector for a and one for b. These are worked out per element, and looked up.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from canonrep_jax.measure.deviation import exact_matmul
from canonrep_jax.models.hooks import FEATURES, NEURONS, Hook, no_hook
from canonrep_jax.models.layers import ACTIVATIONS, Layout, look_up, normalize
from canonrep_jax.models.transformer import dropout_words

PerElement = Float[Array, "n _"]


class MLP(nn.Module):
    """It sows its hidden layer as the `features`, and its left and right embeddings side by side as the `embedding`."""

    num_classes: int
    d_ff: int
    dropout: float
    embed_std: float
    activation: str
    normalization: str
    layout: str = "cpu"  # or "gpu"; or "plain", for analysis, with no hand-written gradient

    def embeddings(self, width: int) -> tuple[PerElement, PerElement]:
        initial, shape = nn.initializers.normal(self.embed_std), (self.num_classes, width)
        left, right = self.param("left", initial, shape), self.param("right", initial, shape)
        self.sow("intermediates", "embedding", jnp.concatenate([left, right], axis=1))
        return left, right

    def logits(
        self, left: PerElement, right: PerElement, readout_std: float, tokens: Array, train: bool, hook: Hook
    ) -> Float[Array, "batch n"]:
        by_token = Layout("gpu", "float32", plain=self.layout == "plain")  # a row for each input suits a CPU too
        rate = self.dropout if train else 0.0

        def rows(table: PerElement, index: Array) -> Array:
            """Adding the gradient's rows up is deterministic on a CPU, and cheaper than `look_up`'s product."""
            if self.layout == "gpu":
                return look_up(table, index, by_token)
            return table.at[index].get(mode="promise_in_bounds")

        x = ACTIVATIONS[self.activation](rows(left, tokens[:, 0]) + rows(right, tokens[:, 2]))
        x = hook((NEURONS, 0), x[:, None, :, None])[:, 0, :, 0]
        x = by_token.dropout(x, dropout_words(self, 1, rate)[0], rate)
        readout = self.param("readout", nn.initializers.normal(readout_std), (self.num_classes, self.d_ff))
        features = hook((FEATURES, 0), normalize(x, self.normalization, by_token, "final_norm"))
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", readout)
        return exact_matmul(features, readout.T)


class GromovMLP(MLP):
    """Two layers on the one-hot vectors of a and b. The first layer's two halves are the embeddings."""

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch 4"], train: bool, hook: Hook = no_hook) -> Float[Array, "batch n"]:
        return self.logits(*self.embeddings(self.d_ff), self.embed_std, tokens, train, hook)


class ChughtaiMLP(MLP):
    """A left and a right embedding, joined and passed through a linear layer."""

    d_model: int = 256

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch 4"], train: bool, hook: Hook = no_hook) -> Float[Array, "batch n"]:
        d, (left, right) = self.d_model, self.embeddings(self.d_model)
        hidden = self.param("hidden", nn.initializers.normal(1 / math.sqrt(2 * d)), (self.d_ff, 2 * d))
        left, right = exact_matmul(left, hidden[:, :d].T), exact_matmul(right, hidden[:, d:].T)
        return self.logits(left, right, 1 / math.sqrt(self.d_ff), tokens, train, hook)
