"""Experiment 2's losses pair by pair. They are kept beside a run's metrics, so that its weights need not be."""

import numpy as np
import pandas as pd

from canonrep_jax import CanonrepError, Result
from canonrep_jax.errors import DamagedFile
from canonrep_jax.folders import files, outputs
from canonrep_jax.folders.files import read_npz
from canonrep_jax.studies.publishing import COMMAND
from canonrep_jax.tasks.splits import shuffled_pairs
from canonrep_jax.tasks.task import modular_task

FILE = "samples.npz"
PAIRS = 400  # drawn once from all pairs, and the same for every seed
EARLY_STEP = 1000


def measure(result: Result) -> dict[str, np.ndarray]:
    """At an early snapshot and at the end: L(z), and for V* and the seed's own irreps, d_L(H) and L(z) - L(z*)."""
    import jax.numpy as jnp  # here, so that judging stored samples need not wait for JAX

    from canonrep_jax.canonical.deviation import decompose, deviation_loss, exact_loss, projector

    task, spectrum = modular_task(result.settings["task"], result.settings["p"]), result.spectrum
    pairs = shuffled_pairs(task.n, 0)[:PAIRS]
    labels, basis, last = (
        jnp.asarray(task.labels.reshape(-1)[pairs]),
        jnp.asarray(task.irreps.basis),
        spectrum["step"][-1],
    )
    tables = []
    for step in sorted({EARLY_STEP, last} & {last, *result.snapshot_steps} & set(spectrum["step"])):
        for i, seed in enumerate(spectrum["seed"].tolist()):
            z = jnp.asarray(result.snapshot(seed, int(step)).logits().reshape(-1, task.n)[pairs])
            own = spectrum["mode"][spectrum["active"][spectrum["step"] == step][0, i] == 1]
            columns = {"loss": np.asarray(exact_loss(z, labels))}
            for prefix, modes in (("", result.settings["modes"]), ("learned_", own)):
                z_star, H = decompose(z, projector(basis, jnp.asarray(task.irreps.mask(modes))))
                blank = np.float32(0 if len(modes) else np.nan)
                columns[f"{prefix}deviation_loss"] = np.asarray(deviation_loss(z_star, H, labels)) + blank
                columns[f"{prefix}excess_loss"] = columns["loss"] - np.asarray(exact_loss(z_star, labels)) + blank
            tables.append(pd.DataFrame({"step": np.int32(step), "seed": np.int32(seed), **columns}))
    return {name: values.to_numpy() for name, values in pd.concat(tables).items()}


def read(result: Result) -> pd.DataFrame:
    """A row per step, seed and pair. They are measured if the run has none yet, or has gone on since."""
    path = result.path / FILE
    problem = f"{path} is missing or out of date"
    try:
        if (stored := read_npz(path, ["step"]))["step"].max() == result.summary["steps_done"]:
            return pd.DataFrame(stored)
    except DamagedFile as damage:
        problem = str(damage)
    except FileNotFoundError:
        pass
    try:
        arrays = measure(result)
    except CanonrepError as error:
        raise CanonrepError(f"{problem}, and the weights to make it from are not there ({error})") from None
    outputs.write(COMMAND, result.path, {FILE: files.as_npz(arrays)})
    return pd.DataFrame(arrays)


def correlations(samples: pd.DataFrame, x: str, y: str) -> pd.Series:
    """Pearson's r over the pairs, by step and seed."""
    return samples.groupby(["step", "seed"])[[x, y]].corr().xs(x, level=-1)[y].dropna()
