"""Matrices with U_a V_b ≈ W_c for the triples (a, b, c), by passing messages between the triples and their symbols.

Degree 1 has complex phases. A higher one has real orthogonal matrices, among which are the unitary ones of half that
degree. The three families are separate, so it does not matter how the symbols are named.
"""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact, Int

from canonrep_jax.compute import hardware
from canonrep_jax.tasks.hidden_group import Triples

Messages = list[Inexact[Array, "triples d d"]]  # from each triple to its a, to its b and to its c
Cosets = Int[Array, "3 n"]

ROUNDS, ROUNDS_PER_LOOK, ROUNDS_PER_CALL = 500, 100, 20
STEP = 0.25  # the share of a message that a round renews; with much more, they oscillate
SHRINK = 0.5  # how much a large message is held back
WORK = 2**18  # the numbers in a round's messages to one family: triples · d² · starts


def _times(A: Inexact[Array, "batch d d"], B: Inexact[Array, "batch d d"]) -> Inexact[Array, "batch d d"]:
    """Written out, so that the starts stay the innermost axis. A batched product of such small matrices is slower."""
    return jnp.asarray(sum(A[:, :, k, None] * B[:, None, k] for k in range(A.shape[1])))


def _beliefs(triples: Array, cosets: Cosets, messages: Messages) -> list[Inexact[Array, "n d d"]]:
    """The sum of what each symbol is told. Without its mean over each coset, it cannot settle on what is known."""
    n, beliefs = cosets.shape[1], []
    for symbols, coset, told in zip(triples, cosets, messages, strict=True):
        total = jax.ops.segment_sum(told, symbols, n)
        sizes = jnp.bincount(coset, length=n)[coset].astype(total.dtype)
        beliefs.append(total - jax.ops.segment_sum(total, coset, n)[coset] / sizes[:, None, None])
    return beliefs


def _round(triples: Array, cosets: Cosets, messages: Messages) -> Messages:
    """A symbol tells a triple what its other triples told it. A triple tells each symbol what the other two imply."""

    def scaled(x: Inexact[Array, "triples d d"]) -> Inexact[Array, "triples d d"]:
        size = (x * x.conj()).real.sum(axis=(1, 2)) / x.shape[1]
        return x * jax.lax.rsqrt(size.mean() + SHRINK * size + 1e-30).astype(x.dtype)[:, None, None]

    parts = zip(_beliefs(triples, cosets, messages), triples, messages, strict=True)
    U, V, W = (scaled(belief[symbols] - told) for belief, symbols, told in parts)
    implied = _times(W, V.mT.conj()), _times(U.mT.conj(), W), _times(U, V)
    return [old + STEP * (new - old) for old, new in zip(messages, implied, strict=True)]


@jax.jit
@partial(jax.vmap, in_axes=(None, None, -1), out_axes=(-1, 0))
def _rounds(triples: Array, cosets: Cosets, messages: Messages) -> tuple[Messages, Inexact[Array, "3 n d d"]]:
    messages = jax.lax.fori_loop(0, ROUNDS_PER_CALL, lambda _, x: _round(triples, cosets, x), messages)
    return messages, jnp.stack(_beliefs(triples, cosets, messages))


def num_starts(triples: int, degree: int) -> int:
    """As many as the limit on work allows, from 4 to 64. A power of two fills the processor's vectors."""
    return 2 ** int(np.clip(np.log2(WORK / (triples * degree**2)), 2, 6))


def beliefs(
    triples: Triples,
    cosets: Int[np.ndarray, "3 n"],
    degree: int,
    random: np.random.RandomState,
    poll: Callable[[float], None],
) -> Iterator[Inexact[np.ndarray, "starts 3 n d d"]]:
    """Where the messages stand now and then, from random starts. They run on the host, whatever device trains."""
    shape = (3, triples.shape[1], degree, degree, num_starts(triples.shape[1], degree))
    start = random.standard_normal(shape).astype(np.float32)
    if degree == 1:
        start = (start + 1j * random.standard_normal(shape)).astype(np.complex64)
    *given, messages = jax.device_put((triples.astype(np.int32), cosets.astype(np.int32), list(start)), hardware.host())
    for done in range(ROUNDS_PER_CALL, ROUNDS + 1, ROUNDS_PER_CALL):
        messages, believed = jax.block_until_ready(_rounds(*given, messages))
        poll(done / ROUNDS)
        if done % ROUNDS_PER_LOOK == 0:
            yield np.asarray(believed)
