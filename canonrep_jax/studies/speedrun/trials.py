"""Training the trials, and timing a step of each method."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from canonrep_jax import CanonrepError, Config, sweep
from canonrep_jax.compute import hardware
from canonrep_jax.compute.timing import spread, take_turns, units_per_turn
from canonrep_jax.results.summary import ENDED
from canonrep_jax.runs import checkpoints, folder, manifest
from canonrep_jax.settings.condition import Condition
from canonrep_jax.settings.naming import folder_name
from canonrep_jax.studies.benchmark.scaling import started
from canonrep_jax.studies.search_alone import Outcome, search_alone
from canonrep_jax.studies.speedrun.design import SEARCH_ALONE, Cell, Design, Settings
from canonrep_jax.studies.speedrun.protocol import run_cell
from canonrep_jax.tasks.spec import FOUND
from canonrep_jax.training.step import MAX_STEPS_PER_CALL

TIMED_ROUNDS, TIMED_SECONDS = 9, 1.0


@cache
def _searched(task: str, frac: float, seed: int) -> Outcome:
    return search_alone(Config(task=task, frac=frac), seed)


def _without_a_network(cell: Settings) -> dict[str, Any] | None:
    """The search alone has no step but 0. A found penalty that has found nothing counts as failed, untrained."""
    if cell.get("structure") != FOUND:
        return None
    usable, accuracy, _ = _searched(cell["task"], cell["frac"], cell["seed"])
    row = {"seed": cell["seed"], "grok_step": None, "val_acc": 0.0, "steps_done": 0, "device": None}
    if not cell["lam"]:
        return row | {"grok_step": 0 if accuracy >= Config.grok_acc else None, "val_acc": accuracy}
    return None if usable else row


def _trained(path: Path, cell: Settings) -> dict[str, Any]:
    """As a condition of the sweep in `path`. There are hundreds, so one that has ended keeps no weights or plots."""
    name = folder_name(Condition.of(cell))
    summary = sweep([{**cell, "out": name}], out=path, figures=False).summary
    row = summary[summary.condition == name].iloc[0]
    if row.status not in ENDED:
        raise CanonrepError(
            f"{path / name} did not end: {row.error if pd.notna(row.error) else 'another process has it'}"
        )
    checkpoints.remove(path / name / folder.CHECKPOINTS)
    folder.remove_if_empty(path / name / folder.CHECKPOINTS)
    device = f"{manifest.read(path / name)['starts'][-1]['device']}, {row['dtype']}"
    return dict(row[["seed", "grok_step", "val_acc", "steps_done"]], device=device)


def train(path: Path, cells: Sequence[Settings]) -> pd.DataFrame:
    rows = [_without_a_network(cell) or _trained(path, cell) for cell in cells]
    return pd.DataFrame(rows).astype({"grok_step": "Int64", "val_acc": float})


def compete(design: Design, cell: Cell, out: Path) -> pd.DataFrame:
    return run_cell(design, cell, partial(train, out / cell.method))


def step_times(design: Design) -> dict[str, Any]:
    """Seconds for a step of all the reported seeds, with the methods taking turns, and for their searches."""
    shared = {**design.shared, "task": design.task, "seed": design.seeds[0], "num_seeds": len(design.seeds)}
    configs = {name: Config(**{**shared, **x.starts[0]}) for name, x in design.methods.items() if name != SEARCH_ALONE}
    contenders = {name: started(config)[0].advance for name, config in configs.items()}
    counts = {name: units_per_turn(work, TIMED_SECONDS, MAX_STEPS_PER_CALL) for name, work in contenders.items()}
    seconds = {name: spread(times) for name, times in take_turns(contenders, counts, TIMED_ROUNDS).items()}
    searches = {str(frac): Config(task=design.task, frac=frac) for frac in design.headline}
    searching = {frac: sum(search_alone(x, seed).seconds for seed in design.seeds) for frac, x in searches.items()}
    return {"device": hardware.describe_device(), "seconds_per_step": seconds, "search_seconds": searching}
