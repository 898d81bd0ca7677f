"""The decoder-only transformer of Appendix C.

Inside, activations are [features, tokens], with the tokens ordered by position and then by example.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int, UInt32

from canonrep_jax.deviation import exact_matmul
from canonrep_jax.layers import Heads, Linear, causal_attention, dropout, fan_in_uniform, layer_norm

SEQUENCE_LENGTH = 4  # a, op, b, =
SPECIAL_TOKENS = 2
SITES_PER_BLOCK = 4  # dropout acts on the attention weights, attention's output, the GELU and the MLP's output


def tokenize(pairs: Int[Array, " batch"], n: int) -> Int[Array, "batch 4"]:
    """Pair number a·n + b as the tokens a, op, b, =. The elements are 0 to n - 1, op is n and = is n + 1."""
    return jnp.stack([pairs // n, jnp.full_like(pairs, n), pairs % n, jnp.full_like(pairs, n + 1)], axis=1)


class Block(nn.Module):
    """Pre-norm causal attention and MLP, with outputs for the last `queries` positions only."""

    queries: int
    num_heads: int
    d_ff: int
    dropout: float
    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "d tokens"], words: UInt32[Array, "4 2"]) -> Float[Array, "d kept"]:
        d, batch = len(x), x.shape[1] // SEQUENCE_LENGTH
        kept = slice(-self.queries * batch, None)

        def heads(name: str, h: Array) -> list[Heads]:
            h = Linear(d, self.dtype, name=name)(h).reshape(self.num_heads, d // self.num_heads, -1)
            return jnp.split(h, h.shape[-1] // batch, axis=-1)

        h = layer_norm("attention_norm")(x)
        mixed = causal_attention(heads("query", h[:, kept]), heads("key", h), heads("value", h), words[0], self.dropout)
        h = jnp.concatenate(mixed, axis=-1).reshape(d, -1)
        x = x[:, kept] + dropout(Linear(d, self.dtype, name="output")(h), words[1], self.dropout)

        h = Linear(self.d_ff, self.dtype, name="mlp_in")(layer_norm("mlp_norm")(x))
        h = dropout(jax.nn.gelu(h, approximate=True), words[2], self.dropout)
        return x + dropout(Linear(d, self.dtype, name="mlp_out")(h), words[3], self.dropout)


class Transformer(nn.Module):
    """Tokens to the logits at "=". It sows the `features` φ and the `readout` W, whose product they are."""

    num_classes: int
    d_model: int
    num_heads: int
    d_ff: int
    num_layers: int
    dropout: float
    tied: bool
    embed_std: float
    dtype: str
    prune: bool = True  # nothing reads the last block's other positions, so skipping them is exact

    @nn.compact
    def __call__(self, tokens: Int[Array, "batch 4"], train: bool) -> Float[Array, "batch n"]:
        n, d, batch = self.num_classes, self.d_model, len(tokens)
        rate = self.dropout if train else 0.0
        sites = (1 + SITES_PER_BLOCK * self.num_layers, 2)
        words = jax.random.bits(self.make_rng("dropout"), sites, "uint32") if rate else jnp.zeros(sites, "uint32")

        normal = nn.initializers.normal
        embedding = self.param("embedding", normal(self.embed_std), (n + SPECIAL_TOKENS, d), jnp.float32)
        positions = self.param("positions", normal(1.0), (SEQUENCE_LENGTH, d), jnp.float32)
        # A lookup's gradient is a scatter-add, which is not deterministic on a GPU. A product's is.
        one_hot = jax.nn.one_hot(tokens.T.reshape(-1), len(embedding), dtype=jnp.float32, axis=0)
        x = exact_matmul(math.sqrt(d) * embedding.T, one_hot).reshape(d, SEQUENCE_LENGTH, batch)
        x = dropout((x + positions.T[:, :, None]).reshape(d, -1), words[0], rate)
        self.sow("intermediates", "embedded", x)
        self.sow("intermediates", "embedding", math.sqrt(d) * embedding[:n])

        for i, block_words in enumerate(words[1:].reshape(self.num_layers, SITES_PER_BLOCK, 2)):
            queries = 1 if self.prune and i == self.num_layers - 1 else SEQUENCE_LENGTH
            x = Block(queries, self.num_heads, self.d_ff, rate, self.dtype, name=f"block_{i}")(x, block_words)

        features = layer_norm("final_norm")(x[:, -batch:]).T
        readout = embedding[:n] if self.tied else self.param("readout", fan_in_uniform(d), (n, d))
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", readout)
        return exact_matmul(features, readout.T)


def activations(model: Transformer, variables: Any, tokens: Int[Array, "batch 4"]) -> dict[str, Array]:
    """Each layer's output as [batch, position, width], attention as [batch, head, query, key], and the features."""
    batch, everything = len(tokens), {"capture_intermediates": True, "mutable": "intermediates"}
    _, state = model.clone(prune=False).apply(variables, tokens, train=False, **everything)  # type: ignore[arg-type]
    sown = {name.removesuffix(".__call__"): x for name, (x,) in flatten_dict(state["intermediates"], sep=".").items()}
    layers = [name for name in sown if name.startswith(("embedded", "block_"))]
    found = {name: sown[name].reshape(-1, SEQUENCE_LENGTH, batch).T for name in layers}
    for block in (f"block_{i}" for i in range(model.num_layers)):
        q, k = (
            found[f"{block}.{name}"].reshape(batch, SEQUENCE_LENGTH, model.num_heads, -1) for name in ("query", "key")
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, precision="highest") / math.sqrt(q.shape[-1])
        found[f"{block}.attention"] = jax.nn.softmax(scores, where=jnp.tri(SEQUENCE_LENGTH, dtype=bool)[None, None])
    return found | {"features": sown["features"]}
