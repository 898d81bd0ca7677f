"""What a run trains on, stage by stage, and the points that it is measured on."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from canonrep_jax.boolean import polynomial as poly
from canonrep_jax.boolean.analysis import Problem
from canonrep_jax.boolean.config import BooleanConfig
from canonrep_jax.boolean.polynomial import Monomial, Points, Polynomial, cube, squared_norm, stepping_stones
from canonrep_jax.folders.history import Arrays

SPARSE_RATE = 0.01  # how often a sparse sample's coordinate is -1
DEGREE_STAGES = 4  # balls of radius d/4, d/2, 3d/4 and d


class Curriculum(NamedTuple):
    """Stage i draws from the first `sizes[i]` points, and has the target with row i of the coefficients.

    Training begins with the first stage that has any points.
    """

    points: Any  # [points, d]
    sizes: Any  # [stages]
    monomials: Any  # [terms, d]: True for each one's variables
    coefficients: Any  # [stages, terms]


def random_points(rng: np.random.RandomState, count: int, d: int, rate: float = 0.5) -> Points:
    return np.where(rng.random_sample((count, d)) < rate, -1, 1).astype(np.int8)


def is_unseen(problem: Problem, points: Points) -> Bool[np.ndarray, " points"]:
    if problem.unseen is None:
        return np.zeros(len(points), bool)
    return problem.unseen.probability(points, list(range(problem.d)), problem.d) > 0.5


def is_among(points: Points, others: Points) -> Bool[np.ndarray, " points"]:
    def as_bytes(rows: Points) -> np.ndarray:
        bits = np.ascontiguousarray(np.packbits(rows < 0, axis=1))
        return bits.view(f"S{bits.shape[1]}")[:, 0]

    return np.isin(as_bytes(points), as_bytes(others))


def evaluation_points(config: BooleanConfig) -> Points:
    """The same for all seeds. Its random stream is no seed's."""
    whole = 2**config.d <= config.eval_points
    return cube(config.d) if whole else random_points(np.random.RandomState([0, 1]), config.eval_points, config.d)


def training_points(config: BooleanConfig, seed: int) -> Points:
    """Sparse samples come first. An online run has none, and gets one to keep the shapes."""
    if config.samples is None:
        points = cube(config.d) if config.problem.unseen else np.ones((1, config.d), np.int8)
        return points[~is_unseen(config.problem, points)]
    rng, sparse = np.random.RandomState(seed), config.sparse_samples
    return np.vstack(
        [random_points(rng, sparse, config.d, SPARSE_RATE), random_points(rng, config.samples - sparse, config.d)]
    )


def targets(config: BooleanConfig) -> list[Polynomial]:
    """With intermediate targets, f comes first with its stepping stones, each as strong as its mean term."""
    f = config.problem.f
    if config.curriculum != "targets":
        return [f]
    return [dict.fromkeys(stepping_stones(f), Fraction((squared_norm(f) / len(f)) ** 0.5)) | f, f]


def course(config: BooleanConfig, seed: int) -> Curriculum:
    points, stages = training_points(config, seed), targets(config)
    sizes = [len(points)] * len(stages)
    if config.curriculum == "degree":
        weights = (points < 0).sum(axis=1)
        points = points[np.argsort(weights, kind="stable")]
        sizes = [(weights <= config.d * i / DEGREE_STAGES).sum() for i in range(1, DEGREE_STAGES + 1)]
    elif config.curriculum == "mixture":
        sizes = [config.sparse_samples, len(points)]
    coefficients = [[float(f.get(S, 0)) for S in stages[0]] for f in stages] * (len(sizes) // len(stages))
    monomials = [np.isin(np.arange(config.d), S) for S in stages[0]]
    return Curriculum(points, np.array(sizes, np.int32), np.array(monomials), np.array(coefficients, np.float32))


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
