"""Runs with --diagnostics: the same weights, more columns, and the values that their snapshots give."""

import flax.linen as nn
import numpy as np
import pytest
from helpers import DATA, contents

from canonrep_jax import CanonrepError, Config, grid, sweep, train
from canonrep_jax.training import estimators

MLP = DATA | {"architecture": "chughtai", "d_model": 4, "d_ff": 8, "lr": 0.02, "steps": 40, "eval_every": 20}
ALL = ["gradient_norm", "sharpness", "alignment", "dimension", "llc", "llc_error", "norm_hidden", "rank_left"]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:llc is left empty")]


def test_they_change_no_weight_and_are_those_of_the_snapshots(tmp_path):
    plain = train(Config(**MLP, vmap_width=2, out=tmp_path / "plain"))
    diagnosed = train(Config(**MLP, vmap_width=2, diagnostics="all", out=tmp_path / "diagnosed"))
    for seed in (42, 43):
        np.testing.assert_equal(diagnosed.snapshot(seed).weights, plain.snapshot(seed).weights)
    assert diagnosed.metrics[plain.metrics.columns].equals(plain.metrics)
    assert set(ALL) <= set(diagnosed.metrics) - set(plain.metrics)

    row = diagnosed.metrics.set_index(["seed", "step"]).loc[43, 40]
    found = plain.snapshot(43).diagnostics()
    assert np.isfinite(row[ALL]).all() and found == pytest.approx(row[list(found)].to_dict(), rel=1e-2)
    assert np.linalg.norm(row.filter(regex="^norm_")) == pytest.approx(row.weight_norm, rel=1e-5)


def test_they_may_be_switched_on_and_off_when_resuming(tmp_path):
    def measured(column, **changes):
        table = sweep([MLP | changes], out=tmp_path).metrics
        return sorted(set(table.step[table[column].notna()]))

    assert measured("val_acc", steps=20) == [0, 20]
    assert measured("norm_left", steps=20, diagnostics="norms") == [20]  # a finished run's last step
    assert measured("norm_left", steps=20, diagnostics="gradient") == [20]
    assert measured("gradient_norm", diagnostics="gradient") == [20, 40]
    assert measured("gradient_norm", steps=60) == [20, 40, 60]
    assert measured("gradient_norm", steps=80, diagnostics="none") == [20, 40, 60]


def test_runs_of_different_sizes_share_a_call(tmp_path):
    settings = MLP | {"num_seeds": 1, "steps": 0, "vmap_width": 2, "diagnostics": "gradient", "frac": [0.3, 0.6]}
    for result in sweep(grid(**settings), out=tmp_path).runs.values():
        expected = result.snapshot(42).diagnostics("gradient")["gradient_norm"]
        assert result.metrics.gradient_norm.item() == pytest.approx(expected, rel=1e-5)


def test_one_that_does_not_converge_is_empty_and_says_so_once(tmp_path, monkeypatch, no_programs):
    monkeypatch.setattr(estimators, "MOST_ROUNDS", 1)
    monkeypatch.setattr(estimators, "LANCZOS_STEPS", 2)
    with pytest.warns(UserWarning, match="sharpness is left empty .* first for seed 42 at step 0") as said:
        train(Config(**MLP, diagnostics="sharpness", out=tmp_path))
    header, *rows = (line.split(",") for line in (tmp_path / "metrics.csv").read_text().splitlines())
    assert len(said) == 1 and [row[header.index("sharpness")] for row in rows] == [""] * 6


class Bias(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        return self.param("bias", nn.initializers.zeros, (self.num_classes,))[None] + 0 * tokens[:, :1]


@pytest.mark.parametrize(("name", "why"), [("dimension", 'sows no "features"'), ("rank", "has no matrix")])
def test_one_that_a_model_cannot_give_is_refused_by_name(name, why, tmp_path):
    with pytest.raises(CanonrepError, match=f"diagnostics: cannot measure {name}: the model {why}"):
        train(Config(**DATA, diagnostics=["norms", name], out=tmp_path), model=Bias)
    assert not contents(tmp_path)


def test_the_step_at_which_a_run_has_ended_stays_a_snapshot(tmp_path, tmp_path_factory):
    ended = train(Config(**MLP | {"steps": 7}, out=tmp_path)).snapshot(42)
    for steps in (20, 30, 40):
        result = train(Config(**MLP | {"steps": steps}, out=tmp_path))
    assert result.snapshot_steps == [0, 7, 20, 30, 40]
    np.testing.assert_equal(result.snapshot(42, 7).weights, ended.weights)
    assert train(Config(**MLP, snapshot_steps="none", out=tmp_path_factory.mktemp("none"))).snapshot_steps == [40]


def test_a_start_that_fails_does_not_use_up_a_new_diagnostic(tmp_path, monkeypatch):
    train(Config(**MLP, out=tmp_path))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("canonrep_jax.training.trainer.BaseTrainer.start", lambda *_: 1 / 0)
        train(Config(**MLP, diagnostics="norms", out=tmp_path))
    metrics = train(Config(**MLP, diagnostics="norms", out=tmp_path)).metrics
    assert metrics.step[metrics.norm_left.notna()].tolist() == [40, 40]


def test_a_sweep_over_the_fraction_has_one_temperature_which_is_recorded_and_may_be_given(tmp_path):
    settings = {"architecture": "chughtai", "p": 7, "lam": 0, "d_model": 2, "d_ff": 4, "num_seeds": 1, "steps": 0}
    results = sweep(grid(**settings, frac=[0.3, 0.6], diagnostics="llc"), out=tmp_path)
    assert results.metrics.llc_nbeta.tolist() == [30, 30] == results.summary.nbeta.tolist()
    run = results.run(frac=0.6)
    with pytest.raises(CanonrepError, match=r"where --nbeta is 30.0, not 12.0"):
        train(Config(**run.settings | {"nbeta": 12}, out=run.path))
    again = train(Config(**run.settings | {"nbeta": 12}, out=tmp_path / "colder"))
    assert again.metrics.llc_nbeta.tolist() == [12] and again.snapshot(42).diagnostics("llc")["llc_nbeta"] == 12
    assert again.snapshot(42).diagnostics("llc", nbeta="n/log(n)")["llc_nbeta"] == pytest.approx(29 / np.log(29))
    with pytest.raises(CanonrepError, match="nbeta: has no effect"):
        train(Config(**settings, nbeta=12, out=tmp_path / "plain"))
