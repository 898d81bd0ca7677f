"""Training a trial, and timing a step of each method."""

import tempfile
from functools import cache
from typing import Any

import pandas as pd

from canonrep_jax import Config, train
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders import manifest
from canonrep_jax.studies import search_alone as searching
from canonrep_jax.studies.benchmark.scaling import started
from canonrep_jax.studies.speedrun.board import timed_cells
from canonrep_jax.studies.speedrun.design import Design, Settings
from canonrep_jax.studies.speedrun.protocol import Outcome, Trial, next_stretch
from canonrep_jax.tasks.spec import FOUND
from canonrep_jax.training import hardware
from canonrep_jax.training.step import MAX_STEPS_PER_CALL
from canonrep_jax.training.timing import spread, take_turns, units_per_turn

TIMED_ROUNDS, TIMED_SECONDS = 9, 1.0


@cache
def _searched(task: str, frac: float, seed: int) -> searching.Outcome:
    return searching.search_alone(Config(task=task, frac=frac), seed)


def _without_a_network(config: Settings) -> Outcome | None:
    """The search alone has no step but 0. A found penalty that has found nothing counts as failed, untrained."""
    if config.get("structure") != FOUND:
        return None
    usable, accuracy, _ = _searched(config["task"], config["frac"], config["seed"])
    if not config["lam"]:
        return Outcome(grok_step=0 if accuracy >= RunConfig.grok_acc else None, val_acc=accuracy)
    return None if usable else Outcome()


def _trained(design: Design, trial: Trial) -> Outcome:
    """There are hundreds of trials, so none keeps its run folder."""
    outcome = Outcome(device="none")
    with tempfile.TemporaryDirectory() as out:
        while stretch := next_stretch(design, trial, outcome):
            result = train(Config(**stretch, out=out), verbose=False, figures=False)
            summary, start = result.summary, manifest.read(result.path)["starts"][-1]
            grok_step, stable_step = summary["grok_step"][0], summary["stable_step"][0]
            val_acc = float("nan") if summary["stop_reason"] == "diverged" else summary["final"]["val_acc"][0]
            device = f"{start['device']}, {result.settings['dtype']}"
            outcome = Outcome(grok_step, stable_step, val_acc, summary["steps_done"], device)
    return outcome


def run_trial(design: Design, trial: Trial) -> Outcome:
    return _without_a_network(trial.config) or _trained(design, trial)


def step_times(design: Design, trials: pd.DataFrame) -> dict[str, Any]:
    """Seconds for a step of all the reported seeds, with the methods taking turns, and for their searches."""
    seeds = {"seed": design.seeds[0], "num_seeds": len(design.seeds)}
    winners = [rows.iloc[0] for rows in timed_cells(design, trials) if rows.grok_step.count() and rows.steps_done.any()]
    configs = {row.method: Config(**row.config | seeds) for row in winners}
    contenders = {name: started(config.resolved)[0].advance for name, config in configs.items()}
    counts = {name: units_per_turn(work, TIMED_SECONDS, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
    seconds = {name: spread(times) for name, times in take_turns(contenders, counts, TIMED_ROUNDS).items()}
    searches = {
        str(frac): sum(searching.search_alone(Config(task=design.task, frac=frac), x).seconds for x in design.seeds)
        for frac in design.headline
    }
    return {"device": hardware.describe_device(), "seconds_per_step": seconds, "search_seconds": searches}
