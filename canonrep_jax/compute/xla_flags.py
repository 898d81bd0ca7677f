"""What XLA has to be told before JAX starts. It imports no JAX."""

import os
from importlib.metadata import version

FLAG = "--xla_cpu_experimental_ynn_fusion_type"


def avoid_wrong_sums() -> None:
    """On a CPU, jaxlib 0.10.2 compiles some fused sums wrongly, as in the Jacobian of a LayerNorm. 0.11 does not.

    It is the last version for Python 3.11. The flag goes into the environment so that it covers a user's own `jax.jit`.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if version("jaxlib") == "0.10.2" and FLAG not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {FLAG}=-reduce".strip()
