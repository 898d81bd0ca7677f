"""A selection of a sweep's conditions, as the tables that the figures and the claims read."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from canonrep_jax import Config, Result, Sweep
from common import ENDED, Finding, median_step

PAPERS_DECAY = 0.01
PAPERS_LAM = 0.1
PAPERS_STEPS = 30_000

# Queries of a sweep's summary.
DECAY = "arm == 'decay'"
PAPERS = f"{DECAY} and weight_decay == {PAPERS_DECAY}"
PENALTY = f"arm == 'penalty' and lam == {PAPERS_LAM}"
BOTH = "arm in ('penalty', 'decay')"

# A condition that changes one of these uses a method that is not the paper's.
OTHER_METHODS = ["optimizer", "embed_init", "init_scale", "sparse_share", "embed_lam", "readout_lam", "target_lam"]
OTHER_METHODS += ["grokfast", "coupled_decay", "orthograd", "stablemax", "max_norm"]


def arms(summary: pd.DataFrame) -> np.ndarray:
    """Name each row's arm: decay (no penalty), penalty, the name of a variant, or other."""
    other = summary.model.notna() | summary.penalty.notna()
    defaults = vars(Config())
    for name in OTHER_METHODS:
        other |= summary[name] != defaults[name]
    untied = ~summary.tied.astype(bool)
    biased = summary.readout_bias.astype(bool)
    authors = untied & biased & (summary.regularizer == "uncentred")
    other |= (untied | biased) & ~authors
    cases = [other, authors, summary.lam == 0, summary.regularizer != "logits"]
    return np.select(cases, ["other", "authors", "decay", summary.regularizer], "penalty")


@dataclasses.dataclass(frozen=True, eq=False)
class SelectedRuns:
    """Some conditions of a sweep. Only those that have ended count, but `planned` also has the rows of the others."""

    sweep: Sweep
    planned: pd.DataFrame

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        return cls(sweep, sweep.summary.assign(arm=arms(sweep.summary)).query("arm != 'other'"))

    def where(self, query: str) -> Self:
        return dataclasses.replace(self, planned=self.planned.query(query))

    @cached_property
    def seeds(self) -> pd.DataFrame:
        """A row per condition and seed, with its last metrics."""
        return self.planned[self.planned.status.isin(ENDED)].sort_values(["task", "frac", "lam"], kind="stable")

    @cached_property
    def conditions(self) -> pd.DataFrame:
        """A row per condition: its settings, its `seeds`, how many have `grokked`, and their `median` step."""
        steps = self.seeds.groupby("condition").grok_step
        first = self.seeds.drop_duplicates("condition").set_index("condition")
        return first.assign(seeds=steps.size(), grokked=steps.count(), median=steps.apply(median_step))

    @cached_property
    def results(self) -> list[Result]:
        return [self.sweep.runs[name] for name in self.seeds.condition.unique()]

    def histories(self) -> Iterator[tuple[pd.Series, pd.DataFrame]]:
        """Yield each seed's row, and its metrics by step."""
        for _, row in self.seeds.iterrows():
            table = self.sweep.runs[row.condition].metrics
            yield row, table[table.seed == row.seed].set_index("step")

    @property
    def missing(self) -> int:
        return self.planned.condition.nunique() - self.seeds.condition.nunique()

    @property
    def scope(self) -> str:
        low, high = self.seeds.steps_done.min(), self.seeds.steps_done.max()
        steps = f"{low:,} to {high:,}" if low < high else f"{low:,}"
        noun = "conditions" if len(self.conditions) > 1 else "condition"
        return f"{len(self.seeds)} seeds in {len(self.conditions)} {noun}, {steps} steps"


class Claim(NamedTuple):
    text: str
    runs: str  # a query for those that bear on it
    judge: Callable[[SelectedRuns], Finding]
    figure: str
    full_length: int = 0  # until this step, a seed that has not grokked leaves the claim open
