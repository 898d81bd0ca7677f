"""How long a word can be learned at an equal budget, with the canonical methods and without?

Each case climbs a ladder of lengths for as long as most of its seeds learn. The runs are too large to keep in a
repository, so one file holds how each seed has ended, and only what it lacks is trained.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

import canonrep_jax
import common
import drawing
from canonrep_jax import CanonrepError, Result
from common import of, span

OUTCOMES = "outcomes.csv"
KEY = ["group", "answers", "arm", "length", "seed"]
LADDER = (3, 4, 6, 8, 16, 32)
GROUPS = {"add": "Z₁₁₃", "S5": "S₅", "A5": "A₅"}
ANSWERS = {"last": "the last answer only", "all": "an answer at every position"}
SHARED: dict[str, Any] = {"preset": "sequence", "seed": 1000, "stop_loss": 1e9, "snapshot_steps": "none"}
# The control's rate and decay are the best of five pairs on the running sum of four terms, with the seed 0.
ARMS: dict[str, dict[str, Any]] = {"canonical": {}, "control": {"lam": 0, "weight_decay": 0.1}}
# Beyond the equal budget: twice the steps, and the decay that did best on A₅ with the seeds 0 and 1.
PUSHED: dict[str, Any] = {"steps": 6000, "weight_decay": 0.1}
PUSHES = [("A5", "all", "pushed")]


class Case(NamedTuple):
    group: str
    answers: str
    arm: str

    def rows(self, outcomes: pd.DataFrame) -> pd.DataFrame:
        return outcomes[(outcomes[list(self._fields)] == list(self)).all(axis=1)]

    def next_length(self, out: Path) -> int | None:
        """Return None once the case has reached a length that most seeds do not learn, or the top of the ladder."""
        rows = self.rows(read_outcomes(out))
        for length in LADDER:
            steps = rows.grok_step[rows.length == length]
            if steps.empty:
                return length
            if steps.notna().mean() <= 0.5:
                break
        return None

    def folder(self, length: int) -> str:
        return "-".join([*self, str(length)])


def cases() -> list[Case]:
    return [Case(*each) for each in (*itertools.product(GROUPS, ANSWERS, ARMS), *PUSHES)]


def read_outcomes(out: Path) -> pd.DataFrame:
    return common.read_rows(out / OUTCOMES, [*KEY, "grok_step"])


def outcome(case: Case, result: Result) -> pd.DataFrame:
    """Make a row for each seed. `positions` counts those from the first on that are all at 99%."""
    summary = result.summary
    columns = {"length": result.settings["length"], "seed": summary["seeds"]}
    columns |= {name: summary[name] for name in ("grok_step", "steps_done")}
    columns |= {name: summary["final"][name] for name in ("train_acc", "val_acc", "val_quotient_acc")}
    if case.answers == "all":
        learned = result.spectrum["val_acc_by_position"][-1] >= result.settings["grok_acc"]
        columns["positions"] = learned.cumprod(axis=1).sum(axis=1)
    return pd.DataFrame(case._asdict() | columns).astype({"grok_step": float, "val_quotient_acc": float})


def run(out: Path) -> None:
    for case in cases():
        while length := case.next_length(out):
            name = case.folder(length)
            task = {"task": case.group, "answers": case.answers, "length": length, "out": name}
            canonrep_jax.sweep([SHARED | task | ARMS.get(case.arm, PUSHED)], out=out / "runs", figures=False)
            result = common.load_sweep(out / "runs", finished=[name]).runs[name]
            common.add_rows(out / OUTCOMES, outcome(case, result).to_dict("records"), KEY)


def describe(case: Case, length: int, seeds: pd.DataFrame) -> str:
    """Say how far the seeds got at a length that not all of them learn."""
    details = []
    if case.answers == "all":
        details.append(f"{span(seeds.positions, '.0f')} positions")
    if case.group == "S5":
        details.append(f"the sign {span(seeds.val_quotient_acc, '.0%')}")
    text = f"{length}: {of(seeds.grok_step.notna())}, {span(seeds.val_acc, '.1%')}"
    return f"{text} ({', '.join(details)})" if details else text


def table_row(case: Case, rows: pd.DataFrame) -> list[str]:
    longest = ["none", ""]
    beyond: list[str] = []
    for length, seeds in rows.groupby("length"):
        if seeds.grok_step.notna().all() and not beyond:
            longest = [str(length), span(seeds.grok_step, ",.0f")]
        else:
            beyond.append(describe(case, length, seeds))
    return [GROUPS[case.group], case.answers, case.arm, *longest, "; ".join(beyond)]


def draw(outcomes: pd.DataFrame) -> Figure:
    title = "Held-out accuracy at the last position, after at most 3,000 steps on 20,000 words"
    title += "\nseeds and their median; crosses are the sign alone, in S₅"
    figure, axes = drawing.panels(len(ANSWERS), len(GROUPS), title, size=(11, 6.4))
    for ax, (answers, group) in zip(axes, itertools.product(ANSWERS, GROUPS), strict=True):
        for arm, colour in zip(ARMS, drawing.COLOURS, strict=False):
            rows = Case(group, answers, arm).rows(outcomes)
            medians = rows.groupby("length")[["val_acc", "val_quotient_acc"]].median()
            ax.plot(rows.length, rows.val_acc, "o", color=colour, markersize=4, alpha=0.5)
            ax.plot(medians.val_acc, color=colour, label=arm)
            if group == "S5":
                ax.plot(medians.val_quotient_acc, "x:", color=colour)
        ax.set_title(f"{GROUPS[group]}, {ANSWERS[answers]}", fontsize=10)
        ax.set(xscale="log", xlim=(0.9 * LADDER[0], 1.1 * LADDER[-1]), xlabel="terms")
        drawing.only_ticks(ax.xaxis, LADDER)
        drawing.share_axis(ax)
    drawing.legend_below(figure, axes[0])
    return figure


def report(out: Path) -> common.Report:
    for case in cases():
        if length := case.next_length(out):
            raise CanonrepError(f"{out / 'runs' / case.folder(length)} has not finished")
    outcomes = read_outcomes(out)
    header = ["Group", "Answers", "Methods", "Longest in every seed", "Its first step at 99%"]
    header += ["Beyond it: seeds at 99%, held-out at the end"]
    table = common.table(header, [table_row(case, case.rows(outcomes)) for case in cases()])
    text = f"{table}\n\n![The accuracy by the length of the word](figure.png)"
    return common.Report(text, {"figure.png": draw(outcomes)})


if __name__ == "__main__":
    raise SystemExit(common.run_study("lengths", run, report, __doc__))
