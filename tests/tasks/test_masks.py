"""A split as a mask, as indices or as pairs, alone or in a checkpoint."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, skip_rendering
from planted import state_dict

from canonrep_jax import CanonrepError, Config, Snapshot, canonical_subspace, cli, grid, make_task
from canonrep_jax.canonical.seed_task import split_of
from canonrep_jax.tasks import mask

MASK = np.random.default_rng(0).random((7, 7)) < 0.4
TRAIN = np.random.default_rng(0).permutation(np.flatnonzero(MASK))
TEST = np.flatnonzero(~MASK)
PAIRS = np.stack(np.divmod(TRAIN, 7), axis=1)
LARGE = np.random.default_rng(0).random((23, 23)) < 0.4


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def trained(given, task="add", p=7, **more):
    """It is the same for a config and for a task."""
    chosen = split_of(Config(task=task, p=p, train_mask=given, **more).opened(), 0).train_mask
    np.testing.assert_array_equal(mask.trained_pairs(given, make_task(task, p, **more)), chosen)
    return chosen


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ALL = pd.DataFrame([(a, b, (a + b) % 7, x) for (a, b), x in np.ndenumerate(MASK)], columns=["a", "b", "c", "train"])
TEXTS = {
    "indices": "\n".join(map(str, TRAIN)),
    "indices in a row": ", ".join(map(str, TRAIN)),
    "indices with row numbers": pd.Series(TRAIN, name="index").to_csv(),
    "indices under a name": pd.Series(TRAIN, name="index").to_csv(index=False),
    "indices as NumPy prints them": str(TRAIN),
    "a flat mask as Python prints it": str(MASK.reshape(-1).tolist()),
    "json": json.dumps({"test": TEST.tolist(), "train": TRAIN.tolist()}),
    "pairs": "\n".join(f"{a} {b}" for a, b in PAIRS),
    "pairs as Python prints them": str(list(map(tuple, PAIRS.tolist()))),
    "pairs line by line": "\n".join(map(str, map(tuple, PAIRS.tolist()))),
    "pairs by name": pd.DataFrame(PAIRS[:, ::-1], columns=["B", "A"]).to_csv(sep=";"),
    "equations": "\n".join(f"{a} + {b} = {(a + b) % 7}" for a, b in PAIRS),
    "all pairs, marked": ALL.astype(int).to_csv(index=False),
    "all pairs, in words": ALL.assign(train=np.where(ALL.train, "train", "test"))
    .drop(columns="c")
    .to_csv(header=False, index=False),
    "a flat mask": "\n".join(map(str, MASK.reshape(-1).astype(int))),
    "a shuffled mask": pd.DataFrame(MASK.astype(int)).iloc[::-1, [3, 1, 0, 2, 6, 5, 4]].to_csv(),
    "a mask with clutter": "Split 1\n\n" + pd.DataFrame(MASK).assign(Notes="fine").to_csv() + ",,,,,,,,\n",
    "a mask under a header": pd.DataFrame(MASK).to_csv(index=False),
}


@pytest.mark.parametrize("form", TEXTS)
def test_a_split_in_a_text(form):
    Path("split.txt").write_text(TEXTS[form])
    np.testing.assert_array_equal(trained("split.txt"), MASK)


def test_a_split_in_an_array_or_its_file():
    np.testing.assert_array_equal(trained(pd.DataFrame(MASK)[::-1]), MASK)
    np.testing.assert_array_equal(trained(np.nonzero(MASK)), MASK)
    for given in (TRAIN, TRAIN.tolist(), TRAIN[:, None], PAIRS, PAIRS.tolist(), PAIRS.T):
        np.save("split.npy", given)
        torch.save(torch.tensor(np.array(given)), "split.pt")
        for each in (given, "split.npy", "split.pt"):
            (cell,) = grid(train_mask=each)
            np.testing.assert_array_equal(trained(cell["train_mask"]), MASK)


@pytest.mark.parametrize("convert", [torch.tensor, np.array, np.ndarray.tolist, list])
def test_a_split_in_a_checkpoint_whose_code_is_not_run(convert):
    weights = {"embed.W_E": torch.zeros(8, 4), "blocks.0.attn.mask": torch.ones(3, 3).tril()}
    others = {"model": weights, "checkpoints": [weights], "train_losses": [2.0, 1.0], "best": np.float64(0.5)}
    others |= {"config": argparse.Namespace(p=7), "code": Payload()}
    for split in (
        {"test_indices": convert(TEST), "train_indices": convert(TRAIN)},
        {"data": {"train_pairs": convert(PAIRS)}},
        {"train_mask": convert(MASK)},
    ):
        torch.save(others | split, "checkpoint.pth")
        np.testing.assert_array_equal(trained("checkpoint.pth"), MASK)
        np.testing.assert_array_equal(trained(others | split), MASK)
    assert not Path("ran").exists()


def test_the_analyses_read_a_split_as_training_does(monkeypatch, capsys):
    skip_rendering(monkeypatch)
    logits, subspace = np.random.default_rng(0).normal(size=(7, 7, 7)), canonical_subspace(make_task(p=7), modes=[1])
    np.save("logits.npy", logits)
    Path("split.txt").write_text(TEXTS["equations"])
    expected = subspace.analyze(logits, MASK).metrics["train_loss"]
    assert [subspace.analyze(logits, x).metrics["train_loss"] for x in (TRAIN, PAIRS, "split.txt")] == [expected] * 3
    assert cli.run("analyze", ["logits.npy", "--p=7", "--modes=1", "--train_mask=split.txt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"][0]["train_loss"] == expected
    snapshot = Snapshot.from_transformer_lens(state_dict(8, 3), p=7, train_mask=PAIRS)
    np.testing.assert_array_equal(snapshot.train_mask, MASK)


def test_the_split_of_a_quotient_may_count_zero_or_not():
    for table in (LARGE, LARGE[:, 1:], LARGE[1:, 1:]):
        indices = {"train_indices": np.flatnonzero(table), "test_indices": np.flatnonzero(~table)}
        np.testing.assert_array_equal(trained(indices, "div", 23), LARGE[1:, 1:])
    for pairs in (np.argwhere(LARGE), np.argwhere(LARGE[1:, 1:]) + 1):
        np.testing.assert_array_equal(trained(pairs, "div", 23), LARGE[1:, 1:])
    few = {"train_indices": [0, 2, 7], "test_indices": np.setdiff1d(range(36), [0, 2, 7])}
    assert np.argwhere(trained(few, "div")).tolist() == [[0, 0], [0, 2], [1, 1]]


def test_pairs_and_labels_go_by_the_names_of_a_groups_elements():
    names, marks = make_task("D3").elements, MASK[:6, :6]
    Path("pairs.csv").write_text("\n".join(map(",".join, names[np.argwhere(marks)])))
    pd.DataFrame(marks, names, names).iloc[::-1, ::-1].to_csv("square.csv")
    for given in ("pairs.csv", "square.csv", np.argwhere(marks)):
        np.testing.assert_array_equal(trained(given, "D3", None), marks)


@pytest.mark.filterwarnings("ignore:.*leaves out")
@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ([3, 49], {}, "the index 49, but the task's pairs count from 0 to 48"),
        ([3, -2], {}, "the index -2"),
        ([3, 5, 3], {}, "3 more than once"),
        ([0.5, 0.25], {}, "it has 0.5"),
        (make_task("add", 7).labels, {}, r"its shape is \(7, 7\) and it has more than ones and zeros"),
        ([[1, 2], [3, 7], [4, 4]], {}, "it has 7, which is none of the task's 7 elements"),
        ({"test_indices": TEST}, {}, "no array called train_mask, train_indices or train_pairs; it has test_indices"),
        ({"train_indices": TRAIN, "test_indices": TEST}, {"p": 11}, "it counts 49 pairs, but the task has 121"),
        ([0, 2, 35], {"task": "div"}, "could count 36 pairs or 42"),
        ([[0, 1], [2, 5], [3, 3]], {"task": "div"}, "could be residues mod 7, or count the 6 units from 0"),
        ([3, 7], {"task": "a/b", "structure": "add"}, r"the pair \(1, 0\), which has no label"),
    ],
    ids=range(11),
)
def test_a_split_that_is_wrong_or_ambiguous_is_refused(given, settings, message):
    with pytest.raises(CanonrepError, match=f"^train_mask: .*{message}"):
        Config(**{"p": 7} | settings, train_mask=given).opened()


FILES = ROOT / "tests/data/inputs/masks"


def test_labels_count_in_any_letter_case_and_a_split_column_picks_the_rows():
    np.testing.assert_array_equal(trained(FILES / "d4_upper_case.csv", "D4", None), np.load(FILES / "d4.npy"))
    rows = pd.read_csv(FILES / "mod7_in_train_column.csv").query("in_train == 1")
    assert np.argwhere(trained(FILES / "mod7_in_train_column.csv")).tolist() == rows[["a", "b"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((FILES / "mod7_row_labels_only.csv").read_text(), "line 1: it has 6, where one of"),
        (ALL.rename(columns={"train": "fold"}).to_csv(index=False), "its column fold is not understood"),
        (ALL[["a", "b", "train"]].astype(int).to_csv(index=False, header=False), "give the header a,b"),
        (
            pd.DataFrame(MASK, list("tuvwxyz"), list("tuvwxyz")).to_csv(),
            "line 1 of split.csv has t, which is none of the task's 7 elements",
        ),
        (ALL[["a", "b"]].assign(value=ALL.train * 1).to_csv(), "its answers could be marks"),
        ("test pairs\n" + TEXTS["pairs"].replace(" ", ","), "line 2: what stands above it is no header"),
        (json.dumps({"holdout": TEST.tolist()}), "no array called train_mask"),
        (pd.DataFrame(MASK)[:-1].to_csv(), "0 rows for the element 6"),
        (pd.DataFrame(np.where(MASK, "1", "")).to_csv(), "an empty cell"),
        (pd.Series(np.sort(TEST)).to_csv(index=False), "0 could be a header or an entry; give the header index"),
    ],
    ids=range(10),
)
def test_nothing_in_a_text_is_passed_over(text, message):
    Path("split.csv").write_text(text)
    with pytest.raises(CanonrepError, match=message):
        trained("split.csv")
