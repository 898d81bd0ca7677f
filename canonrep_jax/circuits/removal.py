"""Ablations: how well the model does with one of its parts removed, and with that part alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, PyTree

from canonrep_jax.canonical.deviation import Values
from canonrep_jax.circuits.fourier import natural_order, neurons
from canonrep_jax.circuits.probe import Chosen, Probe
from canonrep_jax.circuits.scores import SCORES, of_frequencies, of_subspaces, phases_of, scores, summed, tie_of
from canonrep_jax.models.roles import HEADS, NEURONS, Site
from canonrep_jax.results.inference import each_row
from canonrep_jax.results.snapshot import Snapshot

Parts = Mapping[str, Bool[np.ndarray, " unit"]]  # by name, the units that make up each


@partial(jax.jit, static_argnums=(0, 1))
def _with_units(
    model: nn.Module, site: Site, variables: PyTree, mean: Array, parts: Bool[Array, "part unit"], *batch: Array
) -> Float[Array, "part 4"]:
    """Sum the `SCORES` of each part of a site. `vmap` computes what comes before the site once."""
    tokens, labels = batch
    tie = tie_of(jnp.asarray(model.apply(variables, tokens, train=False)))

    def keeping(units: Bool[Array, " unit"]) -> Float[Array, " 2"]:
        def hook(here: Site, x: Array) -> Array:
            return jnp.where(units[None, None, :, None], x, mean[None]) if here == site else x

        logits = jnp.asarray(model.apply(variables, tokens, train=False, hook=hook))
        return summed(scores(logits, labels, tie), labels)

    removed, alone = jnp.split(jax.vmap(keeping)(jnp.concatenate([~parts, parts])), 2)
    return jnp.hstack([removed, alone])


def _means(probe: Probe, of_row: Callable[[int], Float[Values, "part 4"]]) -> Float[np.ndarray, "part 4"]:
    """Average scores over all pairs, a row of the table at a time, which bounds the memory."""
    total = sum(np.asarray(row, np.float64) for row in each_row(probe.task.n, of_row))
    return np.asarray(total) / np.count_nonzero(probe.labels >= 0)


def _of_columns(probe: Probe, columns: Bool[np.ndarray, "part n"]) -> Float[np.ndarray, "part 4"]:
    """Score parts that each span the same number of columns of the basis."""
    logits, labels = probe.logits(), probe.labels
    bases = jnp.asarray(np.stack([probe.irreps.basis[:, each] for each in columns]), jnp.float32)
    return _means(probe, lambda a: of_subspaces(bases, logits[a], labels[a]))


def _of_several(probe: Probe, modes: Iterable[int]) -> Float[np.ndarray, "1 4"]:
    """Score some irreps together, or the others if narrower: removing the one keeps the other."""
    constant = probe.irreps.mask([0])  # which changes no score, and keeps both from being empty
    inside = probe.irreps.mask(modes) | constant
    outside = ~inside | constant
    if inside.sum() <= outside.sum():
        return _of_columns(probe, inside[None])
    return np.roll(_of_columns(probe, outside[None]), 2, axis=1)


def _of_each_irrep(probe: Probe) -> Float[np.ndarray, "nontrivial 4"]:
    if probe.irreps.cyclic:
        order = natural_order(probe.task)
        labels = np.where(probe.labels >= 0, np.argsort(order)[probe.labels], -1)
        logits, phases = probe.logits(), phases_of(probe.task.n)
        return _means(probe, lambda a: of_frequencies(phases, logits[a].take(order, axis=1), labels[a]))
    dims = probe.irreps.dims[1:]
    found = np.empty((len(dims), len(SCORES)))
    for dim in np.unique(dims):
        modes = np.flatnonzero(dims == dim) + 1
        found[modes - 1] = _of_columns(probe, modes[:, None] == probe.irreps.column_mode)
    return found


def _of_irreps(probe: Probe) -> pd.DataFrame:
    spectrum = probe.analysis.spectrum
    found = [_of_several(probe, spectrum.index), _of_several(probe, probe.key_irreps), _of_each_irrep(probe)]
    parts = ["all", "chosen" if probe.chosen else "active", *probe.irreps.names[1:]]
    key_is_active = bool(spectrum.active.loc[list(probe.key_irreps)].all())
    table = pd.DataFrame(np.concatenate(found), columns=SCORES)
    table = table.assign(kind="irrep", part=parts, active=[True, key_is_active, *spectrum.active])
    return table.assign(chosen=[True, True, *spectrum.index.isin(probe.chosen)])


def _units(probe: Probe, table: pd.DataFrame) -> Iterator[tuple[Site, Parts]]:
    """Yield each layer's parts: its heads, its neurons of each key irrep, and its other neurons."""
    for (kind, layer), values in probe.sites.items():
        if kind == HEADS:
            yield (kind, layer), {str(head): one for head, one in enumerate(np.eye(values.shape[3], dtype=bool))}
        elif kind == NEURONS:
            modes = table["mode"][table.layer == layer].to_numpy()
            clusters = {probe.irreps.names[mode]: modes == mode for mode in probe.key_irreps}
            clusters["others"] = ~np.isin(modes, probe.key_irreps)
            yield (kind, layer), {name: members for name, members in clusters.items() if members.any()}


def _of_units(probe: Probe, site: Site, parts: Parts) -> pd.DataFrame:
    mean = probe.by_operands(probe.sites[site]).mean(axis=(0, 1), dtype=np.float64)
    members = np.array(list(parts.values()))
    tokens, labels = probe._entering(), probe.labels
    of_row = partial(_with_units, probe._model, site, probe.variables, jnp.asarray(mean, jnp.float32), members)
    table = pd.DataFrame(_means(probe, lambda a: of_row(tokens[a], labels[a])), columns=SCORES)
    kind = "head" if site[0] == HEADS else "neurons"
    return table.assign(kind=kind, layer=site[1], part=list(parts), size=members.sum(axis=1))


def ablate(probe: Probe, its_neurons: pd.DataFrame) -> pd.DataFrame:
    """Compute `ablations`, given the table of `neurons`."""
    units = (_of_units(probe, *each) for each in _units(probe, its_neurons))
    table = pd.concat([_of_irreps(probe), *units], ignore_index=True)
    marks = ["active", "chosen"] if probe.chosen else ["active"]
    table = table.reindex(columns=["kind", "layer", "part", "size", *marks, *SCORES])
    return table.astype({"layer": "Int64", "size": "Int64"} | dict.fromkeys(marks, "boolean"))


def ablations(snapshot: Snapshot, *, irreps: Chosen = None) -> pd.DataFrame:
    """Measure the model on all pairs with each of its parts removed, and with that part alone.

    An irrep is removed by projecting it out of the logits. A head, or the neurons that share a dominant irrep, are
    replaced by their mean over all pairs. Keeping them alone does that to the others of their layer.

    Args:
        snapshot: A model of a table with a group on its classes.
        irreps: Irreps to group the neurons by. The part "chosen" then takes the place of "active".

    Returns:
        A row per `part`, with its `removed_loss`, `removed_acc`, `alone_loss` and `alone_acc`. The part "all" kept
        alone is the whole model, and "active" is all active irreps together.
    """
    probe = Probe.of(snapshot, irreps)
    return ablate(probe, neurons(probe))
