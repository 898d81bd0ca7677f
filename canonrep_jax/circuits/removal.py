"""Ablations: how well the model does with one of its parts removed, and with that part alone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax.circuits.fourier import neurons
from canonrep_jax.circuits.probe import Probe
from canonrep_jax.measure.deviation import Logits, exact_loss, exact_matmul, projector
from canonrep_jax.models.hooks import HEADS, NEURONS, Site
from canonrep_jax.results.rows import each_row
from canonrep_jax.results.snapshot import Snapshot

Parts = Mapping[str, Bool[np.ndarray, " unit"]]  # by name, the units that make up each
Scores = Float[Array, "variant 2"]  # the summed loss, and the number of right answers


def _scores(logits: Logits, labels: Int[Array, " batch"], whole: Logits) -> Float[Array, " 2"]:
    """Classes that tie for the first place share the credit, so that logits with no information score as chance.

    What a removal leaves may be only the rounding error of the `whole` model's logits, so those say what a tie is.
    """
    first = logits >= logits.max(axis=-1, keepdims=True) - 1e-6 * jnp.abs(whole).max()
    known = jnp.maximum(labels, 0)
    right = jnp.take_along_axis(first, known[:, None], axis=1)[:, 0] / first.sum(axis=-1)
    return jnp.where((labels >= 0)[None], jnp.stack([exact_loss(logits, known), right]), 0).sum(axis=1)


@jax.jit
def _with_columns(basis: Array, kept: Bool[Array, "variant n"], logits: Logits, labels: Int[Array, " batch"]) -> Scores:
    return jax.lax.map(lambda columns: _scores(exact_matmul(logits, projector(basis, columns)), labels, logits), kept)


@partial(jax.jit, static_argnums=(0, 1))
def _with_units(
    model: nn.Module, site: Site, variables: Any, mean: Array, kept: Bool[Array, "variant unit"], *batch: Array
) -> Scores:
    """What comes before the site does not depend on the variant, so `vmap` computes it once."""
    tokens, labels = batch
    whole = jnp.asarray(model.apply(variables, tokens, train=False))

    def variant(units: Bool[Array, " unit"]) -> Array:
        def hook(here: Site, x: Array) -> Array:
            return jnp.where(units[None, None, :, None], x, mean[None]) if here == site else x

        return _scores(jnp.asarray(model.apply(variables, tokens, train=False, hook=hook)), labels, whole)

    return jax.vmap(variant)(kept)


def _table(probe: Probe, parts: Parts, row: Callable[[Array, int], Scores]) -> pd.DataFrame:
    alone = np.array(list(parts.values()))
    kept = jnp.asarray(np.concatenate([~alone, alone]))
    total = np.array(list(each_row(probe.task.n, partial(row, kept))), np.float64).sum(axis=0)
    means = np.hstack(np.split(total, 2)) / np.count_nonzero(probe.labels >= 0)
    return pd.DataFrame(means, columns=["removed_loss", "removed_acc", "alone_loss", "alone_acc"]).assign(part=[*parts])


def _of_irreps(probe: Probe) -> pd.DataFrame:
    irreps, logits, labels = probe.irreps, probe.logits(), probe.labels
    parts = {"all": np.ones(irreps.n, bool), "active": irreps.mask(probe.analysis.active_irreps)}
    parts |= {name: irreps.mask([mode]) for mode, name in enumerate(irreps.names) if mode}
    basis, varying = jnp.asarray(irreps.basis, jnp.float32), jnp.asarray(irreps.column_mode > 0)[None]
    table = _table(probe, parts, lambda kept, a: _with_columns(basis, kept & varying, logits[a], labels[a]))
    return table.assign(kind="irrep", active=[True, True, *probe.analysis.spectrum.active])


def _units(probe: Probe, table: pd.DataFrame) -> Iterator[tuple[Site, Parts]]:
    """Each head is a part. So are a layer's neurons of each active irrep, and all its others together."""
    active = probe.key_irreps
    for (kind, layer), values in probe.sites.items():
        if kind == HEADS:
            yield (kind, layer), {str(head): one for head, one in enumerate(np.eye(values.shape[3], dtype=bool))}
        elif kind == NEURONS:
            modes = table["mode"][table.layer == layer].to_numpy()
            clusters = {probe.irreps.names[mode]: modes == mode for mode in active} | {
                "others": ~np.isin(modes, active)
            }
            yield (kind, layer), {name: members for name, members in clusters.items() if members.any()}


def _of_units(probe: Probe, site: Site, parts: Parts) -> pd.DataFrame:
    mean = probe.by_operands(probe.sites[site]).mean(axis=(0, 1), dtype=np.float64)
    tokens, labels = probe.tokens, probe.labels
    row = partial(_with_units, probe._model, site, probe.variables, jnp.asarray(mean, jnp.float32))
    table = _table(probe, parts, lambda kept, a: row(kept, tokens[a], labels[a]))
    kind = "head" if site[0] == HEADS else "neurons"
    return table.assign(kind=kind, layer=site[1], size=[units.sum() for units in parts.values()])


def ablate(probe: Probe, its_neurons: pd.DataFrame) -> pd.DataFrame:
    units = (_of_units(probe, *each) for each in _units(probe, its_neurons))
    table = pd.concat([_of_irreps(probe), *units], ignore_index=True)
    columns = ["kind", "layer", "part", "size", "active", "removed_loss", "removed_acc", "alone_loss", "alone_acc"]
    return table.reindex(columns=columns).astype({"layer": "Int64", "size": "Int64", "active": "boolean"})


def ablations(snapshot: Snapshot) -> pd.DataFrame:
    """A row per part: the cross-entropy and the accuracy over all pairs with it `removed_`, and with it `alone_`.

    An irrep is removed by projecting it out of the logits. The part "all" kept alone is therefore the whole model, and
    "active" is all active irreps together. A head, or the neurons that share a dominant irrep, are removed by putting
    their mean over all pairs in their place. Keeping them alone does that to the other heads or neurons of their layer.
    """
    probe = Probe.of(snapshot)
    return ablate(probe, neurons(probe))
