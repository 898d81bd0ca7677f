"""Findings on which irreps a model picks, and on how many the theory predicts."""

import numpy as np
import pandas as pd

from canonrep_jax import Result
from canonrep_jax.canonical.exact_search import COSTS_PER_IRREP, best_overlap, fewest_modes
from canonrep_jax.canonical.modes import cheapest_sufficient
from canonrep_jax.studies.claims import Finding, of, span
from canonrep_jax.studies.paper.selection import SelectedRuns
from canonrep_jax.tasks.task import modular_task

PREDICTED_IRREPS = 6


def _grokked(selected: SelectedRuns) -> list[tuple[Result, int]]:
    """Each seed that has grokked, by its run and its place there."""
    return [(run, i) for run in selected.results for i, step in enumerate(run.summary["grok_step"]) if step is not None]


def six_irreps(selected: SelectedRuns) -> Finding:
    counts = pd.Series([len(run.summary["active_irreps"][i]) for run, i in _grokked(selected)], dtype=int)
    cases = (counts == PREDICTED_IRREPS).tolist()
    listed = ", ".join(f"{count} ({seeds}×)" for count, seeds in counts.value_counts().sort_index().items())
    return Finding(f"{of(cases)} seeds that grok end with six", cases, f"Their active irreps number {listed}")


def predicted_irreps(selected: SelectedRuns) -> Finding:
    rng, shared, aligned, chance, cases = np.random.RandomState(0), [], [], [], []
    for run, i in _grokked(selected):
        n, modes = modular_task(run.settings["task"], run.settings["p"]).n, run.settings["modes"]
        own = run.summary["active_irreps"][i]
        shared.append(len(set(own) & set(modes)))
        aligned.append(best_overlap(n, modes, own))
        chance += [best_overlap(n, modes, (rng.permutation(n // 2)[: len(own)] + 1).tolist()) for _ in range(200)]
        cases.append(aligned[-1] == len(modes))
    if not cases:
        return Finding("", [])
    details = (
        f"Seeds that grok have {span(shared, 'd')} of V*'s modes. Under the best k → uk, "
        f"the mean is {np.mean(aligned):.1f}, against {np.mean(chance):.1f} for random sets of the same sizes"
    )
    return Finding(f"{of(cases)} seeds that grok have them all", cases, details)


def top_share(energy: np.ndarray) -> np.ndarray:
    """The share of the six strongest modes, along the last axis."""
    return np.sort(energy, axis=-1)[..., -PREDICTED_IRREPS:].sum(axis=-1) / energy.sum(axis=-1)


def collapse(selected: SelectedRuns) -> Finding:
    shares = {
        name: np.reshape([top_share(run.spectrum[name][[0, -1], i]) for run, i in _grokked(selected)], (-1, 2))
        for name in ("logit_energy", "residual_energy")
    }
    logits, residual = (
        f"{span(x[:, 0], '.0%')} at the start and {span(x[:, 1], '.0%')} at the end" for x in shares.values()
    )
    details = (
        f"In seeds that grok, the six strongest modes hold {logits} of the logits' "
        f"energy; {residual} of the residual stream's"
    )
    cases = (np.minimum(*shares.values())[:, 1] > 0.5).tolist()
    return Finding(f"Six modes hold most energy in {of(cases)} seeds that grok", cases, details)


def cheapest_has_six() -> Finding:
    irreps = modular_task("add", 113).irreps
    found = {c: cheapest_sufficient(irreps, 0.02, float(c)) for c in COSTS_PER_IRREP}
    sizes = {c: len(each.modes) for c, each in found.items() if each}
    listed = ", ".join(f"{m} with c = {c}" for c, m in sizes.items())
    cases = [m == PREDICTED_IRREPS for m in sizes.values()]
    details = f"At p = 113 and δ = 0.02 the cheapest set has {listed}"
    return Finding(f"It does for {of(cases)} costs per irrep", cases, details)


def tables_are_minimal() -> Finding:
    irreps, amplitudes = modular_task("add", 113).irreps, range(11, 21)
    sizes = {
        A: [len(fewest_modes(irreps, float(A), [0.02], exact)[0.02].modes) for exact in (False, True)]
        for A in amplitudes
    }
    better = ", ".join(f"{exact} against {greedy} at A = {A}" for A, (greedy, exact) in sizes.items() if exact < greedy)
    details = f"At p = 113 and δ = 0.02, for A from 11 to 20, the exact search needs fewer modes: {better}"
    cases = [greedy == exact for greedy, exact in sizes.values()]
    return Finding(f"They do at {of(cases)} amplitudes", cases, details)
