"""A wrong Python type raises a CanonrepError that names the argument."""

from functools import partial

import numpy as np
import pytest
from helpers import ROOT, tiny
from planted import state_dict

import canonrep_jax as cr
from canonrep_jax.config.fields import declared_in
from canonrep_jax.config.settings import SETTINGS

TASK = cr.make_task("add", 5)
SUBSPACE, LOGITS = cr.canonical_subspace(TASK, modes=[1]), np.zeros((25, 2, 5))
RUN, SWEEP = (cr.load(ROOT / "tests/data/release-1" / name) for name in ("own-pieces", "sweep"))
PIECES = "model penalty optimizer metrics callback verbose figures"
CALLS = [
    (cr.Config, " ".join(SETTINGS)),
    (cr.Cluster, " ".join(declared_in(cr.Cluster))),
    (cr.grid, "frac modes table data preset task train_mask init_from hyper"),
    (partial(cr.train, config=tiny()), f"config overwrite {PIECES}"),
    (partial(cr.sweep, conditions=[tiny()]), f"conditions out cluster {PIECES}"),
    (cr.load, "path"),
    (cr.make_task, "name p table group structure"),
    (partial(cr.canonical_subspace, task=TASK), "task delta modes"),
    (partial(SUBSPACE.penalty, logits=LOGITS, position=0), "logits first_column position"),
    (partial(SUBSPACE.analyze, logits=LOGITS, position=0), "logits train_mask first_column position"),
    (partial(RUN.snapshot, seed=42, step=0), "seed step model"),
    (lambda names: RUN.snapshot(42, 0).activations(names), "names"),
    (SWEEP.run, "lam table data condition"),
    (partial(cr.boolean.analyze, f="x0"), "f unseen radius d epsilon"),
    (cr.boolean.BooleanConfig, " ".join(declared_in(cr.boolean.BooleanConfig))),
    (
        partial(cr.Snapshot.from_transformer_lens, weights=state_dict(6, 3), p=5),
        "weights activation normalization tokens",
    ),
    *((getattr(cr.circuits, name), "snapshot") for name in ("analyze", "spectra", "circles", "neurons", "ablations")),
    (cr.circuits.progress, "snapshots"),
    (partial(cr.plots.metric_curves, results=RUN, metric="val_acc"), "results metric axes"),
    (cr.plots.grok_steps, "sweep"),
    (cr.plots.weight_spectra, "spectra"),
    (lambda preset: cr.Config.from_preset(preset), "preset"),
    (cr.baseline.to_torch, "weights"),
    (cr.baseline.from_torch, "state_dict"),
    (partial(cr.baseline.Transformer, num_classes=3), "num_classes d_model dropout tied dtype"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "name"),
    [pytest.param(call, name, id=f"{i}-{name}") for i, (call, x) in enumerate(CALLS) for name in x.split()],
)
def test_it_names_the_argument(call, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for wrong in (object(), {"a": object()}, [[object()], 1j], b"\xff", 2j):
        with pytest.raises(cr.CanonrepError, match=f"^{name}: |^a: there is no such setting"):
            call(**{name: wrong})
    assert not any(tmp_path.iterdir())
