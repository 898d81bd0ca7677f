import dataclasses
from functools import cache, partial

import jax
import jax.flatten_util
import numpy as np
import pytest
from helpers import TINY, as_flags, assemble, inputs_of, tiny

from canonrep_jax import Config
from canonrep_jax.canonical.deviation import projector
from canonrep_jax.canonical.seed_task import SeedTask, split_of
from canonrep_jax.cli import flags, grok
from canonrep_jax.training import job
from canonrep_jax.training.optimizer import Optimizer
from canonrep_jax.training.stacks import RunStacks
from canonrep_jax.training.step import advance, draw, init, step
from canonrep_jax.training.trainer import JaxTrainer

CONFIG, DEFINITION = assemble(tiny(dtype="float32"))
RUN = inputs_of(CONFIG, 42)


def ignore(_):
    pass


def weights_after(definition, run, steps):
    state, _ = advance(definition, run, init(definition, run), steps)
    return jax.flatten_util.ravel_pytree(state.params)[0]


trained = jax.jit(partial(weights_after, DEFINITION))


def test_held_out_labels_change_no_weight_and_training_labels_do():
    split = split_of(CONFIG, 42)

    def with_wrong_labels(pairs):
        wrong = dataclasses.replace(split, labels=(split.labels + pairs) % CONFIG.n)
        return trained(job.run_inputs(SeedTask(CONFIG, 42), wrong.dataset(42)), 100)

    weights, one = trained(RUN, 100), np.zeros((12, 12), bool)
    one[tuple(np.argwhere(split.train_mask)[0])] = True
    np.testing.assert_array_equal(with_wrong_labels(split.held_out), weights)
    assert not np.array_equal(with_wrong_labels(one), weights)


def test_batches_cover_the_training_pairs_and_no_others():
    training = np.flatnonzero(split_of(CONFIG, 42).train_mask)
    tokens = jax.vmap(lambda step: draw(DEFINITION, jax.device_put(RUN), step)[0])(np.arange(100))
    batches = 12 * tokens[..., 0] + tokens[..., 2]
    np.testing.assert_array_equal(np.unique(batches), training)
    assert len(np.unique(batches, axis=0)) == 100
    tokens, _, _ = draw(assemble(tiny(batch_size="full"))[1], RUN, np.int32(7))
    np.testing.assert_array_equal(np.sort(12 * tokens[:, 0] + tokens[:, 2]), training)


def test_optimizer_is_appendix_cs():
    """Against AdamW written out, through the warm-up, with gradients on both sides of the clipping norm."""
    optimizer, rng = Optimizer()(0.01, 0.5), np.random.default_rng(0)
    w = expected = np.array([1.0, -2.0], np.float32)
    state, m, v, update = optimizer.init(w), 0, 0, jax.jit(optimizer.update)
    for t in range(1, 61):
        g = rng.normal(size=2).astype(np.float32) * rng.choice([1e-5, 3])
        updates, state = update(g.astype(np.float32), state, w)
        w = w + updates
        g = g / max(1, np.linalg.norm(g))
        m, v = 0.9 * m + 0.1 * g, 0.98 * v + 0.02 * g * g
        adam = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.98**t)) + 1e-6)
        expected = expected - 0.01 * min((t - 1) / 50, 1) * (adam + 0.5 * expected)
    np.testing.assert_allclose(w, expected, rtol=1e-5)


def job_of(*changes):
    given, _ = flags.parse([*as_flags(TINY | {"dtype": "float32", "modes": "auto"}), *changes], grok.OPTIONS)
    config, definition = assemble(Config(**given))
    return definition, inputs_of(config, config.seed)


@pytest.mark.parametrize(
    "flag", ["task=mul", "frac=0.4", "seed=1", "lam=0.2", "modes=5", "delta=2", "lr=0.01", "weight_decay=9"]
)
def test_traced_flag_changes_the_weights(flag):
    weights = trained(job_of(f"--{flag}")[1], 5)
    assert np.isfinite(weights).all()
    assert not np.array_equal(weights, trained(job_of()[1], 5))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flag", ["orthograd", "stablemax", "regularizer=features", "regularizer=scrambled", "grokfast=2", "embed_lam=10"]
)
def test_each_method_changes_what_is_learned(flag):
    """By far more than rounding, which is all that another program alone would change."""
    definition, run = job_of(f"--{flag}", "--modes=1,2")
    plain, before = (trained(job_of("--modes=1,2")[1], steps) for steps in (30, 0))
    weights = jax.jit(partial(weights_after, definition))(run, 30)
    assert np.linalg.norm(weights - plain) > 0.02 * np.linalg.norm(plain - before)


@cache
def first_loss(*changes):
    definition, run = job_of(*changes)

    def loss(run):  # the rest of the step is left out of the program, since nothing reads it
        return step(definition, run, projector(run.basis, run.subspace), init(definition, run))[1].loss

    return float(jax.jit(loss, compiler_options={"xla_backend_optimization_level": 0})(run))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flag",
    [
        *["p=11", "batch_size=8", "batch_size=full", "d_model=8", "num_heads=1", "d_ff=8", "num_layers=2"],
        *["dropout=0", "notied", "embed_std=1", "dtype=bfloat16"],
    ],
)
def test_static_flag_changes_the_first_loss(flag):
    assert abs(first_loss(f"--{flag}") - first_loss()) > 1e-6


def test_the_step_is_traced_once_for_all_seeds_calls_and_traced_settings():
    traces = []
    _, definition = assemble(tiny(), penalty=lambda batch: traces.append(1) or batch.deviation.sum())
    stacks = RunStacks(width=5)
    train, start = stacks.jit(partial(advance, definition)), stacks.jit(partial(init, definition))
    for changes in ({}, {"lam": 1, "lr": 0.1, "weight_decay": 1}, {"task": "mul", "frac": 0.2, "modes": "5"}):
        config, _ = assemble(tiny(**changes))
        (runs,) = stacks.split([inputs_of(config, i) for i in range(5)])
        state, _ = train(runs, start(runs), count=np.int32(2))
        state, _ = train(runs, state, count=np.int32(3))
        assert state.step.tolist() == [5] * 5
    assert len(traces) == 1


@cache
def run_trainer(**changes):
    trainer = JaxTrainer.alone(*assemble(tiny(dtype="float32", **changes)))
    runs, log = trainer.stacks.join(trainer.runs, trainer.everyone), trainer.advance(30)
    return runs, log, trainer.weights(trainer.everyone), trainer.evaluate(trainer.everyone, ignore)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3, 5])
def test_a_seed_alone_is_the_same_run_as_among_five(width):
    alone_run, alone_log, alone_weights, alone_row = run_trainer(seed=46, num_seeds=1)
    runs, log, weights, row = run_trainer(num_seeds=5, vmap_width=width)
    np.testing.assert_array_equal(runs.tokens[4], alone_run.tokens[0])
    # The same batches and dropout masks give the same loss at every step.
    np.testing.assert_allclose(log["loss"][:, 4], alone_log["loss"][:, 0], rtol=1e-4)
    for name, values in weights.items():
        np.testing.assert_allclose(values[4], alone_weights[name][0], atol=2e-4, err_msg=name)
    for name, values in row.items():
        np.testing.assert_allclose(values[4], alone_row[name][0], rtol=1e-3, atol=1e-4, err_msg=name)
    for differing in (runs.tokens, log["loss"].T, weights["embedding"]):
        assert len(np.unique(differing, axis=0)) == 5


def test_step_metrics_are_those_of_the_batch():
    """With the full batch and no dropout, a step's own metrics are an evaluation's on the training pairs."""
    config, definition = assemble(
        tiny(batch_size="full", dropout=0, dtype="float32"), metrics=lambda b: {"h": (b.deviation**2).sum(axis=1)}
    )
    trainer = JaxTrainer.alone(config, definition)
    row, log = trainer.evaluate(trainer.everyone, ignore), trainer.advance(1)
    np.testing.assert_allclose(log["loss"][0], row["train_loss"], rtol=1e-5)
    np.testing.assert_allclose(log["deviation_loss"][0], row["deviation_loss_train"], rtol=1e-4)
    np.testing.assert_allclose(log["deviation_energy"][0], row["custom_train_h"], rtol=1e-5)
