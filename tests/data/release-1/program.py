"""Every public name, argument and attribute of the first release. This file does not change."""

import numpy as np
import optax
import released_pieces as own
import torch

from canonrep_jax import (
    Analysis,
    Batch,
    CanonrepError,
    Cluster,
    Config,
    Evaluation,
    Result,
    Snapshot,
    Subspace,
    Sweep,
    baseline,
    boolean,
    canonical_subspace,
    grid,
    load,
    make_task,
    sweep,
    train,
)

RELEASED = [x.__name__ for x in (Analysis, Batch, CanonrepError, Cluster, Config, Evaluation, Result, Snapshot)]
RELEASED += [x.__name__ for x in (Subspace, Sweep, canonical_subspace, grid, load, make_task, sweep, train)]
DATA = {"task": "div", "p": 13, "frac": 0.5, "modes": [1, 2], "batch_size": 16, "num_seeds": 2, "deterministic": True}
SIZES = {"d_model": 16, "num_heads": 2, "d_ff": 32, "num_layers": 1}

defaults = Config(
    **{"task": "add", "p": 113, "table": None, "frac": 0.3, "seed": 42, "num_seeds": 5, "lam": 0.1, "delta": 0.02},
    **{"regularizer": "logits", "embed_lam": 0, "readout_lam": 0, "modes": None, "lr": 1e-3, "weight_decay": None},
    **{"batch_size": 512, "grokfast": 0, "grokfast_alpha": 0.98, "orthograd": False, "stablemax": False},
    **{"d_model": 128, "num_heads": 4, "d_ff": 512, "num_layers": 2, "dropout": 0.1, "tied": True, "embed_std": None},
    **{"dtype": None, "backend": "jax", "deterministic": False, "vmap_width": None, "steps": 30_000, "out": None},
    **{"stop_early": True, "stop_loss": None, "grok_acc": 0.99, "eval_every": None, "checkpoint_every": None},
    **{"snapshot_steps": None, "tensorboard": False},
)
assert defaults == Config() and Config.from_preset("classic", p=13).lam == 0 and Config.from_preset("fast").dropout == 0
cluster = Cluster(executor="slurm", partition="a", gpus=1, cpus=2, mem_gb=3, time_limit="4h", conditions_per_job=5)
assert cluster.time_limit == 240
try:
    Config(p=1)
except CanonrepError as error:
    assert str(error).startswith("p: ")
else:
    raise AssertionError


def penalty(batch):
    assert isinstance(batch, Batch) and batch.readout is None and batch.embedding is None
    assert batch.tokens.shape[1] == 4 and batch.labels.shape == batch.features.shape[:1] and "Dense_0" in batch.params
    assert batch.logits.shape == batch.projected.shape == (len(batch.labels), len(batch.projector))
    return own.absolute_deviation(batch)


seen = []
pieces = {"model": own.Bag, "penalty": penalty, "optimizer": optax.adam(0.01), "metrics": own.largest_logit}
result = train(Config(**DATA, steps=20, out="own"), **pieces, callback=seen.append, verbose=False)
assert isinstance(result, Result) and set(result.custom) == set(pieces) and result.summary["steps_done"] == 20
assert isinstance(seen[-1], Evaluation) and (seen[-1].path, seen[-1].settings) == (result.path, result.settings)
assert seen[-1].step == 20 and len(seen[-1].metrics) == 2 and "custom_val_largest" in load("own").metrics
assert result.spectrum["amplitude"].shape == (2, 2, 6) and result.snapshot_steps[:-1] == [0]  # as the changelog says
assert result.snapshot(42, 0, model=own.Bag).activations("features")["features"].shape == (12, 12, 16)

nothing = dict.fromkeys(["model", "penalty", "optimizer", "metrics", "callback", "cluster"])
results = sweep(grid(lam=[0, 0.1], steps=20, **DATA, **SIZES), out="sweep", **nothing, verbose=False)
assert isinstance(results, Sweep) and results.swept == ("lam",) and results.path.name == "sweep"
assert (len(results.runs), len(results.summary), len(results.metrics)) == (2, 4, 8)
snapshot = results.run(lam=0.1).snapshot(seed=42, step=None)
assert isinstance(snapshot, Snapshot) and (snapshot.seed, snapshot.step) == (42, 20)
layers = ["attention_norm", "query", "key", "value", "output", "mlp_norm", "mlp_in", "mlp_out", "attention"]
assert {"embedded", "block_0", "features", *(f"block_0.{name}" for name in layers)} <= set(snapshot.activations())

model = baseline.Transformer(12, **SIZES, dropout=0.1, tied=True, dtype="float32").eval()
model.load_state_dict(baseline.to_torch(snapshot.weights))
assert baseline.from_torch(model.state_dict()).keys() == snapshot.weights.keys()
tokens = torch.tensor([[5, 12, 2, 13]])
assert torch.equal(model(tokens), snapshot.torch_model()(tokens))

task = make_task(name="div", p=13, table=None)
assert task.n == len(task.elements) == 12 and (task.labels == snapshot.labels).all()
subspace = canonical_subspace(task, delta=0.02, modes=[1, 2])
assert isinstance(subspace, Subspace) and subspace.modes == (1, 2) and np.trace(subspace.projector).round() == 4
analysis = subspace.analyze(snapshot.logits(), train_mask=snapshot.train_mask, first_column=0)
assert isinstance(analysis, Analysis) and analysis.left_out == () and len(analysis.spectrum) == 6
assert len(analysis.active_irreps) == analysis.metrics["num_active"]
assert np.isclose(subspace.penalty(snapshot.logits(), first_column=0), analysis.metrics["deviation_energy"])
assert boolean.analyze("x0 + x0*x1*x2", unseen="x0=-1", radius=None, d=4, epsilon=0.1)["leap"] == 2
