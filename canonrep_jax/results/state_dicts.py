"""Someone else's state dict, in TransformerLens's layout or Chughtai et al.'s: its checks, tokens and model."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Int

from canonrep_jax import parsing
from canonrep_jax.errors import SettingError
from canonrep_jax.models.architectures import ChughtaiMLP
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.tasks.spec import TaskSpec

EMBEDDING, POSITIONS, READOUT, BIAS = "embed.W_E", "pos_embed.W_pos", "unembed.W_U", "unembed.b_U"
OUTSIDE = {EMBEDDING: "vocabulary d_model", POSITIONS: "n_ctx d_model", READOUT: "d_model outputs", BIAS: "outputs"}
ATTENTION = {f"attn.W_{x}": "n_heads d_model d_head" for x in "QKV"} | {f"attn.b_{x}": "n_heads d_head" for x in "QKV"}
ATTENTION |= {"attn.W_O": "n_heads d_head d_model", "attn.b_O": "d_model"}
MLP = {"mlp.W_in": "d_model d_mlp", "mlp.b_in": "d_mlp", "mlp.W_out": "d_mlp d_model", "mlp.b_out": "d_model"}
NORM_ARRAYS = {"layernorm": "wb", "rmsnorm": "w", "none": ""}
BUFFERS = (".attn.mask", ".attn.IGNORE")

LEFT = "W_x"
CHUGHTAI = {LEFT: "vocabulary d_model", "W_y": "vocabulary d_model", "W": "2·d_model d_mlp", "W_U": "d_mlp outputs"}

State = dict[str, np.ndarray]
Reading = dict[str, Any]  # the `tokens`, and fields of a `HookedTransformer`


def unsupported(problem: str) -> SettingError:
    way = "to measure any model, save its logits for all pairs and give them to canonrep analyze --logits"
    return SettingError("weights", f"{problem}; {way}")


def is_mlp(state: State) -> bool:
    return LEFT in state


def has_neurons(state: State) -> bool:
    return is_mlp(state) or any(".mlp." in name for name in state)


def num_layers(state: State) -> int:
    return max(len({found[1] for name in state if (found := re.match(r"blocks\.(\d+)\.", name))}), 1)


def vocabulary_sizes(state: State) -> tuple[int, int]:
    """Return the sizes of the input vocabulary and of the output vocabulary."""
    embedding, readout = (LEFT, "W_U") if is_mlp(state) else (EMBEDDING, READOUT)
    return len(state[embedding]), state[readout].shape[1]


def stored_normalization(state: State) -> str:
    """Tell the normalization from its arrays. One that has been folded away has none."""
    letters = {name[-1] for name in state if re.search(r"\bln(1|2|_final)\.[wb]$", name)}
    if "b" in letters:
        return "layernorm"
    return "rmsnorm" if letters else "none"


def _from_nanda(state: State) -> State:
    """Turn Nanda et al.'s matrices, which are [outputs, inputs] but for the readout, and split their flat W_O."""
    turned = dict(state)
    for name, x in state.items():
        if x.ndim > 1 and re.search(r"(^embed\.W_E|\.W_[QKV]|\.W_in|\.W_out)$", name):
            turned[name] = x.swapaxes(-1, -2)
        if name.endswith(".W_O") and x.ndim == 2:
            heads = len(state.get(name.replace("W_O", "W_Q"), x))
            turned[name] = x.T if x.shape[1] % heads else x.T.reshape(heads, -1, len(x))
    return turned


def _expected(state: State, final_rms: bool) -> dict[str, str]:
    """Name each array's axes. A model may do without a kind of bias, but then in all of its layers."""
    if is_mlp(state):
        return CHUGHTAI
    letters = NORM_ARRAYS[stored_normalization(state)]
    block = ATTENTION | {f"ln1.{x}": "d_model" for x in letters}
    if has_neurons(state):
        block |= MLP | {f"ln2.{x}": "d_model" for x in letters}
    every = dict(OUTSIDE)
    for layer in range(num_layers(state)):
        every |= {f"blocks.{layer}.{name}": axes for name, axes in block.items()}
    every |= {f"ln_final.{x}": "d_model" for x in (letters[:1] if final_rms else letters)}
    biases = {name.partition(".b_")[2] for name in state} | {""}
    return {name: axes for name, axes in every.items() if name.partition(".b_")[2] in biases}


def _is_alias(name: str, array: np.ndarray, known: State) -> bool:
    """Say whether an array is a known one again. Two constant ones, such as new norms, are equal by chance."""
    constant = not array.size or (array == array.flat[0]).all()
    if constant and ".b_" not in name:
        return False
    return any(np.array_equal(array, x) or np.array_equal(array.T, x) for x in known.values())


def _check_shapes(state: State, expected: Mapping[str, str]) -> None:
    sizes: dict[str, int] = {}
    for name, axes in expected.items():
        if name not in state:
            raise unsupported(f"the array {name} is missing")
        if "d_model" in sizes:
            sizes["2·d_model"] = 2 * sizes["d_model"]
        shape = state[name].shape
        wanted = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes.split(), shape, strict=False))
        if shape != wanted or len(shape) != len(axes.split()):
            known = ", ".join(f"{axis} = {sizes[axis]}" if axis in sizes else axis for axis in axes.split())
            raise unsupported(f"{name} has the shape {shape}, where ({known}) belongs")


def checked(arrays: State, final_rms: bool = False) -> State:
    """Return the weights alone, in float32. An unknown array would change the function, and so is refused."""
    is_nandas = all(x.ndim == 2 for name, x in arrays.items() if name.endswith(".attn.W_O"))
    state = _from_nanda(arrays) if is_nandas and not is_mlp(arrays) else arrays
    expected = _expected(state, final_rms)
    known = {name: state[name] for name in expected if name in state}
    as_saved = {name: arrays[name] for name in known}
    for name, array in arrays.items():
        if name not in known and not name.endswith(BUFFERS) and not _is_alias(name, array, as_saved):
            raise unsupported(f"{name} belongs to a kind of layer that is not supported")
    _check_shapes(known, expected)
    return {name: np.array(x, np.float32, order="C") for name, x in known.items()}


def _window(name: str, mask: np.ndarray) -> int:
    window = int(np.count_nonzero(mask[-1]))
    if not np.array_equal(mask, np.tri(len(mask)) - np.tri(len(mask), k=-window)):
        raise unsupported(f"{name} is not causal, and no window of local attention either")
    return window if window < len(mask) else 0


def shown_by_masks(arrays: State) -> dict[str, Any]:
    """Read the windows of local attention from the masks. From TransformerLens 3.5 on, the masks are empty."""
    names = [f"blocks.{layer}.attn.mask" for layer in range(num_layers(arrays))]
    masks = {name: arrays[name] for name in names if name in arrays and arrays[name].size}
    windows = tuple(_window(name, masks[name]) if name in masks else 0 for name in names)
    return {"windows": windows if any(windows) else ()} if masks else {}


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
    """Read a model's sequence of tokens.

    >>> read_tokens("A, b + 113, 226")
    Tokens(sequence=('a', 'b', 226), offsets=(0, 113))
    """
    items = parsing.comma_list(value) if isinstance(value, str) else value
    words = ["".join(str(item).lower().split()) for item in items]
    operands = [found for word in words if (found := re.fullmatch(r"([ab])([+-]\d{1,9})?", word))]
    if sorted(found[1] for found in operands) != ["a", "b"]:
        examples = "as in a,b,113 or a,b+113"
        raise ValueError(f"it must have a and b once each, and the numbers of any other tokens, {examples}")
    a, b = (int(found[2] or 0) for found in sorted(operands, key=lambda found: found[1]))
    names = {found[0]: found[1] for found in operands}
    return Tokens(tuple(names.get(word) or parsing.integer(0)(word) for word in words), (a, b))


def num_positions(state: State) -> int:
    return 2 if is_mlp(state) else len(state[POSITIONS])


def _numbers(state: State, spec: TaskSpec, others: list[int], spare: int) -> Int[np.ndarray, " n"]:
    """Number the elements: by their residues if there is room for that and no other token has one, or else from 0."""
    residues = spec.residues if spec.on_units else np.arange(spec.n)
    has_room = vocabulary_sizes(state)[0] > residues[-1] + spare
    return residues if has_room and spec.n not in others else np.arange(spec.n)


def usual_tokens(state: State, spec: TaskSpec) -> Tokens:
    """Assume "a b", "a b =" or "a op b =", by the model's positions. Special tokens come after the elements."""
    positions = num_positions(state)
    if not 2 <= positions <= 4:
        example = f"a,b,{spec.p or spec.n}"
        raise SettingError("tokens", f"the model has {positions} positions; give its sequence, such as {example}")
    first = int(_numbers(state, spec, [], spare=positions - 2)[-1]) + 1
    sequences: list[tuple[int | str, ...]] = [("a", "b"), ("a", "b", first), ("a", first, "b", first + 1)]
    return Tokens(sequences[positions - 2])


def _places(state: State, spec: TaskSpec, tokens: Tokens) -> tuple[Int[np.ndarray, " n"], ...]:
    """Return the elements' tokens as a and as b, and their columns in the logits: a's tokens, if there is room."""
    inputs, outputs = vocabulary_sizes(state)
    numbers = _numbers(state, spec, tokens.others, spare=len(tokens.others))
    a, b = (numbers + offset for offset in tokens.offsets)
    if len(tokens.sequence) > (positions := num_positions(state)):
        raise SettingError("tokens", f"these are {len(tokens.sequence)}, and the model has {positions} positions")
    if inputs < (needed := max(a[-1], b[-1], *tokens.others) + 1):
        problem = f"its vocabulary of {inputs} is too small for the task, which needs {needed} tokens"
        raise SettingError("weights", f"{problem}; check task= and p=")
    if min(a[0], b[0]) < 0 or {*a, *b} & {*tokens.others}:
        raise SettingError("tokens", f"in {tokens}, an element's token would be negative or another token's")
    if outputs < spec.n:
        problem = f"its output vocabulary of {outputs} is too small for the task's {spec.n} classes"
        raise SettingError("weights", problem)
    return a, b, next(columns for columns in (a, numbers, np.arange(spec.n)) if columns[-1] < outputs)


def build(state: State, spec: TaskSpec, reading: Reading) -> tuple[nn.Module, State]:
    """Build the model, and renumber its weights so that the elements are the tokens and the classes 0 to n - 1."""
    fields = dict(reading)
    tokens: Tokens = fields.pop("tokens")
    a, b, classes = _places(state, spec, tokens)
    if is_mlp(state):
        d_model = state[LEFT].shape[1]
        d_ff = state["W"].shape[1]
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
    return HookedTransformer(spec.n, sequence, num_layers(state), **fields), weights
