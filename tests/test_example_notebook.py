"""The example notebook, in a real kernel, and what its text claims."""

import json

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

REPORT = """
import json
found = {"val_acc": float(result.metrics.val_acc.iloc[-1]), "where": where.to_dict(), "moved": moved.values.tolist()}
print(json.dumps(found))
"""


def test_it_goes_from_training_to_a_patching_figure_that_shows_what_it_says(tmp_path):
    notebook = nbformat.read(ROOT / "docs/patching.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or "%matplotlib" in cell.source for cell in code)
    notebook.cells.append(nbformat.v4.new_code_cell(REPORT))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [output.data for cell in code for output in cell.outputs if "data" in output]
    assert ["image/png" in each for each in shown] == [False, True, False, True]  # run, curves, answer, patching
    assert shown[2]["text/plain"] == "25"

    found = json.loads(notebook.cells[-1].outputs[0].text)
    assert found["val_acc"] > 0.99

    where = pd.DataFrame(found["where"])
    from_the_heads_on = ["block_0.heads", "block_0.neurons", "block_0"]
    assert where.loc["embedded", "a"] > 0.99
    assert where.loc["block_0.value", "a"] > 0.5 and where.loc["block_0.key", "a"] < 0.1
    assert where.loc[from_the_heads_on, "="].min() > 0.95
    assert where.loc[from_the_heads_on, ["a", "+", "b"]].max(axis=None) < 0.01

    moved = np.array(found["moved"])
    own_wave = np.eye(len(moved), dtype=bool)
    assert len(moved) > 1 and moved[own_wave].min() > 0.6 and np.abs(moved[~own_wave]).max() < 0.2
