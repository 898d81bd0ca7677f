"""The diagnostics of one model, outside any run."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.training import hardware
from canonrep_jax.training.diagnostics import PlainModel, Sample, left_empty, measure, warn_of_empty
from canonrep_jax.training.estimators import Sampler
from canonrep_jax.training.programs import compile_if_new

OF_WEIGHTS_ALONE = ("norms", "rank")
SAMPLER_READERS: dict[str, parsing.Reader] = {
    "chains": parsing.integer(2),
    "steps": parsing.integer(3),
    "localization": parsing.positive,
    "step_size": parsing.positive,
}


def _sampler(options: Mapping[str, Any]) -> Sampler:
    if unknown := set(options) - set(SAMPLER_READERS):
        raise SettingError(min(unknown), f"the sampler has only {', '.join(SAMPLER_READERS)}")
    return Sampler(**{name: parsing.named(name, SAMPLER_READERS[name], value) for name, value in options.items()})


def diagnose(
    names: Iterable[str],
    model: PlainModel,
    params: Any,
    seed: int,
    training_examples: Callable[[], tuple[np.ndarray, np.ndarray]],
    nbeta: float | str | None,
    options: Mapping[str, Any],
) -> dict[str, float]:
    """The examples are asked for only if they are needed. Snapshots of one run share their compiled programs."""
    sampler = _sampler(options)
    names = list(names)
    needs_examples = not set(names) <= set(OF_WEIGHTS_ALONE)
    sample = Sample.of(seed, *training_examples(), nbeta) if needs_examples else Sample.empty()
    jit = partial(jax.jit, compiler_options=hardware.compiler_options(deterministic=False))
    # Tracing may refuse one, and then none must be left compiling.
    traced = [jit(partial(measure, name, model, sampler)).trace(params, sample) for name in names]
    programs = [compiling.result() for compiling in list(map(compile_if_new, traced))]
    columns = {column: float(value) for program in programs for column, value in program(params, sample).items()}
    for name in left_empty(columns):
        warn_of_empty(name, f"for seed {seed}")
    return columns
