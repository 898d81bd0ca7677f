"""Run a study's script in this process, so that a test's changes to its constants hold."""

from importlib import import_module

from canonrep_jax import cli

STUDIES = ("paper", "speedrun", "study", "train_boolean", "benchmark")


def run_script(name, args):
    """Return the exit status of `python experiments/NAME.py ARGS`."""
    if name in cli.COMMANDS:
        return cli.run(name, args)
    script = import_module(name)
    return cli.run_script(script.main, script.FLAGS, script.__doc__, args, compilation_cache=name != "benchmark")
