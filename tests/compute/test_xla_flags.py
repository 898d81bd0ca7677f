import jax
import numpy as np

import canonrep_jax  # noqa: F401  (importing it is what tells XLA)


def test_the_compiled_jacobian_of_a_layernorm_is_right(optimized):
    def layer_norm(x):
        x = x - x.mean(axis=1, keepdims=True)
        return x * jax.lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    def jacobian_times(x, scale, cotangents):
        return jax.vmap(jax.vjp(lambda x: layer_norm(x) * scale[None], x)[1])(cotangents)[0]

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in ((72, 64), (64,), (64, 72, 64))]
    np.testing.assert_allclose(jax.jit(jacobian_times)(*arrays), jacobian_times(*arrays), atol=1e-4)
