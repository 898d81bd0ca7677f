"""A run's model and loss as plain functions of the weights, for measuring. The step has its own, quicker forms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from canonrep_jax.errors import SettingError
from canonrep_jax.models.plain import forward
from canonrep_jax.settings.config import Config
from canonrep_jax.tasks.examples import Form
from canonrep_jax.training.step import Labels, Tokens, reported_loss

TOKENS_PER_CHUNK = 8192


def in_chunks(compute: Callable[..., Array], tokens: Tokens, *more: Array) -> Array:
    """`compute` on all rows. Its derivatives keep the activations of one chunk at a time, and compute them again."""
    count, length = tokens.shape
    chunks = math.ceil(count * length / TOKENS_PER_CHUNK)
    if chunks == 1:
        return compute(tokens, *more)
    size = math.ceil(count / chunks)

    def split(x: Array) -> Array:
        return jnp.resize(x, (chunks, size, *x.shape[1:]))  # the last chunk is filled up with the first rows

    results = jax.lax.map(jax.checkpoint(lambda chunk: compute(*chunk)), [split(x) for x in (tokens, *more)])
    return results.reshape(-1, *results.shape[2:])[:count]


@dataclass(frozen=True)
class PlainModel:
    module: nn.Module
    form: Form
    loss_name: str
    stablemax: bool

    @classmethod
    def of(cls, module: nn.Module, config: Config) -> Self:
        return cls(module, config.form, config.loss, config.stablemax)

    def last_logits(self, params: Any, tokens: Tokens) -> Float[Array, "batch n"]:
        def compute(tokens: Tokens) -> Array:
            logits, _ = forward(self.module, self.form, params, tokens)
            return logits[:, -1] if logits.ndim == 3 else logits

        return in_chunks(compute, tokens)

    def last_features(self, params: Any, tokens: Tokens) -> Float[Array, "batch d"]:
        def compute(tokens: Tokens) -> Array:
            _, sown = forward(self.module, self.form, params, tokens)
            if "features" not in sown:
                raise SettingError("diagnostics", 'cannot measure dimension: the model sows no "features"')
            features = sown["features"].astype(jnp.float32)
            return features[:, -1] if features.ndim == 3 else features

        return in_chunks(compute, tokens)

    def loss(self, params: Any, tokens: Tokens, labels: Labels) -> Float[Array, ""]:
        """The mean over all answers, with no penalty."""

        def by_input(tokens: Tokens, labels: Labels) -> Float[Array, " batch"]:
            logits, _ = forward(self.module, self.form, params, tokens)
            rows = logits.reshape(-1, self.form.classes)
            losses = reported_loss(self.loss_name, self.stablemax, rows, labels.reshape(-1))
            return losses.reshape(labels.shape).mean(axis=1)

        return in_chunks(by_input, tokens, labels).mean()
