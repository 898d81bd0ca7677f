"""Appendix C's transformer from PyTorch's stock modules."""

import math
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from canonrep_jax import parsing
from canonrep_jax.models.transformer import SPECIAL_TOKENS
from canonrep_jax.settings.config import named_setting
from canonrep_jax.tasks.examples import TABLE_LENGTH


class Transformer(nn.Module):
    """Tokens to the logits at "=". Load its weights with `to_torch`: those that it starts with are PyTorch's own."""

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
        sizes = {"d_model": d_model, "num_heads": num_heads, "d_ff": d_ff, "num_layers": num_layers}
        d_model, num_heads, d_ff, num_layers, dropout, tied, dtype = (
            named_setting(name, value)
            for name, value in (sizes | {"dropout": dropout, "tied": tied, "dtype": dtype}).items()
        )
        self.num_classes, self.autocast = num_classes, dtype == "bfloat16"
        self.embedding = nn.Embedding(num_classes + SPECIAL_TOKENS, d_model)
        self.positions = nn.Parameter(torch.randn(TABLE_LENGTH, d_model))
        self.dropout = nn.Dropout(dropout)
        # Given an nn.GELU module instead, the layer would switch to the exact form in evaluation mode.
        gelu = partial(nn.functional.gelu, approximate="tanh")
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(d_model, num_heads, d_ff, dropout, gelu, norm_first=True)
            for _ in range(num_layers)
        )
        self.final_norm = nn.LayerNorm(d_model)
        self.readout = None if tied else nn.Linear(d_model, num_classes, bias=False)
        causal = nn.Transformer.generate_square_subsequent_mask(TABLE_LENGTH)
        self.register_buffer("causal", causal, persistent=False)

    def forward(self, tokens: Int[Tensor, "batch 4"]) -> Float[Tensor, "batch n"]:
        x = self.embedding(tokens.T) * math.sqrt(self.embedding.embedding_dim) + self.positions[:, None]
        x = self.dropout(x)  # positions first, which spares the attention layers their transposes
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            for block in self.blocks:
                x = block(x, self.causal, is_causal=True)
        readout = self.embedding.weight[: self.num_classes] if self.readout is None else self.readout.weight
        return self.final_norm(x[-1]) @ readout.T
