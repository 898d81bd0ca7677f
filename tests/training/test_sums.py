import os
import subprocess
import sys

import jax
import numpy as np


def test_the_compiled_jacobian_of_a_layernorm_is_right(optimized):
    """jaxlib 0.10.2 gets it wrong on a CPU, which is why the package excludes that version."""

    def layer_norm(x):
        x = x - x.mean(axis=1, keepdims=True)
        return x * jax.lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    def jacobian_times(x, scale, cotangents):
        return jax.vmap(jax.vjp(lambda x: layer_norm(x) * scale[None], x)[1])(cotangents)[0]

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in ((72, 64), (64,), (64, 72, 64))]
    np.testing.assert_allclose(jax.jit(jacobian_times)(*arrays), jacobian_times(*arrays), atol=1e-4)


def test_importing_the_package_leaves_the_environment_as_it_is():
    script = "import os; before = dict(os.environ); import canonrep_jax; assert dict(os.environ) == before"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"XLA_FLAGS": ""}, check=True)
