"""Tables that are no group's, masks, unordered splits and label noise, before any training."""

import numpy as np
import pandas as pd
import pytest

from canonrep_jax import CanonrepError, Config, canonical_subspace, grid, make_task
from canonrep_jax.canonical.seed_task import split_of

TABLE = np.array([[0, 2, -1, 1], [1, 1, 3, -1], [-1, 0, 0, 2], [3, 3, -1, -1]])
MASK = np.random.default_rng(0).random((7, 7)) < 0.4


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("names", "headers"), [("0123", False), ("0123", True), ("1234", False), ("wxyz", True)])
def test_a_partial_table_reads_alike_in_every_form(names, headers, encoding, sep, tmp_path):
    cells = pd.DataFrame(np.array([*names, "" if headers else "?"])[TABLE], list(names), list(names))
    cells.to_csv(tmp_path / "t.csv", sep=sep, header=headers, index=headers, encoding=encoding, lineterminator="\r\n")
    np.testing.assert_array_equal(make_task(table=tmp_path / "t.csv").labels, TABLE)
    assert (
        Config(table=tmp_path / "t.csv").opened().task == Config(table=TABLE).task == Config(table=TABLE.tolist()).task
    )


def test_a_spreadsheets_titles_and_blank_lines_are_not_rows(tmp_path):
    (tmp_path / "t.csv").write_text("My table,,,\n,,,\n0,2,?,1\n1,1,3,.\n,,,\nNA,0,0,2\n3,3,-,-1\n")
    np.testing.assert_array_equal(make_task(table=tmp_path / "t.csv").labels, TABLE)
    (tmp_path / "mask.csv").write_text("1,n/a,1\n1,1,0\n1,0,0\n")
    with pytest.raises(CanonrepError, match="line 1: it has n/a"):
        Config(p=3, train_mask=tmp_path / "mask.csv").opened()


@pytest.mark.parametrize(
    ("table", "message"),
    [(TABLE[:3], "not square"), (TABLE + 1, r"\[1, 2\] is 4"), (TABLE / 2, "is -0.5"), (TABLE * 0 - 1, "every cell")],
)
def test_a_bad_array_is_refused(table, message):
    with pytest.raises(CanonrepError, match=f"^table: .*{message}"):
        Config(table=table)


def test_a_subspace_needs_a_group_and_its_metrics_skip_what_is_left_out():
    with pytest.raises(CanonrepError, match="no group's table"):
        canonical_subspace(make_task(table=TABLE))
    subspace = canonical_subspace(make_task(table=TABLE, structure="add"))
    logits = 5 * np.eye(4)[TABLE]
    metrics = subspace.analyze(logits).metrics
    assert metrics["population_acc"] == 1 and metrics["population_loss"] == pytest.approx(np.log1p(3 * np.exp(-5)))
    logits[TABLE < 0] = [9, -4, 0, 1]
    assert subspace.analyze(logits).metrics == pytest.approx(metrics, nan_ok=True)


@pytest.mark.parametrize("split", ["random", "unordered"])
def test_a_fraction_is_of_the_pairs_that_have_a_label(split):
    config = Config(task="a/b", p=11, structure="add", frac=0.5, split=split)
    for seed in range(5):
        found = split_of(config, seed)
        assert found.train_mask.sum() == config.num_train and abs(config.num_train - 55) <= 1
        assert found.held_out.sum() == 110 - config.num_train and not (found.train_mask | found.held_out)[:, 0].any()


def test_an_unordered_split_keeps_twins_together():
    masks = [split_of(Config(p=31, frac=0.3, split="unordered"), seed).train_mask for seed in (0, 1)]
    assert all((x == x.T).all() and abs(x.mean() - 0.3) < 0.002 for x in masks) and (masks[0] != masks[1]).any()


def test_noise_corrupts_exactly_its_share_of_the_training_labels():
    clean, noisy = (split_of(Config(p=31, frac=0.5, label_noise=noise), 3) for noise in (0, "10%"))
    wrong = noisy.labels != clean.labels
    assert (noisy.train_mask == clean.train_mask).all() and wrong.sum() == wrong[clean.train_mask].sum() == 48
    assert noisy.labels.min() == 0 and noisy.labels.max() == 30


def test_a_mask_reads_alike_in_every_form(tmp_path):
    np.save(tmp_path / "flat.npy", MASK.reshape(-1).astype(np.float32))
    np.savez(tmp_path / "both.npz", train_mask=MASK, test_mask=~MASK)
    np.savetxt(tmp_path / "plain.txt", MASK, fmt="%d")
    np.savetxt(tmp_path / "floats.csv", MASK, delimiter=",")
    pd.DataFrame(MASK).to_csv(tmp_path / "labelled, v2.csv", sep=";", encoding="utf-8-sig")
    for given in (MASK, MASK.tolist(), *tmp_path.iterdir()):
        (cell,) = grid(p=7, train_mask=str(given) if hasattr(given, "name") else given)
        np.testing.assert_array_equal(split_of(Config(**cell).opened(), 0).train_mask, MASK, str(given))
    np.testing.assert_array_equal(split_of(Config(task="div", p=7, train_mask=MASK), 0).train_mask, MASK[1:, 1:])
    assert len(grid(train_mask=[MASK, ~MASK])) == 2


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK[:5], r"its shape is \(5, 7\), but the task's pairs need \(7, 7\)"),
        (MASK & False, "nothing to train on"),
        (MASK | True, "nothing held out"),
        ("missing.npy", "cannot read missing.npy"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(CanonrepError, match=f"^train_mask: .*{message}"):
        Config(p=7, train_mask=mask).opened()
