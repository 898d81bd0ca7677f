"""The transformer's initial weights, as `Transformer.init` gives them, but drawn all at once.

Flax derives a key and draws for each array in turn, and compiling those dozens of draws takes a fifth of the start-up.
"""

import hashlib
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Int

from canonrep_jax.models.roles import READOUT_BIAS
from canonrep_jax.models.transformer import Transformer

# Each array's turn in its module.
DECLARED = {"embedding": 1, "positions": 2, "readout": 3, READOUT_BIAS: 4, "weight": 1, "bias": 2}


def _salt(path: tuple[str, ...]) -> int:
    """What Flax folds into the key for the array at this path."""
    return int.from_bytes(hashlib.sha1("".join(path[:-1]).encode() + bytes([DECLARED[path[-1]]])).digest()[:4])


def initial_weights(model: Transformer, key: Array, tokens: Int[Array, "1 length"]) -> Any:
    like = flatten_dict(jax.eval_shape(lambda: model.init(key, tokens, train=False)["params"]))
    weights, scales, bounds = {}, {("embedding",): model.embed_std, ("positions",): 1.0}, {}
    scales = {path: scale for path, scale in scales.items() if path in like}
    for path, x in like.items():
        if "_norm" in "".join(path):
            weights[path] = jnp.full(x.shape, path[-1] == "scale", x.dtype)
        elif path == (READOUT_BIAS,):
            bounds[path] = 1 / math.sqrt(model.d_model)
        elif path not in scales:  # a bias has its matrix's bound
            bounds[path] = 1 / math.sqrt(like.get((*path[:-1], "weight"), x).shape[-1])

    def normal(key: Array, scale: Array, size: int) -> Array:
        return scale * jax.random.normal(key, (size,))

    def uniform(key: Array, bound: Array, size: int) -> Array:
        return jax.random.uniform(key, (size,), minval=-bound, maxval=bound)

    for draw, widths in ((normal, scales), (uniform, bounds)):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.array(list(map(_salt, widths)), jnp.uint32))
        longest = max(like[path].size for path in widths)  # a longer draw begins with the shorter one
        rows = jax.vmap(draw, (0, 0, None))(keys, jnp.array(list(widths.values())), longest)
        for path, row in zip(widths, rows, strict=True):
            weights[path] = row[: like[path].size].reshape(like[path].shape)
    return unflatten_dict(weights)
