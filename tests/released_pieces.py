"""The user's own pieces that the folders in data/release-* were trained with. Their fingerprints are stored there."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from canonrep_jax import sweep
from canonrep_jax.boolean import BooleanConfig

SMALL = {"model": "lazy", "width": 4, "batch_size": 8, "num_seeds": 2, "eval_every": 20}


class Bag(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Dropout(0.1, deterministic=not train)(nn.Embed(self.num_classes + 2, 4)(tokens))
        features = x.reshape(len(x), -1)
        self.sow("intermediates", "features", features)
        return nn.Dense(self.num_classes)(features)


class Attender(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(self.num_classes + 2, 4)(tokens)
        x = x + nn.MultiHeadDotProductAttention(2)(x)
        return nn.Dense(self.num_classes)(nn.gelu(nn.Dense(6)(x[:, -1])))


def absolute_deviation(batch):
    return jnp.abs(batch.deviation).sum(axis=1).mean()


def adamw(learning_rate, weight_decay):
    return optax.adamw(learning_rate, b2=0.98, weight_decay=weight_decay)


def largest_logit(batch):
    return {"largest": batch.logits.max(axis=1)}


def leaky_deviation(batch):
    return jnp.abs(batch.deviation).sum(axis=1).mean() + batch.hyper["leak"] * jnp.abs(batch.projected).mean()


def momentum(learning_rate, weight_decay, decay):
    return optax.sgd(learning_rate, momentum=decay)


def muon(learning_rate, weight_decay):
    return optax.contrib.muon(learning_rate, weight_decay=weight_decay)


def muon_with_axes(learning_rate, weight_decay):
    def axes(params):
        outputs_first = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=0)
        return jax.tree.map(lambda w: outputs_first if w.ndim == 2 else None, params)

    return optax.contrib.muon(learning_rate, weight_decay=weight_decay, muon_weight_dimension_numbers=axes)


def clipped_sgd(learning_rate, weight_decay):
    return optax.chain(optax.adaptive_grad_clip(0.01), optax.sgd(learning_rate))


def factored(learning_rate, weight_decay):
    return optax.adafactor(learning_rate, min_dim_size_to_factor=2)


def boolean_sweep(steps, out):
    configs = [BooleanConfig(f="x0*x1", d=4, unseen="x0=-1,x1=-1", lr=lr, **SMALL, steps=steps) for lr in (0.01, 0.1)]
    return sweep(configs, out=out)
