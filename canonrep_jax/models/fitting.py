"""The reading of a state dict under which it best answers its task. A trained model is good under few but its own."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Bool, Float, Int

from canonrep_jax.measure.deviation import exact_loss
from canonrep_jax.models import readings
from canonrep_jax.models.hooked import HookedTransformer
from canonrep_jax.models.layers import ACTIVATIONS
from canonrep_jax.models.readings import Choices, Reading
from canonrep_jax.models.state_dicts import State
from canonrep_jax.tasks.examples import table_tokens

SAMPLE = 256  # pairs on which the readings are compared, at most
BATCH = 64
CHANCE = 1e-6  # a reading fits if guessing would get as many answers right less often than this
A_SIGN = 1e-2  # the same for one that is worth following
COMMON_SCALE = 8  # the standard deviation to which logits are brought, so that large ones have no advantage
LEAST_GAIN = 0.15  # a model that was trained with ReLU may have a loss that is a tenth lower with GELU

Pairs = Int[np.ndarray, " pairs"]  # each as a·n + b


def _in_numpy(model: nn.Module, weights: State, tokens: Int[np.ndarray, "pairs 4"]) -> Any:
    """JAX would take longer to compile each reading than NumPy takes to run it."""
    if isinstance(model, HookedTransformer):
        return model.clone(in_numpy=True).apply({"params": unflatten_dict(weights, ".")}, tokens, train=False)
    joined = np.concatenate([weights["left"][tokens[:, 0]], weights["right"][tokens[:, 2]]], axis=1)
    return np.asarray(ACTIVATIONS[model.activation](joined @ weights["hidden"].T)) @ weights["readout"].T


def logits(state: State, reading: Reading, pairs: Pairs) -> Float[np.ndarray, "pairs n"]:
    """They are all zero where the reading overflows."""
    filled = np.resize(pairs, math.ceil(len(pairs) / BATCH) * BATCH)  # JAX compiles the activation for each shape
    tokens = table_tokens(filled, len(reading["numbering"].elements))
    with np.errstate(all="ignore"):
        found = _in_numpy(*readings.build(state, reading), tokens)[: len(pairs)].astype(np.float64)
    return found if np.isfinite(found).all() else np.zeros_like(found)


def _capped_losses(z: Float[np.ndarray, "pairs n"], labels: Int[np.ndarray, " pairs"]) -> Float[np.ndarray, " pairs"]:
    """The cross-entropy, up to that of a guess. A model may be very wrong on pairs that it was not trained on."""
    return np.minimum(exact_loss(z, labels), math.log(z.shape[1]))


def _is_clearly_lower(
    losses: Float[np.ndarray, " pairs"], others: Float[np.ndarray, " pairs"], least: float = 0
) -> bool:
    """By half, or else by two standard errors and by `least`."""
    gains = others - losses
    error = gains.std() / math.sqrt(len(gains))
    return bool(gains.mean() > min(others.mean() / 2, max(least, 2 * error)))


class Fit(NamedTuple):
    """Of one reading, for each pair."""

    right: Bool[np.ndarray, " pairs"]
    losses: Float[np.ndarray, " pairs"]
    scaled_losses: Float[np.ndarray, " pairs"]  # at the common scale
    guess: float  # the loss of a uniform guess

    def beats(self, other: "Fit") -> bool:
        return bool(self.losses.mean() < other.losses.mean() and self.scaled_losses.mean() < other.scaled_losses.mean())

    def clearly_beats(self, other: "Fit") -> bool:
        """By a good share of the way from a guess's loss, or of the way to none."""
        least = LEAST_GAIN * min(other.losses.mean(), self.guess - self.losses.mean())
        return _is_clearly_lower(self.losses, other.losses, least)

    def displaces(self, usual: "Fit") -> bool:
        """The usual reading is the likeliest, so it has to lose clearly at the common scale too."""
        return self.clearly_beats(usual) and _is_clearly_lower(self.scaled_losses, usual.scaled_losses)


@dataclass(frozen=True, eq=False)
class Trial:
    """One state dict on a sample of a task's pairs."""

    state: State
    labels: Int[np.ndarray, "n n"]
    among: Bool[np.ndarray, "n n"] | None = None  # the training pairs, so that no held-out label chooses the reading
    _fits: dict[tuple[object, ...], Fit] = field(default_factory=dict)

    @cached_property
    def pairs(self) -> Pairs:
        usable = (self.labels >= 0) & (True if self.among is None else self.among)
        return np.random.RandomState(0).permutation(np.flatnonzero(usable))[:SAMPLE]

    def fit(self, reading: Reading) -> Fit:
        if (key := tuple(reading.values())) not in self._fits:
            z, labels = logits(self.state, reading, self.pairs), self.labels.flat[self.pairs]
            z = z - z.mean(axis=1, keepdims=True)
            scaled = z * COMMON_SCALE / (z.std() or 1)
            losses = _capped_losses(z, labels), _capped_losses(scaled, labels)
            self._fits[key] = Fit(z.argmax(axis=1) == labels, *losses, guess=math.log(len(self.labels)))
        return self._fits[key]

    def is_above_chance(self, reading: Reading, chance: float = CHANCE) -> bool:
        """By Chernoff's bound, against always guessing the commonest label."""
        guess = np.bincount(self.labels[self.labels >= 0]).max() / np.count_nonzero(self.labels >= 0)
        right = self.fit(reading).right.mean()
        if right <= guess:
            return False
        shares = [(right, guess), (1 - right, 1 - guess)]
        divergence = sum(share * math.log(share / expected) for share, expected in shares if share)
        return bool(len(self.pairs) * divergence > -math.log(chance))

    def _climb(self, reading: Reading, choices: Choices) -> Reading:
        """Make the best single change, for as long as one helps and the model shows some sign of training."""
        while better := [x for x in neighbours(reading, choices) if self.fit(x).beats(self.fit(reading))]:
            reading = min(better, key=lambda each: self.fit(each).losses.mean())
            if not self.is_above_chance(reading, A_SIGN):
                break
        return reading

    def best(self, choices: Choices) -> Reading:
        """Each choice is the usual one, unless another clearly fits better."""
        usual = readings.usual(choices)
        start = min(starts(choices), key=lambda each: self.fit(each).losses.mean())
        ends = [self._climb(each, choices) for each in (usual, start)]
        best = ends[1] if self.fit(ends[1]).beats(self.fit(ends[0])) else ends[0]
        for name in choices:
            if not self.fit(best).displaces(self.fit(plainer := best | {name: usual[name]})):
                best = plainer
        return best if self.is_above_chance(best) else usual

    def rivals(self, reading: Reading, choices: Choices) -> list[Reading]:
        """Other functions that fit about as well."""
        fit = self.fit(reading)
        close = [each for each in neighbours(reading, choices) if not fit.clearly_beats(self.fit(each))]
        return [each for each in close if not np.allclose(self.fit(each).losses, fit.losses, rtol=1e-3, atol=0)]


def neighbours(reading: Reading, choices: Choices) -> list[Reading]:
    return [reading | {name: value} for name, values in choices.items() for value in values if value != reading[name]]


def starts(choices: Choices) -> list[Reading]:
    """Under the wrong normalization, no other change may help. So each is tried with every single change."""
    usual = readings.usual(choices)
    normalized = [usual, *neighbours(usual, {"normalization": choices.get("normalization", [])})]
    return [each for start in normalized for each in (start, *neighbours(start, choices))]
