"""Trained models whose files do not say how to read them."""

import numpy as np
import pytest
from others_models import OPTIONS, lens_logits, lens_weights, memorizer, perfect_mlp
from sympy.combinatorics.named_groups import SymmetricGroup

from canonrep_jax import CanonrepError, Snapshot, make_task
from canonrep_jax.tasks.groups import answers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
read = Snapshot.from_transformer_lens
ADD, MASK = make_task("add", 7).labels, np.random.default_rng(0).random((7, 7)) < 0.7


def sympys_table(points):
    elements = list(SymmetricGroup(points).generate())
    index = {element: i for i, element in enumerate(elements)}
    return np.array([[index[a * b] for b in elements] for a in elements])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (OPTIONS["LNPre"] | OPTIONS["silu"], "the activation silu and the normalization layernorm"),
        (OPTIONS["RMSPre"], "the normalization rmsnorm"),
        (OPTIONS["alibi"], "alibi positions"),
        (OPTIONS["shortformer"], "shortformer positions"),
        (OPTIONS["parallel"], "attention and MLP in parallel"),
        (OPTIONS["bidirectional"], "bidirectional attention"),
        (OPTIONS["local"], r"the attention windows \(2, 0\)"),
    ],
    ids=range(7),
)
def test_an_option_that_leaves_no_array_is_found(config, words):
    weights = memorizer(ADD, MASK, sizes={"layers": 2}, **config)
    with pytest.warns(UserWarning, match=f"fits best with {words}"):
        snapshot = read(weights, p=7, train_mask=MASK)
    np.testing.assert_allclose(snapshot.logits(), lens_logits(weights, **config), atol=1e-2)


@pytest.mark.parametrize(
    ("task", "elements", "sequence", "sizes"),
    [
        ("div", range(6), ("a", 6, "b", 7), {"vocabulary": 9, "outputs": 6, "positions": 4}),
        ("add", range(2, 9), ("a", 1, "b", 0), {"vocabulary": 9, "outputs": 7, "positions": 4}),
        ("add", range(7), ("a", "b", 7), {"positions": 16}),
    ],
    ids=["a spare token", "the elements last", "spare positions"],
)
def test_its_tokens_are_found(task, elements, sequence, sizes):
    labels = make_task(task, 7).labels
    weights = memorizer(labels, np.ones(labels.shape, bool), elements, sequence, sizes, **OPTIONS["LNPre"])
    with pytest.warns(UserWarning, match=f"fits best with the tokens {','.join(map(str, sequence))} "):
        snapshot = read(weights, task, 7)
    np.testing.assert_array_equal(snapshot.logits().argmax(axis=-1), labels)


def test_the_usual_reading_stays_if_it_fits_or_if_none_does():
    weights = memorizer(ADD, MASK)
    np.testing.assert_allclose(read(weights, p=7, train_mask=MASK).logits(), lens_logits(weights), atol=1e-2)
    for seed in range(2):
        with pytest.warns(UserWarning, match="^No reading that was tried fits.*activation=, normalization=, tokens="):
            snapshot = read(lens_weights(seed=seed), p=7, train_mask=MASK)
        np.testing.assert_allclose(snapshot.logits(), lens_logits(lens_weights(seed=seed)), atol=1e-4)


def test_what_the_user_gives_is_not_searched():
    weights = memorizer(ADD, MASK, act_fn="silu")
    with pytest.warns(UserWarning):
        snapshot = read(weights, p=7, train_mask=MASK, activation="quadratic")
    assert snapshot._model.activation == "quadratic"


@pytest.mark.parametrize(
    ("table", "given", "message"),
    [
        (make_task("sub", 11).labels, {"p": 11}, "task: the model answers 100% of sub mod 11.*give task=sub p=11"),
        (make_task("add", 11).labels, {"p": 7}, "task: .*give task=add p=11"),
        (make_task("sub", 11).labels.T, {"task": "sub", "p": 11}, "tokens: .*swapped.*give tokens=b,a"),
        (make_task("D6").labels, {"task": "A4"}, "task: .*a table of dihedral:6 in some order"),
    ],
    ids=["task", "modulus", "operands", "group"],
)
def test_a_model_of_another_task_is_refused_unless_that_is_overruled(table, given, message):
    with pytest.raises(CanonrepError, match=f"^{message}.*check_layout=False"):
        read(perfect_mlp(table), **given)
    snapshot = read(perfect_mlp(table), **given, check_layout=False)
    assert (snapshot.logits().argmax(axis=-1) == snapshot.labels).mean() < 0.75


@pytest.mark.parametrize("wrong", [0, 0.1])
def test_a_group_in_sympys_order_is_measured_against_its_own_table(wrong):
    table, random = sympys_table(4), np.random.default_rng(0)
    mask = random.random(table.shape) < 0.5
    given = np.where(random.random(table.shape) < wrong, random.integers(24, size=table.shape), table)
    with pytest.warns(UserWarning, match="order of the model's elements differs.*symmetric:4.*table=FILE"):
        snapshot = read(perfect_mlp(given), "S4", train_mask=mask)
    np.testing.assert_array_equal(snapshot.labels, table)
    np.testing.assert_array_equal(snapshot.train_mask, mask)
    np.testing.assert_array_equal(snapshot.logits().argmax(axis=-1), given)


def test_the_order_is_found_though_the_reading_is_open_too():
    table = sympys_table(3)
    weights = memorizer(table, table >= 0, range(6), ("a", "b", 6), {"vocabulary": 7, "outputs": 6}, act_fn="silu")
    with pytest.warns(UserWarning, match="order of the model's elements differs.*fits best with the activation silu"):
        snapshot = read(weights, "S3")
    np.testing.assert_array_equal(snapshot.logits().argmax(axis=-1), snapshot.labels)


def test_s5_is_recognized_in_sympys_order_and_no_group_is_seen_in_random_answers():
    labels, table, random = make_task("S5").labels, sympys_table(5), np.random.default_rng(0)
    noisy = np.where(random.random(table.shape) < 0.1, random.integers(120, size=table.shape), table)
    np.testing.assert_array_equal(answers.other_group(noisy.__getitem__, labels), table)
    assert answers.is_reordered(table, labels)
    for n in (2, 3, 4, 6):
        cyclic = make_task("add", n).labels
        assert all(answers.other_group(x.__getitem__, cyclic) is None for x in random.integers(n, size=(100, n, n)))
