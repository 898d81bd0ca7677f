"""What a notebook shows, in a real kernel."""

import base64
import io

import nbformat
from helpers import ROOT
from nbclient import NotebookClient
from PIL import Image


def outputs_of(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=180, resources={"metadata": {"path": ROOT}}).execute()
    return [[output["data"] for output in cell.outputs if "data" in output] for cell in notebook.cells]


def test_a_figure_shows_once_with_no_magic_before_and_after_pyplot_is_used():
    draw = "plots.metric_curves(result, 'val_acc')"
    _, before, kept, own, after = outputs_of(
        "from canonrep_jax import load, plots; result = load('tests/data/release-2/fast')",
        draw,
        f"figure = {draw}",
        "import matplotlib.pyplot as plt; _ = plots.metric_curves(result, 'val_acc', axes=plt.gca())",
        draw,
    )
    assert kept == []
    for (shown,) in (before, own, after):
        picture = Image.open(io.BytesIO(base64.b64decode(shown["image/png"])))
        assert picture.width > 500 and len(picture.getcolors(2**24)) > 100
