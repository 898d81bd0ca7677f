"""What follows from a setting's declaration."""

import copy
import dataclasses
import pickle

import optax
import pytest
import released_pieces as own
from helpers import DATA, ROOT, TINY, as_flags, assemble, inputs_of, prepared, tiny

from canonrep_jax import CanonrepError, Config, cli, grid, load, sweep, train
from canonrep_jax.config.condition import Condition, compile_key
from canonrep_jax.config.method_settings import PENALTIES
from canonrep_jax.config.no_effect import MLPS
from canonrep_jax.config.presets import PRESETS
from canonrep_jax.config.settings import SETTINGS, TRACED, with_absent
from canonrep_jax.models.architectures import ARCHITECTURES, MLP
from canonrep_jax.models.recurrent import GRU
from canonrep_jax.training.penalties import TERMS

# Another value for every setting, on top of a config in which each has an effect.
BASE = {"grokfast": 1, "embed_lam": 1, "readout_lam": 1, "dtype": "float32", "layout": "cpu", "max_norm": 1}
OTHER = {
    **{"task": "mul", "frac": 0.4, "seed": 1, "num_seeds": 3, "lam": 0.2, "regularizer": "features", "embed_lam": 2},
    **{"readout_lam": 2, "modes": "5", "delta": 0.1, "lr": 0.1, "weight_decay": 1, "batch_size": 8, "grokfast": 2},
    **{"grokfast_alpha": 0.5, "orthograd": True, "stablemax": True, "d_model": 8, "num_heads": 1, "d_ff": 8},
    **{"num_layers": 2, "dropout": 0, "tied": False, "embed_std": 1, "dtype": "bfloat16", "layout": "gpu", "steps": 1},
    **{"lam_from": 1, "lam_until": 9, "warmup_steps": 1, "cosine_steps": 99, "clip_norm": 0, "beta1": 0, "beta2": 0},
    **{"adam_eps": 1, "label_noise": 0.1, "split": "unordered", "architecture": "nanda", "activation": "relu"},
    **{"normalization": "none", "loss": "squared_error", "hidden_rate": 2},
    **{"optimizer": "lion", "embed_init": "canonical", "init_scale": 2, "max_norm": 2, "max_norm_of": "row"},
}


@pytest.mark.parametrize("name", OTHER)
def test_conditions_share_a_compilation_exactly_when_their_steps_are_defined_alike(name):
    (config, definition), (other, other_definition) = (assemble(tiny(**BASE | x)) for x in ({}, {name: OTHER[name]}))
    assert (compile_key(config, {}) == compile_key(other, {})) == (definition == other_definition)
    inputs, other_inputs = (inputs_of(each, 0).settings for each in (config, other))
    assert [key for key in inputs if inputs[key] != other_inputs[key]] == [name] * (name in TRACED)


def test_an_optional_setting_is_off_by_default():
    assert not any(declared.default for declared in SETTINGS.values() if declared.optional)


def test_each_penalty_has_its_term_and_each_architecture_its_module():
    assert set(PENALTIES) == {"lam", *TERMS}
    assert {name for name, module in ARCHITECTURES.items() if issubclass(module, MLP)} == set(MLPS)
    assert all(name in SETTINGS["architecture"].help for name in map(SETTINGS["architecture"].read, ARCHITECTURES))


def test_an_older_folder_means_the_cpus_layout_by_lacking_one():
    assert with_absent({"lam": 0}).items() >= {"lam": 0, "layout": "cpu", "grokfast": 0}.items()
    assert load(ROOT / "tests/data/release-1/built-in").settings["layout"] == "cpu"


@pytest.mark.parametrize(
    ("settings", "cells"),
    [
        ({"stop_early": "true,false", "stop_loss": "1,2"}, [(True, 1), (True, 2), (False,)]),
        ({"model": "auto,a:b", "d_ff": "8,16"}, [(None, 8), (None, 16), ("a:b",)]),
        ({"backend": "jax,torch", "layout": "cpu,gpu"}, [("jax", "cpu"), ("jax", "gpu"), ("torch",)]),
        ({"optimizer": "lion,SGD,a:b", "beta1": "0,0.5"}, [("lion", 0), ("lion", 0.5), ("sgd",), ("a:b",)]),
        ({"preset": "fast", "lam": "0,1", "lam_until": "5,6"}, [("fast", 0), ("fast", 1, 5), ("fast", 1, 6)]),
        ({"preset": "classic,fast", "penalty": "a:b,a:c"}, [("classic",), ("fast", "a:b"), ("fast", "a:c")]),
    ],
)
def test_a_grid_has_one_condition_where_a_setting_has_no_effect(settings, cells):
    assert [tuple(cell.values()) for cell in grid(**settings)] == cells


def test_a_sweep_compares_the_users_penalty_with_none(tmp_path):
    results = sweep(grid(**TINY | {"steps": 0, "lam": [0, 0.1]}), penalty=own.absolute_deviation, out=tmp_path)
    assert [results.run(lam=lam).custom for lam in (0, 0.1)] == [{}, {"penalty": "released_pieces:absolute_deviation"}]
    with pytest.raises(CanonrepError, match="penalty: has no effect with a lam of 0"):
        sweep(grid(lam=0, frac=[0.2, 0.3]), penalty=own.absolute_deviation, out=tmp_path / "none")


def test_a_run_stores_nothing_that_its_own_pieces_have_replaced_and_its_settings_make_it_again(tmp_path):
    pieces = {"model": own.Bag, "optimizer": optax.sgd(0.1)}
    result = train(Config(**DATA, steps=1, out=tmp_path / "first"), **pieces)
    replaced = ["d_model", "num_layers", "dropout", "embed_std", "layout", "lr", "weight_decay"]
    assert [result.settings[name] for name in replaced] == [None] * len(replaced) and result.settings[
        "dtype"
    ] == "float32"
    config = Config(**result.settings, out=tmp_path / "again")
    assert train(config, **pieces).metrics.equals(result.metrics)
    assert train(dataclasses.replace(config, steps=2, out=result.path), **pieces).summary["steps_done"] == 2
    assert load(ROOT / "tests/data/release-1/own-pieces").settings["d_model"] is None


READY_MADE = optax.sgd(0.1)


class Named(own.Attender):
    embedding_name = "Embed_0.embedding"
    readout_name = "Dense_0.kernel"


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("piece", [{"optimizer": "optax:adamw"}, {"optimizer": "sgd"}, {"model": Named}], ids=str)
def test_a_presets_settings_give_way_alike_in_a_config_and_in_a_dict(preset, piece):
    config = Config.from_preset(preset)
    expected = Condition.of({"preset": preset, **piece}).config
    for same in (config, dataclasses.replace(config), pickle.loads(pickle.dumps(config)), copy.deepcopy(config)):
        condition = Condition.of(same, **piece)
        assert condition.config == expected
    if "model" in piece and preset == "tracking":  # which needs an answer at every position, and features to pull
        piece = {"model": GRU}
    assert prepared(config, **piece).manifest["settings"]["lam"] == expected.lam
    assert config.resolved == Config(**vars(config)).resolved and vars(config).keys() == SETTINGS.keys()


def test_what_the_user_has_given_beside_a_preset_is_still_refused(tmp_path):
    nanda = Config.from_preset("nanda")
    for config in (Config.from_preset("nanda", warmup_steps=10), dataclasses.replace(nanda, warmup_steps=11)):
        with pytest.raises(CanonrepError, match="warmup_steps: has no effect with your own optimizer"):
            train(dataclasses.replace(config, out=tmp_path), optimizer=own.adamw)
    with pytest.raises(CanonrepError, match=r"embed_lam: .* embedding_name"):
        train(Config.from_preset("fast", embed_init="random", embed_lam=10, out=tmp_path), model=own.Bag)


def test_a_presets_settings_give_way_to_what_only_loading_the_pieces_shows(tmp_path):
    pieces = {"model": "released_pieces:Bag", "optimizer": "test_declarations:READY_MADE"}
    data = DATA | {"embed_init": "random", "embed_lam": 0}
    settings = train(Config.from_preset("fast", **data, steps=1, out=tmp_path), **pieces).settings
    assert (settings["lr"], settings["embed_lam"], settings["lam"]) == (None, 0, 0.01)
    assert cli.run("grok", as_flags(data | pieces | {"preset": "fast", "steps": 2, "out": tmp_path})) == 0
