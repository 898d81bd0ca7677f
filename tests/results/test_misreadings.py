"""Trained models whose files do not say how to read them."""

import re

import numpy as np
import pytest
import torch
from helpers import ROOT
from others_models import OPTIONS, lens_logits, lens_weights, memorizer, perfect_mlp, random_weights
from sympy.combinatorics.named_groups import SymmetricGroup

from canonrep_jax import CanonrepError, Snapshot, load, make_task
from canonrep_jax.circuits.dissection import dissect
from canonrep_jax.tasks import hidden_group

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*It is assumed")]
FILES = ROOT / "tests/data/inputs/weights"
read = Snapshot.from_transformer_lens
ADD, MASK = make_task("add", 7).labels, np.random.default_rng(0).random((7, 7)) < 0.7


def sympys_table(points):
    elements = list(SymmetricGroup(points).generate())
    index = {element: i for i, element in enumerate(elements)}
    return np.array([[index[a * b] for b in elements] for a in elements])


@pytest.mark.parametrize("option", ["LNPre", "RMSPre", "silu", "alibi", "shortformer", "parallel", "bidirectional"])
def test_an_option_that_leaves_no_array_is_told_and_never_found(option):
    weights = memorizer(ADD, MASK, sizes={"layers": 2}, **OPTIONS[option])
    expected = lens_logits(weights, **OPTIONS[option])
    np.testing.assert_allclose(
        read(weights, p=7, train_mask=MASK, config=OPTIONS[option]).logits(), expected, atol=1e-2
    )
    try:
        untold = read(weights, p=7, train_mask=MASK)
    except CanonrepError as refusal:
        assert re.search("activation|normalization=", str(refusal))
    else:
        assert dissect(untold).state == "unsolved"


@pytest.mark.parametrize(
    ("task", "elements", "sequence", "sizes", "tokens"),
    [
        ("div", range(6), ("a", 6, "b", 7), {"vocabulary": 9, "outputs": 6, "positions": 4}, "a,6,b,7"),
        ("add", range(2, 9), ("a", 0, "b", 1), {"vocabulary": 9, "outputs": 7, "positions": 4}, "a+2,0,b+2,1"),
        ("add", range(7), ("a", "b", 7), {"positions": 16}, "a,b,7"),
    ],
    ids=["a spare token", "the elements last", "spare positions"],
)
def test_other_tokens_are_refused_with_the_argument_that_reads_them(task, elements, sequence, sizes, tokens):
    labels = make_task(task, 7).labels
    weights = memorizer(labels, np.ones(labels.shape, bool), elements, sequence, sizes)
    with pytest.raises(CanonrepError, match=re.escape(tokens)):
        read(weights, task, 7)
    np.testing.assert_array_equal(read(weights, task, 7, tokens=tokens).logits().argmax(axis=-1), labels)


def test_what_is_assumed_is_said_and_so_is_a_model_at_chance():
    weights = memorizer(ADD, MASK)
    with pytest.warns(
        UserWarning, match="^It is assumed to have activation=relu and normalization=none and tokens=a,b,7.$"
    ):
        np.testing.assert_allclose(read(weights, p=7, train_mask=MASK).logits(), lens_logits(weights), atol=1e-2)
    with pytest.warns(UserWarning, match="no better than chance.*activation=, normalization=, tokens="):
        snapshot = read(lens_weights(), p=7, train_mask=MASK)
    np.testing.assert_allclose(snapshot.logits(), lens_logits(lens_weights()), atol=1e-4)


def memorizing_mlp(seed, activation):
    mask = torch.rand(13, 13, generator=torch.Generator().manual_seed(seed)) < 0.4
    weights = random_weights({"W_x": (13, 16), "W_y": (13, 16), "W": (32, 64), "W_U": (64, 13)}, seed)
    left, right, hidden, readout = (w.mul_(0.5).requires_grad_() for w in weights.values())
    optimizer, (a, b) = torch.optim.AdamW(weights.values(), 0.01, weight_decay=0.1), mask.nonzero().T
    for _ in range(150):
        optimizer.zero_grad()
        logits = activation(torch.cat([left[a], right[b]], dim=1) @ hidden) @ readout
        torch.nn.functional.cross_entropy(logits, (a + b) % 13).backward()
        optimizer.step()
    return weights | {"train_mask": mask}


@pytest.mark.parametrize("seed", range(9))
def test_a_relu_mlp_that_has_only_memorized_stays_relu_and_a_gelu_one_is_refused(seed):
    assert read(memorizing_mlp(seed, torch.relu), p=13)._model.activation == "relu"
    with pytest.raises(CanonrepError, match=r"^activation: its loss is"):
        read(memorizing_mlp(seed, torch.nn.functional.gelu), p=13)


def test_a_model_that_half_fits_its_training_pairs_needs_its_reading_told():
    table = np.where(np.indices((11, 11)).sum(axis=0) % 3, make_task("add", 11).labels, 0)
    options = {"p": 11, "train_mask": np.tile(np.arange(11) < 6, (11, 1))}
    with pytest.raises(CanonrepError, match=r"only \d+% of its training pairs; give activation="):
        read(perfect_mlp(table), **options)
    np.testing.assert_array_equal(read(perfect_mlp(table), **options, activation="relu").logits().argmax(-1), table)


@pytest.mark.parametrize(
    ("table", "given", "message"),
    [
        (make_task("sub", 11).labels, {"p": 11}, "but 100% with task=sub p=11"),
        (make_task("add", 11).labels, {"p": 7}, "but 100% with task=add p=11"),
        (make_task("sub", 11).labels.T, {"task": "sub", "p": 11}, "but 100% with tokens=b,a"),
        (make_task("D6").labels, {"task": "A4"}, "a table of dihedral:6 in some order"),
    ],
    ids=["task", "modulus", "operands", "group"],
)
def test_a_model_of_another_task_is_refused_unless_that_is_overruled(table, given, message):
    with pytest.raises(CanonrepError, match=f"{message}.*check_layout=False"):
        read(perfect_mlp(table), **given)
    snapshot = read(perfect_mlp(table), **given, check_layout=False)
    assert (snapshot.logits().argmax(axis=-1) == snapshot.labels).mean() < 0.75


@pytest.mark.parametrize("wrong", [0, 0.1])
def test_a_group_in_sympys_order_is_refused_with_the_table_that_its_answers_imply(wrong):
    table, random = sympys_table(4), np.random.default_rng(0)
    mask = random.random(table.shape) < 0.5
    given = np.where(random.random(table.shape) < wrong, random.integers(24, size=table.shape), table)
    with pytest.raises(CanonrepError, match=r"order of the elements differs.*table=FILE") as refusal:
        read(perfect_mlp(given), "S4", train_mask=mask)
    np.testing.assert_array_equal(refusal.value.table, table)


def test_indices_of_shuffled_rows_and_a_causal_mask_are_no_split():
    with pytest.warns(UserWarning, match="own split is not used.*another order"):
        assert read(FILES / "indices_of_shuffled_rows.npz", p=7).train_mask is None
    assert read(FILES / "unrelated_mask.pt", p=7).train_mask is None


def test_an_unknown_option_and_timings_in_the_place_of_steps_are_refused():
    with pytest.raises(CanonrepError, match="attn_coeff"):
        read(FILES / "summed_attention.safetensors", p=7, config=FILES / "summed_attention.json")
    with pytest.raises(CanonrepError, match="do not each have a step"):
        read(FILES / "unrelated_numbers.pt", p=7)


def test_b_may_have_a_vocabulary_of_its_own(tmp_path):
    with pytest.raises(CanonrepError, match=r"100% with tokens=a,b\+7;"):
        read(FILES / "two_vocabularies.safetensors", p=7)
    read(FILES / "two_vocabularies.safetensors", p=7, tokens="a,b+7").save(tmp_path / "saved.safetensors")
    np.testing.assert_array_equal(load(tmp_path / "saved.safetensors").logits().argmax(axis=-1), ADD)


def test_the_grokking_demos_file_and_a_config_object_need_no_other_argument():
    last = read(FILES / "history_in_one_file.pth", p=7)
    assert [each.step for each in last.earlier] == [100, 200] and last.train_mask.sum() == 20
    assert read(FILES / "with_config_object.pth", p=7).logits().shape == (7, 7, 7)


@pytest.mark.parametrize(
    ("name", "more"),
    [("gelu", {}), ("folded_ln", {"normalization": "layernorm"}), ("spare_token", {"tokens": "a,12,b,13"})],
)
def test_a_trained_transformer_is_refused_for_what_it_has_to_be_told(name, more):
    given = {"weights": FILES / f"div13_{name}.npz", "task": "div", "p": 13, "train_mask": FILES / "div13_mask.npy"}
    with pytest.raises(CanonrepError, match=min(more, default="activation")):
        read(**given)
    snapshot = read(**given, **more, activation="gelu_tanh")
    right = snapshot.logits().argmax(axis=-1) == snapshot.labels
    assert right[snapshot.train_mask].all() and round(right.mean(), 2) == 0.83


def test_s5_is_recognized_in_sympys_order_and_no_group_is_seen_in_random_answers():
    labels, table, random = make_task("S5").labels, sympys_table(5), np.random.default_rng(0)
    noisy = np.where(random.random(table.shape) < 0.1, random.integers(120, size=table.shape), table)
    np.testing.assert_array_equal(hidden_group.other_group(noisy.__getitem__, labels), table)
    assert hidden_group.is_reordered(table, labels)
    for n in (2, 3, 4, 6):
        cyclic = make_task("add", n).labels
        assert all(
            hidden_group.other_group(x.__getitem__, cyclic) is None for x in random.integers(n, size=(100, n, n))
        )
