"""canonrep sweep [flags]

Train every combination of grok's settings, each of which may be a comma list. Several sets of modes are separated
by semicolons. The same command resumes, and adding a value trains only the new conditions.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canonrep_jax import parsing
from canonrep_jax.cli import cache, figure_flags, flags, grok
from canonrep_jax.cli.flags import Option
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.grid import DEFAULT_OUT, grid
from canonrep_jax.config.named_files import Opener
from canonrep_jax.errors import SettingError

CLUSTER = "On a cluster"
HOW = [
    Option("dry_run", False, "print the conditions, the compilations, the memory and the time, and write nothing"),
    *(
        option._replace(topic=CLUSTER, default=None if option.name == "executor" else option.default)
        for option in flags.options_of(Cluster)
    ),
]
OPTIONS = [
    *(option for option in grok.OPTIONS if option.name not in ("out", "overwrite")),
    Option("out", DEFAULT_OUT, "the sweep's folder"),
    *HOW,
]


def run(
    cells: Sequence[Mapping[str, Any]],
    out: Path | str,
    how: Mapping[str, Any],
    cached: bool,
    figures: bool = True,
    format: str | None = None,
) -> int:
    """Train the conditions, or submit or describe them as the flags of `HOW` say. Returns the exit status."""
    resources = {name: value for name, value in how.items() if name != "dry_run"}
    if resources and "executor" not in resources:
        raise SettingError(next(iter(resources)), "has no effect without --executor")
    cluster = Cluster(**resources) if resources else None
    dry = parsing.named("dry_run", parsing.boolean, how.get("dry_run", False))
    opener = Opener(out)
    conditions = [Condition.of(cell, opener) for cell in cells]

    cache.start_jax(cached)
    from canonrep_jax.launch import api, sweep_plan, sweep_worker  # and so JAX, which a bad flag need not wait for

    planned = sweep_plan.make_plan(conditions, out, cluster)
    if dry:
        for paragraph in sweep_plan.dry_run(planned):
            print(paragraph, flush=True)
        return 0
    results = api.carry_out(planned, sweep_worker.SweepOptions(figures=figures))
    figure_flags.write_too(results, format)
    own = results.summary[results.summary.condition.isin(list(planned.conditions))]
    return int(bool(planned.failed) or own.status.isin(["failed", "diverged"]).any())


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    out, how = given.pop("out", DEFAULT_OUT), {name: given.pop(name) for name, *_ in HOW if name in given}
    grok.allow_local_modules(given)
    cached = cache.wanted(given)
    figures, format = figure_flags.wanted(given)
    if format and "executor" in how:
        raise SettingError("format", "the jobs draw png; give this flag to the report command when they have ended")
    return run(grid(**given), out, how, cached, figures, format)
