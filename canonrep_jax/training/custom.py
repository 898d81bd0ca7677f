"""A user's own model, penalty, optimizer and metrics: bringing them into the step's form, and checking them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from canonrep_jax.canonical.deviation import Batch
from canonrep_jax.config.no_effect import HIDES_EMBEDDING, READY_MADE
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.manifest import METRIC, Fingerprint
from canonrep_jax.models.roles import hidden_matrices
from canonrep_jax.tasks.examples import Form, table_tokens
from canonrep_jax.training import custom_model, diagnostics
from canonrep_jax.training.custom_model import APPLYING, blame, require
from canonrep_jax.training.custom_optimizer import fingerprint_optimizer
from canonrep_jax.training.fingerprints import gradient_hash, inputs_read, used_part, used_parts
from canonrep_jax.training.job import input_shapes
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.penalties import feature_penalty, pull_penalty
from canonrep_jax.training.programs import compile_if_new
from canonrep_jax.training.step import RunInputs, StepDefinition, apply_model, batch_of, training_examples

BY_PAIR = {"tokens", "labels", "position", "logits", "projected", "deviation", "features"}  # with a row for each
TRIAL_ROWS = 64

Fields = dict[str, PyTree]  # of a `Batch`, or their shapes


def load_pieces(given: Mapping[str, Any], config: RunConfig, begun_earlier: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the pieces as a `StepDefinition` holds them, and the names by which `config.no_effect` knows them."""
    pieces = {name: custom_model.imported(name, piece) for name, piece in given.items()}
    names = list(pieces)
    if "model" in pieces:
        model = pieces["model"] = custom_model.load_model(pieces["model"], config.n)
        if begun_earlier and config.embed_lam and not custom_model.sows(model, config.form, 2, "embedding"):
            names.append(HIDES_EMBEDDING)
    if isinstance(fixed := pieces.get("optimizer"), optax.GradientTransformation):
        pieces["optimizer"] = lambda learning_rate, weight_decay: fixed
        names.append(READY_MADE)
    return pieces, names


class Inspection(NamedTuple):
    """What tracing the user's pieces has shown."""

    fingerprints: dict[str, Fingerprint]  # of each piece, and in the place of `metrics` of each metric
    hyper_read: set[str]
    fields: Fields
    penalty_reads_subspace: bool


def inspect_pieces(definition: StepDefinition, config: RunConfig, names: Collection[str]) -> Inspection:
    """Check the named pieces, and take their fingerprints."""

    def batch_fields(run: RunInputs, params: PyTree) -> Fields:
        tokens, labels = training_examples(run, jnp.zeros(definition.batch_size, jnp.int32))
        outputs = apply_model(definition, params, tokens)
        return vars(batch_of(run, run.basis, params, jnp.int32(0), tokens, labels, outputs))

    def penalty(fields: Fields) -> jax.Array:
        return definition.penalty(Batch(**fields))

    def metrics(fields: Fields) -> Mapping[str, jax.Array]:
        return definition.metrics(Batch(**fields))

    fingerprints = {}
    model, form = definition.model, definition.form
    if "model" in names:
        custom_model.check_names(model, form, needs_them=definition.embed_init == "canonical" and not config.init_from)
        fingerprints["model"], params = custom_model.inspect_model(model, form, definition.batch_size)
    else:
        params = custom_model.weight_shapes(model, form, definition.batch_size)
    with blame("model", APPLYING):
        fields = jax.eval_shape(batch_fields, input_shapes(config), params)
        _check_model_fits(definition, fields)
    with blame("penalty", "calling it on a batch"):
        by_penalty = inputs_read(penalty, fields)
        if "penalty" in names:
            is_number = getattr(jax.eval_shape(penalty, fields), "shape", None) == ()
            require("penalty", is_number, "it must return one number for the whole batch")
            fingerprints["penalty"] = {
                "program": used_part(penalty, fields)[0],
                "gradient": gradient_hash(penalty, fields),
            }
    if "optimizer" in names:
        fingerprints["optimizer"] = fingerprint_optimizer(definition, params)
    with blame("metrics", "calling it on a batch"):
        fingerprints |= inspect_metrics(metrics, fields, form)
        by_metrics = inputs_read(metrics, fields)
    if "model" in names:
        diagnostics.check_model(definition)
        if config.words and (form.vocabulary > config.n or form.mixed):
            custom_model.check_words(model, config)
    hyper_read = {name for name in fields["hyper"] if by_penalty["hyper"][name] or by_metrics["hyper"][name]}
    reads_subspace = "penalty" in names and any(by_penalty[name] for name in ("projected", "deviation", "projector"))
    return Inspection(fingerprints, hyper_read | set(definition.optimizer_hyper), fields, reads_subspace)


def _check_model_fits(definition: StepDefinition, fields: Fields) -> None:
    """Refuse a model that lacks what the run's settings act on."""
    n = definition.form.classes
    for name, rows in (("features", len(fields["labels"])), ("readout", n), ("embedding", n)):
        sown = fields[name]
        require("model", sown is None or sown.shape[:-1] == (rows,), f"its {name} must have shape ({rows}, d)")
    if definition.penalty in (feature_penalty, pull_penalty):
        features, readout = fields["features"], fields["readout"]
        sown = features is not None and readout is not None and features.shape[1] == readout.shape[1]
        require("regularizer", sown, "it needs a model that sows its features and its readout, of one width")
    for name, setting in (("embedding", "embed_lam"), ("readout", "readout_lam")):
        remedy = f'give your model the attribute {name}_name = "LAYER.ARRAY", or give --{setting}=0'
        if setting in definition.options:
            require(setting, fields[name] is not None, f"it acts on the {name}; {remedy}")
    if not any(jax.tree.leaves(hidden_matrices(fields["params"], definition.hidden))):
        problem = "acts on hidden matrices, and your model has none besides its embeddings and its output layer"
        if isinstance(definition.optimizer, Optimizer):
            require("optimizer", definition.optimizer.optimizer != "muon", f"muon {problem}")
            require("hidden_rate", definition.optimizer.hidden_rate == 1, f"it {problem}")
        require("max_norm", "max_norm" not in definition.options, f"it {problem}")


def inspect_metrics(
    metrics: Callable[[Fields], Mapping[str, jax.Array]], fields: Fields, form: Form
) -> dict[str, Fingerprint]:
    """Check the user's metrics, and take the fingerprint of each.

    They are called on chunks, whose size depends on the device, and which mix training pairs, held-out pairs and
    padding. A mean, a maximum or a rank within a chunk would therefore measure nothing, and is refused.
    """
    values = jax.eval_shape(metrics, fields)
    require("metrics", isinstance(values, Mapping), "it must return a dict from names to values")
    for name, value in values.items():
        require("metrics", str(name).isidentifier(), f"the name {name!r} is not letters, digits and _")
        fits = value.shape in [(), fields["labels"].shape]
        require("metrics", fits, f"{name} must be one number, or one per pair or word")
    parts = used_parts(metrics, fields)
    combined = {name for name, (_, inputs) in parts.items() if not values[name].shape and BY_PAIR.intersection(inputs)}
    if any(value.shape for value in values.values()):
        combined |= _changed_by_other_rows(metrics, fields, form)
    for name in sorted(combined):
        problem = f"{name} combines the pairs of a batch, which is an arbitrary part of the table"
        remedy = f"return each pair's own value, and custom_train_{name} and custom_val_{name} are their means"
        raise SettingError("metrics", f"{problem}; {remedy}")
    return {METRIC + name: {"program": program} for name, (program, _) in parts.items()}


def metric_columns(name: str) -> list[str]:
    """Return the columns that the metric with this fingerprint's name may have."""
    return [f"custom_{part}{name.removeprefix(METRIC)}" for part in ("", "train_", "val_")]


def _changed_by_other_rows(
    metrics: Callable[[Fields], Mapping[str, jax.Array]], fields: Fields, form: Form
) -> set[str]:
    """Return the metrics whose value on some row of a random batch changes if all other rows are copies of it."""
    random = np.random.default_rng(0)
    n = form.classes
    rows = np.arange(TRIAL_ROWS)

    def noise(like: jax.ShapeDtypeStruct, *leading: int) -> np.ndarray:
        shape = (*leading, *like.shape[len(leading) :])
        sizes = random.lognormal(size=leading)  # of the rows, so that they differ in more than their direction
        return np.asarray((random.standard_normal(shape[::-1]) * sizes).T, like.dtype)

    shared = jax.device_put(jax.tree.map(noise, {name: x for name, x in fields.items() if name not in BY_PAIR}))
    batch = jax.tree.map(lambda x: noise(x, TRIAL_ROWS), {name: fields[name] for name in BY_PAIR})
    words = random.integers(form.vocabulary, size=(TRIAL_ROWS, form.length))
    tokens = table_tokens(random.integers(n * n, size=TRIAL_ROWS), n) if form.is_table else words
    batch["tokens"] = tokens.astype(np.int32)
    batch["labels"] = random.integers(n, size=TRIAL_ROWS, dtype=np.int32)
    batch["position"] = random.integers(form.length, size=TRIAL_ROWS, dtype=np.int32)
    batch["logits"][rows[::2], batch["labels"][::2]] += 10  # so that some answers are right
    program = compile_if_new(jax.jit(metrics).trace(shared | batch)).result()

    def measure(chosen: np.ndarray) -> Mapping[str, np.ndarray]:
        return jax.device_get(program(shared | jax.tree.map(lambda x: x[chosen], batch)))

    alone = [measure(np.full(TRIAL_ROWS, row)) for row in rows]
    changed = set()
    for name, together in measure(rows).items():
        if np.ndim(together):
            apart = np.array([alone[row][name][row] for row in rows], float)
            if not np.allclose(together.astype(float), apart, rtol=1e-4, atol=0, equal_nan=True):
                changed.add(name)
    return changed
