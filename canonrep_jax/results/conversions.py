"""A model's weights for other libraries, and from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import CanonrepError, require_extra
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.plain import with_hooks
from canonrep_jax.models.state_dicts import Vocabulary, read_state_dict
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.models.transformer_lens import to_transformer_lens
from canonrep_jax.runs.history import Arrays
from canonrep_jax.settings.config import DEFAULTS, Config, named_setting
from canonrep_jax.tasks.array_files import as_numpy, named_arrays, read_arrays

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


def token_sequence(value: Any) -> tuple[int | str, ...]:
    """
    >>> token_sequence("A, b, 113")
    ('a', 'b', 113)
    """
    items = parsing.comma_list(value) if isinstance(value, str) else value
    words = [str(item).strip().lower() for item in items]
    if (words.count("a"), words.count("b")) != (1, 1):
        raise ValueError("it must have a and b once each, and the numbers of any other tokens, as in a,b,113")
    return tuple(word if word in ("a", "b") else parsing.integer(0)(word) for word in words)


def from_state_dict(
    config: Config, weights: Any, activation: str, normalization: str | None, tokens: str | Sequence[int | str] | None
) -> tuple[nn.Module, Arrays]:
    """The arguments are those of `Snapshot.from_transformer_lens`."""
    config.form.require_table("task", "someone else's model")
    if config.spec.searched:
        config.spec.require_group("structure", "someone else's model")
    if isinstance(weights, Mapping):
        arrays = named_arrays(weights)
    else:
        arrays = read_arrays("weights", parsing.named("weights", parsing.path, weights))
    residues = config.spec.residues if config.spec.on_units else np.arange(config.n)
    return read_state_dict(
        {name: as_numpy("weights", x) for name, x in arrays.items()},
        Vocabulary(config.n, residues, int(residues[-1]) + 1),
        named_setting("activation", activation),
        None if normalization is None else named_setting("normalization", normalization),
        None if tokens is None else parsing.named("tokens", token_sequence, tokens),
    )
