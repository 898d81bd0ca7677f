import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assemble, inputs_of, tiny

from canonrep_jax import Config
from canonrep_jax.models import layers
from canonrep_jax.models.transformer import initial_weights
from canonrep_jax.tasks.examples import table_tokens
from canonrep_jax.training.step import draw

TOKENS = jnp.int32(table_tokens(np.arange(0, 144, 5), 12))


def logits_and_gradients(model, params, train=False):
    def loss(params):
        logits = model.apply({"params": params}, TOKENS, train=train, rngs={"dropout": jax.random.key(1)})
        return jnp.sin(logits).sum(), logits

    return jax.jit(jax.grad(loss, has_aux=True))(params)[::-1]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def distance(a, b):
    return np.linalg.norm(flat(a) - flat(b)) / np.linalg.norm(flat(b))


@pytest.fixture(scope="module")
def pruned():
    model = assemble(tiny(num_layers=2, dtype="float32"))[1].model
    params = jax.jit(lambda key: model.init(key, TOKENS, train=False))(jax.random.key(0))["params"]
    return model, params, logits_and_gradients(model, params)


@pytest.mark.parametrize("tied", [True, False])
def test_the_weights_that_are_drawn_at_once_are_flaxs(tied):
    model, key = assemble(tiny(num_layers=2, tied=tied, readout_bias=not tied))[1].model, jax.random.key(7)
    ours, flaxs = jax.jit(
        lambda: (initial_weights(model, key, TOKENS[:1]), model.init(key, TOKENS, train=False)["params"])
    )()
    assert jax.tree.structure(ours) == jax.tree.structure(flaxs)
    np.testing.assert_allclose(flat(ours), flat(flaxs), rtol=1e-6, atol=1e-7)


def test_pruned_model_equals_the_full_one(pruned):
    model, params, (logits, grads) = pruned
    full_logits, full_grads = logits_and_gradients(model.clone(prune=False), params)
    np.testing.assert_allclose(logits, full_logits, atol=1e-5)
    np.testing.assert_allclose(flat(grads), flat(full_grads), atol=1e-5 * np.abs(flat(grads)).max())


def test_both_layouts_give_the_same_logits_and_gradients_with_dropout_on(pruned):
    model, params, without_dropout = pruned
    cpu, gpu = (logits_and_gradients(model.clone(layout=each), params, train=True) for each in ("cpu", "gpu"))
    assert distance(cpu[0], without_dropout[0]) > 0.1
    np.testing.assert_allclose(gpu[0], cpu[0], atol=1e-5)
    np.testing.assert_allclose(flat(gpu[1]), flat(cpu[1]), atol=1e-5 * np.abs(flat(cpu[1])).max())


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
def test_bfloat16_rounds_a_little_and_gives_float32(pruned, layout):
    model, params, exact = pruned
    rounded = logits_and_gradients(model.clone(dtype="bfloat16", layout=layout), params)
    assert {leaf.dtype for leaf in jax.tree.leaves(rounded)} == {np.dtype("float32")}
    assert 1e-5 < distance(rounded[0], exact[0]) < 1e-2
    assert 1e-5 < distance(rounded[1], exact[1]) < 3e-2


def test_products_gradient_is_that_of_a_matmul():
    w, x, g = (jax.random.normal(jax.random.key(i), shape) for i, shape in enumerate([(3, 5), (5, 7), (3, 7)]))
    dw, dx = jax.vjp(lambda w, x: layers.product(w, x, layers.Layout("cpu", "float32")), w, x)[1](g)
    np.testing.assert_allclose(dw, np.array(g) @ np.array(x).T, atol=1e-5)
    np.testing.assert_allclose(dx, np.array(w).T @ np.array(g), atol=1e-5)


def test_default_model_has_the_papers_size():
    model = assemble(Config())[1].model
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), TOKENS, train=False))["params"]
    block = 4 * (128 * 128 + 128) + 2 * 128 * 512 + 512 + 128 + 2 * 256
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 115 * 128 + 4 * 128 + 2 * block + 256


def test_dropout_keeps_the_mean():
    dropped = layers.dropout(jnp.ones(100_000), jnp.array([1, 2], "uint32"), 0.25, (0,))
    assert np.unique(dropped) == pytest.approx([0, 4 / 3])
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("num_layers", "rate"), [(2, 0.1), (6, 0.1), (1, 0.5)])
def test_dropout_masks_have_the_rate_and_are_independent(num_layers, rate, monkeypatch):
    """Record the masks that the model really draws, at every site, for two steps of two seeds."""
    config, definition = assemble(tiny(num_layers=num_layers, dropout=rate, batch_size=1024, dtype="float32"))
    size, masks, real_mask = 8192, [], layers.dropout_mask  # the smallest site has this many elements

    def record(*args):
        masks.append(real_mask(*args))
        return masks[-1]

    @jax.jit
    def masks_of(run, step):
        tokens, _, key = draw(definition, run, step)
        definition.model.apply(
            definition.model.init(key, tokens, train=False), tokens, train=True, rngs={"dropout": key}
        )
        return jnp.stack([mask.reshape(-1)[:size] for mask in masks])

    monkeypatch.setattr(jax, "checkpoint", lambda f: f)  # which would not let a mask out
    monkeypatch.setattr(layers, "dropout_mask", record)
    drawn = np.concatenate([masks_of(inputs_of(config, seed), i) for seed in (42, 43) for i in (0, 1)])
    assert len(drawn) == 4 * (1 + 4 * num_layers)

    limit = 5.5 / np.sqrt(size)  # standard deviations: chance exceeds it once in 25 million
    standard = (drawn - (1 - rate)) / np.sqrt(rate * (1 - rate))
    assert np.abs(standard.mean(axis=1)).max() < limit
    assert abs(standard.mean()) < limit / np.sqrt(len(drawn))
    assert np.abs(np.triu(standard @ standard.T / size, 1)).max() < limit
    for lag in (1, 2, 3, 128, 1024, 4096):  # neighbours in the batch, in position and in features
        neighbours = standard[:, lag:] * standard[:, :-lag]
        assert abs(neighbours.mean()) < 5.5 / np.sqrt(neighbours.size)
