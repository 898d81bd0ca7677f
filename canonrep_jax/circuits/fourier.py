"""Which irreps the embeddings, the readout and the neurons are made of."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from canonrep_jax import parsing
from canonrep_jax.canonical.sums import column_energy
from canonrep_jax.circuits.probe import Chosen, Probe
from canonrep_jax.config.settings import RunConfig, named_setting
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.models.roles import NEURONS
from canonrep_jax.results.snapshot import Snapshot
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.task import Task

DEAD = 1e-12  # a neuron's variance, as a share of the largest in its layer
BLOB = 0.95  # an irrep with less of the variance in its own plane shows no shape; wide random embeddings give 0.9
NEURON_COLUMNS = ["layer", "neuron", "mode", "irrep", "share", "variance"]
CIRCLE_COLUMNS = ["mode", "irrep", "element", "x", "y", "character", "share"]


def natural_order(task: Task) -> Int[np.ndarray, " n"]:
    """A cyclic group's elements as the powers of its generator, along which its irreps are waves."""
    if not task.irreps.cyclic or task.n == 2:
        return np.arange(task.n)
    cos, sin = task.irrep_matrices(1)[:, :, 0].T
    return np.argsort(np.round(np.arctan2(sin, cos) / (2 * np.pi) * task.n) % task.n)


def _shares(energy: np.ndarray) -> np.ndarray:
    return energy / max(energy.sum(), np.finfo(float).tiny)


def _energy_by_mode(weight: Float[np.ndarray, "n d"], irreps: Irreps) -> Float[np.ndarray, " nontrivial"]:
    return irreps.sum_by_mode(column_energy(weight, irreps))[1:]


def spectra(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """A row per mode: if it is `active`, its `amplitude`, and its share of the `logits`, `embedding` and `readout`.

    A share is of the squared norm, after the mean over the elements is taken off. A further column, `chosen`, marks
    the `irreps` if any are given.
    """
    probe = Probe.of(snapshot, irreps)
    table = probe.analysis.spectrum.reset_index()
    table = table.assign(irrep=probe.irreps.names[1:], logits=_shares(table.logit_energy))
    for name in ("embedding", "readout"):
        weight = probe.sown.get(name)
        table[name] = np.nan if weight is None else _shares(_energy_by_mode(weight, probe.irreps))
    table = table[["mode", "irrep", "active", "amplitude", "logits", "embedding", "readout"]]
    return table.assign(chosen=table["mode"].isin(probe.chosen)) if probe.chosen else table


def plane(embedding: Float[np.ndarray, "n d"], irreps: Irreps, mode: int) -> Float[np.ndarray, "n 2"]:
    """The whole embeddings, seen along the two directions that hold most of this irrep. One of dimension 1 has one."""
    centred = embedding - embedding.mean(axis=0)
    directions = np.linalg.svd(irreps.basis[:, irreps.mask([mode])].T @ centred, full_matrices=False).Vh[:2]
    return np.pad(centred @ directions.T, ((0, 0), (0, 2 - len(directions))))


def circles(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """A row per active irrep and element: its embedding's `x` and `y` in that irrep's plane, and χ(g) / χ(e).

    The irrep with the largest amplitude comes first. A frequency that the model uses puts the elements on a circle, and
    the `share` of their variance in the plane that is the irrep's is then near 1. `irreps` replace the active ones.
    """
    probe, tables = Probe.of(snapshot, irreps), []
    amplitudes = probe.analysis.spectrum.amplitude
    strongest_first = amplitudes.loc[list(probe.key_irreps)].sort_values(ascending=False).index
    for mode in strongest_first if "embedding" in probe.sown else ():
        points = plane(probe.sown["embedding"], probe.irreps, mode)
        share = _shares(_energy_by_mode(points, probe.irreps))[mode - 1]
        columns = (mode, probe.irreps.names[mode], probe.task.elements, *points.T, probe.irreps.characters[mode], share)
        tables.append(pd.DataFrame(dict(zip(CIRCLE_COLUMNS, columns, strict=True))))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=CIRCLE_COLUMNS)


def explained_variance(activations: Float[np.ndarray, "n n unit"], irreps: Irreps) -> Float[np.ndarray, "modes unit"]:
    """By mode, the variance over the pairs that lies in that irrep alone: in a, in b, or in their product.

    For a frequency k these are the polynomials of degree two in cos and sin of ka and kb, as in Nanda et al. Row 0 has
    the whole variance.
    """
    basis, n = irreps.basis.astype(np.float32), irreps.n
    centred = activations - activations.mean(axis=(0, 1), dtype=np.float64).astype(np.float32)
    energy = np.square(np.einsum("ai,bj,abu->uij", basis, basis, centred, optimize=True), dtype=np.float64) / n**2
    by_modes = irreps.sum_by_mode(irreps.sum_by_mode(energy).swapaxes(1, 2))
    explained = np.einsum("ukk->uk", by_modes) + by_modes[:, 0, :] + by_modes[:, :, 0]
    explained[:, 0] = by_modes.sum(axis=(1, 2))
    return explained.T


def neurons(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """A row per neuron, after the activation: its dominant `mode`, and the `share` of its `variance` that it explains.

    The variance is over all pairs, and is added up over the positions that the logits depend on. A neuron that does not
    vary has the mode 0, and no share. With `irreps`, `chosen` says whether the dominant one is among them, and
    `chosen_share` is what they explain together.
    """
    probe, tables = Probe.of(snapshot, irreps), []
    for (kind, layer), values in probe.sites.items():
        if kind == NEURONS:
            by_position = (explained_variance(x, probe.irreps) for x in np.moveaxis(values[..., 0], 2, 0))
            by_mode = np.sum(list(by_position), axis=0)
            variance, explained = by_mode[0], by_mode[1:]
            alive = variance > DEAD * variance.max()
            mode = np.where(alive, np.argmax(explained, axis=0) + 1, 0)
            shares = by_mode / np.where(alive, variance, np.nan)
            share = shares[1:].max(axis=0)
            columns = (layer, np.arange(len(mode)), mode, np.array(probe.irreps.names)[mode], share, variance)
            table = pd.DataFrame(dict(zip(NEURON_COLUMNS, columns, strict=True)))
            if chosen := list(probe.chosen):
                table = table.assign(chosen=np.isin(mode, chosen), chosen_share=shares[chosen].sum(axis=0))
            tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=NEURON_COLUMNS)


FIT = ["train_acc", "val_acc", "train_loss", "val_loss"]
OF_KEY_IRREPS = ["restricted_loss", "val_restricted_loss", "excluded_loss"]
WITH_NO_SPLIT = ["population_acc", "population_loss", "restricted_loss"]
PHASES = ("memorizing", "forming the circuit", "cleaning up")


def progress_row(probe: Probe, key_irreps: tuple[int, ...]) -> dict[str, float]:
    metrics = {} if probe.diverged else probe.measured(key_irreps).metrics
    if not key_irreps:
        metrics = metrics | dict.fromkeys(OF_KEY_IRREPS, np.nan)
    columns = FIT + OF_KEY_IRREPS if probe._knows_split else WITH_NO_SPLIT
    return {"step": probe.step} | {name: metrics.get(name, np.nan) for name in columns}


def progress(snapshots: Iterable[Snapshot], *, irreps: Chosen = None) -> pd.DataFrame:
    """A row per snapshot. The restricted and the excluded losses are for the irreps that are active in the latest.

    So `val_restricted_loss` shows that circuit growing before the held-out loss does. They are NaN if the latest has no
    active irreps, unless `irreps` names others. Snapshots with no training mask give only what is over all pairs.
    """
    require_type("snapshots", snapshots, Iterable, "a list of Snapshots")
    listed = list(snapshots)
    if not listed or not all(isinstance(each, Snapshot) for each in listed):
        raise SettingError("snapshots", "it must be a list of one or more Snapshots")
    listed.sort(key=lambda each: each.step)
    last = Probe.of(listed[-1], irreps)
    key_irreps = last.chosen if last.diverged else last.key_irreps
    return pd.DataFrame([progress_row(Probe.of(each), key_irreps) for each in (*listed[:-1], last)])


def _has_a_circuit(curves: pd.DataFrame, chance: float) -> pd.Series:
    """By step. A run's `metrics` have the loss of its active irreps as the `learned_` twin."""
    generalizing = curves.val_loss < chance
    for name in ("learned_val_restricted_loss", "val_restricted_loss"):
        if name in curves:
            return generalizing | (curves[name] < chance)
    return pd.Series(generalizing.any(), curves.index)


def phases(curves: pd.DataFrame, num_classes: int, grok_acc: float = RunConfig.grok_acc) -> pd.DataFrame:
    """A row per phase that has begun, with the steps at which it `begins` and `ends`, if it has ended.

    Memorizing ends when the training accuracy has reached `grok_acc`, and the held-out restricted loss of the active
    irreps is under the loss of a uniform guess. The circuit then forms until the whole held-out loss is under that too,
    and is cleaned up until the held-out accuracy reaches `grok_acc`. A model that generalizes as it fits has phases of
    no length, and one that only memorizes stays in the first.

    Args:
        curves: One seed's rows of a run's `metrics`, or what `progress` returns. If they have no held-out restricted
            loss, memorizing ends with the fit, provided that the held-out loss ever falls under a guess's.
        num_classes: The task's n.
        grok_acc: The accuracy that counts as memorized, and as generalized.

    >>> curves = {"step": [0, 1, 5, 7], "train_acc": [0, 1, 1, 1], "val_loss": [2, 9, 1, 0], "val_acc": [0, 0, 0.6, 1]}
    >>> phases(pd.DataFrame(curves), 7).ends.tolist()
    [1, 5, 7]
    """
    require_type("curves", curves, pd.DataFrame, "a table")
    if {"step", "train_acc", "val_loss", "val_acc"} - set(curves) or curves.empty or curves.step.duplicated().any():
        raise SettingError("curves", "give one seed's table, with the columns step, train_acc, val_loss and val_acc")
    chance, grok_acc = (
        math.log(parsing.named("num_classes", parsing.integer(2), num_classes)),
        named_setting("grok_acc", grok_acc),
    )
    forming = (curves.train_acc >= grok_acc) & _has_a_circuit(curves, chance)
    ends = (forming, curves.val_loss < chance, curves.val_acc >= grok_acc)
    rows, begins = [], curves.step.min()
    for phase, over in zip(PHASES, ends, strict=True):
        rows.append((phase, begins, begins := curves.step[over & (curves.step >= begins)].min()))
        if pd.isna(begins):
            break
    return pd.DataFrame(rows, columns=["phase", "begins", "ends"]).astype({"begins": "Int64", "ends": "Int64"})
