"""The flag of the compilation cache, for the studies' commands."""

from typing import Any

from canonrep_jax.cli import flags
from canonrep_jax.cli.grok import CACHE
from canonrep_jax.cli.grok import start_jax as start_jax

OPTION = flags.Option("compilation_cache", CACHE["compilation_cache"])


def wanted(given: dict[str, Any]) -> bool:
    return flags.take(given, CACHE).compilation_cache
