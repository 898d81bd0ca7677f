"""The loss and the accuracy of logits with some irreps removed, and with those irreps alone.

In a cyclic group, frequency k adds a wave Re(c exp(2πikt / n)) to a pair's logit of the class t.
Scoring all n / 2 waves class by class would take time n² for each pair, and here takes n log n. A
wave of small amplitude |c| has a loss that a short series gives to the precision of float32, and it
can change the first place only among the few classes near the top. The other waves are scored class
by class. They are few at any n, since Σ|c|² is at most twice the variance of the logits.
"""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int
from scipy import fft

from canonrep_jax.canonical.deviation import (
    Labels,
    Logits,
    Values,
    at_label,
    centre,
    exact_loss,
    exact_matmul,
    is_label,
)

SCORES = ["removed_loss", "removed_acc", "alone_loss", "alone_acc"]
WEAK = 2.0  # the largest amplitude for the series, whose terms cancel to lose a factor of up to exp(2 WEAK)
HARMONICS = 12  # the terms of the series that float32 can see, up to that amplitude
NEGLIGIBLE = -40.0  # a logit this far under the top adds nothing, and lower ones give slow subnormal numbers

Waves = Complex[np.ndarray, "batch frequency"]  # c, for each k from 1 to n / 2
PerWave = Float[np.ndarray, "batch frequency"]
Phases = Complex[np.ndarray, "n frequency"]  # exp(2πikt / n)
Tie = Float[Values, ""]  # logits that differ by no more than this are equal


def tie_of(whole: Logits) -> Tie:
    """Scale the tie by the whole model's logits, since an ablation may leave only their rounding."""
    return 1e-6 * abs(whole).max()


def scores(logits: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 2"]:
    """Return the loss and the credit. Tied classes share it, so flat logits score as chance."""
    first = logits >= logits.max(axis=-1, keepdims=True) - tie
    credit = (first & is_label(logits, labels)).any(axis=-1) / first.sum(axis=-1)
    return jnp.stack([exact_loss(logits, labels), credit], axis=-1)


def removed_and_alone(logits: Logits, component: Logits, labels: Labels, tie: Tie) -> Float[Array, "batch 4"]:
    return jnp.concatenate([scores(logits - component, labels, tie), scores(component, labels, tie)], axis=-1)


def summed(by_pair: Float[Array, "batch score"], labels: Labels) -> Float[Array, " score"]:
    """Add up the scores of the pairs that have a label."""
    return jnp.where(labels[:, None] >= 0, by_pair, 0).sum(axis=0)


@jax.jit
def of_subspaces(bases: Float[Array, "part n dim"], logits: Logits, labels: Labels) -> Float[Array, "part 4"]:
    """Sum the `SCORES` of the logits' component in each of these orthonormal bases."""
    centred = centre(logits)
    tie = tie_of(logits)

    def of_one(basis: Float[Array, "n dim"]) -> Float[Array, " 4"]:
        component = exact_matmul(exact_matmul(centred, basis), basis.T)
        return summed(removed_and_alone(centred, component, labels, tie), labels)

    return jax.lax.map(of_one, bases)


def _frequencies(n: int) -> Int[np.ndarray, " frequency"]:
    return np.arange(1, n // 2 + 1)


def phases_of(n: int) -> Phases:
    return np.exp(2j * np.pi * np.outer(np.arange(n), _frequencies(n)) / n).astype(np.complex64)


def _waves(logits: Logits) -> Waves:
    n = logits.shape[-1]
    scale = np.where(2 * _frequencies(n) == n, 1 / n, 2 / n)
    return fft.rfft(logits)[:, 1:] * scale.astype(np.float32)


def _bessel(amplitudes: PerWave) -> list[PerWave]:
    """Compute Iⱼ(r) / (r / 2)ʲ: the last two harmonics by their series, the rest by recurrence."""
    q = np.square(amplitudes / 2)
    last_two = (HARMONICS - 1, HARMONICS - 2)
    found = [np.polyval([1 / math.factorial(m) / math.factorial(m + j) for m in (4, 3, 2, 1, 0)], q) for j in last_two]
    found = [each.astype(np.float32) for each in found]
    for j in range(HARMONICS - 2, 0, -1):
        found.append(j * found[-1] + q * found[-2])
    return found[::-1]


def _loss_without(logits: Logits, waves: Waves, bessel: list[PerWave], phases: Phases, labels: Labels) -> PerWave:
    """Compute the loss without each wave, by the expansion exp(r cos θ) = I₀(r) + 2 Σ Iⱼ(r) cos jθ.

    The sum over the wrong classes becomes one over the harmonics jk of exp(logits), which one FFT gives for every k.
    """
    n = len(phases)
    wrong = np.where(is_label(logits, labels), -np.inf, logits)
    top = wrong.max(axis=-1, keepdims=True)
    spectrum = fft.fft(np.exp(np.maximum(wrong - top, NEGLIGIBLE))).conj()
    half, series = -waves / 2, np.zeros_like(waves)
    for j in range(HARMONICS - 1, 0, -1):  # Horner's rule
        series += bessel[j] * spectrum.take(j * _frequencies(n) % n, axis=1)
        series *= half
    total = bessel[0] * spectrum[:, :1].real + 2 * series.real
    right = at_label(logits, labels)[:, None] - (waves * phases[labels]).real
    return np.logaddexp(np.log(total) + (top - right), 0, dtype=np.float64)


def _loss_alone(waves: Waves, bessel: list[PerWave], phases: Phases, labels: Labels) -> PerWave:
    """Compute the loss of each wave alone. A harmonic jk sums to zero unless n divides it."""
    n = len(phases)
    mean = bessel[0].copy()
    for j in range(1, HARMONICS):
        left = j * _frequencies(n) % n == 0
        mean[:, left] += 2 * bessel[j][:, left] * ((waves[:, left] / 2) ** j).real
    return np.log(n * mean) - (waves * phases[labels]).real


def _credit_without(logits: Logits, waves: Waves, phases: Phases, labels: Labels, tie: Tie) -> PerWave:
    """Compute the credit without each wave. Only classes within 2|c| of the top can come first."""
    reach = 2 * np.abs(waves).max(axis=-1, keepdims=True) + tie
    is_rival = logits >= logits.max(axis=-1, keepdims=True) - reach
    credit = np.zeros(waves.shape, np.float32)
    pairs = np.flatnonzero(is_rival[np.arange(len(labels)), labels])
    if not len(pairs):
        return credit
    by_rank = np.argsort(-logits[pairs], axis=-1).T
    rivals = by_rank[: is_rival[pairs].sum(axis=-1).max()]

    def left_at(classes: Labels) -> PerWave:
        return logits[pairs, classes, None] - (waves[pairs] * phases[classes]).real

    first_place = reduce(np.maximum, map(left_at, rivals)) - tie
    sharing = sum(left_at(classes) >= first_place for classes in rivals)
    credit[pairs] = (left_at(labels[pairs]) >= first_place) / sharing
    return credit


def _credit_alone(waves: Waves, phases: Phases, labels: Labels, tie: Tie) -> PerWave:
    """Compute the credit of each wave alone, which the classes in an arc round its peak share.

    The classes lie at evenly spaced angles, the unit of distance here. At θ the wave has fallen by 2|c| sin²(θ / 2).
    """
    n = len(phases)
    classes_per_angle = np.gcd(_frequencies(n), n).astype(np.float32)
    angles = n / classes_per_angle
    half_spacing = np.pi / angles
    label = np.angle(waves * phases[labels]) / (2 * half_spacing)
    nearest = np.abs(label - label.round())
    with np.errstate(all="ignore"):  # the arc of a flat wave is the whole circle
        fall = np.sin(nearest * half_spacing) ** 2 + tie / (2 * np.abs(waves))
        arc = np.where(fall < 1, np.arcsin(np.sqrt(fall)) / half_spacing, angles)
    angles_in_arc = np.clip(np.floor(arc - label) + np.floor(arc + label) + 1, 1, angles)
    return (np.abs(label) <= np.maximum(arc, nearest)) / (angles_in_arc * classes_per_angle)


@jax.jit
def _class_by_class(
    logits: Logits, waves: Complex[Array, " batch"], phases: Complex[Array, "batch n"], labels: Labels, tie: Tie
) -> Float[Array, "batch 4"]:
    return removed_and_alone(logits, (waves[:, None] * phases).real, labels, tie)


def of_frequencies(phases: Phases, logits: Logits, labels: Labels) -> Float[np.ndarray, "frequency 4"]:
    """Sum the `SCORES` of each frequency. The classes must come as the powers of a generator."""
    tie = tie_of(logits)
    centred, labels = centre(logits)[labels >= 0], labels[labels >= 0]
    if not len(labels):
        return np.zeros((phases.shape[1], 4))
    waves = _waves(centred)
    strong = np.abs(waves) > WEAK
    weak = np.where(strong, 0, waves)
    bessel = _bessel(np.abs(weak))
    of_weak = [
        _loss_without(centred, weak, bessel, phases, labels),
        _credit_without(centred, weak, phases, labels, tie),
        _loss_alone(weak, bessel, phases, labels),
        _credit_alone(weak, phases, labels, tie),
    ]
    found = np.stack(of_weak, axis=-1)
    places = np.argwhere(strong)
    for first in range(0, len(places), len(phases)):  # n at a time, the last ones filled up with the first
        pair, k = places.take(range(first, first + len(phases)), axis=0, mode="wrap").T
        found[pair, k] = _class_by_class(centred[pair], waves[pair, k], phases.T[k], labels[pair], tie)
    return found.sum(axis=0)
