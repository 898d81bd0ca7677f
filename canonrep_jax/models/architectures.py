"""The built-in models, by the setting that chooses them."""

import dataclasses

import flax.linen as nn

from canonrep_jax.models.mlp import ChughtaiMLP, GromovMLP
from canonrep_jax.models.nanda import NandaTransformer
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.settings.config import MODEL, Config

ARCHITECTURES: dict[str, type[nn.Module]] = {
    "transformer": Transformer,
    "nanda": NandaTransformer,
    "gromov": GromovMLP,
    "chughtai": ChughtaiMLP,
}


def build(config: Config) -> nn.Module:
    """The config has its automatic values filled in. Each model takes the settings that it has a field for."""
    module = ARCHITECTURES[config.architecture]
    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(module) if field.name in MODEL}
    if config.words:
        form = config.form
        settings |= {"special_tokens": form.vocabulary - form.classes, "answers_everywhere": form.answers > 1}
    return module(num_classes=config.n, **settings)
