"""How long a word can be learned at an equal budget, with the canonical methods and without?

Each case climbs a ladder of lengths for as long as most of its seeds learn. The runs are too large to keep in a
repository, so one file holds how each seed has ended, and only what it lacks is trained.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import canonrep_jax
from canonrep_jax import CanonrepError, Result
from canonrep_jax.folders import files, run_folder
from canonrep_jax.folders.files import read_csv
from canonrep_jax.plots.curves import share_axis
from canonrep_jax.plots.style import COLOURS, GREY, panels, rendered
from canonrep_jax.results import markdown
from canonrep_jax.results.summary import ENDED
from canonrep_jax.studies.claims import of, span
from canonrep_jax.studies.publishing import Report

OUTCOMES = "outcomes.csv"
LADDER = (3, 4, 6, 8, 16, 32)
GROUPS = {"add": "Z₁₁₃", "S5": "S₅", "A5": "A₅"}
ANSWERS = {"last": "the last answer only", "all": "an answer at every position"}
# The control's rate and decay are the best of five pairs on the running sum of four terms, with the seed 0.
ARMS: dict[str, dict[str, Any]] = {"canonical": {}, "control": {"lam": 0, "weight_decay": 0.1}}
# Beyond the equal budget: twice the steps, and the decay that did best on A₅ with the seeds 0 and 1.
PUSHED: dict[str, Any] = {"steps": 6000, "weight_decay": 0.1}
PUSHES = [("A5", "all", "pushed")]
SHARED: dict[str, Any] = {"preset": "sequence", "seed": 1000, "stop_loss": 1e9, "snapshot_steps": "none"}


class Case(NamedTuple):
    group: str
    answers: str
    arm: str

    def rows(self, outcomes: pd.DataFrame) -> pd.DataFrame:
        return outcomes[(outcomes[list(self._fields)] == tuple(self)).all(axis=1)]

    def next_length(self, outcomes: pd.DataFrame) -> int | None:
        """None once it has reached a length that most seeds do not learn, or the top of the ladder."""
        learned = self.rows(outcomes).groupby("length").grok_step.agg(lambda steps: steps.notna().mean())
        for length in LADDER:
            if length not in learned:
                return length
            if learned[length] <= 0.5:
                break
        return None

    def folder(self, length: int) -> str:
        return "-".join([*self, str(length)])

    def settings(self, length: int) -> dict[str, Any]:
        task = {"task": self.group, "answers": self.answers, "length": length}
        return SHARED | task | ARMS.get(self.arm, PUSHED) | {"out": self.folder(length)}


def _cases() -> list[Case]:
    return [Case(*each) for each in (*itertools.product(GROUPS, ANSWERS, ARMS), *PUSHES)]


def _read(out: Path) -> pd.DataFrame:
    columns = [*Case._fields, "length", "grok_step"]
    return read_csv(out / OUTCOMES, columns) if (out / OUTCOMES).exists() else pd.DataFrame(columns=columns)


def _outcome(case: Case, result: Result) -> pd.DataFrame:
    """A row for each seed. `positions` counts those from the first on that are all at 99%."""
    summary = result.summary
    columns = {"length": result.settings["length"], "seed": summary["seeds"], "grok_step": summary["grok_step"]}
    columns |= {"steps_done": summary["steps_done"]}
    columns |= {name: summary["final"][name] for name in ("train_acc", "val_acc", "val_quotient_acc")}
    if case.answers == "all":
        learned = result.spectrum["val_acc_by_position"][-1] >= result.settings["grok_acc"]
        columns["positions"] = learned.cumprod(axis=1).sum(axis=1)
    return pd.DataFrame(case._asdict() | columns).astype({"grok_step": float, "val_quotient_acc": float})


def run(out: Path) -> None:
    for case in _cases():
        while length := case.next_length(outcomes := _read(out)):
            name = case.folder(length)
            result = canonrep_jax.sweep([case.settings(length)], out=out / "runs", figures=False).runs.get(name)
            if not result or result.summary["stop_reason"] not in ENDED:
                raise CanonrepError(f"{out / 'runs' / name} has not finished")
            tables = [outcomes, _outcome(case, result)] if len(outcomes) else [_outcome(case, result)]
            run_folder.write(out, {OUTCOMES: files.as_csv(pd.concat(tables))})


def _row(case: Case, rows: pd.DataFrame) -> list[str]:
    by_length = dict(list(rows.groupby("length")))
    learned = list(itertools.takewhile(lambda length: by_length[length].grok_step.notna().all(), by_length))
    longest = [str(learned[-1]), span(by_length[learned[-1]].grok_step, ",.0f")] if learned else ["none", ""]
    beyond = [
        f"{length}: {of(x.grok_step.notna())}, {span(x.val_acc, '.1%')}" + _details(case, x)
        for length, x in by_length.items()
        if length not in learned
    ]
    return [GROUPS[case.group], case.answers, case.arm, *longest, "; ".join(beyond)]


def _details(case: Case, rows: pd.DataFrame) -> str:
    details = [f"{span(rows.positions, '.0f')} positions"] if case.answers == "all" else []
    details += [f"the sign {span(rows.val_quotient_acc, '.0%')}"] if case.group == "S5" else []
    return f" ({', '.join(details)})" if details else ""


def _draw(ax: Axes, case: Case, rows: pd.DataFrame, colour: str) -> None:
    medians = rows.groupby("length")[["val_acc", "val_quotient_acc"]].median()
    ax.plot(rows.length, rows.val_acc, "o", color=colour, markersize=4, alpha=0.5)
    ax.plot(medians.val_acc, color=colour)
    if case.group == "S5":
        ax.plot(medians.val_quotient_acc, "x:", color=colour)


def _figure(outcomes: pd.DataFrame) -> Figure:
    title = "Held-out accuracy at the last position, after at most 3,000 steps on 20,000 words"
    figure, axes = panels(len(ANSWERS), len(GROUPS), title, size=(11, 6.4))
    colours = dict(zip(ARMS, COLOURS, strict=False))
    for ax, (answers, group) in zip(axes, itertools.product(ANSWERS, GROUPS), strict=True):
        for arm, colour in colours.items():
            case = Case(group, answers, arm)
            _draw(ax, case, case.rows(outcomes), colour)
        ax.set_title(f"{GROUPS[group]}, {ANSWERS[answers]}", fontsize=10)
        ax.set(xscale="log", xlim=np.array([0.9 * LADDER[0], 1.1 * LADDER[-1]]), xlabel="terms")
        ax.set_xticks(LADDER, map(str, LADDER))
        ax.minorticks_off()
        share_axis(ax, "")
        ax.grid(alpha=0.25, linewidth=0.5)
    key = [Line2D([], [], color=colours[arm], marker="o", label=f"{arm}: seeds and median") for arm in ARMS]
    key.append(Line2D([], [], color=GREY, linestyle=":", marker="x", label="the sign alone, in S₅"))
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure


def report(out: Path) -> Report:
    outcomes = _read(out)
    for case in _cases():
        if length := case.next_length(outcomes):
            raise CanonrepError(f"{out / 'runs' / case.folder(length)} has not finished")
    header = ["Group", "Answers", "Methods", "Longest in every seed", "Its first step at 99%"]
    header += ["Beyond it: seeds at 99%, held-out at the end"]
    table = markdown.table(header, [_row(case, case.rows(outcomes)) for case in _cases()])
    text = f"{table}\n\n![The accuracy by the length of the word](figure.png)"
    return Report("lengths", text, "table.md", {"figure.png": rendered(_figure(outcomes))})
