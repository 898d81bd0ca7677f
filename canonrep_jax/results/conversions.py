"""A model's weights for other libraries."""

from typing import Any

import flax.linen as nn

from canonrep_jax.errors import CanonrepError, require_extra
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import with_hooks
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.models.transformer_lens import to_transformer_lens
from canonrep_jax.runs.history import Arrays
from canonrep_jax.settings.config import DEFAULTS, Config

SIZES = ("d_model", "num_heads", "d_ff", "num_layers", "dropout", "tied")


def as_torch_model(config: Config, model: nn.Module | None, weights: Arrays) -> Any:
    as_in_paper = all(getattr(config, name) == DEFAULTS[name] for name in ("activation", "normalization", "positions"))
    if type(model) is not Transformer or not as_in_paper:
        raise CanonrepError("only the built-in transformer converts to PyTorch, with its GELU, LayerNorm and positions")
    require_extra("torch_model", "torch")
    from canonrep_jax import baseline

    converted = baseline.Transformer(config.n, **{name: getattr(config, name) for name in SIZES})
    converted.load_state_dict(baseline.to_torch(weights))
    return converted.eval()


def as_transformer_lens(model: nn.Module, weights: Arrays) -> Any:
    plain, state = with_hooks(model, weights)
    if not isinstance(plain, HookedTransformer):
        raise CanonrepError("only a built-in transformer converts to TransformerLens, and no MLP or own model")
    return to_transformer_lens(plain, state)
