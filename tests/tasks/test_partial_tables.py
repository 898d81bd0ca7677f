"""Tables with unknown cells, and tables as lists. Each is read rightly, or refused for its true cause."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from canonrep_jax import CanonrepError, cli, make_task
from canonrep_jax.tasks import table as tables
from canonrep_jax.tasks.groups import named_group

BLOCK = "*,e,a,b,c\ne,e,a,,\na,a,e,,\nb,,,,\nc,,,,\n"
SUB = make_task("sub", 7).labels
TRIPLES = [(a, b, SUB[a, b]) for a, b in itertools.product(range(7), repeat=2)]
FRAME = pd.DataFrame(TRIPLES, columns=list("abc"))
NAMES = {"from 0": list("012345"), "from 1": list("123456"), "letters": ["e", "r", "rr", "s", "rs", "-s"]}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        table = tables.read(tmp_path / "t.csv")
        return table.labels().tolist(), list(table.elements)

    return read


def lines(form, triples=TRIPLES):
    return "".join(form.format(*each) + "\n" for each in triples)


def test_a_known_subgroup_is_not_taken_for_the_whole_table(tmp_path, capsys):
    (tmp_path / "t.csv").write_text(BLOCK)
    assert cli.run("discover", [f"--table={tmp_path / 't.csv'}", f"--out={tmp_path / 'out'}"]) == 0
    said = capsys.readouterr().out
    assert "4 elements, with 4 of 16 cells known" in said and "whole" not in said


LABELLED = {
    "csv": lambda frame: frame.to_csv(),
    "corner": lambda frame: frame.to_csv(sep=";", index_label="op"),
    "no corner": lambda frame: frame.to_csv(sep="\t", index_label=False),
    "rows reversed": lambda frame: frame[::-1].to_csv(),
    "upper-case header": lambda frame: frame.rename(columns=str.upper).to_csv(),
    "remarks": lambda frame: frame.assign(Remarks=["yes", "", "yes", "see p. 3; twice", "?", ""]).to_csv(),
    "empty remarks": lambda frame: frame.assign(Notes="").to_csv(),
    "title and footer": lambda frame: f"Known so far, order 6\n\n{frame.to_csv()}\nSource: my notes\n",
    "padded": lambda frame: "Title,,,,,,,\n,,,,,,,\n" + frame.to_csv().replace("\n", ",\n") + ",,,,,,,\n",
    "markdown": lambda frame: frame.to_markdown(disable_numparse=True),
}


@pytest.mark.parametrize("form", LABELLED)
def test_a_labelled_table_reads_back_however_few_cells_it_has(form, read):
    rng, whole = np.random.default_rng(0), named_group("dihedral:3").table
    for names, mark, share in itertools.product(NAMES.values(), ["", "?", ".", "NA", "-", "n/a"], [0.1, 0.5, 0.9]):
        table = np.where(rng.random((6, 6)) < share, whole, -1)
        table[3, 0] = 3
        text = LABELLED[form](pd.DataFrame(np.array([*names, mark])[table], names, names))
        assert read(text) == (table.tolist(), names), text


def test_a_header_in_upper_case_is_no_header_of_a_list(read):
    assert read(BLOCK.replace("*,e,a,b,c", "*,E,A,B,C")) == read(BLOCK)


def test_labels_tell_a_table_from_1_in_which_the_last_element_never_occurs(read):
    assert read("1,2,3\n1,2,\n2,,1\n,1,2") == ([[0, 1, -1], [1, -1, 0], [-1, 0, 1]], list("123"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,2,3,\n2,3,,1\n3,,1,2\n,1,2,3", r"line 1: a cell is empty; write \?"),
        ("1,2,?\n2,?,1\n?,1,2", "neither 0 nor 3"),
        ("0,1,,\n1,0,,\n,,,\n,,,", "could be unknown cells or mere padding"),
        ("1,2,,\n2,1,,\n,,,\n,,,", "could be unknown cells or mere padding"),
        ("op,,1,2\n0,0,,2\n1,1,2,\n2,,0,1", "the header has an empty label"),
        ("*,e,a,b\ne,e,a,\na,a,e,\nb,,,\nc,,,", "the column of c is missing"),
        ("a,b,c\nx,0,0\n" + lines("{},{},{}"), "line 2: x occurs nowhere else"),
        (BLOCK.removesuffix("b,,,,\nc,,,,\n"), "the row of b is missing"),
        (",0,1,2\n0,0,1,2\n1,1,2,3\n2,2,0,1", "1·2 is 3, which is not one of its 3 elements"),
        (",1,2,3\n1,1,2,0\n2,0,3,1\n3,3,0,2", "1·3 is 0, which is not one of its 3 elements"),
        (",0,1,1\n0,0,1,2\n1,1,2,\n2,2,0,1", "the header has 1 twice"),
        ("*,e,a,d\ne,e,a,\na,a,,e\nb,,e,a", "the row of d is missing"),
        ("a,b,?,a\nb,?,a,a\n?,a,b,?\nb,b,?,a", "not both the identity's"),
        (lines("{} - {} = {}") + "1 - 1 = 3", "line 50: it gives 1·1 as 3, and an earlier line as 0"),
        (lines("{} - {} = {}") + "1 * 1 = 1", "line 50: it has another operation than line 1"),
        (lines("{} - {} = {}").replace("3 - 3 = 0", "3 - 3 0"), "line 25: '3 - 3 0' is no equation"),
        (lines("{},{},{}").replace("3,3,0", "3,3,7"), "line 25: 7 occurs nowhere else"),
        (lines("{},{},{}", TRIPLES[::4]) + "1,2,#REF!\n1,3,5", "#REF! occurs nowhere else"),
        (lines("{},{},{}").replace("3,3,0", "3,3"), "line 25: it has 2 cells, and most have 3"),
        (lines("{0},{1},{2},{2}"), "give the header a,b,c"),
        ("a,b,c\n-,-,-\n" + lines("{},{},{}"), "line 2: an operand is -"),
        ("# c,a,b\n" + lines("{2},{0},{1}"), "line 2: what stands above it is no header"),
        (FRAME.pivot(index="b", columns="a", values="c").to_csv(), "the rows must be the left operand"),
        (FRAME.assign(op=["+", "-"] * 24 + ["+"]).to_csv(), "its column op is not understood"),
        (FRAME.astype(str).replace({"c": {"0": "#DIV/0!"}}).to_csv(), "line 2: the answer #DIV/0! is not written as"),
        ("left,right,result\n" + lines("0{},0{},{}"), "line 2: the answer 0 is not written as"),
        ("left,right,result\n" + lines("g{},g{},G{}"), "line 2: the answer G0 is not written as"),
        (lines("{},{},{}", TRIPLES[::2]) + "0,1,44", "44 occurs nowhere else"),
        ("op,e,r", "it is the only row"),
        ("p,q,r\n" + lines("{},{},{}"), "line 1: it does not say what the columns hold"),
        ("0,1,2\n" + lines("{},{},{}"), "0,1,2 could be a header or an entry"),
        ("a,b,c\n" + lines("{},{},{}", itertools.product("abc", repeat=3)), "give the header left,right,result"),
        ("a,b,c,result\n" + lines("{0},{1},{2},{2}"), "two of its columns could be the same one"),
    ],
    ids=range(33),
)
def test_what_is_ambiguous_or_wrong_is_refused_for_that(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


LISTS = {
    "equations": lines("{} - {} = {}"),
    "tight": lines("{}-{}={}"),
    "modulus": "Differences mod 7\n\n" + lines("{} − {} ≡ {} (mod 7)") + "That is all.",
    "python": lines("({} - {}) % 7 = {}"),
    "power": lines("<|eos|> {} x**2+y_mod_7 {} = {} <|eos|>"),
    "no sign": lines("{} {} = {}"),
    "in a spreadsheet": "Differences,,\n" + lines('"{} - {} = {}",,'),
    "triples": FRAME.to_csv(index=False),
    "no header": lines("{} {} {}"),
    "tuples": lines("({}, {}, {})"),
    "json": json.dumps(FRAME.to_numpy().tolist()),
    "row numbers": FRAME.to_csv(),
    "other order": FRAME.set_axis(["X", "Y", "Result"], axis=1).iloc[:, ::-1].to_csv(index=False, sep=";"),
    "shuffled floats": FRAME.sample(frac=1, random_state=0).astype(float).to_csv(sep=";", decimal=","),
    "remarks": FRAME.assign(why="checked", split="train").to_csv(index=False),
    "markdown": FRAME.to_markdown(index=False),
    "repeats": lines("{},{},{}") * 2,
}


@pytest.mark.parametrize("form", LISTS)
def test_a_list_is_the_same_table_in_every_form(form, read):
    assert read(LISTS[form]) == (SUB.tolist(), list("0123456"))


def test_a_list_may_have_more_lines_than_a_table_has_elements(read):
    triples = [(a, b, (a + b) % 37) for a, b in itertools.product(range(37), repeat=2)]
    assert read(lines("{} + {} = {}", triples))[0] == make_task("add", 37).labels.tolist()


def test_triples_in_an_array_and_in_a_list():
    for triples in (np.array(TRIPLES), TRIPLES, FRAME):
        np.testing.assert_array_equal(make_task(table=triples).labels, SUB)
    with pytest.raises(CanonrepError, match=r"\[1, 1\] is 0.5"):
        make_task(table=np.array(TRIPLES) / 2)


@pytest.mark.parametrize("form", ["{} * {} = {}", "{};{};{}"])
def test_lists_of_other_elements(form, read):
    for names, table in [
        (named_group("quaternion").elements.tolist(), named_group("quaternion").table),
        (list("eabc"), named_group("cyclic:4").table),
        (["()", "(1,2)"], named_group("cyclic:2").table),
        (["stay", "left", "back", "right"], named_group("cyclic:4").table),
        (list("1357"), named_group("cyclic:2*cyclic:2").table),
        (list("123456"), make_task("div", 7).labels),
    ]:
        triples = [(names[a], names[b], names[c]) for (a, b), c in np.ndenumerate(table)]
        assert read("lhs;rhs;result\n" * (";" in form) + lines(form, triples)) == (table.tolist(), names)


def test_a_list_leaves_out_the_pairs_that_it_lacks_or_marks_as_unknown(read):
    labels, elements = read("0 + 0 = 0\n0 + 1 = 1\n1 + 3 = 4\n4 + 4 = ?\n4 + 1 = 0")
    assert elements == list("0134")
    assert {pair: c for pair, c in np.ndenumerate(labels) if c >= 0} == {(0, 0): 0, (0, 1): 1, (1, 2): 3, (3, 1): 0}
