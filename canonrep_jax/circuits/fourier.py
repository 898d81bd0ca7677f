"""Which irreps the embeddings, the readout and the neurons are made of, and since when."""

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
from canonrep_jax.results.summary import halfway
from canonrep_jax.tasks.irreps import Irreps
from canonrep_jax.tasks.task import Task

DEAD = 1e-12  # a neuron's variance, as a share of the largest in its layer
NEURON_COLUMNS = ["layer", "neuron", "mode", "irrep", "share", "variance"]
CIRCLE_COLUMNS = ["mode", "irrep", "element", "x", "y", "character", "share"]
FIT = ["train_acc", "val_acc", "train_loss", "val_loss"]
OF_KEY_IRREPS = ["restricted_loss", "val_restricted_loss", "excluded_loss"]
WITH_NO_SPLIT = ["population_acc", "population_loss", "restricted_loss"]
PHASES = ("memorizing", "forming the circuit", "cleaning up")


def natural_order(task: Task) -> Int[np.ndarray, " n"]:
    """Order a cyclic group's elements as powers of its generator, so that its irreps are waves."""
    if not task.irreps.cyclic or task.n == 2:
        return np.arange(task.n)
    cos, sin = task.irrep_matrices(1)[:, :, 0].T
    return np.argsort(np.round(np.arctan2(sin, cos) / (2 * np.pi) * task.n) % task.n)


def shares(energy: np.ndarray) -> np.ndarray:
    return energy / max(energy.sum(), np.finfo(float).tiny)


def energy_by_mode(weight: Float[np.ndarray, "n d"], irreps: Irreps) -> Float[np.ndarray, " nontrivial"]:
    return irreps.sum_by_mode(column_energy(weight, irreps))[1:]


def spectra(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """Find each irrep's share of the embeddings, the readout and the logits.

    Args:
        snapshot: A model of a table with a group on its classes.
        irreps: Irreps, by number or by name, to mark in a further column, `chosen`.

    Returns:
        A row per `mode`: if it is `active`, its `amplitude`, and its share of the `logits`, `embedding` and `readout`.
        A share is of the squared norm, after the mean over the elements is taken off.
    """
    probe = Probe.of(snapshot, irreps)
    table = probe.analysis.spectrum.reset_index()
    table = table.assign(irrep=probe.irreps.names[1:], logits=shares(table.logit_energy))
    for name in ("embedding", "readout"):
        weight = probe.sown.get(name)
        table[name] = np.nan if weight is None else shares(energy_by_mode(weight, probe.irreps))
    table = table[["mode", "irrep", "active", "amplitude", "logits", "embedding", "readout"]]
    return table.assign(chosen=table["mode"].isin(probe.chosen)) if probe.chosen else table


def plane(embedding: Float[np.ndarray, "n d"], irreps: Irreps, mode: int) -> Float[np.ndarray, "n 2"]:
    """Project the embeddings onto the two directions, or the one, that hold most of this irrep."""
    centred = embedding - embedding.mean(axis=0)
    directions = np.linalg.svd(irreps.basis[:, irreps.mask([mode])].T @ centred, full_matrices=False).Vh[:2]
    return np.pad(centred @ directions.T, ((0, 0), (0, 2 - len(directions))))


def circles(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """Project the embeddings onto each active irrep's plane, where a frequency in use is a circle.

    Args:
        snapshot: A model of a table with a group on its classes.
        irreps: Irreps, by number or by name, to take in place of the active ones.

    Returns:
        A row per irrep and `element`, with its `x`, `y` and `character` χ(g) / χ(e). The largest amplitude comes
        first. The irrep's `share` of the variance in the plane is near 1 for a circle.
    """
    probe = Probe.of(snapshot, irreps)
    amplitudes = probe.analysis.spectrum.amplitude.loc[list(probe.key_irreps)]
    if amplitudes.empty or "embedding" not in probe.sown:
        return pd.DataFrame(columns=CIRCLE_COLUMNS)
    tables = []
    for mode in amplitudes.sort_values(ascending=False).index:
        points = plane(probe.sown["embedding"], probe.irreps, mode)
        share = shares(energy_by_mode(points, probe.irreps))[mode - 1]
        columns = (mode, probe.irreps.names[mode], probe.task.elements, *points.T, probe.irreps.characters[mode], share)
        tables.append(pd.DataFrame(dict(zip(CIRCLE_COLUMNS, columns, strict=True))))
    return pd.concat(tables, ignore_index=True)


def explained_variance(activations: Float[np.ndarray, "n n unit"], irreps: Irreps) -> Float[np.ndarray, "modes unit"]:
    """Find the variance over the pairs that lies in each irrep alone: in a, in b, or in both.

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
    """Find each neuron's dominant irrep, after the activation.

    Args:
        snapshot: A model of a table with a group on its classes.
        irreps: Irreps for two further columns: whether the dominant one is among the `chosen`, and the `chosen_share`
            that they explain together.

    Returns:
        A row per neuron, with its dominant `mode` and the `share` of its `variance` that this explains. The variance
        is over all pairs, summed over the positions that the logits depend on. A constant neuron has the mode 0.
    """
    probe = Probe.of(snapshot, irreps)
    tables = []
    for (kind, layer), values in probe.sites.items():
        if kind != NEURONS:
            continue
        by_position = np.moveaxis(values[..., 0], 2, 0)
        by_mode = np.sum([explained_variance(x, probe.irreps) for x in by_position], axis=0)
        variance = by_mode[0]
        alive = variance > DEAD * variance.max()
        mode = np.where(alive, np.argmax(by_mode[1:], axis=0) + 1, 0)
        shares = by_mode / np.where(alive, variance, np.nan)
        names = np.array(probe.irreps.names)[mode]
        columns = (layer, np.arange(len(mode)), mode, names, shares[1:].max(axis=0), variance)
        table = pd.DataFrame(dict(zip(NEURON_COLUMNS, columns, strict=True)))
        if chosen := list(probe.chosen):
            table = table.assign(chosen=np.isin(mode, chosen), chosen_share=shares[chosen].sum(axis=0))
        tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=NEURON_COLUMNS)


def progress_row(probe: Probe, key_irreps: tuple[int, ...]) -> dict[str, float]:
    metrics = {} if probe.diverged else probe.measured(key_irreps).metrics
    if not key_irreps:
        metrics = metrics | dict.fromkeys(OF_KEY_IRREPS, np.nan)
    columns = FIT + OF_KEY_IRREPS if probe._knows_split else WITH_NO_SPLIT
    return {"step": probe.step} | {name: metrics.get(name, np.nan) for name in columns}


def progress(snapshots: Iterable[Snapshot], *, irreps: Chosen = None) -> pd.DataFrame:
    """Follow the circuit of the latest snapshot back through time.

    Args:
        snapshots: One seed's, in any order.
        irreps: Irreps, by number or by name, to follow in place of those that are active in the latest.

    Returns:
        A row per `step`, with the fit and the restricted and excluded losses, which are NaN if there is no irrep to
        follow. Snapshots with no training mask give only what is over all pairs.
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
    """Mark the steps at which a held-out loss, whole or of the active irreps, beats chance."""
    generalizing = curves.val_loss < chance
    for name in ("learned_val_restricted_loss", "val_restricted_loss"):
        if name in curves:
            return generalizing | (curves[name] < chance)
    return pd.Series(generalizing.any(), curves.index)


def phases(curves: pd.DataFrame, num_classes: int, grok_acc: float = RunConfig.grok_acc) -> pd.DataFrame:
    """Place Nanda et al.'s three phases of grokking.

    Memorizing ends when the training accuracy has reached `grok_acc`, and the held-out restricted loss of the active
    irreps is under the loss of a uniform guess. It ends at the latest when the held-out accuracy is halfway from a
    guess's to 100%, and is skipped if that comes no later than the fit. The circuit then forms until the whole held-out
    loss is under a guess's, and is cleaned up until the held-out accuracy reaches `grok_acc`.

    Args:
        curves: One seed's rows of a run's `metrics`, or what `progress` returns. If they have no held-out restricted
            loss, memorizing ends with the fit, provided that the held-out loss ever falls under a guess's.
        num_classes: The task's n.
        grok_acc: The accuracy that counts as memorized, and as generalized.

    Returns:
        A row per `phase` that has begun, with the step at which it `begins` and, if it has ended, `ends`.

    >>> curves = {"step": [0, 1, 5, 7], "train_acc": [0, 1, 1, 1], "val_loss": [2, 9, 1, 0], "val_acc": [0, 0, 0.6, 1]}
    >>> phases(pd.DataFrame(curves), 7).ends.tolist()
    [1, 5, 7]
    """
    require_type("curves", curves, pd.DataFrame, "a table")
    if {"step", "train_acc", "val_loss", "val_acc"} - set(curves) or curves.empty or curves.step.duplicated().any():
        raise SettingError("curves", "give one seed's table, with the columns step, train_acc, val_loss and val_acc")
    num_classes = parsing.named("num_classes", parsing.integer(2), num_classes)
    chance = math.log(num_classes)
    grok_acc = named_setting("grok_acc", grok_acc)
    has_fitted, generalizes = curves.train_acc >= grok_acc, curves.val_acc >= halfway(num_classes)
    forming = generalizes | (has_fitted & _has_a_circuit(curves, chance))
    if generalizes.any() and not (has_fitted & (curves.step < curves.step[generalizes].min())).any():
        forming[:] = True  # no evaluation has seen it memorize
    criteria = (forming, curves.val_loss < chance, curves.val_acc >= grok_acc)
    rows = []
    begins = curves.step.min()
    for phase, is_over in zip(PHASES, criteria, strict=True):
        ends = curves.step[is_over & (curves.step >= begins)].min()
        rows.append((phase, begins, ends))
        if pd.isna(ends):
            break
        begins = ends
    return pd.DataFrame(rows, columns=["phase", "begins", "ends"]).astype({"begins": "Int64", "ends": "Int64"})
