"""A user's own model, penalty, optimizer and metrics: bringing them into the step's form, and checking them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canonrep_jax.compute.fingerprints import inputs_read, trace
from canonrep_jax.measure.batch import Batch
from canonrep_jax.models.custom import blame, imported, inspect_model, load_model, require
from canonrep_jax.models.roles import hidden_matrices
from canonrep_jax.settings.situations import READY_MADE
from canonrep_jax.training.custom_optimizer import fingerprint_optimizer, warn_if_muon_is_transposed
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.penalties import feature_penalty
from canonrep_jax.training.step import RunInputs, StepDefinition, forward


def load_pieces(given: Mapping[str, Any], n: int) -> tuple[dict[str, Any], list[str]]:
    """The pieces as a `StepDefinition` holds them, and their names as a setting's situations know them."""
    pieces = {name: load_model(piece, n) if name == "model" else imported(name, piece) for name, piece in given.items()}
    if isinstance(fixed := pieces.get("optimizer"), optax.GradientTransformation):
        return pieces | {"optimizer": lambda learning_rate, weight_decay: fixed}, [*pieces, READY_MADE]
    return pieces, list(pieces)


class Inspection(NamedTuple):
    fingerprints: dict[str, str]  # of the pieces that training depends on
    hyper_read: set[str]
    penalty_reads_subspace: bool = False


def _fingerprint_penalty(definition: StepDefinition, fields: dict[str, Any], read: dict[str, Any]) -> tuple[str, Any]:
    """A fingerprint counts unread inputs too, and released folders' had no step. So that counts only if it is read."""
    inputs = {name: x for name, x in fields.items() if name != "step" or read["step"]}
    return trace(lambda fields: definition.penalty(Batch(**fields)), inputs)


def inspect_pieces(definition: StepDefinition, run: RunInputs, names: list[str]) -> Inspection:
    """Check the named pieces on abstract inputs."""
    n, size, prints = len(run.basis), definition.batch_size, {}

    def batch_fields(run: RunInputs, params: Any, pairs: jax.Array) -> dict[str, Any]:
        return vars(forward(definition, run, run.basis, params, pairs, None, jnp.int32(0)))

    prints["model"], params = inspect_model(definition.model, size, n)
    with blame("model", "applying it to (tokens, train=...)"):
        fields = jax.eval_shape(batch_fields, run, params, jax.ShapeDtypeStruct((size,), "int32"))
        for name, rows in (("features", size), ("readout", n), ("embedding", n)):
            sown = fields[name]
            require("model", sown is None or sown.shape[:-1] == (rows,), f"its {name} must have shape ({rows}, d)")
    prints["optimizer"] = fingerprint_optimizer(definition, params, n)
    if "optimizer" in names and "model" not in names:
        warn_if_muon_is_transposed(definition, run.hyper, params)
    if definition.penalty is feature_penalty:
        sown = fields["features"] is not None and fields["readout"] is not None
        require("regularizer", sown, "features needs a model that sows its features and its readout")
    for lam, name in (("embed_lam", "embedding"), ("readout_lam", "readout")):
        require(lam, lam not in definition.options or fields[name] is not None, f"needs a model that sows its {name}")
    if not any(jax.tree.leaves(hidden_matrices(params))):
        muon = isinstance(definition.optimizer, Optimizer) and definition.optimizer.optimizer == "muon"
        require("optimizer", not muon, "muon acts on matrices, and your model has none")
        require("max_norm", "max_norm" not in definition.options, "it limits matrices, and your model has none")
    with blame("penalty", "calling it on a batch"):
        read = inputs_read(lambda fields: definition.penalty(Batch(**fields)), fields)
        prints["penalty"], value = _fingerprint_penalty(definition, fields, read)
        require("penalty", getattr(value, "shape", None) == (), "it must return one number for the whole batch")
    with blame("metrics", "calling it on a batch"):
        values = jax.eval_shape(lambda fields: definition.metrics(Batch(**fields)), fields)
        require("metrics", isinstance(values, Mapping), "it must return a dict from names to values")
        for name, value in values.items():
            require("metrics", str(name).isidentifier(), f"the name {name!r} is not letters, digits and _")
            require("metrics", value.shape in [(), (size,)], f"{name} must be one number, or one per pair")
        measured = inputs_read(lambda fields: definition.metrics(Batch(**fields)), fields)
    return Inspection(
        {name: prints[name] for name in names if name in prints},
        {name for name in run.hyper if read["hyper"][name] or measured["hyper"][name]} | {*definition.optimizer_hyper},
        "penalty" in names and any(read[name] for name in ("projected", "deviation", "projector")),
    )
