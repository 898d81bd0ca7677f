"""TransformerLens's state dicts. The marked tests need the library itself: `make transformer-lens` runs them."""

import itertools

import numpy as np
import pytest
import torch
from helpers import tiny
from others_models import OPTIONS
from planted import gromov, state_dict

from canonrep_jax import CanonrepError, Snapshot, train

pytestmark = pytest.mark.filterwarnings("ignore:It is assumed")
read = Snapshot.from_transformer_lens


def their_logits(model, elements, sequence):
    tokens = [[{"a": a, "b": b}.get(x, x) for x in sequence] for a, b in itertools.product(elements, repeat=2)]
    return model(torch.tensor(tokens))[:, -1].detach().numpy().reshape(len(elements), len(elements), -1)


@pytest.mark.transformer_lens
@pytest.mark.parametrize(
    ("settings", "sequence"),
    [
        ({"num_layers": 2}, ["a", 12, "b", 13]),
        ({"activation": "silu", "normalization": "rmsnorm", "tied": False}, ["a", 12, "b", 13]),
        ({"architecture": "nanda", "activation": "relu", "normalization": "none", "tied": False}, ["a", "b", 12]),
    ],
)
def test_ours_gives_the_same_logits_there_and_back(settings, sequence, tmp_path):
    snapshot = train(tiny(**settings, dtype="float32", lr=0.03, out=tmp_path)).snapshot(42)
    model = snapshot.to_transformer_lens()
    np.testing.assert_allclose(their_logits(model, range(12), sequence), snapshot.logits(), atol=1e-4)
    back = read(model.state_dict(), "div", 13, activation=model.cfg.act_fn)
    np.testing.assert_allclose(back.logits(), snapshot.logits(), atol=1e-4)


@pytest.mark.transformer_lens
@pytest.mark.parametrize(
    ("config", "sequence"),
    [
        ({"normalization_type": None, "act_fn": "relu", "d_vocab": 12, "d_vocab_out": 11}, ["a", "b", 11]),
        ({"normalization_type": "LN", "act_fn": "gelu", "d_vocab": 13, "n_layers": 3}, ["a", 11, "b", 12]),
        ({"normalization_type": "RMS", "act_fn": "gelu_new", "d_vocab": 11}, ["a", "b"]),
        ({"normalization_type": "LNPre", "act_fn": "relu", "d_vocab": 12}, ["a", "b", 11]),
        ({"normalization_type": "LN", "attn_only": True, "d_vocab": 12, "n_layers": 2}, ["a", "b", 11]),
    ],
)
def test_theirs_gives_the_same_logits_here_and_back(config, sequence, tmp_path):
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    sizes = {"n_layers": 1, "d_model": 16, "n_heads": 2, "d_head": 5, "n_ctx": len(sequence), "seed": 0}
    model = HookedTransformer(HookedTransformerConfig(**sizes | config, device="cpu"))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    folded = {"normalization": "layernorm"} if config["normalization_type"] == "LNPre" else {}
    snapshot = read(tmp_path / "model.pt", "add", 11, activation=config.get("act_fn", "relu"), **folded)
    expected = their_logits(model, range(11), sequence)[..., :11]
    np.testing.assert_allclose(snapshot.logits(), expected, atol=1e-4)
    np.testing.assert_allclose(their_logits(snapshot.to_transformer_lens(), range(11), sequence), expected, atol=1e-4)


def their_model(**config):
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    sizes = {"n_layers": 2, "d_model": 16, "n_heads": 3, "d_head": 5, "n_ctx": 3, "d_vocab": 8, "act_fn": "relu"}
    model = HookedTransformer(HookedTransformerConfig(**sizes | config, seed=0, device="cpu"))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return model


@pytest.mark.transformer_lens
@pytest.mark.parametrize("option", OPTIONS)
def test_each_option_of_its_config_gives_the_same_logits_here_and_back(option, tmp_path):
    model, sequence = their_model(**OPTIONS[option]), ["a", "b", 7]
    expected = their_logits(model, range(7), sequence)[..., :7]
    assert not np.allclose(their_logits(their_model(), range(7), sequence)[..., :7], expected, atol=1e-4, rtol=0)
    torch.save({"model": model.state_dict(), "config": model.cfg}, tmp_path / "checkpoint.pth")
    torch.save(model, tmp_path / "module.pt")
    for saved in (tmp_path / "checkpoint.pth", tmp_path / "module.pt", model):
        np.testing.assert_allclose(read(saved, p=7).logits(), expected, atol=1e-4, rtol=1e-5)
    back = read(model.state_dict(), p=7, config=model.cfg).to_transformer_lens()
    np.testing.assert_allclose(their_logits(back, range(7), sequence), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.transformer_lens
@pytest.mark.parametrize(
    "config",
    [
        {"positional_embedding_type": "rotary", "d_head": 4},
        {"gated_mlp": True},
        {"act_fn": "solu"},
        {"act_fn": "solu_ln"},
        {"post_embedding_ln": True},
        {"use_qk_norm": True},
        {"n_key_value_heads": 1},
        {"num_experts": 2, "experts_per_token": 1},
        {"normalization_type": "RMS", "use_normalization_before_and_after": True},
        {"attn_scores_soft_cap": 2.0},
        {"output_logits_soft_cap": 2.0},
    ],
    ids=str,
)
def test_its_other_options_are_refused(config):
    with pytest.raises(CanonrepError, match=r"not supported.*canonrep analyze --logits"):
        read(their_model(**config), p=7)


def test_the_elements_of_mul_are_their_residues_if_there_is_room_and_else_count_from_zero():
    weights = state_dict(8, 3, norm="wb")
    expected = read(weights, "add", 7).logits()[1:, 1:, 1:]
    np.testing.assert_allclose(read(weights, "mul", 7).logits(), expected, atol=1e-6)
    weights |= {name: weights[name][1:] for name in ("embed.W_E", "unembed.b_U")}
    weights["unembed.W_U"] = weights["unembed.W_U"][:, 1:]
    np.testing.assert_allclose(read(weights, "mul", 7).logits(), expected, atol=1e-6)


def test_another_sequence_and_a_checkpoint_round_the_state_dict():
    weights = state_dict(9, 4)
    usual = read(weights, p=7)
    assert usual.train_mask is None
    checkpoint = {"model": {name: torch.tensor(x) for name, x in weights.items()}, "losses": torch.ones(3), "epoch": 5}
    np.testing.assert_array_equal(read(checkpoint, p=7, tokens="b, 7, a, 8").logits(), usual.logits().swapaxes(0, 1))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"blocks.1.mlp.b_in": None}, {}, r"the array blocks.1.mlp.b_in is missing"),
        ({"ln_final.b": None}, {}, r"the array ln_final.b is missing"),
        ({"embed.W_E": None}, {}, r"no arrays embed.W_E"),
        ({"blocks.0.mlp.W_gate": np.ones((8, 12))}, {}, r"blocks.0.mlp.W_gate belongs to a kind of layer"),
        ({"blocks.0.attn.rotary_sin": np.ones((3, 2))}, {}, r"blocks.0.attn.rotary_sin belongs to a kind of layer"),
        ({"blocks.0.attn.mask": np.ones((3, 3))}, {}, r"blocks.0.attn.mask is not causal"),
        ({"embed.ln.w": np.ones(8), "ln_final.w": np.ones(8)}, {}, r"embed.ln.w belongs to a kind of layer"),
        ({}, {"config": {"positional_embedding_type": "rotary"}}, r"positional_embedding_type = rotary, which is not"),
        ({}, {"config": {"act_fn": "solu"}}, r"act_fn = solu, which is not supported"),
        ({}, {"config": {"attn_scores_soft_cap": 30.0}}, r"attn_scores_soft_cap = 30.0, which is not supported"),
        ({}, {"config": {"use_local_attn": True}}, r"needs a window_size and attn_types"),
        ({}, {"config": {"lr": 0.1, "causal": False}}, r"its config has causal, which is no known option"),
        ({}, {"config": "missing.json"}, r"config: cannot read missing.json"),
        ({}, {"key": "ema"}, r"key: there is no model called ema"),
        ({"blocks.0.attn.W_O": np.ones((8, 6))}, {}, r"W_O has the shape \(8, 6\), where \(n_heads = 2, "),
        ({"unembed.W_U": np.ones((8, 5)), "unembed.b_U": np.ones(5)}, {}, r"output vocabulary of 5 is too small"),
        ({"pos_embed.W_pos": np.ones((64, 8))}, {}, r"tokens: the model has 64 positions"),
        ({"old.embed.W_E": np.ones((8, 8))}, {}, r"old.embed.W_E belongs to a kind of layer"),
        ({}, {"p": 8}, r"its vocabulary of 8 is too small for the task, which needs 9"),
        ({}, {"tokens": "a,b,9"}, r"which needs 10 tokens"),
        ({}, {"tokens": "a,a,7"}, r"tokens: it must have a and b once each"),
        ({}, {"normalization": "none"}, r"the model has the arrays of layernorm"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(changes, options, message):
    weights = {name: x for name, x in (state_dict(8, 3, layers=2, norm="wb") | changes).items() if x is not None}
    with pytest.raises(CanonrepError, match=message):
        read(weights, **{"p": 7} | options)


def test_what_it_has_no_place_for_is_refused():
    with pytest.raises(CanonrepError, match="no MLP"):
        gromov([1])[0].to_transformer_lens()
    with pytest.raises(CanonrepError, match="no quadratic activation"):
        read(state_dict(8, 3), p=7, activation="square").to_transformer_lens()
