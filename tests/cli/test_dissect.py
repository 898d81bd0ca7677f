import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import released_pieces as own
import safetensors.numpy
import torch
from figure_words import SPLIT_WORDS, words_of_figures
from helpers import DATA, ROOT, contents, skip_rendering, tiny
from others_models import TwoEmbeddings, lens_weights, memorizer, nanda_weights
from planted import state_dict

from canonrep_jax import Config, Snapshot, cli, make_task, train
from canonrep_jax.circuits.probe import Probe


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path, "dissection.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def undrawn(monkeypatch):
    skip_rendering(monkeypatch)


@pytest.fixture
def dissected(capsys):
    def run(*flags):
        capsys.readouterr()
        assert cli.run("dissect", [*map(str, flags), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.slow
def test_a_run_gives_a_page_that_loads_nothing_and_the_numbers_that_training_measured(dissected):
    settings = {"p": 13, "frac": 0.9, "d_ff": 128, "weight_decay": 2, "num_seeds": 2, "snapshot_steps": "0,20"}
    result = train(Config.from_preset("gromov", **settings, steps=400, stop_early=False, out="<b>$x$ & y"))
    found, last = dissected(result.path, "--seed=43", "--format=svg"), result.metrics.iloc[-1]
    assert found["state"] == "generalized" and found["active_irreps"] == [1, 2, 3, 4, 5, 6]
    assert [row["step"] for row in found["progress"]] == [0, 20, 400]
    for name in ("val_loss", "learned_restricted_loss", "learned_val_restricted_loss", "learned_excluded_loss"):
        assert found["metrics"][name] == pytest.approx(last[name], rel=1e-4)
    assert found["phases"][-1]["ends"] == result.summary["grok_step"][1]
    out = result.path / "dissection"
    page = Page(out)
    assert "<b>$x$ & y" in page.text and not {"b", "script", "link"} & set(page.tags)
    assert len(page.links) == 5 and all(link.startswith("data:image/png;base64,iVBOR") for link in page.links)
    assert pd.read_csv(out / "neurons.csv").share.tolist() == pytest.approx([x["share"] for x in found["neurons"]])
    assert "<svg" in (out / "spectra.svg").read_text()
    assert "6 of 6 count as active" in page.text and not list(out.glob("circles.*"))


def test_an_untrained_and_a_diverged_model_give_a_page_that_says_so(dissected, undrawn):
    train(tiny(lr=1e30, clip_norm=0, out="run"))
    assert dissected("run", "--step=0")["state"] == "untrained"
    assert "untrained" in Page("run/dissection").text and Path("run/dissection/attention.csv").exists()
    assert dissected("run")["state"] == "diverged" and "has diverged" in Page("run/dissection").text
    assert [path.name for path in Path("run/dissection").glob("[!.]*")] == ["dissection.html"]


@pytest.mark.slow
def test_weights_in_each_format_report_what_their_run_does(dissected, undrawn):
    snapshot = train(tiny(dtype="float32", out="run")).snapshot(42)
    state, expected = Probe.of(snapshot).weights, dissected("run", "--nosnapshots")
    np.save("mask.npy", snapshot.train_mask)
    np.savez("step_1.npz", **state)
    safetensors.numpy.save_file(state, "step_1.safetensors")
    for step in (1, 20):
        torch.save({"model": {name: torch.tensor(x) for name, x in state.items()}}, f"step_{step}.pt")
    for files in ("step_1.npz", "step_1.safetensors", "step_*.pt"):
        flags = ["--task=div", "--p=13", "--train_mask=mask.npy", "--activation=gelu_new"]
        found = dissected(f"--weights={files}", *flags)
        for name in ("active_irreps", "spectra", "neurons", "attention", "ablations"):
            assert found[name] == expected[name], name
    assert [row["step"] for row in found["progress"]] == [1, 20]
    snapshot.save("saved.safetensors")
    assert dissected("saved.safetensors")["ablations"] == expected["ablations"]
    assert (
        cli.run("dissect", ["--weights=saved.safetensors"])
        == cli.run("dissect", ["saved.safetensors", "--seed=1"])
        == 2
    )


def test_a_history_in_one_file_gives_the_time_axis_and_the_split_and_is_read_as_its_last_model_is(dissected, undrawn):
    mask = np.random.default_rng(0).random((7, 7)) < 0.7
    states = [lens_weights(d=64), memorizer(make_task("add", 7).labels, mask, act_fn="silu")]
    split = {"train_indices": np.flatnonzero(mask), "test_indices": np.flatnonzero(~mask)}
    torch.save({"model": states[1], "checkpoints": states, "checkpoint_epochs": [99, 199]} | split, "run.pth")
    flags = ["--weights=run.pth", "--p=7", "--activation=silu"]
    assert cli.run("dissect", flags[:2]) == 2
    found = dissected(*flags)
    assert [row["step"] for row in found["progress"]] == [99, 199] and found["metrics"]["train_acc"] == 1
    page = Page("runs/dissection").text
    assert "assumed to have --normalization=none and --tokens=a,b,7" in page and "split is the file's own" in page
    first = dissected(*flags, "--step=99")
    assert first["metrics"]["train_loss"] == pytest.approx(found["progress"][0]["train_loss"])
    assert cli.run("dissect", [*flags, "--step=5"]) == 2


def test_another_order_is_refused_and_the_table_that_the_answers_imply_is_written(dissected, undrawn, capsys):
    weights = ROOT / "tests/data/inputs/weights"
    flags = [f"--weights={weights}/s3_other_order.pt", f"--train_mask={weights}/mask6.npy"]
    assert cli.run("dissect", [*flags, "--task=S3"]) == 2
    assert re.search("order of the elements differs.*--table=FILE.*implied-table.csv", capsys.readouterr().err)
    theirs = weights / "s3_other_order_table.npy"
    np.testing.assert_array_equal(make_task(table="runs/dissection/implied-table.csv").labels, np.load(theirs))
    assert dissected(*flags, f"--table={theirs}")["metrics"]["val_acc"] == 1


def test_files_whose_names_have_no_steps_go_by_their_own(dissected, undrawn):
    for name, epoch in (("100.pth", 100), ("final.pth", 150)):
        torch.save({"model": nanda_weights(seed=epoch), "epoch": epoch}, name)
    assert [row["step"] for row in dissected("--weights=*.pth", "--p=7")["progress"]] == [100, 150]


def test_someone_elses_model_that_answers_little_is_not_called_untrained(dissected, undrawn):
    torch.save(TwoEmbeddings().state_dict(), "mlp.pt")
    np.save("mask.npy", np.eye(7, dtype=bool))
    found = dissected("--weights=mlp.pt", "--p=7", "--train_mask=mask.npy")
    assert found["state"] == "unsolved" and len(found["neurons"]) == 10
    assert "untrained" not in found["summary"] and "--activation" in Page("runs/dissection").text


def test_weights_with_no_mask_have_no_held_out_pairs(dissected, monkeypatch):
    words = words_of_figures(monkeypatch)
    for step in (1, 2):
        np.savez(f"step_{step}.npz", **state_dict(8, 3, seed=step))
    found, snapshot = dissected("--weights=step_*.npz", "--p=7"), Snapshot.from_transformer_lens("step_2.npz", p=7)
    assert snapshot.train_mask is None and snapshot.held_out is None
    accuracy = (snapshot.logits().argmax(axis=-1) == snapshot.labels).mean()
    assert (found["state"], found["progress"][-1]["population_acc"]) == ("unsolved", pytest.approx(accuracy))
    tables = [path.read_text() for path in Path("runs/dissection").glob("*.csv")]
    assert "all pairs" in words and "phases" not in found
    assert not SPLIT_WORDS.search(" ".join([json.dumps(found), Page("runs/dissection").text, *tables, *words]))


def test_chosen_irreps_are_looked_at_though_none_is_active(dissected, undrawn):
    train(tiny(steps=0, out="run"))
    found = dissected("run", "--irreps=4,2")
    assert (found["active_irreps"], found["key_irreps"]) == ([], [2, 4])
    assert {row["mode"] for row in found["circles"]} == {2, 4}
    assert [row["mode"] for row in found["spectra"] if row["chosen"]] == [2, 4]


def test_writing_into_the_run_folder_replaces_none_of_its_files(dissected, undrawn):
    before = contents(train(tiny(steps=0, out="run")).path)
    dissected("run", "--out=run")
    assert before.items() < contents("run").items()


def test_of_the_users_own_model_it_shows_what_the_logits_tell(dissected, undrawn):
    train(Config(**DATA, steps=1, out="run"), model=own.Bag)
    assert cli.run("dissect", ["run"]) == 2
    found = dissected("run", "--model=released_pieces:Bag")
    assert {row["kind"] for row in found["ablations"]} == {"irrep"} and "neurons" not in found


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name one run folder"),
        (["run", "--weights=w.npz"], "name one run folder"),
        (["run", "--p=7"], "--p: has no effect with a run folder"),
        (["--weights=w.npz", "--seed=1"], "--seed: has no effect with --weights"),
        (["--weights=w.npz"], "--weights: w.npz: its vocabulary of 8 is too small"),
        (["--weights=w.npz", "--format=jpg"], "--format: 'jpg' is not one of png, pdf, svg"),
        (["--weights=w.npz", "--p=7", "--irreps=1,4"], "--irreps: 4 is out of range: the modes are 1 to 3"),
        (
            ["--weights=w.npz", "--p=7", "--config=w.npz"],
            "--weights: w.npz: its config has embed.W_E, which is no known",
        ),
        (["--weights=code.pt"], "--weights: cannot read code.pt: .* running its code"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written_or_run(flags, message, capsys):
    np.savez("w.npz", **state_dict(8, 3))
    torch.save({"embed.W_E": Payload()}, "code.pt")
    assert cli.run("dissect", flags) == 2
    assert re.fullmatch(f"error: {message}.*\n", capsys.readouterr().err)
    assert {path.name for path in Path().iterdir()} == {"w.npz", "code.pt"}
