"""The margins and the loss of a sum of irreps, and the cheapest sufficient one, V* (Sections 3.3 and 3.4)."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from canonrep_jax.errors import SettingError
from canonrep_jax.tasks.irreps import Irreps

MAX_AMPLITUDE = 30  # the paper's budget for A
COST_PER_IRREP = 8.0  # of the paper's four values of c, the only one that gives its six irreps at p = 113
# k → uk is a symmetry, so exact ties are common. The smallest k takes those that rounding could decide.
TIE = 1e-12
NUMERICAL_TIE = 1e-7  # for characters that come from an eigensolver


def unit_margins(irreps: Irreps) -> Float[np.ndarray, "modes offsets"]:
    """Return 1 - χ(g) / χ(e), the margin of each mode at amplitude 1 over the class g·y."""
    return np.delete(1 - irreps.characters, irreps.identity, axis=1)


def margin_spectrum(
    irreps: Irreps, amplitudes: Float[np.ndarray, "*batch modes"]
) -> Float[np.ndarray, "*batch offsets"]:
    """Compute Corollary 1's margins, γ(g) = Σ_ρ α_ρ (1 - χ_ρ(g) / χ_ρ(e)).

    In Z_n that is γ_Δ = Σ_k α_k (1 - cos(2πkΔ / n)).
    """
    return amplitudes @ unit_margins(irreps)


def canonical_logits(irreps: Irreps, amplitudes: Float[np.ndarray, " modes"]) -> Float[np.ndarray, "n n"]:
    """Compute Corollary 1's logits Σ_ρ α_ρ χ_ρ(c·y⁻¹) / χ_ρ(e), with a row for each label y."""
    by_column = (amplitudes * irreps.n / irreps.dims)[irreps.column_mode]
    return (irreps.basis * by_column) @ irreps.basis.T


def margin_loss(margins: Float[np.ndarray, "*batch offsets"]) -> Float[np.ndarray, "*batch"]:
    """Compute the cross-entropy from the margins, as log(1 + Σ_Δ exp(-γ_Δ)) (Proposition 1)."""
    worst = np.maximum(-margins.min(axis=-1), 0)  # taken out of the sum, which could overflow
    rest = np.exp(-margins - worst[..., None]).sum(axis=-1)
    return np.asarray(worst + np.log1p(np.expm1(-worst) + rest))


def canonical_loss(irreps: Irreps, amplitudes: Float[np.ndarray, "*batch modes"]) -> Float[np.ndarray, "*batch"]:
    """Compute the cross-entropy of `canonical_logits` (Corollary 2)."""
    return margin_loss(margin_spectrum(irreps, amplitudes))


def optimal_amplitudes(irreps: Irreps, modes: Sequence[int], amplitude: float) -> tuple[Float[np.ndarray, " m"], float]:
    """Find the α_k ≥ 0 with Σ α_k = A that have the least loss, and return them with that loss."""
    from scipy.optimize import LinearConstraint, minimize  # which a training run need not wait for
    from scipy.special import logsumexp, softmax

    margins, m = unit_margins(irreps)[list(modes)], len(modes)

    def objective(alpha: np.ndarray) -> tuple[float, np.ndarray]:
        """Return log Σ exp(-γ) and its gradient. Unlike the loss, it does not flatten out."""
        return float(logsumexp(-alpha @ margins)), -margins @ softmax(-alpha @ margins)

    limits = {"bounds": [(0, amplitude)] * m, "constraints": LinearConstraint(np.ones(m), amplitude, amplitude)}
    alpha = minimize(objective, np.full(m, amplitude / m), jac=True, method="SLSQP", tol=1e-12, **limits).x
    return alpha, float(margin_loss(alpha @ margins))


def is_sufficient_subspace(irreps: Irreps, modes: Sequence[int], delta: float, amplitude: float) -> bool:
    """Tell whether some amplitudes that total A reach a loss of δ (Corollary 2)."""
    return optimal_amplitudes(irreps, modes, amplitude)[1] <= delta


class Representation(NamedTuple):
    """Modes K, in the order chosen, that share a total amplitude A equally."""

    modes: tuple[int, ...]
    amplitude: float
    loss: float


def cost(irreps: Irreps, modes: Sequence[int], amplitude: float, c: float = COST_PER_IRREP) -> float:
    """Compute Section 3.4's cost of a representation.

    Args:
        irreps: Those of the task, as `task.irreps`.
        modes: The set K.
        amplitude: The total amplitude A.
        c: The charge for an irrep of degree 1.

    Returns:
        A² / |K| + c Σ d², with d an irrep's degree. In a cyclic group that is the paper's A² / |K| + c|K|.
    """
    return amplitude**2 / len(modes) + c * int(np.square(irreps.degrees[list(modes)]).sum())


def loss_lower_bound(n: int, amplitude: float) -> float:
    """Bound the loss of any set from below: the margins average A·n / (n - 1), and exp is convex."""
    return math.log1p((n - 1) * math.exp(-amplitude * n / (n - 1)))


def first_of_the_best(irreps: Irreps, losses: Float[np.ndarray, " sets"]) -> int:
    tie = TIE if irreps.cyclic else NUMERICAL_TIE
    return int(np.argmax(losses <= losses.min() * (1 + tie)))


def candidate_pools(irreps: Irreps) -> list[list[int]]:
    """List the pools of modes to choose from, in the order to try them.

    A cyclic group has the paper's candidates, its faithful irreps. Any other has a pool for each degree, with the
    irreps up to that degree, if together they are faithful. Small ones come first, since they are learned from less.
    """
    modes = range(1, len(irreps.dims))
    if irreps.cyclic:
        return [[k for k in modes if irreps.is_faithful([k])]]
    pools = [[k for k in modes if irreps.degrees[k] <= degree] for degree in np.unique(irreps.degrees)]
    return [pool for pool in pools if irreps.is_faithful(pool)]


def greedy_sets(irreps: Irreps, amplitude: float, pool: Sequence[int]) -> Iterator[Representation]:
    """Yield a set of each size, by adding the irrep that lowers the loss most."""
    margins, candidates = unit_margins(irreps), list(pool)
    chosen: list[int] = []
    while candidates:
        trials = margins[chosen].sum(axis=0) + margins[candidates]
        losses = margin_loss(amplitude / (len(chosen) + 1) * trials)
        best = first_of_the_best(irreps, losses)
        chosen.append(candidates.pop(best))
        yield Representation(tuple(chosen), amplitude, float(losses[best]))


def greedy_search(irreps: Irreps, amplitude: float, delta: float, max_size: int | None = None) -> Representation | None:
    """Find the first greedy set whose sum is faithful, and whose loss is at most δ."""
    if loss_lower_bound(irreps.n, amplitude) > delta:
        return None
    for pool in candidate_pools(irreps):
        for found in islice(greedy_sets(irreps, amplitude, pool), max_size):
            if found.loss <= delta and irreps.is_faithful(found.modes):
                return found
    return None


def cheapest_sufficient(irreps: Irreps, delta: float, c: float = COST_PER_IRREP) -> Representation | None:
    """Find V*, the greedy set of least cost over the whole amplitudes up to 30.

    Args:
        irreps: Those of the task, as `task.irreps`.
        delta: The loss to reach.
        c: As for `cost`.

    Returns:
        The set, or None if none reaches δ. Ties go to the smaller amplitude.

    >>> from canonrep_jax.tasks.task import modular_task
    >>> cheapest_sufficient(modular_task("add", 113).irreps, delta=0.02).modes
    (1, 31, 43, 46, 17, 6)
    """
    best, least = None, math.inf
    for amplitude in map(float, range(MAX_AMPLITUDE, 0, -1)):
        found = greedy_search(irreps, amplitude, delta, max_size=int(least / c) if best else None)
        if found and (price := cost(irreps, found.modes, amplitude, c)) <= least:
            best, least = found, price
    return best


def sufficient_amplitude(irreps: Irreps, modes: Sequence[int], delta: float) -> int:
    """Find the least whole A, up to 30, with which these modes reach δ by sharing it equally.

    >>> from canonrep_jax.tasks.task import modular_task
    >>> sufficient_amplitude(modular_task("add", 113).irreps, (1, 6, 17, 31, 43, 46), delta=0.02)
    12
    """
    margins = unit_margins(irreps)[list(modes)].mean(axis=0)
    return next((A for A in range(1, MAX_AMPLITUDE) if margin_loss(A * margins) <= delta), MAX_AMPLITUDE)


def choose_modes(irreps: Irreps, delta: float, modes: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return the modes of V*, or the user's own once they are known to tell all classes apart."""
    if modes is None:
        if found := cheapest_sufficient(irreps, delta):
            return tuple(sorted(found.modes))
        problem = f"no set of modes reaches a loss of {delta} with an amplitude up to {MAX_AMPLITUDE}"
        raise SettingError("delta", f"{problem}; raise it, or choose the modes yourself")
    if not irreps.is_faithful(modes):
        listed = ", ".join(map(str, modes))
        remedy = f"add one coprime to {irreps.n}" if irreps.cyclic else "add another, so that their sum is faithful"
        raise SettingError("modes", f"{listed} cannot tell all {irreps.n} classes apart; {remedy}")
    return tuple(modes)
