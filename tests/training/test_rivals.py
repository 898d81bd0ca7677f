"""Grokfast, ⊥Grad, StableMax, the penalties on weights, and Nanda's progress measures."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assemble, assert_same_run, inputs_of, tiny
from scipy.special import log_softmax

from canonrep_jax import CanonrepError, canonical_subspace, grid, make_task, sweep, train
from canonrep_jax.training import optimizer
from canonrep_jax.training.penalties import embedding_penalty, readout_penalty

ALL = {"grokfast": 2, "orthograd": True, "stablemax": True, "embed_lam": 1, "readout_lam": 0.1}


def test_grokfast_adds_the_moving_average_from_the_first_gradient_on():
    gradients, rule = np.random.default_rng(0).normal(size=(5, 3)).astype("float32"), optimizer.grokfast(2.0, 0.9)
    state, average = rule.init(gradients[0]), gradients[0]
    for g in gradients:
        filtered, state = jax.jit(rule.update)(g, state)
        average = 0.9 * average + 0.1 * g
        np.testing.assert_allclose(filtered, g + 2 * average, rtol=1e-5)


def test_coupled_decay_goes_through_adam():
    config, definition = assemble(tiny(coupled_decay=0.005, weight_decay=0, warmup_steps=0, lr=0.1))
    rule, params = definition.update_rule(inputs_of(config, 0)), {"w": jnp.float32([3, -40])}
    updates, _ = rule.update({"w": jnp.zeros(2)}, rule.init(params), params)
    np.testing.assert_allclose(updates["w"], [-0.1, 0.1], rtol=1e-3)  # AdamW's would grow with the weight


def test_orthograd_turns_each_arrays_gradient_and_keeps_its_length():
    params = {"a": np.float32([[2, 0]]), "zero": np.float32([0, 0]), "idle": np.float32([1, 1])}
    grads = {"a": np.float32([[3, 4]]), "zero": np.float32([1, 2]), "idle": np.float32([0, 0])}
    turned, _ = jax.jit(optimizer.orthograd().update)(grads, (), params)
    assert jax.tree.map(lambda x: x.tolist(), turned) == {"a": [[0, 5]], "zero": [1, 2], "idle": [0, 0]}


def test_stablemax_is_s_over_its_sum_with_a_slope_of_one_at_zero():
    x, s = jnp.array([[-3.0, 0.0, 2.0]]), np.array([[1 / 4, 1, 3]])
    np.testing.assert_allclose(np.exp(optimizer.stablemax_logits(x)), s, rtol=1e-6)
    np.testing.assert_allclose(
        jax.grad(lambda x: optimizer.stablemax_logits(x).sum())(x), [[1 / 4, 1, 1 / 3]], rtol=1e-6
    )


def test_the_penalties_on_weights_charge_for_the_other_modes_alone():
    waves = np.cos(2 * np.pi * np.outer(np.arange(13), [0, 1, 5]) / 13)
    weights = jnp.asarray(waves * np.array([[7, 5, 2]]))  # only 2 cos is outside: a mean square of 2 in one column
    P = jnp.asarray(canonical_subspace(make_task("add", 13), modes=[1]).projector)
    batch = SimpleNamespace(embedding=weights, readout=weights, projector=P)
    assert (embedding_penalty(batch), readout_penalty(batch)) == pytest.approx((2 / 3, 2 * 13), rel=1e-5)


def test_each_option_is_compiled_in_on_its_own():
    assert assemble(tiny())[1].options == set()
    assert all(assemble(tiny(**{name: value}))[1].options == {name} for name, value in ALL.items())
    assert grid(grokfast="0,2", grokfast_alpha="0.9,0.98") == [
        {"grokfast": 0},
        {"grokfast": 2, "grokfast_alpha": 0.9},
        {"grokfast": 2, "grokfast_alpha": 0.98},
    ]


def test_all_options_resume_bit_for_bit_and_each_weight_can_be_swept(tmp_path):
    for steps in (30, 40):
        train(tiny(**ALL, steps=steps, out=tmp_path / "resumed"), verbose=False)
    changes = [{}, {"grokfast": 5}, {"grokfast_alpha": 0.5}, {"embed_lam": 100}, {"readout_lam": 100}]
    runs = list(sweep([tiny(**ALL | each) for each in changes], out=tmp_path / "sweep", verbose=False).runs.values())
    assert_same_run(tmp_path / "resumed", runs[0].path)
    assert len({run.metrics.val_loss.iloc[-1] for run in runs}) == len(changes)
    assert runs[-1].metrics.readout_deviation.iloc[-1] < runs[0].metrics.readout_deviation.iloc[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"grokfast_alpha": 0.5}, "no effect with a grokfast of 0"), (ALL | {"backend": "torch"}, "needs the jax")],
)
def test_an_option_that_would_do_nothing_is_refused(settings, message, tmp_path):
    with pytest.raises(CanonrepError, match=message):
        train(tiny(**settings, out=tmp_path))


def test_restricted_and_excluded_loss_are_nandas_two_dimensional_dft(tmp_path):
    result = train(tiny(task="cyclic:12", p=None, out=tmp_path), verbose=False)
    snapshot, task = result.snapshot(42), make_task("cyclic:12")
    logits, mask = snapshot.logits(), snapshot.train_mask
    key = np.zeros((12, 12, 1))
    key[[1, 2, -1, -2], [1, 2, -1, -2]] = 1  # exp(±2πik(a + b) / n)
    terms = np.fft.ifft2(np.fft.fft2(logits, axes=(0, 1)) * key, axes=(0, 1)).real

    def losses(z):
        return -np.take_along_axis(log_softmax(z, axis=-1), task.labels[..., None], axis=-1)

    expected = [losses(terms + logits.mean(axis=(0, 1))).mean(), losses(logits - terms)[mask].mean()]
    analysis = canonical_subspace(task, modes=[1, 2]).analyze(logits, mask).metrics
    for row, tolerance in ((result.metrics.query("seed == 42").iloc[-1], 1e-4), (analysis, 1e-5)):
        assert [row["restricted_loss"], row["excluded_loss"]] == pytest.approx(expected, rel=tolerance)
