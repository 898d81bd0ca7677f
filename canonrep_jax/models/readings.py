"""A reading settles all that a state dict leaves open, and so makes a model of it."""

import itertools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np

from canonrep_jax.errors import SettingError
from canonrep_jax.models import numberings, state_dicts
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.mlp import ChughtaiMLP
from canonrep_jax.models.numberings import Numbering, Sizes, Tokens
from canonrep_jax.models.state_dicts import BIAS, EMBEDDING, LEFT, POSITIONS, READOUT, State
from canonrep_jax.tasks.spec import TaskSpec

Reading = dict[str, Any]  # the `numbering`, and fields of a `HookedTransformer`
Choices = dict[str, list[Any]]  # what each of those may be, with the usual value first

WORDS = {
    "activation": "the activation {}",
    "normalization": "the normalization {}",
    "numbering": "{}",
    "positions": "{} positions",
    "parallel": "attention and MLP {}",
    "causal": "{} attention",
    "windows": "the attention windows {}",
    "score_divisor": "scores divided by {}",
}
NAMES = {
    ("parallel", True): "in parallel",
    ("parallel", False): "in sequence",
    ("causal", True): "causal",
    ("causal", False): "bidirectional",
    ("windows", ()): "of whole length",
    ("score_divisor", None): "the root of a head's width",
}
MOST_LOCAL_LAYERS = 3  # in which every mix of local and global attention is tried


def sizes_of(state: State) -> Sizes:
    return Sizes(*state_dicts.vocabulary_sizes(state), 2 if state_dicts.is_mlp(state) else len(state[POSITIONS]))


def _windows(layers: int, positions: int) -> list[tuple[int, ...]]:
    """With one layer, the last position has to see all that matters, so none is tried."""
    sizes = range(1, min(positions, 4)) if 1 < layers <= MOST_LOCAL_LAYERS else ()
    mixes = (mix for size in sizes for mix in itertools.product((0, size), repeat=layers))
    return [(), *filter(any, mixes)]


def numberings_of(state: State, spec: TaskSpec, tokens: Tokens | None) -> list[Numbering]:
    sizes = sizes_of(state)
    likely = numberings.likely(spec, sizes, tokens)
    return list(dict.fromkeys([numberings.usual(spec, sizes, tokens), *likely]))


def choices_for(state: State, known: Mapping[str, Any], numbered: list[Numbering]) -> Choices:
    """`known` are the fields that the user or the file has given."""
    choices: Choices = {"numbering": numbered, "activation": ["relu"]}
    if state_dicts.has_neurons(state):
        choices["activation"] += ["gelu", "gelu_tanh", "silu", "quadratic"]
    if state_dicts.is_mlp(state):
        if known.get("normalization", "none") != "none":
            raise SettingError("normalization", "Chughtai et al.'s MLP has none")
        return choices | {name: [known[name]] for name in choices if name in known}

    stored, layers = state_dicts.stored_normalization(state), state_dicts.num_layers(state)
    if stored != "none" and known.get("normalization", stored) != stored:
        raise SettingError("normalization", f"the model has the arrays of {stored}")
    choices |= {
        "normalization": ["none", "layernorm", "rmsnorm"] if stored == "none" else [stored],
        "positions": ["standard", "shortformer", "alibi"],
        "parallel": [False, True] if state_dicts.has_neurons(state) else [False],
        "causal": [True, False] if layers > 1 else [True],
        "windows": _windows(layers, sizes_of(state).positions),
        "score_divisor": [None, 1.0],
    }
    return choices | {name: [value] for name, value in known.items()}


def usual(choices: Choices) -> Reading:
    return {name: values[0] for name, values in choices.items()}


def differences(reading: Reading, other: Reading) -> dict[str, str]:
    """In words, by the field."""
    return {
        name: WORDS[name].format(NAMES.get((name, value), value))
        for name, value in reading.items()
        if value != other[name]
    }


def _mlp(state: State, numbering: Numbering, activation: str) -> tuple[nn.Module, State]:
    elements, (d_model, d_ff) = list(numbering.elements), (state[LEFT].shape[1], state["W"].shape[1])
    left, right, hidden = state[LEFT][elements], state["W_y"][elements], state["W"].T
    if numbering.sequence == ("b", "a"):
        left, right, hidden = right, left, np.roll(hidden, d_model, axis=1)
    weights = {"left": left, "right": right, "hidden": hidden, "readout": state["W_U"].T[list(numbering.classes)]}
    model = ChughtaiMLP(len(elements), d_ff, 0.0, d_model**-0.5, activation, "none", d_model=d_model)
    return model, {name: np.ascontiguousarray(x) for name, x in weights.items()}


def build(state: State, reading: Reading) -> tuple[nn.Module, State]:
    """The model, and its weights with the elements as the tokens and the classes 0 to n - 1."""
    fields = dict(reading)
    numbering: Numbering = fields.pop("numbering")
    if state_dicts.is_mlp(state):
        return _mlp(state, numbering, fields["activation"])
    n, classes = len(numbering.elements), list(numbering.classes)
    others = list(dict.fromkeys(token for token in numbering.sequence if isinstance(token, int)))
    weights = state | {EMBEDDING: state[EMBEDDING][[*numbering.elements, *others]]}
    weights |= {name: state[name].take(classes, axis=-1) for name in (READOUT, BIAS) if name in state}
    if fields["positions"] == "alibi":
        del weights[POSITIONS]  # TransformerLens saves them, and does not use them
    sequence = tuple(n + others.index(token) if isinstance(token, int) else token for token in numbering.sequence)
    return HookedTransformer(n, sequence, state_dicts.num_layers(state), **fields), weights
