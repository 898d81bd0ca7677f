"""The claims on the deviation's share of the loss: Theorem 1, and Experiments 2 and 3.

Experiment 2's losses are kept pair by pair beside a run's metrics, so that its weights need not be.
"""

import io

import numpy as np
import pandas as pd

import common
from canonrep_jax import CanonrepError, Result, cli, make_task
from common import Finding, of, span
from paper_study.selection import BOTH, PAPERS, Claim, SelectedRuns

SAMPLES = "samples.npz"
PAIRS = 400  # drawn once from all pairs, and the same for every seed
EARLY_STEP = 1000
CLOSE = 0.9  # the correlation that counts as agreement


def losses_by_pair(result: Result, seed: int, step: int) -> pd.DataFrame:
    """Measure L(z), and both for V* and for the seed's own irreps d_L(H) and L(z) - L(z*)."""
    import jax  # here, so that --help need not wait for it
    import jax.numpy as jnp

    task = make_task(result.settings["task"], result.settings["p"])
    pairs = np.random.RandomState(0).permutation(task.n**2)[:PAIRS]
    is_label = task.labels.reshape(-1)[pairs, None] == np.arange(task.n)[None, :]

    def loss(logits: jax.Array) -> np.ndarray:
        """Take Proposition 1's form of the cross-entropy, which keeps its digits when it is tiny."""
        wrong = jax.nn.logsumexp(jnp.where(is_label, -jnp.inf, logits), axis=-1)
        return np.asarray(jax.nn.softplus(wrong - logits[is_label]))

    z = jnp.asarray(result.snapshot(seed, step).logits().reshape(-1, task.n)[pairs])
    centred = z - z.mean(axis=-1, keepdims=True)
    spectrum = result.spectrum
    active = spectrum["active"][spectrum["step"] == step][0, spectrum["seed"] == seed][0]
    columns = {"loss": loss(z)}
    for prefix, modes in (("", result.settings["modes"]), ("learned_", spectrum["mode"][active == 1])):
        inside = jnp.where(task.irreps.mask(modes)[None, :], task.irreps.basis, 0)
        projector = jnp.matmul(inside, task.irreps.basis.T, precision="highest")
        z_star = jnp.matmul(centred, projector, precision="highest")
        H = centred - z_star
        projected_loss = loss(z_star) if len(modes) else np.nan
        columns[f"{prefix}deviation_loss"] = loss(z_star + H) - projected_loss
        columns[f"{prefix}excess_loss"] = columns["loss"] - projected_loss
    return pd.DataFrame({"step": np.int32(step), "seed": np.int32(seed), **columns})


def samples(result: Result) -> pd.DataFrame:
    """Return a row per step, seed and pair. They are measured if the run has none yet, or has gone on since."""
    path = result.path / SAMPLES
    last = result.summary["steps_done"]
    problem = f"{path} is missing or out of date"
    try:
        with common.using(path):
            stored = pd.DataFrame(dict(np.load(io.BytesIO(path.read_bytes()))))
            if stored["step"].max() == last:
                return stored
    except CanonrepError as error:
        problem = str(error)
    has_early = EARLY_STEP in result.snapshot_steps and EARLY_STEP in result.spectrum["step"]
    steps = sorted({EARLY_STEP, last}) if has_early else [last]
    try:
        table = pd.concat(losses_by_pair(result, seed, step) for step in steps for seed in result.summary["seeds"])
    except CanonrepError as error:
        raise CanonrepError(f"{problem}, and the weights to make it from are not there ({error})") from None
    file = io.BytesIO()
    np.savez(file, **{name: values.to_numpy() for name, values in table.items()})
    cli.write_files(result.path, {SAMPLES: file.getvalue()}, ledger=common.LEDGER)
    return table.reset_index(drop=True)


def correlations(table: pd.DataFrame, x: str, y: str) -> pd.Series:
    """Return Pearson's r over the pairs, by step and seed."""
    return table.groupby(["step", "seed"])[[x, y]].corr().xs(x, level=-1)[y].dropna()


def premise(selected: SelectedRuns) -> Finding:
    tables = [table.assign(arm=row.arm, grokked=table.val_acc >= row.grok_acc) for row, table in selected.histories()]
    rows = pd.concat(tables)
    before = rows[~rows.grokked]
    decay = rows[rows.grokked & (rows.arm == "decay")]
    penalty = rows[rows.grokked & (rows.arm == "penalty")]
    details = (
        f"z* has a loss of at most δ in {of(before.projected_sufficient == 1)} evaluations before grokking. "
        f"After it: {of(penalty.projected_sufficient == 1)} with the penalty; {of(decay.projected_sufficient == 1)} "
        f"without, or {of(decay.learned_projected_sufficient == 1)} for the seed's own irreps"
    )
    ends = selected.seeds.projected_sufficient == 1
    return Finding(f"It is at the end in {of(ends)} seeds", ends.tolist(), details)


def predicts_excess(selected: SelectedRuns) -> Finding:
    tables = [samples(run) for run in selected.results]
    gap = max((table.deviation_loss - table.excess_loss).abs().max() for table in tables)
    r = pd.concat(correlations(table, "deviation_loss", "excess_loss") for table in tables)
    details = "d_L(H) is L(z) − L(z*) by definition, so this cannot fail"
    return Finding(f"They are equal by definition, and differ by at most {gap:.0e}", (r >= CLOSE).tolist(), details)


def predicts_loss(selected: SelectedRuns) -> Finding:
    """Judge d_L by its squared error, since a correlation would hide that it misses the loss by all of L(z*)."""
    fits = []
    for run in selected.results:
        grok_steps = dict(zip(run.summary["seeds"], run.summary["grok_step"], strict=True))
        for (step, seed), rows in samples(run).groupby(["step", "seed"]):
            error = rows.loss - rows.deviation_loss
            fit = {"r": rows.loss.corr(rows.deviation_loss), "own": rows.loss.corr(rows.learned_deviation_loss)}
            fit |= {"short": error.mean(), "close": (error**2).mean() <= (1 - CLOSE**2) * rows.loss.var()}
            fits.append(fit | {"after": step >= (grok_steps[seed] or np.inf)})
    table = pd.DataFrame(fits)
    before, after = table[~table.after], table[table.after]
    details = (
        f"Over {PAIRS} pairs, r is {span(before.r, '.2f')} before a seed groks, "
        f"and {span(after.r, '.2f')} after ({span(after.own, '.2f')} for its own irreps)"
    )
    return Finding(f"It falls short by {span(table.short, '.1f')} on average", table.close.tolist(), details)


def gap_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Add Experiment 3's curves: R(f) - R̂_S(f), and the same difference of d_L(H)."""
    return table.assign(
        gap=table.population_loss - table.train_loss,
        deviation_gap=table.deviation_loss - table.deviation_loss_train,
        learned_deviation_gap=table.learned_deviation_loss - table.learned_deviation_loss_train,
    )


def tracks_the_gap(selected: SelectedRuns) -> Finding:
    tables = [gap_terms(table) for _, table in selected.histories()]
    r = [table.gap.corr(table.deviation_gap) for table in tables]
    peaks = pd.DataFrame([table.loc[table.gap.idxmax()] for table in tables])
    outside = 1 - peaks.energy_in_subspace
    caveat = ", but H is most of the logits" if outside.min() > 0.5 else ""
    details = (
        f"At the gap's peak the term is {span(peaks.deviation_gap / peaks.gap, '.0%')} of it. "
        f"That says little of V*: H is {span(outside, '.0%')} of the logits there"
    )
    return Finding(f"Over the steps r is {span(r, '.2f')}{caveat}", [value >= CLOSE for value in r], details)


COULD_FAIL = "d_L(H) predicts each sample's actual loss: the version that could fail (4.2)"
CLAIMS = [
    Claim("Theorem 1 applies: a model's z* is δ-sufficient (A.4)", BOTH, premise, "experiment3-{task}"),
    Claim("d_L(H) predicts each sample's excess loss (4.2)", PAPERS, predicts_excess, "experiment2-{task}"),
    Claim(COULD_FAIL, PAPERS, predicts_loss, "experiment2-{task}"),
    Claim("The deviation term tracks the generalization gap (4.2)", PAPERS, tracks_the_gap, "experiment3-{task}"),
]
