"""The built-in models for tables besides the paper's transformer, and the setting that chooses any model."""

import dataclasses
import math
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from canonrep_jax.canonical.deviation import exact_matmul
from canonrep_jax.config.settings import MODEL, RunConfig
from canonrep_jax.models.layers import ACTIVATIONS, Layout, Linear, NormalLinear, look_up, normalize
from canonrep_jax.models.recurrent import GRU, LSTM, DeltaProduct, Orthogonal
from canonrep_jax.models.roles import FEATURES, NEURONS, Hook, no_hook
from canonrep_jax.models.transformer import Block, Prefixes, Transformer, dropout_words

PerElement = Float[Array, "n _"]


class MLP(nn.Module):
    """One hidden layer, whose input is the sum of a vector for a and one for b, each looked up.

    It sows that layer as the `features`, and its left and right embeddings side by side as the `embedding`.
    """

    num_classes: int
    d_ff: int
    dropout: float
    embed_std: float
    activation: str
    normalization: str
    layout: str = "cpu"  # or "gpu"; or "plain", for analysis, with no hand-written gradient

    def embeddings(self, width: int) -> tuple[PerElement, PerElement]:
        initial = nn.initializers.normal(self.embed_std)
        left, right = (self.param(name, initial, (self.num_classes, width)) for name in ("left", "right"))
        self.sow("intermediates", "embedding", jnp.concatenate([left, right], axis=1))
        return left, right

    def logits(
        self, left: PerElement, right: PerElement, readout_std: float, tokens: Array, train: bool, hook: Hook
    ) -> Float[Array, "batch n"]:
        by_token = Layout("gpu", "float32", plain=self.layout == "plain")  # a row for each input suits a CPU too
        rate = self.dropout if train else 0.0

        def rows(table: PerElement, index: Array) -> Array:
            """Look rows up. On a CPU a scatter in the gradient is deterministic, and cheaper."""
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
        d = self.d_model
        left, right = self.embeddings(d)
        hidden = self.param("hidden", nn.initializers.normal(1 / math.sqrt(2 * d)), (self.d_ff, 2 * d))
        left, right = exact_matmul(left, hidden[:, :d].T), exact_matmul(right, hidden[:, d:].T)
        return self.logits(left, right, 1 / math.sqrt(self.d_ff), tokens, train, hook)


class NandaBlock(Block):
    def layer(self, name: str, inputs: int, outputs: int, d_model: int) -> Linear:
        return NormalLinear(inputs, outputs, std=1 / math.sqrt(d_model), has_bias=name.startswith("mlp"), name=name)


class NandaTransformer(Transformer):
    """Nanda et al.'s transformer. It drops op from its input, and its token for "=" is n."""

    block: ClassVar[type[Block]] = NandaBlock
    length: ClassVar[int] = 3

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch 4"], train: bool, prefixes: Prefixes | None = None
    ) -> Float[Array, "batch n"]:
        n, d = self.num_classes, self.d_model
        normal = nn.initializers.normal
        embedding = self.param("embedding", normal(self.embed_std), (n + 1, d), jnp.float32)
        positions = self.param("positions", normal(1 / math.sqrt(d)), (self.length, d), jnp.float32)
        readout = embedding[:n] if self.tied else self.param("readout", normal(1 / math.sqrt(n + 1)), (n, d))
        own_tokens = jnp.stack([tokens[:, 0], tokens[:, 2], jnp.full(len(tokens), n, tokens.dtype)], axis=1)
        return self.logits(embedding, positions, readout, own_tokens, train, prefixes)


ARCHITECTURES: dict[str, type[nn.Module]] = {
    "transformer": Transformer,
    "nanda": NandaTransformer,
    "gromov": GromovMLP,
    "chughtai": ChughtaiMLP,
    "orthogonal": Orthogonal,
    "gru": GRU,
    "lstm": LSTM,
    "deltaproduct": DeltaProduct,
}


def build(config: RunConfig) -> nn.Module:
    """Build a resolved config's model, from the settings that the model has a field for."""
    module = ARCHITECTURES[config.architecture]
    form = config.form
    known = {name: getattr(config, name) for name in MODEL} | {
        "special_tokens": form.vocabulary - form.classes,
        "answers_everywhere": form.answers_everywhere,
        "takes_pairs": form.is_table,
        "num_terms": config.words.num_terms if config.words else config.n,
    }
    fields = {field.name for field in dataclasses.fields(module)}
    return module(num_classes=config.n, **{name: x for name, x in known.items() if name in fields})
