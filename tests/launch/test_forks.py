import dataclasses
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import optax
import pytest
import released_pieces as own
from helpers import DATA, ROOT, assert_same_run, contents, tiny

from canonrep_jax import CanonrepError, Config, cli, load, make_task, sweep, train
from canonrep_jax.canonical.seed_task import split_of
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.named_files import Origin
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders import checkpoints
from canonrep_jax.folders.history import section
from canonrep_jax.plots.curves import learning_curves
from canonrep_jax.results.loading import with_parents

STAGED = {"checkpoint_every": 20, "snapshot_steps": [0, 10], "label_noise": 0.1, "lam_until": 30}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trunk():
    """It has checkpoints at the steps 20 and 40, and only weights at 0 and 10."""
    return train(tiny(out="trunk", **STAGED), verbose=False)


def logit_norm(batch):
    return (batch.logits**2).mean()


def state(path):
    return section("state", checkpoints.restore(Path(path, "checkpoints")))


def optimizer_state(path):
    return json.loads(Path(path, "config.json").read_text())["starts"][0]["optimizer_state"]


@pytest.mark.filterwarnings("error:the optimizer starts afresh")
@pytest.mark.parametrize(("step", "backend"), [(20, "jax"), (0, "jax"), (20, "torch")])
def test_a_fork_with_nothing_changed_equals_its_trunk_bit_for_bit(step, backend):
    torch = {"backend": "torch", "lam_until": None} if backend == "torch" else {}
    trunk = train(tiny(out="trunk", **STAGED | torch), verbose=False)
    before = contents("trunk")
    fork = train(Config(init_from=f"trunk@{step}"), verbose=False)
    assert fork.path == Path(f"runs/trunk-at{step}") and optimizer_state(fork.path) == "carried"
    ours = state(fork.path)
    for name, values in state("trunk").items():
        np.testing.assert_array_equal(ours[name], values, name)
    assert fork.metrics.equals(trunk.metrics.query("step >= @step").reset_index(drop=True))
    assert np.load(fork.path / "batches.npz")["step"].tolist() == list(range(step, 40))
    assert contents("trunk") == before


@pytest.mark.parametrize(
    ("step", "changes", "why"),
    [
        (10, {}, "only a snapshot"),
        (20, {"grokfast": 2}, "keeps other arrays"),
        (20, {"backend": "torch", "lam_until": None}, "other backend"),
    ],
)
def test_a_fork_says_when_its_optimizer_starts_afresh(step, changes, why, trunk):
    settings = {"init_from": f"trunk@{step}", "snapshot_steps": [step + 1, step + 2], "seed": 43, "num_seeds": 1}
    with pytest.warns(UserWarning, match=f"optimizer starts afresh.*{why}"):
        fork = train(Config(**settings, **changes, out="fork"), verbose=False)
    assert optimizer_state("fork") == "fresh" and fork.metrics.step.tolist() == sorted({step, 20, 40})
    at_fork, first, second = (x.snapshot(43, step + i).weights for i, x in enumerate((trunk, fork, fork)))
    assert all(np.array_equal(at_fork[name], first[name]) for name in first)  # the warm-up begins at zero
    assert not all(np.array_equal(first[name], second[name]) for name in first)


def test_a_fork_takes_what_it_is_not_given_unless_that_has_become_untrue():
    train(tiny(out="trunk", regularizer="features", beta2=0.9, steps=20), verbose=False)
    config = Config(init_from="trunk@20", lam=0).opened()
    assert (config.task, config.p, config.d_model, config.weight_decay, config.modes) == ("div", 13, 16, 0, (1, 2))
    assert (config.regularizer, config.steps, config.out) == ("logits", RunConfig.steps, None)
    assert dataclasses.replace(config, lam=1).task == "div"
    assert Config(init_from="trunk@0", task="mul").opened().modes is None
    for _ in range(2):  # the inherited beta2 is no mistake, neither at first nor on resuming
        fork = train(Config(init_from="trunk@0", out="fork"), optimizer=optax.adamw, verbose=False)
    assert fork.settings["beta2"] is None


@pytest.mark.parametrize(
    ("trunk_has", "fork_has", "expected"),
    [
        ({"structure": "found"}, {"task": "mul"}, ("found", None)),
        ({"task": "a^2+b", "structure": "mul"}, {"task": "a+b^2"}, ("mul", None)),
        ({"task": "a^2+b"}, {"task": "a*b"}, ("mul", None)),
        ({"task": "a^2+b", "structure": "mul"}, {"task": "div"}, (None, None)),
        ({"task": "a^2+b", "p": 12}, {"table": make_task("dihedral:6").labels, "p": None}, (None, None)),
        ({"task": "a*b", "group": "dihedral:6", "p": None}, {"task": "a*b*a"}, (None, "dihedral:6")),
    ],
)
def test_a_new_task_keeps_the_trunks_structure_and_group_where_they_fit_it(trunk_has, fork_has, expected):
    origin = Origin("trunk", 0, "id", Condition.of(tiny(modes=None, **trunk_has)).settings)
    config = Config(init_from=origin, **fork_has)
    assert (config.structure, config.group) == expected


def test_what_any_ancestor_has_trained_on_is_not_held_out(capsys):
    table = np.random.RandomState(0).randint(12, size=(12, 12))
    memorizing = {"task": "add", "p": None, "table": table, "modes": None, "lam": 0, "weight_decay": 0, "dropout": 0}
    sizes = {"d_model": 32, "d_ff": 128, "lr": 0.01, "batch_size": 128, "steps": 300, "eval_every": 300}
    trunk = train(tiny(**memorizing, **sizes, frac=0.8, out="trunk"), verbose=False)
    assert min(trunk.summary["final"]["train_acc"]) > 0.6  # of pairs that the child does not train on, too
    child = train(Config(init_from="trunk@300", frac=0.1, steps=301, out="child"))
    assert "seed 42 leaves out 101 pairs" in capsys.readouterr().out
    shutil.rmtree("trunk")
    grandchild = train(Config(init_from="child@301", frac=0.2, steps=302, out="grandchild"), verbose=False)
    assert child.metrics.val_acc[:2].tolist() == trunk.metrics.val_acc[-2:].tolist()
    assert grandchild.metrics.val_acc.max() < 0.3
    snapshot = load("grandchild").snapshot(43)
    assert np.count_nonzero((snapshot.labels >= 0) & ~snapshot.train_mask) == 144 - 115


def test_a_twin_that_only_the_trunk_has_trained_on_counts_as_seen():
    trunk = train(tiny(task="add", steps=20, out="trunk"), verbose=False)
    fork = train(Config(init_from="trunk@20", frac=0.1, steps=21), verbose=False)
    columns = ["val_acc_with_twin", "val_acc_without_twin"]
    np.testing.assert_array_equal(fork.metrics[columns][:2], trunk.metrics[columns][-2:])


def test_a_fork_from_before_any_training_holds_out_all_the_rest(trunk):
    assert split_of(Config(init_from="trunk@0", frac=0.25).opened(), 42).held_out.sum() == 108
    assert split_of(Config(init_from="trunk@10", frac=0.25).opened(), 42).held_out.sum() == 72


def test_a_released_fork_brings_its_ancestors_while_they_are_there():
    train(tiny(frac=0.75, steps=1, out="first"), verbose=False)
    train(Config(init_from="first@1", frac=0.25, steps=2, out="second"), verbose=False)
    train(Config(init_from="second@2", steps=3, out="third"), verbose=False)
    stored = json.loads(Path("third/config.json").read_text())
    stored["settings"]["init_from"]["settings"]["init_from"] = None  # as version 0.1.0 wrote it
    Path("third/config.json").write_text(json.dumps(stored))
    assert split_of(Config(init_from="third@3").opened(), 42).held_out.sum() == 36


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_fork_that_would_hold_out_nothing_is_refused_unless_it_has_begun(trunk):
    fork = {"init_from": "trunk@20", "train_mask": ~trunk.snapshot(42).train_mask, "num_seeds": 1}
    with pytest.raises(CanonrepError, match="has trained on all that seed 42 would hold out"):
        train(Config(**fork))
    with patch("canonrep_jax.canonical.seed_task._has_learned", return_value=False):  # as in version 0.1.0
        train(Config(**fork, steps=21))
    last = train(Config(**fork)).metrics.iloc[-1]
    assert last.step == 40 and np.isnan(last.val_acc) and last.train_acc > 0


@pytest.mark.parametrize(
    ("piece", "built_in"),
    [({"optimizer": optax.adamw}, {"optimizer": "adamw"}), ({"penalty": logit_norm}, {"regularizer": "logits"})],
)
def test_a_built_in_piece_takes_the_place_of_the_trunks_own_only_if_it_is_named(piece, built_in):
    train(tiny(steps=0, out="trunk"), **piece, verbose=False)
    with pytest.raises(CanonrepError, match=f"{min(piece)}: trunk was trained with your own"):
        train(Config(init_from="trunk@0", steps=1, out="fork"))
    assert train(Config(init_from="trunk@0", steps=1, out="fork", **built_in), verbose=False).custom == {}


def test_a_fork_with_no_lam_has_to_say_whether_the_other_penalties_stay():
    train(tiny(embed_lam=10, steps=0, out="trunk"), verbose=False)
    with pytest.raises(CanonrepError, match=r"--embed_lam=0 for a control, or --embed_lam=10 to keep it"):
        train(Config(init_from="trunk@0", lam=0, steps=1))
    assert train(Config(init_from="trunk@0", lam=0, embed_lam=10, steps=1)).settings["embed_lam"] == 10


def test_a_model_that_computes_something_else_with_the_same_weights_is_refused():
    class Doubled(own.Bag):
        def __call__(self, tokens, train):
            return 2 * super().__call__(tokens, train)

    train(Config(**DATA, steps=0, out="trunk"), model=own.Bag, verbose=False)
    with pytest.raises(CanonrepError, match="model: the weights of trunk@0 would compute something else"):
        train(Config(init_from="trunk@0", steps=1), model=Doubled)
    assert train(Config(init_from="trunk@0", steps=1, batch_size=8), model=own.Bag).summary["steps_done"] == 1


def test_a_table_with_its_elements_in_another_order_is_refused():
    for name, order in (("trunk", "xyz"), ("fork", "zxy")):
        rows = [[a, *("xyz"[("xyz".index(a) + "xyz".index(b)) % 3] for b in order)] for a in order]
        Path(f"{name}.csv").write_text("\n".join(map(",".join, [["", *order], *rows])))
    train(tiny(task="add", p=None, table="trunk.csv", modes=None, lam=0, steps=0, out="trunk"), verbose=False)
    with pytest.raises(CanonrepError, match="the elements are in another order"):
        train(Config(init_from="trunk@0", table="fork.csv", steps=1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init_from": "trunk@15"}, "init_from: trunk holds the weights of 0, 10, 20, 40"),
        ({"init_from": "trunk"}, "names no step"),
        ({"init_from": "nowhere@20"}, "nowhere does not exist"),
        ({"init_from": ".@20"}, "not the folder of one run"),
        ({"num_heads": 4}, "another architecture: its --num_heads is 2, not 4"),
        ({"activation": "relu"}, "would compute something else, since they were trained with gelu_tanh"),
        ({"p": 17}, "another architecture: it has 12 classes, not 16"),
        ({"num_seeds": 3}, "has the seeds 42 to 43, not 42 to 44"),
        ({"steps": 20}, "goes on counting from step 20"),
        ({"out": "trunk"}, "never writes to its parent"),
        ({"out": "./trunk/inside"}, "never writes to its parent"),
        ({"model": own.Bag}, "another architecture: its weights are those of a built-in"),
    ],
)
def test_a_bad_fork_is_refused_before_anything_is_written(settings, message, trunk, tmp_path):
    settings, before = {"init_from": "trunk@20", "out": "fork"} | settings, contents(tmp_path)
    model = settings.pop("model", None)
    with pytest.raises(CanonrepError, match=message):
        train(Config(**settings), model=model, overwrite=True)
    assert contents(tmp_path) == before and not Path("fork").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["grok", "grok --out=elsewhere/fork", "sweep --out=elsewhere"])
def test_a_fork_resumes_after_its_trunk_is_deleted(command, trunk):
    whole = train(Config(init_from="trunk@20", lam=0, out="whole"), verbose=False)
    name, *flags = f"{command} --init_from=trunk@20 --lam=0".split()
    assert cli.run(name, [*flags, "--steps=25"]) == 0
    shutil.rmtree("trunk")
    assert cli.run(name, flags) == 0
    (fork,) = Path().glob("*/*/metrics.csv")
    assert_same_run(fork.parent, whole.path)


def test_a_fork_is_not_resumed_from_another_run_in_its_trunks_place(trunk):
    train(Config(init_from="trunk@20", out="fork"), verbose=False)
    train(tiny(out="trunk", **STAGED), overwrite=True, verbose=False)
    with pytest.raises(CanonrepError, match="another run, where --init_from"):
        train(Config(init_from="trunk@20", out="fork"))


def test_a_sweep_forks_many_ways_and_the_branches_leave_their_trunk(trunk, capsys):
    assert cli.run("sweep", ["--init_from=trunk@10,20", "--lam=0,0.1", "--out=forks"]) == 0
    forks = load("forks")
    assert set(forks.swept) == {"init_from", "lam", "lam_until"}
    assert set(forks.runs) == {"trunk-at10-lam0", "trunk-at10", "trunk-at20-lam0", "trunk-at20"}
    drawn = with_parents([forks.run(init_from="trunk@20", lam=0)])
    assert [result.path.name for result in drawn] == ["trunk", "trunk-at20-lam0"]
    circles = [x.get_xydata() for x in learning_curves(drawn).axes[1].lines if x.get_markerfacecolor() == "white"]
    np.testing.assert_allclose(circles, [[[20, trunk.metrics.query("step == 20").val_loss.mean()]]])
    assert cli.run("compare", ["forks"]) == 0 and "fork of trunk@10" in capsys.readouterr().out


def test_a_fork_of_your_own_model_and_of_a_released_run():
    trunk = train(Config(**DATA, steps=40, checkpoint_every=20, out="trunk"), model=own.Bag, verbose=False)
    (fork,) = sweep([{"init_from": "trunk@20"}], model=own.Bag, verbose=False).runs.values()
    assert fork.summary["final"] == trunk.summary["final"]
    released = ROOT / "tests/data/release-1/built-in"
    fork = train(Config(init_from=f"{released}@20", steps=21, out="new"), verbose=False)
    assert optimizer_state("new") == "carried"
    np.testing.assert_allclose(fork.metrics.val_loss[:2], load(released).metrics.val_loss[-2:], rtol=1e-5)
