"""Checkpoints in the layouts and the containers in which their authors save them."""

import argparse
import collections
import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from others_models import OPTIONS, TwoEmbeddings, inputs, lens_logits, lens_weights, nanda_logits, nanda_weights

from canonrep_jax import CanonrepError, Snapshot, load
from canonrep_jax.circuits.dissection import dissect

pytestmark = pytest.mark.filterwarnings("ignore:It is assumed")
WEIGHTS, ORDER = lens_weights(), torch.randperm(49, generator=torch.Generator().manual_seed(0))
MASK = np.isin(np.arange(49), ORDER[:20]).reshape(7, 7)
STATES = [lens_weights(seed=seed) for seed in range(3)]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    """Through a file. These weights are random, so no other reading is tried."""
    torch.save(content, "checkpoint.pth")
    return Snapshot.from_transformer_lens("checkpoint.pth", **{"p": 7, "check_layout": False} | options)


def assert_logits(snapshot, expected):
    np.testing.assert_allclose(snapshot.logits(), expected, atol=1e-4, rtol=1e-5)


@dataclasses.dataclass(frozen=True)
class NandasConfig:
    p: int = 7
    act_type: str = "GeLU"
    device: torch.device = torch.device("cpu")


class EasyDict(dict):
    pass


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("d", [12, 8], ids=["wide", "square"])
def test_nandas_layout(d):
    weights = nanda_weights(d)
    assert_logits(read({"model": weights, "epoch": 5}, check_layout=True), nanda_logits(weights))
    snapshot = read({"model": weights, "config": NandasConfig()}, p=None)
    assert_logits(snapshot, nanda_logits(weights, torch.nn.functional.gelu))
    assert not any(".b_Q" in name or ".b_U" in name for name in snapshot.weights)


def test_chughtais_mlp_as_a_state_dict_and_as_a_whole_module():
    model = TwoEmbeddings()
    expected = model(inputs(range(7), "ab")).detach().reshape(7, 7, 7)
    for snapshot in (read(model.state_dict()), read(model), Snapshot.from_transformer_lens(model, p=7)):
        assert_logits(snapshot, expected)
    assert_logits(read(model, tokens="b,a"), expected.swapaxes(0, 1))
    with pytest.raises(CanonrepError, match=r"W has the shape \(6, 10\), where \(2·d_model = 12, "):
        read(model.state_dict() | {"W": torch.ones(6, 10)})


@pytest.mark.parametrize(
    "content",
    [
        WEIGHTS | {"tokens.weight": WEIGHTS["embed.W_E"], "head.weight": WEIGHTS["unembed.W_U"].T},
        WEIGHTS | {"unembed.embed.W_E": WEIGHTS["embed.W_E"]},
        WEIGHTS | {"train_losses": torch.ones(5), "optimizer": {"state": {0: {"exp_avg": torch.ones(8, 12)}}}},
        {"state_dict": {f"_orig_mod.module.{name}": x for name, x in WEIGHTS.items()}},
        {"model": WEIGHTS, "best": WEIGHTS, "args": argparse.Namespace(eps=1.0, p=0.1, out=Path("runs"))},
        {"model": WEIGHTS, "loss": np.float64(0.5), "log": collections.defaultdict(list, a=[1]), "code": Payload()},
    ],
    ids=["aliases", "nested alias", "records", "wrappers", "copy and arguments", "objects"],
)
def test_what_is_saved_beside_the_weights_is_passed_over_and_no_code_is_run(content):
    assert_logits(read(content), lens_logits(WEIGHTS))
    assert not Path("ran").exists()


@pytest.mark.parametrize("option", [name for name in OPTIONS if "arrays" not in name])
def test_each_option_of_a_config_in_the_file(option):
    weights = lens_weights(layers=2)
    expected = lens_logits(weights, **OPTIONS[option])
    assert not np.allclose(lens_logits(weights), expected, atol=1e-3)
    assert_logits(read({"model": weights, "cfg": argparse.Namespace(**OPTIONS[option])}), expected)


def test_a_config_may_come_apart_and_the_user_overrules_it():
    config, expected = {"act_fn": "silu"}, lens_logits(WEIGHTS, act_fn="silu")
    Path("config.json").write_text(json.dumps(config))
    assert_logits(read(WEIGHTS, config="config.json"), expected)
    assert_logits(read({"model": WEIGHTS, "config": EasyDict(config)}), expected)
    assert_logits(read({"model": WEIGHTS, "config": {"act_fn": "gelu"}}, config=config), expected)
    assert_logits(read({"model": WEIGHTS, "config": {"act_fn": "solu"}}, activation="silu"), expected)


def test_the_epsilon_of_an_optimizer_is_not_the_norms():
    folded, arguments = {"normalization_type": "LNPre"}, {"lr": 1e-3, "eps": 0.1}
    assert_logits(read({"model": WEIGHTS, "args": arguments}, normalization="ln"), lens_logits(WEIGHTS, **folded))
    assert_logits(read(WEIGHTS, config={"eps": 0.1}, normalization="ln"), lens_logits(WEIGHTS, **folded, eps=0.1))


def test_an_attention_mask_shows_a_window():
    weights, band = lens_weights(layers=2), torch.ones(3, 3).tril().triu(-1)
    masks = {"blocks.0.attn.mask": band.bool(), "blocks.1.attn.mask": torch.ones(3, 3).tril().bool()}
    assert_logits(read(weights | masks), lens_logits(weights, **OPTIONS["local"]))


@pytest.mark.parametrize(
    "content",
    [
        {"model": STATES[2], "checkpoints": STATES, "checkpoint_epochs": [10, 20, 30], "train_losses": [1.0] * 3},
        {"state_dicts": STATES, "epochs": np.array([10, 20, 30])},
        {"checkpoints": STATES[:2], "checkpoint_epochs": [10, 20], "model": STATES[2], "epoch": 30},
        {"checkpoints": [{"epoch": i, "global_step": 10 * (i + 1), "model": STATES[i]} for i in (2, 0, 1)]},
    ],
    ids=["the grokking demo", "Nanda's full run", "a later model", "each with its step"],
)
def test_a_history_in_one_file(content):
    last = read(content)
    assert [each.step for each in (*last.earlier, last)] == [10, 20, 30]
    for snapshot, state in zip((*last.earlier, last), STATES, strict=True):
        np.testing.assert_array_equal(snapshot.weights["embed.W_E"], state["embed.W_E"])


def test_a_step_that_is_assumed_is_told():
    with pytest.warns(UserWarning, match="no later step than its checkpoint at 200, so it is put at 300"):
        assert read({"checkpoints": STATES[:2], "checkpoint_epochs": [100, 200], "model": STATES[2]}).step == 300


def test_a_history_with_no_steps_is_refused_and_a_step_comes_before_an_epoch():
    for others in (
        {},
        {"iter_times": [12, 13, 11]},
        {"epochs": [1, 1, 2]},
        {"epochs": 3},
        {"steps": [1], "epochs": [1, 2, 3]},
    ):
        with pytest.raises(CanonrepError, match=r"do not each have a step.*key=checkpoints.2"):
            read({"checkpoints": STATES} | others)
    assert_logits(read({"checkpoints": STATES}, key="checkpoints.2"), lens_logits(STATES[2]))
    for counts in ({"epoch": 3, "global_step": 400}, {"global_step": 400.0, "epoch": 3}):
        assert read({"model": WEIGHTS} | counts).step == 400


def test_an_unknown_option_is_refused_until_the_user_waives_it():
    content = {"model": WEIGHTS, "config": {"lr": 0.1, "d_model": 12, "attn_coeff": 0}}
    with pytest.raises(CanonrepError, match=r'attn_coeff, which is no known option.*"attn_coeff": null'):
        read(content)
    assert_logits(read(content, config={"attn_coeff": None, "use_attn_scale": None}), lens_logits(WEIGHTS))
    for key, value in {"hidden_act": "gelu", "activation_name": "gelu", "attn_scale": True, "eps": "small"}.items():
        with pytest.raises(CanonrepError, match=f"its config has {key}"):
            read(WEIGHTS, config={key: value})


@pytest.mark.parametrize(("other", "name"), [("model", "ema"), ("seed_3", "seed_7"), ("model1", "model2")])
def test_several_models_that_are_no_history_need_a_name(other, name):
    content = {other: STATES[0], name: STATES[1]}
    with pytest.raises(CanonrepError, match=r"it holds 2 models.*key=NAME"):
        read(content)
    assert_logits(read(content, key=name), lens_logits(STATES[1]))


def test_runs_that_each_have_a_step_are_no_history():
    with pytest.raises(CanonrepError, match="it holds 2 models"):
        read({f"run_{i}": {"model": STATES[i], "epoch": 100 * (i + 1)} for i in range(2)})


def test_a_chosen_model_has_its_own_config_split_and_step():
    first = {"model": STATES[0], "config": {"act_fn": "gelu"}, "train_mask": torch.tensor(MASK)}
    content = {"a": first, "b": {"model": STATES[1], "config": {"act_fn": "relu"}}}
    assert read(content, key="b").train_mask is None
    assert [read(content, key=key)._model.activation for key in ("a.model", "b")] == ["gelu", "relu"]
    np.testing.assert_array_equal(read(content, key="a").train_mask, MASK)
    assert read({"checkpoints": STATES, "checkpoint_epochs": [10, 20, 30]}, key="checkpoints.1").step == 20


def test_a_model_that_may_be_misread_is_not_called_untrained_after_saving():
    read(WEIGHTS, train_mask=MASK, check_layout=True).save("saved.safetensors")
    assert dissect(load("saved.safetensors")).state == "unsolved"


def test_the_files_own_split_is_used_unless_another_is_given():
    pairs = [divmod(i, 7) for i in ORDER.tolist()]
    for split in ({"train_indices": ORDER[:20], "test_indices": ORDER[20:]}, {"train_pairs": pairs[:20]}):
        np.testing.assert_array_equal(read({"model": WEIGHTS} | split).train_mask, MASK)
        np.testing.assert_array_equal(read(WEIGHTS | split, train_mask=~MASK).train_mask, ~MASK)
    with pytest.warns(UserWarning, match="own split is not used.*the index 99"):
        assert read({"model": WEIGHTS, "train_indices": [5, 99]}).train_mask is None


def test_an_unknown_layout_names_the_way_through_its_logits():
    with pytest.raises(CanonrepError, match=r"layout is not known.*canonrep analyze --logits"):
        read(torch.nn.TransformerEncoderLayer(8, 2, 16).state_dict())


@pytest.mark.parametrize("content", [{"model": lens_weights(layers=2), "cfg": OPTIONS["local"]}, TwoEmbeddings()])
def test_a_model_that_was_read_has_gradients_and_can_be_saved(content):
    snapshot = read(content, train_mask=MASK)
    gradients = jax.jit(jax.grad(snapshot.loss))(snapshot.params)
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradients))
    snapshot.save("saved.safetensors")
    assert_logits(load("saved.safetensors"), snapshot.logits())
