"""Hashes of traced programs. They recognize a user's code, and a program that has been compiled already."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr_consts
from jaxtyping import PyTree

from canonrep_jax.models.roles import to_arrays, unwrap_keys

Program = ClosedJaxpr | Jaxpr


def _inner(equation: JaxprEqn) -> list[Program]:
    return [x for x in jax.tree.leaves(list(equation.params.values())) if isinstance(x, Program)]


def calls_back(program: Program) -> bool:
    """Say whether a program calls into Python. Two such calls have the same hash, whatever they do."""
    return any("callback" in each.primitive.name or any(map(calls_back, _inner(each))) for each in program.eqns)


def _constants(program: Program) -> Iterator[Any]:
    """Yield the arrays that a program closes over, at any depth. Its printed form leaves their values out."""
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (argument.val for argument in equation.invars if isinstance(argument, Literal))
        for inner in _inner(equation):
            yield from _constants(inner)


def hash_of(program: Program, inputs: str = "") -> str:
    """Hash a program and its constants. Its inputs count too, whether or not it reads them."""
    return hash_of_constants(program, inputs + re.sub(r"0x[0-9a-f]+", "", str(program)))


def hash_of_constants(program: Program, text: str = "") -> str:
    hashed = hashlib.sha256(text.encode())
    for constant in unwrap_keys(list(_constants(program))):
        hashed.update(np.asarray(constant).tobytes())
    return hashed.hexdigest()[:16]


def _part(program: ClosedJaxpr, tree: PyTree, outputs: list[bool]) -> tuple[str, list[str]]:
    part, used_constants, used_inputs = dce_jaxpr_consts(program.jaxpr, outputs)
    constants = list(compress(program.consts, used_constants))
    inputs = list(compress(to_arrays(tree), used_inputs))
    return hash_of(ClosedJaxpr(part, constants), " ".join(inputs)), inputs


def used_part(f: Callable[[PyTree], PyTree], tree: PyTree) -> tuple[str, list[str]]:
    """Hash only what the result of `f` depends on. Also return the names of the tree's arrays that are part of it."""
    program = jax.make_jaxpr(f)(tree)
    return _part(program, tree, [True] * len(program.out_avals))


def used_parts(f: Callable[[PyTree], Mapping[str, jax.Array]], tree: PyTree) -> dict[str, tuple[str, list[str]]]:
    """Give the `used_part` of each array that `f` returns, from one trace of it."""
    program, shapes = jax.make_jaxpr(lambda tree: dict(f(tree)), return_shape=True)(tree)
    names = sorted(shapes)  # as JAX orders a dict's values
    return {name: _part(program, tree, [each == name for each in names]) for name in names}


def gradient_hash(f: Callable[[PyTree], jax.Array], tree: PyTree) -> str:
    """Hash the gradient of `f`. A custom derivative shows only there."""
    _, used = used_part(f, tree)

    def gradient(tree: PyTree) -> PyTree:
        by_name = to_arrays(jax.grad(lambda tree: f(tree).astype("float32").sum(), allow_int=True)(tree))
        return [by_name[name] for name in used]

    return used_part(gradient, tree)[0]


def inputs_read(f: Callable[[PyTree], PyTree], tree: PyTree) -> PyTree:
    """Say for each of the tree's arrays whether `f` does anything with it."""
    program = jax.make_jaxpr(f)(tree).jaxpr
    used = {id(x) for equation in program.eqns for x in equation.invars} | set(map(id, program.outvars))
    return jax.tree.unflatten(jax.tree.structure(tree), [id(x) in used for x in program.invars])
