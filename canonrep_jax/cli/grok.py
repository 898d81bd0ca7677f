"""canonrep grok [flags]

Train several seeds of a transformer on modular arithmetic, with the canonical penalty.
The same command resumes a run that was stopped.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import canonrep_jax
from canonrep_jax.cli import flags
from canonrep_jax.cli.flags import Option
from canonrep_jax.config import Config

PIECES = [
    Option("model", None, "your Flax module, or a function from num_classes to one, as module:name"),
    Option("penalty", None, "your loss term in place of the canonical one, as module:name"),
    Option("optimizer", None, "your optax optimizer, as module:name"),
    Option("metrics", None, "your extra measurements, as module:name"),
]
OPTIONS = [
    Option("preset", None, "classic: delayed grokking on add, at fraction 0.3 with no penalty. Other flags win"),
    *flags.options_of(Config),
    *PIECES,
]


def main(args: Sequence[str]) -> int:
    if flags.asks_for_help(args):
        print(flags.help_text(__doc__, OPTIONS))
        return 0
    given, _ = flags.parse(args, OPTIONS)
    pieces = {name: given.pop(name) for name, _, _ in PIECES if name in given}
    config = Config.from_preset(given.pop("preset"), **given) if "preset" in given else Config(**given)
    train = canonrep_jax.train
    if pieces:  # as for `python -m`, modules in the working directory can be named
        sys.path.insert(0, str(Path.cwd()))
    return int(train(config, **pieces).summary["stop_reason"] == "diverged")
