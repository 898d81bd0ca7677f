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


def test_results_show_and_so_does_a_figure_once_before_and_after_pyplot_is_used():
    draw = "plots.metric_curves(result, 'val_acc')"
    _, before, kept, own, after, result, sweep = outputs_of(
        "from canonrep_jax import load, plots; result = load('tests/data/release-2/fast')",
        draw,
        f"figure = {draw}",
        "import matplotlib.pyplot as plt; _ = plots.metric_curves(result, 'val_acc', axes=plt.gca())",
        draw,
        "result",
        "load('tests/data/release-2/optimizers')",
    )
    assert "- seed 43: did not grok within 20 steps" in result[0]["text/markdown"]
    assert "| optax:adamw | step limit |" in sweep[0]["text/markdown"]
    assert kept == []
    for (shown,) in (before, own, after):
        picture = Image.open(io.BytesIO(base64.b64decode(shown["image/png"])))
        assert picture.width > 500 and len(picture.getcolors(2**24)) > 100
