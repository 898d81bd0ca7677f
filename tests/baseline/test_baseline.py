"""JAX and PyTorch compute the same thing."""

import json
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import MODEL, assemble, assert_same_run, inputs_of, skip_rendering, tiny

from canonrep_jax import CanonrepError, Config, train
from canonrep_jax.baseline import Transformer, from_torch, to_torch
from canonrep_jax.baseline.trainer import Learner, objective
from canonrep_jax.canonical.deviation import projector
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.training.step import apply_model, batch_of, draw, init, step

CASES = {
    "paper": Config(task="div", frac=0.1, weight_decay=1, batch_size=64, dropout=0, dtype="float32"),
    "untied": tiny(tied=False, lr=3e-3, weight_decay=1, dropout=0, dtype="float32"),
}


def relative_error(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - np.asarray(theirs)) / np.linalg.norm(theirs)


def assert_close(ours, theirs):
    """Each array to 1e-4 of its norm. Softmax ignores the keys' bias, so its gradient is rounding noise alone."""
    assert set(ours) == set(theirs)
    errors = {name: relative_error(ours[name], theirs[name]) for name in ours if not name.endswith("key.bias")}
    assert max(errors.values()) < 1e-4, errors


class Twins:
    """A run in JAX, and a PyTorch model with its initial weights."""

    def __init__(self, config):
        self.config, self.definition = assemble(config)
        self.run = jax.device_put(inputs_of(self.config, 42))
        self.P = projector(self.run.basis, self.run.subspace)
        self.state = jax.jit(partial(init, self.definition))(self.run)

    def model(self):
        sizes = {name: getattr(self.config, name) for name in [*MODEL, "dropout", "tied"]}
        model = Transformer(self.config.n, **sizes)
        model.load_state_dict(to_torch(to_arrays(self.state.params)))
        return model

    def batch(self, t):
        tokens, labels, _ = draw(self.definition, self.run, np.int32(t))
        return [torch.tensor(np.asarray(x)).long() for x in (tokens, labels[:, 0])]


@pytest.fixture(scope="module", params=CASES)
def twins(request):
    return Twins(CASES[request.param])


def test_weights_convert_both_ways(twins):
    weights, back = to_arrays(twins.state.params), from_torch(twins.model().state_dict())
    assert set(back) == set(weights)
    for name in weights:
        np.testing.assert_array_equal(back[name], weights[name], strict=True)


@pytest.mark.usefixtures("optimized")
def test_logits_loss_penalty_and_gradients_agree(twins):
    def loss(params):
        tokens, labels, key = draw(twins.definition, twins.run, np.int32(0))
        outputs = apply_model(twins.definition, params, tokens, key)
        batch = batch_of(twins.run, twins.P, params, jnp.int32(0), tokens, labels, outputs)
        total, info = twins.definition.objective(twins.run, batch)
        return total, (total, info, batch.logits)

    grads, (total, info, logits) = jax.jit(jax.grad(loss, has_aux=True))(twins.state.params)
    model, (tokens, labels) = twins.model(), twins.batch(0)
    torch_total, torch_info = objective(model, tokens, labels, torch.tensor(np.asarray(twins.P)), twins.config.lam)
    torch_total.backward()

    np.testing.assert_allclose([total, *info], [torch_total.item(), *torch_info], rtol=1e-4)
    assert_close(to_arrays(grads), from_torch({name: w.grad for name, w in model.named_parameters()}))
    with torch.no_grad():
        assert relative_error(logits, model(tokens)) < 1e-4
        assert relative_error(logits, model.eval()(tokens)) < 1e-4


@pytest.mark.slow
@pytest.mark.usefixtures("optimized")
def test_weights_agree_through_warm_up_clipping_and_decay(twins):
    config, state, take_step = twins.config, twins.state, jax.jit(partial(step, twins.definition))
    learner = Learner(twins.model(), torch.tensor(np.asarray(twins.P)), config.lam, config.lr, config.weight_decay)
    clipped = 0
    for t in range(55):
        state, _ = take_step(twins.run, twins.P, state)
        learner.step(t, *twins.batch(t))
        norm = torch.nn.utils.get_total_norm([w.grad for w in learner.model.parameters()])
        clipped += norm.item() == pytest.approx(1, abs=1e-4)
    assert clipped > 10
    weights = to_arrays(state.params)
    assert_close(weights, from_torch(learner.model.state_dict()))
    assert relative_error(weights["embedding"], twins.state.params["embedding"]) > 1e-2


@pytest.mark.slow
@pytest.mark.figures
def test_torch_writes_the_same_folder_and_resumes_bit_for_bit(tmp_path, monkeypatch):
    skip_rendering(monkeypatch)
    random_state = torch.get_rng_state()
    in_jax, in_torch = (train(tiny(backend=name, out=tmp_path / name)) for name in ("jax", "torch"))
    assert torch.equal(torch.get_rng_state(), random_state)

    files = [{path.name for path in result.path.iterdir()} for result in (in_jax, in_torch)]
    assert files[0] == files[1]
    assert list(in_torch.metrics) == list(in_jax.metrics)
    assert in_torch.metrics[:2].equals(in_jax.metrics[:2])  # step 0: the same splits and weights
    assert (in_torch.metrics.train_loss[-2:].values < in_torch.metrics.train_loss[:2].values).all()
    assert "torch" in json.loads((in_torch.path / "config.json").read_text())["starts"][0]["versions"]

    for steps in (0, 27, 40):
        train(tiny(backend="torch", steps=steps, out=tmp_path / "resumed"), figures=False)
    assert_same_run(tmp_path / "resumed", in_torch.path)


def test_what_the_torch_backend_cannot_do_is_refused(tmp_path, monkeypatch):
    with pytest.raises(CanonrepError, match="penalty: needs the jax backend"):
        train(tiny(backend="torch", out=tmp_path), penalty=lambda batch: 0.0)
    with pytest.raises(CanonrepError, match="vmap_width: has no effect"):
        train(tiny(backend="torch", vmap_width=2, out=tmp_path))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(CanonrepError, match="backend: PyTorch is not installed"):
        train(tiny(backend="torch", out=tmp_path))
    assert not any(tmp_path.iterdir())
