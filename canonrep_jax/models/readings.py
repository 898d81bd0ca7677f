"""A reading settles all that a state dict leaves open, and so makes a model of it."""

import re
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.models import state_dicts
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.mlp import ChughtaiMLP
from canonrep_jax.models.state_dicts import BIAS, EMBEDDING, LEFT, POSITIONS, READOUT, State
from canonrep_jax.tasks.spec import TaskSpec

Reading = dict[str, Any]  # the `tokens`, and fields of a `HookedTransformer`


class Tokens(NamedTuple):
    """The sequence that a model takes."""

    sequence: tuple[int | str, ...]  # "a", "b" and the numbers of the other tokens
    offsets: tuple[int, int] = (0, 0)  # that are added to a and to b

    def __str__(self) -> str:
        shifts = {name: f"{offset:+}" if offset else "" for name, offset in zip("ab", self.offsets, strict=True)}
        return ",".join(f"{token}{shifts.get(str(token), '')}" for token in self.sequence)

    @property
    def others(self) -> list[int]:
        return list(dict.fromkeys(token for token in self.sequence if isinstance(token, int)))


def read_tokens(value: Any) -> Tokens:
    """
    >>> read_tokens("A, b + 113, 226")
    Tokens(sequence=('a', 'b', 226), offsets=(0, 113))
    """
    items = parsing.comma_list(value) if isinstance(value, str) else value
    words = ["".join(str(item).lower().split()) for item in items]
    operands = [found for word in words if (found := re.fullmatch(r"([ab])([+-]\d{1,9})?", word))]
    if sorted(found[1] for found in operands) != ["a", "b"]:
        raise ValueError(
            "it must have a and b once each, and the numbers of any other tokens, as in a,b,113 or a,b+113"
        )
    a, b = (int(found[2] or 0) for found in sorted(operands, key=lambda found: found[1]))
    names = {found[0]: found[1] for found in operands}
    return Tokens(tuple(names.get(word) or parsing.integer(0)(word) for word in words), (a, b))


def num_positions(state: State) -> int:
    return 2 if state_dicts.is_mlp(state) else len(state[POSITIONS])


def _numbers(state: State, spec: TaskSpec, others: list[int], spare: int) -> Int[np.ndarray, " n"]:
    """A residue is its own number, if the vocabulary has room for that and no other token has taken one."""
    residues = spec.residues if spec.on_units else np.arange(spec.n)
    has_room = state_dicts.vocabulary_sizes(state)[0] > residues[-1] + spare
    return residues if has_room and spec.n not in others else np.arange(spec.n)


def usual_tokens(state: State, spec: TaskSpec) -> Tokens:
    """a, b, or a, b, =, or a, op, b, =, as the model has positions. The other tokens come after the elements."""
    positions = num_positions(state)
    if not 2 <= positions <= 4:
        raise SettingError(
            "tokens", f"the model has {positions} positions; give its sequence, such as a,b,{spec.p or spec.n}"
        )
    first = int(_numbers(state, spec, [], spare=positions - 2)[-1]) + 1
    sequences: list[tuple[int | str, ...]] = [("a", "b"), ("a", "b", first), ("a", first, "b", first + 1)]
    return Tokens(sequences[positions - 2])


def _places(state: State, spec: TaskSpec, tokens: Tokens) -> tuple[Int[np.ndarray, " n"], ...]:
    """The elements' tokens as a and as b, and their columns in the logits, which are a's tokens if there is room."""
    inputs, outputs = state_dicts.vocabulary_sizes(state)
    numbers = _numbers(state, spec, tokens.others, spare=len(tokens.others))
    a, b = (numbers + offset for offset in tokens.offsets)
    if len(tokens.sequence) > num_positions(state):
        raise SettingError(
            "tokens", f"these are {len(tokens.sequence)}, and the model has {num_positions(state)} positions"
        )
    if inputs < (needed := max(a[-1], b[-1], *tokens.others) + 1):
        problem = f"its vocabulary of {inputs} is too small for the task, which needs {needed} tokens"
        raise SettingError("weights", f"{problem}; check task= and p=")
    if min(a[0], b[0]) < 0 or {*a, *b} & {*tokens.others}:
        raise SettingError("tokens", f"in {tokens}, an element's token would be negative or another token's")
    if outputs < spec.n:
        raise SettingError(
            "weights", f"its output vocabulary of {outputs} is too small for the task's {spec.n} classes"
        )
    return a, b, next(columns for columns in (a, numbers, np.arange(spec.n)) if columns[-1] < outputs)


def build(state: State, spec: TaskSpec, reading: Reading) -> tuple[nn.Module, State]:
    """The model, and its weights with the elements as the tokens and the classes 0 to n - 1."""
    fields = dict(reading)
    tokens: Tokens = fields.pop("tokens")
    a, b, classes = _places(state, spec, tokens)
    if state_dicts.is_mlp(state):
        (_, d_model), d_ff = state[LEFT].shape, state["W"].shape[1]
        left, right, hidden = state[LEFT][a], state["W_y"][b], state["W"].T
        if tokens.sequence == ("b", "a"):
            left, right, hidden = state["W_y"][a], state[LEFT][b], np.roll(hidden, d_model, axis=1)
        weights = {"left": left, "right": right, "hidden": hidden, "readout": state["W_U"].T[classes]}
        mlp = ChughtaiMLP(spec.n, d_ff, 0.0, d_model**-0.5, fields["activation"], "none", d_model=d_model)
        return mlp, {name: np.ascontiguousarray(x) for name, x in weights.items()}

    rows = [*a, *tokens.others]
    if a[0] != b[0]:
        fields["first_b"] = len(rows)
        rows += list(b)
    weights = state | {EMBEDDING: state[EMBEDDING][rows]}
    weights |= {name: state[name].take(classes, axis=-1) for name in (READOUT, BIAS) if name in state}
    if fields.get("positions") == "alibi":
        del weights[POSITIONS]  # TransformerLens saves them, and does not use them
    sequence = tuple(spec.n + tokens.others.index(x) if isinstance(x, int) else x for x in tokens.sequence)
    return HookedTransformer(spec.n, sequence, state_dicts.num_layers(state), **fields), weights
