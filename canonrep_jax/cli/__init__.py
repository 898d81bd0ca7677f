"""The `canonrep` command, and what lets a script of your own behave like one.

The names in `__all__` are the public interface. Everything in the submodules may change.
"""

import sys
from collections.abc import Sequence
from importlib import import_module

import canonrep_jax
from canonrep_jax.cli import flags
from canonrep_jax.cli.scripts import Flag, as_command, run_script, write_files
from canonrep_jax.errors import UsageError

__all__ = ["Flag", "run", "run_script", "write_files"]

COMMANDS = {
    "grok": "train several seeds of a transformer on a formula, a group or a table",
    "sweep": "train every combination of grok's settings, here or on a cluster",
    "report": "print how a run or a sweep stands, and draw its plots anew",
    "compare": "lay the curves of run folders over each other, and tabulate them",
    "theory": "the paper's tables and Figures 1 to 3, with no training",
    "discover": "look for a group behind a partial table, and complete the table",
    "dissect": "show how a run's model, or someone else's, computes its answer",
    "analyze": "measure the logits of a model that was trained elsewhere",
    "analyze_boolean": "a Boolean function's spectrum, leap and minimum-degree interpolator",
}


def usage() -> str:
    lines = [f"  {name:<17}{purpose}" for name, purpose in COMMANDS.items()]
    more = "canonrep COMMAND --help lists the flags, and canonrep --version gives the version."
    return "\n".join(["usage: canonrep COMMAND [flags]", "", *lines, "", more])


def run(command: str, args: Sequence[str] | None = None) -> int:
    """Run one of the commands of `canonrep` in this process.

    Args:
        command: Its name, such as "grok".
        args: Its flags. By default they are those of this process.

    Returns:
        The exit status: 0, or 2 for bad input, or 1 for any other failure.
    """
    words = sys.argv[1:] if args is None else args

    def work() -> int:
        if (name := command.replace("-", "_")) not in COMMANDS:
            raise UsageError(f"{command!r} is not one of the commands {', '.join(COMMANDS)}")
        module = import_module(f"{__name__}.{name}")
        if flags.asks_for_help(words):
            print(flags.help_text(module.__doc__ or "", module.OPTIONS))
            return 0
        return module.main(words)

    return as_command(work)


def main() -> int:
    command, *args = sys.argv[1:] or ["--help"]
    if command in ("--help", "-h", "help"):
        print(usage())
        return 0
    if command in ("--version", "-V", "version"):
        print(f"canonrep {canonrep_jax.__version__}")
        return 0
    return run(command, args)
