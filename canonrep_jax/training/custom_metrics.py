"""A user's metrics must not combine pairs.

They are called on chunks, whose size depends on the device, and which mix training pairs, held-out pairs and padding.
A mean, a maximum or a rank within a chunk would therefore measure nothing.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from canonrep_jax.errors import SettingError
from canonrep_jax.measure.batch import Batch

BY_PAIR = ("tokens", "labels", "position", "logits", "projected", "deviation", "features")  # with an entry for each
PAIRS = 7919  # a prime that is no other size, so that the pairs' axis can be told by its length
ALONG_AN_AXIS = ("sort", "rev", "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")


def _axes_of_pairs(variable: Any) -> list[int]:
    shape = getattr(variable.aval, "shape", ())
    return [axis for axis, length in enumerate(shape) if length and length % PAIRS == 0]


def _combines_pairs(equation: Any) -> bool:
    """Whether an operation takes the pairs' axis away, or works along it."""
    params = equation.params
    inner = [each for program in jax.tree.leaves(list(params.values())) for each in getattr(program, "eqns", ())]
    if any(map(_combines_pairs, inner)):
        return True
    if equation.primitive.name in ALONG_AN_AXIS:
        axes = jax.tree.leaves([params.get(name) for name in ("axis", "dimension", "dimensions")])
        return bool(set(axes) & set(_axes_of_pairs(equation.invars[0])))
    if equation.primitive.name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        left, right = map(_axes_of_pairs, equation.invars)
        each_with_each = len(_axes_of_pairs(equation.outvars[0])) > max(len(left), len(right))
        return each_with_each or bool(set(summed) & set(left))
    return any(map(_axes_of_pairs, equation.invars)) and not any(map(_axes_of_pairs, equation.outvars))


def refuse_combined_pairs(metrics: Callable[[Batch], Mapping[str, Any]], fields: Mapping[str, Any]) -> None:
    """`fields` are the shapes of a `Batch`. Nothing is compiled."""

    def resized(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((PAIRS, *x.shape[1:]), x.dtype)

    fields = dict(fields) | {name: jax.tree.map(resized, fields[name]) for name in BY_PAIR}
    program, shapes = jax.make_jaxpr(lambda fields: dict(metrics(Batch(**fields))), return_shape=True)(fields)
    combined: set[int] = set()
    for equation in program.jaxpr.eqns:
        if _combines_pairs(equation) or combined & set(map(id, equation.invars)):
            combined |= set(map(id, equation.outvars))
    for name, value in zip(sorted(shapes), program.jaxpr.outvars, strict=True):
        if id(value) in combined:
            problem = f"{name} combines the pairs of a batch, which is an arbitrary part of the table"
            remedy = f"return each pair's own value, and custom_train_{name} and custom_val_{name} are their means"
            raise SettingError("metrics", f"{problem}; {remedy}")
