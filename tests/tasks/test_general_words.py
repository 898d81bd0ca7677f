"""Mixed lengths, a few generators, several operations, fillers, arrays and separate test files."""

import functools
import operator
import tracemalloc

import numpy as np
import pytest
from helpers import ROOT, prepared
from sympy.combinatorics import Permutation, PermutationGroup

from canonrep_jax import CanonrepError, Config, grid
from canonrep_jax.canonical.seed_task import dataset_of
from canonrep_jax.tasks.examples import PAD
from canonrep_jax.tasks.spec import elements_of

FILES = ROOT / "tests/data/inputs/words"


def opened(**settings):
    return Config(**settings).opened()


def unpadded(tokens):
    return [tuple(term for term in word if term != PAD) for word in tokens.tolist()]


def write(path, pairs):
    rows = (",".join(" ".join(map(str, cell)) for cell in pair) for pair in pairs)
    path.write_text("\n".join(["input,target", *rows]))
    return path


def as_permutations(config):
    return [~Permutation([int(digit) - 1 for digit in name.strip("[]")]) for name in elements_of(config.spec)]


def test_long_words_have_sympys_product_and_differ_from_seed_to_seed():
    config = opened(task="S4", length=3, samples=50, eval_samples=3, test_lengths=1100)
    test = dataset_of(config, 0).tests[1100]
    words, elements = np.hstack(list(test.pieces())), as_permutations(config)
    assert words.shape == (3, 1100) and len(np.unique(words)) == 24
    products = [functools.reduce(operator.mul, [elements[term] for term in word]) for word in words]
    assert [elements[answer] for answer in test.answers()] == products
    assert not np.array_equal(next(dataset_of(config, 1).tests[1100].pieces()), words[:, :512])


def test_a_long_test_takes_no_memory_for_its_length():
    test = dataset_of(opened(p=7, length=3, samples=50, test_lengths=50_000), 0).tests[50_000]
    tracemalloc.start()
    answers = test.answers()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(answers) == 256 and peak < 256 * 50_000 * 2 / 5


@pytest.mark.parametrize("answers", ["last", "all"])
def test_mixed_lengths_hold_out_no_word_whose_answer_was_seen(answers):
    data = dataset_of(opened(p=5, length=6, min_length=2, answers=answers, samples=300, eval_samples=500), 0)
    trained, measured = unpadded(data.tokens), data.measured
    assert set(map(len, trained)) == {2, 3, 4, 5, 6} and len(set(trained)) == 300
    seen = {word[:end] for word in trained for end in range(1 if answers == "all" else len(word), len(word) + 1)}
    held_out = unpadded(measured.tokens[measured.held_out])
    assert len(set(held_out)) == 500 and not seen & set(held_out)
    assert data.labels[:, -1].tolist() == [sum(word) % 5 for word in trained]
    assert measured.subsets["length_4"].tolist() == [len(word) == 4 for word in unpadded(measured.tokens)]


def test_a_noisy_short_word_has_one_last_answer():
    data = dataset_of(opened(p=5, length=6, min_length=2, answers="all", samples=300, label_noise=0.5), 0)
    ends = np.array([len(word) - 1 for word in unpadded(data.tokens)])
    np.testing.assert_array_equal(data.labels[np.arange(300), ends], data.labels[:, -1])


@pytest.mark.parametrize("count", [2, 8])
def test_generators_generate_the_group_and_are_the_only_terms(count):
    config = opened(task="S5", generators=count, length=12, samples=200, test_lengths="20,600")
    data = dataset_of(config, 3)
    terms = np.unique(data.tokens)
    assert len(terms) == count and PermutationGroup([as_permutations(config)[x] for x in terms]).order() == 120
    for tokens in (dataset_of(config, 4).tokens, next(data.tests[20].pieces()), next(data.tests[600].pieces())):
        np.testing.assert_array_equal(np.unique(tokens), terms)


@pytest.mark.parametrize("terms", ["213,231", "[231], [213]", "2,3", [3, 2]])
def test_terms_go_by_name_or_by_index(terms):
    (condition,) = grid(task="S3", terms=terms, length=5)
    assert np.unique(dataset_of(opened(**condition), 0).tokens).tolist() == [2, 3]


def test_several_operations_are_one_task_with_a_token_each():
    config = opened(p=7, operations="add,div,(a-b)^2", frac=0.5)
    assert (config.form.vocabulary, config.num_inputs) == (10, 49 + 42 + 49)
    measured = dataset_of(config, 0).measured
    functions = {7: operator.add, 8: lambda a, b: a * pow(b, -1, 7), 9: lambda a, b: (a - b) ** 2}
    assert measured.last_labels.tolist() == [functions[op](a, b) % 7 for a, op, b in measured.tokens.tolist()]
    assert [each.sum() for each in measured.subsets.values()] == [49, 42, 49]
    in_a_group = dataset_of(opened(task="S3", operations="mul,div", frac=0.5), 0).measured
    a, op, b = in_a_group.tokens.T
    assert list(in_a_group.subsets) == ["operation_mul", "operation_div"]
    assert (in_a_group.last_labels[(a == b) & (op == 7)] == 0).all()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"length": 4, "min_length": 4}, "min_length: 4 is not shorter"),
        ({"min_length": 2}, "min_length: has no effect with a task that is given no length"),
        ({"length": 4, "min_length": 2, "sparse_share": 0.5}, "sparse_share: has no effect with mixed lengths"),
        ({"length": 4, "generators": 3, "sparse_share": 0.5}, "sparse_share: has no effect with generators"),
        ({"length": 4, "generators": 7}, "generators: add mod 7 has only 6 elements besides the identity"),
        ({"task": "Z2*Z2*Z2", "p": None, "length": 4, "generators": 2}, "generators: no 2 elements were found"),
        ({"length": 4, "terms": "1,9"}, "terms: 9 is no element of add mod 7, whose elements are 0 to 6"),
        ({"length": 4, "terms": "2"}, "terms: name two or more elements; --generators takes a number"),
        ({"operations": "add"}, "operations: name two or more"),
        ({"operations": "add,S5"}, "operations: symmetric:5 is not one of"),
        ({"operations": "add,sub", "length": 4}, "length: has no effect with several operations"),
        ({"operations": "add,sub", "structure": "found"}, "structure: the search takes no operators"),
        ({"task": "S3", "p": None, "operations": "add,mul"}, "operations: .*only products"),
        ({"frac": 1}, "frac: 1.0 of 49 pairs leaves nothing held out"),
    ],
)
def test_words_that_cannot_be_made_are_refused(settings, problem):
    with pytest.raises(CanonrepError, match=problem):
        prepared(Config(**{"p": 7} | settings))


def test_a_file_of_mixed_lengths_keeps_every_row():
    config = opened(data=FILES / "mixed_lengths.csv", frac=0.5)
    measured = dataset_of(config, 0).measured
    symbols = config.data.rows.symbols
    read = {
        f"{' '.join(symbols[list(word)])},{symbols[label]}"
        for word, label in zip(unpadded(measured.tokens), measured.last_labels, strict=True)
    }
    assert read == set((FILES / "mixed_lengths.csv").read_text().splitlines()[1:])
    assert list(measured.subsets) == [f"length_{length}" for length in range(2, 9)]


def test_a_filler_is_a_token_after_the_groups_elements():
    config = opened(data=FILES / "filler_token.csv", group="S3")
    assert (config.form.classes, config.form.vocabulary) == (6, 7) and prepared(config).config.modes
    assert (dataset_of(config, 0).tokens[:, 1::2] == 6).all()


@pytest.mark.parametrize("structure", [None, "add"])
def test_equations_with_several_operators_have_a_subset_for_each(structure):
    config = opened(data=FILES / "three_operations.txt", structure=structure, frac=0.5)
    measured = dataset_of(config, 0).measured
    assert config.form[:3] == (7, 10, 3) and len(measured.tokens) == 70
    a, _, b = measured.tokens.T
    for name, undone in (("add", measured.last_labels - b), ("sub", measured.last_labels + b)):
        members = measured.subsets[f"operation_{name}"]
        assert members.any() and (undone % 7 == a)[members].all()
    assert (measured.last_labels * b % 7 == a)[measured.subsets["operation_div"]].all()


def test_arrays_are_the_same_task_as_their_csv(tmp_path):
    with np.load(FILES / "arrays.npz") as file:
        arrays = dict(file)
    config = opened(data=FILES / "arrays.npz")
    data = dataset_of(config, 0)
    np.testing.assert_array_equal(data.labels, data.tokens.cumsum(axis=1) % 5)
    csv = write(tmp_path / "sums.csv", zip(arrays["inputs"], arrays["targets"], strict=True))
    as_lists = {name: x.astype(float).tolist() for name, x in arrays.items()}
    assert {opened(data=each).task for each in (csv, arrays, as_lists)} == {config.task}


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (FILES / "tab_separated.txt", "line 1: the target has 2 symbols, but it needs one, or one for each"),
        ({"x": [[1, 2]], "y": [1]}, "it needs the arrays inputs and targets, and has x, y"),
        ({"inputs": [[1, 2]], "targets": [1, 2]}, "it has 1 inputs, but 2 targets"),
        ({"inputs": np.zeros((2, 2, 2)), "targets": [1, 2]}, "no further axis"),
        (([[1, 2]], [1]), "give a file, or arrays as"),
    ],
)
def test_data_in_another_form_is_refused_for_that(data, problem):
    with pytest.raises(CanonrepError, match=f"^data: .*{problem}"):
        opened(data=data)


def test_a_test_word_that_was_trained_on_is_not_held_out(tmp_path):
    words = [(a, b, c) for a in range(3) for b in range(3) for c in range(3)]
    train = write(tmp_path / "train.csv", [(word, np.cumsum(word) % 3) for word in words])
    pairs = [(a, b) for a in range(3) for b in range(3)]
    test = write(tmp_path / "test.csv", [(word, [sum(word) % 3]) for word in (*pairs, *words, (2,) * 70_000)])
    data = dataset_of(opened(data=train, test_data=test, samples=5), 0)
    trained = set(unpadded(data.tokens))
    tested = {length: set(unpadded(np.hstack(list(each.pieces())))) for length, each in data.tests.items()}
    assert tested[3] == set(words) - trained
    assert tested[2] == set(pairs) - {word[:2] for word in trained}
    assert tested[70_000] == {(2,) * 70_000} and data.tests[70_000].answers().tolist() == [140_000 % 3]


def test_with_all_rows_trained_on_the_test_file_is_what_is_held_out(tmp_path):
    train = write(tmp_path / "train.csv", [((a, b), [a ^ b]) for a in range(4) for b in range(4) if a != b])
    test = write(tmp_path / "test.csv", [((0, 1), [1]), ((2, 2), [0]), ((3, 3), [0]), ((1, 2, 3), [0])])
    with pytest.raises(CanonrepError, match="unknown symbol '0', which is in no target of train"):
        opened(data=train, test_data=test, frac=1)
    train.write_text(f"{train.read_text()}\n0 0,0")
    data = dataset_of(opened(data=train, test_data=test, frac=1), 0)
    held_out = data.measured.held_out
    assert len(data.tokens) == 13 and set(unpadded(data.measured.tokens[held_out])) == {(2, 2), (3, 3)}
    assert data.measured.last_labels[held_out].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("settings", "row", "problem"),
    [
        ({}, "0 7 1,0", "test_data: test.csv: line 3, position 2 of the input is the unknown symbol '7'"),
        ({}, "0 1 3,0", "line 3, position 3 of the input is the unknown symbol '3'"),  # a class, but in no input
        ({"group": "S3"}, "0 1 3,0", "line 3, position 3 of the input is the unknown symbol '3'"),
        ({}, "0 1 1,x", "line 3, position 1 of the target is the unknown symbol 'x'"),
        ({"frac": 1}, "0 1 1,0", "frac: nothing is held out, and test.csv has only other lengths"),
        ({"lam": 0}, "0 1 1,0", "test_data: learned positions fit only the training length, and not 8 terms"),
        ({"data": None, "task": "S3", "length": 4, "test_lengths": 8}, "0 1 1,0", "test.csv has words of 8 terms"),
        ({"data": None, "task": "S3", "length": 4}, "0 6 1,0", "line 3, position 2 of the input is the unknown"),
        ({"data": None, "task": "S3"}, "0 1 1,0", "test_data: has no effect with a table of pairs"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(settings, row, problem, tmp_path):
    (tmp_path / "test.csv").write_text(f"input,target\n0 0 0 0 0 0 0 0,0\n{row}\n")
    with pytest.raises(CanonrepError, match=problem):
        prepared(Config(**{"data": FILES / "swaps_short.csv", "test_data": tmp_path / "test.csv"} | settings))
