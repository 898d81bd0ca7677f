"""The search for a group as a method of its own, with no network."""

import time
from typing import NamedTuple

from canonrep_jax import Config
from canonrep_jax.canonical.seed_task import split_of
from canonrep_jax.launch.searching import search_on_host, training_triples


class Outcome(NamedTuple):
    usable: bool  # it has found a group on all classes, as the penalty needs
    val_acc: float  # of the table that it completes; 0 if it has found nothing
    seconds: float


def search_alone(config: Config, seed: int) -> Outcome:
    began, split = time.perf_counter(), split_of(config.resolved, seed)
    structure = search_on_host(training_triples(config.resolved, seed), config.n, seed).structure
    seconds = time.perf_counter() - began
    if not structure:
        return Outcome(False, 0.0, seconds)
    return Outcome(
        structure.on_all_classes, float((structure.completed() == split.labels)[split.held_out].mean()), seconds
    )
