"""Training on a user's own sequences, whose rows each folder keeps."""

import itertools
import json
import pickle
import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from helpers import MODEL, as_flags, assert_same_run, contents

from canonrep_jax import CanonrepError, Cluster, Config, cli, grid, load, make_task, sweep, train
from canonrep_jax.folders import checkpoints
from canonrep_jax.folders.history import section
from canonrep_jax.results.labels import describe

SMALL = MODEL | {"batch_size": 16, "num_seeds": 2, "steps": 4, "eval_every": 2, "deterministic": True}
SUMS = SMALL | {"data": "sums.csv", "structure": "add", "modes": 1, "samples": 100}
WORDS = np.array(list(itertools.product(range(6), repeat=3)))
RUNNING = WORDS.cumsum(axis=1) % 6


def write(name, inputs, targets):
    rows = (f"0,{' '.join(map(str, x))},{' '.join(map(str, y))}\n" for x, y in zip(inputs, targets, strict=True))
    Path(name).write_text("seed,input,target\n" + "".join(rows))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("sums.csv", WORDS, RUNNING)
    write("fewer.csv", WORDS[20:], RUNNING[20:])


def run(out, overwrite=False, **changes):
    return train(Config(**SUMS | changes, out=out), verbose=False, overwrite=overwrite)


def copies(folder):
    return sorted(Path(folder).glob("data-*.npz"))


def rows(tokens):
    return set(map(tuple, tokens.tolist()))


def test_a_folder_resumes_and_gives_snapshots_after_it_and_the_file_have_moved():
    whole = run("whole", label_noise=0.1)
    run("parts", label_noise=0.1, steps=1)
    Path("sums.csv").rename("renamed.csv")
    with pytest.warns(UserWarning, match="sums.csv is gone, so its rows are taken from .*parts"):
        run("parts", label_noise=0.1, steps=2)
    with pytest.raises(CanonrepError, match=r"cannot read elsewhere/sums\.csv"):
        run("parts", label_noise=0.1, steps=2, data="elsewhere/sums.csv")
    run("parts", label_noise=0.1, steps=3, data="renamed.csv")
    Path("renamed.csv").unlink()
    Path("parts").rename("moved")
    result = train(Config(**load("moved").settings | {"steps": 4}, out="moved"), verbose=False)
    assert_same_run(result.path, whole.path)
    assert len(json.dumps(result.settings["data"])) < 250 and len(copies("moved")) == 1

    snapshot = load("moved").snapshot(43)
    held_out = snapshot.held_out
    np.testing.assert_array_equal(snapshot.labels[held_out], snapshot.tokens[held_out].cumsum(axis=1) % 6)
    right = snapshot.logits()[held_out, -1].argmax(axis=-1) == snapshot.labels[held_out, -1]
    assert held_out.sum() == 116 and result.metrics.val_acc.iloc[-1] == pytest.approx(right.mean())
    with pytest.raises(CanonrepError, match=r"another run, where --task is data:216-.*, not data:196-"):
        run("moved", label_noise=0.1, data="fewer.csv")
    with pytest.raises(CanonrepError, match=r"data: these settings hold only a digest of renamed.csv"):
        train(Config(**json.loads(json.dumps(result.settings)), out="new"))
    assert not Path("new").exists()


def test_changing_held_out_targets_changes_no_weight():
    first = run("first", num_seeds=1, structure="found", modes=None, target_lam=0.1)
    snapshot = first.snapshot(42)
    trained = rows(snapshot.tokens[snapshot.train_mask])
    write("sums.csv", WORDS, [y if tuple(x) in trained else (y + 1) % 6 for x, y in zip(WORDS, RUNNING, strict=True)])
    second = run("second", num_seeds=1, structure="found", modes=None, target_lam=0.1)
    assert first.summary["found_group"] == ["cyclic:6"] and not first.metrics.val_loss.equals(second.metrics.val_loss)
    ours, theirs = (section("state", checkpoints.restore(each.path / "checkpoints")) for each in (first, second))
    np.testing.assert_equal(ours, theirs)


def test_a_search_finds_the_group_behind_other_symbols_and_a_fork_keeps_it_only_for_the_same_group():
    table, names = make_task("C2xC6").labels, np.random.RandomState(0).permutation(12)
    words = np.random.RandomState(1).randint(12, size=(400, 4))

    def write_products(name, table, words):
        products = np.stack(list(itertools.accumulate(words.T, lambda a, b: table[a, b])), axis=1)
        write(name, np.char.add("g", words.astype(str)), names[products])

    write_products("trunk.csv", table, words)
    write_products("same.csv", table, words[::-1, ::-1])
    write_products("other.csv", make_task("add", 12).labels, words)
    trunk = run("trunk", data="trunk.csv", structure="found", modes=None, samples=200, num_seeds=1, steps=0)
    assert trunk.summary["found_group"] == ["cyclic:2*cyclic:6"] and trunk.summary["renamed"] == [True]
    snapshot = trunk.snapshot(42)
    assert snapshot.tokens.max() == 11 and np.isfinite(trunk.metrics.energy_in_subspace).all()
    fork = train(Config(init_from="trunk@0", data="same.csv", steps=1, out="fork"), verbose=False)
    assert fork.summary["found_modes"] == trunk.summary["found_modes"]
    with pytest.raises(CanonrepError, match="would compute something else"):
        train(Config(init_from="trunk@0", data="other.csv", steps=1, out="refused"))


@pytest.mark.figures
def test_with_no_group_it_trains_without_the_penalty_on_any_symbols(capsys):
    write("text.csv", [(a, "plus", b, c) for a, b, c in WORDS], np.where(RUNNING[:, -1:] % 2, "odd", "even"))
    flags = as_flags(SMALL | {"data": "text.csv"})
    assert cli.run("grok", flags) == 2
    assert "text.csv is given none; train it with --lam=0, name it as in --group=S5" in capsys.readouterr().err
    assert cli.run("grok", [*flags, "--preset=sequence", "--lam=0"]) == 0 and "text.csv" in capsys.readouterr().out
    (folder,) = Path("runs").iterdir()
    snapshot = load(folder).snapshot(42)
    assert snapshot.logits().shape == (216, 2) and set(snapshot.tokens[:, 1]) == {8}
    np.testing.assert_array_equal(snapshot.labels, (snapshot.tokens[:, [0, 2, 3]] - 2).sum(axis=1) % 2)


class Bag(nn.Module):
    num_classes: int
    extra: int = 0

    @nn.compact
    def __call__(self, tokens, train):
        return nn.Dense(self.num_classes)(nn.Embed(self.num_classes + self.extra, 4)(tokens).sum(axis=1))


def test_your_own_model_has_to_embed_the_symbols_that_are_no_classes():
    write("parity.csv", WORDS, RUNNING[:, -1:] % 2)
    config = Config(data="parity.csv", lam=0, steps=0, num_seeds=1, batch_size=4)
    with pytest.raises(CanonrepError, match=r"model: .* has 6 symbols, of which 2 are classes, so embed 6 tokens"):
        train(config, model=Bag)
    assert np.isfinite(train(config, model=Bag(2, extra=4), verbose=False).metrics.val_loss).all()


def test_a_fork_keeps_its_ancestors_rows_and_holds_out_none_that_they_have_trained_on():
    trunk = run("trunk").snapshot(42)
    Path("sums.csv").unlink()
    train(Config(init_from="trunk@4", steps=5, out="child"), verbose=False)
    shutil.rmtree("trunk")
    grandchild = {"init_from": "child@5", "data": "fewer.csv", "out": "grandchild"}
    train(Config(**grandchild, steps=6), verbose=False)
    shutil.rmtree("child")
    result = train(Config(**grandchild, steps=7), verbose=False)
    assert len(copies("grandchild")) == 2 and (result.settings["structure"], result.settings["p"]) == ("add", 6)
    own = load("grandchild").snapshot(42)
    seen = rows(trunk.tokens[trunk.train_mask]) | rows(own.tokens[own.train_mask])
    assert rows(own.tokens[own.held_out]) == rows(WORDS[20:]) - seen and len(seen) > 100


def test_a_fork_goes_between_generated_words_and_a_file_only_if_the_tokens_stay():
    train(Config(**SMALL, p=6, length=3, answers="all", samples=100, modes=1, out="trunk"), verbose=False)
    fork = train(Config(init_from="trunk@4", data="sums.csv", structure="add", modes=1, steps=5, out="fork"))
    assert (fork.settings["length"], fork.settings["p"]) == (None, 6)
    assert Config(init_from="fork@5", task="add", length=3).opened().data is None
    write("shifted.csv", WORDS + 1, RUNNING + 1)
    write("more.csv", WORDS + 1, RUNNING)
    for file, message in (("shifted.csv", "the symbol '1' would be another token"), ("more.csv", "6 tokens, not 7")):
        with pytest.raises(CanonrepError, match=message):
            train(Config(init_from="trunk@4", data=file, lam=0, steps=5, out="refused"))


def test_a_folder_has_the_rows_of_its_run_alone_and_keeps_the_users_files():
    first = run("run", steps=0)
    (copy,) = copies("run")
    Path("untrained").mkdir()
    for name in (copy.name, "config.json"):  # as a start leaves it that is killed at once
        shutil.copy(first.path / name, "untrained")
    shutil.copy("fewer.csv", "run/data-mine.npz")
    run("untrained", data="fewer.csv", steps=0)
    run("run", data="fewer.csv", steps=0, overwrite=True)
    (new,) = copies("untrained")
    assert new.name != copy.name and [each.name for each in copies("run")] == [new.name, "data-mine.npz"]
    train(Config(**load("run").settings, out="run"), overwrite=True, verbose=False)
    assert load("run").snapshot(42).held_out.sum() == 96


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:900])])
def test_a_damaged_copy_is_named_and_written_again_from_the_file(damage):
    (result,) = sweep([SUMS], verbose=False).runs.values()
    (copy,) = copies(result.path)
    before = copy.read_bytes()
    damage(copy)
    with pytest.raises(CanonrepError, match=f"{copy.name} is damaged .*--data=FILE"):
        load(result.path).snapshot(42)
    sweep([SUMS], verbose=False)
    assert copy.read_bytes() == before


def test_a_sweep_over_files_resumes_without_them():
    flags = as_flags(SUMS | {"data": "sums.csv,fewer.csv", "out": "sweep"})
    assert cli.run("sweep", [*flags, "--steps=2"]) == 0
    shutil.rmtree(load("sweep").run(data="fewer.csv").path)
    whole = run("whole", data="fewer.csv")
    for file in Path().glob("*.csv"):
        file.unlink()
    with pytest.warns(UserWarning, match="is gone"):
        results = sweep(grid(**SUMS | {"data": "sums.csv,fewer.csv"}), out="sweep", verbose=False)
    assert results.summary.data.tolist() == ["sums.csv"] * 2 + ["fewer.csv"] * 2 and results.swept == ("task",)
    assert_same_run(results.run(data="fewer.csv").path, whole.path)
    assert len(copies("sweep")) == 2


def test_a_job_reads_the_rows_from_its_sweeps_folder(slurm):
    slurm(sbatch="echo no >&2; exit 1")
    with pytest.raises(CanonrepError, match="Slurm refused"):
        sweep([SUMS], out="sweep", cluster=Cluster(executor="slurm"), verbose=False)
    assert not copies("sweep")
    slurm(sbatch="echo Submitted batch job 7")
    sweep([SUMS], out="sweep", cluster=Cluster(executor="slurm"), verbose=False)
    Path("sums.csv").unlink()
    (sent,) = [content for path, content in contents("sweep").items() if path.match("7*_submitted.pkl")]
    (condition,) = pickle.loads(sent).function.conditions.values()
    assert condition.config.data.rows.inputs.tolist() == WORDS.tolist()
    assert condition.config.data.rows.inputs.tobytes() not in sent


def test_files_of_one_name_are_told_apart_by_their_paths_or_else_their_digests():
    for folder, name in (("a", "sums.csv"), ("b", "fewer.csv")):
        Path(folder).mkdir()
        Path(name).rename(f"{folder}/d.csv")
    results = sweep([SUMS | {"data": f"{folder}/d.csv", "steps": 0} for folder in "ab"], out="sweep", verbose=False)
    assert results.summary.data.unique().tolist() == ["a/d.csv", "b/d.csv"] and "b/d.csv" in results._repr_markdown_()
    assert results.run(data="b/d.csv").settings["data"]["count"] == 196
    assert [label.split()[0] for label in describe(list(results.runs.values()))[1]] == ["a/d.csv", "b/d.csv"]
    write("a/d.csv", WORDS[40:], RUNNING[40:])
    results = sweep([SUMS | {"data": "a/d.csv", "steps": 0}], out="sweep", verbose=False)
    assert results.summary.data.nunique() == 3
