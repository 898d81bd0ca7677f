"""A job small enough to train in a blink, and ways to look at what it leaves."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

from canonrep_jax import Config
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.config.condition import Condition
from canonrep_jax.folders import checkpoints
from canonrep_jax.launch.prepare import Preparer
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.training import job
from canonrep_jax.training.custom_model import weight_shapes

ROOT = Path(__file__).parent.parent
PATIENCE = 180  # only against a hang
DATA = {"task": "div", "p": 13, "frac": 0.5, "modes": "1,2", "batch_size": 16, "num_seeds": 2, "deterministic": True}
MODEL = {"d_model": 16, "num_heads": 2, "d_ff": 32, "num_layers": 1}
TINY = DATA | MODEL | {"steps": 40, "eval_every": 20}
# One that groks. Tests that need optimized programs share it, since those take five times as long to compile.
SMALL = {"task": "sub", "p": 31, "frac": 0.6, "num_seeds": 2, "d_model": 64, "d_ff": 128, "num_layers": 1}
SMALL |= {"batch_size": 128, "lr": 3e-3, "deterministic": True}
ON_A_GPU = {"layout": "gpu", "dtype": "bfloat16", "vmap_width": 2}


def tiny(**changes):
    return Config(**TINY | changes)


def tiny_scale():
    """In place of the paper's conditions."""
    return [TINY | {"steps": 40, "snapshot_steps": [20], "lam": lam} for lam in (0, 0.1)]


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def assemble(config, **pieces):
    """The resolved config and its definition."""
    config = job.on_this_device(config.resolved)
    return config, job.define_step(config, pieces)


def random_snapshot(config, **pieces):
    """With no training, and so nothing to compile."""
    config, definition = assemble(config.opened(), **pieces)
    shapes, rng = to_arrays(weight_shapes(definition.model, config.form, 2)), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.6, (config.num_seeds, *x.shape)).astype("float32") for name, x in shapes.items()}
    return Snapshot._from_all_seeds(config, definition.model, [], weights, 0, config.seed)


def inputs_of(config, seed):
    seed_task = SeedTask(config, seed)
    return job.run_inputs(seed_task, seed_task.dataset())


def copy_results(target):
    """Without what git ignores, which training in results/ leaves there."""
    ignored = shutil.ignore_patterns("checkpoints", "snapshots", "batches.npz")
    shutil.copytree(ROOT / "results", target, ignore=ignored)
    for figure in [*target.glob("paper/*.png"), *target.glob("paper/*-frac*/*.png")]:
        figure.unlink()
    return target


def skip_rendering(monkeypatch):
    """Figures are still built, but each is saved as one pixel, since rendering is slow."""
    pixel = Image.new("RGB", (1, 1))
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, target, **__: pixel.save(target, "png"))


def contents(folder):
    """Every file's bytes, to show that nothing was touched."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def put(out, names, random):
    """Write files of random bytes under these names, and return their contents."""
    files = {out / name: random.bytes(20) for name in names}
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return files


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_same_run(a, b):
    """Bit for bit: weights, optimizer state, every step's loss and every evaluation. Only the clock may differ."""
    first, second = (checkpoints.restore(folder / "checkpoints") for folder in (a, b))
    names = {name for name in first | second if not name.startswith("history.seconds")}
    assert any(name.startswith("state.params") for name in names)
    for name in names:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)
    assert (a / "metrics.csv").read_bytes() == (b / "metrics.csv").read_bytes()


def prepared(given, **pieces):
    """The run, checked as `train` checks it. Nothing is compiled or written."""
    condition = given if isinstance(given, Condition) else Condition.of(given, **pieces)
    return Preparer().prepare(condition, Path("nowhere"), None)
