"""Findings on the deviation's share of the loss: Theorem 1, and Experiments 2 and 3."""

import numpy as np
import pandas as pd

from canonrep_jax.studies.claims import Finding, of, span
from canonrep_jax.studies.paper import samples
from canonrep_jax.studies.paper.selection import SelectedRuns

CLOSE = 0.9  # the correlation that counts as agreement


def premise(selected: SelectedRuns) -> Finding:
    rows = pd.concat(
        table.assign(arm=row.arm, grokked=table.val_acc >= row.grok_acc) for row, table in selected.histories()
    )

    def holds(part: pd.DataFrame, column: str = "projected_sufficient") -> str:
        return of(part[column] == 1)

    before, decay, penalty = (
        rows[~rows.grokked],
        *(rows[rows.grokked & (rows.arm == arm)] for arm in ("decay", "penalty")),
    )
    details = (
        f"z* has a loss of at most δ in {holds(before)} evaluations before "
        f"grokking. After it: {holds(penalty)} with the "
        f"penalty; {holds(decay)} without, or {holds(decay, 'learned_projected_sufficient')} for the seed's own irreps"
    )
    ends = selected.seeds.projected_sufficient == 1
    return Finding(f"It is at the end in {of(ends)} seeds", ends.tolist(), details)


def _correlations(selected: SelectedRuns, x: str, y: str) -> list[float]:
    return [r for run in selected.results for r in samples.correlations(samples.read(run), x, y)]


def excess_loss_is_predicted(selected: SelectedRuns) -> Finding:
    gap = max((table.deviation_loss - table.excess_loss).abs().max() for table in map(samples.read, selected.results))
    cases = [r >= CLOSE for r in _correlations(selected, "deviation_loss", "excess_loss")]
    details = "d_L(H) is L(z) − L(z*) by definition, so this cannot fail"
    return Finding(f"They are equal by definition, and differ by at most {gap:.0e}", cases, details)


def loss_is_predicted(selected: SelectedRuns) -> Finding:
    """A correlation would hide that d_L misses the loss by all of L(z*), so the cases are on its squared error."""
    fits = []
    for run in selected.results:
        grok_steps = dict(zip(run.summary["seeds"], run.summary["grok_step"], strict=True))
        for (step, seed), rows in samples.read(run).groupby(["step", "seed"]):
            error = rows.loss - rows.deviation_loss
            fit = {"r": rows.loss.corr(rows.deviation_loss), "own": rows.loss.corr(rows.learned_deviation_loss)}
            fit |= {"short": error.mean(), "close": (error**2).mean() <= (1 - CLOSE**2) * rows.loss.var()}
            fits.append(fit | {"after": step >= (grok_steps[seed] or np.inf)})
    table = pd.DataFrame(fits)
    before, after = table[~table.after], table[table.after]
    details = (
        f"Over {samples.PAIRS} pairs, r is {span(before.r, '.2f')} before a seed groks, "
        f"and {span(after.r, '.2f')} after ({span(after.own, '.2f')} for its own irreps)"
    )
    return Finding(f"It falls short by {span(table.short, '.1f')} on average", table.close.tolist(), details)


def gap_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Experiment 3's curves: R(f) - R̂_S(f), and the same difference of d_L(H)."""
    return table.assign(
        gap=table.population_loss - table.train_loss,
        deviation_gap=table.deviation_loss - table.deviation_loss_train,
        learned_deviation_gap=table.learned_deviation_loss - table.learned_deviation_loss_train,
    )


def deviation_tracks_the_gap(selected: SelectedRuns) -> Finding:
    tables = [gap_terms(table) for _, table in selected.histories()]
    r = [table.gap.corr(table.deviation_gap) for table in tables]
    ratio = [(table.deviation_gap / table.gap)[table.gap.idxmax()] for table in tables]
    outside = [1 - table.energy_in_subspace[table.gap.idxmax()] for table in tables]
    caveat = ", but H is most of the logits" if min(outside) > 0.5 else ""
    details = (
        f"At the gap's peak the term is {span(ratio, '.0%')} of it. "
        f"That says little of V*: H is {span(outside, '.0%')} of the logits there"
    )
    return Finding(f"Over the steps r is {span(r, '.2f')}{caveat}", [value >= CLOSE for value in r], details)
