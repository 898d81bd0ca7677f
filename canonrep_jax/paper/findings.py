"""What the runs say of each claim. A finding is a sentence of figures, and how many of its cases bear the claim out."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from canonrep_jax.loading import Result
from canonrep_jax.paper import samples
from canonrep_jax.paper.evidence import PAPERS_LAM, Evidence
from canonrep_jax.tasks import modular_task
from canonrep_jax.theory.representations import prefers_sufficient
from canonrep_jax.theory.search import cheapest_sufficient
from canonrep_jax.theory.symmetry import best_overlap
from canonrep_jax.theory.tables import COSTS_PER_IRREP, fewest_modes

INSIDE = 0.99  # the share of logit energy that counts as lying in V*
CLOSE = 0.9  # the correlation that counts as agreement
NEAR = 0.2  # the relative distance from the grokking step that counts as marking it
PREDICTED_IRREPS = 6


class Finding(NamedTuple):
    text: str
    cases: list[bool]


def span(values: Iterable[float], form: str) -> str:
    known = [value for value in values if np.isfinite(value)]
    ends = dict.fromkeys(format(end(known), form) for end in (min, max)) if known else ["none"]
    return " to ".join(ends)


def of(cases: Iterable[bool]) -> str:
    listed = list(cases)
    return f"{sum(listed)} of {len(listed)}"


def median(row: pd.Series) -> str:
    text = f"{row['median']:,.0f}" if np.isfinite(row["median"]) else f"not within {row.steps_done:,}"
    return text + (f" ({row.grokked} of {row.seeds})" if 0 < row.grokked < row.seeds else "")


def sooner(a: pd.Series, b: pd.Series) -> list[bool]:
    """Whether a's median grokking step is no later than b's last evaluation before its own, if either has one."""
    decided = np.isfinite(min(a["median"], b["median"]))
    return [bool(a["median"] <= min(b["median"] - b.eval_every, b.steps_done))] if decided else []


def speed_up(evidence: Evidence, least_decays: int = 1) -> Finding:
    """The penalty at the default λ against the best of the selected decays, where that many have been tried."""
    parts, cases = [], []
    for (task, frac), rows in evidence.conditions.groupby(["task", "frac"]):
        penalty, decays = rows[rows.lam == PAPERS_LAM], rows[rows.lam == 0]
        if len(penalty) and len(decays) >= least_decays:
            ours, theirs = penalty.iloc[0], decays.sort_values("median").iloc[0]
            which = f" (decay {theirs.weight_decay:g})" if np.isfinite(theirs["median"]) and len(decays) > 1 else ""
            parts.append(f"{task} {frac:g}: {median(ours)} against {median(theirs)}{which}")
            cases += sooner(ours, theirs)
    return Finding(f"Median grokking step with λ = {PAPERS_LAM} against decay. {'; '.join(parts)}", cases)


def only_with_the_penalty(evidence: Evidence) -> Finding:
    """A case per task that has both arms. One seed that groks on decay alone refutes it."""
    parts, cases = [], []
    for task, rows in evidence.conditions.groupby("task"):
        penalty, decays = rows[rows.lam > 0], rows[rows.lam == 0]
        arms = [f"{row.grokked} of {row.seeds} seeds grok with λ = {row.lam:g}" for row in penalty.itertuples()]
        arms += [
            f"{x.grokked} of {x.seeds} within {x.steps_done:,} steps with decay {x.weight_decay:g}"
            for x in decays.itertuples()
        ]
        parts.append(f"{task}: {', '.join(arms)}")
        if len(penalty) and len(decays):
            cases.append(bool(np.isfinite(penalty["median"]).all() and not decays.grokked.any()))
    return Finding("; ".join(parts), cases)


def larger_lam_is_faster(evidence: Evidence) -> Finding:
    parts, cases = [], []
    for (task, frac), rows in evidence.conditions.groupby(["task", "frac"]):
        ranked = [row for _, row in rows.sort_values("lam").iterrows()]
        if ranked[1:]:
            parts.append(f"{task} {frac:g}: " + ", ".join(f"{median(row)} at λ = {row.lam:g}" for row in ranked))
            cases += [case for smaller, larger in itertools.pairwise(ranked) for case in sooner(larger, smaller)]
    return Finding(f"Median grokking step. {'; '.join(parts)}. {of(cases)} steps up in λ are faster", cases)


def _grokked(evidence: Evidence) -> list[tuple[Result, int]]:
    """Each seed that has grokked, by its run and its place there."""
    return [(run, i) for run in evidence.results for i, step in enumerate(run.summary["grok_step"]) if step is not None]


def six_irreps(evidence: Evidence) -> Finding:
    counts = pd.Series([len(run.summary["active_irreps"][i]) for run, i in _grokked(evidence)], dtype=int)
    cases = (counts == PREDICTED_IRREPS).tolist()
    listed = ", ".join(f"{count} ({seeds}×)" for count, seeds in counts.value_counts().sort_index().items())
    return Finding(f"{of(cases)} seeds that grok end with six active irreps. They have {listed}", cases)


def predicted_irreps(evidence: Evidence) -> Finding:
    rng, shared, aligned, chance, cases = np.random.RandomState(0), [], [], [], []
    for run, i in _grokked(evidence):
        n, modes = modular_task(run.settings["task"], run.settings["p"]).n, run.settings["modes"]
        own = run.summary["active_irreps"][i]
        shared.append(len(set(own) & set(modes)))
        aligned.append(best_overlap(n, modes, own))
        chance += [best_overlap(n, modes, (rng.permutation(n // 2)[: len(own)] + 1).tolist()) for _ in range(200)]
        cases.append(aligned[-1] == len(modes))
    if not cases:
        return Finding("", [])
    text = (
        f"Seeds that grok have {span(shared, 'd')} of V*'s modes. Under the best k → uk, {of(cases)} have them all, "
        f"and the mean is {np.mean(aligned):.1f}, against {np.mean(chance):.1f} for random sets of the same sizes"
    )
    return Finding(text, cases)


def top_share(energy: np.ndarray) -> np.ndarray:
    """The share of the six strongest modes, along the last axis."""
    return np.sort(energy, axis=-1)[..., -PREDICTED_IRREPS:].sum(axis=-1) / energy.sum(axis=-1)


def collapse(evidence: Evidence) -> Finding:
    shares = {
        name: np.reshape([top_share(run.spectrum[name][[0, -1], i]) for run, i in _grokked(evidence)], (-1, 2))
        for name in ("logit_energy", "residual_energy")
    }
    logits, residual = (
        f"{span(x[:, 0], '.0%')} at the start and {span(x[:, 1], '.0%')} at the end" for x in shares.values()
    )
    text = (
        f"In seeds that grok, the six strongest modes hold {logits} of the logits' "
        f"energy; {residual} of the residual stream's"
    )
    return Finding(text, (np.minimum(*shares.values())[:, 1] > 0.5).tolist())


def inside_is_enough(evidence: Evidence) -> Finding:
    """One counterexample refutes it, so there is one case."""
    seeds = evidence.seeds[evidence.seeds.energy_in_subspace >= INSIDE]
    stuck = seeds[seeds.grok_step.isna()]
    early = [(table.val_acc[table.energy_in_subspace >= INSIDE] < 0.1).any() for _, table in evidence.histories()]
    text = (
        f"{of(early)} seeds have over {INSIDE:.0%} of their energy in V* at some step with under 10% held-out accuracy"
    )
    if len(stuck):
        arms = " and ".join(stuck.arm.unique())
        text += f". {len(stuck)} ({arms}) end there without grokking, at {span(stuck.val_acc, '.0%')}"
    return Finding(text, [not any(early) and stuck.empty] if any(early) or len(seeds) else [])


def inside_is_needed(evidence: Evidence) -> Finding:
    seeds = evidence.seeds.dropna(subset="grok_step")
    inside, own = span(seeds.energy_in_subspace, ".1%"), span(seeds.learned_energy_in_subspace, ".0%")
    text = (
        f"Seeds that grok without the penalty end with {inside} of their logit "
        f"energy in V*, and {own} in their own irreps"
    )
    return Finding(text, (seeds.energy_in_subspace > 0.5).tolist())


def premise(evidence: Evidence) -> Finding:
    rows = pd.concat(
        table.assign(arm=row.arm, grokked=table.val_acc >= row.grok_acc) for row, table in evidence.histories()
    )

    def holds(part: pd.DataFrame, column: str = "projected_sufficient") -> str:
        return of(part[column] == 1)

    before, decay, penalty = (
        rows[~rows.grokked],
        *(rows[rows.grokked & (rows.arm == arm)] for arm in ("decay", "penalty")),
    )
    text = (
        f"z* has a loss of at most δ in {holds(before)} evaluations before "
        f"grokking. After it: {holds(penalty)} with the "
        f"penalty; {holds(decay)} without, or {holds(decay, 'learned_projected_sufficient')} for the seed's own irreps"
    )
    ends = evidence.seeds.projected_sufficient == 1
    return Finding(f"{text}. It holds at the end in {of(ends)} seeds", ends.tolist())


def energy_marks_the_transition(evidence: Evidence) -> Finding:
    """How well each energy tells evaluations above half held-out accuracy from the rest, as the area under the ROC.

    It is judged without the penalty, which forces the answer.
    """
    parts, cases = [], []
    for arm, words in (("decay", "without the penalty"), ("penalty", "with it")):
        tables = [table for _, table in evidence.where(f"arm == {arm!r}").histories()]
        rows = pd.concat(tables).dropna(subset="val_acc") if tables else pd.DataFrame({"val_acc": []})
        if (general := rows.val_acc >= 0.5).nunique() == 2:
            inside, canonical = (
                mannwhitneyu(rows[name][general], rows[name][~general]).statistic / general.sum() / (~general).sum()
                for name in ("energy_in_subspace", "canonical_energy")
            )
            parts.append(f"{inside:.3f} against {canonical:.3f} {words}")
            cases += [bool(inside >= 0.95)] if arm == "decay" else []
    text = (
        "ROC area for held-out accuracy above 50%, of the energy in V* against `canonical_energy`: "
        f"{', and '.join(parts)}. The latter uses held-out labels, so it tracks the transition, and is no forecast"
    )
    return Finding(text, cases)


def onset(row: pd.Series, table: pd.DataFrame) -> float:
    """The first step at which Section 3.4's condition holds."""
    holds = prefers_sufficient(table.train_loss.to_numpy(), float(row.weight_decay), table.readout_deviation.to_numpy())
    return float(table.index[holds.argmax()]) if holds.any() else np.nan


def condition_marks_the_transition(evidence: Evidence) -> Finding:
    onsets = pd.Series([onset(*history) for history in evidence.histories()], evidence.seeds.index)
    steps = evidence.seeds.grok_step.astype(float)
    cases = ((onsets - steps).abs() <= NEAR * steps)[onsets.notna() | steps.notna()]
    text = (
        f"It first holds at step {span(onsets[steps.notna()], ',.0f')} in seeds that "
        f"grok at {span(steps, ',.0f')}, and it holds "
        f"in {of(onsets[steps.isna()].notna())} seeds that never do. {of(cases)} are marked to within {NEAR:.0%}"
    )
    return Finding(text, cases.tolist())


def _correlations(evidence: Evidence, x: str, y: str) -> list[float]:
    return [r for run in evidence.results for r in samples.correlations(samples.read(run), x, y)]


def excess_loss_is_predicted(evidence: Evidence) -> Finding:
    gap = max((table.deviation_loss - table.excess_loss).abs().max() for table in map(samples.read, evidence.results))
    text = (
        f"The two differ by at most {gap:.0e}, which is rounding. d_L(H) is L(z) "
        "− L(z*) by definition: this cannot fail"
    )
    return Finding(text, [r >= CLOSE for r in _correlations(evidence, "deviation_loss", "excess_loss")])


def loss_is_predicted(evidence: Evidence) -> Finding:
    """A correlation would hide that d_L misses the loss by all of L(z*), so the cases are on its squared error."""
    fits = []
    for run in evidence.results:
        grok_steps = dict(zip(run.summary["seeds"], run.summary["grok_step"], strict=True))
        for (step, seed), rows in samples.read(run).groupby(["step", "seed"]):
            error = rows.loss - rows.deviation_loss
            fit = {"r": rows.loss.corr(rows.deviation_loss), "own": rows.loss.corr(rows.learned_deviation_loss)}
            fit |= {"short": error.mean(), "close": (error**2).mean() <= (1 - CLOSE**2) * rows.loss.var()}
            fits.append(fit | {"after": step >= (grok_steps[seed] or np.inf)})
    table = pd.DataFrame(fits)
    before, after = table[~table.after], table[table.after]
    text = (
        f"Over {samples.PAIRS} pairs, r is {span(before.r, '.2f')} before a seed groks, "
        f"and {span(after.r, '.2f')} after ({span(after.own, '.2f')} for its own irreps). "
        f"d_L falls short of the loss by {span(table.short, '.1f')} on average"
    )
    return Finding(text, table.close.tolist())


def gap_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Experiment 3's curves: R(f) - R̂_S(f), and the same difference of d_L(H)."""
    return table.assign(
        gap=table.population_loss - table.train_loss,
        deviation_gap=table.deviation_loss - table.deviation_loss_train,
        learned_deviation_gap=table.learned_deviation_loss - table.learned_deviation_loss_train,
    )


def deviation_tracks_the_gap(evidence: Evidence) -> Finding:
    tables = [gap_terms(table) for _, table in evidence.histories()]
    r = [table.gap.corr(table.deviation_gap) for table in tables]
    ratio = [(table.deviation_gap / table.gap)[table.gap.idxmax()] for table in tables]
    outside = [1 - table.energy_in_subspace[table.gap.idxmax()] for table in tables]
    text = (
        f"Over the steps, r is {span(r, '.2f')}, and at its peak the term is {span(ratio, '.0%')} of the gap. "
        f"That says little of V*: H is {span(outside, '.0%')} of the logits there"
    )
    return Finding(text, [value >= CLOSE for value in r])


def variant_groks(evidence: Evidence) -> Finding:
    seeds = evidence.seeds
    grokked, steps = seeds.grok_step.notna(), seeds.grok_step.astype(float)
    when = f"at step {span(steps, ',.0f')}" if grokked.any() else f"within {seeds.steps_done.max():,} steps"
    accuracy, inside = span(seeds.val_acc, ".0%"), span(seeds.energy_in_subspace, ".1%")
    text = (
        f"{of(grokked)} seeds grok {when}. They end at {accuracy} held-out "
        f"accuracy, with {inside} of their energy in V*"
    )
    return Finding(text, grokked.tolist())


def control_fails(evidence: Evidence) -> Finding:
    text, cases = variant_groks(evidence)
    return Finding(text, [not case for case in cases])


def cheapest_has_six() -> Finding:
    irreps = modular_task("add", 113).irreps
    found = {c: cheapest_sufficient(irreps, 0.02, float(c)) for c in COSTS_PER_IRREP}
    sizes = {c: len(each.modes) for c, each in found.items() if each}
    text = "At p = 113 and δ = 0.02 the cheapest set has " + ", ".join(f"{m} with c = {c}" for c, m in sizes.items())
    return Finding(text, [m == PREDICTED_IRREPS for m in sizes.values()])


def tables_are_minimal() -> Finding:
    irreps, amplitudes = modular_task("add", 113).irreps, range(11, 21)
    sizes = {
        A: [len(fewest_modes(irreps, float(A), [0.02], exact)[0.02].modes) for exact in (False, True)]
        for A in amplitudes
    }
    better = ", ".join(f"{exact} against {greedy} at A = {A}" for A, (greedy, exact) in sizes.items() if exact < greedy)
    text = f"At p = 113 and δ = 0.02, for A from 11 to 20, the exact search needs fewer modes: {better}"
    return Finding(text, [greedy == exact for greedy, exact in sizes.values()])
