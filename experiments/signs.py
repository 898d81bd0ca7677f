"""Which diagnostic sees grokking coming before the held-out accuracy does, and stays quiet on a random table?

Every measurement gets an alarm by the same rule, and so does the held-out accuracy. From the step at which a seed has
memorized to the one at which it groks, the measurement changes by some factor. Its alarm rings once it has gone half of
that way on a log scale, for the median seed's factor. The same alarm is then tried on a table that cannot be learned.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import canonrep_jax
import common
import drawing
from canonrep_jax import CanonrepError, cli
from common import of, span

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
COLOURS = {"without": drawing.RED, "with": drawing.BLUE, "random": drawing.GREEN}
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


class Alarm(NamedTuple):
    factor: float  # by which the median seed's measurement changes
    steps: np.ndarray  # at which it rings in each seed that groks; infinite if it never does
    on_random: np.ndarray  # and in each seed on the random table


def run(out: Path) -> None:
    canonrep_jax.sweep([SHARED | own | {"out": arm} for arm, own in ARMS.items()], out=out / "runs", figures=False)
    runs = common.load_sweep(out / "runs", finished=ARMS).runs
    curves = pd.concat(runs[arm].metrics.assign(arm=arm) for arm in ARMS)
    cli.write_files(out, {CURVES: curves[COLUMNS]}, ledger=common.LEDGER)


def waiting(curves: pd.DataFrame, arm: str) -> list[pd.DataFrame]:
    """Return each seed's evaluations by step, from the first at which it has memorized to the one at which it groks."""
    spans = []
    for _, rows in curves[curves.arm == arm].set_index("step").groupby("seed"):
        memorized = (rows.train_acc >= THRESHOLD).cummax()
        grokked_before = (rows.val_acc >= THRESHOLD).cummax().shift(fill_value=False)
        spans.append(rows[memorized & ~grokked_before])
    return spans


def log_change(values: pd.Series) -> pd.Series:
    """Take the log of each value's ratio to the first. Evaluations that are empty are passed over."""
    logs = np.log(values[values > 0])
    return logs - logs.iloc[0] if len(logs) else logs


def alarm(curves: pd.DataFrame, arm: str, name: str) -> Alarm:
    """Set one measurement's alarm on the seeds of an arm that grok, and see when it rings."""
    grokking = [rows for rows in waiting(curves, arm) if len(rows) > 1 and rows.val_acc.iloc[-1] >= THRESHOLD]
    changes = [log_change(rows[name]) for rows in grokking]
    whole = pd.Series([change.iloc[-1] for change in changes if len(change)], dtype=float).median()

    def first_step(change: pd.Series) -> float:
        return min(change.index[change / whole >= 0.5], default=np.inf)

    on_random = [first_step(log_change(rows[name])) for rows in waiting(curves, "random")]
    return Alarm(np.exp(whole), np.array([first_step(change) for change in changes]), np.array(on_random))


def cells(curves: pd.DataFrame, arm: str, name: str) -> list[str]:
    factor, steps, on_random = alarm(curves, arm, name)
    when = span(steps, ",.0f")
    if silent := np.isinf(steps).sum():
        when += f"; {silent} never"
    earlier = "" if name == "val_acc" else of(steps < alarm(curves, arm, "val_acc").steps)
    return [f"{factor:.2g}", when, earlier, of(np.isfinite(on_random))]


def draw(curves: pd.DataFrame) -> Figure:
    title = f"Each seed on 40% of addition mod {P}. A circle marks its first evaluation at 99% held-out accuracy"
    figure, axes = drawing.panels(2, 4, title, size=(13, 6.4))
    for ax, (name, label) in zip(axes, MEASUREMENTS.items(), strict=True):
        for (arm, _), rows in curves[curves.step > 0].groupby(["arm", "seed"]):
            grokked = rows[rows.val_acc >= THRESHOLD].head(1)
            ax.plot(rows.step, rows[name], color=COLOURS[arm], linewidth=1, alpha=0.8, label=TITLES[arm])
            ax.plot(grokked.step, grokked[name], "o", color=COLOURS[arm], markerfacecolor="white", markersize=4)
        scale = "log" if name in ("gradient_norm", "sharpness") else "linear"
        ax.set(xscale="log", yscale=scale, xlabel="step (log scale)")
        ax.set_title(label, fontsize=10)
    drawing.legend_below(figure, axes[0])
    return figure


def report(out: Path) -> common.Report:
    curves = common.read_rows(out / CURVES, COLUMNS)
    if curves.empty:
        raise CanonrepError(f"{out} has not finished")
    header = ["Measurement"]
    for arm in ("Without", "With"):
        header += [f"{arm}: factor", "Alarm at step", "Before the accuracy's", "False alarms"]
    rows = [
        [title.capitalize(), *cells(curves, "without", name), *cells(curves, "with", name)]
        for name, title in MEASUREMENTS.items()
    ]
    text = f"{common.table(header, rows)}\n\n![The diagnostics of each seed](figure.png)"
    return common.Report(text, {"figure.png": draw(curves)})


if __name__ == "__main__":
    raise SystemExit(common.run_study("signs", run, report, __doc__))
