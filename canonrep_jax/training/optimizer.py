"""The built-in optimizers, whose default is that of Appendix C, and the rival methods, which know no group."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PyTree

from canonrep_jax.canonical.deviation import Logits
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.models.roles import FLAX_MATRIX, PER_ELEMENT, Hidden, hidden_matrices, input_axes, name_of

MUON_RMS = 0.2  # of its updates: about AdamW's, so that one rate and one decay serve both
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's a, b and c
NEWTON_SCHULZ_STEPS = 5

TINY = 1e-30  # for weights or gradients that are all zero


Stack = Float[Array, "matrices short long"]


def as_one_vector(tree: PyTree) -> Float[Array, " weights"]:
    return ravel_pytree(tree)[0]


def as_stacks(names: Hidden, tree: PyTree) -> tuple[list[Stack], Float[Array, " rest"] | None]:
    """Stack the hidden matrices by shape, and join the rest as a vector. Muon treats a transpose alike."""
    by_shape = defaultdict(list)
    rest = []
    is_hidden = jax.tree.leaves(hidden_matrices(tree, names))
    for (path, w), hidden in zip(jax.tree.leaves_with_path(tree), is_hidden, strict=True):
        if hidden:
            matrix = w.reshape(math.prod(w.shape[axis] for axis in input_axes(path, w)), -1)
            wide = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
            by_shape[wide.shape].append(wide)
        else:
            rest.append(w)
    return [jnp.stack(matrices) for matrices in by_shape.values()], as_one_vector(rest) if rest else None


def _newton_schulz(x: Stack, unroll: bool) -> Stack:
    """Iterate X ← (a + bG + cG²)X, where G = XXᵀ."""
    a, b, c = NEWTON_SCHULZ

    def iterate(_: Array, x: Stack) -> Stack:
        gram = x @ x.mT
        return (a * jnp.eye(x.shape[1], dtype=x.dtype)[None] + b * gram + c * (gram @ gram)) @ x

    return jax.lax.fori_loop(0, NEWTON_SCHULZ_STEPS, iterate, x, unroll=unroll)


def orthogonalized(stacks: list[Stack], layout: str) -> list[Stack]:
    """Make matrices of norm 1 nearly orthogonal. A GPU takes all in one batch, since padding with zeros is exact."""
    if layout == "cpu":
        return [_newton_schulz(x, unroll=False) for x in stacks]
    short, long = np.max([x.shape[1:] for x in stacks], axis=0)
    padded = [jnp.pad(x, ((0, 0), (0, short - x.shape[1]), (0, long - x.shape[2]))) for x in stacks]
    parts = jnp.split(_newton_schulz(jnp.concatenate(padded), unroll=True), np.cumsum([len(x) for x in stacks]))
    return [part[:, : x.shape[1], : x.shape[2]] for part, x in zip(parts, stacks, strict=False)]


def joined(rule: optax.GradientTransformation, join: Callable[[PyTree], Any]) -> optax.GradientTransformation:
    """Apply the rule to a few joined arrays, which needs fewer kernels than one for each of the model's arrays.

    The weights stay apart, since joining them would copy them all twice in each step.
    """

    def update(grads: PyTree, state: optax.OptState, params: PyTree = None) -> tuple[PyTree, optax.OptState]:
        arrays, take_apart = jax.vjp(join, grads)  # joining only moves entries, so its transpose moves them back
        with jax.default_matmul_precision("highest"):
            direction, state = rule.update(arrays, state, arrays)
        # Without the barrier, XLA works the direction out again for each array that takes a part of it.
        direction = jax.lax.optimization_barrier(direction)
        return take_apart(direction)[0], state

    return optax.GradientTransformation(lambda params: rule.init(join(params)), update)


@dataclass(frozen=True)
class Optimizer:
    """Clipping, the optimizer's direction, the decay, and the rate with its schedule. All but `hidden` are settings."""

    optimizer: str = RunConfig.optimizer
    warmup_steps: int = RunConfig.warmup_steps
    cosine_steps: int = RunConfig.cosine_steps
    clip_norm: float = RunConfig.clip_norm
    beta1: float = RunConfig.beta1
    beta2: float = RunConfig.beta2
    adam_eps: float = RunConfig.adam_eps
    momentum: float | None = RunConfig.momentum
    hidden_rate: float = RunConfig.hidden_rate
    layout: str = "cpu"
    hidden: Hidden = None

    def share_of_rate(self, step: ArrayLike) -> ArrayLike:
        share = jnp.minimum(step / self.warmup_steps, 1) if self.warmup_steps else 1.0
        if not self.cosine_steps:
            return share
        decay = optax.cosine_decay_schedule(1.0, self.cosine_steps - self.warmup_steps)
        return share * decay(jnp.maximum(step - self.warmup_steps, 0))

    def clipped(self, rule: optax.GradientTransformation) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()

        def update(grads: PyTree, state: optax.OptState, params: PyTree = None) -> tuple[PyTree, optax.OptState]:
            return rule.update(clip.update(grads, optax.EmptyState())[0], state, params)

        return optax.GradientTransformation(rule.init, update)

    def muon(self) -> optax.GradientTransformation:
        """Muon on the stacks and Adam on the rest, both with Nesterov's momentum. A rate of -1 gives a direction."""
        axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
        without_iterations = optax.contrib.muon(
            learning_rate=-1.0,
            ns_steps=0,
            beta=self.momentum,
            eps=self.adam_eps,
            adam_b1=self.beta1,
            adam_b2=self.beta2,
            muon_weight_dimension_numbers=(axes, None),
            consistent_rms=MUON_RMS,
        )

        def update(grads: PyTree, state: optax.OptState, params: PyTree = None) -> tuple[PyTree, optax.OptState]:
            (stacks, rest), state = without_iterations.update(grads, state, params)
            scales = [MUON_RMS * math.sqrt(x.shape[2]) for x in stacks]  # which optax has applied already
            directions = orthogonalized(jax.tree.map(jnp.divide, stacks, scales), self.layout)
            return (jax.tree.map(jnp.multiply, directions, scales), rest), state

        return optax.GradientTransformation(without_iterations.init, update)

    def direction(self) -> optax.GradientTransformation:
        if self.optimizer == "muon":
            return joined(self.clipped(self.muon()), partial(as_stacks, self.hidden))
        rules = {
            "adamw": optax.scale_by_adam(self.beta1, self.beta2, self.adam_eps),
            "lion": optax.scale_by_lion(self.beta1, self.beta2),
            "sgd": optax.trace(self.momentum) if self.momentum else optax.identity(),
        }
        return joined(self.clipped(rules[self.optimizer]), as_one_vector)

    def with_hidden_rate(self, updates: PyTree, _params: PyTree) -> PyTree:
        is_hidden = hidden_matrices(updates, self.hidden)
        return jax.tree.map(lambda u, hidden: self.hidden_rate * u if hidden else u, updates, is_hidden)

    def __call__(self, learning_rate: ArrayLike, weight_decay: ArrayLike) -> optax.GradientTransformation:
        rate = optax.scale_by_learning_rate(lambda step: learning_rate * self.share_of_rate(step))
        decay = optax.add_decayed_weights(weight_decay)
        return optax.chain(self.direction(), decay, rate, optax.stateless(self.with_hidden_rate))


def grokfast(amplification: ArrayLike, alpha: ArrayLike) -> optax.GradientTransformation:
    """Grokfast-EMA (Lee et al. 2024): g + amplification · μ, where μ ← αμ + (1 - α)g starts at the first gradient."""
    average = optax.ema(alpha, debias=False)

    def update(grads: PyTree, state: optax.EmaState, params: PyTree = None) -> tuple[Any, optax.EmaState]:
        slow, state = average.update(grads, state._replace(ema=optax.tree.where(state.count == 0, grads, state.ema)))
        return optax.tree.add_scale(grads, amplification, slow), state

    return optax.flatten(optax.GradientTransformation(average.init, update))


def orthograd() -> optax.GradientTransformation:
    """⊥Grad (Prieto et al. 2025): each array's gradient without its part along the weights, at its old length."""

    def project(g: Array, w: Array) -> Array:
        across = g - w * ((w * g).sum() / (jnp.square(w).sum() + TINY))
        return across * (jnp.linalg.vector_norm(g) / (jnp.linalg.vector_norm(across) + TINY))

    return optax.stateless(lambda grads, params: jax.tree.map(project, grads, params))


def matrix_norms(params: PyTree, names: Hidden = None) -> PyTree:
    """Return the Frobenius norm of each hidden matrix, and None in the place of any other array.

    A matrix of zeros could never leave a multiple of its norm, so it gets an infinite one.
    """

    def norm(w: Array, hidden: bool) -> Array | None:
        return jnp.where(w.any(), jnp.linalg.norm(w.astype(jnp.float32)), jnp.inf) if hidden else None

    return jax.tree.map(norm, params, hidden_matrices(params, names))


def _within(w: Array, limit: ArrayLike, axis: int | tuple[int, ...] | None) -> Array:
    norm = jnp.linalg.vector_norm(w.astype(jnp.float32), axis=axis, keepdims=True)
    return (w * jnp.where(norm > limit, limit / norm, 1)).astype(w.dtype)


def limit_matrices(params: PyTree, multiple: ArrayLike, initial_norms: PyTree) -> PyTree:
    """Scale back each hidden matrix that has grown past this multiple of its initial norm."""
    return jax.tree.map(lambda w, norm: w if norm is None else _within(w, multiple * norm, None), params, initial_norms)


def _row_axes(path: jax.tree_util.KeyPath, w: Array, names: Hidden) -> int | tuple[int, ...] | None:
    """Return the axes of a row, which is the weights into one output. A vector or a number is one row."""
    if w.ndim < 2:
        return None
    if name_of(path) != FLAX_MATRIX:
        return -1
    return 0 if names is None else input_axes(path, w)


def limit_rows(params: PyTree, limit: ArrayLike, all_rows: bool = False, names: Hidden = None) -> PyTree:
    """Scale back each row that is longer than the limit: the hidden matrices', or all but the elements' own."""

    def limited(path: jax.tree_util.KeyPath, w: Array, hidden: bool) -> Array:
        is_limited = hidden or (all_rows and name_of(path) not in PER_ELEMENT)
        return _within(w, limit, _row_axes(path, w, names)) if is_limited else w

    return jax.tree.map_with_path(limited, params, hidden_matrices(params, names))


def rows_of_norm(params: PyTree, norm: ArrayLike, names: Hidden = None) -> PyTree:
    """Scale every row of every array to this norm. A row of zeros stays as it is."""

    def scaled(path: jax.tree_util.KeyPath, w: Array) -> Array:
        own = jnp.linalg.vector_norm(w.astype(jnp.float32), axis=_row_axes(path, w, names), keepdims=True)
        return (w * jnp.where(own > 0, norm / own, 1)).astype(w.dtype)

    return jax.tree.map_with_path(scaled, params)


def stablemax_logits(logits: Logits) -> Logits:
    """StableMax (Prieto et al. 2025) is the softmax of these: log s(x), with s(x) = x + 1, or 1 / (1 - x) below 0."""
    sign = jnp.where(logits >= 0, 1.0, -1.0)
    return sign * jnp.log1p(sign * logits)
