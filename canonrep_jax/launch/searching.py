"""The search for each seed's group, before a run with --structure=found begins."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from canonrep_jax.runs.loop import Poll
from canonrep_jax.settings.config import Config
from canonrep_jax.settings.seed_task import SeedTask
from canonrep_jax.settings.splits import dataset_of, split_of, trunk_at
from canonrep_jax.tasks.groups.recognition import name_of
from canonrep_jax.tasks.hidden_group import Finding, Triples, most_common_cells, triples_of
from canonrep_jax.tasks.spec import labels_of

NEARLY_AS_WELL = 0.9  # the tables of two groups may share most of their cells


def training_triples(config: Config, seed: int) -> Triples:
    """A word's neighbouring answers are a cell of the table. Where words disagree on a cell, most of them decide."""
    if not config.words:
        split = split_of(config, seed)
        return triples_of(split.labels, split.train_mask)
    tokens, labels, *_ = dataset_of(config, seed)
    products = labels if config.form.answers > 1 else np.concatenate([tokens[:, :1], labels], axis=1)
    return most_common_cells(products[:, :-1], tokens[:, 1:], products[:, 1:], config.n)


def _has_the_same_table(config: Config, seed: int, trunk: Config, finding: Finding) -> bool:
    """A file's rows show only some cells. There the trunk's group has to fit the fork's as well as its own."""
    if not (config.data or trunk.data) or config.task == trunk.task:
        return np.array_equal(labels_of(trunk.spec), labels_of(config.spec))
    assert finding.structure
    predicted = finding.structure.completed()

    def accuracy(run: Config) -> float:
        a, b, c = training_triples(replace(run, label_noise=0), seed)
        return (predicted[a, b] == c).mean()

    return accuracy(config) >= NEARLY_AS_WELL * accuracy(trunk)


def _kept(config: Config, seed: int, trunks: Sequence[Finding]) -> Finding | None:
    """A fork of the same table keeps its trunk's group, since another search would number it in another way.

    Where the trunk has found none, other training pairs are worth another search.
    """
    if not trunks:
        return None
    trunk = trunk_at(config.init_from)
    finding = trunks[trunk.seeds.index(seed)]
    if SeedTask(trunk, seed, finding).task.structured:
        return finding if _has_the_same_table(config, seed, trunk, finding) else None
    return finding if np.array_equal(training_triples(trunk, seed), training_triples(config, seed)) else None


def search_seeds(config: Config, trunks: Sequence[Finding], poll: Poll, done: dict[Hashable, Finding]) -> list[Finding]:
    """`trunks` are a fork's trunk's. `done` remembers searches, since the conditions of a sweep often share splits."""
    from canonrep_jax.discovery.search import search  # and so SciPy's statistics, which other runs need not wait for

    def progress(i: int, share: float) -> None:
        poll((i + share) / config.num_seeds)

    findings = []
    for i, seed in enumerate(config.seeds):
        triples, inherited = training_triples(config, seed), _kept(config, seed, trunks)
        if (key := (triples.tobytes(), config.n, seed)) not in done and not inherited:
            done[key] = search(triples, config.n, seed, partial(progress, i))
        findings.append(inherited or done[key])
    return findings


def summary_of(seeds: Sequence[SeedTask]) -> dict[str, list[Any]]:
    """For summary.json, by seed."""
    return {
        "found_group": [each.task.group and name_of(each.task.group) for each in seeds],
        "found_modes": [list(each.modes) for each in seeds],
        "renamed": [each.task.tokens is not None for each in seeds],
    }
