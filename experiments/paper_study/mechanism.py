"""The claims on which irreps a model picks, on what marks the transition, and on how many irreps theory predicts."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from canonrep_jax import Result, fewest_modes, make_task
from common import Finding, of, span
from paper_study.selection import BOTH, DECAY, Claim, SelectedRuns

PREDICTED_IRREPS = 6
INSIDE = 0.99  # the share of logit energy that counts as lying in V*
NEAR = 0.2  # the relative distance from the grokking step that counts as marking it
DELTA = 0.02


def grokked_seeds(selected: SelectedRuns) -> list[tuple[Result, int]]:
    """List each seed that has grokked, by its run and its place there."""
    return [(run, i) for run in selected.results for i, step in enumerate(run.summary["grok_step"]) if step is not None]


def top_share(energy: np.ndarray) -> np.ndarray:
    """Return the share of the six strongest modes, along the last axis."""
    return np.sort(energy, axis=-1)[..., -PREDICTED_IRREPS:].sum(axis=-1) / energy.sum(axis=-1)


def collapse(selected: SelectedRuns) -> Finding:
    texts, ends = [], []
    for name in ("logit_energy", "residual_energy"):
        shares = [top_share(run.spectrum[name][[0, -1], i]) for run, i in grokked_seeds(selected)]
        start, end = np.reshape(shares, (-1, 2)).T
        texts.append(f"{span(start, '.0%')} at the start and {span(end, '.0%')} at the end")
        ends.append(end)
    details = (
        f"In seeds that grok, the six strongest modes hold {texts[0]} of the logits' energy; "
        f"{texts[1]} of the residual stream's"
    )
    cases = (np.min(ends, axis=0) > 0.5).tolist()
    return Finding(f"Six modes hold most energy in {of(cases)} seeds that grok", cases, details)


def six_irreps(selected: SelectedRuns) -> Finding:
    counts = pd.Series([len(run.summary["active_irreps"][i]) for run, i in grokked_seeds(selected)], dtype=int)
    cases = (counts == PREDICTED_IRREPS).tolist()
    listed = ", ".join(f"{count} ({seeds}×)" for count, seeds in counts.value_counts().sort_index().items())
    return Finding(f"{of(cases)} seeds that grok end with six", cases, f"Their active irreps number {listed}")


def best_overlap(n: int, modes: Sequence[int], others: Sequence[int] | np.ndarray) -> int:
    """Count the `modes` that are among the `others`, under the most favourable symmetry k → uk of Z_n.

    >>> best_overlap(7, [1, 2], [2, 3]), best_overlap(13, [1, 2], [1, 3])
    (2, 1)
    """
    units = [u for u in range(1, n // 2 + 1) if math.gcd(u, n) == 1]
    products = np.outer(units, modes) % n
    return int(np.isin(np.minimum(products, n - products), others).sum(axis=1).max())


def predicted_irreps(selected: SelectedRuns) -> Finding:
    rng = np.random.RandomState(0)
    shared, aligned, chance, cases = [], [], [], []
    for run, i in grokked_seeds(selected):
        n = make_task(run.settings["task"], run.settings["p"]).n
        modes = run.settings["modes"]
        own = run.summary["active_irreps"][i]
        shared.append(len(set(own) & set(modes)))
        aligned.append(best_overlap(n, modes, own))
        chance += [best_overlap(n, modes, rng.permutation(n // 2)[: len(own)] + 1) for _ in range(200)]
        cases.append(aligned[-1] == len(modes))
    if not cases:
        return Finding("", [])
    details = (
        f"Seeds that grok have {span(shared, 'd')} of V*'s modes. Under the best k → uk, "
        f"the mean is {np.mean(aligned):.1f}, against {np.mean(chance):.1f} for random sets of the same sizes"
    )
    return Finding(f"{of(cases)} seeds that grok have them all", cases, details)


def inside_is_enough(selected: SelectedRuns) -> Finding:
    """Look for a seed that lies in V* and does not generalize. One refutes the claim, so there is one case."""
    seeds = selected.seeds[selected.seeds.energy_in_subspace >= INSIDE]
    stuck = seeds[seeds.grok_step.isna()]
    early = [(table.val_acc[table.energy_in_subspace >= INSIDE] < 0.1).any() for _, table in selected.histories()]
    details = f"That is over {INSIDE:.0%} of their energy, at some step with under 10% held-out accuracy"
    if len(stuck):
        arms = " and ".join(stuck.arm.unique())
        details += f". {len(stuck)} ({arms}) end there without grokking, at {span(stuck.val_acc, '.0%')}"
    cases = [not any(early) and stuck.empty] if any(early) or len(seeds) else []
    return Finding(f"{of(early)} seeds lie in it before they generalize", cases, details)


def inside_is_needed(selected: SelectedRuns) -> Finding:
    seeds = selected.seeds.dropna(subset="grok_step")
    text = f"Without the penalty, seeds grok with {span(seeds.energy_in_subspace, '.1%')} of their energy there"
    details = f"Their own irreps hold {span(seeds.learned_energy_in_subspace, '.0%')} of the logit energy"
    return Finding(text, (seeds.energy_in_subspace > 0.5).tolist(), details)


def roc_area(scores: pd.Series, positive: pd.Series) -> float:
    return mannwhitneyu(scores[positive], scores[~positive]).statistic / positive.sum() / (~positive).sum()


def energy_marks_it(selected: SelectedRuns) -> Finding:
    """Measure how well each energy tells evaluations above half held-out accuracy from the rest.

    The claim is judged without the penalty, which forces the answer.
    """
    finding = Finding("", [])
    parts = []
    for arm, words in (("decay", "without the penalty"), ("penalty", "with it")):
        tables = [table for _, table in selected.where(f"arm == {arm!r}").histories()]
        rows = pd.concat(tables).dropna(subset="val_acc") if tables else pd.DataFrame({"val_acc": []})
        general = rows.val_acc >= 0.5
        if general.nunique() == 2:
            area = roc_area(rows.energy_in_subspace, general)
            parts.append(f"{area:.3f} against {roc_area(rows.canonical_energy, general):.3f} {words}")
            if arm == "decay":
                finding = Finding(f"Its ROC area is {area:.2f} without the penalty", [bool(area >= 0.95)])
    details = (
        "ROC area for held-out accuracy above 50%, of the energy in V* against `canonical_energy`: "
        f"{', and '.join(parts)}. The latter uses held-out labels, so it tracks the transition, and is no forecast"
    )
    return finding._replace(details=details)


def onsets(selected: SelectedRuns) -> pd.Series:
    """Find each seed's first step at which Section 3.4's condition holds: L < λ‖W⊥‖², with λ the weight decay."""
    steps = []
    for row, table in selected.histories():
        holds = table.train_loss < row.weight_decay * table.readout_deviation
        steps.append(table.index[holds].min())
    return pd.Series(steps, selected.seeds.index, float)


def condition_marks_it(selected: SelectedRuns) -> Finding:
    first = onsets(selected)
    steps = selected.seeds.grok_step.astype(float)
    cases = ((first - steps).abs() <= NEAR * steps)[first.notna() | steps.notna()]
    details = (
        f"It first holds at step {span(first[steps.notna()], ',.0f')} in seeds that grok at {span(steps, ',.0f')}, and "
        f"it holds in {of(first[steps.isna()].notna())} seeds that never do. A mark has to be within {NEAR:.0%}"
    )
    return Finding(f"It does in {of(cases)} seeds", cases.tolist(), details)


def sizes(amplitudes: range, exact: bool = False) -> dict[int, int]:
    """Count the fewest modes that reach δ at p = 113, for each total amplitude at which any do."""
    irreps = make_task("add", 113).irreps
    counts = {A: len(fewest_modes(irreps, float(A), [DELTA], exact)[DELTA].modes) for A in amplitudes}
    return {A: m for A, m in counts.items() if m}


def cheapest_has_six() -> Finding:
    """Minimize Section 3.4's cost A²/m + cm, for each of the paper's costs per irrep."""
    greedy = sizes(range(1, 31))
    cheapest = {}
    for c in (4, 5, 6, 8):
        amplitude = min(greedy, key=lambda A: A**2 / greedy[A] + c * greedy[A])
        cheapest[c] = greedy[amplitude]
    cases = [m == PREDICTED_IRREPS for m in cheapest.values()]
    listed = ", ".join(f"{m} with c = {c}" for c, m in cheapest.items())
    details = f"At p = 113 and δ = {DELTA} the cheapest set has {listed}"
    return Finding(f"It does for {of(cases)} costs per irrep", cases, details)


def tables_are_minimal() -> Finding:
    greedy = sizes(range(11, 21))
    exact = sizes(range(11, 21), exact=True)
    better = ", ".join(f"{exact[A]} against {m} at A = {A}" for A, m in greedy.items() if exact[A] < m)
    details = f"At p = 113 and δ = {DELTA}, for A from 11 to 20, the exact search needs fewer modes: {better}"
    cases = [exact[A] == m for A, m in greedy.items()]
    return Finding(f"They do at {of(cases)} amplitudes", cases, details)


CLAIMS = [
    Claim("The spectrum collapses onto a few modes (4.1)", DECAY, collapse, "experiment1-{task}"),
    Claim("Without the regularizer, a model picks six irreps (4.1)", DECAY, six_irreps, "experiment1-{task}"),
    Claim("They are V*'s own, at least up to k → uk (4.1)", DECAY, predicted_irreps, "experiment1-{task}"),
    Claim(
        "Lying in V* is enough to generalize (4.1)", "arm in ('penalty', 'features')", inside_is_enough, "transition"
    ),
    Claim("Lying in V* is needed to generalize (4.1)", DECAY, inside_is_needed, "transition"),
    Claim("The energy in V* marks the transition (4.1)", BOTH, energy_marks_it, "transition"),
    Claim("L < λ‖W⊥‖², with λ the weight decay, marks the transition (3.4)", DECAY, condition_marks_it, "transition"),
]
THEORY_CLAIMS = [  # which need no run: each with its finding, and the command that shows its figures
    ("The cost model predicts six irreps (4.1)", cheapest_has_six, "theory.py --p=113"),
    (
        "The greedy tables give the fewest irreps (B.3, as an approximation)",
        tables_are_minimal,
        "theory.py --search=exact --improved",
    ),
]
