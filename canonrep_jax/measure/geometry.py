"""How many dimensions a matrix, or a cloud of points, really uses."""

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

KEPT_SHARE = 0.9  # of TwoNN's ratios. The largest are unreliable, and its authors drop a tenth
ROUNDING = 1e-5  # points that lie closer than this share of their typical length are equal
FEWEST_POINTS = 10
ROWS_AT_ONCE = 32


def effective_rank(weight: Float[Array, "..."]) -> Float[Array, ""]:
    """Roy and Vetterli (2007): exp of the entropy of the singular values, as shares of their sum.

    An array of more axes, such as one with heads, counts as the matrix of its longest axis against the rest.

    >>> round(float(effective_rank(jnp.diag(jnp.array([3.0, 3.0, 0.0])))), 3)
    2.0
    """
    longest = max(range(weight.ndim), key=weight.shape.__getitem__)
    matrix = jnp.moveaxis(weight, longest, 0).reshape(weight.shape[longest], -1)
    values = jnp.linalg.svd(matrix, compute_uv=False)
    return jnp.where(values.sum() == 0, 0, jnp.exp(entr(values / values.sum()).sum()))


def two_nn(points: Float[Array, "points d"]) -> Float[Array, ""]:
    """The intrinsic dimension of Facco et al. (2017), or NaN if there are too few distinct points.

    Let μ be the ratio of the distances from a point to its second and its first neighbour, and F the distribution of μ.
    On a manifold of dimension d, -log(1 - F) = d log μ, and d is fitted by least squares. Equal points count once.
    """
    places = jnp.arange(len(points))
    squared_length = jnp.square(points).sum(axis=1).mean()

    def squared_distances(place: Array) -> Float[Array, " points"]:
        """From the differences, since inner products would lose the digits of points that lie close together."""
        return jnp.square(points - points[place][None]).sum(axis=1)

    def is_first_copy(place: Array) -> Array:
        return jnp.argmax(squared_distances(place) <= ROUNDING**2 * squared_length) == place

    distinct = jax.lax.map(is_first_copy, places, batch_size=ROWS_AT_ONCE)

    def log_ratio(place: Array) -> Array:
        to_others = jnp.where(distinct & (places != place), squared_distances(place), jnp.inf)
        nearest, _ = jax.lax.top_k(-to_others, min(2, len(points)))
        return jnp.log(nearest[-1] / nearest[0]) / 2

    log_mu = jnp.sort(jnp.where(distinct, jax.lax.map(log_ratio, places, batch_size=ROWS_AT_ONCE), jnp.inf))
    F = (places + 1) / distinct.sum()
    x = jnp.where(F <= KEPT_SHARE, log_mu, 0)
    y = jnp.where(F <= KEPT_SHARE, -jnp.log1p(-F), 0)
    slope = (x * y).sum() / (x * x).sum()
    return jnp.where(distinct.sum() >= FEWEST_POINTS, slope, jnp.nan)
