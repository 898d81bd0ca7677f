"""Recurrent models: the product of orthogonal matrices, and its rivals, which are a GRU, an LSTM and DeltaProduct."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from canonrep_jax.canonical.deviation import exact_matmul
from canonrep_jax.models.layers import NORM_EPSILON, fan_in_uniform
from canonrep_jax.models.roles import FEATURES, STATE, Hook, no_hook
from canonrep_jax.tasks.examples import MAX_LENGTH

States = Float[Array, "batch *state"]
Matrices = Float[Array, "*leading rows columns"]

UNROLLED = 4  # positions
LOGIT_SCALE = 20.0  # the orthogonal model's logit for a state that equals its class's point
FIRST_ITERATIONS = 30  # enough to make any initial matrix orthogonal
MATRICES = "matrices"


class Cell(NamedTuple):
    """What a `Recurrent` model consists of. Its functions are plain JAX, and get a batch of words at one position.

    Args:
        by_token: An array with a row for each token, or a tree of such arrays.
        start: One word's state before its first term.
        update: From the states and the tokens' rows to the next states.
        features: From the new states and the same rows to the features, `[batch, d]`.
        readout: A row of d weights for each class.
        scale: The logits are the features times the readout, times this.
    """

    by_token: PyTree
    start: Float[Array, "*state"]
    update: Callable[[States, PyTree], States]
    features: Callable[[States, PyTree], Float[Array, "batch d"]]
    readout: Float[Array, "n d"]
    scale: float = 1.0

    def rows(self, tokens: Int[Array, " batch"]) -> PyTree:
        return jax.tree.map(lambda table: table.at[tokens].get(mode="fill"), self.by_token)

    def logits(self, features: Float[Array, "batch d"]) -> Float[Array, "batch n"]:
        return exact_matmul(features, self.scale * self.readout.T)


class Recurrent(nn.Module):
    """A model that reads a word one term at a time. Subclass it, and write `cell` as a compact method.

    Such a model is tested on words of any length in constant memory, can be trained with the pull, and lets a snapshot
    read and replace its state.

    Args:
        num_classes: The number of classes, which are also the first tokens.
        special_tokens: The number of further tokens.
        answers_everywhere: Whether it gives the logits at every position, or only at the last.
    """

    num_classes: int
    special_tokens: int = 0
    answers_everywhere: bool = True

    def cell(self) -> Cell:
        """Declare the weights, and return the `Cell` that they make."""
        raise NotImplementedError

    def __call__(
        self, tokens: Int[Array, "batch length"], train: bool, hook: Hook = no_hook
    ) -> Float[Array, "batch *answers n"]:
        cell = self.cell()
        batch, length = tokens.shape
        state = jnp.broadcast_to(cell.start, (batch, *cell.start.shape))

        def read(state: States, column: Int[Array, " batch"]) -> tuple[States, States]:
            state = cell.update(state, cell.rows(column))
            return state, state

        if hook is no_hook or length > MAX_LENGTH:
            _, states = jax.lax.scan(read, state, tokens.T, unroll=UNROLLED)
        else:
            by_position = [state]
            for position, column in enumerate(tokens.T):
                by_position.append(hook((STATE, position), read(by_position[-1], column)[0]))
            states = jnp.stack(by_position[1:])
        answers = length if self.answers_everywhere else 1

        def by_word(rows: Array) -> Array:
            return rows.reshape(batch, answers, -1) if self.answers_everywhere else rows

        states = states.swapaxes(0, 1)
        answering = states[:, -answers:].reshape(-1, *cell.start.shape)
        features = cell.features(answering, cell.rows(tokens[:, -answers:].reshape(-1)))
        features = hook((FEATURES, 0), by_word(features))
        self.sow("intermediates", "states", states)
        self.sow("intermediates", "features", features)
        self.sow("intermediates", "readout", cell.readout)
        return by_word(cell.logits(features.reshape(batch * answers, -1)))

    def read_on(
        self, state: States, tokens: Int[Array, "batch width"], count: Int[Array, ""]
    ) -> tuple[States, Float[Array, "batch n"]]:
        """Read the first `count` of these terms, and return the states and the logits after them."""
        cell = self.cell()
        columns = tokens.T
        state = jax.lax.fori_loop(0, count, lambda i, state: cell.update(state, cell.rows(columns[i])), state)
        return state, cell.logits(cell.features(state, cell.rows(columns[count - 1])))


def times(a: Matrices, b: Matrices) -> Matrices:
    """Multiply small matrices. XLA fuses this sum, which on a CPU is several times as fast as its batched product."""
    return (a[..., None] * b[..., None, :, :]).sum(axis=-2)


def newton_schulz(x: Matrices) -> Matrices:
    """Step towards the nearest orthogonal matrix. At such a matrix, the derivative projects on the tangent space."""
    gram = (x[..., None] * x[..., None, :]).sum(axis=-3)  # xᵀx, for which `times` is slow
    return times(x, 1.5 * jnp.broadcast_to(jnp.eye(x.shape[-1]), x.shape) - 0.5 * gram)


class Orthogonal(Recurrent):
    """Each token has an orthogonal matrix for each head, and the state is their running product.

    If the state depends on the word's class alone, the matrices are a representation of the task's group, and the model
    is right at every length. The readout has one point for each class, towards which the pull draws the state.
    """

    num_heads: int = 4
    head_size: int = 8
    tied: bool = False
    embed_std: float = 1.0
    num_terms: int = 1  # the tokens that occur in the words

    def initial_matrices(self, key: Array, shape: tuple[int, ...]) -> Matrices:
        """Draw matrices round the identity.

        Many terms have to start close to it, where they nearly commute, to find a cyclic group's rotations. A few
        generators have to start far from it, or the pull draws them all into it.
        """
        noise = self.embed_std / math.sqrt(self.num_terms) * jax.random.normal(key, shape)
        x = noise + jnp.eye(self.head_size)[None, None]
        x /= jnp.linalg.norm(x, axis=(-2, -1), keepdims=True)
        return jax.lax.fori_loop(0, FIRST_ITERATIONS, lambda _, x: newton_schulz(x), x)

    @staticmethod
    def made_orthogonal(params: PyTree) -> PyTree:
        """Bring the matrices back after an update."""
        return params | {MATRICES: newton_schulz(newton_schulz(params[MATRICES]))}

    @nn.compact
    def cell(self) -> Cell:
        n, size = self.num_classes, self.head_size
        shape = (self.num_heads, size, size)
        matrices = newton_schulz(self.param(MATRICES, self.initial_matrices, (n + self.special_tokens, *shape)))
        identities = jnp.broadcast_to(jnp.eye(size), shape)
        if self.tied:  # a symmetric factor can mute the directions that track nothing, but cannot turn the others
            gain = self.param("gain", lambda _: 0.1 * identities)
            points = times((gain + gain.mT)[None] / 2, matrices[:n])
        else:
            points = self.param("readout", nn.initializers.normal(0.1), (n, math.prod(shape)))

        def flat(x: Array, _: PyTree = None) -> Float[Array, "rows d"]:
            """Flatten each row, and scale it so that an orthogonal one has a mean square of 1."""
            return math.sqrt(size) * x.reshape(len(x), -1)

        self.sow("intermediates", "embedding", flat(matrices[:n]))
        return Cell(matrices, identities, times, flat, flat(points), LOGIT_SCALE / math.prod(shape))


def rms_norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + NORM_EPSILON)


class KernelAndBias(nn.Module):
    inputs: int
    outputs: int

    def setup(self) -> None:
        self.kernel = self.param("kernel", fan_in_uniform(self.inputs), (self.inputs, self.outputs))
        self.bias = self.param("bias", fan_in_uniform(self.inputs), (self.outputs,))


class Embedded(Recurrent):
    """What the rivals share: token embeddings, linear layers and a readout, which start as PyTorch's do."""

    d_model: int = 128
    tied: bool = False
    embed_std: float = 1.0

    def embedding_and_readout(self) -> tuple[Float[Array, "tokens d"], Float[Array, "n d"]]:
        n, d = self.num_classes, self.d_model
        embedding = self.param("embedding", nn.initializers.normal(self.embed_std), (n + self.special_tokens, d))
        self.sow("intermediates", "embedding", math.sqrt(d) * embedding[:n])
        readout = embedding[:n] if self.tied else self.param("readout", fan_in_uniform(d), (n, d))
        return math.sqrt(d) * embedding, readout

    def linear(self, name: str, inputs: int, outputs: int) -> Callable[[Array], Array]:
        """Declare a layer, and return it as a plain function, which a loop over the positions may call."""
        layer = KernelAndBias(inputs, outputs, name=name)
        kernel, bias = layer.kernel, layer.bias
        return lambda x: exact_matmul(x, kernel) + bias[None]


class GRU(Embedded):
    """One layer of gated recurrent units, with PyTorch's equations."""

    @nn.compact
    def cell(self) -> Cell:
        d = self.d_model
        embedding, readout = self.embedding_and_readout()
        of_state = self.linear("state", d, 3 * d)

        def update(h: States, x: Float[Array, "batch gates"]) -> States:
            (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (jnp.split(y, 3, axis=1) for y in (x, of_state(h)))
            keep = nn.sigmoid(x_keep + h_keep)
            new = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
            return keep * h + (1 - keep) * new

        return Cell(self.linear("input", d, 3 * d)(embedding), jnp.zeros(d), update, lambda h, _: h, readout)


class LSTM(Embedded):
    """One layer of long short-term memory. Its state is the output h, and then the memory c."""

    @nn.compact
    def cell(self) -> Cell:
        d = self.d_model
        embedding, readout = self.embedding_and_readout()
        of_state = self.linear("state", d, 4 * d)

        def update(state: States, x: Float[Array, "batch gates"]) -> States:
            write, keep, new, show = jnp.split(x + of_state(state[:, 0]), 4, axis=1)
            c = nn.sigmoid(keep) * state[:, 1] + nn.sigmoid(write) * jnp.tanh(new)
            return jnp.stack([nn.sigmoid(show) * jnp.tanh(c), c], axis=1)

        by_token = self.linear("input", d, 4 * d)(embedding)
        return Cell(by_token, jnp.zeros((2, d)), update, lambda state, _: state[:, 0], readout)


class DeltaProduct(Embedded):
    """One block of Siems et al.'s DeltaProduct, with eigenvalues in [-1, 1], and with no convolution and no gates.

    Each token takes several steps S ← (I - β k kᵀ) S + β k vᵀ. The output Sᵀq joins the embedding, and passes an MLP.
    """

    num_heads: int = 4
    head_size: int = 8
    householders: int = 4
    d_ff: int = 512

    @nn.compact
    def cell(self) -> Cell:
        d, heads, size, steps = self.d_model, self.num_heads, self.head_size, self.householders
        embedding, readout = self.embedding_and_readout()

        def projected(name: str, *shape: int) -> Array:
            return self.linear(name, d, math.prod(shape))(rms_norm(embedding)).reshape(-1, *shape)

        def unit(x: Array) -> Array:
            return x * jax.lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-12)

        keys = unit(nn.silu(projected("key", steps, heads, size)))
        values = nn.silu(projected("value", steps, heads, size))
        betas = 2 * nn.sigmoid(projected("beta", steps, heads, 1))
        queries = unit(nn.silu(projected("query", heads, size)))
        # A token's steps are one affine map, S ← A S + B, which is worked out once for each token.
        A = jnp.broadcast_to(jnp.eye(size), (len(embedding), heads, size, size))
        B = jnp.zeros_like(A)
        for k, v, beta in zip(*map(partial(jnp.unstack, axis=1), (keys, values, betas)), strict=True):
            A -= times((beta * k)[..., None], times(k[..., None, :], A))
            B += times((beta * k)[..., None], v[..., None, :] - times(k[..., None, :], B))
        output = self.linear("output", heads * size, d)
        mlp_in, mlp_out = self.linear("mlp_in", d, 2 * self.d_ff), self.linear("mlp_out", self.d_ff, d)

        def features(S: States, row: PyTree) -> Float[Array, "batch d"]:
            recalled = rms_norm((row["query"][..., None] * S).sum(axis=-2))
            x = row["embedding"] + output(recalled.reshape(len(S), -1))
            gate, h = jnp.split(mlp_in(rms_norm(x)), 2, axis=1)
            return rms_norm(x + mlp_out(nn.silu(gate) * h))

        by_token = {"A": A, "B": B, "query": queries, "embedding": embedding}
        return Cell(by_token, jnp.zeros(A.shape[1:]), lambda S, row: times(row["A"], S) + row["B"], features, readout)
