"""A user's own model, penalty, optimizer and metrics: bringing them into the step's form, and checking them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canonrep_jax.compute.fingerprints import Fingerprint, inputs_read, trace_each, trace_used
from canonrep_jax.measure.batch import Batch
from canonrep_jax.models.custom import (
    APPLYING,
    blame,
    imported,
    inspect_model,
    load_model,
    require,
    sows,
    weight_shapes,
)
from canonrep_jax.models.roles import hidden_matrices
from canonrep_jax.runs.manifest import METRIC
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.situations import HIDES_EMBEDDING, READY_MADE
from canonrep_jax.training.custom_metrics import refuse_combined_pairs
from canonrep_jax.training.custom_optimizer import fingerprint_optimizer
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.penalties import feature_penalty
from canonrep_jax.training.piece_probes import probe_metrics, probe_penalty
from canonrep_jax.training.step import RunInputs, StepDefinition, apply_model, batch_of, training_examples

ONE_OR_EACH = "must be one number, or one per pair or word"


def load_pieces(given: Mapping[str, Any], config: Config) -> tuple[dict[str, Any], list[str]]:
    """The pieces as a `StepDefinition` holds them, and their names as a setting's situations know them."""
    pieces = {name: load_model(x, config.n) if name == "model" else imported(name, x) for name, x in given.items()}
    kinds = list(pieces)
    if isinstance(fixed := pieces.get("optimizer"), optax.GradientTransformation):
        pieces["optimizer"] = lambda learning_rate, weight_decay: fixed
        kinds.append(READY_MADE)
    model = pieces.get("model")
    if model and config.embed_lam and not sows(model, config.form, config.inputs_per_step, "embedding"):
        kinds.append(HIDES_EMBEDDING)
    return pieces, kinds


class Inspection(NamedTuple):
    fingerprints: dict[str, Fingerprint]  # of each piece, and in the place of `metrics` of each metric
    hyper_read: set[str]
    fields: dict[str, Any]  # the shapes of a `Batch`
    penalty_reads_subspace: bool = False


def _fingerprint_penalty(definition: StepDefinition, fields: dict[str, Any], read: dict[str, Any]) -> Fingerprint:
    fingerprint, value = trace_used(lambda fields: definition.penalty(Batch(**fields)), fields)
    require("penalty", getattr(value, "shape", None) == (), "it must return one number for the whole batch")
    return fingerprint | probe_penalty(definition, fields, read)


def _fingerprint_metrics(definition: StepDefinition, fields: dict[str, Any]) -> dict[str, Fingerprint]:
    traced = list(trace_each(lambda fields: definition.metrics(Batch(**fields)), fields))
    results = probe_metrics(definition, fields, {name: "step" in inputs for name, _, inputs in traced})
    return {METRIC + name: fingerprint | results[name] for name, fingerprint, _ in traced}


def _check_model_fits(definition: StepDefinition, fields: dict[str, Any], n: int) -> None:
    """It has to have what the run's settings act on."""
    for name, rows in (("features", len(fields["labels"])), ("readout", n), ("embedding", n)):
        sown = fields[name]
        require("model", sown is None or sown.shape[:-1] == (rows,), f"its {name} must have shape ({rows}, d)")
    if definition.penalty is feature_penalty:
        sown = fields["features"] is not None and fields["readout"] is not None
        require("regularizer", sown, "features needs a model that sows its features and its readout")
    if "readout_lam" in definition.options:
        require("readout_lam", fields["readout"] is not None, "needs a model that sows its readout")
    if not any(jax.tree.leaves(hidden_matrices(fields["params"], definition.hidden))):
        problem = "acts on hidden matrices, and your model has none besides its embeddings and its output layer"
        if isinstance(definition.optimizer, Optimizer):
            require("optimizer", definition.optimizer.optimizer != "muon", f"muon {problem}")
            require("hidden_rate", definition.optimizer.hidden_rate == 1, f"it {problem}")
        require("max_norm", "max_norm" not in definition.options, f"it {problem}")


def inspect_pieces(definition: StepDefinition, run: RunInputs, names: list[str]) -> Inspection:
    """Check the named pieces, and take their fingerprints."""
    form, size, prints = definition.form, definition.batch_size, {}
    n = form.classes

    def batch_fields(run: RunInputs, params: Any) -> dict[str, Any]:
        tokens, labels = training_examples(run, jnp.zeros(size, jnp.int32))
        outputs = apply_model(definition, params, tokens)
        return vars(batch_of(run, run.basis, params, jnp.int32(0), tokens, labels, outputs))

    if "model" in names:
        prints["model"], params = inspect_model(definition.model, form, size)
    else:
        params = weight_shapes(definition.model, form, size)
    with blame("model", APPLYING):
        fields = jax.eval_shape(batch_fields, run, params)
        _check_model_fits(definition, fields, n)
    with blame("penalty", "calling it on a batch"):
        read = inputs_read(lambda fields: definition.penalty(Batch(**fields)), fields)
        if "penalty" in names:
            prints["penalty"] = _fingerprint_penalty(definition, fields, read)
    if "optimizer" in names:
        prints["optimizer"] = fingerprint_optimizer(definition, params)
    with blame("metrics", "calling it on a batch"):
        values = jax.eval_shape(lambda fields: definition.metrics(Batch(**fields)), fields)
        require("metrics", isinstance(values, Mapping), "it must return a dict from names to values")
        for name, value in values.items():
            require("metrics", str(name).isidentifier(), f"the name {name!r} is not letters, digits and _")
            require("metrics", value.shape in [(), fields["labels"].shape], f"{name} {ONE_OR_EACH}")
        refuse_combined_pairs(definition.metrics, fields)
        measured = inputs_read(lambda fields: definition.metrics(Batch(**fields)), fields)
        prints |= _fingerprint_metrics(definition, fields)
    hyper_read = {name for name in run.hyper if read["hyper"][name] or measured["hyper"][name]}
    reads_subspace = "penalty" in names and any(read[name] for name in ("projected", "deviation", "projector"))
    return Inspection(prints, hyper_read | set(definition.optimizer_hyper), fields, reads_subspace)
