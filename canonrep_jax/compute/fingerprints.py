"""What a user's code is, as far as its traced program shows. `probes.py` adds what it computes."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr_consts

from canonrep_jax.compute.trees import to_arrays, unwrap_keys

Fingerprint = dict[str, Any]  # plain data, which `runs/sameness.py` compares

FEW = 32  # entries: a longer array is data, and no list of chosen numbers
LEAST_WHOLE = 10  # a probe tries every step below it


def _inner(equation: Any) -> list[Any]:
    return jax.tree.leaves(list(equation.params.values()))


def _literals(equation: Any) -> list[Any]:
    return [argument.val for argument in equation.invars if isinstance(argument, Literal)]


def equations(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, at any depth."""
    for equation in getattr(program, "eqns", ()):
        yield equation
        for inner in _inner(equation):
            yield from equations(inner)


def calls_back(program: Any) -> bool:
    """Into Python. Two such calls have the same fingerprint, whatever they do."""
    return any("callback" in equation.primitive.name for equation in equations(program))


def _is_scalar(equation: Any) -> bool:
    return all(getattr(x.aval, "shape", ()) == () for x in equation.outvars)


def constants(program: Any, indices: bool = True) -> Iterator[Any]:
    """The arrays that a jaxpr closes over, at any depth. Its printed form leaves their values out.

    Without `indices`, it leaves out the integers that act on whole arrays.
    """
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        everything = indices or _is_scalar(equation)
        yield from (x for x in _literals(equation) if everything or jnp.issubdtype(jnp.result_type(x), jnp.floating))
        for inner in _inner(equation):
            yield from constants(inner, indices)


def fingerprint(program: Any, inputs: str = "") -> str:
    """A hash of a jaxpr, constants included. Its inputs count too, whether or not it reads them."""
    hashed = hashlib.sha256((inputs + re.sub(r"0x[0-9a-f]+", "", str(program))).encode())
    for constant in unwrap_keys(list(constants(program))):
        hashed.update(np.asarray(constant).tobytes())
    return hashed.hexdigest()[:16]


def chosen_numbers(program: Any) -> list[float]:
    """The sizes of the constants that someone has chosen, such as a threshold, a rate or an ε.

    A library may reach the same result with other indices, salts, halves, small whole numbers and limits of a dtype.
    """
    arrays = [np.asarray(x) for x in unwrap_keys(list(constants(program, indices=False))) if np.size(x) <= FEW]
    sizes = {abs(x) for array in arrays if array.dtype.kind not in "ubc" for x in array.astype(float).ravel().tolist()}
    common = {0.5, *range(LEAST_WHOLE)}
    return sorted(x for x in sizes - common if 1e-37 < x < 2**31 - 2)


def _described(program: Any, inputs: str = "") -> Fingerprint:
    return {"program": fingerprint(program, inputs), "numbers": " ".join(f"{x:.8g}" for x in chosen_numbers(program))}


def trace(f: Callable[..., Any], *args: Any) -> tuple[Fingerprint, Any]:
    """The fingerprint of `f`, and the shapes of its result. Nothing is compiled."""
    program, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    return _described(program), shapes


def _part(program: Any, tree: Any, outputs: list[bool]) -> tuple[Fingerprint, list[str]]:
    """The fingerprint of what these outputs depend on, and the names of the tree's arrays that are part of it."""
    part, used_constants, used_inputs = dce_jaxpr_consts(program.jaxpr, outputs)
    kept = list(compress(program.consts, used_constants))
    inputs = list(compress(to_arrays(tree), used_inputs))
    return _described(ClosedJaxpr(part, kept), " ".join(inputs)), inputs


def trace_used(f: Callable[[Any], Any], tree: Any) -> tuple[Fingerprint, Any]:
    """As `trace`, but those of the tree's arrays that `f` does not use leave no mark."""
    program, shapes = jax.make_jaxpr(f, return_shape=True)(tree)
    fingerprint, _ = _part(program, tree, [True] * len(program.out_avals))
    return fingerprint, shapes


def trace_each(f: Callable[[Any], Mapping[str, Any]], tree: Any) -> Iterator[tuple[str, Fingerprint, list[str]]]:
    """For each of the arrays that `f` returns: its name, the fingerprint of its part of `f`, and the inputs of that."""
    program, shapes = jax.make_jaxpr(lambda tree: dict(f(tree)), return_shape=True)(tree)
    for name in sorted(shapes):
        yield name, *_part(program, tree, [each == name for each in sorted(shapes)])


def inputs_read(f: Callable[[Any], Any], tree: Any) -> Any:
    """For each of the tree's arrays, whether `f` does anything with it."""
    program = jax.make_jaxpr(f)(tree).jaxpr
    used = {id(x) for x in (*program.outvars, *(x for equation in program.eqns for x in equation.invars))}
    return jax.tree.unflatten(jax.tree.structure(tree), [id(x) in used for x in program.invars])
