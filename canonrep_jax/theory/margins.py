"""The margins and the loss of a sum of irreps (Section 3.3)."""

import numpy as np
from jaxtyping import Float

from canonrep_jax.tasks.groups.irreps import Irreps


def unit_margins(irreps: Irreps) -> Float[np.ndarray, "modes offsets"]:
    """1 - χ(g) / χ(e): what a mode at amplitude 1 adds to the margin against the wrong class g·y."""
    return np.delete(1 - irreps.characters, irreps.identity, axis=1)


def margin_spectrum(
    irreps: Irreps, amplitudes: Float[np.ndarray, "*batch modes"]
) -> Float[np.ndarray, "*batch offsets"]:
    """Corollary 1: γ(g) = Σ_ρ α_ρ (1 - χ_ρ(g) / χ_ρ(e)). In Z_n that is γ_Δ = Σ_k α_k (1 - cos(2πkΔ / n))."""
    return amplitudes @ unit_margins(irreps)


def canonical_logits(irreps: Irreps, amplitudes: Float[np.ndarray, " modes"]) -> Float[np.ndarray, "n n"]:
    """Corollary 1's logits Σ_ρ α_ρ χ_ρ(c·y⁻¹) / χ_ρ(e), with a row for each label y."""
    by_column = (amplitudes * irreps.n / irreps.dims)[irreps.column_mode]
    return (irreps.basis * by_column) @ irreps.basis.T


def margin_loss(margins: Float[np.ndarray, "*batch offsets"]) -> Float[np.ndarray, "*batch"]:
    """Proposition 1: the cross-entropy is log(1 + Σ_Δ exp(-γ_Δ))."""
    worst = np.maximum(-margins.min(axis=-1), 0)  # taken out of the sum, which could overflow
    rest = np.exp(-margins - worst[..., None]).sum(axis=-1)
    return np.asarray(worst + np.log1p(np.expm1(-worst) + rest))


def canonical_loss(irreps: Irreps, amplitudes: Float[np.ndarray, "*batch modes"]) -> Float[np.ndarray, "*batch"]:
    """Corollary 2: the cross-entropy of the logits Σ_ρ α_ρ χ_ρ(c·y⁻¹) / χ_ρ(e)."""
    return margin_loss(margin_spectrum(irreps, amplitudes))
