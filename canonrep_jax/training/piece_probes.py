"""The fixed inputs on which a user's penalty, metrics and optimizer are recognized. Run folders rely on them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canonrep_jax.compute.probes import ROWS, STEPS, Source, fixed_tokens, results_of, sample
from canonrep_jax.measure.batch import Batch
from canonrep_jax.tasks.examples import Form
from canonrep_jax.training.step import StepDefinition

PER_PAIR = ("logits", "projected", "deviation", "features")  # a batch's fields of real numbers
PER_RUN = ("projector", "readout", "embedding", "params")
SCALES = (0.3, 1.0, 10.0)  # of those, in the first cases, which are at step 0. The others try the later steps
HYPER = (0.2, 0.7, 1.0, 2.0, 3.0)  # never the run's own, since a sweep's conditions share their fingerprints
GRADIENT_SCALES = (1.0, 0.01, 10.0)  # step after step, so that a limit on their norm shows


def _on_batches(
    measure: Callable[[dict[str, Any], dict[str, Any]], Any], form: Form, fields: Mapping[str, Any], reads_step: bool
) -> dict[str, Any]:
    """`measure` gets each case's real fields and its other ones. `fields` has the shapes of a run's batch."""
    batch_size, n = fields["logits"].shape
    later = STEPS[1:] if reads_step else []
    steps = np.array([0] * len(SCALES) + later, np.int32)
    scales = np.array([*SCALES, *[1] * len(later)], np.float32)
    hyper = {
        name: np.random.RandomState(i).choice(HYPER, len(steps)).astype(np.float32)
        for i, name in enumerate(sorted(fields["hyper"]))
    }

    def probe(rows: int, source: Source) -> Any:
        per_pair = {name: fields[name] for name in PER_PAIR}
        per_pair = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), per_pair)
        real = source.noise(per_pair | {name: fields[name] for name in PER_RUN})
        tokens = jnp.asarray(fixed_tokens(rows, form))
        labels = (tokens[:, 0] + tokens[:, 2 if form.is_table else -1]) % n
        position = form.length - 1 - jnp.arange(rows) % form.answers
        real["logits"] = real["logits"].at[jnp.arange(0, rows, 2), labels[::2]].add(3)  # so that some are correct

        def case(inputs: tuple[jax.Array, jax.Array, dict[str, jax.Array]]) -> Any:
            scale, step, hyper = inputs
            scaled = jax.tree.map(lambda x: x * scale.astype(x.dtype), real)
            others = {"tokens": tokens, "labels": labels, "position": position, "step": step, "hyper": hyper}
            return measure(scaled, others)

        return jax.lax.map(case, (scales, steps, hyper))

    return results_of(partial(probe, ROWS), partial(probe, batch_size))


def probe_penalty(definition: StepDefinition, fields: Mapping[str, Any], read: Mapping[str, Any]) -> dict[str, Any]:
    """Its value, and its gradient in each field that it reads."""
    names = [name for name in (*PER_PAIR, *PER_RUN) if any(jax.tree.leaves(read[name]))]

    def measure(real: dict[str, Any], others: dict[str, Any]) -> dict[str, jax.Array]:
        def penalty(real: dict[str, Any]) -> jax.Array:
            return jnp.asarray(definition.penalty(Batch(**real, **others)), jnp.float32)

        value, gradient = jax.value_and_grad(penalty)(real)
        return {"value": sample(value)} | {name: sample(gradient[name]) for name in names}

    return _on_batches(measure, definition.form, fields, read["step"])


def probe_metrics(
    definition: StepDefinition, fields: Mapping[str, Any], reads_step: Mapping[str, bool]
) -> dict[str, dict[str, Any]]:
    """By name. Each one's results are what they would be without the others."""

    def measure(timed: bool, real: dict[str, Any], others: dict[str, Any]) -> dict[str, jax.Array]:
        values = definition.metrics(Batch(**real, **others))
        return {name: sample(x) for name, x in values.items() if reads_step[name] == timed}

    kinds = set(reads_step.values())
    found = {timed: _on_batches(partial(measure, timed), definition.form, fields, timed) for timed in kinds}
    return {
        name: found[timed] | {"results": {"value": found[timed]["results"][name]}} if found[timed] else {}
        for name, timed in reads_step.items()
    }


def _shrunk(params: Any) -> Any:
    """The same tree with tiny arrays. An axis that was longer than another still is."""
    lengths = sorted({1, *(length for w in jax.tree.leaves(params) for length in w.shape)})
    return jax.tree.map(lambda w: jax.ShapeDtypeStruct([lengths.index(x) + 1 for x in w.shape], w.dtype), params)


def _at_step(state: Any, counted: jax.Array, step: jax.Array) -> Any:
    """An optimizer's state, in which whatever has `counted` every update so far has jumped ahead."""

    def jump(x: Any) -> Any:
        is_counter = jnp.shape(x) == () and jnp.issubdtype(x.dtype, jnp.signedinteger)
        return jnp.where(x == counted, step.astype(x.dtype), x) if is_counter else x

    return jax.tree.map(jump, state)


def probe_optimizer(definition: StepDefinition, params: Any) -> dict[str, Any]:
    """Its updates at early and at late steps."""
    steps = np.array(STEPS, np.int32)
    counted = np.array([0, *(steps[:-1] + 1)], np.int32)
    scales = np.resize(np.array(GRADIENT_SCALES, np.float32), len(steps))
    turns = np.arange(1, len(steps) + 1, dtype=np.float32)
    hyper = np.random.RandomState(0).uniform(0.5, 0.9, len(definition.optimizer_hyper))
    numbers = {"learning_rate": 0.1, "weight_decay": 0.3} | dict(zip(definition.optimizer_hyper, hyper, strict=True))

    def probe(shapes: Any, source: Source) -> dict[str, jax.Array]:
        optimizer = definition.optimizer(**{name: jnp.float32(x) for name, x in numbers.items()})
        noise = source.noise({"weights": shapes, "phases": shapes})

        def update(state: Any, inputs: tuple[Any, ...]) -> tuple[Any, jax.Array]:
            step, counted, scale, turn = inputs
            grads = jax.tree.map(lambda x: (scale * jnp.cos(turn * x)).astype(x.dtype), noise["phases"])
            updates, state = optimizer.update(grads, _at_step(state, counted, step), noise["weights"])
            return state, sample(updates)

        return {"updates": jax.lax.scan(update, optimizer.init(noise["weights"]), (steps, counted, scales, turns))[1]}

    return results_of(partial(probe, _shrunk(params)), partial(probe, params))
