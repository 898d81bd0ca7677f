"""What a user's code computes on fixed inputs. That outlasts an upgrade, which its traced program may not.

Run folders hold these results. So the inputs may never change, neither here nor where a probe is defined.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, Float, UInt32

from canonrep_jax.compute import hardware
from canonrep_jax.compute.fingerprints import calls_back, fingerprint
from canonrep_jax.tasks.examples import Form, table_tokens

ROWS = 64  # of a batch, unless the code fits only the run's own
STEPS = sorted({*range(10), *(d * 10**k + after for d in (1, 2, 3, 5, 7) for k in range(1, 7) for after in (0, 1))})
PERIOD = 4099  # of the noise: a prime, so that no matrix repeats a row
SAMPLED = 1024  # about that many entries of a large array are looked at
TOLERANCE = 1e-3  # of a result, as a share of its norm
HALF_TOLERANCE = 0.1  # where any of it is computed in 16 bits


def _mixed(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    x = (x + np.uint32(1)) * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 15)) * np.uint32(0x85EBCA6B)
    return x ^ (x >> 13)


def _words(key: UInt32[Array, "1"], shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    return _mixed(_mixed(key[0]) ^ jnp.arange(math.prod(shape), dtype=jnp.uint32)).reshape(shape)


# Its draws depend neither on JAX's stream nor on what Flax folds into a key, and they compile quickly.
GENERATOR = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: jnp.reshape(seed, (1,)).astype(jnp.uint32),
    split=lambda key, shape: _words(key, (*shape, 1)),
    fold_in=lambda key, _: _mixed(key),
    random_bits=lambda key, bits, shape: _words(key, shape).astype(f"uint{bits}"),
    name="probe",
    tag="probe",
)


class Source(NamedTuple):
    """Where a probe takes its inputs from. They are traced, or the compiler would slowly work it all out itself."""

    normal: Any  # [PERIOD]
    seed: Any  # []

    @property
    def key(self) -> Array:
        return jax.random.key(self.seed, impl=GENERATOR)

    def noise(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        """Standard normal arrays like these. Each depends on its own name and shape alone."""

        def like(path: jax.tree_util.KeyPath, x: Any) -> Array:
            first = zlib.crc32(jax.tree_util.keystr(path, simple=True, separator=".").encode()) % PERIOD
            repeated = jnp.tile(self.normal, math.ceil((first + x.size) / PERIOD))
            return repeated[first : first + x.size].reshape(x.shape).astype(x.dtype)

        return jax.tree.map_with_path(like, dict(shapes))


Probe = Callable[[Source], Mapping[str, Float[Array, "*cases entries"]]]


def fixed_tokens(rows: int, form: Form) -> np.ndarray:
    n = form.classes
    if not form.is_table:
        return np.random.RandomState(0).randint(form.vocabulary, size=(rows, form.length), dtype=np.int32)
    a, b = np.random.RandomState(0).randint(n, size=(2, rows), dtype=np.int32)
    return table_tokens(a * n + b, n).astype(np.int32)


def sample(tree: Any) -> Float[Array, " entries"]:
    """The entries of all arrays in a row, but only some of a large one's."""
    arrays = [jnp.ravel(x) for x in jax.tree.leaves(tree)]
    return jnp.concatenate([x[:: (x.size // SAMPLED) | 1].astype(jnp.float32) for x in arrays])


def _sketch(values: Float[np.ndarray, "*cases entries"]) -> str:
    """Each case's norm, and its part along a random direction. What is not finite counts as 0."""
    cases = np.nan_to_num(np.atleast_2d(values).astype(float), posinf=0, neginf=0)
    direction = np.random.RandomState(0).standard_normal(cases.shape[1])
    pairs = np.stack([np.linalg.norm(cases, axis=1), cases @ direction], axis=1)
    return " ".join(f"{x:.5g}" for x in pairs.ravel())


@dataclass(frozen=True)
class _Traced:
    """It equals any other that computes the same."""

    identity: Any
    traced: jax.stages.Traced = field(compare=False)


@lru_cache(maxsize=32)
def _results(probe: _Traced) -> dict[str, Any]:
    outputs = probe.traced.lower().compile()(_source())
    tolerance = HALF_TOLERANCE if "f16[" in str(probe.traced.jaxpr) else TOLERANCE
    return {"tolerance": tolerance, "results": {name: _sketch(np.asarray(x)) for name, x in outputs.items()}}


def _source() -> Source:
    """On the host, so that the results are the same whichever device trains."""
    normal = np.random.RandomState(0).standard_normal(PERIOD).astype(np.float32)
    return jax.device_put(Source(normal, np.uint32(0)), hardware.host())


def _run(f: Probe) -> dict[str, Any]:
    def probe(source: Source) -> Any:
        with jax.default_matmul_precision("highest"):
            return f(source)

    traced = jax.jit(probe, compiler_options={"xla_backend_optimization_level": 0}).trace(_source())
    computation = (fingerprint(traced.jaxpr), jax.tree.structure(traced.out_info))
    identity = object() if calls_back(traced.jaxpr) else computation
    return _results(_Traced(identity, traced))


def results_of(*probes: Probe) -> dict[str, Any]:
    """The rest of a fingerprint, from the first probe that the code fits. If it fits none, there are no results."""
    for probe in probes:
        with suppress(Exception):
            return _run(probe)
    return {}
