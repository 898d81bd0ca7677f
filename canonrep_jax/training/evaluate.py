"""A model's outputs on a seed's measured examples, with dropout off, as the chunks that `canonical.evaluation` takes.

It takes four programs. `prepare` works out what all chunks share, and `apply_chunk` runs the model. `first_pass` and
`second_pass` reduce its outputs, which are kept from the one to the other while they are small.

A table's chunk takes a few pairs from every row, so the positions before b are copied for it, and never looked up.
The training examples come first, so the first chunks hold them all.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from canonrep_jax.canonical.deviation import projector
from canonrep_jax.canonical.evaluation import (
    FirstSums,
    Maps,
    ModelSums,
    SecondSums,
    Target,
    evaluate,
    first_sums,
    second_sums,
)
from canonrep_jax.canonical.sums import is_correct, sum_by_label, sum_by_part
from canonrep_jax.models.architectures import ARCHITECTURES
from canonrep_jax.models.recurrent import Recurrent
from canonrep_jax.models.roles import READOUT_BIAS
from canonrep_jax.models.transformer import Prefixes, prefixes_of
from canonrep_jax.tasks.examples import PAD, TABLE_LENGTH, Examples, Form
from canonrep_jax.training import hardware
from canonrep_jax.training.stacks import AnyArray, stack_trees
from canonrep_jax.training.step import RunInputs, StepDefinition, apply_model, batch_of, in_true_float32

FEATURE_CACHE_BYTES = 64 * 2**20  # per run; past this, the second pass applies the model again


class Shared(NamedTuple):
    P: Float[Array, "n n"]
    prefixes: Prefixes | None
    readout: Float[Array, "d n"] | None  # if the logits are measured through the features


class Chunk(NamedTuple):
    features: Float[AnyArray, "batch d"]  # or else the logits
    labels: Int[Array, " batch"]
    parts: Float[Array, "2 batch"]


class ChunkInputs(NamedTuple):
    tokens: Int[AnyArray, "batch length"]
    labels: Int[AnyArray, "batch answers"]
    parts: Float[AnyArray, "2 batch"]
    share: Float[AnyArray, ""]  # of all the examples


def chunk_size(form: Form, width: int) -> int:
    """Return the number of examples in each chunk, for a stack of that width."""
    if not form.is_table:
        return max(hardware.evaluation_chunk(width) * TABLE_LENGTH // form.length, 1)
    n = form.classes
    chunks = math.ceil(n / max(round(hardware.evaluation_chunk(width) / n), 1))
    return n * math.ceil(n / chunks)


def chunk_shapes(form: Form, size: int) -> ChunkInputs:
    array = jax.ShapeDtypeStruct
    tokens, labels = array((size, form.length), "int32"), array((size, form.answers), "int32")
    return ChunkInputs(tokens, labels, array((2, size), "float32"), array((), "float32"))


def chunk_of(examples: Examples, total_weight: float, number: int, size: int) -> ChunkInputs:
    """Cut out a chunk. The last is filled up with the first examples, which then count in neither part."""
    places = np.arange(number * size, (number + 1) * size)
    rows = places % len(examples.tokens)
    parts = (examples.parts(rows) * (places == rows)).astype(np.float32)
    tokens = examples.tokens[rows]
    labels = np.maximum(examples.labels[rows], 0)
    return ChunkInputs(tokens.astype(np.int32), labels.astype(np.int32), parts, parts.sum() / np.float32(total_weight))


def prepare(definition: StepDefinition, run: RunInputs, params: PyTree, first_chunk: ChunkInputs) -> Shared:
    """Work out what all chunks share. Only a built-in feed-forward model with no readout bias goes by its features."""
    P = projector(run.basis, run.subspace)
    n = len(run.basis)
    if type(definition.model) not in ARCHITECTURES.values() or isinstance(definition.model, Recurrent):
        return Shared(P, None, None)
    readout = (params["readout"] if "readout" in params else params["embedding"][:n]).T
    prefixes = prefixes_of(definition.model, params, first_chunk.tokens[:n]) if definition.form.is_table else None
    return Shared(P, prefixes, readout if len(readout) < n and READOUT_BIAS not in params else None)


def apply_chunk(
    definition: StepDefinition,
    run: RunInputs,
    params: PyTree,
    step: Int[Array, ""],
    shared: Shared,
    inputs: ChunkInputs,
) -> tuple[Chunk, ModelSums]:
    def by_part(values: Float[Array, " batch"]) -> Float[Array, " 2"]:
        """Sum over each part. What is in neither may be NaN."""
        return jnp.where(parts > 0, values[None], 0).sum(axis=1) * parts.max(axis=1)

    tokens, labels, parts, share = inputs
    n = len(run.basis)
    outputs = apply_model(definition, params, tokens, prefixes=shared.prefixes)
    batch = batch_of(run, shared.P, params, step, tokens, labels[:, -1:], outputs, definition.form.mixed)
    features = None if batch.features is None else batch.features.astype(jnp.float32)
    with in_true_float32():
        custom = {name: jnp.asarray(x, jnp.float32) for name, x in definition.metrics(batch).items()}
        feature_sums = None if features is None else sum_by_label(features, batch.labels, parts, n)
        by_position = None
        if labels.shape[1] > 1:
            by_position = sum_by_part(jnp.where(tokens == PAD, 0, is_correct(outputs.logits, labels)), parts)
    sums = ModelSums(
        feature_sums=feature_sums,
        custom_sums={name: by_part(x) for name, x in custom.items() if x.ndim},
        custom_scalars={name: share * x for name, x in custom.items() if not x.ndim},
        readout=None if batch.readout is None else share * batch.readout,
        weight_norm=share * optax.tree.norm(params),
        correct_by_position=by_position,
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
    size: int,
    run: RunInputs,
    params: PyTree,
    steps: Int[np.ndarray, " runs"],
    targets: Sequence[Target],
    tick: Callable[[], None],
) -> list[dict[str, Any]]:
    """Evaluate a stack of runs by the `programs` that are compiled for it. `tick` is called before each chunk."""
    runs = len(targets)

    def chunks_up_to_the_last(marked: Iterable[Bool[np.ndarray, " inputs"]]) -> int:
        return max(np.flatnonzero(each)[-1] for each in marked) // size + 1

    def inputs_of(number: int) -> ChunkInputs:
        return stack_trees([chunk_of(each.examples, each.label_counts.sum(), number, size) for each in targets])

    with_training = chunks_up_to_the_last(each.examples.trained for each in targets)
    with_examples = chunks_up_to_the_last(each.examples.trained | each.examples.held_out for each in targets)
    shared = programs["prepare"](run, params, inputs_of(0))
    kept = list[Chunk]()
    step = jax.device_put(steps, run.basis.sharding)

    def apply(number: int) -> tuple[Chunk, ModelSums]:
        return programs["apply_chunk"](run, params, step, shared, inputs_of(number))

    def worth_keeping(chunk: Chunk) -> int:
        """Count the chunks to keep: all if they fit, or else a few with training examples, which every pass needs."""
        room = FEATURE_CACHE_BYTES // (chunk.features.nbytes // runs)
        return with_examples if with_examples <= room else min(with_training, room // 2)

    def on_device(tree: PyTree) -> PyTree:
        return jax.device_put(jax.tree.map(lambda x: x.astype(np.float32), tree), run.basis.sharding)

    def first(maps: Maps) -> Iterator[FirstSums]:
        maps = on_device(maps)
        for number in range(with_examples):
            tick()
            chunk, model = apply(number)
            if number < worth_keeping(chunk):
                kept.append(chunk)
            yield programs["first_pass"](chunk, run.basis, maps)._replace(model=model)

    def second(maps: Maps, terms: np.ndarray, only_training: bool) -> Iterator[SecondSums]:
        against = on_device((maps, terms))
        for number in range(with_training if only_training else with_examples):
            tick()
            chunk = kept[number] if number < len(kept) else apply(number)[0]
            yield programs["second_pass"](chunk, *against)

    readouts = [None] * runs if shared.readout is None else list(np.asarray(shared.readout, np.float64))
    return evaluate(first, second, targets, readouts)


def blank_if_diverged(row: dict[str, Any]) -> dict[str, Any]:
    """Blank the metrics of logits that are not finite. They have an argmax, but it means nothing."""
    diverged = not np.isfinite(row["population_loss"] + row["population_acc"] + row["weight_norm"])
    blanked = {name: np.asarray(value, np.float64) + (np.nan if diverged else 0.0) for name, value in row.items()}
    return blanked | {"diverged": np.float64(diverged)}
