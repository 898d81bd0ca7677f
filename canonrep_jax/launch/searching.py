"""The search for a seed's group: on its own, and before a run with --structure=found begins."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask, dataset_of, split_of
from canonrep_jax.config.resolve import Config, parent_of
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError, require_type
from canonrep_jax.tasks.examples import PAD
from canonrep_jax.tasks.hidden_group import Finding, Triples, most_common_cells, name_of, triples_of
from canonrep_jax.tasks.spec import MAX_SEARCHED, labels_of
from canonrep_jax.training import hardware
from canonrep_jax.training.trainer import Poll

NEARLY_AS_WELL = 0.9  # the tables of two groups may share most of their cells


def training_triples(config: RunConfig, seed: int) -> Triples:
    """Return the cells of the table that a seed trains on.

    A word's neighbouring answers are such a cell. Where words disagree on one, most of them decide.
    """
    if not config.words:
        split = split_of(config, seed)
        return triples_of(split.labels, split.train_mask)
    tokens, labels, *_ = dataset_of(config, seed)
    products = labels if config.form.answers > 1 else np.concatenate([tokens[:, :1], labels], axis=1)
    is_term = tokens[:, 1:] != PAD
    return most_common_cells(products[:, :-1][is_term], tokens[:, 1:][is_term], products[:, 1:][is_term], config.n)


def _has_the_same_table(config: RunConfig, seed: int, parent: RunConfig, finding: Finding) -> bool:
    """Compare a fork's table with its parent's. A file shows only some cells, so there one group has to fit both."""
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


class FoundGroup(NamedTuple):
    """What `find_group` returns."""

    name: str | None  # None if no group predicts the reserved pairs
    on_all_classes: bool  # as the penalty needs
    val_acc: float  # of the table that the group completes, on the held-out pairs; 0 with no group
    device: str  # that searched


def find_group(config: Config, seed: int) -> FoundGroup:
    """Search one seed's training pairs for a group, as `structure="found"` does, but train no network.

    Args:
        config: The task, and how its pairs are split.
        seed: It decides the split, and the search's random starts.

    Returns:
        The group's `name`, whether it is `on_all_classes`, the `val_acc` of its table, and the `device`.

    Example:
        print(find_group(Config(task="div", frac=0.1), seed=42).name)
    """
    require_type("config", config, Config, "a Config")
    seed = parsing.named("seed", parsing.integer(0), seed)
    run = config.opened().resolved
    run.form.require_table("config", "the search on its own")
    if run.n > MAX_SEARCHED:
        raise SettingError("config", f"the search takes up to {MAX_SEARCHED} classes, not {run.n:,}")
    structure = search_on_host(training_triples(run, seed), run.n, seed).structure
    if not structure:
        return FoundGroup(None, False, 0.0, hardware.describe_cpu())
    split = split_of(run, seed)
    accuracy = float((structure.completed() == split.labels)[split.held_out].mean())
    return FoundGroup(name_of(structure.group), structure.on_all_classes, accuracy, hardware.describe_cpu())


def search_seeds(
    config: RunConfig, seeds: range, parents: Sequence[Finding], poll: Poll, done: dict[Hashable, Finding]
) -> list[Finding]:
    """Search for these seeds' groups. `parents` has a fork's parent's findings, and `done` a sweep's so far."""

    def progress(i: int, share: float) -> None:
        poll((i + share) / len(seeds))

    findings = []
    for i, seed in enumerate(seeds):
        triples, inherited = training_triples(config, seed), _kept(config, seed, parents)
        if (key := (triples.tobytes(), config.n, seed)) not in done and not inherited:
            done[key] = search_on_host(triples, config.n, seed, partial(progress, i))
        findings.append(inherited or done[key])
    return findings


def summary_of(seeds: Sequence[SeedTask]) -> dict[str, list[Any]]:
    """Say what each seed has found, for summary.json."""
    return {
        "found_group": [each.task.group and name_of(each.task.group) for each in seeds],
        "found_modes": [list(each.modes) for each in seeds],
        "renamed": [each.task.tokens is not None for each in seeds],
    }
