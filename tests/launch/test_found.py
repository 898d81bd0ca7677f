"""Training with --structure=found."""

import json

import numpy as np
import pytest
from helpers import TINY, assert_same_run, tiny

from canonrep_jax import CanonrepError, Config, Snapshot, circuits, cli, load, make_task, sweep, train
from canonrep_jax.folders import checkpoints
from canonrep_jax.folders.history import section

FOUND = {"structure": "found", "modes": None, "frac": 0.6}
DIV = make_task("div", 13).labels
MASK = np.random.RandomState(0).random((12, 12)) < 0.6
A, B, C = (np.random.RandomState(i).permutation(12) for i in range(3))
SHUFFLED = C[DIV[np.ix_(A, B)]]


def of_table(table, **changes):
    return tiny(**FOUND | {"task": "add", "p": None, "table": table} | changes)


def stored(folder):
    return json.loads((folder / "config.json").read_text())["found"]


def weights(folder):
    return section("state.params", checkpoints.restore(folder / "checkpoints"))


@pytest.fixture
def no_more_searches(monkeypatch):
    return lambda: monkeypatch.setattr("canonrep_jax.tasks.group_search.search", lambda *_: pytest.fail("it searched"))


def test_held_out_labels_change_neither_what_is_found_nor_any_weight(tmp_path):
    other = np.where(MASK, DIV, (DIV + np.random.RandomState(0).randint(1, 12, DIV.shape)) % 12)
    true, false = (
        train(of_table(table, frac=0.3, train_mask=MASK, out=tmp_path / str(i))) for i, table in enumerate((DIV, other))
    )
    assert true.summary["found_group"] == ["cyclic:12"] * 2 and stored(true.path) == stored(false.path)
    assert not true.metrics.val_loss.equals(false.metrics.val_loss)
    np.testing.assert_equal(weights(true.path), weights(false.path))


def test_a_seed_finds_the_same_without_the_others(tmp_path):
    both, one = (
        train(tiny(**FOUND, **x, steps=0, out=tmp_path / str(len(x)))) for x in ({}, {"seed": 43, "num_seeds": 1})
    )
    assert stored(both.path)[1:] == stored(one.path) != stored(both.path)[:1]


def test_resuming_and_forking_do_not_search_again(tmp_path, no_more_searches):
    train(tiny(**FOUND, out=tmp_path / "whole"))
    train(tiny(**FOUND, steps=20, out=tmp_path / "parts"))
    no_more_searches()
    fork = train(Config(init_from=f"{tmp_path / 'parts'}@20", steps=40, out=tmp_path / "fork"))
    train(tiny(**FOUND, out=tmp_path / "parts"))
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    np.testing.assert_equal(weights(fork.path), weights(tmp_path / "whole"))


@pytest.fixture(scope="module")
def renamed(tmp_path_factory):
    return train(of_table(SHUFFLED, lr=0.01, out=tmp_path_factory.mktemp("renamed")), figures=False)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"frac": 0.7}, {"frac": 0.3}, {"label_noise": 0.1}, {"split": "unordered"}])
def test_a_fork_with_another_split_begins_as_its_trunk_and_keeps_its_group(change, renamed, tmp_path, no_more_searches):
    no_more_searches()
    fork = train(Config(init_from=f"{renamed.path}@40", steps=41, snapshot_steps=[40], out=tmp_path, **change))
    assert stored(fork.path) == stored(renamed.path) and fork.summary["renamed"] == [True, True]
    np.testing.assert_array_equal(fork.snapshot(43, 40).logits(), renamed.snapshot(43).logits())


@pytest.mark.parametrize("change", [{"structure": "add"}, {"structure": None, "lam": 0}, {"table": SHUFFLED.T}])
def test_a_fork_that_would_name_the_operands_otherwise_is_refused(change, renamed, tmp_path):
    with pytest.raises(CanonrepError, match=r"would compute something else, since the operands of seed 42"):
        train(Config(init_from=f"{renamed.path}@40", steps=41, out=tmp_path / "fork", **change))
    assert not (tmp_path / "fork").exists()


def test_a_fork_is_not_pulled_towards_other_modes_for_leaving_the_search(tmp_path):
    train(tiny(**FOUND | {"task": "add", "p": 23, "frac": 0.5}, steps=0, out=tmp_path / "trunk"))
    fork = {"init_from": f"{tmp_path / 'trunk'}@0", "structure": None, "steps": 1, "out": tmp_path / "fork"}
    with pytest.raises(CanonrepError, match="would be pulled towards other modes"):
        train(Config(**fork))
    assert train(Config(**fork, lam=0)).summary["steps_done"] == 1


@pytest.mark.slow
@pytest.mark.figures
def test_a_seed_that_finds_nothing_has_no_penalty_and_is_marked(tmp_path, monkeypatch, capsys):
    from canonrep_jax.tasks.group_search import search

    def only_the_second(triples, n, seed, poll):
        return search(triples[:, :3] if seed == 42 else triples, n, seed, poll)

    monkeypatch.setattr("canonrep_jax.tasks.group_search.search", only_the_second)
    shared = TINY | FOUND | {"weight_decay": 0}
    results = sweep([shared | {"lam": lam, "embed_lam": lam, "out": str(lam)} for lam in (0, 1)], out=tmp_path)
    assert results.summary.found_group.tolist() == ["none", "cyclic:12"] * 2
    without, penalized = (weights(tmp_path / name)["embedding"] for name in "01")
    np.testing.assert_allclose(without[0], penalized[0], atol=1e-6)
    assert np.abs(without[1] - penalized[1]).max() > 1e-3
    run = results.runs["1"]
    assert run.metrics.groupby("seed").energy_in_subspace.count().tolist() == [0, 3]
    assert (run.path / "spectrum.png").exists() and "no penalty, for the seeds [42]" in capsys.readouterr().out
    with pytest.raises(CanonrepError, match="42 has found none"):
        circuits.analyze(run.snapshot(42))


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_shuffled_operands_are_renamed_and_all_that_reads_the_run_knows(backend, tmp_path):
    result = train(of_table(SHUFFLED, backend=backend, dtype="float32", lr=0.01, dropout=0, out=tmp_path))
    assert result.summary["renamed"] == [True, True]
    snapshot, last = load(tmp_path).snapshot(43), result.metrics.iloc[-1]
    a, b = snapshot._of.task.tokens
    group = snapshot._of.task.group.table
    assert len({tuple(pair) for pair in zip(group[np.ix_(a, b)].flat, SHUFFLED.flat, strict=True)}) == 12
    right = snapshot.logits().argmax(axis=-1) == SHUFFLED
    assert right[snapshot.train_mask].mean() == pytest.approx(last.train_acc)
    assert last.train_loss < result.metrics.train_loss.iloc[1] - 0.2
    assert circuits.analyze(snapshot).metrics["energy_in_subspace"] == pytest.approx(last.energy_in_subspace, abs=1e-4)
    with pytest.raises(CanonrepError, match="renamed"):
        snapshot.torch_model()


def test_operands_that_line_up_with_the_classes_enter_as_they_are(tmp_path):
    assert train(tiny(**FOUND, steps=0, out=tmp_path)).summary["renamed"] == [False, False]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: Config(structure="found", modes=[1]), "modes: a subspace needs a group that is given"),
        (lambda: Config(structure="found", p=521), "up to 512 classes"),
        (lambda: make_task("div", structure="found"), "needs a group that is given"),
        (lambda: Snapshot.from_transformer_lens({}, structure="found"), "needs a group that is given"),
    ],
)
def test_what_cannot_go_with_it_is_refused(attempt, words):
    with pytest.raises(CanonrepError, match=words):
        attempt()


def test_discover_names_the_group_and_the_wrong_cells_and_completes_the_table(tmp_path, capsys):
    labels, names = make_task("add", 23).labels, np.array([f"=e{i}" for i in range(23)])
    cells = np.where(np.random.RandomState(0).random(labels.shape) < 0.6, names[labels], "")
    cells[1, 2] = names[9]
    rows = [["", *names], *([name, *row] for name, row in zip(names, cells, strict=True))]
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, rows)))
    flags = [f"--table={tmp_path / 't.csv'}", f"--out={tmp_path}"]
    assert cli.run("discover", [*flags, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["group"], found["degree"], found["completed"]) == ("cyclic:23", 1, names[labels].tolist())
    assert found["wrong_cells"] == [{"a": "=e1", "b": "=e2", "given": "=e9", "predicted": "=e3"}]
    np.testing.assert_array_equal(make_task(table=tmp_path / "completed.csv").labels, labels)
    assert ",=" not in (tmp_path / "completed.csv").read_text()
    assert cli.run("discover", flags) == 0 and "=e1·=e2 is given as =e9" in capsys.readouterr().out
    assert cli.run("discover", [f"--table={tmp_path / 'completed.csv'}", flags[1]]) == 2


def test_discover_leaves_the_zero_of_a_product_alone_and_says_when_there_is_nothing(tmp_path, capsys):
    table = np.where(np.random.RandomState(0).random((23, 23)) < 0.6, make_task("a*b", 23, structure="add").labels, -1)
    np.save(tmp_path / "product.npy", table)
    np.save(tmp_path / "few.npy", np.where(np.eye(23) * (table < 3), table, -1))
    assert cli.run("discover", [f"--table={tmp_path / 'product.npy'}", f"--out={tmp_path / 'a'}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["group"], found["wrong_cells"], set(found["completed"][0])) == ("cyclic:22", [], {"0", None})
    assert cli.run("discover", [f"--table={tmp_path / 'few.npy'}", f"--out={tmp_path / 'b'}"]) == 0
    assert "no group" in capsys.readouterr().out and not (tmp_path / "b").exists()
    np.save(tmp_path / "small.npy", make_task("add", 3).labels)
    assert cli.run("discover", [f"--table={tmp_path / 'small.npy'}"]) == 0 and "of cyclic:3" in capsys.readouterr().out
