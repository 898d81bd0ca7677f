"""What a sweep would do, and about what it would take. Nothing is written."""

from collections.abc import Iterator

from tqdm import tqdm

from canonrep_jax.compute.memory import GIB
from canonrep_jax.compute.timing import seconds_of, units_per_turn
from canonrep_jax.errors import CanonrepError
from canonrep_jax.launch import sweep_progress
from canonrep_jax.launch.compile_groups import CompileGroup
from canonrep_jax.launch.single_run import PreparedRun
from canonrep_jax.launch.sweep_plan import SweepPlan
from canonrep_jax.results import markdown
from canonrep_jax.results.summary import progress_of
from canonrep_jax.settings.config import Config
from canonrep_jax.training import packing

TIMED_SECONDS = 2.0
EVALUATION_COST = 0.6  # of a training step on as many pairs, as in the benchmark's sizes


def steps_done(run: PreparedRun[Config]) -> int:
    first = run.config.init_from.step if run.config.init_from else 0
    try:
        return progress_of(run.path).get("steps_done", first)
    except CanonrepError:
        return first


def flops_left(run: PreparedRun[Config]) -> float:
    """If it does not stop early."""
    config = run.config
    steps = max(config.steps - steps_done(run), 0)
    evaluating = (1 + steps / (config.eval_every or 1)) * EVALUATION_COST * config.num_measured / config.inputs_per_step
    return config.num_seeds * (steps + evaluating) * packing.matrix_flops(config)


def timed(group: CompileGroup, runs: list[PreparedRun[Config]]) -> tuple[float, float]:
    """The seconds that the real step takes to compile, and its FLOPs per second on a full pack."""
    trainer = group(runs)
    compiling = seconds_of(trainer.start, [None] * len(trainer.members), lambda _: None)
    count = units_per_turn(trainer.advance, TIMED_SECONDS, trainer.max_steps_per_call)
    flops = count * len(trainer.members) * packing.matrix_flops(runs[0].config)
    return compiling, flops / seconds_of(trainer.advance, count)


def dry_run(plan: SweepPlan) -> Iterator[str]:
    """Paragraph by paragraph, since the last one takes a compilation."""
    states = dict.fromkeys(plan.finished, ("finished", "")) | dict.fromkeys(plan.failed, ("unusable folder", ""))
    for number, runs in enumerate(plan.todo.values(), 1):
        for run in runs:
            states[run.path.name] = (f"steps {steps_done(run)} to {run.config.steps}", str(number))
    rows = [[name, condition.config.num_seeds, *states[name]] for name, condition in plan.conditions.items()]
    yield markdown.table(["Condition", "Seeds", "To do", "Compilation"], rows) + "\n"
    yield sweep_progress.opening(plan)
    if not plan.todo:
        return
    needs = (packing.memory_needs(group.example.config, group.capacity) for group in plan.todo)
    yield f"memory   about {max(sum(each.values()) for each in needs) / GIB:.1f} GiB per device, besides the libraries"

    flops = {group: sum(map(flops_left, runs)) for group, runs in plan.todo.items()}
    largest = max(flops, key=flops.__getitem__)
    pack = plan.todo[largest][: max(largest.capacity // largest.example.config.num_seeds, 1)]
    compiling, rate = timed(largest, pack)
    seconds = len(flops) * compiling + sum(flops.values()) / rate
    yield f"time     about {tqdm.format_interval(seconds)} ([h:]mm:ss) on this device, if no condition stops early"
    if any(group.definition.diagnostics for group in plan.todo):
        yield "         Neither figure counts the diagnostics, which can take far longer than the training."
