"""A user's own model, penalty, optimizer and metrics."""

import json
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import DATA, as_flags, assert_same_run

from canonrep_jax import CanonrepError, Config, cli, load, train


class Bag(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Dropout(0.1, deterministic=not train)(nn.Embed(self.num_classes + 2, 4)(tokens))
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        return nn.Dense(12)(nn.BatchNorm(use_running_average=not train)(tokens.astype(float)))


def bias_to_one(batch):
    return jnp.square(batch.params["Dense_0"]["bias"] - 1).sum()


def noisy_sgd(learning_rate, weight_decay):
    return optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.sgd(learning_rate, momentum=0.5))


def mean_bias(batch):
    return {"bias": batch.params["Dense_0"]["bias"].mean()}


def config(out, **changes):
    return Config(**DATA | {"steps": 40, "eval_every": 20, "out": out} | changes)


def test_all_four_pieces_train_and_resume_as_objects_and_as_flags(tmp_path):
    pieces = {"model": Bag, "penalty": bias_to_one, "optimizer": noisy_sgd, "metrics": mean_bias}
    settings = {"lam": 10, "lr": 0.01}
    table = train(config(tmp_path / "whole", **settings), **pieces).metrics
    np.testing.assert_allclose(table.groupby("step").custom_bias.mean(), [0, 1, 1], atol=0.01)
    assert table.readout_deviation.isna().all()

    train(config(tmp_path / "parts", steps=20, **settings), **pieces)
    paths = {name: f"test_custom:{piece.__name__}" for name, piece in pieces.items()}
    assert cli.run("grok", as_flags(DATA | settings | paths | {"steps": 40, "out": tmp_path / "parts"})) == 0
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert json.loads((tmp_path / "parts/config.json").read_text())["custom"] == paths


def test_changed_code_under_the_same_name_is_refused_and_new_metrics_are_welcome(tmp_path):
    def run(steps=20, rate=0.1, weights=(1.0, 2.0), **more):
        helper = jax.jit(lambda logits: (logits[0, :2] * np.array(weights)).sum())
        penalty = lambda batch: helper(batch.logits)  # noqa: E731
        return train(config(tmp_path, steps=steps), model=Bag(12), optimizer=optax.adam(rate), penalty=penalty, **more)

    run()
    with pytest.raises(CanonrepError, match="your optimizer has changed"):
        run(rate=0.2)
    with pytest.raises(CanonrepError, match="your penalty has changed"):
        run(weights=(1.0, 3.0))
    with pytest.raises(CanonrepError, match="--model is test_custom:Bag, not the default"):
        train(config(tmp_path))
    assert run(40, metrics=mean_bias).metrics.custom_bias.notna().tolist() == [False] * 2 + [True] * 4


@pytest.mark.figures
def test_opening_a_folder_imports_nothing_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_idea.py").write_text("from test_custom import Bag\n")
    assert cli.run("grok", as_flags(DATA | {"steps": 0, "model": "my_idea:Bag", "out": "run"})) == 0
    del sys.modules["my_idea"]
    assert load("run").custom == {"model": "my_idea:Bag"}
    assert cli.run("compare", ["run"]) == 0
    assert cli.run("grok", as_flags(DATA | {"out": "run"})) == 2
    assert "my_idea" not in sys.modules


@pytest.mark.parametrize(
    ("pieces", "changes", "message"),
    [
        ({"model": Bag(5)}, {}, r"model: its logits have shape \(16, 5\), not \(16, 12\)"),
        ({"model": Normalized()}, {}, "model: its only variables may be params"),
        ({"model": lambda: Bag(12)}, {}, "model: calling it with num_classes=12 failed: TypeError"),
        ({"model": Bag}, {"d_model": 64}, "d_model: has no effect with your own model"),
        ({"optimizer": optax.sgd(0.1)}, {"lr": 0.1}, "lr: has no effect with a ready-made optimizer"),
        ({"optimizer": lambda lr: optax.sgd(lr)}, {}, "optimizer: one update failed: TypeError"),
        ({"penalty": lambda batch: batch.logits}, {}, "penalty: it must return one number"),
        ({"penalty": lambda batch: batch.logit}, {}, "penalty: .*no attribute 'logit'"),
        ({"metrics": lambda batch: batch.logits}, {}, "metrics: it must return a dict"),
        ({"metrics": lambda batch: {"z": batch.logits}}, {}, "metrics: z must be one number, or one per pair"),
        ({"metrics": lambda batch: {"z": batch.logits.mean()}}, {}, "metrics: z combines the pairs of a batch"),
        ({"metrics": lambda batch: {"=1+1": 0.0}}, {}, "metrics: the name '=1\\+1'"),
    ],
)
def test_a_bad_piece_is_named_before_anything_is_written(pieces, changes, message, tmp_path):
    with pytest.raises(CanonrepError, match=message):
        train(config(tmp_path / "run", **changes), **pieces)
    assert not (tmp_path / "run").exists()
