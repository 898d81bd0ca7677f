"""A transformer written plainly over TransformerLens's arrays, with hooks. It is for analysis, and does not train."""

import math
from collections.abc import Mapping
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from canonrep_jax.models.hooks import BLOCK, EMBEDDED, HEADS, NEURONS, PATTERN, Hook, no_hook
from canonrep_jax.models.layers import ACTIVATIONS, NORM_EPSILON

Stream = Float[Array, "batch position d"]
einsum = partial(jnp.einsum, precision="highest")


def plus(x: Array, bias: Array) -> Array:
    return x + jnp.broadcast_to(bias, x.shape)


class HookedTransformer(nn.Module):
    """Its `params` are a state dict of the class of this name in TransformerLens, split at the dots."""

    num_classes: int
    sequence: tuple[int | str, ...]  # "a", "b" and the numbers of the other tokens; empty to take words as they are
    num_layers: int
    activation: str
    normalization: str
    answers_everywhere: bool = False  # or else at the last position
    prune: bool = True  # the last block works out only its last position

    def norm(self, w: Mapping[str, Array], name: str, x: Stream) -> Stream:
        """A norm without arrays is one whose scale and bias have been folded into the next layer."""
        if self.normalization == "none":
            return x
        x = x - x.mean(axis=-1, keepdims=True) if self.normalization == "layernorm" else x
        x = x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + NORM_EPSILON)
        return plus(x * jnp.broadcast_to(w.get(f"{name}.w", 1.0), x.shape), w.get(f"{name}.b", jnp.zeros(())))

    def attention(self, w: Mapping[str, Array], layer: int, h: Stream, queries: int, hook: Hook) -> Stream:
        def by_head(name: str, source: Stream) -> Float[Array, "batch position head d_head"]:
            letter = name[0].upper()
            x = plus(einsum("bpd,hde->bphe", source, w[f"attn.W_{letter}"]), w[f"attn.b_{letter}"])
            return hook((name, layer), x.reshape(*x.shape[:2], -1)).reshape(x.shape)

        q, k, v = by_head("query", h[:, -queries:]), by_head("key", h), by_head("value", h)
        keys = h.shape[1]
        scores = (q[:, :, None] * k[:, None]).sum(axis=-1).swapaxes(2, 3) / math.sqrt(q.shape[-1])
        visible = jnp.tri(queries, keys, keys - queries, dtype=bool)[None, :, None, :]
        pattern = hook((PATTERN, layer), jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)))
        heads = hook((HEADS, layer), (pattern.swapaxes(2, 3)[..., None] * v[:, None]).sum(axis=2))
        return hook(("output", layer), plus(einsum("bphe,hed->bpd", heads, w["attn.W_O"]), w["attn.b_O"]))

    def mlp(self, w: Mapping[str, Array], layer: int, h: Stream, hook: Hook) -> Stream:
        h = hook(("mlp_in", layer), plus(einsum("bpd,dm->bpm", h, w["mlp.W_in"]), w["mlp.b_in"]))
        neurons = hook((NEURONS, layer), ACTIVATIONS[self.activation](h)[..., None])[..., 0]
        return hook(("mlp_out", layer), plus(einsum("bpm,md->bpd", neurons, w["mlp.W_out"]), w["mlp.b_out"]))

    def block(self, w: Mapping[str, Array], layer: int, x: Stream, hook: Hook) -> Stream:
        def normalized(x: Stream, theirs: str, ours: str) -> Stream:
            return x if self.normalization == "none" else hook((ours, layer), self.norm(w, theirs, x))

        queries = 1 if self.prune and not self.answers_everywhere and layer == self.num_layers - 1 else x.shape[1]
        x = x[:, -queries:] + self.attention(w, layer, normalized(x, "ln1", "attention_norm"), queries, hook)
        if "mlp.W_in" in w:
            x += self.mlp(w, layer, normalized(x, "ln2", "mlp_norm"), hook)
        return hook((BLOCK, layer), x)

    def own_tokens(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch position"]:
        if not self.sequence:
            return tokens
        operands = {"a": tokens[:, 0], "b": tokens[:, 2]}
        own = [operands[each] if isinstance(each, str) else jnp.full(len(tokens), each) for each in self.sequence]
        return jnp.stack(own, axis=1)

    def __call__(
        self, tokens: Int[Array, "batch length"], train: bool, hook: Hook = no_hook
    ) -> Float[Array, "batch *answers n"]:
        params, n = self.variables["params"], self.num_classes
        w = flatten_dict(params, sep=".")
        x = jnp.asarray(w["embed.W_E"])[self.own_tokens(tokens)]
        if "pos_embed.W_pos" in w:
            x = plus(x, w["pos_embed.W_pos"][: x.shape[1]])
        x = hook((EMBEDDED, 0), x)
        for layer in range(self.num_layers):
            x = self.block(flatten_dict(params["blocks"][str(layer)], sep="."), layer, x, hook)
        x = self.norm(w, "ln_final", x)
        features, readout = x if self.answers_everywhere else x[:, -1], w["unembed.W_U"].T
        self.sow("intermediates", "embedding", w["embed.W_E"][:n])
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", readout)
        return plus(einsum("...d,nd->...n", features, readout), w["unembed.b_U"])
