"""Any model as plain JAX, with its activations by name."""

import math
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Int

from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.hooks import BLOCK, EMBEDDED, PATTERN, UNITS, Site
from canonrep_jax.models.nanda import NandaTransformer
from canonrep_jax.models.transformer import Transformer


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
