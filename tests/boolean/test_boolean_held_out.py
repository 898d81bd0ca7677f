"""A model that only memorizes must not look as if it had learned."""

import dataclasses
import itertools

import flax.linen as nn
import numpy as np
import pytest

from canonrep_jax import sweep, train
from canonrep_jax.boolean import BooleanConfig, data
from canonrep_jax.boolean import polynomial as poly


class Lookup(nn.Module):
    """A number for each point, so it learns nothing about any other."""

    @nn.compact
    def __call__(self, x):
        d = x.shape[1]
        return self.param("values", nn.initializers.zeros, (2**d,))[(x < 0) @ 2 ** np.arange(d)]


MEMORIZING = {"f": "parity:6", "num_seeds": 2, "lr": 8, "batch_size": 32, "eval_every": 100}


def share_drawn(config, seed):
    return len(np.unique(data.training_points(config, seed), axis=0)) / 2**config.d


def test_memorizing_its_samples_reaches_the_goal_and_fails_the_test(tmp_path):
    config = BooleanConfig(**MEMORIZING, samples=60, goal=1e-6, steps=5000, out=tmp_path)
    result = train(config, model=Lookup)
    final, drawn = result.summary["final"], np.array([share_drawn(config, seed) for seed in config.seeds])
    assert result.summary["stop_reason"] == "solved" and max(result.summary["solved_step"]) < 1000
    assert max(final["seen_loss"]) <= 1e-6 and drawn[0] != drawn[1]
    assert final["test_loss"] == pytest.approx([1, 1]) and final["test_acc"] == [0, 0]
    np.testing.assert_allclose(result.spectrum["test_coefficient"][-1], 0, atol=1e-6)
    np.testing.assert_allclose(final["cube_loss"], 1 - drawn, atol=1e-5)
    np.testing.assert_allclose(final["cube_acc"], drawn)
    np.testing.assert_allclose(result.spectrum["coefficient"][-1, :, 0], drawn, atol=1e-3)


@pytest.mark.figures
def test_samples_that_cover_the_cube_leave_no_test_and_have_not_diverged(tmp_path, capsys):
    configs = [BooleanConfig(**MEMORIZING, samples=1500, sparse_share=share, steps=100) for share in (0, 0.1)]
    configs[1] = dataclasses.replace(configs[1], lr=7)  # two swept settings give a heatmap
    summary = sweep(configs, model=Lookup, out=tmp_path).summary
    assert summary.status.eq("steps").all() and summary.test_loss.isna().all() and summary.test_acc.isna().all()
    assert summary.seen_loss.max() < 1e-3 and (tmp_path / "heatmap-test_loss.png").exists()
    train(BooleanConfig(**MEMORIZING, samples=1500, steps=100, out=tmp_path / summary.condition[0]), model=Lookup)
    assert "seed 42: no point to test on" in capsys.readouterr().out


@pytest.mark.parametrize(("seen", "share"), [({"unseen": "x0=-1,x1=-1"}, 12 / 16), ({"radius": 3}, 15 / 16)])
def test_the_test_points_are_the_unseen_ones(seen, share):
    measurer = data.Measurer(BooleanConfig(f="parity:4", **seen))
    row = measurer(np.where(measurer.unseen, 0, measurer.target)[None])
    assert (row["seen_loss"], row["test_loss"], row["test_acc"], row["gotu_mse"]) == (0, 1, 0, 1)
    assert (row["cube_loss"], row["cube_acc"]) == (1 - share, share)


def test_an_online_run_is_tested_on_the_whole_cube():
    measurer = data.Measurer(BooleanConfig(f="parity:4"))
    row = measurer(np.where(np.arange(16) < 4, 0, measurer.target)[None])
    assert row["seen_loss"] == row["test_loss"] == row["cube_loss"] == 0.25 and row["test_acc"] == 0.75


def test_on_a_large_cube_a_sample_that_is_not_measured_is_still_no_test_point():
    config = BooleanConfig(f="parity:10", samples=700, sparse_share=0.25, eval_points=64, num_seeds=1)
    measurer, drawn = data.Measurer(config), set(map(tuple, data.training_points(config, 42)))
    (samples,) = measurer.samples
    assert len(samples) == 64 and (samples[:16] < 0).mean() < 0.05 < 0.4 < (samples[16:] < 0).mean()
    g = np.array([[x.prod() * (tuple(x) in drawn) for x in measurer.points]], float)
    row = measurer(g, poly.values_at(config.problem.f, samples)[None])
    assert row["seen_loss"] == 0 and row["test_loss"] == pytest.approx(1) and row["cube_loss"] < 0.8


@pytest.mark.parametrize("d", [1, 8, 9, 100])
def test_points_are_told_apart_by_any_one_coordinate(d):
    points = np.vstack([np.ones((1, d), int), 1 - 2 * np.eye(d, dtype=int)])
    for i, copies in itertools.product((0, 1, d), (1, 50)):
        assert np.flatnonzero(data.is_among(points, points[[i] * copies])).tolist() == [i]
