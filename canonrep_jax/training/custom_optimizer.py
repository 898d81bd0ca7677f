"""A user's own optax optimizer: making it work as it does in plain optax, and recognizing it again."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from canonrep_jax.config.settings import RunConfig
from canonrep_jax.folders.manifest import Fingerprint
from canonrep_jax.models.roles import OUTPUTS_FIRST, name_of
from canonrep_jax.training.custom_model import blame
from canonrep_jax.training.fingerprints import used_part
from canonrep_jax.training.step import StepDefinition


def hyper_taken_by(optimizer: Callable[..., optax.GradientTransformation], config: RunConfig) -> tuple[str, ...]:
    """Name the user's hyperparameters that the optimizer has an argument for."""
    if not config.hyper:
        return ()
    with blame("optimizer", "reading its arguments"):
        arguments = inspect.signature(optimizer).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments.values())
    return tuple(name for name in config.hyper if takes_any or name in arguments)


def takes_traced_settings(optimizer: Callable[..., optax.GradientTransformation], config: RunConfig) -> bool:
    """Say whether the optimizer can take traced numbers. Some of optax's schedules branch on them in Python."""

    def build(numbers: Mapping[str, jax.Array]) -> None:
        made = optimizer(**numbers)
        with suppress(AttributeError, KeyError, ValueError):  # it may only fit the model's own weights
            made.update(weights := {"weight": jnp.ones((2, 2))}, made.init(weights), weights)

    hyper = hyper_taken_by(optimizer, config)
    with blame("optimizer", "one update"):
        try:
            jax.eval_shape(build, dict.fromkeys(("learning_rate", "weight_decay", *hyper), np.float32(1)))
        except (
            jax.errors.ConcretizationTypeError,
            jax.errors.TracerArrayConversionError,
            jax.errors.TracerIntegerConversionError,
        ):
            return False
    return True


def with_fixed_settings(
    optimizer: Callable[..., optax.GradientTransformation], config: RunConfig
) -> Callable[..., Any]:
    """Give the optimizer plain numbers, so that each value compiles anew. A whole number becomes an int."""
    hyper = {name: config.hyper[name] for name in hyper_taken_by(optimizer, config)}
    numbers = {name: int(x) if x.is_integer() else x for name, x in hyper.items()}

    @wraps(optimizer)
    def fixed(**_traced: Any) -> optax.GradientTransformation:
        return optimizer(learning_rate=config.lr, weight_decay=config.weight_decay, **numbers)

    return fixed


def _transposed(tree: PyTree) -> PyTree:
    def transposed(path: jax.tree_util.KeyPath, x: Any) -> Any:
        return x.T if getattr(x, "ndim", 0) == 2 and name_of(path) in OUTPUTS_FIRST else x

    return jax.tree.map_with_path(transposed, tree)


def with_flax_axes(definition: StepDefinition) -> StepDefinition:
    """Give the optimizer a built-in model's matrices as [inputs, outputs], as optax assumes.

    Between updates, its state lies as the weights do.
    """

    @wraps(definition.optimizer)
    def optimizer(**numbers: Any) -> optax.GradientTransformation:
        rule = definition.optimizer(**numbers)

        def update(grads: PyTree, state: optax.OptState, params: PyTree = None) -> tuple[PyTree, optax.OptState]:
            return _transposed(rule.update(*_transposed((grads, state, params))))

        return optax.GradientTransformation(lambda params: _transposed(rule.init(_transposed(params))), update)

    return dataclasses.replace(definition, optimizer=optimizer)


def fingerprint_optimizer(definition: StepDefinition, params: PyTree) -> Fingerprint:
    def use(inputs: dict[str, PyTree]) -> PyTree:
        optimizer = definition.optimizer(**inputs["numbers"])
        return optimizer.update(inputs["grads"], optimizer.init(inputs["params"]), inputs["params"])

    names = ("learning_rate", "weight_decay", *definition.optimizer_hyper)
    numbers = dict.fromkeys(names, jax.ShapeDtypeStruct((), "float32"))
    with blame("optimizer", "one update"):
        return {"program": used_part(use, {"numbers": numbers, "params": params, "grads": params})[0]}
