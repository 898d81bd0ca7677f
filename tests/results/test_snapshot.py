"""A seed's split, weights, logits, activations and PyTorch model, read back from a run folder."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import torch
from helpers import DATA, contents, tiny

from canonrep_jax import CanonrepError, Config, train


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("canonrep_jax.plots.RUN_FIGURES", ())
        return train(tiny(dtype="float32", snapshot_steps="0,20", out=tmp_path_factory.mktemp("run")))


def assert_gives_the_metrics(snapshot, result):
    logits, mask = snapshot.logits(), snapshot.train_mask
    loss = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, snapshot.labels[..., None], -1)[..., 0]
    row = result.metrics.set_index(["seed", "step"]).loc[snapshot.seed, snapshot.step]
    assert (loss[mask].mean(), loss[~mask].mean()) == pytest.approx((row.train_loss, row.val_loss), rel=1e-5)
    assert float(jax.jit(snapshot.loss)(snapshot.params)) == pytest.approx(row.train_loss, rel=1e-5)


@pytest.mark.parametrize(("step", "expected"), [(20, 20), (None, 40)])
def test_the_split_and_the_logits_give_the_metrics(result, step, expected):
    (result.path / "checkpoints/save_9.orbax-checkpoint-tmp").mkdir(exist_ok=True)  # as while another process saves
    before = contents(result.path), set(result.path.rglob("*"))
    snapshot = result.snapshot(43, step)
    assert (result.snapshot_steps, snapshot.step) == ([0, 20, 40], expected)
    assert snapshot.labels[6 - 1, 3 - 1] == 2 - 1
    assert_gives_the_metrics(snapshot, result)
    assert (contents(result.path), set(result.path.rglob("*"))) == before


def test_the_activations_are_those_of_the_pytorch_model(result):
    snapshot = result.snapshot(42)
    found, model, seen = snapshot.activations(), snapshot.torch_model(), {}
    block = model.blocks[0]
    for name, module in {"block_0": block, "block_0.mlp_in": block.linear1, "embedded": model.dropout}.items():
        module.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out[:, 0].detach()}))
    logits = model(torch.tensor([[7, 12, 2, 13]])).detach()
    h = block.norm1(seen["embedded"][:, None])
    attention = block.self_attn(h, h, h, attn_mask=model.causal, average_attn_weights=False)[1][0].detach()
    for name, expected in (seen | {"block_0.attention": attention}).items():
        np.testing.assert_allclose(found[name][7, 2], expected, atol=1e-5, err_msg=name)
    np.testing.assert_allclose(found["features"][7, 2] @ snapshot.weights["embedding"][:12].T, logits[0], atol=1e-5)


def test_what_is_not_there_is_named(result):
    with pytest.raises(CanonrepError, match="holds the weights of 0, 20, 40"):
        result.snapshot(42, 30)
    with pytest.raises(CanonrepError, match="which has 42 to 43"):
        result.snapshot(0)
    with pytest.raises(CanonrepError, match="no activation 'mlp'; there are embedded, "):
        result.snapshot(42, 0).activations("mlp")


class Lookup(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(self.num_classes, self.num_classes)(tokens[:, 0])
        self.sow("intermediates", "a", x)
        return x


class Doubled(Lookup):
    def __call__(self, tokens, train):
        return 2 * super().__call__(tokens, train)


class Wide(Lookup):
    @nn.compact
    def __call__(self, tokens, train):
        return nn.Embed(self.num_classes + 2, self.num_classes)(tokens[:, 0])


def test_your_own_model_has_to_be_passed(tmp_path):
    result = train(Config(**DATA, steps=0, out=tmp_path), model=Lookup)
    with pytest.raises(CanonrepError, match=r"pass it to snapshot\(model=...\)"):
        result.snapshot(42).logits()
    snapshot = result.snapshot(42, model=Lookup)
    assert_gives_the_metrics(snapshot, result)
    np.testing.assert_array_equal(snapshot.activations()["a"][:, 0], snapshot.weights["Embed_0.embedding"])

    for other, how in ((Lookup(13), "its logits have shape"), (Wide, "other names or shapes"), (Doubled, "computes")):
        with pytest.raises(CanonrepError, match=how):
            result.snapshot(42, model=other)
