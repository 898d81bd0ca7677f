"""Online SGD on a sparse target follows dynamics in which d does not appear."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from canonrep_jax import Result
from canonrep_jax.boolean import syntax
from canonrep_jax.boolean.polynomial import key_of, support
from canonrep_jax.boolean.predictions import dimension_free
from canonrep_jax.errors import SettingError
from canonrep_jax.plots.curves import BANDS, band
from canonrep_jax.plots.style import COLOURS, panels
from canonrep_jax.studies.boolean import drawing
from canonrep_jax.studies.boolean.settings import ExperimentSettings, Outcome, Train, energy
from canonrep_jax.studies.claims import Finding, of

DIMENSIONS = (10, 40, 160)
MAX_SUPPORT = 8  # the dynamics visit every point of its cube
TIME_STEP = 0.25
TOLERANCE = 0.1  # of E[f²]


def draw(f: str, runs: Mapping[int, Result], limit: pd.DataFrame) -> Figure:
    d = max(runs)
    largest, target, width = runs[d], syntax.polynomial(f), runs[d].settings["width"]
    figure, axes = panels(
        1, 3, f"mean_field: {drawing.short(f)}, width {width}; {BANDS}; the dimension-free dynamics are dashed"
    )
    loss, learned, weights = axes
    for (each, run), colour in zip(runs.items(), COLOURS * len(runs), strict=False):
        band(loss, run, "test_loss", colour, f"d = {each}")
    loss.plot(limit.test_loss, "k--", linewidth=1.2)
    loss.set(xlabel=f"step, of {TIME_STEP} in time", ylabel="test loss", ylim=(0, None))
    drawing.coefficients(learned, largest, keys := list(map(key_of, target)))
    for key, colour in zip(keys, COLOURS, strict=False):
        learned.plot(limit[key], "--", color=colour)
    band(weights, largest, "support_weight", COLOURS[0], "on the support")
    band(weights, largest, "other_weight", COLOURS[1], "off the support")
    weights.plot(limit.support_weight[1:], "--", color=COLOURS[0])
    weights.plot(limit.other_norm / np.sqrt(d), "--", color=COLOURS[1])
    weights.set(
        xlabel="step",
        ylabel="root mean square of the weights",
        yscale="log",
        ylim=(0.1 / np.sqrt(d), None),
        title=f"d = {d}",
    )
    learned.set_title(f"d = {d}")
    drawing.finish(axes)
    return figure


def findings(table: pd.DataFrame, f: str) -> dict[str, Finding]:
    d, gap = table.d.max(), (table.test_loss - table.predicted_loss).abs().fillna(np.inf) / energy(f)
    gaps = gap.groupby([table.d, table.seed]).max()
    listed = ", ".join(f"{gap:.0%} at d = {each}" for each, gap in gaps.groupby("d").median().items())
    end = table.query("d == @d").query("step == step.max()")
    apart = (ratio := end.support_weight / end.other_weight) > 3
    return {
        "SGD follows the dimension-free dynamics": Finding(
            f"The largest gap in the loss over all steps, as a share of E[f²] and in the median seed, is {listed}. "
            f"At d = {d} it is under {TOLERANCE:.0%} in {of(gaps[d] <= TOLERANCE)} seeds",
            (gaps[d] <= TOLERANCE).tolist(),
        ),
        "The weights on the support drift away from the rest": Finding(
            f"At d = {d} they end {ratio.median():.0f} times as large; over three times in {of(apart)} seeds",
            apart.tolist(),
        ),
    }


def experiment(asked: ExperimentSettings, train: Train) -> Outcome:
    asked.refuse("unseen", "radius")
    f = asked.f or "staircase:3"
    target, dimensions, width = syntax.polynomial(f), asked.dimensions(f, DIMENSIONS), asked.one("width", 256)
    if (P := len(support(target))) > MAX_SUPPORT:
        raise SettingError("f", f"its {P} variables are over this experiment's limit of {MAX_SUPPORT}")
    shared = {"f": f, "model": "mean_field_sigmoid", "width": width, "lr": TIME_STEP, "eval_points": 2048}
    # The limit has no noise, so it needs time step · d / batch ≪ 1.
    runs = {d: train(f"d{d}", asked.config(800, 40, d=d, batch_size=8 * d, **shared)) for d in dimensions}
    largest = runs[dimensions[-1]]
    limit = pd.DataFrame(
        dimension_free(target, TIME_STEP, largest.summary["steps_done"], largest.settings["eval_every"])
    ).set_index("step")
    table = pd.concat(run.metrics.assign(d=d) for d, run in runs.items())
    table = table.assign(predicted_loss=table.step.map(limit.test_loss))
    columns = ["d", "seed", "step", "test_loss", "predicted_loss", "support_weight", "other_weight"]
    return Outcome(draw(f, runs, limit), table[columns], findings(table, f))
