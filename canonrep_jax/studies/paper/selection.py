"""A selection of a sweep's conditions, as the tables that the figures and the verdicts read."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from canonrep_jax import Result, Sweep
from canonrep_jax.config.method_settings import BEGINNING
from canonrep_jax.config.settings import DEFAULTS, OPTIONS
from canonrep_jax.results.medians import by_condition
from canonrep_jax.results.summary import ENDED

PAPERS_DECAY = 0.01
PAPERS_LAM = 0.1


def arms(summary: pd.DataFrame) -> np.ndarray:
    """decay (no penalty), penalty, the name of a variant, or other: a method that is not the paper's at all."""
    replaced = summary.model.notna() | summary.penalty.notna()
    for name in ("optimizer", *BEGINNING):
        replaced |= summary[name] != DEFAULTS[name]
    untied, biased = ~summary.tied.astype(bool), summary.readout_bias.astype(bool)
    authors = untied & biased & (summary.regularizer == "uncentred")
    other = replaced | summary[list(OPTIONS)].astype(bool).any(axis=1) | ((untied | biased) & ~authors)
    cases = [other, authors, summary.lam == 0, summary.regularizer != "logits"]
    return np.select(cases, ["other", "authors", "decay", summary.regularizer], "penalty")


@dataclasses.dataclass(frozen=True, eq=False)
class SelectedRuns:
    """Only conditions that have ended count. `planned` also has the rows of the others."""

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
        return by_condition(self.seeds)

    @cached_property
    def results(self) -> list[Result]:
        return [self.sweep.runs[name] for name in self.seeds.condition.unique()]

    def histories(self) -> Iterator[tuple[pd.Series, pd.DataFrame]]:
        """Each seed's row, and its metrics by step."""
        for _, row in self.seeds.iterrows():
            table = self.sweep.runs[row.condition].metrics
            yield row, table[table.seed == row.seed].set_index("step")

    def as_sweep(self, *swept: str) -> Sweep:
        return Sweep(path=self.sweep.path, swept=swept, summary=self.seeds)

    @property
    def missing(self) -> int:
        return self.planned.condition.nunique() - self.seeds.condition.nunique()

    @property
    def scope(self) -> str:
        low, high = self.seeds.steps_done.min(), self.seeds.steps_done.max()
        conditions = f"{len(self.conditions)} condition{'s' * (len(self.conditions) > 1)}"
        return f"{len(self.seeds)} seeds in {conditions}, {low:,}{f' to {high:,}' * bool(low < high)} steps"
