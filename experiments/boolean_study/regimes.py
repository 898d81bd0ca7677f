"""As a network widens, the lazy parametrization's weights stop moving, and the mean-field one's do not."""

import itertools

import pandas as pd

from boolean_study import shared
from boolean_study.shared import Outcome, Request, Train
from canonrep_jax.boolean import analyze
from common import Finding, last_rows, of
from drawing import COLOURS, legends, panels

WIDTHS = (64, 256, 1024, 4096, 16384)
REGIMES = {"lazy": ("lazy", -0.5), "mean_field": ("feature learning", 0.0)}  # and the movement's exponent in the width
TOLERANCE = 0.15


def experiment(asked: Request, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    f = asked.f or "staircase:3"
    d = asked.dimension(f, 30)
    widths = sorted(asked.width or WIDTHS)
    runs = {}
    for model, width in itertools.product(REGIMES, widths):
        config = asked.config(2000, 20, f=f, d=d, model=model, width=width, lr=0.3, batch_size=32, eval_points=1024)
        runs[model, width] = train(f"{model}-width{width}", config)
    table = pd.concat(last_rows(run).assign(model=model, width=width) for (model, width), run in runs.items())

    title = f"regimes: {shared.short(f)}, d = {d}, {table.step.max():,} steps of SGD; {asked.num_seeds} seeds"
    figure, axes = panels(2, 2, title)
    movement, loss, *learned = axes
    findings = {}
    for (model, (name, predicted)), colour, ax in zip(REGIMES.items(), COLOURS, learned, strict=False):
        own = table[table.model == model]
        slope = shared.exponent(own, "width", "movement")
        findings[f"With {name} scaling, the weights move as width^{predicted:g}"] = Finding(
            f"The fitted exponent is {slope:.2f}, for widths from {widths[0]} to {widths[-1]:,}",
            [abs(slope - predicted) <= TOLERANCE] if len(widths) > 1 else [],
        )
        medians = own.groupby("width").movement.median()
        line = medians.iloc[-1] * (medians.index / widths[-1]) ** predicted
        shared.seeds_and_median(movement, own, "width", "movement", colour, f"{name}: exponent {slope:.2f}")
        movement.plot(widths, line, "--", color=colour, linewidth=1, label=f"predicted: {predicted:g}")
        shared.seeds_and_median(loss, own, "width", "test_loss", colour, name)
        shared.draw_coefficients(ax, runs[model, widths[-1]], analyze(f)["coefficients"])
        ax.set_title(f"{name}, width {widths[-1]}; the target's are dashed")
    for ax, label in ((movement, "‖W − W₀‖ / ‖W₀‖ of the first layer"), (loss, "test loss")):
        ax.set(yscale="log", ylabel=label)
        shared.log_ticks(ax, widths, "width")
    legends(axes)

    widest = table[table.width == widths[-1]].pivot(index="seed", columns="model", values="test_loss")
    better = (widest.mean_field < widest.lazy).tolist()
    losses = f"{widest.mean_field.median():.2g} against {widest.lazy.median():.2g}"
    text = f"The widest ends at a test loss of {losses}; lower in {of(better)} seeds"
    findings["Feature learning beats the lazy regime on the same samples"] = Finding(text, better)
    return Outcome(figure, table, findings)
