"""What a run reports is what its snapshot gives on the user's own rows, whatever the source of the data."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import MODEL, ROOT

from canonrep_jax import CanonrepError, Config, circuits, make_task, train

FILES = ROOT / "tests/data/inputs/words"
QUICK = {"num_seeds": 1, "steps": 30, "batch_size": 32, "lr": 0.02, "warmup_steps": 0, "deterministic": True}


def trained(out, **settings):
    result = train(Config(**MODEL | QUICK | settings, out=out), verbose=False)
    return result.snapshot(42), result.metrics.iloc[-1]


def assert_reported(row, right, is_trained):
    assert 0 < right.mean() < 1
    assert [row.train_acc, row.val_acc] == pytest.approx([right[is_trained].mean(), right[~is_trained].mean()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("coin_flips.csv", {"lam": 0}),
        ("primed_moves.csv", {"lam": 0}),
        ("digit_sums_mod7.csv", {"structure": "add", "modes": [1]}),
        ("renamed_steps.csv", {"structure": "found", "delta": 1}),
        ("products.csv", {"group": "S3"}),
    ],
)
def test_a_file_of_words(name, settings, tmp_path):
    group, words = make_task("S3"), np.array(list(itertools.product(range(6), repeat=3)))
    products = group.elements[group.labels[group.labels[words[:, 0], words[:, 1]], words[:, 2]]]
    pd.DataFrame({"input": map(" ".join, group.elements[words]), "target": products}).to_csv(tmp_path / "products.csv")
    file = tmp_path / name if name == "products.csv" else FILES / name

    snapshot, row = trained(tmp_path / "run", data=file, frac=0.7, **settings)
    rows = pd.read_csv(file, dtype=str).drop_duplicates("input")
    tokens = snapshot.encode(rows.input)
    logits = snapshot.logits(tokens).reshape(len(rows), -1, len(snapshot.classes))[:, -1]
    right = snapshot.classes.astype(str)[logits.argmax(axis=-1)] == [cell.split()[-1] for cell in rows.target]
    training = set(map(tuple, snapshot.tokens[snapshot.train_mask].tolist()))
    assert_reported(row, right, np.array([tuple(word) in training for word in tokens.tolist()]))
    if name == "renamed_steps.csv":  # its symbols are their own tokens
        np.testing.assert_array_equal(tokens, [list(map(int, cell.split())) for cell in rows.input])
    with pytest.raises(CanonrepError, match="words: 'Q' is in no input"):
        snapshot.encode(["Q Q"])


@pytest.mark.parametrize("settings", [{"lam": 0}, {"structure": "found", "delta": 1}], ids=["no group", "renamed"])
def test_a_table(settings, tmp_path):
    rows, columns, answers = (np.random.default_rng(i).permutation(13) for i in range(3))
    table = answers[(rows[:, None] + columns[None]) % 13]
    pd.DataFrame(table).to_csv(tmp_path / "table.csv")
    snapshot, row = trained(tmp_path / "run", table=tmp_path / "table.csv", frac=0.7, dtype="float32", **settings)
    tokens = np.array([[[a, 13, b, 14] for b in range(13)] for a in range(13)])
    for logits in (snapshot.logits(tokens), jax.jit(snapshot.apply)(snapshot.params, tokens)):
        assert_reported(row, np.asarray(logits).argmax(axis=-1) == table, snapshot.train_mask)
    if "structure" in settings:
        assert snapshot._of.task.tokens is not None
        assert circuits.analyze(snapshot).metrics["train_acc"] == pytest.approx(row.train_acc)


def test_a_formula_with_a_mask(tmp_path):
    mask = np.random.default_rng(0).random((7, 7)) < 0.5
    snapshot, row = trained(tmp_path, task="a^2+b", p=7, lam=0, train_mask=np.argwhere(mask))
    a, b = np.indices((7, 7))
    assert_reported(row, snapshot.logits().argmax(axis=-1) == (a * a + b) % 7, mask)


def test_generated_words_in_bfloat16(tmp_path):
    """With more than four terms, attention is by matrices."""
    snapshot, row = trained(tmp_path, p=3, length=5, frac=0.5, lam=0, num_layers=2, dtype="bfloat16")
    words = np.array(list(itertools.product(range(3), repeat=5)))
    training = set(map(tuple, snapshot.tokens[snapshot.train_mask].tolist()))
    right = snapshot.logits(words).argmax(axis=-1) == words.sum(axis=1) % 3
    assert_reported(row, right, np.array([tuple(word) in training for word in words.tolist()]))


class Overflowing(nn.Module):
    """Its logits are not finite at one position, counted from the end if it is negative."""

    position: int
    value: float

    @nn.compact
    def __call__(self, tokens, train):
        logits = nn.Dense(3)(nn.Embed(3, 4)(tokens))
        is_spoiled = not train and self.position < tokens.shape[1]
        return logits.at[:, self.position, 1].set(self.value) if is_spoiled else logits


@pytest.mark.slow
@pytest.mark.parametrize("value", [jnp.nan, jnp.inf, -jnp.inf])
def test_logits_that_are_not_finite_give_no_accuracy(value, tmp_path):
    settings = (
        {"p": 3, "length": 4, "answers": "all", "test_lengths": [6], "frac": 0.5, "lam": 0} | QUICK | {"steps": 0}
    )
    longer, early, last = (
        train(Config(**settings, out=tmp_path / str(place)), model=Overflowing(place, value)) for place in (5, 1, -1)
    )
    assert longer.metrics.val_acc_length_6.isna().all() and longer.metrics.val_acc.notna().all()
    assert np.isnan(early.spectrum["val_acc_by_position"][0, 0]).tolist() == [False, True, False, False]
    assert last.metrics.drop(columns=["seed", "step", "diverged"]).isna().all(axis=None)
