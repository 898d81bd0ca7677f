"""The recurrent models, against PyTorch and against their equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assemble, random_snapshot

from canonrep_jax import Config
from canonrep_jax.models.recurrent import GRU, LSTM, DeltaProduct, Orthogonal, newton_schulz

TOKENS = np.random.RandomState(0).randint(5, size=(3, 9))
SIZES = {
    "orthogonal": {"num_heads": 2, "head_size": 3},
    "gru": {"d_model": 6},
    "lstm": {"d_model": 6},
    "deltaproduct": {"d_model": 6, "d_ff": 7, "num_heads": 2, "head_size": 3, "householders": 2},
}


def states_of(model):
    params = jax.jit(model.init, static_argnames="train")(jax.random.key(0), TOKENS, train=False)["params"]
    _, sown = model.apply({"params": params}, TOKENS, train=False, mutable="intermediates")
    return jax.device_get(params), np.asarray(sown["intermediates"]["states"][0])


@pytest.mark.parametrize(("ours", "theirs"), [(GRU, torch.nn.GRU), (LSTM, torch.nn.LSTM)])
def test_the_gated_models_are_pytorchs(ours, theirs):
    w, states = states_of(ours(5, d_model=4))
    layer = theirs(4, 4, batch_first=True)
    named = {"weight_ih": w["input"]["kernel"].T, "weight_hh": w["state"]["kernel"].T}
    named |= {"bias_ih": w["input"]["bias"], "bias_hh": w["state"]["bias"]}
    layer.load_state_dict({f"{name}_l0": torch.tensor(x) for name, x in named.items()})
    expected, _ = layer(torch.tensor(2 * w["embedding"][TOKENS]))
    np.testing.assert_allclose(states if ours is GRU else states[:, :, 0], expected.detach(), atol=1e-5)


def test_deltaproduct_takes_each_tokens_steps_of_the_delta_rule_in_turn():
    w, states = states_of(DeltaProduct(5, d_model=4, num_heads=1, head_size=3, householders=2, d_ff=4))
    S = np.zeros((3, 3))
    for position, token in enumerate(TOKENS[0]):
        x = 2 * w["embedding"][token]
        x = x / np.sqrt(np.mean(x**2) + 1e-5)
        keys, values, betas = (x @ w[name]["kernel"] + w[name]["bias"] for name in ("key", "value", "beta"))
        for k, v, beta in zip(*(jax.nn.silu(y).reshape(2, 3) for y in (keys, values)), betas, strict=True):
            k, beta = k / np.linalg.norm(k), 2 / (1 + np.exp(-beta))
            S = (np.eye(3) - beta * np.outer(k, k)) @ S + beta * np.outer(k, v)
        np.testing.assert_allclose(states[0, position, 0], S, atol=1e-5)


@pytest.mark.parametrize("num_terms", [2, 120])
def test_the_orthogonal_state_is_the_plain_product_of_orthogonal_matrices(num_terms):
    w, states = states_of(Orthogonal(5, num_terms=num_terms))
    matrices = w["matrices"].astype(float)
    np.testing.assert_allclose(matrices @ matrices.mT, np.broadcast_to(np.eye(8), matrices.shape), atol=1e-5)
    np.testing.assert_allclose(states[1, -1, 2], np.linalg.multi_dot(matrices[TOKENS[1], 2]), atol=1e-5)


def test_the_gradient_of_an_orthogonal_matrix_is_a_tangent():
    q, g = np.linalg.qr(np.random.RandomState(0).randn(2, 4, 4))[0].astype("float32")
    turn = q.T @ jax.grad(lambda x: (newton_schulz(x) * g).sum())(jnp.asarray(q))
    np.testing.assert_allclose(turn, (q.T @ g - g.T @ q) / 2, atol=1e-6)


@pytest.mark.parametrize("architecture", SIZES)
def test_a_patched_state_carries_on_as_the_word_that_it_came_from(architecture):
    config = Config(p=5, length=9, answers="all", samples=9, architecture=architecture, **SIZES[architecture])
    snapshot = random_snapshot(config)
    params = snapshot.params
    if architecture == "orthogonal":
        snapshot.weights["matrices"][:] = np.linalg.qr(snapshot.weights["matrices"])[0]
        params = snapshot.params
    donor, word = TOKENS[:1], TOKENS[1:2]
    read = snapshot.activations("state_3", "states", tokens=donor)
    np.testing.assert_array_equal(read["state_3"], read["states"][:, 3])
    patched = snapshot.apply(params, word, {"state_3": read["state_3"]})
    spliced = snapshot.logits(np.hstack([donor[:, :4], word[:, 4:]]))
    np.testing.assert_allclose(patched[:, 4:], spliced[:, 4:], atol=1e-4)
    np.testing.assert_allclose(patched[:, :3], snapshot.logits(word)[:, :3], atol=1e-4)
    assert not np.allclose(patched[:, 4], snapshot.logits(word)[:, 4], atol=1e-3)


@pytest.mark.parametrize("architecture", SIZES)
def test_a_recurrent_model_takes_a_tables_pairs_too(architecture):
    _, definition = assemble(Config(p=5, architecture=architecture, **SIZES[architecture]))
    logits, _ = jax.eval_shape(lambda: definition.model.init_with_output(jax.random.key(0), TOKENS[:, :4], False))
    assert logits.shape == (3, 5) and definition.model.special_tokens == 2
