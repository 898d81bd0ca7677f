"""The transformer of Nanda et al. (2023): the tokens a, b, =, no biases in attention, and normal initial weights."""

import math
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from canonrep_jax.models.layers import Layout, Linear, NormalLinear, look_up
from canonrep_jax.models.transformer import SITES_PER_BLOCK, Block, Prefixes, Transformer, dropout_words


class NandaBlock(Block):
    def layer(self, name: str, inputs: int, outputs: int, d_model: int) -> Linear:
        return NormalLinear(inputs, outputs, std=1 / math.sqrt(d_model), has_bias=name.startswith("mlp"), name=name)


class NandaTransformer(Transformer):
    """It is given a, op, b, = like every model, and drops op. Its own number for "=" is n."""

    block: ClassVar[type[Block]] = NandaBlock
    length: ClassVar[int] = 3

    @property
    def before_b(self) -> int:
        """A single block already computes each token once, and gains nothing from prefixes."""
        return 0 if self.num_layers == 1 else 1

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch 4"], train: bool, prefixes: Prefixes | None = None
    ) -> Float[Array, "batch n"]:
        n, d, layout, batch = self.num_classes, self.d_model, Layout(self.layout, self.dtype), len(tokens)
        rate = self.dropout if train else 0.0
        words = dropout_words(self, 1 + SITES_PER_BLOCK * self.num_layers, rate)

        normal = nn.initializers.normal
        embedding = self.param("embedding", normal(self.embed_std), (n + 1, d), jnp.float32)
        positions = self.param("positions", normal(1 / math.sqrt(d)), (self.length, d), jnp.float32)
        readout = embedding[:n] if self.tied else self.param("readout", normal(1 / math.sqrt(n + 1)), (n, d))
        self.sow("intermediates", "embedding", embedding[:n])

        as_a, as_b, equals = (
            embedding[:n] + positions[:1],
            embedding[:n] + positions[1:2],
            embedding[n:] + positions[2:],
        )
        operands = tokens[:, ::2].T
        if self.prune and self.num_layers == 1 and not rate:  # until attention, nothing then depends on the pair
            x = jnp.moveaxis(jnp.concatenate([as_a, as_b, equals]), 0, layout.token_axis).astype(layout.storage)
            return self.through_blocks(x, readout, words[1:], rate, batch, operands=operands)

        rows = ((as_a, operands[0]), (as_b, operands[1]), (equals, jnp.zeros(batch, tokens.dtype)))
        first = self.before_b if prefixes else 0
        x = jnp.concatenate([look_up(table, index, layout) for table, index in rows[first:]], layout.token_axis)
        x = layout.dropout(x, words[0], rate).astype(layout.storage)
        return self.through_blocks(x, readout, words[1:], rate, batch, prefixes)
