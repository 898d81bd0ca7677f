"""A user's own sequences, as people save them, and the words that they become."""

import functools
import itertools
import operator

import numpy as np
import pytest
from helpers import ROOT, prepared
from sympy.combinatorics import Permutation

from canonrep_jax import CanonrepError, Config
from canonrep_jax.canonical.seed_task import dataset_of
from canonrep_jax.config.presets import PRESETS
from canonrep_jax.tasks import data_file

WORDS = [[9, 10, 2], [2, 2, 9], [10, 9, 9], [2, 10, 10]]
TARGETS = [10, 2, 9, 2]


def spaced(symbols):
    return " ".join(map(str, symbols))


def lines(row="{},{}", word=spaced):
    return "".join(row.format(word(each), target) + "\n" for each, target in zip(WORDS, TARGETS, strict=True))


PLAIN = "input,target\n" + lines()


@pytest.fixture
def opened(tmp_path):
    def open_text(text, encoding="utf-8", **settings):
        (tmp_path / "words.csv").write_bytes(text.encode(encoding))
        return Config(data=tmp_path / "words.csv", **{"frac": 0.5} | settings).opened()

    return open_text


def as_text(pairs):
    return "input,target\n" + "".join(f"{spaced(word)},{spaced(target)}\n" for word, target in pairs)


def listed(config):
    """Each row in tokens."""
    tokens = np.concatenate(list(config.words.uniform(np.random.RandomState(0))))
    return dict(zip(map(tuple, tokens.tolist()), config.words.labels(tokens).tolist(), strict=True))


FORMS = {
    "other columns": "seed,Target ,note, INPUT\n" + lines('7,{1},"a, ""b""\nc",{0}'),
    "an index": ",input,target\n" + lines("0,{},{}"),
    "semicolons": "sep=;\ninput;target\n" + lines("{};{},00"),
    "tabs": "inputs\ttargets\n" + lines("{}\t{}"),
    "a title and empty rows": "My words, with inputs\n\ninput,target,,\n,,,\n" + lines("{},{},,\n"),
    "windows": PLAIN.replace("\n", "\r\r\n"),
    "an old mac": PLAIN.replace("\n", "\r").rstrip(),
    "floats and spaces": '"input", "target"\n' + lines('" {} ", {}.0', lambda word: " \xa0".join(map(str, word))),
    "lists": "input,target\n" + lines('"{}",[{}]', str),
    "lists of text": "input,target\n" + lines('"{}",{}', lambda word: str(list(map(str, word)))),
    "arrays of floats": "input,target\n" + lines("{},{}", lambda word: str(np.array(word, float))),
    "tuples": "input,target\n" + lines('"{}",{}', lambda word: str(tuple(word))),
    "arrays": "input,target\n" + lines("{},{}", lambda word: str(np.array(word))),
    "lists of NumPy's numbers": "input,target\n" + lines('"{}",{}', lambda word: str(list(np.array(word)))),
    "two files joined": PLAIN + PLAIN,
    "another order": "input,target\n" + "\n".join(reversed(lines().splitlines())),
}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [*((text, "utf-8") for text in FORMS.values()), (PLAIN, "utf-8-sig"), (PLAIN, "utf-16")],
    ids=[*FORMS, "a byte order mark", "utf-16"],
)
def test_every_form_gives_the_same_rows_and_the_same_task(text, encoding, opened):
    config = opened(text, encoding)
    assert listed(config) == {(1, 2, 0): [2], (0, 0, 1): [0], (2, 1, 1): [1], (0, 2, 2): [0]}
    assert config.data.rows.symbols.tolist() == ["2", "9", "10"] and config.task == opened(PLAIN).task
    assert str(config.data) == config.spec.title == "words.csv"


def test_another_target_is_another_task(opened):
    assert opened(PLAIN).task != opened(PLAIN.replace("9 9,9", "9 9,2")).task


def test_symbols_of_the_inputs_alone_are_tokens_after_the_classes(opened):
    config = opened("input,target\n[ ( ) ],yes\n( ] no ),no\n")
    assert (config.form.classes, config.form.vocabulary, config.form.length, config.form.answers) == (2, 6, 4, 1)
    assert listed(config) == {(4, 2, 3, 5): [1], (2, 5, 0, 3): [0]}


def test_more_symbols_than_a_byte_holds_keep_their_labels(opened):
    words = np.random.RandomState(0).randint(300, size=(3000, 3))
    config = opened(as_text((word, np.cumsum(word) % 300) for word in words), structure="add")
    rows = listed(config)
    assert rows.keys() == set(map(tuple, words.tolist())) and config.p == 300
    assert all(labels == [total % 300 for total in itertools.accumulate(word)] for word, labels in rows.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "2 9,2\n", "line 6: the input ends at position 2, but that of line 2 at 3"),
        (PLAIN + "\n2 9 9,2 2\n", "line 7: the target has 2 symbols, but it needs one, or one for each"),
        (PLAIN + "\n2 9 9,2 2 9\n", "line 7: the target ends at position 3, but that of line 2 at 1"),
        (PLAIN + "2 9 9,\n", "line 6: the target is empty"),
        (PLAIN + "2 9 9\n", "line 6: the target is empty"),
        ("input,target\n ,2\n", "line 2: the input is empty"),
        (PLAIN + "2 9 9,NaN\n", "line 6: the target has 'NaN', which stands for a missing value"),
        (PLAIN + "2 2 9.0,9\n", "lines 3 and 6 have the same input, but different targets"),
        (PLAIN + "2,9,9,2\n", "line 6 has 4 cells, but the header has 2"),
        (PLAIN + '"2, 9, 9",2\n', "line 6: the input has '2,', which is no symbol; put spaces"),
        ("input,target,note\n" + lines('{},{},"a'), "line 2 is no row of a CSV"),
        ("input,target\n1 2 3,1 2\n", "line 2: the target has 2 symbols, but it needs one, or one for each"),
        ("input,target\n123,1\n", "line 2: the input is a single symbol"),
        ("input,target\n" + "1 " * 513 + ",1\n", "line 2: the input has 513 symbols, over the limit of 512"),
        (as_text(([i, i], [0]) for i in range(20_000)), "line 16386: the inputs are over the limit of 16,384"),
        (as_text(([i, i], [i]) for i in range(5000)), "its targets need from 2 to 4,096 distinct symbols, not 5,000"),
        ("input,target\n1 2,1\n2 1,1\n", "its targets need from 2 to 4,096 distinct symbols, not 1"),
        ("input,target,target\n", "line 1 names the column input or target twice"),
        (PLAIN + "2 9 9,-100\n9 9 9,-100\n", "line 6: the target has '-100', which stands for a missing value"),
        (PLAIN + "2 9 9,?\n9 9 9,?\n", "line 6: the target has '\\?', which stands for a missing value"),
        (PLAIN + "2 99 9,2\n", "line 6: the input has '99', which occurs nowhere else"),
        ("input,target\n", "it has no rows"),
        (lines(), "it needs a header that names the columns input and target"),
        ("x" * 200_000, "it needs a header"),
        ("PK\0\0", "it is not text"),
    ],
    ids=range(25),
)
def test_a_bad_file_is_refused_with_the_place(text, message, opened):
    with pytest.raises(CanonrepError, match=f"^data: .*words.csv: {message}"):
        opened(text)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_SAMPLES", 10, "limit of 10 rows"), ("MAX_BYTES", 10, "GiB"), ("MEMORY_PER_BYTE", 2**50, "this machine")],
)
def test_a_file_that_is_too_large_is_refused_before_its_rows_are_read(limit, value, message, opened, monkeypatch):
    monkeypatch.setattr(data_file, limit, value)
    with pytest.raises(CanonrepError, match=message):
        opened(PLAIN + "ragged,\n" * 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"structure": "add", "p": 10}, "line 2, position 2 of the input is the unknown symbol '10'.* 0 to 9"),
        ({"structure": "mul", "p": 15}, "line 2, position 1 of the input is the unknown symbol '9'; the units mod 15"),
        ({"group": "S3"}, "line 2, position 1 of the input is the unknown symbol '9'"),
        ({"group": "S4"}, "group: most targets of words.csv are not the products.*--structure=found"),
        ({"group": "S4", "structure": "add"}, "structure: has no effect with symmetric:4"),
        ({"p": 11}, "p: has no effect with words.csv"),
        ({"task": "mul"}, "data: is a task of its own"),
        ({"table": [[0, 1], [1, 0]]}, "data: is a task of its own"),
        ({"samples": 4}, "samples: words.csv has 4 inputs, so 4 leaves nothing held out"),
        ({"structure": "found"}, "needs an answer at every position"),
        ({"modes": 1}, "words.csv is given none; name it as in --group=S5"),
        ({"backend": "torch"}, "needs a table of two operands"),
    ],
)
def test_settings_that_do_not_fit_the_file_are_refused(settings, message, opened):
    with pytest.raises(CanonrepError, match=message):
        opened(PLAIN, **settings)


@pytest.mark.parametrize("given", [{"length": 3}, {"answers": "all"}, {"sparse_share": 0.5}, {"test_lengths": 8}])
def test_the_settings_of_generated_words_have_no_effect(given, opened):
    with pytest.raises(CanonrepError, match=f"{min(given)}: has no effect with data"):
        prepared(opened(PLAIN, **given))


def test_residues_have_the_modulus_that_is_given_or_else_the_least_that_fits(opened):
    assert [opened(PLAIN, structure="add", **p).n for p in ({}, {"p": 13}, {"p": 113})] == [11, 13, 113]
    config = opened(PLAIN, structure="mul")
    assert config.spec.title == "words.csv mod 11" and listed(config)[8, 9, 1] == [9]  # the units begin at 1


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", ["{index}", "[{name}]", "{name}"])
def test_a_groups_elements_go_by_index_or_by_name_and_multiply_in_either_order(form, order, opened):
    images = list(itertools.permutations(range(3)))
    symbols = [form.format(index=i, name="".join(str(x + 1) for x in each)) for i, each in enumerate(images)]
    expected = {}
    for word in itertools.product([1, 2, 3], repeat=3):
        product = functools.reduce(operator.mul, [Permutation(images[i]) for i in word[::order]])
        expected[word] = [images.index(tuple(product.array_form))]
    config = opened(as_text(([symbols[i] for i in x], [symbols[y]]) for x, (y,) in expected.items()), group="S3")
    assert listed(config) == expected and config.form.vocabulary == 6 and config.spec.has_group


def test_a_search_takes_the_inputs_own_symbols_as_the_tables_columns(opened):
    config = opened("input,target\nb 1,0 1\na b,2 0\n", structure="found")
    assert config.form.vocabulary == 3 and listed(config) == {(2, 1): [0, 1], (0, 2): [2, 0]}
    with pytest.raises(CanonrepError, match="has 4 symbols in its inputs, and 3 in its targets"):
        opened("input,target\nb 1,0 1\na c,2 0\n", structure="found")


def test_the_distinct_rows_are_split_whatever_their_targets(opened):
    words = list(itertools.product(range(4), repeat=3))
    sums, others = (opened(as_text((word, [f(word) % 4]) for word in words * 2), frac=0.25) for f in (sum, max))
    dataset = dataset_of(sums, 0)
    trained = set(map(tuple, dataset.tokens.tolist()))
    held_out = set(map(tuple, dataset.measured.tokens[dataset.measured.held_out].tolist()))
    assert (len(trained), len(held_out)) == (16, 48) and trained | held_out == set(words)
    assert dataset.labels[:, 0].tolist() == (dataset.tokens.sum(axis=1) % 4).tolist()
    assert dataset_of(others, 0).tokens.tolist() == dataset.tokens.tolist() != dataset_of(sums, 1).tokens.tolist()
    noisy = dataset_of(
        opened(as_text((x, [sum(x) % 4]) for x in words), samples=20, label_noise=0.25, eval_samples=8), 0
    )
    assert (noisy.labels[:, 0] != noisy.tokens.sum(axis=1) % 4).sum() == 5 and noisy.measured.held_out.sum() == 8


@pytest.mark.parametrize(("length", "enough"), [(3, False), (8, True)])
def test_the_preset_takes_its_samples_only_from_enough_rows(length, enough, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS["sequence"], "samples", 100)
    (tmp_path / "bits.csv").write_text(as_text((x, [sum(x) % 2]) for x in itertools.product((0, 1), repeat=length)))
    condition = prepared(Config.from_preset("sequence", data=tmp_path / "bits.csv", structure="add"))
    expected = 100 if enough else None
    assert (condition.config.samples, condition.config.sparse_share, condition.config.p) == (expected, 0, 2)


def from_file(name, **settings):
    return Config(data=ROOT / "tests/data/inputs/words" / name, **{"frac": 0.5} | settings).opened()


def test_all_held_out_rows_of_two_terms_are_measured_however_few_the_classes():
    assert dataset_of(from_file("coin_flips.csv"), 0).measured.held_out.sum() == 72


@pytest.mark.parametrize("p", [{}, {"p": 7}])
def test_inputs_may_exceed_the_modulus(p):
    config = from_file("digit_sums_mod7.csv", structure="add", **p)
    assert (config.p, config.form.classes, config.form.vocabulary) == (7, 7, 10)
    assert all(labels == [sum(word) % 7] for word, labels in listed(config).items())


def test_targets_with_gaps_do_not_tell_a_modulus_that_the_inputs_exceed(opened):
    with pytest.raises(CanonrepError, match=r"^p: .*have gaps"):
        opened("input,target\n1 2,3\n6 1,0\n6 6,5\n", structure="add")


def test_each_cell_is_read_in_its_own_form_and_keeps_its_apostrophes():
    rows = from_file("primed_moves.csv").data.rows
    assert rows.symbols[rows.in_inputs].tolist() == ["R", "R'", "U", "U'"]
    rows = from_file("list_target.csv").data.rows
    assert rows.symbols[rows.targets].tolist() == [list("136"), list("140"), list("612")]


@pytest.mark.parametrize("name", ["error_cell.csv", "missing_with_operator.csv"])
def test_an_error_or_a_gap_is_no_class(name):
    with pytest.raises(CanonrepError, match=r"line 3: the target has .*, which stands for a missing value"):
        from_file(name)
