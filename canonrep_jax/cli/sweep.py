"""canonrep sweep [flags]

Train every combination of grok's settings, each of which may be a comma list. Several sets of modes are separated
by semicolons. The same command resumes, and adding a value trains only the new conditions.
"""

import dataclasses
from collections.abc import Sequence

from canonrep_jax import parsing
from canonrep_jax.cli import flags, grok, report
from canonrep_jax.cli.flags import flag
from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.fields import declared_in
from canonrep_jax.config.grid import DEFAULT_OUT, grid
from canonrep_jax.config.named_files import Opener
from canonrep_jax.errors import SettingError

DRY_RUN = "print the conditions, the compilations, the memory and the time, and write nothing"
OWN = {"out": flag(DEFAULT_OUT, parsing.path, "the sweep's folder"), "dry_run": flag(False, parsing.boolean, DRY_RUN)}
CLUSTER = flags.under("On a cluster", declared_in(Cluster))
CLUSTER["executor"] = dataclasses.replace(CLUSTER["executor"], default=None)
OPTIONS = {name: x for name, x in grok.OPTIONS.items() if name not in ("out", "overwrite")} | OWN | CLUSTER


def main(args: Sequence[str]) -> int:
    given, _ = flags.parse(args, OPTIONS)
    own = flags.take(given, OWN)
    how = grok.take_how(given)
    resources = {name: given.pop(name) for name in CLUSTER if name in given}
    if resources and "executor" not in resources:
        raise SettingError(next(iter(resources)), "has no effect without --executor")
    if resources and how.format:
        raise SettingError("format", "the jobs draw png; give this flag to the report command when they have ended")
    cluster = Cluster(**resources) if resources else None
    grok.allow_local_modules(given)
    opener = Opener(own.out)
    conditions = [Condition.of(cell, opener) for cell in grid(**given)]

    grok.start_jax(how.compilation_cache)
    from canonrep_jax.launch import api, sweep_plan, sweep_worker  # and so JAX, which a bad flag need not wait for

    plan = sweep_plan.make_plan(conditions, own.out, cluster)
    if own.dry_run:
        for paragraph in sweep_plan.dry_run(plan):
            print(paragraph, flush=True)
        return 0
    results = api.carry_out(plan, sweep_worker.SweepOptions(figures=how.figures))
    if how.format:
        report.write(results, results.path, report.figures_of(results, how.format))
    status = results.summary.status[results.summary.condition.isin(list(plan.conditions))]
    return int(bool(plan.failed) or status.isin(["failed", "diverged"]).any())
