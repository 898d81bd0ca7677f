"""Parts of optax take a matrix for [inputs, outputs], as in Flax. The built-in models' are [outputs, inputs].

Those parts are Muon, which scales an update by the ratio of the two, and `adaptive_grad_clip`, which clips output by
output. Unless they have been told the axes, they get the matrices transposed. Any other optimizer gets them unchanged.
"""

import dataclasses
from collections.abc import Iterator
from functools import wraps
from typing import Any

import jax
import numpy as np
import optax

from canonrep_jax.compute.fingerprints import chosen_numbers, equations
from canonrep_jax.models.custom import blame, require, weight_shapes
from canonrep_jax.models.roles import OUTPUTS_FIRST, name_of
from canonrep_jax.training.step import StepDefinition

MARKED = (1000, 49_370)  # a shape, of abstract matrices only, whose ratio is easy to find in a program


def _outputs_first(path: jax.tree_util.KeyPath, x: Any) -> bool:
    return getattr(x, "ndim", 0) == 2 and name_of(path) in OUTPUTS_FIRST


def _flipped(tree: Any) -> Any:
    return jax.tree.map_with_path(lambda path, x: x.T if _outputs_first(path, x) else x, tree)


def _on_transposes(rule: optax.GradientTransformation) -> optax.GradientTransformation:
    """Between updates, its state lies as the weights do."""

    def update(grads: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        return _flipped(rule.update(*_flipped((grads, state, params))))

    return optax.GradientTransformation(lambda params: _flipped(rule.init(_flipped(params))), update)


def _traced_update(definition: StepDefinition, params: Any) -> tuple[Any, bool]:
    """The program of one update, and whether Muon is part of it."""

    def update(numbers: dict[str, jax.Array], params: Any) -> Any:
        optimizer = definition.optimizer(**numbers)
        return optimizer.update(params, optimizer.init(params), params)

    numbers = dict.fromkeys(("learning_rate", "weight_decay", *definition.optimizer_hyper), np.float32(1))
    program, shapes = jax.make_jaxpr(update, return_shape=True)(numbers, params)
    return program, "MuonState" in str(jax.tree.structure(shapes))


def _axes_taken_for_inputs(definition: StepDefinition, params: Any) -> Iterator[int]:
    """By each of those parts that the optimizer has."""

    def marked(path: jax.tree_util.KeyPath, w: Any) -> Any:
        return jax.ShapeDtypeStruct(MARKED, w.dtype) if _outputs_first(path, w) else w

    try:
        program, has_muon = _traced_update(definition, jax.tree.map_with_path(marked, params))
    except Exception:  # it fits only the model's own shapes
        with blame("optimizer", "one update"):
            program, has_muon = _traced_update(definition, params)
        problem = "it has arrays of the weights' shapes, which hide the axes that its Muon takes for the inputs"
        require("optimizer", not has_muon, f"{problem}; make them from the weights that it is given")
    if has_muon:
        numbers = np.array(chosen_numbers(program))
        yield from (axis for axis in (0, 1) if np.isclose(numbers, MARKED[1 - axis] / MARKED[axis]).any())
    shapes = {MARKED} | {w.shape for path, w in jax.tree.leaves_with_path(params) if _outputs_first(path, w)}
    for equation in equations(program):
        sums_a_matrix = equation.primitive.name == "reduce_sum" and equation.invars[0].aval.shape in shapes
        if sums_a_matrix and "adaptive_grad_clip" in str(equation.source_info.traceback):
            yield from equation.params["axes"]


def input_axes(definition: StepDefinition) -> set[int]:
    """The axes of a built-in model's matrices that a user's optimizer takes for their inputs."""
    params = weight_shapes(definition.model, definition.form, definition.batch_size)
    return set(_axes_taken_for_inputs(definition, params))


def with_flax_axes(definition: StepDefinition) -> StepDefinition:
    axes = input_axes(definition)
    if 0 not in axes:
        return definition
    problem = "only some of it is told that this model's matrices are [outputs, inputs]"
    require("optimizer", axes == {0}, f"{problem}; give the axes everywhere, or nowhere")

    @wraps(definition.optimizer)
    def optimizer(**numbers: Any) -> optax.GradientTransformation:
        return _on_transposes(definition.optimizer(**numbers))

    return dataclasses.replace(definition, optimizer=optimizer)
