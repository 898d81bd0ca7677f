"""Words' labels, and which of them a seed trains on and is measured on."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from sympy.combinatorics import Permutation

from canonrep_jax import CanonrepError, Config, make_task
from canonrep_jax.canonical.seed_task import dataset_of, split_of
from canonrep_jax.config.settings import derived_defaults
from canonrep_jax.tasks.spec import elements_of


def dataset(seed=0, **settings):
    return dataset_of(Config(**{"samples": 200, "eval_samples": 100} | settings), seed)


def rows(tokens):
    return set(map(tuple, tokens.tolist()))


def held_out(data):
    return data.measured.tokens[data.measured.held_out]


def permutations(config):
    """SymPy applies the left factor first, and a group here the right one. Inverses turn the one into the other."""
    return [~Permutation([int(digit) - 1 for digit in name.strip("[]")]) for name in elements_of(config.spec)]


@pytest.mark.parametrize(("task", "operation"), [("add", operator.add), ("mul", operator.mul)])
@pytest.mark.parametrize("p", [12, 113])
def test_running_products_are_those_of_pythons_integers(task, operation, p):
    data = dataset(task=task, p=p, length=9, answers="all", test_lengths=40)
    residues = elements_of(Config(task=task, p=p).spec)
    for word, answers in zip(residues[data.tokens].tolist(), residues[data.labels].tolist(), strict=True):
        assert answers == [x % p for x in itertools.accumulate(word, operation)]
    (longer,) = data.tests[40].pieces()
    assert longer.shape == (100, 40)
    for word, answer in zip(residues[longer].tolist(), residues[data.tests[40].answers()], strict=True):
        assert answer == functools.reduce(operation, word) % p


@pytest.mark.parametrize(
    ("formula", "value", "n"),
    [
        ("a+b+c", lambda a, b, c: a + b + c, 11),
        ("x*y - z^2", lambda a, b, c: a * b - c**2, 11),
        ("3ab/c", lambda a, b, c: 3 * a * b * pow(c, -1, 11), 10),
        ("a/b + c*d", lambda a, b, c, d: a * pow(b, -1, 11) + c * d, 11),
        ("a if c is odd else b", lambda a, b, c: a if c % 2 else b, 11),
    ],
)
def test_a_formulas_labels_are_those_of_pythons_integers(formula, value, n):
    data, residues = dataset(task=formula, p=11), elements_of(Config(task=formula, p=11).spec)
    assert len(residues) == n
    for tokens, labels in ((data.tokens, data.labels), (data.measured.tokens, data.measured.labels)):
        assert residues[labels[:, 0]].tolist() == [value(*word) % 11 for word in residues[tokens].tolist()]


def test_products_and_words_in_a_group_are_those_of_sympys_permutations():
    elements, data = permutations(Config(task="A5")), dataset(task="A5", length=7, answers="all")
    for word, answers in zip(data.tokens, data.labels, strict=True):
        assert [elements[g] for g in answers] == list(itertools.accumulate((elements[g] for g in word), operator.mul))
    elements, data = permutations(Config(task="S4")), dataset(task="a*b*c^-1", group="S4")
    for (a, b, c), (answer,) in zip(data.tokens, data.labels, strict=True):
        assert elements[answer] == elements[a] * elements[b] * ~elements[c]


@pytest.mark.parametrize("task", ["add", "mul", "S4"])
def test_words_of_two_terms_have_the_tables_labels_and_split(task):
    data, split = dataset_of(Config(task=task, length=2), 3), split_of(Config(task=task), 3)
    a, b = data.measured.tokens.T
    assert len(rows(data.measured.tokens)) == split.labels.size
    np.testing.assert_array_equal(data.measured.last_labels, split.labels[a, b])
    np.testing.assert_array_equal(data.measured.trained, split.train_mask[a, b])


@pytest.mark.parametrize("sparse_share", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("p", "length", "samples"), [(2, 8, 200), (5, 4, 600), (7, 3, 100), (113, 6, 3000), (2, 99, 50)]
)
def test_the_inputs_are_distinct_and_none_that_is_held_out_is_trained_on(p, length, samples, sparse_share):
    data = dataset(p=p, length=length, samples=samples, sparse_share=sparse_share)
    assert len(rows(data.tokens)) == len(data.tokens) == samples
    assert len(rows(held_out(data))) == len(held_out(data)) == min(100, p**length - samples)
    assert not rows(data.tokens) & rows(held_out(data))
    assert rows(data.measured.tokens[data.measured.trained]) <= rows(data.tokens)


def test_a_seed_decides_the_sample_and_a_smaller_one_lies_within_a_larger():
    small, large, other = (dataset(seed, length=6, samples=n) for seed, n in ((0, 50), (0, 30_000), (1, 50)))
    np.testing.assert_array_equal(small.tokens, large.tokens[:50])
    assert rows(held_out(small)) == rows(held_out(large))
    assert not rows(small.tokens) & rows(other.tokens)


@pytest.mark.parametrize(("task", "identity"), [("add", 0), ("mul", 0), ("a+b+c+d", 0), ("dihedral:50", 0)])
def test_the_curriculum_has_every_number_of_identities_and_leaves_the_held_out_inputs_uniform(task, identity):
    length = None if "+" in task else 4
    data = dataset(task=task, length=length, samples=4000, sparse_share=0.25, eval_samples=4000)
    sizes, shares = data.curriculum
    levels = np.split((data.tokens == identity).sum(axis=1), np.cumsum(sizes)[:-1])
    assert [set(level) for level in levels[1:]] == [{1}, {2}, {3}]
    assert (sizes[0], sizes.sum()) == (3000, 4000)
    np.testing.assert_allclose(shares, [0.75, *[0.25 / 3] * 3], rtol=1e-6)
    for uniform in (data.tokens[:3000], held_out(data)):
        assert 0.005 < (uniform == identity).mean() < 0.015


def test_the_identity_is_the_groups_own_wherever_it_is_listed():
    data = dataset(table=(np.add.outer(range(7), range(7)) + 3) % 7, length=3, samples=40, sparse_share=1)
    assert (data.tokens == 4).any(axis=1).all()


def test_label_noise_is_only_on_training_inputs():
    clean, noisy = (dataset(length=4, answers="all", label_noise=noise, eval_samples=200) for noise in (0, 0.1))
    assert sorted((clean.labels != noisy.labels).sum(axis=1)) == [0] * 180 + [4] * 20
    wrong = noisy.measured.last_labels != noisy.measured.true_labels
    assert (wrong.sum(), wrong[noisy.measured.held_out].sum()) == (20, 0)


def test_a_twin_has_the_same_terms_in_another_order():
    data = dataset(p=11, length=3)
    seen = {tuple(sorted(word)) for word in data.tokens.tolist()}
    assert data.measured.twin_seen.tolist() == [tuple(sorted(word)) in seen for word in data.measured.tokens.tolist()]
    assert [dataset(task=task).measured.twin_seen for task in ("a+b-c", "a-b+c", "a*b+c")] == [None] * 3


def test_the_training_inputs_weigh_as_much_as_their_share_of_all_inputs():
    measured = dataset(p=11, length=4, samples=1000).measured
    assert measured.parts()[0].sum() / measured.parts().sum() == pytest.approx(1000 / 11**4)


@pytest.mark.parametrize(("name", "order"), [("S5", 2), ("A5", 1), ("A4", 3), ("dihedral:6", 4), ("cyclic:6", 6)])
def test_the_abelian_quotient_is_a_homomorphism_of_the_right_order(name, order):
    task = make_task(name)
    cosets = task.irreps.abelian_cosets
    assert len(set(cosets)) == order
    np.testing.assert_array_equal(cosets[task.labels], cosets[task.labels[np.ix_(cosets, cosets)]])
    np.testing.assert_array_equal(cosets[task.labels], cosets[task.labels.T])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"length": 513}, "length: 513 is over the limit of 512"),
        ({"length": 9, "samples": 10**7 + 1}, "samples: .* over the limit of 10000000"),
        ({"length": 512}, r"frac: 0.3 of 1.5e\+1051 inputs is over the limit .* --samples"),
        ({"length": 3, "p": 5, "samples": 126}, "samples: .* has 125 inputs, so 126 leaves nothing held out"),
        ({"task": "a/b+c", "p": 5, "samples": 100}, "samples: .* has 100 inputs"),
        ({"p": 5, "samples": 25}, "samples: .* has 25 pairs"),
        ({"task": "div", "length": 3}, "length: it needs a group's product"),
        ({"table": np.add.outer(range(7), range(7)) % 7, "structure": "mul", "length": 3}, "length: it needs a group"),
        ({"task": "a+b+c", "length": 2}, "length: it needs a group's product"),
        ({"length": 3, "test_lengths": "3,9"}, "test_lengths: 3 is not longer"),
        ({"length": 3, "test_lengths": "2e6"}, "test_lengths: .* is over the limit of 1,?000,?000"),
        ({"length": 3, "structure": "found"}, "structure: .* an answer at every position"),
        ({"length": 3, "backend": "torch"}, "backend: the PyTorch baseline needs a table of two operands"),
        ({"length": 3, "architecture": "gromov"}, "architecture: gromov needs a table of two operands"),
        ({"task": "a*b*e", "group": "S4"}, "task: e is an operand only if c is one too, at character 5"),
        ({"task": "a+b+z"}, "task: call the operands either"),
        ({"task": "a+b+c", "group": "S4"}, "task: a word in a group has only products"),
    ],
)
def test_bad_words_are_refused_at_once(settings, words):
    with pytest.raises(CanonrepError, match=words):
        Config(**settings)


def test_operands_may_stand_side_by_side():
    assert {Config(task=word, group="S4").task for word in ("abc", "xyz", "a b c")} == {"a*b*c"}


def test_words_of_two_terms_are_evaluated_as_seldom_as_their_table():
    table, of_words = (derived_defaults(Config(p=1009, length=length)) for length in (None, 2))
    assert of_words["eval_every"] == table["eval_every"] > 200


def test_a_fraction_counts_the_inputs_that_have_a_label():
    assert Config(task="a/b+c", p=11, frac=0.5).num_train == 11 * 10 * 11 / 2
    assert Config(p=4096, frac=0.75).num_train == 3 * 2**22  # a table is not bound by the limit on samples
    assert math.isclose(Config(task="a/b+c+d", p=101, samples=9).num_inputs, 100 * 101**3, rel_tol=2e-3)
    with pytest.raises(CanonrepError, match="needs a table of two operands"):
        make_task("a+b+c")
