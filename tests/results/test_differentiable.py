"""A snapshot as plain JAX: its logits, its loss and their derivatives, and hooks on its activations."""

from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DATA, TINY, random_snapshot
from jax.flatten_util import ravel_pytree
from scipy.special import log_softmax

from canonrep_jax import CanonrepError, Config
from canonrep_jax.training import diagnostics

SMALL = {"p": 7, "modes": "1", "num_seeds": 1}
SIZES = TINY | SMALL | {"d_model": 4, "d_ff": 4, "dtype": "float32"}
WORDS = {"task": "add", "length": 5, "answers": "all", "samples": 100, "eval_samples": 100}


class Recurrent(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        embed = nn.Embed(self.num_classes + 2, 3)
        x = jnp.concatenate([embed(tokens[:, :2]), embed(tokens[:, 2:])], axis=1)
        x = nn.Dropout(0.5, deterministic=not train)(nn.RNN(nn.SimpleCell(3))(x)[:, -1])
        self.sow("intermediates", "features", x)
        self.sow("intermediates", "embedding", embed.embedding[: self.num_classes])
        return nn.Dense(self.num_classes)(x)


CASES = {
    "transformer": SIZES | {"num_layers": 2},
    "nanda": SIZES | {"architecture": "nanda", "normalization": "none", "tied": False, "readout_bias": True},
    "gromov": DATA | SMALL | {"architecture": "gromov", "d_ff": 4, "loss": "squared_error", "layout": "gpu"},
    "chughtai": DATA | SMALL | {"architecture": "chughtai", "d_ff": 4, "d_model": 3},
    "words": SIZES | WORDS | {"positions": "none"},
    "own": DATA | SMALL,
}


@cache
def snapshot_in(case):
    return random_snapshot(Config(**CASES[case]), **{"model": Recurrent(6)} if case == "own" else {})


@pytest.mark.parametrize("case", CASES)
def test_apply_and_loss_are_those_of_the_model_that_trains(case):
    snapshot = snapshot_in(case)
    logits, labels = snapshot.logits(), snapshot.labels[..., None]
    np.testing.assert_allclose(jax.jit(snapshot.apply)(snapshot.params, snapshot.tokens), logits, atol=2e-5)
    if case == "gromov":
        losses = np.square(logits - (labels == np.arange(6)))
    else:
        losses = -np.take_along_axis(log_softmax(logits, axis=-1), labels, -1)
    expected = losses[snapshot.train_mask].mean()
    assert float(jax.jit(snapshot.loss)(snapshot.params)) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("case", ["nanda", "gromov", "own"])
def test_the_hessian_is_the_derivative_of_the_gradient(case):
    snapshot = snapshot_in(case)
    weights, unravel = ravel_pytree(snapshot.params)
    step = np.random.default_rng(0).normal(size=weights.shape).astype(np.float32) * 1e-3

    def loss(w):
        return snapshot.loss(unravel(w))

    gradient = jax.jit(jax.grad(loss))
    change = (gradient(weights + step) - gradient(weights - step)) / 2
    predicted = jax.jit(jax.hessian(loss))(weights) @ step
    assert np.linalg.norm(predicted - change) < 0.01 * np.linalg.norm(change)
    _, slope = jax.jit(lambda w: jax.jvp(loss, (w,), (step,)))(weights)
    assert float(slope) == pytest.approx(float(gradient(weights) @ step), rel=1e-3)


def test_a_loss_in_chunks_is_the_same(monkeypatch):
    snapshot = snapshot_in("chughtai")

    def loss_and_gradient():
        return ravel_pytree(jax.jit(jax.value_and_grad(snapshot.loss))(snapshot.params))[0]

    whole = loss_and_gradient()
    monkeypatch.setattr(diagnostics, "TOKENS_PER_CHUNK", 20)  # 18 pairs are four chunks of five
    np.testing.assert_allclose(loss_and_gradient(), whole, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_patching_everything_gives_the_other_inputs_logits(case):
    snapshot = snapshot_in(case)
    tokens = snapshot.tokens.reshape(-1, snapshot.tokens.shape[-1])
    source, target = tokens[1:4], tokens[-3:]
    patch = snapshot.activations(tokens=source)
    if case == "own":
        del patch["features"]  # which it only sows
    expected = snapshot.logits(source)
    assert np.abs(expected - snapshot.logits(target)).max() > 1e-3
    patched = jax.jit(lambda hooks: snapshot.apply(snapshot.params, target, hooks))(patch)
    np.testing.assert_allclose(patched, expected, atol=2e-5)


def test_each_hook_takes_effect_where_its_name_says():
    snapshot = snapshot_in("transformer")
    tokens, params, seen = snapshot.tokens[1:3], snapshot.params, {}
    found = snapshot.activations(tokens=tokens)
    assert found["block_1.heads"].shape == (2, 6, 4, 2, 2)
    np.testing.assert_allclose(found["block_0.neurons"], jax.nn.gelu(found["block_0.mlp_in"]), atol=1e-6)

    block = params["block_1"]
    hooks = {
        "block_1.heads": lambda x: x.at[..., 0, :].set(0),
        "block_1.neurons": 0,
        "block_1.output": lambda x: seen.update(output=x),
        "block_1.mlp_out": lambda x: seen.update(mlp_out=x),
    }
    snapshot.apply(params, tokens, hooks)
    second_head = found["block_1.heads"][..., 1, :] @ block["output"]["weight"][:, 2:].T
    np.testing.assert_allclose(seen["output"], np.add(second_head, block["output"]["bias"]), atol=1e-6)
    np.testing.assert_allclose(np.subtract(seen["mlp_out"], block["mlp_out"]["bias"]), 0, atol=1e-7)


def test_a_gradient_with_respect_to_an_activation():
    snapshot = snapshot_in("chughtai")
    tokens = snapshot.tokens[2, 3]
    features = snapshot.activations("features", tokens=tokens)["features"]
    jacobian = jax.jacobian(lambda x: snapshot.apply(snapshot.params, tokens, {"features": x}))(features)
    np.testing.assert_allclose(jacobian, snapshot.weights["readout"], atol=1e-7)


def test_your_own_models_hooks_are_its_submodules():
    snapshot = snapshot_in("own")
    found = snapshot.activations()
    assert set(found) == {"Embed_0", "Embed_0#2", "RNN_0", "Dropout_0", "Dense_0", "features"}
    source, target = snapshot.tokens[1, 2], snapshot.tokens[4, 5]
    b_alone = snapshot.activations("Embed_0#2", tokens=source)
    np.testing.assert_allclose(snapshot.apply(snapshot.params, target, b_alone), snapshot.logits()[4, 2], atol=1e-6)


def test_flat_weights_and_a_token_that_is_no_operand_are_refused():
    snapshot = snapshot_in("chughtai")
    with pytest.raises(CanonrepError, match="params: they must be nested"):
        snapshot.loss(snapshot.weights)
    with pytest.raises(CanonrepError, match="only the elements 0 to 5"):
        snapshot.logits([6, 6, 0, 7])


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"Dense_1": 0}, "no activation 'Dense_1'; there are Embed_0, "),
        ({"features": 0}, "sows features, which activations.. can read but no hook can reach"),
        ({"Dense_0": np.zeros(5)}, r"has shape \(6, 6\), and cannot be replaced by an array of shape \(5,\)"),
        ({"Dense_0": "zero"}, "needs an array or a function, not str"),
        (["Dense_0"], "a dict from names"),
    ],
)
def test_a_bad_hook_is_named(hooks, message):
    snapshot = snapshot_in("own")
    with pytest.raises(CanonrepError, match=message):
        snapshot.apply(snapshot.params, snapshot.tokens[0], hooks)
