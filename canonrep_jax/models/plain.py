"""Any model as plain JAX, in float32 and without dropout, with hooks on its activations by name.

The built-in transformers train with hand-written gradients and their own memory layout. For analysis, their weights are
rearranged, differentiably, into those of the `HookedTransformer`, which computes the same function.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core.tracers import current_trace
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from canonrep_jax.models.architectures import MLP, NandaTransformer
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.roles import BLOCK, EMBEDDED, FEATURES, HEADS, NEURONS, PATTERN, READOUT_BIAS, Hook, Site
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.tasks.examples import Form

Tokens = Int[Array, "batch length"]
NamedHook = Callable[[str, Array], Array]  # gets each activation's name and value, and returns what takes its place

ODD_BATCH = 7919  # no other axis has this length, which tells an activation from a weight that a model shows


def _state_dict(model: Transformer, weights: dict[str, Any], is_table: bool) -> dict[str, Any]:
    """It only rearranges, so it works on NumPy's arrays and under JAX's transformations alike."""
    n, d, heads = model.num_classes, model.d_model, model.num_heads
    scale = np.float32(1 if isinstance(model, NandaTransformer) else math.sqrt(d))
    state = {
        "embed.W_E": weights["embedding"] * scale,
        "unembed.W_U": (weights["embedding"][:n] if model.tied else weights["readout"]).T,
        "unembed.b_U": weights.get(READOUT_BIAS, np.zeros(n, np.float32)),
    }
    if "positions" in weights or is_table:  # TransformerLens has no model without them
        state["pos_embed.W_pos"] = weights.get("positions", np.zeros((model.length, d), np.float32))
    norms = {"final_norm": "ln_final"}
    for layer in range(model.num_layers):
        ours, theirs = f"block_{layer}", f"blocks.{layer}"
        norms |= {f"{ours}.attention_norm": f"{theirs}.ln1", f"{ours}.mlp_norm": f"{theirs}.ln2"}
        for name in ("query", "key", "value", "output"):
            weight = weights[f"{ours}.{name}.weight"]
            bias = weights.get(f"{ours}.{name}.bias", np.zeros(d, np.float32))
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
    return state


def _hooked(model: Transformer, is_table: bool) -> HookedTransformer:
    n = model.num_classes
    sequence = ("a", "b", n) if isinstance(model, NandaTransformer) else ("a", n, "b", n + 1)
    settings = (model.num_layers, model.activation, model.normalization, model.answers_everywhere)
    return HookedTransformer(n, sequence if is_table else (), *settings)


def with_hooks(model: nn.Module, weights: dict[str, Any]) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """A built-in transformer on a table as a `HookedTransformer`, and its state dict. Others stay as they are."""
    if not isinstance(model, Transformer):
        return model, weights
    state = _state_dict(model, weights, is_table=True)
    return _hooked(model, is_table=True), {name: np.array(x, np.float32, order="C") for name, x in state.items()}


def _in_transformer(hook: NamedHook) -> Hook:
    def at_site(site: Site, x: Array) -> Array:
        kind, layer = site
        block = f"block_{layer}"
        if kind == PATTERN:
            return hook(f"{block}.attention", x.swapaxes(1, 2)).swapaxes(1, 2)
        if kind == NEURONS:
            return hook(f"{block}.neurons", x[..., 0])[..., None]
        names = {EMBEDDED: EMBEDDED, FEATURES: FEATURES, BLOCK: block, HEADS: f"{block}.heads"}
        return hook(names.get(kind, f"{block}.{kind}"), x)

    return at_site


def _in_mlp(hook: NamedHook) -> Hook:
    def at_site(site: Site, x: Array) -> Array:
        if site[0] == NEURONS:
            return hook("neurons", x[:, 0, :, 0])[:, None, :, None]
        return hook(FEATURES, x)

    return at_site


def _on_submodules(hook: NamedHook) -> nn.module.Interceptor:
    """Each submodule's output goes by its path, as in Dense_0. That of a second call is Dense_0#2.

    What is called inside a transformation, such as the cell of a scan, has no value outside it, and is passed over.
    """
    calls: Counter[str] = Counter()
    outside = current_trace()

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: nn.module.InterceptorContext) -> Any:
        output = call(*args, **kwargs)
        path = ".".join(context.module.path) if context.method_name == "__call__" else ""
        if not path or current_trace() != outside or not isinstance(output, jax.Array):
            return output
        calls[path] += 1
        return hook(path if calls[path] == 1 else f"{path}#{calls[path]}", output)

    return intercept


def forward(
    model: nn.Module, form: Form, params: Any, tokens: Tokens, hook: NamedHook | None = None
) -> tuple[Float[Array, "batch *answers n"], dict[str, Array]]:
    """The logits of the positions that answer, and what the model sows."""
    options: dict[str, Any] = {}
    intercepting: AbstractContextManager[None] = nullcontext()
    if isinstance(model, Transformer):
        params = unflatten_dict(_state_dict(model, flatten_dict(params, sep="."), form.is_table), ".")
        model = _hooked(model, form.is_table)
    if isinstance(model, MLP):
        model = model.clone(layout="plain")
        options = {"hook": _in_mlp(hook)} if hook else {}
    elif hook and isinstance(model, HookedTransformer):
        model, options = model.clone(prune=False), {"hook": _in_transformer(hook)}
    elif hook:
        intercepting = nn.intercept_methods(_on_submodules(hook))

    with intercepting, jax.default_matmul_precision("highest"):
        logits, state = model.apply({"params": params}, tokens, train=False, mutable="intermediates", **options)
    logits = jnp.asarray(logits, jnp.float32)
    sown = {name: values[-1] for name, values in flatten_dict(state.get("intermediates", {}), sep=".").items()}
    return logits[:, -1] if logits.ndim == 3 and form.answers == 1 else logits, sown


def activations(model: nn.Module, form: Form, params: Any, tokens: Tokens) -> tuple[dict[str, Array], dict[str, Array]]:
    """Those that a hook can replace, and those that the model only sows."""
    hooked: dict[str, Array] = {}
    _, sown = forward(model, form, params, tokens, hooked.setdefault)
    return hooked, sown


def activation_names(model: nn.Module, form: Form, params: Any, length: int) -> tuple[list[str], list[str]]:
    """Of both kinds, in the order in which they are computed, and only those that have a row for each input."""
    names: list[list[str]] = []

    def collect(params: Any, tokens: Tokens) -> None:
        for found in activations(model, form, params, tokens):
            names.append([name for name, x in found.items() if getattr(x, "shape", ())[:1] == (ODD_BATCH,)])

    jax.eval_shape(collect, params, jax.ShapeDtypeStruct((ODD_BATCH, length), jnp.int32))
    return names[0], names[1]
