"""The rules of the contest. What is trained next depends on what came out, so they get a function that trains."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from canonrep_jax import Config, canonical_subspace, make_task
from speedrun_study.design import AXES, Cell, Design, Settings

MORE_ACCURATE = 0.05  # by so much a candidate that does not grok must beat another, since less may be luck
TUNING, REPORTED = "tuning", "reported"
RULES = ("small first", "loss first")  # the other roles that a trial can have


class Trial(NamedTuple):
    """One seed's run. Each is trained alone, so that one which has grokked does not wait for the others."""

    cell: Cell
    role: str
    seed: int
    settings: Settings  # the method's own
    config: Settings  # all of them, with the most steps that it may take
    steps_to_stay: int = 0  # it trains on until it has been at 99% for so many

    @property
    def labels(self) -> dict[str, Any]:
        """The columns that tell this trial from all others."""
        words = " ".join(f"{name}={value}" for name, value in self.settings.items())
        cell = {"method": self.cell.method, "role": self.role, **self.cell.problem._asdict()}
        return cell | {"seed": self.seed, "settings": words}


class Outcome(NamedTuple):
    grok_step: int | None = None
    stable_step: int | None = None
    val_acc: float = 0.0  # at the end, and NaN if it has diverged
    steps_done: int = 0
    device: str | None = None  # None if no network was trained

    def beats(self, other: "Outcome") -> bool:
        if other.grok_step is not None:
            return self.grok_step is not None and self.grok_step < other.grok_step
        margin = np.nan_to_num(self.val_acc) - np.nan_to_num(other.val_acc)
        return self.grok_step is not None or margin > MORE_ACCURATE


class Untrained(Exception):
    """A `Train` function raises it for a trial that it will not train. The trial's cell is then left out."""


Train = Callable[[Trial], Outcome]
COLUMNS = ["method", "role", "task", "frac", "seed", "settings", *Outcome._fields]


def next_stretch(design: Design, trial: Trial, so_far: Outcome) -> Settings | None:
    """Return the settings with which a trial trains on, or None if it has ended."""
    last = trial.config["steps"]
    if so_far.grok_step is not None:
        since = so_far.steps_done if so_far.stable_step is None else so_far.stable_step
        last = min(last, design.next_evaluation(since + trial.steps_to_stay))
    if so_far.steps_done >= last or np.isnan(so_far.val_acc):
        return None
    if so_far.steps_done < design.early_steps:
        last = min(last, design.early_steps)
    stop: Settings = {"stop_loss": 1e9} if so_far.grok_step is None else {"stop_early": False}  # at 99%, with any loss
    return {**trial.config, **stop, "steps": last, "eval_every": design.spacing(last)}


def neighbours(settings: Settings) -> list[Settings]:
    """List the settings that are one step up or down from these, in one that is tuned."""
    tuned = [name for name in settings if name in AXES and settings[name]]
    return [{**settings, name: AXES[name](settings[name], direction)} for name in tuned for direction in (1, -1)]


def least_loss_first(characters: np.ndarray, delta: float) -> tuple[int, ...]:
    """Choose modes as V*'s search would, if it neither tried small irreps first nor charged for their size."""
    found = []
    for amplitude in range(1, 31):
        chosen: list[int] = []
        left = list(range(1, len(characters)))
        while left:
            margins = (1 - characters[chosen]).sum(axis=0, keepdims=True) + 1 - characters[left]
            losses = np.log(np.exp(-amplitude / (len(chosen) + 1) * margins).sum(axis=1))
            best = np.argmax(losses <= losses.min() * (1 + 1e-7))  # of those that tie, the first
            chosen.append(left.pop(best))
            if losses[best] <= delta:
                found.append((amplitude**2 / len(chosen) + 8 * len(chosen), amplitude, chosen))
                break
    _, _, cheapest = min(found)
    return tuple(sorted(cheapest))


class CellTrials:
    """One method's trials on one problem, which it gathers as it goes."""

    def __init__(self, design: Design, cell: Cell, train: Train) -> None:
        self.design = design
        self.cell = cell
        self.train = train
        self.method = design.methods[cell.method]
        self.rows: list[Mapping[str, Any]] = []

    def _run(self, role: str, settings: Settings, seed: int, steps_to_stay: int = 0, **more: Any) -> Outcome:
        config = {**self.design.shared, **self.cell.problem._asdict(), **settings, **more, "seed": seed, "num_seeds": 1}
        trial = Trial(self.cell, role, seed, settings, config, steps_to_stay)
        outcome = self.train(trial)
        self.rows.append(trial.labels | outcome._asdict() | {"config": config})
        return outcome

    def tune(self) -> tuple[Settings, Outcome]:
        """Try the starts, and then the best one's neighbours, until the best has none left to try.

        So no winner lies at the edge of what was tried. A candidate is given up once it can no longer be the fastest.
        """
        seed = self.design.tuning_seed
        winner, *waiting = self.method.starts
        best = self._run(TUNING, winner, seed)
        tried = [winner]
        while waiting := waiting or [each for each in neighbours(winner) if each not in tried]:
            settings = waiting.pop(0)
            limit = {"steps": best.grok_step - self.design.spacing(best.grok_step)} if best.grok_step else {}
            outcome = self._run(TUNING, settings, seed, **limit)
            tried.append(settings)
            if outcome.beats(best):
                winner, best = settings, outcome
        return winner, best

    def report(self, role: str, settings: Settings, hopeful: bool, steps_to_stay: int = 0, **more: Any) -> None:
        """Run the reported seeds. Unless tuning has given hope, stop after the first few if none of them groks."""
        seeds, few = self.design.seeds, self.design.seeds_to_fail
        first = [self._run(role, settings, seed, steps_to_stay, **more) for seed in seeds[:few]]
        if hopeful or any(each.grok_step is not None for each in first):
            for seed in seeds[few:]:
                self._run(role, settings, seed, steps_to_stay, **more)

    def compete(self) -> None:
        """Tune anew, and report the best."""
        if not self.method.tuned:
            return self.report(REPORTED, self.method.starts[0], hopeful=False)
        task, frac = self.cell.problem
        is_headline = task == self.design.task and frac in self.design.headline
        winner, best = self.tune()
        self.report(REPORTED, winner, best.grok_step is not None, self.design.steps_to_stay if is_headline else 0)

    def compare_rules(self) -> None:
        """Run the method's start with V*, and with the irreps that the search would take if their size were free."""
        task = make_task(self.cell.problem.task)
        choices = [canonical_subspace(task).modes, least_loss_first(task.irreps.characters, Config().delta)]
        for role, modes in zip(RULES, choices, strict=True):
            self.report(role, self.method.starts[0], hopeful=False, modes=modes)


def run_cell(design: Design, cell: Cell, train: Train) -> list[Mapping[str, Any]]:
    trials = CellTrials(design, cell, train)
    if cell.problem in trials.method.problems:
        trials.compete()
    if cell.problem in design.rule_groups and cell.method == design.rule_method:
        trials.compare_rules()
    return trials.rows


def is_due(design: Design, cell: Cell, run: Mapping[Cell, Sequence[Mapping[str, Any]]]) -> bool:
    """Say whether a cell is run: always if it is the headline's, and else unless the method failed with more data.

    A failure with the most data does not count, since that many pairs can be harder to fit.
    """
    task, frac = cell.problem
    own = [x for x in run if x.method == cell.method and x.problem.task == task]
    easier = [x for x in own if frac < x.problem.frac < max(design.headline)]
    return frac in design.headline or all(any(row["grok_step"] is not None for row in run[each]) for each in easier)


def contest(design: Design, methods: Collection[str], train: Train) -> pd.DataFrame:
    """Return a row for each trial that the rules ask for, with its `config`."""
    run: dict[Cell, Sequence[Mapping[str, Any]]] = {}
    for cell in design.cells(methods):
        if is_due(design, cell, run):
            with suppress(Untrained):
                run[cell] = run_cell(design, cell, train)
    rows = pd.DataFrame([row for rows in run.values() for row in rows], columns=[*COLUMNS, "config"])
    return rows.astype({"grok_step": "Int64", "stable_step": "Int64", "val_acc": float})
