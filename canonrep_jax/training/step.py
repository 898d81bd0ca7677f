"""The training step of one run. Nothing here knows that there are others: `RunStacks` maps it over seeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped

from canonrep_jax.canonical.deviation import (
    Batch,
    Logits,
    PerPair,
    cross_entropy,
    decompose,
    exact_loss,
    projector,
    squared_error,
)
from canonrep_jax.config.method_settings import PENALTIES
from canonrep_jax.models.plain import without_padding
from canonrep_jax.models.recurrent import Orthogonal
from canonrep_jax.models.roles import SOWN, Hidden, shown_by_name
from canonrep_jax.models.transformer import Prefixes, Transformer, initial_weights
from canonrep_jax.tasks.examples import Curriculum, Form, lengths_of
from canonrep_jax.training.optimizer import (
    Optimizer,
    grokfast,
    limit_matrices,
    limit_rows,
    matrix_norms,
    orthograd,
    rows_of_norm,
    stablemax_logits,
)
from canonrep_jax.training.penalties import TERMS, canonical_penalty, canonical_start
from canonrep_jax.training.stacks import AnyArray, repeat

LOSSES = {"cross_entropy": cross_entropy, "exact_cross_entropy": exact_loss, "squared_error": squared_error}
MAX_STEPS_PER_CALL = 1000  # the length of the buffer that a call fills with each step's StepMetrics
in_true_float32 = partial(jax.default_matmul_precision, "highest")  # a GPU's default is TF32

Tokens = Int[Array, "batch length"]
Labels = Int[Array, "batch answers"]


def reported_loss(loss: str, stablemax: bool, logits: Logits, labels: Int[Array, " batch"]) -> PerPair:
    """Return the loss that a run trains on, with a cross-entropy that keeps its digits when it is tiny."""
    logits = stablemax_logits(logits) if stablemax else logits
    return squared_error(logits, labels) if loss == "squared_error" else exact_loss(logits, labels)


class RunInputs(NamedTuple):
    """What is traced, and stays the same while a run trains."""

    seed: Int[AnyArray, ""]
    settings: dict[str, Shaped[AnyArray, ""]]  # those that are declared as traced
    hyper: dict[str, Float[AnyArray, ""]]  # the user's own
    num_train: Int[AnyArray, ""]
    tokens: Int[AnyArray, "room length"]  # the first `num_train` are the training inputs. No held-out one is ever here
    labels: Int[AnyArray, "room answers"]
    basis: Float[AnyArray, "n n"]
    subspace: Bool[AnyArray, " n"]  # a mask over the columns of the basis
    target_logits: Float[AnyArray, "n n"] = None  # by label, only with --target_lam
    curriculum: Curriculum | None = None  # only with --sparse_share


class State(NamedTuple):
    """What a step changes."""

    step: Int[Array, ""]
    params: PyTree
    opt_state: optax.OptState
    initial_norms: PyTree = None  # of the hidden matrices, only where --max_norm is a multiple of them


class Outputs(NamedTuple):
    """A model's logits, and what it shows of itself. Each of the others is None unless the model sows it."""

    logits: Float[Array, "batch *length n"]
    features: Float[Array, "batch *length d"] | None
    readout: Float[Array, "n d"] | None
    embedding: Float[Array, "n width"] | None

    def at(self, answering: Any) -> "Outputs":
        """Keep a row for each input and position that this index picks."""

        def rows(x: Array) -> Array:
            return x[answering].reshape(-1, x.shape[-1]) if x.ndim == 3 else x

        return self._replace(logits=rows(self.logits), features=jax.tree.map(rows, self.features))


class StepMetrics(NamedTuple):
    """A step's means over its batch, before the update and with dropout on."""

    loss: Float[Array, "*steps"]
    deviation_energy: Float[Array, "*steps"]
    deviation_loss: Float[Array, "*steps"]


@dataclass(frozen=True)
class StepDefinition:
    """What is static: changing any of it means compiling again."""

    model: nn.Module
    form: Form
    batch_size: int
    full_batch: bool = False
    penalty: Callable[[Batch], Array] = canonical_penalty
    optimizer: Callable[..., optax.GradientTransformation] = field(default_factory=Optimizer)
    metrics: Callable[[Batch], Mapping[str, Array]] = lambda batch: {}
    loss: str = "cross_entropy"
    options: frozenset[str] = frozenset()  # `RunConfig.options`
    steps_per_block: int = 1  # of the compiled loop
    embed_init: str = "random"
    hidden: Hidden = None
    max_norm_of: str = "matrix"
    training_room: int = 0  # `RunConfig.training_room`
    test_lengths: tuple[int, ...] = ()  # `RunConfig.tested_lengths`
    diagnostics: tuple[str, ...] = ()
    optimizer_hyper: tuple[str, ...] = ()  # those of the user's hyperparameters that their optimizer takes

    def objective(self, run: RunInputs, batch: Batch) -> tuple[Float[Array, ""], StepMetrics]:
        """Return the loss + λ · penalty, and the step's metrics from the same logits."""
        logits = stablemax_logits(batch.logits) if "stablemax" in self.options else batch.logits
        loss = LOSSES[self.loss](logits, batch.labels)
        on = (batch.step >= run.settings["lam_from"]) & (batch.step < run.settings["lam_until"])
        weight = {lam: jnp.where(on, run.settings[lam], 0) for lam in PENALTIES}
        additions = [weight[lam] * TERMS[lam](batch, run) for lam in PENALTIES if lam in self.options]
        with in_true_float32():
            total = sum(additions, loss.mean() + weight["lam"] * self.penalty(batch))

        reported = reported_loss(self.loss, "stablemax" in self.options, batch.logits, batch.labels)
        deviation_loss = exact_loss(batch.logits, batch.labels) - exact_loss(batch.projected, batch.labels)
        return total, StepMetrics(reported.mean(), canonical_penalty(batch), deviation_loss.mean())

    def update_rule(self, run: RunInputs) -> optax.GradientTransformation:
        """Return the optimizer, behind the gradient filters that are switched on."""
        filters = {
            "orthograd": orthograd(),
            "grokfast": grokfast(run.settings["grokfast"], run.settings["grokfast_alpha"]),
            "coupled_decay": optax.add_decayed_weights(run.settings["coupled_decay"]),
        }
        chosen = [each for name, each in filters.items() if name in self.options]
        hyper = {name: run.hyper[name] for name in self.optimizer_hyper}
        optimizer = self.optimizer(learning_rate=run.settings["lr"], weight_decay=run.settings["weight_decay"], **hyper)
        return optax.chain(*chosen, optimizer) if chosen else optimizer

    @property
    def keeps_initial_norms(self) -> bool:
        return "max_norm" in self.options and self.max_norm_of == "matrix"

    def within_limits(self, run: RunInputs, params: PyTree, initial_norms: PyTree) -> PyTree:
        if isinstance(self.model, Orthogonal):
            return self.model.made_orthogonal(params)
        if "max_norm" not in self.options:
            return params
        if self.max_norm_of == "matrix":
            return limit_matrices(params, run.settings["max_norm"], initial_norms)
        return limit_rows(params, run.settings["max_norm"], self.max_norm_of == "all_rows", self.hidden)


def run_keys(run: RunInputs) -> Array:
    """Return the keys for the initial weights and for training."""
    return jax.random.split(jax.random.key(run.seed, impl="threefry2x32"))


def training_examples(run: RunInputs, rows: Int[Array, " batch"] | slice) -> tuple[Tokens, Labels]:
    return run.tokens[rows].astype(jnp.int32), run.labels[rows].astype(jnp.int32)


def init(definition: StepDefinition, run: RunInputs) -> State:
    """Draw a seed's initial weights, and start its optimizer."""
    model = definition.model
    key, _ = run_keys(run)
    tokens, _ = training_examples(run, slice(1))
    if type(model) is Transformer:
        params = initial_weights(model, key, tokens)
    else:
        params = model.init(key, tokens, train=False)["params"]
    if "max_norm" in definition.options and definition.max_norm_of == "all_rows":
        params = rows_of_norm(params, run.settings["max_norm"], definition.hidden)
    if definition.embed_init == "canonical":
        params = canonical_start(params, projector(run.basis, run.subspace), model)
    params = optax.tree.cast_like(optax.tree.scale(run.settings["init_scale"], params), params)
    norms = matrix_norms(params, definition.hidden) if definition.keeps_initial_norms else None
    return State(jnp.zeros((), jnp.int32), params, definition.update_rule(run).init(params), norms)


def draw_rows(run: RunInputs, key: Array, size: int) -> Int[Array, " batch"]:
    """Draw with replacement. A curriculum's few sparsest words come up as often as the many of any other level."""
    if run.curriculum is None:
        return jax.random.randint(key, (size,), 0, run.num_train, "int32")
    sizes, shares = run.curriculum
    level_key, row_key = jax.random.split(key)
    levels = jax.random.categorical(level_key, jnp.log(shares)[None], shape=(size,))
    ends = jnp.cumsum(sizes)[levels]
    return jax.random.randint(row_key, (size,), ends - sizes[levels], ends, "int32")


def draw(definition: StepDefinition, run: RunInputs, step: Int[Array, ""]) -> tuple[Tokens, Labels, Array]:
    """Draw a step's examples and dropout key. They depend on the seed and the step, and on nothing else."""
    batch_key, dropout_key = jax.random.split(jax.random.fold_in(run_keys(run)[1], step))
    if definition.full_batch:
        return *training_examples(run, slice(definition.batch_size)), dropout_key
    return *training_examples(run, draw_rows(run, batch_key, definition.batch_size)), dropout_key


def apply_model(
    definition: StepDefinition,
    params: PyTree,
    tokens: Tokens,
    key: Array | None = None,
    prefixes: Prefixes | None = None,
) -> Outputs:
    """Run the model, in training mode if there is a dropout key."""
    rngs = {} if key is None else {"dropout": key}
    shared: dict[str, Any] = {"prefixes": prefixes} if prefixes else {}
    tokens = without_padding(definition.form, tokens)
    with in_true_float32():
        logits, state = definition.model.apply(
            {"params": params}, tokens, train=bool(rngs), rngs=rngs, mutable="intermediates", **shared
        )
    named = shown_by_name(definition.model, params, definition.form.classes)
    sown = {name: state.get("intermediates", {}).get(name, [named.get(name)])[-1] for name in SOWN}
    return Outputs(jnp.asarray(logits, jnp.float32), **sown)


def batch_of(
    run: RunInputs,
    P: Float[Array, "n n"],
    params: PyTree,
    step: Int[Array, ""],
    tokens: Tokens,
    labels: Labels,
    outputs: Outputs,
    mixed: bool = False,
) -> Batch:
    """Make the `Batch` that a penalty or a metric sees, with a row for each of these labels.

    No row is padding. With `mixed` lengths a shorter word's positions fill its rows in turn, carrying on from step to
    step, so that they all count equally.
    """
    batch, length = tokens.shape
    answers = labels.shape[1]
    position = jnp.tile(jnp.arange(length - answers, length), batch)
    answering: Any = np.s_[:, -answers:]
    if mixed:
        ends = lengths_of(tokens)[:, None]
        position = ends - 1 if answers == 1 else (jnp.arange(length)[None] + step * length) % ends
        answering = (jnp.arange(batch)[:, None], position)
        labels = labels if answers == 1 else labels[answering]
    outputs = outputs.at(answering)
    z_star, H = decompose(outputs.logits, P)
    return Batch(
        tokens=jnp.repeat(tokens, answers, axis=0),
        labels=labels.reshape(-1),
        position=position.reshape(-1),
        projected=z_star,
        deviation=H,
        projector=P,
        params=params,
        step=step,
        hyper=run.hyper,
        **outputs._asdict(),
    )


def step(definition: StepDefinition, run: RunInputs, P: Float[Array, "n n"], state: State) -> tuple[State, StepMetrics]:
    """Take one training step. P is the projector onto the subspace."""
    tokens, labels, dropout_key = draw(definition, run, state.step)

    def loss(params: PyTree) -> tuple[Array, StepMetrics]:
        outputs = apply_model(definition, params, tokens, dropout_key)
        batch = batch_of(run, P, params, state.step, tokens, labels, outputs, definition.form.mixed)
        return definition.objective(run, batch)

    grads, info = jax.grad(loss, has_aux=True)(state.params)
    updates, opt_state = definition.update_rule(run).update(grads, state.opt_state, state.params)
    params = definition.within_limits(run, optax.apply_updates(state.params, updates), state.initial_norms)
    return state._replace(step=state.step + 1, params=params, opt_state=opt_state), info


def advance(
    definition: StepDefinition, run: RunInputs, state: State, count: Int[Array, ""]
) -> tuple[State, StepMetrics]:
    """Take `count` steps on the device."""
    P = projector(run.basis, run.subspace)

    def logged_step(state: State) -> tuple[State, Array]:
        state, metrics = step(definition, run, P, state)
        return state, jnp.stack(metrics)

    log_shape = (MAX_STEPS_PER_CALL, len(StepMetrics._fields))
    state, log = repeat(logged_step, state, count, log_shape, definition.steps_per_block)
    return state, StepMetrics(*log.T)
