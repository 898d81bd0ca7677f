"""A model's outputs on all n² pairs, with dropout off, as the chunks that `measure.evaluation` takes.

It takes four programs. `prepare` works out what all chunks share, and `apply_chunk` runs the model. `first_pass` and
`second_pass` reduce its outputs, which are kept from the one to the other while they are small.
"""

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
from canonrep_jax.measure.sums import sum_by_label
from canonrep_jax.models.architectures import ARCHITECTURES
from canonrep_jax.models.transformer import Prefixes, prefixes_of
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


def num_chunks(n: int, width: int) -> int:
    return -(-n * n // hardware.evaluation_chunk(width))


def chunk_size(pairs: int, chunks: int) -> int:
    return -(-pairs // chunks)


def chunk_of(
    chunks: int, run: RunInputs, chunk: Int[Array, ""]
) -> tuple[Int[Array, " batch"], Float[Array, "2 batch"]]:
    """A chunk's pairs, and which part of the split each is in. The last chunk is padded."""
    total = len(run.pairs)
    size = chunk_size(total, chunks)
    rank = chunk * size + jnp.arange(size)
    parts = jnp.stack([rank < run.num_train, (rank >= run.num_train) & (rank < run.num_pairs)])
    return run.pairs[rank % total], parts.astype(jnp.float32)


def prepare(definition: StepDefinition, run: RunInputs, params: Any) -> Shared:
    """Only of a built-in model is it known that its logits are the product of its features and its readout."""
    P, n = projector(run.basis, run.subspace), len(run.basis)
    if type(definition.model) not in ARCHITECTURES.values():
        return Shared(P, None, None)
    readout = (params["readout"] if "readout" in params else params["embedding"][:n]).T
    return Shared(P, prefixes_of(definition.model, params), readout if len(readout) < n else None)


def apply_chunk(
    definition: StepDefinition,
    chunks: int,
    run: RunInputs,
    params: Any,
    step: Int[Array, ""],
    shared: Shared,
    chunk: Int[Array, ""],
) -> tuple[Chunk, ModelSums]:
    pairs, parts = chunk_of(chunks, run, chunk)
    batch, n = forward(definition, run, shared.P, params, pairs, None, step, shared.prefixes), len(run.basis)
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
    chunks: int,
    run: RunInputs,
    params: Any,
    steps: Int[np.ndarray, " runs"],
    targets: Sequence[Target],
    tick: Callable[[], None],
) -> list[dict[str, Any]]:
    """Evaluate a stack of runs by the `programs` that are compiled for it. `tick` is called before each chunk."""
    runs, n, _ = run.basis.shape
    size = chunk_size(n * n, chunks)
    with_training_pairs, with_pairs = (-(-int(np.asarray(x).max()) // size) for x in (run.num_train, run.num_pairs))
    shared = programs["prepare"](run, params)
    apply = partial(programs["apply_chunk"], run, params, jax.device_put(steps, run.basis.sharding), shared)
    kept: list[Chunk] = []

    def on_device(tree: Any) -> Any:
        return jax.device_put(jax.tree.map(lambda x: x.astype(np.float32), tree), run.basis.sharding)

    def first(maps: Maps) -> Iterator[FirstSums]:
        maps = on_device(maps)
        for number in np.arange(with_pairs, dtype=np.int32):
            tick()
            chunk, model = apply(chunk=number)
            if (number + 1) * (chunk.features.nbytes / runs) <= FEATURE_CACHE_BYTES:
                kept.append(chunk)
            yield programs["first_pass"](chunk, run.basis, maps)._replace(model=model)

    def second(maps: Maps, terms: np.ndarray, only_training: bool) -> Iterator[SecondSums]:
        against = on_device((maps, terms))
        for number in np.arange(with_training_pairs if only_training else with_pairs, dtype=np.int32):
            tick()
            chunk = kept[number] if number < len(kept) else apply(chunk=number)[0]
            yield programs["second_pass"](chunk, *against)

    readouts = [None] * runs if shared.readout is None else list(np.asarray(shared.readout, np.float64))
    return [blank_if_diverged(row) for row in evaluate(first, second, targets, readouts)]


def blank_if_diverged(row: dict[str, Any]) -> dict[str, Any]:
    """The argmax of NaN logits is no accuracy."""
    diverged = not np.isfinite(row["population_loss"] + row["weight_norm"])
    blanked = {name: np.asarray(value, np.float64) + (np.nan if diverged else 0.0) for name, value in row.items()}
    return blanked | {"diverged": np.float64(diverged)}
