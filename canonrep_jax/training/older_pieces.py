"""A user's own pieces in older folders. The fingerprints of version 0.1.0 are bare hashes, and omit the metrics."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from canonrep_jax.canonical.deviation import Batch
from canonrep_jax.errors import SettingError
from canonrep_jax.folders import checkpoints, manifest, run_folder
from canonrep_jax.folders.history import Arrays, History, prefixed, section
from canonrep_jax.folders.manifest import METRIC, Fingerprint, Manifest
from canonrep_jax.folders.migrations import RELEASED, has_bare_hash
from canonrep_jax.folders.run_folder import state_at
from canonrep_jax.training.custom import Inspection, metric_columns
from canonrep_jax.training.custom_model import weight_shapes
from canonrep_jax.training.custom_optimizer import fingerprint_optimizer, with_flax_axes
from canonrep_jax.training.fingerprints import hash_of, inputs_read
from canonrep_jax.training.step import StepDefinition
from canonrep_jax.training.trainer import FRESH, Trainer

BATCH_FIELDS = (
    *("tokens", "labels", "logits", "projected", "deviation", "projector"),
    *("features", "readout", "embedding", "params", "hyper"),
)


def with_its_axes(stored: Manifest, definition: StepDefinition) -> StepDefinition:
    """Give a user's optimizer the matrices as it got them in a run that was begun before format 3.

    Only some optimizers got them transposed then. The stored hashes tell which, unless the libraries have changed.
    """
    if has_bare_hash(stored["starts"][0], "optimizer"):
        return definition
    held = {start["fingerprints"]["optimizer"]["program"] for start in stored["starts"]}
    params = weight_shapes(definition.model, definition.form, 2)
    ways = {"untransposed": definition, "transposed": with_flax_axes(definition)}
    for each in ways.values():
        if fingerprint_optimizer(each, params)["program"] in held:
            return each
    words = manifest.vouched_words()
    if "optimizer" not in words:
        return definition  # whose fingerprint is then refused
    if len(told := words & ways.keys()) != 1:
        rule = (
            "transposed if it has optax's muon or adaptive_grad_clip and names no axes for them, or else untransposed"
        )
        raise SettingError(
            "optimizer", f"cannot tell how this run gave it the matrices; add to {manifest.UNEDITED} {rule}"
        )
    return ways[told.pop()]


def _penalty_hash(definition: StepDefinition, fields: dict[str, Any]) -> str:
    """Hash a penalty as version 0.1.0 did, with every field that a batch had then, read or not."""

    def use(fields: dict[str, Any]) -> Any:
        return definition.penalty(Batch(**fields))

    read = inputs_read(use, fields)
    counted = {name: x for name, x in fields.items() if name in BATCH_FIELDS or any(jax.tree.leaves(read[name]))}
    return hash_of(jax.make_jaxpr(use)(counted))


def _optimizer_hash(definition: StepDefinition, fields: dict[str, Any]) -> str:
    """Hash an optimizer as version 0.1.0 did, with all that a run's inputs were then."""
    n = definition.form.classes
    params = fields["params"]
    array = jax.ShapeDtypeStruct
    scalars = [array((), dtype) for dtype in ("uint32", *["float32"] * 7, "int32")]
    tables = [array((n * n,), "int32"), array((n * n,), "int32"), array((n, n), "float32"), array((n,), "bool")]
    hyper = dict.fromkeys(definition.optimizer_hyper, array((), "float32"))

    def use(scalars: list[jax.Array], _tables: Any, params: PyTree, grads: PyTree, hyper: Any) -> PyTree:
        optimizer = definition.optimizer(learning_rate=scalars[6], weight_decay=scalars[7], **hyper)
        return optimizer.update(grads, optimizer.init(params), params)

    return hash_of(jax.make_jaxpr(use)(scalars, tables, params, params, hyper))


def with_released_hashes(
    stored: Manifest | None, definition: StepDefinition, inspection: Inspection
) -> dict[str, Fingerprint]:
    """Return the fingerprints, with the hashes that a folder's bare ones can be compared with."""
    fingerprints = dict(inspection.fingerprints)
    for piece, released_hash in {"penalty": _penalty_hash, "optimizer": _optimizer_hash}.items():
        if stored and piece in fingerprints and has_bare_hash(stored["starts"][0], piece):
            fingerprints[piece] = fingerprints[piece] | {RELEASED: released_hash(definition, inspection.fields)}
    return fingerprints


def check_metrics(
    path: Path, stored: Manifest, fingerprints: Collection[str], make_trainer: Callable[[], Trainer]
) -> None:
    """Refuse a metric that has a column but no fingerprint, unless it gives its last numbers again."""
    known = {name for start in stored["starts"] for name in start["fingerprints"]}
    names = [name for name in fingerprints if name.startswith(METRIC) and name not in known]
    if not names or not (saved := checkpoints.restore(path / run_folder.CHECKPOINTS)):
        return
    history = History.from_arrays(section("history", saved))
    has_weights = np.isin(history.eval_steps, [history.step, *run_folder.snapshot_steps(path)])

    @cache
    def evaluated(step: int) -> Arrays:
        weights = prefixed("params", section("params", state_at(path, step, weights_suffice=True)[1]))
        runs = range(stored["settings"]["num_seeds"])
        beginning = {"step": np.array(step, np.int32), FRESH: np.array(True)}
        states = [{name: x[i] for name, x in weights.items()} | beginning for i in runs]
        trainer = make_trainer()
        trainer.start(states, lambda _: None)
        return trainer.evaluate(runs, lambda _: None)

    def reproduced(column: str) -> bool:
        values = history.evaluations[column]
        rows = np.flatnonzero(has_weights & np.isfinite(values).any(axis=1))
        again = evaluated(int(history.eval_steps[rows[-1]])).get(column) if len(rows) else None
        return again is not None and np.allclose(again, values[rows[-1]], rtol=1e-3, atol=1e-7, equal_nan=True)

    def continues_its_columns(name: str) -> bool:
        return all(reproduced(column) for column in metric_columns(name) if column in history.evaluations)

    unknown = [name for name in names if not continues_its_columns(name)]
    manifest.require_vouched(unknown, f"it does not give the numbers in {path} again")
