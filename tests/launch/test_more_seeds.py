"""Raising num_seeds trains only the new seeds, and gives what training all at once gives."""

from functools import partial

import numpy as np
import pytest
from helpers import TINY, assert_same_run, tiny

from canonrep_jax import CanonrepError, Config, grid, load, sweep, train
from canonrep_jax.launch.loop import TrainingLoop
from canonrep_jax.training.trainer import JaxTrainer

quietly = partial(train, verbose=False)
SCHEDULE = {"snapshot_steps": (0, 10, 30), "vmap_width": 1}


@pytest.fixture
def seed_steps(monkeypatch):
    """The steps that each seed is trained for."""
    counts, advance = {}, JaxTrainer.advance

    def counted(trainer, count):
        for member in trainer.members:
            counts[member.seed] = counts.get(member.seed, 0) + count
        return advance(trainer, count)

    monkeypatch.setattr(JaxTrainer, "advance", counted)
    return counts


def assert_same_snapshots(a, b):
    assert a.snapshot_steps == b.snapshot_steps
    for step in a.snapshot_steps:
        for seed in a.summary["seeds"]:
            np.testing.assert_equal(a.snapshot(seed, step).weights, b.snapshot(seed, step).weights)


@pytest.mark.parametrize(
    "changes", [{}, {"steps": 35}, {"lr": 1e30}, {"structure": "found", "modes": None, "frac": 0.7, "steps": 20}]
)
def test_added_seeds_give_the_same_bits(changes, tmp_path, seed_steps):
    config = tiny(**SCHEDULE | changes, out=tmp_path / "raised")
    quietly(config)
    seed_steps.clear()
    raised = quietly(config.updated(num_seeds=4))
    assert set(seed_steps) == {44, 45}
    at_once = quietly(config.updated(num_seeds=4, out=tmp_path / "at once"))
    assert_same_run(raised.path, at_once.path)
    assert_same_snapshots(raised, at_once)
    assert raised.summary["grok_step"] == at_once.summary["grok_step"] and raised.settings == at_once.settings


def test_a_run_that_stopped_early_goes_on_for_a_slower_seed(tmp_path, seed_steps):
    config = tiny(**SCHEDULE, num_seeds=4, eval_every=5, lr=0.01, out=tmp_path / "curves")
    losses = quietly(config).metrics.pivot(index="step", columns="seed", values="val_loss")
    quick = next(seed for seed in range(42, 45) if losses[seed][10] < losses[seed + 1][10])
    config = config.updated(seed=quick, num_seeds=2, grok_acc=1e-9, stop_loss=float(losses[quick][10]) * 1.0001)
    early = quietly(config.updated(num_seeds=1, out=tmp_path / "raised")).summary["steps_done"]
    raised = quietly(config.updated(out=tmp_path / "raised"))
    at_once = quietly(config.updated(out=tmp_path / "at once"))
    assert early < raised.summary["steps_done"]
    assert_same_run(raised.path, at_once.path)


def test_catching_up_can_be_cut_short_and_leaves_the_results_readable(tmp_path, monkeypatch, seed_steps):
    config = tiny(**SCHEDULE, checkpoint_every=10, out=tmp_path / "raised")
    before = quietly(config)
    with monkeypatch.context() as patched:
        patched.setattr(TrainingLoop, "_poll", lambda _, pack, *__: 1 / (pack[0].history.step != 20))
        with pytest.raises(ZeroDivisionError):
            quietly(config.updated(num_seeds=3))
    assert load(before.path).metrics.equals(before.metrics) and before.snapshot(43).step == 40
    with pytest.raises(CanonrepError, match="seed: 44 has been added to this run, and has not reached step 40"):
        before.snapshot(44)
    seed_steps.clear()
    steps_seen = []
    raised = quietly(config.updated(num_seeds=3, steps=60), callback=lambda each: steps_seen.append(each.step))
    assert seed_steps == {42: 20, 43: 20, 44: 50} and steps_seen == [60]
    assert_same_run(raised.path, quietly(config.updated(num_seeds=3, steps=60, out=tmp_path / "at once")).path)


def test_a_fork_takes_its_new_seeds_from_its_parent(tmp_path):
    parent = quietly(tiny(**SCHEDULE, num_seeds=3, out=tmp_path / "parent"))
    fork = Config(init_from=f"{parent.path}@10", lam=0)
    quietly(fork.updated(num_seeds=1, out=tmp_path / "raised"))
    raised = quietly(fork.updated(out=tmp_path / "raised"))
    assert_same_run(raised.path, quietly(fork.updated(out=tmp_path / "at once")).path)


def test_a_sweep_keeps_its_folders_and_fewer_seeds_take_none_away(tmp_path, seed_steps):
    def swept(num_seeds):
        seed_steps.clear()
        return sweep(grid(**TINY | {"lam": [0, 0.1], "num_seeds": num_seeds}), out=tmp_path, verbose=False)

    names = set(swept(2).runs)
    for count, trained in ((3, {44: 80}), (4, {45: 80}), (2, {})):
        results = swept(count)
        assert seed_steps == trained and set(results.runs) == names and results.swept == ("lam",)
    assert results.medians.seeds.tolist() == [4, 4]


WORDS = {"task": "S3", "length": 4, "architecture": "gru", "d_model": 8, "lam": 0, "steps": 10, "num_seeds": 2}


def test_a_measurement_that_is_added_with_the_seeds_is_made_for_all(tmp_path):
    quietly(Config(**WORDS, out=tmp_path / "raised"))
    more = Config(**WORDS).updated(num_seeds=3, test_lengths=[8], diagnostics=["norms"])
    raised, at_once = (quietly(more.updated(out=tmp_path / name)).summary["final"] for name in ("raised", "at once"))
    assert raised == at_once and None not in raised["val_acc_length_8"]


def test_a_parent_that_has_gained_seeds_is_forked_with_them(tmp_path):
    parent = tiny(steps=10, out=tmp_path / "parent")
    for count in (2, 3):
        quietly(parent.updated(num_seeds=count))
        fork = quietly(Config(init_from=f"{parent.out}@10", steps=20, out=tmp_path / "fork"))
        assert len(fork.summary["seeds"]) == count


def test_a_forks_new_seeds_may_not_lack_the_optimizer_state_that_its_others_had(tmp_path):
    parent = tiny(steps=10, num_seeds=3, snapshot_steps=[10], out=tmp_path / "parent")
    quietly(parent)
    fork = Config(init_from=f"{parent.out}@10", steps=20, num_seeds=2, out=tmp_path / "fork")
    quietly(fork)
    quietly(parent.updated(steps=40, checkpoint_every=10))
    with pytest.raises(CanonrepError, match="num_seeds: new seeds would have a fresh optimizer state"):
        quietly(fork.updated(num_seeds=3))
