"""A user's hooks, each an array or a function under an activation's name, as the one hook that a model calls."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from canonrep_jax.errors import CanonrepError, SettingError, require_type
from canonrep_jax.models.plain import NamedHook

Hooks = Mapping[str, ArrayLike | Callable[[Array], ArrayLike | None]]


def require_activations(names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        listed = ", ".join(dict.fromkeys(known)) or "none"
        raise CanonrepError(f"there is no activation {unknown[0]!r}; there are {listed}")


def _in_place_of(name: str, x: Array, given: Any) -> Array:
    """It may lack leading axes, or have them with a length of 1, as a mean over the inputs has."""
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
    """The model sees one axis of inputs. The user's hooks see the `inputs` axes that the tokens came with."""
    require_type("hooks", hooks, Mapping, "a dict from names to arrays or functions")
    require_activations(hooks, [*replaceable, *sown])
    if only_sown := [name for name in hooks if name not in replaceable]:
        problem = f"the model sows {only_sown[0]}, which activations() can read but no hook can reach"
        raise SettingError("hooks", f"{problem}; pass it through a submodule that returns its input")

    def hook(name: str, rows: Array) -> Array:
        if name not in hooks:
            return rows
        x, own = rows.reshape(*inputs, *rows.shape[1:]), hooks[name]
        given = own(x) if callable(own) else own
        return rows if given is None else _in_place_of(name, x, given).reshape(math.prod(inputs), *rows.shape[1:])

    return hook
