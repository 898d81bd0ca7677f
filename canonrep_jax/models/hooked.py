"""A transformer written plainly over TransformerLens's arrays, with hooks. It is for analysis, and does not train."""

import math
from collections.abc import Mapping
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from canonrep_jax.models.layers import ACTIVATIONS, NORM_EPSILON
from canonrep_jax.models.roles import BLOCK, EMBEDDED, FEATURES, HEADS, NEURONS, PATTERN, Hook, no_hook

FEW_POSITIONS = 4  # so few are quicker written out by pairs, which takes memory for each pair's whole vector

einsum = partial(jnp.einsum, precision="highest")

Stream = Float[Array, "batch position d"]


def plus(x: Array, bias: Array | None) -> Array:
    """Add a bias over the last axes, if there is one."""
    return x if bias is None else x + bias[(None,) * (x.ndim - bias.ndim)]


def alibi(behind: Int[np.ndarray, "query key"], heads: int) -> Float[np.ndarray, "query head key"]:
    """Compute Press et al.'s bias on the scores, which falls with a key's distance."""
    slopes = 2 ** (-8 * np.arange(1, heads + 1) / heads)
    return (-slopes[None, :, None] * np.maximum(behind, 0)[:, None, :]).astype(np.float32)


class HookedTransformer(nn.Module):
    """A transformer whose `params` are a state dict of TransformerLens's, split at the dots.

    Any bias may be left out. The fields from `positions` on are that library's options, with its defaults.
    """

    num_classes: int
    sequence: tuple[int | str, ...]  # "a", "b" and the numbers of the other tokens; empty to take words as they are
    num_layers: int
    activation: str
    normalization: str
    answers_everywhere: bool = False  # or else at the last position
    prune: bool = True  # the last block works out only its last position
    positions: str = "standard"  # or "shortformer", added to the queries' and keys' input alone; or "alibi"
    parallel: bool = False  # the MLP reads the block's input, as the attention does
    causal: bool = True
    windows: tuple[int, ...] = ()  # how many positions each layer's causal attention sees, with 0 for all
    score_divisor: float | None = None  # None: the root of a head's width
    divide_by_layer: bool = False  # the scores are also divided by the layer's number, counted from 1
    final_rms: bool = False  # the last norm does not subtract the mean
    epsilon: float = NORM_EPSILON
    first_b: int = 0  # the token of the first element as b, where b has a vocabulary of its own

    def norm(self, w: Mapping[str, Array], name: str, x: Stream) -> Stream:
        """Normalize. With no arrays, the scale and bias have been folded into the next layer."""
        if self.normalization == "none":
            return x
        if self.normalization == "layernorm" and not (self.final_rms and name == "ln_final"):
            x = x - x.mean(axis=-1, keepdims=True)
        x = x / jnp.sqrt((x * x).mean(axis=-1, keepdims=True) + self.epsilon)
        if f"{name}.w" in w:
            x = x * w[f"{name}.w"][None, None]
        return plus(x, w.get(f"{name}.b"))

    def pattern(
        self, layer: int, q: Float[Array, "batch query head d_head"], k: Float[Array, "batch key head d_head"]
    ) -> Float[Array, "batch query head key"]:
        """Compute the attention weights. The queries are those of the last positions."""
        _, queries, heads, d_head = q.shape
        keys = np.arange(k.shape[1])
        behind = keys[-queries:, None] - keys[None, :]
        divisor = (self.score_divisor or math.sqrt(d_head)) * (layer + 1 if self.divide_by_layer else 1)
        if len(keys) <= FEW_POSITIONS:
            scores = (q[:, :, None] * k[:, None]).sum(axis=-1).swapaxes(2, 3) / divisor
        else:
            scores = einsum("bqhe,bkhe->bqhk", q, k) / divisor
        if self.positions == "alibi":
            scores = scores + alibi(behind, heads)[None]
        if self.causal:
            window = self.windows[layer] if self.windows else 0
            visible = (behind >= 0) & (behind < (window or len(keys)))
            scores = jnp.where(visible[None, :, None, :], scores, -np.inf)
        weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def mixed(
        self, pattern: Float[Array, "batch query head key"], v: Float[Array, "batch key head d_head"]
    ) -> Float[Array, "batch query head d_head"]:
        if v.shape[1] <= FEW_POSITIONS:
            return (pattern.swapaxes(2, 3)[..., None] * v[:, None]).sum(axis=2)
        return einsum("bqhk,bkhe->bqhe", pattern, v)

    def with_positions(self, x: Stream) -> Stream:
        params = self.variables["params"]
        return plus(x, params["pos_embed"]["W_pos"][: x.shape[1]]) if "pos_embed" in params else x

    def attention(self, w: Mapping[str, Array], layer: int, h: Stream, queries: int, hook: Hook) -> Stream:
        def by_head(name: str, source: Stream) -> Float[Array, "batch position head d_head"]:
            letter = name[0].upper()
            x = plus(einsum("bpd,hde->bphe", source, w[f"attn.W_{letter}"]), w.get(f"attn.b_{letter}"))
            return hook((name, layer), x.reshape(*x.shape[:2], -1)).reshape(x.shape)

        placed = self.with_positions(h) if self.positions == "shortformer" else h
        q, k, v = by_head("query", placed[:, -queries:]), by_head("key", placed), by_head("value", h)
        pattern = hook((PATTERN, layer), self.pattern(layer, q, k))
        heads = hook((HEADS, layer), self.mixed(pattern, v))
        return hook(("output", layer), plus(einsum("bphe,hed->bpd", heads, w["attn.W_O"]), w.get("attn.b_O")))

    def mlp(self, w: Mapping[str, Array], layer: int, h: Stream, hook: Hook) -> Stream:
        h = hook(("mlp_in", layer), plus(einsum("bpd,dm->bpm", h, w["mlp.W_in"]), w.get("mlp.b_in")))
        neurons = hook((NEURONS, layer), ACTIVATIONS[self.activation](h)[..., None])[..., 0]
        return hook(("mlp_out", layer), plus(einsum("bpm,md->bpd", neurons, w["mlp.W_out"]), w.get("mlp.b_out")))

    def block(self, w: Mapping[str, Array], layer: int, x: Stream, hook: Hook) -> Stream:
        def normalized(x: Stream, theirs: str, ours: str) -> Stream:
            return x if self.normalization == "none" else hook((ours, layer), self.norm(w, theirs, x))

        queries = 1 if self.prune and not self.answers_everywhere and layer == self.num_layers - 1 else x.shape[1]
        entered = x[:, -queries:]
        x = entered + self.attention(w, layer, normalized(x, "ln1", "attention_norm"), queries, hook)
        if "mlp.W_in" in w:
            x = x + self.mlp(w, layer, normalized(entered if self.parallel else x, "ln2", "mlp_norm"), hook)
        return hook((BLOCK, layer), x)

    def own_tokens(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch position"]:
        if not self.sequence:
            return tokens
        operands = {"a": tokens[:, 0], "b": tokens[:, 2] + self.first_b}
        own = [operands[each] if isinstance(each, str) else np.full(len(tokens), each) for each in self.sequence]
        return jnp.stack(own, axis=1)

    def __call__(
        self, tokens: Int[Array, "batch length"], train: bool, hook: Hook = no_hook
    ) -> Float[Array, "batch *answers n"]:
        params = self.variables["params"]
        w = flatten_dict(params, sep=".")
        x = jnp.asarray(w["embed.W_E"])[self.own_tokens(tokens)]
        if self.positions == "standard":
            x = self.with_positions(x)
        x = hook((EMBEDDED, 0), x)
        for layer in range(self.num_layers):
            x = self.block(flatten_dict(params["blocks"][str(layer)], sep="."), layer, x, hook)
        x = self.norm(w, "ln_final", x)
        features = hook((FEATURES, 0), x if self.answers_everywhere else x[:, -1])
        readout = w["unembed.W_U"].T
        self.sow("intermediates", "embedding", w["embed.W_E"][: self.num_classes])
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", readout)
        return plus(einsum("...d,nd->...n", features, readout), w.get("unembed.b_U"))
