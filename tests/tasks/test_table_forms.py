"""A table as each tool writes it. The files in data/inputs and data/gap are those tools' real output."""

import textwrap

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from canonrep_jax import CanonrepError, make_task
from canonrep_jax.tasks.groups import named_group

INPUTS = ROOT / "tests/data/inputs"
GROUPS = ["cyclic:2", "cyclic:3", "cyclic:2*cyclic:2", "cyclic:5", "dihedral:3", "quaternion", "alternating:4"]


def orders(table):
    identity = np.argmax(table[0] == 0)
    powers = [np.arange(len(table))]
    for _ in table:
        powers.append(table[powers[-1], powers[0]])
    return np.bincount(1 + np.argmax(np.array(powers) == identity, axis=0)).tolist()


@pytest.mark.parametrize(
    ("file", "group", "first_names"),
    [
        ("gap_show_s3.txt", "symmetric:3", ["()", "(2,3)"]),
        ("gap_display_s4.txt", "symmetric:4", ["1", "2"]),
        ("gap_string_d12.txt", "dihedral:12", ["1", "2"]),
        ("sage_c4.txt", "cyclic:4", ["a", "b"]),
        ("markdown_c3.md", "cyclic:3", ["e", "r"]),
        ("title_and_footer_c3.csv", "cyclic:3", ["0", "1"]),
        ("excel_cp1252_c2.csv", "cyclic:2", ["é", "à"]),
    ],
)
def test_real_files(file, group, first_names):
    task = make_task(table=INPUTS / file)
    assert orders(task.labels) == orders(named_group(group).table) and task.elements[:2].tolist() == first_names


@pytest.mark.parametrize("file", sorted((ROOT / "tests/data/gap").glob("*.show")), ids=lambda file: file.stem)
def test_each_of_gaps_ways_to_print_a_group_gives_the_same_table(file):
    shown, *listed = (
        make_task(table=each).labels.tolist() for each in sorted(file.parent.glob(f"{file.stem}.*"))[::-1]
    )
    assert listed and all(each == shown for each in listed)


@pytest.mark.parametrize("name", ["answer_first.csv", "right_operand_first.csv"])
def test_columns_go_by_their_names(name):
    np.testing.assert_array_equal(make_task(table=INPUTS / "tables" / name).labels, make_task("sub", 7).labels)


def test_a_lists_elements_are_those_that_occur_and_are_no_residues_if_they_have_gaps():
    task = make_task(table=INPUTS / "tables/half_of_units_mod35.csv")
    units, known = task.elements.astype(int), task.labels >= 0
    assert task.n == 24 and (units[task.labels] == np.outer(units, units) % 35)[known].all()
    with pytest.raises(CanonrepError, match="structure: it needs residues"):
        make_task(table=INPUTS / "tables/half_of_units_mod35.csv", structure="add")


@pytest.mark.parametrize(
    ("name", "message"),
    [("typo_in_first_line.txt", "line 1: '0 - 0 : 0' is no equation"), ("partial_empty_cell.csv", "an empty label")],
)
def test_nothing_is_dropped_or_filled_in(name, message):
    with pytest.raises(CanonrepError, match=message):
        make_task(table=INPUTS / "tables" / name)


def test_a_missing_row_is_blamed():
    with pytest.raises(CanonrepError, match="3 rows of 4 cells, so a row is missing"):
        make_task(table=INPUTS / "last_row_missing_c4.csv")


def ruled(frame, header_bar):
    width = max(map(len, frame.index))
    rows = [["*", *frame.columns], *([name, *row] for name, row in zip(frame.index, frame.to_numpy(), strict=True))]
    lines = [f"{row[0]:<{width}} | " + " ".join(f"{cell:<{width}}" for cell in row[1:]) for row in rows]
    return "\n".join([lines[0].replace("|", header_bar, 1), "-" * (width + 1) + "+" + "-" * 9, *lines[1:]])


def wrapped(text):
    return "\n".join("\\\n".join(textwrap.wrap(x, 17, drop_whitespace=False)) for x in text.splitlines())


FORMS = {
    "csv": lambda frame: frame.to_csv(),
    "semicolons": lambda frame: frame.to_csv(sep=";", index_label="×", lineterminator="\r\n"),
    "tabs with no labels": lambda frame: frame.to_csv(sep="\t", header=False, index=False),
    "columns' labels": lambda frame: frame.to_csv(index=False, quoting=1),
    "title and footer": lambda frame: f"Cayley table, order {len(frame)}\n\n{frame.to_csv()}\nSource: my notes\n",
    "remarks": lambda frame: frame.assign(Remarks=["checked"] * (len(frame) - 1) + [""]).to_csv(),
    "markdown": lambda frame: f"# A group\n\n{frame.to_markdown(disable_numparse=True)}\n\nThat is all.",
    "gap": lambda frame: "gap> ShowMultiplicationTable(G);\n" + wrapped(ruled(frame, "|")),
    "sage": lambda frame: ruled(frame, " "),
    "python": lambda frame: f"table = {frame.to_numpy().tolist()}",
    "gap's list": lambda frame: wrapped(str(frame.to_numpy().tolist()).replace("'", " ")),
}
NAMES = {
    "from 0": lambda n: [str(i) for i in range(n)],
    "from 1": lambda n: [str(i + 1) for i in range(n)],
    "zeros in front": lambda n: [f"{i:03}" for i in range(n)],
    "letters": lambda n: list("eàbcdfghijkl")[:n],
    "cycles": lambda n: ["()", *(f"(1,{i + 2})" for i in range(n - 1))],
}


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("form", FORMS)
def test_random_groups_read_back_from_every_form(form, names, tmp_path):
    rng = np.random.default_rng([list(FORMS).index(form), list(NAMES).index(names)])
    for group in map(named_group, GROUPS):
        order = np.array([0, *1 + rng.permutation(group.n - 1)])  # the identity stays first, as people write it
        table, labels = np.argsort(order)[group.table[np.ix_(order, order)]], np.array(NAMES[names](group.n))
        text = FORMS[form](pd.DataFrame(labels[table], labels, labels))
        (tmp_path / "table").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
        task = make_task(table=tmp_path / "table")
        assert (task.labels.tolist(), task.elements.tolist()) == (table.tolist(), labels.tolist()), text


@pytest.mark.parametrize("labels", [{}, {"header": False, "index": False}, {"index": False}], ids=str)
@pytest.mark.parametrize("group", GROUPS[2:])
def test_a_table_that_lacks_its_last_row_is_refused_for_that(group, labels, tmp_path):
    pd.DataFrame(named_group(group).table)[:-1].to_csv(tmp_path / "table", **labels)
    with pytest.raises(CanonrepError, match=r"row.* is missing"):
        make_task(table=tmp_path / "table")


def test_names_that_look_like_numbers_stay_themselves(tmp_path):
    for names in (["0,0", "0,1"], ["1e1", "1e2"], ["012", "12"], ["1.0", "1.5"], ["+", "-"]):
        (tmp_path / "table").write_text("{0};{1}\n{1};{0}".format(*names))
        assert make_task(table=tmp_path / "table").elements.tolist() == names
