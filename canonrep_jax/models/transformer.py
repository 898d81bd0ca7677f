"""The decoder-only transformer of Appendix C."""

import hashlib
import math
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int, PyTree, UInt32

from canonrep_jax.models.attention import attention_by_token, causal_attention
from canonrep_jax.models.layers import (
    ACTIVATIONS,
    OUTPUTS,
    Activations,
    Layout,
    Linear,
    fan_in_uniform,
    linear,
    look_up,
    normalize,
    product,
)
from canonrep_jax.models.roles import READOUT_BIAS
from canonrep_jax.tasks.examples import TABLE_LENGTH

SPECIAL_TOKENS = 2
SITES_PER_BLOCK = 4  # dropout acts on the attention weights, attention's output, the neurons and the MLP's output
# Each array's place in the order in which its module declares them.
DECLARED = {"embedding": 1, "positions": 2, "readout": 3, READOUT_BIAS: 4, "weight": 1, "bias": 2}

KeysAndValues = tuple[Activations, Activations]
Prefixes = list[tuple[list[Activations], list[Activations]]]  # each block's keys and values, by position, for each a


def dropout_words(model: nn.Module, sites: int, rate: float) -> UInt32[Array, "sites 2"]:
    shape = (sites, 2)
    return jax.random.bits(model.make_rng("dropout"), shape, "uint32") if rate else jnp.zeros(shape, "uint32")


class Block(nn.Module):
    """Pre-norm causal attention and MLP, with outputs for the last `queries` positions only."""

    queries: int
    num_classes: int
    num_heads: int
    d_ff: int
    dropout: float
    layout: Layout
    activation: str
    normalization: str

    def layer(self, name: str, inputs: int, outputs: int, d_model: int) -> Linear:
        return Linear(inputs, outputs, name=name)

    @nn.compact
    def __call__(
        self,
        x: Activations,
        words: UInt32[Array, "4 2"],
        batch: int,
        earlier: KeysAndValues | None = None,
        operands: Int[Array, "2 batch"] | None = None,
    ) -> Activations:
        """Apply the block. x lacks any `earlier` positions, and with `operands` has each token once."""
        layout = self.layout
        drop = partial(layout.dropout, rate=self.dropout)
        d = x.shape[layout.feature_axis]
        query, key, value, output = (self.layer(name, d, d, d) for name in ("query", "key", "value", "output"))
        mlp_in, mlp_out = self.layer("mlp_in", d, self.d_ff, d), self.layer("mlp_out", self.d_ff, d, d)

        h = normalize(x, self.normalization, layout, "attention_norm")
        if operands is not None:
            q, k, v = linear(layout, h, query, key, value)
            x = layout.last(x, 1)
            h = attention_by_token(layout, q, k, v, operands, self.num_classes, self.num_heads)
        else:
            if self.queries * batch == x.shape[layout.token_axis]:
                q, k, v = linear(layout, h, query, key, value)
            else:
                x = layout.last(x, self.queries * batch)
                (q,) = linear(layout, layout.last(h, self.queries * batch), query)
                k, v = linear(layout, h, key, value)
            if earlier:
                k = jnp.concatenate([earlier[0], k], layout.token_axis)
                v = jnp.concatenate([earlier[1], v], layout.token_axis)
            h = causal_attention(layout, q, k, v, words[0], self.num_heads, batch, self.dropout)
        x += linear(layout, h, output, then=lambda h: drop(h, words[1]))[0]

        h = normalize(x, self.normalization, layout, "mlp_norm")
        (h,) = linear(layout, h, mlp_in, then=lambda h: drop(ACTIVATIONS[self.activation](h), words[2]))
        return x + linear(layout, h, mlp_out, then=lambda h: drop(h, words[3]))[0]


class Transformer(nn.Module):
    """The paper's model, which maps tokens to the logits at the last position, or at each.

    It sows the `features` φ and the `readout` W, whose product they are, but for a `readout_bias`.
    """

    num_classes: int
    d_model: int
    num_heads: int
    d_ff: int
    num_layers: int
    dropout: float
    tied: bool
    embed_std: float
    dtype: str
    layout: str = "cpu"
    activation: str = "gelu_tanh"
    normalization: str = "layernorm"
    positions: str = "learned"
    readout_bias: bool = False
    special_tokens: int = SPECIAL_TOKENS  # those that are no classes
    answers_everywhere: bool = False
    takes_pairs: bool = False  # every input is a, op, b, =
    prune: bool = True  # nothing reads the last block's other positions, so skipping them is exact

    block: ClassVar[type[Block]] = Block
    length: ClassVar[int] = TABLE_LENGTH  # of a pair

    @property
    def goes_by_token(self) -> bool:
        """Whether, without dropout, nothing before its attention depends on the pair."""
        return self.takes_pairs and self.prune and self.num_layers == 1

    @property
    def before_b(self) -> int:
        """The positions that depend on a alone, if there is a gain in computing them once."""
        return 0 if self.goes_by_token else self.length - 2

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch length"], train: bool, prefixes: Prefixes | None = None
    ) -> Float[Array, "batch *answers n"]:
        """Given the `prefixes` of these weights, it computes only the positions from b on.

        The batch then has to go through every a in order, once or several times.
        """
        n, d = self.num_classes, self.d_model
        normal = nn.initializers.normal
        embedding = self.param("embedding", normal(self.embed_std), (n + self.special_tokens, d), jnp.float32)
        positions = None
        if self.positions == "learned":
            positions = self.param("positions", normal(1.0), (tokens.shape[1], d), jnp.float32)
        readout = embedding[:n] if self.tied else self.param("readout", fan_in_uniform(d), (n, d))
        return self.logits(math.sqrt(d) * embedding, positions, readout, tokens, train, prefixes)

    def logits(
        self,
        embedding: Float[Array, "vocabulary d"],
        positions: Float[Array, "length d"] | None,
        readout: Float[Array, "n d"],
        tokens: Int[Array, "batch length"],
        train: bool,
        prefixes: Prefixes | None,
    ) -> Float[Array, "batch *answers n"]:
        """Embed the tokens, and apply the rest of the model."""
        n, layout = self.num_classes, Layout(self.layout, self.dtype)
        rate = self.dropout if train else 0.0
        words = dropout_words(self, 1 + SITES_PER_BLOCK * self.num_layers, rate)
        self.sow("intermediates", "embedding", embedding[:n])

        if self.goes_by_token and not rate:
            at = jnp.zeros((self.length, 1)) if positions is None else positions
            signs = embedding[n:] + jnp.concatenate([at[1:-2], at[-1:]])
            x = jnp.concatenate([embedding[:n] + at[:1], embedding[:n] + at[-2:-1], signs])
            x = jnp.moveaxis(x, 0, layout.token_axis).astype(layout.storage)
            operands = jnp.stack([tokens[:, 0], tokens[:, -2]])
            return self.through_blocks(x, readout, words[1:], rate, len(tokens), operands=operands)

        first = self.before_b if prefixes else 0
        x = look_up(embedding, tokens.T[first:].reshape(-1), layout)
        if positions is not None:
            x += jnp.repeat(jnp.moveaxis(positions[first:], 0, layout.token_axis), len(tokens), layout.token_axis)
        x = jax.checkpoint(lambda x: layout.dropout(x, words[0], rate).astype(layout.storage))(x)
        return self.through_blocks(x, readout, words[1:], rate, len(tokens), prefixes)

    def through_blocks(
        self,
        x: Activations,
        readout: Float[Array, "n d"],
        words: UInt32[Array, "sites 2"],
        rate: float,
        batch: int,
        prefixes: Prefixes | None = None,
        operands: Int[Array, "2 batch"] | None = None,
    ) -> Float[Array, "batch *answers n"]:
        """Apply the blocks, and then the last norm and the readout at the positions that answer."""
        layout = Layout(self.layout, self.dtype)
        positions = x.shape[layout.token_axis] // batch
        answers = positions if self.answers_everywhere else 1
        settings = (self.num_classes, self.num_heads, self.d_ff, rate, layout, self.activation, self.normalization)

        def repeated(by_position: list[Activations]) -> Activations:
            copies = [layout.tile(each, batch // self.num_classes) for each in by_position]
            return jnp.concatenate(copies, layout.token_axis)

        def by_input(x: Activations) -> Array:
            rows = layout.by_token(x)
            return rows.reshape(answers, batch, -1).swapaxes(0, 1) if self.answers_everywhere else rows

        for i, block_words in enumerate(words.reshape(self.num_layers, SITES_PER_BLOCK, 2)):
            queries = answers if self.prune and i == self.num_layers - 1 else positions
            earlier = (repeated(prefixes[i][0]), repeated(prefixes[i][1])) if prefixes else None
            x = self.block(queries, *settings, name=f"block_{i}")(x, block_words, batch, earlier, operands)
        answering = layout.last(x, answers * batch).astype(jnp.float32)
        features = normalize(answering, self.normalization, layout, "final_norm")
        self.sow("intermediates", "features", by_input(features))
        self.sow("intermediates", "readout", readout)
        logits = product(readout, features, Layout(self.layout, "float32"))
        if self.readout_bias:
            logits += layout.per_feature(self.param(READOUT_BIAS, fan_in_uniform(self.d_model), (self.num_classes,)))
        return by_input(logits)


def prefixes_of(model: nn.Module, params: PyTree, tokens: Int[Array, "n 4"]) -> Prefixes | None:
    """Compute the keys and values before b, which a row of the table shares without dropout."""
    if not isinstance(model, Transformer) or not model.before_b:
        return None
    layout = Layout(model.layout, model.dtype)
    _, state = model.apply({"params": params}, tokens, train=False, mutable=OUTPUTS)

    def table(block: int, layer: str) -> list[Activations]:
        (output,) = state[OUTPUTS][f"block_{block}"][layer]["output"]
        return jnp.split(output.astype(layout.storage), model.length, layout.token_axis)[: model.before_b]

    return [(table(block, "key"), table(block, "value")) for block in range(model.num_layers)]


def _salt(path: tuple[str, ...]) -> int:
    """Compute what Flax folds into the key for the array at this path."""
    name = "".join(path[:-1]).encode() + bytes([DECLARED[path[-1]]])
    return int.from_bytes(hashlib.sha1(name).digest()[:4])


def initial_weights(model: Transformer, key: Array, tokens: Int[Array, "1 length"]) -> PyTree:
    """Give the weights of `model.init` by two draws. Compiling a draw for each array is a fifth of the start-up."""
    like = flatten_dict(jax.eval_shape(lambda: model.init(key, tokens, train=False)["params"]))
    weights, scales, bounds = {}, {}, {}
    for path, x in like.items():
        if "_norm" in "".join(path):
            weights[path] = jnp.full(x.shape, path[-1] == "scale", x.dtype)
        elif path in (("embedding",), ("positions",)):
            scales[path] = model.embed_std if path == ("embedding",) else 1.0
        elif path == (READOUT_BIAS,):
            bounds[path] = 1 / math.sqrt(model.d_model)
        else:  # a bias has its matrix's bound
            bounds[path] = 1 / math.sqrt(like.get((*path[:-1], "weight"), x).shape[-1])

    def normal(key: Array, scale: Array, size: int) -> Array:
        return scale * jax.random.normal(key, (size,))

    def uniform(key: Array, bound: Array, size: int) -> Array:
        return jax.random.uniform(key, (size,), minval=-bound, maxval=bound)

    for draw, widths in ((normal, scales), (uniform, bounds)):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.array(list(map(_salt, widths)), jnp.uint32))
        longest = max(like[path].size for path in widths)  # a longer draw begins with the shorter one
        rows = jax.vmap(draw, (0, 0, None))(keys, jnp.array(list(widths.values())), longest)
        for path, row in zip(widths, rows, strict=True):
            weights[path] = row[: like[path].size].reshape(like[path].shape)
    return unflatten_dict(weights)
