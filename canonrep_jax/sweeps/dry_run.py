"""What a sweep would do, and about what it would take. Nothing is written."""

from collections.abc import Iterator

from tqdm import tqdm

from canonrep_jax import markdown
from canonrep_jax.benchmark.turns import seconds_of, units_per_turn
from canonrep_jax.config import Config
from canonrep_jax.errors import CanonrepError
from canonrep_jax.sweeps import progress
from canonrep_jax.sweeps.agenda import Agenda
from canonrep_jax.sweeps.summary import progress_of
from canonrep_jax.training import packing
from canonrep_jax.training.hardware import GIB
from canonrep_jax.wiring import Family, Start

TIMED_SECONDS = 2.0
EVALUATION_COST = 0.6  # of a training step on as many pairs, as in the benchmark's sizes


def steps_done(start: Start) -> int:
    try:
        return progress_of(start.path).get("steps_done", 0)
    except CanonrepError:
        return 0


def flops_left(start: Start) -> float:
    """If it does not stop early."""
    config = start.condition.config
    steps = max(config.steps - steps_done(start), 0)
    evaluating = (1 + steps / (config.eval_every or 1)) * EVALUATION_COST * config.n**2 / config.pairs_per_step
    return config.num_seeds * (steps + evaluating) * packing.matrix_flops(config)


def timed(family: Family, configs: list[Config]) -> tuple[float, float]:
    """The seconds that the real step takes to compile, and its FLOPs per second on a full pack."""
    trainer = family.trainers()(configs)
    compiling = seconds_of(trainer.start, [None] * len(trainer.members), lambda _: None)
    count = units_per_turn(trainer.advance, TIMED_SECONDS, trainer.max_steps_per_call)
    return compiling, count * len(trainer.members) * packing.matrix_flops(configs[0]) / seconds_of(
        trainer.advance, count
    )


def dry_run(agenda: Agenda) -> Iterator[str]:
    """Paragraph by paragraph, since the last one takes a compilation."""
    states = dict.fromkeys(agenda.finished, ("finished", "")) | dict.fromkeys(agenda.failed, ("unusable folder", ""))
    for number, starts in enumerate(agenda.todo.values(), 1):
        for start in starts:
            states[start.path.name] = (f"steps {steps_done(start)} to {start.condition.config.steps}", str(number))
    rows = [[name, condition.config.num_seeds, *states[name]] for name, condition in agenda.conditions.items()]
    yield markdown.table(["Condition", "Seeds", "To do", "Compilation"], rows) + "\n"
    yield progress.opening(agenda)
    if not agenda.todo:
        return
    needs = (packing.memory_needs(family.example.config, family.capacity) for family in agenda.todo)
    yield f"memory   about {max(sum(each.values()) for each in needs) / GIB:.1f} GiB per device, besides the libraries"

    flops = {family: sum(map(flops_left, starts)) for family, starts in agenda.todo.items()}
    largest = max(flops, key=flops.__getitem__)
    compiling, rate = timed(
        largest,
        [
            start.condition.config
            for start in agenda.todo[largest][: max(largest.capacity // largest.example.config.num_seeds, 1)]
        ],
    )
    seconds = len(flops) * compiling + sum(flops.values()) / rate
    yield f"time     about {tqdm.format_interval(seconds)} ([h:]mm:ss) on this device, if no condition stops early"
