"""The measurements of --diagnostics, each a pure function of one seed's weights and training examples.

None of them sees a held-out example, or shares a random key with training.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from canonrep_jax.config.settings import BY_SAMPLE_SIZE, NBETA, RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.models.plain import forward
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.tasks.examples import PAD, Form, with_last_repeated
from canonrep_jax.training import estimators
from canonrep_jax.training.custom_model import blame, weight_shapes
from canonrep_jax.training.estimators import Sampler, excess_losses, learning_coefficient, step_size_for
from canonrep_jax.training.stacks import AnyArray
from canonrep_jax.training.step import Labels, StepDefinition, Tokens, reported_loss

TOKENS_PER_CHUNK = 8192

MOST_EXAMPLES = 4096
KERNEL_EXAMPLES = 512
SGLD_BATCH = 128
PARTS_OF_A_LAYER = r"\.(weight|kernel|bias|scale|embedding)$"
WHY_EMPTY = {
    "sharpness": "Lanczos's iteration has not converged",
    "alignment": "the estimate of the kernel's norm has not converged",
    "dimension": "too few of the features are distinct",
    "llc": "its chains have not settled above the loss at which they began",
}

Columns = dict[str, Array]


def in_chunks(compute: Callable[..., Array], tokens: Tokens, *more: Array) -> Array:
    """Apply `compute` to all rows. Its derivatives keep one chunk's activations at a time, and compute them again."""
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
    as_in_training: bool = False  # which is faster, but has only reverse-mode derivatives

    @classmethod
    def of(cls, module: nn.Module, config: RunConfig) -> Self:
        return cls(module, config.form, config.loss, config.stablemax)

    def last_logits(self, params: PyTree, tokens: Tokens) -> Float[Array, "batch n"]:
        def compute(tokens: Tokens) -> Array:
            logits, _ = forward(self.module, self.form, params, tokens)
            return logits[:, -1] if logits.ndim == 3 else logits

        return in_chunks(compute, tokens)

    def last_features(self, params: PyTree, tokens: Tokens) -> Float[Array, "batch d"]:
        def compute(tokens: Tokens) -> Array:
            _, sown = forward(self.module, self.form, params, tokens)
            if "features" not in sown:
                raise SettingError("diagnostics", 'cannot measure dimension: the model sows no "features"')
            features = sown["features"].astype(jnp.float32)
            return with_last_repeated(features, tokens)[:, -1] if features.ndim == 3 else features

        return in_chunks(compute, tokens)

    def loss(self, params: PyTree, tokens: Tokens, labels: Labels) -> Float[Array, ""]:
        """Return the mean over all answers, with no penalty."""

        def by_input(tokens: Tokens, labels: Labels) -> Float[Array, " batch"]:
            logits, _ = forward(self.module, self.form, params, tokens, as_in_training=self.as_in_training)
            rows = logits.reshape(-1, self.form.classes)
            losses = reported_loss(self.loss_name, self.stablemax, rows, labels.reshape(-1))
            is_answer = tokens != PAD if self.form.mixed and self.form.answers > 1 else None
            return losses.reshape(labels.shape).mean(axis=1, where=is_answer)

        return in_chunks(by_input, tokens, labels).mean()


class Sample(NamedTuple):
    """The training examples that a seed is diagnosed on. They are the same at every step."""

    seed: Int[AnyArray, ""]
    tokens: Int[AnyArray, "examples length"]
    labels: Int[AnyArray, "examples answers"]
    nbeta: Float[AnyArray, ""]  # the inverse temperature of the learning coefficient

    @classmethod
    def of(
        cls,
        seed: int,
        tokens: Int[np.ndarray, "training length"],
        labels: Int[np.ndarray, "training answers"],
        nbeta: float | str | None = None,
    ) -> "Sample":
        """Draw the examples in a random order, since a curriculum's lie level after level."""
        rows = np.random.default_rng(seed).choice(len(tokens), min(len(tokens), MOST_EXAMPLES), replace=False)
        if nbeta == BY_SAMPLE_SIZE:
            nbeta = len(rows) / math.log(max(len(rows), 2))
        examples = tokens[rows].astype(np.int32), labels[rows].astype(np.int32)
        return cls(np.uint32(seed), *examples, np.float32(nbeta or NBETA))

    @classmethod
    def empty(cls) -> "Sample":
        """Make the sample for diagnostics that read only the weights."""
        return cls(None, None, None, None)

    @classmethod
    def shapes(cls, form: Form, size: int) -> "Sample":
        array = jax.ShapeDtypeStruct
        examples = array((size, form.length), np.int32), array((size, form.answers), np.int32)
        return cls(array((), np.uint32), *examples, array((), np.float32))

    @property
    def key(self) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), np.uint32(2**32 - 1))


def _layer_of(array: str) -> str:
    """Name the layer that an array belongs to.

    >>> _layer_of("block_0.query.bias"), _layer_of("embedding")
    ('block_0.query', 'embedding')
    """
    return re.sub(r"\s", "_", re.sub(PARTS_OF_A_LAYER, "", array))


@dataclass(frozen=True)
class Diagnostics:
    """Each method is the diagnostic of its name."""

    model: PlainModel
    params: PyTree
    sample: Sample
    sampler: Sampler

    def _loss(self, params: PyTree) -> Array:
        return self.model.loss(params, self.sample.tokens, self.sample.labels)

    def norms(self) -> Columns:
        layers = defaultdict(list)
        for name, weight in to_arrays(self.params).items():
            layers[_layer_of(name)].append(weight)
        return {f"norm_{layer}": optax.tree.norm(weights) for layer, weights in layers.items()}

    def rank(self) -> Columns:
        matrices = {name: w for name, w in to_arrays(self.params).items() if w.ndim >= 2 and not _is_bias(name)}
        if not matrices:
            raise SettingError("diagnostics", "cannot measure rank: the model has no matrix")
        return {f"rank_{_layer_of(name)}": estimators.effective_rank(jnp.asarray(w)) for name, w in matrices.items()}

    def gradient(self) -> Columns:
        return {"gradient_norm": optax.tree.norm(jax.grad(self._loss)(self.params))}

    def sharpness(self) -> Columns:
        loss = partial(
            replace(self.model, as_in_training=True).loss, tokens=self.sample.tokens, labels=self.sample.labels
        )
        return {"sharpness": estimators.sharpness(loss, self.params, self.sample.key)}

    def alignment(self) -> Columns:
        logits = partial(self.model.last_logits, tokens=self.sample.tokens[:KERNEL_EXAMPLES])
        labels = self.sample.labels[:KERNEL_EXAMPLES, -1]
        return {"alignment": estimators.alignment(logits, self.params, labels, self.sample.key)}

    def dimension(self) -> Columns:
        return {"dimension": estimators.two_nn(self.model.last_features(self.params, self.sample.tokens))}

    def llc(self) -> Columns:
        _, tokens, labels, nbeta = self.sample
        n = len(tokens)

        def batch_loss(params: PyTree, key: Array) -> Array:
            rows = jax.random.randint(key, (SGLD_BATCH,), 0, n) if n > SGLD_BATCH else jnp.arange(n)
            return self.model.loss(params, tokens[rows], labels[rows])

        step_size: Any = self.sampler.step_size
        if step_size is None:
            step_size = step_size_for(self.sharpness()["sharpness"], nbeta, self.sampler)
        excess = excess_losses(batch_loss, self.params, nbeta, step_size, self.sampler, self.sample.key)
        value, error = learning_coefficient(excess, nbeta)
        return {"llc": value, "llc_error": error, "llc_nbeta": nbeta}


def _is_bias(array: str) -> bool:
    """Tell a bias by its name, since one with a row for each head has two axes."""
    return bool(re.search(r"(^|\.)(bias|b_\w+)$", array))


def measure(name: str, model: PlainModel, sampler: Sampler, params: PyTree, sample: Sample) -> Columns:
    """Compute one diagnostic's columns. If the model cannot give it, tracing this refuses it by name."""
    with blame("diagnostics", f"measuring {name}"), jax.default_matmul_precision("highest"):
        in_float32 = jax.tree.map(lambda w: w.astype(jnp.float32), params)
        columns = getattr(Diagnostics(model, in_float32, sample, sampler), name)()
    return {column: jnp.where(jnp.isfinite(x), x, jnp.nan) for column, x in columns.items()}


def of_run(definition: StepDefinition, name: str) -> Callable[[PyTree, Sample], Columns]:
    """Return a diagnostic as a run takes it: a function of the weights and the sample."""
    model = PlainModel(definition.model, definition.form, definition.loss, "stablemax" in definition.options)
    return partial(measure, name, model, Sampler())


def check_model(definition: StepDefinition) -> None:
    """Refuse the first diagnostic that a user's model cannot give."""
    for name in definition.diagnostics:
        params = weight_shapes(definition.model, definition.form, 2)
        jax.eval_shape(of_run(definition, name), params, Sample.shapes(definition.form, SGLD_BATCH))


def left_empty(columns: Mapping[str, Any]) -> list[str]:
    return [name for name in WHY_EMPTY if math.isnan(columns.get(name, 0))]


def warn_of_empty(name: str, where: str) -> None:
    warnings.warn(f"{name} is left empty {where}: {WHY_EMPTY[name]}", stacklevel=1)
