"""Appendix C's transformer from PyTorch's stock modules."""

from __future__ import annotations  # so that the manual can be built without PyTorch

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from torch import Tensor, nn

from canonrep_jax import parsing
from canonrep_jax.config.settings import named_setting
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.models.roles import READOUT_BIAS
from canonrep_jax.models.transformer import SPECIAL_TOKENS
from canonrep_jax.tasks.examples import TABLE_LENGTH


class Transformer(nn.Module):
    """The paper's transformer, which maps the tokens a, op, b, = to the logits at "=".

    Its first weights are PyTorch's own. Load a run's with `to_torch`.

    Args:
        num_classes: The task's n.
        d_model, num_heads, d_ff, num_layers, dropout, tied, dtype: As for `Config`.
    """

    causal: Tensor

    def __init__(
        self,
        num_classes: int,
        *,
        d_model: int = 128,
        num_heads: int = 4,
        d_ff: int = 512,
        num_layers: int = 2,
        dropout: float = 0.1,
        tied: bool = True,
        dtype: str = "float32",
    ) -> None:
        super().__init__()
        num_classes = parsing.named("num_classes", parsing.integer(1), num_classes)
        d_model = named_setting("d_model", d_model)
        num_heads = named_setting("num_heads", num_heads)
        d_ff = named_setting("d_ff", d_ff)
        dropout = named_setting("dropout", dropout)
        self.num_classes = num_classes
        self.autocast = named_setting("dtype", dtype) == "bfloat16"
        self.embedding = nn.Embedding(num_classes + SPECIAL_TOKENS, d_model)
        self.positions = nn.Parameter(torch.randn(TABLE_LENGTH, d_model))
        self.dropout = nn.Dropout(dropout)
        # Given an nn.GELU module instead, the layer would switch to the exact form in evaluation mode.
        gelu = partial(nn.functional.gelu, approximate="tanh")
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(d_model, num_heads, d_ff, dropout, gelu, norm_first=True)
            for _ in range(named_setting("num_layers", num_layers))
        )
        self.final_norm = nn.LayerNorm(d_model)
        self.readout = None if named_setting("tied", tied) else nn.Linear(d_model, num_classes, bias=False)
        causal = nn.Transformer.generate_square_subsequent_mask(TABLE_LENGTH)
        self.register_buffer("causal", causal, persistent=False)

    def forward(self, tokens: Int[Tensor, "batch 4"]) -> Float[Tensor, "batch n"]:
        """Return the logits for rows of the tokens a, op, b and =."""
        x = self.embedding(tokens.T) * math.sqrt(self.embedding.embedding_dim) + self.positions[:, None]
        x = self.dropout(x)  # positions first, which spares the attention layers their transposes
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            for block in self.blocks:
                x = block(x, self.causal, is_causal=True)
        readout = self.embedding.weight[: self.num_classes] if self.readout is None else self.readout.weight
        return self.final_norm(x[-1]) @ readout.T


def _sources(num_layers: int, tied: bool) -> dict[str, list[str]]:
    """Map the name of each PyTorch tensor to those of the arrays that are stacked in it."""
    names = {"embedding.weight": ["embedding"], "positions": ["positions"]}
    if not tied:
        names["readout.weight"] = ["readout"]
    for kind, norm_kind in (("weight", "scale"), ("bias", "bias")):
        names[f"final_norm.{kind}"] = [f"final_norm.{norm_kind}"]
        block = {
            f"self_attn.in_proj_{kind}": [f"query.{kind}", f"key.{kind}", f"value.{kind}"],
            f"self_attn.out_proj.{kind}": [f"output.{kind}"],
            f"linear1.{kind}": [f"mlp_in.{kind}"],
            f"linear2.{kind}": [f"mlp_out.{kind}"],
            f"norm1.{kind}": [f"attention_norm.{norm_kind}"],
            f"norm2.{kind}": [f"mlp_norm.{norm_kind}"],
        }
        for i in range(num_layers):
            names |= {f"blocks.{i}.{name}": [f"block_{i}.{part}" for part in parts] for name, parts in block.items()}
    return names


def _require(argument: str, arrays: Mapping[str, object], names: list[str]) -> None:
    require_type(argument, arrays, Mapping, "a dict of arrays by name")
    if missing := [name for name in names if name not in arrays]:
        raise SettingError(argument, f"there is no array called {missing[0]}")


def to_torch(weights: Mapping[str, ArrayLike]) -> dict[str, torch.Tensor]:
    """Convert one seed's weights for PyTorch.

    Args:
        weights: Arrays by name, as a snapshot's `weights`.

    Returns:
        A state dict for `Transformer.load_state_dict`.
    """
    _require("weights", weights, ["embedding"])
    if np.ndim(weights["embedding"]) != 2:
        raise SettingError("weights", "these are of several seeds; take one, as in {name: w[0] for name, w in ...}")
    if READOUT_BIAS in weights:
        raise SettingError("weights", "these have a readout bias, which the PyTorch model lacks")
    sources = _sources(sum(name.endswith("mlp_in.bias") for name in weights), tied="readout" not in weights)
    _require("weights", weights, [part for parts in sources.values() for part in parts])
    return {name: torch.from_numpy(np.concatenate([weights[x] for x in parts])) for name, parts in sources.items()}


def from_torch(state_dict: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Convert a PyTorch model's weights back.

    Args:
        state_dict: That of a `Transformer`.

    Returns:
        Arrays by name, as a snapshot's `weights`.
    """
    _require("state_dict", state_dict, ["positions"])
    sources = _sources(sum(name.endswith("linear1.bias") for name in state_dict), "readout.weight" not in state_dict)
    _require("state_dict", state_dict, list(sources))
    return {
        part: values.numpy(force=True).copy()
        for name, parts in sources.items()
        for part, values in zip(parts, state_dict[name].chunk(len(parts)), strict=True)
    }
