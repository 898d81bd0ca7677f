"""canonrep sweep [flags]

Train every combination of grok's settings, each of which may be a comma list. Several sets of modes are separated
by semicolons. The same command resumes, and adding a value trains only the new conditions.
"""

from collections.abc import Sequence
from importlib import import_module

from canonrep_jax import parsing
from canonrep_jax.cli import flags, grok
from canonrep_jax.cli.flags import Option
from canonrep_jax.condition import Condition
from canonrep_jax.errors import SettingError
from canonrep_jax.sweeps.cluster_config import Cluster
from canonrep_jax.sweeps.grid import DEFAULT_OUT, grid

CLUSTER = [
    option._replace(default=None) if option.name == "executor" else option for option in flags.options_of(Cluster)
]
OPTIONS = [
    *(option for option in grok.OPTIONS if option.name != "out"),
    Option("out", DEFAULT_OUT, "the sweep's folder"),
    Option("dry_run", False, "print the conditions, the compilations, the memory and the time, and write nothing"),
    *CLUSTER,
]


def main(args: Sequence[str]) -> int:
    if flags.asks_for_help(args):
        print(flags.help_text(__doc__, OPTIONS))
        return 0
    given, _ = flags.parse(args, OPTIONS)
    resources = {name: given.pop(name) for name, _, _ in CLUSTER if name in given}
    if resources and "executor" not in resources:
        raise SettingError(next(iter(resources)), "has no effect without --executor")
    cluster = Cluster(**resources) if resources else None
    out, dry = given.pop("out", DEFAULT_OUT), parsing.named("dry_run", parsing.boolean, given.pop("dry_run", False))
    conditions = [Condition.of(cell) for cell in grid(**given)]

    agenda_of = import_module("canonrep_jax.sweeps.agenda").plan
    grok.allow_local_modules(given)
    agenda = agenda_of(conditions, out)
    if dry:
        for paragraph in import_module("canonrep_jax.sweeps.dry_run").dry_run(agenda):
            print(paragraph, flush=True)
        return 0
    summary = import_module("canonrep_jax.sweeps.launch").launch(agenda, cluster, None, True).summary
    own = summary[summary.condition.isin(list(agenda.conditions))]
    return int(bool(agenda.failed) or own.status.isin(["failed", "diverged"]).any())
