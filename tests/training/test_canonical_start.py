"""--embed_init=canonical, and the fast preset that is built on it."""

from functools import partial

import jax
import numpy as np
import pytest
from helpers import DATA, TINY, assemble, inputs_of, prepared, tiny
from released_pieces import Attender, Bag

from canonrep_jax import CanonrepError, Config, canonical_subspace, grid, make_task, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.results.summary import swept
from canonrep_jax.training.step import init

CANONICAL = {"embed_init": "canonical"}


def share_inside(table, P):
    elements = np.asarray(table[: len(P)], np.float64)
    return np.square(P @ elements).sum() / np.square(elements).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "tables"),
    [
        ({"task": "div"}, ["embedding"]),
        ({"task": "S4", "tied": False}, ["embedding", "readout"]),
        ({"task": "sub", "architecture": "nanda", "tied": False}, ["embedding", "readout"]),
        ({"task": "dihedral:20", "architecture": "gromov"}, ["left", "right", "readout"]),
        ({"task": "a^2+b", "architecture": "chughtai"}, ["left", "right", "readout"]),
    ],
)
def test_the_canonical_start_lies_in_the_subspace_at_its_old_size_and_moves_nothing_else(settings, tables):
    def start(**more):
        config, definition = assemble(Config(num_layers=1, **settings, **more))
        return jax.jit(partial(init, definition))(inputs_of(config, 0)).params

    random, canonical, P = start(), start(**CANONICAL), canonical_subspace(make_task(settings["task"])).projector
    for name in tables:
        before, after = np.asarray(random.pop(name)), np.asarray(canonical.pop(name))
        assert share_inside(after, P) == pytest.approx(1, abs=1e-6) and share_inside(before, P) < 0.6
        assert np.linalg.norm(after) == pytest.approx(np.linalg.norm(before), rel=0.1)
        np.testing.assert_array_equal(after[len(P) :], before[len(P) :])
    np.testing.assert_equal(*(jax.device_get(each) for each in (random, canonical)))


def test_a_seed_starts_inside_the_subspace_that_it_has_found_or_as_it_would_have(tmp_path):
    found = {"structure": "found", "modes": None, "delta": 1, "steps": 0}
    result = train(tiny(**found, **CANONICAL, task="a^2+b^2", frac=0.7, out=tmp_path / "found"))
    assert all(result.summary["found_group"]) and len(result.summary["found_modes"][0]) < 6
    np.testing.assert_allclose(result.metrics.energy_in_subspace, 1, atol=1e-6)
    results = [train(tiny(**found, **x, frac=0.1, out=tmp_path / str(len(x)))) for x in ({}, CANONICAL)]
    assert results[1].summary["found_group"] == [None, None]
    np.testing.assert_equal(*(each.snapshot(42).weights for each in results))


def test_the_torch_backend_starts_there_too(tmp_path):
    result = train(tiny(**CANONICAL, backend="torch", steps=0, out=tmp_path))
    np.testing.assert_allclose(result.metrics.energy_in_subspace, 1, atol=1e-6)


def test_it_is_refused_where_it_could_do_nothing(tmp_path):
    table = np.random.RandomState(0).randint(12, size=(12, 12))
    with pytest.raises(CanonrepError, match="embed_init: the canonical start needs a group"):
        train(Config(table=table, lam=0, **CANONICAL, out=tmp_path / "table"))
    with pytest.raises(CanonrepError, match="embed_init: the canonical start acts on the embedding; give your model"):
        train(Config(**DATA, **CANONICAL, out=tmp_path / "own"), model=Bag)
    train(tiny(steps=0, out=tmp_path / "trunk"))
    for name, value in (CANONICAL | {"init_scale": 2}).items():
        with pytest.raises(CanonrepError, match=f"{name}: has no effect with a fork"):
            train(Config(init_from=f"{tmp_path / 'trunk'}@0", **{name: value}, out=tmp_path / "fork"))


@pytest.mark.parametrize("control", [{"lam": "0"}, {"regularizer": "Scrambled"}])
def test_a_presets_control_makes_no_use_of_the_group_that_it_is_not_given(control):
    (cell,) = grid(preset="fast", **control)
    for config in (Config.from_preset("fast", **control), Condition.of(cell).config):
        assert (config.embed_lam, config.embed_init, config.optimizer) == (0, "random", "muon")
    assert Config.from_preset("fast", **control, embed_lam=3).embed_lam == 3


def test_a_sweep_of_a_preset_and_its_control_is_over_lam_alone_and_evaluates_all_alike():
    conditions = [Condition.of(cell) for cell in grid(preset="fast", lam=[0, 0.01], optimizer="adamw,muon")]
    entries = {str(i): {"settings": each.settings, "custom": {}} for i, each in enumerate(conditions)}
    assert swept(entries) == ("lam", "optimizer") and {each.config.eval_every for each in conditions} == {50}
    entries["3"]["settings"] |= {"embed_lam": 3, "momentum": 0.95}
    assert swept(entries) == ("lam", "embed_lam", "optimizer", "momentum")
    assert Config.from_preset("fast", p=499).eval_every == 7 * 50


def test_a_presets_settings_give_way_to_the_users_pieces_and_to_a_trunk(tmp_path):
    for preset, piece in (("nanda", {"optimizer": "optax:adamw"}), ("gromov", {"model": Attender})):
        assert prepared({"preset": preset, **piece}).manifest["custom"].keys() == piece.keys()
    small = TINY | {"steps": 0}
    for lam in (0, 0.01):
        train(Config.from_preset("fast", **small, lam=lam, out=tmp_path / str(lam)))
    on = Config.from_preset("fast", init_from=f"{tmp_path / '0'}@0").opened()
    off = Config.from_preset("fast", init_from=f"{tmp_path / '0.01'}@0", lam=0).opened()
    assert [(x.embed_init, x.embed_lam) for x in (on, off)] == [("random", 10), ("canonical", 0)]
    assert Config.from_preset("classic", init_from=f"{tmp_path / '0.01'}@0").opened().embed_lam == 0


@pytest.mark.slow
def test_the_fast_preset_groks_with_plenty_of_data(tmp_path, optimized):
    fast = train(Config.from_preset("fast", task="div", frac=0.3, num_seeds=2, steps=400, out=tmp_path))
    assert all(fast.summary["grok_step"])


@pytest.mark.slow
def test_the_fast_presets_control_stays_outside_the_subspace(tmp_path):
    control = train(Config.from_preset("fast", task="div", frac=0.3, num_seeds=2, steps=100, lam=0, out=tmp_path))
    assert (control.metrics.energy_in_subspace < 0.5).all()
