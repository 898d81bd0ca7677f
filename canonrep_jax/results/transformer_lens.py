"""TransformerLens's config as the fields of our `HookedTransformer`, and a snapshot as its model or as PyTorch's."""

import re
from collections.abc import Mapping
from typing import Any

from canonrep_jax.config.settings import DEFAULTS
from canonrep_jax.errors import CanonrepError, require_extra
from canonrep_jax.folders.history import Arrays
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import with_hooks
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.results.snapshot_files import StoredSnapshot
from canonrep_jax.results.state_dicts import EMBEDDING, POSITIONS, unsupported

THEIR_ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu": "gelu", "relu": "relu", "silu": "silu"}
ACTIVATIONS = {theirs: ours for ours, theirs in THEIR_ACTIVATIONS.items()}
ACTIVATIONS |= dict.fromkeys(["gelu_tanh", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
ACTIVATIONS |= {"swish": "silu", "quadratic": "quadratic", "square": "quadratic"}
NORMALIZATIONS = {"ln": "layernorm", "lnpre": "layernorm", "rms": "rmsnorm", "rmspre": "rmsnorm", "none": "none"}
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
# By a config's key, the field that it sets, and our values by theirs. Of several keys for a field, the first counts.
CHOICES: dict[str, tuple[str, Mapping[str, object]]] = {
    "act_fn": ("activation", ACTIVATIONS),
    "act_type": ("activation", ACTIVATIONS),  # Nanda et al.'s
    "activation": ("activation", ACTIVATIONS),
    "normalization_type": ("normalization", NORMALIZATIONS),
    "positional_embedding_type": ("positions", {name: name for name in ("standard", "shortformer", "alibi")}),
    "attention_dir": ("causal", {"causal": True, "bidirectional": False}),
    "parallel_attn_mlp": ("parallel", BOOLEANS),
    "scale_attn_by_inverse_layer_idx": ("divide_by_layer", BOOLEANS),
    "final_rms": ("final_rms", BOOLEANS),
}
# They change the function and leave no array. Each is off if it is None, false or negative.
NOT_SUPPORTED = ("attn_scores_soft_cap", "output_logits_soft_cap", "clip_qkv", "use_logn_attn")
CONFIG_KEYS = {*CHOICES, *NOT_SUPPORTED, "use_local_attn", "window_size", "attn_types", "use_attn_scale", "attn_scale"}
CONFIG_KEYS |= {"eps", "p"}
# What a config may have besides: sizes and layers, which the arrays show; how the model was trained; and those of
# TransformerLens's options that are for its hooks, its tokenizers or the positions that we refuse.
NO_EFFECT = re.compile(
    r"""(n|d|num|max)_\w+|(vocab|batch|hidden)_(size|dim|style)|width|depth|layers
    |attn_only|gated_mlp|uses_rms_norm|use_qk_norm
    |post_embedding_ln|use_normalization_before_and_after|use_attention_sinks|experts_per_token|norm_topk_prob
    |lr|learning_rate|wd|weight_decay|betas?\d?|optimizer|dropout|epochs|steps|warmup\w*|frac\w*|train_\w+|task|fn_name
    |stopping_thresh|\w+_every(_\w+)?|\w*seed|device|dtype|((model|run|experiment|dataset|tokenizer)_)?name
    |init\w+|\w*checkpoint\w*|original_architecture
    |use_(attn_result|attn_in|split_qkv_input|hook_\w+)|\w+_bos|decoder_start_token_id|trust_remote_code|load_in_4bit
    |layer_norm_folding|tie_word_embeddings|ungroup_grouped_query_attention|(rotary|yarn|NTK)_\w+|use_\w+_rope""",
    re.X,
)


def _positive(config: Mapping[str, Any], key: str) -> float | None:
    """Read an option that is a number. It is None if it is off."""
    if not (value := config.get(key)):
        return None
    try:
        number = float(str(value))  # YAML reads 1e-5 as text
    except ValueError:
        raise unsupported(f"its config has {key} = {value}, where a number belongs") from None
    return number if number > 0 else None


def _windows(config: Mapping[str, Any], layers: int) -> tuple[int, ...]:
    if not config["use_local_attn"]:
        return ()
    kinds = config.get("attn_types")
    size = _positive(config, "window_size")
    if not size or not isinstance(kinds, list) or len(kinds) < layers:
        raise unsupported("its config has use_local_attn, which needs a window_size and attn_types for every layer")
    return tuple(int(size) if kind == "local" else 0 for kind in kinds[:layers])


def fields_of(config: Mapping[str, Any], layers: int, has_neurons: bool) -> dict[str, Any]:
    """Return the fields that a config sets. Refuse an option that is not known, or that we cannot compute."""
    config = {key: value for key, value in config.items() if value is not None or key == "normalization_type"}
    for key in config:
        if key not in CONFIG_KEYS and not NO_EFFECT.fullmatch(key):
            waive = f'if it changes nothing that the model computes, give {{"{key}": null}} as config='
            raise unsupported(f"its config has {key}, which is no known option; {waive}")
    fields: dict[str, Any] = {}
    for key, (field, values) in CHOICES.items():
        if key not in config or (field == "activation" and not has_neurons):
            continue
        if str(config[key]).lower() not in values:
            raise unsupported(f"its config has {key} = {config[key]}, which is not supported")
        fields.setdefault(field, values[str(config[key]).lower()])
    for key in NOT_SUPPORTED:
        if config.get(key) is True or _positive(config, key):
            raise unsupported(f"its config has {key} = {config[key]}, which is not supported")
    if "use_local_attn" in config:
        fields["windows"] = _windows(config, layers)
    if "use_attn_scale" in config or "attn_scale" in config:
        fields["score_divisor"] = _positive(config, "attn_scale") if config.get("use_attn_scale", True) else 1.0
    if epsilon := _positive(config, "eps"):
        fields["epsilon"] = epsilon
    return fields


def _config_of(model: HookedTransformer, state: Arrays) -> dict[str, object]:
    """Return the arguments of the model's `HookedTransformerConfig`."""
    if model.first_b:
        raise CanonrepError("this model's b has a vocabulary of its own, which a converted model would not know")
    if model.activation not in THEIR_ACTIVATIONS:
        raise CanonrepError(f"TransformerLens has no {model.activation} activation")
    heads, d_model, d_head = state["blocks.0.attn.W_Q"].shape
    norm = {"layernorm": "LN", "rmsnorm": "RMS"}.get(model.normalization)
    if norm and "ln_final.w" not in state:
        norm += "Pre"
    config = {
        "n_layers": model.num_layers,
        "n_heads": heads,
        "d_model": d_model,
        "d_head": d_head,
        "n_ctx": len(state.get(POSITIONS, model.sequence)),
        "d_vocab": len(state[EMBEDDING]),
        "d_vocab_out": model.num_classes,
        "normalization_type": norm,
        "final_rms": model.final_rms,
        "eps": model.epsilon,
        "positional_embedding_type": model.positions,
        "attention_dir": "causal" if model.causal else "bidirectional",
        "parallel_attn_mlp": model.parallel,
        "attn_scale": model.score_divisor or -1.0,
        "scale_attn_by_inverse_layer_idx": model.divide_by_layer,
        "device": "cpu",
        "init_weights": False,
    }
    if any(model.windows):
        kinds = ["local" if window else "global" for window in model.windows]
        config |= {"use_local_attn": True, "window_size": max(model.windows), "attn_types": kinds}
    if "blocks.0.mlp.W_in" not in state:
        return config | {"attn_only": True}
    return config | {"d_mlp": state["blocks.0.mlp.W_in"].shape[1], "act_fn": THEIR_ACTIVATIONS[model.activation]}


def _check_convertible(snapshot: StoredSnapshot) -> None:
    snapshot._of.config.form.require_table("snapshot", "converting a model")
    if snapshot._of.task.tokens is not None:
        raise CanonrepError("this seed's operands are renamed, which a converted model would not know")


def to_transformer_lens(snapshot: StoredSnapshot) -> Any:
    _check_convertible(snapshot)
    model, state = with_hooks(snapshot._own_model, snapshot.weights)
    if not isinstance(model, HookedTransformer):
        raise CanonrepError("only a built-in transformer converts to TransformerLens, and no MLP or own model")
    config = _config_of(model, state)
    require_extra("to_transformer_lens", "transformer-lens")
    import torch
    import transformer_lens

    if not hasattr(transformer_lens, "HookedTransformer"):
        raise CanonrepError("TransformerLens 4 has no HookedTransformer; install this package's transformer-lens extra")
    theirs = transformer_lens.HookedTransformer(transformer_lens.HookedTransformerConfig(**config))
    zeros = {name: torch.zeros_like(x) for name, x in theirs.named_parameters()}  # for the biases that ours has not
    theirs.load_state_dict(dict(theirs.named_buffers()) | zeros | {name: torch.tensor(x) for name, x in state.items()})
    return theirs.eval()


def to_torch_model(snapshot: StoredSnapshot) -> Any:
    _check_convertible(snapshot)
    config = snapshot._of.config
    as_in_paper = all(getattr(config, name) == DEFAULTS[name] for name in ("activation", "normalization", "positions"))
    if type(snapshot._model) is not Transformer or not as_in_paper:
        raise CanonrepError("only the built-in transformer converts to PyTorch, with its GELU, LayerNorm and positions")
    require_extra("torch_model", "torch")
    from canonrep_jax import baseline

    sizes = {name: getattr(config, name) for name in ("d_model", "num_heads", "d_ff", "num_layers", "dropout", "tied")}
    converted = baseline.Transformer(config.n, **sizes)
    converted.load_state_dict(baseline.to_torch(snapshot.weights))
    return converted.eval()
