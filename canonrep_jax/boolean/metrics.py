"""Every measurement of a network, from its outputs on the evaluation points. It is all NumPy."""

import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.data import evaluation_points, is_among, is_unseen, training_points
from canonrep_jax.boolean.polynomial import Monomial, Points
from canonrep_jax.runs.history import Arrays

MAX_TRACKED = 64
Outputs = Float[np.ndarray, "runs points"]


def tracked(config: BooleanConfig) -> list[Monomial]:
    """The monomials whose coefficients are followed: the target's, and then the interpolator's."""
    return list(config.problem.f | config.problem.interpolator)[:MAX_TRACKED]


def shares(chosen: Bool[np.ndarray, "runs points"]) -> Outputs:
    """Each point's weight in a mean over the chosen ones. Where none is chosen, the mean is NaN."""
    count = chosen.sum(axis=1, keepdims=True)
    return chosen / np.where(count > 0, count, np.nan)


def spread_over(points: Points, most: int) -> Points:
    """At even intervals, so that the sparse ones keep their share."""
    count = min(len(points), most)
    return points[np.arange(count) * len(points) // count]


class Measurer:
    """A test point is one that the seed does not train on. An online run withholds none, so it is tested on all."""

    def __init__(self, config: BooleanConfig) -> None:
        problem, self.config = config.problem, config
        self.points = evaluation_points(config)
        self.target, self.unseen = poly.values_at(problem.f, self.points), is_unseen(problem, self.points)
        self.characters = poly.characters(tracked(config), self.points).astype(float)
        self.coefficients = np.array([problem.f.get(S, 0) for S in tracked(config)], float)
        if problem.unseen:  # d is then small enough for the whole cube
            places = (self.points < 0) @ (1 << np.arange(config.d))[::-1]
            self.interpolator = poly.truth_table(problem.interpolator, range(config.d))[places]
        drawn = [training_points(config, seed) for seed in config.seeds] if config.samples else []
        self.samples = [spread_over(each, config.eval_points) for each in drawn]  # by seed
        self.sample_targets = np.array([poly.values_at(problem.f, each) for each in self.samples])
        if drawn:
            self.test_shares = shares(np.array([~is_among(self.points, each) for each in drawn]))
        else:
            self.test_shares = shares(self.unseen[None] | config.online)

    def __call__(self, g: Outputs, on_samples: Float[np.ndarray, "runs samples"] | None = None) -> Arrays:
        """A coefficient is the target's plus the error's, which has less sampling noise than the output's."""
        error, right = g - self.target[None], g * self.target[None] > 0
        seen_error = error[:, ~self.unseen] if on_samples is None else on_samples - self.sample_targets
        row = {
            "test_loss": (self.test_shares * np.square(error)).sum(axis=1),
            "test_acc": (self.test_shares * right).sum(axis=1),
            "seen_loss": np.square(seen_error).mean(axis=1),
            "cube_loss": np.square(error).mean(axis=1),
            "cube_acc": right.mean(axis=1),
            "coefficient": self.coefficients[None] + error @ self.characters.T / len(self.points),
        }
        if self.samples:
            row["test_coefficient"] = self.coefficients[None] + (self.test_shares * error) @ self.characters.T
        if self.unseen.any():
            row["gotu_mse"] = row["test_loss"]
            row["interpolator_distance"] = np.square(g - self.interpolator[None])[:, self.unseen].mean(axis=1)
        return row | (by_weight_and_degree(g, self.target) if self.config.radius is not None else {})


def by_weight_and_degree(g: Outputs, target: Float[np.ndarray, " points"]) -> Arrays:
    """On the whole cube, where a place's count of set bits is both a point's weight and a monomial's degree."""
    count = np.bitwise_count(np.arange(len(target)))
    masses = np.square([poly.walsh_hadamard(each) / len(target) for each in g])
    levels = range(count.max() + 1)
    return (
        {f"acc_weight_{w}": (g * target[None] > 0)[:, count == w].mean(axis=1) for w in levels}
        | {f"loss_weight_{w}": np.square(g - target[None])[:, count == w].mean(axis=1) for w in levels}
        | {f"mass_degree_{k}": masses[:, count == k].sum(axis=1) for k in levels}
    )


def first_layer(w: Float[np.ndarray, "runs d m"], initial: Float[np.ndarray, "runs d m"], support: list[int]) -> Arrays:
    """How far a two-layer network's weights have moved, and their root mean square on and off the target's support."""
    inside, squares = np.isin(np.arange(w.shape[1]), support), np.square(w).mean(axis=2)
    return {
        "movement": np.linalg.norm(w - initial, axis=(1, 2)) / np.linalg.norm(initial, axis=(1, 2)),
        "support_weight": np.sqrt(squares[:, inside].mean(axis=1)),
        "other_weight": np.sqrt(squares[:, ~inside].sum(axis=1) / max((~inside).sum(), 1)),
    }
