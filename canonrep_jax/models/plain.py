"""Any model as plain JAX, in float32 and without dropout, with hooks on its activations by name.

The built-in transformers train with hand-written gradients and their own memory layout. For analysis, their weights are
rearranged, differentiably, into those of the `HookedTransformer`, which computes the same function.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core.tracers import current_trace
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int, PyTree

from canonrep_jax.canonical.deviation import Values
from canonrep_jax.models.architectures import MLP, NandaTransformer
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.recurrent import Recurrent
from canonrep_jax.models.roles import (
    BLOCK,
    EMBEDDED,
    FEATURES,
    NEURONS,
    PATTERN,
    READOUT_BIAS,
    STATE,
    Hook,
    Site,
    shown_by_name,
)
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.tasks.examples import Form, with_last_repeated

Tokens = Int[Array, "batch length"]
NamedHook = Callable[[str, Array], Array]  # gets each activation's name and value, and returns what takes its place

ODD_BATCH = 7919  # no other axis has this length, which tells an activation from a weight that a model shows


def _state_dict(model: Transformer, weights: dict[str, Values], is_table: bool) -> dict[str, Values]:
    """Rearrange the weights into TransformerLens's, in NumPy or under JAX's transformations."""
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
            state[f"{theirs}.attn.W_{name[0].upper()}"] = weight
            state[f"{theirs}.attn.b_{name[0].upper()}"] = bias
        for side in ("in", "out"):
            state[f"{theirs}.mlp.W_{side}"] = weights[f"{ours}.mlp_{side}.weight"].T
            state[f"{theirs}.mlp.b_{side}"] = weights[f"{ours}.mlp_{side}.bias"]
    for ours, theirs in norms.items():
        for part, letter in (("scale", "w"), ("bias", "b")):
            if f"{ours}.{part}" in weights:
                state[f"{theirs}.{letter}"] = weights[f"{ours}.{part}"]
    return state


def _hooked(model: Transformer, is_table: bool) -> HookedTransformer:
    n = model.num_classes
    sequence = ("a", "b", n) if isinstance(model, NandaTransformer) else ("a", n, "b", n + 1)
    settings = (model.num_layers, model.activation, model.normalization, model.answers_everywhere)
    return HookedTransformer(n, sequence if is_table else (), *settings)


def with_hooks(model: nn.Module, weights: dict[str, np.ndarray]) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """Convert a built-in transformer on a table to a `HookedTransformer`. Leave others alone."""
    if not isinstance(model, Transformer):
        return model, weights
    state = _state_dict(model, weights, is_table=True)
    return _hooked(model, is_table=True), {name: np.array(x, np.float32, order="C") for name, x in state.items()}


def _at_sites(hook: NamedHook, has_blocks: bool) -> Hook:
    """Give a hook the sites of a built-in model, under the names and in the shapes of the docs."""

    def at_site(site: Site, x: Array) -> Array:
        kind, layer = site
        if kind in (EMBEDDED, FEATURES):
            return hook(kind, x)
        if kind == STATE:
            return hook(f"{kind}_{layer}", x)
        if not has_blocks:
            return hook(kind, x[:, 0, :, 0])[:, None, :, None]
        name = f"block_{layer}" if kind == BLOCK else f"block_{layer}.{kind}"
        if kind == PATTERN:
            return hook(name, x.swapaxes(1, 2)).swapaxes(1, 2)
        if kind == NEURONS:
            return hook(name, x[..., 0])[..., None]
        return hook(name, x)

    return at_site


def _on_submodules(hook: NamedHook) -> nn.module.Interceptor:
    """Give a hook each submodule's output by its path, as Dense_0, or Dense_0#2 for a second call.

    What is called inside a transformation, such as the cell of a scan, has no value outside it, and is passed over.
    """
    calls: Counter[str] = Counter()
    outside = current_trace()

    def intercept(call: Callable, args: tuple, kwargs: dict, context: nn.module.InterceptorContext) -> object:
        output = call(*args, **kwargs)
        path = ".".join(context.module.path) if context.method_name == "__call__" else ""
        if not path or current_trace() != outside or not isinstance(output, jax.Array):
            return output
        calls[path] += 1
        return hook(path if calls[path] == 1 else f"{path}#{calls[path]}", output)

    return intercept


def without_padding(form: Form, tokens: Tokens) -> Tokens:
    """Give a model the token 0 after the end of a word. It is causal, so no answer depends on that."""
    return jnp.maximum(tokens, 0) if form.mixed else tokens


def answers_in(form: Form, logits: Float[Array, "batch *length n"], tokens: Tokens) -> Float[Array, "batch *answers n"]:
    """Take the logits that go with the labels."""
    if logits.ndim == 3 and form.mixed:
        logits = with_last_repeated(logits, tokens)
    return logits[:, -1] if logits.ndim == 3 and form.answers == 1 else logits


def forward(
    model: nn.Module,
    form: Form,
    params: PyTree,
    tokens: Tokens,
    hook: NamedHook | None = None,
    as_in_training: bool = False,
) -> tuple[Float[Array, "batch *answers n"], dict[str, Array]]:
    """Return the logits of the positions that answer, and what the model sows."""
    if isinstance(model, Transformer) and as_in_training:
        model = model.clone(dtype="float32")
    elif isinstance(model, Transformer):
        params = unflatten_dict(_state_dict(model, flatten_dict(params, sep="."), form.is_table), ".")
        model = _hooked(model, form.is_table)
    elif isinstance(model, MLP):
        model = model.clone(layout="plain")
    if hook and isinstance(model, HookedTransformer):
        model = model.clone(prune=False)

    apply = partial(
        model.apply, {"params": params}, without_padding(form, tokens), train=False, mutable="intermediates"
    )
    with jax.default_matmul_precision("highest"):
        if not hook:
            logits, state = apply()
        elif isinstance(model, MLP | HookedTransformer | Recurrent):
            logits, state = apply(hook=_at_sites(hook, has_blocks=not isinstance(model, MLP)))
        else:
            with nn.intercept_methods(_on_submodules(hook)):
                logits, state = apply()
    sown = {name: values[-1] for name, values in flatten_dict(state.get("intermediates", {}), sep=".").items()}
    return answers_in(form, jnp.asarray(logits, jnp.float32), tokens), shown_by_name(model, params, form.classes) | sown


def activations(
    model: nn.Module, form: Form, params: PyTree, tokens: Tokens
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the activations that a hook can replace, and those that the model only sows."""
    hooked: dict[str, Array] = {}
    _, sown = forward(model, form, params, tokens, hooked.setdefault)
    return hooked, sown


def activation_names(model: nn.Module, form: Form, params: PyTree, length: int) -> tuple[list[str], list[str]]:
    """Name both kinds of `activations` that have a row for each input, in order of computing."""
    names: list[list[str]] = []

    def collect(params: PyTree, tokens: Tokens) -> None:
        for found in activations(model, form, params, tokens):
            names.append([name for name, x in found.items() if getattr(x, "shape", ())[:1] == (ODD_BATCH,)])

    jax.eval_shape(collect, params, jax.ShapeDtypeStruct((ODD_BATCH, length), jnp.int32))
    return names[0], names[1]
