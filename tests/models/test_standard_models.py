"""The published models against their formulas, and the settings that vary them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DATA, assemble, assert_same_run, tiny

from canonrep_jax import CanonrepError, Config, Snapshot, grid, train
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.circuits.probe import Probe
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.tasks.examples import table_tokens
from canonrep_jax.training.step import LOSSES

SMALL = {"task": "add", "p": 7, "modes": "1", "d_ff": 12, "num_seeds": 1}
TOKENS = jnp.int32(table_tokens(np.arange(49), 7))


def untrained(config):
    config, definition = assemble(config)
    params = jax.jit(lambda key: definition.model.init(key, TOKENS, train=False))(jax.random.key(0))["params"]
    rng = np.random.default_rng(0)  # so that no bias is 0 and no scale is 1
    weights = {name: np.float32(x + rng.normal(0, 0.1, x.shape)) for name, x in to_arrays(params).items()}
    return Snapshot(seed=42, step=0, weights=weights, _of=SeedTask(config, 42), _model=definition.model)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "nanda", "num_layers": 1, "activation": "relu", "normalization": "none", "tied": False},
        {"architecture": "nanda", "num_layers": 1, "activation": "silu"},
        {"architecture": "nanda", "activation": "quadratic", "normalization": "rmsnorm"},
        {"activation": "gelu", "normalization": "none"},
    ],
)
def test_the_tuned_transformers_equal_the_plainly_written_one(settings, layout):
    snapshot = untrained(Config(**SMALL, **settings, d_model=8, dtype="float32", layout=layout))
    np.testing.assert_allclose(snapshot.logits(), Probe.of(snapshot).logits(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
def test_the_mlps_are_their_papers_formulas(layout):
    a, b = np.indices((7, 7))
    gromov, chughtai = (untrained(Config.from_preset(name, **SMALL, layout=layout)) for name in ("gromov", "chughtai"))
    w, one_hot = gromov.weights, np.concatenate([np.eye(7)[a], np.eye(7)[b]], axis=-1)
    expected = (one_hot @ np.concatenate([w["left"], w["right"]])) ** 2 @ w["readout"].T
    np.testing.assert_allclose(gromov.logits(), expected, atol=1e-5)
    w = chughtai.weights
    expected = np.maximum(np.concatenate([w["left"][a], w["right"][b]], axis=-1) @ w["hidden"].T, 0) @ w["readout"].T
    np.testing.assert_allclose(chughtai.logits(), expected, atol=1e-5)


@pytest.mark.parametrize(("preset", "count"), [("nanda", 226_688), ("gromov", 145_500), ("chughtai", 142_336)])
def test_a_preset_has_its_papers_number_of_weights(preset, count):
    """Nanda et al.'s has 128 more, for a logit of "=" that is never the answer."""
    model = assemble(Config.from_preset(preset, num_seeds=1))[1].model
    shapes = jax.eval_shape(lambda key: model.init(key, TOKENS, train=False)["params"], jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == count


def test_the_gradient_of_nandas_loss_is_exact_when_the_loss_is_tiny():
    logits, label = jnp.zeros((1, 113)).at[0, 5].set(25), jnp.array([5])
    exact, usual = (
        jax.grad(lambda z, loss=loss: LOSSES[loss](z, label).sum())(logits)[0]
        for loss in (Config.from_preset("nanda").loss, "cross_entropy")
    )
    np.testing.assert_allclose(exact, np.where(np.arange(113) == 5, -112, 1) * np.exp(-25), rtol=1e-4)
    assert usual[5] == 0


def test_the_squared_error_is_what_is_trained_on_and_the_run_resumes_bit_for_bit(tmp_path):
    def run(steps, out):
        return train(Config.from_preset("gromov", p=13, d_ff=32, num_seeds=2, steps=steps, out=tmp_path / out))

    run(20, "resumed")
    result, _ = run(40, "resumed"), run(40, "whole")
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
    at_20, snapshot = result.metrics.query("step == 20").train_mse, result.snapshot(42)
    np.testing.assert_allclose(np.load(result.path / "batches.npz")["loss"][20], at_20, rtol=1e-5)
    errors = np.square(snapshot.logits() - np.eye(13)[snapshot.labels])
    assert result.summary["final"]["val_mse"][0] == pytest.approx(errors[~snapshot.train_mask].mean(), rel=1e-5)
    assert [result.settings[name] for name in ("d_model", "num_heads", "dtype")] == [None] * 3


@pytest.mark.parametrize("preset", ["nanda", "chughtai"])
def test_every_penalty_and_rival_goes_with_a_preset(preset, tmp_path):
    methods = {"lam": 0.1, "embed_lam": 1, "readout_lam": 0.1, "grokfast": 2, "orthograd": True, "stablemax": True}
    sizes = {"d_model": 8, "d_ff": 16, "steps": 30, "eval_every": 30, "lr": 0.01, "out": tmp_path}
    energy = train(Config.from_preset(preset, **DATA | sizes | methods)).metrics.groupby("step").deviation_energy.mean()
    assert energy[30] < energy[0] / 2


def test_a_preset_gives_way_to_other_settings_and_a_setting_with_no_effect_is_refused(tmp_path):
    assert Config.from_preset("gromov", task="S4").n == 24 and Config.from_preset("chughtai", group="A4").n == 12
    assert Config.from_preset("nanda", architecture="gromov").num_layers == RunConfig.num_layers
    assert len(grid(architecture="nanda,gromov", num_heads="1,2")) == 3
    for settings, problem in (({"architecture": "chughtai"}, "no effect with an MLP"), ({"backend": "torch"}, "needs")):
        with pytest.raises(CanonrepError, match=problem):
            train(tiny(**settings, activation="relu", out=tmp_path))
