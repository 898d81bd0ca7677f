"""Random tables, masks and words read back equal from every form. With one cell damaged, they never read as others."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from canonrep_jax import make_task
from canonrep_jax.tasks import data_file, mask, table

NAMES = ["e", "r", "r2", "s", "rs", "r2s", "t", "u'", "v"]
JUNK = ["x9", "#REF!", "1O", "3 4", "2.5", "approx 3", "[1", "Total"]
GAPS = ["", "NaN", "n/a"]  # in a table, these are unknown cells
TRIALS = 25


def as_text(rows, random):
    """With any separator, quoting and line end, and perhaps a title, an empty row and an empty last column."""
    text, padding = io.StringIO(), [""] * random.integers(2)
    rows = [[*row, *padding] for row in rows]
    rows.insert(random.integers(1, len(rows)), [""] * len(rows[0]) * random.integers(2))
    style = {
        "delimiter": random.choice(list(",;\t")),
        "quoting": int(random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    }
    csv.writer(text, **style, lineterminator=random.choice(["\n", "\r\n"])).writerows(rows)
    is_bare_list = len(rows) > 12 and len(rows[0]) < 5 and not {"left", "a", "x", "index", "input"} & {*rows[0]}
    return "My own data\n" * (random.integers(2) and not is_bare_list) + text.getvalue()


def damaged(rows, random, replacements):
    """One cell is replaced or lost."""
    rows = [list(row) for row in rows]
    row = rows[random.choice([0, 1, -1, random.integers(len(rows))])]
    place = random.integers(len(row))
    row[place : place + 1] = [] if random.random() < 0.2 else [random.choice(replacements)]
    return rows


def check(read, rows, expected, replacements, random, file, write=as_text):
    def read_back(rows):
        file.write_text(write(rows, random), encoding=random.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="")
        return read(file)

    assert read_back(rows) == expected, file.read_bytes()
    for _ in range(8):
        try:
            found = read_back(damaged(rows, random, replacements))
        except ValueError:
            continue
        assert found == expected, file.read_bytes()


def square(cells, names, random):
    top, side = random.permutation(len(names)), random.permutation(len(names))
    return [[random.choice(["", "*"]), *names[top]], *([names[a], *cells[a, top]] for a in side)]


def listed(columns, random):
    rows = (
        pd.DataFrame(columns)
        .astype(str)
        .sample(frac=1, random_state=random)
        .sample(frac=1, axis=1, random_state=random)
    )
    return [list(rows), *rows.to_numpy().tolist()]


def products(file):
    read = table.read(file)
    names = read.elements
    return set(names), {(names[a], names[b]): names[c] for (a, b), c in np.ndenumerate(read.labels()) if c >= 0}


WRITERS = {
    "equations": lambda rows, _: "\n".join(map(" ".join, rows)),
    "markdown": lambda rows, _: "\n|---|\n".join("| " + " | ".join(row) + " |" for row in rows),
    "nested lists": lambda rows, _: str([list(map(str, row)) for row in rows]),
}


@pytest.mark.parametrize("form", ["labelled", "unlabelled", "header alone", "list", "bare list", *WRITERS])
def test_tables(form, tmp_path):
    for seed in range(TRIALS):
        random = np.random.default_rng(seed)
        n, is_bare = random.integers(7, 10), form in ("unlabelled", "nested lists", "bare list")
        names = np.array(NAMES[:n] if seed % 2 and not is_bare else [str(i + seed % 3 // 2) for i in range(n)])
        labels = random.permutation(np.arange(n * n) % n).reshape(n, n)
        labels[1:, 1:][random.random((n - 1, n - 1)) < 0.1 * (seed % 2)] = -1
        cells, (a, b) = np.append(names, "?")[labels], np.nonzero(labels >= 0)
        triples = np.stack([names[a], names[b], cells[a, b]], axis=1).tolist()
        rows = {
            "header alone": [names, *cells],
            "list": listed(dict(zip(("left", "right", "result"), zip(*triples, strict=True), strict=True)), random),
            "bare list": triples,
            "equations": [[x, "*", y, "=", z] for x, y, z in triples],
        }.get(form, cells if is_bare else square(cells, names, random))
        expected = set(names), {(x, y): z for x, y, z in triples}
        check(products, rows, expected, JUNK, random, tmp_path / "t.csv", WRITERS.get(form, as_text))


@pytest.mark.parametrize("form", ["labelled", "unlabelled", "header alone", "pairs", "bare pairs", "split", "indices"])
def test_masks(form, tmp_path):
    for seed in range(TRIALS):
        random, task = np.random.default_rng(seed), make_task("D4", None) if seed % 2 else make_task("add", 7)
        marks, names = random.random((task.n, task.n)) < 0.4, task.elements.astype(str)
        marks[0, :2] = False  # or else a bare list would begin as pandas's header does
        cells = np.where(marks, *[("1", "0"), ("True", "False")][seed // 2 % 2])
        (a, b), (all_a, all_b) = np.nonzero(marks), np.indices(marks.shape).reshape(2, -1)
        rows = {
            "labelled": square(cells, names, random),
            "unlabelled": cells,
            "header alone": [names, *cells],
            "pairs": listed({"a": names[a], "b": names[b]}, random),
            "bare pairs": np.stack([names[a], names[b]], axis=1),
            "split": listed({"x": names[all_a], "y": names[all_b], "train": cells.reshape(-1)}, random),
            "indices": [["", "index"], *enumerate(np.flatnonzero(marks))],
        }[form]

        def read(file, task=task):
            return mask.trained_pairs(file, task).tolist()

        check(read, rows, marks.tolist(), JUNK + GAPS, random, tmp_path / "mask.csv")


def answers(file):
    rows = data_file.read(file).rows
    return dict(zip(map(tuple, rows.symbols[rows.inputs].tolist()), rows.symbols[rows.targets].tolist(), strict=True))


@pytest.mark.parametrize("spell", [" ".join, str, lambda word: str(tuple(word)), lambda word: str(np.array(word))])
def test_words(spell, tmp_path):
    for seed in range(TRIALS):
        random = np.random.default_rng(seed)
        names = np.array(NAMES[4:] if seed % 2 else list("01234"))
        words = np.unique(random.integers(5, size=(200, 4)), axis=0)
        targets = (words.cumsum(axis=1) % 5)[:, -[1, 4][seed // 2 % 2] :]
        expected = dict(zip(map(tuple, names[words].tolist()), names[targets].tolist(), strict=True))
        columns = {"input": [spell(list(word)) for word in expected], "target": list(map(spell, expected.values()))}
        check(answers, listed(columns, random), expected, JUNK + GAPS, random, tmp_path / "words.csv")
