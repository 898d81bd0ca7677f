"""Which diagnostic sees grokking coming before the held-out accuracy does, and stays quiet on a random table?

Every measurement gets an alarm by the same rule, and so does the held-out accuracy. From the step at which a seed has
memorized to the one at which it groks, the measurement changes by some factor. Its alarm rings once it has gone half of
that way on a log scale, for the median seed's factor. The same alarm is then tried on a table that cannot be learned.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import canonrep_jax
from canonrep_jax.folders import files, outputs
from canonrep_jax.folders.files import read_csv
from canonrep_jax.plots.style import COLOURS, panels, rendered
from canonrep_jax.results import markdown
from canonrep_jax.studies.claims import of, span
from canonrep_jax.studies.publishing import COMMAND, Report, finished_sweep

CURVES = "curves.csv"  # all that is kept of the runs
P = 47
THRESHOLD = 0.99
# A small form of Nanda et al.'s set-up. It was chosen on the seed 0, for a clear delay in both arms that grok.
SHARED: dict[str, Any] = {"preset": "nanda", "d_model": 32, "d_ff": 128, "lr": 0.005, "frac": 0.4, "seed": 1000}
SHARED |= {"diagnostics": "all", "stop_loss": 1e9, "snapshot_steps": "none", "nbeta": "n/log(n)"}
ARMS: dict[str, dict[str, Any]] = {
    "without": {"p": P, "steps": 10_000, "eval_every": 400},
    "with": {"p": P, "steps": 1000, "eval_every": 40, "lam": 0.001},
    "random": {"table": np.random.default_rng(0).integers(P, size=(P, P)), "steps": 6000, "eval_every": 400},
}
TITLES = {"without": "without the penalty", "with": "with the penalty", "random": "a random table"}
MEASUREMENTS = {
    "val_acc": "held-out accuracy",
    "weight_norm": "norm of the weights",
    "rank_embedding": "effective rank of the embedding",
    "gradient_norm": "norm of the gradient",
    "sharpness": "sharpness",
    "alignment": "kernel alignment",
    "dimension": "intrinsic dimension",
    "llc": "learning coefficient",
}
COLUMNS = ["arm", "seed", "step", "train_acc", *MEASUREMENTS, "llc_error"]


def run(out: Path) -> None:
    canonrep_jax.sweep([SHARED | own | {"out": arm} for arm, own in ARMS.items()], out=out / "runs", figures=False)
    results = finished_sweep(out / "runs", ARMS)
    curves = pd.concat(results.runs[arm].metrics.assign(arm=arm) for arm in ARMS)
    outputs.write(COMMAND, out, {CURVES: files.as_csv(curves[COLUMNS])})


def _waiting(curves: pd.DataFrame, arm: str) -> list[pd.DataFrame]:
    """Each seed's evaluations by step, from the first at which it has memorized to the one at which it groks."""
    spans = []
    for _, rows in curves[curves.arm == arm].set_index("step").groupby("seed"):
        memorized = (rows.train_acc >= THRESHOLD).cummax()
        grokked_before = (rows.val_acc >= THRESHOLD).cummax().shift(fill_value=False)
        spans.append(rows[memorized & ~grokked_before])
    return spans


def _change(values: pd.Series) -> pd.Series:
    """The log of its ratio to its first value. Evaluations that are empty are passed over."""
    logs = np.log(values[values > 0])
    return logs - logs.iloc[0] if len(logs) else logs


def _alarm_step(values: pd.Series, whole_change: float) -> float:
    """Infinite if it never rings."""
    share = _change(values) / whole_change
    return min(share.index[share >= 0.5], default=np.inf)


def alarms(curves: pd.DataFrame, arm: str) -> pd.DataFrame:
    """For each measurement: its factor, its alarm's step in each seed that groks, and in each on the random table."""
    grokking = [rows for rows in _waiting(curves, arm) if len(rows) > 1 and rows.val_acc.iloc[-1] >= THRESHOLD]
    found = {}
    for name in MEASUREMENTS:
        whole_change = pd.Series([x for rows in grokking for x in _change(rows[name]).tail(1)], dtype=float).median()
        steps = [_alarm_step(rows[name], whole_change) for rows in grokking]
        on_random = [_alarm_step(rows[name], whole_change) for rows in _waiting(curves, "random")]
        found[name] = {"factor": np.exp(whole_change), "steps": np.array(steps), "on_random": np.array(on_random)}
    return pd.DataFrame(found).T


def _steps_text(steps: np.ndarray) -> str:
    silent = np.isinf(steps).sum()
    return span(steps, ",.0f") + (f"; {silent} never" if silent else "")


def _table(curves: pd.DataFrame) -> str:
    rows = [[title.capitalize()] for title in MEASUREMENTS.values()]
    header = ["Measurement"]
    for arm in ("without", "with"):
        header += [f"{arm.title()}: factor", "Alarm at step", "Before the accuracy's", "False alarms"]
        found = alarms(curves, arm)
        for row, (name, alarm) in zip(rows, found.iterrows(), strict=True):
            earlier = "" if name == "val_acc" else of(alarm.steps < found.steps["val_acc"])
            row += [f"{alarm.factor:.2g}", _steps_text(alarm.steps), earlier, of(np.isfinite(alarm.on_random))]
    return markdown.table(header, rows)


def _figure(curves: pd.DataFrame) -> Figure:
    title = f"Each seed on 40% of addition mod {P}. A circle marks its first evaluation at 99% held-out accuracy"
    figure, axes = panels(2, 4, title, size=(13, 6.4))
    colours = dict(zip(ARMS, (COLOURS[1], COLOURS[0], COLOURS[2]), strict=True))
    for ax, (name, label) in zip(axes, MEASUREMENTS.items(), strict=True):
        for (arm, _), rows in curves[curves.step > 0].groupby(["arm", "seed"]):
            grokked = rows[rows.val_acc >= THRESHOLD].head(1)
            ax.plot(rows.step, rows[name], color=colours[arm], linewidth=1, alpha=0.8)
            ax.plot(grokked.step, grokked[name], "o", color=colours[arm], markerfacecolor="white", markersize=4)
        scale = "log" if name in ("gradient_norm", "sharpness") else "linear"
        ax.set(xscale="log", yscale=scale, xlabel="step (log scale)")
        ax.set_title(label, fontsize=10)
        ax.grid(alpha=0.25, linewidth=0.5)
    key = [Line2D([], [], color=colours[arm], label=TITLES[arm]) for arm in ARMS]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure


def report(out: Path) -> Report:
    if not (out / CURVES).exists():
        raise canonrep_jax.CanonrepError(f"{out} has not finished")
    curves = read_csv(out / CURVES, COLUMNS)
    text = f"{_table(curves)}\n\n![The diagnostics of each seed](figure.png)"
    return Report("signs", text, "table.md", {"figure.png": rendered(_figure(curves))})
