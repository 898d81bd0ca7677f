"""optax's optimizers and schedules, as people pass them."""

import jax
import numpy as np
import optax
import pytest
from helpers import DATA, assemble, assert_same_run, tiny
from released_pieces import Bag

from canonrep_jax import Config, grid, sweep, train
from canonrep_jax.training import custom, custom_optimizer
from canonrep_jax.training.custom_model import weight_shapes


def warmup_cosine(learning_rate, weight_decay):
    return optax.adamw(optax.warmup_cosine_decay_schedule(0, learning_rate, 5, 40), weight_decay=weight_decay)


def test_a_schedule_that_branches_on_the_rate_is_swept_and_resumed_as_plain_optax_has_it(tmp_path):
    for steps in (10, 20):
        conditions = grid(**DATA, lr=[0.01, 0.1], weight_decay=1, steps=steps)
        results = sweep(conditions, model=Bag, optimizer=warmup_cosine, out=tmp_path / "sweep")
    for lr in (0.01, 0.1):
        plain = train(Config(**DATA, steps=20, out=tmp_path / str(lr)), model=Bag, optimizer=warmup_cosine(lr, 1.0))
        assert_same_run(results.run(lr=lr).path, plain.path)


SCHEDULES = [
    lambda lr: optax.cosine_decay_schedule(lr, 10),
    lambda lr: optax.linear_schedule(0, lr, 10),
    lambda lr: optax.exponential_decay(lr, 10, 0.5),
    lambda lr: optax.piecewise_constant_schedule(lr, {3: 0.1}),
    lambda lr: optax.cosine_onecycle_schedule(10, lr),
    lambda lr: optax.warmup_exponential_decay_schedule(0, lr, 2, 10, 0.5),
    lambda lr: optax.sgdr_schedule([{"init_value": 0, "peak_value": lr, "warmup_steps": 2, "decay_steps": 9}]),
]
COMMON = [
    *(lambda lr, wd, schedule=schedule: optax.sgd(schedule(lr)) for schedule in SCHEDULES),
    *(lambda lr, wd, f=f: f(lr, weight_decay=wd) for f in (optax.adamw, optax.lion, optax.lamb, optax.nadamw)),
    lambda lr, wd: optax.adafactor(lr, weight_decay_rate=wd),
    lambda lr, wd: optax.inject_hyperparams(optax.adamw)(lr, weight_decay=wd),
    lambda lr, wd: optax.MultiSteps(optax.adam(lr), 2),
]


@pytest.mark.parametrize("number", range(len(COMMON)))
def test_the_common_ones_can_be_traced_one_way_or_the_other(number):
    def optimizer(learning_rate, weight_decay):
        return COMMON[number](learning_rate, weight_decay)

    if not custom_optimizer.takes_traced_settings(optimizer, Config().resolved):
        optimizer = custom_optimizer.with_fixed_settings(optimizer, Config(weight_decay=0.1))
    config, definition = assemble(Config(**DATA), model=Bag(12), optimizer=optimizer)
    assert custom.inspect_pieces(definition, config, ["optimizer"]).fingerprints["optimizer"]


def test_an_ordinary_optimizer_still_gets_traced_settings():
    assert custom_optimizer.takes_traced_settings(
        lambda learning_rate, weight_decay: optax.adamw(learning_rate), Config().resolved
    )


BY_OUTPUT = optax.stateless(lambda grads, _: jax.tree.map(lambda g: g / (g**2).sum(axis=0, keepdims=True), grads))


def first_update(rule, weights):
    return jax.jit(lambda w: rule.update(jax.tree.map(jax.numpy.cos, w), rule.init(w), w)[0])(weights)


@pytest.mark.parametrize(
    "rule",
    [optax.contrib.muon(0.1), optax.MultiSteps(optax.chain(optax.adaptive_grad_clip(0.1), optax.sgd(1)), 1), BY_OUTPUT],
    ids=["muon", "adaptive clipping", "the user's own"],
)
def test_an_optimizer_acts_as_on_a_flax_model(rule):
    config = Config(**DATA, architecture="chughtai", d_model=2, d_ff=8, normalization="none")
    definition = custom_optimizer.with_flax_axes(assemble(config, optimizer=lambda **_: rule)[1])
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(size=w.shape) for name, w in weight_shapes(definition.model, definition.form, 1).items()
    }
    kernels = ("hidden", "readout")
    expected = first_update(rule, {name: w.T if name in kernels else w for name, w in weights.items()})
    updates = first_update(definition.optimizer(learning_rate=1, weight_decay=0), weights)
    for name, update in updates.items():
        np.testing.assert_allclose(update.T if name in kernels else update, expected[name], rtol=1e-3, atol=1e-5)
    assert not np.allclose(first_update(rule, weights)["hidden"], updates["hidden"], rtol=0.05)


def test_the_name_of_the_users_script_changes_nothing(tmp_path):
    source = "import optax\ndef rule(learning_rate, weight_decay): return optax.stateless(lambda g, _: by_column(g))"
    losses = []
    for name in ("idea", "adaptive_grad_clip_idea"):
        names = {"by_column": lambda tree: jax.tree.map(lambda g: -g / ((g**2).sum(axis=0, keepdims=True) + 1), tree)}
        exec(compile(source, f"{name}.py", "exec"), names)
        losses.append(train(tiny(steps=2, out=tmp_path / name), optimizer=names["rule"]).metrics.train_loss)
    assert losses[0].equals(losses[1])
