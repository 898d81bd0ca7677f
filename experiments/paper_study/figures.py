"""The paper's Experiments 1 to 4, and two figures that put its account of the transition to the test."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import t as student

from canonrep_jax import Result, Sweep, plots
from common import of, span
from drawing import BANDS, BLUE, COLOURS, GREEN, GREY, RED, legend_below, legends, panels, share_axis
from paper_study import losses, mechanism
from paper_study.selection import BOTH, DECAY, PAPERS, PAPERS_DECAY, PAPERS_LAM, SelectedRuns

BINS = 8
SCATTERS = [  # Experiment 2's x and y, and their labels
    ("deviation_loss", "excess_loss", "$d_L(H)$ for V*", "L(z) − L(z*): an identity"),
    ("deviation_loss", "loss", "$d_L(H)$ for V*", "actual loss L(z)"),
    ("learned_deviation_loss", "loss", "$d_L(H)$ for the seed's own irreps", "actual loss L(z)"),
]


def grokked(result: Result) -> str:
    return f"{of(step is not None for step in result.summary['grok_step'])} seeds grokked"


def a_row_each(results: list[Result], columns: int, what: str) -> tuple[Figure, list[list[Axes]]]:
    """Make a figure with a captioned row of panels for each run."""
    settings = results[0].settings
    title = f"{settings['task']} mod {settings['p']}, no penalty, weight decay {settings['weight_decay']:g}\n{what}"
    figure, axes = panels(len(results), columns, title, size=(4.3 * columns + 0.5, 2.9 * len(results) + 0.8))
    for result, ax in zip(results, axes[::columns], strict=True):
        end = "stopped early" if result.summary["stop_reason"] == "grokked" else "ran to the limit"
        caption = f"fraction {result.settings['frac']:g}: {grokked(result)}, {end} at {result.summary['steps_done']:,}"
        ax.set_title(caption, fontsize=9, loc="left")
    return figure, [axes[first : first + columns] for first in range(0, len(axes), columns)]


def experiment1(results: list[Result]) -> Figure:
    """Draw Figure 4: the active irreps, and the collapse of the spectrum."""
    what = f"Experiment 1; {BANDS}; the spectra are the first seed's, and arrows mark V*"
    figure, rows = a_row_each(results, 4, what)
    for result, (active, shares, *spectra) in zip(results, rows, strict=True):
        steps = result.spectrum["step"]
        modes = result.settings["modes"]
        plots.band(active, result, "num_active", BLUE)
        active.axhline(mechanism.PREDICTED_IRREPS, color=GREY, linestyle=":", label="predicted")
        active.set(ylabel="active irreps", ylim=(-0.5, None))
        legends([active])
        plots.band(shares, result, "val_acc", GREY, "held-out accuracy", ":")
        energies = {"logits": result.spectrum["logit_energy"], "residual stream": result.spectrum["residual_energy"]}
        for ax, (name, energy), colour in zip(spectra, energies.items(), (BLUE, GREEN), strict=True):
            metrics = result.metrics.assign(top=mechanism.top_share(energy).reshape(-1))
            plots.band(shares, dataclasses.replace(result, metrics=metrics), "top", colour, f"six strongest, {name}")
            share = energy[:, 0] / energy[:, 0].sum(axis=-1, keepdims=True)
            ax.grid(False)
            image = ax.pcolormesh(steps, result.spectrum["mode"], share.T, cmap="Blues", vmin=0)
            ax.plot([1.02] * len(modes), modes, "<", color=RED, ms=4, transform=ax.get_yaxis_transform(), clip_on=False)
            ax.set_ylabel("mode $k$")
            figure.colorbar(image, ax=ax, label=f"share of energy, {name}")
        plots.band(shares, result, "energy_in_subspace", RED, "V*, logits", "--")
        share_axis(shares, "share of energy")
        for ax in (active, shares, *spectra):
            plots.step_axis(ax, steps)
    legend_below(figure, shares)
    return figure


def scatter(ax: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    """Draw the pairs, and in bins of x the mean of y with its 95% interval over seeds."""
    r = losses.correlations(table, x, y)
    for step, rows in table.dropna(subset=x).groupby("step"):
        colour = RED if step == table.step.max() else BLUE
        ax.plot(rows[x], rows[y], ".", color=colour, markersize=2, alpha=0.25)
        by_seed = rows.groupby([pd.cut(rows[x], BINS), "seed"], observed=True)[[x, y]].mean()
        bins = by_seed.groupby(level=0, observed=True)
        error = (student.ppf(0.975, bins.size() - 1) * bins[y].sem()).where(bins.size() > 2)
        label = f"step {step:,}: r = {span(r.get(step, []), '.2f')}"
        ax.errorbar(bins[x].mean(), bins[y].mean(), error, fmt="o", color=colour, ms=4, mec="white", label=label)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")


def experiment2(results: list[Result]) -> Figure:
    what = f"Experiment 2; {losses.PAIRS} pairs per seed; binned means with 95% intervals over seeds; r by seed"
    figure, rows = a_row_each(results, 3, what)
    for result, axes in zip(results, rows, strict=True):
        table = losses.samples(result)
        for ax, (x, y, x_label, y_label) in zip(axes, SCATTERS, strict=True):
            scatter(ax, table, x, y)
            ax.set(xlabel=x_label, ylabel=y_label)
        legends(axes)
    return figure


def experiment3(results: list[Result]) -> Figure:
    """Draw Figure 5a, and beside it Theorem 1's premise."""
    figure, rows = a_row_each(results, 2, f"Experiment 3; {BANDS}")
    for result, (gap, premise) in zip(results, rows, strict=True):
        with_gaps = dataclasses.replace(result, metrics=losses.gap_terms(result.metrics))
        plots.band(gap, with_gaps, "gap", RED, r"generalization gap $R - \hat{R}$")
        plots.band(gap, with_gaps, "deviation_gap", "black", "the same gap in $d_L(H)$, for V*", "--")
        plots.band(gap, with_gaps, "learned_deviation_gap", BLUE, "and for the seed's own irreps", ":")
        gap.set_ylabel("loss")
        premise.set(yscale="log", ylabel="loss of z* over all pairs")
        premise.axhline(result.settings["delta"], color=GREY, linestyle=":", label="δ: Theorem 1's premise")
        plots.band(premise, result, "projected_loss", "black", "for V*")
        plots.band(premise, result, "learned_projected_loss", BLUE, "for the seed's own irreps")
        for ax in (gap, premise):
            plots.step_axis(ax, result.metrics.step)
        legends([gap, premise])
    return figure


def variants(selected: SelectedRuns) -> Figure:
    arms = selected.conditions.arm.replace({"penalty": "default", "authors": "authors (subspace: modes 1 to 7)"})
    labels = [f"{arm}: {grokked(result)}" for arm, result in zip(arms, selected.results, strict=True)]
    return plots.metric_curves(selected.results, ["val_acc", "energy_in_subspace"], labels=labels)


def transition(selected: SelectedRuns) -> Figure:
    figure, (*energies, condition) = panels(1, 3, f"What marks the transition? ({selected.scope})")
    labels = {"energy_in_subspace": "share of logit energy in V*", "canonical_energy": "share in the canonical form"}
    for ax, (name, label) in zip(energies, labels.items(), strict=True):
        for arm, colour in zip(sorted(selected.seeds.arm.unique()), COLOURS, strict=False):
            rows = pd.concat(table for _, table in selected.where(f"arm == {arm!r}").histories())
            ax.plot(rows[name], rows.val_acc, ".", color=colour, markersize=3, alpha=0.5, label=arm)
        share_axis(ax, "held-out accuracy")
        ax.set(xlabel=f"{label}; a dot per seed and evaluation", xlim=(-0.03, 1.03))
    legends(energies)

    onsets = mechanism.onsets(selected.where(DECAY))
    steps = selected.where(DECAY).seeds.grok_step.astype(float)
    limits = (0, 1.05 * np.nanmax([1, *onsets, *steps]))
    condition.plot(onsets, steps, "o", color=BLUE, alpha=0.6)
    condition.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    condition.set(xlabel=r"first step with $L < \lambda\|W_\perp\|^2$", ylabel="grokking step")
    condition.set(xlim=limits, ylim=limits)
    condition.set_title(f"no penalty; it holds in {of(onsets[steps.isna()].notna())} that never grok", fontsize=9)
    return figure


def as_sweep(selected: SelectedRuns) -> Sweep:
    return dataclasses.replace(selected.sweep, summary=selected.seeds, swept=("task", "frac", "lam", "weight_decay"))


def figures(selected: SelectedRuns) -> Iterator[tuple[str, Figure]]:
    """Yield, by name, the figures for which some runs have ended."""
    for task in selected.seeds.task.unique():
        if results := selected.where(f"task == {task!r} and {PAPERS}").results:
            for experiment in (experiment1, experiment2, experiment3):
                yield f"{experiment.__name__}-{task}", experiment(results)
    main = selected.where(BOTH)
    if main.results:
        has_rivals = main.planned.groupby(["task", "frac"]).condition.transform("nunique") > 1
        compared = dataclasses.replace(main, planned=main.planned[has_rivals])
        if compared.results:
            yield "experiment4", plots.sweep_curves(as_sweep(compared))
        defaults = main.where(f"lam == {PAPERS_LAM} or weight_decay == {PAPERS_DECAY}")  # the others are in experiment4
        if defaults.results:
            yield "grok-steps", plots.grok_steps(as_sweep(defaults))
        yield "transition", transition(selected.where("arm != 'authors'"))  # whose subspace is not V*
    controls = selected.where(f"task == 'add' and frac == 0.1 and lam == {PAPERS_LAM}")
    if (controls.seeds.arm != "penalty").any():
        yield "variants", variants(controls)
