"""The paper's Experiments 1 to 4, and two figures that put its account of the transition to the test."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import t as student

from canonrep_jax import Result
from canonrep_jax.plots import sweep as sweep_plots
from canonrep_jax.plots.curves import BANDS, band, finish, share_axis
from canonrep_jax.plots.style import COLOURS, GREY, legend, panels, step_axis
from canonrep_jax.results.labels import grokked
from canonrep_jax.studies import claims
from canonrep_jax.studies.paper import irreps, losses, samples
from canonrep_jax.studies.paper.selection import PAPERS_DECAY, PAPERS_LAM, SelectedRuns
from canonrep_jax.studies.paper.transition import onset

BLUE, RED, GREEN = COLOURS[:3]
BINS = 8


def _caption(result: Result) -> str:
    summary = result.summary
    end = "stopped early" if summary["stop_reason"] == "grokked" else "ran to the limit"
    return f"fraction {result.settings['frac']:g}: {grokked(summary)}, {end} at {summary['steps_done']:,}"


def _rows(selected: SelectedRuns, columns: int, what: str) -> tuple[Figure, Iterator[tuple[Result, list[Axes]]]]:
    settings = selected.results[0].settings
    title = f"{settings['task']} mod {settings['p']}, no penalty, weight decay {settings['weight_decay']:g}\n{what}"
    figure, axes = panels(len(selected.results), columns, title)
    figure.set_size_inches(4.3 * columns + 0.5, 2.9 * len(selected.results) + 0.8)
    for result, ax in zip(selected.results, axes[::columns], strict=True):
        ax.set_title(_caption(result), fontsize=9, loc="left")
    return figure, ((result, axes[columns * i :][:columns]) for i, result in enumerate(selected.results))


def experiment1(selected: SelectedRuns) -> Figure:
    """Figure 4: the active irreps, and the collapse of the spectrum."""
    figure, rows = _rows(selected, 4, f"Experiment 1; {BANDS}; the spectra are the first seed's, and arrows mark V*")
    for result, (active, shares, *spectra) in rows:
        energies = {"logits": result.spectrum["logit_energy"], "residual stream": result.spectrum["residual_energy"]}
        tops = {name: irreps.top_share(energy).reshape(-1) for name, energy in energies.items()}
        result = dataclasses.replace(result, metrics=result.metrics.assign(**tops))
        band(active, result, "num_active", BLUE)
        active.axhline(irreps.PREDICTED_IRREPS, color=GREY, linestyle=":", label="predicted")
        active.set(ylabel="active irreps", ylim=(-0.5, None))
        band(shares, result, "val_acc", GREY, "held-out accuracy", ":")
        for name, colour in zip(energies, (BLUE, GREEN), strict=True):
            band(shares, result, name, colour, f"six strongest modes, {name}")
        band(shares, result, "energy_in_subspace", RED, "V*, logits", "--")
        share_axis(shares, "share of energy")
        finish([active, shares], [result])
        shares.legend().remove()
        steps, modes = result.spectrum["step"], result.settings["modes"]
        for ax, (name, energy) in zip(spectra, energies.items(), strict=True):
            share = energy[:, 0] / energy[:, 0].sum(axis=-1, keepdims=True)
            image = ax.pcolormesh(steps, result.spectrum["mode"], share.T, cmap="Blues", vmin=0)
            ax.plot([1.02] * len(modes), modes, "<", color=RED, ms=4, transform=ax.get_yaxis_transform(), clip_on=False)
            step_axis(ax, steps)
            ax.set_ylabel("mode $k$")
            figure.colorbar(image, ax=ax, label=f"share of energy, {name}")
    figure.legend(*shares.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def _scatter(ax: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    """The pairs, and in bins of x the mean of y with its 95% interval over seeds."""
    r = samples.correlations(table, x, y)
    for (step, rows), colour in zip(table.dropna(subset=x).groupby("step"), (BLUE, RED), strict=False):
        colour = RED if step == table.step.max() else colour
        ax.plot(rows[x], rows[y], ".", color=colour, markersize=2, alpha=0.25)
        by_seed = (
            rows.groupby([pd.cut(rows[x], BINS), "seed"], observed=True)[[x, y]].mean().groupby(level=0, observed=True)
        )
        means, error = by_seed.mean(), student.ppf(0.975, by_seed.size() - 1) * by_seed[y].sem()
        label = f"step {step:,}: r = {claims.span(r.get(step, []), '.2f')}"
        ax.errorbar(
            means[x], means[y], error.where(by_seed.size() > 2), fmt="o", color=colour, ms=4, mec="white", label=label
        )
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    if ax.get_legend_handles_labels()[0]:
        legend(ax)


def experiment2(selected: SelectedRuns) -> Figure:
    what = f"Experiment 2; {samples.PAIRS} pairs per seed; binned means with 95% intervals over seeds; r by seed"
    figure, rows = _rows(selected, 3, what)
    for result, axes in rows:
        table = samples.read(result)
        for ax, (x, y, x_label, y_label) in zip(
            axes,
            [
                ("deviation_loss", "excess_loss", "$d_L(H)$ for V*", "L(z) − L(z*): an identity"),
                ("deviation_loss", "loss", "$d_L(H)$ for V*", "actual loss L(z)"),
                ("learned_deviation_loss", "loss", "$d_L(H)$ for the seed's own irreps", "actual loss L(z)"),
            ],
            strict=True,
        ):
            _scatter(ax, table, x, y)
            ax.set(xlabel=x_label, ylabel=y_label)
    return figure


def experiment3(selected: SelectedRuns) -> Figure:
    """Figure 5a, and beside it Theorem 1's premise."""
    figure, rows = _rows(selected, 2, f"Experiment 3; {BANDS}")
    for result, (gap, premise) in rows:
        result = dataclasses.replace(result, metrics=losses.gap_terms(result.metrics))
        band(gap, result, "gap", RED, r"generalization gap $R - \hat{R}$")
        band(gap, result, "deviation_gap", "black", "the same gap in $d_L(H)$, for V*", "--")
        band(gap, result, "learned_deviation_gap", BLUE, "and for the seed's own irreps", ":")
        gap.set_ylabel("loss")
        premise.set(yscale="log", ylabel="loss of z* over all pairs")
        premise.axhline(result.settings["delta"], color=GREY, linestyle=":", label="δ: Theorem 1's premise")
        band(premise, result, "projected_loss", "black", "for V*")
        band(premise, result, "learned_projected_loss", BLUE, "for the seed's own irreps")
        finish([gap, premise], [result])
    return figure


def variants(selected: SelectedRuns) -> Figure:
    seeds = selected.seeds.iloc[0]
    title = f"Variants of the penalty on {seeds.task} mod {seeds.p}, fraction {seeds.frac:g}, λ = {seeds.lam:g}"
    figure, (accuracy, energy) = panels(1, 2, f"{title}\n{BANDS}; a dot is the last evaluation")
    for result, arm, colour in zip(selected.results, selected.conditions.arm, COLOURS, strict=False):
        band(
            accuracy, result, "val_acc", colour, f"{'default' if arm == 'penalty' else arm}: {grokked(result.summary)}"
        )
        band(energy, result, "energy_in_subspace", colour)
    share_axis(accuracy, "held-out accuracy")
    share_axis(energy, "share of logit energy in V*\n(authors: in the modes 1 to 7)")
    finish([accuracy, energy], selected.results)
    return figure


def transition(selected: SelectedRuns) -> Figure:
    figure, (inside, canonical, condition) = panels(1, 3, f"What marks the transition? ({selected.scope})")
    for arm, colour in zip(sorted(selected.seeds.arm.unique()), COLOURS, strict=False):
        rows = pd.concat(table for _, table in selected.where(f"arm == {arm!r}").histories())
        for ax, name in ((inside, "energy_in_subspace"), (canonical, "canonical_energy")):
            ax.plot(rows[name], rows.val_acc, ".", color=colour, markersize=3, alpha=0.5, label=arm)
    for ax, label in ((inside, "share of logit energy in V*"), (canonical, "share in the canonical form")):
        share_axis(ax, "held-out accuracy")
        ax.set(xlabel=f"{label}; a dot per seed and evaluation", xlim=(-0.03, 1.03))
        legend(ax)
    decay = selected.where("arm == 'decay'")
    onsets, steps = np.array([onset(*each) for each in decay.histories()]), decay.seeds.grok_step.astype(float)
    condition.plot(onsets, steps, "o", color=BLUE, alpha=0.6)
    condition.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    limit = 1.05 * np.nanmax([1, *onsets, *steps])
    condition.set(
        xlabel=r"first step with $L < \lambda\|W_\perp\|^2$", ylabel="grokking step", xlim=(0, limit), ylim=(0, limit)
    )
    condition.set_title(
        f"no penalty; it holds in {claims.of(np.isfinite(onsets[steps.isna()]))} that never grok", fontsize=9
    )
    return figure


def figures(selected: SelectedRuns) -> Iterator[tuple[str, Figure]]:
    """By name, those for which some runs have ended."""
    for task in selected.seeds.task.unique():
        plain = selected.where(f"task == {task!r} and arm == 'decay' and weight_decay == {PAPERS_DECAY}")
        for experiment in (experiment1, experiment2, experiment3) if plain.results else ():
            yield f"{experiment.__name__}-{task}", experiment(plain)
    if (main := selected.where("arm in ('penalty', 'decay')")).results:
        swept = ("task", "frac", "lam", "weight_decay")
        rivals = main.planned.groupby(["task", "frac"]).condition.transform("nunique") > 1
        if (compared := dataclasses.replace(main, planned=main.planned[rivals])).results:
            yield "experiment4", sweep_plots.sweep_curves(compared.as_sweep(*swept))
        defaults = main.where(f"lam == {PAPERS_LAM} or weight_decay == {PAPERS_DECAY}")  # the others are in experiment4
        if defaults.results:
            yield "grok-steps", sweep_plots.grok_steps(defaults.as_sweep(*swept))
        yield "transition", transition(selected.where("arm != 'authors'"))  # whose subspace is not V*
    controls = selected.where(f"task == 'add' and frac == 0.1 and lam == {PAPERS_LAM}")
    if (controls.seeds.arm != "penalty").any():
        yield "variants", variants(controls)
