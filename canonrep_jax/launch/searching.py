"""The search for each seed's group, before a run with --structure=found begins."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from canonrep_jax.canonical.seed_task import SeedTask, dataset_of, split_of
from canonrep_jax.config.resolve import parent_of
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.tasks.hidden_group import Finding, Triples, most_common_cells, triples_of
from canonrep_jax.tasks.recognition import name_of
from canonrep_jax.tasks.spec import labels_of
from canonrep_jax.training import hardware
from canonrep_jax.training.trainer import Poll

NEARLY_AS_WELL = 0.9  # the tables of two groups may share most of their cells


def training_triples(config: RunConfig, seed: int) -> Triples:
    """A word's neighbouring answers are a cell of the table. Where words disagree on a cell, most of them decide."""
    if not config.words:
        split = split_of(config, seed)
        return triples_of(split.labels, split.train_mask)
    tokens, labels, *_ = dataset_of(config, seed)
    products = labels if config.form.answers > 1 else np.concatenate([tokens[:, :1], labels], axis=1)
    return most_common_cells(products[:, :-1], tokens[:, 1:], products[:, 1:], config.n)


def _has_the_same_table(config: RunConfig, seed: int, parent: RunConfig, finding: Finding) -> bool:
    """A file's rows show only some cells. There the parent's group has to fit the fork's as well as its own."""
    if not (config.data or parent.data) or config.task == parent.task:
        return np.array_equal(labels_of(parent.spec), labels_of(config.spec))
    assert finding.structure
    predicted = finding.structure.completed()

    def accuracy(run: RunConfig) -> float:
        a, b, c = training_triples(replace(run, label_noise=0), seed)
        return (predicted[a, b] == c).mean()

    return accuracy(config) >= NEARLY_AS_WELL * accuracy(parent)


def _kept(config: RunConfig, seed: int, parents: Sequence[Finding]) -> Finding | None:
    """A fork of the same table keeps its parent's group, since another search would number it in another way.

    Where the parent has found none, other training pairs are worth another search.
    """
    if not parents:
        return None
    parent = parent_of(config.init_from)
    finding = parents[parent.seeds.index(seed)]
    if SeedTask(parent, seed, finding).task.structured:
        return finding if _has_the_same_table(config, seed, parent, finding) else None
    return finding if np.array_equal(training_triples(parent, seed), training_triples(config, seed)) else None


def search_on_host(triples: Triples, n: int, seed: int, poll: Poll = lambda _: None) -> Finding:
    """Search on the CPU, so that the finding is the same whichever device trains."""
    from canonrep_jax.tasks.group_search import search  # and so SciPy's statistics, which other runs need not wait for

    with jax.default_device(hardware.host()):
        return search(triples, n, seed, poll)


def search_seeds(
    config: RunConfig, parents: Sequence[Finding], poll: Poll, done: dict[Hashable, Finding]
) -> list[Finding]:
    """Search for each seed's group. `parents` has a fork's parent's findings, and `done` those of the sweep so far."""

    def progress(i: int, share: float) -> None:
        poll((i + share) / config.num_seeds)

    findings = []
    for i, seed in enumerate(config.seeds):
        triples, inherited = training_triples(config, seed), _kept(config, seed, parents)
        if (key := (triples.tobytes(), config.n, seed)) not in done and not inherited:
            done[key] = search_on_host(triples, config.n, seed, partial(progress, i))
        findings.append(inherited or done[key])
    return findings


def summary_of(seeds: Sequence[SeedTask]) -> dict[str, list[Any]]:
    """For summary.json, by seed."""
    return {
        "found_group": [each.task.group and name_of(each.task.group) for each in seeds],
        "found_modes": [list(each.modes) for each in seeds],
        "renamed": [each.task.tokens is not None for each in seeds],
    }
