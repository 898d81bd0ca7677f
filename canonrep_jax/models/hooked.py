"""A transformer written plainly over TransformerLens's arrays, with hooks. It is for analysis, and does not train."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from canonrep_jax.models.hooks import BLOCK, EMBEDDED, HEADS, NEURONS, PATTERN, UNITS, Hook, Site, no_hook
from canonrep_jax.models.layers import ACTIVATIONS, NORM_EPSILON
from canonrep_jax.models.nanda import NandaTransformer
from canonrep_jax.models.transformer import Transformer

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


def activations(model: HookedTransformer, variables: Any, tokens: Int[Array, "batch length"]) -> dict[str, Array]:
    """Each layer's output as [batch, position, width], attention as [batch, head, query, key], and the features."""
    seen: dict[Site, Array] = {}
    whole = model.clone(prune=False)
    _, state = whole.apply(variables, tokens, train=False, hook=seen.setdefault, mutable="intermediates")
    found = {EMBEDDED: seen.pop((EMBEDDED, 0))}
    for (kind, layer), x in seen.items():
        if kind == PATTERN:
            found[f"block_{layer}.attention"] = x.swapaxes(1, 2)
        elif kind not in UNITS:
            found[f"block_{layer}" if kind == BLOCK else f"block_{layer}.{kind}"] = x
    return found | {"features": state["intermediates"]["features"][-1]}


def with_hooks(
    model: nn.Module, weights: dict[str, Any], is_table: bool = True
) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """A built-in transformer as the same function in this form, and its state dict. Any other model stays as it is."""
    if not isinstance(model, Transformer):
        return model, weights
    n, d, heads, nanda = model.num_classes, model.d_model, model.num_heads, isinstance(model, NandaTransformer)
    state = {
        "embed.W_E": weights["embedding"] * np.float32(1 if nanda else math.sqrt(d)),
        "unembed.W_U": (weights["embedding"][:n] if model.tied else weights["readout"]).T,
        "unembed.b_U": np.zeros(n),
    }
    if "positions" in weights or is_table:  # TransformerLens has no model without them
        state["pos_embed.W_pos"] = weights.get("positions", np.zeros((model.length, d)))
    norms = {"final_norm": "ln_final"}
    for layer in range(model.num_layers):
        ours, theirs = f"block_{layer}", f"blocks.{layer}"
        norms |= {f"{ours}.attention_norm": f"{theirs}.ln1", f"{ours}.mlp_norm": f"{theirs}.ln2"}
        for name in ("query", "key", "value", "output"):
            weight, bias = weights[f"{ours}.{name}.weight"], weights.get(f"{ours}.{name}.bias", np.zeros(d))
            if name == "output":
                weight = weight.T.reshape(heads, -1, d)
            else:
                weight, bias = weight.reshape(heads, -1, d).swapaxes(1, 2), bias.reshape(heads, -1)
            state |= {f"{theirs}.attn.W_{name[0].upper()}": weight, f"{theirs}.attn.b_{name[0].upper()}": bias}
        for side in ("in", "out"):
            state[f"{theirs}.mlp.W_{side}"] = weights[f"{ours}.mlp_{side}.weight"].T
            state[f"{theirs}.mlp.b_{side}"] = weights[f"{ours}.mlp_{side}.bias"]
    for ours, theirs in norms.items():
        arrays = {"w": weights.get(f"{ours}.scale"), "b": weights.get(f"{ours}.bias")}
        state |= {f"{theirs}.{name}": x for name, x in arrays.items() if x is not None}
    sequence = ("a", "b", n) if nanda else ("a", n, "b", n + 1)
    settings = (model.num_layers, model.activation, model.normalization, model.answers_everywhere)
    plain = HookedTransformer(n, sequence if is_table else (), *settings)
    return plain, {name: np.array(x, np.float32, order="C") for name, x in state.items()}
