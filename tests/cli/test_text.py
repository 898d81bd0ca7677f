"""Users' text stays what it is: in a flag file, a spreadsheet, a Markdown table and a plot."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY
from markdown_it import MarkdownIt

from canonrep_jax import CanonrepError, Config, cli, make_task, sweep
from canonrep_jax.cli import flags
from canonrep_jax.cli.discover import files_of
from canonrep_jax.config.settings import SETTINGS
from canonrep_jax.folders.files import as_csv
from canonrep_jax.results import markdown
from canonrep_jax.tasks.groups import named_group


def test_real_flag_files():
    assert flags.read_flagfile(ROOT / "tests/data/inputs/utf8.flags") == ["--out=À"]
    expected = ["--task=add", "--out=runs/first", "--frac=0.3"]
    assert flags.read_flagfile(ROOT / "tests/data/inputs/continued.flags") == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_short_name_reads_back_in_any_encoding(encoding, tmp_path):
    for name in ["À", "é", "ß", "€", "Ärger", "naïve–x", "×", "año", "x² œ"]:
        (tmp_path / "flags").write_bytes(f"--out={name}\r\n--f=x0*x1".encode(encoding))
        assert flags.read_flagfile(tmp_path / "flags") == [f"--out={name}", "--f=x0*x1"]


@pytest.mark.parametrize(
    "text",
    [
        "python experiments/grok.py \\\n  --out=my runs \\  \n  --p=7",
        "$ canonrep grok --out='my runs'\\\n--p=7 \\\n",
        '--out="my runs" `\r\n--p=7',
        "--out='my runs'\N{NO-BREAK SPACE}--p=7",
        "--out=my runs ^\r\n--p=7",
    ],
)
def test_a_pasted_command(text, tmp_path):
    (tmp_path / "flags").write_bytes(text.encode())
    assert flags.read_flagfile(tmp_path / "flags") == ["--out=my runs", "--p=7"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line", ["--f=x0·x1 – ½x1", '"--f=x0*x1 - 0.5*x1"', '--f="x0×x1\N{NO-BREAK SPACE}-.5x1"\t'])
def test_a_boolean_function_as_windows_or_a_spreadsheet_saves_it(line, encoding, tmp_path, capsys):
    (tmp_path / "flags").write_bytes(f"{line}\r\n--json\r\n".encode(encoding))
    assert cli.run("analyze_boolean", [f"--flagfile={tmp_path / 'flags'}"]) == 0
    assert json.loads(capsys.readouterr().out)["coefficients"] == {"1": -0.5, "0,1": 1}


def test_an_open_quote_has_a_line_number(tmp_path):
    (tmp_path / "flags").write_text("--p=7\n\n--out=Bob's\n")
    with pytest.raises(CanonrepError, match="line 3: a quote is not closed"):
        flags.read_flagfile(tmp_path / "flags")


def test_no_text_is_a_formula_and_numbers_stay_numbers():
    table = pd.DataFrame({"name": ["=1+1", "-x0", "@a", "+b", "é", None], "x": -1.5, "mixed": [-1, "a", 2, 3, 4, None]})
    back = pd.read_csv(io.BytesIO(as_csv(table)))
    assert back.name[:5].tolist() == ["'=1+1", "'-x0", "'@a", "'+b", "é"]
    assert (back.x[0], back.mixed[0]) == (-1.5, "-1")


def test_a_bar_or_a_line_break_ends_no_cell():
    lines = markdown.table(["a|b", "c"], [["d|", "e\nf"]]).splitlines()
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in lines] == [3, 3, 3]


def test_any_text_in_a_markdown_table_is_shown_as_it_is():
    rng, pieces = np.random.default_rng(0), [*"\\`*_[]()<>&|~!#:a1 é", "<img src=x>", "&amp;", "[a](b)", "**", "<!--"]
    texts = ["".join(rng.choice(pieces, rng.integers(1, 8))).strip() for _ in range(2000)]
    parser = MarkdownIt().enable(["table", "strikethrough"])
    tokens = parser.parse(markdown.table(["name", "next"], [[text, "x"] for text in texts]))
    cells = [token.children for token in tokens if token.type == "inline"][2::2]
    for text, parts in zip(texts, cells, strict=True):
        assert {part.type for part in parts} <= {"text"} and "".join(part.content for part in parts) == text
    assert "| V* val_acc [123] >40 |" in markdown.table([""], [["V* val_acc [123] >40"]])


def test_a_completed_table_is_safe_in_a_spreadsheet_and_reads_back(tmp_path):
    group = named_group("quaternion*cyclic:2")
    names = [*named_group("quaternion").elements.tolist(), "=1+1", "+x", "@y", "a,b", 'say "é"', "c;d", "NA", "'z"]
    cells = np.array(names)[group.table]
    cells[0, 1] = ""
    pd.DataFrame(cells, names, names).to_csv(tmp_path / "t.csv")
    table = make_task(table=tmp_path / "t.csv")
    found = {"elements": table.elements.tolist(), "completed": np.array(names)[group.table].tolist(), "wrong_cells": []}
    (tmp_path / "completed.csv").write_bytes(files_of(found)["completed.csv"])
    assert not re.search(r'(^|,)"?[-=+@]', (tmp_path / "completed.csv").read_text("utf-8"), re.M)
    back = make_task(table=tmp_path / "completed.csv")
    assert (back.elements.tolist(), back.labels.tolist()) == (names, group.table.tolist())


def test_a_condition_in_brackets_in_a_flag_file(tmp_path):
    (tmp_path / "flags").write_text('--task="a if (b%2==1) else a*b" --p=7\n')
    given, _ = flags.parse([f"--flagfile={tmp_path / 'flags'}"], SETTINGS)
    assert Config(**given) == Config(task="a if b%2==1 else a*b", p=7)


@pytest.mark.slow
@pytest.mark.figures
def test_odd_file_names_reach_every_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, group in (("=$x^$.csv", "cyclic:12"), ("_$\\b$|<img>.csv", "dihedral:6")):
        names = np.array([f"${i}^$" for i in range(12)])
        pd.DataFrame(names[named_group(group).table], names, names).to_csv(name)
    shared = TINY | {"p": None, "modes": None, "steps": 0}
    del shared["task"]
    results = sweep([shared | {"table": file} for file in sorted(tmp_path.glob("*.csv"))], out="sweep")
    assert "'=$x^$.csv" in (results.path / "summary.csv").read_text()
    first, second = (str(run.path) for run in results.runs.values())
    assert cli.run("compare", [first, second]) == 0
    printed = capsys.readouterr().out
    assert "&lt;img>" in printed and not re.search(r"(?m)^\|.*<img", printed)
    assert cli.run("theory", ["--table==$x^$.csv", "--amplitude=9", "--out=figures"]) == 0
    np.save("$a^$.npy", np.zeros((12, 12, 12)))
    assert cli.run("analyze", ["--table==$x^$.csv", "$a^$.npy"]) == 0
