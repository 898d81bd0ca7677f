"""Training on any task and split, with schedules, the user's hyperparameters, and a callback in control."""

import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TINY, as_flags, assert_same_run, tiny

from canonrep_jax import CanonrepError, cli, grid, load, make_task, sweep, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.launch import sweep_plan
from canonrep_jax.training.optimizer import Optimizer

RANDOM = np.random.default_rng(0)
TABLE, MASK = RANDOM.integers(12, size=(12, 12)), RANDOM.random((12, 12)) < 0.5
OWN_TABLE = {"task": "add", "p": None, "modes": None}


@pytest.fixture
def run(tmp_path):
    def run(name, pieces=None, **settings):
        return train(tiny(out=tmp_path / name, **settings), verbose=False, **pieces or {})

    return run


def same_weights(a, b, step=None):
    first, second = (result.snapshot(43, step).weights for result in (a, b))
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_a_plus_b_is_add_bit_for_bit(run):
    assert_same_run(run("named", task="add", p=12).path, run("formula", task="x + y", p=12).path)


def test_held_out_labels_and_left_out_cells_change_no_weight(run):
    def trained(name, table):
        return run(name, **OWN_TABLE, table=table, structure="add", train_mask=MASK, frac=None, label_noise=0.2)

    first, one_pair = trained("first", TABLE), np.arange(144).reshape(12, 12) == np.flatnonzero(MASK)[0]
    assert same_weights(first, trained("changed", np.where(MASK, TABLE, (TABLE + 1) % 12)))
    assert same_weights(first, trained("emptied", np.where(MASK | np.tri(12, dtype=bool), TABLE, -1)))
    assert not same_weights(first, trained("control", (TABLE + one_pair) % 12))


@pytest.mark.figures
def test_a_table_that_is_no_group_trains_without_the_penalty_and_on_its_own_pairs(run, tmp_path):
    table = np.where(MASK, TABLE, -1)
    with pytest.raises(CanonrepError, match=r"^lam: .*no group's table \(0·\d+ is empty\).*--lam=0"):
        run("refused", **OWN_TABLE, table=table)
    with pytest.raises(CanonrepError, match=r"^penalty: it reads the subspace"):
        run("refused", {"penalty": lambda batch: batch.deviation.sum()}, **OWN_TABLE, table=table)
    assert not any(tmp_path.iterdir())

    result = run("run", **OWN_TABLE, table=table, lam=0)
    snapshot, row = result.snapshot(42), result.metrics.query("step == 40 and seed == 42").iloc[0]
    losses = optax.softmax_cross_entropy_with_integer_labels(snapshot.logits(), TABLE)
    assert snapshot.train_mask.sum() == round(MASK.sum() / 2)
    assert row.val_loss == pytest.approx(float(losses[MASK & ~snapshot.train_mask].mean()), rel=1e-4)
    assert row.population_loss == pytest.approx(float(losses[MASK].mean()), rel=1e-4)
    assert row[["energy_in_subspace", "num_active", "restricted_loss"]].isna().all() and row.weight_norm > 0
    assert [path.name for path in result.path.glob("*.png")] == ["curves.png"]
    assert cli.run("report", [str(result.path)]) == 0


def test_the_accuracies_on_twins_and_on_corrupted_pairs(run):
    result = run("run", task="mul", label_noise=0.3, lam=0, lr=0.02, steps=300, eval_every=300)
    snapshot, row = result.snapshot(43), result.metrics.iloc[-1]
    answers, truth, mask = snapshot.logits().argmax(axis=-1), make_task("mul", 13).labels, snapshot.train_mask
    corrupted = snapshot.labels != truth
    expected = {
        "val_acc_with_twin": (answers == truth)[~mask & mask.T].mean(),
        "val_acc_without_twin": (answers == truth)[~mask & ~mask.T].mean(),
        "corrupted_acc": (answers == snapshot.labels)[corrupted].mean(),
        "corrupted_true_acc": (answers == truth)[corrupted].mean(),
    }
    assert len(set(expected.values())) > 2 and row[list(expected)].to_dict() == pytest.approx(expected)
    assert run("div").metrics[list(expected)].isna().all(axis=None)


def test_a_mask_is_kept_in_the_folder_and_is_part_of_the_run(run, tmp_path):
    np.save(file := tmp_path / "mask.npy", MASK)
    path = run("run", train_mask=file, frac=None).path
    file.unlink()
    np.testing.assert_array_equal(load(path).snapshot(43).train_mask, MASK)
    assert run("run", train_mask=MASK, frac=None, steps=41).summary["steps_done"] == 41
    for other in (~MASK, None):
        with pytest.raises(CanonrepError, match="another run, where --train_mask"):
            run("run", train_mask=other, frac=None)
    with pytest.raises(CanonrepError, match="frac: has no effect with a train_mask"):
        run("both", train_mask=MASK)


def test_the_penalty_is_on_from_one_step_and_until_another(run):
    shared = {"weight_decay": 0.3, "snapshot_steps": "20:21:1"}
    never, always = run("never", lam=0, **shared), run("always", **shared)
    for like, switched in ((never, run("from", lam_from=20, **shared)), (always, run("until", lam_until=20, **shared))):
        assert same_weights(like, switched, 20) and not same_weights(like, switched, 21)


def test_a_users_penalty_follows_the_step_as_the_built_in_schedule_does(run):
    def late(batch):
        return jnp.where(batch.step >= 20, jnp.square(batch.deviation).sum(axis=1).mean(), 0)

    own = run("own", {"penalty": late, "metrics": lambda batch: {"step": batch.step}})
    np.testing.assert_allclose(own.metrics.train_loss, run("built-in", lam_from=20).metrics.train_loss, rtol=1e-5)
    np.testing.assert_allclose(own.metrics.custom_step, own.metrics.step, rtol=1e-6)


@pytest.mark.parametrize(("warmup", "clip"), [(3, 0.5), (0, 0)])
def test_the_optimizers_settings_against_optax(warmup, clip):
    schedule = optax.warmup_cosine_decay_schedule(0, 0.1, warmup, 8)
    adamw = optax.adamw(schedule, b1=0.5, b2=0.7, eps=1e-2, weight_decay=0.3)
    theirs = optax.chain(optax.clip_by_global_norm(clip or np.inf), adamw)
    ours, weights = Optimizer("adamw", warmup, 8, clip, 0.5, 0.7, 1e-2)(0.1, 0.3), jnp.ones(3)
    states = [each.init(weights) for each in (ours, theirs)]
    for gradient in np.random.default_rng(0).normal(size=(10, 3)).astype("float32"):
        updates, states = zip(
            *(x.update(gradient, s, weights) for x, s in zip((ours, theirs), states, strict=True)), strict=True
        )
        np.testing.assert_allclose(*updates, atol=1e-7)


def scaled(batch):
    return batch.hyper["alpha"] * jnp.square(batch.deviation).sum(axis=1).mean()


def adam(learning_rate, weight_decay, b1):
    return optax.adam(learning_rate, b1)


@pytest.mark.slow
@pytest.mark.figures
def test_a_sweep_over_hyperparameters_compiles_once_and_has_them_as_columns(run, tmp_path):
    pieces, out = {"penalty": scaled, "optimizer": adam}, tmp_path / "sweep"
    cells = grid(**TINY, hyper="alpha=0,2, b1=0.5,0.9")
    assert len(sweep_plan.make_plan(Condition.sharing(cells, **pieces), out).todo) == 1
    results = sweep(cells, out=out, verbose=False, figures=False, **pieces)
    assert results.swept == ("hyper_alpha", "hyper_b1") and {*results.swept} < {*results.metrics}
    assert results.summary.train_loss.nunique() == 8
    plain = run("plain", {"optimizer": lambda **both: adam(**both, b1=0.5)}, lam=0.2)
    chosen = results.run(hyper={"alpha": 2}, hyper_b1="0.5")
    np.testing.assert_allclose(chosen.metrics.train_loss, plain.metrics.train_loss, rtol=1e-5)
    assert cli.run("report", [str(out), "--heatmap=b1,alpha"]) == 0 and (out / "heatmap.png").exists()
    with pytest.raises(CanonrepError, match="another run, where --hyper"):
        train(tiny(hyper={"alpha": 3, "b1": 0.5}, out=chosen.path), **pieces)


def test_hyperparameters_as_flags(tmp_path, capsys):
    flags = [
        *as_flags(TINY),
        f"--out={tmp_path}",
        "--hyper=b1=0.5",
        "--hyper",
        "eps = 1e-3",
        "--optimizer=optax:adamw",
    ]
    assert cli.run("grok", flags) == 0 and load(tmp_path).settings["hyper"] == {"b1": 0.5, "eps": 0.001}
    for command in ("grok", "sweep"):
        assert cli.run(command, [*flags, "--hyper=typo=1", f"--out={tmp_path / command}"]) == 2
        assert "of yours reads typo" in capsys.readouterr().err and not (tmp_path / command).exists()
    with_control = Condition.sharing(grid(**TINY, lam=[0, 0.1], hyper="alpha=2"), penalty=scaled)
    assert len(sweep_plan.make_plan(with_control, tmp_path / "sweep").waiting) == 2
    for text, message in {"0.1": "not of the form", "a=b": "a: 'b' is not a number", "a=1,2": "is a list"}.items():
        assert cli.run("grok", [f"--hyper={text}"]) == 2 and message in capsys.readouterr().err


def test_a_callback_reads_the_weights_and_stops_its_run(run):
    seen = []

    def watch(evaluation):
        seen.append((evaluation, evaluation.snapshot(43).logits()))
        if evaluation.step == 20:
            evaluation.stop()

    for _ in range(2):  # the same command ends in the same place
        result = run("run", {"callback": watch})
        assert (result.summary["steps_done"], result.summary["stop_reason"]) == (20, "stopped")
    np.testing.assert_array_equal(seen[1][1], result.snapshot(43, 20).logits())
    with pytest.raises(CanonrepError, match="inside the callback"):
        seen[0][0].snapshot(43)
    assert pickle.loads(pickle.dumps(seen[1][0])).metrics.equals(seen[1][0].metrics)
    assert_same_run(run("run").path, run("uninterrupted").path)


def test_a_callback_stops_one_condition_of_a_sweep(tmp_path):
    def watch(evaluation):
        if evaluation.settings["lam"]:
            evaluation.stop()

    summary = sweep(grid(**TINY, lam=[0, 1]), out=tmp_path, callback=watch, verbose=False).summary
    assert summary[["status", "steps_done"]].drop_duplicates().to_numpy().tolist() == [["steps", 40], ["stopped", 0]]


def test_a_range_of_snapshots():
    assert tiny(snapshot_steps="0:5000:100").snapshot_steps == tuple(range(0, 5001, 100))
    for text, message in {"0:100": "no range", "5:0:1": "ends before", "0:1e9:1": "over the limit"}.items():
        with pytest.raises(CanonrepError, match=message):
            tiny(snapshot_steps=text)
