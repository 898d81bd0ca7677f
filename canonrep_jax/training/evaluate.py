"""A model's outputs on all n² pairs, with dropout off, as the chunks that `measure.evaluation` takes.

It takes four programs. `prepare` works out what all chunks share, and `apply_chunk` runs the model. `first_pass` and
`second_pass` reduce its outputs, which are kept from the one to the other while they are small.

A chunk takes a few pairs from every row of the table, so the positions before b are copied for it, and never looked
up. Each row's training pairs come first, so the first chunks hold them all.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from canonrep_jax.compute import hardware
from canonrep_jax.measure.deviation import projector
from canonrep_jax.measure.evaluation import (
    FirstSums,
    Maps,
    ModelSums,
    SecondSums,
    Target,
    evaluate,
    first_sums,
    second_sums,
)
from canonrep_jax.measure.sums import TRAIN, sum_by_label
from canonrep_jax.models.architectures import ARCHITECTURES
from canonrep_jax.models.transformer import Prefixes, prefixes_of
from canonrep_jax.tasks.splits import Split
from canonrep_jax.training.step import RunInputs, StepDefinition, forward

FEATURE_CACHE_BYTES = 64 * 2**20  # per run; past this, the second pass applies the model again
in_true_float32 = partial(jax.default_matmul_precision, "highest")


class Shared(NamedTuple):
    P: Any
    prefixes: Prefixes | None
    readout: Any  # [d, n], if the logits are measured through the features


class Chunk(NamedTuple):
    features: Any  # [batch, d], or else the logits
    labels: Any
    parts: Any  # [2, batch]


def pairs_per_row(n: int, width: int) -> int:
    """In each chunk."""
    chunks = math.ceil(n / max(round(hardware.evaluation_chunk(width) / n), 1))
    return math.ceil(n / chunks)


def chunk_order(split: Split) -> Int[np.ndarray, " pairs"]:
    """Every row's first pair, then every row's second, and so on. A row's pairs that are left out come last."""
    n = len(split.labels)
    part = np.select([split.train_mask, split.held_out], [0, 1], 2).astype(np.int8)
    b = np.argsort(part, axis=1, kind="stable")
    return (n * np.arange(n)[:, None] + b).T.reshape(-1).astype(np.int32)


def prepare(definition: StepDefinition, run: RunInputs, params: Any) -> Shared:
    """Only of a built-in model is it known that its logits are the product of its features and its readout."""
    P, n = projector(run.basis, run.subspace), len(run.basis)
    if type(definition.model) not in ARCHITECTURES.values():
        return Shared(P, None, None)
    readout = (params["readout"] if "readout" in params else params["embedding"][:n]).T
    return Shared(P, prefixes_of(definition.model, params, run.tokens), readout if len(readout) < n else None)


def apply_chunk(
    definition: StepDefinition,
    run: RunInputs,
    params: Any,
    step: Int[Array, ""],
    shared: Shared,
    pairs: Int[Array, " batch"],
    parts: Float[Array, "2 batch"],
) -> tuple[Chunk, ModelSums]:
    batch, n = forward(definition, run, shared.P, params, pairs, None, step, shared.prefixes), len(run.basis)
    batch = dataclasses.replace(batch, labels=jnp.maximum(batch.labels, 0))  # a pair that is left out is in no part
    custom = {name: jnp.asarray(x, jnp.float32) for name, x in definition.metrics(batch).items()}
    share = parts.sum() / run.num_pairs
    features = None if batch.features is None else batch.features.astype(jnp.float32)
    with in_true_float32():
        feature_sums = None if features is None else sum_by_label(features, batch.labels, parts, n)
    sums = ModelSums(
        feature_sums=feature_sums,
        custom_sums={name: jnp.where(parts, x[None], 0).sum(axis=1) for name, x in custom.items() if x.ndim},
        custom_scalars={name: share * x for name, x in custom.items() if not x.ndim},
        readout=None if batch.readout is None else share * batch.readout,
        weight_norm=share * optax.tree.norm(params),
    )
    return Chunk(batch.logits if shared.readout is None else features, batch.labels, parts), sums


def first_pass(chunk: Chunk, basis: Float[Array, "n n"], maps: Maps) -> FirstSums:
    with in_true_float32():
        return first_sums(*chunk, basis, maps)


def second_pass(chunk: Chunk, maps: Maps, terms: Float[Array, "2 n n"]) -> SecondSums:
    with in_true_float32():
        return second_sums(*chunk, maps, terms)


def evaluate_stack(
    programs: Mapping[str, Callable[..., Any]],
    per_row: int,
    run: RunInputs,
    params: Any,
    steps: Int[np.ndarray, " runs"],
    targets: Sequence[Target],
    tick: Callable[[], None],
) -> list[dict[str, Any]]:
    """Evaluate a stack of runs by the `programs` that are compiled for it. `tick` is called before each chunk."""
    runs, n, _ = run.basis.shape
    pairs = np.stack([target.order for target in targets])
    parts = np.stack([target.parts for target in targets])
    size = per_row * n
    with_training_pairs = np.flatnonzero(parts[:, TRAIN].any(axis=0))[-1] // size + 1
    with_pairs = np.flatnonzero(parts.any(axis=(0, 1)))[-1] // size + 1
    shared, kept = programs["prepare"](run, params), list[Chunk]()
    inputs = (run, params, jax.device_put(steps, run.basis.sharding), shared)

    def apply(number: int) -> tuple[Chunk, ModelSums]:
        """The last chunk is filled up with the first pairs, which are then in no part."""
        places = np.arange(number * size, (number + 1) * size)
        counted = parts.take(places, axis=-1, mode="wrap") & (places < n * n)
        return programs["apply_chunk"](*inputs, pairs.take(places, axis=-1, mode="wrap"), counted.astype(np.float32))

    def worth_keeping(chunk: Chunk) -> int:
        """All chunks if they fit, and otherwise a few with training pairs, which every second pass needs."""
        room = FEATURE_CACHE_BYTES // (chunk.features.nbytes // runs)
        return with_pairs if with_pairs <= room else min(with_training_pairs, room // 2)

    def on_device(tree: Any) -> Any:
        return jax.device_put(jax.tree.map(lambda x: x.astype(np.float32), tree), run.basis.sharding)

    def first(maps: Maps) -> Iterator[FirstSums]:
        maps = on_device(maps)
        for number in range(with_pairs):
            tick()
            chunk, model = apply(number)
            if number < worth_keeping(chunk):
                kept.append(chunk)
            yield programs["first_pass"](chunk, run.basis, maps)._replace(model=model)

    def second(maps: Maps, terms: np.ndarray, only_training: bool) -> Iterator[SecondSums]:
        against = on_device((maps, terms))
        for number in range(with_training_pairs if only_training else with_pairs):
            tick()
            chunk = kept[number] if number < len(kept) else apply(number)[0]
            yield programs["second_pass"](chunk, *against)

    readouts = [None] * runs if shared.readout is None else list(np.asarray(shared.readout, np.float64))
    return [blank_if_diverged(row) for row in evaluate(first, second, targets, readouts)]


def blank_if_diverged(row: dict[str, Any]) -> dict[str, Any]:
    """The argmax of NaN logits is no accuracy."""
    diverged = not np.isfinite(row["population_loss"] + row["weight_norm"])
    blanked = {name: np.asarray(value, np.float64) + (np.nan if diverged else 0.0) for name, value in row.items()}
    return blanked | {"diverged": np.float64(diverged)}
