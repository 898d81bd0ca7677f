"""A dissection as one HTML page, which holds its own figures and loads nothing."""

import base64
import math
from collections.abc import Mapping
from html import escape

from canonrep_jax.circuits.dissection import Dissection
from canonrep_jax.circuits.fourier import natural_order
from canonrep_jax.plots import Drawing

OF_A_TABLE = {  # the functions that draw them
    "heads_by_step": "head_irreps",
    "positions": "position_spread",
    "spectra": "weight_spectra",
    "circles": "circles",
    "neurons": "neuron_irreps",
    "ablations": "ablation_losses",
    "spectra_by_step": "spectra_by_step",
}
SECTIONS = {
    "heads_by_step": (
        "Which representation each head is",
        "On the left are the dimensions of each head that depend on the word's class alone, split into irreps. On the "
        "right is how far the product of two states is from a class's mean state. Errors add up along a word, so the "
        "smaller that distance is, the longer the words on which the model stays right.",
    ),
    "positions": (
        "What the features hold at each position",
        "The features of a model that tracks the state depend on the class alone, so they hardly vary within one. "
        "The rest of their variance is something else about the word, or dimensions that the readout ignores.",
    ),
    "spectra": (
        "Which irreps the weights hold",
        "Each bar is one irrep's share of the matrix. A model that has found a circuit has a few tall bars, at the "
        "same irreps in all three panels. One that only memorizes has bars as tall as each irrep's dimension.",
    ),
    "circles": (
        "The embeddings in each {key} irrep's plane",
        "Each dot is one element's embedding, seen along the two directions that hold most of the irrep, and coloured "
        "by the irrep's character. A frequency gives a circle, round which the colours run once up and once down. A "
        "larger irrep gives a shadow of its orbit, and one of dimension 1 gives two clumps. Above each panel is the "
        "irrep's share of the variance in it. Under 95% it counts as a blob, since noise alone can give 90%.",
    ),
    "neurons": (
        "Each neuron's dominant irrep",
        "Each dot is a neuron after its activation, and a larger dot varies more. A dot near the top is a function of "
        "that irrep alone, so a column of such dots is a cluster that works on it.",
    ),
    "attention": (
        "Attention from = to a and to b",
        "Each map shows one head's attention for every pair, on a colour scale of its own. Stripes mean that it "
        "depends on one operand through one frequency, and a checkerboard that it compares the two. A cyclic group's "
        "elements are ordered as the powers of its generator.",
    ),
    "ablations": (
        "What the answer depends on",
        "A cross far to the right of the whole model's loss marks a part that the model needs, and a circle near that "
        "loss a part that is enough. Irreps are projected out of the logits. Heads and neurons are replaced by their "
        "mean, and are kept alone within their layer.",
    ),
    "phases": (
        "The three phases",
        "The held-out restricted loss keeps only the {key} irreps of the last snapshot, and the excluded loss removes "
        "them from the training pairs. While the circuit forms, the first falls and the second rises, though the whole "
        "held-out loss is still worse than a guess. Cleaning up then takes the held-out accuracy to its goal.",
    ),
    "spectra_by_step": (
        "When the irreps appear",
        "Each row is an irrep and each column a snapshot. A row that darkens is an irrep that the model is taking up.",
    ),
}
WITH_NO_PHASES = (
    "The loss and the accuracy over time",
    "Both are over all pairs, so memorizing improves them too. The three phases need the training mask.",
)
METRICS = {
    "train_acc": "Training accuracy",
    "val_acc": "Held-out accuracy",
    "train_loss": "Training loss",
    "val_loss": "Held-out loss",
    "population_acc": "Accuracy over all pairs",
    "population_loss": "Loss over all pairs",
}
OF_KEY_IRREPS = {
    "val_restricted_loss": "Held-out restricted loss",
    "restricted_loss": "Restricted loss over all pairs",
    "excluded_loss": "Excluded loss",
}
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; color: #222; }}
h1 {{ font-size: 1.5rem; overflow-wrap: anywhere; }}
h2 {{ font-size: 1.15rem; margin: 2.5rem 0 0.3rem; }}
p {{ max-width: 50rem; overflow-wrap: anywhere; white-space: pre-line; }}
img {{ max-width: 100%; }}
dl {{ display: flex; flex-wrap: wrap; gap: 0.5rem 2rem; }}
dt {{ color: #666; font-size: 0.85rem; }}
dd {{ margin: 0; }}
</style>
</head>
<body>
<h1>{title}</h1>
<p>{source}</p>
<p><strong>{summary}</strong></p>
<dl>{metrics}</dl>
{sections}
</body>
</html>
"""


def figures(found: Dissection) -> dict[str, Drawing]:
    """Ask for the figures that the model has the parts for, under the names of `SECTIONS`."""
    tables, task = found.tables, found.task
    drawings = {name: Drawing(function, (tables[name],)) for name, function in OF_A_TABLE.items() if name in tables}
    if found.attention is not None:
        args = (found.attention, natural_order(task))
        drawings["attention"] = Drawing("attention_maps", args, options={"elements": task.elements})
    if "progress" in tables:
        drawings["phases"] = Drawing("training_phases", (tables["progress"], tables.get("phases"), found.curves))
    return {name: drawings[name]._replace(dpi=100) for name in SECTIONS if name in drawings}


def _section(words: tuple[str, str], png: bytes, key: str) -> str:
    heading, how_to_read = (escape(text.format(key=key)) for text in words)
    picture = base64.b64encode(png).decode()
    return f'<h2>{heading}</h2>\n<p>{how_to_read}</p>\n<img alt="{heading}" src="data:image/png;base64,{picture}">'


def page(found: Dissection, drawn: Mapping[str, bytes], title: str, source: str) -> bytes:
    """Return the HTML. `drawn` has the PNG of each of its `figures`, and `source` says where the model is from."""
    prefix = "" if found.chosen else "learned_"
    metrics = ""
    for name, label in (METRICS | {prefix + name: x for name, x in OF_KEY_IRREPS.items()}).items():
        if not math.isnan(value := found.metrics.get(name, math.nan)):
            metrics += f"<div><dt>{label}</dt><dd>{value:{'.2%' if name.endswith('acc') else '.3g'}}</dd></div>"
    words = SECTIONS if "phases" in found.tables else SECTIONS | {"phases": WITH_NO_PHASES}
    key = "chosen" if found.chosen else "active"
    sections = "\n".join(_section(words[name], png, key) for name, png in drawn.items())
    texts = {"title": escape(title), "source": escape(source), "summary": escape(found.summary)}
    return PAGE.format(metrics=metrics, sections=sections, **texts).encode(errors="replace")
