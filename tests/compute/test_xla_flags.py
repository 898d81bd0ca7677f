import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import ROOT

from canonrep_jax.compute.xla_flags import FUSES_SUMS_WRONGLY


def test_the_compiled_jacobian_of_a_layernorm_is_right(optimized):
    def layer_norm(x):
        x = x - x.mean(axis=1, keepdims=True)
        return x * jax.lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    def jacobian_times(x, scale, cotangents):
        return jax.vmap(jax.vjp(lambda x: layer_norm(x) * scale[None], x)[1])(cotangents)[0]

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in ((72, 64), (64,), (64, 72, 64))]
    np.testing.assert_allclose(jax.jit(jacobian_times)(*arrays), jacobian_times(*arrays), atol=1e-4)


STARTED_FIRST = """
import jax
jax.devices()
from helpers import random_snapshot, tiny
snapshot = random_snapshot(tiny())
jax.grad(snapshot.loss)(snapshot.params)
"""


@pytest.mark.skipif(not FUSES_SUMS_WRONGLY, reason="this jaxlib needs no flag")
def test_if_jax_has_started_without_the_flag_no_derivative_is_given():
    environment = os.environ | {"XLA_FLAGS": "", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", STARTED_FIRST]
    ended = subprocess.run(command, cwd=ROOT / "tests", env=environment, capture_output=True, text=True)
    assert "import canonrep_jax before the first use of JAX" in ended.stderr
