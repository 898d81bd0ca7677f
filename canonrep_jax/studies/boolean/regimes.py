"""As a network widens, the lazy parametrization's weights stop moving, and the mean-field one's do not."""

import pandas as pd

from canonrep_jax.boolean import syntax
from canonrep_jax.boolean.polynomial import key_of
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, last
from canonrep_jax.studies.claims import Finding, of

WIDTHS = (64, 256, 1024, 4096, 16384)
REGIMES = {"lazy": ("lazy", -0.5), "mean_field": ("feature learning", 0.0)}  # and the movement's exponent in m
TOLERANCE = 0.15


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    f, widths = asked.f or "staircase:3", sorted(asked.width or WIDTHS)
    d, target = asked.dimension(f, 30), syntax.polynomial(f)
    shared = {"f": f, "d": d, "lr": 0.3, "batch_size": 32, "eval_points": 1024}
    runs = {
        (model, m): train(f"{model}-width{m}", asked.config(2000, 20, model=model, width=m, **shared))
        for model in REGIMES
        for m in widths
    }
    table = pd.concat(last(run).assign(model=model, width=m) for (model, m), run in runs.items())

    title = f"regimes: {drawing.short(f)}, d = {d}, {table.step.max():,} steps of SGD; {asked.num_seeds} seeds"
    figure, axes = panels(2, 2, title)
    movement, loss, *learned = axes
    findings = {}
    for (model, (name, predicted)), colour, ax in zip(REGIMES.items(), COLOURS, learned, strict=False):
        own = table[table.model == model]
        slope, medians = drawing.exponent(own, "width", "movement"), own.groupby("width").movement.median()
        drawing.seeds_and_median(movement, own, "width", "movement", colour, f"{name}: exponent {slope:.2f}")
        line = medians.iloc[-1] * (medians.index / widths[-1]) ** predicted
        movement.plot(widths, line, "--", color=colour, linewidth=1, label=f"predicted: {predicted:g}")
        drawing.seeds_and_median(loss, own, "width", "test_loss", colour, name)
        drawing.coefficients(ax, runs[model, widths[-1]], list(map(key_of, target)), target)
        ax.set_title(f"{name}, width {widths[-1]}; the target's are dashed")
        findings[f"With {name} scaling, the weights move as width^{predicted:g}"] = Finding(
            f"The fitted exponent is {slope:.2f}, for widths from {widths[0]} to {widths[-1]:,}",
            [abs(slope - predicted) <= TOLERANCE] * (len(widths) > 1),
        )
    for ax, label in ((movement, "‖W − W₀‖ / ‖W₀‖ of the first layer"), (loss, "test loss")):
        ax.set(yscale="log", ylabel=label)
        drawing.log_ticks(ax, widths, "width")
    drawing.finish(axes)

    widest = table[table.width == widths[-1]].pivot(index="seed", columns="model", values="test_loss")
    better = (widest.mean_field < widest.lazy).tolist()
    losses = f"{widest.mean_field.median():.2g} against {widest.lazy.median():.2g}"
    text = f"The widest ends at a test loss of {losses}; lower in {of(better)} seeds"
    findings["Feature learning beats the lazy regime on the same samples"] = Finding(text, better)
    return Outcome(figure, table, findings)
