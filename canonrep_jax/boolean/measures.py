"""What the Fourier expansion says about how hard a function is to learn."""

from fractions import Fraction

from canonrep_jax.boolean.polynomial import Monomial, Polynomial


def degree(f: Polynomial) -> int:
    return max(map(len, f), default=0)


def squared_norm(f: Polynomial) -> float:
    """E[f²], by Parseval's identity."""
    return float(sum(c * c for c in f.values()))


def degree_profile(f: Polynomial, highest: int) -> list[float]:
    """m_k = Σ f̂_S² over |S| = k, from k = 0 up."""
    masses = [Fraction(0)] * (highest + 1)
    for S, c in f.items():
        masses[len(S)] += c * c
    return list(map(float, masses))


def noise_stability(f: Polynomial, epsilon: float) -> float:
    """E[f(x) f(y)], where y is x with each coordinate flipped with probability ε."""
    return sum((1 - 2 * epsilon) ** k * mass for k, mass in enumerate(degree_profile(f, degree(f))))


def leap(f: Polynomial) -> tuple[int, list[Monomial]]:
    """The most new variables that one monomial brings, in the order that makes that least; and such an order.

    Always taking the monomial with the fewest new variables is exact: the next of an optimal order is never worse.
    """
    new, largest, order = {S: set(S) for S in f}, 0, []
    while new:
        step = min(new.values(), key=len).copy()
        largest = max(largest, len(step))
        for variables in new.values():
            variables -= step
        order += [S for S, variables in new.items() if not variables]
        new = {S: variables for S, variables in new.items() if variables}
    return largest, order


def sample_exponents(f: Polynomial) -> dict[str, int]:
    """Learning f takes about d to this power of samples. For networks that is a conjecture, beyond special cases."""
    return {"network": max(leap(f)[0] - 1, 1), "kernel": max(degree(f), 1)}


def stepping_stones(f: Polynomial) -> list[Monomial]:
    """Monomials that, added to f, bring its leap down to 1."""
    covered: set[int] = set()
    stones = []
    for S in leap(f)[1]:
        new = [i for i in S if i not in covered]
        stones += [tuple(i for i in S if i not in new[count:]) for count in range(1, len(new))]
        covered |= set(S)
    return stones
