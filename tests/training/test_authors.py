"""--preset=authors, against a forward pass and a penalty that are written out in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assemble, inputs_of, random_snapshot, tiny
from scipy.special import erf, log_softmax, softmax

from canonrep_jax import CanonrepError, Config, train
from canonrep_jax.canonical.deviation import projector
from canonrep_jax.training.step import apply_model, batch_of, init

N, D, HEADS = 17, 8, 2
CONFIG = Config.from_preset("authors", p=N, d_model=D, num_heads=HEADS, d_ff=16, num_seeds=1)
FOURIER = np.exp(2j * np.pi * np.outer(np.arange(N), np.arange(1, 8)) / N)
BASIS = np.sqrt(2 / N) * np.hstack([FOURIER.real, FOURIER.imag])


def reference_logits(weights, tokens):
    w = {name: x.astype(np.float64) for name, x in weights.items()}

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * w[f"{name}.scale"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    x = np.sqrt(D) * w["embedding"][tokens] + w["positions"]
    for block in ("block_0", "block_1"):
        h = norm(x, f"{block}.attention_norm")
        q, k, v = (linear(h, f"{block}.{name}").reshape(len(x), 4, HEADS, -1) for name in ("query", "key", "value"))
        scores = np.einsum("bqhe,bkhe->bhqk", q, k) / np.sqrt(D // HEADS)
        attention = softmax(np.where(np.tri(4, dtype=bool), scores, -np.inf), axis=-1)
        x = x + linear(np.einsum("bhqk,bkhe->bqhe", attention, v).reshape(x.shape), f"{block}.output")
        h = linear(norm(x, f"{block}.mlp_norm"), f"{block}.mlp_in")
        x = x + linear(h * (1 + erf(h / np.sqrt(2))) / 2, f"{block}.mlp_out")
    return norm(x[:, -1], "final_norm") @ w["readout"].T + w["readout_bias"]


@pytest.fixture(scope="module")
def snapshot():
    return random_snapshot(CONFIG)


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
def test_the_logits_and_the_objective_are_the_references(snapshot, layout):
    config, definition = assemble(Config(**vars(CONFIG) | {"layout": layout}))
    run = inputs_of(config, 42)
    tokens, labels = run.tokens[: run.num_train].astype("int32"), run.labels[: run.num_train].astype("int32")

    @jax.jit
    def ours(run, params, tokens, labels):
        outputs = apply_model(definition, params, tokens)
        batch = batch_of(run, projector(run.basis, run.subspace), params, jnp.int32(0), tokens, labels, outputs)
        return outputs.logits, definition.objective(run, batch)[0]

    z = reference_logits(snapshot.weights, tokens)
    loss = -np.take_along_axis(log_softmax(z, axis=1), labels, 1).mean()
    penalty = np.square(z - z @ BASIS @ BASIS.T).sum(axis=1).mean()
    logits, objective = ours(run, snapshot.params, tokens, labels)
    np.testing.assert_allclose(logits, z, atol=2e-5)
    assert float(objective) == pytest.approx(loss + 0.1 * penalty, rel=1e-5)
    assert config.weight_decay == 0


def test_a_snapshot_keeps_the_bias(snapshot):
    tokens = snapshot.tokens.reshape(-1, 4)
    logits = jax.jit(snapshot.apply)(snapshot.params, tokens)
    np.testing.assert_allclose(logits, reference_logits(snapshot.weights, tokens), atol=2e-5)


def test_the_canonical_start_takes_the_bias_into_the_subspace_too():
    config, definition = assemble(Config(**vars(CONFIG) | {"embed_init": "canonical", "num_layers": 1}))
    bias = np.asarray(jax.jit(partial(init, definition))(inputs_of(config, 42)).params["readout_bias"])
    assert np.abs(bias).max() > 0.1
    np.testing.assert_allclose(BASIS @ BASIS.T @ bias, bias, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "modes"),
    [
        ({}, (1, 2, 3, 4, 5, 6, 7)),
        ({"task": "div", "p": 97}, (1, 2, 3, 4, 5, 6, 7)),
        ({"modes": "3,5"}, (3, 5)),
        ({"p": 13}, None),
        ({"task": "S5"}, None),
        ({"structure": "found"}, None),
    ],
    ids=str,
)
def test_the_modes_give_way_where_the_task_has_no_such_frequencies(settings, modes):
    assert Config.from_preset("authors", **settings).modes == modes


def test_pytorch_refuses_the_bias(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(CanonrepError, match="readout_bias: needs the jax backend"):
        train(tiny(backend="torch", readout_bias=True, out=tmp_path))
    with pytest.raises(CanonrepError, match="readout bias, which the PyTorch model lacks"):
        random_snapshot(tiny(readout_bias=True)).torch_model()
