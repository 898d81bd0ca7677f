"""One seed's weights between a snapshot's names and the PyTorch model's. Both keep matrices as [outputs, inputs]."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike

from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.models.roles import READOUT_BIAS


def _sources(num_layers: int, tied: bool) -> dict[str, list[str]]:
    """For each PyTorch tensor, the arrays that are stacked in it."""
    names = {"embedding.weight": ["embedding"], "positions": ["positions"]}
    names |= {} if tied else {"readout.weight": ["readout"]}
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
    """A state dict for `Transformer.load_state_dict`."""
    _require("weights", weights, ["embedding"])
    if np.ndim(weights["embedding"]) != 2:
        raise SettingError("weights", "these are of several seeds; take one, as in {name: w[0] for name, w in ...}")
    if READOUT_BIAS in weights:
        raise SettingError("weights", "these have a readout bias, which the PyTorch model lacks")
    sources = _sources(sum(name.endswith("mlp_in.bias") for name in weights), tied="readout" not in weights)
    _require("weights", weights, [part for parts in sources.values() for part in parts])
    return {name: torch.from_numpy(np.concatenate([weights[x] for x in parts])) for name, parts in sources.items()}


def from_torch(state_dict: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """The inverse of `to_torch`."""
    _require("state_dict", state_dict, ["positions"])
    sources = _sources(sum(name.endswith("linear1.bias") for name in state_dict), "readout.weight" not in state_dict)
    _require("state_dict", state_dict, list(sources))
    return {
        part: values.numpy(force=True).copy()
        for name, parts in sources.items()
        for part, values in zip(parts, state_dict[name].chunk(len(parts)), strict=True)
    }
