"""A user's own table, as people save it."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, tiny

from canonrep_jax import CanonrepError, Config, load, make_task, train
from canonrep_jax.tasks.groups import broken_axiom, named_group

TABLE = named_group("dihedral:3").table
SYMBOLS = {
    "from 0": [str(i) for i in range(6)],
    "from 1": [str(i) for i in range(1, 7)],
    "floats": [f"{i:.2E}" for i in range(6)],
    "names": ["e", "r", "r²", "s", "r s", "NA"],
    "cycles": ["()", "(1,2,3)", "(1,3,2)", "(1,2)", "(1,3)", "(2,3)"],
}
LOOP = "0,1,2,3,4\n1,0,3,4,2\n2,4,0,1,3\n3,2,4,0,1\n4,3,1,2,0"  # a Latin square with an identity and inverses


def frame(symbols="from 0"):
    names = np.array(SYMBOLS[symbols])
    return pd.DataFrame(names[TABLE], names, names)


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8", name="my table, v2.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize("symbols", SYMBOLS)
@pytest.mark.parametrize("sep", ",;\t")
def test_headers_numbering_and_delimiters(symbols, sep, file):
    for header, index in ((False, False), (True, False), (True, True)):
        for corner in (None, "*", "-", False) if header and index else [None]:  # False: as R writes
            text = frame(symbols).to_csv(sep=sep, header=header, index=index, index_label=corner)
            assert Config(table=file(text)).opened().table.labels().tolist() == TABLE.tolist(), text


@pytest.mark.parametrize(
    "text",
    [
        "[ [ 1, 2, 3, 4, 5, 6 ], [ 2, 3, 1, 5,\n  6, 4 ], [ 3, 1, 2, 6, 4, 5 ],\n[ 4, 6, 5, 1, 3, 2 ], "
        "[ 5, 4, 6, 2, 1, 3 ], [ 6, 5, 4, 3, 2, 1 ] ]\n",
        frame().iloc[[3, 1, 0, 5, 4, 2], ::-1].to_csv(),
        frame("names").iloc[::-1].to_csv(),
        "sep=;\r\n" + frame().to_csv(sep=";", lineterminator="\n").replace("\n", ";;\r\n") + ";;;;;;;;\r\n\r\n",
        "The group D3,,,,,,,\n\n" + re.sub("(?m)^(?=.)", ",", frame("names").to_csv()),
        re.sub("(?m)^([^,]*),", r"\1,,", frame("names").to_csv()),  # an empty column after the labels
        frame("names").to_csv(quoting=1).replace(",", ", "),
        frame().to_csv(sep=" ", header=False, index=False),
        ",,,,,,\n" + re.sub("(?m)^(?=.)", ",", frame().to_csv(header=False, index=False)),  # from the cell B2 on
        frame().to_csv(header=False, index=False).replace("\n", ",\n"),
        frame().to_csv(header=False, index=False).replace("\n", "\n,,,,,\n", 1),
    ],
)
def test_other_ways_to_save_it(text, file):
    assert make_task(table=file(text)).labels.tolist() == TABLE.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_the_files_name_change_no_setting_but_its_own(encoding, file):
    config = Config(table=file(frame("names").to_csv(), encoding)).opened()
    assert config.task == Config(table=file(frame().to_csv(), name="other.txt")).opened().task
    assert make_task(table=config.table).elements.tolist() == SYMBOLS["names"]
    assert make_task(table=config.table).labels.tolist() == TABLE.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOOP, r"it is not associative: \(1·1\)·2 = 2, but 1·\(1·2\) = 4"),
        ("0,0,0\n0,1,2\n0,2,1", "0·0 and 0·1 are both 0, so 0 has no inverse"),
        ("0,1,2\n1,2,0\n2,0,7", "2·2 is 7, which is not one of its 3 elements"),
        (",e,a,b\ne,e,a,b\na,a,,e\nb,b,e,a", "a·a is empty"),
        (",e,a,b\ne,e,a,b\na,a,c,e\nb,b,e,a", "line 3: a·a is c, which"),
        ("?,1,2,3\n1,2,3,0\n2,3,0,1\n3,0,1,2", "0·0 is empty"),
        ("0,1,2\n1,2\n2,0,1", "line 2: it has 2 cells, and most have 3"),
        ("0,1,2,3,4\n1,2,3,4,0", "it has 2 rows of 5 cells, so a row is missing"),
        ("\n \n", "it is empty"),
        (",0\n0,0", "fewer than two elements"),
        ("0,1\n" * 2000, "line 1: it does not say what the columns hold"),
        ("," + ",".join(map(str, range(2000))) + "\n0" + ",0" * 2000, "over the limit of 1024 elements"),
        (pd.DataFrame(TABLE + 1).to_csv(), "line 2: 0·5 is 6, which is not one"),
        (pd.DataFrame(TABLE, range(1, 7), [f"V{i}" for i in range(1, 7)]).to_csv(), "the row of V1 is missing"),
        (frame().to_csv(header=False), "6 rows of 7 cells.*label its rows and its columns"),
        (frame().to_csv(index_label="0"), "0 could be a product or the corner"),
        (frame().to_csv() + "Total,15,15,15,15,15,15\n", "line 8: Total labels a row"),
        ("1,2,4,3\n2,4,3,1\n4,3,1,2\n3,1,2,4", "its numbers could ascend, or have the order of its first row"),
    ],
    ids=range(18),
)
def test_what_is_no_group_has_no_modes_and_what_is_no_table_is_refused(text, message, file):
    with pytest.raises(CanonrepError, match=f"my table, v2.csv.*{message}"):
        Config(table=file(text), modes=[1]).opened()


def test_the_witness_agrees_with_trying_all_triples():
    rng, names = np.random.default_rng(0), list("abcdef")
    for _ in range(200):
        a, b, c = (rng.permutation(6) for _ in range(3))
        table = c[TABLE][a][:, b] if rng.random() < 0.7 else np.argsort(a)[TABLE][a][:, a]
        assert (broken_axiom(table, names) is None) == (table[table] == table[:, table]).all()


def test_a_table_goes_with_no_task_or_modulus(file):
    for other, message in (({"task": "div"}, "cannot go with the task div"), ({"p": 7}, "p: has no effect")):
        with pytest.raises(CanonrepError, match=message):
            Config(table=file(frame().to_csv()), **other).opened()


def test_the_folder_keeps_the_table_and_refuses_another(file, tmp_path):
    def run(table, out, steps):
        return train(tiny(task="add", p=None, modes=None, table=table, out=tmp_path / out, steps=steps), verbose=False)

    def saved(name):
        return file(pd.DataFrame(named_group(name).table).to_csv())

    run(saved("A4"), "table", 20)
    with pytest.raises(CanonrepError, match="holds another run, where --task is table:12-"):
        run(saved("D6"), "table", 40)
    run(load(tmp_path / "table").settings["table"], "table", 40)  # the file now holds another group
    train(tiny(task="A4", p=None, modes=None, out=tmp_path / "named"), verbose=False)
    assert_same_run(tmp_path / "table", tmp_path / "named")
