"""Where a setting comes from: the defaults, the parent run, the preset, the user, or the device."""

import copy
import dataclasses
import itertools
import pickle

import pytest
from helpers import TINY, prepared

from canonrep_jax import CanonrepError, Config, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.presets import PRESETS
from canonrep_jax.launch.folder_names import folder_name

CHANGES = [{"lam": 0}, {"regularizer": "scrambled"}, {"lam": 0, "embed_lam": 10}, {"p": 251}, {"steps": 9000}]


@pytest.mark.parametrize(("preset", "change"), [*itertools.product(["fast", "sequence", "authors"], CHANGES)], ids=str)
def test_replacing_a_setting_is_the_same_as_giving_it_from_the_start(preset, change):
    replaced, given = dataclasses.replace(Config.from_preset(preset), **change), Config.from_preset(preset, **change)
    assert replaced == given and vars(replaced) == vars(given)


def test_a_control_that_is_made_by_replacing_makes_no_use_of_the_group():
    control = dataclasses.replace(Config.from_preset("fast"), lam=0)
    assert (control.embed_lam, control.embed_init) == (0, "random")
    assert dataclasses.replace(control, lam=0.01).embed_init == "canonical"
    assert dataclasses.replace(Config.from_preset("fast"), lam=0, embed_lam=10).embed_lam == 10


@pytest.mark.parametrize("preset", PRESETS)
def test_configs_are_equal_only_if_they_behave_alike(preset):
    config = Config.from_preset(preset)
    for same in (dataclasses.replace(config), pickle.loads(pickle.dumps(config)), copy.deepcopy(config)):
        assert same == config and hash(same) == hash(config) and vars(same) == vars(config)
    spelled_out = Config(**vars(config))
    assert vars(spelled_out) == vars(config) and spelled_out != config  # its values do not give way to a piece


def test_a_plain_config_has_its_defaults_as_if_they_were_given():
    assert Config(lam=0.1) == Config() and dataclasses.replace(Config(), init_from="control@5").lam == 0.1


def test_a_config_cannot_be_changed_and_shows_what_it_was_given():
    config = Config.from_preset("Fast", frac="10%", task="division")
    assert repr(config) == "Config(preset='fast', task='div', frac=0.1)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.lam = 0
    with pytest.raises(CanonrepError, match="lamda: there is no such setting"):
        dataclasses.replace(config, lamda=0)


def test_each_source_overrides_the_one_before_and_a_scrambled_fork_is_a_control(tmp_path):
    train(Config(**TINY | {"steps": 0}, target_lam=0.1, embed_lam=1, lr=0.5, beta1=0.5, out=tmp_path / "parent"))
    fork = Config(init_from=f"{tmp_path}/parent@0", steps=2)
    with pytest.raises(CanonrepError, match="lr: a fork inherits it"):
        _ = fork.lr
    config = prepared(Config.from_preset("fast", init_from=fork.init_from, **TINY, lam=0.2)).config
    assert (config.beta2, config.beta1, config.lr, config.lam, config.momentum) == (0.98, 0.5, 0.015, 0.2, 0.95)

    control = prepared(dataclasses.replace(fork, regularizer="scrambled")).config
    assert (control.lam, control.target_lam, control.embed_lam) == (0.1, 0, 0)
    assert prepared(dataclasses.replace(fork, regularizer="scrambled", target_lam=0.1)).config.target_lam == 0.1


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "parent"
    train(Config(**TINY | {"task": "add", "steps": 0}, warmup_steps=2, regularizer="uncentred", out=out))
    return f"{out}@0"


def test_a_fork_with_a_preset_may_leave_its_parents_modulus_for_a_group(parent):
    config = Config.from_preset("fast", init_from=parent, task="cyclic:13").opened()
    assert (config.p, config.n, config.lr) == (None, 13, 0.015)


def test_a_forks_name_leaves_out_what_its_own_pieces_make_idle(parent):
    condition = Condition.of(Config(init_from=parent), optimizer="idea:adam", penalty="idea:f")
    assert folder_name(condition) == "parent-at0-optimizer_idea_adam-penalty_idea_f"
