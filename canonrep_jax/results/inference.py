"""Running a snapshot's model: on checked tokens, with a user's hooks, in batches, and for its diagnostics."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from numbers import Number
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, ArrayLike, Int, PyTree

from canonrep_jax import parsing
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.folders.history import Arrays
from canonrep_jax.models import plain
from canonrep_jax.models.architectures import MLP
from canonrep_jax.models.plain import NamedHook
from canonrep_jax.models.transformer import Transformer
from canonrep_jax.results.snapshot_files import StoredSnapshot
from canonrep_jax.tasks.array_files import as_numpy
from canonrep_jax.tasks.examples import PAD, Form, lengths_of
from canonrep_jax.training import hardware
from canonrep_jax.training.diagnostics import PlainModel, Sample, left_empty, measure, warn_of_empty
from canonrep_jax.training.estimators import Sampler
from canonrep_jax.training.hardware import GIB, host_memory
from canonrep_jax.training.programs import compile_if_new
from canonrep_jax.training.step import in_true_float32

K = TypeVar("K")
T = TypeVar("T")
Hooks = Mapping[str, ArrayLike | Callable[[Array], ArrayLike | None]]
Tokens = Int[Any, "*inputs length"]  # NumPy's, or JAX's under one of its transformations

TOKENS_PER_BATCH = 2048  # of words
SAMPLER_READERS: dict[str, parsing.Reader] = {
    "chains": parsing.integer(2),
    "steps": parsing.integer(3),
    "localization": parsing.positive,
    "step_size": parsing.positive,
}


def check_params(snapshot: StoredSnapshot, params: object) -> None:
    if not isinstance(params, Mapping) or set(params) != {name.partition(".")[0] for name in snapshot.weights}:
        raise SettingError("params", "they must be nested as this snapshot's own params are")


def _are_words(tokens: np.ndarray, form: Form) -> bool:
    terms = np.maximum(lengths_of(tokens), 1)[..., None] if form.mixed else tokens.shape[-1]
    is_term = np.arange(tokens.shape[-1]) < terms
    return bool(np.where(is_term, np.isin(tokens, np.arange(form.vocabulary)), tokens == PAD).all())


def checked_tokens(snapshot: StoredSnapshot, given: object) -> Tokens:
    """Refuse tokens that the model cannot take. Under a transformation of JAX, only their shape can be checked."""
    form = snapshot._of.config.form
    is_traced = isinstance(given, jax.core.Tracer)
    tokens: Tokens = given if is_traced else as_numpy("tokens", given)
    if not (tokens.size and tokens.ndim and (is_traced or _are_words(tokens, form))):
        padding = ", with -1 only after a word's end" if form.mixed else ""
        raise SettingError("tokens", f"they must be an array of whole numbers from 0 to {form.vocabulary - 1}{padding}")
    has_one_length = form.is_table or ("positions" in snapshot.weights and isinstance(snapshot._model, Transformer))
    if has_one_length and tokens.shape[-1] != form.length:
        raise SettingError("tokens", f"this model takes {form.length} positions, not {tokens.shape[-1]}")
    if isinstance(snapshot._model, MLP) and not is_traced and (tokens[..., ::2] >= form.classes).any():
        raise SettingError("tokens", f"an MLP takes only the elements 0 to {form.classes - 1} as a and b")
    return tokens.astype(np.int32)


def renamed_tokens(of: SeedTask, tokens: Tokens) -> Tokens:
    """Rename the operands, if the seed's search for a group has done so in training."""
    if (names := of.task.tokens) is None:
        return tokens
    length = tokens.shape[-1]
    by_position = np.tile(np.array([*range(of.config.form.vocabulary), PAD], np.int32), (length, 1))
    if of.config.words:
        by_position[:, :-1] = names[1]
    else:
        by_position[::2, : names.shape[1]] = names
    xp = jnp if isinstance(tokens, jax.core.Tracer) else np
    return xp.asarray(by_position)[np.broadcast_to(np.arange(length), tokens.shape), tokens]


def require_activations(names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        listed = ", ".join(dict.fromkeys(known)) or "none"
        raise CanonrepError(f"there is no activation {unknown[0]!r}; there are {listed}")


def _in_place_of(name: str, x: Array, given: Any) -> Array:
    """Broadcast a replacement to the activation's shape, as a mean over the inputs needs."""
    try:
        replacement = jnp.asarray(given, x.dtype)
    except (TypeError, ValueError):
        raise SettingError("hooks", f"{name} needs an array or a function, not {type(given).__name__}") from None
    try:
        return jnp.broadcast_to(replacement, x.shape)
    except ValueError:
        problem = f"{name} has shape {x.shape}, and cannot be replaced by an array of shape {replacement.shape}"
        raise SettingError("hooks", problem) from None


def named_hook(hooks: Hooks, inputs: tuple[int, ...], replaceable: list[str], sown: list[str]) -> NamedHook:
    """Turn a user's hooks into the one that a model calls.

    The model has one axis of inputs, and the user's hooks see the `inputs` axes that the tokens came with.
    """
    require_activations(hooks, [*replaceable, *sown])
    if only_sown := [name for name in hooks if name not in replaceable]:
        problem = f"the model sows {only_sown[0]}, which activations() can read but no hook can reach"
        raise SettingError("hooks", f"{problem}; pass it through a submodule that returns its input")

    def hook(name: str, rows: Array) -> Array:
        if name not in hooks:
            return rows
        x = rows.reshape(*inputs, *rows.shape[1:])
        given = own(x) if callable(own := hooks[name]) else own
        return rows if given is None else _in_place_of(name, x, given).reshape(math.prod(inputs), *rows.shape[1:])

    return hook


def each_row(n: int, compute: Callable[[int], T]) -> Iterator[T]:
    """Yield `compute` of 0 to n - 1 in order. The first call compiles, and the others then share the cores."""
    yield compute(0)
    with ThreadPoolExecutor(hardware.concurrent_calls(1)) as pool:
        yield from pool.map(lambda a: jax.block_until_ready(compute(a)), range(1, n))


def in_batches(compute: Callable[[Tokens], Mapping[K, Array]], tokens: Tokens, size: int) -> dict[K, np.ndarray]:
    """Call `compute` on batches of that size, and return each of its arrays with the leading axes of the tokens."""
    inputs = tokens.reshape(-1, tokens.shape[-1])

    def batch(number: int) -> np.ndarray:
        """Return a batch. The last one is filled up with the first inputs."""
        return inputs.take(range(number * size, (number + 1) * size), axis=0, mode="wrap").astype(np.int32)

    shapes = jax.eval_shape(compute, batch(0))
    needed = sum(len(inputs) * x.size // size * x.dtype.itemsize for x in shapes.values())
    if needed > (limit := host_memory()):
        raise CanonrepError(f"these take {needed / GIB:,.0f} GiB, over this machine's {math.floor(limit / GIB)} GiB")
    arrays = {name: np.empty((len(inputs), *x.shape[1:]), x.dtype) for name, x in shapes.items()}
    batches = each_row(math.ceil(len(inputs) / size), lambda number: compute(batch(number)))
    for first, found in zip(range(0, len(inputs), size), batches, strict=True):
        for name, values in found.items():
            arrays[name][first : first + size] = np.asarray(values)[: len(inputs) - first]
    return {name: x.reshape(*tokens.shape[:-1], *x.shape[1:]) for name, x in arrays.items()}


@lru_cache(maxsize=64)
def _shared_jit(function: Callable[..., Any], *fixed: Hashable) -> Callable[..., Any]:
    return jax.jit(partial(function, *fixed))


def jitted(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """Compile a function whose first arguments are fixed. The snapshots of one model share the program."""
    try:
        return _shared_jit(function, *fixed)
    except TypeError:  # a user's model may have a list or an array as a field
        return jax.jit(partial(function, *fixed))


def in_own_dtype(model: nn.Module, form: Form, params: PyTree, tokens: Array) -> dict[str, Array]:
    with in_true_float32():
        logits: Any = model.apply({"params": params}, plain.without_padding(form, tokens), train=False)
    return {"logits": plain.answers_in(form, logits, tokens)}


def activations(model: nn.Module, form: Form, names: Sequence[str], params: PyTree, tokens: Array) -> dict[str, Array]:
    replaceable, sown = plain.activation_names(model, form, params, tokens.shape[-1])
    require_activations(names, [*replaceable, *sown])
    hooked, shown = plain.activations(model, form, params, tokens)
    return {name: (hooked | shown)[name] for name in names or (*replaceable, *sown)}


def with_hooks(model: nn.Module, form: Form, params: PyTree, tokens: Tokens, hooks: Hooks) -> Array:
    inputs, length = tokens.shape[:-1], tokens.shape[-1]
    hook = named_hook(hooks, inputs, *plain.activation_names(model, form, params, length)) if hooks else None
    logits, _ = plain.forward(model, form, params, jnp.reshape(tokens, (-1, length)), hook)
    return logits.reshape(*inputs, *logits.shape[1:])


def apply(model: nn.Module, form: Form, params: PyTree, tokens: Tokens, hooks: Hooks) -> Array:
    """Run the model as one compiled program, unless a hook is a function, which may want to see the numbers."""
    require_type("hooks", hooks, Mapping, "a dict from names to arrays or functions")
    if all(isinstance(name, str) and isinstance(x, jax.Array | np.ndarray | Number) for name, x in hooks.items()):
        return jitted(with_hooks, model, form)(params, tokens, dict(hooks))
    return with_hooks(model, form, params, tokens, hooks)


def run(snapshot: StoredSnapshot, compute: Callable[[PyTree, Array], dict[str, Array]], tokens: Tokens) -> Arrays:
    """Call a compiled function with the snapshot's weights on all the tokens."""
    is_table = snapshot._of.config.form.is_table
    size = snapshot._of.task.n if is_table else max(TOKENS_PER_BATCH // tokens.shape[-1], 1)
    params = jax.device_put(unflatten_dict(snapshot.weights, "."))
    return in_batches(partial(compute, params), tokens, size)


def diagnose(
    names: Sequence[str], model: PlainModel, options: Mapping[str, object], params: PyTree, sample: Sample, seed: int
) -> dict[str, float]:
    """Measure diagnostics, with these options for the sampler. Snapshots of one run share their compiled programs."""
    if unknown := set(options) - set(SAMPLER_READERS):
        raise SettingError(min(unknown), f"the sampler has only {', '.join(SAMPLER_READERS)}")
    sampler = Sampler(**{name: parsing.named(name, SAMPLER_READERS[name], x) for name, x in options.items()})
    jit = partial(jax.jit, compiler_options=hardware.compiler_options(deterministic=False))
    # Tracing may refuse one, and then none must be left compiling.
    traced = [jit(partial(measure, name, model, sampler)).trace(params, sample) for name in names]
    programs = [compiling.result() for compiling in list(map(compile_if_new, traced))]
    columns: dict[str, float] = {}
    for program in programs:
        columns |= {column: float(value) for column, value in program(params, sample).items()}
    for name in left_empty(columns):
        warn_of_empty(name, f"for seed {seed}")
    return columns
