"""Testing on words of other lengths. A recurrent model reads them a piece at a time, and any other as a whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from canonrep_jax.models.recurrent import Recurrent
from canonrep_jax.tasks.examples import MAX_LENGTH, SYMBOL, Form, LengthTest
from canonrep_jax.tasks.sampling import LONG_SAMPLES
from canonrep_jax.training.evaluate import chunk_size
from canonrep_jax.training.step import StepDefinition, apply_model, in_true_float32

NOT_FINITE = -1  # in the place of a prediction


class Piece(NamedTuple):
    """The shape of the tokens that one call takes. All lengths with the same shape share a program."""

    words: int
    terms: int

    @classmethod
    def of(cls, definition: StepDefinition, length: int, stack_width: int) -> "Piece":
        if isinstance(definition.model, Recurrent):
            return cls(LONG_SAMPLES, min(max(definition.test_lengths), MAX_LENGTH))
        form = tested_form(definition.form, length)
        return cls(chunk_size(form, stack_width), form.length)

    def __str__(self) -> str:
        return f"test of {self.words} words, {self.terms} terms at a time"


def tested_form(form: Form, length: int) -> Form:
    """Say how a model gets whole words of this length. One that answers everywhere gets shorter ones padded."""
    return form._replace(length=max(length, form.length) if form.answers_everywhere else length)


def first_state(definition: StepDefinition, words: int, params: PyTree) -> PyTree:
    if not isinstance(model := definition.model, Recurrent):
        return None
    start: Any = model.apply({"params": params}, method=lambda model: model.cell().start)
    return jnp.broadcast_to(start, (words, *start.shape))


def read_piece(
    definition: StepDefinition,
    params: PyTree,
    state: PyTree,
    tokens: Int[Array, "words terms"],
    count: Int[Array, ""],
    is_first: Bool[Array, ""],
) -> tuple[PyTree, Int[Array, " words"]]:
    """Read `count` more terms of each word. Return the state and the prediction after them."""
    tokens = tokens.astype(jnp.int32)
    logits: Any
    if isinstance(model := definition.model, Recurrent):
        state = jnp.where(is_first, first_state(definition, len(tokens), params), state)
        with in_true_float32():
            state, logits = model.apply({"params": params}, state, tokens, count, method="read_on")
    else:
        logits = apply_model(definition, params, tokens).at(np.s_[:, count - 1]).logits
    return state, jnp.where(jnp.isfinite(logits).all(axis=1), logits.argmax(axis=1), NOT_FINITE)


def num_calls(piece: Piece, length: int, tests: Sequence[LengthTest]) -> int:
    return math.ceil(max(test.words for test in tests) / piece.words) * math.ceil(length / piece.terms)


def correct_of_stack(
    program: jax.stages.Compiled, piece: Piece, params: PyTree, tests: Sequence[LengthTest], tick: Callable[[], None]
) -> list[Float[np.ndarray, " words"]]:
    """Test a stack of runs by its compiled `read_piece`. A word gets 1 or 0, or NaN if its logits are not finite."""
    chunks = math.ceil(max(test.words for test in tests) / piece.words)

    def pieces_of(test: LengthTest) -> Iterator[np.ndarray]:
        return test.pieces() if piece.terms <= MAX_LENGTH else iter([np.hstack(list(test.pieces()))])

    states = [jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.out_info[0])] * chunks
    predictions = [np.zeros((len(tests), 0))] * max(chunks, 1)
    for number, by_run in enumerate(zip(*map(pieces_of, tests), strict=True)):
        count = by_run[0].shape[1]
        tokens = np.zeros((len(tests), chunks * piece.words, piece.terms), SYMBOL)
        for room, own in zip(tokens, by_run, strict=True):
            room[: len(own), :count] = own
        for i in range(chunks):
            tick()
            chunk = tokens[:, i * piece.words : (i + 1) * piece.words]
            states[i], predictions[i] = program(
                params, states[i], chunk, count=np.int32(count), is_first=np.bool_(number == 0)
            )
    guesses = [row[: test.words] for row, test in zip(np.hstack(predictions), tests, strict=True)]
    return [np.where(x == NOT_FINITE, np.nan, x == test.answers()) for x, test in zip(guesses, tests, strict=True)]
