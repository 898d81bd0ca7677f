"""The wait for everything that a user calls, on a small input and a large one, in turns with another checkout.

Each checkout has a folder of its own, with its compilation cache and with what the calls before have written.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import canonrep_jax
from benchmarks.commands import Figures, in_turns
from canonrep_jax import CanonrepError, canonical_subspace, cli, make_task

HERE = Path(canonrep_jax.__file__).parents[1]
NEW = "--out=new"  # a folder that is deleted before each call
FAST = "--preset=fast --task=div --frac=0.1"
SNAPSHOT = "snapshot = canonrep_jax.load('run').snapshot(42); params = snapshot.params; pair = snapshot.tokens[2, 3]; "
PATCH = "lambda params, pair, neurons: snapshot.apply(params, pair, {'block_0.neurons': neurons})"
ONE_SMALL_MODEL = "--lam=0 --num_layers=1 --num_seeds=1 --steps=100"

# A command of `canonrep`, or Python whose last statement is timed. One that does not write to NEW prepares later ones.
CALLS = {
    "grok on a finished run": f"grok {FAST} --out=run",
    "report": "report run",
    "dissect": "dissect run",
    "grok with rank and sharpness": f"grok {FAST} --diagnostics=rank,sharpness {NEW}",
    "a first gradient": SNAPSHOT + "jax.grad(snapshot.loss)(params)",
    "a first gradient under jax.jit": SNAPSHOT + "jax.jit(jax.grad(snapshot.loss))(params)",
    "a first patch": SNAPSHOT + f"({PATCH})(params, pair, 0.0)",
    "a first patch under jax.jit": SNAPSHOT + f"jax.jit({PATCH})(params, pair, 0.0)",
    "a first sharpness": SNAPSHOT + "snapshot.diagnostics('sharpness')",
    "a sweep of 2": f"sweep --preset=fast --p=23 --frac=0.5,0.7 --steps=100 {NEW}",
    "a sweep of 8": f"sweep --preset=fast --p=59 --frac=0.2,0.3,0.4,0.5 --lam=0,0.01 --steps=100 {NEW}",
    "a finished sweep of 12": "sweep --preset=fast --p=23 --frac=0.3,0.4,0.5,0.6 --seed=0,5,10 --steps=50 --out=grid",
    "report on that sweep": "report grid",
    "compare 2 runs": "compare run run --labels=a,b --out=new/figure.png",
    "load a run": "canonrep_jax.load('run').metrics",
    "load that sweep": "canonrep_jax.load('grid').metrics",
    "analyze, p = 31": f"analyze --logits=logits31.npy --task=add --p=31 {NEW}",
    "analyze, p = 257": f"analyze --logits=logits257.npy --task=add --p=257 {NEW}",
    "discover, p = 31": f"discover --table=table31.npy {NEW}",
    "discover, p = 257": f"discover --table=table257.npy {NEW}",
    "theory, p = 31": f"theory --p=31 {NEW}",
    "theory, p = 257": f"theory --p=257 {NEW}",
    "100 steps on words of 4 terms": f"grok --preset=sequence --p=31 --length=4 --answers=all --steps=100 {NEW}",
    "tracking S₅": f"grok --preset=tracking {NEW}",
    "100 steps on a million rows": f"grok --data=rows.csv --frac=0.9 {ONE_SMALL_MODEL} {NEW}",
    "analyze_boolean, 3 bits": "analyze_boolean --f=staircase:3",
    "analyze_boolean, 16 bits": "analyze_boolean --f=staircase:16",
}
TIMED = """
import time, jax, canonrep_jax
{}
began = time.perf_counter()
jax.block_until_ready({})
print(time.perf_counter() - began)
"""


def seconds(words: list[str], folder: Path, checkout: Path, is_cold: bool = False) -> Figures:
    """Run Python with these arguments. A script that times itself prints the seconds."""
    for stale in ["new", "cache"] if is_cold else ["new"]:
        shutil.rmtree(folder / stale, ignore_errors=True)
    places = {"PYTHONPATH": checkout, "XDG_CACHE_HOME": folder / "cache", "MPLCONFIGDIR": matplotlib.get_cachedir()}
    environment = os.environ | {name: str(place) for name, place in places.items()}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CanonrepError(f"{shlex.join(words)} failed: {done.stderr.strip().splitlines()[-1]}")
    return {"seconds": float(done.stdout) if words[0] == "-c" else time.perf_counter() - began}


def words_of(call: str) -> list[str]:
    if call.split()[0] in cli.COMMANDS:
        return ["-m", "canonrep_jax", *shlex.split(call)]
    before, _, timed = call.rpartition("; ")
    return ["-c", TIMED.format(before, timed)]


def write_inputs(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    for p in (31, 257):
        a, b, c = np.ogrid[:p, :p, :p]
        wave = sum(np.cos(2 * np.pi * k * np.arange(p) / p, dtype=np.float32) for k in (1, 5, 7))
        np.save(folder / f"logits{p}.npy", np.take(wave, a + b - c, mode="wrap"))
        np.save(folder / f"table{p}.npy", np.where(random.random((p, p)) < 10 / p, make_task("add", p).labels, -1))
    words = random.integers(10, size=(rows, 8))
    inputs = [" ".join(word) for word in words.astype(str).tolist()]
    pd.DataFrame({"input": inputs, "target": words.sum(axis=1) % 10}).to_csv(folder / "rows.csv", index=False)


def of_calls(calls: Mapping[str, str], rows: int, rounds: int, against: Path | None) -> Figures:
    """Time each call once it is warm. A call that the other checkout does not have is timed alone."""
    checkouts = {"this": HERE} | ({"other": against.resolve()} if against else {})
    figures = {}
    with tempfile.TemporaryDirectory() as parent:
        folders = {name: Path(parent, name) for name in checkouts}
        for folder in folders.values():
            folder.mkdir()
            write_inputs(folder, rows)
        for title, call in calls.items():
            contenders = {name: partial(seconds, words_of(call), folders[name], checkouts[name]) for name in checkouts}
            for name, warm_up in list(contenders.items()):
                try:
                    warm_up()
                except CanonrepError:
                    if name == "this":
                        raise
                    del contenders[name]
            figures[title] = in_turns(contenders, rounds, ["seconds"])["seconds"]
    return figures


def against_a_plain_script(p: int, seeds: int, rounds: int, against: Path | None) -> Figures:
    """Time the fast preset's whole command, warm and cold, in turns with the same recipe in plain PyTorch."""
    modes = ",".join(map(str, canonical_subspace(make_task("div", p)).modes))
    script = [str(Path(__file__).with_name("plain_script.py")), str(p), modes, str(seeds)]
    command = words_of(f"grok {FAST} --p={p} --num_seeds={seeds} {NEW}")
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as cold:
        contenders = {
            "plain script": partial(seconds, script, Path(warm), HERE),
            "warm": partial(seconds, command, Path(warm), HERE),
            "cold": partial(seconds, command, Path(cold), HERE, is_cold=True),
        }
        if against:
            contenders["other, warm"] = partial(seconds, command, Path(warm), against.resolve())
            contenders["other, cold"] = partial(seconds, command, Path(cold), against.resolve(), is_cold=True)
        for name in [name for name in contenders if name.endswith("warm")]:
            contenders[name]()
        return in_turns(contenders, rounds, ["seconds"])["seconds"]
