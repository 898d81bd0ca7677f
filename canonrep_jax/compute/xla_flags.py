"""What XLA has to be told before JAX starts. It imports no JAX."""

import os
import sys
from importlib.metadata import version

from canonrep_jax.errors import CanonrepError

# On a CPU, this version compiles some fused sums wrongly, as in the Jacobian of a LayerNorm. 0.11 does not, but it
# needs Python 3.12.
FUSES_SUMS_WRONGLY = version("jaxlib") == "0.10.2"
OPTION = "xla_cpu_experimental_ynn_fusion_type"
COMPILER_OPTIONS = {OPTION: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"} if FUSES_SUMS_WRONGLY else {}
FLAG = f"--{OPTION}=-reduce"  # the same, for the environment


def avoid_wrong_sums() -> None:
    """The flag goes into the environment, so that it covers a user's own `jax.jit`. XLA reads that when JAX starts."""
    flags = os.environ.get("XLA_FLAGS", "")
    if FUSES_SUMS_WRONGLY and OPTION not in flags and not _jax_has_started():
        os.environ["XLA_FLAGS"] = f"{flags} {FLAG}".strip()


def _jax_has_started() -> bool:
    return "jax" in sys.modules and sys.modules["jax._src.xla_bridge"].backends_are_initialized()


def require_right_sums() -> None:
    """Before a user's own code compiles one of our models for a CPU."""
    if FUSES_SUMS_WRONGLY and OPTION not in os.environ.get("XLA_FLAGS", ""):
        problem = "jaxlib 0.10.2 compiles some derivatives wrongly on a CPU, and JAX started before it could be told"
        raise CanonrepError(f"{problem}; restart, and import canonrep_jax before the first use of JAX")
