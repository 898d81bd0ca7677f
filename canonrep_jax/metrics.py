"""Every measurement of a model, from sums over chunks of its logits.

A chunk is reduced on the device, in float32. The chunks' sums are added, and the metrics derived from them,
on the host in float64.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from canonrep_jax.deviation import Logits, centre, cross_entropy, deviation_loss, exact_matmul
from canonrep_jax.groups.irreps import Irreps
from canonrep_jax.theory.margins import canonical_loss

TRAIN, VAL = 0, 1  # the two parts of a split
ACTIVE_SHARE = 0.1  # of the largest amplitude
NOISE_FLOOR = 5.0  # standard deviations of the amplitude of logits that have nothing to do with the labels


class Tally(NamedTuple):
    """Sums over the training pairs and over the held-out pairs: [2], or [2, n] by column of the basis."""

    pairs: Any
    correct: Any
    loss: Any
    projected_loss: Any
    deviation_loss: Any
    energy: Any  # the squared coefficients of z
    alignment: Any  # each column's part of z, at the correct class


def tally(
    logits: Logits,
    labels: Int[Array, " batch"],
    parts: Float[Array, "2 batch"],
    basis: Float[Array, "n n"],
    subspace: Bool[Array, " n"],
) -> Tally:
    """Reduce one chunk. `parts` is 1 where a pair belongs to a part; padding belongs to neither."""
    z = centre(logits)
    coefficients = exact_matmul(z, basis)
    z_star = exact_matmul(jnp.where(subspace[None, :], coefficients, 0), basis.T)
    per_pair = [
        jnp.ones(len(z), z.dtype),
        (z.argmax(axis=-1) == labels).astype(z.dtype),
        cross_entropy(z, labels),
        cross_entropy(z_star, labels),
        deviation_loss(z_star, z - z_star, labels),
    ]
    per_column = [jnp.square(coefficients), coefficients * basis[labels]]
    sums = exact_matmul(parts, jnp.stack(per_pair, axis=1))
    return Tally(*sums.T, *(exact_matmul(parts, values) for values in per_column))


def amplitudes(sums: Tally, irreps: Irreps) -> Float[np.ndarray, " modes"]:
    """α_k: the coefficient of χ_k(g) / χ_k(e), or cos(2πkΔ / n), in the mean held-out logit of the class g·y.

    This equals the mean of (P_k z)_y. Over all pairs, a model that only memorizes would look solved.
    """
    return irreps.sum_by_mode(sums.alignment[VAL]) / sums.pairs[VAL]


def active_irreps(sums: Tally, irreps: Irreps) -> Bool[np.ndarray, " modes"]:
    """The modes whose amplitude exceeds both a tenth of the largest and the noise floor."""
    alpha = amplitudes(sums, irreps)
    # With y uniform and independent of z, (P_k z)_y has mean 0 and variance ‖P_k z‖² / n.
    noise = np.sqrt(irreps.sum_by_mode(sums.energy[VAL]) / irreps.n) / sums.pairs[VAL]
    nontrivial = np.arange(len(alpha)) > 0
    return nontrivial & (alpha > ACTIVE_SHARE * alpha.max()) & (alpha > NOISE_FLOOR * noise)


def share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


def canonical_energy(sums: Tally, irreps: Irreps) -> float:
    """The share of held-out logit energy that Σ_k α_k χ_k(c·y⁻¹) / χ_k(e) explains."""
    explained = np.sum(amplitudes(sums, irreps) ** 2 * irreps.n / irreps.dims)
    return share(explained, sums.energy[VAL].sum() / sums.pairs[VAL])


def column_energy(per_class: Float[np.ndarray, "n d"], irreps: Irreps) -> Float[np.ndarray, " n"]:
    """The squared norm of a matrix along each column of the basis, after centring it over classes."""
    return np.square(irreps.basis.T @ (per_class - per_class.mean(axis=0))).sum(axis=1)


def readout_deviation(readout: Float[np.ndarray, "n d"], irreps: Irreps, subspace: Bool[np.ndarray, " n"]) -> float:
    """Section 3.4's ‖W⊥‖²: the part of the readout that writes outside the subspace."""
    return float(column_energy(readout, irreps)[~subspace].sum())


def fit_metrics(sums: Tally, irreps: Irreps) -> dict[str, float]:
    """The metrics that need no choice of subspace."""
    return {
        "train_loss": sums.loss[TRAIN] / sums.pairs[TRAIN],
        "train_acc": sums.correct[TRAIN] / sums.pairs[TRAIN],
        "val_loss": sums.loss[VAL] / sums.pairs[VAL],
        "val_acc": sums.correct[VAL] / sums.pairs[VAL],
        "population_loss": sums.loss.sum() / sums.pairs.sum(),
        "canonical_loss": float(canonical_loss(irreps, amplitudes(sums, irreps))),
        "canonical_energy": canonical_energy(sums, irreps),
        "num_active": float(active_irreps(sums, irreps).sum()),
    }


def deviation_metrics(
    sums: Tally,
    irreps: Irreps,
    subspace: Bool[np.ndarray, " n"],
    readout: Float[np.ndarray, "n d"] | None,
    delta: float,
) -> dict[str, float]:
    """The metrics relative to the subspace that `sums` was tallied for."""
    pairs, energy = sums.pairs.sum(), sums.energy.sum(axis=0)
    projected_loss = sums.projected_loss.sum() / pairs
    return {
        "projected_loss": projected_loss,
        "projected_sufficient": float(projected_loss <= delta),  # Theorem 1's premise
        "deviation_loss": sums.deviation_loss.sum() / pairs,
        "deviation_loss_train": sums.deviation_loss[TRAIN] / sums.pairs[TRAIN],
        "deviation_energy": energy[~subspace].sum() / pairs,
        "energy_in_subspace": share(energy[subspace].sum(), energy.sum()),
        "readout_deviation": np.nan if readout is None else readout_deviation(readout, irreps, subspace),
    }


def all_metrics(
    irreps: Irreps,
    subspace: Bool[np.ndarray, " n"],
    delta: float,
    sums: Tally,
    learned: Tally,
    readout: Float[np.ndarray, "n d"] | None,
) -> dict[str, float]:
    """`sums` is tallied for the subspace, and `learned` for the span of the active irreps."""
    active = active_irreps(sums, irreps)
    own = deviation_metrics(learned, irreps, active[irreps.column_mode], readout, delta)
    row = fit_metrics(sums, irreps) | deviation_metrics(sums, irreps, subspace, readout, delta)
    return row | {f"learned_{name}": value if active.any() else np.nan for name, value in own.items()}


def spectra(sums: Tally, irreps: Irreps) -> dict[str, np.ndarray]:
    """Over the non-trivial modes."""
    return {
        "amplitude": amplitudes(sums, irreps)[1:],
        "active": active_irreps(sums, irreps)[1:],
        "logit_energy": irreps.sum_by_mode(sums.energy.sum(axis=0) / sums.pairs.sum())[1:],
    }
